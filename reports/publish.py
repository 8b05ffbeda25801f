"""The writing of reports to disk: the nightly report, its dated copies, and reports of periods."""

import re
import shutil
import tempfile
from collections.abc import Mapping
from datetime import date, timedelta
from pathlib import Path

import polars as pl

from coldaisle.analysis.thermal.incident import SEARCH_MARGIN, days_read
from coldaisle.core.atomic import write_text
from coldaisle.core.tables import (
    BAD_READINGS,
    JOBS,
    NODE_STEPS,
    NOTES,
    ROOM_EVENTS,
    ROOM_READINGS,
    TABLES,
    TELEMETRY,
)
from coldaisle.core.tables.job_times import HELD_UNTIL
from coldaisle.lake.code_version import code_version
from coldaisle.lake.fingerprint import fingerprint, fingerprint_many_rows, fingerprint_rows
from coldaisle.lake.site import SitePaths
from coldaisle.lake.store import Lake

from .completeness import is_complete, record_files
from .links import ALERTS_SCRIPT, EVENT_FOLDER
from .outside import link_to, write_outside
from .vega import vega_script
from .view import Period, View

# A change to any of these tables makes the nightly report out of date.
TABLES_SHOWN = [table for table in TABLES.values() if table not in (TELEMETRY, BAD_READINGS)]
# The entries of reports/ that may hold names, and the script that their pages need.
_PAGES_AND_DATA = (
    *("dated", "periods", "events", "data", "hotspots"),
    *("*.html", "*.csv", "*.md", "*.js", ".*.tmp"),
)


def publish_nightly(site: SitePaths, lake: Lake, *, again: bool = False) -> str:
    """Bring the nightly report up to date, and return its fingerprint.

    Nothing is written if the saved report is complete and has that fingerprint, unless `again` is
    true. Otherwise this also saves a dated copy and deletes old ones. Copies are kept for
    `report.keep_days`, counted back from the newest day of data.
    """
    view, root = View(lake, site.settings), site.report.parent
    _keep_real_names_out(site)
    versions = [lake.version(table) for table in TABLES_SHOWN]
    stamp = fingerprint(code_version(__name__), site.settings, versions)
    if _saved_fingerprint(site.report) == stamp and is_complete(root) and not again:
        return stamp
    from .lookup.data_files import write_data_files
    from .render import TWO_UP, Report, lookup_pages
    from .templating import verbatim

    _delete_redirects(root)
    write_data_files(view, root / "data")
    _publish_events(view, root)
    report, keep_days = Report(view, vega_script(root)), site.settings.report.keep_days
    previous = view.as_of and _delete_old_copies(root / "dated", view.as_of, keep_days)
    if view.as_of and keep_days:
        dated = report.nightly_files(stamp, TWO_UP, previous)
        _write_files(root / "dated" / str(view.as_of), dated)
    files = lookup_pages(view) | {"coldaisle.prom": report.gauges()}
    files |= {name: verbatim(name) for name in ("grafana-dashboard.json", "alert-rules.yml")}
    files |= report.nightly_files(stamp, "", previous)
    if not (root / ALERTS_SCRIPT).exists():
        write_text(root / ALERTS_SCRIPT, "")
    _write_files(root, files)
    record_files(root, [*(root / name for name in files), *root.glob("data/**/*")])
    return stamp


def publish_period(site: SitePaths, period: Period, out: Path | None = None) -> Path:
    """Write the report of a month or an incident, and return the path of its page.

    Its links lead to the nightly report, which is brought up to date first.
    """
    from .render import Report

    publish_nightly(site, site.lake)
    report = Report(View(site.lake, site.settings, period), vega_script(site.report.parent))
    if out:
        return write_outside(out, report.period_files(link_to(site.report.parent, out)))
    root = site.report.parent / "periods" / period.name
    _write_files(root, report.period_files())
    return root / site.report.name


def _keep_real_names_out(site: SitePaths) -> None:
    """If pseudonyms are on, move the pages that were written without them out of reports/.

    Dated copies cannot be made again, so nothing is deleted. The pages go to a folder that only its
    owner can open. Files of other kinds, such as a web server's, stay.
    """
    root = site.report.parent
    marker = root / ".pseudonyms"
    if not site.settings.report.pseudonyms:
        marker.unlink(missing_ok=True)
    elif not marker.exists():
        if pages := [path for pattern in _PAGES_AND_DATA for path in root.glob(pattern)]:
            (closed := site.root / ".reports-with-names").mkdir(mode=0o700, exist_ok=True)
            folder = tempfile.mkdtemp(prefix=f"{date.today()}-", dir=closed)
            for path in pages:
                shutil.move(path, folder)
        write_text(marker, "Every page in this folder was written with pseudonyms.\n")


def _publish_events(view: View, root: Path) -> None:
    """Write the report of each room event whose inputs have changed, and delete any others."""
    from .render import event_files

    lake, wanted = view.lake, set()
    events = lake.read(ROOM_EVENTS).with_columns(folder=EVENT_FOLDER).unique("folder")
    shared = [fingerprint_rows(rows) for rows in (view.nodes, view.limits, view.read(NOTES))]
    for folder, start, end in events["folder", "start_time", "end_time"].iter_rows():
        wanted.add(root / folder)
        days = days_read(lake, start, end)
        versions = [lake.version(table, days) for table in (NODE_STEPS, ROOM_READINGS)]
        ran = (pl.col("start_time") < end + SEARCH_MARGIN) & (start - SEARCH_MARGIN < HELD_UNTIL)
        started = lake.days_with_jobs((start - SEARCH_MARGIN).date(), (end + SEARCH_MARGIN).date())
        jobs = fingerprint_many_rows(view.with_pseudonyms(lake.read(JOBS, started).filter(ran)))
        stamp = fingerprint(code_version(__name__), view.settings, shared, versions, jobs)
        if _saved_fingerprint(root / folder / "index.html") != stamp:
            _write_files(root / folder, event_files(view.over(start, end), stamp))
    for old in set(root.glob("events/*Z_*Z")) - wanted:
        shutil.rmtree(old)


def _delete_old_copies(folder: Path, newest: date, keep_days: int) -> date | None:
    """Delete the dated copies that are too old. Return the last day before `newest` with a copy."""
    days = []
    for copy in folder.glob("[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"):
        if copy.name <= str(newest - timedelta(days=keep_days)):
            shutil.rmtree(copy)
        elif copy.name < str(newest) and (copy / "index.html").exists():
            days.append(date.fromisoformat(copy.name))
    return max(days, default=None)


def _write_files(root: Path, files: Mapping[str, str]) -> None:
    """Write a report's files in the given order.

    The first page comes last, so an up-to-date first page shows that the other files were written.
    """
    for name, text in files.items():
        write_text(root / name, text, durable=name == "index.html")


def _delete_redirects(root: Path) -> None:
    """Delete the hotspots' pages that are left in a site. A copy keeps those that it links to."""
    shutil.rmtree(root / "hotspots", ignore_errors=True)
    for folder in root.glob("*/*/hotspots"):
        if all(b'http-equiv="refresh"' in page.read_bytes() for page in folder.glob("*.html")):
            shutil.rmtree(folder)


def _saved_fingerprint(path: Path) -> str | None:
    """Return the fingerprint in the head of a saved page, or None if there is none."""
    if not path.exists():
        return None
    with path.open("rb") as file:
        match = re.search(rb'name="fingerprint" content="(\w+)"', file.read(512))
    return match[1].decode() if match else None
