"""Deleting old samples. Their steps stay, and from then on cannot be worked out again."""

from collections import Counter
from collections.abc import Callable, Iterable
from datetime import date, timedelta

import polars as pl

from coldaisle.errors import ColdaisleError
from coldaisle.readers.node_names import renames
from coldaisle.settings import Names, Settings
from coldaisle.tables import NODE_STEPS, TELEMETRY

from .manifest import Entry, Manifest, Part
from .merge import first_known
from .publish import admitted
from .store import Lake


def expire(lake: Lake, settings: Settings, before: date) -> int:
    """Delete the parts of `telemetry` from before that day, and count them.

    `node_steps` must be up to date, and `telemetry` is to be published again afterwards.
    """
    manifest = Manifest.load(lake)
    slimmer: dict[int, Entry] = {}
    count = 0
    for source, entry in admitted(manifest, settings):
        offset = timedelta(seconds=source.clock_offset_s)
        old = [p for p in entry.parts if p.table == TELEMETRY.name and max(p.days(offset)) < before]
        if old:
            days = {day for part in old for day in part.days(offset)}
            manifest.expired |= {day: lake.fingerprint(TELEMETRY, day) or "" for day in days}
            slimmer[id(entry)] = _without(entry, old)
            count += len(old)
    if count:
        lake.sync(NODE_STEPS)
        manifest.entries = [slimmer.get(id(entry), entry) for entry in manifest.entries]
        manifest.save(lake)
        manifest.sweep(lake)
    return count


def without_expired(new: Entry, old: Entry, redo: Callable[[date], bool]) -> Entry:
    """A file that grew is read whole, but its expired days are let in only if they grew too."""
    rows = _rows_by_day(new.parts)
    same = {day for day, count in old.expired.items() if rows[day] == count and not redo(day)}
    return _without(new, [p for p in new.parts if p.table == TELEMETRY.name and p.day in same])


def refuse_lost_steps(lake: Lake, expired: Iterable[date]) -> None:
    if lost := sorted(day for day in expired if not lake.fingerprint(NODE_STEPS, day)):
        raise ColdaisleError(
            f"{lake.path(NODE_STEPS, lost[0])} is missing or damaged, and its samples have expired."
            f" Restore it from a backup, or keep what the sources still hold of such days with"
            f" `coldaisle run --from {lost[0]} --to {lost[-1]}`."
        )


def kept_steps(lake: Lake, day: date) -> pl.DataFrame:
    whole = lake.fingerprint(NODE_STEPS, day)
    return lake.read(NODE_STEPS, [day]) if whole else NODE_STEPS.empty()


def filled_in(kept: pl.DataFrame, fresh: pl.DataFrame, names: Names) -> pl.DataFrame:
    """Steps whose samples are gone, with whatever else `fresh` knows of their day."""
    spelled = renames([set(fresh["node"])], (), set(kept["node"]), names)
    kept = kept.with_columns(pl.col("node").replace(spelled))
    return first_known(pl.concat([kept, fresh], how="diagonal"), NODE_STEPS.key)


def _without(entry: Entry, old: list[Part]) -> Entry:
    return entry.model_copy(
        update={
            "parts": tuple(part for part in entry.parts if part not in old),
            "expired": dict(Counter(entry.expired) + _rows_by_day(old)),
        }
    )


def _rows_by_day(parts: Iterable[Part]) -> Counter[date]:
    rows: Counter[date] = Counter()
    for part in parts:
        if part.table == TELEMETRY.name and part.day:
            rows[part.day] += part.rows
    return rows
