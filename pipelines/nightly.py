"""Executing the nightly job in this process, and saying how it went."""

from dataclasses import dataclass
from datetime import date

import dagster as dg

from coldaisle.assets.run import Progress
from coldaisle.errors import ColdaisleError
from coldaisle.lake.atomic import locked, write_text
from coldaisle.site import Folder

from .definitions import JOB, build_definitions

_DAGSTER_YAML = "telemetry:\n  enabled: false\nnux:\n  enabled: false\n"


@dataclass(frozen=True)
class Outcome:
    """`failures` are those of steps and blocking checks; they leave later steps undone."""

    files_read: int
    failures: list[str]


def open_instance(folder: Folder) -> dg.DagsterInstance:
    """Dagster's state, in the site, set up so that it reports nothing to its makers."""
    home = folder.dagster_home
    # Two first runs at once would both create its databases.
    with locked(home / "setup.lock", lambda: None):
        if not (home / "dagster.yaml").exists():
            write_text(home / "dagster.yaml", _DAGSTER_YAML)
        return dg.DagsterInstance.from_config(str(home))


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
        f"The check {check.check_name} failed, so the exports were left as they were. {check.description}"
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
