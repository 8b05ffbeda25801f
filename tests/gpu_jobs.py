"""Sites and trials whose GPU jobs take their time and power from a measured or made-up sweep."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from coldaisle.core.tables import JOBS

START = datetime(2025, 3, 3, tzinfo=UTC)


def relative_sweeps(path):
    """Return each run of a file in gpu-clocks beside its application's run at the highest clock."""

    def top(name):
        return pl.col(name).sort_by("freq_mhz").last().over("app")

    return (
        pl.read_csv(path)
        .select(
            "app",
            "freq_mhz",
            share=pl.col("freq_mhz") / top("freq_mhz"),
            time=pl.col("time_s") / top("time_s"),
            energy=pl.col("energy_j") / top("energy_j"),
            memory=top("dram_active"),
            watts=top("energy_j") / top("time_s"),
            use=pl.coalesce(pl.col("^gpu_pct$").sort_by("freq_mhz").last().over("app"), 100) / 100,
        )
        .sort("app", "share")
    )


def write_logs(raw, jobs, start=START):
    """Write DCGM's series, sacct and an inventory for jobs that each hold GPU 1 of its own node.

    A job is a dict with `app`, `mhz`, `watts` and `memory`, and maybe `user`, `run_s`, `advice`.
    """
    raw.mkdir(parents=True)
    series, records = (
        [],
        ["JobID|User|JobName|Partition|State|Start|End|NCPUS|NodeList|AllocTRES|AdminComment"],
    )
    for n, job in enumerate(jobs, 1):
        begin = start + timedelta(minutes=30)
        end = begin + timedelta(seconds=round(job.get("run_s", 3600)))
        times = "|".join(f"{time:%FT%T}" for time in (begin, end))
        records.append(
            f"{n}|{job.get('user', 'ann')}|{job['app']}|gpu|COMPLETED|{times}|4|n{n}"
            f"|cpu=4,gres/gpu=1,node=1|{job.get('advice', '')}"
        )
        for step in range(36):
            time = start + timedelta(minutes=5 * step)
            for gpu in (0, 1):
                works, noise = gpu == 1 and begin <= time < end, step % 3 / 10
                labels = f'Hostname="n{n}",gpu="{gpu}"' + f',hpc_job="{n}"' * works
                values = {
                    "DEV_SM_CLOCK": job["mhz"] if works else 210,
                    "DEV_POWER_USAGE": (job["watts"] if works else 30) + noise,
                    "DEV_GPU_UTIL": 100 * works,
                    "DEV_GPU_TEMP": 30 + 25 * works + step % 2,
                    "PROF_DRAM_ACTIVE": job["memory"] * works,
                }
                stamp = int(time.timestamp()) * 1000
                series += [f"DCGM_FI_{name}{{{labels}}} {v} {stamp}" for name, v in values.items()]
    (raw / "dcgm.prom").write_text("\n".join(series) + "\n")
    (raw / "sacct.psv").write_text("\n".join(records) + "\n")
    (raw / "nodes.csv").write_text(f"node,node_type,cores,gpus\nn[1-{len(jobs)}],card,4,2\n")
    return raw


def trial_jobs(rng, count, time, energy, *, noise=0.1, mhz=1200, name="app"):
    """Return rows like `profiled_jobs` for a trial of 1,200 MHz, which truly has these ratios."""
    is_tuned = rng.random(count) < 0.5
    elapsed_s = 3600 * rng.lognormal(0, noise, count) * np.where(is_tuned, time, 1)
    power_w = 250 * rng.lognormal(0, 0.03, count) * np.where(is_tuned, energy / time, 1)
    rows = pl.DataFrame({"elapsed_s": elapsed_s, "arm": np.where(is_tuned, "tuned", "control")})
    return JOBS.conform(rows).with_columns(
        rows["arm"],
        job_id=pl.int_range(count).cast(pl.String),
        start_time=pl.lit(START) + pl.duration(hours=pl.int_range(count)),
        user_name=pl.lit("ann"),
        app=pl.lit(name),
        node_type=pl.lit("card"),
        state=pl.lit("COMPLETED"),
        gpu_freq_mhz=1200.0,
        mhz=np.where(is_tuned, mhz, 1500.0),
        power_w=power_w,
        energy_j=power_w * elapsed_s,
        use=1.0,
        memory=0.85,
        gpu_share=1.0,
        gpu_hours=1.0,
    )
