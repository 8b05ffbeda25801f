"""The registry of signals: each temperature of a node that coldaisle knows, declared once.

The columns of the tables, the limits in the settings, the heat analysis and `watch` all follow
from this list. To add a signal, add it here, and add its sensors' names to readers/sensors.toml.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from .schema import FLOAT, Column, Members

# Dead sensors report 0, 127 or 255, so the valid range of a chip excludes those.
_CHIP_RANGE_C = (1, 125)


@dataclass(frozen=True)
class Signal:
    """A temperature, whose column is its `name` followed by `_c`.

    - `words` name it in sentences, and `meaning` and `valid` describe its column.
    - `members` is the template of its components' columns, if a node can have several.
    - `heated_by` lists the columns that can be its load, the best first. `{}` stands for the
      component's number, and `load_w` for the node's power without that of its GPUs. A signal
      without any is a coolant, such as the inlet air.
    - `use` is the column of the node's utilisation that says whether it is idle.
    - `cooled_by` lists the signals that can be its coolant, the best first.
    - `is_air` marks air, which does not cool the chips of a liquid-cooled node.
    - `shares_load` says that its components work alike, so that one load can serve them all.
    - `stands_in_for` names a better signal. A node that has that one is not judged by this one.
    - `limit_c` is its default limit, if it has one.
    - `excess_column` is its column in `node_days`. A signal without one is not compared.
    """

    name: str
    words: str
    meaning: str
    valid: tuple[float, float] = _CHIP_RANGE_C
    members: str | None = None
    heated_by: tuple[str, ...] = ()
    use: str = "cpu_pct"
    cooled_by: tuple[str, ...] = ()
    is_air: bool = False
    shares_load: bool = True
    stands_in_for: str | None = None
    limit_c: float | None = None
    excess_column: str | None = None

    @property
    def column(self) -> Column:
        """Return the declaration of its column in `telemetry`."""
        members = Members(self.members, "max") if self.members else None
        return Column(f"{self.name}_c", FLOAT, self.meaning, self.valid, members)

    @property
    def pattern(self) -> str:
        """Return a regular expression for its components' names, which captures their numbers."""
        members = self.members and self.members.removesuffix("_c").format("([a-z0-9]+)")
        return f"^(?:{self.name}|{members})$" if members else f"^{self.name}()$"

    def number(self, component: str) -> str | None:
        """Return a component's number, "" for the signal as a whole, or None for another's."""
        found = re.match(self.pattern, component)
        return found and (found[1] or "")


_REGISTRY = (
    Signal(
        "inlet",
        "inlet",
        "Temperature of the air entering the node",
        valid=(1, 70),
        is_air=True,
        limit_c=27,
        excess_column="inlet_excess_c",
    ),
    Signal(
        "exhaust",
        "exhaust",
        "Temperature of the air leaving the node",
        valid=(1, 110),
        heated_by=("load_w", "cpu_pct"),
        cooled_by=("inlet",),
        is_air=True,
        stands_in_for="cpu",
        excess_column="exhaust_heat_c",
    ),
    Signal("coolant_in", "coolant", "Temperature of the coolant entering the node", valid=(1, 80)),
    Signal(
        "coolant_out",
        "coolant outlet",
        "Temperature of the coolant leaving the node",
        valid=(1, 95),
    ),
    Signal(
        "cpu",
        "CPU",
        "Temperature of the hottest CPU socket",
        members="cpu{}_c",
        heated_by=("cpu{}_w", "load_w", "cpu_pct"),
        cooled_by=("coolant_in", "inlet"),
        limit_c=80,
        excess_column="load_heat_c",
    ),
    Signal(
        "gpu",
        "GPU",
        "Temperature of the hottest GPU",
        members="gpu{}_c",
        heated_by=("gpu{}_w", "gpu{}_pct", "gpu_power_w", "gpu_pct"),
        use="gpu_pct",
        cooled_by=("coolant_in", "inlet"),
        shares_load=False,
        limit_c=85,
        excess_column="gpu_heat_c",
    ),
    Signal(
        "mem", "memory", "Temperature of the hottest memory module", members="dimm{}_c", limit_c=85
    ),
    Signal(
        "gpu_mem",
        "GPU memory",
        "Temperature of the hottest GPU's memory",
        members="gpu{}_mem_c",
        limit_c=95,
    ),
)
SIGNALS = {signal.name: signal for signal in _REGISTRY}
# The signals that are compared with peers and with their own past, by their column in `node_days`.
COMPARED = {signal.excess_column: signal for signal in _REGISTRY if signal.excess_column}
# The signals that have a limit, the chips first: each one's name, and its words.
SENSORS_WITH_LIMITS = {
    signal.name: signal.words
    for signal in sorted(_REGISTRY, key=lambda signal: signal.is_air)
    if signal.limit_c
}
# The heat that a node's extra power adds. It has no sensor, but is judged like a component.
POWER = Signal("power", "heat from extra power", "", heated_by=("cpu_pct",))


@cache
def signal_of(component: str) -> Signal:
    """Return the signal of a component, such as that of the GPUs for `gpu3`."""
    return next(signal for signal in (*_REGISTRY, POWER) if signal.number(component) is not None)


def listed_words(components: Sequence[str]) -> str:
    """Name one signal's components in a sentence, such as "GPU 3" or "GPUs 2 and 3"."""
    signal = signal_of(components[0])
    if not (
        numbers := sorted(filter(None, map(signal.number, components)), key=lambda n: n.zfill(9))
    ):
        return signal.words
    *others, last = numbers
    return f"{signal.words}s {', '.join(others)} and {last}" if others else f"{signal.words} {last}"
