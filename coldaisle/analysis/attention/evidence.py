"""Gather what the thermal tables say about each node, as one row for each node."""

from collections.abc import Sequence
from datetime import date, timedelta
from typing import NamedTuple

import polars as pl

from coldaisle.core.tables import SENSORS_WITH_LIMITS, SIGNALS
from coldaisle.core.tables.signals import signal_of

from ..thermal.absences import absences
from ..thermal.bands import SMALL_GROUP
from ..thermal.causes import SLOW_FAN_RATIO
from ..thermal.node_summary import since_last_change
from ..thermal.throttling import sum_over_days
from .wording import CAUSE_LABEL

# A node is over a limit once it has spent this many hours there in the look-back. Hours on the days
# of a room's sudden rise do not count toward this, because they belong to the room's ticket.
MIN_OVER_LIMIT_H = 1
# A node is throttling once heat has slowed it for this long in the look-back. Brief events are
# normal at the start of a heavy job.
_MIN_THROTTLED_H = 0.25
# A CPU's counter may stand for a moment. If the clock lost under 1%, this many hours are needed.
_MIN_HARMLESS_H = 1
IS_THROTTLING = (pl.col("gpu_throttled_h") >= _MIN_THROTTLED_H) | (
    pl.col("cpu_throttled_h")
    >= pl.when(pl.col("cpu_clock_lost_pct") < 1).then(_MIN_HARMLESS_H).otherwise(_MIN_THROTTLED_H)
)
# A node stays `worsened` for this long after a jump, unless it recovers.
WORSENED_FOR = timedelta(days=28)
# An hour counts once more for each time that the temperature is this far over the limit.
_DOUBLE_HARM_C = 5


class Inputs(NamedTuple):
    """What the morning list is made from. Fields are named after their tables, except for these.

    `span` lists the days of the look-back. `days` is the whole history of `node_days`, with the
    flags `off` and `disturbed` (the day had a sudden rise in the node's room). `stopped` comes from
    `just_stopped`, and `acknowledgements` from the function of that name. `nodes` also has the
    columns of `node_peers` and `thermal_zones`. `highs` has each component's `high_c` in the
    look-back. `troubles`, `down` and `lost` come from `health_evidence`.
    """

    span: Sequence[date]
    days: pl.DataFrame
    stopped: pl.DataFrame
    acknowledgements: pl.DataFrame
    highs: pl.DataFrame
    troubles: pl.DataFrame
    down: pl.DataFrame
    lost: pl.DataFrame
    node_states: pl.DataFrame
    health_episodes: pl.DataFrame
    nodes: pl.DataFrame
    notes: pl.DataFrame
    node_limits: pl.DataFrame
    node_thermal: pl.DataFrame
    node_shifts: pl.DataFrame
    hotspots: pl.DataFrame
    hotspot_episodes: pl.DataFrame
    repairs: pl.DataFrame
    room_events: pl.DataFrame
    room_steps: pl.DataFrame
    loop_troubles: pl.DataFrame
    rack_days: pl.DataFrame


def node_evidence(inputs: Inputs, over_defaults: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each node, with a struct for each kind of problem. No problem is null.

    `over_defaults` is the `time_over_limits` that are defaults.
    """
    as_of = inputs.span[-1]
    recent = inputs.days.filter(pl.col("day").is_in(inputs.span)).sort("day")
    absent = absences(inputs.days).filter(pl.col("back_on").is_null())
    absent = pl.concat([absent, inputs.stopped.join(absent, "node", "anti")], how="diagonal")
    hotspots = inputs.hotspots.with_columns(CAUSE_LABEL)
    # Each node's latest rise of any age, and the number of nodes that rose with it.
    rose = (
        inputs.node_shifts.filter(pl.col("after_c") > pl.col("before_c"), scope="node")
        .select("node", rose_on="day", rose_with=pl.col("node").n_unique().over("day", "shape"))
        .sort("rose_on", "rose_with")
        .unique("node", keep="last")
    )
    fan_ratio = pl.col("fan_ratio")
    highs = inputs.highs.group_by("node", "component").agg(pl.max("high_c"))
    troubles = inputs.troubles.join(highs, ["node", "component"], "left", maintain_order="left")
    problems = {
        "down": inputs.down,
        "lost": inputs.lost,
        "over_default": over_defaults.unique("node", keep="last"),
        "absence": absent.sort("since").unique("node", keep="last"),
        "throttling": _throttling(inputs, recent),
        "over": time_over_limits(inputs, defaults=False).unique("node", keep="last"),
        "shift": _current_rises(inputs.node_shifts.filter(scope="node"), as_of),
        "fleet_shift": _current_rises(inputs.node_shifts.filter(scope="fleet"), as_of),
        "hotspot": hotspots,
        "loop": inputs.loop_troubles.filter(pl.col("trouble") != "leak")
        .with_columns(node="nodes")
        .explode("node")
        .drop("nodes", "loops")
        .sort("trouble")
        .unique("node", keep="first"),
        "fan": _ongoing(recent, fan_ratio, fan_ratio < SLOW_FAN_RATIO),
        # Steady air can hold an inlet reading for a day, so that sensor alone needs two days.
        "stuck": _ongoing(recent, pl.col("stuck"), pl.col("stuck").list.len() > 0).filter(
            (pl.col("value") != ["inlet_c"]) | (pl.col("since") < as_of)
        ),
        "repair": inputs.repairs.sort("time").unique("node", keep="last"),
    }
    rows = inputs.nodes.select(
        "node",
        "room",
        "rack",
        "chassis",
        "slot",
        "zone",
        "peers",
        "liquid",
        in_small_group=pl.len().over("peers") < SMALL_GROUP,
        retired=(pl.col("in_service_until").dt.date() <= as_of).fill_null(False),
    )
    for name, found in problems.items():
        rows = rows.join(found.select("node", pl.struct(pl.all()).alias(name)), "node", "left")
    has_temperature = pl.any_horizontal(pl.col("^.*_max_c$", "^exhaust_c$").is_not_null()).any()
    hours_over = pl.max_horizontal(f"{part}_over_h" for part in SENSORS_WITH_LIMITS)
    latest = recent.group_by("node").agg(
        pl.col("inlet_c").last(),
        judged=has_temperature,
        hours_over=hours_over.sum(),
        has_fans=pl.count("slowest_fan_rpm") > 0,
    )
    has_peers = (pl.col("evidence_h") > 0) | pl.coalesce(
        "inlet_excess_c", "gpu_heat_c"
    ).is_not_null()
    thermal = inputs.node_thermal.select("node", "position", "own_past_days", has_peers=has_peers)
    return (
        rows.join(latest, "node", "left")
        .join(inputs.acknowledgements, "node", "left")
        .join(thermal, "node", "left")
        .join(rose, "node", "left")
        .join(troubles.group_by("node").agg(troubles=pl.struct(pl.all())), "node", "left")
        .sort("node")
    )


def days_over_limits(
    inputs: Inputs, parts: Sequence[str], *, defaults: bool = False
) -> pl.DataFrame:
    """Return the days of each node on which some of `parts` ever reached a limit, with `over`.

    Only the limits that are `defaults` count, or only the others. The flag says whether the node
    counted as over a limit at the end of that day. A fall in temperature to below the limits
    starts a new `period`, so a repaired node is not blamed for its past.
    """
    hours = [f"{part}_over_h" for part in parts]
    falls = inputs.node_shifts.filter(pl.col("after_c") < pl.col("before_c")).select("node", "day")
    recovered = (pl.col("fell") & (pl.max_horizontal(hours) == 0)).fill_null(False)
    counted = (
        pl.when(~pl.col("disturbed"), ~pl.col("off")).then(pl.max_horizontal(hours)).fill_null(0)
    )

    def if_counted(part: str) -> pl.Expr:
        nodes = inputs.node_limits.filter((pl.col(f"{part}_source") == "default") == defaults)
        return pl.when(pl.col("node").is_in(nodes["node"].implode())).then(f"{part}_over_h")

    ever = inputs.days.filter(pl.max_horizontal(map(if_counted, parts)) > 0)["node"].unique()
    return (
        inputs.days.select("node", "day", "off", "disturbed", "^.*_(over_ch|max_c)$", *hours)
        .filter(pl.col("node").is_in(ever.implode()) if len(ever) else False)
        .with_columns(map(if_counted, parts))
        .join(falls.unique().with_columns(fell=True), ["node", "day"], "left")
        .sort("node", "day")
        .with_columns(period=recovered.cum_sum().over("node"), counted=counted)
        .with_columns(
            over=pl.col("counted")
            .rolling_sum_by("day", f"{len(inputs.span)}d")
            .over("node", "period")
            .round(6)
            >= MIN_OVER_LIMIT_H
        )
        # A disturbed day says nothing about the node, so the flag stays as it was.
        .with_columns(
            pl.when(~pl.col("disturbed")).then("over").forward_fill().over("node").fill_null(False)
        )
    )


def time_over_limits(inputs: Inputs, *, defaults: bool) -> pl.DataFrame:
    """Return the hours and harm of each node's `part` that is over its limit, the worst last.

    The hours are all those from `first_day` to `last_day`. `component` is the hottest one, and
    `parts` lists all of the node's that were over their limits.
    """
    day, period = pl.col("day"), pl.col("period")
    # The problem began with the present run of flagged days.
    unflagged = day.filter(~pl.col("over")).max()
    found = []
    for part in SENSORS_WITH_LIMITS:
        days = days_over_limits(inputs, [part], defaults=defaults)
        days = days.filter(period == period.max().over("node"), pl.col("over").last().over("node"))
        began = days.group_by("node").agg(since=day.filter((day > unflagged).fill_null(True)).min())
        recent = days.filter(day.is_in(inputs.span))
        hottest = (
            inputs.highs.filter(pl.col("component").str.contains(SIGNALS[part].pattern))
            .join(recent, ["node", "day"], "semi")
            .sort("high_c", "component")
            .unique("node", keep="last")
        )
        found.append(
            recent.group_by("node")
            .agg(
                part=pl.lit(part),
                hours=pl.sum(f"{part}_over_h"),
                harm=pl.sum(f"{part}_over_h") + pl.sum(f"{part}_over_ch") / _DOUBLE_HARM_C,
                days=(pl.col(f"{part}_over_h") > 0).sum(),
                max_c=pl.max(f"{part}_max_c"),
                first_day=day.min(),
                last_day=day.max(),
            )
            .join(began, "node")
            .join(hottest.select("node", "component"), "node", "left")
            .join(
                inputs.node_limits.select("node", limit_c=f"{part}_c", source=f"{part}_source"),
                "node",
            )
        )
    step_s = inputs.room_steps["step_s"].median()
    return (
        pl.concat(found)
        .filter(pl.col("hours") > 0)
        .sort(pl.col("harm").round(6), "part")
        .with_columns(
            component=pl.coalesce("component", "part"),
            parts=pl.col("part").implode().over("node"),
            daily=pl.lit(step_s) >= timedelta(days=1).total_seconds(),
        )
    )


def _throttling(inputs: Inputs, recent: pl.DataFrame) -> pl.DataFrame:
    """Return the nodes that heat has slowed since their last repair or fall in temperature."""
    day, hours = pl.col("day"), pl.max_horizontal("cpu_throttled_h", "gpu_throttled_h")
    falls = inputs.node_shifts.filter(pl.col("after_c") < pl.col("before_c"))
    days = since_last_change(recent, inputs.notes.filter(kind="repair"), falls).filter(
        ~pl.col("disturbed"), hours > 0
    )
    spans = days.group_by("node").agg(since=day.min(), last_day=day.max())
    return sum_over_days(days, ["node"]).filter(IS_THROTTLING).join(spans, "node")


def _current_rises(shifts: pl.DataFrame, as_of: date) -> pl.DataFrame:
    """Return each node's largest shift that is a drift, or a recent rise that has not gone back.

    `signals` lists the components of the same kind that have such a shift.
    """
    change, related = pl.col("after_c") - pl.col("before_c"), ("node", "part")
    recent = (pl.col("shape") == "drift") | (pl.col("day") > as_of - WORSENED_FOR)
    signals = {name: signal_of(name) for name in shifts["signal"].unique()}
    parts = {name: s.name if s.shares_load else name for name, s in signals.items()}
    family = pl.col("signal").replace({name: signal.name for name, signal in signals.items()})
    return (
        shifts.filter(recent)
        .with_columns(part=pl.col("signal").replace(parts))
        .sort("day")
        # A rise that only undoes a fall, or the reverse, leaves the node as it was.
        .filter((change.sum() >= pl.col("threshold_c").last() / 2).over(related))
        .filter(change > 0, (change.last() > 0).over(related))
        .filter(pl.col("latest_c") - pl.col("before_c") >= change / 2)
        .sort(change.round(6), "signal")
        .with_columns(signals=pl.col("signal").unique().sort().implode().over("node", family))
        .unique("node", keep="last")
    )


def _ongoing(days: pl.DataFrame, value: pl.Expr, bad: pl.Expr) -> pl.DataFrame:
    """Return the nodes whose newest known `value` is `bad`, with that value and its first day."""
    day = pl.col("day")
    return (
        days.filter(value.is_not_null(), ~pl.col("off"))
        .group_by("node")
        .agg(
            value=value.last(),
            bad=bad.last(),
            since=day.filter((day > day.filter(~bad).max()).fill_null(True)).min(),
        )
        .filter("bad")
    )
