"""The applications page: EDP at each swept setting, and comparisons from job history."""

import polars as pl

from coldaisle.core.tables import APP_COMPARISONS, EDP_ESTIMATES, PLACEMENT, SHARING_SLOWDOWN

from .. import charts, grid_charts
from ..listing import Listing
from ..view import View
from . import Section

# The most applications that get a chart.
_MAX_APPS = 60
# The most rows in each table.
_MAX_ROWS = 100
# The label of each knob on a chart's axes.
_KNOB_LABELS = {
    "threads": "Threads",
    "freq_mhz": "MHz",
    "mem_freq_mhz": "Memory MHz",
    "power_cap_w": "Power cap, W",
}


def applications(view: View) -> Section:
    """Return the charts and tables of the applications page."""
    estimates = view.read(EDP_ESTIMATES)
    chosen = view.read(PLACEMENT).filter(pl.col("user_name").is_null(), rank=1)
    clear = pl.col("verdict") != "unclear"
    comparisons, sharing = view.read(APP_COMPARISONS), view.read(SHARING_SLOWDOWN)
    return {
        "surfaces": [
            row | {"chart": _edp_chart(estimates.filter(app=row["app"]))}
            for row in chosen.head(_MAX_APPS).to_dicts()
        ],
        "swept": Listing(chosen, "swept.csv", _MAX_APPS),
        "comparisons": Listing(comparisons.filter(clear), "comparisons.csv", _MAX_ROWS),
        "unclear": len(comparisons.filter(~clear)),
        "sharing": Listing(sharing, "sharing.csv", _MAX_ROWS),
    }


def _edp_chart(rows: pl.DataFrame) -> charts.Spec:
    """Return a heat map of one application's EDP estimates, relative to the lowest.

    The knob with the most values is on the x axis. Each combination of node type and the other
    knobs is a row.
    """
    knobs = sorted((k for k in _KNOB_LABELS if rows[k].count()), key=lambda k: -rows[k].n_unique())
    row_labels = [
        pl.format(f"{{}} {_KNOB_LABELS[k]}", pl.col(k).round().cast(pl.Int64)) for k in knobs[1:]
    ]
    cells = rows.sort("node_type", *knobs[1:], *knobs[:1]).select(
        "basis",
        x=pl.col(knobs[0]) if knobs else pl.lit(""),
        y=pl.concat_str("node_type", *row_labels, separator=", ", ignore_nulls=True),
        value=pl.col("edp_js") / pl.min("edp_js"),
        chosen=pl.int_range(pl.len()) == pl.col("edp_js").arg_min(),
    )
    spec = grid_charts.edp_surface(
        _KNOB_LABELS[knobs[0]] if knobs else "", min(22 * cells["y"].n_unique(), 300)
    )
    return charts.chart_with_data(spec, rows=cells)
