"""Forecasts of each job's run time, power, EDP and intensity, made only from earlier jobs.

Time is divided into periods. In each period, the models are fitted on the jobs that had ended when
it began. A model is used only if its earlier forecasts were better than those of the simple rules.
"""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import numpy as np
import polars as pl
import polars.selectors as cs

from coldaisle.core.tables import APP_FORECASTS, JOB_FORECASTS
from coldaisle.core.tables.rules import select_declared

from .features import LABELS, SCOPES, TIME_FEATURES, as_of_submission, label_features, with_features

# A model is fitted, or a method is scored, only if there are at least this many jobs.
_MIN_JOBS = 30
# Fitting and scoring use at most this many of the latest jobs.
_MAX_JOBS = 5000
# The days from one fit to the next, after the first eight days.
_REFIT_DAYS = 14
# An interval's width comes from the errors of this many of the latest forecasts.
_INTERVAL_ERRORS = 400
# The look-back ignores about this many of the latest end times at most, as possibly wrong.
MAX_STRAY_ENDS = 500
# The share of outcomes that an interval should contain.
_INTERVAL_COVERAGE = 0.8
# The half widths of the intervals, as logarithms, until there are enough errors to learn from.
_INITIAL_HALF_WIDTHS = {"time": 2.5, "power": 0.7, "edp": 5.0}
# A job is regular if the quartiles of its like runs are less than this far apart, as logarithms.
# Its intervals narrow with that spread, but keep at least this share of their width.
_REGULAR_SPREAD, _LEAST_SCALE = 0.3, 0.15
_IS_REGULAR = (pl.col("time_spread") < _REGULAR_SPREAD).fill_null(False)
# A scheduler ends a job about this many seconds after its time limit.
_GRACE_S = 120
_UNITS = {"time": "s", "power": "w", "edp": "js"}
# These two map each method to the column that holds its forecast. The first method in each is used
# until there are enough earlier forecasts to compare the methods.
_TIME_METHODS = {"recent_median": "usual_time", "trees": "trees_time"}
_LABEL_METHODS = {
    "users_last_job": "last_label",
    "last_like_job": "usual_intensity",
    "classifier": "classifier_label",
}


def forecast(jobs: pl.DataFrame, lookback_days: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Forecast the jobs of the look-back, and each user's next job of each application.

    `jobs` comes from `recent_outcomes`, and only the newest are forecast. The results are
    `job_forecasts` and `app_forecasts`. The next job is assumed to repeat the request of the latest
    job whose EDP is known.
    """
    ends = jobs.drop_nulls("time")["end_time"].sort()
    if ends.is_empty():
        return JOB_FORECASTS.empty(), APP_FORECASTS.empty()
    now, start = ends[-1] + timedelta(seconds=1), look_back_start(ends, lookback_days)
    recent = jobs.filter(pl.coalesce("end_time", "submitted") >= start)
    upcoming = (
        recent.drop_nulls(["app", "user_name", "edp"])
        .unique(["user_name", "app"], keep="last", maintain_order=True)
        .with_columns(submitted=now, sampled=False, upcoming=True)
    )
    to_forecast = pl.concat(
        [recent.filter("among_newest").with_columns(upcoming=False), upcoming]
    ).sort("submitted", maintain_order=True)
    featured = with_features(to_forecast, jobs).drop_nulls("usual_time")
    found = _with_intervals(_walk_forward(featured, _period_edges(ends[0], start, now)))
    real_jobs = found.filter(~pl.col("upcoming"))
    next_jobs = (
        found.filter("upcoming")
        .drop_nulls("edp_js")
        .with_columns(
            energy_j=pl.col("time_s") * pl.col("power_w"), basis=pl.lit("default"), freq_mhz=None
        )
    )
    return select_declared(JOB_FORECASTS, real_jobs), APP_FORECASTS.conform(next_jobs)


def look_back_start(ends: pl.Series, days: int) -> datetime:
    """Return the start of a look-back of `days`, given the jobs' end times in ascending order.

    The latest 1% or so of the end times are ignored. Otherwise a few wrong dates far in the future
    would push every other job out of the look-back.
    """
    ignored = min(len(ends) // 100, MAX_STRAY_ENDS)
    if len(ends) > 1:
        ignored += 1
    newest: datetime = ends[-1 - ignored]
    return newest - timedelta(days=days)


def _period_edges(first_end: datetime, start: datetime, now: datetime) -> list[datetime]:
    """Return the midnights after `start` at which the models are fitted, between two open ends.

    They fall 1, 2, 4 and 8 days after the day of `first_end`, and then on fixed calendar dates, so
    that a later job never moves one. The list starts and ends with the extremes of `datetime`.
    """
    origin = first_end.replace(hour=0, minute=0, second=0, microsecond=0)
    days = (origin + timedelta(days=n) for n in range(1, (now - origin).days + 1))
    refits = [
        day
        for n, day in enumerate(days, 1)
        if (n in (1, 2, 4, 8) or (n > 8 and day.toordinal() % _REFIT_DAYS == 0)) and day > start
    ]
    return [datetime.min.replace(tzinfo=UTC), *refits, datetime.max.replace(tzinfo=UTC)]


def _walk_forward(jobs: pl.DataFrame, edges: Sequence[datetime]) -> pl.DataFrame:
    """Forecast the jobs submitted in each period, from the jobs that had ended when it began."""
    jobs = jobs.with_columns(
        last_label=pl.coalesce("baseline_intensity", "usual_intensity"),
        trees_time=pl.lit(None, pl.Float64),
        classifier_label=pl.lit(None, pl.String),
    )
    # The features are many, so each step copies only the rows and columns that it needs.
    features = cs.starts_with(*(f"{scope}_" for scope in SCOPES)) - cs.by_name(
        "user_name", "app_time"
    )
    periods = [_with_best_forecasts(jobs.clear(), jobs.clear()).drop(features)]
    for start, end in pairwise(edges):
        new = jobs.filter(pl.col("submitted").is_between(start, end, "left"))
        if len(new):
            ended = pl.col("sampled") & (pl.col("end_time") < start)
            new = _with_trees(new, _latest(jobs, ended & pl.col("time").is_not_null()))
            new = _with_classifier(new, _latest(jobs, ended & pl.col("intensity").is_not_null()))
            earlier = _latest(pl.concat(periods), ended)
            periods.append(_with_best_forecasts(new, earlier).drop(features))
    return pl.concat(periods)


def _latest(jobs: pl.DataFrame, wanted: pl.Expr) -> pl.DataFrame:
    """Return the last of the wanted jobs, as many as fitting and scoring use."""
    return jobs[jobs.select(wanted.arg_true().tail(_MAX_JOBS)).to_series()]


def _with_best_forecasts(jobs: pl.DataFrame, earlier: pl.DataFrame) -> pl.DataFrame:
    """Add the `expected_` columns, using the methods that did best on the `earlier` jobs."""
    time_method = _best_method(
        earlier, {m: (pl.col(c) - pl.col("time")).abs() for m, c in _TIME_METHODS.items()}
    )
    label_method = _best_method(
        earlier, {m: pl.col(c) != pl.col("intensity") for m, c in _LABEL_METHODS.items()}
    )
    on_gpus = pl.when(pl.col("gpus") > 0).then(pl.lit("gpu"))
    # The trees learn from all users, and must not move a regular job off its own run time.
    usual, reach = pl.col("usual_time"), pl.when(_IS_REGULAR).then("time_spread").otherwise(np.inf)
    time = usual + (pl.coalesce(_TIME_METHODS[time_method], usual) - usual).clip(-reach, reach)
    # The forecast stops at the time limit, because no job runs much longer than its limit.
    time = pl.min_horizontal(time, pl.col("time_limit_s").log())
    return jobs.with_columns(
        method=pl.lit(time_method),
        intensity_method=pl.lit(label_method),
        expected_time=time,
        expected_power=pl.col("usual_power"),
        # EDP is time squared, times power per CPU, times CPUs. All of these are logarithms.
        expected_edp=2 * time + pl.col("usual_power") + pl.col("size"),
        expected_intensity=pl.coalesce(on_gpus, _LABEL_METHODS[label_method], "last_label"),
    )


def _best_method(earlier: pl.DataFrame, errors: Mapping[str, pl.Expr]) -> str:
    """Return the method with the lowest mean error per submission on the `earlier` jobs.

    Only methods with enough forecasts compete, on the jobs that all of them forecast. If no method
    has enough, the first one in `errors` is returned.
    """
    table = earlier.select("submission", **errors)
    names = [name for name in errors if table[name].count() >= _MIN_JOBS]
    means = (
        table.drop_nulls(names).group_by("submission").mean().select(pl.col(names).mean().round(9))
    )
    return min(names, key=lambda name: means[name].item(), default=next(iter(errors)))


def _time_feature_matrices(train: pl.DataFrame, jobs: pl.DataFrame) -> list[np.ndarray]:
    """Return both tables' run-time features, without any feature that no training job has."""
    named = {str(n): feature.cast(pl.Float64).round(6) for n, feature in enumerate(TIME_FEATURES)}
    known = [column.name for column in train.select(**named) if column.is_finite().any()]
    finite = pl.when(pl.col(known).is_finite()).then(pl.col(known))
    return [rows.select(**named).select(finite).to_numpy() for rows in (train, jobs)]


def _with_trees(jobs: pl.DataFrame, train: pl.DataFrame) -> pl.DataFrame:
    """Fill in `trees_time`, if there are enough training jobs.

    Boosted trees learn how far a job's run time differs from the median of similar jobs.
    """
    if len(train) < _MIN_JOBS:
        return jobs
    from sklearn.ensemble import HistGradientBoostingRegressor

    model = HistGradientBoostingRegressor(
        loss="absolute_error",
        max_iter=30,
        learning_rate=0.15,
        max_depth=3,
        early_stopping=False,
        random_state=0,
    )
    train_features, features = _time_feature_matrices(train, jobs)
    model.fit(train_features, (train["time"] - train["usual_time"]).to_numpy())
    return jobs.with_columns(trees_time=jobs["usual_time"] + pl.Series(model.predict(features)))


def _with_classifier(jobs: pl.DataFrame, train: pl.DataFrame) -> pl.DataFrame:
    """Fill in `classifier_label`, if there are enough training jobs.

    Logistic regression learns how far to trust the labels of each scope of similar jobs. It scores
    every pair of a job and a label, and each job gets its highest-scoring label.
    """
    if len(train) < _MIN_JOBS:
        return jobs
    from sklearn.linear_model import LogisticRegression

    def pair_features(rows: pl.DataFrame) -> np.ndarray:
        named = (
            {str(n): feature.cast(pl.Float64) for n, feature in enumerate(label_features(label))}
            for label in LABELS
        )
        return pl.concat(rows.select(**columns) for columns in named).fill_null(0).to_numpy()

    correct = np.concatenate([(train["intensity"] == label).to_numpy() for label in LABELS])
    model = LogisticRegression().fit(pair_features(train), correct)
    scores = model.decision_function(pair_features(jobs))
    best = scores.reshape(len(LABELS), -1).round(6).argmax(axis=0)
    return jobs.with_columns(classifier_label=pl.Series(LABELS)[best])


def _with_intervals(jobs: pl.DataFrame) -> pl.DataFrame:
    """Convert the forecasts from logarithms to their units, and add an interval to each.

    The widths come from the errors of earlier forecasts. One user has too few, so they are pooled:
    for regular jobs, for others whose user has run the application before, and for the rest. A
    regular job's time and EDP are scaled by how much its own like runs vary.
    """
    own_scale = (pl.col("time_spread") / _REGULAR_SPREAD).clip(_LEAST_SCALE, 1).fill_null(1)
    jobs = jobs.with_columns(pool=_IS_REGULAR.cast(pl.Int8) + pl.col("app_time").is_not_null())
    past = jobs.filter("sampled").sort("end_time", maintain_order=True)
    for target, unit in _UNITS.items():
        expected, scale = (
            pl.col(f"expected_{target}"),
            pl.lit(1) if target == "power" else own_scale,
        )
        error = (pl.col(target) - expected).abs()
        known = past.drop_nulls([target, f"expected_{target}"])
        for name, key, values in (("own", ("pool",), error / scale), ("pooled", (), error)):
            quantile = values.rolling_quantile(
                _INTERVAL_COVERAGE, "higher", _INTERVAL_ERRORS, min_samples=_MIN_JOBS // 2
            )
            jobs = as_of_submission(jobs, known, key, {name: quantile})
        half_width = scale * pl.coalesce("own", "pooled", _INITIAL_HALF_WIDTHS[target])
        # Power is forecast per CPU, but reported for the whole job.
        centre = expected + (pl.col("size") if target == "power" else 0)
        jobs = jobs.with_columns(
            (centre + side * half_width).exp().alias(f"{target}{name}_{unit}")
            for name, side in (("", 0), ("_low", -1), ("_high", 1))
        ).drop("own", "pooled")
    return jobs.with_columns(
        time_high_s=pl.min_horizontal("time_high_s", pl.col("time_limit_s") + _GRACE_S),
        intensity="expected_intensity",
        baseline_edp_js=pl.col("baseline_edp").exp(),
        last_time_s=pl.col("usual_last_time").exp(),
        last_power_w=(pl.col("usual_last_power") + pl.col("size")).exp(),
    )
