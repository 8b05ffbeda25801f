"""Find steady rises that are still going on, and project when they will reach a limit."""

from datetime import date, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from ..levels import SERIES_KEY
from .noise import DAY_WEIGHT, WINDOW_DAYS

# A drift is looked for in this many of a series' last days.
_SEARCH_DAYS = 120
# A drift must have lasted for this many days of data.
_MIN_DRIFT_DAYS = 6
# A room's pattern of air shifts with the seasons, so an inlet must drift this many times as far.
_INLET_FACTOR = 1.5
# Each half of a steady drift rises at least at this share of the whole drift's rate.
_STEADY_SHARE = 1 / 3
# The plain temperature must rise at this share of the drift's rate or more.
_MIN_PLAIN_SHARE = 2 / 3
# A drift's rate must be this many standard errors above zero.
_MIN_STANDARD_ERRORS = 4
# This many standard errors on each side give a 90% interval.
_INTERVAL_STANDARD_ERRORS = 1.645
# A fitted rate is taken to be uncertain by at least this share, as no real drift is exactly steady.
_MIN_RATE_ERROR_SHARE = 0.2
# A node's daily high is the upper quartile of this many days' highs, adjusted for the drift.
_HIGH_DAYS = 14
# A limit that is further away than this many days gets no date.
_HORIZON_DAYS = 3650


class _Drift(NamedTuple):
    """A series that was level at `before_c` until `day`, and has risen steadily since."""

    day: date
    before_c: float
    after_c: float
    c_per_day: float
    plain_c_per_day: float
    rate_error: float
    wander_c: float
    seen_on: date


def find_drifts(series: pl.DataFrame, falls: pl.DataFrame, as_of: date) -> pl.DataFrame:
    """Return a row for each series that has risen steadily by at least its threshold for a jump.

    `series` comes from `with_movement`. `falls` has the last day on which a series jumped down,
    as `fell_on`. A fall ends any drift, so only the days from then on are searched.
    """
    series = series.filter(pl.col("day") > as_of - timedelta(days=_SEARCH_DAYS))
    thresholds = (
        series.group_by(SERIES_KEY)
        .agg(threshold_c=pl.median(f"threshold_c_{WINDOW_DAYS}"))
        .drop_nulls()
        .with_columns(
            pl.col("threshold_c") * pl.when(signal="inlet").then(_INLET_FACTOR).otherwise(1)
        )
    )
    value = pl.col("value")
    rising = (
        series.filter(pl.col("signal") != "power")
        .join(falls, SERIES_KEY, "left", maintain_order="left")
        .filter((pl.col("day") >= pl.col("fell_on")).fill_null(True))
        .join(thresholds, SERIES_KEY, maintain_order="left")
        .filter(
            (
                (pl.len() > _MIN_DRIFT_DAYS)
                & (pl.max("day") > as_of - timedelta(days=WINDOW_DAYS))
                & (value.tail(3).max() - value.min() >= pl.col("threshold_c").first())
            ).over(SERIES_KEY)
        )
        .with_columns(DAY_WEIGHT)
    )
    kept = ("signal", "node", "group", "reference", "threshold_c")
    found = [
        (*rows.select(kept).row(0), *drift)
        for rows in rising.partition_by(SERIES_KEY)
        if (drift := _fit_drift(rows))
    ]
    schema = dict(rising.select(kept).schema) | {
        name: pl.Date() if kind is date else pl.Float64()
        for name, kind in _Drift.__annotations__.items()
    }
    return pl.DataFrame(found, schema, orient="row")


def _fit_drift(rows: pl.DataFrame) -> _Drift | None:
    """Fit a level followed by a ramp. Return None if a jump fits better, or the rise is unsure."""
    day = rows["day"].cast(pl.Int64).to_numpy()
    value, weight = rows["value"].to_numpy(), rows["weight"].to_numpy()
    # Row n holds the shape that starts after day n.
    ramps = np.clip(day - day[:-1, None], 0, None).astype(float)
    errors, slopes = _fit_shapes(ramps, value, weight)
    start = int(errors.argmin())
    jump_errors, _ = _fit_shapes(np.sign(ramps), value, weight)
    ramp, rate, threshold = ramps[start], float(slopes[start]), rows["threshold_c"][0]
    days = len(day) - start - 1
    if days < _MIN_DRIFT_DAYS or errors[start] >= jump_errors.min() or rate * ramp[-1] < threshold:
        return None

    middle = start + days // 2
    for half in (slice(start, middle + 1), slice(middle, None)):
        if _fit_shapes(ramp[None, half], value[half], weight[half])[1][0] < _STEADY_SHARE * rate:
            return None
    level = float(np.average(value - rate * ramp, weights=weight))
    residual = (value - level - rate * ramp) * np.sqrt(weight)
    # One job can last for days, so neighbouring days' errors are alike and count for less.
    alike = np.clip(residual[1:] @ residual[:-1] / max(residual @ residual, 1e-9), 0, 0.9)
    spread = weight @ (ramp - np.average(ramp, weights=weight)) ** 2
    rate_error = np.sqrt(errors[start] / (len(day) - 3) / spread * (1 + alike) / (1 - alike))
    if rate < _MIN_STANDARD_ERRORS * rate_error:
        return None
    # A node that stays as it is while the other nodes cool down is not drifting.
    plain_errors, plain_rates = _fit_shapes(ramp[None], rows["plain"].to_numpy(), weight)
    plain_rate = float(plain_rates[0])
    if plain_rate < _MIN_PLAIN_SHARE * rate:
        return None
    seen = max(start + _MIN_DRIFT_DAYS, int((rate * ramp >= threshold).argmax()))
    return _Drift(
        rows["day"][start + 1],
        level,
        level + rate * float(ramp[-1]),
        rate,
        plain_rate,
        float(rate_error),
        float(np.sqrt(plain_errors[0] / weight.sum())),
        rows["day"][seen],
    )


def _fit_shapes(
    shapes: np.ndarray, value: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit `value` as a constant plus a multiple of each row. Return the errors and multiples."""
    x = shapes - np.average(shapes, axis=1, weights=weight)[:, None]
    y = value - np.average(value, weights=weight)
    slopes = (x * weight) @ y / ((x * x) @ weight)
    return ((y - slopes[:, None] * x) ** 2 @ weight).round(9), slopes


def with_limit_days(
    drifts: pl.DataFrame, days: pl.DataFrame, limits: pl.DataFrame, as_of: date
) -> pl.DataFrame:
    """Add the day on which each node's daily high will reach its limit, with a 90% interval.

    `days` is `node_days`, and `limits` is `node_limits`. The interval covers the error of the
    rate, the scatter of the highs, and how the temperature has wandered about the drift. It assumes
    that the drift goes on.
    """
    signal, rate = pl.col("signal"), pl.col("c_per_day")

    def of_sensor(suffix: str) -> pl.Expr:
        return (
            pl.when(signal == "inlet")
            .then(f"inlet{suffix}")
            .when(signal == "gpu")
            .then(f"gpu{suffix}")
            .when(signal != "exhaust")
            .then(f"cpu{suffix}")
        )

    age = (as_of - pl.col("day")).dt.total_days()
    high = of_sensor("_max_c") + rate * pl.min_horizontal(age, "drift_days")
    highs = (
        drifts.select(
            *SERIES_KEY, "scope", rate, drift_days=(as_of - pl.col("day")).dt.total_days()
        )
        .join(days.filter(age < _HIGH_DAYS), "node")
        .group_by(*SERIES_KEY, "scope")
        .agg(high_c=high.quantile(0.75), scatter_c=(high.max() - high.median()) / 2)
    )
    gap = of_sensor("_c") - pl.col("high_c")
    rate_margin = _INTERVAL_STANDARD_ERRORS * pl.max_horizontal(
        "rate_error", _MIN_RATE_ERROR_SHARE * rate
    )
    scatter = (pl.col("scatter_c") ** 2 + pl.col("wander_c") ** 2).sqrt()
    gap_margin = _INTERVAL_STANDARD_ERRORS * scatter
    # The room's own trend, which the plain rate includes, may or may not go on.
    fastest = pl.max_horizontal(rate, "plain_c_per_day") + rate_margin
    slowest = (pl.min_horizontal(rate, "plain_c_per_day") - rate_margin).clip(1e-9)

    def day_after(gap_c: pl.Expr, c_per_day: pl.Expr) -> pl.Expr:
        wait = (gap_c / c_per_day).round(6).clip(0).ceil()
        return pl.when(wait <= _HORIZON_DAYS).then(
            as_of + pl.duration(days=wait.clip(0, _HORIZON_DAYS).cast(pl.Int64))
        )

    return (
        drifts.join(highs, [*SERIES_KEY, "scope"], "left")
        .join(limits, "node", "left")
        .with_columns(
            limit_day=day_after(gap, rate),
            limit_day_earliest=day_after(gap - gap_margin, fastest),
            limit_day_latest=day_after(gap + gap_margin, slowest),
        )
    )
