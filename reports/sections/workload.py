"""Energy, users, placement and the state of the data."""

import polars as pl

from coldaisle.tables import (
    ENERGY_LEDGER,
    FINDINGS,
    JOB_DAYS,
    JOBS,
    MODEL_SCORES,
    NODE_PLACEMENT,
    PLACEMENT,
    USER_PROFILES,
)

from .. import charts
from ..view import View
from . import Section
from .series import by_period, present

_PARTS = {"jobs": charts.BLUE, "idle": charts.ORANGE, "unattributed": charts.GREY}
_INTENSITIES = {
    "cpu": charts.RED,
    "cpu_memory": charts.PINK,
    "memory": charts.BLUE,
    "gpu": charts.GREEN,
    "light": charts.SKY,
    "unknown": charts.GREY,
}
_ROWS, _USERS, _OF_A_KIND = 100, 20, 5


def energy(view: View) -> Section | None:
    ledger = view.read(ENERGY_LEDGER, view.days if view.period else view.profile_days)
    if ledger.is_empty():
        return None
    totals = ledger.select(
        pl.col("^.*_kwh$").sum(),
        pl.col("coverage").mean(),
        days=pl.len(),
        first=pl.col("day").min(),
        last=pl.col("day").max(),
    )
    parts = ledger.rename({f"{part}_kwh": part for part in _PARTS})
    return totals.row(0, named=True) | {"chart": by_period(parts, "The ledger", _PARTS)}


def users(view: View) -> Section | None:
    """By energy in the report's days, else by the core-hours of all their jobs."""
    profiles = view.read(USER_PROFILES)
    if profiles.is_empty():
        return None
    charged = (
        view.lake.scan(JOB_DAYS, view.profile_days)
        .join(view.lake.scan(JOBS), JOBS.key)
        .group_by("user_name")
        .agg(value=pl.sum("energy_j") / 3.6e6)
        .collect()
    )
    sized = profiles.join(view.masked(charged), "user_name")
    unit = "kWh" if len(sized) else "Core-hours of all time"
    top = (
        (sized if len(sized) else profiles.with_columns(value="core_hours"))
        .drop_nulls("value")
        .sort(-pl.col("value"), "user_name")
        .head(_USERS)
        .select("value", name="user_name", series="intensity")
    )
    labels = profiles.group_by("intensity").len().sort("len", "intensity", descending=[True, False])
    spec = charts.bars("", unit, present(_INTENSITIES, top), 18 * len(top))
    return {
        "count": len(profiles),
        "shown": len(top),
        "labels": labels.rows(),
        "chart": len(top) and charts.filled(spec, rows=top),
    }


def placement(view: View) -> Section:
    rows = view.read(PLACEMENT).filter(rank=1)
    order = view.read(NODE_PLACEMENT).filter(intensity="cpu")
    advised = rows.filter(pl.col("basis") != "default")
    return {
        "advised": advised.head(_ROWS).to_dicts(),
        "unchanged": len(rows) - len(advised),
        "classes": order.group_by("node_class", maintain_order=True).len().rows(),
        "scores": view.read(MODEL_SCORES).to_dicts(),
    }


def findings(view: View) -> Section:
    rows = view.read(FINDINGS)
    if view.period:
        apart = (pl.col("last_seen") < view.period.start) | (
            pl.col("first_seen") >= view.period.end
        )
        rows = rows.filter(~apart.fill_null(False))
    rows = rows.sort(
        pl.col("severity").cast(pl.Enum(["error", "warning", "info"])), maintain_order=True
    )
    shown = rows.filter(pl.int_range(pl.len()).over("kind", "severity") < _OF_A_KIND)
    return {
        "rows": shown.to_dicts(),
        "count": len(rows),
        "warnings": (rows["severity"] != "info").sum(),
    }
