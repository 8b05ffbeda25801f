"""The simulation as a site's own files: Confluent CSV, sacct -P and an inventory."""

from datetime import timedelta

import numpy as np
import polars as pl

from .fleet import START, TIMEZONE
from .jobs import DAY_MIN
from .physics import Day

_FULL_RPM, _RPM_STEP = 16_000, 64
_OUTAGE_CHANCE = 0.03


def confluent_day(
    fleet: pl.DataFrame,
    day: int,
    truth: Day,
    meters_kwh: np.ndarray,
    every_min: int,
    rng: np.random.Generator,
) -> pl.DataFrame:
    """What `nodesensors -c` would log: noisy whole numbers in local time, with gaps."""
    true = {name: values[::every_min] for name, values in truth.signals.items()}
    samples, size = true["power"].shape

    def whole(values: np.ndarray, noise: float, step: int = 1) -> np.ndarray:
        return (
            np.asarray(
                np.rint(values / step + rng.normal(0, noise / step, values.shape)) * step, np.int32
            )
            .clip(0)
            .ravel()
        )

    def percent(share: np.ndarray) -> np.ndarray:
        return whole(100 * share, 0.5).clip(0, 100)

    used_kwh = truth.signals["power"].cumsum(axis=0) - truth.signals["power"]
    columns = {
        "Sys Power (W)": whole(true["power"], 4),
        "CPU Power (W)": whole(true["cpu_w"], 3),
        "Mem Power (W)": whole(true["mem_w"], 1),
        **{
            f"Fan {module}{rotor} Tach (RPM)": whole(
                _FULL_RPM * ratio * true["weak_fan" if module == 3 else "fan"], 60, _RPM_STEP
            )
            for module in range(1, 6)
            for rotor, ratio in (("A", 1.0), ("B", 0.9))
        },
        "Sys Utilization (%)": percent(np.maximum(true["cpu_use"], true["mem_use"])),
        "CPU Utilization (%)": percent(true["cpu_use"]),
        "Mem Utilization (%)": percent(true["mem_use"]),
        "IO Utilization (%)": percent(0.1 * true["mem_use"]),
        "Ambient Temp (°C)": whole(true["inlet"] + fleet["inlet_bias_c"].to_numpy(), 0.2),
        "CPU 1 Temp (°C)": whole(true["cpu1"], 0.7),
        "CPU 2 Temp (°C)": whole(true["cpu2"], 0.7),
        "Exhaust Temp (°C)": whole(true["exhaust"], 0.3),
        "SysAirFlow (CFM)": whole(true["airflow"], 0.5),
        "DC Energy (kWh)": (meters_kwh + used_kwh[::every_min] / 60_000).round(4).ravel(),
        "GPU Temp (°C)": whole(true["gpu"], 0.7),
        "GPU Power (W)": whole(true["gpu_w"], 4),
    }
    first = START + timedelta(days=day)
    times = pl.datetime_range(
        first, first + timedelta(days=1), f"{every_min}m", closed="left", eager=True
    )
    stamps = times.dt.convert_time_zone(TIMEZONE).dt.to_string("%Y-%m-%dT%H:%M:%S.") + pl.Series(
        rng.integers(0, 1000, [samples])
    ).cast(pl.String)
    sample, host = np.divmod(np.arange(samples * size), size)
    outage_from = np.where(
        rng.random(size) < _OUTAGE_CHANCE, rng.integers(0, samples, size), samples
    )
    outage_to = outage_from + rng.integers(1, samples // 4 + 2, size)
    lost = ((sample >= outage_from[host]) & (sample < outage_to[host])) | (
        rng.random(len(host)) < 0.002
    )
    rows = pl.DataFrame({"time": stamps[sample], "node": fleet["node"][host], **columns})
    return rows.with_columns(pl.when(fleet["gpus"][host] > 0).then(pl.col("^GPU.*$"))).filter(~lost)


def room_day(day: int, truth: Day, rng: np.random.Generator) -> pl.DataFrame:
    """What a building management system would log, every ten minutes."""
    supply = truth.supply_c[::10]
    inlet, exhaust = (np.median(truth.signals[name][::10], axis=1) for name in ("inlet", "exhaust"))
    readings = {
        "CRAC Supply Temp": supply,
        "CRAC Return Temp": 0.4 * supply + 0.6 * exhaust,
        "Cold Aisle Temp": inlet,
        "Hot Aisle Temp": 0.15 * supply + 0.85 * exhaust,
        "Humidity (%)": 48 * np.exp(-0.06 * (supply - 18)),
    }
    first = START + timedelta(days=day)
    return pl.DataFrame(
        {
            "time": pl.datetime_range(
                first, first + timedelta(days=1), "10m", closed="left", eager=True
            )
        }
        | {name: rng.normal(values, 0.1).round(1) for name, values in readings.items()}
    )


def sacct_text(jobs: pl.DataFrame, fleet: pl.DataFrame, days: int) -> str:
    """What `sacct -P` would print at the end of the run: a line per job, and one for its step."""
    now = days * DAY_MIN
    running = pl.col("end") > now
    width = pl.col("hosts").list.len()
    cpus = pl.col("cores") * width
    elapsed = (pl.min_horizontal("end", now) - pl.col("start")) * 60
    types = fleet.select(
        "node_type", mb_per_core=1024 * pl.col("memory_gb") // pl.col("cores")
    ).unique()
    gpus = (
        pl.when(pl.col("gpus") > 0)
        .then(pl.format(",gres/gpu={}", pl.col("gpus") * width))
        .otherwise(pl.lit(""))
    )
    timed_out = pl.col("end") - pl.col("start") >= pl.col("limit")
    lines = jobs.join(types, "node_type", maintain_order="left").select(
        JobID=pl.col("job_id").cast(pl.String),
        User="user_name",
        Account=pl.format("project{}", pl.col("user_name").str.tail(1)),
        Partition="node_type",
        State=pl.when(running)
        .then(pl.lit("RUNNING"))
        .when(timed_out)
        .then(pl.lit("TIMEOUT"))
        .otherwise(pl.lit("COMPLETED")),
        ExitCode=pl.lit("0:0"),
        Submit=_local("submit"),
        Start=_local("start"),
        End=pl.when(running).then(pl.lit("Unknown")).otherwise(_local("end")),
        Elapsed=_duration(elapsed),
        Timelimit=_duration(pl.col("limit") * 60),
        NCPUS=cpus,
        NodeList=pl.col("hosts")
        .list.eval(pl.element().replace_strict(range(len(fleet)), fleet["node"]))
        .list.join(","),
        AllocTRES=pl.format(
            "cpu={}{},mem={}M,node={}", cpus, gpus, cpus * pl.col("mb_per_core"), width
        ),
        TotalCPU=_duration((elapsed * cpus * pl.col("cpu_use") * ~running).cast(pl.Int64)),
        NTasks=cpus,
        MaxRSS=pl.when(~running).then(
            pl.format("{}K", (1024 * pl.col("mb_per_core") * pl.col("mem_use")).cast(pl.Int64))
        ),
        JobName=pl.format("{}_{}", "app", pl.col("job_id") % 97),
    )
    steps = lines.drop("User", "Partition", "Timelimit").with_columns(pl.col("JobID") + ".0")
    both = pl.concat([lines.with_columns(NTasks=None, MaxRSS=None), steps], how="diagonal_relaxed")
    return both.sort("JobID").write_csv(separator="|", quote_style="never")


def _local(minutes: str) -> pl.Expr:
    time = pl.lit(START) + pl.duration(minutes=pl.col(minutes))
    return time.dt.convert_time_zone(TIMEZONE).dt.to_string("%Y-%m-%dT%H:%M:%S")


def _duration(seconds: pl.Expr) -> pl.Expr:
    days = (
        pl.when(seconds >= 86_400).then(pl.format("{}-", seconds // 86_400)).otherwise(pl.lit(""))
    )
    clock = (
        (seconds // unit % most).cast(pl.String).str.zfill(2)
        for unit, most in ((3600, 24), (60, 60), (1, 60))
    )
    return days + pl.concat_str(clock, separator=":")
