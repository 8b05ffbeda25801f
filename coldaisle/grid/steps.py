"""From one day's exact samples to `node_steps`."""

from datetime import UTC, date, datetime, time, timedelta

import polars as pl
import polars.selectors as cs

from coldaisle.tables import NODE_STEPS, TELEMETRY
from coldaisle.tables.members import with_summaries, without_summaries

from .energy import step_energy

_STEPS_S = tuple(60 * m for m in (5, 10, 15, 20, 30, 60, 120, 180, 240, 360, 480, 720, 1440))
_UNUSED = TELEMETRY.schema.keys() - NODE_STEPS.schema.keys()


def day_bounds(day: date) -> tuple[datetime, datetime]:
    start = datetime.combine(day, time(), UTC)
    return start, start + timedelta(days=1)


def reach(samples: pl.DataFrame) -> timedelta:
    """How much of the neighbouring days is needed to close a day's ends."""
    frequent = len(samples) >= 96 * samples["node"].n_unique()
    return timedelta(minutes=30) if frequent else timedelta(days=1)


def node_steps(samples: pl.DataFrame, day: date) -> pl.DataFrame:
    """`samples` holds the day's telemetry, and that within `reach` of it."""
    if samples.is_empty():
        return NODE_STEPS.empty()
    cells = _cells(samples, _STEPS_S[0])
    step_s = _step_length(cells)
    if step_s != _STEPS_S[0]:
        cells = _cells(samples, step_s)
    fans = cs.matches(r"^fan.+_rpm$")
    slowest = pl.min_horizontal(fans) if cs.expand_selector(cells, fans) else pl.col("fan_rpm")
    steps = (
        cells.with_columns(slowest_fan_rpm=slowest)
        .join(step_energy(cells, step_s), ["node", "time"], "full", coalesce=True)
        .filter(pl.col("time").is_between(*day_bounds(day), closed="left"))
        .with_columns(
            pl.col("covered_s").fill_null(0),
            pl.col("power_w").fill_null(pl.col("energy_j") / pl.col("covered_s")),
            step_s=step_s,
        )
    )
    return NODE_STEPS.conform(steps)


def _cells(samples: pl.DataFrame, step_s: int) -> pl.DataFrame:
    """Each sensor's mean per node and step, and the times that energy is worked out from."""
    sensors = [c.name for c in samples.drop("time", "node", *_UNUSED) if c.null_count() < len(c)]
    ms = pl.col("time").dt.epoch("ms")
    cells = (
        without_summaries(samples.select("time", "node", "energy_kwh", *sensors))
        .lazy()
        .with_columns(
            pl.col("time").dt.truncate(f"{step_s}s"),
            power_ms=pl.when(samples["power_w"].is_not_null()).then(ms),
            meter_ms=pl.when(pl.col("energy_kwh").is_not_null()).then(ms),
        )
        .group_by("node", "time")
        .agg(
            pl.col(sensors).mean(),
            first_ms=pl.col("power_ms").min(),
            last_ms=pl.col("power_ms").max(),
            samples=pl.col("power_ms").count(),
            meter_ms=pl.col("meter_ms").min(),
            # A meter only rises, so the step's least reading is its first, short of a reset.
            meter_kwh=pl.col("energy_kwh").min(),
        )
        .sort("node", "time")
        .collect()
    )
    absent = [name for name in ("power_w", "fan_rpm") if name not in cells]
    return with_summaries(cells.with_columns(pl.lit(None, pl.Float64).alias(n) for n in absent))


def _step_length(cells: pl.DataFrame) -> int:
    """The longest step that the usual gap between a node's samples fills."""
    same_node = cells["node"] == cells["node"].shift()
    gaps = cells["time"].diff().filter(same_node).dt.total_seconds()
    usual = gaps.quantile(0.5, "lower") if len(gaps) > 2 else None
    return max(step for step in _STEPS_S if step <= max(1.1 * (usual or 0), _STEPS_S[0]))
