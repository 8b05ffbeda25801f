"""Whether more nodes fit a rack's power, by what real nodes of their type add to a rack's peak.

Nodes seldom peak together, and how nearly they do depends on the site's jobs. So some neighbouring
nodes are hidden at a time, and the fall in their rack's peak is what they had added.
"""

from collections.abc import Sequence
from datetime import date

import numpy as np
import polars as pl

from coldaisle.core.errors import UsageError
from coldaisle.core.tables import NODE_STEPS, NODES, RACK_DAYS
from coldaisle.lake.access import Tables

from ..thermal.arrays import Grid, known_or
from .racks import RACK

# The answer is based on this many of the newest days.
DAYS = 28
# At most this many nodes of the type are read, to bound the memory in use.
_MOST_NODES = 1000
# The interval holds this share of what such nodes added.
_COVERED = 0.9
# It takes this many sets of nodes that share none to tell that share. With fewer, the interval
# reaches from what the nodes draw at rest to the case in which all of them peak together.
_MIN_SETS = 10


def with_more_nodes(
    tables: Tables, days: Sequence[date], rack: dict[str, str | None], node_type: str, count: int
) -> pl.DataFrame:
    """Return one row with a rack's peak on some days, and its peak with `count` more nodes."""
    history = tables.read(RACK_DAYS, days).filter(pl.col(n).eq_missing(rack[n]) for n in RACK)
    if history.is_empty():
        raise UsageError(f"Rack {rack['rack']} has no power readings in the last {DAYS} days.")
    nodes = tables.read(NODES)
    typed = nodes.filter(node_type=node_type).sort(*RACK, "slot", "node").head(_MOST_NODES)
    beside = nodes.drop_nulls("rack").join(typed, RACK, "semi", nulls_equal=True)
    nodes = pl.concat([typed, beside]).unique("node", maintain_order=True)
    steps = tables.scan(NODE_STEPS, days).select("node", "time", "power_w").drop_nulls()
    grid = Grid.of(steps.join(nodes.lazy(), "node", "semi").collect(), "node", "time")
    nodes = nodes.join(grid.nodes.to_frame().with_row_index("row"), "node", maintain_order="left")
    if not (is_typed := nodes["node_type"].eq_missing(node_type).to_numpy()).any():
        raise UsageError(f"No node of the type {node_type!r} has power readings in those days.")
    racks = nodes.select(pl.struct(RACK).rank("dense") - 1).to_series().to_numpy()
    low, middle, high, together = added_kw(
        grid["power_w"][nodes["row"].to_numpy()] / 1000, racks, np.flatnonzero(is_typed), count
    )
    peak, limit = pl.col("peak_kw"), pl.col("limit_kw")
    return (
        history.sort("day")
        .select(
            pl.col("method").get(peak.arg_max()),
            peak.max(),
            pl.max("step_s"),
            limit.last(),
            days=pl.len(),
        )
        .with_columns(
            **{name: pl.lit(rack[name], pl.String) for name in RACK},
            node_type=pl.lit(node_type),
            added=count,
            new_peak_kw=peak + middle,
            new_peak_low_kw=peak + low,
            new_peak_high_kw=peak + high,
            worst_kw=peak + together,
        )
        .with_columns(
            fits=pl.when(pl.col("new_peak_high_kw") <= limit)
            .then(pl.lit("yes"))
            .when(pl.col("new_peak_kw") > limit)
            .then(pl.lit("no"))
            .when(limit.is_not_null())
            .then(pl.lit("perhaps"))
        )
    )


def added_kw(kw: np.ndarray, racks: np.ndarray, typed: np.ndarray, count: int) -> list[float]:
    """Return the low, median and high rise of a rack's peak, and that if all nodes peak together.

    `kw` is by node and step. `racks` numbers each node's rack, and `typed` lists the nodes of the
    type in the order in which they stand.
    """
    least, kw = np.nanmedian(np.nanmin(kw[typed], axis=1)), known_or(kw)
    totals = np.zeros((racks.max() + 1, kw.shape[1]))
    np.add.at(totals, racks, kw)
    rises = []
    for start in range(len(typed)):
        hidden = typed.take(range(start, start + min(count, len(typed))), mode="wrap")
        whole = totals[np.unique(racks[hidden])].sum(axis=0)
        rises.append((whole.max() - (whole - kw[hidden].sum(axis=0)).max()) * count / len(hidden))
    low, middle, high = np.quantile(rises, [(1 - _COVERED) / 2, 0.5, (1 + _COVERED) / 2])
    together = max(count * np.quantile(kw[typed].max(axis=1), _COVERED, method="higher"), high)
    if len(typed) < _MIN_SETS * count:
        low, high = min(low, count * least), together
    return [float(value) for value in (low, middle, high, together)]
