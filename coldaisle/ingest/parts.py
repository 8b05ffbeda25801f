"""The storage of parts. Equal parts are stored once, and small ones share a file."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from itertools import groupby, product
from pathlib import Path
from typing import NamedTuple, cast

import polars as pl

from coldaisle.core.days import DAY, midnight
from coldaisle.core.tables import (
    BAD_READINGS,
    JOBS,
    KEPT_BY_ENDS,
    REJECTS,
    ROOM_READINGS,
    SENSOR_THRESHOLDS,
    TABLES,
    Table,
)
from coldaisle.core.tables.job_times import JOB_DAY, JOB_TIME, UNDATED
from coldaisle.core.tables.rules import checked
from coldaisle.lake import drafts
from coldaisle.lake.drafts import Draft, draft, write_together, written_if_large
from coldaisle.lake.fingerprint import fingerprint
from coldaisle.lake.parquet import Slice, footer_of, read_slices, scan_slice
from coldaisle.lake.store import Lake
from coldaisle.readers.context import ParseContext, Rows
from coldaisle.readers.sensors.repeats import report_collisions

from .manifest import Load, Manifest, Part
from .merge import merge_readings, merge_thresholds, needs_no_merging

# An input's rows are written out once this many bytes of them are waiting, to limit memory use.
_BUFFER_BYTES = 400 * 2**20
# Small parts wait until they have this many rows between them.
_ROWS_PER_SHARED_FILE = 2**18
# A corrected file may have fewer rows of these tables, so they say nothing about what it holds.
_UNCOUNTED = (REJECTS, BAD_READINGS, *KEPT_BY_ENDS)


class NewPart(NamedTuple):
    """A part that is not yet stored. Its name is its draft's digest."""

    part: Part
    draft: Draft


def draft_parts(
    lake: Lake, batches: Iterable[Rows], load: Load, context: ParseContext | None = None
) -> list[NewPart]:
    """Split an input's rows into parts, and record in `load` what they hold.

    `context` is told of rows that collide.
    """
    parts: list[NewPart] = []
    values: Counter[str] = Counter()
    times: list[datetime] = []
    openings: list[tuple[datetime, str]] = []
    for table, rows in _gathered(batches):
        if table is SENSOR_THRESHOLDS and "time" in rows:
            # A file may hold nothing else, and its last time decides whether its thresholds win.
            times.append(rows["time"].sort()[-1])
        kept = 0
        for day, of_day in split_by_day(table, rows):
            kept += len(of_day)
            parts.append(new := draft_part(lake, table, of_day, day))
            if table in _UNCOUNTED:
                continue
            values += _count_values(table, of_day)
            if first := new.part.first:
                ends = of_day["end_time"].sort()[-1:] if table is JOBS else ()
                times += filter(None, (new.part.last, *ends))
                if not openings or first <= min(openings)[0]:
                    openings.append((first, _opening(table, of_day, first)))
        if context and kept < len(rows):
            report_collisions(table, rows, context)
    load.parts = tuple(dict.fromkeys(new.draft.label.digest for new in parts))
    load.first, load.opening = min(openings, default=(None, ""))
    load.last = max(times, default=None)
    load.values = dict(values)
    return parts


def draft_part(lake: Lake, table: Table, rows: pl.DataFrame, day: date | None) -> NewPart:
    """Prepare one part from rows that have the table's columns."""
    part = Part(table=table.name, rows=len(rows))
    if table.daily:
        times = rows.select(_known_time_of(table)).to_series() if table is JOBS else rows["time"]
        part.first, part.last = cast("tuple[datetime, datetime]", (times.min(), times.max()))
    return NewPart(part, written_if_large(draft(table, rows, "", day, names=True), lake.scratch))


def _gathered(batches: Iterable[Rows]) -> Iterator[Rows]:
    """Join each table's batches, as many at a time as fit in memory."""
    buffer: dict[Table, list[pl.DataFrame]] = defaultdict(list)
    size = 0.0

    def flush() -> Iterator[Rows]:
        while buffer:
            table, frames = buffer.popitem()
            yield table, pl.concat(frames, how="diagonal_relaxed")

    for table, rows in batches:
        if len(rows):
            buffer[table].append(rows)
            size += rows.estimated_size()
        if size > _BUFFER_BYTES:
            yield from flush()
            size = 0
    yield from flush()


def split_by_day(table: Table, rows: pl.DataFrame) -> Iterator[tuple[date | None, pl.DataFrame]]:
    """Yield a table's rows of each day, with the table's columns. Readings are merged by key."""
    if table is SENSOR_THRESHOLDS and "time" in rows:
        # Without their times, the thresholds that each snapshot repeats make the same part.
        rows = pl.concat([table.empty(), rows], how="diagonal_relaxed")
        newest_first = rows.sort("time", "warning_c", "critical_c", descending=[True, False, False])
        rows = merge_thresholds([newest_first])
    if not table.daily:
        yield None, table.conform(rows)
        return
    is_merged = table is JOBS or needs_no_merging(table, rows)
    if is_merged:
        rows = table.conform(rows) if table is JOBS else _as_stored(table, rows)
    day = rows.select(JOB_DAY if table is JOBS else DAY)["day"]
    groups = (
        {(day[0],): rows}
        if day.min() == day.max()
        else rows.with_columns(day).partition_by("day", as_dict=True, include_key=False)
    )
    for (key,), of_day in groups.items():
        yield key, of_day if is_merged else _as_stored(table, merge_readings(table, [of_day]))


def _as_stored(table: Table, merged: pl.DataFrame) -> pl.DataFrame:
    """Check merged readings, because a day's only part is published as it is."""
    return checked(table, table.conform(merged), keys_are_merged=True)


def _opening(table: Table, rows: pl.DataFrame, first: datetime) -> str:
    """Return the first in order of the nodes, sensors or jobs that have a row at a time."""
    name = pl.concat_str([c for c in table.key if c not in ("time", "attempt")], ignore_nulls=True)
    return str(rows.select(name.filter(_known_time_of(table) == first).min()).item())


def time_of(table: Table) -> pl.Expr:
    """Return the time by which a daily table's rows are stored. A job may have none."""
    return JOB_TIME if table is JOBS else pl.col("time")


def _known_time_of(table: Table) -> pl.Expr:
    return time_of(table).fill_null(midnight(UNDATED))


def _count_values(table: Table, rows: pl.DataFrame) -> Counter[str]:
    """Count the values in each column. In `room_readings`, each measure counts as a column."""
    if table is ROOM_READINGS:
        return Counter(dict(rows["measure"].value_counts().sort("measure").rows()))
    return Counter(
        {f"{table.name}.{c.name}": len(rows) - c.null_count() for c in rows.get_columns()}
    )


@dataclass
class PartStore:
    """The parts of a lake, as its manifest lists them.

    Rows that have expired are stored again only if their part is among the `wanted` ones.
    """

    lake: Lake
    manifest: Manifest
    wanted: Collection[str] = ()
    _waiting: dict[str, Draft] = field(init=False, default_factory=dict)
    _waiting_rows: int = field(init=False, default=0)

    def find(self, name: str) -> Slice | None:
        """Return the slice that holds a part, or None if the part has expired or is lost."""
        if name in self._waiting:
            self.flush()
        part = self.manifest.parts.get(name)
        if not (part and part.file):
            return None
        return footer_of(f"{self.lake.parts}/{part.file}").by_digest.get(part.inside or name)

    def read(self, names: Sequence[str]) -> list[pl.DataFrame]:
        """Read parts that `find` can find."""
        frames = read_slices([stored for name in names if (stored := self.find(name))])
        parts = (self.manifest.parts[name] for name in names)
        return [
            rows.filter(_in_span(part)) if part.inside else rows
            for part, rows in zip(parts, frames, strict=True)
        ]

    def put(self, new_parts: Iterable[NewPart]) -> None:
        """Store the parts that are not stored yet. Small ones wait in memory until `flush`."""
        for part, new in new_parts:
            name, known = new.label.digest, self.manifest.parts.get(new.label.digest)
            has_expired = known and not known.file and name not in self.wanted
            if name in self._waiting or has_expired or self.find(name):
                if isinstance(new.content, Path):
                    new.content.unlink()
                continue
            self.manifest.parts[name] = part
            if isinstance(new.content, Path):
                self._write([new])
            else:
                self._waiting[name] = new
                self._waiting_rows += part.rows
        if self._waiting_rows > _ROWS_PER_SHARED_FILE:
            self.flush()

    def flush(self) -> None:
        """Write the waiting parts, in one file for each table and month."""

        def place(new: Draft) -> tuple[str, str]:
            return self.manifest.parts[new.label.digest].table, str(new.label.day)

        waiting = sorted(self._waiting.values(), key=place)
        self._waiting, self._waiting_rows = {}, 0
        for _, together in groupby(waiting, lambda new: (place(new)[0], place(new)[1][:7])):
            self._write(list(together))

    def save(self) -> None:
        """Write the waiting parts, and then the manifest."""
        self.flush()
        self.manifest.save(self.lake)

    def share_overlaps(self, old: Load, new: Load) -> None:
        """Let a part of one load that is a stretch of a part of the other use that part's rows.

        The first and last day of a rolling export are such stretches.
        """
        sides = [defaultdict[tuple[str, date | None], list[str]](list) for _ in range(2)]
        for side, load in zip(sides, (old, new), strict=True):
            for name, part in self.manifest.parts_of(load).items():
                if part.day and part.table != JOBS.name:
                    side[part.table, part.day].append(name)
        for pair in (pair for key in sides[0] for pair in product(sides[0][key], sides[1][key])):
            small, large = sorted(pair, key=lambda name: self.manifest.parts[name].rows)
            inner, outer = self.manifest.parts[small], self.manifest.parts[large]
            if inner.rows < outer.rows and self.find(large):
                stretch = self.read([large])[0].filter(_in_span(inner))
                if draft(TABLES[inner.table], stretch, "", inner.day).label.digest == small:
                    self._waiting.pop(small, None)
                    inner.file, inner.inside = outer.file, outer.inside or large

    def tidy(self) -> None:
        """Save the manifest without the parts that nothing names, and delete unused files.

        A shared file that is only partly used is written again without the rest.
        """
        self.flush()
        manifest, parts = self.manifest, self.manifest.parts
        kept = (steps for versions in manifest.closed.values() for steps in versions)
        named = {name for load in manifest.loads.values() for name in load.parts}
        named.update(name for steps in kept for name in (steps.steps, steps.tail))
        manifest.parts = parts = {name: part for name, part in parts.items() if name in named}
        by_file: dict[str, dict[str, Part]] = defaultdict(dict)
        for name, part in parts.items():
            by_file[part.file][name] = part
        for file, held in by_file.items():
            slices = footer_of(f"{self.lake.parts}/{file}").slices if file else ()
            used = {part.inside or name for name, part in held.items()}
            if 0 < len(staying := [s for s in slices if s.label.digest in used]) < len(slices):
                table = TABLES[next(iter(held.values())).table]
                copies = drafts.drafts_of(staying, table, self.lake.scratch)
                smaller = self._write_file(copies)
                for part in held.values():
                    part.file = smaller
        manifest.save(self.lake)
        listed = {part.file for part in parts.values()}
        listed.update(
            load.pack.path(self.lake).name for load in manifest.loads.values() if load.pack
        )
        for path in self.lake.parts.glob("*.parquet"):
            if path.name not in listed:
                path.unlink()

    def scan(self, name: str) -> pl.LazyFrame:
        """Scan a part that `find` can find."""
        stored, part = self.find(name), self.manifest.parts[name]
        assert stored
        return scan_slice(stored).filter(_in_span(part)) if part.inside else scan_slice(stored)

    def _write(self, together: list[Draft]) -> None:
        file = self._write_file(together)
        for new in together:
            self.manifest.parts[new.label.digest].file = file

    def _write_file(self, together: list[Draft]) -> str:
        """Write drafts to one file, which is named after them, and return that name."""
        file = f"{fingerprint([new.label.digest for new in together])}.parquet"
        self.lake.parts.mkdir(exist_ok=True)
        write_together(together, self.lake.scratch).replace(self.lake.parts / file)
        return file


def _in_span(part: Part) -> pl.Expr:
    return pl.col("time").is_between(part.first, part.last)
