"""`node_placement`: the order in which each kind of job should fill the nodes.

Cool nodes are scarce, so hot work gets them first and light work gets them last.
"""

import polars as pl

from coldaisle.settings import Placement
from coldaisle.tables import INTENSITIES, NODE_PLACEMENT

_COOL_FIRST = ("cool", "normal", "warm", "hotspot")
_ORDERS = {
    **dict.fromkeys(INTENSITIES, _COOL_FIRST),
    "memory": ("normal", "warm", "cool", "hotspot"),
    "light": ("hotspot", "warm", "normal", "cool"),
}


def node_placement(
    nodes: pl.DataFrame, thermal: pl.DataFrame, hotspots: pl.DataFrame, settings: Placement
) -> pl.DataFrame:
    heat = pl.coalesce("load_heat_c", "exhaust_heat_c", "inlet_excess_c")
    extra_power_pct = 100 * (pl.col("power_factor").fill_null(1) - 1)
    score, margin = pl.col("score_c"), settings.tier_margin_c
    node_class = (
        pl.when(pl.col("node").is_in(hotspots["node"].implode()))
        .then(pl.lit("hotspot"))
        .when(score > margin)
        .then(pl.lit("warm"))
        .when(score < -margin)
        .then(pl.lit("cool"))
        .otherwise(pl.lit("normal"))
    )
    until = pl.col("in_service_until").dt.date()
    scored = (
        nodes.join(thermal, "node", "left", validate="1:1")
        .filter(until.is_null() | (until > pl.col("as_of").max()))
        .with_columns(score_c=(heat + settings.power_weight_c * extra_power_pct).round(6))
        .with_columns(node_class=node_class)
    )
    return NODE_PLACEMENT.conform(pl.concat(_ordered(scored, name) for name in INTENSITIES))


def _ordered(nodes: pl.DataFrame, intensity: str) -> pl.DataFrame:
    order = _ORDERS[intensity]
    # Nodes with GPUs come first for GPU work, and last for any other.
    wrong_kind = (pl.col("gpus").fill_null(0) > 0) != (intensity == "gpu")
    preference = pl.col("node_class").replace_strict(
        order, range(len(order)), return_dtype=pl.Int64
    )
    score = pl.col("score_c").fill_null(0) * (1 if order == _COOL_FIRST else -1)
    return (
        nodes.with_columns(tier=(wrong_kind * len(order) + preference).rank("dense"))
        .sort("tier", score, "node")
        .with_columns(intensity=pl.lit(intensity), rank=pl.int_range(1, pl.len() + 1))
    )
