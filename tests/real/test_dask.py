"""Per-file and per-day work on real Dask clusters: a local one, and one in Slurm's jobs."""

import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from coldaisle.synthetic import TIMEZONE
from tests.real.servers import listens, output, running, slurm_cluster, wait_until
from tests.support import COMMAND, assert_same_tables, coldaisle, configure, edit_settings

ADDRESS = "tcp://127.0.0.1:8786"
DASK = [sys.executable, "-m", "dask"]
QUIET = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
# Loaded into a worker, it kills it as the first day of steps is about to take its name.
DIE_IN_A_WRITE = """
import os, signal, sys
def die(event, arguments):
    if event == "os.rename" and "node_steps" in str(arguments[1]):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(die)
"""


@pytest.fixture
def fresh(simulation, tmp_path):
    coldaisle("init", tmp_path / "site", simulation / "raw", "--timezone", TIMEZONE)
    return tmp_path / "site"


@pytest.fixture
def worker(tmp_path):
    """Starts a scheduler, and gives a way to start its workers."""
    with ExitStack() as stack:

        def start(*options, under=()):
            command = [*under, *DASK, "worker", ADDRESS, "--no-nanny", "--nthreads=1", *QUIET]
            log = tmp_path / f"worker{len(list(tmp_path.glob('worker*')))}.log"
            process = stack.enter_context(running([*command, *options], log))
            wait_until(lambda: "Registered to" in log.read_text(), "a worker")
            return process

        start.scheduler = stack.enter_context(
            running([*DASK, "scheduler", *QUIET], tmp_path / "scheduler.log")
        )
        wait_until(lambda: listens(8786), "Dask's scheduler")
        yield start


def run(site, code=0):
    done = subprocess.run([*COMMAND, "run"], cwd=site, capture_output=True, text=True, timeout=400)
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr
    return done.stderr


def test_dask_gives_the_same_tables_though_a_worker_is_killed(worker, fresh, site, tmp_path):
    (tmp_path / "die.py").write_text(DIE_IN_A_WRITE)
    doomed, _ = worker("--preload", tmp_path / "die.py"), worker()
    configure(fresh, "workers", dask=ADDRESS)
    run(fresh)
    assert doomed.poll() == -signal.SIGKILL
    assert_same_tables(site, fresh)


def test_dask_without_workers_or_a_shared_disk_is_explained(worker, fresh):
    configure(fresh, "workers", dask=ADDRESS, wait_s=2)
    assert "had no worker for 2 s" in run(fresh, 1)
    worker(under=["unshare", "--mount", "sh", "-c", 'mount -t tmpfs x "$0"; exec "$@"', fresh])
    assert "cannot see" in run(fresh, 1)


def test_a_dask_scheduler_that_is_down_is_named(fresh, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "1s")
    configure(fresh, "workers", dask=ADDRESS)
    assert f"({ADDRESS}) cannot be reached" in run(fresh, 1)


def test_a_dask_scheduler_that_dies_is_named(worker, fresh, tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "2s")
    configure(fresh, "workers", dask=ADDRESS, wait_s=120)
    with ThreadPoolExecutor(1) as background:
        said = background.submit(run, fresh, 1)
        wait_until(lambda: "Receive client" in (tmp_path / "scheduler.log").read_text(), "the run")
        worker.scheduler.kill()
        assert f"({ADDRESS}) cannot be reached" in said.result()


def test_dask_in_slurm_jobs_gives_the_same_tables(fresh, site, monkeypatch):
    with tempfile.TemporaryDirectory() as name:
        monkeypatch.setenv("SLURM_CONF", f"{name}/slurm.conf")
        with slurm_cluster(Path(name)):
            sizes = {"jobs": 2, "cores": 1, "memory_gb": 3, "wait_s": 90}
            configure(fresh, "workers", dask="slurm", interface="lo", queue="nowhere", **sizes)
            assert "invalid partition" in run(fresh, 1)
            edit_settings(fresh, "nowhere", "main")
            run(fresh)
            wait_until(lambda: not output("squeue", "-h"), "the workers to end")
            run(fresh)
            jobs = output("sacct", "-nPX", "-o", "JobName").split()
    assert jobs == ["coldaisle"] * 2, "a run with nothing new starts no job"
    assert_same_tables(site, fresh)
