"""The overview of several clusters: their tickets, and a month's totals."""

import os
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from urllib.parse import quote

import polars as pl

from coldaisle.core.atomic import write_text
from coldaisle.core.tables import ATTENTION, FINDINGS, NODES
from coldaisle.core.tables.text import as_csv
from coldaisle.lake.site import SitePaths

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

    The month is that of `day`, or else of the newest data of any cluster.
    """
    views = {cluster: View(site.lake, site.settings) for cluster, site in sites.items()}
    spans = filter(None, map(energy.span, views.values()))
    day = day or max(((end - date.resolution).date() for _, end in spans), default=date.today())
    months = _stacked({cluster: _month(view, day) for cluster, view in views.items()})
    tickets = _stacked({cluster: view.read(ATTENTION) for cluster, view in views.items()})
    tickets = tickets.sort("rank", maintain_order=True)
    roots = {
        cluster: quote(os.path.relpath(site.report.parent, folder)) + "/"
        for cluster, site in sites.items()
    }
    page = template("clusters.html").render(
        root="",
        roots=roots,
        clusters=[_summary(cluster, view) for cluster, view in views.items()],
        month=day,
        figures=_side_by_side(months).to_dicts(),
        tickets=tickets.to_dicts(),
    )
    search = template("lookup.html").render(
        root="",
        name="All clusters",
        settings=None,
        lookup={"kind": "search", "layout": None, "sites": roots},
    )
    write_text(folder / "attention.csv", as_csv(tickets))
    write_text(folder / "month.csv", as_csv(months.drop("title", "format")))
    write_text(folder / "search.html", search)
    write_text(folder / "index.html", page)
    return folder / "index.html"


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
    return rows.with_columns(currency=pl.when(is_cost).then(pl.lit(view.settings.cost.currency)))


def _side_by_side(months: pl.DataFrame) -> pl.DataFrame:
    """Return each figure that any cluster knows, with the clusters' `values` and their `total`."""
    value, currencies = pl.col("value"), pl.col("currency").drop_nulls()
    adds_up = pl.first("figure").is_in(_ADDITIVE) & (currencies.n_unique() <= 1)
    return (
        months.filter(value.count().over("figure") > 0)
        .group_by("figure", "title", "format", maintain_order=True)
        .agg(currencies.first(), values=value, total=pl.when(adds_up).then(value.sum()))
    )
