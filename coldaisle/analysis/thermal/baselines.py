"""The new baseline that a deliberate change starts. What its nodes share is then no fault."""

import numpy as np
import polars as pl

from coldaisle.core.days import DAY

from .arrays import Grid
from .model import MIN_PEERS

_RISE = pl.col("after_c") - pl.col("before_c")


def without_shared_rises(
    found: pl.DataFrame, changed: pl.DataFrame, days: Grid
) -> tuple[pl.DataFrame, np.ndarray]:
    """Drop the rises that deliberate changes explain, and return the degrees that they allow.

    `found` comes from `find_changes`, and `changed` has the node and the day of each change. A node
    that rose far more than the others of its change keeps its rise. The degrees are by component,
    node and day.
    """
    allowed, key = np.zeros(days.shape), ["node", "noted_on"]
    if changed.is_empty():
        return found, allowed
    changed = changed.select("node", noted_on="day")
    tested = found.join(changed, key, "semi").with_columns(
        shared_c=_RISE.median().over("noted_on", "signal").clip(0)
    )
    # Each step is added on its day, and the running sum carries it on.
    steps = tested.filter(pl.col("signal").is_in(days.axes[0].implode())).unique([*key, "signal"])
    places = (
        labels.search_sorted(steps[name]).to_numpy()
        for labels, name in zip(days.axes, ("signal", "node", "noted_on"), strict=True)
    )
    np.add.at(allowed, tuple(places), steps["shared_c"].to_numpy())
    stays = (_RISE <= 0) | (_RISE - pl.col("shared_c") >= pl.col("threshold_c"))
    rest = [found.join(changed, key, "anti"), tested.filter(stays).drop("shared_c")]
    return pl.concat(rest), allowed.cumsum(axis=2)


def with_fans_rebased(days: pl.DataFrame, changes: pl.DataFrame) -> pl.DataFrame:
    """Compare the fans of changed nodes with each other, since a change may slow all of them."""
    if changes.is_empty():
        return days
    newest = changes.group_by("node", DAY).agg(change=pl.min("text")).sort("day")
    fellows, fans = ("change", "peers", "day"), pl.col("fan_ratio", "light_fan_ratio")
    has_fellows = pl.col("change").is_not_null() & (pl.len().over(fellows) >= MIN_PEERS)
    usual = pl.when(has_fellows).then(pl.median("fan_ratio").over(fellows).clip(0.1, 1))
    return (
        days.sort("day", "node")
        .join_asof(newest, on="day", by="node", check_sortedness=False)
        .with_columns(fans / usual.fill_null(1))
        .drop("change")
    )
