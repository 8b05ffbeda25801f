"""The Xid codes after which a GPU needs an operator, and what NVIDIA's Xid catalogue says to do.

The catalogue's action for every other code is to restart the application, to do nothing, or to
change software. Such a code is no fault of the GPU.
"""

import numpy as np

_RESET = "Reset the GPU with `nvidia-smi --gpu-reset`, or reboot the node."
VENDOR_NEXT = "If it happens again, contact the vendor."
_SOFTWARE = "If it happens again, check the versions of the driver and the firmware."
_LINK = (
    "Look up the error's details from the kernel's log in NVIDIA's Xid catalogue. If it is fatal,"
    " reset the GPU and check the link's connectors at both ends."
)
OFF_THE_BUS = 79
# What each code says that the GPU did, and the action. The most serious code comes first.
HARDWARE_XIDS = {
    OFF_THE_BUS: ("fell off the bus", f"Reboot the node. {VENDOR_NEXT}"),
    64: ("could not remap a memory row", f"{_RESET} Then contact the vendor."),
    95: ("had a memory error that it could not contain", _RESET),
    48: (
        "had a double-bit memory error",
        f"{_RESET} If no memory row is remapped after that, run NVIDIA's field diagnostic.",
    ),
    140: ("had a memory error from which it did not recover", f"{_RESET} {VENDOR_NEXT}"),
    54: ("lost its auxiliary power", f"Check the GPU's power cables. {VENDOR_NEXT}"),
    62: ("halted its microcontroller", f"{_RESET} {VENDOR_NEXT}"),
    74: ("had an NVLink error", f"{_LINK} {VENDOR_NEXT}"),
    143: ("failed to start", f"{_RESET} {VENDOR_NEXT}"),
    158: ("had a fatal time-out", f"{_RESET} {VENDOR_NEXT}"),
    46: ("stopped processing", f"{_RESET} {VENDOR_NEXT}"),
    109: ("timed out in a context switch", f"{_RESET} {VENDOR_NEXT}"),
    136: ("failed to train an NVLink", f"{_RESET} If it happens again, check the link."),
    119: ("got no answer from its firmware", f"{_RESET} {_SOFTWARE}"),
    120: ("had an error in its firmware", f"{_RESET} {_SOFTWARE}"),
    110: ("had a security fault", f"{_RESET} {_SOFTWARE}"),
    **dict.fromkeys(range(144, 151), ("had an NVLink error", _LINK)),
    155: ("took an NVLink down", f"{_RESET} {_SOFTWARE}"),
    156: ("retired one of its units", _RESET),
    # The driver logs this code just after another, which it then hides.
    154: ("asked for a recovery", "Do what the line with Xid 154 in the kernel's log asks for."),
}
_CODES = 1000
# Each code, raised by a multiple of `_CODES` that grows with how serious it is.
_RANKED = np.arange(_CODES, dtype=float)
_RANKED[list(HARDWARE_XIDS)] += _CODES * np.arange(len(HARDWARE_XIDS), 0, -1)


def ranked(codes: np.ndarray) -> np.ndarray:
    """Return numbers whose highest is that of the most serious code. `unranked` undoes this."""
    return np.asarray(_RANKED[codes.astype(int)])


def unranked(numbers: np.ndarray) -> np.ndarray:
    """Return the codes behind the results of `ranked`."""
    return np.asarray(numbers % _CODES)
