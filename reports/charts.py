"""The kinds of chart, as Vega-Lite specifications. Their colours survive colour blindness."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import altair as alt
import polars as pl
import polars.selectors as cs

Spec = dict[str, Any]

# They differ in lightness as well as in hue.
BLUE, SKY, GREEN, ORANGE, RED, INDIGO, GREY, BLACK = (
    "#2b7bc4", "#9bd3f5", "#5fb3a1", "#eeaa22", "#962f08", "#332288", "#cfcfcf", "#222222",
)  # fmt: skip
BAND_COLOURS = {"hot": "#b2182b", "warm": "#f4a582", "normal": "#e4e4e4", "cool": "#67a9cf"}
_ROWS, _RULES, _PEERS = (alt.NamedData(name) for name in ("rows", "rules", "peers"))
_CONFIG = {
    "font": "system-ui, sans-serif",
    "view": {"stroke": None},
    "axis": {
        "titleFontWeight": "normal",
        "labelFontSize": 11,
        "titleFontSize": 12,
        "gridColor": "#eee",
    },
    "legend": {
        "orient": "bottom",
        "title": None,
        "labelFontSize": 12,
        "labelLimit": 260,
        "offset": 8,
    },
    "title": {"anchor": "start", "fontSize": 13},
    "timeFormat": "%e %b %H:%M",
}
_TICKS = {
    "year": "%Y",
    "quarter": "%b",
    "month": "%b",
    "week": "%e %b",
    "date": "%e %b",
    "hours": "%H:%M",
    "minutes": "%H:%M",
}


def filled(spec: Spec, digits: int = 4, /, **tables: pl.DataFrame) -> Spec:
    """With its data, by column, which takes half the room. The page turns that into rows."""
    plain = (cs.float().fill_nan(None).round_sig_figs(digits), cs.temporal().dt.epoch("ms"))
    columns = {
        name: rows.with_columns(*plain).to_dict(as_series=False)
        for name, rows in tables.items()
        if len(rows)
    }
    # Vega warns of a layer with nothing to draw.
    layers = [layer for layer in spec.get("layer", ()) if (spec | layer)["data"]["name"] in columns]
    return spec | {"datasets": columns} | ({"layer": layers} if layers else {})


def rules(marks: Mapping[str, Any]) -> pl.DataFrame:
    """Labelled reference lines; those without a value are left out."""
    known = {label: at for label, at in marks.items() if at is not None}
    return pl.DataFrame({"label": list(known), "at": list(known.values())})


def lines(
    title: str, unit: str, colours: Mapping[str, str], *, zero: bool = False, dots: bool = False
) -> Spec:
    """Takes rows of time, series and value, and rules at times."""
    curves = (
        alt.Chart(_ROWS)
        .mark_line(strokeWidth=1.5, point=dots and {"size": 18})
        .encode(
            x=_time("time"),
            y=alt.Y("value:Q", title=unit, scale=alt.Scale(zero=zero)),
            color=_colours("series", colours),
            tooltip=["series:N", _when("time"), alt.Tooltip("value:Q", title=unit)],
        )
    )
    return _spec(alt.layer(curves, *_upright(_time("at"))), title, 200)


def histogram(title: str, colours: Mapping[str, str], *, log: bool = False) -> Spec:
    """Takes rows of degrees, series and percent, and rules at temperatures."""
    scale = alt.Scale(type="log") if log else alt.Scale()
    curves = (
        alt.Chart(_ROWS)
        .mark_line(interpolate="step", strokeWidth=1.5)
        .encode(
            x=alt.X("degrees:Q", title="°C", scale=alt.Scale(zero=False)),
            y=alt.Y(
                "percent:Q",
                title="% of node-hours",
                scale=scale,
                axis=alt.Axis(format="~g", tickCount=5),
            ),
            color=_colours("series", colours),
            tooltip=["series:N", "degrees:Q", "percent:Q"],
        )
    )
    return _spec(alt.layer(curves, *_upright(alt.X("at:Q", title="°C"))), title, 200)


def stacks(title: str, unit: str, colours: Mapping[str, str]) -> Spec:
    """Takes rows of period, series and value, stacked in the rows' order."""
    axis = alt.Axis(labelAngle=0, labelOverlap=True, labelSeparation=12)
    chart = (
        alt.Chart(_ROWS)
        .mark_bar()
        .transform_window(order="row_number()")
        .encode(
            x=alt.X("period:O", title=None, sort=None, axis=axis),
            y=alt.Y("value:Q", title=unit),
            color=_colours("series", colours),
            order="order:Q",
            tooltip=["period:O", "series:N", alt.Tooltip("value:Q", title=unit, format=",.1f")],
        )
    )
    return _spec(chart, title, 200)


def bars(title: str, unit: str, colours: Mapping[str, str], height: int, axis: str = "") -> Spec:
    """Takes rows of name, series and value, and draws them from the top down."""
    chart = (
        alt.Chart(_ROWS)
        .mark_bar()
        .encode(
            x=alt.X("value:Q", title=unit),
            y=alt.Y("name:N", sort=None, title=axis or None, axis=alt.Axis(labelOverlap=True)),
            color=_colours("series", colours),
            tooltip=["name:N", "series:N", alt.Tooltip("value:Q", title=unit, format=",.1f")],
        )
    )
    return _spec(chart, title, height)


def ranges(unit: str, colours: Mapping[str, str], height: int) -> Spec:
    """Takes rows of name, series, value, low and high, and draws them from the top down."""
    rows = alt.Chart(_ROWS).encode(
        y=alt.Y("name:N", sort=None, title=None, axis=alt.Axis(labelLimit=260)),
        color=_colours("series", colours),
        tooltip=["name:N", "value:Q", "low:Q", "high:Q"],
    )
    layers = (
        alt.Chart(_ROWS).mark_rule(color=GREY).encode(x=alt.datum(0)),
        rows.mark_rule(strokeWidth=2).encode(x=alt.X("low:Q", title=unit), x2="high:Q"),
        rows.mark_circle(size=70, opacity=1).encode(x=alt.X("value:Q", title=unit)),
    )
    return _spec(alt.layer(*layers), "", height)


def curves(title: str, across: str, up: str, colours: Mapping[str, str], *, dots: bool) -> Spec:
    """Takes rows of x, y and series, and rules of x, y and label to mark."""
    x = alt.X("x:Q", title=across, scale=alt.Scale(zero=False))
    y = alt.Y("y:Q", title=up, scale=alt.Scale(zero=False))
    marks = alt.Chart(_RULES).encode(x=x, y=y)
    layers = (
        alt.Chart(_ROWS)
        .mark_line(strokeWidth=1.5, point=dots and {"size": 18})
        .encode(
            x=x,
            y=y,
            color=_colours("series", colours),
            tooltip=["series:N", alt.Tooltip("x:Q", title=across), alt.Tooltip("y:Q", title=up)],
        ),
        marks.mark_point(shape="diamond", filled=True, color=BLACK, size=90, opacity=1),
        marks.mark_text(align="left", dx=8, dy=-8).encode(text="label:N"),
    )
    return _spec(alt.layer(*layers), title, 280)


def scatter(title: str, across: str, up: str, colours: Mapping[str, str]) -> Spec:
    """Takes rows of x, y and series; peers of x, low, y, high and series; and rules at heights."""
    x = alt.X("x:Q", title=across, scale=alt.Scale(zero=False))
    y = alt.Y("y:Q", title=up, scale=alt.Scale(zero=False))
    colour = _colours("series", colours)
    peers = alt.Chart(_PEERS).encode(x=x)
    level = alt.Chart(_RULES).encode(y=alt.Y("at:Q", title=up))
    layers = (
        peers.mark_area(opacity=0.5, color=GREY).encode(y=alt.Y("low:Q", title=up), y2="high:Q"),
        peers.mark_line().encode(y=y, color=colour),
        alt.Chart(_ROWS).mark_circle(size=22, opacity=0.6).encode(x=x, y=y, color=colour),
        level.mark_rule(strokeDash=[4, 3]),
        level.mark_text(align="left", x=4, dy=-6).encode(text="label:N"),
    )
    return _spec(alt.layer(*layers), title, 240)


def rack_map(title: str, racks: Sequence[str], slots: int, limit_c: float) -> Spec:
    """Takes rows of node, rack, slot, value and hot."""
    axis = alt.Axis(labelAngle=0, labelOverlap=True, labelSeparation=6)
    place = alt.Chart(_ROWS).encode(
        x=alt.X("rack:O", scale=alt.Scale(domain=racks), title="Rack", axis=axis),
        y=alt.Y("slot:O", sort="descending", title="Slot", axis=axis),
        tooltip=["node:N", "rack:N", "slot:O", alt.Tooltip("value:Q", title="°C", format="+.1f")],
    )
    scale = alt.Scale(scheme="redblue", reverse=True, domain=[-limit_c, limit_c], clamp=True)
    legend = alt.Legend(orient="right", format="+d", gradientLength=100)
    cells = place.mark_rect(stroke="white", strokeWidth=0.5, aria=False).encode(
        color=alt.Color("value:Q", scale=scale, title="°C", legend=legend)
    )
    marks = place.transform_filter("datum.hot").mark_point(
        shape="diamond",
        filled=True,
        color="black",
        stroke="white",
        strokeWidth=0.7,
        size=45,
        opacity=1,
    )
    return _spec(cells + marks, title, min(max(11 * slots, 120), 420))


@cache
def surface(across: str, height: int) -> Spec:
    """Takes rows of x, y, value (1 or more), basis and chosen."""
    axis = alt.Axis(labelAngle=0, labelOverlap=True, labelSeparation=6)
    place = alt.Chart(_ROWS).encode(
        x=alt.X("x:O", title=across, axis=axis),
        y=alt.Y("y:N", sort=None, title=None, axis=axis),
        tooltip=[
            alt.Tooltip("x:O", title=across),
            alt.Tooltip("y:N", title="on"),
            "value:Q",
            "basis:N",
        ],
    )
    scale = alt.Scale(type="log", scheme="viridis", reverse=True, domain=[1, 4], clamp=True)
    legend = alt.Legend(orient="right", values=[1, 2, 4], gradientLength=max(height, 40))
    layers = (
        place.mark_rect(aria=False).encode(
            color=alt.Color("value:Q", scale=scale, legend=legend, title=None)
        ),
        place.transform_filter("datum.basis == 'predicted'").mark_circle(color="white", size=14),
        place.transform_filter("datum.chosen").mark_point(
            shape="diamond", filled=True, color="black", size=90, opacity=1
        ),
    )
    return _spec(alt.layer(*layers), "", height)


def band_shares() -> Spec:
    """Takes rows of start, end, band, nodes, and the stack's edges low and high in percent."""
    chart = (
        alt.Chart(_ROWS)
        .mark_rect()
        .encode(
            x=_time("start"),
            x2="end:T",
            y=alt.Y("low:Q", title="% of nodes", scale=alt.Scale(domain=[0, 100])),
            y2="high:Q",
            color=_colours("band", BAND_COLOURS),
            tooltip=[_when("start"), "band:N", "nodes:Q"],
        )
    )
    return _spec(chart, "", 150)


def _time(field: str) -> alt.X:
    axis = alt.Axis(grid=False, format=_TICKS, labelSeparation=8, labelOverlap=True, tickCount=7)
    return alt.X(f"{field}:T", title=None, scale=alt.Scale(type="utc"), axis=axis)


def _when(field: str) -> alt.Tooltip:
    return alt.Tooltip(f"{field}:T", title="time", formatType="utc", format="%Y-%m-%d %H:%M")


def _upright(x: alt.X) -> tuple[alt.Chart, alt.Chart]:
    at = alt.Chart(_RULES).encode(x=x)
    label = at.mark_text(align="right", angle=270, y=2, dy=-6, fontSize=11).encode(text="label:N")
    return at.mark_rule(strokeDash=[4, 3], color=BLACK), label


def _colours(field: str, colours: Mapping[str, str]) -> alt.Color:
    scale = alt.Scale(domain=list(colours), range=list(colours.values()))
    return alt.Color(
        f"{field}:N", scale=scale, title=None, legend=alt.Legend(columns=4, symbolOpacity=1)
    )


def _spec(chart: Any, title: str, height: int) -> Spec:
    sized = chart.properties(width="container", height=height, title=title)
    # Checking each chart against Vega-Lite's schema would take longer than the rest of the report.
    return dict(sized.to_dict(validate=False)) | {"config": _CONFIG}
