"""The deletion of old telemetry samples, for `storage.keep_raw_days`.

A day whose samples have expired is closed: its `node_steps` stay as they are, unless the user asks
to redo the day with `run --from` and `--to`.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import Self

import polars as pl

from coldaisle.core.days import midnight
from coldaisle.core.errors import ColdaisleError
from coldaisle.core.node_names import node_renames
from coldaisle.core.settings import Names, Settings
from coldaisle.core.tables import NODE_STEPS, TELEMETRY
from coldaisle.lake.fingerprint import fingerprint
from coldaisle.lake.parquet import footer_of, scan_file
from coldaisle.lake.store import Lake

from .manifest import Entry, Manifest, Part
from .merge import merge_first_known

# A sample from before midnight affects at most this many steps at the start of the next day.
_CARRIED_STEPS = 5
# The next day's steps need no more than this much of a day's end, unless samples are few.
_LAST_SAMPLES = timedelta(minutes=30)
# A day with up to this many samples for each node is kept whole for the next day's steps.
_WHOLE_DAY_SAMPLES = 144
_DAY = timedelta(days=1)


def expire_samples(lake: Lake, settings: Settings, before: date | None) -> int:
    """Delete the `telemetry` parts that end before the day `before`. Return how many rows they had.

    This also closes the reopened days. The caller must bring `telemetry` and `node_steps` up to
    date first, and publish `telemetry` again afterwards.
    """
    manifest = Manifest.load(lake)
    stamps = {day: lake.fingerprint(TELEMETRY, day) or "" for day in manifest.reopened}
    replacements: dict[int, Entry] = {}
    deleted_rows = 0
    for source, entry in manifest.admitted(settings) if before else ():
        offset = timedelta(seconds=source.clock_offset_s)
        old_parts = [p for p in _telemetry_parts(entry) if before and max(p.days(offset)) < before]
        if old_parts:
            for day in {day for part in old_parts for day in part.days(offset)}:
                if day not in manifest.expired:
                    stamps[day] = lake.fingerprint(TELEMETRY, day) or ""
            replacements[id(entry)] = _without_expired_parts(
                entry, old_parts, _rows_by_day(old_parts)
            )
            deleted_rows += sum(part.rows for part in old_parts)
    if replacements or stamps:
        # The steps must be safely on disk before the samples behind them are deleted.
        lake.sync(NODE_STEPS)
        manifest.traced = sorted({*manifest.traced, *(stamps.keys() - manifest.expired.keys())})
        incomplete = days_with_missing_samples(lake, manifest, settings)
        manifest.expired |= stamps
        _keep_last_samples(
            lake, manifest.expired.keys(), stamps.keys() - incomplete, _clocks(settings)
        )
        manifest.entries = [replacements.get(id(entry), entry) for entry in manifest.entries]
        manifest.reopened = []
        manifest.save(lake)
        manifest.delete_unlisted_parts(lake)
    return deleted_rows


def _clocks(settings: Settings) -> str:
    """Return a fingerprint of the settings that decide at which time a sample is stored."""
    own = {(settings.parsing(s).timezone, s.clock_offset_s) for s in settings.sources}
    return fingerprint(sorted(own))


def last_samples(lake: Lake, day: date, settings: Settings) -> pl.DataFrame | None:
    """Return an expired day's last samples, which the next day's steps need.

    Return None if they were not kept, or if a time zone or clock offset has changed since.
    """
    path = _last_samples_path(lake, day)
    return scan_file(path).collect() if footer_of(str(path)).stamp == _clocks(settings) else None


def _last_samples_path(lake: Lake, day: date) -> Path:
    return lake.root / "_last_samples" / f"{day}.parquet"


def _keep_last_samples(
    lake: Lake, expired: Collection[date], expiring: Collection[date], stamp: str
) -> None:
    """Keep the last samples of the expiring days that come just before a day that stays."""
    for day in expiring:
        if day + _DAY not in expired:
            samples = lake.scan_day(TELEMETRY, day).collect()
            if len(samples) > _WHOLE_DAY_SAMPLES * samples["node"].n_unique():
                samples = samples.filter(pl.col("time") >= midnight(day + _DAY) - _LAST_SAMPLES)
            lake.write_file(_last_samples_path(lake, day), samples, stamp)
    for path in _last_samples_path(lake, date.min).parent.glob("*.parquet"):
        if date.fromisoformat(path.stem) + _DAY in expired:
            path.unlink()


def days_with_missing_samples(lake: Lake, manifest: Manifest, settings: Settings) -> set[date]:
    """Return the days whose stored steps may have come from samples that the lake no longer has."""
    days, lost = manifest.expired.keys() - set(manifest.traced), set(manifest.lost)
    for source, entry in manifest.admitted(settings):
        offset = timedelta(seconds=source.clock_offset_s)
        days |= _expired_days(entry, offset) & manifest.expired.keys()
        days.update(*(p.days(offset) for p in _telemetry_parts(entry) if p.name in lost))
    return days


def reopen_if_sources_remain(lake: Lake, settings: Settings, days: Collection[date]) -> None:
    """Reopen those of these expired days whose source files all still exist."""
    manifest = Manifest.load(lake)
    whole = set(days) & set(manifest.traced)
    for source, entry in manifest.admitted(settings) if whole else ():
        if not (entry.is_present and Path(entry.location).exists()):
            whole -= _expired_days(entry, timedelta(seconds=source.clock_offset_s))
    if whole:
        manifest.reopened = sorted({*manifest.reopened, *whole})
        manifest.save(lake)


def _expired_days(entry: Entry, offset: timedelta) -> set[date]:
    """Return the days on which the entry's expired rows may lie, once the clock is corrected."""
    edges = (timedelta(), _DAY - timedelta.resolution)
    return {(midnight(day) + edge - offset).date() for day in entry.expired for edge in edges}


@dataclass(frozen=True)
class ClosedDays:
    """The days whose samples have expired, and which must stay out of newly read files.

    A file that grew or was rotated is read again from its start, which would bring its old days
    back. `row_counts` holds a pair of day and row count for each day of each input that was read
    before. A count that is not among them shows that rows arrived late. `offsets` holds the clock
    offset of each source. `wanted` holds the reopened days, and the days beside them, whose samples
    the steps around midnight need.
    """

    days: frozenset[date]
    wanted: frozenset[date]
    row_counts: frozenset[tuple[date, int]]
    offsets: dict[str, timedelta]

    @classmethod
    def from_manifest(cls, manifest: Manifest, settings: Settings) -> Self:
        """Collect the manifest's expired days, except those whose samples are wanted again."""
        wanted = frozenset(day + n * _DAY for day in manifest.reopened for n in (-1, 0, 1))
        counts = (_rows_by_day(_telemetry_parts(e)) + Counter(e.expired) for e in manifest.entries)
        return cls(
            frozenset(manifest.expired.keys() - wanted),
            wanted,
            frozenset(item for count in counts for item in count.items() if manifest.expired),
            {source.name: timedelta(seconds=source.clock_offset_s) for source in settings.sources},
        )

    def needs(self, entry: Entry) -> bool:
        """Return whether an input has expired rows that are wanted again."""
        offset = self.offsets.get(entry.source, timedelta())
        return bool(self.wanted) and not self.wanted.isdisjoint(_expired_days(entry, offset))

    def remove_from(self, entry: Entry, *, read_before: bool = False) -> Entry:
        """Return the entry without the telemetry parts that lie wholly in closed days.

        The entry gains a warning if the number of rows on such a day differs from what was read
        before, unless all of its rows are known to have been `read_before`.
        """
        offset = self.offsets[entry.source]
        if not (
            closed_parts := [
                part for part in _telemetry_parts(entry) if part.days(offset) <= self.days
            ]
        ):
            return entry
        rows = _rows_by_day(closed_parts)
        unknown = (day for day, count in rows.items() if (day, count) not in self.row_counts)
        late_days = [] if read_before else sorted(unknown)
        entry = _without_expired_parts(
            entry, closed_parts, {day: 0 if day in late_days else rows[day] for day in rows}
        )
        if not late_days:
            return entry
        message = (
            "This input has new or changed rows for days whose samples have expired, so those rows"
            f" were left out. To include them, run `coldaisle run --from {late_days[0]} --to"
            f" {late_days[-1]}`."
        )
        return entry.with_finding("late_rows", message)


def require_steps_of_closed_days(lake: Lake, closed: Iterable[date]) -> None:
    """Raise an error if the `node_steps` file of any closed day is missing or damaged."""
    if lost := sorted(day for day in closed if not lake.fingerprint(NODE_STEPS, day)):
        raise ColdaisleError(
            f"{lake.path(NODE_STEPS, lost[0])} is missing or damaged, and its samples have expired."
            " Restore the file from a backup. Or rebuild the lost days from what the sources still"
            f" hold, with `coldaisle run --from {lost[0]} --to {lost[-1]}`."
        )


def read_stored_steps(lake: Lake, day: date) -> pl.DataFrame:
    """Return the day's stored `node_steps`, or no rows if the file is missing or damaged."""
    intact = lake.fingerprint(NODE_STEPS, day)
    return lake.scan_day(NODE_STEPS, day).collect() if intact else NODE_STEPS.empty()


def merge_reopened_day(fresh: pl.DataFrame, kept: pl.DataFrame, names: Names) -> pl.DataFrame:
    """Merge the recomputed steps (`fresh`) of an expired day with its stored steps (`kept`).

    For each node and step, the row that covers more seconds wins, and a tie goes to `fresh`. The
    other row fills in any unknown values. Node names are spelled as in `fresh`.
    """
    new_names = node_renames([set(fresh["node"])], (), set(kept["node"]), names)
    kept = kept.with_columns(pl.col("node").replace(new_names))
    both = pl.concat([fresh, kept], how="diagonal")
    best_covered_first = both.sort(-pl.col("covered_s").fill_null(0), maintain_order=True)
    return merge_first_known(best_covered_first, NODE_STEPS.key)


def restore_start_of_day(fresh: pl.DataFrame, kept: pl.DataFrame) -> pl.DataFrame:
    """Restore the energy of a day's first steps from the stored steps (`kept`).

    That energy came in part from samples of the day before, which have expired. A stored step is
    used only if it covers more seconds than the recomputed one in `fresh`, and is no later than the
    node's first sample. A later one may differ because a reading was corrected.
    """
    since_midnight_s = pl.col("time").dt.epoch("s") % 86_400
    is_early = since_midnight_s < _CARRIED_STEPS * pl.col("step_s")
    starts = fresh.filter(pl.col("covered_s") > 0).group_by("node").agg(start=pl.min("time"))
    first = (
        kept.join(starts, "node", "left")
        .filter(is_early, (pl.col("time") <= pl.col("start")).fill_null(True))
        .drop("start")
    )
    same_step = [*NODE_STEPS.key, "step_s"]
    better_covered = first.join(
        fresh.select(*same_step, fresh_covered_s="covered_s"), same_step
    ).filter(pl.col("covered_s") > pl.col("fresh_covered_s"))
    # A step with no sample of its own can be covered by a sample of the day before.
    carried = first.join(fresh, same_step, "anti").join(
        fresh.filter(is_early), ["node", "step_s"], "semi"
    )
    restored = fresh.update(
        better_covered.select(*NODE_STEPS.key, "covered_s", "energy_j"), NODE_STEPS.key
    )
    return pl.concat([restored, carried], how="diagonal")


def _telemetry_parts(entry: Entry) -> list[Part]:
    return [part for part in entry.parts if part.table == TELEMETRY.name]


def _without_expired_parts(entry: Entry, parts: list[Part], rows_by_day: dict[date, int]) -> Entry:
    """Return the entry without the parts, and with `rows_by_day` recorded as expired."""
    names = {part.name for part in parts}
    return entry.model_copy(
        update={
            "parts": tuple(part for part in entry.parts if part.name not in names),
            "expired": entry.expired | rows_by_day,
        }
    )


def _rows_by_day(parts: Iterable[Part]) -> Counter[date]:
    rows: Counter[date] = Counter()
    for part in parts:
        if part.day:
            rows[part.day] += part.rows
    return rows
