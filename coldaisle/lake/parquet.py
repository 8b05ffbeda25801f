"""Reading and writing Parquet files, and the metadata that coldaisle keeps in their footers."""

import json
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

import polars as pl

from coldaisle.core.errors import ColdaisleError
from coldaisle.core.tables import Table

from . import checksums

# The keys of coldaisle's metadata in a footer.
_STAMP = "coldaisle.fingerprint"
_ROWS = "coldaisle.rows"
_NODES = "coldaisle.nodes"
_CHECKSUM = "coldaisle.checksum"
# The end of the message about a damaged file.
DAMAGE_ADVICE = "Use `coldaisle verify` to rebuild it, or restore it from a backup."
# Snappy files are larger than zstd's, but take half the time to write and to read.
Compression = Literal["snappy", "zstd"]
# Rows per Parquet row group.
_ROW_GROUP = 2**16


class Footer(NamedTuple):
    """The metadata in a file's footer, which can be read without reading any rows.

    `stamp` is the file's fingerprint. `nodes` holds the node names in the file, so that names can
    be matched across sources. `checksum` is empty in a file of the first release.
    """

    stamp: str | None = None
    rows: int = 0
    nodes: frozenset[str] = frozenset()
    checksum: str = ""


def write(
    path: Path, rows: pl.DataFrame, stamp: str, nodes: Iterable[str], compression: Compression
) -> None:
    """Write `rows` to a Parquet file, with the fingerprint `stamp` and `nodes` in its footer."""
    rows.write_parquet(
        path,
        compression=compression,
        row_group_size=_ROW_GROUP,
        metadata=_metadata(stamp, len(rows), nodes),
    )
    _seal(path)


def write_batches(path: Path, batches: Iterable[pl.DataFrame], stamp: str) -> None:
    """Write batches of rows to one Parquet file, without holding them all in memory.

    There must be at least one batch, and all batches must have the same columns.
    """
    from pyarrow.parquet import ParquetWriter

    first = next(batches := iter(batches))
    count, nodes = 0, set[str]()
    schema = first.clear().to_arrow().schema
    # Dictionaries of the numbers would double the time that writing takes.
    texts = [name for name, dtype in first.schema.items() if dtype == pl.String]
    with (
        ParquetWriter(path, schema, use_dictionary=texts, store_schema=False) as writer,
        ThreadPoolExecutor(1) as helper,
    ):
        rows: pl.DataFrame | None = first
        while rows is not None:
            # The next batch is made while this one is written.
            following = helper.submit(next, batches, None)
            writer.write_table(rows.to_arrow(), _ROW_GROUP)
            count, nodes = count + len(rows), nodes.union(node_names_in(rows))
            rows = following.result()
        writer.add_key_value_metadata(_metadata(stamp, count, nodes))
    _seal(path)


def scan_file(path: Path) -> pl.LazyFrame:
    """Scan one Parquet file with all of the columns that it has."""
    require_intact([str(path)])
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)


def scan_files(files: list[str], table: Table) -> pl.LazyFrame:
    """Scan Parquet files with exactly the table's declared columns. A missing column is null."""
    if not files:
        return table.empty().lazy()
    require_intact(files)
    return pl.scan_parquet(
        files,
        schema=table.schema,
        glob=False,
        hive_partitioning=False,
        missing_columns="insert",
        extra_columns="ignore",
    )


def require_intact(files: Iterable[str]) -> None:
    """Raise an error if a file has changed since coldaisle wrote it."""
    for file in files:
        if not is_intact(file):
            raise ColdaisleError(f"{file} is damaged. {DAMAGE_ADVICE}")


def is_intact(file: str) -> bool:
    """Return whether a file matches its checksum. A file without one needs only a sound footer."""
    footer = footer_of(file)
    if not footer.checksum:
        return footer.stamp is not None
    return _matches_checksum(file, stat_version(file))


def node_names_in(rows: pl.DataFrame) -> list[str]:
    """Return the distinct node names in the column `nodes` or `node`, if there is one."""
    if "nodes" in rows:
        return rows["nodes"].explode().drop_nulls().unique().to_list()
    return rows["node"].unique().to_list() if "node" in rows else []


def stat_version(file: str) -> tuple[int, ...]:
    """Return a value that changes whenever the file is replaced or modified.

    The value is an empty tuple if the file does not exist.
    """
    try:
        stat = os.stat(file)  # noqa: PTH116
    except FileNotFoundError:
        return ()
    return stat.st_ino, stat.st_ctime_ns, stat.st_size


def footer_of(file: str) -> Footer:
    """Return the file's footer, or an empty `Footer` if the file is missing or damaged."""
    try:
        return _read_footer(file, stat_version(file))
    except (FileNotFoundError, ValueError, pl.exceptions.PolarsError, pl.exceptions.PanicException):
        return Footer()


def _seal(path: Path) -> None:
    with path.open("r+b") as stream:
        checksums.seal(stream)


def _metadata(stamp: str, rows: int, nodes: Iterable[str]) -> dict[str, str]:
    names = json.dumps(sorted(nodes))
    return {_STAMP: stamp, _ROWS: str(rows), _NODES: names, _CHECKSUM: checksums.BLANK}


@lru_cache(maxsize=2**16)
def _matches_checksum(file: str, version: tuple[int, ...]) -> bool:
    """Check a whole file. `version` only serves as part of the cache key."""
    with Path(file).open("rb") as stream:
        return checksums.matches_checksum(stream)


@lru_cache(maxsize=2**16)
def _read_footer(file: str, version: tuple[int, ...]) -> Footer:
    """Read a file's footer. `version` only serves as part of the cache key."""
    with Path(file).open("rb") as stream:
        found = pl.read_parquet_metadata(stream)
    rows, nodes = int(found.get(_ROWS, 0)), _names(found.get(_NODES, "[]"))
    return Footer(found.get(_STAMP), rows, nodes, found.get(_CHECKSUM, ""))


@lru_cache(maxsize=2**10)
def _names(listed: str) -> frozenset[str]:
    """Parse a JSON list of node names. The cache lets files with the same nodes share one set."""
    return frozenset(json.loads(listed))
