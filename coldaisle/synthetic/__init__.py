"""A simulated cluster whose faults and job energies are known, for the demo and the tests.

Start at `simulate`. It creates the nodes (`fleet`), the faults that cost work (`health`) and the
jobs (`jobs`, `waste`). It computes power and temperatures (`physics`, `gpus`, `water`, `facility`),
writes them in the formats of a real site (`files`, `dcgm`), and counts the work that was lost
(`losses`).

This package imports nothing from the rest of coldaisle, so the simulator shares no code with the
analysis that it tests.
"""

from collections.abc import Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl

from .dcgm import Exporter
from .facility import Facility
from .files import (
    WATT_MINUTES_PER_KWH,
    clock_rows,
    job_state,
    node_events_text,
    node_sensor_rows,
    room_sensor_rows,
    sacct_text,
)
from .fleet import (
    FAULTS,
    SHARED_FAULTS,
    START,
    TIMEZONE,
    add_gpu_nodes,
    make_fleet,
    without_h100_gpus,
)
from .health import OUT_OF_SERVICE, fail_jobs, plant_faults
from .jobs import TYPICAL_JOB_MINUTES, make_jobs
from .losses import Loss, lost_work, write_health_truth
from .physics import SimulatedDay, simulate_room
from .scoring import SimulatedCluster
from .sweeps import TRUTH_COLUMNS, make_sweeps
from .waste import gpu_rows, plant_waste
from .water import Water, WaterFault, pdu_rows

__all__ = ["TIMEZONE", "SimulatedCluster", "WaterFault", "simulate"]

# The cooling plant is sized as if each 8-GPU node were this many other nodes.
_NODES_PER_GPU_NODE = 10
_RACK_LIMITS_KW = {"skylake": 20, "milan": 28, "a100": 25, "h100": 34}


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
    job_min: float = TYPICAL_JOB_MINUTES,
    throttle_c: float | None = None,
    waste_share: float = 0,
    meters: bool = False,
    gpu_nodes: int = 0,
    health_faults: Collection[str] = (),
    throttle_counters: bool = False,
    hpc_job: bool = True,
    water_faults: Sequence[WaterFault] | None = None,
    flow_sensors: bool = True,
    pdus: bool = False,
) -> SimulatedCluster:
    """Simulate a cluster. Write its logs to `folder/raw` and the true answers to `folder/truth`.

    `fault_share` is the share of nodes that get a fault of their own. `shared_faults` names faults
    from `SHARED_FAULTS` to add. `every_min` is the number of minutes between sensor readings, and
    `job_min` is the typical run time of a job in minutes. With `throttle_c`, CPUs throttle at that
    temperature, and their clocks are logged too. With `waste_share`, that share of the jobs
    leave hardware idle, some fail, and each GPU is logged. With `meters`, the facility's meters are
    logged.

    `gpu_nodes` adds that many 8-GPU nodes, whose GPUs are logged as DCGM does. `health_faults`
    names faults from `HEALTH_FAULTS`, and plants one each time that it names it. With
    `throttle_counters`, DCGM also says why a clock is low. Without `hpc_job`, no log says which
    GPUs a job held. These two switches change nothing but the logs.

    With `water_faults`, even none, a loop of water cools each rack of those nodes. Without
    `flow_sensors`, no log has its flow. With `pdus`, each rack's power is logged and has a limit.

    The same arguments give the same data.
    """
    rng = np.random.default_rng(seed)
    raw, truth = folder / "raw", folder / "truth"
    (raw / "telemetry").mkdir(parents=True, exist_ok=True)
    truth.mkdir(exist_ok=True)
    fleet = make_fleet(nodes, days, fault_share, shared_faults, rng)
    # The optional parts have their own random numbers, so that they change nothing else.
    waste_rng, facility_rng, gpu_rng, health_rng, rack_rng = (
        np.random.default_rng([seed, part]) for part in (1, 2, 3, 4, 5)
    )
    fleet = add_gpu_nodes(fleet, gpu_nodes, gpu_rng)
    health = plant_faults(fleet, health_faults, days, health_rng)
    with_health = bool(gpu_nodes or health_faults)
    jobs = make_jobs(fleet, days, rng, job_min, health.outages())
    jobs = fail_jobs(plant_waste(jobs, waste_share, waste_rng, health.outages()), health)
    facility = Facility.make(nodes + _NODES_PER_GPU_NODE * gpu_nodes, days, facility_rng)
    exporter = Exporter(health, every_min, throttle_counters, hpc_job, gpu_rng)
    # Only DCGM logs the GPUs of the 8-GPU nodes.
    logged_fleet, logged_jobs = without_h100_gpus(fleet), without_h100_gpus(jobs)
    meter_rows = []
    losses: list[Loss] = []

    location = ["rack", "chassis", "slot"] if with_health else ["rack", "slot"]
    inventory = fleet.select("node", *location, "node_type", "cores", "gpus", "memory_gb")
    water = None if water_faults is None else Water(fleet, water_faults, rack_rng)
    if water:
        inventory = inventory.join(water.inventory(), "node", "left", maintain_order="left")
    if pdus:
        limits = fleet["node_type"].replace_strict(_RACK_LIMITS_KW)
        inventory = inventory.with_columns(rack_limit_kw=limits)
    inventory.write_csv(raw / "nodes.csv")
    accounted = jobs if hpc_job else jobs.with_columns(gpu_ids=pl.when(False).then("gpu_ids"))
    (raw / "sacct.psv").write_text(sacct_text(accounted, fleet, days))
    if health.faults.select(OUT_OF_SERVICE.any()).item():
        (raw / "node_events.psv").write_text(node_events_text(health.faults, fleet, days))
    sweeps = make_sweeps(rng)
    sweeps.drop(TRUTH_COLUMNS).write_csv(raw / "sweeps.csv")
    meters_kwh = rng.uniform(100, 5000, len(fleet))
    throttled_min, lost_clock_min = np.zeros(len(fleet), int), np.zeros(len(fleet))

    def write_log(rows: pl.DataFrame, path: Path) -> None:
        """Write one of the large logs, compressed if that was asked for."""
        path.parent.mkdir(exist_ok=True)
        if gzip:
            rows.write_csv(f"{path}.gz", compression="gzip", compression_level=1)
        else:
            rows.write_csv(path)

    def write_day(number: int, day: SimulatedDay) -> pl.DataFrame:
        """Write one day's node readings, advance the energy meters, and return the room's rows."""
        rows = node_sensor_rows(logged_fleet, number, day, meters_kwh, every_min, rng)
        path = raw / "telemetry" / f"{START + timedelta(days=number):%Y-%m-%d}.csv"
        write_log(rows, path)
        meters_kwh[:] += day.signals["power"].sum(axis=0) / WATT_MINUTES_PER_KWH
        if throttle_c:
            (raw / "clocks").mkdir(exist_ok=True)
            clocks = clock_rows(fleet, number, day, throttled_min, every_min)
            clocks.write_csv(raw / "clocks" / path.name)
            throttled_min[:] += (day.signals["clock"] < 1).sum(axis=0)
            lost_clock_min[:] += (1 - day.signals["clock"]).sum(axis=0)
        if waste_share:
            (raw / "gpus").mkdir(exist_ok=True)
            rows = gpu_rows(logged_fleet, logged_jobs, number, every_min, waste_rng)
            rows.write_csv(raw / "gpus" / path.name)
        if day.gpus:
            write_log(exporter.rows(number, day.gpus), raw / "dcgm" / path.name)
        if water and day.water:
            rows = water.node_rows(number, day.water, every_min, flow_sensors)
            write_log(rows, raw / "coolant" / path.name)
            write_log(water.cdu_rows(number, day.water, flow_sensors), raw / "cdu" / path.name)
        if pdus:
            write_log(
                pdu_rows(fleet, number, day.signals["power"], rack_rng), raw / "pdus" / path.name
            )
        if with_health:
            losses.extend(lost_work(jobs, health, number, day))
        nodes_w = day.signals["power"].sum(axis=1)
        meter_rows.append(facility.meter_rows(number, nodes_w, day.supply_c, facility_rng))
        return room_sensor_rows(number, day, rng)

    energies = []
    writes: list[Future[pl.DataFrame]] = []
    # Each day is written while the next one is simulated. There is only one worker, so that the
    # random noise is always drawn in the same order.
    with ThreadPoolExecutor(1) as writer:
        room = simulate_room(fleet, jobs, days, None, throttle_c or np.inf, 0, health, water)
        for number, day in enumerate(room):
            wait(writes[-1:])
            writes.append(writer.submit(write_day, number, day))
            energies.append(day.job_energy)
    pl.concat(write.result() for write in writes).write_csv(raw / "room.csv")
    if meters:
        pl.concat(meter_rows).write_csv(raw / "facility.csv")

    def fault_date(day: str) -> pl.Expr:
        """Convert a column of day numbers to dates, for faulty nodes and simulated days only."""
        happens = pl.col("fault").is_not_null() & (pl.col(day) < days)
        return pl.when(happens).then(pl.lit(START.date()) + pl.duration(days=pl.col(day)))

    fleet.select(
        "node",
        "fault",
        "always_busy",
        "silicon",
        cause=pl.col("fault").replace(FAULTS | SHARED_FAULTS),
        since=fault_date("onset_day"),
        repaired=fault_date("repair_day"),
        throttled_h=throttled_min / 60,
        lost_clock_h=lost_clock_min / 60,
    ).write_csv(truth / "nodes.csv")
    energy = pl.concat(energies).group_by("job_id").sum()
    jobs.select("job_id", "user_name", "intensity", "idle", state=job_state(days)).join(
        energy, "job_id", maintain_order="left"
    ).write_csv(truth / "jobs.csv")
    if with_health:
        write_health_truth(truth, health, losses, days)
    return SimulatedCluster(fleet, jobs, sweeps, days, facility, throttle_c or np.inf, health)
