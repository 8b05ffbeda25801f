"""The published tables: plain Parquet, each file carrying its fingerprint in its footer."""

import json
import os
import shutil
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import polars as pl

from coldaisle.errors import UsageError
from coldaisle.settings import refuse_newer
from coldaisle.tables import NODE_STEPS, TABLES, Table

from .atomic import locked, replacing, sync, write_text
from .fingerprint import fingerprint

_T = TypeVar("_T")
FORMAT_VERSION = 1
_FILE = "data.parquet"
_STAMP, _ROWS, _NODES = "coldaisle.fingerprint", "coldaisle.rows", "coldaisle.nodes"
# Hive's name for a null partition. It holds a zero-row file while a daily table has no days,
# because most tools refuse a glob that matches nothing.
_NO_DAY = "day=__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Lake:
    root: Path

    @property
    def scratch(self) -> Path:
        return self.root / "_scratch"

    def check_version(self) -> None:
        path = self.root / "format_version"
        if path.exists():
            text = path.read_text().strip()
            if not text.isdecimal():
                raise UsageError(f"{path} should hold a number. Restore it from a backup.")
            refuse_newer(int(text), FORMAT_VERSION, path)

    @contextmanager
    def writing(self, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Become the lake's only writer, and make sure that every table exists."""
        with locked(self.root / "_lock", on_wait):
            self.check_version()
            shutil.rmtree(self.scratch, ignore_errors=True)
            write_text(self.root / "format_version", f"{FORMAT_VERSION}\n")
            for table in TABLES.values():
                if not self.files(table):
                    self.write(table, table.empty(), "")
            yield

    def steadily(self, tables: Collection[Table], read: Callable[[], _T]) -> _T:
        """Read those tables with no lock, and again if a run replaced one of their files meanwhile.

        Readers open a file more than once, so they could pair its old footer with its new rows.
        """
        while True:
            before = {file: _version(file) for table in tables for file in self.files(table)}
            try:
                result = read()
            except Exception:
                if _unchanged(before):
                    raise
            else:
                if _unchanged(before):
                    return result

    def path(self, table: Table, day: date | None = None) -> Path:
        folder = self.root / table.name
        if table.daily:
            folder /= f"day={day}" if day else _NO_DAY
        return folder / _FILE

    def days(self, table: Table) -> list[date]:
        names = (file.rsplit("/", 2)[1] for file in self.files(table))
        return [date.fromisoformat(name[4:]) for name in names if table.daily and name != _NO_DAY]

    def files(self, table: Table) -> list[str]:
        """In order of day. As strings, since years of days are listed many times a run."""
        folder = self.root / table.name
        places = [f"{folder}/"]
        if table.daily and folder.exists():
            places = [f"{folder}/{name}/" for name in sorted(os.listdir(folder))]  # noqa: PTH208
        return [place + _FILE for place in places if os.access(place + _FILE, os.F_OK)]

    def fingerprint(self, table: Table, day: date | None = None) -> str | None:
        """That of one file, or of a whole daily table; None if the file is absent or damaged."""
        if table.daily and day is None:
            return fingerprint(
                [_footer(file).get(_STAMP) for file in self.files(table)], self.days(table)
            )
        return _footer(str(self.path(table, day))).get(_STAMP)

    def count(self, table: Table, day: date | None = None) -> int:
        files = [str(self.path(table, day))] if day else self.files(table)
        return sum(int(_footer(file).get(_ROWS, 0)) for file in files)

    def nodes(self, table: Table) -> list[str]:
        """Every node of a table of readings, without reading its rows."""
        return sorted(set[str]().union(*{nodes_in(Path(file)) for file in self.files(table)}))

    def scan(self, table: Table, days: Iterable[date] | None = None) -> pl.LazyFrame:
        """The declared columns, of the given days only if any are named."""
        if days is None:
            files = self.files(table)
        else:
            files = [str(path) for day in days if (path := self.path(table, day)).exists()]
        if not files:
            return table.empty().lazy()
        return pl.scan_parquet(
            files,
            schema=table.schema,
            glob=False,
            hive_partitioning=False,
            missing_columns="insert",
            extra_columns="ignore",
        )

    def read(self, table: Table, days: Iterable[date] | None = None) -> pl.DataFrame:
        return self.scan(table, days).collect()

    def scan_day(self, table: Table, day: date) -> pl.LazyFrame:
        """One day with its member columns, which differ from day to day."""
        path = self.path(table, day)
        return scan_file(path) if path.exists() else table.empty().lazy()

    def write(self, table: Table, rows: pl.DataFrame, stamp: str, day: date | None = None) -> None:
        rows = table.conform(rows)
        if not rows.is_sorted(table.key):
            rows = rows.sort(table.key)
        nodes = named_nodes(rows) if table.name == NODE_STEPS.name else ()
        self.write_file(self.path(table, day), rows, stamp, nodes)

    def write_file(
        self, path: Path, rows: pl.DataFrame, stamp: str, nodes: Iterable[str] = ()
    ) -> None:
        footer = {_STAMP: stamp, _ROWS: str(len(rows)), _NODES: json.dumps(sorted(nodes))}
        # Snappy files are larger than zstd's, but take half the time to write and to read.
        with replacing(path, self.scratch) as temporary:
            rows.write_parquet(
                temporary, compression="snappy", row_group_size=2**17, metadata=footer
            )

    def link(self, source: Path, table: Table, day: date) -> None:
        """Publish a file as it is, without a second copy where the file system allows."""
        with replacing(self.path(table, day), self.scratch) as temporary:
            try:
                temporary.hardlink_to(source)
            except OSError:
                shutil.copyfile(source, temporary)

    def sync(self, table: Table) -> None:
        """Make the names of a daily table's files outlast a power cut, as their content does."""
        for folder in (
            *(self.path(table, day).parent for day in self.days(table)),
            self.root / table.name,
        ):
            sync(folder)

    def keep_only(self, table: Table, days: Iterable[date]) -> None:
        """Remove every other day of a daily table."""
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


def scan_file(path: Path) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)


def named_nodes(rows: pl.DataFrame) -> list[str]:
    """Kept in the footer, so that names can be matched across sources without reading any rows."""
    if "nodes" in rows:
        return rows["nodes"].explode().drop_nulls().unique().to_list()
    return rows["node"].unique().to_list() if "node" in rows else []


def nodes_in(path: Path) -> frozenset[str]:
    """The nodes that the file was written with, without reading its rows."""
    return _names(_footer(str(path)).get(_NODES, "[]"))


@lru_cache(maxsize=2**10)
def _names(listed: str) -> frozenset[str]:
    return frozenset(json.loads(listed))


def _version(file: str) -> tuple[int, ...]:
    """Differs whenever the file is replaced or changed."""
    try:
        stat = os.stat(file)  # noqa: PTH116
    except FileNotFoundError:
        return ()
    return stat.st_ino, stat.st_ctime_ns, stat.st_size


def _unchanged(versions: Mapping[str, tuple[int, ...]]) -> bool:
    return all(_version(file) == version for file, version in versions.items())


def _footer(file: str) -> Mapping[str, str]:
    try:
        return _read_footer(file, *_version(file))
    except (FileNotFoundError, pl.exceptions.PolarsError):
        return {}


@lru_cache(maxsize=2**16)
def _read_footer(file: str, *version: int) -> Mapping[str, str]:
    with Path(file).open("rb") as stream:
        footer = pl.read_parquet_metadata(stream)
    return {key: sys.intern(footer[key]) for key in (_STAMP, _ROWS, _NODES) if key in footer}
