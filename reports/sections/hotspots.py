"""The hotspot section: the table of hotspots, repairs, resolved episodes and thermal bands."""

from datetime import timedelta

import polars as pl

from coldaisle.analysis.attention.wording import CAUSE_LABEL
from coldaisle.analysis.thermal.hotspots import LEAD
from coldaisle.core.tables import (
    BANDS,
    HOTSPOT_EPISODES,
    HOTSPOT_THRESHOLDS,
    HOTSPOTS,
    NODE_RISK,
    NODE_STATUS,
    REPAIRS,
    THERMAL_BANDS,
)

from .. import charts, grid_charts
from ..listing import Listing
from ..view import View
from . import Section

# The most rows in the page's hotspot table. The CSV file has all of them.
_MAX_ROWS = 1000
# The most rows in the tables of repairs and of resolved hotspots.
_MAX_PAST_ROWS = 200
# The most hotspots in the grid of nodes by window.
_GRID_NODES = 25


def list_hotspots(view: View) -> pl.DataFrame:
    """Return the report's hotspots, highest excess first, with their location and risk figures.

    The columns of `node_status` have the prefix `node_`. For a period, each node's row is its
    latest episode that overlaps the period, and the risk figures are null. So is the action, if the
    episode has been resolved since.
    """
    if view.period:
        days = view.chart_days
        episodes = view.read(HOTSPOT_EPISODES).filter(
            pl.col("since") <= days[-1], pl.col("last_day") >= days[0]
        )
        episodes = episodes.sort("since").unique("node", keep="last")
        still_hot = pl.col("resolved_on").is_null()
        hotspots = HOTSPOTS.conform(episodes.with_columns(pl.when(still_hot).then("action")))
        risk = NODE_RISK.empty()
    else:
        hotspots, risk = view.read(HOTSPOTS), view.read(NODE_RISK)
    statuses = view.read(NODE_STATUS).select("node", pl.exclude("node").name.prefix("node_"))
    return (
        hotspots.with_columns(CAUSE_LABEL)
        .join(view.nodes, "node", "left", validate="1:1")
        .join(statuses, "node", "left", validate="1:1")
        .join(risk.drop("as_of"), "node", "left", validate="1:1")
        .sort(-pl.col("excess_c"), "node")
    )


def hotspot_section(view: View, hotspots: pl.DataFrame) -> Section:
    """Return the hotspot section's tables, and its chart of thermal bands."""
    episodes = view.read(HOTSPOT_EPISODES).filter(status="resolved").with_columns(CAUSE_LABEL)
    repairs = view.read(REPAIRS)
    if view.period:
        episodes = episodes.filter(pl.col("resolved_on").is_in(view.days))
        repairs = repairs.filter(pl.col("time").is_between(view.period.start, view.period.end))
    thresholds = view.read(HOTSPOT_THRESHOLDS)
    return {
        "thresholds": thresholds.pivot("signal", index="peers", values="threshold_c").to_dicts(),
        "components": thresholds["signal"].unique().sort().to_list(),
        "lead": LEAD,
        "rows": hotspots.head(_MAX_ROWS).to_dicts(),
        "count": len(hotspots),
        "columns_with_data": {column.name for column in hotspots if column.count()},
        "extra": hotspots.select(pl.col("^extra_(kwh|cost|co2_kg)$").sum()).row(0, named=True),
        "resolved": Listing(
            episodes.drop("action").sort("resolved_on", "node", descending=[True, False]),
            "resolved.csv",
            _MAX_PAST_ROWS,
        ),
        "repairs": Listing(
            repairs.sort("time", "node", descending=[True, False]), "repairs.csv", _MAX_PAST_ROWS
        ),
        "bands": _band_chart(view),
        "grid": _grid(view, hotspots["node"]),
    }


def _grid(view: View, nodes: pl.Series) -> charts.Spec | None:
    """Return the bands of the worst hotspots in each window, or None if there are none."""
    shown = nodes.head(_GRID_NODES).to_list()
    bands = view.lake.scan(THERMAL_BANDS, view.chart_days).filter(pl.col("node").is_in(shown))
    rows = bands.select("node", "band", "excess_c", start="window_start").drop_nulls().collect()
    if rows.is_empty():
        return None
    rows = rows.with_columns(end=pl.col("start") + _window(view, rows["start"]))
    which = f"The {len(shown)} worst of {len(nodes):,}" if len(shown) < len(nodes) else "The"
    spec = charts.linked(
        grid_charts.band_grid(f"{which} hotspots, by window", shown), "node", "node"
    )
    return charts.chart_with_data(spec, rows=view.in_local_time(rows))


def _window(view: View, starts: pl.Series) -> timedelta:
    """Return how long a window is drawn, which is a whole day if there is one reading a day."""
    gap = starts.unique().sort().diff().min()
    window = timedelta(hours=view.settings.thermal.window_hours)
    return min(gap if isinstance(gap, timedelta) else window, timedelta(days=1))


def _band_chart(view: View) -> charts.Spec | None:
    """Return the chart of the share of nodes in each thermal band, or None without data."""
    counts = (
        view.lake.scan(THERMAL_BANDS, view.chart_days)
        .group_by("band", start="window_start")
        .agg(nodes=pl.len())
        .sort("start", pl.col("band").cast(pl.Enum(BANDS[::-1])))
        .collect()
    )
    if counts.is_empty():
        return None
    share = 100 * pl.col("nodes") / pl.col("nodes").sum()
    counts = counts.with_columns(
        end=pl.col("start") + _window(view, counts["start"]),
        high=share.cum_sum().over("start"),
        low=(share.cum_sum() - share).over("start"),
    )
    return charts.chart_with_data(charts.band_shares(), rows=view.in_local_time(counts))
