"""A controller that fills idle nodes with best-effort jobs while holding a load at a reference.

The load is any figure that the jobs raise, such as a file server's load average. It is modelled as
y(k+1) = a · y(k) + b · u(k), where y is the load and u is the number of best-effort jobs.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Protocol, Self

import numpy as np

from coldaisle.core.errors import UsageError

from .pi import PiController
from .power import TraceRow

# The default of the model's `a`: the decay of a one-minute load average that is read every 30 s.
DEFAULT_LOAD_DECAY = math.exp(-0.5)
# A response has settled once its deviation stays within this share of the largest deviation.
_SETTLED_SHARE = 0.02


class Batch(Protocol):
    """A real or simulated scheduler that has a list of tasks to run."""

    def counts(self) -> tuple[int, int]:
        """Return the number of tasks queued or running, and the number still to be launched."""

    def slots(self, horizon_s: float) -> list[str]:
        """Return one node name for each task that could start now.

        Nodes that another job is expected to take within `horizon_s` are left out.
        """

    def launch(self, nodes: Sequence[str]) -> None:
        """Launch one waiting task for each entry in `nodes`."""


@dataclass(frozen=True)
class LoadModel:
    """A first-order model of the load.

    `a` is the share of the load that remains after one period. `b` is the load that one job adds
    in a period.
    """

    a: float
    b: float

    @classmethod
    def fit(cls, jobs: np.ndarray, load: np.ndarray) -> tuple[Self, float, float]:
        """Fit the model. Return it, its held-out one-step error, and that of a no-change forecast.

        Both are mean absolute errors on the last third of the rows. For its error, the model is
        fitted on the first two thirds; the returned model is fitted on all rows. The load from
        other sources is treated as a constant.
        """
        terms = np.column_stack([load[:-1], jobs[:-1], np.ones(len(load) - 1)])
        training_rows = 2 * len(terms) // 3
        coefficients = np.linalg.lstsq(terms[:training_rows], load[1 : training_rows + 1])[0]
        error, baseline_error = (
            np.abs(forecast - load[1:])[training_rows:].mean()
            for forecast in (terms @ coefficients, load[:-1])
        )
        a, b, _ = np.linalg.lstsq(terms, load[1:])[0]
        return cls(float(a), float(b)), float(error), float(baseline_error)

    def controller(self, settling_steps: float, overshoot: float) -> PiController:
        """Design a PI controller that settles within `settling_steps` and limits the overshoot.

        The gains come from pole placement, which ignores the controller's zero and so can miss its
        targets. The targets are therefore tightened until the simulated model meets both of the
        original ones, after a step in the reference and after a step in other sources' load.
        """
        for settling_scale, overshoot_scale in product(np.linspace(1, 0.1, 19), (1, 0.5, 0.1, 0)):
            radius = math.exp(-4 / (settling_scale * settling_steps))
            if design_overshoot := overshoot_scale * overshoot:
                angle = math.pi * math.log(radius) / math.log(design_overshoot)
            else:
                angle = 0
            kp = (self.a - radius**2) / self.b
            ki = (1 - 2 * radius * math.cos(angle) + radius**2) / self.b
            if all(
                self._meets_targets(kp, ki, settling_steps, overshoot, disturbance)
                for disturbance in (0, 1)
            ):
                return PiController(kp, ki, 0)
        raise UsageError(
            "No controller gains were found that settle the load so soon. Allow a longer"
            " --settling-s, or shorten --period-s."
        )

    def _meets_targets(
        self, kp: float, ki: float, settling_steps: float, overshoot: float, disturbance: int
    ) -> bool:
        """Simulate a step response, and return whether it settles in time without overshooting.

        A `disturbance` of 0 simulates a unit step in the reference. A `disturbance` of 1 simulates
        a unit step in the load from other sources.
        """
        pi, load, deviations = PiController(kp, ki, 0), 0.0, []
        reference = 1 - disturbance
        for _ in range(round(4 * settling_steps) + 10):
            error = reference - load
            # The sign is chosen so that overshoot is a negative deviation for both kinds of step.
            deviations.append(-error if disturbance else error)
            load = self.a * load + self.b * pi.step(error, 1, -math.inf, math.inf) + disturbance
        peak = max(deviations)
        settled = np.abs(deviations[math.floor(settling_steps) :]).max() <= _SETTLED_SHARE * peak
        return bool(settled and -min(deviations) <= overshoot * peak + 1e-9)


def harvest(
    loads: Iterable[tuple[float, float | None]],
    batch: Batch,
    reference: float,
    pi: PiController,
    horizon_s: float,
) -> Iterator[TraceRow]:
    """Launch tasks so that the load stays at `reference`, and yield a trace row each period.

    `loads` gives the elapsed time and the load once per period. The load is None if it could not
    be read, and then nothing is launched. The loop ends when no task is active or waiting.
    """
    for elapsed_s, load in loads:
        # In the other order, a task that ends in between would count as active and as a free slot.
        slots = batch.slots(horizon_s)
        active, waiting = batch.counts()
        if not active and not waiting:
            return
        slots = slots[:waiting]
        if load is None:
            slots = []
        else:
            wanted_jobs = pi.step(reference - load, 1, 0, active + len(slots))
            slots = slots[: max(round(wanted_jobs) - active, 0)]
        batch.launch(slots)
        state = "no_reading" if load is None else "harvesting"
        row = {"elapsed_s": elapsed_s, "reference": reference, "measured": load, "state": state}
        yield row | {"jobs": active + len(slots)}
