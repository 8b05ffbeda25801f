"""The tasks that work day by day on racks and their water, and on deliberate changes."""

from collections.abc import Iterable, Mapping
from datetime import date
from functools import partial

import polars as pl

from coldaisle.analysis.effects.table import WINDOW, change_effects, days_around
from coldaisle.analysis.facility.racks import rack_days
from coldaisle.analysis.facility.rates import Rates
from coldaisle.analysis.stage import Frames
from coldaisle.analysis.thermal.loops import water_days
from coldaisle.core.days import DAY, midnight
from coldaisle.core.settings import Settings
from coldaisle.core.tables import (
    CHANGE_EFFECTS,
    FACILITY_HOURS,
    INVENTORY,
    JOBS,
    NODE_CHANGES,
    NODE_PEERS,
    NODE_STEPS,
    NOTES,
    RACK_DAYS,
    ROOM_READINGS,
    WATER_DAYS,
)
from coldaisle.lake.fingerprint import fingerprint_rows
from coldaisle.lake.store import Lake

from .incremental import Day, Plan, daily_task


@daily_task(
    writes=[RACK_DAYS, WATER_DAYS],
    reads=[NODE_STEPS, ROOM_READINGS, INVENTORY],
    sections=["limits.rack_kw"],
)
def daily_racks(lake: Lake, settings: Settings) -> Plan:
    """Plan each day's power of the racks, and its means of the water's sensors."""
    nodes = lake.read(INVENTORY).select("node", "room", "rack", "rack_limit_kw").drop_nulls("rack")
    # Without racks, the nodes' readings add up to nothing.
    labels = [lake.labels(NODE_STEPS) if len(nodes) else {}, lake.labels(ROOM_READINGS)]
    version, days = fingerprint_rows(nodes), {}
    for day in sorted({day for one in labels for day in one}):
        own = [one[day] for one in labels if day in one]
        days[day] = Day([version, *(o.digest for o in own)], sum(o.rows for o in own) // 4, None)
    return Plan(partial(_racks, lake, nodes, settings.limits.rack_kw), days)


def _racks(lake: Lake, nodes: pl.DataFrame, limit_kw: float | None, days: Iterable[date]) -> Frames:
    readings = lake.read(ROOM_READINGS, list(days))
    steps = lake.scan(NODE_STEPS, list(days) if len(nodes) else [])
    power = steps.select("node", "time", "step_s", "power_w").collect()
    return [rack_days(power, readings, nodes, limit_kw), water_days(readings)]


@daily_task(
    writes=[CHANGE_EFFECTS],
    reads=[NODE_CHANGES, NOTES, NODE_STEPS, JOBS, NODE_PEERS, FACILITY_HOURS],
    sections=["cost", "timezone"],
)
def effects(lake: Lake, settings: Settings) -> Plan:
    """Plan the effects of each day's changes. They are settled once their week has passed."""
    if (changes := lake.read(NODE_CHANGES)).is_empty():
        return Plan(partial(_effects, lake, NODE_PEERS.empty()), {})
    repairs = lake.read(NOTES).filter(kind="repair").select("time", "node")
    events, peers = pl.concat([changes, repairs], how="diagonal"), lake.read(NODE_PEERS)
    labels, rates = [lake.labels(NODE_STEPS), lake.labels(JOBS)], Rates.of(lake, settings)
    version, days = fingerprint_rows(peers), {}
    for day in changes.select(DAY)["day"].unique().sort():
        around = days_around(day)
        near = events.filter(DAY.is_in(around))
        price, _ = rates.mean(midnight(day) - WINDOW, midnight(day) + WINDOW)
        digests = [one[other].digest for one in labels for other in around if other in one]
        days[day] = Day([version, fingerprint_rows(near), price, digests], 0, day, (near, price))
    return Plan(partial(_effects, lake, peers), days)


def _effects(
    lake: Lake, peers: pl.DataFrame, days: Mapping[date, tuple[pl.DataFrame, float | None]]
) -> Frames:
    [(day, (events, price))] = days.items()
    return [change_effects(lake, day, events, peers, price)]
