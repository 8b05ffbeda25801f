"""Commands that change nothing: `query`, `status` and `inspect`."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import polars as pl
import typer

from coldaisle.core.errors import ReadError, UsageError
from coldaisle.core.settings import Parsing
from coldaisle.core.tables import FINDINGS, JOBS, TELEMETRY
from coldaisle.ingest.discovery import source_files
from coldaisle.lake.clusters import open_clusters
from coldaisle.lake.query import FIRST_TABLES, catalogue, run_query
from coldaisle.lake.site import SETTINGS_FILE, TRACES_FOLDER, SitePaths
from coldaisle.lake.store import Lake

from ..freshness import freshness_findings
from ..last_run import last_run_findings
from .options import (
    FieldsOption,
    FormatOption,
    SiteOption,
    SitesOption,
    ZoneOption,
    resolve_time_zone,
    split_fields,
)
from .output import Format, show


def query(
    sql: Annotated[
        str | None,
        typer.Argument(
            metavar="[SQL_OR_NAME]",
            help="A DuckDB SQL query, or the name of a table or named query.",
        ),
    ] = None,
    sites: SitesOption = None,
    style: FormatOption = Format.TABLE,
) -> None:
    """Query the site's tables with read-only SQL.

    Without an argument, the command lists the tables and the named queries. With several sites,
    each table holds the rows of all of them, and its column `cluster` says whose they are.
    """
    site, *others = sites or [Path()]
    if sql is not None and others:
        lakes = {name: paths.lake for name, paths in open_clusters([site, *others]).items()}
        show(run_query(lakes, sql), style)
        return
    if sql is not None:
        # The controllers need no site, so their traces can be read without one.
        traces_only = (site / TRACES_FOLDER).is_dir() and not (site / SETTINGS_FILE).exists()
        lake = Lake(site.resolve() / "lake") if traces_only else SitePaths.open(site).lake
        show(run_query(lake, sql), style)
        return
    rows, first = catalogue(), len(FIRST_TABLES)
    if style is not Format.TABLE:
        show(rows, style)
        return
    for heading, part in (("Start with these:", rows[:first]), ("\nThe others:", rows[first:])):
        print(heading)
        show(part, max_rows=len(part))


def status(
    site: SiteOption = Path(),
    style: FormatOption = Format.TABLE,
    stale_hours: Annotated[
        float | None,
        typer.Option(
            min=0,
            metavar="HOURS",
            help="Treat data older than this as stale. Default: the setting schedule.stale_hours.",
        ),
    ] = None,
    check_last_run: Annotated[
        bool, typer.Option("--check-last-run", help="Also exit with 1 if the last run failed.")
    ] = False,
) -> None:
    """Show the age of the newest data and how the last run ended, and list the findings.

    A finding is an error, warning or remark from the last run, such as a file that could not be
    read. The exit code is 1 if the data or the report is stale, or if there is no report yet.
    """
    folder = SitePaths.open(site)
    limit = folder.settings.schedule.stale_hours if stale_hours is None else stale_hours
    ages, findings = folder.lake.read_consistently(
        [TELEMETRY, JOBS, FINDINGS],
        lambda: (freshness_findings(folder, datetime.now(UTC), limit), folder.lake.read(FINDINGS)),
    )
    severity = pl.col("severity").cast(pl.Enum(["error", "warning", "info"]))
    last_run = last_run_findings(folder)
    rows = pl.concat([ages, last_run, findings.sort(severity, maintain_order=True)])
    show(
        rows.select("severity", "kind", "subject", "message") if style is Format.TABLE else rows,
        style,
    )
    if "error" in ages["severity"] or (check_last_run and "error" in last_run["severity"]):
        raise typer.Exit(1)


def inspect(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The input file to inspect.")],
    site: SiteOption = Path(),
    timezone: ZoneOption = None,
    sacct_fields: FieldsOption = "",
    style: FormatOption = Format.TABLE,
) -> None:
    """Show how coldaisle reads one input file.

    The command uses the site's settings if there is a site, and it stores nothing. The exit code
    is 1 if the file cannot be read or its format is not recognised.
    """
    from coldaisle.readers.inspection import inspect_file

    if not file.is_file():
        raise UsageError(f"{file} is not a file. Name one file to inspect.")
    in_site = site != Path() or (site / SETTINGS_FILE).exists()
    parsing = _parsing_settings_for(file, SitePaths.open(site)) if in_site else Parsing()
    overrides = {
        "timezone": resolve_time_zone(timezone or parsing.timezone),
        "sacct_fields": split_fields(sacct_fields) or parsing.sacct_fields,
    }
    try:
        facts = inspect_file(file.absolute(), parsing.model_copy(update=overrides))
    except ReadError as error:
        raise ReadError(f"{file}: {error}") from None
    show(facts, style, max_rows=len(facts))
    if "error" in facts["item"] or facts["name"][0] == "none":
        raise typer.Exit(1)


def _parsing_settings_for(file: Path, folder: SitePaths) -> Parsing:
    """Return the parsing settings of the source that holds the file, or else those of the site."""
    settings = folder.settings
    for source in settings.sources:
        with suppress(OSError):
            if source.path and any(map(file.samefile, source_files(source, folder.root))):
                return settings.parsing(source)
    return Parsing(timezone=settings.timezone, sensors=settings.sensors)
