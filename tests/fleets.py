"""Small fleets whose readings come from a formula, not from the simulator, for thermal tests."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import numpy as np
import polars as pl

from coldaisle.analysis import stages
from coldaisle.analysis.attention.stage import morning_list
from coldaisle.analysis.day_summary import Fleet, summarise_days
from coldaisle.analysis.effects.changes import list_changes
from coldaisle.analysis.health.days import HEALTH_COLUMNS
from coldaisle.analysis.health.stages import (
    DayOfHealth,
    health,
    health_of_days,
    nodes_on,
    nodes_to_check,
)
from coldaisle.analysis.thermal import stages as thermal
from coldaisle.analysis.thermal.peers import find_peers, first_days
from coldaisle.analysis.workload.holdings import holdings_on
from coldaisle.core.settings import Settings
from coldaisle.core.tables import (
    COMPONENTS,
    GPU_JOBS,
    JOB_DAYS,
    JOBS,
    NODE_LIMITS,
    NODE_PEERS,
    NODE_STEPS,
    NODES,
    NOTES,
    PEER_LOADS,
    ROOM_READINGS,
    TABLES,
)
from coldaisle.core.tables.job_times import JOB_DAY
from coldaisle.core.tables.rules import checked
from coldaisle.lake.access import Tables
from tests.support import rows_of

SIZE = 40
NAMES = [f"n{i:02}" for i in range(SIZE)]
NODE, DAY, HOUR = pl.col("node"), pl.col("time").dt.day(), pl.col("time").dt.hour()
# 0 at idle and 1 at full load.
BUSY = pl.col("cpu_pct") / 100
# Four racks of ten.
ONE_TYPE = rows_of(
    NODES,
    node=NAMES,
    node_type="a",
    rack=[name[1] for name in NAMES],
    slot=[int(name[2]) + 1 for name in NAMES],
)


def march(day, hour=0):
    return datetime(2025, 3, day, hour, tzinfo=UTC)


def readings(*, days=6, use=None, power=0, heat=0, socket=0, inlet=0, fan=1, rise=0):
    """Return hourly steps from 1 March with the given faults. Temperature is convex in power."""
    rng = np.random.default_rng(0)
    hour, index = np.divmod(np.arange(days * 24 * SIZE), SIZE)
    steps = pl.DataFrame(
        {
            "node": np.array(NAMES)[index],
            "time": [march(1) + timedelta(hours=int(h)) for h in hour],
            "cpu_pct": rng.uniform(0, 100, len(hour)),
            "noise": rng.normal(0, 0.7, len(hour)) + rng.normal(0, 0.8, SIZE)[index],
        }
    )
    if use is not None:
        steps = steps.with_columns(cpu_pct=use.otherwise("cpu_pct"))
    watts, air = pl.col("power_w"), pl.col("inlet_c")
    cpu = air + watts**1.3 / 50 + pl.col("noise") + heat
    steps = (
        steps.with_columns(step_s=3600, inlet_c=20.0 + inlet, power_w=100 + 300 * BUSY + power)
        .with_columns(
            cpu1_c=cpu.round(),
            cpu2_c=(cpu + socket).round(),
            exhaust_c=(air + watts / 25 + rise).round(),
            slowest_fan_rpm=(4000 + 10 * watts) * fan,
        )
        .with_columns(cpu_c=pl.max_horizontal("cpu1_c", "cpu2_c"))
    )
    return NODE_STEPS.conform(steps.sort("node", "time"))


class MemoryTables(Tables):
    """Tables held as frames. A table that was not given is empty."""

    def __init__(self, frames):
        self.frames = frames

    def days(self, table):
        return sorted(self.read(table).select(day_of(table)).to_series().unique())

    def scan(self, table, days=None):
        rows = table.conform(self.frames.get(table, table.empty())).lazy()
        return rows if days is None else rows.filter(day_of(table).is_in(list(days)))


def day_of(table):
    """Select the UTC day of each row of a daily table."""
    if table is JOBS:
        return JOB_DAY
    name = next(name for name, kind in table.schema.items() if kind.is_temporal())
    return pl.col(name).cast(pl.Date)


def analyse(
    steps=None, *, nodes=ONE_TYPE, notes=(), job_days=None, settings=None, more=None, **faults
):
    """Run the nightly job's stages of heat and health in memory. Return their tables by name.

    `more` holds the rows of further input tables.
    """
    steps = readings(**faults) if steps is None else NODE_STEPS.conform(steps)
    settings = Settings(format_version=1, **settings or {})
    notes = rows_of(NOTES, *notes) if notes else NOTES.empty()
    frames = {NODE_STEPS: steps, NODES: nodes, NOTES: notes, **(more or {})}
    if job_days is not None:
        frames[JOB_DAYS] = job_days
    # As in the nightly job, a node that only has readings gets limits too.
    frames[NODES] = (
        NODES.conform(nodes)
        .join(steps.select("node").unique(), "node", "full", coalesce=True)
        .sort("node")
    )
    tables = MemoryTables(frames)
    [frames[NODE_LIMITS]] = stages.node_limits.compute(tables, settings)
    by_day = {
        day: rows for (day,), rows in steps.group_by(pl.col("time").dt.date(), maintain_order=True)
    }
    first = first_days({day: set(rows["node"]) for day, rows in by_day.items()})
    frames[NODE_PEERS], frames[PEER_LOADS] = find_peers(tables, first, frames[NODES])
    steps = pl.concat(by_day.values()) if by_day else steps
    days = summarise_days(
        steps, tables.read(JOB_DAYS), Fleet.of(tables), notes, tables.read(ROOM_READINGS), settings
    )
    frames |= {TABLES[name]: TABLES[name].conform(rows) for name, rows in days._asdict().items()}
    [frames[COMPONENTS]] = thermal.list_components.compute(tables, settings)
    known = nodes_to_check(tables)
    checked_days = [
        health_of_days(
            rows.select(HEALTH_COLUMNS),
            rows.clear(),
            nodes_on(day, known),
            frames[PEER_LOADS],
            holdings_on(frames[JOBS], day) if JOBS in frames else None,
            tables.read(GPU_JOBS, [day]),
        )
        for day, rows in by_day.items()
    ]
    for name, days in zip(DayOfHealth._fields, zip(*checked_days, strict=True), strict=True):
        frames[TABLES[name]] = pl.concat(checked(TABLES[name], rows) for rows in days)
    for stage in (health, list_changes, thermal.zones, thermal.heat, thermal.loops, morning_list):
        results = zip(stage.writes, stage.compute(MemoryTables(frames), settings), strict=True)
        frames |= {table: checked(table, rows).sort(table.key) for table, rows in results}
    return SimpleNamespace(**{table.name: rows for table, rows in frames.items()})
