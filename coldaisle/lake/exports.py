"""The exports: a folder of files that is switched as a set, by one symlink."""

import shutil
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from coldaisle.tables.text import as_csv, as_json

from .atomic import sync


def publish_exports(link: Path, stamp: str, tables: Mapping[str, pl.DataFrame]) -> None:
    """Write each table as Parquet, CSV and JSON, then point `link` at the new set."""
    sets = link.with_name(f".{link.name}")
    folder = sets / stamp
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for name, rows in tables.items():
        rows.write_parquet(folder / f"{name}.parquet")
        (folder / f"{name}.csv").write_text(as_csv(rows), "utf-8")
        (folder / f"{name}.json").write_text(as_json(rows), "utf-8")
    for path in (*folder.iterdir(), folder):
        sync(path)

    previous = link.resolve()
    if link.exists() and not link.is_symlink():
        # A copy of the site that followed the link.
        previous = sets / "copied"
        shutil.rmtree(previous, ignore_errors=True)
        link.rename(previous)
    pointer = sets / "next"
    pointer.unlink(missing_ok=True)
    pointer.symlink_to(folder.relative_to(link.parent))
    pointer.replace(link)
    # The set just replaced stays, for a reader that is half way through it.
    for old in set(sets.iterdir()) - {folder, previous}:
        shutil.rmtree(old)


def exported(link: Path) -> str | None:
    """The fingerprint of the current set."""
    return link.resolve().name if link.is_symlink() and link.exists() else None
