"""The health of each day, and the stages that join the days."""

from datetime import date, datetime, timedelta
from typing import NamedTuple

import polars as pl

from coldaisle.core.days import DAY, by_day
from coldaisle.core.settings import Settings
from coldaisle.core.tables import (
    COMPONENTS,
    GPU_IDENTITIES,
    HEALTH_DAYS,
    HEALTH_EPISODES,
    HEALTH_SPELLS,
    JOB_GPU_DAYS,
    JOB_LOSSES,
    JOB_THROTTLING,
    LOST_HOURS,
    NODE_DAYS,
    NODE_PEERS,
    NODE_STATES,
    NODES,
    NOTES,
    TIME,
)
from coldaisle.lake.access import Tables

from ..clocks.profiles import job_gpu_day
from ..lookback import last_days
from ..stage import Frames, stage
from ..thermal.throttling import is_observed, job_throttling, throttled_parts
from ..workload.gpus import pairs_with_gpus
from .days import check_days
from .episodes import health_episodes
from .holders import holders
from .losses import job_losses, lost_hours, stopped_spells


class DayOfHealth(NamedTuple):
    """Some days' rows of the tables with these names."""

    health_norms: pl.DataFrame
    health_days: pl.DataFrame
    health_spells: pl.DataFrame
    job_losses: pl.DataFrame
    job_throttling: pl.DataFrame
    job_gpu_days: pl.DataFrame


def nodes_to_check(tables: Tables) -> pl.DataFrame:
    """Return `node_peers` with each node's size, and its GPUs' `places` and when each appeared."""
    places = (
        tables.read(COMPONENTS)
        .filter(pl.col("component").str.starts_with("gpu"))
        .group_by("node", "component")
        .agg(pl.min("first_seen"))
        .sort("component")
        .group_by("node")
        .agg(places=pl.struct("component", "first_seen"))
    )
    return (
        tables.read(NODE_PEERS)
        .join(tables.read(NODES).select("node", "cores", "gpus"), "node", "left")
        .join(places, "node", "left")
        .sort("node")
    )


def nodes_on(day: date, nodes: pl.DataFrame) -> pl.DataFrame:
    """Return `nodes_to_check` with the names of only those places that had appeared by a day."""
    place = pl.element().struct
    known = pl.when(place["first_seen"] <= day).then(place["component"])
    return nodes.with_columns(pl.col("places").list.eval(known).list.drop_nulls().fill_null([]))


def health_of_days(
    steps: pl.DataFrame,
    before: pl.DataFrame,
    nodes: pl.DataFrame,
    loads: pl.DataFrame,
    holdings: pl.DataFrame | None,
    gpu_jobs: pl.DataFrame,
) -> DayOfHealth:
    """Check some days of steps, charge what was slow to the jobs that held it, and profile them.

    The steps must have one length. `before` may have the last steps of the day before each. `nodes`
    comes from `nodes_on`, and the other arguments are those of `check_days`.
    """
    steps, key = steps.with_columns(DAY), ["day", "node"]
    checked = steps
    if len(before):
        before = before.with_columns(DAY + timedelta(days=1))
        before = before.join(steps, key, "semi", maintain_order="left")
        checked = pl.concat([steps, before], how="diagonal")
    norms, days, spells, slow = check_days(checked, nodes, loads, holdings)
    parts = pl.concat([slow, throttled_parts(steps, nodes)], how="diagonal")
    parts = parts.group_by("node", "component", "time").max()
    is_profiled = pl.col("gpu_mhz").is_not_null() & (holdings is not None)
    read = steps.filter(is_observed() | is_profiled)
    due = pl.concat([parts.select(DAY), read.select("day")])["day"].unique()
    losses, throttling = [JOB_LOSSES.empty()], [JOB_THROTTLING.empty()]
    profiles = [JOB_GPU_DAYS.empty()]
    for day, own in by_day(steps.filter(pl.col("day").is_in(due.implode()))).items():
        sizes = nodes.select("node", "cores", "gpus", day=day).join(own, "node", "semi")
        pairs, owned = pairs_with_gpus(holdings, sizes, own, gpu_jobs)
        slowed, is_slow = parts.filter(day == DAY), pl.col("slowdown") > 0
        held = holders(slowed, pairs, owned, own)
        losses.append(
            job_losses(day, slowed.filter(is_slow), held.filter(is_slow), nodes, own["step_s"][0])
        )
        throttling.append(job_throttling(day, own, pairs, held))
        if len(clocked := own.filter(is_profiled)):
            profiles.append(job_gpu_day(day, clocked, pairs, owned))
    charged = (pl.concat(rows, how="diagonal_relaxed") for rows in (losses, throttling, profiles))
    return DayOfHealth(norms, days, spells, *charged)


def end_of_data(tables: Tables) -> datetime | None:
    """Return when the readings end or, without any, when a node last changed its state."""
    days = last_days(tables, 1)
    newest = tables.scan(
        NODE_DAYS, [d for d in tables.days(NODE_DAYS) if days and d >= days[0]][:2]
    )
    changes = tables.scan(NODE_STATES).select(pl.max_horizontal("start_time", "end_time").max())
    ends = (newest.select(pl.max("last_reading_at").cast(TIME)), changes)
    return next(filter(None, (rows.collect().item() for rows in ends)), None)


@stage(
    writes=[HEALTH_EPISODES, LOST_HOURS],
    reads=[
        HEALTH_SPELLS,
        HEALTH_DAYS,
        JOB_LOSSES,
        COMPONENTS,
        GPU_IDENTITIES,
        NODE_STATES,
        NODE_DAYS,
        NODES,
        NOTES,
    ],
    sections=["cost.price_per_core_hour", "cost.price_per_gpu_hour"],
)
def health(tables: Tables, settings: Settings) -> Frames:
    """Join the days' troubles into episodes, and count the hours that each node has cost."""
    gpus, episodes = tables.read(COMPONENTS), health_episodes(tables)
    if not (now := end_of_data(tables)):
        return [episodes, LOST_HOURS.empty()]
    stopped = stopped_spells(tables.read(HEALTH_SPELLS), episodes)
    logged = gpus.filter(pl.col("component").str.contains("^gpu.")).group_by("node")
    nodes = (
        tables.read(NODES)
        .join(logged.agg(logged=pl.n_unique("component")), "node", "left")
        .with_columns(pl.coalesce("gpus", "logged", 0))
    )
    slow, states = tables.read(JOB_LOSSES), tables.read(NODE_STATES)
    return [episodes, lost_hours(slow, stopped, states, nodes, now, settings.cost)]
