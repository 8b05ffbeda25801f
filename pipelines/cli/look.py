"""Commands that only look: `query`, `status` and `inspect`."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import polars as pl
import typer

from coldaisle.errors import ReadError, UsageError
from coldaisle.lake.discovery import source_files
from coldaisle.lake.query import named_queries, run_query
from coldaisle.lake.store import Lake
from coldaisle.settings import Parsing
from coldaisle.site import SETTINGS_FILE, TRACES_FOLDER, Folder
from coldaisle.tables import FINDINGS, JOBS, TABLES, TELEMETRY, TIME
from coldaisle.tables.traces import TRACES

from .options import FieldsOption, FormatOption, SiteOption, ZoneOption, split_fields, zone
from .output import Format, show


def query(
    sql: Annotated[
        str | None,
        typer.Argument(metavar="[SQL_OR_NAME]", help="Without it, the names are listed."),
    ] = None,
    site: SiteOption = Path(),
    style: FormatOption = Format.TABLE,
) -> None:
    """Run read-only DuckDB SQL, or a named query, over every table and view."""
    if sql is not None:
        # The controllers need no site, so their traces can be read without one.
        alone = (site / TRACES_FOLDER).is_dir() and not (site / SETTINGS_FILE).exists()
        show(
            run_query(Lake(site.resolve() / "lake") if alone else Folder.open(site).lake, sql),
            style,
        )
        return
    names = [(name, "query", named.meaning) for name, named in named_queries().items()]
    names += [(table.name, "table", table.meaning) for table in (*TABLES.values(), TRACES)]
    show(pl.DataFrame(names, ["name", "kind", "meaning"], orient="row"), style)


def status(site: SiteOption = Path(), style: FormatOption = Format.TABLE) -> None:
    """Show how fresh the data is, and the findings."""
    folder = Folder.open(site)
    findings = folder.lake.read(FINDINGS).sort(
        pl.col("severity").cast(pl.Enum(["error", "warning", "info"])), maintain_order=True
    )
    rows = pl.concat([_freshness(folder), findings])
    show(
        rows.select("severity", "kind", "subject", "message") if style is Format.TABLE else rows,
        style,
    )


def inspect(
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    site: SiteOption = Path(),
    timezone: ZoneOption = None,
    sacct_fields: FieldsOption = "",
    style: FormatOption = Format.TABLE,
) -> None:
    """Show how a file is read. In a site, that site's settings apply. Nothing is stored."""
    from coldaisle.readers.inspection import inspect_file

    if not file.is_file():
        raise UsageError(f"{file} is not a file. Name one file to inspect.")
    in_site = site != Path() or (site / SETTINGS_FILE).exists()
    parsing = _parsing_of(file, Folder.open(site)) if in_site else Parsing()
    given = {
        "timezone": zone(timezone or parsing.timezone),
        "sacct_fields": split_fields(sacct_fields) or parsing.sacct_fields,
    }
    try:
        facts = inspect_file(file.absolute(), parsing.model_copy(update=given))
    except ReadError as error:
        raise ReadError(f"{file}: {error}") from None
    show(facts, style, most=len(facts))
    if "error" in facts["item"] or facts["name"][0] == "none":
        raise typer.Exit(1)


def _parsing_of(file: Path, folder: Folder) -> Parsing:
    """That of the source that holds the file, else the site's."""
    settings = folder.settings
    for source in settings.sources:
        with suppress(OSError):
            if source.path and any(map(file.samefile, source_files(source, folder.root))):
                return settings.parsing(source)
    return Parsing(timezone=settings.timezone, sensors=settings.sensors)


def _freshness(folder: Folder) -> pl.DataFrame:
    """In the shape of findings, with the age in hours as the value."""
    newest = {
        "telemetry": _newest_reading(folder.lake),
        "jobs": folder.lake.scan(JOBS)
        .select(pl.max_horizontal(pl.col(TIME)).max())
        .collect()
        .item(),
        "report": datetime.fromtimestamp(folder.report.stat().st_mtime, UTC)
        if folder.report.exists()
        else None,
    }
    rows = []
    for subject, time in newest.items():
        hours = time and (datetime.now(UTC) - time).total_seconds() / 3600
        if time is None:
            message = "None yet." + (" Start with `coldaisle run`." if subject == "report" else "")
        else:
            age = f"{hours:.1f} hours" if hours < 48 else f"{hours / 24:,.0f} days"
            message = f"Newest at {time:%F %H:%M} UTC, {age} ago."
        rows.append(
            {
                "kind": "freshness",
                "severity": "info",
                "subject": subject,
                "value": hours,
                "message": message,
                "last_seen": time,
            }
        )
    return pl.DataFrame(rows, FINDINGS.schema)


def _newest_reading(lake: Lake) -> datetime | None:
    last_day = lake.scan(TELEMETRY, lake.days(TELEMETRY)[-1:])
    newest: datetime | None = last_day.select(pl.col("time").max()).collect().item()
    return newest
