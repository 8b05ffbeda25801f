"""What is usual for a group of peers on one day: the columns of `health_norms`."""

import numpy as np

from ..thermal.absences import OFF_POWER_SHARE
from ..thermal.arrays import median, ratio
from .absence import gpus_listed, is_listed
from .power import fresh_power, is_idle
from .readings import Readings, column_of, is_known
from .speed import is_at_work

# A part's own figure needs this many steps, and the group's figure this many nodes.
_MIN_STEPS, _MIN_NODES = 3, 5
# With fewer busy GPUs than this, the slow ones may be all that a day shows.
_FEW_GPUS = 10
# A node is busy from this share of the group's full CPU use, which is 50% where jobs leave the
# second thread of each core idle. A group whose use stays under that many percent is never busy.
_BUSY_SHARE, _LEAST_FULL_PCT = 0.9, 45
# The busy nodes have a usual power only if two thirds of them draw this share of their median.
_ALIKE_SHARE = 0.75
# Something is logged all the time if it is in this share of the steps.
_STEADY_SHARE = 0.9


def gpu_norms(readings: Readings, earlier: dict[str, float] | None = None) -> dict[str, float]:
    """Return a busy GPU's clock and most power. A small group does not go below `earlier` ones."""
    if not readings.gpus:
        return {}
    mhz, use, watts = (
        np.concatenate([readings[column_of(gpu, ending)] for gpu in readings.gpus])
        for ending in ("mhz", "pct", "w")
    )
    is_busy = is_at_work(use, watts)
    clocks = median(np.where(is_busy, mhz, np.nan).T, _MIN_STEPS)
    found = {"gpu_mhz": _quantile(clocks, 0.5), "gpu_top_w": _quantile(watts[is_busy], 0.95)}
    if earlier and is_known(clocks).sum() < _FEW_GPUS:
        return {name: float(np.fmax(value, earlier[name])) for name, value in found.items()}
    return found


def logging_norms(readings: Readings) -> dict[str, float]:
    """Return how steadily the GPUs are logged, as some sites log them only during jobs."""
    if not readings.gpus:
        return {}
    listed = np.array([is_listed(readings, gpu).sum(axis=1) for gpu in readings.gpus])
    has_some = gpus_listed(readings) > 0
    together = ratio(listed, has_some.sum(axis=1))[listed > 0]
    runs = is_known(readings["power_w"]) | is_known(readings["cpu_c"]) | has_some
    # While no node's GPUs are logged, the collector is out.
    runs = (runs & has_some.any(axis=0)).sum(axis=1)
    return {
        "gpus_together": float(_quantile(together, 0.5) >= _STEADY_SHARE),
        "gpus_always": float(_quantile(ratio(has_some.sum(axis=1), runs), 0.5) >= _STEADY_SHARE),
    }


def power_norms(readings: Readings) -> dict[str, float]:
    """Return a node's usual power at work and at rest, and what counts as work."""
    use, watts = readings["cpu_pct"], fresh_power(readings)
    full_pct = _quantile(np.fmax.reduce(use, axis=1), 0.5)
    busy_pct = _BUSY_SHARE * max(_quantile(use, 0.9), full_pct, _LEAST_FULL_PCT / _BUSY_SHARE)

    def each_node(values: np.ndarray, when: np.ndarray) -> np.ndarray:
        own = median(np.where(when, values, np.nan).T, _MIN_STEPS)
        return own if is_known(own).sum() >= _MIN_NODES else own[:0]

    at_work = each_node(watts, use >= busy_pct)
    busy_w = _quantile(at_work, 0.5)
    is_alike = _quantile(at_work, 1 / 3) >= _ALIKE_SHARE * busy_w
    return {
        "on_w": OFF_POWER_SHARE * _quantile(readings["power_w"], 0.5),
        "busy_pct": busy_pct,
        # The power of a node with GPUs says little about its CPUs.
        "busy_w": busy_w if is_alike and not readings.usual("has_gpus") else np.nan,
        "cpu_mhz": _quantile(each_node(readings["cpu_mhz"], use >= busy_pct), 0.5),
        "idle_w": _quantile(each_node(watts, is_idle(readings)), 0.5),
    }


def _quantile(values: np.ndarray, share: float) -> float:
    """Return the known value at or just above a quantile, or NaN if there is none."""
    known = values[is_known(values)]
    return float(np.quantile(known, share, method="higher")) if len(known) else np.nan
