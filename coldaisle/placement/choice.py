"""The costs that rank the nodes for one job. `place` and the replay both use them."""

import numpy as np

from .fleet import Fleet, temperature_at_load

# The unit of cost is one whole node left unused: a node on which the job would leave half of the
# cores free costs 0.5. The weights were tuned on the Quanah cluster and on the simulator.

# The cost of raising a node's risk of reaching the CPU limit from 0 to 1.
_RISK_COST = 10
# The cost of each °C by which the CPU would exceed its limit.
_OVERSHOOT_COST_PER_C = 0.1
# The cost of using a node that stays cool even at full load. Such nodes are scarce.
_COOL_NODE_COST = 2
# The cost per unit of `extra_power`, for a job at full load.
_EXTRA_POWER_COST = 2
# The cost per °C of a node's score, times (load - 0.5). Heavy jobs therefore prefer cool nodes,
# and light jobs prefer warm ones.
_SCORE_COST_PER_C = 0.02
# The cost of giving a GPU node to a job that does not use GPUs.
_WASTED_GPU_NODE_COST = 20
# When a job is spread over racks, a node costs this much for each cheaper node in its rack.
_SAME_RACK_COST = 2
# The cost of each share of speed by which a node differs from a wide job's pace. A slow pace costs
# only that share as much, since some other job would get the slow nodes.
_SPEED_COST, _SLOW_PACE_SHARE = 50, 0.1
# The cost of a hotspot to a heavy job. A hotspot has a fault, and its heat model may not yet show
# the full effect.
_HOTSPOT_COST = 3
# The cost of a silent node, whose temperature is unknown. It is higher than that of a node that is
# sure to run hot.
_SILENT_COST = 19
# The cost of a node that is down, faulty, slow or throttling, which outweighs every other cost.
UNFIT_COST = 1e6
# A job avoids hotspots if its load (0 is idle, 1 is full power) is at least this.
_HEAVY_LOAD = 0.7
# The risk rises from 0 at this many °C below the limit to 1 at this many °C above it. The range
# covers the errors of both the heat model and the expected load.
_UNCERTAINTY_C = 9.0


class CostModel:
    """The cost of putting a job on each node of a fleet.

    An unknown temperature counts as 0 °C, so a node without a heat model carries no risk.
    """

    def __init__(self, fleet: Fleet) -> None:
        self._limit_c = limit_c = fleet.cpu_limit_c
        self._curves = np.nan_to_num(fleet.cpu_c)
        self.idle_c = self._curves[:, 0].copy()
        self.share_per_core = 1 / np.maximum(fleet.cores, 1)
        full_load_c = self._curves[:, -1].clip(limit_c - _UNCERTAINTY_C, limit_c + _UNCERTAINTY_C)
        # This is 1 for a node with no risk at full load, and 0 for one that is sure to run hot.
        safety = (limit_c + _UNCERTAINTY_C - full_load_c) / (2 * _UNCERTAINTY_C)
        score_cost = _SCORE_COST_PER_C * fleet.score_c
        fixed = _COOL_NODE_COST * safety - score_cost / 2 + _SILENT_COST * fleet.silent
        fixed += UNFIT_COST * fleet.unfit
        gpu_risk = np.nan_to_num(
            (fleet.gpu_c - fleet.gpu_limit_c) / (2 * _UNCERTAINTY_C) + 0.5
        ).clip(0, 1)
        # The key is whether the job uses GPUs.
        self._fixed_costs = {
            True: fixed + _RISK_COST * gpu_risk,
            False: fixed + _WASTED_GPU_NODE_COST * (fleet.gpus > 0),
        }
        self._hotspot_costs = _HOTSPOT_COST * fleet.hotspot
        self._costs_per_load = _EXTRA_POWER_COST * fleet.extra_power + score_cost

    def costs(
        self,
        hosts: np.ndarray | slice,
        free_share: np.ndarray,
        before_c: np.ndarray,
        after_c: np.ndarray,
        load: float,
        uses_gpus: bool,
    ) -> np.ndarray:
        """Return the cost of putting a job on each of the hosts. Lower is better.

        The job must fit on every host. `free_share` is the share of each host's cores that the job
        would leave free. `before_c` and `after_c` are the CPU temperatures without and with it.

        The risk of running hot outweighs the preferences that follow. Among nodes that would stay
        cool, the job prefers a full node, which keeps whole nodes free. It prefers a node with
        little headroom, because cool nodes are scarce. It also prefers a node that draws little
        power. If all else is equal, heavy jobs go to cool nodes and light jobs to warm nodes.
        """
        limit_c = self._limit_c[hosts]
        low_c, high_c = limit_c - _UNCERTAINTY_C, limit_c + _UNCERTAINTY_C
        costs: np.ndarray = after_c.clip(low_c, high_c) - before_c.clip(low_c, high_c)
        costs *= _RISK_COST / (2 * _UNCERTAINTY_C)
        costs += _OVERSHOOT_COST_PER_C * (np.maximum(after_c, limit_c) - limit_c)
        fixed = self._fixed_costs[uses_gpus][hosts]
        costs += free_share + fixed + load * self._costs_per_load[hosts]
        if load >= _HEAVY_LOAD:
            costs += self._hotspot_costs[hosts]
        return costs

    def temperature(self, hosts: np.ndarray, load: np.ndarray) -> np.ndarray:
        """Return each host's modelled CPU temperature in °C at its given load."""
        return temperature_at_load(self._curves, hosts, load)


def with_like_speeds(costs: np.ndarray, speeds: np.ndarray, width: int) -> np.ndarray:
    """Add to each cost how far the node is from the speed at which a wide job is best run.

    A parallel job runs at the pace of its slowest node, which wastes the others' lead.
    """
    if width == 1:
        return costs
    paces = np.quantile(speeds, np.linspace(0, 1, 17), method="lower")[:, None]
    tried = costs + _SPEED_COST * (np.abs(speeds - paces) + _SLOW_PACE_SHARE * (1 - paces))
    return np.asarray(tried[np.partition(tried, width - 1)[:, :width].sum(axis=1).argmin()])


def pick_cheapest(costs: np.ndarray, count: int, racks: np.ndarray | None = None) -> np.ndarray:
    """Return the positions of the `count` lowest costs, lowest first.

    A tie goes to the earlier position. If `racks` is given, each further node in the same rack
    costs more, which spreads the choice over racks.
    """
    if count == 1:
        return np.array([costs.argmin()])
    if racks is not None:
        order = np.lexsort((costs, racks))
        cheaper_in_rack = np.arange(len(order)) - np.searchsorted(racks[order], racks[order])
        costs = costs.copy()
        costs[order] += _SAME_RACK_COST * cheaper_in_rack
    shortlist = np.flatnonzero(costs <= np.partition(costs, count - 1)[count - 1])
    return shortlist[costs[shortlist].argsort(kind="stable")[:count]]
