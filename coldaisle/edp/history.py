"""What a user's next job of an application will take, from the jobs that ended before it.

Input size confounds run time, so history alone recommends no change of setting: its estimates
have the basis `default`.
"""

from datetime import timedelta

import numpy as np
import polars as pl

from coldaisle.settings import Edp
from coldaisle.tables import EDP_ESTIMATES, JOBS, MODEL_SCORES

# Logarithms of run time, and of power per CPU.
_TARGETS = ("time", "power")
_RECENT_JOBS = 20
_JOBS_PER_SUBMISSION = 3
_MIN_SUBMISSIONS = 20
_HELD_OUT = 0.3
_FEATURES = (
    "size", "gpus", "limit", "width", "app_jobs", "app_size", "app_last",
    *(f"{scope}_{target}" for scope in ("app", "user") for target in _TARGETS),
)  # fmt: skip


def from_history(
    jobs: pl.DataFrame, energy: pl.DataFrame, nodes: pl.DataFrame, settings: Edp
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Rows of `edp_estimates` and of `model_scores`."""
    history = _history(jobs, energy, nodes, settings.lookback_days)
    if history.is_empty():
        return EDP_ESTIMATES.empty(), MODEL_SCORES.empty()
    # An array of a thousand like jobs is one piece of evidence, not a thousand.
    sample = history.filter(
        pl.int_range(pl.len()).shuffle(0).over("submission") < _JOBS_PER_SUBMISSION
    )
    examples = with_features(sample, history).drop_nulls("user_time")
    scores = _scores(examples)

    latest = history.drop_nulls("app").unique(
        ["user_name", "app"], keep="last", maintain_order=True
    )
    after_all = pl.lit(history["end_time"].max()) + timedelta(seconds=1)
    upcoming = with_features(latest.with_columns(submitted=after_all), history)
    wins = len(scores) > 0 and (scores["value"] < scores["baseline_value"]).all()
    predicted = (
        _predicted(examples, upcoming)
        if wins
        else upcoming.with_columns(_usual(t).alias(f"predicted_{t}") for t in _TARGETS)
    )
    time = pl.col("predicted_time").exp()
    joules = time * (pl.col("predicted_power") + pl.col("size")).exp()
    estimates = predicted.with_columns(
        time_s=time, energy_j=joules, edp_js=time * joules, basis=pl.lit("default")
    )
    return EDP_ESTIMATES.conform(estimates), scores


def with_features(jobs: pl.DataFrame, history: pl.DataFrame) -> pl.DataFrame:
    """Add what was known of each job's user and application strictly before its submission."""

    def recent(name: str) -> pl.Expr:
        return pl.col(name).rolling_median(_RECENT_JOBS, min_samples=1)

    def ever(name: str) -> pl.Expr:
        return pl.col(name).rolling_median(len(history), min_samples=1)

    known = {
        ("user_name", "app"): {
            **{f"app_{name}": recent(name) for name in (*_TARGETS, "size", "edp")},
            "app_last": pl.col("time"),
            "app_jobs": pl.col("time").cum_count(),
        },
        ("user_name",): {f"user_{name}": ever(name) for name in (*_TARGETS, "edp")},
    }
    jobs = jobs.sort("submitted", *JOBS.key)
    for key, columns in known.items():
        past = history.select(
            *key, ended="end_time", **{n: e.over(key) for n, e in columns.items()}
        )
        jobs = jobs.join_asof(
            past,
            left_on="submitted",
            right_on="ended",
            by=key,
            allow_exact_matches=False,
            check_sortedness=False,
        ).drop("ended")
    return jobs


def _history(
    jobs: pl.DataFrame, energy: pl.DataFrame, nodes: pl.DataFrame, days: int
) -> pl.DataFrame:
    """Jobs with a known EDP, in the order in which they ended."""
    cpus, elapsed = pl.col("cpus").fill_null(1).clip(1), pl.col("elapsed_s")
    submitted = pl.coalesce("submit_time", "start_time")
    return (
        jobs.join(energy.filter(pl.col("edp_js") > 0), JOBS.key, validate="1:1")
        .drop_nulls("user_name")
        .filter(pl.col("end_time") > pl.col("end_time").max() - timedelta(days=days))
        .with_columns(node=pl.col("nodes").list.first())
        .join(nodes.select("node", "node_type"), "node", "left", validate="m:1")
        .sort("end_time", *JOBS.key)
        .with_columns(
            submitted=submitted,
            submission=pl.struct("user_name", "app", submitted.dt.truncate("10m")).rank("dense"),
            size=cpus.log(),
            limit=pl.col("time_limit_s").log(),
            width=pl.col("nodes").list.len(),
            time=elapsed.log(),
            # Rounded, so that the trees do not hang on the order in which floats were summed.
            power=(pl.col("energy_j") / pl.col("coverage") / elapsed / cpus).log().round(6),
        )
        .with_columns(edp=_log_edp(pl.col("time"), pl.col("power")))
    )


def _log_edp(time: pl.Expr, power: pl.Expr) -> pl.Expr:
    return 2 * time + power + pl.col("size")


def _usual(target: str) -> pl.Expr:
    return pl.coalesce(f"app_{target}", f"user_{target}")


def _predicted(train: pl.DataFrame, jobs: pl.DataFrame) -> pl.DataFrame:
    """Boosted trees learn how far a job departs from its application's recent median."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    features = pl.col([name for name in _FEATURES if train[name].count()]).cast(pl.Float64)
    for target in _TARGETS:
        model = HistGradientBoostingRegressor(
            loss="absolute_error", max_iter=50, max_depth=4, early_stopping=False, random_state=0
        )
        departure = train.select(pl.col(target) - _usual(target)).to_series().to_numpy()
        model.fit(train.select(features).to_numpy(), departure)
        correction = pl.Series(np.asarray(model.predict(jobs.select(features).to_numpy())))
        jobs = jobs.with_columns((_usual(target) + correction).alias(f"predicted_{target}"))
    return jobs


def _scores(examples: pl.DataFrame) -> pl.DataFrame:
    """Fitted on jobs that had ended by a cut in time, and scored on those submitted after it."""
    times = examples.group_by("submission").agg(pl.col("submitted").min())["submitted"].sort()
    if len(times) < _MIN_SUBMISSIONS:
        return MODEL_SCORES.empty()
    cut = times[int(len(times) * (1 - _HELD_OUT))]
    train, test = (
        examples.filter(pl.col("end_time") < cut),
        examples.filter(pl.col("submitted") >= cut),
    )
    if train["submission"].n_unique() < _MIN_SUBMISSIONS / 2:
        return MODEL_SCORES.empty()
    guesses = {
        "model": _log_edp(pl.col("predicted_time"), pl.col("predicted_power")),
        "user's running median": pl.col("user_edp"),
        "application's recent median": _usual("edp"),
    }
    errors = (
        _predicted(train, test)
        .group_by("submission")
        .agg((guess - pl.col("edp")).abs().mean().alias(name) for name, guess in guesses.items())
    )
    rows = [
        {
            "model": "history_boosted_trees",
            "metric": "mean_abs_log_edp_error",
            "value": errors["model"].mean(),
            "baseline": baseline,
            "baseline_value": errors[baseline].mean(),
            "cases": len(errors),
        }
        for baseline in list(guesses)[1:]
    ]
    return MODEL_SCORES.conform(pl.DataFrame(rows))
