"""What a change did to the run times of like jobs: one user's, with one name and size."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from .intervals import half_width

_KIND = ("user_name", "job_name", "cpus", "gpus", "size")
# A shorter job is mostly its own start.
_MIN_RUN_S = 120
# It takes this many degrees of freedom to say how like jobs vary.
_MIN_FREEDOM = 4


def run_time_effect(jobs: pl.DataFrame, sides: pl.DataFrame) -> Iterator[dict[str, object]]:
    """Yield the effect on `run_time_s`, if like jobs completed on both sides of the change.

    The jobs of one submission share their input, so they count once.
    """
    start, end, log_s = pl.col("start_time"), pl.col("end_time"), pl.col("log_s")
    is_after, is_changed = pl.col("is_after"), pl.col("is_changed")
    is_before = (start >= pl.col("first")) & (end <= pl.col("before"))
    runs = (
        jobs.filter(pl.col("elapsed_s") >= _MIN_RUN_S, state="COMPLETED")
        .with_row_index("job")
        .with_columns(size=pl.col("nodes").list.len(), node="nodes")
        .explode("node")
        .join(sides, "node")
        .with_columns(is_after=(start >= pl.col("after")) & (end <= pl.col("last")))
        .filter(is_before | is_after)
        .filter((pl.len() == pl.col("size")).over("job", "is_changed", "is_after"))
        .unique("job")
        .group_by(
            *_KIND,
            "is_changed",
            "is_after",
            submitted=pl.coalesce("submit_time", start).dt.truncate("1h"),
        )
        .agg(log_s=pl.col("elapsed_s").log().mean())
    )
    kinds = (
        runs.group_by(*_KIND, "is_changed")
        .agg(
            before=log_s.filter(~is_after).mean(),
            moved=log_s.filter(is_after).mean() - log_s.filter(~is_after).mean(),
            weight=is_after.sum() * (~is_after).sum() / pl.len(),
            squares=sum(log_s.filter(side).var(0) * side.sum() for side in (is_after, ~is_after)),
            freedom=pl.len() - 2,
        )
        .drop_nulls("moved")
        .sort(*_KIND, "is_changed")
    )
    changed, untouched = kinds.filter(is_changed), kinds.filter(~is_changed)
    if changed.is_empty():
        return
    # Inputs change too. The untouched nodes show that, but only for the same kinds of job.
    pairs = changed.join(untouched, _KIND, "left", nulls_equal=True, maintain_order="left")
    moved, weight, before = (
        pairs.select(
            pl.col("moved") - pl.col("moved_right").fill_null(0),
            1 / (1 / pl.col("weight") + (1 / pl.col("weight_right")).fill_null(0)),
            "before",
        )
        .to_numpy()
        .T
    )
    effect, usual_s = np.average(moved, weights=weight), np.exp(np.average(before, weights=weight))
    within = kinds.join(changed, _KIND, "semi", nulls_equal=True)
    freedom = float(within["freedom"].sum())
    halves = [np.nan]
    if freedom >= _MIN_FREEDOM:
        halves.append(half_width(float(within["squares"].sum()) / freedom / weight.sum(), freedom))
    if len(moved) > 2:
        between = weight @ (moved - effect) ** 2 / (len(moved) - 1) / weight.sum()
        halves.append(half_width(between, len(moved) - 1))
    low, high = usual_s * np.expm1(effect + np.fmax.reduce(halves) * np.array([-1, 1]))
    yield {
        "measure": "run_time_s",
        "before": usual_s,
        "difference": usual_s * np.expm1(effect),
        "difference_low": low,
        "difference_high": high,
        "compared": len(changed),
        "untouched": pairs["moved_right"].count(),
    }
