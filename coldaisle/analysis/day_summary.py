"""Summarise each day of steps for each component, each node and each room."""

from typing import NamedTuple

import polars as pl

from coldaisle.core.days import DAY
from coldaisle.core.settings import Settings
from coldaisle.core.tables import NODE_DAYS, NODE_LIMITS, NODE_PEERS, NODES, PEER_LOADS
from coldaisle.lake.access import Tables

from .quality import sensors
from .thermal import days, rooms
from .thermal.bands import thermal_bands
from .thermal.excess import compare_days
from .thermal.loops import loop_of, with_coolant
from .thermal.throttling import node_throttling
from .workload.job_energy import job_mate_days


class DaySummary(NamedTuple):
    """Some days' rows of the tables with these names."""

    node_days: pl.DataFrame
    component_days: pl.DataFrame
    component_windows: pl.DataFrame
    thermal_bands: pl.DataFrame
    room_steps: pl.DataFrame
    temperature_hours: pl.DataFrame


class Fleet(NamedTuple):
    """What is known about the nodes beforehand.

    `nodes` is `node_peers` with each node's type, room, loop and limits. `loads` is `peer_loads`.
    """

    nodes: pl.DataFrame
    loads: pl.DataFrame

    @classmethod
    def of(cls, tables: Tables) -> "Fleet":
        """Read it from the tables."""
        limits = tables.read(NODE_LIMITS).select("node", "^.*_c$")
        nodes = (
            tables.read(NODE_PEERS)
            .drop("is_misfiled")
            .join(
                tables.read(NODES).select("node", "node_type", "room", "cdu", loop=loop_of()),
                "node",
                "left",
            )
        )
        return cls(nodes.join(limits, "node", "left").sort("node"), tables.read(PEER_LOADS))


def summarise_days(
    steps: pl.DataFrame,
    job_days: pl.DataFrame,
    fleet: Fleet,
    notes: pl.DataFrame,
    water: pl.DataFrame,
    settings: Settings,
) -> DaySummary:
    """Compare each component with its peers on each day of `node_steps`, and sum up the days.

    The steps must have one length, and be sorted by day, node and time. Readings of stuck sensors
    are left out of everything. Steps within an incident that `notes` records are left out of the
    comparisons only. `water` is those days' `room_readings`.
    """
    nodes = fleet.nodes.select("node", "peers", "liquid", "node_type", "room")
    steps, key = steps.with_columns(DAY), ["day", "node"]
    stuck = sensors.find_stuck(steps, nodes)
    sound = sensors.without_stuck(steps, stuck)
    mates = job_mate_days(job_days, nodes)
    compared = with_coolant(
        days.outside_incidents(sound, notes), fleet.nodes.filter("liquid"), water
    )
    windows, components, modelled = compare_days(
        compared, nodes, mates, fleet.loads, settings.thermal
    )
    node_days = days.node_days(sound, fleet.nodes).join(nodes, "node", "left")
    components = components.drop("high_c").join(
        days.component_highs(sound), [*key, "component"], "full", coalesce=True
    )
    for more in (modelled, mates, stuck, sensors.stretches(steps), node_throttling(steps, nodes)):
        node_days = node_days.join(more, key, "left")
    return DaySummary(
        NODE_DAYS.conform(node_days),
        components,
        windows,
        thermal_bands(windows, components),
        rooms.room_steps(sound, nodes),
        rooms.temperature_hours(sound),
    )
