"""The kinds of chart in the reports, as Vega-Lite specifications.

A chart function returns a specification without data. Its docstring names the tables (`rows`,
`rules` or `peers`) and the columns that the chart expects. Pass the tables to `chart_with_data`.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

import altair as alt
import polars as pl
import polars.selectors as cs
from altair.utils.schemapi import disable_debug_mode

# Altair would check each part of a chart against Vega-Lite's schema, which takes most of a report.
disable_debug_mode()

Spec = dict[str, Any]

# These are variables of style.css, which has their values for the light and the dark theme.
BLUE = "var(--blue)"
SKY = "var(--sky)"
GREEN = "var(--green)"
ORANGE = "var(--orange)"
RED = "var(--red)"
INDIGO = "var(--indigo)"
GREY = "var(--grey)"
INK = "var(--ink)"
FAINT = "var(--panel)"
_ALARM = "var(--alarm)"
PAPER = "var(--paper)"
_QUIET = "var(--quiet)"
BAND_COLOURS = {"hot": RED, "warm": ORANGE, "normal": GREY, "cool": BLUE}
INTENSITY_COLOURS = {
    "CPU": RED,
    "CPU and memory": INDIGO,
    "memory": SKY,
    "GPU": GREEN,
    "light": ORANGE,
    "unknown": GREY,
}
# A chart's main table.
ROWS = alt.NamedData("rows")
# The table of labelled reference lines or points. Vega-Lite calls a straight line a rule.
_RULES = alt.NamedData("rules")
# The table of the peers' readings, for comparison with one node.
_PEERS = alt.NamedData("peers")
# The style that all charts share.
_CONFIG = {
    "font": "system-ui, sans-serif",
    "background": None,
    "view": {"stroke": None},
    "text": {"color": INK},
    "rule": {"color": INK},
    "axis": {
        "titleFontWeight": "normal",
        "labelFontSize": 11,
        "titleFontSize": 12,
        "titleColor": INK,
        "labelColor": INK,
        "domainColor": _QUIET,
        "tickColor": _QUIET,
        "gridColor": "var(--line)",
    },
    "legend": {
        "orient": "bottom",
        "title": None,
        "labelFontSize": 12,
        "labelLimit": 260,
        "labelColor": INK,
        "titleColor": INK,
        "offset": 8,
    },
    "title": {
        "anchor": "start",
        "fontSize": 13,
        "color": INK,
        "frame": "bounds",
        "subtitleColor": _QUIET,
        "subtitleFontSize": 11,
        "subtitlePadding": 1,
    },
    "timeFormat": "%e %b %H:%M",
}
# A narrow chart has fewer entries in each row of its legend.
_LEGEND_COLUMNS = alt.ExprRef("containerSize()[0] < 420 ? 2 : containerSize()[0] < 700 ? 3 : 6")
# The format of a time axis's labels, by the unit of time that a tick marks.
_TIME_FORMATS = {
    "year": "%Y",
    "quarter": "%b",
    "month": "%b",
    "week": "%e %b",
    "date": "%e %b",
    "hours": "%H:%M",
    "minutes": "%H:%M",
}


def chart_with_data(spec: Spec, digits: int = 4, /, **tables: pl.DataFrame) -> Spec:
    """Return a chart with the given tables attached, rounded to `digits` significant figures.

    The tables are stored by column, which takes half the space of rows. `page.js` turns them back
    into rows in the browser.
    """
    json_ready = (cs.float().fill_nan(None).round_sig_figs(digits), cs.temporal().dt.epoch("ms"))
    columns = {
        name: rows.with_columns(*json_ready).to_dict(as_series=False)
        for name, rows in tables.items()
        if len(rows)
    }
    # Leave out layers without data, because Vega warns about them.
    layers = [layer for layer in spec.get("layer", ()) if (spec | layer)["data"]["name"] in columns]
    return spec | {"datasets": columns} | ({"layer": layers} if layers else {})


def linked(spec: Spec, kind: str, column: str) -> Spec:
    """Make each mark a link to the page of the node or user (`kind`) that is named in `column`."""
    encoding = spec.get("encoding", {}) | {"href": {"field": "href"}}
    return spec | {"encoding": encoding, "usermeta": {"link": {"kind": kind, "column": column}}}


def without_axes(spec: Spec) -> Spec:
    """Hide a chart's axes."""
    hidden = {"labels": False, "ticks": False, "domain": False, "titleOpacity": 0}
    return spec | {"config": _CONFIG | {"axis": hidden}}


def reference_lines(marks: Mapping[str, Any]) -> pl.DataFrame:
    """Return a `rules` table from labels and their positions, skipping positions that are None."""
    known = {label: at for label, at in marks.items() if at is not None}
    return pl.DataFrame({"label": list(known), "at": list(known.values())})


def time_lines(
    title: str, unit: str, colours: Mapping[str, str], *, zero: bool = False, dots: bool = False
) -> Spec:
    """Return a line chart over time.

    `rows` has time, series and value. `rules` marks times with vertical lines.
    """
    curves = (
        alt.Chart(ROWS)
        .mark_line(strokeWidth=1.5, point=dots and {"size": 18})
        .encode(
            x=time_axis("time"),
            y=alt.Y("value:Q", title=unit, scale=alt.Scale(zero=zero)),
            color=colour_by("series", colours),
            tooltip=["series:N", time_tooltip("time"), number_tooltip("value", unit)],
        )
    )
    return to_spec(alt.layer(curves, *_vertical_lines(time_axis("at"))), title, 200)


def histogram(title: str, colours: Mapping[str, str], *, log: bool = False) -> Spec:
    """Return a histogram of temperatures, with one outline for each series.

    `rows` has degrees, series and percent. `rules` marks temperatures with vertical lines.
    """
    scale = alt.Scale(type="log") if log else alt.Scale()
    curves = (
        alt.Chart(ROWS)
        .mark_line(interpolate="step", strokeWidth=1.5)
        .encode(
            x=alt.X("degrees:Q", title="°C", scale=alt.Scale(zero=False)),
            y=alt.Y(
                "percent:Q",
                title="% of node-hours",
                scale=scale,
                axis=alt.Axis(format="~g", tickCount=5),
            ),
            color=colour_by("series", colours),
            tooltip=[
                "series:N",
                number_tooltip("degrees", "°C"),
                number_tooltip("percent", "%", 2),
            ],
        )
    )
    return to_spec(alt.layer(curves, *_vertical_lines(alt.X("at:Q", title="°C"))), title, 200)


def stacked_bars(title: str, unit: str, colours: Mapping[str, str]) -> Spec:
    """Return a chart with one stacked bar for each period.

    `rows` has period, series and value. The parts of a bar are stacked in the order of the rows.
    """
    axis = alt.Axis(labelAngle=0, labelOverlap=True, labelSeparation=12)
    chart = (
        alt.Chart(ROWS)
        .mark_bar()
        .transform_window(order="row_number()")
        .encode(
            x=alt.X("period:O", title=None, sort=None, axis=axis),
            y=alt.Y("value:Q", title=unit),
            color=colour_by("series", colours),
            order="order:Q",
            tooltip=["period:O", "series:N", number_tooltip("value", unit)],
        )
    )
    return to_spec(chart, title, 200)


def bars(title: str, unit: str, colours: Mapping[str, str], height: int, axis: str = "") -> Spec:
    """Return a chart of horizontal bars.

    `rows` has name, series and value, and is drawn from the top down. `axis` is the title of the
    axis of names.
    """
    chart = (
        alt.Chart(ROWS)
        .mark_bar()
        .encode(
            x=alt.X("value:Q", title=unit),
            y=alt.Y("name:N", sort=None, title=axis or None, axis=alt.Axis(labelOverlap=True)),
            color=colour_by("series", colours),
            tooltip=["name:N", "series:N", number_tooltip("value", unit)],
        )
    )
    return to_spec(chart, title, height)


def intervals(unit: str, colours: Mapping[str, str], height: int) -> Spec:
    """Return a chart that shows each value as a dot and its interval as a horizontal line.

    `rows` has name, series, value, low and high, and is drawn from the top down.
    """
    rows = alt.Chart(ROWS).encode(
        y=alt.Y("name:N", sort=None, title=None, axis=alt.Axis(labelLimit=260)),
        color=colour_by("series", colours),
        tooltip=[
            "name:N",
            *(number_tooltip(name, f"{name}, %", 2) for name in ("value", "low", "high")),
        ],
    )
    layers = (
        alt.Chart(ROWS).mark_rule(color=GREY).encode(x=alt.datum(0)),
        rows.mark_rule(strokeWidth=2).encode(
            x=alt.X("low:Q", title=unit, axis={"tickCount": 6}), x2="high:Q"
        ),
        rows.mark_circle(size=70, opacity=1).encode(x=alt.X("value:Q", title=unit)),
    )
    return to_spec(alt.layer(*layers), "", height)


def curves(
    title: str, x_title: str, y_title: str, colours: Mapping[str, str], *, dots: bool
) -> Spec:
    """Return a line chart of y against x.

    `rows` has x, y and series. `rules` has x, y and label, for points to mark with a diamond.
    """
    x = alt.X("x:Q", title=x_title, scale=alt.Scale(zero=False))
    y = alt.Y("y:Q", title=y_title, scale=alt.Scale(zero=False))
    marks = alt.Chart(_RULES).encode(x=x, y=y)
    layers = (
        alt.Chart(ROWS)
        .mark_line(strokeWidth=1.5, point=dots and {"size": 18})
        .encode(
            x=x,
            y=y,
            color=colour_by("series", colours),
            tooltip=[
                "series:N",
                number_tooltip("x", x_title, 5),
                number_tooltip("y", y_title, 5),
            ],
        ),
        marks.mark_point(shape="diamond", filled=True, color=INK, size=90, opacity=1),
        marks.mark_text(align="left", dx=8, dy=-8).encode(text="label:N"),
    )
    return to_spec(alt.layer(*layers), title, 280)


def scatter(title: str, x_title: str, y_title: str, colours: Mapping[str, str]) -> Spec:
    """Return a scatter plot, with an optional line and shaded range for the peers.

    `rows` has x, y and series. `peers` has x, low, y, high and series. `rules` marks values of y
    with horizontal lines.
    """
    x = alt.X("x:Q", title=x_title, scale=alt.Scale(zero=False))
    y = alt.Y("y:Q", title=y_title, scale=alt.Scale(zero=False))
    colour = colour_by("series", colours)
    peers = alt.Chart(_PEERS).encode(x=x)
    level = alt.Chart(_RULES).encode(y=alt.Y("at:Q", title=y_title))
    layers = (
        peers.mark_area(opacity=0.5, color=GREY).encode(
            y=alt.Y("low:Q", title=y_title), y2="high:Q"
        ),
        peers.mark_line().encode(y=y, color=colour),
        alt.Chart(ROWS).mark_circle(size=22, opacity=0.6).encode(x=x, y=y, color=colour),
        level.mark_rule(strokeDash=[4, 3]),
        level.mark_text(align="left", x=4, dy=-6).encode(text="label:N"),
    )
    return to_spec(alt.layer(*layers), title, 240)


def evidence(title: str, others: str, limit: float | None) -> Spec:
    """Return a small line chart over a band of `others`. It has a fixed size, and no legend.

    `rows` has time and value, `peers` has time, low, middle and high, and `rules` marks times.
    """
    notes = [others and f"grey: {others}", limit is not None and "orange: limit"]
    heading = {"text": title, "subtitle": "; ".join(note for note in notes if note)}
    style = {"fontSize": 11, "fontWeight": "normal", "offset": 3}
    return _untitled_evidence(limit) | {"title": heading | style}


@cache
def _untitled_evidence(limit: float | None) -> Spec:
    x = time_axis("time", ticks=3)

    def y(field: str) -> alt.Y:
        axis = alt.Axis(tickCount=3, grid=False)
        return alt.Y(f"{field}:Q", title=None, scale=alt.Scale(zero=False), axis=axis)

    own, peers = alt.Chart(ROWS), alt.Chart(_PEERS).encode(x=x)
    tooltip = [time_tooltip("time"), number_tooltip("value", "value")]
    layers = [
        peers.mark_area(color=GREY, opacity=0.7).encode(y=y("low"), y2="high:Q"),
        peers.mark_line(color=_QUIET, strokeWidth=0.7).encode(y=y("middle")),
        own.mark_line(color=_ALARM, strokeWidth=1.5).encode(x=x, y=y("value")),
        own.mark_circle(color=_ALARM, size=5, opacity=1).encode(x=x, y=y("value"), tooltip=tooltip),
        alt.Chart(_RULES).mark_rule(strokeDash=[3, 2]).encode(x=time_axis("at", ticks=3)),
    ]
    if limit is not None:
        layers.append(own.mark_rule(color=ORANGE).encode(y=alt.datum(limit)))
    spec = to_spec(alt.layer(*layers), "", 125)
    return spec | {"width": 230, "autosize": {"type": "fit", "contains": "padding"}, "padding": 2}


def band_shares() -> Spec:
    """Return a chart of the share of nodes in each thermal band over time.

    `rows` has start, end, band, nodes, low and high. The last two are the edges of the band within
    the stacked bar, in percent.
    """
    chart = (
        alt.Chart(ROWS)
        .mark_rect()
        .encode(
            x=time_axis("start"),
            x2="end:T",
            y=alt.Y("low:Q", title="% of nodes", scale=alt.Scale(domain=[0, 100])),
            y2="high:Q",
            color=colour_by("band", BAND_COLOURS),
            tooltip=[time_tooltip("start"), "band:N", "nodes:Q"],
        )
    )
    return to_spec(chart, "", 150)


def time_axis(field: str, ticks: int = 7) -> alt.X:
    axis = alt.Axis(
        grid=False, format=_TIME_FORMATS, labelSeparation=8, labelOverlap=True, tickCount=ticks
    )
    return alt.X(f"{field}:T", title=None, scale=alt.Scale(type="utc"), axis=axis)


def time_tooltip(field: str) -> alt.Tooltip:
    return alt.Tooltip(f"{field}:T", title="time", formatType="utc", format="%Y-%m-%d %H:%M")


def number_tooltip(field: str, title: str, digits: int = 3) -> alt.Tooltip:
    """Return a tooltip with no more significant digits than a reading or a model can support."""
    return alt.Tooltip(f"{field}:Q", title=title, format=f",.{digits}~r")


def _vertical_lines(x: alt.X) -> tuple[alt.Chart, alt.Chart]:
    """Return two layers that draw the `rules` table: dashed vertical lines, and their labels."""
    at = alt.Chart(_RULES).encode(x=x)
    label = at.mark_text(align="right", angle=270, y=2, dy=-6, fontSize=11).encode(text="label:N")
    return at.mark_rule(strokeDash=[4, 3], color=INK), label


def colour_by(field: str, colours: Mapping[str, str]) -> alt.Color:
    scale = alt.Scale(domain=list(colours), range=list(colours.values()))
    return alt.Color(
        f"{field}:N",
        scale=scale,
        title=None,
        legend=alt.Legend(columns=_LEGEND_COLUMNS, symbolOpacity=1),
    )


def to_spec(chart: Any, title: str, height: int) -> Spec:
    sized = chart.properties(width="container", height=height, title=title)
    return dict(sized.to_dict(validate=False)) | {"config": _CONFIG}
