"""What a power cap on each GPU would have saved and cost on the recent days.

A capped GPU lowers its clock until its power fits, so the predictor of clocks gives its slowdown.
"""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

import numpy as np
import polars as pl

from coldaisle.core.errors import UsageError
from coldaisle.core.settings import Settings
from coldaisle.core.tables import JOB_GPU_DAYS, JOBS, NODE_STEPS, NODES, RACK_DAYS
from coldaisle.lake.access import Tables

from ..facility.racks import RACK
from .predictor import Predictor, Profile, time_ratio
from .profiles import gpu_steps
from .stages import learnt

# A GPU's clock cannot fall below about this share, whatever its cap.
_LOWEST_SHARE = 0.2
# A GPU cannot be capped below about this share of its highest power.
_LEAST_CAP = 0.25
# Users feel a slowdown from this share on.
_FELT = 0.01
_ENDS = {"": 0.5, "_low": 0.05, "_high": 0.95}


class CapEffects(NamedTuple):
    """A row of totals, a row for each user who would feel the cap, and one for each rack."""

    totals: pl.DataFrame
    users: pl.DataFrame
    racks: pl.DataFrame


def cap_effects(
    tables: Tables, settings: Settings, days: Sequence[date], cap_w: float
) -> CapEffects:
    """Return what a cap would have done on some days. Its ranges are 90% intervals."""
    nodes = tables.read(NODES).select("node", "node_type", *RACK)
    found = [_day(tables.scan_day(NODE_STEPS, day), nodes, cap_w) for day in days]
    if not any(len(bins) for bins, _ in found):
        raise UsageError("A cap needs the power of each GPU, and the recent days have none.")
    bins, peaks = map(pl.concat, zip(*found, strict=True))
    if cap_w < _LEAST_CAP * (top_w := bins["w"].to_numpy().max()):
        raise UsageError(
            f"These GPUs draw up to {top_w:,.0f} W, and no clock would keep them under {cap_w:g} W."
            f" Give a cap of {np.ceil(_LEAST_CAP * top_w):,.0f} W or more."
        )
    seen = evidence[2] if (evidence := learnt(tables, settings)) else {}
    predictors = {
        name: Predictor.of(None, seen.get(name, [])) for name in {None, *nodes["node_type"]}
    }
    over = bins.filter(pl.col("w") > cap_w).group_by(pl.exclude("hours")).sum()
    time, hours = _times(over, cap_w, predictors), over["hours"].to_numpy()
    # The rest of the node runs for longer too.
    watts, rest_w = (over[name].to_numpy()[:, None] for name in ("w", "rest_w"))
    cases = {
        "kwh_saved": hours @ (watts - cap_w * time - rest_w * (time - 1)) / 1000,
        "slowdown": hours @ (time - 1) / max(hours.sum(), 1e-9),
    }
    totals = {"cap_w": cap_w, "days": len(days), "gpu_hours": bins["hours"].sum()}
    totals |= {"gpu_hours_above": hours.sum()} | {
        f"{name}{end}": np.quantile(values, share)
        for name, values in cases.items()
        for end, share in _ENDS.items()
    }
    return CapEffects(
        pl.DataFrame([totals]),
        _users(tables, days, nodes, cap_w, predictors),
        _racks(tables, days, peaks),
    )


def _day(
    steps: pl.LazyFrame, nodes: pl.DataFrame, cap_w: float
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return a day's GPU-hours in bins of like readings, and the fall of each rack's peak."""
    rows = steps.select("node", "time", "step_s", "power_w", "^gpu.*$").collect()
    watts, when = pl.col("w"), ["node", "time"]
    gpus = gpu_steps(rows).filter(pl.col("component") != "gpu").join(rows[*when, "power_w"], when)
    rest_w = ((pl.col("power_w") - watts.sum().over(when)) / pl.len().over(when)).clip(0)
    use = pl.col("pct").fill_null(100).clip(1) / 100
    bins = (
        gpus.join(nodes, "node")
        .group_by(
            "node_type",
            w=cap_w + ((watts - cap_w) / 4).ceil() * 4 - 2,
            rest_w=(rest_w.fill_null(0) / 25).round() * 25,
            use=use.round(1),
            memory=(pl.col("dram_pct").fill_null(0) / 100 / use).clip(0, 1).round(1),
        )
        .agg(hours=pl.sum("step_s") / 3600)
    )
    cut = gpus.group_by(when).agg(cut_w=(watts - cap_w).clip(0).sum())
    peaks = (
        rows.join(cut, when, "left")
        .join(nodes.drop_nulls("rack"), "node")
        .group_by(*RACK, "time")
        .agg(pl.sum("power_w", "cut_w"))
        .group_by(*RACK, day=pl.col("time").dt.date())
        .agg(fall_kw=(pl.max("power_w") - (pl.col("power_w") - pl.col("cut_w")).max()) / 1000)
    )
    return bins, peaks


def _times(rows: pl.DataFrame, cap_w: float, predictors: dict[str | None, Predictor]) -> np.ndarray:
    """Return the ratio of time at each row's `w`, `use` and `memory`, in equally likely cases."""
    times = np.ones((len(rows), 400))
    for (node_type,), part in rows.with_row_index().group_by("node_type"):
        one = predictors[node_type]
        watts, use, memory = (part[name].to_numpy()[:, None] for name in ("w", "use", "memory"))
        z, exponents = (axis.ravel() for axis in np.meshgrid(one.z, one.exponents))
        share = (np.minimum(cap_w / watts, 1) ** (1 / exponents)).clip(_LOWEST_SHARE)
        times[part["index"]] = time_ratio(one.prior, Profile(use, memory), share, z)
    return times


def _users(
    tables: Tables,
    days: Sequence[date],
    nodes: pl.DataFrame,
    cap_w: float,
    predictors: dict[str | None, Predictor],
) -> pl.DataFrame:
    """Return the users whose GPU jobs would slow down noticeably, the most affected first."""
    jobs = tables.scan(JOBS, tables.days_with_jobs(days[0], days[-1]))
    rows = (
        tables.scan(JOB_GPU_DAYS, days)
        .join(jobs.select(*JOBS.key, "user_name", node=pl.col("nodes").list.first()), JOBS.key)
        .join(nodes.lazy(), "node", "left")
        .with_columns(pl.col("gpu_hours") / pl.col("powers_w").list.len())
        .explode("powers_w")
        .group_by(
            "user_name",
            "node_type",
            pl.col("use", "memory").fill_null(0).round(1),
            w=((pl.col("powers_w") / 10).round() * 10).clip(cap_w),
        )
        .agg(pl.sum("gpu_hours"))
        .collect()
    )
    time, hours = _times(rows, cap_w, predictors), pl.col("gpu_hours")
    ends = {f"slowdown{end}": np.quantile(time, share, axis=1) - 1 for end, share in _ENDS.items()}
    return (
        rows.with_columns(**ends)
        .group_by("user_name")
        .agg(hours.sum(), *(hours.dot(name).truediv(hours.sum()).alias(name) for name in ends))
        .filter(pl.col("slowdown") >= _FELT)
        .sort(-(hours * pl.col("slowdown")).round(6), "user_name")
    )


def _racks(tables: Tables, days: Sequence[date], peaks: pl.DataFrame) -> pl.DataFrame:
    """Return the racks whose peak would fall."""
    return (
        tables.read(RACK_DAYS, days)
        .join(peaks, ["day", *RACK], "left", nulls_equal=True)
        .sort("day")
        .group_by(RACK)
        .agg(
            pl.last("limit_kw"),
            pl.max("peak_kw"),
            new_peak_kw=(pl.col("peak_kw") - pl.col("fall_kw").fill_null(0)).max(),
        )
        .filter(pl.col("new_peak_kw") < pl.col("peak_kw"))
        .sort(-pl.col("peak_kw"), *RACK)
    )
