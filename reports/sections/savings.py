"""The sections about the jobs' waste, and about what the site could save."""

import polars as pl

from coldaisle.analysis.facility.cooling import CoolingModel
from coldaisle.analysis.workload.accounts import EnergyUse
from coldaisle.analysis.workload.waste import WORST_FIRST
from coldaisle.analysis.workload.waste_notes import what_happened
from coldaisle.core.tables import COOLING_MODEL, JOB_WASTE, SAVINGS, WASTE_KINDS, WASTE_NOTES
from coldaisle.core.tables.aggregates import sum_or_null

from ..listing import Listing
from ..view import View
from . import Section

# The most jobs, notes and tickets that a section lists.
_SHOWN = 10
# The most users, accounts, applications and time-outs that it lists.
_OWNERS_SHOWN = 5
_SUMS = (
    sum_or_null(
        pl.col(
            "wasted_kwh", "wasted_cost", "total_cost", "wasted_co2_kg", "core_hours", "gpu_hours"
        )
    ),
    pl.struct("job_id", "attempt").n_unique().alias("jobs"),
)
# The columns that the tables show, unless they are unknown for all jobs.
_AMOUNTS = ("wasted_kwh", "total_cost", "core_hours", "gpu_hours")
_OWNERS = {"user_name": "User", "account": "Account", "app": "Application"}
_OPTIONS = ("warmer_supply", "power_off", "end_waste", "gpu_clocks", "fix_ticket")


def waste(view: View, used: EnergyUse) -> Section | None:
    """Return the waste by kind, by owner and by job, or None if no job is known."""
    if used.jobs.is_empty():
        return None
    rows, timed_out = used.waste, pl.col("kind") == "timed_out"
    sure = rows.filter(~timed_out)
    owners = {
        title: sure.group_by(name=owner).agg(*_SUMS).sort(*WORST_FIRST, "name", nulls_last=True)
        for owner, title in _OWNERS.items()
        if sure[owner].count()
    }
    kinds = rows.group_by("kind").agg(*_SUMS).sort(pl.col("kind").cast(pl.Enum(WASTE_KINDS)))
    return {
        "known": used.waste_known,
        "count": len(rows),
        "total": sure.select(*_SUMS).row(0, named=True),
        "timed_out": rows.filter(timed_out).select(*_SUMS).row(0, named=True),
        "columns": [name for name in _AMOUNTS if kinds[name].sum()],
        "jobs_kwh": used.jobs["kwh"].sum(),
        "kinds": kinds.to_dicts(),
        "owners": {
            title: Listing(top, f"waste-by-{title.lower()}.csv", _OWNERS_SHOWN)
            for title, top in owners.items()
        },
        "jobs": _worst(sure, _SHOWN),
        "counts": (len(sure), len(rows) - len(sure)),
        "time_outs": _worst(rows.filter(timed_out), _OWNERS_SHOWN),
        "notes": [] if view.period else notes(view).to_dicts(),
        "shown": _SHOWN,
    }


def _worst(rows: pl.DataFrame, most: int) -> list[Section]:
    """Return the rows with the most waste, each with the end of a sentence about it."""
    worst = rows.sort(*WORST_FIRST, "job_id", "kind", nulls_last=True).head(most)
    return [job | {"happened": what_happened(job)} for job in worst.to_dicts()]


def wasteful_jobs(used: EnergyUse) -> pl.DataFrame:
    """Return the rows of waste.csv, worst first."""
    return used.waste.select(*JOB_WASTE.schema, *_OWNERS).sort(
        *WORST_FIRST, *JOB_WASTE.key, nulls_last=True
    )


def notes(view: View) -> pl.DataFrame:
    """Return `waste_notes`, with the most waste first."""
    return view.read(WASTE_NOTES).sort(
        -pl.col("total_cost"), -pl.col("wasted_kwh"), "user_name", nulls_last=True
    )


def savings(view: View) -> Section | None:
    """Return the options to show. A ticket is shown only if fixing it clearly saves energy."""
    rows = view.read(SAVINGS).sort(pl.col("option").cast(pl.Enum(_OPTIONS)), "number")
    if rows.is_empty():
        return None
    is_ticket = pl.col("option") == "fix_ticket"
    tickets = rows.filter(is_ticket)
    saving = tickets.filter(pl.col("kwh_low_per_year") > 0).sort(-pl.col("kwh_per_year"), "number")
    shown = pl.concat([rows.filter(~is_ticket), saving.head(_SHOWN)])
    return {
        "rows": shown.to_dicts(),
        "cooling_basis": CoolingModel.of(view.read(COOLING_MODEL)).basis(),
        "priced": rows["cost_per_year"].count() > 0,
        "unclear_tickets": len(tickets) - len(saving),
        "more_tickets": max(len(saving) - _SHOWN, 0),
    }
