"""The running totals of the samples in each cell of a grid.

Samples are added in batches, so a day of any size is read once and never held in memory whole.
"""

import numpy as np
import polars as pl

from coldaisle.core.tables import NODE_STEPS, TELEMETRY
from coldaisle.core.tables.members import without_summaries
from coldaisle.core.tables.readings import GPU_HEALTH

from ..health.xids import ranked, unranked
from .cells import Grid, divide_or_null

# The columns of `telemetry` that `node_steps` does not have, and is not worked out from.
TELEMETRY_ONLY = TELEMETRY.schema.keys() - NODE_STEPS.schema.keys() - {"gpu_energy_kwh"}
# The endings of the columns of which a cell keeps the highest reading, and not the mean.
_HIGHEST = tuple(f"_{name}" for name in (*GPU_HEALTH, "leak"))


class CellTotals:
    """What the samples that were added so far say about each cell.

    `samples` counts all of a cell's samples, and `power_samples` those that have a power reading.
    The first, last and lowest values are NaN in a cell without such a reading.

    Samples mostly come in order of time, and adding to neighbouring cells is faster.
    So the cells are kept by step and then by host, until `finish` puts them in the grid's order.
    """

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self.samples = np.zeros(grid.size, np.int32)
        self.power_samples = np.zeros(grid.size, np.int32)
        self.first_ms = np.full(grid.size, np.nan)
        self.first_power_ms = np.full(grid.size, np.nan)
        self.last_power_ms = np.full(grid.size, np.nan)
        self.first_meter_ms = np.full(grid.size, np.nan)
        self.lowest_kwh = np.full(grid.size, np.nan)
        self._sums: dict[str, np.ndarray] = {}
        self._highest: dict[str, np.ndarray] = {}
        # A sensor has counts of its own only if some sample lacks it.
        self._counts: dict[str, np.ndarray] = {}

    def add(self, samples: pl.DataFrame, host: np.ndarray, ms: np.ndarray) -> None:
        """Add a batch of samples, given each one's host and its milliseconds since 1970."""
        grid = self._grid
        cell = (ms // grid.step_ms - grid.first_step) * grid.hosts + host
        sensors = samples.drop("time", "node", *TELEMETRY_ONLY, strict=False)
        for sensor in without_summaries(sensors):
            if sensor.name.endswith(_HIGHEST):
                self._raise_highest(sensor, cell)
            elif sensor.count() or sensor.name in self._sums:
                self._add_sensor(sensor, cell)
        _count(self.samples, cell)
        np.fmin.at(self.first_ms, cell, ms.astype(float))

        # Power supplies that are read at different times give a step's power, but no sample's.
        has_power = pl.any_horizontal(pl.col("power_w", "^psu.+_w$").is_not_null())
        known = samples.select(has_power).to_series().to_numpy()
        power_cell, power_ms = cell[known], ms[known].astype(float)
        _count(self.power_samples, power_cell)
        np.fmin.at(self.first_power_ms, power_cell, power_ms)
        np.fmax.at(self.last_power_ms, power_cell, power_ms)

        if (meter := samples["energy_kwh"]).count():
            known = meter.is_not_null().to_numpy()
            np.fmin.at(self.first_meter_ms, cell[known], ms[known].astype(float))
            np.fmin.at(self.lowest_kwh, cell[known], meter.drop_nulls().to_numpy())

    def finish(self) -> dict[str, pl.Series]:
        """Return each sensor's mean in each cell. The sums are let go, to save memory."""

        def by_host(values: np.ndarray) -> np.ndarray:
            return values.reshape(-1, self._grid.hosts).T.ravel()

        for name, values in vars(self).items():
            if isinstance(values, np.ndarray):
                setattr(self, name, by_host(values))
        for arrays in (self._sums, self._counts, self._highest):
            for name, values in arrays.items():
                arrays[name] = by_host(values)
        highest = {
            name: pl.Series(unranked(values) if name.endswith("xid") else values, nan_to_null=True)
            for name, values in self._highest.items()
        }
        return highest | {
            name: divide_or_null(self._sums.pop(name), self._counts.pop(name, self.samples))
            for name in list(self._sums)
        }

    def _raise_highest(self, sensor: pl.Series, cell: np.ndarray) -> None:
        if len(values := sensor.drop_nulls().to_numpy()):
            highest = self._highest.setdefault(sensor.name, np.full(len(self.samples), np.nan))
            known = cell[sensor.is_not_null().to_numpy()]
            np.fmax.at(highest, known, ranked(values) if sensor.name.endswith("xid") else values)

    def _add_sensor(self, sensor: pl.Series, cell: np.ndarray) -> None:
        name = sensor.name
        if name not in self._sums:
            self._sums[name] = np.zeros(len(self.samples))
            if self.samples.any():
                self._counts[name] = np.zeros_like(self.samples)
        if sensor.has_nulls():
            cell, sensor = cell[sensor.is_not_null().to_numpy()], sensor.drop_nulls()
            if name not in self._counts:
                self._counts[name] = self.samples.copy()
        np.add.at(self._sums[name], cell, sensor.to_numpy())
        if name in self._counts:
            _count(self._counts[name], cell)


def _count(counts: np.ndarray, cell: np.ndarray) -> None:
    """Add 1 to a cell's count for each time that it is listed."""
    # NumPy is many times slower if it has to convert the 1 to the type of the counts.
    np.add.at(counts, cell, counts.dtype.type(1))
