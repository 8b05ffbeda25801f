"""Splitting one day's measured energy among jobs, idleness and what nothing explains.

In each step a node's energy is its idle draw plus the rest. The idle draw is shared by cores,
and that of unallocated cores is `idle`. The rest goes to the jobs by cores times use.
"""

from datetime import date

import polars as pl

from coldaisle.settings import Workload
from coldaisle.tables import ENERGY_LEDGER, JOB_DAYS

_QUIET_CPU_PCT = 5
# An unallocated node drawing up to this multiple of its type's idle power is idle.
_IDLE_SPREAD = 1.25
# Idle power as a share of peak, assumed on a day when no node of the type was seen idle.
_ASSUMED_IDLE = 0.35
_NO_HOLDINGS = pl.DataFrame(
    schema={
        "job_id": pl.String,
        "attempt": pl.Int64,
        "nodes": pl.List(pl.String),
        "cores_held": pl.Float64,
        "use": pl.Float64,
        "start": pl.Datetime("us", "UTC"),
        "end": pl.Datetime("us", "UTC"),
    }
)


def split_energy(
    day: date,
    steps: pl.DataFrame,
    holdings: pl.DataFrame | None,
    inventory: pl.DataFrame,
    settings: Workload,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The day's `job_days` and its row of `energy_ledger`.

    `holdings` is None if the accounting does not reach the day, so that a node without a job
    is not thereby known to be idle.
    """
    if not steps["energy_j"].count():
        return JOB_DAYS.empty(), ENERGY_LEDGER.empty()
    step_s = int(steps["step_s"][0])
    fleet = steps.select("node").unique().sort("node").with_row_index("host")
    fleet = fleet.join(
        inventory.select("node", "node_type", "cores"), "node", "left", validate="1:1"
    )
    steps = steps.join(fleet, "node", validate="m:1").with_columns(
        slot=_slot(pl.col("time").dt.epoch("s") // step_s)
    )
    pairs = (
        (_NO_HOLDINGS if holdings is None else holdings).explode("nodes").rename({"nodes": "node"})
    )
    pairs = (
        pairs.join(fleet, "node", validate="m:1")
        .sort("job_id", "attempt", "node")
        .with_row_index("pair")
    )
    stays = _stays(pairs, step_s)
    steps = _with_split(_with_occupancy(steps, stays), accounted=holdings is not None)
    shares = _job_shares(stays, steps, settings)
    job_days = pairs.join(shares, "pair", validate="1:1").with_columns(day=day)

    expected = pl.concat([fleet["node"], _in_service(inventory, day)]).n_unique()
    kwh = pl.col("energy_j", "jobs_j", "idle_j", "unattributed_j").sum() / 3.6e6
    ledger = steps.select(kwh, coverage=pl.col("covered_s").sum() / (86_400 * expected)).select(
        "coverage",
        day=day,
        metered_kwh="energy_j",
        jobs_kwh="jobs_j",
        idle_kwh="idle_j",
        unattributed_kwh="unattributed_j",
    )
    return JOB_DAYS.conform(job_days), ENERGY_LEDGER.conform(ledger)


def unbalanced_days(ledger: pl.DataFrame, job_days: pl.LazyFrame) -> list[date]:
    charged = job_days.group_by("day").agg(charged_kwh=pl.col("energy_j").sum() / 3.6e6).collect()
    parts = pl.col("jobs_kwh", "idle_kwh", "unattributed_kwh")
    slack = 1e-9 + 1e-6 * pl.col("metered_kwh")
    balances = (
        ((pl.sum_horizontal(parts) - pl.col("metered_kwh")).abs() <= slack)
        & ((pl.col("charged_kwh").fill_null(0) - pl.col("jobs_kwh")).abs() <= slack)
        & (pl.min_horizontal(parts) >= -slack)
    )
    return (
        ledger.join(charged, "day", "left", validate="1:1")
        .filter(~balances)["day"]
        .sort()
        .to_list()
    )


def _slot(step: pl.Expr) -> pl.Expr:
    """One integer for a node and step, which joins much faster than the two."""
    return step * 2**24 + pl.col("host")


def _stays(pairs: pl.DataFrame, step_s: int) -> pl.DataFrame:
    """One row per job, node and step, with the share of the step that the job was there."""
    start, end, step = pl.col("start"), pl.col("end"), pl.col("step")
    step_us = step_s * 10**6
    overlap = pl.min_horizontal(end, (step + 1) * step_us) - pl.max_horizontal(
        start, step * step_us
    )
    return (
        pairs.select(
            "pair",
            "host",
            "use",
            pl.coalesce("cores_held", "cores", 1.0),
            pl.col("start", "end").dt.epoch("us"),
        )
        .with_columns(step=pl.int_ranges(start // step_us, (end - 1) // step_us + 1))
        .explode("step")
        .select("pair", "use", "cores_held", slot=_slot(step), stay=overlap / step_us)
        .with_columns(held=pl.col("cores_held") * pl.col("stay"))
    )


def _with_occupancy(steps: pl.DataFrame, stays: pl.DataFrame) -> pl.DataFrame:
    totals = stays.group_by("slot").agg(
        pl.col("held", "stay").sum(), used=(pl.col("held") * pl.col("use")).sum(), jobs=pl.len()
    )
    steps = steps.join(totals, "slot", "left", validate="1:1").with_columns(
        pl.col("held", "stay", "jobs").fill_null(0)
    )
    # A node of unknown size is taken to be as large as the most that was held on it.
    cores = pl.when(pl.col("cores") > 0).then("cores").otherwise(pl.col("held").max().over("host"))
    return steps.with_columns(allocated=(pl.col("held") / cores).fill_nan(0).clip(0, 1))


def _with_split(steps: pl.DataFrame, *, accounted: bool) -> pl.DataFrame:
    energy, covered, watts = pl.col("energy_j"), pl.col("covered_s"), pl.col("watts")
    free, quiet = pl.col("jobs") == 0, pl.col("cpu_pct") < _QUIET_CPU_PCT
    steps = steps.with_columns(watts=energy / covered)
    levels = (
        steps.group_by("node_type", "host")
        .agg(
            low=watts.filter(free & quiet.fill_null(accounted)).quantile(0.1),
            least=watts.min(),
            most=watts.max(),
        )
        .group_by("node_type")
        .agg(
            idle_w=pl.coalesce(
                pl.col("low").median(),
                pl.min_horizontal(
                    pl.col("least").median(), _ASSUMED_IDLE * pl.col("most").median()
                ),
            ),
            peak_w=pl.col("most").max(),
        )
    )
    idle_w = pl.col("idle_w")
    known = accounted | pl.col("cpu_pct").is_not_null()
    at_rest = free & (quiet.fill_null(False) | (known & (watts <= _IDLE_SPREAD * idle_w)))
    base = (
        pl.when(at_rest)
        .then(energy)
        .when(accounted)
        .then(pl.min_horizontal(energy, idle_w * covered))
    )
    # A job that was there for seconds cannot have used a whole step's energy.
    most = (pl.col("peak_w") - idle_w) * pl.min_horizontal(
        covered, pl.col("stay") * pl.col("step_s")
    )
    return (
        steps.join(levels, "node_type", validate="m:1", nulls_equal=True)
        .with_columns(base_j=base.fill_null(0))
        .with_columns(
            work_j=pl.min_horizontal(energy.fill_null(0) - pl.col("base_j"), most.clip(0))
        )
        .with_columns(
            jobs_j=pl.col("base_j") * pl.col("allocated") + pl.col("work_j"),
            idle_j=pl.col("base_j") * (1 - pl.col("allocated")),
            unattributed_j=energy - pl.col("base_j") - pl.col("work_j"),
        )
    )


def _job_shares(stays: pl.DataFrame, steps: pl.DataFrame, settings: Workload) -> pl.DataFrame:
    allocated, held, stay = pl.col("allocated"), pl.col("held"), pl.col("stay")
    rates = steps.filter(pl.col("jobs") > 0).select(
        "slot", "step_s", "covered_s", "cores",
        j_per_core=pl.col("base_j") * allocated / held,
        j_per_use=pl.col("work_j") / pl.col("used"),
        alone=(pl.col("jobs") == 1) | (stay <= 1 + 1e-9),
        busy=pl.col("cpu_pct") / allocated >= settings.busy_cpu_pct,
        mem_use=pl.col("mem_pct") / 100 / allocated,
    )  # fmt: skip
    covered, present = stay * pl.col("covered_s"), stay * pl.col("step_s")
    return (
        stays.lazy()
        .join(rates.lazy(), "slot")
        .group_by("pair")
        .agg(
            energy_j=(held * (pl.col("j_per_core") + pl.col("use") * pl.col("j_per_use"))).sum(),
            covered_s=covered.sum(),
            alone_s=(covered * pl.col("alone")).sum(),
            whole_s=(covered * (pl.col("alone") & (pl.col("cores_held") >= pl.col("cores")))).sum(),
            cpu_known_s=(present * pl.col("busy").is_not_null()).sum(),
            cpu_busy_s=(present * pl.col("busy")).sum(),
            mem_use=(stay * pl.col("mem_use")).sum()
            / (stay * pl.col("mem_use").is_not_null()).sum(),
        )
        .with_columns(
            pl.col("mem_use").fill_nan(None), pl.when(pl.col("covered_s") > 0).then("energy_j")
        )
        .collect()
    )


def _in_service(inventory: pl.DataFrame, day: date) -> pl.Series:
    began, ended = (pl.col(f"in_service_{end}").dt.date() for end in ("from", "until"))
    return inventory.filter((began <= day).fill_null(True), (ended >= day).fill_null(True))["node"]
