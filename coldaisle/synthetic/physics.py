"""The power and temperatures of the simulated nodes, minute by minute, under any schedule.

This model is deliberately different from the one that the analysis fits. Temperatures lag behind
power, leakage power grows with temperature, and fans speed up when a CPU is hot. The second socket
gets air that the first has warmed, and exhaust air flows back to the tops of the racks.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from .fleet import without_h100_gpus
from .gpus import GpuDay, Gpus
from .health import FAULT, Health
from .jobs import MINUTES_PER_DAY, on_day
from .water import Water

# The share of the gap to its steady value that each quantity closes in one minute.
_CHIP_RESPONSE = 0.33  # CPU and GPU temperature.
_FAN_RESPONSE = 0.5  # Fan speed.
_EXHAUST_RESPONSE = 0.25  # Exhaust temperature.
# The watts that one cubic foot of air per minute carries away for each °C that it warms up.
_W_PER_CFM_C = 0.57
# The constant power of a node's parts other than its CPUs, memory, GPUs and fans.
_BOARD_W = 45
# CPU power grows with load to this exponent. It is below 1, so the first busy cores cost the most.
POWER_LOAD_EXPONENT = 0.85
# The power of one idle GPU.
GPU_IDLE_W = 45
# The power that one GPU adds while a job holds it.
GPU_BUSY_W = 290
# A throttling CPU gives up this share of its clock each minute, for each °C over its limit.
_CLOCK_CUT_PER_C = 0.01
# A CPU that is under its limit regains this share of its full clock each minute.
_CLOCK_RECOVERY = 0.01
# A throttling CPU keeps at least this share of its clock.
_LOWEST_CLOCK = 0.4
# A node whose CPUs never sleep draws this share more when it is idle.
_HIGH_IDLE_SHARE = 1 / 3
# A job's busy cores on one node, weighted by how much power its application draws.
_ACTIVE_CORES = pl.col("cores") * pl.col("cpu_use") * pl.col("activity")
# The signals that are computed one minute at a time.
_SIGNALS = ("inlet", "exhaust", "cpu1", "cpu2", "gpu", "fan", "airflow", "cpu_w", "power", "clock")


@dataclass(frozen=True)
class SimulatedDay:
    """One day's readings without noise, and the true energy that each job used on that day.

    Each array in `signals` has a row per minute and a column per node. `supply_c` is the
    temperature of the room's supply air in each minute. `gpus` holds the GPUs of the 8-GPU nodes,
    and `water` their coolant.
    """

    signals: dict[str, np.ndarray]
    supply_c: np.ndarray
    job_energy: pl.DataFrame
    gpus: GpuDay | None
    water: dict[str, np.ndarray] | None = None


def simulate_room(
    fleet: pl.DataFrame,
    jobs: pl.DataFrame,
    days: int,
    day_numbers: range | None = None,
    throttle_c: float = np.inf,
    supply_rise_c: float = 0,
    health: Health | None = None,
    water: Water | None = None,
) -> Iterator[SimulatedDay]:
    """Simulate the nodes while they run the jobs, and yield one day at a time.

    `jobs` needs the columns job_id, start, end, hosts, cores, gpus, cpu_use, mem_use and activity.
    `day_numbers` selects the days to simulate, and defaults to all `days`. It may go past the last
    day, in which case the faults stay as they were on the last day.

    A node whose CPU passes `throttle_c` lowers its clock, and so its power. Its jobs still end on
    time. `supply_rise_c` warms the supply air.

    With `health`, its faults act too, and each GPU of the 8-GPU nodes is simulated by itself. For
    that, `jobs` also needs the columns node_type, app and gpu_ids. `water` cools those nodes.
    """
    gpus = None
    if health and len(health.gpu_hosts):
        gpus = Gpus(jobs, health)
        fleet, jobs = without_h100_gpus(fleet), without_h100_gpus(jobs)
    node = {column.name: column.to_numpy() for column in fleet if column.dtype.is_numeric()}
    size = len(fleet)
    state = {
        "sockets": np.full((2, size), 40.0),
        "fan": np.full(size, 0.4),
        "exhaust": np.full(size, 26.0),
        "gpu": np.full(size, 30.0),
        "clock": np.ones(size),
    }
    allocations = jobs.explode("hosts")
    for day in day_numbers or range(days):
        today = on_day(allocations, day)
        work = {
            "cpu": _sum_over_jobs(today, pl.col("cores") * pl.col("cpu_use"), size) / node["cores"],
            "active": _sum_over_jobs(today, _ACTIVE_CORES, size) / node["cores"],
            "mem": _sum_over_jobs(today, pl.col("cores") * pl.col("mem_use"), size) / node["cores"],
            "gpus": _sum_over_jobs(today, pl.col("gpus"), size),
        }
        supply_c = _supply_c(day, days) + supply_rise_c
        faults = _fault_effects(fleet, min(day, days - 1)) | _health_effects(health, day)
        gpu_day = gpus.begin_day(day) if gpus else None
        water_day = water.begin_day(day) if water else None
        signals = _simulate_day(node, faults, work, state, supply_c, throttle_c, gpus, water)
        energy = _job_energy(today, node, work, signals)
        yield SimulatedDay(
            signals | {"cpu_use": work["cpu"], "mem_use": work["mem"]},
            supply_c,
            pl.concat([energy, gpu_day.job_energy()]) if gpu_day else energy,
            gpu_day,
            water_day,
        )


def _sum_over_jobs(allocations: pl.DataFrame, amount: pl.Expr, size: int) -> np.ndarray:
    """Sum `amount` over the running jobs, giving a row per minute and a column per node."""
    values = allocations.select(amount).to_series().to_numpy()
    hosts = allocations["hosts"].to_numpy()
    changes = np.zeros((MINUTES_PER_DAY + 1, size))
    np.add.at(changes, (allocations["start"].to_numpy(), hosts), values)
    np.subtract.at(changes, (allocations["end"].to_numpy(), hosts), values)
    return np.asarray(changes.cumsum(axis=0)[:-1].round(9).clip(0))


def _fault_effects(fleet: pl.DataFrame, day: int) -> dict[str, np.ndarray]:
    """Return the effects of the faults on each node on one day.

    An effect whose name ends in `_c` is added to a temperature, and the others are factors.
    `resistance` and `cpu_error_c` have a row for each socket.
    """
    fault = pl.col("fault")

    def effect(planted: pl.Expr, healthy: float, mild: float, severe: float) -> np.ndarray:
        active = planted & (pl.col("onset_day") <= day) & (pl.col("repair_day") > day)
        value = mild + (severe - mild) * pl.col("severity")
        return fleet.select(pl.when(active).then(value).otherwise(healthy)).to_series().to_numpy()

    sockets = [pl.col("faulty_socket") == socket for socket in (0, 1)]
    poor_contact = [
        (fault == "heat_transfer") | ((fault == "one_socket") & this) for this in sockets
    ]
    return {
        "inlet_c": effect(fault.is_in(["warm_inlet", "rack_top", "warm_rack"]), 0, 5, 10),
        "resistance": np.stack([effect(planted, 1, 1.25, 1.6) for planted in poor_contact]),
        "airflow": effect(fault == "weak_fan", 1, 0.68, 0.5),
        "switching": effect(fault == "high_power", 1, 1.25, 1.45),
        "preheat_c": effect(fault == "chassis_position", 0, 9, 13),
        "inlet_error_c": effect(fault == "inlet_sensor", 0, 6, 12),
        "cpu_error_c": np.stack([effect((fault == "cpu_sensor") & s, 0, 10, 18) for s in sockets]),
    }


def _health_effects(health: Health | None, day: int) -> dict[str, np.ndarray]:
    """Return, by minute and node, the CPUs' highest clock and the share of extra idle power."""
    if not health or health.faults.is_empty():
        return {"top_clock": np.ones(1), "extra_idle": np.zeros(1)}
    return {
        "top_clock": 1 - health.on_nodes(day, FAULT == "slow_chassis", pl.col("clock_loss")),
        "extra_idle": health.on_nodes(day, FAULT == "high_idle_power", _HIGH_IDLE_SHARE),
    }


def _supply_c(day: int, days: int) -> np.ndarray:
    """Return the temperature of the supply air in each minute of one day.

    The temperature has a daily cycle, and a nine-day cycle that stands for the weather. In a
    simulation of a week or more, the cooling fails once, for four hours.
    """
    time = day + np.arange(MINUTES_PER_DAY) / MINUTES_PER_DAY
    hours_failed = 24 * (time - int(0.8 * days)) - 13
    failure = np.interp(hours_failed, [0, 0.75, 2.5, 4], [0, 8, 9, 0]) if days >= 7 else 0
    return np.asarray(
        18 + np.sin(2 * np.pi * (time - 0.35)) + 0.7 * np.sin(2 * np.pi * time / 9) + failure
    )


def _simulate_day(
    node: dict[str, np.ndarray],
    fault: dict[str, np.ndarray],
    work: dict[str, np.ndarray],
    state: dict[str, np.ndarray],
    supply_c: np.ndarray,
    throttle_c: float,
    gpus: Gpus | None,
    water: Water | None,
) -> dict[str, np.ndarray]:
    """Simulate one day minute by minute, and return each signal by minute and node.

    `state` is updated in place, so that temperatures and fan speeds carry over to the next day.
    """
    rack = node["rack_index"]
    recirculation = 0.12 * (node["slot"] / node["per_rack"]) ** 3
    nodes_in_rack = np.bincount(rack)
    busy_w = node["socket_busy_w"] * node["silicon"] * fault["switching"]
    switching = busy_w * work["active"] ** POWER_LOAD_EXPONENT * fault["top_clock"] ** 2
    # Only idle cores can fail to sleep. Each socket draws half of the extra power.
    switching += fault["extra_idle"] * (1 - work["cpu"]) * _idle_w(node) / 2
    out = {name: np.empty_like(switching) for name in _SIGNALS}
    out["top_clock"] = np.broadcast_to(fault["top_clock"], switching.shape)
    out["h100_w"] = np.zeros(switching.shape)
    out["mem_w"] = node["memory_gb"] * (0.04 + 0.1 * work["mem"] + 0.03 * work["cpu"])
    out["gpu_w"] = GPU_IDLE_W * node["gpus"] + GPU_BUSY_W * node["silicon"] * work["gpus"]
    gpu_rise = np.where(work["gpus"] > 0, 48, 6)
    sockets, fan, exhaust, gpu, clock = state.values()
    for minute, supply in enumerate(supply_c):
        hot_aisle = (np.bincount(rack, exhaust) / nodes_in_rack)[rack]
        inlet = (
            supply + node["rack_offset_c"] + recirculation * (hot_aisle - supply) + fault["inlet_c"]
        )
        hottest = (sockets + fault["cpu_error_c"]).max(axis=0)
        fan_target = 0.4 + np.maximum(hottest - 58, 0) / 110 + 0.06 * work["gpus"][minute]
        if water:
            fan_target[water.hosts] = 0.4
        elif gpus:
            fan_target[gpus.hosts] = np.maximum(fan_target[gpus.hosts], gpus.fan_target())
        fan += _FAN_RESPONSE * (np.minimum(fan_target, 1) - fan)
        flow = fan * fault["airflow"]
        leakage_w = 6 * np.exp((sockets - 60) / 35)
        over_c = sockets.max(axis=0) - throttle_c
        clock += np.where(over_c > 0, -_CLOCK_CUT_PER_C * over_c, _CLOCK_RECOVERY)
        np.clip(clock, _LOWEST_CLOCK, 1, out=clock)
        socket_w = node["socket_idle_w"] + switching[minute] * clock**2 + leakage_w
        power = (
            _BOARD_W
            + socket_w.sum(axis=0)
            + out["mem_w"][minute]
            + out["gpu_w"][minute]
            + 0.6 * node["full_cfm"] * fan**3
        )
        if gpus:
            out["h100_w"][minute, gpus.hosts] = gpus.step(minute, inlet, flow, water)
            power += out["h100_w"][minute]
        w_per_c = _W_PER_CFM_C * node["full_cfm"] * flow
        resistance = (
            node["socket_c_per_w"]
            * node["mounting"]
            * fault["resistance"]
            * (0.5 + 0.35 * flow**-0.7)
        )
        air = np.stack([inlet, inlet + socket_w[0] / w_per_c]) + fault["preheat_c"]
        to_air_w = power
        if water:
            wet, to_air_w = water.hosts, power.copy()
            air[:, wet], plate = water.at_chips(minute)
            resistance[:, wet] = 0.8 * (node["socket_c_per_w"] * node["mounting"])[wet] * plate
            to_air_w[wet] = water.step(minute, power[wet])
        sockets += _CHIP_RESPONSE * (air + resistance * socket_w - sockets)
        exhaust += _EXHAUST_RESPONSE * (inlet + to_air_w / w_per_c - exhaust)
        gpu += _CHIP_RESPONSE * (inlet + gpu_rise[minute] * (0.6 + 0.25 / flow) - gpu)
        now = (inlet, exhaust, *sockets, gpu, fan, flow, socket_w.sum(axis=0), power, clock)
        for name, value in zip(_SIGNALS, now, strict=True):
            out[name][minute] = value
    out["inlet"] += fault["inlet_error_c"]
    out["cpu1"] += fault["cpu_error_c"][0]
    out["cpu2"] += fault["cpu_error_c"][1]
    out["weak_fan"] = out["fan"] * fault["airflow"] ** 3
    out["airflow"] *= node["full_cfm"]
    return out


def _idle_w(node: dict[str, np.ndarray]) -> np.ndarray:
    """Return about the power that each healthy node draws when it is idle."""
    return np.asarray(
        _BOARD_W
        + 2 * node["socket_idle_w"]
        + 0.04 * node["memory_gb"]
        + GPU_IDLE_W * node["gpus"]
        + 6
        + 0.04 * node["full_cfm"]
    )


def _job_energy(
    allocations: pl.DataFrame,
    node: dict[str, np.ndarray],
    work: dict[str, np.ndarray],
    signals: dict[str, np.ndarray],
) -> pl.DataFrame:
    """Return the true energy of each job on each of its nodes during one day.

    A job is charged its cores' share of the idle power and the power that its GPUs add. The rest
    of the node's power is divided among the jobs in proportion to their active cores. The GPUs of
    the 8-GPU nodes are left out.
    """
    idle_w = _idle_w(node)
    per_gpu = GPU_BUSY_W * node["silicon"]
    busy_cores = work["active"] * node["cores"]
    other_w = signals["power"] - signals["h100_w"] - idle_w - per_gpu * work["gpus"]
    per_core = np.divide(other_w, busy_cores, out=np.zeros_like(other_w), where=busy_cores > 0)
    per_core_so_far = np.vstack([np.zeros(len(idle_w)), per_core.cumsum(axis=0)])
    host, start, end, cores, gpus, active = (
        column.to_numpy()
        for column in allocations.select(
            "hosts", "start", "end", "cores", "gpus", active=_ACTIVE_CORES
        )
    )
    steady_w = cores * (idle_w / node["cores"])[host] + gpus * per_gpu[host]
    other_watt_minutes = active * (per_core_so_far[end, host] - per_core_so_far[start, host])
    joules = 60 * (steady_w * (end - start) + other_watt_minutes)
    return allocations.select("job_id", energy_j=joules)
