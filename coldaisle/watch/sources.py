"""The reading of what is new in a site's sources, with the nightly run's readers."""

import logging
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl

from coldaisle.core.errors import ReadError, SourceError
from coldaisle.core.node_names import node_renames
from coldaisle.core.settings import Source
from coldaisle.core.tables import JOBS, ROOM_READINGS, TELEMETRY
from coldaisle.ingest.app_names import apply_app_rules
from coldaisle.ingest.counting import admitted_loads
from coldaisle.ingest.discovery import source_files
from coldaisle.ingest.job_clock import JobClock
from coldaisle.ingest.live import slurm
from coldaisle.ingest.live.prometheus import Prometheus
from coldaisle.ingest.manifest import MAX_AHEAD, Manifest
from coldaisle.ingest.migration import migrate
from coldaisle.ingest.packs import packed_stats
from coldaisle.lake.site import SitePaths
from coldaisle.lake.store import FORMAT_VERSION
from coldaisle.readers import read_file
from coldaisle.readers.context import ParseContext
from coldaisle.readers.rotation import unrotated

from .state import Cursor, SourceProgress, State
from .tails import new_part

log = logging.getLogger(__name__)

# Prometheus is asked again for this many seconds, because a slow scrape is stored late.
_LATE_SCRAPE_S = 90
# After a pause, Prometheus is asked for at most this many node-seconds, to limit memory use.
_CATCH_UP_NODE_S = 12e6
# Slurm is asked for the jobs that ran in this time before a pass.
_JOB_WINDOW = timedelta(minutes=15)
# A counter that has not been read for this long is forgotten.
_COUNTER_LIFE = timedelta(hours=1)


@dataclass
class News:
    """New rows of `telemetry`, `jobs` and `room_readings`, and why any source could not be read."""

    readings: list[pl.DataFrame] = field(default_factory=list)
    jobs: list[pl.DataFrame] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    room: list[pl.DataFrame] = field(default_factory=list)


def skip_what_is_stored(site: SitePaths, state: State) -> None:
    """Move each file's cursor past what the nightly run has read."""
    if site.lake.format_version() < FORMAT_VERSION:
        with site.lake.writing():
            migrate(site.lake, site.settings)
    manifest = Manifest.load(site.lake)
    for source, loads in admitted_loads(manifest, site.settings):
        for load in loads:
            progress = state.record.sources.setdefault(source.name, SourceProgress())
            stats = {load.location: load.stat} if load.is_file and load.is_present else {}
            if stats and load.pack and load.pack.path(site.lake).exists():
                packed = packed_stats(site.lake, load.pack)
                stats = {f"{load.location}/{path}": stat for path, stat in packed.items()}
            for location, (size, modified_ns, _) in stats.items():
                progress.files[location] = Cursor(size, size, modified_ns, None)
            if load.is_file and load.header:
                progress.headers.setdefault(unrotated(load.location), load.header)
            ends = (part.last for part in manifest.parts_of(load, TELEMETRY.name).values())
            offset = timedelta(seconds=source.clock_offset_s)
            possible = (
                end - offset for end in ends if end and end - offset <= load.latest_possible
            )
            newest = max((end.timestamp() for end in possible), default=0)
            progress.newest = max(progress.newest, newest)


def read_news(site: SitePaths, state: State, nodes: pl.Series, wall_time: float) -> News:
    """Read what is new in every source, and move the cursors. Nodes get their names in `nodes`."""
    news, record = News(), state.record
    record.sources = {
        s.name: record.sources.get(s.name, SourceProgress()) for s in site.settings.sources
    }
    for source in site.settings.sources:
        progress, counters = record.sources[source.name], f"counters-{source.name.encode().hex()}"
        context = ParseContext(
            site.settings.parsing(source), last_counts=state.tables.get(counters)
        )
        reader = _SourceReader(source, context, progress, news, wall_time)
        with tempfile.TemporaryDirectory(prefix="coldaisle-") as folder:
            try:
                if source.path:
                    reader.read_files(source_files(source, site.root, site.own_paths), Path(folder))
                elif source.slurm:
                    reader.ask_slurm(Path(folder))
                else:
                    earliest = wall_time - _CATCH_UP_NODE_S / max(len(nodes), 100)
                    if (progress.asked_until or progress.newest) < earliest:
                        record.listening_since = max(record.listening_since, earliest)
                    reader.ask_prometheus(earliest, Path(folder))
            except SourceError as error:
                news.failures[source.name] = str(error)
            except OSError as error:
                news.failures[source.name] = f"{error.filename}: {error.strerror}."
        if (counts := context.last_counts) is not None:
            state.tables[counters] = counts.filter(pl.col("time") > pl.max("time") - _COUNTER_LIFE)
    return _with_site_names(news, nodes, site)


@dataclass
class _SourceReader:
    """Reads one source, and adds its rows to `news`."""

    source: Source
    context: ParseContext
    progress: SourceProgress
    news: News
    wall_time: float

    def read_files(self, paths: Iterable[Path], scratch: Path) -> None:
        """Read the new part of each file. A file that cannot be read is tried when it changes."""
        before, cursors = self.progress.files, {}
        for path in paths:
            try:
                cursor, stat = before.get(_storable(path)), path.stat()
                if not cursor or (cursor.size, cursor.modified_ns) != (
                    stat.st_size,
                    stat.st_mtime_ns,
                ):
                    part, next_cursor = new_part(path, cursor, scratch)
                    cursor = next_cursor if self._read(part, path) else _unread(cursor, next_cursor)
            except FileNotFoundError:
                continue  # The file was rotated after the listing.
            cursors[_storable(path)] = cursor
        self.progress.files = cursors

    def ask_slurm(self, folder: Path) -> None:
        """Read the jobs that are running, or that have just ended."""
        now = datetime.fromtimestamp(self.wall_time, UTC)
        slurm.fetch_running_jobs(self.source, now - _JOB_WINDOW, now, folder)
        self._read_folder(folder)

    def ask_prometheus(self, earliest: float, folder: Path) -> None:
        """Read the samples since the last pass, or else since the nightly run."""
        since = max((self.progress.asked_until or self.progress.newest) - _LATE_SCRAPE_S, earliest)
        start, end = (datetime.fromtimestamp(edge, UTC) for edge in (since, self.wall_time))
        named = self.source.model_copy(update={"sensors": self.context.parsing.sensors})
        Prometheus(named).fetch(start, end, folder)
        self._read_folder(folder)
        self.progress.asked_until = self.wall_time

    def _read_folder(self, folder: Path) -> None:
        for path in sorted(folder.iterdir()):
            self._read(path, self.source.name)

    def _read(self, path: Path, subject: object) -> bool:
        """Read one file, and return whether that worked. `subject` names it in the log."""
        self.context.problems.clear()
        log_name = unrotated(_storable(subject)) if isinstance(subject, Path) else ""
        self.context.earlier_header, self.context.header = (
            self.progress.headers.get(log_name, ()),
            (),
        )
        try:
            found = [
                (t, rows)
                for t, rows in read_file(path, self.context)
                if t in (TELEMETRY, JOBS, ROOM_READINGS)
            ]
        except ReadError as error:
            log.warning("%s: %s", subject, error)
            return False
        if log_name and self.context.header:
            self.progress.headers[log_name] = self.context.header
        offset, time = timedelta(seconds=self.source.clock_offset_s), pl.col("time")
        latest = datetime.fromtimestamp(self.wall_time, UTC) + MAX_AHEAD
        for table, rows in found:
            if table is JOBS:
                self.news.jobs.append(JOBS.conform(rows))
            elif table is ROOM_READINGS:
                self.news.room.append(rows.with_columns(time - offset).filter(time <= latest))
            elif len(rows := rows.with_columns(time - offset).filter(time <= latest)):
                self.news.readings.append(rows)
                newest = rows.select(time.max().dt.epoch("ms") / 1000).item()
                # A time far ahead of these readings was a mistake, and must not hide them.
                if not 0 <= self.progress.newest - newest <= MAX_AHEAD.total_seconds():
                    self.progress.newest, self.progress.arrived_at = newest, self.wall_time
        errors = [problem for problem in self.context.problems if problem.severity == "error"]
        for problem in (
            p for p in self.context.problems if p in errors or p.kind == "unknown_format"
        ):
            log.warning("%s: %s", subject, problem.message)
        return not errors


def _unread(cursor: Cursor | None, seen: Cursor) -> Cursor:
    """Return a cursor that has not moved, but waits for the file to change again."""
    return seen._replace(offset=cursor.offset if cursor else 0, check=cursor and cursor.check)


def _storable(path: Path) -> str:
    return str(path).encode(errors="replace").decode()


def _with_site_names(news: News, nodes: pl.Series, site: SitePaths) -> News:
    """Spell the nodes' names as the site's tables do, and apply its rules for jobs."""

    def names() -> Iterator[str]:
        for rows in news.readings:
            yield from rows["node"].unique()
        for rows in news.jobs:
            yield from rows["nodes"].explode().drop_nulls().unique()

    settings, known = site.settings, set(nodes)
    unknown = set(names()) - known
    renames = node_renames([known], [], unknown, settings.names) if unknown else {}
    clock = JobClock.of_lake(site.lake)
    jobs = (
        clock.moved(rows).with_columns(pl.col("nodes").list.eval(pl.element().replace(renames)))
        for rows in news.jobs
    )
    apps = settings.workload.apps
    return News(
        [rows.with_columns(pl.col("node").replace(renames)) for rows in news.readings],
        [apply_app_rules(rows, apps) if apps else rows for rows in jobs],
        news.failures,
        news.room,
    )
