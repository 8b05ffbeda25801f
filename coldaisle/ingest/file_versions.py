"""The rules for stored rows whose file changes, moves or is deleted.

Rows outlive their file. They are dropped only when a newer version corrects them, or when another
file holds them too. The exceptions are rejects, and the tables whose files people edit in place.
"""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date

import polars as pl

from coldaisle.core.tables import INVENTORY, JOBS, REJECTS, SENSOR_THRESHOLDS, SWEEPS, TABLES
from coldaisle.lake.parquet import scan_file
from coldaisle.lake.store import Lake

from .manifest import Entry, Part
from .replaced import apply_corrections, drop_old_inventories, parts_without
from .thresholds import threshold_parts_in_use

# The versions of each input, oldest first, by source and path.
Versions = dict[tuple[str, str], list[Entry]]

# People edit the files of these tables in place, so a row that they delete must leave the table.
_EDITED_IN_PLACE = {INVENTORY.name, SWEEPS.name}


def add_version(lake: Lake, versions: list[Entry], new: Entry, *, grew: bool) -> None:
    """Make `new` the current version of its input, by changing the list `versions` in place.

    `grew` says that the input begins with the whole of its last version, which `new` then replaces.
    Any other version stays until `settle` has compared it with `new`.
    """

    was_understood = all(problem.kind == "listed_twice" for problem in new.problems)

    def is_needed(old: Entry, part: Part) -> bool:
        if part.table == REJECTS.name or (part.table in _EDITED_IN_PLACE and was_understood):
            return old.forgotten
        # A live source can lose old data, so a page that is pulled again corrects nothing.
        return new.is_file or not (old.current and _covers(lake, _by_table_and_day([new]), part))

    forgotten = new.forgotten or any(old.forgotten for old in versions if old.current and grew)
    kept = [
        _keep_parts(old, (part for part in old.parts if is_needed(old, part)))
        for old in versions
        if not (old.current and grew)
    ]
    retired = (old.changed(current=False, unsettled=False) for old in kept if old)
    versions[:] = [*retired, new.changed(forgotten=forgotten, unsettled=new.is_file)]


def settle(lake: Lake, versions: Versions) -> None:
    """Drop the stored rows that newly read files correct or repeat. `versions` is changed in place.

    The new entries are marked as unsettled until this is done, so the next run can finish the work
    of one that was interrupted.
    """
    for source in {source for source, _ in versions}:
        of_source = [entries for (name, _), entries in versions.items() if name == source]
        _follow_corrections(lake, of_source)
        _drop_repeated(lake, of_source)
        drop_old_inventories(lake, of_source)
    for entries in versions.values():
        entries[:] = [e.changed(unsettled=False) if e.unsettled else e for e in entries]


def _follow_corrections(lake: Lake, of_source: list[list[Entry]]) -> None:
    """Drop the rows that corrected files replace, also from overlapping files that are gone."""
    for entries in of_source:
        if len(entries) < 2 or not entries[-1].unsettled or entries[-1].forgotten:
            continue
        (*older, new), removed = apply_corrections(lake, entries)
        entries[:] = [*(old for old in older if _keep_parts(old, old.parts)), new]
        for others in (others for others in of_source if removed and others is not entries):
            remainders = (
                old
                if old.is_present or old.forgotten
                else _keep_parts(old, parts_without(lake, old, removed))
                for old in others
            )
            others[:] = filter(None, remainders)


def _drop_repeated(lake: Lake, of_source: list[list[Entry]]) -> None:
    """Drop the readings of files that no longer exist, where newly read files hold them too.

    Such a version is also dropped once it holds only thresholds that newer snapshots have replaced.
    """
    wanted = [entry for entries in of_source for entry in entries if not entry.forgotten]
    if not (arrived := [entry for entry in wanted if entry.unsettled and entry.is_present]):
        return
    newer = _by_table_and_day(arrived)
    in_use = threshold_parts_in_use(lake, (part for entry in wanted for part in entry.parts))

    def remainder(entry: Entry) -> Entry | None:
        # A pack without parts may still hold the copies of files that are excluded.
        if entry.is_present or entry.forgotten or (entry.pack and not entry.parts):
            return entry
        parts = [p for p in entry.parts if not (p.day and _covers(lake, newer, p))]
        tables = {part.table for part in parts} - {REJECTS.name}
        only_old_thresholds = tables == {SENSOR_THRESHOLDS.name} and in_use.isdisjoint(parts)
        return _keep_parts(entry, [] if only_old_thresholds else parts)

    for entries in of_source:
        entries[:] = filter(None, map(remainder, entries))


def _keep_parts(entry: Entry, parts: Iterable[Part]) -> Entry | None:
    """Return the entry with only the given parts, or None if nothing stored would come from it."""
    kept = tuple(parts)
    if all(part.table == REJECTS.name for part in kept) and not entry.expired:
        return None
    # An entry with parts missing is not current. If the file comes back, it must be read again.
    return entry if kept == entry.parts else entry.changed(parts=kept, current=False)


def _by_table_and_day(entries: Iterable[Entry]) -> dict[tuple[str, date | None], list[Part]]:
    parts = defaultdict(list)
    for entry in entries:
        for part in entry.parts:
            parts[part.table, part.day].append(part)
    return dict(parts)


def _covers(lake: Lake, newer: dict[tuple[str, date | None], list[Part]], old: Part) -> bool:
    """Return whether the newer parts have every row of `old`, with a value wherever it has one."""
    newer_parts = [p for p in newer.get((old.table, old.day), []) if p.path(lake).exists()]
    if not newer_parts or not old.path(lake).exists():
        return False
    key = (
        ("job_id", "submit_time", "start_time") if old.table == JOBS.name else TABLES[old.table].key
    )
    before = scan_file(old.path(lake))
    after = pl.concat((scan_file(part.path(lake)) for part in newer_parts), how="diagonal_relaxed")
    if not set(before.collect_schema()) <= set(after.collect_schema()):
        return False
    values = [name for name in before.collect_schema() if name not in key]
    lost = before.join(
        after.select(*key, pl.col(values).is_not_null(), found=True), key, "left", nulls_equal=True
    ).filter(
        pl.any_horizontal(
            pl.col("found").is_null(),
            *(pl.col(name).is_not_null() & ~pl.col(f"{name}_right") for name in values),
        )
    )
    return lost.head(1).collect().is_empty()
