"""Commands that write to a site without running the nightly job: `report` and `note`."""

import difflib
from datetime import UTC, date, datetime
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

import polars as pl
import typer
from pydantic import ValidationError

from coldaisle.core.days import days_between
from coldaisle.core.errors import UsageError
from coldaisle.core.hostlist import expand_hostlist
from coldaisle.core.tables import JOBS, NODE_DAYS, NODES
from coldaisle.ingest.notes import Note, add_note, read_notes, spelled
from coldaisle.lake.clusters import open_clusters
from coldaisle.lake.site import SitePaths
from coldaisle.reports.publish import TABLES_SHOWN, publish_nightly, publish_period
from coldaisle.reports.view import Period

from .options import (
    FormatOption,
    FromOption,
    SiteOption,
    SitesOption,
    ToOption,
    parse_span,
    parse_time_option,
)
from .output import Format, print_message, show


class NoteKind(StrEnum):
    """A kind of note. `ack` acknowledges a node's known problem."""

    REPAIR = "repair"
    CHANGE = "change"
    ACK = "ack"
    INCIDENT = "incident"


def report(
    sites: SitesOption = None,
    month: Annotated[
        datetime | None,
        typer.Option(
            formats=["%Y-%m"],
            metavar="YYYY-MM",
            help="The month to report on, in the site's time zone.",
        ),
    ] = None,
    first: FromOption = "",
    last: ToOption = "",
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            file_okay=False,
            help="The folder to write to. It may hold other files, which are never overwritten.",
        ),
    ] = None,
    user: Annotated[
        str,
        typer.Option(metavar="NAME", help="With --out, write one user's page, to send to them."),
    ] = "",
) -> None:
    """Write an HTML report and print its path.

    Give --month for a monthly report, or --from and --to for a period such as an incident. With
    neither, the command writes the nightly report again from the stored tables.

    With several sites, it writes one overview of their tickets and of a month's totals.
    """
    clusters = open_clusters(sites or [Path()])
    for site in clusters.values():
        _require_all_tables(site)
    folder, *others = clusters.values()
    out = out and out.resolve()
    if user:
        from coldaisle.reports.user_page import publish_user

        if others or month or first or last or not out:
            raise UsageError("--user covers all of one site's history. Give it only --out DIR.")
        print(folder.lake.read_consistently(TABLES_SHOWN, partial(publish_user, folder, user, out)))
        return
    if others or (out and not (month or first or last)):
        if first or last:
            raise UsageError("An incident belongs to one site. Give one --site.")
        overview = (out or folder.report.with_name("clusters")).resolve()
        print(_write_overview(clusters, month and _day_of(month), overview))
        return
    period = _parse_period(month, first, last, folder.settings.timezone)
    with folder.lake.writing(_say_waiting):
        if period is None:
            publish_nightly(folder, folder.lake, again=True)
            print(folder.report)
            return
        days = folder.lake.days(NODE_DAYS)
        has_readings = bool(set(days) & set(days_between(period.start, period.end)))
        ran_in_period = (pl.col("start_time") < period.end) & (pl.col("end_time") > period.start)
        jobs = folder.lake.read(
            JOBS, folder.lake.days_with_jobs(period.start.date(), period.end.date())
        )
        if not has_readings and jobs.filter(ran_in_period).is_empty():
            hint = (
                f"The readings run from {days[0]} to {days[-1]}."
                if days
                else "Start with `coldaisle run`."
            )
            raise UsageError(f"There are no readings or jobs in {period.name}. {hint}")
        print(publish_period(folder, period, out))


def _require_all_tables(site: SitePaths) -> None:
    """Refuse a site with tables that no run has made yet, which a report would take for empty."""
    lake, tables = site.lake, (table for table in TABLES_SHOWN if not table.daily)
    made = [bool(lake.fingerprint(table) or lake.count(table)) for table in tables]
    if any(made) and not all(made) and not lake.is_being_written():
        raise UsageError(f"{site.root} lacks some tables. Make them with `coldaisle run`.")


def _write_overview(clusters: dict[str, SitePaths], month: date | None, folder: Path) -> Path:
    """Write the overview of several sites. It only reads them, so it needs no write access."""
    from coldaisle.reports.clusters import publish_overview

    if any(folder == site.report.parent for site in clusters.values()):
        raise UsageError(f"{folder} holds a site's own report. Give --out another folder.")
    write = partial(publish_overview, clusters, month, folder)
    for site in clusters.values():
        if not site.report.with_name("search.html").exists():
            print_message(f"warning: links to {site.root} will work after its next run.")
        write = partial(site.lake.read_consistently, TABLES_SHOWN, write)
    return write()


def _say_waiting() -> None:
    print_message("... waiting for another run to finish")


def note(
    kind: Annotated[NoteKind | None, typer.Argument(help="The kind of note to record.")] = None,
    nodes: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NODES]...",
            help="The nodes that the note is about, such as n07 or 'n[01-04]'. A change or an"
            " incident without nodes covers all nodes.",
        ),
    ] = None,
    at: Annotated[
        str,
        typer.Option(
            "--at",
            "--from",
            metavar="TIME",
            help="When the event happened or began, in the site's time zone, such as 2025-03-14 or"
            " 2025-03-14T13:00. Default: now.",
        ),
    ] = "",
    until: Annotated[
        str,
        typer.Option(
            "--until",
            "--to",
            metavar="TIME",
            help="When an ack expires or an incident ended. Required for those two kinds.",
        ),
    ] = "",
    text: Annotated[
        str, typer.Option("--text", "-m", help="A description of what was done or seen.")
    ] = "",
    site: SiteOption = Path(),
    style: FormatOption = Format.TABLE,
) -> None:
    """Record a repair, a deliberate change, a known problem or an incident.

    After a `repair`, later runs check whether it worked. After a `change`, such as a BIOS update,
    they measure its effect, and take that as the new normal. An `ack` takes a node off the list of
    tickets and silences its alerts. The readings during an `incident` are left out of the thermal
    models.

    Without arguments, the command lists the notes.
    """
    folder = SitePaths.open(site)
    zone = folder.settings.timezone
    known = set(folder.lake.read(NODES)["node"])
    existing_notes = read_notes(folder.notes, zone, known)
    if kind is None:
        show(existing_notes, style)
        return
    now = datetime.now(UTC).astimezone(ZoneInfo(zone)).replace(microsecond=0)
    try:
        new = Note(
            kind=kind.value,
            nodes=",".join(nodes or ()),
            at=parse_time_option("--at", at) if at else now,
            until=parse_time_option("--until", until) if until else None,
            text=text,
        )
        new.span(zone)  # This raises if the note ends before it begins.
    except ValidationError as error:
        raise UsageError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
    except ValueError as error:
        raise UsageError(str(error)) from None
    for name in spelled(expand_hostlist(new.nodes) or [], known) if known else ():
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = (
                f"Did you mean {close[0]}?" if close else "`coldaisle query nodes` lists the nodes."
            )
            raise UsageError(f"There is no node {name!r}. {hint}")
    add_note(folder.notes, new)
    print(f"Added the note to {folder.notes}. It takes effect in the next run.")


def _parse_period(month: datetime | None, first: str, last: str, zone: str) -> Period | None:
    """Return the period that the options select, or None for the nightly report."""
    if (month and (first or last)) or bool(first) != bool(last):
        raise UsageError("Give either --month, or both --from and --to.")
    if month:
        return Period.month_of(_day_of(month), zone)
    if not (times := parse_span(first, last, zone)):
        return None
    ends = parse_time_option("--from", first), parse_time_option("--to", last)
    names = (f"{m:%FT%H%M}" if isinstance(m, datetime) else str(m) for m in ends)
    return Period("_".join(names), *times)


def _day_of(month: datetime) -> date:
    """Return a month's first day. Raise `UsageError` if it is out of range."""
    return parse_time_option("--month", f"{month:%F}")
