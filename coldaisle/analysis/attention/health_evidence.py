"""What the health tables say about each node now: its troubles, its state and its lost hours."""

from collections.abc import Sequence
from datetime import date, datetime, timedelta

import polars as pl

from coldaisle.core.days import midnight
from coldaisle.core.settings import Cost
from coldaisle.core.tables.aggregates import sum_or_null

from ..facility.rates import hardware_cost
from ..health.episodes import of_check

# A trouble that has ended keeps its ticket for this many of the newest days.
_FRESH_DAYS = 2
# A GPU gets a ticket for its clock if it lacked this share of it. Less only counts as lost hours.
_FAR_BELOW = 0.1
# Without a price for each, one GPU-hour is taken to be worth this many core-hours.
_CORE_HOURS_PER_GPU_HOUR = 50
_DAY, _LEAK_NEWS = timedelta(days=1), timedelta(days=28)
_PLACE = ("node", "component")


def current_troubles(
    episodes: pl.DataFrame, span: Sequence[date], nodes: pl.DataFrame, shifts: pl.DataFrame
) -> pl.DataFrame:
    """Return the rows of `health_episodes` that put their nodes on the list.

    Those are the ones that go on, and for a while those that may come back: for the newest days, or
    for the whole look-back if the part has had such trouble before. A trouble counts even if too
    few nodes report for its day to be in the look-back. `shifts` is `node_shifts`.
    """
    is_event, goes_on, start = of_check("is_event"), ~pl.col("is_over"), pl.col("start_time")
    latest = pl.when(is_event).then(start).otherwise("last_time")
    falls = shifts.filter(pl.col("after_c") < pl.col("before_c")).group_by("node")
    has_cooled = (pl.col("kind") == "slow") & (pl.col("fell_on") >= latest.dt.date())
    lingers = (latest > midnight(span[-_FRESH_DAYS:][0])) | (
        (latest > midnight(span[0])) & (goes_on | (pl.col("earlier") > 0))
    )
    is_current = (goes_on & ~is_event) | (
        of_check("lingers") & lingers & ~has_cooled.fill_null(False)
    )
    # A leak that has dried is not mended, so it waits for a noted repair.
    is_current |= (pl.col("check") == "leak") & (latest > midnight(span[-1]) - _LEAK_NEWS)
    # An older failure of another GPU is no part of the node's newest.
    newest = latest.filter(is_current).max().over("node", "kind")
    is_of_gpu = (pl.col("kind") == "fault") & (of_check("part") == "gpu")
    is_current &= (goes_on & ~is_event) | (latest > newest - _DAY) | ~is_of_gpu
    # The code with which a GPU stopped explains that for as long as it lasts.
    stopped_at = start.filter(pl.col("is_current") & of_check("stops_gpu")).min().over(_PLACE)
    return (
        episodes.join(nodes.select("node", "in_service_from"), "node")
        .filter(
            ~pl.col("is_repaired"),
            (pl.col("last_time") > pl.col("in_service_from")).fill_null(True),
            (pl.col("check") != "slow_clock") | (pl.col("figure") >= _FAR_BELOW),
        )
        .join(falls.agg(fell_on=pl.max("day")), "node", "left")
        .with_columns(is_current=is_current)
        .filter(pl.col("is_current") | (is_event & (pl.col("last_time") > stopped_at)))
        .select(episodes.columns)
        .sort("start_time", "component")
    )


def without_deliberate(troubles: pl.DataFrame, changes: pl.DataFrame) -> pl.DataFrame:
    """Drop the high idle power that began in the week after one of `node_changes`."""
    waited = pl.col("start_time") - pl.col("time")
    explained = (
        troubles.filter(kind="power")
        .join(changes, "node")
        .filter(waited.is_between(-_DAY, 7 * _DAY))
    )
    return troubles.join(explained, ["node", "check", "start_time"], "anti", maintain_order="left")


def down_nodes(states: pl.DataFrame, now: datetime) -> pl.DataFrame:
    """Return each node's newest row of `node_states`, if it was in force when the data ended.

    The scheduler's records may be up to a day newer than the readings. `start_time` is when the
    node last took jobs, and `hours` the time since then.
    """
    start, end = pl.col("start_time"), pl.col("end_time")
    follows = (start <= end.shift()).over("node").fill_null(False)
    return (
        states.filter(start <= now + _DAY)
        .sort("node", "start_time")
        .with_columns(period=(~follows).cum_sum())
        .with_columns(start.min().over("period"))
        .unique("node", keep="last")
        .filter((end > now + _DAY).fill_null(True))
        .with_columns(hours=(now - start).dt.total_seconds().clip(0) / 3600)
    )


def losses(
    lost_hours: pl.DataFrame, troubles: pl.DataFrame, down: pl.DataFrame, first: date, prices: Cost
) -> pl.DataFrame:
    """Return what each node's problems have cost from a day on, and its `worth` in GPU-hours.

    `troubles` comes from `current_troubles`, and `down` from `down_nodes`.
    """
    began = pl.col("start_time").dt.date()
    causes = pl.concat(
        [
            troubles.group_by("node", cause="kind").agg(began=began.min()),
            down.select("node", cause=pl.lit("down"), began=began),
        ]
    )
    # A throttled part has lost hours, but no episode.
    is_present = (pl.col("cause") == "slow") | (pl.col("day") >= pl.col("began"))
    ratio = 1 / _CORE_HOURS_PER_GPU_HOUR
    if prices.price_per_core_hour is not None and prices.price_per_gpu_hour:
        ratio = prices.price_per_core_hour / prices.price_per_gpu_hour
    core_hours, gpu_hours = pl.col("core_hours"), pl.col("gpu_hours")
    return (
        lost_hours.join(causes, ["node", "cause"], "left")
        .filter(pl.col("day") >= first, is_present)
        .group_by("node")
        .agg(sum_or_null(pl.col("core_hours", "gpu_hours")), first_day=pl.min("day"))
        .with_columns(
            cost=hardware_cost(core_hours, gpu_hours, prices),
            currency=pl.lit(prices.currency),
            worth=gpu_hours.fill_null(0) + ratio * core_hours.fill_null(0),
        )
    )
