"""A month beside the month before: the headline figures, and energy by whoever pays for it."""

from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

import polars as pl

from coldaisle.analysis.facility.rates import cost_and_co2
from coldaisle.analysis.workload.accounts import EnergyUse, totals
from coldaisle.core.tables import HOTSPOT_EPISODES, NODE_DAYS
from coldaisle.core.tables.aggregates import sum_or_null

from ..view import Period, View
from . import Section
from .energy import facility, spent

# A month with less energy than this is too small a base for a percentage change.
_LEAST_KWH = 0.05
_PARTS = {"metered": "All nodes", "jobs": "Jobs", "idle": "Idle", "unattributed": "Unattributed"}
# A month is partial if it has readings in under this share of its hours.
_WHOLE_SHARE = 0.98
# The first page has this many accounts, partitions and users, and a line for the rest.
_LARGEST = 8
_AMOUNTS = ("kwh", "cost", "co2_kg")
# The value of `by` in accounts.csv for each column of `jobs` that owns energy.
_OWNERS = {"account": "account", "partition": "partition", "user": "user_name"}
# The name of each headline figure in month.csv, with its title and its format on the page.
_HEADLINES = {
    "hours_with_readings": ("Hours with power readings", ",.0f"),
    "hours_with_accounting": ("Of those, hours with job accounting", ",.0f"),
    "nodes_kwh": ("Energy of the nodes, kWh", ",.0f"),
    "nodes_cost": ("Cost of that energy", ",.0f"),
    "nodes_co2_kg": ("CO₂ from that energy, kg", ",.0f"),
    "utilisation": ("Utilisation: the share of cores that jobs held", ".0%"),
    "facility_kwh": ("Energy of the facility, kWh", ",.0f"),
    "it_kwh": ("Energy of all IT in the same hours, kWh", ",.0f"),
    "pue": ("PUE: the facility's energy divided by the IT's", ".2f"),
    "days_with_job_ends": ("Days on which a recorded job ended", ",.0f"),
    "jobs": ("Jobs that ran", ",.0f"),
    "users": ("Users who ran jobs", ",.0f"),
    "wasted_kwh": ("Energy wasted by idle hardware and failed jobs, kWh", ",.0f"),
    "wasted_cost": ("Cost of that waste", ",.0f"),
    "timed_out_kwh": ("Energy of time-outs, which checkpoints may have saved, kWh", ",.0f"),
    "hotspots_opened": ("Hotspots that began, or were there when the data began", ",.0f"),
    "hotspots_fixed": ("Hotspots that were resolved", ",.0f"),
}


class Month(NamedTuple):
    """The rows of month.csv and of accounts.csv. A figure that is unknown is null."""

    headlines: pl.DataFrame
    accounts: pl.DataFrame


def compare(view: View, month: Period, used: EnergyUse) -> Month:
    """Compare a month with the month before."""
    assert month.before
    before = spent(view, month.before, month.start)
    now, then = (
        _headlines(view, used, month.start, month.end),
        _headlines(view, before, month.before, month.start),
    )
    headlines = pl.DataFrame(
        [(name, now.get(name), then.get(name), *shown) for name, shown in _HEADLINES.items()],
        {"figure": str, "value": float, "value_before": float, "title": str, "format": str},
        orient="row",
    )
    accounts = (
        _lines(used)
        .join(
            _lines(before).select("by", "name", "kwh", "coverage"),
            ["by", "name"],
            "full",
            suffix="_before",
            coalesce=True,
            nulls_equal=True,
            maintain_order="left_right",
        )
        .with_columns(
            change=pl.when(pl.col("kwh_before") >= _LEAST_KWH).then(
                pl.col("kwh") / pl.col("kwh_before") - 1
            )
        )
    )
    last = ("cost", "co2_kg", "change", "wasted_kwh")
    return Month(headlines, accounts.select(pl.exclude(last), *last))


def month_section(month: Month, period: Period) -> Section:
    """Return what the pages show of a month."""
    hours = (period.end - period.start).total_seconds() / 3600
    read_h = month.headlines.filter(figure="hours_with_readings")["value"][0] or 0
    hours_before = (period.start - (period.before or period.start)).total_seconds() / 3600
    before_h = month.headlines.filter(figure="hours_with_readings")["value_before"][0] or 0
    # A change between months says nothing if either has readings for only a part.
    compares = not read_h + before_h or min(read_h / hours, before_h / hours_before) >= _WHOLE_SHARE
    lines = month.accounts.with_columns(pl.when(pl.lit(compares)).then("change"), is_rest=False)
    is_shown = (pl.int_range(pl.len()).over("by") < _LARGEST) | (pl.col("by") == "site")
    rest = (
        lines.filter(~is_shown)
        .group_by("by")
        .agg(
            sum_or_null(pl.col(*_AMOUNTS, "kwh_before", "wasted_kwh")),
            name=pl.format("{} more", pl.len()),
            is_rest=True,
        )
    )
    return {
        "headlines": month.headlines.to_dicts(),
        "accounts": lines.to_dicts(),
        "largest": pl.concat([lines.filter(is_shown), rest], how="diagonal").to_dicts(),
        "hours": hours,
        "read_h": read_h,
        "is_partial": read_h < _WHOLE_SHARE * hours,
    }


def _headlines(view: View, used: EnergyUse, start: datetime, end: datetime) -> dict[str, float]:
    """Return those headline figures of one month that are known."""
    hours, accounted = pl.col("step_s") / 3600, pl.col("held_cores").is_not_null()
    figures = used.steps.with_columns(**cost_and_co2(pl.col("metered_kwh"), "nodes_")).select(
        sum_or_null(pl.col("nodes_cost", "nodes_co2_kg")),
        hours_with_readings=hours.sum(),
        hours_with_accounting=(hours * accounted).sum(),
        nodes_kwh=sum_or_null(pl.col("metered_kwh")),
        utilisation=(pl.col("held_cores") * hours).sum()
        / (pl.col("cores") * hours * accounted).sum(),
    )
    found = figures.fill_nan(None).row(0, named=True) | (facility(view, start, end) or {})
    if len(used.jobs):
        found |= {
            "jobs": len(used.jobs),
            "users": used.jobs["user_name"].drop_nulls().n_unique() or None,
        }
        found["days_with_job_ends"] = (
            used.jobs.filter(pl.col("end_time") < end)["end_time"]
            .dt.convert_time_zone(view.settings.timezone)
            .dt.date()
            .n_unique()
        )
    if used.waste_known and used.jobs["kwh"].count():
        sure = used.waste.filter(pl.col("kind") != "timed_out")
        found["wasted_kwh"] = sure["wasted_kwh"].sum()
        found["wasted_cost"] = sure["wasted_cost"].sum() if used.jobs["cost"].count() else None
        found["timed_out_kwh"] = used.waste.filter(kind="timed_out")["wasted_kwh"].sum()
    first, after = (
        time.astimezone(ZoneInfo(view.settings.timezone)).date() for time in (start, end)
    )
    if any(first <= day < after for day in view.lake.days(NODE_DAYS)):
        episodes = view.read(HOTSPOT_EPISODES)
        for name, day in (("hotspots_opened", "since"), ("hotspots_fixed", "resolved_on")):
            found[name] = episodes[day].is_between(first, after, "left").sum()
    return found


def _lines(used: EnergyUse) -> pl.DataFrame:
    """Return one month's lines of the accounts table. Without accounting, its parts are unknown."""
    accounted = used.steps["held_cores"].count() > 0
    site = [
        used.steps.with_columns(kwh=pl.when(accounted or part == "metered").then(f"{part}_kwh"))
        .with_columns(**cost_and_co2(pl.col("kwh")))
        .select(
            sum_or_null(pl.col("kwh", "cost", "co2_kg")),
            by=pl.lit("site"),
            name=pl.lit(name),
            coverage=pl.lit(used.coverage, pl.Float64),
        )
        for part, name in _PARTS.items()
    ]
    if used.jobs["kwh"].count():
        # Jobs are also charged for gaps, and for energy that only the scheduler knows.
        charged = used.jobs.select(sum_or_null(pl.col(_AMOUNTS)))
        estimated = charged - site[1].select(pl.col(_AMOUNTS).fill_null(0))
        site += [
            rows.with_columns(by=pl.lit("site"), name=pl.lit(name))
            for name, rows in (("Not metered", estimated), ("Charged to jobs", charged))
        ]
    owners = (
        totals(used.jobs, owner)
        .join(
            used.waste.filter(pl.col("kind") != "timed_out")
            .group_by(name=owner)
            .agg(pl.sum("wasted_kwh")),
            "name",
            "left",
            nulls_equal=True,
            maintain_order="left",
        )
        .with_columns(
            by=pl.lit(by),
            wasted_kwh=pl.when(pl.col("kwh").is_not_null(), used.waste_known).then(
                pl.col("wasted_kwh").fill_null(0)
            ),
        )
        for by, owner in _OWNERS.items()
    )
    return pl.concat([*site, *owners], how="diagonal").select(
        "by", "name", pl.col("kwh").round(6), "coverage", "core_hours", "jobs",
        "cost", "co2_kg", "wasted_kwh", "gpu_hours",
    )  # fmt: skip
