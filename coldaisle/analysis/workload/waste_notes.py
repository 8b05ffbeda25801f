"""A short note to each user: their most wasteful jobs, and what to ask for next time."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from coldaisle.core.tables import WASTE_NOTES

from ..attention.wording import count, money
from .waste import WORST_FIRST

# A user gets a note for at least this much waste, in kWh, or in hours if energy is unknown.
_MIN_KWH, _MIN_HOURS = 1, 100
# A note describes at most this many groups of jobs.
_MAX_GROUPS = 3
# The advised memory is this many times the job's peak.
_MEMORY_MARGIN = 1.25
# The advised time limit is at least this many times the job's own run time.
_TIME_MARGIN = 1.25
# A smaller request is advised only if it is at most this share of what the job asked for.
_WORTH_CHANGING = 0.75
# The longest time-out that this many users reached is taken for a partition's own limit.
_MIN_USERS_AT_LIMIT = 3
# A shorter limit than this is more often a default, above which users can ask for more.
_MIN_LIMIT_S = 12 * 3600
# The states that are the cluster's fault, and not the user's.
_NOT_THE_USERS = ("NODE_FAIL", "BOOT_FAIL")
_GB = 2**30

_Job = Mapping[str, Any]


def waste_notes(waste: pl.DataFrame, currency: str) -> pl.DataFrame:
    """Return `waste_notes`. `waste` is `job_waste`, joined to `jobs` and `job_forecasts`."""
    sums = pl.col("total_cost", "wasted_kwh", "gpu_hours", "core_hours")
    timed_out = pl.col("kind") == "timed_out"
    lost_to_cluster = (pl.col("kind") == "failed") & pl.col("state").is_in(_NOT_THE_USERS)
    totals = (
        waste.group_by("user_name")
        .agg(
            sums.filter(~timed_out).sum(),
            timed_out_kwh=pl.col("wasted_kwh").filter(timed_out).sum(),
            cluster_kwh=pl.col("wasted_kwh").filter(lost_to_cluster).sum(),
        )
        .rows_by_key("user_name", named=True, unique=True)
    )
    groups = (
        waste.drop_nulls("user_name")
        .filter(~lost_to_cluster, ~_at_partition_limit())
        .sort(*WORST_FIRST, "job_id", nulls_last=True)
        .group_by("user_name", "app", "kind", maintain_order=True)
        .agg(
            pl.all().first(),
            sums.sum().round(6).name.prefix("all_"),
            like_jobs=pl.len() - 1,
        )
        .sort(pl.col("^all_.*$"), descending=True, maintain_order=True)
    )
    notes = []
    for (user,), rows in groups.group_by("user_name"):
        kwh, gpu_hours, hours = rows.select(pl.sum("all_wasted_kwh", "^all_.*_hours$")).row(0)
        if kwh >= _MIN_KWH or (not kwh and hours + gpu_hours >= _MIN_HOURS):
            total = totals[user]
            lines = [
                f"Hello {user},\n",
                " ".join(_opening(total, currency)) + " The largest cases:\n",
                *map(_line, rows.head(_MAX_GROUPS).to_dicts()),
                "\nIf a job is meant to run this way, please ignore its line.",
            ]
            text = "\n".join(lines)
            notes.append((user, total["wasted_kwh"] or None, text, total["total_cost"] or None))
    return pl.DataFrame(notes, WASTE_NOTES.schema, orient="row")


def _opening(total: Mapping[str, float], currency: str) -> Iterator[str]:
    """Yield the sentences on a user's totals. As in every other place, time-outs are no waste."""
    kwh, hours = total["wasted_kwh"], total["core_hours"]
    amounts = {"kWh": kwh, "core-hours": 0 if kwh >= 1 else hours, "GPU-hours": total["gpu_hours"]}
    if amount := " and ".join(f"{n:,.0f} {unit}" for unit, n in amounts.items() if n >= 1):
        if cost := total["total_cost"]:
            amount += f" ({money(cost, currency, 2)})"
        yield f"Your recent jobs spent about {amount} on idle hardware, or on runs that failed."
    if total["cluster_kwh"] >= 0.5:
        yield f"Of that, {total['cluster_kwh']:,.0f} kWh was lost to the cluster's failed nodes."
    if total["timed_out_kwh"] >= 0.5:
        yield (
            f"Jobs of yours that reached their time limit used {total['timed_out_kwh']:,.0f} kWh,"
            " which is lost only if they saved no checkpoints."
        )
    elif not amount:
        yield "Some of your recent jobs reached their time limit, or left hardware idle."


def with_clock_advice(notes: pl.DataFrame, advice: pl.DataFrame, bound: float) -> pl.DataFrame:
    """Add to `waste_notes` the lines of `clock_advice` that each user can put into a script."""
    # A trial that is under way may already point past the bound on the slowdown.
    rows = advice.filter(pl.col("time_ratio") <= 1 + bound, pl.col("energy_ratio") < 1)
    rows = rows.drop_nulls("user_name").sort(-pl.col("kwh_per_year"), "app")
    texts = [
        (user, "\n".join(map(_clock_line, own.head(_MAX_GROUPS).to_dicts())))
        for (user,), own in rows.group_by("user_name")
    ]
    lines = pl.DataFrame(texts, {"user_name": pl.String, "lines": pl.String}, orient="row")
    lead = pl.lit(
        "A lower GPU clock may save energy. It acts on the steps that srun starts. Take the line"
        " out again if your jobs slow down more than you can accept.\n"
    )
    text = pl.concat_str(
        pl.coalesce("text", pl.format("Hello {},", "user_name")),
        lead + "\n" + pl.col("lines"),
        separator="\n\n",
        ignore_nulls=True,
    )
    both = notes.join(lines, "user_name", "full", coalesce=True)
    return WASTE_NOTES.conform(both.with_columns(text=text))


def _clock_line(row: _Job) -> str:
    where = f" in the partition {row['partition']}" if row["partition"] else ""
    energy, time = (
        "{:+z.0%} ({:+z.0%} to {:+z.0%})".format(
            *(row[f"{name}_ratio{end}"] - 1 for end in ("", "_low", "_high"))
        )
        for name in ("energy", "time")
    )
    return (
        f"- For {row['app']}{where}, add `#SBATCH --gpu-freq={row['gpu_freq_mhz']:.0f}` to the"
        f" script. The {row['basis']} change is {energy} in energy, and {time} in run time."
    )


def _at_partition_limit() -> pl.Expr:
    """Flag the time-outs at a partition's longest limit, to which users run on purpose."""
    hours = pl.when(pl.col("elapsed_s") >= _MIN_LIMIT_S, kind="timed_out").then(
        (pl.col("elapsed_s") / 3600).round()
    )
    shared = pl.when(pl.col("user_name").n_unique().over("partition", hours) >= _MIN_USERS_AT_LIMIT)
    return (hours == shared.then(hours).max().over("partition")).fill_null(False)


def _line(job: _Job) -> str:
    """Describe the worst job of a group, and say what to ask for instead."""
    about = ", ".join(filter(None, [job["app"], f"started {job['start_time']:%F}"]))
    text = f"- Job {job['job_id']} ({about}) {what_happened(job)}."
    if job["like_jobs"]:
        text += f" {count(job['like_jobs'], 'similar job')} had the same problem."
    if job["all_wasted_kwh"] >= 0.05:
        verb = "used" if job["kind"] == "timed_out" else "wasted"
        subject = "Together they" if job["like_jobs"] else "That"
        text += f" {subject} {verb} {job['all_wasted_kwh']:,.1f} kWh."
    if requests := list(_requests(job)):
        text += f" Next time, ask for {' and '.join(requests)}."
        fewer_cores = job["kind"] == "idle_cpus" and "core" in requests[0]
        if fewer_cores and job["mem_peak_bytes"] is None:
            text += " Check that it still gets enough memory."
        return text
    return f"{text} {_GENERAL_ADVICE[job['kind']]}"


_GENERAL_ADVICE = {
    "idle_cpus": "Consider running its serial parts as a separate, smaller job.",
    "idle_gpus": "Consider running the parts that need no GPU as a separate job.",
    "failed": "A short test run would show the failure sooner.",
    "timed_out": "Next time, save checkpoints or ask for more time.",
}


def what_happened(job: _Job) -> str:
    """Return the end of a sentence about a row of `job_waste` that is joined to `jobs`."""
    ran = f" after {_duration(job['elapsed_s'])}" if job["elapsed_s"] else ""
    if job["kind"] == "timed_out":
        return f"reached its time limit{ran}"
    if job["kind"] == "failed":
        endings = {"OUT_OF_MEMORY": "ran out of memory", "FAILED": "failed"}
        return endings.get(job["state"], "was lost to a failed node") + ran
    part = "GPU" if job["kind"] == "idle_gpus" else "core"
    bound = "at most " if job["basis"] == "sensors" and job["used"] >= 0.05 else ""
    return (
        f"held {count(round(job['held']), part)} and kept {bound}{job['used']:,.1f} busy on average"
    )


def _requests(job: _Job) -> Iterator[str]:
    """Yield each thing that the job should request differently."""
    if job["needed"] is not None and job["needed"] <= _WORTH_CHANGING * job["held"]:
        part = "GPU" if job["kind"] == "idle_gpus" else "core"
        if not job["needed"]:  # It belongs on other nodes, whose memory and speed may differ.
            yield "no GPU"
            return
        yield count(round(job["needed"]), part)
    asked, peak = job["mem_request_bytes"], job["mem_peak_bytes"]
    if job["state"] == "OUT_OF_MEMORY":
        yield f"more than {asked / _GB:,.0f} GB of memory" if asked else "more memory"
    elif job["state"] == "COMPLETED" and asked and peak:
        gb = math.ceil(_MEMORY_MARGIN * peak / _GB)
        if gb * _GB < _WORTH_CHANGING * asked:
            yield f"{gb:,} GB of memory"
    # The interval holds 80% of run times, so nine jobs in ten end before its high end.
    if (high_s := job["time_high_s"]) and job["elapsed_s"] and job["time_limit_s"]:
        limit_s = 900 * math.ceil(max(high_s, _TIME_MARGIN * job["elapsed_s"]) / 900)
        too_long = job["state"] == "COMPLETED" and limit_s < _WORTH_CHANGING * job["time_limit_s"]
        if too_long or job["state"] == "TIMEOUT":
            yield f"a time limit of {_duration(limit_s)}"


def _duration(seconds: float) -> str:
    """Return a length of time in minutes or hours."""
    if seconds < 3600:
        return f"{max(seconds / 60, 1):.0f} min"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours:,} h {minutes} min" if minutes else f"{hours:,} h"
