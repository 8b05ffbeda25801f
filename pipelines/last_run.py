"""The record of how the last run ended, which `coldaisle status` shows."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
from pydantic import BaseModel, ValidationError

from coldaisle.core.atomic import write_text
from coldaisle.core.local_times import stamp
from coldaisle.core.tables import FINDINGS
from coldaisle.lake.site import SitePaths

_REBUILT = "This file was damaged, and has been rebuilt. Check the disk."
_TAKEN_AWAY = (
    "This file was damaged, and was taken away. Tables may lack rows until a run succeeds."
)


class _Record(BaseModel):
    """When a run began or ended. `errors` is None until it has ended."""

    time: datetime
    errors: list[str] | None
    damaged: Sequence[Path] = ()


def record_run(site: SitePaths, errors: list[str] | None, damaged: Sequence[Path] = ()) -> None:
    """Record that a run has ended with these errors or, given None, that it has begun.

    `damaged` lists the stored files that it found damaged. They are kept out of the table
    `findings`, so that a repaired site has the same tables as one that was never damaged.

    If the disk is full, the record of its beginning stays, which also counts as a failure.
    """
    with suppress(OSError):
        record = _Record(time=datetime.now(UTC), errors=errors, damaged=damaged)
        write_text(_path(site), record.model_dump_json(), durable=False)


def last_run_findings(site: SitePaths) -> pl.DataFrame:
    """Return a finding on how the last run ended, and a warning for each damaged file."""
    try:
        record = _Record.model_validate_json(_path(site).read_bytes())
    except (FileNotFoundError, ValidationError):
        return FINDINGS.empty()
    when, failed = stamp(record.time, site.settings.timezone), bool(record.errors)
    if record.errors:
        message = f"The last run failed at {when}. {record.errors[0]}"
    elif record.errors is not None:
        message = f"The last run succeeded at {when}."
    elif site.lake.is_being_written():
        message = f"A run began at {when}, and is still going."
    else:
        message, failed = f"The last run began at {when}, and never ended. Run it again.", True
    severity = "error" if failed else "info"
    row = {"kind": "last_run", "severity": severity, "subject": "run", "message": message}
    damage = {
        "kind": "damaged_file",
        "severity": "warning",
        "message": _TAKEN_AWAY if failed else _REBUILT,
    }
    rows = [row, *(damage | {"subject": str(path)} for path in record.damaged)]
    return pl.DataFrame([row | {"last_seen": record.time} for row in rows], FINDINGS.schema)


def _path(site: SitePaths) -> Path:
    return site.lake.root / "_last_run.json"
