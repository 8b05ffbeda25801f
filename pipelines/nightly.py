"""Executing the nightly job in this process, and saying how it went."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import date

import dagster as dg

from coldaisle.assets.run import Progress
from coldaisle.errors import ColdaisleError
from coldaisle.lake.atomic import locked, write_text
from coldaisle.site import Folder

from .definitions import JOB, build_definitions


@dataclass(frozen=True)
class Outcome:
    """`failures` are those of steps and blocking checks; they leave later steps undone."""

    files_read: int
    failures: list[str]


@contextmanager
def open_instance(folder: Folder) -> Iterator[dg.DagsterInstance]:
    """Dagster's state, in the site, set up so that it reports nothing to its makers."""
    home = folder.dagster_home
    settings = {
        "telemetry": {"enabled": False},
        "nux": {"enabled": False},
        # The assets print nothing, and capturing that would start processes for every step.
        "compute_logs": {
            "module": "dagster._core.storage.noop_compute_log_manager",
            "class": "NoOpComputeLogManager",
        },
        # One database for all runs' events; the default makes a new one for each run.
        "event_log_storage": {
            "module": "dagster._core.storage.event_log",
            "class": "ConsolidatedSqliteEventLogStorage",
            "config": {"base_dir": str(home / "history")},
        },
    }
    # Two first runs at once would both create the databases.
    with locked(home / "setup.lock", lambda: None):
        write_text(home / "dagster.yaml", json.dumps(settings, indent=2, ensure_ascii=False))
        instance = dg.DagsterInstance.from_config(str(home))
    # Dagster connects anew for each event, and SQLite syncs whenever its last connection closes.
    with instance, closing(sqlite3.connect(home / "history" / "event_log.db")) as held:
        held.execute("PRAGMA schema_version").fetchall()
        yield instance


def run_nightly(
    folder: Folder, first: date | None, last: date | None, progress: Progress
) -> Outcome:
    days = {"from_day": first, "to_day": last}
    config = {
        "resources": {"site": {"config": {name: str(day) for name, day in days.items() if day}}},
        "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
    }
    job = build_definitions(folder.root, progress).resolve_job_def(JOB)
    with open_instance(folder) as instance:
        result = job.execute_in_process(config, instance=instance, raise_on_error=False)
    failures = [
        f"The check {check.check_name} failed, so the exports were left as they were."
        f" {check.description}"
        for check in result.get_asset_check_evaluations()
        if check.blocking and not check.passed
    ]
    if not result.success and not failures:
        failures = [_explained(event) for event in result.all_events if _error(event)][:1]
    parts = result.asset_materializations_for_node("parts") if result.success else []
    return Outcome(sum(int(str(p.metadata["files_read"].value)) for p in parts), failures)


def _error(event: dg.DagsterEvent) -> object:
    return getattr(event.event_specific_data, "error", None)


def _explained(event: dg.DagsterEvent) -> str:
    """The message alone for what the user can mend; the traceback for a fault of ours."""
    error = getattr(event.event_specific_data, "error")  # noqa: B009
    if error.cause and error.cls_name.startswith("Dagster"):
        error = error.cause
    mendable = {
        kind.__name__
        for base in (ColdaisleError, OSError)
        for kind in (base, *base.__subclasses__())
    }
    if error.cls_name in mendable:
        return str(error.message.partition(": ")[2].strip())
    return f"The step {event.step_key} failed. This is a fault in coldaisle:\n{error.to_string()}"
