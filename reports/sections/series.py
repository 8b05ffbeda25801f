"""Helpers that turn readings into charts over time."""

import math
from collections.abc import Mapping
from datetime import datetime, timedelta

import polars as pl

from .. import charts
from ..view import View

TEMPERATURE_COLOURS = {"CPU": charts.RED, "exhaust": charts.ORANGE, "inlet": charts.BLUE}
# A series is averaged down to about this many points.
_MAX_POINTS = 400
# With more days than this, a bar chart has one bar for each month instead of each day.
_MAX_DAILY_BARS = 92


def colours_in_use(colours: Mapping[str, str], rows: pl.DataFrame) -> dict[str, str]:
    """Return the colours of the series that have rows, so that a legend lists only those."""
    names = set(rows["series"])
    return {name: colour for name, colour in colours.items() if name in names}


def chart_over_time(
    view: View,
    rows: pl.DataFrame,
    title: str,
    unit: str,
    colours: Mapping[str, str],
    marks: Mapping[str, datetime | None] | None = None,
    *,
    zero: bool = False,
) -> charts.Spec | None:
    """Return a line chart in the site's time zone, or None if there are no values.

    `rows` has time, series and value. Each series is averaged down to a few hundred points. `marks`
    labels times with vertical lines.
    """
    rows = rows.drop_nulls("value")
    if rows.is_empty():
        return None
    times = rows["time"].unique().sort()
    spacing = spacing_of(times, _MAX_POINTS)
    points = (
        rows.group_by("series", pl.col("time").dt.truncate(spacing))
        .agg(pl.mean("value"))
        .sort("series", "time")
    )
    spec = charts.time_lines(
        title, unit, colours_in_use(colours, rows), zero=zero, dots=len(times) < 30
    )
    lines = view.in_local_time(charts.reference_lines(marks or {}))
    return charts.chart_with_data(
        spec, rows=view.in_local_time(break_at_gaps(points, spacing)), rules=lines
    )


def spacing_of(times: pl.Series, most: int) -> timedelta:
    """Return the least multiple of the sorted times' usual step that leaves about `most` points."""
    step = times.diff().quantile(0.5, "lower") or timedelta(minutes=5)
    assert isinstance(step, timedelta)
    return step * max(math.ceil((times[-1] - times[0]) / (most * step)), 1)


def break_at_gaps(points: pl.DataFrame, spacing: timedelta) -> pl.DataFrame:
    """Add a null in each gap of over three times `spacing`, so that no line is drawn across it."""
    time = pl.col("time")
    gaps = points.filter(time.shift(-1).over("series") - time > 3 * spacing)
    return pl.concat(
        [points, gaps.with_columns(time + spacing, value=None)], how="vertical_relaxed"
    )


def energy_bars_by_period(
    days: pl.DataFrame, title: str, colours: Mapping[str, str]
) -> charts.Spec | None:
    """Return stacked bars of energy by day or by month, or None if no value is above zero.

    `days` has the column day, and a column of kWh for each key of `colours`.
    """
    period, label = (
        ("day", "%e %b") if days["day"].n_unique() <= _MAX_DAILY_BARS else ("month", "%b %Y")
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
    return charts.chart_with_data(
        charts.stacked_bars(title, f"kWh per {period}", colours_in_use(colours, rows)), rows=rows
    )
