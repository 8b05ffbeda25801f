"""The tasks that sum up heat, energy and health, day by day."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, timedelta
from functools import cache, partial
from typing import NamedTuple

import polars as pl

from coldaisle.analysis.day_summary import DaySummary, Fleet, summarise_days
from coldaisle.analysis.health.days import HEALTH_COLUMNS
from coldaisle.analysis.health.stages import DayOfHealth, health_of_days, nodes_on, nodes_to_check
from coldaisle.analysis.stage import Frames
from coldaisle.analysis.thermal.peers import find_peers, first_days
from coldaisle.analysis.workload.first_minutes import first_steps, job_starts
from coldaisle.analysis.workload.holdings import accounted_days, holdings_on
from coldaisle.analysis.workload.ledger import DayLedger, split_energy
from coldaisle.core.days import DAY, by_day
from coldaisle.core.settings import Settings, Thermal
from coldaisle.core.tables import (
    CLOCK_OFFSETS,
    COMPONENTS,
    GPU_IDENTITIES,
    GPU_JOBS,
    INVENTORY,
    JOB_DAYS,
    JOB_STARTS,
    JOBS,
    NODE_LIMITS,
    NODE_PEERS,
    NODE_STEPS,
    NODES,
    NOTES,
    PEER_LOADS,
    ROOM_READINGS,
    TABLES,
    Table,
)
from coldaisle.core.tables.job_times import UNDATED
from coldaisle.core.tables.rules import select_declared
from coldaisle.lake.code_version import code_version
from coldaisle.lake.fingerprint import fingerprint, fingerprint_rows
from coldaisle.lake.store import Lake

from .incremental import Day, Plan, daily_task, write_if_stale
from .run import Work
from .task import Task


def _update_peers(work: Work) -> int:
    """Find the peers again only if the inventory or some node's first days have changed."""
    lake = work.lake
    labels, nodes = lake.labels(NODE_STEPS), lake.read(NODES)
    days = first_days({day: label.nodes for day, label in labels.items()})
    digests = [
        one[day].digest
        for one in (labels, lake.labels(GPU_IDENTITIES))
        for day in days
        if day in one
    ]
    stamp = fingerprint(_PEERS_CODE, lake.version(NODES), digests)
    return write_if_stale(work, _PEERS_TABLES, stamp, lambda: find_peers(lake, days, nodes))


_PEERS_TABLES = (NODE_PEERS, PEER_LOADS)
_PEERS_CODE = code_version(find_peers, first_days, *_PEERS_TABLES)
peers = Task(
    "peers",
    _update_peers,
    writes=_PEERS_TABLES,
    reads=[NODE_STEPS, NODES, GPU_IDENTITIES],
    code=_PEERS_CODE,
)


_HEAT_TABLES = [TABLES[name] for name in DaySummary._fields]
_ENERGY_TABLES = [*(TABLES[name] for name in DayLedger._fields), JOB_STARTS]
_HEALTH_TABLES = [TABLES[name] for name in DayOfHealth._fields]


def _version_for(nodes: pl.DataFrame, loads: pl.DataFrame) -> Callable[[frozenset[str]], object]:
    """Return a function that gives the version of the rows about one day's nodes.

    A day depends on those alone, so that a new node does not make old days stale.
    """

    @cache
    def version(names: frozenset[str]) -> object:
        own = nodes.filter(pl.col("node").is_in(list(names)))
        frames = own, loads.join(own, "peers", "semi", maintain_order="left")
        return [fingerprint_rows(rows) for rows in frames]

    return version


def _by_step_length(
    tables: Sequence[Table], steps: pl.LazyFrame, compute: Callable[[pl.DataFrame], Frames]
) -> Frames:
    """Call `compute` with the steps of each length, and join its rows for each of the tables."""
    # Unless the chunks are joined here, each analysis makes a joined copy of its own.
    rows = steps.collect().rechunk()
    if rows.is_empty():
        return [table.empty() for table in tables]
    if rows["step_s"].min() == rows["step_s"].max():
        return compute(rows)
    found = zip(*map(compute, rows.partition_by("step_s")), strict=True)
    return [
        pl.concat(select_declared(table, one) for one in frames)
        for table, frames in zip(tables, found, strict=True)
    ]


def _scan_steps(lake: Lake, days: Iterable[date]) -> pl.LazyFrame:
    """Scan some days' steps without the single fans, which no analysis uses, to save memory."""
    steps = lake.scan_days(NODE_STEPS, list(days)).drop("^fan.+_(rpm|pct)$")
    return pl.concat([NODE_STEPS.empty().lazy(), steps], how="diagonal")


@daily_task(
    writes=_HEAT_TABLES,
    reads=[NODE_STEPS, JOB_DAYS, NODES, *_PEERS_TABLES, NODE_LIMITS, NOTES, ROOM_READINGS],
    sections=[f"thermal.{name}" for name in Thermal.model_fields if name != "lookback_days"],
)
def daily_heat(lake: Lake, settings: Settings) -> Plan:
    """Plan each day's comparison of the components with their peers."""
    fleet, jobs = Fleet.of(lake), lake.labels(JOB_DAYS)
    version = _version_for(*fleet)
    incidents = (
        lake.read(NOTES)
        .filter(kind="incident")
        .drop("text")
        .with_columns(day=pl.date_ranges(pl.col("time").dt.date(), pl.col("until").dt.date()))
        .explode("day")
    )
    noted = {day: fingerprint_rows(rows) for day, rows in by_day(incidents).items()}
    water = lake.labels(ROOM_READINGS) if fleet.nodes["liquid"].any() else {}
    days = {
        day: Day(
            [steps.digest, version(steps.nodes), noted.get(day)]
            + [day in labels and labels[day].digest for labels in (jobs, water)],
            steps.rows,
            steps.columns,
        )
        for day, steps in lake.labels(NODE_STEPS).items()
    }
    return Plan(partial(_summarise, lake, fleet, incidents, settings), days)


def _summarise(
    lake: Lake, fleet: Fleet, incidents: pl.DataFrame, settings: Settings, days: Iterable[date]
) -> Frames:
    job_days, noted = lake.read(JOB_DAYS, days), incidents.filter(pl.col("day").is_in(list(days)))
    water = lake.read(ROOM_READINGS, days if fleet.nodes["liquid"].any() else [])
    return _by_step_length(
        _HEAT_TABLES,
        _scan_steps(lake, days),
        lambda steps: summarise_days(steps, job_days, fleet, noted, water, settings),
    )


class _Jobs(NamedTuple):
    """The jobs of one day of steps.

    They started on the days in `started`, which is None if no records reach the day. `rows` counts
    the jobs of those days, and `version` covers them and the GPUs' jobs.
    """

    started: list[date] | None
    rows: int
    version: object


def _jobs_by_day(lake: Lake) -> dict[date, _Jobs]:
    steps, gpu_jobs, running = lake.labels(NODE_STEPS), lake.labels(GPU_JOBS), defaultdict(list)
    days, accounted = list(steps), accounted_days(lake, steps)
    for day, jobs in lake.labels(JOBS).items():
        for ran in days[bisect_left(days, day) : bisect_right(days, jobs.until or day)]:
            running[ran].append(jobs)
    return {
        day: _Jobs(
            [jobs.day or UNDATED for jobs in running[day]] if day in accounted else None,
            sum(jobs.rows for jobs in running[day]),
            [day in accounted, day in gpu_jobs and gpu_jobs[day].digest]
            + [jobs.digest for jobs in running[day]],
        )
        for day in days
    }


def _holdings(lake: Lake, days: Mapping[date, list[date] | None]) -> pl.DataFrame | None:
    """Return the holdings of days that are all accounted, or None for days that are all not."""
    if None in days.values():
        return None
    started = {day for own in days.values() for day in own or ()}
    return holdings_on(lake.scan(JOBS, sorted(started)), *days)


@daily_task(
    writes=_ENERGY_TABLES,
    reads=[NODE_STEPS, JOBS, GPU_JOBS, INVENTORY, CLOCK_OFFSETS],
    sections=["workload.busy_cpu_pct"],
)
def daily_energy(lake: Lake, settings: Settings) -> Plan:
    """Plan each day's split of the measured energy among the jobs, and what they showed."""
    inventory = lake.read(INVENTORY).drop("^(rack.*|chassis|slot|memory_gb|loop|cdu)$")
    steps, hardware = lake.labels(NODE_STEPS), fingerprint_rows(inventory)
    days = {
        day: Day(
            [steps[day].digest, hardware, jobs.version],
            steps[day].rows + jobs.rows,
            (steps[day].columns, jobs.started is None),
            jobs.started,
        )
        for day, jobs in _jobs_by_day(lake).items()
    }
    return Plan(partial(_account, lake, inventory, settings), days)


def _account(
    lake: Lake, nodes: pl.DataFrame, settings: Settings, days: Mapping[date, list[date] | None]
) -> Frames:
    holdings, gpu_jobs = _holdings(lake, days), lake.read(GPU_JOBS, days)

    def account(steps: pl.DataFrame) -> Frames:
        starts = JOB_STARTS.empty()
        if holdings is not None:
            starts = job_starts(first_steps(steps, holdings, nodes), settings.workload)
        return [*split_energy(steps, holdings, nodes, settings.workload, gpu_jobs), starts]

    return _by_step_length(_ENERGY_TABLES, _scan_steps(lake, days), account)


@daily_task(
    writes=_HEALTH_TABLES,
    reads=[NODE_STEPS, JOBS, GPU_JOBS, CLOCK_OFFSETS, NODES, COMPONENTS, *_PEERS_TABLES],
    sections=[],
)
def daily_health(lake: Lake, settings: Settings) -> Plan:
    """Plan each day's health checks, and what slow parts cost its jobs."""
    steps, nodes, loads = lake.labels(NODE_STEPS), nodes_to_check(lake), lake.read(PEER_LOADS)
    # The GPUs that are expected change only on the days on which a new one appears.
    appeared = [
        date.min,
        *nodes["places"].explode().struct["first_seen"].drop_nulls().unique().sort(),
    ]
    has_gpus = len(appeared) > 1
    version_on = cache(lambda day: _version_for(nodes_on(day, nodes), loads.filter(signal="gpu")))
    days = {}
    for day, jobs in _jobs_by_day(lake).items():
        since, own = appeared[bisect_right(appeared, day) - 1], steps[day]
        # A count of errors can rise at midnight, so the day before matters where there are GPUs.
        before = steps.get(day - timedelta(days=1)) if has_gpus else None
        inputs = [own.digest, before and before.digest, version_on(since)(own.nodes), jobs.version]
        kind = own.columns, jobs.started is None, since
        days[day] = Day(inputs, own.rows + jobs.rows, kind, jobs.started)
    return Plan(partial(_check, lake, nodes, loads, has_gpus), days)


def _check(
    lake: Lake,
    nodes: pl.DataFrame,
    loads: pl.DataFrame,
    with_days_before: bool,
    days: Mapping[date, list[date] | None],
) -> Frames:
    before = NODE_STEPS.empty()
    if with_days_before:
        earlier = _scan_steps(lake, [day - timedelta(days=1) for day in days])
        is_last = pl.col("time") == pl.max("time").over(DAY)
        before = earlier.select(HEALTH_COLUMNS).filter(is_last).collect()
    nodes = nodes_on(min(days), nodes)
    holdings, gpu_jobs = _holdings(lake, days), lake.read(GPU_JOBS, days)
    return _by_step_length(
        _HEALTH_TABLES,
        _scan_steps(lake, days).select(HEALTH_COLUMNS),
        lambda steps: health_of_days(steps, before, nodes, loads, holdings, gpu_jobs),
    )
