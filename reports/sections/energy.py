"""The report's energy sections: the ledger, the facility and the largest consumers."""

from dataclasses import replace
from datetime import datetime, timedelta

import polars as pl

from coldaisle.analysis.attention.wording import INTENSITY_LABEL
from coldaisle.analysis.facility.rates import cost_and_co2
from coldaisle.analysis.lookback import recent_job_days
from coldaisle.analysis.workload.accounts import EnergyUse, energy_between, totals
from coldaisle.core.days import days_between, midnight
from coldaisle.core.tables import APP_PROFILES, FACILITY_DAYS, JOBS, NODE_STEPS, USER_PROFILES
from coldaisle.core.tables.aggregates import sum_or_null, weighted_mean

from .. import charts
from ..listing import Listing
from ..view import CHART_DAYS, View
from . import Section
from .series import colours_in_use, energy_bars_by_period

_PARTS = {"jobs": charts.BLUE, "idle": charts.ORANGE, "unattributed": charts.GREY}
# Users and applications that each bar chart shows.
_LARGEST = 20
_DAY = timedelta(days=1)


def spent(view: View, start: datetime, end: datetime) -> EnergyUse:
    """Return the energy that was used in a span, with any pseudonyms applied to the jobs."""
    used = energy_between(view.lake, view.settings, start, end)
    return replace(
        used, jobs=view.with_pseudonyms(used.jobs), waste=view.with_pseudonyms(used.waste)
    )


def span(view: View) -> tuple[datetime, datetime] | None:
    """Return the time span whose energy a report shows, or None if the site has no data.

    The nightly report shows the last weeks of readings, or of jobs if there are no readings.
    """
    if view.period:
        return view.period.start, view.period.end
    days = sorted(set(view.chart_days) & set(view.lake.days(NODE_STEPS)))
    if days:
        return midnight(days[0]), midnight(days[-1]) + _DAY
    jobs = view.lake.scan(JOBS, recent_job_days(view.lake))
    last = jobs.select(pl.col("start_time").dt.date().max()).collect().item()
    return last and (midnight(last) - (CHART_DAYS - 1) * _DAY, midnight(last) + _DAY)


def energy(used: EnergyUse) -> Section | None:
    """Return the ledger's totals and its chart, or None if there are no power readings."""
    if used.ledger.is_empty():
        return None
    sums = used.ledger.select(
        pl.col("^.*_kwh$", "hours").sum(),
        days=pl.len(),
        assumed=(pl.col("method") == "assumed_idle").sum(),
        unaccounted=(pl.col("method") == "no_accounting").sum(),
    )
    step_s = pl.col("step_s")
    readings = used.steps.with_columns(**cost_and_co2(pl.col("metered_kwh"))).select(
        sum_or_null(pl.col("cost", "co2_kg")),
        first=pl.min("time"),
        last=(pl.col("time") + pl.duration(seconds=step_s)).max(),
        coverage=weighted_mean(pl.col("coverage"), step_s),
    )
    parts = used.ledger.rename({f"{part}_kwh": part for part in _PARTS})
    chart = energy_bars_by_period(parts, "Energy by use", _PARTS)
    return sums.row(0, named=True) | readings.row(0, named=True) | {"chart": chart}


def facility(view: View, start: datetime, end: datetime) -> Section | None:
    """Return the facility's energy and PUE, over the UTC days whose noon lies in a span."""
    noons = [day for day in days_between(start, end) if start <= midnight(day) + _DAY / 2 < end]
    days = view.read(FACILITY_DAYS).filter(pl.col("day").is_in(noons)).drop_nulls("pue")
    if days.is_empty():
        return None
    days = on_one_basis(days)
    return days.select(
        pl.sum("it_kwh", "facility_kwh", "hours"),
        pl.when(~pl.col("cooling_kwh").has_nulls()).then(pl.sum("cooling_kwh")),
        pue=pl.sum("facility_kwh") / pl.sum("it_kwh"),
        stated=(pl.col("method") == "stated").any(),
        cooling_only=(pl.col("method") == "it_and_cooling").any(),
        from_nodes=(pl.col("it_source") == "nodes").any(),
    ).row(0, named=True)


def on_one_basis(days: pl.DataFrame) -> pl.DataFrame:
    """Keep the rows of `facility_days` with the meters that cover the most hours.

    A PUE from other meters is not comparable. A stated PUE is kept only if there is no other.
    """
    basis = ("method", "it_source")
    ranked = days.sort(pl.col("method") == "stated", -pl.sum("hours").over(basis), *basis)
    return days.join(ranked.head(1), basis, "semi", maintain_order="left")


def largest(view: View, used: EnergyUse) -> Section | None:
    """Chart the largest users and applications by energy, or by core-hours if none is known."""
    if used.jobs.is_empty():
        return None
    size, unit = ("kwh", "kWh") if used.jobs["kwh"].count() else ("core_hours", "Core-hours")
    specs, listings, users = [], {}, view.read(USER_PROFILES)
    for owner, title, profiles in (
        ("user_name", "Users", users),
        ("app", "Applications", view.read(APP_PROFILES)),
    ):
        intensities = profiles.select("intensity", name=owner).unique("name", keep="first")
        rows = totals(used.jobs, owner).join(intensities, "name", maintain_order="left")
        listings[title] = Listing(rows, f"{title.lower()}.csv", _LARGEST)
        top = rows.select("name", series=INTENSITY_LABEL, value=size).drop_nulls().head(_LARGEST)
        if len(top):
            colours = colours_in_use(charts.INTENSITY_COLOURS, top)
            spec = charts.bars(title, unit, colours, 18 * len(top))
            spec = charts.linked(spec, "user", "name") if owner == "user_name" else spec
            specs.append(charts.chart_with_data(spec, rows=top))
    labels = users.group_by("intensity").len().sort("len", "intensity", descending=[True, False])
    return {"count": len(users), "labels": labels.rows(), "charts": specs, "listings": listings}
