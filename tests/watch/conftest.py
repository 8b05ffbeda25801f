"""A small watched site whose readings come from a formula."""

import json
import shutil
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest

from tests.fleets import NODE, march
from tests.support import coldaisle, configure, update

# The first sample that the nightly run has not read.
TODAY = march(3)
# The number of the sample, counted from `TODAY`. Samples are five minutes apart.
SAMPLE = (pl.col("time") - TODAY).dt.total_minutes() // 5


def readings(first, last, *, busy=None, heat=0, inlet=0, fan=1, throttled=0):
    """Return the samples from `first` up to `last` of twelve nodes, which are busy by default."""
    n, use = pl.col("n"), pl.col("cpu_pct") / 100
    times = pl.select(time=TODAY + pl.duration(minutes=5 * pl.int_range(first, last)))
    noise = (n + 7 * SAMPLE + 10**4).hash(1) % 100 / 100
    return (
        times.join(pl.select(n=pl.int_range(12)), how="cross")
        .with_columns(node="n" + n.cast(pl.String).str.zfill(2))
        .with_columns(cpu_pct=100.0 * (pl.lit(True) if busy is None else busy))
        .with_columns(inlet_c=20 + noise / 2 + inlet, power_w=100 + 200 * use + 5 * noise)
        .select(
            *("time", "node", "cpu_pct", "inlet_c", "power_w"),
            cpu1_c=pl.col("inlet_c") + 10 + 30 * use + noise,
            cpu2_c=pl.col("inlet_c") + 10 + 20 * use + noise + heat,
            fan1_rpm=(5000 + 3000 * use + 50 * noise) * fan,
            fan2_rpm=5000 + 3000 * use + 50 * noise,
            cpu_throttled_pct=100.0 * pl.lit(1) * throttled,
        )
    )


@dataclass
class Watched:
    """A site, with shortcuts to feed its log and to watch it."""

    root: Path

    def feed(self, rows, name="sensors.csv"):
        path = self.root / "raw" / name
        is_new = not path.exists()
        with path.open("ab") as file:
            rows.write_csv(file, include_header=is_new)

    def watch(self, rows=None):
        """Feed any rows, make a pass as a new process would, and return the alerts in force."""
        if rows is not None:
            self.feed(rows)
        return json.loads(coldaisle("watch", "--once", "--site", self.root, "--format=json").out)

    def kinds(self, rows=None):
        return [(alert["kind"], *alert["nodes"]) for alert in self.watch(rows)]

    def sent(self):
        """Return the lines about alerts that the hook has received."""
        log = self.root / "hook.log"
        lines = log.read_text().splitlines() if log.exists() else []
        return [line for line in lines if line.startswith(("Started", "Ended"))]


def job(job_id, user, node, first, last=None):
    """Return a line of jobs.csv. `first` and `last` are numbers of samples."""
    start, end = (str(TODAY + timedelta(minutes=5 * n)) if n else "" for n in (first, last))
    return f"{job_id},{user},run,{'COMPLETED' if end else 'RUNNING'},{node},8,{start},{end}\n"


@pytest.fixture(scope="session")
def two_days(tmp_path_factory):
    """Build the site. Its nodes are busy in every other hour, and ann has run one light job."""
    root = tmp_path_factory.mktemp("watched")
    (raw := root / "raw").mkdir()
    history = readings(-576, 0, busy=SAMPLE // 12 % 2 == 1)
    Watched(root).feed(history)
    nodes = history.select(NODE.unique().sort(), rack=pl.lit("r1"), cores=8)
    nodes.with_row_index("slot", 1).write_csv(raw / "nodes.csv")
    header = "job_id,user,app,state,nodes,cpus,start,end\n"
    (raw / "jobs.csv").write_text(header + job(1, "ann", "n00", -24, -12))
    coldaisle("init", root, raw, "--timezone=UTC")
    configure(root, "schedule", hook="test ! -e broken && cat >> hook.log")
    update(root)
    return root


@pytest.fixture
def watched(two_days, tmp_path):
    return Watched(shutil.copytree(two_days, tmp_path / "site", symlinks=True))
