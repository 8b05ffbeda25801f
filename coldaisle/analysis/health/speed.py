"""The check for a GPU whose clock under load is far below its peers'."""

import numpy as np

from .check import Check, Words, verdict
from .readings import Readings, column_of

# A GPU is busy from this utilisation on.
BUSY_PCT = 50
# Where that is not logged, no idle GPU draws this much.
_BUSY_W = 170
# A clock is low if it lacks this share of the peers'. For a hot GPU, the smaller share is enough.
_LOW, _LOW_IF_HOT = 0.15, 0.05
# GPUs begin to slow themselves from about this temperature.
HOT_C = 80
# A GPU is at its power limit if it draws this share of the most that its peers draw.
_AT_LIMIT = 0.93
# From this share on, its work is heavy. That includes a GPU whose own limit is a little lower.
_HEAVY = 0.75
# Two GPUs run the same work if their powers and their clocks differ by less than these shares.
_LIKE_POWER, _LIKE_CLOCK = 0.1, 0.04
# Such a pair shows only what the work or its user asks for, unless it lacks this share or more,
# or is hot and lacks `_LOW`.
_LOW_TOGETHER = 0.3


def is_as_asked(readings: Readings, gpu: str) -> np.ndarray:
    """Say where a cool GPU's clock is no lower than one that a job on its node asked for."""
    is_held = readings[f"{gpu}_mhz"] >= (1 - _LIKE_CLOCK) * readings.usual("set_mhz")
    return np.asarray(is_held & ~(readings[f"{gpu}_c"] >= HOT_C))


def clock_at_limit(readings: Readings, gpu: str) -> np.ndarray:
    """Return a GPU's clock where its work is heavy or it is hot, and NaN elsewhere.

    Only then do GPUs differ in speed. With light work, all of them reach their top clock.
    """
    mhz, use, watts = (readings[column_of(gpu, ending)] for ending in ("mhz", "pct", "w"))
    is_held = (watts >= _HEAVY * readings.usual("gpu_top_w")) | (readings[f"{gpu}_c"] >= HOT_C)
    return np.where(is_held & is_at_work(use, watts), mhz, np.nan)


def is_at_work(use: np.ndarray, watts: np.ndarray) -> np.ndarray:
    """Say where a GPU is busy, by its utilisation or else by its power."""
    return np.where(np.isnan(use), watts >= _BUSY_W, use >= BUSY_PCT)


def _clock_lost(readings: Readings, gpu: str) -> np.ndarray:
    """Return the share of its peers' clock that a busy GPU lacks.

    Healthy GPUs lower their clocks at their power limit, and whenever they idle.
    """
    mhz, use, watts = (readings[column_of(gpu, ending)] for ending in ("mhz", "pct", "w"))
    share, is_busy = mhz / readings.usual("gpu_mhz"), use >= BUSY_PCT
    is_throttled = readings[f"{gpu}_throttled_pct"] > 0
    is_hot = is_throttled | (readings[f"{gpu}_c"] >= HOT_C)
    # A step's mean clock includes its idle moments.
    at_work = np.minimum(use / 100 + 0.1, 1)
    is_low = is_busy & (share < np.where(is_hot, 1 - _LOW_IF_HOT, (1 - _LOW) * at_work))
    is_low &= is_throttled | ~(watts >= _AT_LIMIT * readings.usual("gpu_top_w"))
    is_low &= is_throttled | ~is_as_asked(readings, gpu)
    if is_low.any():
        has_twin = np.zeros(is_low.shape, bool)
        for other in set(readings.gpus) - {gpu}:
            like_power = np.abs(readings[f"{other}_w"] - watts) <= _LIKE_POWER * watts
            has_twin |= like_power & (np.abs(readings[f"{other}_mhz"] - mhz) <= _LIKE_CLOCK * mhz)
        is_low &= is_throttled | ~has_twin | (share < 1 - np.where(is_hot, _LOW, _LOW_TOGETHER))
    return verdict(1 - share, shows=is_low, denies=is_busy & (share >= 1 - _LOW_IF_HOT))


SLOW_CLOCK = Check(
    "slow_clock",
    "slow",
    "gpu",
    _clock_lost,
    lambda lost: Words(
        "ran slowly",
        f"ran under load at {1 - lost:.0%} of the clock of similar GPUs",
        "`nvidia-smi -q -d PERFORMANCE,CLOCK,POWER` shows why: heat, a low power limit, a power"
        " brake, or clocks that were left locked.",
    ),
    needs="gpu.*_mhz",
    lasts_s=3600,
    evidence="busy_h",
    slowdown=lambda lost: lost,
)
