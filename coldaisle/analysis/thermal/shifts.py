"""The tables `node_shifts` and `repairs`, which are made from the changes found in the series."""

from datetime import date

import polars as pl

from coldaisle.core.tables import NODE_SHIFTS, REPAIRS, SENSORS_WITH_LIMITS
from coldaisle.core.tables.rules import select_declared

# Jumps of one part that are at most this many days apart are one change. So are two that different
# series show, if the later series has no data from before the earlier jump until its own.
_SAME_CHANGE_DAYS = 2
# A drifting node's daily high is the upper quartile of this many days' highs.
_HIGH_DAYS = 14
# This many standard errors on each side give a 90% interval.
_INTERVAL_STANDARD_ERRORS = 1.645
# A fitted rate is taken to be uncertain by at least this share, as no real drift is exactly steady.
_MIN_RATE_ERROR_SHARE = 0.2
# A limit that is further away than this many days gets no date.
_HORIZON_DAYS = 3650

_CHANGE = pl.col("after_c") - pl.col("before_c")


def node_shifts(
    changes: pl.DataFrame, days: pl.DataFrame, limits: pl.DataFrame, as_of: date
) -> pl.DataFrame:
    """Return `node_shifts`, with one row for each change that several series of a part show.

    `changes` comes from `find_changes`. `days` is `node_days`, and `limits` is `node_limits`.
    """
    part, day, is_jump = ("node", "scope", "part"), pl.col("day"), pl.col("shape") == "jump"
    same = (*part, "shape", "rise")
    drift_start = day.filter(~is_jump).min().over(part)
    previous = day.shift().over(same)
    is_later = (day - previous).dt.total_days() > _SAME_CHANGE_DAYS
    apart = (is_later & (pl.col("last_before_on") >= previous)).fill_null(False)
    changes = (
        changes.filter("real")
        .filter(~(is_jump & (day >= drift_start)).fill_null(False))
        .with_columns(rise=_CHANGE > 0)
        .sort("day", "last_before_on")
        .with_columns(apart=apart)
        .with_columns(number=pl.col("apart").cum_sum().over(same))
        .with_columns(pl.min("day", "seen_on", "last_before_on").over(*same, "number"))
        .sort(pl.col("score").round(4), "signal")
        .unique([*same, "number"], keep="last")
        .sort("score")
        .unique(NODE_SHIFTS.key, keep="last")
        .with_columns(pl.col("before_c", "after_c", "latest_c") + pl.col("reference"))
    )
    drifts = _with_limit_days(changes.filter(~is_jump), days, limits, as_of)
    return pl.concat(map(NODE_SHIFTS.conform, (changes.filter(is_jump), drifts)))


def _with_limit_days(
    drifts: pl.DataFrame, days: pl.DataFrame, limits: pl.DataFrame, as_of: date
) -> pl.DataFrame:
    """Add the day on which each node's daily high will reach its limit, with a 90% interval.

    The interval covers the error of the rate, the scatter of the highs, and how the temperature
    has wandered about the drift. It assumes that the drift goes on.
    """
    rate, key = pl.col("c_per_day"), ("node", "signal", "scope")

    def of_sensor(suffix: str) -> pl.Expr:
        return pl.coalesce(pl.when(family=name).then(name + suffix) for name in SENSORS_WITH_LIMITS)

    age = (as_of - pl.col("day")).dt.total_days()
    high = of_sensor("_max_c") + rate * pl.min_horizontal(age, "drift_days")
    highs = (
        drifts.select(*key, "family", rate, drift_days=age)
        .join(days.filter(age < _HIGH_DAYS), "node")
        .group_by(key)
        .agg(high_c=high.quantile(0.75), scatter_c=(high.max() - high.median()) / 2)
    )
    gap = of_sensor("_c") - pl.col("high_c")
    rate_margin = _INTERVAL_STANDARD_ERRORS * pl.max_horizontal(
        "rate_error", _MIN_RATE_ERROR_SHARE * rate
    )
    gap_margin = (
        _INTERVAL_STANDARD_ERRORS * (pl.col("scatter_c") ** 2 + pl.col("wander_c") ** 2).sqrt()
    )
    # The room's own trend, which the witness includes, may or may not go on.
    fastest = pl.max_horizontal(rate, "witness_c_per_day") + rate_margin
    slowest = (pl.min_horizontal(rate, "witness_c_per_day") - rate_margin).clip(1e-9)

    def day_after(gap_c: pl.Expr, c_per_day: pl.Expr) -> pl.Expr:
        wait = (gap_c / c_per_day).round(6).clip(0).ceil()
        return pl.when(wait <= _HORIZON_DAYS).then(
            as_of + pl.duration(days=wait.clip(0, _HORIZON_DAYS).cast(pl.Int64))
        )

    return (
        drifts.join(highs, key, "left")
        .join(limits, "node", "left")
        .with_columns(
            limit_day=day_after(gap, rate),
            limit_day_earliest=day_after(gap - gap_margin, fastest),
            limit_day_latest=day_after(gap + gap_margin, slowest),
        )
    )


def judge_repairs(
    changes: pl.DataFrame, notes: pl.DataFrame, episodes: pl.DataFrame, margin_c: float
) -> pl.DataFrame:
    """Return `repairs`: each noted repair, with what changed and the verdict.

    `changes` comes from `find_changes`, with `has_chips`. `episodes` is `hotspot_episodes`.
    """
    real = pl.col("real")
    # An inlet can be tested at idle, but it cannot show that a repair of a chip's cooling failed.
    # It decides only if it changed, was warm before, or is the node's only signal.
    relevant = pl.col("under_load") | real | (pl.col("before_c") >= margin_c) | ~pl.col("has_chips")
    # Without a real change, a repair is described by the signal that stood out most before it.
    best = (
        changes.drop_nulls("noted_on")
        .filter(relevant)
        .sort(real, "testable", pl.when(real).then("score").otherwise("before_c"), "signal")
        .unique(["node", "noted_on"], keep="last")
    )
    repairs = (
        notes.filter(kind="repair")
        .select(*REPAIRS.key, noted_on=pl.col("time").dt.date())
        .join(best, ["node", "noted_on"], "left", validate="m:1")
    )
    stayed_hot = (
        repairs.join(episodes.select("node", "since", "resolved_on"), "node")
        .filter(
            pl.col("since") <= pl.col("day"),
            (pl.col("resolved_on") > pl.col("day")).fill_null(True),
        )
        .select(*REPAIRS.key, stayed_hot=True)
        .unique()
    )
    outcome = (
        pl.when(~pl.col("testable").fill_null(False))
        .then(pl.lit("too_early"))
        .when(~real)
        .then(pl.lit("no_change"))
        .when(_CHANGE > 0)
        .then(pl.lit("worse"))
        .when("stayed_hot")
        .then(pl.lit("helped"))
        .otherwise(pl.lit("worked"))
    )
    return select_declared(
        REPAIRS,
        repairs.join(stayed_hot, REPAIRS.key, "left", nulls_equal=True).with_columns(
            pl.col("days_after").fill_null(0), outcome=outcome
        ),
    )
