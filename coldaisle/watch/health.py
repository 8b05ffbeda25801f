"""The board's side of the health checks: the readings that they judge, one moment at a time."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from coldaisle.analysis.health.absence import REPEATED, is_lost
from coldaisle.analysis.health.readings import BEFORE_S, column_of, is_known
from coldaisle.core.tables import TELEMETRY

# The board keeps the readings for the checks under their names with this in front, as they were
# sent, and so with a lost GPU's repeated values.
_SENT = "sent_"
_COLUMNS = re.compile(r"power_w|cpu_(c|pct|mhz)|gpu.*|coolant_leak")


def health_columns(columns: Iterable[str]) -> list[str]:
    """Pick the columns of `telemetry` or `node_steps` that the checks use."""
    return list(filter(_COLUMNS.fullmatch, columns))


def sent_columns(arrays: Iterable[str]) -> list[str]:
    """Name the columns that the board has had, given the names of its arrays."""
    return [name.removeprefix(_SENT) for name in arrays if name.startswith(_SENT)]


@dataclass(frozen=True)
class Moment:
    """The `Readings` of all nodes at one `time`. A reading stands for `current_s` seconds.

    `array` returns one of the board's arrays or usual figures, and `arrays` holds those it has.
    """

    array: Callable[[str], np.ndarray]
    arrays: dict[str, np.ndarray]
    gpus: Sequence[str]
    time: float
    current_s: float
    step_s: float
    hides_lost: bool = True

    @property
    def _nothing(self) -> np.ndarray:
        return np.full(len(self.array("health_at")), np.nan)

    def __getitem__(self, column: str) -> np.ndarray:
        if _SENT + column not in self.arrays:
            return self._nothing
        is_current = self.time - self.array(f"read_{column}_at") <= self.current_s
        gpu, _, ending = column.partition("_")
        if self.hides_lost and gpu in self.gpus and ending.removeprefix("power_") in REPEATED:
            is_current &= self[f"{gpu}_lost"] != 1
        return np.where(is_current, self.array(_SENT + column), np.nan)

    def before(self, column: str) -> np.ndarray:
        """Return the reading before each node's latest."""
        return self.arrays.get(f"before_{column}", self[column])

    def is_still(self, columns: Sequence[str], seconds: float, readings: int) -> np.ndarray:
        """Say on which nodes none of these columns has changed for so long."""
        kept = [name for name in columns if _SENT + name in self.arrays]
        read_at, changed_at = (
            np.fmax.reduce([self._nothing, *(self.array(f"{prefix}_{name}_at") for name in kept)])
            for prefix in ("read", "changed")
        )
        return np.asarray(read_at - changed_at >= max(seconds, (readings - 2) * self.step_s, 1))

    def usual(self, name: str) -> np.ndarray:
        """Return what the nightly run found usual."""
        return self.array(f"usual_{name}")

    def keep(self, column: str, values: np.ndarray) -> np.ndarray:
        """Keep a column's new readings. Return a mask of those that differ from an earlier one."""
        latest, at = self.array(_SENT + column), self.array(f"read_{column}_at")
        new = is_known(values) & ~(at >= self.time)
        is_near = self.time - at <= max(BEFORE_S, self.step_s)
        differs = new & (values != latest)
        self.array(f"before_{column}")[new] = np.where(is_near, latest, np.nan)[new]
        self.array(f"changed_{column}_at")[differs] = self.time
        has_changed = differs & is_known(latest)
        latest[new], at[new], self.array("health_at")[new] = values[new], self.time, self.time
        return np.asarray(has_changed)

    def take(self, samples: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Keep all nodes' readings, and return them without the repeated values of lost GPUs."""
        changed = {name: self.keep(name, samples[name]) for name in health_columns(samples)}
        sent = replace(self, hides_lost=False)
        counters = [self.arrays.get(f"{_SENT}{gpu}_energy_kwh", self._nothing) for gpu in self.gpus]
        counted, samples = is_known(np.array(counters)).any(axis=0), dict(samples)
        for gpu in self.gpus:
            repeated = [name for end in REPEATED if (name := column_of(gpu, end)) in samples]
            is_read = np.any([is_known(samples[name]) for name in repeated], axis=0)
            stays = (self[f"{gpu}_lost"] == 1) & ~np.any([changed[n] for n in repeated], axis=0)
            lost = (is_lost(sent, gpu, np.asarray(counted)) | stays) & is_read
            self.keep(f"{gpu}_lost", np.where(is_read, lost, self._nothing))
            if lost.any():
                samples |= {name: np.where(lost, np.nan, samples[name]) for name in repeated}
                samples |= _summaries(samples, lost)
        return samples


def _summaries(samples: dict[str, np.ndarray], nodes: np.ndarray) -> dict[str, np.ndarray]:
    """Return the GPUs' summary columns, worked out again for some nodes from the single GPUs."""
    found = {}
    for name in (column_of("gpu", ending) for ending in REPEATED):
        column = TELEMETRY.column(name)
        if (
            name in samples
            and column
            and column.members
            and (each := column.members.among(samples))
        ):
            values = np.array([samples[member] for member in each])
            highest = np.fmax.reduce(values)
            total = np.where(is_known(highest), np.nansum(values, axis=0), np.nan)
            whole = total if column.members.combine == "sum" else highest
            found[name] = np.where(nodes, whole, samples[name])
    return found
