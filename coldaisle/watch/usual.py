"""What the nightly run found to be usual for each node, as one table."""

from collections.abc import Iterator
from datetime import date, datetime, timedelta

import polars as pl

from coldaisle.analysis.thermal.absences import MIN_USUAL_HOURS
from coldaisle.analysis.thermal.limits import limits_to_join
from coldaisle.core.settings import Settings
from coldaisle.core.tables import (
    CLOCK_ADVICE,
    COMPONENT_DAYS,
    COMPONENTS,
    HEALTH_EPISODES,
    HEALTH_NORMS,
    HEAT_MODELS,
    NODE_CHANGES,
    NODE_DAYS,
    NODE_LIMITS,
    NODE_PEERS,
    NODE_STATUS,
    NODE_STEPS,
    NODE_THERMAL,
    NODES,
    POWER_MODELS,
    ROOM_STEPS,
    SENSORS_WITH_LIMITS,
)
from coldaisle.core.tables.signals import SIGNALS, signal_of
from coldaisle.lake.store import Lake

# When one of these tables changes, `watch` works out what is usual again.
MODEL_TABLES = (
    CLOCK_ADVICE,
    HEALTH_EPISODES,
    NODES,
    NODE_LIMITS,
    NODE_STATUS,
    NODE_THERMAL,
    HEAT_MODELS,
    POWER_MODELS,
)
# A column with this prefix holds a component's row of `heat_models`, as in `model_of_gpu3`.
MODEL_OF = "model_of_"
# The columns that say what is usual for a node's fans.
FANS = ("fan_share", "lowest_fan_rpm")
# An inlet is compared with its own running mean, which forgets half in this many seconds.
INLET_HALF_LIFE_S = 1800
# `watch` begins with the stored steps of this long, so that it knows the present at once.
_WARM_UP = timedelta(hours=1)


def usual_by_node(lake: Lake, settings: Settings) -> pl.DataFrame:
    """Return each node that is in service, with its limits, its heat models and its usual readings.

    A column such as `usual_gpu3_c` is the median of a component's daily highs, and one such as
    `gpu_alert_c` is the temperature at which a part is over its limit. `fan_share` is the slowest
    fan's usual speed as a share of the fans' mean. `stopped_at` is the last time of a node that the
    morning list has as silent.
    """
    as_of = lake.read(NODE_THERMAL)["as_of"].max()
    days = [day for day in lake.days(NODE_DAYS) if not as_of or day <= as_of]  # type: ignore[operator]
    days = days[-settings.thermal.lookback_days :]
    habits = (
        lake.scan(NODE_DAYS, days)
        .group_by("node")
        .agg(pl.col("stuck").sort_by("day").last(), always_reports=pl.max("hours"))
        .with_columns(pl.median("always_reports") >= MIN_USUAL_HOURS)
    )
    heard = lake.scan(NODE_DAYS, [*days, *(day + timedelta(days=1) for day in days[-1:])])
    limits, models, highs = lake.read(NODE_LIMITS), _models(lake), _daily_highs(lake, days)
    nodes = lake.scan(NODES).join(_room_swings(lake, days), "room", "left", nulls_equal=True)
    places = (
        lake.read(COMPONENTS)
        .filter(pl.col("component").str.contains(SIGNALS["gpu"].pattern))
        .unique(["node", "component"])
    )
    last_heard = heard.group_by("node").agg(pl.max("last_reading_at"))
    facts: tuple[pl.DataFrame | pl.LazyFrame, ...] = (
        lake.scan(NODE_PEERS).select("node", "peers", "liquid"),
        lake.scan(NODE_STATUS).select("node", "status", "problems", "as_of", "acknowledged_until"),
        # A model has learnt a change only once a later day is in the look-back.
        lake.scan(NODE_CHANGES)
        .filter(pl.col("time").dt.date() < pl.lit(as_of, pl.Date))
        .group_by("node")
        .agg(changed_at=pl.max("time")),
        limits_to_join(limits),
        _alert_levels(limits, models, highs, settings.thermal.margin_c),
        habits.join(last_heard, "node", "left"),
        _fans(lake, days[-2:]),
        _health_norms(lake, days),
        *_by_component(places, "usual_{}_expected", pl.lit(1)),
        *_by_component(_old_codes(lake, last_heard), "usual_{}_old_xid", pl.col("figure")),
        *_by_component(highs, "usual_{}_c", pl.col("high_c")),
        *_by_component(models, MODEL_OF + "{}", pl.struct(pl.exclude("node", "component"))),
    )
    for more in facts:
        nodes = nodes.join(more.lazy(), "node", "left")
    # Which job holds a GPU is not known here, so any clock that a job may have is no fault.
    advised = lake.scan(CLOCK_ADVICE).filter(bool(settings.steering.gpu_partitions))
    lowest = advised.group_by("node_type").agg(usual_set_mhz=pl.min("gpu_freq_mhz"))
    nodes = nodes.join(lowest, "node_type", "left", nulls_equal=True)
    step_s = lake.scan(ROOM_STEPS, days).select(pl.median("step_s").cast(pl.Int64)).collect().item()
    stopped_at = pl.when(status="silent").then(pl.col("last_reading_at").dt.epoch("s"))
    return (
        nodes.filter(pl.col("status").ne_missing("retired"))
        .with_columns(
            step_s=step_s or 300, stopped_at=stopped_at, usual_gpus=pl.col("gpus").replace(0, None)
        )
        .sort("node")
        .collect(engine="streaming")
    )


def _by_component(rows: pl.DataFrame, name: str, value: pl.Expr) -> Iterator[pl.DataFrame]:
    """Yield each component's nodes, with a value in a column that is named after the component."""
    for (component,), part in sorted(rows.partition_by("component", as_dict=True).items()):
        yield part.select("node", value.alias(name.format(component)))


def _old_codes(lake: Lake, last_heard: pl.LazyFrame) -> pl.DataFrame:
    """Return the Xid codes that are still on show, although the morning list is done with them."""
    faulty = lake.scan(NODE_STATUS).filter(pl.col("problems").list.contains("fault"))
    return (
        lake.scan(HEALTH_EPISODES)
        .join(last_heard, "node")
        .filter(pl.col("last_time") >= pl.col("last_reading_at"), check="xid")
        .join(faulty, "node", "anti")
        .sort("last_time")
        .unique(["node", "component"], keep="last")
        .collect()
    )


def _health_norms(lake: Lake, days: list[date]) -> pl.LazyFrame:
    """Return each node's figures of `health_norms` on a typical day, as `usual_` columns."""
    figures = pl.exclude("day", "peers").quantile(0.5, "higher").name.prefix("usual_")
    norms = lake.scan(HEALTH_NORMS, days).group_by("peers").agg(figures)
    return lake.scan(NODE_PEERS).select("node", "peers").join(norms, "peers").drop("peers")


def _models(lake: Lake) -> pl.DataFrame:
    """Return the rows of `heat_models` that judge each node, with their `component` and `signal`.

    A signal as a whole counts only if the node has no model of its single components, and a signal
    that stands in for another only if the node has no model of that.
    """
    component, signal = pl.col("component"), pl.col("signal")
    rows = lake.read(HEAT_MODELS).drop_nulls("node").drop("peers", "^.*error_c$", "cases")
    rows = rows.with_columns(component=pl.col("sensor").str.strip_suffix("_c")).drop("sensor")
    signals = {name: signal_of(name).name for name in rows["component"].unique()}
    rows = rows.with_columns(signal=component.replace(signals))
    rows = rows.filter((component != signal) | (pl.len().over("node", "signal") == 1))
    better = signal.replace({name: s.stands_in_for for name, s in SIGNALS.items()})
    return rows.join(rows, left_on=["node", better], right_on=["node", "signal"], how="anti")


def _daily_highs(lake: Lake, days: list[date]) -> pl.DataFrame:
    """Return the median `high_c` of each node's components, and of each part that has a limit."""
    parts = (
        lake.scan(NODE_DAYS, days).select("node", component=pl.lit(part), high_c=f"{part}_max_c")
        for part in SENSORS_WITH_LIMITS
    )
    others = lake.scan(COMPONENT_DAYS, days).filter(~pl.col("component").is_in(SENSORS_WITH_LIMITS))
    return (
        pl.concat([*parts, others.select("node", "component", "high_c")])
        .drop_nulls("high_c")
        .group_by("node", "component")
        .agg(pl.col("high_c").quantile(0.5, "higher"))
        .collect()
    )


def _alert_levels(
    limits: pl.DataFrame, models: pl.DataFrame, highs: pl.DataFrame, margin_c: float
) -> pl.DataFrame:
    """Return the temperature from which each part of each node is over its limit.

    A default limit is a guess, which healthy hardware may pass by design. So the part must also be
    `margin_c` above its usual daily high, and above what its model expects at full load.
    """
    at_full_load = models.select(
        "node", component="signal", high_c=pl.col("temperature_c").list.last()
    )
    reached = (
        pl.concat([highs, at_full_load])
        .group_by("node")
        .agg(
            pl.col("high_c").filter(component=part).max().alias(part)
            for part in SENSORS_WITH_LIMITS
        )
    )
    return limits.join(reached, "node", "left").select(
        "node",
        *(
            pl.max_horizontal(
                f"{part}_c",
                pl.when(pl.col(f"{part}_source") == "default").then(pl.col(part) + margin_c),
            ).alias(f"{part}_alert_c")
            for part in SENSORS_WITH_LIMITS
        ),
    )


def _room_swings(lake: Lake, days: list[date]) -> pl.LazyFrame:
    """Return the most by which each room's inlets pass their running mean on a usual day."""
    inlet = pl.col("inlet_c")
    running = inlet.ewm_mean_by("time", half_life=f"{INLET_HALF_LIFE_S}s").shift().over("room")
    return (
        lake.scan(ROOM_STEPS, days)
        .filter(pl.col("nodes") >= pl.median("nodes").over("room") / 2)
        .with_columns(rise=inlet - running)
        .group_by("room", pl.col("time").dt.date())
        .agg(pl.max("rise"))
        .group_by("room")
        .agg(room_swing_c=pl.col("rise").quantile(0.5, "lower"))
    )


def _fans(lake: Lake, days: list[date]) -> pl.LazyFrame:
    """Return how fast each node's slowest fan usually turns, from one step in each hour."""
    slowest = pl.col("slowest_fan_rpm")
    return (
        lake.scan(NODE_STEPS, days)
        .filter(pl.col("time").dt.minute() == 0)
        .group_by("node")
        .agg(fan_share=(slowest / pl.col("fan_rpm")).median(), lowest_fan_rpm=slowest.quantile(0.1))
    )


def last_stored_steps(lake: Lake, after: datetime) -> pl.LazyFrame | None:
    """Return the newest hour of `node_steps`, or None if the lake has nothing `after` a time."""
    as_of = lake.read(NODE_THERMAL)["as_of"].max()
    last = as_of + timedelta(days=1) if isinstance(as_of, date) else date.max
    days = [day for day in lake.days(ROOM_STEPS) if day <= last][-2:]
    measured = pl.any_horizontal(
        pl.col("inlet_c", "exhaust_c", "cpu_c", "gpu_power_w").is_not_null()
    )
    newest = (
        lake.scan(ROOM_STEPS, days).select(pl.col("time").filter(measured).max()).collect().item()
    )
    if not newest or newest <= after:
        return None
    steps = pl.concat((lake.scan_day(NODE_STEPS, day) for day in days), how="diagonal")
    return steps.filter(pl.col("time").is_between(newest - _WARM_UP, newest))
