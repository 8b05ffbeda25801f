"""Choosing nodes for one job. `place` and the replay share this."""

import numpy as np

from .fleet import Fleet, at_load

# Each cost is in units of a wholly free node left unused beside the job.
_RISK, _OVERSHOOT_PER_C, _SCARCITY, _POWER, _SCORE_PER_C, _WRONG_KIND = 10, 0.1, 2, 2, 0.02, 20
_PER_RACK_MATE = 2
# A hotspot has a fault, which its model may not yet show in full, so heavy jobs come to it last.
_HOTSPOT, _HEAVY_LOAD = 3, 0.7
# The risk of running hot rises from 0 to 1 between this far below the redline and as far above.
# That covers the errors of the heat model and of the expected load together.
_DOUBT_C = 9.0


class Chooser:
    """An unknown temperature counts as 0, and so as no risk."""

    def __init__(self, fleet: Fleet, limit_c: float) -> None:
        self.limit_c, self._curves = limit_c, np.nan_to_num(fleet.cpu_c)
        self.idle_c = self._curves[:, 0].copy()
        self.per_core = 1 / np.maximum(fleet.cores, 1)
        spare = (limit_c + _DOUBT_C - self._in_doubt(self._curves[:, -1])) / (2 * _DOUBT_C)
        lean = _SCORE_PER_C * fleet.score_c
        fixed = _SCARCITY * spare - lean / 2
        self._fixed = {True: fixed, False: fixed + _WRONG_KIND * (fleet.gpus > 0)}
        self._hotspots = _HOTSPOT * fleet.hotspot
        self._per_load = _POWER * (fleet.power_factor - 1) + lean

    def costs(
        self,
        hosts: np.ndarray | slice,
        left: np.ndarray,
        before_c: np.ndarray,
        after_c: np.ndarray,
        load: float,
        gpus: bool,
    ) -> np.ndarray:
        """For the hosts that the job fits on, given the share of cores that it would leave free,
        and their temperatures without and with it.

        Not running hot comes first. Of the nodes that would stay cool the job gets a full one, to
        keep whole nodes free; one with little headroom, since cool nodes are scarce; and one that
        draws little. All else equal, heavy jobs lean to cool nodes and light ones to warm.
        """
        costs: np.ndarray = self._in_doubt(after_c) - self._in_doubt(before_c)
        costs *= _RISK / (2 * _DOUBT_C)
        costs += _OVERSHOOT_PER_C * (after_c.clip(self.limit_c, np.inf) - self.limit_c)
        costs += left + self._fixed[gpus][hosts] + load * self._per_load[hosts]
        if load >= _HEAVY_LOAD:
            costs += self._hotspots[hosts]
        return costs

    def temperature(self, hosts: np.ndarray, load: np.ndarray) -> np.ndarray:
        return at_load(self._curves, hosts, load)

    def _in_doubt(self, cpu_c: np.ndarray) -> np.ndarray:
        return cpu_c.clip(self.limit_c - _DOUBT_C, self.limit_c + _DOUBT_C)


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
