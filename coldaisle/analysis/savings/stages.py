"""The stages that work out the facility's energy, the jobs' waste, and what could be saved."""

from collections.abc import Iterable
from datetime import datetime, timedelta

import polars as pl

from coldaisle.core.settings import Settings
from coldaisle.core.tables import (
    ATTENTION,
    CLOCK_ADVICE,
    COOLING_MODEL,
    FACILITY_DAYS,
    FACILITY_HOURS,
    FACILITY_METERS,
    HOTSPOTS,
    INVENTORY,
    JOB_DAYS,
    JOB_ENERGY,
    JOB_FORECASTS,
    JOB_PROFILES,
    JOB_WASTE,
    JOBS,
    LEDGER_STEPS,
    NODE_DAYS,
    NODE_RISK,
    NODE_STATUS,
    NODE_STEPS,
    NODE_THERMAL,
    POWER_SAVING,
    ROOM_READINGS,
    ROOM_STEPS,
    SAVINGS,
    WASTE_NOTES,
    WASTE_TOTALS,
)
from coldaisle.core.tables.attention import BLAMES_NO_NODE
from coldaisle.core.tables.job_times import HELD_UNTIL
from coldaisle.core.tables.rules import select_declared
from coldaisle.lake.access import Tables

from ..edp.history import look_back_start
from ..facility.cooling import CoolingModel, fit_cooling_model
from ..facility.hours import facility_days, facility_hours
from ..facility.rates import Rates, cost_and_co2, hardware_cost
from ..lookback import days_up_to, recent_job_days
from ..stage import Frames, stage
from ..thermal.risk import with_fixed_rise
from ..workload.accounts import job_energy_between, waste_between, with_time_so_far
from ..workload.intensity import with_first_node
from ..workload.totals import waste_totals
from ..workload.waste import job_waste, sensed_use
from ..workload.waste_notes import waste_notes, with_clock_advice
from . import options
from .estimate import Saving, savings_table

# The notes and the saving from ending waste cover this many recent days.
_WASTE_DAYS = 28
# The nodes' power is fitted against the air on this many recent days.
_NODE_POWER_DAYS = 14
# The nightly job works out each of these rises of the supply air, in °C.
_RISES_C = (1, 2, 3, 4)
_YEAR = timedelta(days=365)


@stage(
    writes=[FACILITY_HOURS, FACILITY_METERS, FACILITY_DAYS, COOLING_MODEL],
    reads=[ROOM_READINGS, LEDGER_STEPS, ROOM_STEPS, NODE_STEPS],
    sections=["cost.pue", "whatif.cop", "limits.supply_setpoint_c"],
)
def facility(tables: Tables, settings: Settings) -> Frames:
    """Sum up the facility's meters by hour and day, and fit the cooling model."""
    hours, meters = facility_hours(
        tables.scan(ROOM_READINGS), tables.read(LEDGER_STEPS), tables.scan(ROOM_STEPS)
    )
    steps = tables.scan(NODE_STEPS, tables.days(NODE_STEPS)[-_NODE_POWER_DAYS:])
    model = fit_cooling_model(hours, steps, settings).to_table()
    return [
        hours,
        meters,
        facility_days(hours, settings.cost.pue),
        model if len(hours) else model.clear(),
    ]


@stage(
    writes=[JOB_WASTE, WASTE_TOTALS],
    reads=[JOBS, JOB_DAYS, JOB_ENERGY, JOB_PROFILES, INVENTORY, FACILITY_HOURS],
    sections=["workload", "cost", "timezone"],
)
def waste(tables: Tables, settings: Settings) -> Frames:
    """Find each job's waste."""
    jobs = tables.read(JOBS)
    sensed = sensed_use(
        tables.scan(JOB_DAYS).join(jobs.lazy(), JOBS.key, "semi", maintain_order="left")
    )
    known = with_first_node(jobs, tables.read(INVENTORY)).collect().join(sensed, JOBS.key, "left")
    for table in (JOB_ENERGY, JOB_PROFILES):
        known = known.join(tables.read(table), JOBS.key, "left", validate="1:1")
    rows = job_waste(known, settings.workload)
    rows = Rates.of(tables, settings).with_means(rows, pl.col("start_time"), pl.col("until"))
    rows = rows.with_columns(**cost_and_co2(pl.col("wasted_kwh"), "wasted_"))
    hardware = hardware_cost(pl.col("core_hours"), pl.col("gpu_hours"), settings.cost)
    total = pl.coalesce(hardware + pl.col("wasted_cost"), hardware, "wasted_cost")
    rows = select_declared(JOB_WASTE, rows.with_columns(total_cost=total))
    return [rows, waste_totals(rows, jobs)]


@stage(
    writes=[WASTE_NOTES],
    reads=[JOBS, JOB_WASTE, JOB_FORECASTS, CLOCK_ADVICE],
    sections=["cost.currency", "edp.max_slowdown"],
)
def notes_on_waste(tables: Tables, settings: Settings) -> Frames:
    """Write the notes to the users whose recent jobs wasted something, or could save energy."""
    jobs = tables.scan(JOBS, days := recent_job_days(tables, _WASTE_DAYS))
    recent = jobs.join(tables.scan(JOB_WASTE, days), JOBS.key).collect()
    if len(recent):
        latest = (
            jobs.select(pl.coalesce("end_time", "start_time").drop_nulls().sort())
            .collect()
            .to_series()
        )
        recent = recent.filter(look_back_start(latest, _WASTE_DAYS) <= HELD_UNTIL)
    forecasts = tables.scan(JOB_FORECASTS, days).select(*JOBS.key, "time_high_s").collect()
    notes = waste_notes(recent.join(forecasts, JOBS.key, "left"), settings.cost.currency)
    return [with_clock_advice(notes, tables.read(CLOCK_ADVICE), settings.edp.max_slowdown)]


@stage(
    writes=[SAVINGS],
    reads=[
        *(FACILITY_HOURS, COOLING_MODEL, POWER_SAVING, ATTENTION, HOTSPOTS),
        *(NODE_RISK, NODE_STATUS, NODE_THERMAL, NODE_DAYS),
        *(JOBS, JOB_DAYS, JOB_ENERGY, JOB_WASTE, LEDGER_STEPS, CLOCK_ADVICE),
    ],
    sections=["cost", "timezone", "whatif", "thermal.lookback_days", "edp.max_slowdown"],
)
def savings(tables: Tables, settings: Settings) -> Frames:
    """Work out what each option would save in a year."""
    whatif = settings.whatif
    found = [
        *warmer_supplies(tables, _RISES_C),
        *(
            options.power_off(row, whatif.boot_s, whatif.off_after_s)
            for row in tables.read(POWER_SAVING).to_dicts()
        ),
        *options.fixed_tickets(tables.read(ATTENTION), _extra_power(tables, settings)),
        _end_waste(tables),
        options.gpu_clocks(tables.read(CLOCK_ADVICE), settings.edp.max_slowdown),
    ]
    return [priced(tables, settings, found)]


def warmer_supplies(tables: Tables, rises_c: Iterable[float]) -> list[Saving | None]:
    """Return the saving of each rise of the supply air, on the site's last year of readings."""
    time = pl.col("time")
    hours = tables.read(FACILITY_HOURS).filter(time > time.max() - _YEAR)
    hotspots, statuses = tables.read(HOTSPOTS), tables.read(NODE_STATUS)
    margins = (
        tables.read(NODE_RISK)
        .join(tables.read(NODE_THERMAL).select("node", "peers"), "node", "left")
        .join(statuses.filter(pl.col("status").is_in(["off", "silent", "retired"])), "node", "anti")
        .join(hotspots.filter(cause="suspect_sensor"), "node", "anti")
        .pipe(with_fixed_rise, hotspots)
        .drop_nulls("supply_rise_c")
    )
    model = CoolingModel.of(tables.read(COOLING_MODEL))
    return [options.warmer_supply(rise_c, model, hours, margins) for rise_c in rises_c]


def priced(tables: Tables, settings: Settings, found: Iterable[Saving | None]) -> pl.DataFrame:
    """Return rows of `savings`, at the mean rates of the site's last year of readings."""
    rates = Rates.of(tables, settings)
    price, co2 = settings.cost.price_per_kwh, settings.cost.co2_g_per_kwh
    if len(times := rates.hours["time"].sort()):
        end = times[-1] + timedelta(hours=1)
        price, co2 = rates.mean(max(times[0], end - _YEAR), end)
    return savings_table(filter(None, found), price, co2, settings.cost.currency)


def _extra_power(tables: Tables, settings: Settings) -> pl.DataFrame:
    """Return each node's mean power above its peers' of late, and whether it is healthy."""
    thermal = tables.read(NODE_THERMAL)
    days = tables.scan(NODE_DAYS, days_up_to(thermal, settings.thermal.lookback_days))
    hours = days.group_by("node").agg(pl.sum("hours")).filter(pl.col("hours") > 0).collect()
    listed = (
        tables.read(ATTENTION)
        .filter(~pl.col("kind").is_in(["room", "fleet"]), ~BLAMES_NO_NODE)["nodes"]
        .explode()
    )
    return (
        tables.read(NODE_RISK)
        .join(hours, "node")
        .join(thermal.select("node", "peers"), "node")
        .sort("node")
        .select(
            "node",
            "peers",
            extra_w=1000 * pl.col("extra_kwh") / pl.col("hours"),
            healthy=~pl.col("node").is_in(listed.drop_nulls().implode()),
        )
    )


def _end_waste(tables: Tables) -> Saving | None:
    """Return the saving of ending the waste of the recent days that have power readings."""
    days = tables.days(LEDGER_STEPS)[-_WASTE_DAYS:]
    steps = tables.read(LEDGER_STEPS, days).drop_nulls("held_cores").sort("time")
    if steps.is_empty():
        return None
    start: datetime = steps["time"][0]
    end: datetime = steps["time"][-1] + timedelta(seconds=steps["step_s"][-1])
    started = tables.days_with_jobs(start.date(), end.date())
    jobs = with_time_so_far(tables.read(JOBS, started), tables)
    energy = tables.read(JOB_ENERGY, started)
    jobs = job_energy_between(jobs, tables.read(JOB_DAYS, days), energy, start, end)
    wasted = waste_between(jobs, tables.read(JOB_WASTE, started))
    return options.end_waste(wasted, float(steps["step_s"].sum()) / 3600)
