"""Shaping readings for charts over time."""

from collections.abc import Mapping
from datetime import datetime, timedelta

import polars as pl

from .. import charts
from ..view import View

TEMPERATURES = {"CPU": charts.RED, "exhaust": charts.ORANGE, "inlet": charts.BLUE}
_MOST_POINTS = 400
_DAILY_BARS = 92


def present(colours: Mapping[str, str], rows: pl.DataFrame) -> dict[str, str]:
    """The colours of the series that have rows, so that the legend names no others."""
    names = set(rows["series"])
    return {name: colour for name, colour in colours.items() if name in names}


def over_time(
    view: View,
    rows: pl.DataFrame,
    title: str,
    unit: str,
    colours: Mapping[str, str],
    marks: Mapping[str, datetime | None] | None = None,
    *,
    zero: bool = False,
) -> charts.Spec | None:
    """`rows` has time, series and value. They are averaged to a few hundred points a series."""
    rows = rows.drop_nulls("value")
    if rows.is_empty():
        return None
    times = rows["time"].unique().sort()
    usual = times.diff().quantile(0.5, "lower") or timedelta(minutes=5)
    assert isinstance(usual, timedelta)
    every = max(usual * -(-(times[-1] - times[0]) // (_MOST_POINTS * usual)), usual)
    points = (
        rows.group_by("series", pl.col("time").dt.truncate(every))
        .agg(pl.mean("value"))
        .sort("series", "time")
    )
    spec = charts.lines(title, unit, present(colours, rows), zero=zero, dots=len(times) < 30)
    lines = view.local(charts.rules(marks or {}))
    return charts.filled(spec, rows=view.local(broken(points, every)), rules=lines)


def broken(points: pl.DataFrame, every: timedelta) -> pl.DataFrame:
    """With a null in each gap, where the line must not be drawn."""
    time = pl.col("time")
    gaps = points.filter(time.shift(-1).over("series") - time > 3 * every)
    return pl.concat([points, gaps.with_columns(time + every, value=None)], how="vertical_relaxed")


def by_period(days: pl.DataFrame, title: str, colours: Mapping[str, str]) -> charts.Spec | None:
    """`days` has day, and kWh in a column for each colour."""
    period, label = (
        ("day", "%e %b") if days["day"].n_unique() <= _DAILY_BARS else ("month", "%b %Y")
    )
    rows = (
        days.sort("day")
        .group_by(period=pl.col("day").dt.to_string(label), maintain_order=True)
        .agg(pl.col(*colours).sum())
        .unpivot(index="period", variable_name="series")
    )
    rows = rows.filter((pl.col("value") > 0).any().over("series"))
    if rows.is_empty():
        return None
    return charts.filled(
        charts.stacks(title, f"kWh per {period}", present(colours, rows)), rows=rows
    )
