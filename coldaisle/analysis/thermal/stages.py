"""The stages of the heat analysis, each with the tables that it reads and writes."""

import polars as pl

from coldaisle.core.settings import Settings
from coldaisle.core.tables import (
    COMPONENT_DAYS,
    COMPONENTS,
    GPU_IDENTITIES,
    HEALTH_DAYS,
    JOB_DAYS,
    LOOP_DAYS,
    LOOP_TROUBLES,
    NODE_CHANGES,
    NODE_DAYS,
    NODE_LIMITS,
    NODE_LOOPS,
    NODE_PEERS,
    NODE_STEPS,
    NODES,
    NOTES,
    ROOM_STEPS,
    TABLES,
    THERMAL_ZONES,
    WATER_DAYS,
)
from coldaisle.core.tables.aggregates import weighted_mean
from coldaisle.core.tables.signals import POWER
from coldaisle.lake.access import Tables

from ..lookback import POWER_FACTOR_DAYS, last_days
from ..stage import Frames, stage
from ..workload.job_energy import long_whole_node_stays, power_factors
from .components import HEATED
from .days import in_service, without_replaced_hardware
from .history import Results, analyse
from .loop_troubles import loop_troubles
from .loops import loop_days, loop_of, with_units
from .zones import thermal_zones


@stage(writes=[THERMAL_ZONES], reads=[NODE_STEPS, NODE_DAYS, NODES], sections=[])
def zones(tables: Tables, settings: Settings) -> Frames:
    """Find the nodes that share air."""
    return [thermal_zones(tables, last_days(tables, 1), tables.read(NODES))]


@stage(
    writes=[TABLES[name] for name in Results._fields],
    reads=[
        *(NODE_STEPS, NODE_DAYS, COMPONENT_DAYS, ROOM_STEPS, JOB_DAYS),
        *(NODES, NODE_PEERS, THERMAL_ZONES, NODE_LIMITS, NOTES, COMPONENTS, HEALTH_DAYS),
        NODE_CHANGES,
    ],
    sections=["thermal", "limits", "cost"],
)
def heat(tables: Tables, settings: Settings) -> Frames:
    """Find the hotspots and their history, fit the heat model, and work out each node's risk."""
    nodes = tables.read(NODES)
    stays = long_whole_node_stays(tables.scan(JOB_DAYS, last_days(tables, POWER_FACTOR_DAYS)))
    return analyse(tables, power_factors(without_replaced_hardware(stays, nodes), nodes), settings)


@stage(
    writes=[NODE_LOOPS, LOOP_DAYS, LOOP_TROUBLES],
    reads=[NODES, NODE_PEERS, THERMAL_ZONES, NODE_DAYS, COMPONENT_DAYS, WATER_DAYS, NODE_CHANGES],
    sections=["thermal.margin_c", "thermal.lookback_days"],
)
def loops(tables: Tables, settings: Settings) -> Frames:
    """Follow each coolant loop from day to day, and find what is wrong with it now."""
    peers, water = tables.read(NODE_PEERS).filter("liquid"), tables.read(WATER_DAYS)
    span = last_days(tables, settings.thermal.lookback_days) if len(peers) + len(water) else []
    if not span:
        return [NODE_LOOPS.empty(), LOOP_DAYS.empty(), LOOP_TROUBLES.empty()]
    nodes = (
        tables.read(NODES)
        .join(tables.read(THERMAL_ZONES), "node", "left")
        .join(peers, "node", "left")
        .with_columns(loop=loop_of("zone", "peers"))
    )
    nodes, so_far = in_service(nodes.filter("liquid"), span), pl.col("day") <= span[-1]
    chips = "|".join(signal.pattern for signal in HEATED if not signal.is_air)
    excess = (
        tables.scan(COMPONENT_DAYS)
        .filter(pl.col("windows") > 0, pl.col("component").str.contains(chips), basis="peers")
        .join(nodes.lazy(), "node", "semi")
        .group_by("node", "day")
        .agg(pl.median("excess_c"), hottest_c=pl.max("excess_c"))
    )
    days = (
        tables.scan(NODE_DAYS)
        .select("node", "day", "power_w", "^.*_lpm$", "coolant_in_c")
        .filter(so_far)
        .join(nodes.lazy(), "node", "semi")
        .join(excess, ["node", "day"], "left")
        .collect()
    )
    water, members = with_units(water, nodes)
    daily = loop_days(days, water.filter(so_far), members, nodes["loop"])
    changes, margin_c = tables.read(NODE_CHANGES), settings.thermal.margin_c
    troubles = loop_troubles(daily, days, water, members, changes, span, margin_c)
    return [nodes.select("node", "loop"), daily, troubles]


@stage(writes=[COMPONENTS], reads=[COMPONENT_DAYS, GPU_IDENTITIES], sections=[])
def list_components(tables: Tables, settings: Settings) -> Frames:
    """List each socket, GPU and air sensor, with the days on which it was first and last seen."""
    place, day = ("node", "component"), pl.col("day")
    seen = {"first_seen": day.min(), "last_seen": day.max()}
    places = (
        tables.scan(COMPONENT_DAYS)
        .filter(pl.col("component") != POWER.name)
        .group_by(place)
        .agg(weighted_mean(pl.col("position_c"), pl.col("evidence_h")).round(2), **seen)
    )
    identified = (
        tables.scan(GPU_IDENTITIES)
        .with_columns(day=pl.col("time").dt.date())
        .group_by(*place, "uuid")
        .agg(pl.col("model").sort_by("time").drop_nulls().last(), **seen, since=pl.min("time"))
        .filter(pl.col("uuid").is_not_null() | (pl.count("uuid").over(place) == 0))
    )
    rows = [
        identified.join(places.select(*place, "position_c"), place, "left"),
        places.join(identified, place, "anti"),
    ]
    return [COMPONENTS.conform(pl.concat(rows, how="diagonal").collect(engine="streaming"))]
