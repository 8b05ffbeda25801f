"""The section about the nightly replay, which estimates what other placements would change."""

import polars as pl

from coldaisle.core.tables import WHATIF, WHATIF_CHECK, WHATIF_INTERVALS
from coldaisle.placement.replay.verdict import MIN_HOURS_FOR_PERCENT

from .. import charts
from ..view import View
from . import Section

_METRIC_TITLES = {"hot_node_hours": "Hot node-hours", "energy_kwh": "Energy", "edp_js": "EDP"}


def whatif(view: View) -> Section | None:
    """Return the verdict on `installed`, a chart of each policy's changes, and the replay's check.

    The result is None if nothing was replayed.
    """
    rows = view.read(WHATIF)
    if "installed" not in rows["policy"]:
        return None
    changes = view.read(WHATIF_INTERVALS).filter(
        pl.col("metric").is_in(list(_METRIC_TITLES)),
        pl.col("policy").is_in(["installed", "coldaisle"]),
        baseline="first_fit",
    )
    baseline_value = pl.col("value") - pl.col("change")
    percent_changes = (
        changes.filter(
            (pl.col("metric") != "hot_node_hours") | (baseline_value >= MIN_HOURS_FOR_PERCENT)
        )
        .drop_nulls("change_low_pct")
        .sort(pl.col("metric").cast(pl.Enum(list(_METRIC_TITLES))), "policy")
        .select(
            name=pl.format("{}: {}", pl.col("metric").replace(_METRIC_TITLES), "policy"),
            series="policy",
            value="change_pct",
            low="change_low_pct",
            high="change_high_pct",
        )
    )
    colours = {"installed": charts.BLUE, "coldaisle": charts.ORANGE}
    spec = charts.intervals("% change from no steering", colours, 24 * len(percent_changes))
    return rows.filter(policy="installed").row(0, named=True) | {
        "upper_bound": rows.filter(policy="coldaisle")["summary"].item(),
        "chart": charts.chart_with_data(spec, rows=percent_changes)
        if len(percent_changes)
        else None,
        "check": {row["metric"]: row for row in view.read(WHATIF_CHECK).to_dicts()},
    }
