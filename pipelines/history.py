"""Dagster's history of the runs, which is kept in the site's .dagster folder."""

import json
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import dagster as dg

from coldaisle.core.atomic import atomic_replace, file_lock, write_text
from coldaisle.lake.site import SitePaths


def open_instance(paths: SitePaths) -> dg.DagsterInstance:
    """Write the site's dagster.yaml, and open the Dagster instance that it describes."""
    home = paths.dagster_home
    # The module names are the ones that Dagster's documentation gives for dagster.yaml.
    settings = {
        # Dagster must not report usage to its makers, or invite the user to sign up.
        "telemetry": {"enabled": False},
        "nux": {"enabled": False},
        # The assets print nothing, and capturing stderr would break the progress line.
        "compute_logs": {
            "module": "dagster.core.storage.noop_compute_log_manager",
            "class": "NoOpComputeLogManager",
        },
        # The site's lock makes runs take turns. In Dagster's queue, a killed run keeps its place.
        "run_coordinator": {
            "module": "dagster.core.run_coordinator",
            "class": "DefaultRunCoordinator",
        },
        "retention": {"schedule": {"purge_after_days": paths.settings.storage.keep_runs}},
    }
    # The lock stops two first runs from both creating the databases. The marker file lets the next
    # run see that a first run was killed while it created them.
    with file_lock(home / "setup.lock", lambda: None):
        unfinished = home / "unfinished"
        if unfinished.exists() or not (home / "history").exists():
            unfinished.touch()
            for databases in ("history", "schedules"):
                shutil.rmtree(home / databases, ignore_errors=True)
        _split_single_event_log(home / "history")
        write_text(home / "dagster.yaml", json.dumps(settings, indent=2))
        instance = dg.DagsterInstance.local_temp(str(home))
        unfinished.unlink(missing_ok=True)
    return instance


@contextmanager
def databases_kept_open(paths: SitePaths, run_id: str) -> Iterator[None]:
    """Hold a connection to each database that a run's events go to, which saves seconds.

    Dagster connects anew for each of some hundred events. Whenever a database's last connection
    closes, SQLite folds its log into it and waits for the disk.
    """
    with ExitStack() as connections:
        for name in ("index", run_id):
            path = paths.dagster_home / "history" / "runs" / f"{name}.db"
            database = connections.enter_context(closing(sqlite3.connect(path)))
            database.execute("PRAGMA journal_mode=WAL")
            database.execute("SELECT count(*) FROM sqlite_master").fetchall()
        yield


def forget_old_runs(instance: dg.DagsterInstance, current: dg.DagsterRun, keep: int) -> None:
    """Delete old runs of the job until `keep` remain, counting the current one.

    Runs that are newer than the current one are waiting for the lock, and are left alone.
    """
    same_job = dg.RunsFilter(job_name=current.job_name)
    for record in instance.get_run_records(same_job, cursor=current.run_id)[keep - 1 :]:
        instance.delete_run(record.dagster_run.run_id)


def _split_single_event_log(history: Path) -> None:
    """Move events from the first release's single event_log.db to Dagster's default layout.

    That layout has a database for each run and an index of all runs, all with the same tables. The
    old file is moved last, so an interrupted move starts again.
    """
    single = history / "event_log.db"
    if not single.exists():
        return
    with closing(sqlite3.connect(single)) as events:
        events.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # The file is moved without its log.
        for (run_id,) in events.execute("SELECT DISTINCT run_id FROM event_logs").fetchall():
            with (
                atomic_replace(history / "runs" / f"{run_id}.db") as copy,
                closing(sqlite3.connect(copy, isolation_level=None)) as one_run,
            ):
                events.backup(one_run)
                one_run.execute("DELETE FROM event_logs WHERE run_id != ?", [run_id])
                one_run.execute("VACUUM")
    (history / "runs").mkdir(exist_ok=True)
    single.replace(history / "runs" / "index.db")
