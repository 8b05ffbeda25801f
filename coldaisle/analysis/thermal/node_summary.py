"""The table `node_thermal`, which says how each node compares with its peers in the look-back."""

from collections.abc import Sequence
from datetime import date, timedelta

import numpy as np
import polars as pl

from coldaisle.core.tables import NODE_THERMAL
from coldaisle.core.tables.aggregates import weighted_mean
from coldaisle.core.tables.rules import select_declared

# A score based on little data is pulled toward zero. With this many hours of evidence a node gets
# 50% of its measured excess, and with nine times as many it gets 90%.
_PRIOR_H = 1.0
# These numbers of nodes per chassis are tried, besides any chassis that the inventory names.
_CHASSIS_SIZES = (2, 4, 8)
# The effect of a position is estimated only if this many nodes with evidence are in that position.
_MIN_NODES_PER_POSITION = 4


def node_thermal(days: pl.DataFrame, nodes: pl.DataFrame, span: Sequence[date]) -> pl.DataFrame:
    """Average each node's daily excesses over the look-back, and return them as `node_thermal`.

    `days` holds the rows of `node_days` for the days in `span`. `nodes` also has the columns
    power_factor and zone.
    """
    if not span:
        return NODE_THERMAL.empty()
    # A node that has the sensors, but never had peers at a similar load, is taken to be typical.
    measurable = (pl.col("cpu_c").count() > 0) & (pl.col("power_w").count() > 0)
    summary = (
        days.sort("day")
        .group_by("node")
        .agg(
            pl.col("peers").drop_nulls().last(),
            pl.col("evidence_h").sum(),
            load_heat_c=shrunk_mean("load_heat_c", "evidence_h").fill_null(
                pl.when(measurable).then(0.0)
            ),
            exhaust_heat_c=shrunk_mean("exhaust_heat_c", "evidence_h"),
            gpu_heat_c=pl.mean("gpu_heat_c"),
            inlet_excess_c=shrunk_mean("inlet_excess_c", "hours"),
            as_of=span[-1],
        )
        .join(
            nodes.select("node", "room", "rack", "chassis", "slot", "zone", "power_factor"),
            "node",
            "left",
        )
    )
    groups = summary.sort("node").partition_by("peers") or [summary]
    return pl.concat(
        select_declared(NODE_THERMAL, _with_position(group), ["own_past_days", "speed_factor"])
        for group in groups
    )


def speed_factors(health_days: pl.DataFrame, days: pl.DataFrame) -> pl.DataFrame:
    """Return each node's `speed_factor` over some `days`: that of its slowest GPU, or its CPUs'."""
    return (
        health_days.join(days, ["node", "day"], "semi")
        .group_by("node", "component")
        .agg(
            speed=pl.coalesce(
                pl.mean("limit_speed"),
                weighted_mean(pl.col("speed"), pl.col("busy_h")),
            )
        )
        .drop_nulls("speed")
        .filter((pl.col("component") != "cpu") | (pl.len().over("node") == 1))
        .group_by("node")
        .agg(speed_factor=pl.min("speed").round(4))
    )


def shrunk_mean(value: str, weight: str) -> pl.Expr:
    """Return an aggregation for a weighted mean that is pulled toward 0 if the weight is small."""
    known_weight = pl.col(weight) * pl.col(value).is_not_null()
    mean = (pl.col(value) * known_weight).sum() / (known_weight.sum() + _PRIOR_H)
    return pl.when(pl.col(value).count() > 0).then(mean)


def since_last_change(rows: pl.DataFrame, work: pl.DataFrame, shifts: pl.DataFrame) -> pl.DataFrame:
    """Drop each node's rows from before its last jump, and up to the last day of work on it.

    `work` has the node and the time of repairs or changes, and `shifts` is `node_shifts`. Work is
    ignored until the node has rows from a later day.
    """
    repairs = work.select("node", first=pl.col("time").dt.date() + timedelta(days=1))
    jumps = shifts.filter(shape="jump", scope="node").select("node", first="day")
    starts = (
        pl.concat([repairs, jumps])
        .join(rows.group_by("node").agg(newest=pl.max("day")), "node")
        .filter(pl.col("first") <= pl.col("newest"))
        .group_by("node")
        .agg(pl.max("first"))
    )
    joined = rows.join(starts, "node", "left", validate="m:1", maintain_order="left")
    return joined.filter((pl.col("day") >= pl.col("first")).fill_null(True)).drop("first")


def _with_position(peers: pl.DataFrame) -> pl.DataFrame:
    """Add each node's chassis `position`, and `position_c`, the typical excess in that position.

    Several ways of numbering the positions are tried, and the one that best explains the group's
    temperatures is kept. Both columns are null if the temperatures are best explained without
    positions.
    """
    heat, position = pl.col("heat"), pl.col("position")
    excess_less_inlet = pl.col("load_heat_c") - pl.col("inlet_excess_c").fill_null(0)
    peers = peers.with_columns(
        heat=pl.when(pl.col("evidence_h") >= _PRIOR_H).then(excess_less_inlet)
    )
    in_chassis = pl.col("slot").rank("dense").over("room", "rack", "chassis")
    # Without an inventory, a chassis shows as a small zone, or as a pattern in the nodes' numbers.
    number = pl.col("node").str.extract(r"(\d{1,9})\D*$").cast(pl.Int64)
    place, word = (pl.col("slot"), "slot") if peers["slot"].count() else (number, "node")
    in_zone = pl.when(
        pl.col("slot").is_null(),
        pl.col("zone").is_not_null(),
        pl.len().over("zone").is_in(_CHASSIS_SIZES),
    )
    numberings = [
        pl.lit(None, pl.String),
        pl.when(pl.col("chassis").is_not_null()).then(pl.format("bay {}", in_chassis)),
        in_zone.then(pl.format("node {} of its zone", place.rank("dense").over("zone"))),
        *(pl.format(f"{word} {{}} of every {n}", (place - 1) % n + 1) for n in _CHASSIS_SIZES),
    ]
    enough = heat.count().over("position") >= _MIN_NODES_PER_POSITION
    effect = pl.when(position.is_not_null(), enough).then(
        heat.median().over("position") - heat.median()
    )
    trials = [peers.with_columns(position=n).with_columns(position_c=effect) for n in numberings]
    best = min(trials, key=_information_criterion)
    return best.with_columns(pl.when(pl.col("position_c").is_not_null()).then(position))


def _information_criterion(trial: pl.DataFrame) -> float:
    """Return the Bayesian (Schwarz) information criterion of one numbering. Lower is better.

    It is based on absolute errors, so that a few faulty nodes do not decide the result.
    """
    heat = pl.col("heat")
    error, size, positions = trial.select(
        error=(heat - heat.median() - pl.col("position_c").fill_null(0)).abs().mean(),
        size=heat.count(),
        positions=pl.col("position").drop_nulls().n_unique(),
    ).row(0)
    return float(2 * size * np.log(error + 1e-3) + positions * np.log(size)) if size else 0.0
