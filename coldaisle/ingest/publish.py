"""The publishing of the input tables.

Each table is a merge of the parts of the configured sources. It depends only on those parts and on
the settings.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import partial
from itertools import pairwise

import polars as pl

from coldaisle.core.days import day_bounds
from coldaisle.core.node_names import node_renames
from coldaisle.core.settings import Settings
from coldaisle.core.tables import (
    INVENTORY,
    JOBS,
    REJECTS,
    SENSOR_THRESHOLDS,
    SWEEPS,
    TELEMETRY,
    Table,
)
from coldaisle.core.tables.rules import checked
from coldaisle.lake.code_version import code_version
from coldaisle.lake.fingerprint import fingerprint
from coldaisle.lake.parquet import footer_of, scan_file, scan_files
from coldaisle.lake.store import Lake

from .app_names import apply_app_rules
from .manifest import Manifest, Part
from .merge import merge_inventory, merge_jobs, merge_readings, merge_sweeps
from .repeated_hour import second_hour_shifts
from .thresholds import merge_thresholds, newest_first

# Two time zones differ by at most this much.
_WIDEST_ZONE_GAP = timedelta(hours=27)
# A day with more rows than this is merged in slices of time, to limit the memory in use.
_ROWS_PER_SLICE = 2**20
# Each scan takes a thread, and Polars warns of a deadlock when some hundreds are waiting.
_SCANS_AT_ONCE = 64
# How the parts of each table that is not daily are merged.
_MERGES: dict[Table, Callable[[Sequence[pl.DataFrame]], pl.DataFrame]] = {
    INVENTORY: merge_inventory,
    JOBS: merge_jobs,
    SWEEPS: merge_sweeps,
    SENSOR_THRESHOLDS: merge_thresholds,
    REJECTS: lambda frames: pl.concat(frames).unique(),
}


@dataclass(frozen=True)
class _AdjustedPart:
    """A part, with the adjustments that are applied to its rows when they are published.

    `location` is set only for rejects, where it is put before the `source` column. `renames` holds
    pairs of old and new node names. `zone_in_doubt` marks jobs that may have been read in another
    time zone than the present one.
    """

    part: Part
    location: str = ""
    clock_offset: timedelta = timedelta()
    renames: tuple[tuple[str, str], ...] = ()
    zone_in_doubt: bool = False

    def overlaps(self, start: datetime, end: datetime) -> bool:
        """Return whether the part's adjusted times overlap the span, which excludes `end`."""
        first, last, offset = self.part.first, self.part.last, self.clock_offset
        return bool(first and last and first - offset < end and last - offset >= start)

    def scan(self, lake: Lake) -> pl.LazyFrame:
        """Scan the part's rows, with the adjustments applied."""
        rows = scan_file(self.part.path(lake))
        if self.location:
            rows = rows.with_columns(source=pl.lit(self.location) + pl.col("source"))
        if self.clock_offset:
            rows = rows.with_columns(pl.col("time") - self.clock_offset)
        return (
            rows.with_columns(pl.col("node").replace(dict(self.renames))) if self.renames else rows
        )


def publish(
    lake: Lake,
    settings: Settings,
    tables: Sequence[Table],
    executor: Executor,
    redo: Callable[[date | None], bool] = lambda day: False,
) -> int:
    """Bring the tables up to date with the parts. Return the number of files written.

    A day for which `redo` returns True is written again even if it is up to date. So are the tables
    that are not daily, if it returns True for None.
    """
    adjusted_parts = _adjusted_parts_by_table(lake, settings)
    return sum(
        _publish_days(lake, table, adjusted_parts[table.name], executor, redo)
        if table.daily
        else _publish_single_file(
            lake, table, adjusted_parts[table.name], settings, again=redo(None)
        )
        for table in tables
    )


def _adjusted_parts_by_table(lake: Lake, settings: Settings) -> dict[str, list[_AdjustedPart]]:
    """Return each table's admitted parts in order of precedence, with their adjustments."""
    admitted = list(Manifest.load(lake).admitted(settings))
    shifts: dict[Part, timedelta] = {}
    for of_source in settings.sources:
        shifts |= second_hour_shifts(lake, [e for s, e in admitted if s is of_source])
    parts = [
        (source, entry, part, footer_of(str(part.path(lake))).nodes)
        for source, entry in admitted
        for part in entry.parts
        if part.path(lake).exists()
    ]
    # An inventory that still exists comes before a deleted one, whatever their sources.
    parts.sort(key=lambda item: item[2].table == INVENTORY.name and item[1].gone)
    zones = {source.name: settings.parsing(source).timezone for source in settings.sources}
    inventories, jobs, sensors, thresholds = (
        {nodes for _, _, part, nodes in parts if part.table == table.name}
        for table in (INVENTORY, JOBS, TELEMETRY, SENSOR_THRESHOLDS)
    )
    # Thresholds outlive the samples that they came with, and must still be renamed.
    sensor_names = set[str]().union(*sensors, *thresholds)
    new_names = node_renames(inventories, set[str]().union(*jobs), sensor_names, settings.names)
    renames_by_nodes = {
        nodes: tuple((old, new_names[old]) for old in sorted(nodes & new_names.keys()))
        for nodes in {nodes for _, _, _, nodes in parts}
    }
    # The inner dicts serve as ordered sets, since identical files can share a part.
    adjusted_parts: dict[str, dict[_AdjustedPart, None]] = defaultdict(dict)
    for source, entry, part, nodes in parts:
        location = entry.location if part.table == REJECTS.name else ""
        offset = timedelta(seconds=source.clock_offset_s if part.day else 0)
        offset -= shifts.get(part, timedelta())
        in_doubt = part.table == JOBS.name and entry.zone != zones[source.name]
        adjusted = _AdjustedPart(part, location, offset, renames_by_nodes[nodes], in_doubt)
        adjusted_parts[part.table][adjusted] = None
    return defaultdict(list, {table: list(distinct) for table, distinct in adjusted_parts.items()})


def _publish_single_file(
    lake: Lake,
    table: Table,
    adjusted_parts: list[_AdjustedPart],
    settings: Settings,
    *,
    again: bool,
) -> int:
    """Write a table that is not daily, if it is out of date. Return the number of files written."""
    if table is SENSOR_THRESHOLDS:
        by_part = {adjusted.part: adjusted for adjusted in adjusted_parts}
        adjusted_parts = [by_part[part] for part in newest_first(by_part)]
    apps = settings.workload.apps if table is JOBS else {}
    stamp = fingerprint(code_version(__name__), adjusted_parts, apps)
    if lake.fingerprint(table) == stamp and not again:
        return 0
    rows = _MERGES[table]([table.empty(), *_read_parts(lake, table, adjusted_parts)])
    lake.write(table, apply_app_rules(rows, apps) if apps else rows, stamp)
    return 1


def _read_parts(
    lake: Lake, table: Table, adjusted_parts: list[_AdjustedPart]
) -> list[pl.DataFrame]:
    """Read the parts of a table that is not daily, in order of precedence.

    Jobs come back as one frame. A site may have a file of jobs for each day of several years, and
    one scan of many files is far faster than a scan of each.
    """
    if table is not JOBS:
        frames = _collect([adjusted.scan(lake) for adjusted in adjusted_parts])
        return [table.conform(frame) for frame in frames]
    renames = dict(pair for adjusted in adjusted_parts for pair in adjusted.renames)
    rows, doubtful = (
        scan_files(
            [str(a.part.path(lake)) for a in adjusted_parts if a.zone_in_doubt == doubt], JOBS
        )
        for doubt in (False, True)
    )
    if any(adjusted.zone_in_doubt for adjusted in adjusted_parts):
        rows = pl.concat([rows, _without_repeats(doubtful, rows)])
    if renames:
        renamed = pl.col("nodes").list.eval(pl.element().replace(renames))
        rows = rows.with_columns(renamed.list.unique(maintain_order=True))
    return [rows.collect()]


def _collect(scans: Sequence[pl.LazyFrame]) -> list[pl.DataFrame]:
    """Run the scans, a limited number at a time."""
    starts = range(0, len(scans), _SCANS_AT_ONCE)
    return [rows for at in starts for rows in pl.collect_all(scans[at : at + _SCANS_AT_ONCE])]


def _without_repeats(doubtful: pl.LazyFrame, sure: pl.LazyFrame) -> pl.LazyFrame:
    """Return the jobs of an earlier time zone, except those also read in the present one."""
    began = pl.coalesce("submit_time", "start_time")
    repeats = doubtful.join(sure.select("job_id", sure=began), "job_id").filter(
        (began - pl.col("sure")).abs() <= _WIDEST_ZONE_GAP
    )
    return doubtful.join(
        repeats,
        ["job_id", "submit_time", "start_time"],
        "anti",
        nulls_equal=True,
        maintain_order="left",
    )


def _publish_days(
    lake: Lake,
    table: Table,
    adjusted_parts: list[_AdjustedPart],
    executor: Executor,
    redo: Callable[[date | None], bool],
) -> int:
    """Write the days of a daily table that are out of date, and return how many there were.

    Days that no longer have any parts are removed.
    """
    days: dict[date, list[_AdjustedPart]] = defaultdict(list)
    for adjusted in adjusted_parts:
        for day in adjusted.part.days(adjusted.clock_offset):
            days[day].append(adjusted)
    stale = [
        (day, parts_of_day)
        for day, parts_of_day in days.items()
        if redo(day) or not _is_published(lake, table, day, parts_of_day)
    ]
    list(executor.map(partial(_publish_day, lake, table), stale))
    lake.keep_only(table, days)
    return len(stale)


def _is_published(lake: Lake, table: Table, day: date, adjusted_parts: list[_AdjustedPart]) -> bool:
    """Return whether a day's file is the one that these parts give."""
    published = footer_of(str(lake.path(table, day)))
    if _is_one_unadjusted_part(adjusted_parts):
        return published == footer_of(str(adjusted_parts[0].part.path(lake)))
    return published.stamp == _day_fingerprint(adjusted_parts)


def _is_one_unadjusted_part(adjusted_parts: list[_AdjustedPart]) -> bool:
    return adjusted_parts == [_AdjustedPart(adjusted_parts[0].part)]


def _day_fingerprint(adjusted_parts: list[_AdjustedPart]) -> str:
    """Return the fingerprint of a day that is merged. A linked day has that of its part."""
    return fingerprint(code_version(__name__), adjusted_parts)


def _publish_day(lake: Lake, table: Table, task: tuple[date, list[_AdjustedPart]]) -> None:
    day, adjusted_parts = task
    if _is_one_unadjusted_part(adjusted_parts):
        lake.link(adjusted_parts[0].part.path(lake), table, day)
        return
    lake.write_batches(
        lake.path(table, day),
        _merge_day_in_slices(lake, table, day, adjusted_parts),
        _day_fingerprint(adjusted_parts),
    )


def _merge_day_in_slices(
    lake: Lake, table: Table, day: date, adjusted_parts: list[_AdjustedPart]
) -> Iterator[pl.DataFrame]:
    """Yield a day's merged rows in slices of time, so that a large day fits in memory.

    Every slice has all of the day's columns.
    """
    scans = [adjusted.scan(lake) for adjusted in adjusted_parts]
    schemas = {tuple(scan.collect_schema().items()) for scan in scans}
    blank = table.conform(pl.concat((pl.DataFrame(schema=s) for s in schemas), how="diagonal"))
    slices = 1 + sum(adjusted.part.rows for adjusted in adjusted_parts) // _ROWS_PER_SLICE
    start, end = day_bounds(day)
    for low, high in pairwise(start + (end - start) * n / slices for n in range(slices + 1)):
        frames = _collect(
            [
                scan.filter(pl.col("time").is_between(low, high, "left"))
                for adjusted, scan in zip(adjusted_parts, scans, strict=True)
                if adjusted.overlaps(low, high)
            ]
        )
        yield checked(table, merge_readings(table, [blank, *frames]), keys_are_merged=True)
