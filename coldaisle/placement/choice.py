"""Choosing nodes for one job. `place` and the replay share this."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .fleet import Fleet, at_load

# Each cost is in units of a wholly free node left unused beside the job.
_RISK, _OVERSHOOT_PER_C, _SCARCITY, _POWER, _SCORE_PER_C, _WRONG_KIND = 10, 0.1, 1, 2, 0.02, 20
_PER_RACK_MATE = 2
# The risk of running hot rises from 0 to 1 between this far below the redline and as far above.
# That covers the errors of the heat model and of the expected load together.
_DOUBT_C = 9.0


@dataclass(frozen=True)
class Chooser:
    fleet: Fleet
    limit_c: float

    def costs(
        self,
        hosts: np.ndarray,
        cores_left: np.ndarray,
        before_c: np.ndarray,
        after_c: np.ndarray,
        load: float,
        gpus: bool,
    ) -> np.ndarray:
        """For the hosts that the job fits on, given their temperatures without and with it.

        Not running hot comes first. Of the nodes that would stay cool the job gets a full one, to
        keep whole nodes free; one with little headroom, since cool nodes are scarce; and one that
        draws little.
        """
        fleet = self.fleet
        harm = _RISK * (self._risk(after_c) - self._risk(before_c))
        harm += _OVERSHOOT_PER_C * np.fmax(after_c - self.limit_c, 0)
        left = cores_left * self._per_core.take(hosts)
        own = self._scarcity + _WRONG_KIND * (not gpus) * self._has_gpus
        own += load * self._power + (load - 0.5) * _SCORE_PER_C * fleet.score_c
        return np.asarray(harm + left + own.take(hosts))

    def temperature(self, hosts: np.ndarray, load: np.ndarray) -> np.ndarray:
        return at_load(self.fleet.cpu_c, hosts, load)

    def _risk(self, cpu_c: np.ndarray) -> np.ndarray:
        """0 where the temperature is unknown."""
        return np.asarray(np.fmin(np.fmax((cpu_c - self.limit_c) / (2 * _DOUBT_C) + 0.5, 0), 1))

    @cached_property
    def _scarcity(self) -> np.ndarray:
        return np.asarray(_SCARCITY * (1 - self._risk(self.fleet.cpu_c[:, -1])))

    @cached_property
    def _power(self) -> np.ndarray:
        return np.asarray(_POWER * (self.fleet.power_factor - 1))

    @cached_property
    def _per_core(self) -> np.ndarray:
        return np.asarray(1 / np.maximum(self.fleet.cores, 1))

    @cached_property
    def _has_gpus(self) -> np.ndarray:
        return np.asarray(1.0 * (self.fleet.gpus > 0))


def cheapest(costs: np.ndarray, count: int, racks: np.ndarray | None = None) -> np.ndarray:
    """The positions of the least costs, ties going to the first. Given `racks`, they are spread."""
    if count == 1:
        return np.array([costs.argmin()])
    if racks is not None:
        order = np.lexsort((costs, racks))
        mates = np.arange(len(order)) - np.searchsorted(racks[order], racks[order])
        costs = costs.copy()
        costs[order] += _PER_RACK_MATE * mates
    near = np.flatnonzero(costs <= np.partition(costs, count - 1)[count - 1])
    return near[costs[near].argsort(kind="stable")[:count]]
