"""The series that are searched for changes: components, their siblings, nodes and whole groups.

A comparison with peers misses a cool node that got worse, a node with no peers, and a change that
all the peers share. Each of those shows in a series against its own past.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from coldaisle.core.tables import NODE_SHIFTS
from coldaisle.core.tables.signals import POWER, Signal

from .arrays import Grid, known_or, mean, median, robust_std, slope
from .bands import SMALL_GROUP
from .causes import SLOW_FAN_RATIO, WEAK_FAN_RATIO
from .model import MIN_PEERS
from .rooms import SHARED_MARGIN_SHARE
from .segments import FULL_DAY_H, Series, segment

# With few comparisons, a node is assumed to move by this many °C, as nodes of real clusters do.
# In a whole group the nodes' own movements cancel, and siblings at rest hardly differ.
_NODE_NOISE_C, _FLEET_NOISE_C, _RESTING_NOISE_C = 1.5, 0.5, 1.0
# Utilisation says less about heat than power does, so without power this much more is assumed.
_BY_USE_FACTOR = 2
# A change is put down to one socket if that socket moved this many times as far as all together.
# Jobs load the sockets unevenly, so the least change of one socket is that many times larger.
_ONE_SOCKET_FACTOR, _ONE_SOCKET_LEAST = 1.5, 1.25
# A deliberate change of this share of a group's nodes explains what the group does on that day.
_FLEET_SHARE = 1 / 3
# The coolant's temperature that is assumed where it is not measured.
_TYPICAL_COOLANT_C = 22.0
# A fan is oddly slow if it is this many standard deviations below its peers.
_FAN_STANDARD_DEVIATIONS = 5
# A slope's default counts as much as one day on which its condition moved by the root of this.
_SLOPE_PRIOR = 0.05

_CHANGE = pl.col("after_c") - pl.col("before_c")
# A result of `find_changes` without rows.
NO_CHANGES = NODE_SHIFTS.empty().with_columns(
    *(
        pl.lit(None, pl.Float64).alias(n)
        for n in ("score", "reference", "rate_error", "witness_c_per_day", "wander_c")
    ),
    *(pl.lit(None, pl.Boolean).alias(n) for n in ("real", "testable", "under_load")),
    family="signal",
    part="signal",
    noted_on="day",
    days_after=pl.lit(None, pl.Int64),
)


class _Named(NamedTuple):
    """Series by position, node and day, each position with the name of its component."""

    names: list[str]
    series: Series
    may_drift: bool = True
    only_noted: bool = False
    scope: str = "node"


def find_changes(
    days: Grid, signal: Signal, node_days: pl.DataFrame, notes: pl.DataFrame, margin_c: float
) -> pl.DataFrame:
    """Return the jumps, drifts and tested notes of one signal in one group of peers.

    `days` lays out `component_days` by component, node and day. `notes` has the node and the day
    of each repair or `deliberate` change. A row's `part` names what changed, and `score` says how
    well the row describes that.
    """
    deliberate = days.beside(notes, "deliberate")
    noted = ~np.isnan(deliberate)
    of_fleet = (deliberate == 1).mean(axis=0, keepdims=True) >= _FLEET_SHARE
    found = []
    for names, series, may_drift, only_noted, scope in _series(days, signal, node_days, margin_c):
        shape = series.value.shape
        flat = {
            name: np.broadcast_to(getattr(series, name), shape).reshape(-1, shape[2])
            for name in ("value", "hours", "load", "witness")
        }
        tested = (
            np.broadcast_to(noted, shape).reshape(-1, shape[2]) if scope == "node" else of_fleet
        )
        steps, ramps = segment(replace(series, **flat), tested, may_drift)  # type: ignore[arg-type]
        if scope == "fleet":
            counts = pl.col("noted_on").is_null() | (pl.col("real") & (_CHANGE < 0))
            steps = steps.filter(counts).with_columns(noted_on=pl.lit(None, pl.Date))
        if signal is POWER:
            # A fall in power is no fault, and confirms only the repair of what was too high.
            is_noted = pl.col("noted_on").is_not_null()
            counts = (
                pl.when(is_noted)
                .then(pl.col("before_c") >= margin_c)
                .otherwise((_CHANGE > 0) & (not only_noted))
            )
            steps = steps.filter(counts)
        if not signal.heated_by:
            # Some places warm more than others when the room warms. That is the season.
            ramps = ramps.filter(pl.col("witness_c_per_day") <= 4 / 3 * pl.col("c_per_day"))
        rows = pl.concat(
            [
                steps.with_columns(shape=pl.lit("jump")),
                ramps.with_columns(shape=pl.lit("drift"), real=True),
            ],
            how="diagonal",
        )
        rows = rows.with_columns(
            signal=pl.Series(names, dtype=pl.String)[rows["series"] // shape[1]],
            node=days.nodes[rows["series"] % shape[1]],
            scope=pl.lit(scope),
        )
        found.append(rows if scope == "node" else _for_each_node(rows, days))
    name = pl.col("signal")
    is_one_socket = (name != signal.name) & signal.shares_load
    heavy = days.rows.filter(pl.col("load").fill_null(1) >= 0.8)
    return pl.concat(found).with_columns(
        family=pl.lit(signal.name),
        part=pl.lit(signal.name) if signal.shares_load else name,
        score=_CHANGE.abs() / pl.when(is_one_socket).then(_ONE_SOCKET_FACTOR).otherwise(1),
        reference=pl.lit(heavy["temperature_c"].median() or 0.0).round(4),
        under_load=bool(signal.cooled_by),
    )


def _series(
    days: Grid, signal: Signal, node_days: pl.DataFrame, margin_c: float
) -> Iterator[_Named]:
    """Yield every series of one signal in one group."""
    names, dates = days.axes[0].to_list(), days.times.to_physical().to_numpy()
    excess = days[pl.when(basis="peers").then("excess_c")]
    if not signal.cooled_by:
        excess = _without_common_movement(excess)
        plain = excess if signal is POWER else days["temperature_c"]
        series = Series(
            dates, excess, days["evidence_h"], np.ones(1), plain, margin_c, _NODE_NOISE_C
        )
        yield _Named(names, series, may_drift=signal is not POWER, only_noted=signal is POWER)
        if signal is POWER:
            # Applications differ too much in power to search any but the nodes of the same jobs.
            by_job = days.beside(node_days, "job_heat_c")[None]
            yield _Named(names, replace(series, value=by_job, witness=by_job), may_drift=False)
        return
    hours, load, coolant = days["load_h"], days["load"], days["coolant_c"]
    is_full, has_coolant = hours >= FULL_DAY_H / 3, not np.isnan(coolant).all()
    rise = days["temperature_c"] - known_or(coolant, _TYPICAL_COOLANT_C)
    default = float(known_or(median(np.where(is_full, rise / load.clip(0.5), np.nan).ravel())))
    # The level is the temperature over the coolant at heavy load, whatever the other nodes did.
    level = rise - _day_to_day_slope(rise, load, is_full, default) * (load - 1)
    level -= median(np.where(hours >= 1, level, np.nan).T).T[..., None]
    by_use = _BY_USE_FACTOR if not (node_days["power_w"].count() or not signal.shares_load) else 1
    base = Series(dates, excess, hours, load, level, margin_c, by_use * _NODE_NOISE_C)

    has_peers = (mean(~np.isnan(excess), np.minimum(known_or(hours), 1)) >= 0.5)[..., None]
    if has_peers.any():
        fans = _healthy_fans(days.beside(node_days, "fan_ratio"))
        per_fan = np.array(
            [
                min(_day_to_day_slope(one, fans, used, 0), 0)
                for one, used in zip(excess, is_full, strict=True)
            ]
        )[:, None, None]
        # Shared fans follow the neighbours' load, which is allowed for. A slow fan is not.
        value = excess - per_fan * (known_or(fans, known_or(mean(fans), 1)[:, None]) - 1)
        value = _without_common_movement(np.where(has_peers & (hours >= 1), value, np.nan))
        yield from _whole_and_members(replace(base, value=value), signal, names, True)
    if days.has("sibling_c"):
        siblings = replace(base, value=days["sibling_c"])
        yield _Named(names, siblings)
        light = {
            "value": days["light_sibling_c"],
            "hours": days["light_h"],
            "witness": days["light_c"],
        }
        yield _Named(names, replace(siblings, load=np.ones(1), assumed_c=_RESTING_NOISE_C, **light))  # type: ignore[arg-type]
    # Without its coolant's temperature, a slow rise cannot be told from the season.
    if has_coolant or not days.has("sibling_c"):
        alone = replace(base, value=np.where(has_peers, np.nan, level))
        yield from _whole_and_members(alone, signal, names, has_coolant)
    loaded = [mean(np.where(hours >= 1, v, np.nan), axis=0) for v in (level, hours, load)]
    common, usual_hours, usual_load = (median(v, MIN_PEERS)[None, None] for v in loaded)
    least_c = SHARED_MARGIN_SHARE * margin_c
    fleet = Series(dates, common, usual_hours, usual_load, common, least_c, by_use * _FLEET_NOISE_C)
    yield _Named([signal.name], fleet, has_coolant, scope="fleet")


def _healthy_fans(ratios: np.ndarray) -> np.ndarray:
    """Blank the fan ratios of each node whose fan was ever slower than its group's usually are."""
    spread = known_or(robust_std(ratios.ravel()))
    least = np.clip(1 - _FAN_STANDARD_DEVIATIONS * spread, SLOW_FAN_RATIO, WEAK_FAN_RATIO)
    return np.where((ratios < least).any(axis=1, keepdims=True), np.nan, ratios)


def _without_common_movement(excess: np.ndarray) -> np.ndarray:
    """Take out what the excesses moved together, as they do when other nodes are busy or faulty."""
    moved = excess - median(excess.T).T[..., None]
    return np.asarray(excess - known_or(median(moved.swapaxes(0, 1), SMALL_GROUP))[:, None])


def _day_to_day_slope(y: np.ndarray, x: np.ndarray, used: np.ndarray, default: float) -> float:
    """Return how `y` follows `x` from one day to the next, which a lasting step hardly bends."""
    return slope(np.diff(np.where(used, y, np.nan)), np.diff(x), default, _SLOPE_PRIOR)


def _whole_and_members(
    series: Series, signal: Signal, names: list[str], may_drift: bool
) -> Iterator[_Named]:
    """Yield the series of each member and, if they share their load, that of their mean."""
    if np.isnan(series.value).all():
        return
    if len(names) == 1 or not signal.shares_load:
        yield _Named(names, series, may_drift)
        return
    arrays = {
        n: mean(getattr(series, n), axis=0)[None] for n in ("value", "hours", "load", "witness")
    }
    yield _Named([signal.name], replace(series, **arrays), may_drift)  # type: ignore[arg-type]
    # Work that moves from one socket to another is no fault, and cancels out in their sum.
    total, least_c = np.nansum(series.witness, axis=0), _ONE_SOCKET_LEAST * series.least_c
    for n, name in enumerate(names):
        # One socket's place in the airflow can make it move more than the other's.
        own = {field: getattr(series, field)[n : n + 1] for field in ("value", "hours", "load")}
        yield _Named([name], replace(series, witness=total, least_c=least_c, **own), may_drift)


def _for_each_node(shared: pl.DataFrame, days: Grid) -> pl.DataFrame:
    """Give a group's change to each node that has data on both sides of it, at its own level."""
    if shared.is_empty():
        return shared
    day = pl.col("day")
    nodes = days.rows.group_by("node").agg(
        first=day.min(), last=day.max(), own_c=pl.median("excess_c").fill_null(0)
    )
    return (
        shared.drop("node")
        .join(nodes, how="cross")
        .filter(day > pl.col("first"), day <= pl.col("last"))
        .with_columns(pl.col("before_c", "after_c", "latest_c") + pl.col("own_c"))
        .select(shared.columns)
    )
