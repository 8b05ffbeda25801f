"""The age of a site's newest data and of its report, for `coldaisle status`."""

from datetime import UTC, datetime, timedelta

import polars as pl

from coldaisle.analysis.lookback import newest_full_day, recent_job_days
from coldaisle.core.local_times import stamp
from coldaisle.core.tables import FINDINGS, JOBS, TELEMETRY, TIME
from coldaisle.ingest.manifest import MAX_AHEAD
from coldaisle.lake.site import SitePaths


def freshness_findings(site: SitePaths, now: datetime, stale_hours: float) -> pl.DataFrame:
    """Return one finding each for the age of the telemetry, the jobs and the report.

    A finding's value is the age in hours. The finding is an error if the age is over `stale_hours`,
    or if there is no report. An input that the site never had is not stale. If the site has neither
    telemetry nor jobs, an old report is not stale either.
    """
    lake, latest = site.lake, now + MAX_AHEAD
    # Readings long after the newest well-covered day have a wrong date.
    last = newest_full_day(lake)
    days = [day for day in lake.days(TELEMETRY) if not last or (day - last).days <= 1]
    newest = {
        "telemetry": _newest_time(lake.scan(TELEMETRY, days[-2:]), latest),
        "jobs": _newest_time(lake.scan(JOBS, recent_job_days(lake)), latest),
    }
    has_dated_data = any(newest.values())
    written = site.report.exists() and site.report.stat().st_mtime
    newest["report"] = datetime.fromtimestamp(written, UTC) if written else None
    rows = []
    for subject, time in newest.items():
        hours = max((now - time) / timedelta(hours=1), 0) if time else None
        if time is None or hours is None:
            stale = subject == "report"
            if stale:
                message = "There is no report yet. Run `coldaisle run` to make one."
            else:
                message = f"There is no data in `{subject}` yet."
        else:
            stale = has_dated_data and hours > stale_hours
            age = f"{hours:.1f} hours" if hours < 48 else f"{hours / 24:,.0f} days"
            what = "The report" if subject == "report" else "The newest record"
            message = f"{what} is from {stamp(time, site.settings.timezone)}, {age} ago."
            if stale:
                message += (
                    f" The limit is {stale_hours:g} hours. Check the sources and the schedule."
                )
        rows.append(
            {
                "kind": "freshness",
                "severity": "error" if stale else "info",
                "subject": subject,
                "value": hours,
                "message": message,
                "last_seen": time,
            }
        )
    return pl.DataFrame(rows, FINDINGS.schema)


def _newest_time(rows: pl.LazyFrame, latest: datetime) -> datetime | None:
    """Return the newest time in any time column of the rows, ignoring times after `latest`."""
    time = pl.col(TIME)
    newest: datetime | None = (
        rows.select(pl.max_horizontal(pl.when(time <= latest).then(time).max())).collect().item()
    )
    return newest
