"""The section about the nightly replay, which estimates what other placements would change."""

import polars as pl

from coldaisle.core.settings import STEERING_LIMITS
from coldaisle.core.tables import SLURM_NODES, STEERING, WHATIF, WHATIF_CHECK, WHATIF_INTERVALS
from coldaisle.placement.replay.verdict import MIN_HOURS_FOR_PERCENT

from .. import charts
from ..view import View
from . import Section

_METRIC_TITLES = {"hot_node_hours": "Hot node-hours", "energy_kwh": "Energy", "edp_js": "EDP"}
# The replay is doubted if it misses a measurement by this share, and by ten hours or kWh.
_MOST_ERROR = {"hot_node_hours": 0.35, "energy_kwh": 0.1}


def whatif(view: View) -> Section | None:
    """Return the verdict on steering, what limits it, the next step, a chart and the check.

    The result is None if nothing was replayed.
    """
    rows = view.read(WHATIF).rows_by_key("policy", named=True, unique=True)
    if "installed" not in rows:
        return None
    changes = view.read(WHATIF_INTERVALS).filter(
        pl.col("metric").is_in(list(_METRIC_TITLES)),
        policy="installed",
        baseline="first_fit",
    )
    baseline_value = pl.col("value") - pl.col("change")
    percent_changes = (
        changes.filter(
            (pl.col("metric") != "hot_node_hours") | (baseline_value >= MIN_HOURS_FOR_PERCENT)
        )
        .drop_nulls("change_low_pct")
        .sort(pl.col("metric").cast(pl.Enum(list(_METRIC_TITLES))))
        .select(
            name=pl.col("metric").replace(_METRIC_TITLES),
            series=pl.lit("with steering"),
            value="change_pct",
            low="change_low_pct",
            high="change_high_pct",
        )
    )
    colours = {"with steering": charts.BLUE}
    spec = charts.intervals("% change from no steering", colours, 36 * len(percent_changes))
    slurm, steering = view.read(SLURM_NODES), view.settings.steering
    limits = [name for name in STEERING_LIMITS if slurm[name].any() and name not in steering.ignore]
    is_done = (
        steering.slurm_conf,
        steering.partitions,
        steering.partitions and view.lake.count(STEERING),
    )
    return rows["installed"] | {
        "upper_bound": rows["coldaisle"]["summary"],
        "wait_s": (wait_s := rows["first_fit"]["mean_wait_s"] or 0),
        "wait_change_s": (rows["installed"]["mean_wait_s"] or 0) - wait_s,
        "is_doubtful": any(
            abs(replayed - measured) > max(_MOST_ERROR.get(metric, 1) * measured, 10)
            for metric, replayed, measured in view.read(WHATIF_CHECK).drop_nulls().iter_rows()
        ),
        "knows_slurm": len(slurm) > 0,
        "limits": [name.replace("power", "power saving") for name in limits],
        "unlimited": rows.get("installed_everywhere", {}).get("summary", ""),
        "step": next((n for n, done in enumerate(is_done, 1) if not done), 4),
        "chart": charts.chart_with_data(spec, rows=percent_changes)
        if len(percent_changes)
        else None,
        "check": {row["metric"]: row for row in view.read(WHATIF_CHECK).to_dicts()},
    }
