"""From tables to what each section of the report shows."""

from datetime import timedelta
from typing import Any

import polars as pl

from coldaisle.lake.store import Lake
from coldaisle.settings import Settings
from coldaisle.tables import (
    BANDS,
    ENERGY_LEDGER,
    FINDINGS,
    HOTSPOTS,
    MODEL_SCORES,
    NODE_PLACEMENT,
    NODE_THERMAL,
    NODES,
    PLACEMENT,
    THERMAL_BANDS,
    USER_PROFILES,
)

from . import charts

Section = dict[str, Any]

_BAND_DAYS = 28
_STRIPS = 40
_ROWS = 100
_USERS = 20
_OF_A_KIND = 8
_DAILY_BARS = 92


def heat(lake: Lake, settings: Settings) -> Section:
    thermal, found = lake.read(NODE_THERMAL), lake.read(HOTSPOTS).drop("as_of")
    nodes = (
        lake.read(NODES)
        .join(thermal, "node", "left", validate="1:1")
        .join(found, "node", "left", validate="1:1")
        .with_columns(
            is_hotspot=pl.col("status").is_not_null(),
            rack=pl.when(pl.col("room").n_unique() > 1)
            .then(pl.col("room") + " " + pl.col("rack"))
            .otherwise("rack"),
        )
    )
    hotspots = nodes.filter("is_hotspot").sort(-pl.col("excess_c"), "node")
    placed = nodes.drop_nulls("rack").sort("node")
    placed = placed.with_columns(
        pl.col("slot").fill_null(pl.int_range(1, pl.len() + 1).over("rack"))
    )
    maps = {
        "load_heat_c": "CPU temperature above peers at equal load",
        "inlet_excess_c": "Inlet temperature above peers",
    }
    return {
        "as_of": thermal["as_of"].max(),
        "judged": len(
            thermal.filter(pl.any_horizontal(pl.col(*maps, "exhaust_heat_c").is_not_null()))
        ),
        "hotspots": hotspots.head(_ROWS).to_dicts(),
        "count": len(hotspots),
        "new": len(hotspots.filter(status="new")),
        "maps": [
            charts.rack_map(placed, field, title, settings.thermal.margin_c)
            for field, title in maps.items()
            if placed[field].count()
        ],
        "wide": placed["rack"].n_unique() > 24,
    } | _bands(lake, thermal, hotspots["node"].head(_STRIPS).to_list(), settings)


def _bands(lake: Lake, thermal: pl.DataFrame, hottest: list[str], settings: Settings) -> Section:
    days = (
        [thermal["as_of"][0] - timedelta(days=n) for n in range(_BAND_DAYS)] if len(thermal) else []
    )
    bands = lake.read(THERMAL_BANDS, days)
    if bands.is_empty():
        return {"shares": None, "strips": None}
    gap = bands["window_start"].unique().sort().diff().min()
    length = gap if isinstance(gap, timedelta) else timedelta(hours=settings.thermal.window_hours)
    bands = bands.with_columns(window_end=pl.col("window_start") + min(length, timedelta(days=1)))
    share = pl.col("nodes") / pl.col("nodes").sum()
    counts = (
        bands.group_by("window_start", "window_end", "band")
        .agg(nodes=pl.len())
        .sort("window_start", pl.col("band").cast(pl.Enum(BANDS[::-1])))
        .with_columns(
            high=share.cum_sum().over("window_start"),
            low=(share.cum_sum() - share).over("window_start"),
        )
    )
    strips = bands.filter(pl.col("node").is_in(hottest)).drop("cluster").sort(THERMAL_BANDS.key)
    return {
        "shares": charts.band_shares(counts),
        "strips": hottest and charts.band_strips(strips, hottest),
    }


def energy(lake: Lake) -> Section | None:
    ledger = lake.read(ENERGY_LEDGER).sort("day")
    if ledger.is_empty():
        return None
    period, label = ("day", "%F") if len(ledger) <= _DAILY_BARS else ("month", "%Y-%m")
    parts = (
        ledger.group_by(period=pl.col("day").dt.to_string(label), maintain_order=True)
        .agg(pl.col("jobs_kwh", "idle_kwh", "unattributed_kwh").sum(), pl.col("coverage").mean())
        .unpivot(index=["period", "coverage"], variable_name="part", value_name="kwh")
        .with_columns(pl.col("part").str.strip_suffix("_kwh"))
    )
    totals = ledger.select(
        pl.col("^.*_kwh$").sum(),
        pl.col("coverage").mean(),
        days=pl.len(),
        first=pl.col("day").min(),
        last=pl.col("day").max(),
    )
    return totals.row(0, named=True) | {"chart": charts.energy(parts, period)}


def users(lake: Lake) -> Section | None:
    profiles = lake.read(USER_PROFILES)
    if profiles.is_empty():
        return None
    field, title = (
        ("energy_kwh", "kWh") if profiles["energy_kwh"].count() else ("core_hours", "Core-hours")
    )
    top = profiles.drop_nulls(field).sort(-pl.col(field), "user_name").head(_USERS)
    labels = profiles.group_by("intensity").len().sort(-pl.col("len").cast(pl.Int64), "intensity")
    return {
        "count": len(profiles),
        "shown": len(top),
        "labels": labels.rows(),
        "chart": len(top) and charts.users(top, field, title),
    }


def placement(lake: Lake) -> Section:
    rows = lake.read(PLACEMENT).filter(rank=1)
    order = lake.read(NODE_PLACEMENT).filter(intensity="cpu")
    advised = rows.filter(pl.col("basis") != "default")
    return {
        "advised": advised.head(_ROWS).to_dicts(),
        "unchanged": len(rows) - len(advised),
        "classes": order.group_by("node_class", maintain_order=True).len().rows(),
        "scores": lake.read(MODEL_SCORES).to_dicts(),
    }


def findings(lake: Lake) -> Section:
    rows = lake.read(FINDINGS).sort(
        pl.col("severity").cast(pl.Enum(["error", "warning", "info"])), maintain_order=True
    )
    return {
        "rows": rows.filter(
            pl.int_range(pl.len()).over("kind", "severity") < _OF_A_KIND
        ).to_dicts(),
        "count": len(rows),
        "errors": len(rows.filter(severity="error")),
    }
