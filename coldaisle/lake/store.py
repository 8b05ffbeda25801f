"""The store of published tables: plain Parquet files, each with its fingerprint in its footer."""

import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import TypeVar

import polars as pl

from coldaisle.core.atomic import atomic_replace, file_lock, is_locked, sync, write_text
from coldaisle.core.errors import UsageError
from coldaisle.core.settings import refuse_newer_format
from coldaisle.core.tables import NODE_STEPS, TABLES, Table
from coldaisle.core.tables.rules import checked

from . import parquet
from .fingerprint import fingerprint
from .parquet import footer_of, node_names_in, scan_file, scan_files, stat_version

_T = TypeVar("_T")
FORMAT_VERSION = 1
_FILE = "data.parquet"
# Hive's name for a null partition. It holds a zero-row file while a daily table has no days,
# because most tools refuse a glob that matches nothing.
_NO_DAY = "day=__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Lake:
    """The folder that holds a site's tables.

    A table is one file, or one file per UTC day if it is daily. Every write replaces a file
    atomically. A `stamp` argument is the fingerprint to store with the file.
    """

    root: Path

    @property
    def scratch(self) -> Path:
        """Return the folder for temporary files, which `writing` empties when it starts."""
        return self.root / "_scratch"

    def check_version(self) -> None:
        """Raise `UsageError` if the lake's format version is unreadable or too new."""
        path = self.root / "format_version"
        if path.exists():
            text = path.read_text().strip()
            if not text.isdecimal():
                raise UsageError(f"{path} should hold a number. Restore it from a backup.")
            refuse_newer_format(int(text), FORMAT_VERSION, path)

    @contextmanager
    def writing(self, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Hold the lake's write lock for the block, and create any missing table as empty.

        If another writer holds the lock, call `on_wait` and then wait.
        """
        with file_lock(self.root / "_lock", on_wait):
            self.check_version()
            shutil.rmtree(self.scratch, ignore_errors=True)
            write_text(self.root / "format_version", f"{FORMAT_VERSION}\n")
            self.create_missing_tables()
            yield

    def is_being_written(self) -> bool:
        """Return whether some process holds the lake's write lock."""
        return is_locked(self.root / "_lock")

    def create_missing_tables(self) -> None:
        """Write each table that has no file as an empty one, so that queries can name it."""
        for table in TABLES.values():
            if not self.files(table):
                self.write(table, table.empty(), "")

    def read_consistently(self, tables: Collection[Table], read: Callable[[], _T]) -> _T:
        """Return the result of `read`, calling it again if a file of `tables` changed meanwhile.

        Readers take no lock and open a file more than once. Without the retry, they could combine a
        file's old footer with its new rows.
        """
        while True:
            before = {file: stat_version(file) for table in tables for file in self.files(table)}
            try:
                result = read()
            except Exception:
                if _unchanged(before):
                    raise
            else:
                if _unchanged(before):
                    return result

    def path(self, table: Table, day: date | None = None) -> Path:
        """Return the path of a table's file, or of one day's file.

        For a daily table without a `day`, this is the empty placeholder file.
        """
        folder = self.root / table.name
        if table.daily:
            folder /= f"day={day}" if day else _NO_DAY
        return folder / _FILE

    def days(self, table: Table) -> list[date]:
        """Return the days that a daily table has files for, in order."""
        names = (file.rsplit("/", 2)[1] for file in self.files(table))
        return [date.fromisoformat(name[4:]) for name in names if table.daily and name != _NO_DAY]

    def files(self, table: Table) -> list[str]:
        """Return the paths of the table's existing files, in order of day.

        The paths are strings for speed, because a run lists years of days many times.
        """
        folder = self.root / table.name
        places = [f"{folder}/"]
        if table.daily and folder.exists():
            places = [f"{folder}/{name}/" for name in sorted(os.listdir(folder))]  # noqa: PTH208
        return [place + _FILE for place in places if os.access(place + _FILE, os.F_OK)]

    def fingerprint(self, table: Table, day: date | None = None) -> str | None:
        """Return the fingerprint of a table's file, or None if it is missing or damaged."""
        return footer_of(str(self.path(table, day))).stamp

    def version(self, table: Table, day: date | None = None) -> str:
        """Return a hash of what a table, or one of its days, holds now.

        Whatever is made from the table puts this in its own fingerprint. Unlike the table's
        fingerprint, it also changes when a day is worked out again with another result.
        """
        files = [str(self.path(table, day))] if day else self.files(table)
        footers = [footer_of(file) for file in files]
        return fingerprint([(f.stamp, f.checksum) for f in footers], day or self.days(table))

    def count(self, table: Table, day: date | None = None) -> int:
        """Return the number of rows in a table or in one of its days, from the footers alone."""
        files = [str(self.path(table, day))] if day else self.files(table)
        return sum(footer_of(file).rows for file in files)

    def nodes(self, table: Table) -> list[str]:
        """Return the sorted node names of a table of readings or steps, from the footers alone."""
        return sorted(set[str]().union(*{footer_of(file).nodes for file in self.files(table)}))

    def scan(self, table: Table, days: Iterable[date] | None = None) -> pl.LazyFrame:
        """Scan the table's declared columns. If `days` is given, scan only those days."""
        if days is None:
            files = self.files(table)
        else:
            files = [str(path) for day in days if (path := self.path(table, day)).exists()]
        return scan_files(files, table)

    def read(self, table: Table, days: Iterable[date] | None = None) -> pl.DataFrame:
        """Read the table's declared columns. If `days` is given, read only those days."""
        return self.scan(table, days).collect()

    def scan_day(self, table: Table, day: date) -> pl.LazyFrame:
        """Scan one day of a table, including member columns such as `cpu1_c`.

        `scan` leaves the member columns out, because they differ from day to day.
        """
        path = self.path(table, day)
        return scan_file(path) if path.exists() else table.empty().lazy()

    def read_day(self, table: Table, day: date) -> pl.DataFrame:
        """Read `scan_day`. A column that an earlier release did not store is null."""
        return table.conform(self.scan_day(table, day).collect())

    def write(self, table: Table, rows: pl.DataFrame, stamp: str, day: date | None = None) -> None:
        """Replace a table, or one of its days, with `rows` in the table's schema and key order.

        Raise `BrokenRulesError`, and keep the old file, if the rows break the table's declaration.
        """
        rows = checked(table, rows)
        if not rows.is_sorted(table.key):
            rows = rows.sort(table.key)
        nodes = node_names_in(rows) if table.name == NODE_STEPS.name else ()
        self.write_file(self.path(table, day), rows, stamp, nodes)

    def write_file(
        self,
        path: Path,
        rows: pl.DataFrame,
        stamp: str,
        nodes: Iterable[str] = (),
        compression: parquet.Compression = "snappy",
    ) -> None:
        """Replace the Parquet file at `path` with `rows` exactly as they are."""
        with atomic_replace(path, self.scratch) as temporary:
            parquet.write(temporary, rows, stamp, nodes, compression)

    def write_batches(self, path: Path, batches: Iterable[pl.DataFrame], stamp: str) -> None:
        """Replace the Parquet file at `path` with the batches, writing one at a time."""
        with atomic_replace(path, self.scratch) as temporary:
            parquet.write_batches(temporary, batches, stamp)

    def link(self, source: Path, table: Table, day: date) -> None:
        """Publish the file `source` as one day of a table, by a hard link or else by a copy."""
        with atomic_replace(self.path(table, day), self.scratch) as temporary:
            try:
                temporary.hardlink_to(source)
            except OSError:
                shutil.copyfile(source, temporary)

    def sync(self, table: Table) -> None:
        """Flush a daily table's folders to disk, so that its file names survive a power cut.

        The content of the files was already flushed when they were written.
        """
        for folder in (
            *(self.path(table, day).parent for day in self.days(table)),
            self.root / table.name,
        ):
            sync(folder)

    def keep_only(self, table: Table, days: Iterable[date]) -> None:
        """Delete every day of a daily table that is not in `days`.

        The table has its empty placeholder file afterwards only if `days` is empty.
        """
        keep = set(days)
        extra = [self.path(table, day) for day in self.days(table) if day not in keep]
        placeholder = self.path(table)
        if keep and placeholder.exists():
            extra.append(placeholder)
        elif not keep and not placeholder.exists():
            self.write(table, table.empty(), "")
        for path in extra:
            path.unlink()
            with suppress(OSError):
                path.parent.rmdir()


def _unchanged(versions: Mapping[str, tuple[int, ...]]) -> bool:
    """Return whether every file still has the version that was recorded for it."""
    return all(stat_version(file) == version for file, version in versions.items())
