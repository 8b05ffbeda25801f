"""The charts, as Vega-Lite specifications. Their colours stay apart under colour blindness."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import altair as alt
import polars as pl
import polars.selectors as cs

from coldaisle.tables.text import as_json

Spec = dict[str, Any]

_BANDS = {"hot": "#b2182b", "warm": "#f4a582", "normal": "#e4e4e4", "cool": "#67a9cf"}
_PARTS = {"jobs": "#0072b2", "idle": "#e69f00", "unattributed": "#999999"}
_INTENSITIES = {
    "cpu": "#d55e00",
    "cpu_memory": "#cc79a7",
    "memory": "#0072b2",
    "gpu": "#009e73",
    "light": "#56b4e9",
    "unknown": "#999999",
}
_DATA = alt.NamedData("rows")


def rack_map(nodes: pl.DataFrame, field: str, title: str, margin_c: float) -> Spec:
    """`nodes` has node, rack, slot, is_hotspot and the field."""
    racks = _naturally(nodes["rack"].unique())
    place = alt.Chart(_DATA).encode(
        x=alt.X(
            "rack:O",
            sort=None,
            scale=alt.Scale(domain=racks),
            title="Rack",
            axis=alt.Axis(labelAngle=0, labelOverlap=True),
        ),
        y=alt.Y("slot:O", sort="descending", title="Slot", axis=alt.Axis(labelOverlap=True)),
        tooltip=[
            "node:N",
            "rack:N",
            "slot:O",
            alt.Tooltip(f"{field}:Q", title=title, format="+.1f"),
        ],
    )
    limit = 2.5 * margin_c
    scale = alt.Scale(scheme="redblue", reverse=True, domain=[-limit, limit], clamp=True)
    cells = place.mark_rect(stroke="white", strokeWidth=0.5).encode(
        color=alt.Color(f"{field}:Q", scale=scale, title="°C")
    )
    marks = place.mark_point(
        shape="diamond",
        filled=True,
        color="black",
        stroke="white",
        strokeWidth=0.7,
        size=45,
        opacity=1,
    )
    height = min(max(12 * nodes["slot"].n_unique(), 120), 480)
    chart = (cells + marks.transform_filter("datum.is_hotspot")).properties(
        title=title, height=height
    )
    return _spec(chart, nodes.select("node", "rack", "slot", "is_hotspot", field))


def band_shares(counts: pl.DataFrame) -> Spec:
    """`counts` has window_start, window_end, band, nodes, and the stack's edges low and high."""
    chart = (
        alt.Chart(_DATA, height=170)
        .mark_rect()
        .encode(
            x=_time("window_start"),
            x2="window_end:T",
            y=alt.Y(
                "low:Q",
                title="Share of nodes",
                axis=alt.Axis(format="%"),
                scale=alt.Scale(domain=[0, 1]),
            ),
            y2="high:Q",
            color=_colours("band", _BANDS, "Band"),
            tooltip=[_when("window_start"), "band:N", "nodes:Q"],
        )
    )
    return _spec(chart, counts)


def band_strips(bands: pl.DataFrame, nodes: list[str]) -> Spec:
    chart = (
        alt.Chart(_DATA, height=14 * len(nodes))
        .mark_rect()
        .encode(
            x=_time("window_start"),
            x2="window_end:T",
            y=alt.Y("node:N", scale=alt.Scale(domain=nodes, paddingInner=0.15), title=None),
            color=_colours("band", _BANDS, "Band"),
            tooltip=["node:N", _when("window_start"), alt.Tooltip("excess_c:Q", format="+.1f")],
        )
    )
    return _spec(chart, bands)


def energy(parts: pl.DataFrame, period: str) -> Spec:
    """`parts` has period, part, kwh and coverage."""
    chart = (
        alt.Chart(_DATA, height=220)
        .mark_bar()
        .encode(
            x=alt.X(
                "period:O",
                title=None,
                axis=alt.Axis(labelAngle=0, labelOverlap=True, labelSeparation=12),
            ),
            y=alt.Y("kwh:Q", title=f"kWh per {period}"),
            color=_colours("part", _PARTS, None),
            order=alt.Order("order:Q"),
            tooltip=[
                "period:O",
                "part:N",
                alt.Tooltip("kwh:Q", format=",.1f"),
                alt.Tooltip("coverage:Q", format=".0%"),
            ],
        )
    )
    return _spec(
        chart,
        parts.with_columns(order=pl.col("part").replace_strict(list(_PARTS), range(len(_PARTS)))),
    )


def users(profiles: pl.DataFrame, field: str, title: str) -> Spec:
    chart = (
        alt.Chart(_DATA, height=18 * len(profiles))
        .mark_bar()
        .encode(
            x=alt.X(f"{field}:Q", title=title),
            y=alt.Y("user_name:N", sort=None, title=None),
            color=_colours("intensity", _INTENSITIES, "Intensity"),
            tooltip=[
                "user_name:N",
                "intensity:N",
                "jobs:Q",
                alt.Tooltip(f"{field}:Q", title=title, format=",.1f"),
            ],
        )
    )
    return _spec(chart, profiles)


def _time(field: str) -> alt.X:
    return alt.X(f"{field}:T", title=None, scale=alt.Scale(type="utc"), axis=alt.Axis(grid=False))


def _when(field: str) -> alt.Tooltip:
    return alt.Tooltip(f"{field}:T", timeUnit="utcyearmonthdatehours", title="from (UTC)")


def _colours(field: str, colours: Mapping[str, str], title: str | None) -> alt.Color:
    scale = alt.Scale(domain=list(colours), range=list(colours.values()))
    return alt.Color(f"{field}:N", scale=scale, title=title)


def _naturally(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(12), name))


def _spec(chart: alt.Chart | alt.LayerChart, rows: pl.DataFrame) -> Spec:
    styled = (
        chart.properties(width="container")
        .configure(font="system-ui, sans-serif")
        .configure_view(stroke=None)
        .configure_axis(
            titleFontWeight="normal", labelFontSize=11, titleFontSize=12, gridColor="#eee"
        )
        .configure_title(anchor="start", fontSize=13)
    )
    return dict(styled.to_dict()) | {
        "datasets": {"rows": json.loads(as_json(rows.with_columns(cs.float().round(3))))}
    }
