"""The layout of a lookup page as lookup.js needs it, with a Vega-Lite specification per chart."""

from typing import Any

from .. import charts
from .layout import Chart, Kind, layout

_PEERS_LABEL = "peers: median and middle 80%"
# A line keeps its colour from chart to chart, by the first word of its name.
_LINE_COLOURS = {
    "CPU": charts.RED,
    "exhaust": charts.ORANGE,
    "inlet": charts.BLUE,
    "GPU": charts.GREEN,
    "worst": charts.INDIGO,
    "heat": charts.SKY,
    "peak": charts.RED,
    "mean": charts.BLUE,
}


def page_layout(kind: Kind) -> dict[str, Any]:
    """Return a kind's layout as plain data, in which each chart has its `spec`."""
    plain = layout(kind).model_dump()
    for section, plain_section in zip(layout(kind).sections, plain["sections"], strict=True):
        for chart, plain_chart in zip(section.charts, plain_section["charts"], strict=True):
            plain_chart |= {"spec": _spec(chart), "peers_label": _PEERS_LABEL}
    return plain


def _spec(chart: Chart) -> charts.Spec:
    if chart.shape == "bars":
        return charts.stacked_bars(chart.title, chart.unit, charts.INTENSITY_COLOURS)
    if chart.shape == "scatter":
        colours = dict.fromkeys(chart.series, charts.RED) | {_PEERS_LABEL: charts.INK}
        return charts.scatter(chart.title, chart.x_title, chart.unit, colours)
    colours = {name: _LINE_COLOURS.get(name.split()[0], charts.INK) for name in chart.series}
    return charts.time_lines(chart.title, chart.unit, colours, zero=chart.unit != "°C", dots=True)
