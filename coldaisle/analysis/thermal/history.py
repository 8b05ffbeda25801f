"""The analysis of all stored days, which turns the daily tables into the tables about heat."""

from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from typing import NamedTuple

import polars as pl

from coldaisle.core.days import DAY
from coldaisle.core.settings import Settings
from coldaisle.core.tables import (
    COMPONENT_DAYS,
    HEALTH_DAYS,
    HOTSPOT_THRESHOLDS,
    NODE_CHANGES,
    NODE_DAYS,
    NODE_LIMITS,
    NODE_PEERS,
    NODES,
    ROOM_STEPS,
    TABLES,
    THERMAL_ZONES,
)
from coldaisle.core.tables.signals import COMPARED, POWER, Signal
from coldaisle.lake.access import Tables

from ..health.swaps import notes_with_swaps
from ..quality.sensors import without_stuck
from . import baselines, curves, hotspots, risk, rooms, series, shifts
from .absences import absences, with_off
from .arrays import Grid
from .days import in_service, look_back, outside_incidents, without_replaced_hardware
from .evidence import Describer
from .node_summary import node_thermal, since_last_change, speed_factors

_SPEED_SPAN = timedelta(days=60)


class Results(NamedTuple):
    """The tables that `analyse` returns. Each field is named after its table."""

    node_thermal: pl.DataFrame
    hotspots: pl.DataFrame
    hotspot_episodes: pl.DataFrame
    hotspot_thresholds: pl.DataFrame
    node_shifts: pl.DataFrame
    repairs: pl.DataFrame
    room_events: pl.DataFrame
    heat_models: pl.DataFrame
    node_risk: pl.DataFrame
    room_risk: pl.DataFrame


def analyse(tables: Tables, power_factors: pl.DataFrame, settings: Settings) -> Results:
    """Find shifts, hotspots and room events, fit the heat models, and work out the risks."""
    days = tables.scan(NODE_DAYS).drop("stretches").collect()
    if not (span := look_back(days, settings.thermal.lookback_days)):
        return Results(*(TABLES[name].empty() for name in Results._fields))
    notes, limits, peers = notes_with_swaps(tables), *map(tables.read, (NODE_LIMITS, NODE_PEERS))
    nodes = tables.read(NODES)
    for more in (peers, tables.read(THERMAL_ZONES), power_factors):
        nodes = nodes.join(more, "node", "left")
    as_of, in_look_back, margin_c = span[-1], pl.col("day").is_in(span), settings.thermal.margin_c
    room_steps = tables.read(ROOM_STEPS)
    events = rooms.room_events(room_steps, settings.thermal)
    deliberate = tables.read(NODE_CHANGES)
    days = baselines.with_fans_rebased(
        flagged_days(days, nodes, events, as_of, settings), deliberate
    )
    usable = days.filter(~pl.col("disturbed"), ~pl.col("off"))

    changes, periods, thresholds, own_past = _follow_components(
        tables, usable, notes, span, margin_c
    )
    node_shifts = shifts.node_shifts(changes, usable, limits, as_of)
    work = pl.concat([notes.filter(kind="repair"), deliberate], how="diagonal")
    # The days of the look-back that describe each node as it is now.
    model_days = since_last_change(usable.filter(in_look_back), work, node_shifts)
    thermal = node_thermal(model_days, nodes, span).update(own_past, "node")
    # A GPU shows its speed only under the heaviest work, which may be rare.
    lately = usable.filter(pl.col("day") > as_of - _SPEED_SPAN).select("node", "day")
    lately = since_last_change(lately, work, node_shifts)
    clocks = tables.scan(HEALTH_DAYS, lately["day"].unique().sort())
    clocks = clocks.filter(pl.coalesce("speed", "limit_speed").is_not_null())
    thermal = thermal.update(speed_factors(clocks.collect(), lately), "node")
    absent = absences(days).filter(pl.col("back_on").is_null())
    running = in_service(nodes, span).join(absent, "node", "anti")["node"]
    placed = nodes.join(thermal.select("node", "position"), "node", "left")
    current, episodes = hotspots.hotspot_tables(
        hotspots.episodes(periods, node_shifts, span[0]),
        Describer(tables, usable, placed, span, settings.thermal),
        running,
        notes,
        span,
    )
    has_chips = pl.col("node").is_in(own_past.filter("has_chips")["node"].implode())
    repairs = shifts.judge_repairs(
        changes.with_columns(has_chips=has_chips), notes, episodes, margin_c
    )

    steps = without_stuck(curves.steps_to_fit(tables, model_days), model_days)
    models = curves.heat_models(outside_incidents(steps, notes), peers)
    recent = days.filter(in_look_back)
    node_risk = risk.node_risk(
        recent, model_days.join(peers.drop("peers"), "node"), models, limits, settings.cost
    )
    room_risk = risk.room_risk(
        node_risk,
        recent,
        room_steps.filter(pl.col("time").dt.date().is_in(span)),
        nodes.with_columns(running=pl.col("node").is_in(running.implode())),
        current,
        settings.limits,
    )
    return Results(
        thermal,
        current,
        episodes,
        thresholds,
        node_shifts,
        repairs,
        events,
        models,
        node_risk,
        room_risk,
    )


def flagged_days(
    node_days: pl.DataFrame,
    nodes: pl.DataFrame,
    events: pl.DataFrame,
    as_of: date,
    settings: Settings,
) -> pl.DataFrame:
    """Return the present hardware's `node_days` up to `as_of`, with `off` and `disturbed`."""
    days = without_replaced_hardware(node_days.filter(pl.col("day") <= as_of), nodes)
    return rooms.with_disturbed(with_off(days), events, nodes, settings.thermal.margin_c)


def _follow_components(
    tables: Tables, usable: pl.DataFrame, notes: pl.DataFrame, span: Sequence[date], margin_c: float
) -> tuple[pl.DataFrame, ...]:
    """Return the changes, the hot periods, `hotspot_thresholds`, and `own_past_days`."""
    repairs = notes.filter(kind="repair").select("node", DAY)
    # What follows a repair is judged as that, whatever else was done on the day.
    changed = (
        tables.read(NODE_CHANGES)
        .select("node", DAY)
        .unique()
        .join(repairs, ["node", "day"], "anti")
    )
    noted = pl.concat(
        [repairs.unique().with_columns(deliberate=False), changed.with_columns(deliberate=True)]
    )
    changes, periods, thresholds, pasts = (
        [series.NO_CHANGES],
        [hotspots.NO_PERIODS],
        [HOTSPOT_THRESHOLDS.empty()],
        [],
    )
    for signal, node_days, days in _component_grids(tables, usable):
        found = series.find_changes(days, signal, node_days, noted, margin_c)
        found, allowed_c = baselines.without_shared_rises(found, changed, days)
        worked = found.filter(
            "real", pl.col("noted_on").is_not_null(), pl.col("after_c") < pl.col("before_c")
        )
        changes.append(found)
        periods.append(hotspots.hot_periods(days, worked.select("node", "day").unique(), allowed_c))
        recent = days.rows.filter(pl.col("day") >= span[0], pl.col("windows") > 0)
        edges = recent.group_by(signal="component").agg(pl.median("threshold_c"))
        thresholds.append(
            HOTSPOT_THRESHOLDS.conform(edges.with_columns(peers=pl.lit(node_days["peers"][0])))
        )
        loaded = (days["load_h" if signal.cooled_by else "evidence_h"] >= 1).any(axis=0).sum(axis=1)
        pasts.append(
            days.nodes.to_frame().with_columns(
                own_past_days=loaded, has_chips=(loaded > 0) & bool(signal.cooled_by)
            )
        )
    none = pl.DataFrame(
        schema={"node": pl.String, "own_past_days": pl.Int64, "has_chips": pl.Boolean}
    )
    own_past = pl.concat([none, *pasts]).group_by("node").max()
    return (
        pl.concat(changes, how="diagonal_relaxed"),
        pl.concat(periods),
        pl.concat(thresholds),
        own_past,
    )


def _component_grids(
    tables: Tables, usable: pl.DataFrame
) -> Iterator[tuple[Signal, pl.DataFrame, Grid]]:
    """Yield each group's `component_days`, one signal at a time so as to limit the memory in use.

    Each comes with the group's usable `node_days`.
    """
    # A job's energy includes that of the GPUs, which says nothing about the CPUs' heat.
    by_job = pl.when(pl.col("gpu_max_c").is_null()).then(pl.col("job_extra_w") * pl.col("c_per_w"))
    groups = usable.select(
        "node",
        "day",
        "peers",
        "fan_ratio",
        "power_w",
        job_heat_c=by_job,
    ).drop_nulls("peers")
    stored = tables.scan(COMPONENT_DAYS, groups["day"].unique().sort()).drop("high_c", "position_c")
    by_peers = groups.partition_by("peers", as_dict=True)
    covered: dict[str, pl.Series] = {}
    for signal in sorted((*COMPARED.values(), POWER), key=lambda s: bool(s.stands_in_for)):
        judged = groups.lazy().select("node", "day", pl.col("peers").cast(pl.Categorical))
        if signal.stands_in_for in covered:
            judged = judged.filter(~pl.col("node").is_in(covered[signal.stands_in_for].implode()))
        of_signal = stored.filter(pl.col("component").str.contains(signal.pattern))
        rows = of_signal.join(judged, ["node", "day"]).collect(engine="streaming")
        covered[signal.name] = rows["node"].unique()
        for (name,), part in sorted(rows.partition_by("peers", as_dict=True).items()):
            yield signal, by_peers[name,], Grid.of(part, "component", "node", "day")
