"""What a change did to the nodes' readings, at equal use of their CPUs and GPUs.

Power cannot be the measure of load here, because a change may move it.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from coldaisle.core.tables.aggregates import weighted_mean
from coldaisle.core.tables.effects import MEASURES

from ..attention.wording import natural_order
from .intervals import between_days, between_nodes

SENSORS = [name for name in MEASURES if name != "run_time_s"]
# Utilisation is put into bins that are this many percentage points wide.
_BIN_PCT = 5
# A node is compared if it has this many hours at equal loads on each side.
_MIN_HOURS = 2
# Fewer untouched nodes than this do not show all that the changed ones share.
_ENOUGH_UNTOUCHED = 8


def binned(steps: pl.LazyFrame, sides: pl.DataFrame) -> pl.LazyFrame:
    """Average one day's steps by node, side and load. `sides` has each node's spans of time."""
    time, end = pl.col("time"), pl.col("time") + pl.duration(seconds="step_s")
    is_before = (time >= pl.col("first")) & (end <= pl.col("before"))
    is_after = (time >= pl.col("after")) & (end <= pl.col("last"))
    cpu, gpu = ((pl.col(n) / _BIN_PCT).round().fill_null(-1) for n in ("cpu_pct", "gpu_pct"))
    return (
        steps.join(sides.lazy(), "node")
        .filter(is_before | is_after)
        .group_by("node", day=time.dt.date(), is_after=is_after, load=100 * cpu + gpu)
        .agg(pl.col(SENSORS).mean(), hours=pl.sum("step_s") / 3600)
    )


def reading_effects(bins: pl.DataFrame, sides: pl.DataFrame) -> Iterator[dict[str, object]]:
    """Yield each sensor's `before`, `difference` and `half` of its interval, from `binned`."""
    bins = bins.sort("node", "day", "is_after", "load")
    for name in (name for name in SENSORS if bins[name].count()):
        rows = bins.select("node", "day", "is_after", "load", "hours", value=name).drop_nulls()
        cells, nodes = _movements(rows, sides)
        is_changed, moved = nodes["is_changed"].to_numpy(), nodes["moved"].to_numpy()
        if not is_changed.any():
            continue
        shares = nodes["share"].to_numpy()
        half = between_nodes(moved, shares, is_changed)
        if (untouched := int((~is_changed).sum())) < _ENOUGH_UNTOUCHED:
            by_days = between_days(*_daily_levels(rows, cells, nodes))
            half = np.fmax(half, by_days) if untouched else np.maximum(np.fmax(half, 0), by_days)
        yield {
            "measure": name,
            "before": nodes.filter("is_changed")["before"].mean(),
            "difference": float(moved @ shares),
            "half": float(half),
            "compared": int(is_changed.sum()),
            "untouched": untouched,
        }


def _movements(rows: pl.DataFrame, sides: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return each node's means at each load, and how far it `moved`, with its `share`."""
    hours, is_changed = pl.col("hours"), pl.col("is_changed")
    means = rows.group_by("node", "load", "is_after", maintain_order=True).agg(
        weighted_mean(pl.col("value"), hours), hours.sum()
    )
    cells = (
        means.filter(~pl.col("is_after"))
        .join(means.filter("is_after"), ["node", "load"], maintain_order="left")
        .select(
            "node",
            "load",
            before="value",
            moved=pl.col("value_right") - pl.col("value"),
            hours=pl.min_horizontal(hours, "hours_right"),
        )
    )
    nodes = (
        cells.group_by("node")
        .agg(weighted_mean(pl.col("before", "moved"), hours), hours.sum())
        .filter(hours >= _MIN_HOURS)
        .join(sides.select("node", "peers", "is_changed"), "node")
    )
    # The untouched nodes of each group of peers weigh as much as its changed ones.
    of_group = is_changed.sum().over("peers")
    share = pl.when(is_changed).then(1).otherwise(-(of_group / (~is_changed).sum().over("peers")))
    nodes = nodes.filter(of_group > 0).with_columns(share=share / is_changed.sum())
    order = pl.Series([natural_order(node) for node in nodes["node"]], dtype=pl.String)
    return cells, nodes.sort(order)


def _daily_levels(rows: pl.DataFrame, cells: pl.DataFrame, nodes: pl.DataFrame) -> list[np.ndarray]:
    """Return how far the changed nodes stood from their own means on each day of each side."""
    usual = pl.col("before") + pl.col("moved_right") * pl.col("is_after")
    days = (
        rows.join(cells.drop("hours"), ["node", "load"])
        .join(nodes.select("node", "moved", "is_changed"), "node")
        .group_by("day", "is_after", "is_changed")
        .agg(weighted_mean(pl.col("value") - usual, pl.col("hours")))
        .group_by("day", "is_after")
        .agg(
            value=pl.col("value").filter("is_changed").first()
            - pl.col("value").filter(~pl.col("is_changed")).sum()
        )
        .drop_nulls()
        .sort("day")
    )
    return [days.filter(is_after=side)["value"].round(6).to_numpy() for side in (False, True)]
