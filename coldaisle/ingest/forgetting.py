"""The leaving out of files that should never have been read. Their parts stay, for a way back."""

import os
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from pathlib import Path

import polars as pl

from coldaisle.core.settings import Settings
from coldaisle.lake.store import Lake

from .expiry import ClosedDays
from .manifest import Entry, Manifest
from .packs import Packer, packed_stats


def versions_at(
    lake: Lake, settings: Settings, manifest: Manifest, path: Path, *, only_earlier: bool
) -> list[Entry]:
    """Return the stored versions of a file, or of every file in a folder. It need not exist.

    A pack that holds other files too is split, in `manifest` itself.
    """
    wanted = {os.path.normpath(path.absolute()), str(path.resolve())}
    folders = tuple(f"{place.rstrip('/')}/" for place in wanted)

    def is_wanted(*places: str) -> bool:
        return any(place in wanted or place.startswith(folders) for place in places)

    def is_in_pack(entry: Entry) -> Callable[[str], bool]:
        real = os.path.realpath(entry.location)
        return lambda name: is_wanted(f"{entry.location}/{name}", f"{real}/{name}")

    found, sources = [], {source.name: source for source in settings.sources}
    closed = ClosedDays.from_manifest(manifest, settings)
    for entry in [e for e in manifest.entries if e.is_file and not (only_earlier and e.current)]:
        places = [entry.location, *entry.former_locations]
        if is_wanted(*places, *map(os.path.realpath, places)):
            found.append(entry)
        elif entry.pack and entry.source in sources and entry.pack.path(lake).exists():
            chosen = set(filter(is_in_pack(entry), packed_stats(lake, entry.pack)))
            if len(chosen) == entry.pack.files:
                found.append(entry)
            elif chosen:
                packer = Packer.of(lake, settings, sources[entry.source], entry.location)
                inside, outside = (
                    [closed.remove_from(new, read_before=True) for new in side]
                    for side in packer.split(entry, chosen)
                )
                others = (other for other in manifest.entries if other is not entry)
                manifest.entries = [*inside, *outside, *others]
                found += inside
    return found


def set_forgotten(manifest: Manifest, entries: Sequence[Entry], *, forgotten: bool) -> None:
    """Mark the entries as forgotten or not, and reopen their expired days, in `manifest` itself."""
    chosen = set(map(id, entries))
    manifest.reopened = sorted({*manifest.reopened, *expired_days(manifest, entries)})
    manifest.entries = [
        entry.changed(forgotten=forgotten) if id(entry) in chosen else entry
        for entry in manifest.entries
    ]


def expired_days(manifest: Manifest, entries: Sequence[Entry]) -> set[date]:
    """Return the expired days on which, or just before which, the entries have rows."""
    days = {day for entry in entries for day in (*entry.expired, *(p.day for p in entry.parts))}
    return {day for day in manifest.expired if {day, day - timedelta(days=1)} & days}


def describe_rows(entries: Sequence[Entry]) -> pl.DataFrame:
    """Return how many rows each file has in each table, with their first and last UTC days."""
    rows = [(e.title, p.table, p.rows, p.day) for e in entries for p in e.parts]
    rows += [(e.title, "expired", n, day) for e in entries for day, n in e.expired.items()]
    schema = {"file": pl.String(), "table": pl.String(), "rows": pl.Int64(), "day": pl.Date()}
    return (
        pl.DataFrame(rows, schema, orient="row")
        .group_by("file", "table")
        .agg(pl.sum("rows"), first_day=pl.min("day"), last_day=pl.max("day"))
        .sort("file", "table")
    )
