"""The published tables: plain Parquet, each file carrying its fingerprint in its footer."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import polars as pl

from coldaisle.errors import UsageError
from coldaisle.settings import refuse_newer
from coldaisle.tables import TABLES, Table

from .atomic import locked, replacing, write_text
from .fingerprint import fingerprint

FORMAT_VERSION = 1
_FOOTER_KEY = "coldaisle.fingerprint"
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

    def path(self, table: Table, day: date | None = None) -> Path:
        folder = self.root / table.name
        if table.daily:
            folder /= f"day={day}" if day else _NO_DAY
        return folder / "data.parquet"

    def days(self, table: Table) -> list[date]:
        folders = (self.root / table.name).glob("day=[0-9]*/data.parquet")
        return sorted(date.fromisoformat(path.parent.name[4:]) for path in folders)

    def files(self, table: Table) -> list[Path]:
        return sorted((self.root / table.name).glob("*/*.parquet" if table.daily else "*.parquet"))

    def fingerprint(self, table: Table, day: date | None = None) -> str | None:
        """That of one file, or of a whole daily table; None if the file is absent or damaged."""
        if table.daily and day is None:
            return fingerprint([(day, self.fingerprint(table, day)) for day in self.days(table)])
        try:
            return pl.read_parquet_metadata(self.path(table, day)).get(_FOOTER_KEY)
        except (FileNotFoundError, pl.exceptions.PolarsError):
            return None

    def scan(self, table: Table, days: Iterable[date] | None = None) -> pl.LazyFrame:
        """The declared columns, of the given days only if any are named."""
        files = self.files(table) if days is None else [self.path(table, day) for day in days]
        if not (files := [file for file in files if file.exists()]):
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

    def count(self, table: Table) -> int:
        return int(self.scan(table).select(pl.len()).collect().item())

    def write(self, table: Table, rows: pl.DataFrame, stamp: str, day: date | None = None) -> None:
        self.write_file(self.path(table, day), table.conform(rows).sort(table.key), stamp)

    def write_file(self, path: Path, rows: pl.DataFrame, stamp: str) -> None:
        # PyArrow dictionary-encodes floats, which halves sensor data and speeds up reading it.
        import pyarrow.parquet as pq

        arrow = rows.to_arrow().replace_schema_metadata({_FOOTER_KEY: stamp})
        with replacing(path, self.scratch) as temporary:
            pq.write_table(arrow, temporary, compression="zstd", row_group_size=2**17)

    def link(self, source: Path, table: Table, day: date) -> None:
        """Publish a file as it is, without a second copy where the file system allows."""
        with replacing(self.path(table, day), self.scratch) as temporary:
            try:
                temporary.hardlink_to(source)
            except OSError:
                shutil.copyfile(source, temporary)

    def keep_only(self, table: Table, days: Iterable[date]) -> None:
        """Remove every other day of a daily table."""
        keep = {self.path(table, day) for day in days} or {self.path(table)}
        if self.path(table) in keep and not self.path(table).exists():
            self.write(table, table.empty(), "")
        for path in set(self.files(table)) - keep:
            path.unlink()
            with suppress(OSError):
                path.parent.rmdir()


def scan_file(path: Path) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)
