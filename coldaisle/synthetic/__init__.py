"""A simulated cluster with known truth. It imports none of the analysis."""

from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor, wait
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl

from .files import confluent_day, room_day, sacct_text
from .fleet import FAULTS, SHARED_FAULTS, START, TIMEZONE, make_fleet
from .jobs import JOB_MIN, make_jobs
from .judge import World
from .physics import Day, run_room
from .sweeps import TRUTH, make_sweeps

__all__ = ["TIMEZONE", "World", "simulate"]


def simulate(
    folder: Path,
    *,
    seed: int = 0,
    nodes: int = 434,
    days: int = 14,
    fault_share: float = 0.08,
    shared_faults: Collection[str] = (),
    every_min: int = 5,
    gzip: bool = True,
    job_min: float = JOB_MIN,
) -> World:
    """Write what a site would have to `folder/raw`, and the answers to `folder/truth`."""
    rng = np.random.default_rng(seed)
    raw, truth = folder / "raw", folder / "truth"
    (raw / "telemetry").mkdir(parents=True, exist_ok=True)
    truth.mkdir(exist_ok=True)
    fleet = make_fleet(nodes, days, fault_share, shared_faults, rng)
    jobs = make_jobs(fleet, days, rng, job_min)

    fleet.select("node", "rack", "slot", "node_type", "cores", "gpus", "memory_gb").write_csv(
        raw / "nodes.csv"
    )
    (raw / "sacct.psv").write_text(sacct_text(jobs, fleet, days))
    sweeps = make_sweeps(rng)
    sweeps.drop(TRUTH).write_csv(raw / "sweeps.csv")
    meters_kwh = rng.uniform(100, 5000, nodes)

    def log(number: int, day: Day) -> pl.DataFrame:
        rows = confluent_day(fleet, number, day, meters_kwh, every_min, rng)
        path = raw / "telemetry" / f"{START + timedelta(days=number):%Y-%m-%d}.csv"
        if gzip:
            rows.write_csv(f"{path}.gz", compression="gzip", compression_level=1)
        else:
            rows.write_csv(path)
        meters_kwh[:] += day.signals["power"].sum(axis=0) / 60_000
        return room_day(number, day, rng)

    energies, logs = [], list[Future[pl.DataFrame]]()
    # Each day is logged while the next is simulated. One worker keeps the noise in order.
    with ThreadPoolExecutor(1) as logger:
        for number, day in enumerate(run_room(fleet, jobs, days)):
            wait(logs[-1:])
            logs.append(logger.submit(log, number, day))
            energies.append(day.job_energy)
    pl.concat(done.result() for done in logs).write_csv(raw / "room.csv")

    def dated(day: str) -> pl.Expr:
        happens = pl.col("fault").is_not_null() & (pl.col(day) < days)
        return pl.when(happens).then(pl.lit(START.date()) + pl.duration(days=pl.col(day)))

    fleet.select(
        "node",
        "fault",
        "always_busy",
        "silicon",
        cause=pl.col("fault").replace(FAULTS | SHARED_FAULTS),
        since=dated("onset_day"),
        repaired=dated("repair_day"),
    ).write_csv(truth / "nodes.csv")
    energy = pl.concat(energies).group_by("job_id").sum()
    jobs.select("job_id", "user_name", "intensity").join(
        energy, "job_id", maintain_order="left"
    ).write_csv(truth / "jobs.csv")
    return World(fleet, jobs, sweeps, days)
