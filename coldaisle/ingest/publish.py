"""The publishing of the input tables. Each is a merge of the parts that count."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from datetime import date, datetime
from functools import partial
from itertools import chain, pairwise

import polars as pl

from coldaisle.core.days import day_batches, day_bounds, midnight
from coldaisle.core.settings import Settings
from coldaisle.core.tables import (
    BAD_READINGS,
    GPU_JOBS,
    INVENTORY,
    JOBS,
    KEPT_BY_ENDS,
    NODE_SIGHTINGS,
    NODE_STATES,
    REJECTS,
    ROOM_READINGS,
    SENSOR_THRESHOLDS,
    SWEEPS,
    TELEMETRY,
    Table,
)
from coldaisle.core.tables.job_times import UNDATED
from coldaisle.core.tables.members import without_summaries
from coldaisle.core.tables.rules import checked
from coldaisle.lake import drafts
from coldaisle.lake.code_version import code_version
from coldaisle.lake.drafts import Draft
from coldaisle.lake.fingerprint import fingerprint
from coldaisle.lake.parquet import Label
from coldaisle.lake.store import Lake

from .disagreements import COMPARED, disagreements
from .merge import merge_inventory, merge_readings, merge_sweeps, merge_thresholds
from .node_states import node_periods
from .parts import PartStore
from .publish_jobs import publish_jobs
from .uses import Use, Uses, by_day, store_of

# The tables that need nothing but the parts. `jobs` also needs `inventory` and `clock_offsets`.
MERGED_TABLES = (
    *(TELEMETRY, ROOM_READINGS, GPU_JOBS, *KEPT_BY_ENDS, BAD_READINGS, SENSOR_THRESHOLDS),
    *(INVENTORY, NODE_SIGHTINGS, NODE_STATES, SWEEPS, REJECTS),
)
INPUT_TABLES = (*MERGED_TABLES, JOBS)
# A day with more rows than this is merged in slices of time, to limit the memory in use.
_ROWS_PER_SLICE = 2**20
# Small days are published together up to this many rows.
_ROWS_AT_ONCE = 2**17
# How the parts of each table that is not daily are merged.
_MERGES: dict[Table, Callable[[Sequence[pl.DataFrame]], pl.DataFrame]] = {
    INVENTORY: merge_inventory,
    NODE_STATES: node_periods,
    SWEEPS: merge_sweeps,
    SENSOR_THRESHOLDS: merge_thresholds,
    REJECTS: lambda frames: pl.concat(frames).unique(),
}


def publish(
    lake: Lake,
    settings: Settings,
    tables: Sequence[Table],
    executor: Executor,
    redo: Callable[[date | None], bool] = lambda day: False,
) -> int:
    """Bring the tables up to date with the parts. Return the number of days and tables written.

    A day for which `redo` returns True is written again even if it is up to date. So are the tables
    that are not daily, if it returns True for None.
    """
    uses, written = Uses.of_lake(lake, settings), 0
    for table in tables:
        if table is JOBS:
            written += publish_jobs(lake, uses, redo)
        elif table.daily:
            written += _publish_days(lake, table, uses, executor, redo)
        else:
            written += _publish_whole(lake, table, uses, again=redo(None))
    return written


def _publish_whole(lake: Lake, table: Table, uses: Uses, *, again: bool) -> int:
    """Write a table that is not daily, if it is out of date. Return 1 if it was."""
    made_from = NODE_SIGHTINGS if table is NODE_STATES else table
    used = uses.stored(made_from)
    if table is SENSOR_THRESHOLDS:
        # The newest snapshot's thresholds win, whenever its file arrived.
        newest: dict[str, datetime] = {}
        for load in sorted(uses.loads, key=lambda load: load.last or midnight(UNDATED)):
            newest |= dict.fromkeys(load.parts, load.last or midnight(UNDATED))
        used.sort(key=lambda use: (newest[use.name], use.name), reverse=True)
    elif table is INVENTORY:
        # An inventory that still exists comes before a deleted one, whatever their sources.
        used.sort(key=lambda use: bool(use.load and use.load.gone))
    stamp = _stamp(used)
    if lake.fingerprint(table) == stamp and not again:
        return 0
    frames = [made_from.conform(rows) for rows in uses.read(used)]
    names = [use.name for use in used]
    remarks = disagreements(frames, names, table.key) if table in COMPARED else ""
    rows = _MERGES[table]([made_from.empty(), *frames])
    lake.commit(table, [lake.draft(table, rows, stamp, None, remarks)])
    return 1


def _publish_days(
    lake: Lake, table: Table, uses: Uses, executor: Executor, redo: Callable[[date | None], bool]
) -> int:
    """Write the days of readings that are out of date, and return how many there were."""
    days, labels = by_day(uses.stored(table)), lake.labels(table)

    def is_published(day: date, used: list[Use]) -> bool:
        if day not in labels or redo(day):
            return False
        return (
            labels[day].digest == used[0].name
            if _is_one_slice(used)
            else (labels[day].stamp == _stamp(used))
        )

    # A task may go to another machine, so it takes none of the manifest but its own parts.
    stale = {
        day: [replace(use, load=None) for use in used]
        for day, used in days.items()
        if not is_published(day, used)
    }
    sizes = {day: sum(use.part.rows for use in used) for day, used in stale.items()}
    batches = ({day: stale[day] for day in batch} for batch in day_batches(sizes, _ROWS_AT_ONCE))
    made = executor.map(partial(_draft_days, lake, table), batches)
    lake.commit_by_month([table], ([new] for new in chain.from_iterable(made)))
    lake.keep_only(table, days)
    return len(stale)


def _is_one_slice(used: list[Use]) -> bool:
    return len(used) == 1 and used[0].is_as_stored


def _stamp(used: list[Use]) -> str:
    return fingerprint(code_version(publish), [use.inputs for use in used])


def _draft_days(lake: Lake, table: Table, days: dict[date, list[Use]]) -> list[Draft]:
    """Merge some days of readings. A day that is one part is taken as it is stored."""
    store = store_of(lake, [use for used in days.values() for use in used])
    found = {day: store.find(used[0].name) for day, used in days.items() if _is_one_slice(used)}
    whole = {day: stored for day, stored in found.items() if stored and stored.label.day}
    taken = dict(zip(whole, drafts.drafts_of([*whole.values()], table, lake.scratch), strict=True))
    return [taken.get(day) or _merge_day(store, table, day, used) for day, used in days.items()]


def _merge_day(store: PartStore, table: Table, day: date, used: list[Use]) -> Draft:
    lake = store.lake
    remarks: list[str] = []
    batches = _merge_in_slices(store, table, day, used, remarks)
    first = next(batches)
    if sum(use.part.rows for use in used) < _ROWS_PER_SLICE:
        new = drafts.draft(table, first, _stamp(used), day, "".join(remarks), names=True)
        return drafts.written_if_large(new, lake.scratch)
    label = Label(_stamp(used), "", 0, day, columns=tuple(first.columns))
    return drafts.draft_in_batches(table, chain([first], batches), label, remarks, lake.scratch)


def _merge_in_slices(
    store: PartStore, table: Table, day: date, used: list[Use], remarks: list[str]
) -> Iterator[pl.DataFrame]:
    """Yield a day's merged rows in slices of time, and add its disagreements to `remarks`.

    Every slice has all of the day's columns.
    """
    small = [use.name for use in used if use.part.rows < drafts.SMALL_ROWS]
    in_memory = dict(zip(small, store.read(small), strict=True))
    scans = {
        use: use.settled(
            in_memory[use.name].lazy() if use.name in in_memory else store.scan(use.name)
        )
        for use in used
    }
    schemas = {tuple(scan.collect_schema().items()) for scan in scans.values()}
    blank = table.conform(pl.concat((pl.DataFrame(schema=s) for s in schemas), how="diagonal"))
    slices = 1 + sum(use.part.rows for use in used) // _ROWS_PER_SLICE
    start, end = day_bounds(day)
    for low, high in pairwise(start + (end - start) * n / slices for n in range(slices + 1)):
        near = [use for use in used if use.zones or (use.span[0] < high and use.span[1] >= low)]
        within = pl.col("time").is_between(low, high, "left")
        frames = [scans[use].filter(within).collect() for use in near]
        merged = merge_readings(table, [blank, *frames])
        if table in COMPARED and len(merged) < sum(map(len, frames)):
            readings = [without_summaries(rows) for rows in frames]
            remarks.append(disagreements(readings, [use.name for use in near], table.key))
        yield checked(table, merged, keys_are_merged=True)
