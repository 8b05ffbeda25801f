"""The simulated machines: their types, places, manufacturing spread and planted faults."""

from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import polars as pl

START = datetime(2025, 3, 3, tzinfo=UTC)
TIMEZONE = "Europe/Rome"
FAULTS = ("warm_inlet", "heat_transfer", "one_socket", "weak_fan")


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


def make_fleet(size: int, days: int, fault_share: float, rng: np.random.Generator) -> pl.DataFrame:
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
    order = rng.permutation(size)
    faulty = order[: round(size * fault_share)]
    fault: list[str | None] = [None] * size
    for count, index in enumerate(faulty):
        fault[index] = FAULTS[count % len(FAULTS)]
    return fleet.with_columns(
        rack=pl.format("r{}", (pl.col("rack_index") + 1).cast(pl.String).str.zfill(2)),
        rack_offset_c=rng.normal(0, 0.4, racks.max() + 1)[racks],
        inlet_bias_c=rng.normal(0, 0.3, size),
        silicon=rng.normal(1, 0.03, size),
        mounting=rng.normal(1, 0.025, size),
        fault=pl.Series(fault, dtype=pl.String),
        severity=rng.uniform(0, 1, size),
        # A third of the faults begin during the first half of the run.
        onset_day=np.where(rng.random(size) < 1 / 3, rng.integers(0, days // 2 + 1, size), 0),
        always_busy=np.isin(np.arange(size), order[::-1][: size // 40]),
    )
