"""Commands that run the pipeline: `run` and `serve`."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from contextlib import nullcontext
from datetime import datetime
from pathlib import Path
from typing import Annotated

import polars as pl
import typer

from coldaisle.core.errors import ColdaisleError, UsageError
from coldaisle.core.tables import FINDINGS
from coldaisle.ingest.notes import read_notes
from coldaisle.lake.site import SitePaths

from ..hook import notify_failure, notify_news
from ..last_run import last_run_findings, record_run
from ..sudden_death import reporting_sudden_death
from ..summary import finding_lines, summarise_run
from ..unchanged import is_unchanged
from .options import SiteOption
from .output import print_message, progress

_DAY = ["%Y-%m-%d"]


def run(
    site: SiteOption = Path(),
    first: Annotated[
        datetime | None,
        typer.Option(
            "--from", formats=_DAY, metavar="DAY", help="First UTC day to read and compute again."
        ),
    ] = None,
    last: Annotated[
        datetime | None,
        typer.Option(
            "--to", formats=_DAY, metavar="DAY", help="Last UTC day to read and compute again."
        ),
    ] = None,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Log what each stage did and how long it took.")
    ] = False,
) -> None:
    """Run the nightly job: read new data, then update the tables, exports and report."""
    if first and last and first > last:
        raise UsageError(f"--from {first:%F} is after --to {last:%F}. Swap them.")
    paths = SitePaths.open(site)
    try:
        # Read the notes early, so that a mistake in them exits like a mistake in the settings.
        read_notes(paths.notes, paths.settings.timezone, ())
        files_read, failures = 0, list[str]()
        with reporting_sudden_death(paths):
            if first or last or verbose or not _end_if_unchanged(paths):
                with nullcontext(_no_progress) if verbose else progress() as update:
                    from ..nightly import run_nightly

                    days = (first and first.date(), last and last.date())
                    outcome = run_nightly(paths, *days, update, verbose=verbose)
                    files_read, failures = outcome.files_read, outcome.failures
    except Exception as error:
        # The job calls the hook itself for what fails inside it.
        record_run(paths, [str(error)])
        notify_failure(paths, [str(error)])
        raise
    if failures:
        raise ColdaisleError("\n".join(failures))
    damage = last_run_findings(paths).filter(kind="damaged_file")
    findings = pl.concat([damage, paths.lake.read(FINDINGS).filter(pl.col("severity") != "info")])
    findings = findings.sort(
        "severity", pl.col("kind") == "impossible_reading", maintain_order=True
    )
    for line in finding_lines(findings):
        print_message(line)
    print(summarise_run(paths, files_read))
    if "error" in findings["severity"]:
        raise typer.Exit(1)


def _end_if_unchanged(paths: SitePaths) -> bool:
    """If nothing has changed since a good run, end this run as a success and return True."""
    if paths.lake.is_being_written():
        return False
    with paths.lake.writing():
        if not is_unchanged(paths):
            return False
        record_run(paths, [])
    notify_news(paths)
    return True


def _no_progress(task: str, done: int, total: int) -> None:
    """Show no progress line, because it would garble the verbose log."""


def serve(
    site: SiteOption = Path(),
    port: Annotated[int, typer.Option(min=1, max=65535, help="The UI's port.")] = 3000,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Take care: the UI has no login.")
    ] = "127.0.0.1",
    allow_launch: Annotated[
        bool,
        typer.Option("--allow-launch", help="Let anyone who reaches the UI start and stop runs."),
    ] = False,
) -> None:
    """Serve Dagster's web UI, which is read-only by default, and run the job every night."""
    from ..history import open_instance

    paths = SitePaths.open(site)
    with open_instance(paths):
        pass
    env = os.environ | {
        "DAGSTER_HOME": str(paths.dagster_home),
        "COLDAISLE_SITE": str(paths.root),
    }
    target = [
        "--module-name",
        "coldaisle.pipelines.definitions",
        "--log-level",
        "warning",
        "--code-server-log-level",
        "warning",
    ]
    web_options = [
        "--host",
        host,
        "--port",
        str(port),
        *([] if allow_launch else ["--read-only"]),
    ]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    children = [
        subprocess.Popen([_script(name), *options, *target], env=env, cwd=paths.dagster_home)
        for name, options in (("dagster-webserver", web_options), ("dagster-daemon", ["run"]))
    ]
    settings = paths.settings
    print_message(
        f"Dagster is at http://{host}:{port}. The job runs at {settings.schedule.at}"
        f" {settings.timezone}. Ctrl-C stops the UI and the schedule."
    )
    if not allow_launch:
        print_message("The UI is read-only. To start and stop runs from it, add --allow-launch.")
    try:
        while all(child.poll() is None for child in children):
            time.sleep(0.2)
        raise ColdaisleError(
            "Dagster stopped; its message is above. If the port is taken, give --port."
        )
    except KeyboardInterrupt:
        pass
    finally:
        for child in children:
            child.terminate()
        for child in children:
            child.wait()


def _script(name: str) -> str:
    """Return the path of one of Dagster's commands, preferring the one installed with coldaisle."""
    folders = [sysconfig.get_path("scripts"), str(Path(sys.argv[0]).parent), *os.get_exec_path()]
    if not (path := shutil.which(name, path=os.pathsep.join(folders))):
        raise ColdaisleError(f"{name} was not found. Put the folder that holds it on PATH.")
    return str(Path(path).absolute())
