"""The checks for a GPU that no longer answers: its values only repeat, or it has none.

DCGM goes on reporting the last values of a lost GPU. An idle GPU often repeats its values too, so
that alone shows nothing.
"""

import numpy as np

from ..thermal.components import IDLE_PCT
from .check import Check, Words, verdict
from .readings import Readings, column_of, is_known
from .xids import OFF_THE_BUS

# The readings that a collector repeats, by the ends of their columns' names.
REPEATED = ("c", "w", "pct", "mhz", "mem_c", "dram_pct", "throttled_pct", "capped_pct")
# A GPU whose energy counter stands still or has gone is lost after this many seconds and readings.
_WITH_COUNTER = (4000, 3)
# Without a counter, a busy GPU is lost after this many. Healthy ones repeat for up to an hour.
_WHILE_BUSY = (7200, 12)
# A node's GPUs are missed only while this share of the other nodes still have theirs.
_OTHERS_SHARE = 0.8
_REBOOT = (
    "Look for an Xid in the kernel's log, and reboot the node. If `nvidia-smi` still does not show"
    " the GPU at work, reseat it or contact the vendor."
)


def is_lost(readings: Readings, gpu: str, counted: np.ndarray) -> np.ndarray:
    """Say where a GPU's readings are only repeats.

    `counted` says where the node has been seen to log an energy counter of any GPU.
    """
    values, code = [column_of(gpu, ending) for ending in REPEATED[:4]], f"{gpu}_xid"
    counter = f"{gpu}_energy_kwh"
    lost = readings[code] == OFF_THE_BUS
    if lost.any():
        # The code stays on show after a reset, but then the readings move again.
        lost &= (readings.before(code) != OFF_THE_BUS) | readings.is_still(values, 0, 2)
    if not (has_power := is_known(readings[values[1]]) & is_known(readings[values[0]])).any():
        return np.asarray(lost)
    if counted.any():
        stopped = readings.is_still([*values, counter], *_WITH_COUNTER)
        return np.asarray(
            lost | (has_power & np.where(counted, stopped, _stuck_busy(readings, gpu)))
        )
    return np.asarray(lost | (has_power & _stuck_busy(readings, gpu)))


def _stuck_busy(readings: Readings, gpu: str) -> np.ndarray:
    """Say where a busy GPU's readings stand still, although its node's power does not."""
    values = [column_of(gpu, ending) for ending in REPEATED[:4]]
    stuck = readings[f"{gpu}_pct"] >= IDLE_PCT
    if stuck.any():
        stuck &= readings.is_still(values, *_WHILE_BUSY)
    if stuck.any():
        stuck &= ~readings.is_still([*values, "power_w"], *_WHILE_BUSY)
    return np.asarray(stuck)


def answers(readings: Readings, gpu: str) -> np.ndarray:
    """Say where a GPU has a reading."""
    return np.asarray(is_known(readings[f"{gpu}_c"]) | is_known(readings[column_of(gpu, "w")]))


def is_listed(readings: Readings, gpu: str) -> np.ndarray:
    """Say where the collector lists a GPU, whether or not it is lost."""
    return np.asarray(answers(readings, gpu) | (readings[f"{gpu}_lost"] == 1))


def gpus_listed(readings: Readings) -> np.ndarray:
    """Return how many of each node's GPUs the collector lists."""
    return np.asarray(np.sum([is_listed(readings, gpu) for gpu in readings.gpus], axis=0))


def _frozen(readings: Readings, gpu: str) -> np.ndarray:
    return verdict(1, shows=readings[f"{gpu}_lost"] == 1, denies=answers(readings, gpu))


def _vanished(readings: Readings, gpu: str) -> np.ndarray:
    """Find a GPU that is not listed, although others of its node are."""
    listed, count = is_listed(readings, gpu), gpus_listed(readings)
    is_expected = readings.usual(f"{gpu}_expected") * readings.usual("gpus_together") == 1
    is_missed = is_expected & ~(count >= readings.usual("gpus"))
    return verdict(1, shows=is_missed & ~listed & (count > 0), denies=answers(readings, gpu))


def _all_vanished(readings: Readings, gpu: str) -> np.ndarray:
    """Find a running node that lists no GPU, while the other nodes list theirs."""
    has_some = gpus_listed(readings) > 0
    runs = is_known(readings["power_w"]) | is_known(readings["cpu_c"])
    is_expected = readings.usual(f"{gpu}_expected") * readings.usual("gpus_always") == 1
    is_due = is_expected & (runs | has_some)
    others = (is_due & has_some).sum(axis=0)
    is_alone = (others > 0) & (others >= _OTHERS_SHARE * (is_due.sum(axis=0) - 1))
    # A node that is off draws less than its idle GPUs would.
    is_on = ~(readings["power_w"] < readings.usual("on_w"))
    return verdict(1, shows=is_due & is_on & ~has_some & is_alone, denies=answers(readings, gpu))


FROZEN = Check(
    "frozen",
    "fault",
    "gpu",
    _frozen,
    lambda _: Words(
        "stopped answering",
        "stopped answering, and the collector only repeated the last values",
        _REBOOT,
    ),
    is_absence=True,
    stops_gpu=True,
)
VANISHED = Check(
    "vanished",
    "fault",
    "gpu",
    _vanished,
    lambda _: Words(
        "vanished",
        "vanished from the readings, while the node's other GPUs went on",
        f"{_REBOOT} Go by its UUID, as the driver may have numbered the others anew. If it was"
        " taken out, lower `gpus` in the inventory.",
    ),
    lasts_s=1800,
    is_absence=True,
    stops_gpu=True,
)
ALL_VANISHED = Check(
    "all_vanished",
    "fault",
    "gpu",
    _all_vanished,
    lambda _: Words(
        "vanished",
        "vanished from the readings, while the node and other nodes' GPUs went on",
        "Run `nvidia-smi` on the node. If it lists the GPUs, restart their collector. If not, look"
        " for an Xid in the kernel's log, and reboot the node.",
    ),
    lasts_s=7200,
    lingers=False,
    is_absence=True,
)
