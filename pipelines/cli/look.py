"""Commands that only look: `query` and `status`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import polars as pl
import typer

from coldaisle.lake.query import named_queries, run_query
from coldaisle.lake.store import Lake
from coldaisle.site import Folder
from coldaisle.tables import FINDINGS, JOBS, TABLES, TELEMETRY, TIME

from .output import Format, FormatOption, SiteOption, show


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
        show(run_query(Folder.open(site).lake, sql), style)
        return
    names = [(name, "query", named.meaning) for name, named in named_queries().items()]
    names += [(table.name, "table", table.meaning) for table in TABLES.values()]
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
