"""The files in reports/data, from which the pages look up a node, GPU, job or user.

A page that is opened from disk may load scripts, but may not fetch anything. So each file is a
script that hands over some tables, as compressed JSON in Base64. `names/KIND` says which file
has the facts about each name, and those facts list the other `files` to load. Readings are split by
day or month, and jobs by the day on which they ended, so that few files change in a night.
"""

import base64
import json
import zlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import partial
from itertools import groupby
from pathlib import Path

import polars as pl
import polars.selectors as cs

from coldaisle.analysis.lookback import recent_job_days
from coldaisle.analysis.workload.holdings import HELD_NODES
from coldaisle.core.atomic import write_text
from coldaisle.core.days import midnight
from coldaisle.core.tables import (
    COMPONENTS,
    HEALTH_DAYS,
    JOB_TOTALS,
    JOBS,
    NODE_DAYS,
    NODE_STEPS,
    NODES,
    WASTE_TOTALS,
    Table,
)
from coldaisle.core.tables.components import IS_GPU
from coldaisle.core.tables.job_times import HELD_UNTIL
from coldaisle.lake.code_version import code_version
from coldaisle.lake.fingerprint import fingerprint, fingerprint_many_rows

from ..view import View
from . import Story, gpus, jobs, nodes, racks
from .layout import Kind
from .text import SIGNIFICANT_DIGITS
from .users import user_story

# A node's page has its daily readings of this many days.
HISTORY_DAYS = 365
# It has its hourly readings and its jobs of this many days with data.
RECENT_DAYS = 7
# Each folder is split into one file for this many nodes or GPUs, so that a page loads little.
_NODES_PER_FILE, _GPUS_PER_FILE = 500, 2000
# Likewise, the users are split into one file for this many jobs.
_JOBS_PER_USER_FILE = 25_000
# This many of a folder's files are encoded and compressed at a time.
_THREADS = 4
# The file that records what each folder was made from, and the sizes of its files.
_RECORD = "fingerprints.json"
_ALL = pl.lit(True)


def first_job_day(view: View) -> date | None:
    """Return the day from which the pages have the jobs that ended, or None without jobs."""
    newest = pl.coalesce("start_time", "submit_time", "end_time").max().dt.date()
    last: date | None = (
        view.lake.scan(JOBS, recent_job_days(view.lake)).select(newest).collect().item()
    )
    return last and last - timedelta(days=view.settings.report.lookup_days - 1)


def write_data_files(view: View, root: Path) -> None:
    """Bring the folder `root` up to date. Only the files whose content changes are written."""
    files = _DataFiles(view, root)
    first_day = first_job_day(view) or date.max
    since = min([first_day, *view.days[-RECENT_DAYS:]])
    history = jobs.priced_jobs(view, _ALL, view.lake.days_with_jobs(since, date.max))
    in_reach = (pl.col("end_time") >= midnight(first_day)).fill_null(True)
    parts = 1 + view.lake.count(NODES) // _NODES_PER_FILE
    _write_nodes(files, history, parts)
    _write_gpus(files)
    _write_jobs(files, history, in_reach, first_day, parts)
    users = user_story(
        view, view.read(JOB_TOTALS), view.read(WASTE_TOTALS), history.filter(in_reach)
    )
    user_parts = 1 + len(users["jobs"]) // _JOBS_PER_USER_FILE
    files.write_story("users", "user_name", user_parts, users)
    files.write_names("user", users["facts"], "user_name", _path("users", "user_name", user_parts))
    named = racks.rack_names(view)
    story, parts = racks.rack_story(view, named, view.chart_days), 1 + len(named) // 20
    files.write_story("racks", "name", parts, story)
    files.write_names("rack", story["facts"], "name", _path("racks", "name", parts))
    files.finish()


def _write_nodes(files: "_DataFiles", history: pl.DataFrame, parts: int) -> None:
    view = files.view
    recent = view.days[-RECENT_DAYS:]
    hours = {day: nodes.hourly_readings(view, day) for day in recent}
    folders = [f"hours/{day}" for day in recent]
    for folder, rows in zip(folders, hours.values(), strict=True):
        files.write_story(folder, "node", parts, {"hours": rows})
    folders += _write_months(files, "node", parts, NODE_DAYS, nodes.daily_readings)
    lately = HELD_NODES & (
        midnight(recent[0] if recent else first_job_day(view) or date.max) < HELD_UNTIL
    )
    story = nodes.node_story(view, history.filter(lately), _ALL)
    if hours:
        story["peers"] = nodes.peer_ranges(pl.concat(hours.values()), story["facts"])
    _write_with_files(files, "node", parts, story, folders)


def _write_gpus(files: "_DataFiles") -> None:
    view = files.view
    count = len(view.lake.read(COMPONENTS).filter(IS_GPU))
    if not count:
        files.write_story("names/gpu", "name", 1, {})
        return
    parts, story = 1 + count // _GPUS_PER_FILE, gpus.gpu_story(view, _ALL)
    folders = _write_months(files, "gpu", parts, HEALTH_DAYS, gpus.daily_work)
    story["facts"] = story["facts"].with_columns(raw_id="uuid")
    _write_with_files(files, "gpu", parts, story, folders)


def _write_months(
    files: "_DataFiles",
    kind: Kind,
    parts: int,
    table: Table,
    read: Callable[[View, Sequence[date], pl.Expr], pl.DataFrame],
) -> list[str]:
    """Write the table `days` of a kind, which is made from `table`, by month. List the folders."""
    view, folders = files.view, []
    stored = sorted(set(view.days_back(HISTORY_DAYS)) & set(view.lake.days(table)))
    for month, of_month in groupby(stored, lambda day: f"{day:%Y-%m}"):
        folders.append(f"{kind}-days/{month}")
        days = list(of_month)
        version = view.lake.version(table, days)
        files.write_table(
            folders[-1], kind, parts, version, "days", partial(read, view, days, _ALL)
        )
    return folders


def _write_with_files(
    files: "_DataFiles", kind: Kind, parts: int, story: Story, folders: list[str]
) -> None:
    """Write a story whose key is named after its kind, and which has more in other `folders`."""
    others = [_path(folder, kind, parts) for folder in folders]
    story["facts"] = story["facts"].with_columns(files=pl.concat_list(others) if others else None)
    files.write_story(f"{kind}s", kind, parts, story)
    files.write_names(kind, story["facts"], kind, _path(f"{kind}s", kind, parts))


def _write_jobs(
    files: "_DataFiles", history: pl.DataFrame, in_reach: pl.Expr, first_day: date, parts: int
) -> None:
    view, reached = files.view, history.filter(in_reach)
    run_days = [day for day in jobs.days_of(view, reached) if day >= first_day]
    ran_on = []
    for day in run_days:
        runs = jobs.runs_on(day, reached)
        inputs = (
            [view.lake.version(t, [day]) for t in (NODE_STEPS, NODE_DAYS)],
            fingerprint_many_rows(runs),
        )
        read = partial(jobs.job_readings, view, day, runs)
        files.write_table(f"runs/{day}", "job_id", parts, inputs, "readings", read)
        ran_on.append(runs.select(*JOBS.key, files=_path(f"runs/{day}", "job_id", parts)))
    story = jobs.job_story(view, reached)
    if ran_on:
        lists = pl.concat(ran_on).group_by(JOBS.key).agg("files")
        story["facts"] = story["facts"].join(lists, JOBS.key, "left", maintain_order="left")
    folder = "jobs/" + pl.col("end_time").dt.date().cast(pl.String).fill_null("unfinished")
    homes = reached.select(*JOBS.key, folder=folder)
    by_folder = {
        name: rows.join(homes, JOBS.key, maintain_order="left").partition_by(
            "folder", as_dict=True, include_key=False
        )
        for name, rows in story.items()
    }
    for key in by_folder["facts"]:
        tables = {name: groups[key] for name, groups in by_folder.items() if key in groups}
        files.write_story(str(key[0]), "job_id", parts, tables)
    files.write_names("job", reached, "job_id", _path(folder, "job_id", parts))


def _part(key: str, parts: int) -> pl.Expr:
    """Return the number of the file in which a row belongs, from its column `key`."""
    return pl.col(key).hash(0) % parts


def _path(folder: str | pl.Expr, key: str, parts: int) -> pl.Expr:
    return pl.format(
        "{}/{}.js", pl.lit(folder) if isinstance(folder, str) else folder, _part(key, parts)
    )


@dataclass
class _DataFiles:
    """The data files as one run writes them. `finish` deletes those that were not asked for."""

    view: View
    root: Path
    # Each folder's fingerprint and file sizes, as the last run left them and as they are now.
    before: dict[str, object] = field(init=False, default_factory=dict)
    now: dict[str, object] = field(init=False, default_factory=dict)
    paths: set[Path] = field(init=False, default_factory=set)

    def __post_init__(self) -> None:
        # The record is absent while files change, so a crash cannot leave one that is untrue.
        if (record := self.root / _RECORD).exists():
            text = record.read_text()
            record.unlink()
            self.before = json.loads(text)

    def write_story(self, folder: str, key: str, parts: int, story: Story) -> None:
        """Write tables that are in hand, split by their column `key` if they have it."""
        hashes = {name: fingerprint_many_rows(rows) for name, rows in story.items()}
        self._write(folder, key, parts, hashes, lambda: story)

    def write_table(
        self,
        folder: str,
        key: str,
        parts: int,
        inputs: object,
        name: str,
        read: Callable[[], pl.DataFrame],
    ) -> None:
        """Write one table, which is read only if its `inputs` have changed."""
        self._write(folder, key, parts, inputs, lambda: {name: read()})

    def write_names(self, kind: Kind, rows: pl.DataFrame, key: str, file: pl.Expr) -> None:
        """Write the list of a kind's names, each with the file that has its facts."""
        names = rows.select(cs.by_name("raw_id", require_all=False), name=key, file=file)
        self.write_story(f"names/{kind}", "name", 1, {"names": names})

    def finish(self) -> None:
        """Delete the files that are no longer needed, and record the others."""
        for path in sorted(self.root.rglob("*"), reverse=True):
            if path.is_file() and path not in self.paths:
                path.unlink()
            elif path.is_dir() and not any(path.iterdir()):
                path.rmdir()
        write_text(self.root / _RECORD, json.dumps(self.now, sort_keys=True))

    def _write(
        self, folder: str, key: str, parts: int, inputs: object, make: Callable[[], Story]
    ) -> None:
        paths = [self.root / folder / f"{part}.js" for part in range(parts)]
        stamp = fingerprint(code_version(__name__), self.view.settings.timezone, inputs)
        if self.before.get(folder) != [stamp, _sizes(paths)]:
            tables = {
                name: _split(for_pages(self.view, rows), key, parts)
                for name, rows in make().items()
            }
            by_part = [{name: split[n] for name, split in tables.items()} for n in range(parts)]
            with ThreadPoolExecutor(_THREADS) as threads:
                for path, script in zip(paths, threads.map(_script, by_part), strict=True):
                    write_text(path, script, durable=False)
        self.paths.update(paths)
        self.now[folder] = [stamp, _sizes(paths)]


def for_pages(view: View, rows: pl.DataFrame) -> pl.DataFrame:
    """Round the numbers, and give times as milliseconds on the site's own clock."""
    return view.in_local_time(rows).with_columns(
        cs.float().round_sig_figs(SIGNIFICANT_DIGITS), cs.datetime().dt.epoch("ms")
    )


def _sizes(paths: Iterable[Path]) -> list[int]:
    return [path.stat().st_size if path.exists() else 0 for path in paths]


def _split(rows: pl.DataFrame, key: str, parts: int) -> list[pl.DataFrame]:
    """Return the rows for each file of a folder. A table without `key` goes into every file."""
    if key not in rows or parts == 1:
        return [rows] * parts
    groups = rows.with_columns(_part=_part(key, parts)).partition_by(
        "_part", as_dict=True, include_key=False
    )
    return [groups.get((part,), rows.clear()) for part in range(parts)]


def as_json(tables: Story) -> str:
    """Return tables as JSON. They are stored by column, without empty columns."""
    by_column = {
        name: pl.DataFrame([column.implode() for column in rows if column.count()])
        for name, rows in tables.items()
        if len(rows)
    }
    members = (f'"{name}":{row.write_ndjson()}' for name, row in by_column.items())
    return "{" + ",".join(members) + "}"


def _script(tables: Story) -> str:
    """Return the text of a data file."""
    packed = zlib.compress(as_json(tables).encode(), 3)
    return f'document.currentScript.packed = "{base64.b64encode(packed).decode()}";\n'
