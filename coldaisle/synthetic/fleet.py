"""The simulated machines: their types, places, manufacturing spread and planted faults."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import cycle

import numpy as np
import polars as pl

START = datetime(2025, 3, 3, tzinfo=UTC)
TIMEZONE = "Europe/Rome"
# Each fault that is planted on single nodes, and the cause that an operator should be told.
FAULTS = {
    "warm_inlet": "warm_inlet",
    "heat_transfer": "heat_transfer",
    "one_socket": "heat_transfer",
    "weak_fan": "weak_fan",
    "high_power": "high_power",
    "cpu_sensor": "suspect_sensor",
    "inlet_sensor": "suspect_sensor",
}
# Those that several nodes share.
SHARED_FAULTS = {
    "rack_top": "warm_inlet",
    "warm_rack": "warm_inlet",
    "chassis_position": "chassis_position",
}
_REPAIRED_SHARE = 0.25
_DAYS_AROUND_REPAIR = 4


@dataclass(frozen=True)
class NodeType:
    node_type: str
    prefix: str
    share: float
    per_rack: int
    cores: int
    gpus: int
    memory_gb: int
    socket_idle_w: float
    socket_busy_w: float
    socket_c_per_w: float
    full_cfm: float
    speed: float


TYPES = (
    NodeType("skylake", "sky", 0.58, 36, 48, 0, 192, 22, 125, 0.26, 70, 1.0),
    NodeType("milan", "mil", 0.31, 36, 128, 0, 512, 45, 195, 0.15, 95, 1.25),
    NodeType("a100", "gpu", 0.11, 12, 64, 4, 512, 35, 150, 0.19, 260, 1.15),
)


def make_fleet(
    size: int,
    days: int,
    fault_share: float,
    shared_faults: Collection[str],
    rng: np.random.Generator,
) -> pl.DataFrame:
    """One row per node: its type's constants, and the truth that the analysis must find."""
    counts = [max(1, round(size * kind.share)) for kind in TYPES[1:]]
    counts.insert(0, size - sum(counts))
    number = pl.int_range(pl.len()).over("node_type")
    fleet = (
        pl.DataFrame(
            [vars(kind) for kind, count in zip(TYPES, counts, strict=True) for _ in range(count)]
        )
        .with_columns(
            node=pl.col("prefix") + (number + 1).cast(pl.String).str.zfill(3),
            slot=number % pl.col("per_rack") + 1,
        )
        .with_columns(rack_index=(pl.col("slot") == 1).cum_sum() - 1)
    )
    racks = fleet["rack_index"].to_numpy()
    shared = fleet.select(_shared(shared_faults)).to_series()
    order = rng.permutation(np.flatnonzero(shared.is_null()))
    fault = shared.to_list()
    for index, name in zip(order[: round(size * fault_share)], cycle(FAULTS)):
        fault[index] = name
    # A third of the faults begin during the run, and some are repaired.
    onset = np.where(
        rng.random(size) < 1 / 3, rng.integers(0, max(days // 2, days - 5) + 1, size), 0
    )
    repair = onset + _DAYS_AROUND_REPAIR + rng.integers(0, days // 3 + 1, size)
    repaired = (rng.random(size) < _REPAIRED_SHARE) & (repair <= days - _DAYS_AROUND_REPAIR)
    alone = shared.is_null().to_numpy()
    return fleet.with_columns(
        rack=pl.format("r{}", (pl.col("rack_index") + 1).cast(pl.String).str.zfill(2)),
        rack_offset_c=rng.normal(0, 0.4, racks.max() + 1)[racks],
        inlet_bias_c=rng.normal(0, 0.3, size),
        silicon=rng.normal(1, 0.03, size),
        mounting=rng.normal(1, 0.025, size),
        fault=pl.Series(fault, dtype=pl.String),
        severity=np.where(alone, rng.uniform(0, 1, size), rng.uniform(0, 1)),
        faulty_socket=rng.integers(0, 2, size),
        onset_day=onset * alone,
        repair_day=np.where(repaired & alone, repair, days),
        always_busy=np.isin(np.arange(size), order[::-1][: size // 40]),
    )


def _shared(wanted: Collection[str]) -> pl.Expr:
    rack, slot = pl.col("rack_index"), pl.col("slot")
    where = {
        "rack_top": (rack == 1) & (slot > pl.col("per_rack") - 4),
        "warm_rack": rack == 3,
        "chassis_position": (pl.col("node_type") == TYPES[1].node_type) & (slot % 4 == 0),
    }
    return pl.coalesce(
        pl.when(at & (name in wanted)).then(pl.lit(name)) for name, at in where.items()
    )
