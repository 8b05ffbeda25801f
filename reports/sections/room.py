"""The sections about the machine room: rack maps, room events, cold spots and room sensors."""

from collections.abc import Mapping
from datetime import date, datetime

import polars as pl

from coldaisle.analysis.thermal.node_summary import node_thermal
from coldaisle.analysis.thermal.rooms import RECOMMENDED_C
from coldaisle.core.days import midnight
from coldaisle.core.tables import (
    ATTENTION,
    NODE_DAYS,
    NODE_THERMAL,
    NODES,
    ROOM_EVENTS,
    ROOM_READINGS,
    THERMAL_ZONES,
)

from .. import charts
from ..links import EVENT_FOLDER
from ..listing import Listing
from ..view import View
from . import Section, maps
from .series import chart_over_time

# Whether a node of `node_thermal` could be compared with its peers.
COMPARED = (pl.col("evidence_h") > 0) | pl.coalesce("inlet_excess_c", "gpu_heat_c").is_not_null()
# The legend's name and the colour of each temperature in `room_readings`.
_ROOM_SENSORS = {
    "supply_c": ("supply air", charts.SKY),
    "cold_aisle_c": ("cold aisle", charts.BLUE),
    "room_c": ("room", charts.GREY),
    "return_c": ("return air", charts.ORANGE),
    "hot_aisle_c": ("hot aisle", charts.RED),
    "water_supply_c": ("supply water", charts.GREEN),
    "water_return_c": ("return water", charts.INDIGO),
    "outdoor_c": ("outdoors", charts.INK),
}
# This many of a rack's highest occupied slots count as its top. map.html states the number too.
_TOP_SLOTS = 3
# The most racks in the table of cold spots.
_MAX_COLD_RACKS = 5
# The most rows in the list of room events.
_MAX_EVENTS = 50


def room(view: View, hotspots: pl.DataFrame) -> Section:
    """Return the rack maps, cold spots and room events.

    For a period, the nodes' excess is computed again from the period's own days.
    """
    days = view.read(NODE_DAYS, view.days)
    thermal = view.read(NODE_THERMAL)
    if view.period:
        factors = thermal.select("node", "power_factor")
        known = view.read(NODES).join(factors, "node", "left")
        known = known.join(view.read(THERMAL_ZONES), "node", "left")
        thermal = node_thermal(days, known, view.days)
    inlets = (
        days.drop_nulls("inlet_c")
        .group_by("node")
        .agg((pl.col("inlet_c").dot("hours") / pl.sum("hours")).round(6))
    )
    nodes = view.nodes.join(thermal, "node", "left").join(inlets, "node", "left").sort("node")
    nodes = nodes.join(view.read(THERMAL_ZONES), "node", "left", maintain_order="left")
    placed, margin_c = maps.placed(nodes), view.settings.thermal.margin_c
    tickets = view.read(ATTENTION).sort("rank")
    positions = thermal.drop_nulls("position").select("peers", "position", "position_c").unique()
    events, first_charted = room_events(view), midnight(min(view.chart_days, default=date.max))
    return {
        "judged": len(thermal.filter(COMPARED)),
        "ticket_maps": [] if view.period else maps.ticket_maps(placed, tickets, margin_c),
        "zone_maps": maps.zone_maps(placed, margin_c),
        "maps": maps.excess_maps(placed, hotspots["node"], margin_c),
        "has_racks": nodes["rack"].count() > 0,
        "heights": _inlet_by_height(nodes.drop_nulls("rack")),
        "positions": positions.filter(pl.col("position_c") >= margin_c / 2)
        .sort("peers", "position")
        .to_dicts(),
        "cold": _cold_spots(nodes, margin_c),
        "events": Listing(events, "room-events.csv", _MAX_EVENTS),
        "recent_events": events.filter(pl.col("end_time") > first_charted).to_dicts(),
    }


def room_sensor_charts(
    view: View, marks: Mapping[str, datetime | None] | None = None
) -> list[charts.Spec]:
    """Return charts of the room's temperature and humidity sensors over time.

    `marks` labels times with vertical lines.
    """
    readings = view.read_period(ROOM_READINGS)
    names = {measure: name for measure, (name, _) in _ROOM_SENSORS.items()}
    rows = readings.with_columns(series=pl.col("measure").replace(names))
    is_humidity = pl.col("measure") == "humidity_pct"
    specs = (
        chart_over_time(
            view,
            rows.filter(pl.col("measure").is_in(list(names))),
            "Room sensors",
            "°C",
            dict(_ROOM_SENSORS.values()),
            marks,
        ),
        chart_over_time(
            view,
            rows.filter(is_humidity).with_columns(series=pl.lit("humidity")),
            "Relative humidity",
            "%",
            {"humidity": charts.GREEN},
            marks,
        ),
    )
    return [spec for spec in specs if spec]


def _inlet_by_height(placed: pl.DataFrame) -> Section | None:
    """Return a chart of inlet excess by height, and how much warmer the top slots are.

    Slots are counted from the highest occupied one, because some racks are fuller than others. The
    result is None if there are too few slots to compare.
    """
    depth = pl.col("slot").rank("dense", descending=True).over("rack")
    known = placed.with_columns(depth=depth).drop_nulls(["depth", "inlet_excess_c"])
    if known["depth"].n_unique() < 2 * _TOP_SLOTS:
        return None
    inlet, top = pl.col("inlet_excess_c"), pl.col("depth") <= _TOP_SLOTS
    colours = {"top of the rack": charts.RED, "lower slots": charts.BLUE}
    rows = (
        known.group_by("depth")
        .agg(value=inlet.median())
        .sort("depth")
        .with_columns(name="depth", series=top.replace_strict([True, False], list(colours)))
    )
    spec = charts.bars(
        "Inlet temperature by height in the rack",
        "Median °C above peers",
        colours,
        200,
        "Slot, counted from the top",
    )
    return {
        "top_c": known.select(inlet.filter(top).median() - inlet.filter(~top).median()).item(),
        "chart": charts.chart_with_data(spec, rows=rows),
    }


def _cold_spots(nodes: pl.DataFrame, margin_c: float) -> Section | None:
    """Return the cold spots, and the number of nodes with a mean inlet below 18 °C.

    A cold spot is a node whose inlet is at least half of `margin_c` below its peers'. The result is
    None without inlet readings.
    """
    if not nodes["inlet_c"].count():
        return None
    cold = nodes.filter(pl.col("inlet_excess_c") <= -margin_c / 2)
    racks = (
        cold.drop_nulls("rack")
        .group_by("rack")
        .agg(pl.mean("inlet_c"), low=pl.min("slot"), high=pl.max("slot"), nodes=pl.len())
        .sort("nodes", "rack", descending=[True, False])
    )
    return {
        "count": len(cold),
        "racks": Listing(racks, "cold-racks.csv", _MAX_COLD_RACKS),
        "measured": nodes["inlet_c"].count(),
        "overcooled": (nodes["inlet_c"] < RECOMMENDED_C[0]).sum(),
    }


def room_events(view: View) -> pl.DataFrame:
    """Return the room events of the period, or else all of them, newest first.

    Each has a sentence in `description`, and the folder of its own report in `report`.
    """
    rows = view.read(ROOM_EVENTS)
    if view.period:
        rows = rows.filter(
            pl.col("end_time") > view.period.start, pl.col("start_time") < view.period.end
        )
    hours = (pl.col("end_time") - pl.col("start_time")).dt.total_minutes() / 60
    length = (
        pl.when(hours < (0 if view.daily else 48))
        .then(pl.format("{} hours", hours.round(1)))
        .when(hours < 36)
        .then(pl.lit("1 day"))
        .otherwise(pl.format("{} days", (hours / 24).round().cast(pl.Int64)))
    )
    description = pl.format(
        "{}{} for {}: the warmest third of the inlets reached {} °C or more,"
        " against a usual {} °C.",
        pl.when(kind="sudden_rise")
        .then(pl.lit("Sudden rise in temperature"))
        .otherwise(pl.lit("Warm spell")),
        (" in " + pl.col("room")).fill_null(""),
        length,
        pl.col("peak_c").round(1),
        pl.col("usual_c").round(1),
    )
    described = rows.with_columns(length=length, description=description, report=EVENT_FOLDER)
    return described.sort("start_time", "room", "kind", descending=True)
