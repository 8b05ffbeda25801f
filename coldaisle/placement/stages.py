"""The stages that write the placement tables and measure what steering has done."""

from datetime import timedelta

import numpy as np
import polars as pl

from coldaisle.analysis.edp.cap_curve import epsilon_caps
from coldaisle.analysis.lookback import days_up_to, recent_job_days, timeline_of
from coldaisle.analysis.stage import Frames, stage
from coldaisle.analysis.thermal.days import without_replaced_hardware
from coldaisle.analysis.workload.timeline import Timeline
from coldaisle.core.settings import Settings
from coldaisle.core.tables import (
    APP_FORECASTS,
    CLOCK_ADVICE,
    EDP_ESTIMATES,
    HOTSPOTS,
    JOB_ESTIMATES,
    JOBS,
    LADDERS,
    NODE_DAYS,
    NODE_GRADES,
    NODE_LIMITS,
    NODE_PLACEMENT,
    NODE_STATUS,
    NODE_STEPS,
    NODE_THERMAL,
    NODES,
    PLACEMENT,
    STEERING,
    SWEEPS,
    TABLES,
)
from coldaisle.core.tables.rules import select_declared
from coldaisle.lake.access import Tables

from .applications import rank_app_settings, user_estimates, with_clocks, with_partitions
from .fitting import FittedTables, build_fleet
from .ladders import LOADS, NO_GRADE, Ladders
from .node_order import CLASS_HISTORY_DAYS, node_placement, with_unfit
from .steering import compare_steered_jobs

# Steered jobs are compared with the others over this many days, up to the newest job.
_STEERING_DAYS = 28


@stage(
    writes=[PLACEMENT, NODE_PLACEMENT],
    reads=[
        EDP_ESTIMATES,
        APP_FORECASTS,
        NODES,
        NODE_THERMAL,
        HOTSPOTS,
        NODE_DAYS,
        NODE_STATUS,
        SWEEPS,
        JOB_ESTIMATES,
        CLOCK_ADVICE,
        JOBS,
    ],
    sections=["placement", "edp.lookback_days"],
)
def placement_tables(tables: Tables, settings: Settings) -> Frames:
    """Choose each application's best settings, and rank the nodes for each kind of job."""
    nodes, thermal, hotspots = map(tables.read, (NODES, NODE_THERMAL, HOTSPOTS))
    nodes = with_unfit(nodes, tables.read(NODE_STATUS))
    days = tables.read(NODE_DAYS, days_up_to(thermal, CLASS_HISTORY_DAYS))
    caps = epsilon_caps(tables.read(SWEEPS), settings.placement.epsilon)
    swept = tables.read(EDP_ESTIMATES).join(caps, caps.columns[:-1], "left", nulls_equal=True)
    own = user_estimates(tables.read(APP_FORECASTS), tables.read(JOB_ESTIMATES))
    rows = with_clocks(pl.concat([swept, own], how="diagonal"), tables.read(CLOCK_ADVICE))
    jobs = tables.scan(JOBS, recent_job_days(tables, settings.edp.lookback_days))
    return [
        with_partitions(rank_app_settings(rows), jobs, nodes),
        node_placement(
            nodes, thermal, hotspots, settings.placement, without_replaced_hardware(days, nodes)
        ),
    ]


@stage(
    writes=[NODE_GRADES, LADDERS],
    reads=[TABLES[name] for name in FittedTables._fields],
    sections=[],
)
def ladder_tables(tables: Tables, settings: Settings) -> Frames:
    """Grade the nodes by their modelled temperature, and list the ladder for each load."""
    fleet = build_fleet(FittedTables(*(tables.read(TABLES[n]) for n in FittedTables._fields)))
    ladders = Ladders.of(fleet)
    headroom_c = np.where(ladders.grades == NO_GRADE, np.nan, ladders.headroom_c)
    grades = pl.DataFrame(
        {
            "node": fleet.node,
            "grade": pl.Series(ladders.grades).replace(NO_GRADE, None),
            "full_load_headroom_c": pl.Series(headroom_c).round(6).fill_nan(None),
        }
    )
    rungs = [
        (load, number, *rung, int(rung.holds(ladders.grades).sum()))
        for load in (LOADS.tolist() if ladders.grades_in_use else [])
        for number, rung in enumerate(ladders.rungs(ladders.first_grade(load)), 1)
    ]
    return [select_declared(NODE_GRADES, grades), pl.DataFrame(rungs, LADDERS.schema, orient="row")]


@stage(writes=[STEERING], reads=[JOBS, NODE_STEPS, NODE_LIMITS, NODE_THERMAL], sections=[])
def steered_jobs(tables: Tables, settings: Settings) -> Frames:
    """Compare the recent jobs that the scheduler steered with those that it left alone."""
    started = recent_job_days(tables, _STEERING_DAYS)
    jobs = tables.scan(JOBS, started).drop_nulls(["advice", "start_time"]).collect()
    if not jobs["advice"].str.starts_with("steered:").any():
        return [STEERING.empty()]
    last = jobs["start_time"].sort()[-1]
    first = last - timedelta(days=_STEERING_DAYS)
    days = [day for day in tables.days(NODE_STEPS) if day >= first.date()]
    steps = tables.scan(NODE_STEPS, days)
    nodes, limit_c = tables.read(NODE_LIMITS)["node", "cpu_c"]
    timeline = timeline_of(steps, nodes) or Timeline.over(first, last, 3600, nodes)
    recent = jobs.filter(pl.col("start_time") >= first)
    return [compare_steered_jobs(recent, timeline, steps, limit_c.to_numpy())]
