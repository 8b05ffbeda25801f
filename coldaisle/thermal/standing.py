"""Each node's standing among its peers over the look-back: `node_thermal`."""

import polars as pl

from coldaisle.settings import Thermal
from coldaisle.tables import NODE_THERMAL

from .correction import LOAD_EXPONENT
from .days import look_back, of_present_hardware

# Evidence of this many hours earns half of a node's excess.
_PRIOR_H = 1.0


def node_thermal(
    days: pl.DataFrame, nodes: pl.DataFrame, power_factors: pl.DataFrame, settings: Thermal
) -> pl.DataFrame:
    """`days` is all of `node_days`. `power_factors` has node and power_factor."""
    span = look_back(days, settings.lookback_days)
    if not span:
        return NODE_THERMAL.empty()
    recent = with_evidence(of_present_hardware(days, nodes).filter(pl.col("day").is_in(span)))
    measurable = (pl.col("cpu_c").count() > 0) & (pl.col("power_w").count() > 0)
    standing = (
        recent.sort("day")
        .group_by("node")
        .agg(
            pl.col("peers").last(),
            pl.col("evidence_h").sum(),
            load_heat_c=shrunk("load_heat_c", "evidence_h").fill_null(
                pl.when(measurable).then(0.0)
            ),
            exhaust_heat_c=shrunk("exhaust_heat_c", "evidence_h"),
            inlet_excess_c=shrunk("inlet_excess_c", "hours"),
            as_of=span[-1],
        )
    )
    return NODE_THERMAL.conform(standing.join(power_factors, "node", "left", validate="1:1"))


def with_evidence(days: pl.DataFrame) -> pl.DataFrame:
    """Adds `evidence_h`: the hours of heavy load that say as much as the day's load did."""
    heavy = pl.col("load").quantile(0.9).over("peers")
    share = (pl.col("load") / heavy).clip(0, 1) ** LOAD_EXPONENT
    return days.with_columns(evidence_h=(pl.col("load_hours") * share).fill_null(0))


def shrunk(value: str, weight: str) -> pl.Expr:
    """A group's weighted mean, drawn toward 0 where the weight is small."""
    known = pl.col(weight) * pl.col(value).is_not_null()
    mean = (pl.col(value) * known).sum() / (known.sum() + _PRIOR_H)
    return pl.when(pl.col(value).count() > 0).then(mean)
