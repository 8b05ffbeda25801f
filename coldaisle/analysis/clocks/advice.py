"""The table `clock_advice`: each application's best GPU clock, by the predictor and the trials."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from coldaisle.core.tables import CLOCK_ADVICE
from coldaisle.core.tables.clocks import OWNER

from .predictor import LOWEST_SHARE, Observation, Predictor, Profile

# An application needs this many GPU-hours of readings, and its GPUs this much use.
_MIN_GPU_HOURS, _MIN_USE = 0.15, 0.3
# NVIDIA's clocks are this many MHz apart.
_STEP_MHZ = 15
# A job that runs to its time limit does less work at a lower clock, which nothing would show.
_MOST_AT_LIMIT = 0.25
# After a trial has failed, the next clock is at least this share higher.
_NEXT_TRY = 0.05
# A job or a sweep is at a GPU's usual clock if it is within this share of what the GPUs reach.
_SAME_TOP = 0.1
_WITHDRAWN = {
    "too_slow": "The trial of {gpu_freq_mhz:.0f} MHz was stopped, as its jobs were too slow.",
    "more_failures": "The trial of {gpu_freq_mhz:.0f} MHz was stopped, as more of its jobs failed.",
    "no_gain": "The trial of {gpu_freq_mhz:.0f} MHz was stopped, as it raised the EDP.",
    "no_effect": "The trial of {gpu_freq_mhz:.0f} MHz was stopped, as its jobs still ran at"
    " {tuned_mhz:.0f} MHz. Slurm sets a clock only for steps that srun starts.",
}

Row = dict[str, Any]


def app_profiles(jobs: pl.DataFrame, days: int) -> pl.DataFrame:
    """Sum up the `profiled_jobs` of some days that ran at their usual clock, by their owner.

    Jobs of one name can differ, so the profile is that of the quarter of their GPU-hours which
    would lose most. `top_mhz` is the highest clock of any job on the node type.
    """

    def quantile(name: str, share: float) -> pl.Expr:
        hours = (pl.col("gpu_hours") * pl.col(name).is_not_null()).sort_by(name, nulls_last=True)
        reached = hours.cum_sum() >= share * hours.sum()
        return pl.col(name).sort(nulls_last=True).filter(reached).first()

    return (
        jobs.with_columns(top_mhz=pl.max("mhz").over("node_type"))
        .filter(~pl.col("arm").is_in(["tuned", "own"]).fill_null(False))
        .drop_nulls("mhz")
        .group_by(OWNER)
        .agg(
            *(quantile("mhz", 0.5), quantile("gpu_share", 0.5)),
            *(quantile("use", 0.75), quantile("memory", 0.25)),
            pl.median("energy_j", "top_mhz"),
            pl.sum("gpu_hours"),
            jobs=pl.len(),
            time_s=pl.median("elapsed_s"),
            at_limit=(pl.col("state") == "TIMEOUT").mean(),
            kwh_per_year=pl.sum("energy_j") / 3.6e6 * 365 / days,
        )
        .sort(OWNER)
    )


def observations(
    apps: pl.DataFrame, trials: pl.DataFrame, sweeps: pl.DataFrame
) -> dict[str | None, list[Observation]]:
    """Return what the site's trials and sweeps have shown on each node type."""
    seen: dict[str | None, list[Observation]] = defaultdict(list)
    tried = trials.filter(pl.col("verdict") != "no_effect").drop_nulls(["time_error", "tuned_mhz"])
    for row in tried.join(apps, OWNER, nulls_equal=True).sort(*OWNER, "gpu_freq_mhz").to_dicts():
        if (share := row["tuned_mhz"] / row["mhz"]) < 0.98:
            time, power = np.log([row["time_ratio"], row["power_ratio"] or np.nan])
            one = Observation(row["app"], profile_of(row), share, time, row["time_error"], power)
            seen[row["node_type"]].append(one)
    for node_type, one in _swept(apps, sweeps):
        seen[node_type].append(one)
    return seen


def _swept(apps: pl.DataFrame, sweeps: pl.DataFrame) -> Iterator[tuple[str | None, Observation]]:
    """Yield each run of a sweep of the GPUs' clock, beside the run at its highest."""
    same = ("app", "node_type", "mem_freq_mhz", "power_cap_w")
    counter = pl.element().struct
    memory = pl.col("counters").list.eval(counter["value"].filter(counter["name"] == "dram_active"))
    runs = (
        sweeps.filter(pl.col("threads").is_null(), pl.col("freq_mhz") > 0)
        .group_by(*same, "freq_mhz")
        .agg(pl.col("time_s", "energy_j").log().mean(), memory=memory.list.first().mean())
        .sort(*same, "freq_mhz")
        .with_columns(
            pl.col("freq_mhz", "time_s", "energy_j", "memory").last().over(same).name.prefix("top_")
        )
        .join(apps.group_by("node_type").agg(pl.max("mhz")), "node_type", nulls_equal=True)
        .with_columns(share=pl.col("freq_mhz") / pl.col("top_freq_mhz"))
        .filter(
            pl.col("share").is_between(LOWEST_SHARE, 0.95),
            pl.col("top_memory").is_not_null()
            | ((pl.col("top_freq_mhz") / pl.col("mhz") - 1).abs() <= _SAME_TOP),
            *(pl.col(knob).eq_missing(pl.max(knob).over(same[:2])) for knob in same[2:]),
        )
    )
    profiles = {(row["app"], row["node_type"]): profile_of(row) for row in apps.to_dicts()}
    for run in runs.sort(*same, "freq_mhz").to_dicts():
        own = None if run["top_memory"] is None else Profile(1, run["top_memory"])
        time, energy = (run[name] - run[f"top_{name}"] for name in ("time_s", "energy_j"))
        profile = profiles.get((run["app"], run["node_type"]), own)
        yield (
            run["node_type"],
            Observation(run["app"], profile, run["share"], time, 0.01, energy - time),
        )


def profile_of(row: Row) -> Profile:
    """Return a row's profile. Without a reading, the memory is taken to be idle, the worst case."""
    return Profile(row["use"], row["memory"] or 0, row["gpu_share"] or 1)


def clock_advice(
    apps: pl.DataFrame,
    trials: pl.DataFrame,
    seen: dict[str | None, list[Observation]],
    max_slowdown: float,
) -> pl.DataFrame:
    """Return `clock_advice`, from `app_profiles`, `clock_trials` and `observations`."""
    tried = trials.sort("last", "gpu_freq_mhz").rows_by_key(OWNER, named=True)
    predictors: dict[object, Predictor] = {}
    rows = []
    for app in apps.to_dicts():
        evidence = seen.get(app["node_type"], [])
        key = app["node_type"], next((one.app for one in evidence if one.app == app["app"]), None)
        if key not in predictors:
            predictors[key] = Predictor.of(key[1], evidence)
        own = tried.get(tuple(app[name] for name in OWNER), [])
        rows.append(app | {"basis": "default"} | _advise(app, own, predictors[key], max_slowdown))
    return pl.DataFrame(rows, CLOCK_ADVICE.schema).with_columns(pl.col(pl.Float64).round(4))


def _advise(app: Row, trials: list[Row], predictor: Predictor, max_slowdown: float) -> Row:
    """Go on with the newest trial, or else choose a clock above those that have failed."""
    failed = [trial for trial in trials if trial["verdict"] in _WITHDRAWN]
    why = _WITHDRAWN[failed[-1]["verdict"]].format(**failed[-1]) if failed else ""
    newest = trials[-1] if trials and trials[-1] not in failed else None
    if newest and newest["verdict"] == "measured":
        reason = (
            f"A trial of {newest['tuned']} tuned and {newest['untuned']} other jobs shows a gain."
        )
        return newest | {"basis": "measured", "reason": reason}
    if any(trial["verdict"] == "no_effect" for trial in failed[-1:]):
        return {"reason": why}
    if app["gpu_hours"] < _MIN_GPU_HOURS or app["use"] < _MIN_USE:
        return {"reason": "Its jobs have used their GPUs too little to tell."}
    if app["mhz"] < (1 - _SAME_TOP) * app["top_mhz"]:
        return {"reason": "Its jobs already run well below the clock that these GPUs can reach."}
    if (app["at_limit"] or 0) > _MOST_AT_LIMIT:
        return {"reason": "Its jobs often run to their time limit, which would hide a slowdown."}
    lowest = max((trial["gpu_freq_mhz"] * (1 + _NEXT_TRY) for trial in failed), default=_STEP_MHZ)
    clocks = _STEP_MHZ * np.arange(np.ceil(lowest / _STEP_MHZ), app["mhz"] // _STEP_MHZ)
    clocks, profile = clocks[clocks >= LOWEST_SHARE * app["mhz"]], profile_of(app)
    if newest:
        mhz, reason = newest["gpu_freq_mhz"], "Its trial has no verdict yet."
    elif (best := predictor.best(profile, clocks / app["mhz"], max_slowdown)) is not None:
        mhz, reason = clocks[best], f"{why} No trial has tested this clock yet.".strip()
    elif app["memory"] is None:
        return {"reason": why or "The activity of its GPUs' memory is not logged."}
    else:
        return {"reason": why or "No lower clock is likely to gain within the allowed slowdown."}
    cases = predictor.ratios(profile, np.array([mhz / app["mhz"]]))
    return {"gpu_freq_mhz": mhz, "basis": "predicted", "reason": reason} | {
        f"{name}_ratio{end}": np.quantile(values, share)
        for name, values in zip(("time", "energy"), cases, strict=True)
        for end, share in (("", 0.5), ("_low", 0.05), ("_high", 0.95))
    }
