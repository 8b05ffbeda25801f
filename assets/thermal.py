"""From daily summaries to hotspots, their history, the heat model and risk."""

import polars as pl

from coldaisle.lake.store import Lake
from coldaisle.settings import Settings
from coldaisle.tables import (
    JOB_DAYS,
    NODE_DAYS,
    NODE_STEPS,
    NODES,
    NOTES,
    ROOM_STEPS,
    TABLES,
    THERMAL_BANDS,
)
from coldaisle.thermal.analysis import Inputs, Results, analyse
from coldaisle.thermal.days import look_back, of_present_hardware
from coldaisle.workload.job_energy import job_mate_days, power_factors

from .incremental import Frames, table_asset

_POWER_FACTOR_DAYS = 60


@table_asset(
    *(TABLES[name] for name in Results._fields),
    reads=[NODE_STEPS, NODE_DAYS, THERMAL_BANDS, ROOM_STEPS, NODES, NOTES, JOB_DAYS],
    sections=["thermal", "limits", "cost"],
    version=1,
    group="thermal",
)
def heat(lake: Lake, settings: Settings) -> Frames:
    nodes, days = lake.read(NODES), lake.scan(NODE_DAYS).drop("stretches").collect()
    span = look_back(days, settings.thermal.lookback_days)
    shares = of_present_hardware(lake.read(JOB_DAYS), nodes)
    recent_shares = shares.filter(pl.col("day").is_in(look_back(days, _POWER_FACTOR_DAYS)))
    given = Inputs(
        span=span,
        nodes=nodes,
        notes=lake.read(NOTES),
        node_steps=lake.scan(NODE_STEPS, span),
        node_days=days,
        room_steps=lake.read(ROOM_STEPS),
        thermal_bands=lake.read(THERMAL_BANDS, span),
        job_mate_days=job_mate_days(shares, nodes),
        power_factors=power_factors(recent_shares, nodes),
    )
    return analyse(given, settings)
