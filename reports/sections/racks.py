"""The sections on the racks' power, the coolant loops and the deliberate changes."""

from datetime import timedelta

import polars as pl

from coldaisle.analysis.facility.racks import RACK
from coldaisle.core.tables import CHANGE_EFFECTS, LOOP_DAYS, LOOP_TROUBLES, RACK_DAYS
from coldaisle.core.tables.effects import MEASURES

from .. import charts
from ..lookup.racks import rack_names
from ..view import View
from . import Section
from .series import chart_over_time

# The most racks that are listed, and the most loops that are drawn.
_MAX_RACKS = 10
_COLOURS = (charts.RED, charts.BLUE, charts.GREEN, charts.ORANGE, charts.INDIGO, charts.SKY)
# The nightly report shows the changes of this long.
_CHANGES_FOR = timedelta(days=90)


def racks(view: View) -> Section:
    """Return the racks that are nearest to their limits, and charts of the loops."""
    share = pl.col("peak_kw") / pl.col("limit_kw")
    peaks = (
        view.read(RACK_DAYS, view.days)
        .sort("peak_kw", "day")
        .unique(RACK, keep="last")
        .join(rack_names(view), RACK, nulls_equal=True)
        .with_columns(share=share)
        .sort("share", "peak_kw", "name", descending=[True, True, False], nulls_last=True)
    )
    loops = view.read(LOOP_DAYS).filter(pl.col("day").is_in(view.chart_days))
    troubled = view.read(LOOP_TROUBLES)["loops"].explode().drop_nulls()
    names = sorted(set(loops["loop"]), key=lambda name: (name not in troubled, name))
    colours = dict(zip(names, _COLOURS, strict=False))
    rows = loops.filter(pl.col("loop").is_in(list(colours))).with_columns(
        time=pl.col("day").cast(pl.Datetime("us", "UTC")) + timedelta(hours=12), series="loop"
    )
    first_flow = pl.col("flow_lpm").sort_by("day").drop_nulls().head(3).median().over("loop")
    series = {
        ("Flow of each loop, beside its first days", "%"): 100 * pl.col("flow_lpm") / first_flow,
        ("Supply of each loop", "°C"): pl.col("supply_c"),
    }
    drawn = (
        chart_over_time(
            view, rows.select("time", "series", value=value).fill_nan(None), *words, colours
        )
        for words, value in series.items()
    )
    return {
        "fullest": peaks.head(_MAX_RACKS).to_dicts(),
        "count": len(peaks),
        "loops": len(names),
        "loop_charts": list(filter(None, drawn)),
    }


def effects(view: View) -> list[Section]:
    """Return each recent deliberate change with its `rows` of `change_effects`, newest first."""
    days = view.days_back(_CHANGES_FOR.days)
    order = pl.col("measure").cast(pl.Enum(list(MEASURES)))
    rows = view.read(CHANGE_EFFECTS, days).sort(
        "time", "text", order, descending=[True, False, False]
    )
    return [
        own.row(0, named=True)
        | {
            "rows": [
                row | dict(zip(("words", "unit"), MEASURES[row["measure"]], strict=True))
                for row in own.to_dicts()
            ]
        }
        for own in rows.partition_by("day", "text")
    ]
