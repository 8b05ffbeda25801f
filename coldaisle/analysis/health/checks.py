"""The registry of health checks. Among a node's troubles, the first in this list leads."""

import re
from collections.abc import Collection, Iterator, Sequence

from .absence import ALL_VANISHED, FROZEN, VANISHED
from .check import Check
from .codes import MEMORY_ERRORS, REMAP_FAILED, XID
from .leaks import LEAK
from .power import IDLE_POWER, LOW_POWER
from .speed import SLOW_CLOCK

# A leak comes before every other ticket, however many hours that has cost.
LEAK_HARM = 1e6
_REGISTRY = (
    LEAK,
    REMAP_FAILED,
    XID,
    MEMORY_ERRORS,
    FROZEN,
    VANISHED,
    ALL_VANISHED,
    SLOW_CLOCK,
    LOW_POWER,
    IDLE_POWER,
)
CHECKS = {check.name: check for check in _REGISTRY}


def checks_and_parts(gpus: Sequence[str], columns: Collection[str]) -> Iterator[tuple[Check, str]]:
    """Yield each check with each part that it can judge from these columns."""
    for check in _REGISTRY:
        if any(re.fullmatch(check.needs, name) for name in columns):
            yield from ((check, part) for part in (gpus if check.part == "gpu" else [check.part]))
