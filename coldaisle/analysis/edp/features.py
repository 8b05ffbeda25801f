"""Features for forecasting a job, computed only from jobs that ended before it was submitted."""

from collections.abc import Mapping

import polars as pl

from coldaisle.core.tables import INTENSITIES, JOBS

# A scope is a group of similar jobs. Each entry gives the columns that must match, and how many of
# the latest jobs count. The order is from the narrowest scope to the widest.
SCOPES = {
    "same": (("user_name", "app", "cpus", "gpus", "time_limit_s"), 9),
    "app": (("user_name", "app"), 15),
    "user": (("user_name",), 25),
    "all": ((), 200),
}
# The intensities that can be forecast.
LABELS = [name for name in INTENSITIES if name != "unknown"]
# It takes this many like jobs to tell how they vary.
_MIN_FOR_SPREAD = 3
_USUAL_TIME = pl.col("usual_time")
# The inputs of the run-time model. Times are logarithms, so a difference stands for a ratio.
TIME_FEATURES = (
    pl.col("size"),
    pl.col("gpus"),
    pl.col("mem_request_bytes") / pl.col("cpus"),
    _USUAL_TIME,
    pl.col("time_limit_s").log() - _USUAL_TIME,
    *(
        pl.col(f"{scope}_{name}") - _USUAL_TIME
        for scope in SCOPES
        for name in ("time", "last_time")
    ),
    pl.col("app_limit_share") + pl.col("time_limit_s").log() - _USUAL_TIME,
    *(pl.col(f"{scope}_count") for scope in ("same", "app")),
)


def label_features(label: str) -> list[pl.Expr]:
    """Return the features that suggest that a job will have the intensity `label`.

    Every label has the same list of features, so the classifier needs only one set of weights.
    """
    return [
        *(pl.col(f"{scope}_{label}_share") for scope in SCOPES),
        *(pl.col(f"{scope}_intensity") == label for scope in ("usual", "app", "baseline")),
    ]


def with_features(jobs: pl.DataFrame, past: pl.DataFrame) -> pl.DataFrame:
    """Add to each job what the `past` jobs showed when it was submitted.

    Both tables come from `outcomes`. The new columns are each scope's features, the `baseline_`
    forecasts, and `usual_time`, `usual_power` and `usual_intensity`. Each `usual_` value comes
    from the narrowest scope that has one. `time_spread` is how much its own like runs vary.
    """
    past = past.drop_nulls("end_time").sort("end_time", *JOBS.key)
    sample, label = past.filter("sampled"), pl.col("intensity")
    for scope, (key, window) in SCOPES.items():

        def recent_median(values: pl.Expr, window: int = window) -> pl.Expr:
            return values.rolling_median(window, min_samples=1)

        def recent_spread(values: pl.Expr, window: int = window) -> pl.Expr:
            """Return the distance between the quartiles, from three values on."""
            low, high = (
                values.rolling_quantile(share, "linear", window, min_samples=_MIN_FOR_SPREAD)
                for share in (0.25, 0.75)
            )
            return high - low

        time, power = pl.col("time"), pl.col("power")
        times = {
            "time": recent_median(time),
            "last_time": time,
            "time_spread": recent_spread(time),
            "count": time.cum_count().clip(0, window),
            "limit_share": recent_median(time - pl.col("time_limit_s").log()),
        }
        labels = {
            f"{name}_share": (label == name).cast(pl.Float64).ewm_mean(span=5) for name in LABELS
        }
        for target, columns in (
            ("time", times),
            ("power", {"power": recent_median(power), "last_power": power}),
            ("intensity", labels | {"intensity": label}),
        ):
            named = {f"{scope}_{name}": column for name, column in columns.items()}
            jobs = as_of_submission(jobs, sample.drop_nulls(target), key, named)

    median_edp = pl.col("edp").rolling_median(max(len(past), 1), min_samples=1)
    jobs = as_of_submission(
        jobs, past.drop_nulls("edp"), ("user_name",), {"baseline_edp": median_edp}
    )
    jobs = as_of_submission(
        jobs, past.drop_nulls("intensity"), ("user_name",), {"baseline_intensity": label}
    )
    return jobs.with_columns(
        pl.coalesce(f"{scope}_{target}" for scope in SCOPES).alias(f"usual_{target}")
        for target in ("time", "power", "intensity", "last_time", "last_power")
    ).with_columns(time_spread=pl.coalesce("same_time_spread", "app_time_spread"))


def as_of_submission(
    jobs: pl.DataFrame, past: pl.DataFrame, key: tuple[str, ...], columns: Mapping[str, pl.Expr]
) -> pl.DataFrame:
    """Add running statistics of past jobs, as they stood just before each job was submitted.

    Each of the `columns` is computed over the `past` jobs with the same `key` as the job. `jobs`
    must be sorted by submission time, and `past` by end time.
    """
    group = pl.struct(key).hash() if key else pl.lit(0, pl.UInt64)
    running = {name: column.over("group") for name, column in columns.items()}
    known = past.with_columns(group=group).select("group", ended="end_time", **running)
    found = jobs.select("submitted", group=group).join_asof(
        known,
        left_on="submitted",
        right_on="ended",
        by="group",
        allow_exact_matches=False,
        check_sortedness=False,
    )
    return jobs.hstack(found.select(list(columns)))
