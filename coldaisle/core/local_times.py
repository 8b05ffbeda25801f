"""Times within sentences, which are worded in UTC and shown in the site's time zone."""

import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import polars as pl

_STAMP = r"(\d{4}-\d\d-\d\d \d\d:\d\d(?::\d\d)?) UTC"


def stamp(time: datetime, zone: str) -> str:
    """Return a time such as "2025-03-08 14:00 CET"."""
    return f"{time.astimezone(ZoneInfo(zone)):%F %H:%M %Z}"


def with_local_times(rows: pl.DataFrame, zone: str, *columns: str) -> pl.DataFrame:
    """Rewrite each time such as "2025-03-08 13:00 UTC" in some columns of text."""

    def local(found: re.Match[str]) -> str:
        return stamp(datetime.fromisoformat(found[1]).replace(tzinfo=UTC), zone)

    if zone == "UTC":
        return rows
    return rows.with_columns(
        pl.Series(name, [text and re.sub(_STAMP, local, text) for text in rows[name]], pl.String)
        for name in columns
    )
