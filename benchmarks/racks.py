"""A benchmark of coolant loops (simulated), and of rack power and deliberate changes (real data).

Name `loops`, `racks` or `changes` to run only those parts.
"""

import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from clusters import DATA, built

from coldaisle.analysis.attention.wording import natural_order
from coldaisle.analysis.effects.table import change_effects
from coldaisle.analysis.facility.capacity import added_kw
from coldaisle.analysis.thermal.arrays import Grid, known_or
from coldaisle.core.tables import JOBS, NODE_PEERS, NODE_STEPS, NODES, RACK_DAYS
from coldaisle.lake.access import Tables
from coldaisle.lake.site import SitePaths
from coldaisle.synthetic import TIMEZONE, WaterFault, simulate

# What is planted in Quanah's readings.
PLANTED = {"cpu_c": 6, "power_w": -26, "fan_rpm": -800}
TRIALS = 100


def loops(folder):
    """Print the tickets that name a liquid-cooled node, in five runs of each case."""
    for seed in range(11, 16):
        clog = WaterFault("clog", 6.3, 0.3, loop=seed % 4, days=seed % 5)
        cases = {
            "clog": ([clog], True),
            "clog, no flow sensors": ([clog], False),
            "setpoint +6 °C": ([WaterFault("setpoint", 6.4, 6)], seed % 2 == 0),
            "healthy": ([], seed % 2 == 1),
        }
        for name, (faults, has_flow) in cases.items():
            run = folder / f"{seed}-{name}"
            options = {"nodes": 10, "days": 12, "fault_share": 0, "every_min": 10}
            simulate(
                run, seed=seed, gpu_nodes=16, water_faults=faults, flow_sensors=has_flow, **options
            )
            site = built(run / "site", run / "raw", timezone=TIMEZONE)
            of_gpus = pl.col("nodes").list.first().str.contains(r"^g\d")
            found = site.table("attention").filter(of_gpus)["kind", "title", "nodes"].rows()
            print(f"seed {seed}, {name} (L{clog.loop + 1}):", [(k, t, len(n)) for k, t, n in found])


def racks(sites):
    """Compare the racks' peaks with the raw files, and predict the peaks of hidden nodes."""
    for name, lake in sites.items():
        nodes = lake.read(NODES).drop_nulls("rack").sort("rack", "slot", "node")
        direct = (
            _raw_power(name)
            .join(nodes, "node")
            .group_by("rack", "time")
            .agg(pl.sum("watts"))
            .group_by("rack", day=pl.col("time").dt.date())
            .agg(direct_kw=pl.max("watts") / 1000)
            .filter(pl.col("direct_kw") > 0)
            .join(lake.read(RACK_DAYS), ["rack", "day"], "left")
        )
        gap = (direct["peak_kw"] - direct["direct_kw"]).abs()
        print(
            f"{name}: {(gap < 1e-6).sum()} of {len(gap)} rack-days equal; largest gap {gap.max()}"
        )
        days = lake.days(NODE_STEPS)
        for count in (1, 4, 8):
            # Marconi100 gives a period of 28 days in each quarter.
            periods = (days[start : start + 28] for start in range(0, len(days), 91))
            cases = np.array([c for p in periods for c in _hidden(lake, p, nodes, count)])
            true, low, middle, high, together = cases.T
            covered = np.mean((low <= true) & (true <= high))
            print(
                f"  {count} hidden: {len(true)} cases, {covered:.0%}"
                f" covered, {np.mean(true > high):.1%} above; mean error"
                f" {np.abs(middle - true).mean():.2f} kW, against"
                f" {np.abs(together - true).mean():.2f} if all peak together"
            )


def _raw_power(name):
    if name == "marconi100":
        rows = pl.read_parquet(DATA / name / "daily.parquet")
        return rows.select("node", time="timestamp", watts="total_power")
    files = (DATA / name / "telemetry").iterdir()
    rows = pl.concat(pl.read_csv(path, infer_schema=False) for path in files)
    time = pl.col("time").str.to_datetime(time_zone="UTC")
    return rows.select("node", time, watts=pl.col("Power (W)").cast(pl.Float64))


def _hidden(lake, days, nodes, count):
    """Hide some nodes of each rack from the method, and yield their true rise beside its answer."""
    steps = lake.scan(NODE_STEPS, days).select("node", "time", "power_w").drop_nulls().collect()
    grid = Grid.of(steps, "node", "time")
    nodes = nodes.join(grid.nodes.to_frame().with_row_index(), "node", maintain_order="left")
    kw, racks = grid["power_w"][nodes["index"]] / 1000, nodes["rack"].rle_id().to_numpy()
    rng = np.random.default_rng(count)
    for rack in rng.choice(racks.max() + 1, 100 if len(days) < 28 else 20):
        if len(own := np.flatnonzero(racks == rack)) <= count:
            continue
        hidden = own[(start := rng.integers(len(own) - count + 1)) : start + count]
        kept = np.setdiff1d(np.arange(len(kw)), hidden)
        whole, rest = (known_or(kw[n]).sum(axis=0).max() for n in (own, np.setdiff1d(own, hidden)))
        yield whole - rest, *added_kw(kw[kept], racks[kept], np.arange(len(kept)), count)


class Planted(Tables):
    """A lake's steps and jobs, with `PLANTED` added to some nodes from a time on."""

    def __init__(self, lake):
        self.lake, self.steps = lake, lake.read(NODE_STEPS)
        self.jobs, self.is_changed = lake.read(JOBS), pl.lit(False)

    def days(self, table):
        return self.lake.days(table)

    def scan(self, table, days=None):
        if table is JOBS:
            return self.jobs.lazy()
        steps = self.steps.lazy().filter(pl.col("time").dt.date().is_in(days))
        return steps.with_columns(pl.col(n) + size * self.is_changed for n, size in PLANTED.items())


def changes(lake):
    """Note changes at random times, which were made in half of the trials and not in the others."""
    tables, peers, rng = Planted(lake), lake.read(NODE_PEERS), np.random.default_rng(5)
    names, rows = sorted(peers["node"], key=natural_order), []
    for trial in range(2 * TRIALS):
        count = (1, 4, 12, 12, 60, len(names))[trial // 2 % 6]
        start = rng.integers(len(names) - count + 1)
        nodes = names[start : start + count]
        nodes = list(rng.choice(names, count, False)) if trial // 2 % 6 == 3 else nodes
        time = datetime(2020, 4, 25, tzinfo=UTC) + timedelta(hours=rng.uniform(0, 48))
        is_made = trial % 2 == 1
        tables.is_changed = pl.col("node").is_in(nodes) & (pl.col("time") >= time) & is_made
        events = pl.DataFrame({"time": time, "node": map(str, nodes), "text": "trial"})
        found = change_effects(tables, time.date(), events, peers, None)
        rows.append(found.with_columns(trial=trial, count=count, is_made=is_made))
    rows = pl.concat(rows)
    unmade = rows.filter(~pl.col("is_made")).group_by("trial", "count").agg(pl.any("is_clear"))
    print(f"Never made: {unmade['is_clear'].sum()} of {len(unmade)} got an effect")
    print("  those had these numbers of nodes:", sorted(unmade.filter("is_clear")["count"]))
    true = pl.col("measure").replace_strict(PLANTED, default=0)
    scores = {
        "cases": pl.count("difference_low"),
        "within": true.is_between("difference_low", "difference_high").mean(),
        "clear": pl.mean("is_clear"),
        "error": (pl.col("difference") - true).abs().median(),
    }
    made = rows.filter("is_made")
    with pl.Config(tbl_rows=40, float_precision=2):
        print(made.group_by("measure").agg(**scores).sort("measure"))
        planted = made.filter(pl.col("measure").is_in(list(PLANTED)))
        print(planted.group_by("measure", "count").agg(**scores).sort("measure", "count"))


def main(parts):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)

        def lake(name):
            if not (folder / name).exists():
                built(folder / name, DATA / name)
            return SitePaths.open(folder / name).lake

        if "racks" in parts:
            racks({name: lake(name) for name in ("quanah", "marconi100")})
        if "changes" in parts:
            changes(lake("quanah"))
        if "loops" in parts:
            loops(folder)


if __name__ == "__main__":
    main(sys.argv[1:] or ["racks", "changes", "loops"])
