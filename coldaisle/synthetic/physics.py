"""The room, minute by minute, under any schedule.

This is on purpose not what the analysis fits: it has thermal lag, leakage that grows with
temperature, fans that respond, a second socket in the first one's wake, and exhaust that finds
its way back to the tops of the racks.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from .jobs import DAY_MIN

_SOCKET_LAG, _FAN_LAG, _AIR_LAG = 0.33, 0.5, 0.25
_W_PER_CFM_C = 0.57
_BOARD_W = 45
CONCAVITY = 0.85
_GPU_IDLE_W, _GPU_BUSY_W = 45, 290
_ACTIVE_CORES = pl.col("cores") * pl.col("cpu_use") * pl.col("activity")
_SIGNALS = ("inlet", "exhaust", "cpu1", "cpu2", "gpu", "fan", "airflow", "cpu_w", "power")


@dataclass(frozen=True)
class Day:
    """Noiseless readings, each an array of minutes by nodes, and each job's true energy."""

    signals: dict[str, np.ndarray]
    supply_c: np.ndarray
    job_energy: pl.DataFrame


def run_room(
    fleet: pl.DataFrame, jobs: pl.DataFrame, days: int, only: range | None = None
) -> Iterator[Day]:
    """`jobs` needs job_id, start, end, hosts, cores, gpus, cpu_use, mem_use and activity.

    `only` is the days to run, which may go past the last; the faults then stay as they were.
    """
    node = {column.name: column.to_numpy() for column in fleet if column.dtype.is_numeric()}
    size = len(fleet)
    state = {
        "sockets": np.full((2, size), 40.0),
        "fan": np.full(size, 0.4),
        "exhaust": np.full(size, 26.0),
        "gpu": np.full(size, 30.0),
    }
    stays = jobs.explode("hosts")
    for day in only or range(days):
        today = stays.with_columns(
            (pl.col("start", "end") - day * DAY_MIN).clip(0, DAY_MIN)
        ).filter(pl.col("end") > pl.col("start"))
        work = {
            "cpu": _spread(today, pl.col("cores") * pl.col("cpu_use"), size) / node["cores"],
            "active": _spread(today, _ACTIVE_CORES, size) / node["cores"],
            "mem": _spread(today, pl.col("cores") * pl.col("mem_use"), size) / node["cores"],
            "gpus": _spread(today, pl.col("gpus"), size),
        }
        supply_c = _supply_c(day, days)
        signals = _run_day(node, _faults(fleet, min(day, days - 1)), work, state, supply_c)
        yield Day(
            signals | {"cpu_use": work["cpu"], "mem_use": work["mem"]},
            supply_c,
            _job_energy(today, node, work, signals),
        )


def _spread(stays: pl.DataFrame, amount: pl.Expr, size: int) -> np.ndarray:
    """The sum of an amount over the jobs on each node in each minute."""
    values, hosts = stays.select(amount).to_series().to_numpy(), stays["hosts"].to_numpy()
    changes = np.zeros((DAY_MIN + 1, size))
    np.add.at(changes, (stays["start"].to_numpy(), hosts), values)
    np.subtract.at(changes, (stays["end"].to_numpy(), hosts), values)
    return np.asarray(changes.cumsum(axis=0)[:-1].round(9).clip(0))


def _faults(fleet: pl.DataFrame, day: int) -> dict[str, np.ndarray]:
    fault = pl.col("fault")

    def effect(planted: pl.Expr, healthy: float, mild: float, severe: float) -> np.ndarray:
        active = planted & (pl.col("onset_day") <= day) & (pl.col("repair_day") > day)
        value = mild + (severe - mild) * pl.col("severity")
        return fleet.select(pl.when(active).then(value).otherwise(healthy)).to_series().to_numpy()

    sockets = [pl.col("faulty_socket") == socket for socket in (0, 1)]
    poor = [(fault == "heat_transfer") | ((fault == "one_socket") & this) for this in sockets]
    return {
        "inlet_c": effect(fault.is_in(["warm_inlet", "rack_top", "warm_rack"]), 0, 5, 10),
        "resistance": np.stack([effect(planted, 1, 1.25, 1.6) for planted in poor]),
        "airflow": effect(fault == "weak_fan", 1, 0.68, 0.5),
        "switching": effect(fault == "high_power", 1, 1.25, 1.45),
        "preheat_c": effect(fault == "chassis_position", 0, 9, 13),
        "inlet_error_c": effect(fault == "inlet_sensor", 0, 6, 12),
        "cpu_error_c": np.stack([effect((fault == "cpu_sensor") & s, 0, 10, 18) for s in sockets]),
    }


def _supply_c(day: int, days: int) -> np.ndarray:
    """It follows the day and the weather. In a run of a week or more, the cooling fails once."""
    time = day + np.arange(DAY_MIN) / DAY_MIN
    hours_failed = 24 * (time - int(0.8 * days)) - 13
    failure = np.interp(hours_failed, [0, 0.75, 2.5, 4], [0, 8, 9, 0]) * (days >= 7)
    return np.asarray(
        18 + np.sin(2 * np.pi * (time - 0.35)) + 0.7 * np.sin(2 * np.pi * time / 9) + failure
    )


def _run_day(
    node: dict[str, np.ndarray],
    fault: dict[str, np.ndarray],
    work: dict[str, np.ndarray],
    state: dict[str, np.ndarray],
    supply_c: np.ndarray,
) -> dict[str, np.ndarray]:
    rack = node["rack_index"]
    recirculation = 0.12 * (node["slot"] / node["per_rack"]) ** 3
    in_rack = np.bincount(rack)
    busy_w = node["socket_busy_w"] * node["silicon"] * fault["switching"]
    switching = node["socket_idle_w"] + busy_w * work["active"] ** CONCAVITY
    out = {name: np.empty_like(switching) for name in _SIGNALS}
    out["mem_w"] = node["memory_gb"] * (0.04 + 0.1 * work["mem"] + 0.03 * work["cpu"])
    out["gpu_w"] = _GPU_IDLE_W * node["gpus"] + _GPU_BUSY_W * node["silicon"] * work["gpus"]
    gpu_rise = 6 + 42 * (work["gpus"] > 0)
    sockets, fan, exhaust, gpu = (state[name] for name in ("sockets", "fan", "exhaust", "gpu"))
    for minute, supply in enumerate(supply_c):
        hot_aisle = (np.bincount(rack, exhaust) / in_rack)[rack]
        inlet = (
            supply + node["rack_offset_c"] + recirculation * (hot_aisle - supply) + fault["inlet_c"]
        )
        hottest = (sockets + fault["cpu_error_c"]).max(axis=0)
        wanted = 0.4 + np.maximum(hottest - 58, 0) / 110 + 0.06 * work["gpus"][minute]
        fan += _FAN_LAG * (np.minimum(wanted, 1) - fan)
        flow = fan * fault["airflow"]
        socket_w = switching[minute] + 6 * np.exp((sockets - 60) / 35)
        power = (
            _BOARD_W
            + socket_w.sum(axis=0)
            + out["mem_w"][minute]
            + out["gpu_w"][minute]
            + 0.6 * node["full_cfm"] * fan**3
        )
        w_per_c = _W_PER_CFM_C * node["full_cfm"] * flow
        resistance = (
            node["socket_c_per_w"]
            * node["mounting"]
            * fault["resistance"]
            * (0.5 + 0.35 * flow**-0.7)
        )
        air = np.stack([inlet, inlet + socket_w[0] / w_per_c]) + fault["preheat_c"]
        sockets += _SOCKET_LAG * (air + resistance * socket_w - sockets)
        exhaust += _AIR_LAG * (inlet + power / w_per_c - exhaust)
        gpu += _SOCKET_LAG * (inlet + gpu_rise[minute] * (0.6 + 0.25 / flow) - gpu)
        now = (inlet, exhaust, *sockets, gpu, fan, flow, socket_w.sum(axis=0), power)
        for name, value in zip(_SIGNALS, now, strict=True):
            out[name][minute] = value
    out["inlet"] += fault["inlet_error_c"]
    out["cpu1"] += fault["cpu_error_c"][0]
    out["cpu2"] += fault["cpu_error_c"][1]
    out["weak_fan"] = out["fan"] * fault["airflow"] ** 3
    out["airflow"] *= node["full_cfm"]
    return out


def _job_energy(
    stays: pl.DataFrame,
    node: dict[str, np.ndarray],
    work: dict[str, np.ndarray],
    signals: dict[str, np.ndarray],
) -> pl.DataFrame:
    """A job's true energy: its cores' idle draw, its GPUs' work, and its part of the other work."""
    idle_w = (
        _BOARD_W
        + 2 * node["socket_idle_w"]
        + 0.04 * node["memory_gb"]
        + _GPU_IDLE_W * node["gpus"]
        + 6
        + 0.04 * node["full_cfm"]
    )
    per_gpu = _GPU_BUSY_W * node["silicon"]
    busy_cores = work["active"] * node["cores"]
    other_w = signals["power"] - idle_w - per_gpu * work["gpus"]
    per_core = np.divide(other_w, busy_cores, out=np.zeros_like(other_w), where=busy_cores > 0)
    total = np.vstack([np.zeros(len(idle_w)), per_core.cumsum(axis=0)])
    host, start, end, cores, gpus, active = (
        column.to_numpy()
        for column in stays.select("hosts", "start", "end", "cores", "gpus", active=_ACTIVE_CORES)
    )
    steady_w = cores * (idle_w / node["cores"])[host] + gpus * per_gpu[host]
    joules = 60 * (steady_w * (end - start) + active * (total[end, host] - total[start, host]))
    return stays.select("job_id", energy_j=joules)
