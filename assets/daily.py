"""The assets that sum up heat and energy, one day at a time."""

from datetime import date
from functools import cache, partial

import polars as pl

from coldaisle.analysis.day_summary import DaySummary, summarise_day
from coldaisle.analysis.stage import Frames
from coldaisle.analysis.thermal.throttling import job_throttling
from coldaisle.analysis.workload.first_minutes import first_steps, job_starts
from coldaisle.analysis.workload.holdings import holdings_by_day
from coldaisle.analysis.workload.ledger import DayLedger, split_energy
from coldaisle.core.settings import Settings, Thermal
from coldaisle.core.tables import (
    GPU_JOBS,
    INVENTORY,
    JOB_STARTS,
    JOB_THROTTLING,
    JOBS,
    NODE_LIMITS,
    NODE_STEPS,
    NODES,
    NOTES,
    TABLES,
)
from coldaisle.lake.fingerprint import fingerprint_many_rows, fingerprint_rows
from coldaisle.lake.parquet import footer_of
from coldaisle.lake.store import Lake

from .incremental import DayTask, daily_asset


@daily_asset(
    writes=[TABLES[name] for name in DaySummary._fields],
    reads=[NODE_STEPS, NODES, NODE_LIMITS, NOTES],
    sections=[f"thermal.{name}" for name in Thermal.model_fields if name != "lookback_days"],
    group="thermal",
)
def daily_heat(lake: Lake, settings: Settings) -> dict[date, DayTask]:
    """Plan each day's comparison of the nodes with their peers."""
    nodes = lake.read(NODES).select("node", "node_type", "cooling", "room")
    limits = lake.read(NODE_LIMITS).select("node", "^.*_c$")

    @cache
    def nodes_fingerprint(names: frozenset[str]) -> list[str]:
        """Fingerprint only one day's nodes, so that a new node does not make old days stale."""
        of_day = pl.col("node").is_in(list(names))
        return [fingerprint_rows(rows.filter(of_day)) for rows in (nodes, limits)]

    # The names of the peer groups include the room only if the site has several.
    several_rooms = nodes["room"].drop_nulls().n_unique() > 1
    incidents = (
        lake.read(NOTES)
        .filter(kind="incident")
        .drop("text")
        .with_columns(day=pl.date_ranges(pl.col("time").dt.date(), pl.col("until").dt.date()))
        .explode("day")
    )
    noted = {day: rows for (day,), rows in incidents.group_by("day", maintain_order=True)}
    return {
        day: DayTask(
            [
                lake.version(NODE_STEPS, day),
                several_rooms,
                nodes_fingerprint(footer_of(str(lake.path(NODE_STEPS, day))).nodes),
                day in noted and fingerprint_rows(noted[day]),
            ],
            partial(
                _summarise, lake, day, nodes, limits, noted.get(day, incidents.clear()), settings
            ),
        )
        for day in lake.days(NODE_STEPS)
    }


def _read_steps(lake: Lake, day: date) -> pl.DataFrame:
    """Read a day's steps without the single fans, which no analysis uses, to save memory."""
    steps = lake.scan_day(NODE_STEPS, day).drop("^fan.+_(rpm|pct)$").collect()
    # Unless the chunks are joined here, each analysis makes a joined copy of its own.
    return NODE_STEPS.conform(steps.rechunk())


def _summarise(
    lake: Lake,
    day: date,
    nodes: pl.DataFrame,
    limits: pl.DataFrame,
    incidents: pl.DataFrame,
    settings: Settings,
) -> Frames:
    return summarise_day(_read_steps(lake, day), nodes, limits, incidents, settings)


@daily_asset(
    writes=[*(TABLES[name] for name in DayLedger._fields), JOB_THROTTLING, JOB_STARTS],
    reads=[NODE_STEPS, JOBS, GPU_JOBS, INVENTORY],
    sections=["workload.busy_cpu_pct"],
    group="workload",
)
def daily_energy(lake: Lake, settings: Settings) -> dict[date, DayTask]:
    """Plan each day's split of the measured energy among the jobs, and what they showed."""
    days = lake.days(NODE_STEPS)
    holdings = holdings_by_day(lake.scan(JOBS), days)
    inventory = lake.read(INVENTORY).drop("rack", "chassis", "slot", "memory_gb")
    hardware = fingerprint_rows(inventory)
    return {
        day: DayTask(
            [
                lake.version(NODE_STEPS, day),
                day in holdings and fingerprint_many_rows(holdings[day]),
                lake.version(GPU_JOBS, day),
                hardware,
            ],
            partial(_account, lake, day, holdings.get(day), inventory, settings),
        )
        for day in days
    }


def _account(
    lake: Lake, day: date, holdings: pl.DataFrame | None, nodes: pl.DataFrame, settings: Settings
) -> Frames:
    steps = _read_steps(lake, day)
    return [
        *split_energy(day, steps, holdings, nodes, settings.workload, lake.read(GPU_JOBS, [day])),
        job_throttling(day, steps, holdings, nodes),
        JOB_STARTS.empty()
        if holdings is None or steps.is_empty()
        else job_starts(day, first_steps(steps, holdings, nodes), settings.workload),
    ]
