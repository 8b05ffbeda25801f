"""What the simulator's own physics makes of another schedule of its jobs."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from .jobs import DAY_MIN
from .physics import CONCAVITY, run_room
from .sweeps import TRUTH


@dataclass(frozen=True)
class World:
    fleet: pl.DataFrame
    jobs: pl.DataFrame
    sweeps: pl.DataFrame
    days: int

    def judge(self, schedule: pl.DataFrame, first_day: int, limit_c: float) -> dict[str, float]:
        """`schedule` has job_id, nodes, threads and freq_mhz (null: as it was), and in minutes
        `start`, from the first day, and `run`, at the job's own setting."""
        key = ["app", "node_type", "threads", "freq_mhz"]
        truth = self.sweeps.select(*key, *TRUTH)
        top = pl.lit(self.sweeps["freq_mhz"].max())
        hosts = pl.element().replace_strict(self.fleet["node"], range(len(self.fleet)))
        own = self.jobs.with_columns(threads="cores", freq_mhz=top).join(truth, key, "left")
        jobs = (
            schedule.with_columns(
                pl.col("freq_mhz").cast(pl.Int64), pl.col("job_id").cast(pl.UInt32)
            )
            .join(own.drop("start", "end", "hosts"), "job_id", suffix="_own")
            .join(truth, key, "left", suffix="_set")
            .with_columns(
                hosts=pl.col("nodes").list.eval(hosts),
                cores=pl.coalesce("threads", "cores"),
                start=(pl.col("start") + first_day * DAY_MIN).round().cast(pl.Int64),
                run=pl.col("run") * _ratio("true_time_s"),
                activity=pl.col("activity") * _ratio("switching") ** (1 / CONCAVITY),
            )
            .with_columns(end=pl.col("start") + pl.col("run").round().cast(pl.Int64))
        )
        span = range(first_day, int(jobs["end"].to_numpy().max()) // DAY_MIN + 1)
        days = list(run_room(self.fleet, jobs, self.days, span))
        hottest = np.vstack([np.maximum(day.signals["cpu1"], day.signals["cpu2"]) for day in days])
        energy = pl.concat(day.job_energy for day in days).group_by("job_id").sum()
        edp = jobs.join(energy, "job_id").select((60 * pl.col("run") * pl.col("energy_j")).mean())
        return {
            "hot_node_hours": float((hottest >= limit_c).sum() / 60),
            "peak_c": float(hottest.max()),
            "edp_js": edp.item(),
        }


def _ratio(name: str) -> pl.Expr:
    return (pl.col(f"{name}_set") / pl.col(name)).fill_null(1)
