"""What the checks read: arrays whose first axis is the node, from a day's steps or from `watch`."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, Self

import numpy as np

from ..thermal.arrays import Grid

# A reading is compared with the one before it only if that is at most this many seconds older.
BEFORE_S = 3600


class Readings(Protocol):
    """Some nodes' readings, with NaN where there is none. `gpus` names their GPUs, as in `gpu3`."""

    @property
    def gpus(self) -> Sequence[str]:
        """Name the GPUs. A GPU that is logged without a number is `gpu`."""

    def __getitem__(self, column: str) -> np.ndarray:
        """Return a column of `node_steps`."""

    def before(self, column: str) -> np.ndarray:
        """Return the reading before each one."""

    def is_still(self, columns: Sequence[str], seconds: float, readings: int) -> np.ndarray:
        """Say where none of these columns has changed for this long and this many readings."""

    def usual(self, name: str) -> np.ndarray:
        """Return what is usual for the nodes: a column of `health_norms`, or a fact about each.

        Those are `gpus` from the inventory, `mates_w`, and 1 for a `gpu3_expected` that it has had.
        `gpu3_old_xid` is a code that has been dealt with, and `set_mhz` the lowest GPU clock that
        a job may have asked for.
        """


def column_of(part: str, ending: str) -> str:
    """Return the name of one of a part's columns, such as `gpu3_w`."""
    return "gpu_power_w" if (part, ending) == ("gpu", "w") else f"{part}_{ending}"


def gpus_among(columns: Iterable[str]) -> list[str]:
    """Name the GPUs that these columns are about. Without single ones, that is `gpu` at most."""
    found = (
        re.fullmatch(r"(gpu[a-z0-9]*)_(c|w|power_w|mhz|xid|lost|ecc_errors)", n) for n in columns
    )
    parts = sorted({match[1] for match in found if match})
    return parts[1:] if len(parts) > 1 and parts[0] == "gpu" else parts


def is_known(values: np.ndarray) -> np.ndarray:
    """Say where there is a reading."""
    return np.asarray(~np.isnan(values))


@dataclass(frozen=True)
class StepReadings:
    """Readings by node and step. `read` returns a column, and `seconds` has the steps' times."""

    read: Callable[[str], np.ndarray]
    seconds: np.ndarray
    step_s: int
    gpus: Sequence[str]
    figures: Mapping[str, np.ndarray | float] = field(default_factory=dict)

    # Results that several checks need, by what was asked.
    _known: dict[object, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(
        cls, grid: Grid, gpus: Sequence[str], figures: Mapping[str, np.ndarray | float] = {}
    ) -> Self:
        """Return the readings in a grid of `node_steps`."""
        seconds = grid.times.to_physical().to_numpy() // 10**6
        return cls(grid.or_nan, seconds, grid.rows["step_s"][0], gpus, figures)

    def __getitem__(self, column: str) -> np.ndarray:
        if column not in self._known:
            self._known[column] = self.read(column)
        return self._known[column]

    def before(self, column: str) -> np.ndarray:
        """Return the reading before each step's."""
        values = self[column]
        if not is_known(values).any():
            return values
        newest = np.maximum.accumulate(is_known(values) * np.arange(len(self.seconds)), axis=1)
        earlier = np.pad(newest[:, :-1], [(0, 0), (1, 0)])
        age_s = self.seconds - self.seconds[earlier]
        is_near = (age_s > 0) & (age_s <= max(BEFORE_S, self.step_s))
        return np.where(is_near, np.take_along_axis(values, earlier, 1), np.nan)

    def is_still(self, columns: Sequence[str], seconds: float, readings: int) -> np.ndarray:
        """Say which steps belong to a run of this length in which no column changes."""
        if (key := (*columns, seconds, readings)) not in self._known:
            self._known[key] = self._is_still(columns, seconds, readings)
        return self._known[key]

    def _is_still(self, columns: Sequence[str], seconds: float, readings: int) -> np.ndarray:
        known = [is_known(self[name]) for name in columns]
        has_any = np.any(known, axis=0)
        begins = np.zeros(has_any.shape, bool)
        begins[:, 0] = True
        for name, has in zip(columns, known, strict=True):
            if has.any():
                # Means of equal readings can differ in their last digits.
                begins |= has & ~(np.abs(self[name] - self.before(name)) < 1e-7)
        starts, run = np.flatnonzero(begins), begins.cumsum().reshape(begins.shape) - 1
        counts = np.add.reduceat(has_any.ravel(), starts, dtype=int)
        last_s = np.maximum.reduceat((has_any * self.seconds).ravel(), starts)
        lasted_s = last_s - self.seconds[starts % len(self.seconds)]
        return np.asarray(has_any & ((lasted_s >= seconds) & (counts >= readings))[run])

    def usual(self, name: str) -> np.ndarray:
        """Return one of `figures`, or NaN."""
        return np.asarray(self.figures.get(name, np.nan))
