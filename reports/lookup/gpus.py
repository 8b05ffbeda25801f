"""The figures in the lookup of a GPU. gpu.toml words and arranges them."""

from collections.abc import Sequence
from datetime import date

import polars as pl

from coldaisle.analysis.attention.wording import shift_sentence
from coldaisle.analysis.health.checks import CHECKS
from coldaisle.analysis.health.episodes import of_check
from coldaisle.analysis.health.wording import sentence_of
from coldaisle.analysis.health.xids import HARDWARE_XIDS
from coldaisle.core.local_times import with_local_times
from coldaisle.core.tables import (
    COMPONENTS,
    HEALTH_DAYS,
    HEALTH_EPISODES,
    HOTSPOTS,
    JOB_LOSSES,
    NODE_SHIFTS,
    NODE_STATUS,
    NODES,
)
from coldaisle.core.tables.aggregates import sum_or_null, weighted_mean
from coldaisle.core.tables.components import GPU_NAME, IS_GPU
from coldaisle.core.tables.locations import LOCATION_COLUMNS

from ..view import View
from . import Story

# A GPU's counts are from this many days, and its comparison from the last that many of them on
# which it worked.
_DAYS, _BUSY_DAYS = 28, 3
_COMPARED = ("power_w", "temperature_c", "siblings_c", "mhz", "siblings_mhz", "peers_mhz")


def gpu_story(view: View, wanted: pl.Expr) -> Story:
    """Return the facts about the GPUs of the `wanted` nodes, their troubles and their places."""
    lake = view.lake
    cards = lake.read(COMPONENTS).filter(wanted, IS_GPU).sort("last_seen", "since")
    present, cards = named_cards(cards), cards.with_columns(GPU_NAME)
    troubles = troubles_of(view, wanted & IS_GPU)
    # A GPU's record follows its UUID, wherever it has been in its node.
    is_own = (pl.col("uuid") == pl.col("own")).fill_null(pl.col("gpu") == pl.col("place"))
    own = present.select("node", own="uuid", place="gpu").join(troubles, "node").filter(is_own)
    own = own.with_columns(gpu="place").sort("start_time", "check")
    day, first = pl.col("day"), pl.col("first_seen")
    spans = present.select("first_seen", "last_seen", gpu=GPU_NAME, name="gpu")
    days = daily_work(view, view.days_back(_DAYS), wanted).join(spans, "gpu")
    # The day of a swap has readings of both cards, and belongs to the old one.
    days = days.filter(day.is_between(first, "last_seen")).filter(
        first == first.min().over("gpu", "day")
    )
    days = days.with_columns(gpu="name").sort("day")
    lost = lake.scan(JOB_LOSSES, view.days_back(_DAYS)).filter(wanted, IS_GPU).collect()
    place = (pl.format(f"{name} {{}}", name) for name in LOCATION_COLUMNS)
    facts = present.join(lake.read(NODES), "node", "left", maintain_order="left").select(
        *("gpu", "node", "uuid", "model", "first_seen", "last_seen"),
        number=GPU_NAME.str.extract("([^:]*)$"),
        place=pl.concat_str(place, separator=", ", ignore_nulls=True).replace("", None),
        cluster=pl.lit(view.settings.name),
    )
    statuses = lake.read(NODE_STATUS).select("node", "status", "as_of", "summary", "action")
    facts = facts.join(statuses, "node", "left", maintain_order="left")
    heat = _heat(present, lake.read(NODE_SHIFTS), lake.read(HOTSPOTS))
    for more in (_record(own), heat, _counts(days), _comparison(days, own)):
        facts = facts.join(more, "gpu", "left", maintain_order="left")
    facts = with_local_times(facts, view.settings.timezone, "record")
    return {
        "facts": facts.with_columns(no_trouble=pl.col("onset").is_null()),
        "troubles": own.select("gpu", "what", "start_time", "last_time", "hours", "ending"),
        "cards": cards.filter(pl.len().over("gpu") > 1)["gpu", "uuid", "first_seen", "last_seen"],
        "jobs": lost.drop_nulls("job_id")
        .group_by(GPU_NAME, "job_id")
        .agg(
            pl.max("day"),
            weighted_mean(pl.col("chance"), pl.col("slow_h")),
            sum_or_null(pl.col("gpu_hours")),
        )
        .sort("gpu", "day", "job_id"),
    }


def named_cards(components: pl.DataFrame) -> pl.DataFrame:
    """Return each card's newest row. `gpu` is its place, or its UUID if another card has that."""
    cards = (
        components.filter(IS_GPU)
        .sort("last_seen", "since")
        .filter(pl.coalesce("uuid", GPU_NAME).is_last_distinct())
    )
    name = pl.when(GPU_NAME.is_last_distinct()).then(GPU_NAME).otherwise("uuid")
    return cards.with_columns(gpu=name).drop_nulls("gpu").sort("gpu")


def troubles_of(view: View, wanted: pl.Expr) -> pl.DataFrame:
    """Return the `wanted` rows of `health_episodes`, with `what` each was and its `ending`."""
    # A failure with a code is told by that code.
    has_code = of_check("is_event").any().over("node", "component", "start_time")
    rows = (
        view.lake.read(HEALTH_EPISODES).filter(wanted).filter(~(of_check("is_absence") & has_code))
    )
    sentences = (
        f"{sentence_of(CHECKS[check], [part], figure)}."
        for check, part, figure in rows["check", "component", "figure"].iter_rows()
    )
    ending = (
        pl.when("is_repaired")
        .then(pl.lit("repaired or swapped"))
        .when("is_over")
        .then(pl.lit("ended"))
        .otherwise(pl.lit("not seen to end"))
    )
    return rows.with_columns(GPU_NAME, what=pl.Series(sentences, dtype=pl.String), ending=ending)


def daily_work(view: View, days: Sequence[date], wanted: pl.Expr) -> pl.DataFrame:
    """Return the rows of `health_days` of the `wanted` nodes' GPUs, beside their siblings'."""
    busy_h, mhz = pl.col("busy_h"), pl.col("mhz")
    hours, turns = busy_h * mhz.is_not_null(), (busy_h * mhz).fill_null(0)
    siblings = [total.sum().over("node", "day") - total for total in (turns, hours)]
    return (
        view.lake.scan(HEALTH_DAYS, days)
        .filter(wanted, IS_GPU)
        .with_columns(
            GPU_NAME,
            pl.when(pl.col("xid") > 0).then("xid"),
            siblings_mhz=pl.when(siblings[1] > 1e-6).then(siblings[0] / siblings[1]),
            peers_mhz=mhz / pl.col("speed"),
        )
        .drop("node", "component", "idle_h", "speed", "limit_speed")
        .collect()
    )


def _record(troubles: pl.DataFrame) -> pl.DataFrame:
    """Return when each GPU's trouble began, how often it has failed, and a line for each time."""
    is_fault = pl.col("kind") == "fault"
    start, last = (
        pl.col(name).dt.to_string("%F %H:%M UTC") for name in ("start_time", "last_time")
    )
    when = pl.when(is_fault).then(start).otherwise(pl.format("{} to {}", start, last))
    line = pl.format("{}: {}", when, "what")
    return troubles.group_by("gpu").agg(
        onset=pl.min("start_time"),
        failures=pl.col("earlier").filter(is_fault).max() + 1,
        last_failure=pl.col("start_time")
        .filter(is_fault, pl.col("earlier") == pl.col("earlier").filter(is_fault).max())
        .min(),
        record=line.str.join("\n"),
    )


def _heat(cards: pl.DataFrame, shifts: pl.DataFrame, hotspots: pl.DataFrame) -> pl.DataFrame:
    """Return sentences on how each card's temperature has changed, and on its being a hotspot."""
    cards = cards.select("gpu", "node", "first_seen", "last_seen", signal="component")
    own = cards.join(shifts.filter(scope="node"), ["node", "signal"]).sort("day")
    own = own.filter(pl.col("day").is_between("first_seen", "last_seen", "right"))
    changes = own.select(
        "gpu", heat=pl.Series(map(shift_sentence, own.to_dicts()), dtype=pl.String)
    )
    # Only a card that is still in its place is named NODE:N, and can be a hotspot now.
    hot = cards.filter(pl.col("gpu").str.contains(":")).join(
        hotspots.select("node", signal="components", heat="evidence").explode("signal"),
        ["node", "signal"],
    )
    rows = pl.concat([changes, hot.select("gpu", "heat")])
    return rows.group_by("gpu").agg(pl.col("heat").str.join(" "))


def _counts(days: pl.DataFrame) -> pl.DataFrame:
    """Return each GPU's newest counts, its memory's peak, and the codes that were no fault."""
    code = pl.col("xid").cast(pl.Int64)
    others = code.filter(~code.is_in(list(HARDWARE_XIDS))).unique().sort().cast(pl.String)
    return days.group_by("gpu").agg(
        pl.col("ecc_errors", "remapped_rows", "corrected_rows").drop_nulls().last(),
        pl.max("memory_c"),
        remap_failed=pl.col("remap_failed")
        .drop_nulls()
        .last()
        .replace_strict({0: "no", 1: "yes"}, default=None),
        other_codes=others.str.join(", ").replace("", None),
    )


def _comparison(days: pl.DataFrame, troubles: pl.DataFrame) -> pl.DataFrame:
    """Return each GPU's means beside its siblings', over the last days on which it worked.

    For a slow GPU, those are the whole days since that began, if there are any.
    """
    slow = troubles.filter(kind="slow").group_by("gpu").agg(began=pl.max("start_time").dt.date())
    since = (pl.col("day") - pl.col("began")).dt.total_days().sign().fill_null(0)
    return (
        days.filter(pl.col("busy_h") > 0)
        .join(slow, "gpu", "left", maintain_order="left")
        .filter(since == since.max().over("gpu"))
        .group_by("gpu")
        .tail(_BUSY_DAYS)
        .group_by("gpu")
        .agg(
            weighted_mean(pl.col(_COMPARED), pl.col("busy_h")),
            pl.sum("busy_h"),
            busy_from=pl.min("day"),
            busy_until=pl.max("day"),
        )
    )
