"""Ways to learn the energy that a stretch of time took."""

import math
import shlex
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Protocol

from coldaisle.errors import ColdaisleError, UsageError

from . import sysfs

_COMMAND_TIMEOUT_S = 30


class Meter(Protocol):
    method: ClassVar[str]

    def read(self, cpu_s: float) -> float:
        """Joules since the last reading, in which the program used that much CPU time."""


@dataclass
class Rapl:
    """The packages and their memory. Read it often: a counter wraps within minutes."""

    method: ClassVar[str] = "rapl"
    _last: dict[Path, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        mend = "Or give --energy-command, --power-command or --power-model."
        try:
            zones = sysfs.rapl_zones("package", "dram")
            self._last = {zone: sysfs.number(zone / "energy_uj") for zone in zones}
        except PermissionError as error:
            raise UsageError(f"{error.filename} cannot be read. Run as root. {mend}") from None
        if not zones:
            raise UsageError(f"This machine has no RAPL. Load the module intel_rapl_msr. {mend}")

    def read(self, cpu_s: float) -> float:
        microjoules = 0
        for zone, last in self._last.items():
            self._last[zone] = now = sysfs.number(zone / "energy_uj")
            wrapped = sysfs.number(zone / "max_energy_range_uj") if now < last else 0
            microjoules += now - last + wrapped
        return microjoules / 1e6


@dataclass
class EnergyCommand:
    """A command that prints a rising count of joules."""

    command: str
    method: ClassVar[str] = "command"
    _last: float = -math.inf

    def read(self, cpu_s: float) -> float:
        last, self._last = self._last, _printed_number(self.command)
        if self._last < last:
            raise ColdaisleError(
                f"The count from `{self.command}` fell from {last:g} to {self._last:g}. If it"
                " prints watts, give it as --power-command."
            )
        return self._last - last


@dataclass
class PowerCommand:
    """A command that prints the watts being drawn."""

    command: str
    method: ClassVar[str] = "command"
    _last: tuple[float, float] = (0, 0)

    def read(self, cpu_s: float) -> float:
        (then, before), self._last = self._last, (time.monotonic(), _printed_number(self.command))
        now, watts = self._last
        return (now - then) * (before + watts) / 2


@dataclass
class PowerModel:
    """An idle draw, plus so many watts for each busy core. It knows nothing of clocks or caps."""

    idle_w: float
    core_w: float
    method: ClassVar[str] = "estimate"
    _last: float = 0

    def read(self, cpu_s: float) -> float:
        then, self._last = self._last, time.monotonic()
        return self.idle_w * (self._last - then) + self.core_w * cpu_s


def _printed_number(command: str) -> float:
    try:
        done = subprocess.run(
            shlex.split(command),
            capture_output=True,
            text=True,
            timeout=_COMMAND_TIMEOUT_S,
            check=True,
        )
        value = float(done.stdout)
        if not 0 <= value < math.inf:
            raise ValueError(f"it printed {value}")
    except (OSError, ValueError, IndexError, subprocess.SubprocessError) as error:
        raise ColdaisleError(f"`{command}` must print one number and succeed: {error}") from None
    return value
