"""From telemetry to steps, bands and hotspots."""

from datetime import date, timedelta
from functools import partial

import polars as pl

from coldaisle.grid import steps
from coldaisle.lake.fingerprint import of_rows
from coldaisle.lake.store import Lake
from coldaisle.quality import sensors
from coldaisle.settings import Settings, Thermal
from coldaisle.tables import (
    HOTSPOTS,
    INVENTORY,
    JOB_DAYS,
    NODE_DAYS,
    NODE_STEPS,
    NODE_THERMAL,
    NODES,
    TELEMETRY,
    THERMAL_BANDS,
)
from coldaisle.tables.places import with_places
from coldaisle.thermal import bands, days, hotspots, standing
from coldaisle.thermal.correction import compare_with_peers
from coldaisle.workload.job_energy import power_factors

from .incremental import DayWork, Frames, daily_asset, table_asset

_DAY = timedelta(days=1)
_POWER_FACTOR_DAYS = 60


@daily_asset(NODE_STEPS, reads=[TELEMETRY], version=1, group="inputs")
def node_steps(lake: Lake, settings: Settings) -> dict[date, DayWork]:
    stamps = {day: lake.fingerprint(TELEMETRY, day) for day in lake.days(TELEMETRY)}
    return {
        day: DayWork([stamps.get(day + n * _DAY) for n in (-1, 0, 1)], partial(_steps, lake, day))
        for day in stamps
    }


def _steps(lake: Lake, day: date) -> Frames:
    samples = lake.scan_day(TELEMETRY, day).collect()
    (start, end), reach = steps.day_bounds(day), steps.reach(samples)
    near = pl.col("time").is_between(start - reach, end + reach)
    before, after = (
        lake.scan_day(TELEMETRY, day + n * _DAY).filter(near).collect() for n in (-1, 1)
    )
    return [steps.node_steps(pl.concat([before, samples, after], how="diagonal"), day)]


@daily_asset(NODE_DAYS, THERMAL_BANDS, reads=[NODE_STEPS, INVENTORY], version=1, group="thermal")
def daily_heat(lake: Lake, settings: Settings) -> dict[date, DayWork]:
    inventory = lake.read(INVENTORY).select("node", "node_type", "cooling")
    shared = [of_rows(inventory), settings.thermal.model_dump(exclude={"lookback_days"})]
    return {
        day: DayWork(
            [lake.fingerprint(NODE_STEPS, day), shared],
            partial(_heat, lake, day, inventory, settings.thermal),
        )
        for day in lake.days(NODE_STEPS)
    }


def _heat(lake: Lake, day: date, inventory: pl.DataFrame, settings: Thermal) -> Frames:
    readings = lake.read(NODE_STEPS, [day])
    sound, stuck = sensors.without_stuck(readings, inventory)
    compared = compare_with_peers(sound, inventory)
    health = stuck.join(sensors.stretches(readings), "node", validate="1:1")
    return [days.node_days(compared, health), bands.thermal_bands(compared, settings)]


@table_asset(NODES, reads=[INVENTORY, NODE_DAYS], section="names", version=1, group="thermal")
def nodes(lake: Lake, settings: Settings) -> Frames:
    seen = lake.scan(NODE_DAYS).select("node").unique().collect()
    every = lake.read(INVENTORY).join(seen, "node", "full", coalesce=True, validate="1:1")
    return [with_places(every, settings.names.pattern)]


@table_asset(
    NODE_THERMAL,
    HOTSPOTS,
    reads=[NODE_DAYS, THERMAL_BANDS, NODES, JOB_DAYS],
    section="thermal",
    version=1,
    group="thermal",
)
def node_standing(lake: Lake, settings: Settings) -> Frames:
    summaries, fleet = lake.read(NODE_DAYS), lake.read(NODES)
    shares = lake.read(JOB_DAYS, days.look_back(summaries, _POWER_FACTOR_DAYS))
    factors = power_factors(days.of_present_hardware(shares, fleet), fleet)
    recent_bands = lake.read(
        THERMAL_BANDS, days.look_back(summaries, settings.thermal.lookback_days)
    )
    return [
        standing.node_thermal(summaries, fleet, factors, settings.thermal),
        hotspots.hotspots(summaries, recent_bands, fleet, settings.thermal),
    ]
