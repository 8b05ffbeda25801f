"""The conversion of one day's raw samples into the regular steps of `node_steps`."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta

import numpy as np
import polars as pl
import polars.selectors as cs

from coldaisle.core.days import day_bounds
from coldaisle.core.tables import NODE_STEPS, TELEMETRY
from coldaisle.core.tables.members import with_summaries, without_summaries

from .cells import Grid, divide_or_null
from .energy import step_energy

# The possible lengths of a step, in seconds. Each divides a day evenly.
_STEP_LENGTHS_S = tuple(60 * m for m in (5, 10, 15, 20, 30, 60, 120, 180, 240, 360, 480, 720, 1440))
# A day with more samples than this is processed a few nodes at a time, to limit memory use.
_MAX_SAMPLES_PER_BATCH = 2**20
# NumPy works on one core, so this many batches are worked on at a time.
_BATCHES_AT_ONCE = 2
# The columns of `telemetry` that `node_steps` does not have.
_TELEMETRY_ONLY = TELEMETRY.schema.keys() - NODE_STEPS.schema.keys()


def steps_of_day(
    telemetry: Sequence[pl.LazyFrame],
    day: date,
    nodes: Sequence[str],
    row_count: int,
    step_s: int | None,
) -> pl.DataFrame:
    """Return one day's `node_steps`, working in batches of nodes if the day is large.

    `telemetry` holds three frames: the day before, the day itself and the day after. `nodes` lists
    the day's own nodes in sorted order, and `row_count` is its number of rows. If `step_s` is None,
    the step length is chosen from the samples.
    """
    before, own, after = telemetry
    # Samples from the adjacent days are needed for the energy around midnight. If nodes report less
    # often than every 15 minutes (96 times a day), those samples may be far from midnight.
    overlap = timedelta(minutes=30) if row_count >= 96 * len(nodes) else timedelta(days=1)
    start, end = day_bounds(day)
    near = pl.col("time").is_between(start - overlap, end + overlap)
    samples = pl.concat([before.filter(near), own, after.filter(near)], how="diagonal")
    samples = samples.drop(_TELEMETRY_ONLY - {"energy_kwh"})
    if row_count <= _MAX_SAMPLES_PER_BATCH:
        return node_steps(samples.collect(), day, step_s)
    step_s = step_s or _choose_step_length(
        *_index_samples(samples.select("time", "node").collect())[1:]
    )
    nodes_per_batch = 1 + len(nodes) * _MAX_SAMPLES_PER_BATCH // row_count
    node, edges = pl.col("node"), nodes[::nodes_per_batch][1:]

    def batch(low: str | None, high: str | None) -> pl.DataFrame:
        of_nodes = samples.filter(low is None or node >= low, high is None or node < high)
        return node_steps(of_nodes.collect(), day, step_s)

    with ThreadPoolExecutor(_BATCHES_AT_ONCE) as threads:
        return pl.concat(threads.map(batch, [None, *edges], [*edges, None]))


def node_steps(samples: pl.DataFrame, day: date, step_s: int | None = None) -> pl.DataFrame:
    """Average the samples into one day's steps, and work out the energy in each step.

    `samples` is the telemetry of the day and of the time around it. By default, the step length is
    chosen from how often the nodes were sampled.
    """
    if samples.is_empty():
        return NODE_STEPS.empty()
    nodes, host, ms = _index_samples(samples)
    step_s = step_s or _choose_step_length(host, ms)
    grid = Grid.covering(len(nodes), ms, step_s)
    cell = grid.cell(host, ms // grid.step_ms)
    counts = grid.total(cell)

    means = _cell_means(samples, grid, cell, counts)
    energy = step_energy(samples, means["power_w"], grid, cell, ms)
    fans = cs.matches(r"^fan.+_rpm$")
    steps = (
        grid.keys()
        .hstack(means)
        .hstack(energy)
        .lazy()
        .filter(
            pl.lit(pl.Series(counts > 0)) | (pl.col("covered_s") > 0),
            pl.col("time").is_between(*day_bounds(day), closed="left"),
        )
        .with_columns(
            pl.col("power_w").fill_null(pl.col("energy_j") / pl.col("covered_s")),
            node=pl.lit(nodes).gather(pl.col("host")),
            step_s=step_s,
            slowest_fan_rpm=pl.min_horizontal(fans, "fan_rpm"),
        )
    )
    return NODE_STEPS.conform(steps.collect(engine="in-memory"))


def _index_samples(samples: pl.DataFrame) -> tuple[pl.Series, np.ndarray, np.ndarray]:
    """Return the sorted node names, each sample's node index, and its milliseconds since 1970."""
    nodes = samples["node"].unique().sort()
    host = samples["node"].cast(pl.Enum(nodes)).to_physical().to_numpy().astype(np.int64)
    return nodes, host, samples["time"].dt.epoch("ms").to_numpy()


def _cell_means(
    samples: pl.DataFrame, grid: Grid, cell: np.ndarray, counts: np.ndarray
) -> pl.DataFrame:
    """Return each sensor's mean in each cell.

    Summary columns, such as `cpu_c` for the hottest socket, are worked out again from the means,
    because their sensors may have been sampled at different times.
    """
    means = {
        name: pl.repeat(None, grid.size, dtype=pl.Float64, eager=True)
        for name in ("power_w", "fan_rpm")
    }
    for sensor in without_summaries(samples.drop("time", "node", *_TELEMETRY_ONLY, strict=False)):
        if not sensor.has_nulls():
            means[sensor.name] = divide_or_null(grid.total(cell, sensor.to_numpy()), counts)
        elif sensor.count():
            known = cell[sensor.is_not_null().to_numpy()]
            means[sensor.name] = divide_or_null(
                grid.total(known, sensor.drop_nulls().to_numpy()), grid.total(known)
            )
    hosts = np.repeat(np.arange(grid.hosts), grid.steps)
    return with_summaries(pl.DataFrame(means | {"host": hosts}), "host").drop("host")


def _choose_step_length(host: np.ndarray, ms: np.ndarray) -> int:
    """Choose the step length in seconds from the usual gap between a node's samples.

    The result is the longest of the possible lengths that exceeds this gap by at most 10%, and is
    never less than 5 minutes.
    """
    finest = Grid.covering(host.max() + 1, ms, _STEP_LENGTHS_S[0])
    occupied = np.flatnonzero(finest.total(finest.cell(host, ms // finest.step_ms)))
    gaps = np.diff(occupied)[np.diff(occupied // finest.steps) == 0]
    usual = np.quantile(gaps, 0.5, method="lower") if len(gaps) > 2 else 1
    return max(step for step in _STEP_LENGTHS_S if step <= 1.1 * usual * _STEP_LENGTHS_S[0])
