"""The signals: daily figures by which a node can stand out, each in °C above its peers."""

from datetime import date
from statistics import NormalDist

import polars as pl

from .node_summary import shrunk_mean

# For each signal: its daily value, and the column with the hours of evidence behind that value.
_SIGNALS = {
    "heat": (pl.coalesce("load_heat_c", "exhaust_heat_c"), "evidence_h"),
    "inlet": (pl.col("inlet_excess_c"), "hours"),
    "socket": (pl.col("socket_heat_c"), "evidence_h"),
    "gpu": (pl.col("gpu_heat_c"), "hours"),
    "power": (pl.coalesce("extra_power_w", "job_extra_w") * pl.col("c_per_w"), "evidence_h"),
}
# These signals make the bands. The others vary with the application, so they must be true outliers.
BAND_SIGNALS = ("heat", "inlet")
# The accepted probability that normal variation puts any node of a healthy fleet above a signal's
# threshold.
_FLEET_FALSE_ALARM_RATE = 0.02
# A normal distribution's standard deviation is this multiple of its median absolute deviation.
MAD_TO_STD = 1.4826


def daily_scores(days: pl.DataFrame, first_day: date, margin_c: float) -> pl.DataFrame:
    """Return a row for each signal, node and day, with its `value`, `weight` and `threshold`.

    The thresholds are worked out from `first_day` onward, and apply to earlier days too. A group of
    peers without data from `first_day` onward gets twice `margin_c`.
    """
    days = days.sort("node", "day")
    scores = pl.concat(
        days.select("node", "peers", "day", signal=pl.lit(name), value=value, weight=weight)
        .drop_nulls()
        .filter(pl.col("weight") > 0)
        for name, (value, weight) in _SIGNALS.items()
    )
    # Levels are compared later, so they must not depend on the order in which floats were summed.
    scores = scores.with_columns(pl.col("value", "weight").round(6))
    thresholds = _thresholds(scores.filter(pl.col("day") >= first_day), margin_c)
    return scores.join(thresholds, ["signal", "peers"], "left", maintain_order="left").with_columns(
        pl.col("threshold").fill_null(2 * margin_c)
    )


def robust_std(values: pl.Expr) -> pl.Expr:
    """Estimate the standard deviation despite outliers, from the median absolute deviation."""
    return MAD_TO_STD * (values - values.median()).abs().median()


def _thresholds(scores: pl.DataFrame, margin_c: float) -> pl.DataFrame:
    """Return the threshold of each signal in each group of peers.

    A threshold lies beyond the normal variation among the peers, and is at least `margin_c`. For
    the signals that make the bands it is at most twice `margin_c`, because such an excess always
    matters.
    """
    means = scores.group_by("signal", "peers", "node").agg(mean=shrunk_mean("value", "weight"))
    z = NormalDist().inv_cdf(1 - _FLEET_FALSE_ALARM_RATE / max(means["node"].n_unique(), 1))
    mean, normal_limit = pl.col("mean"), pl.col("normal_limit")
    return (
        means.group_by("signal", "peers")
        .agg(normal_limit=z * robust_std(mean), centre=mean.median())
        .select(
            "signal",
            "peers",
            threshold=pl.when(pl.col("signal").is_in(BAND_SIGNALS))
            .then(normal_limit.clip(margin_c, 2 * margin_c))
            .otherwise(pl.col("centre").clip(0) + normal_limit.clip(margin_c)),
        )
    )
