"""The table `clock_trials`: what the advised clocks did to the jobs that were picked at random."""

import numpy as np
import polars as pl
from scipy.special import stdtrit

from coldaisle.core.tables import CLOCK_TRIALS
from coldaisle.core.tables.clocks import OWNER

_TRIAL = (*OWNER, "gpu_freq_mhz")
# Jobs are compared only with others that asked for the same.
_REQUEST = ("gpus", "cpus", "time_limit_s")
# No verdict on run times is given before each side has this many jobs.
_MIN_JOBS = 5
# A gain must be this sure. A trial is looked at every night, and each look is a chance to err.
_SURE_OF_GAIN = 0.998
# Advice is withdrawn on far weaker evidence, since that costs only the saving.
_SURE_OF_HARM = 0.95
# More tuned jobs end badly if they lead by this many standard errors. Half of that delays a gain.
_SURE_OF_ENDINGS = 2.5
# A gain is not measured while the slowdown may be this far past the bound.
_TIME_SLACK = 0.05
# The clock has not been set if this many tuned jobs typically ran this share above it.
_MIN_CLOCKS, _CLOCK_SLACK = 3, 0.03
_LOGS = {
    "time": pl.col("elapsed_s").log(),
    "energy": pl.col("energy_j").log(),
    "edp": (pl.col("energy_j") * pl.col("elapsed_s")).log(),
    "power": pl.col("power_w").log(),
}


def clock_trials(jobs: pl.DataFrame, max_slowdown: float) -> pl.DataFrame:
    """Return `clock_trials` for some `profiled_jobs`, and each trial's `time_error` and `last`."""
    is_tuned = pl.col("is_tuned")
    # The scheduler draws once for all tasks of an array.
    draws = (
        jobs.filter(pl.col("arm").is_in(["tuned", "control"]))
        .with_columns(is_tuned=pl.col("arm") == "tuned", is_done=pl.col("state") == "COMPLETED")
        .group_by(
            *_TRIAL,
            *_REQUEST,
            "is_tuned",
            pl.col("job_id").str.replace(r"_\d+$", ""),
            maintain_order=True,
        )
        .agg(
            *(log.filter("is_done").mean().alias(name) for name, log in _LOGS.items()),
            pl.mean("mhz"),
            last=pl.max("start_time"),
            timeouts=(pl.col("state") == "TIMEOUT").any(),
            failures=pl.col("state").is_in(["FAILED", "NODE_FAIL", "OUT_OF_MEMORY"]).any(),
        )
    )
    trials = draws.group_by(_TRIAL).agg(
        pl.max("last"),
        tuned=pl.col("time").filter(is_tuned).count(),
        untuned=pl.col("time").filter(~is_tuned).count(),
        tuned_mhz=pl.col("mhz").filter(is_tuned).median(),
        untuned_mhz=pl.col("mhz").filter(~is_tuned).median(),
        clocks=pl.col("mhz").filter(is_tuned).count(),
        # The correlation between being tuned and ending badly, in standard errors.
        **{
            f"more_{ending}": pl.corr(is_tuned.cast(float), pl.col(ending).cast(float)).fill_nan(0)
            * pl.len().sqrt()
            for ending in ("timeouts", "failures")
        },
    )
    for name in _LOGS:
        trials = trials.join(_effects(draws, name), _TRIAL, "left", nulls_equal=True)

    def bound(name: str, probability: float) -> pl.Expr:
        """Return the ratio that the true one stays under with this probability."""
        freedom = trials[f"{name}_freedom"].cast(float).fill_null(np.nan).to_numpy()
        reach = pl.Series(stdtrit(freedom, probability)).fill_nan(None)
        return (pl.col(name) + reach * pl.col(f"{name}_error")).exp()

    has_enough = pl.min_horizontal("tuned", "untuned") >= _MIN_JOBS
    is_read = pl.col("clocks") >= _MIN_CLOCKS
    is_slow = has_enough & (bound("time", 1 - _SURE_OF_HARM) > 1 + max_slowdown)
    gains = (bound("edp", _SURE_OF_GAIN) < 1) & (pl.col("time").exp() <= 1 + max_slowdown)
    gains &= bound("time", _SURE_OF_HARM) <= 1 + max_slowdown + _TIME_SLACK
    gains &= pl.max_horizontal("more_timeouts", "more_failures") < _SURE_OF_ENDINGS / 2
    verdicts = {
        "no_effect": is_read & (pl.col("tuned_mhz") > (1 + _CLOCK_SLACK) * pl.col("gpu_freq_mhz")),
        "too_slow": is_slow | (pl.col("more_timeouts") > _SURE_OF_ENDINGS),
        "more_failures": pl.col("more_failures") > _SURE_OF_ENDINGS,
        "no_gain": has_enough & (bound("edp", 1 - _SURE_OF_HARM) > 1),
        "measured": has_enough & is_read & gains,
        "running": pl.lit(True),
    }
    return (
        trials.with_columns(
            *(pl.col(name).exp().alias(f"{name}_ratio") for name in _LOGS),
            *(
                bound(name, probability).alias(f"{name}_ratio_{end}")
                for name in ("time", "energy", "edp")
                for end, probability in (("low", 0.05), ("high", 0.95))
            ),
            verdict=pl.coalesce(
                pl.when(holds).then(pl.lit(word)) for word, holds in verdicts.items()
            ),
        )
        .select(*CLOCK_TRIALS.schema, "time_error", "last")
        .with_columns(pl.col(pl.Float64).round(4))
    )


def _effects(draws: pl.DataFrame, name: str) -> pl.DataFrame:
    """Fit a logarithm as a constant for each request, plus an effect of being tuned."""
    x, y, same = pl.col("x"), pl.col("y"), (*_TRIAL, *_REQUEST)
    tuned, value = pl.col("is_tuned").cast(float), pl.col(name)
    effect = x.dot(y) / x.dot(x)
    freedom = pl.len().cast(int) - pl.struct(_REQUEST).n_unique() - 1
    variance = (y.dot(y) - effect**2 * x.dot(x)).clip(0) / freedom / x.dot(x)
    return (
        draws.filter(value.is_finite())
        .with_columns(x=tuned - tuned.mean().over(same), y=value - value.mean().over(same))
        .group_by(_TRIAL)
        .agg(
            effect.alias(name),
            pl.when(freedom > 0).then(variance.sqrt()).alias(f"{name}_error"),
            freedom.alias(f"{name}_freedom"),
        )
        .fill_nan(None)
    )
