"""The overview of several clusters: their tickets, and a month's totals."""

from collections.abc import Mapping
from datetime import date
from pathlib import Path

import polars as pl

from coldaisle.core.tables import ATTENTION, FINDINGS, NODES
from coldaisle.core.tables.text import as_csv
from coldaisle.lake.site import SitePaths

from .outside import link_to, write_outside
from .sections import Section, energy, month
from .templating import template
from .view import Period, View

# The figures of a month that can be added up over clusters.
_ADDITIVE = (
    *("nodes_kwh", "nodes_cost", "nodes_co2_kg", "jobs"),
    *("wasted_kwh", "wasted_cost", "timed_out_kwh", "hotspots_opened", "hotspots_fixed"),
)


def publish_overview(sites: Mapping[str, SitePaths], day: date | None, folder: Path) -> Path:
    """Write the overview into `folder`, and return the path of its page.

    The month is that of `day`, or else each cluster's own newest.
    """
    views = {cluster: View(site.lake, site.settings) for cluster, site in sites.items()}
    days = {cluster: day or _newest_day(view) for cluster, view in views.items()}
    months = _stacked({cluster: _month(view, days[cluster]) for cluster, view in views.items()})
    tickets = _stacked({cluster: view.read(ATTENTION) for cluster, view in views.items()})
    tickets = tickets.sort("rank", maintain_order=True)
    roots = {cluster: link_to(site.report.parent, folder) for cluster, site in sites.items()}
    page = template("clusters.html").render(
        root="",
        roots=roots,
        clusters=[_summary(cluster, view) for cluster, view in views.items()],
        months=days,
        figures=_side_by_side(months).to_dicts(),
        tickets=tickets.to_dicts(),
    )
    search = template("lookup.html").render(
        root="",
        name="All clusters",
        settings=None,
        lookup={"kind": "search", "layout": None, "sites": roots},
    )
    files = {"attention.csv": as_csv(tickets), "month.csv": as_csv(months.drop("title", "format"))}
    return write_outside(folder, files | {"search.html": search, "index.html": page})


def _newest_day(view: View) -> date:
    span = energy.span(view)
    return (span[1] - date.resolution).date() if span else date.today()


def _stacked(tables: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(
        rows.select(pl.lit(cluster).alias("cluster"), pl.all()) for cluster, rows in tables.items()
    )


def _summary(cluster: str, view: View) -> Section:
    return {
        "cluster": cluster,
        "simulated": view.settings.simulated,
        "currency": view.settings.cost.currency,
        "as_of": view.as_of,
        "nodes": view.lake.count(NODES),
        "tickets": view.lake.count(ATTENTION),
        "errors": len(view.lake.read(FINDINGS).filter(severity="error")),
    }


def _month(view: View, day: date) -> pl.DataFrame:
    """Return one cluster's headline figures, as in its own month.csv, with each cost's currency."""
    period = Period.month_of(day, view.settings.timezone)
    rows = month.compare(view, period, energy.spent(view, period.start, period.end)).headlines
    is_cost = pl.col("figure").str.ends_with("_cost") & pl.col("value").is_not_null()
    currency = pl.when(is_cost).then(pl.lit(view.settings.cost.currency))
    return rows.with_columns(currency=currency, month=pl.lit(period.name))


def _side_by_side(months: pl.DataFrame) -> pl.DataFrame:
    """Return each figure that any cluster knows, with the clusters' `values` and their `total`."""
    value, currencies = pl.col("value"), pl.col("currency").drop_nulls()
    adds_up = pl.first("figure").is_in(_ADDITIVE) & (currencies.n_unique() <= 1)
    adds_up &= pl.n_unique("month") == 1
    return (
        months.filter(value.count().over("figure") > 0)
        .group_by("figure", "title", "format", maintain_order=True)
        .agg(currencies.first(), values=value, total=pl.when(adds_up).then(value.sum()))
    )
