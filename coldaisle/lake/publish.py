"""Publishing the input tables: each is a pure merge of the parts that the settings admit."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial

import polars as pl

from coldaisle.readers.reading import Problem
from coldaisle.settings import Settings, Source
from coldaisle.tables import INVENTORY, JOBS, REJECTS, SWEEPS, Table

from .discovery import excluded
from .fingerprint import fingerprint
from .manifest import Entry, Manifest, Part
from .merge import merge_inventory, merge_jobs, merge_readings, merge_sweeps
from .store import Lake, scan_file

_VERSION = 1
_MERGES: dict[Table, Callable[[Sequence[pl.DataFrame]], pl.DataFrame]] = {
    INVENTORY: merge_inventory,
    JOBS: merge_jobs,
    SWEEPS: merge_sweeps,
    REJECTS: lambda frames: pl.concat(frames).unique(),
}


@dataclass(frozen=True)
class _Piece:
    part: Part
    clock_offset: timedelta


def admitted(manifest: Manifest, settings: Settings) -> Iterator[tuple[Source, Entry]]:
    """The entries in order of precedence: by source, then path, then newest version first."""
    for source in settings.sources:
        entries = [e for e in reversed(manifest.entries) if e.source == source.name]
        for entry in sorted(entries, key=lambda entry: entry.path):
            if not excluded(source, entry.location):
                yield source, entry


def problems(lake: Lake, settings: Settings) -> list[Problem]:
    """What went wrong with the inputs as they are now."""
    manifest = Manifest.load(lake)
    return manifest.problems + [
        problem.model_copy(update={"subject": entry.location + problem.subject})
        for _, entry in admitted(manifest, settings)
        if entry.current
        for problem in entry.problems
    ]


def publish_table(lake: Lake, settings: Settings, table: Table) -> bool:
    """Returns whether the table was stale."""
    parts = [
        (entry.location if table is REJECTS else "", part)
        for _, entry in admitted(Manifest.load(lake), settings)
        for part in entry.parts
        if part.table == table.name
    ]
    stamp = fingerprint(_VERSION, list(table.schema), [(at, part.name) for at, part in parts])
    if lake.fingerprint(table) == stamp:
        return False
    frames = [table.conform(scan_file(part.path(lake)).collect()) for _, part in parts]
    if table is REJECTS:
        frames = [
            frame.with_columns(source=pl.lit(location) + pl.col("source"))
            for (location, _), frame in zip(parts, frames, strict=True)
        ]
    lake.write(table, _MERGES[table]([table.empty(), *frames]), stamp)
    return True


def publish_days(
    lake: Lake, settings: Settings, table: Table, executor: Executor, redo: Callable[[date], bool]
) -> int:
    """Returns the number of days that were stale."""
    pieces: dict[date, dict[_Piece, None]] = defaultdict(dict)
    for source, entry in admitted(Manifest.load(lake), settings):
        offset = timedelta(seconds=source.clock_offset_s)
        for part in entry.parts:
            if part.table == table.name and part.first and part.last:
                for edge in (part.first, part.last):
                    pieces[(edge - offset).date()][_Piece(part, offset)] = None
    stale = [
        (day, list(of_day))
        for day, of_day in pieces.items()
        if redo(day) or lake.fingerprint(table, day) != _stamp(list(of_day))
    ]
    list(executor.map(partial(_publish_day, lake, table), stale))
    lake.keep_only(table, pieces)
    return len(stale)


def _as_is(pieces: list[_Piece]) -> bool:
    return len(pieces) == 1 and not pieces[0].clock_offset


def _stamp(pieces: list[_Piece]) -> str:
    if _as_is(pieces):
        return pieces[0].part.name
    return fingerprint(_VERSION, [(piece.part.name, piece.clock_offset) for piece in pieces])


def _publish_day(lake: Lake, table: Table, task: tuple[date, list[_Piece]]) -> None:
    day, pieces = task
    if _as_is(pieces):
        lake.link(pieces[0].part.path(lake), table, day)
        return
    frames = pl.collect_all(
        scan_file(piece.part.path(lake))
        .with_columns(pl.col("time") - piece.clock_offset)
        .filter(pl.col("time").dt.date() == day)
        for piece in pieces
    )
    rows = table.conform(merge_readings(table, frames))
    lake.write_file(lake.path(table, day), rows, _stamp(pieces))
