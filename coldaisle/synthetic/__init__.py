"""A simulated cluster with known truth. It imports none of the analysis."""

from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl

from .files import confluent_day, sacct_text
from .fleet import START, TIMEZONE, make_fleet
from .jobs import make_jobs
from .physics import run_room
from .sweeps import make_sweeps

__all__ = ["TIMEZONE", "simulate"]


def simulate(
    folder: Path,
    *,
    seed: int = 0,
    nodes: int = 434,
    days: int = 14,
    fault_share: float = 0.08,
    every_min: int = 5,
    gzip: bool = True,
) -> None:
    """Write what a site would have to `folder/raw`, and the answers to `folder/truth`."""
    rng = np.random.default_rng(seed)
    raw, truth = folder / "raw", folder / "truth"
    (raw / "telemetry").mkdir(parents=True, exist_ok=True)
    truth.mkdir(exist_ok=True)
    fleet = make_fleet(nodes, days, fault_share, rng)
    jobs = make_jobs(fleet, days, rng)

    fleet.select("node", "rack", "slot", "node_type", "cores", "gpus", "memory_gb").write_csv(
        raw / "nodes.csv"
    )
    (raw / "sacct.psv").write_text(sacct_text(jobs, fleet, days))
    make_sweeps(rng).write_csv(raw / "sweeps.csv")
    meters_kwh = rng.uniform(100, 5000, nodes)
    energies = []
    for number, day in enumerate(run_room(fleet, jobs, days)):
        rows = confluent_day(fleet, number, day, meters_kwh, every_min, rng)
        name = f"{START + timedelta(days=number):%Y-%m-%d}.csv"
        if gzip:
            rows.write_csv(
                raw / "telemetry" / f"{name}.gz", compression="gzip", compression_level=1
            )
        else:
            rows.write_csv(raw / "telemetry" / name)
        meters_kwh += day.signals["power"].sum(axis=0) / 60_000
        energies.append(day.job_energy)

    onset = pl.lit(START.date()) + pl.duration(days=pl.col("onset_day"))
    since = pl.when(pl.col("fault").is_not_null()).then(onset)
    fleet.select("node", "fault", "always_busy", "silicon", since=since).write_csv(
        truth / "nodes.csv"
    )
    energy = pl.concat(energies).group_by("job_id").sum()
    jobs.select("job_id", "user_name", "intensity").join(
        energy, "job_id", maintain_order="left"
    ).write_csv(truth / "jobs.csv")
