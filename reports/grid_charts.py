"""The charts that are grids of coloured cells, such as the room's maps. See charts.py."""

from collections.abc import Mapping, Sequence
from functools import cache

import altair as alt

from .charts import (
    BAND_COLOURS,
    INK,
    PAPER,
    ROWS,
    Spec,
    colour_by,
    number_tooltip,
    time_axis,
    time_tooltip,
    to_spec,
)

# The scale from cooler to warmer. Its middle is nearly transparent, and so suits both themes.
_COOL_TO_WARM = [
    "rgba(33, 113, 200, 1)",
    "rgba(70, 150, 220, 0.6)",
    "rgba(150, 150, 150, 0.16)",
    "rgba(240, 120, 70, 0.65)",
    "rgba(205, 35, 35, 1)",
]


def rack_map(title: str, limit_c: float, racks: Sequence[str], slots: int) -> Spec:
    """Return a heat map with one cell for each node, arranged by rack and slot.

    `rows` has node, rack, slot, value, hot and label. A hot node gets a diamond, and a label is
    drawn in a circle. The colour scale runs from -`limit_c` to +`limit_c`.
    """
    grid = _rack_grid(racks, alt.Tooltip("value:Q", title="°C", format="+.1f"))
    scale = alt.Scale(
        range=_COOL_TO_WARM,
        domain=[limit_c * n / 2 for n in range(-2, 3)],
        interpolate="rgb",
        clamp=True,
    )
    legend = alt.Legend(orient="right", format="+d", gradientLength=100, offset=12)
    labelled = grid.transform_filter("datum.label")
    layers = (
        grid.mark_rect(stroke=PAPER, strokeWidth=0.5, aria=False).encode(
            color=alt.Color("value:Q", scale=scale, title="°C", legend=legend)
        ),
        grid.transform_filter("datum.hot").mark_point(
            shape="diamond", filled=True, color=INK, stroke=PAPER, strokeWidth=0.7, opacity=1
        ),
        labelled.mark_circle(size=360, color=INK, stroke=PAPER, opacity=1),
        labelled.mark_text(color=PAPER, fontWeight="bold", dy=1).encode(text="label:N"),
    )
    return to_spec(alt.layer(*layers), title, _map_height(slots))


def zone_map(title: str, colours: Mapping[str, str], racks: Sequence[str], slots: int) -> Spec:
    """Return a map like `rack_map`, whose `rows` have a zone, and a name in `colours` as value."""
    cells = _rack_grid(racks, alt.Tooltip("zone:N")).mark_rect(
        stroke=PAPER, strokeWidth=0.5, aria=False
    )
    return to_spec(cells.encode(color=colour_by("value", colours)), title, _map_height(slots))


def _rack_grid(racks: Sequence[str], tooltip: alt.Tooltip) -> alt.Chart:
    axis = alt.Axis(labelAngle=0, labelOverlap=True, labelSeparation=6)
    return alt.Chart(ROWS).encode(
        x=alt.X("rack:O", scale=alt.Scale(domain=racks), title="Rack", axis=axis),
        y=alt.Y("slot:O", sort="descending", title="Slot", axis=axis),
        tooltip=["node:N", "rack:N", "slot:O", tooltip],
    )


def _map_height(slots: int) -> int:
    return min(max(13 * slots, 120), 360)


def band_grid(title: str, nodes: Sequence[str]) -> Spec:
    """Return a grid of nodes by window. `rows` has node, start, end, band and excess_c."""
    chart = (
        alt.Chart(ROWS)
        .mark_rect(stroke=PAPER, strokeWidth=0.5, aria=False)
        .encode(
            x=time_axis("start"),
            x2="end:T",
            y=alt.Y("node:N", scale=alt.Scale(domain=nodes), title=None),
            color=colour_by("band", BAND_COLOURS),
            tooltip=["node:N", time_tooltip("start"), number_tooltip("excess_c", "Excess °C")],
        )
    )
    return to_spec(chart, title, max(13 * len(nodes), 26))


@cache
def edp_surface(x_title: str, height: int) -> Spec:
    """Return a heat map of one application's EDP at each setting.

    `rows` has x, y, value, basis and chosen. The value is the EDP divided by the lowest EDP, so it
    is 1 or more. A predicted cell gets a dot, and the chosen cell gets a diamond.
    """
    axis = alt.Axis(labelAngle=0, labelOverlap=True, labelSeparation=6)
    grid = alt.Chart(ROWS).encode(
        x=alt.X("x:O", title=x_title, axis=axis),
        y=alt.Y("y:N", sort=None, title=None, axis=axis),
        tooltip=[
            alt.Tooltip("x:O", title=x_title),
            alt.Tooltip("y:N", title="Node type and other settings"),
            number_tooltip("value", "Times the lowest EDP"),
            "basis:N",
        ],
    )
    scale = alt.Scale(type="log", scheme="viridis", reverse=True, domain=[1, 4], clamp=True)
    legend = alt.Legend(orient="right", values=[1, 2, 4], gradientLength=max(height, 40))
    layers = (
        grid.mark_rect(aria=False).encode(
            color=alt.Color("value:Q", scale=scale, legend=legend, title=None)
        ),
        grid.transform_filter("datum.basis == 'predicted'").mark_circle(color="white", size=14),
        grid.transform_filter("datum.chosen").mark_point(
            shape="diamond", filled=True, color="black", size=90, opacity=1
        ),
    )
    return to_spec(alt.layer(*layers), "", height)
