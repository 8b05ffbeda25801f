"""The checks of what a GPU reports about itself: Xid codes, memory errors and failed remaps."""

import numpy as np

from .check import Check, Words, verdict
from .readings import Readings, is_known
from .xids import HARDWARE_XIDS, VENDOR_NEXT


def _hardware_code(readings: Readings, gpu: str) -> np.ndarray:
    code = readings[f"{gpu}_xid"]
    # Some versions of DCGM's exporter leave the code out until there is an error.
    answers = is_known(code) | is_known(readings[f"{gpu}_c"])
    shows = np.isin(code, list(HARDWARE_XIDS)) & (code != readings.usual(f"{gpu}_old_xid"))
    return verdict(code, shows=shows, denies=answers)


def _code_words(code: float) -> Words:
    did, action = HARDWARE_XIDS[round(code)]
    return Words(did, f"{did} (Xid {code:.0f})", action)


def _new_memory_errors(readings: Readings, gpu: str) -> np.ndarray:
    """Return by how much the count of uncorrectable errors rose, or that of the rows they cost."""
    counts = (f"{gpu}_ecc_errors", f"{gpu}_remapped_rows")
    rise = np.fmax.reduce([readings[name] - readings.before(name) for name in counts])
    return verdict(1, shows=rise > 0, denies=is_known(rise))


def _remap_failed(readings: Readings, gpu: str) -> np.ndarray:
    return readings[f"{gpu}_remap_failed"]


XID = Check("xid", "fault", "gpu", _hardware_code, _code_words, needs="gpu.*_xid", is_event=True)
MEMORY_ERRORS = Check(
    "memory_errors",
    "fault",
    "gpu",
    _new_memory_errors,
    lambda _: Words(
        "had an uncorrectable memory error",
        "counted a memory error that could not be corrected",
        "Reset the GPU or reboot the node, so that the bad memory is taken out of use."
        f" {VENDOR_NEXT}",
    ),
    needs="gpu.*_(ecc_errors|remapped_rows)",
    is_event=True,
)
REMAP_FAILED = Check(
    "remap_failed",
    "fault",
    "gpu",
    _remap_failed,
    lambda _: Words(
        "could not remap a memory row",
        "reported that a bad memory row could not be remapped",
        "Run NVIDIA's field diagnostic, and ask the vendor for a replacement. NVIDIA takes a failed"
        " remap as grounds for one.",
    ),
    needs="gpu.*_remap_failed",
    lingers=False,
)
