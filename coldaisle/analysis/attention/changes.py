"""The table `changes`: what differs from the day before, on each day of data.

A change is dated to the first day whose data showed it clearly enough, which may be a day or two
after it began. That is the morning on which it is news.
"""

from collections.abc import Iterator
from datetime import date

import polars as pl

from coldaisle.core.days import days_between
from coldaisle.core.tables import CHANGES, SENSORS_WITH_LIMITS
from coldaisle.core.tables.rules import select_declared

from ..health.checks import CHECKS
from ..health.wording import sentence_of
from ..thermal.absences import absences
from ..thermal.limits import limits_to_join
from .evidence import IS_THROTTLING, Inputs, days_over_limits
from .loops import loop_tickets
from .status import Status
from .wording import CAUSE_LABEL, room_event_sentence, shift_sentence

Change = tuple[date, str | None, str, str]


def changes(inputs: Inputs, statuses: list[Status]) -> pl.DataFrame:
    """Return `changes`."""
    rows = [
        *_shifts(inputs),
        *_throttling(inputs),
        *_absences(inputs),
        *_troubles(inputs),
        *_states(inputs),
        *_causes(inputs),
        *_rooms(inputs),
        *(
            (one["since"], None, "room", f"{one['title']}.")
            for one in loop_tickets(inputs.loop_troubles, {})
        ),
        *_expired_notes(inputs, statuses),
    ]
    found = pl.DataFrame(rows, CHANGES.schema, orient="row")
    return pl.concat([found, _problems_begun_and_ended(inputs)]).unique()


def _shifts(inputs: Inputs) -> Iterator[Change]:
    for shift in inputs.node_shifts.iter_rows(named=True):
        change = "worse" if shift["after_c"] > shift["before_c"] else "better"
        yield shift["seen_on"], shift["node"], change, shift_sentence(shift)


def _throttling(inputs: Inputs) -> Iterator[Change]:
    """Yield the days on which heat slowed a node that it had not slowed in the look-back before."""
    observed = pl.coalesce("cpu_throttled_h", "gpu_throttled_h").is_not_null()
    slowed = IS_THROTTLING.fill_null(False)
    before = slowed.cast(pl.Int8).shift().rolling_max(len(inputs.span), min_samples=1).over("node")
    days = inputs.days.filter(observed).sort("node", "day")
    for day, node in days.filter(slowed, before == 0)["day", "node"].iter_rows():
        yield day, node, "worse", "Heat began to throttle it."


def _troubles(inputs: Inputs) -> Iterator[Change]:
    """Yield each failure of a node's GPUs, and the first time that a part was slow."""
    first_days = inputs.days.group_by("node").agg(first_day=pl.min("day"))
    day, is_fault = pl.col("start_time").dt.date(), pl.col("kind") == "fault"
    order = pl.col("check").cast(pl.Enum(list(CHECKS))).to_physical()
    news = (
        inputs.health_episodes.join(first_days, "node")
        .with_columns(day=day)
        .filter(is_fault | ((pl.col("earlier") == 0) & (day > pl.col("first_day"))))
        .filter(order == order.min().over("node", "component", "kind", "day"))
        .group_by("day", "node", "check", code=pl.col("figure") * is_fault)
        .agg(pl.col("component").unique().sort(), pl.max("figure"))
    )
    for began, node, check, _, parts, figure in news.iter_rows():
        yield began, node, "new", f"{sentence_of(CHECKS[check], parts, figure)}."


def _states(inputs: Inputs) -> Iterator[Change]:
    """Yield the days on which the scheduler took a node out of service, or put it back."""
    start, end = pl.col("start_time"), pl.col("end_time")
    states = inputs.node_states.sort("node", "start_time").with_columns(
        goes_out=start.ne_missing(end.shift().over("node")),
        comes_back=end.is_not_null() & end.ne_missing(start.shift(-1).over("node")),
    )
    for row in states.iter_rows(named=True):
        if row["goes_out"]:
            reason = f', with the reason "{row["reason"]}"' if row["reason"] else ""
            sentence = f"The scheduler marked it as {row['state']}{reason}."
            yield row["start_time"].date(), row["node"], "down", sentence
        if row["comes_back"]:
            yield row["end_time"].date(), row["node"], "back", "The scheduler gives it jobs again."


def _absences(inputs: Inputs) -> Iterator[Change]:
    retired = inputs.nodes.select("node", retired_on=pl.col("in_service_until").dt.date())
    periods = absences(inputs.days).join(retired, "node", "left")
    periods = periods.filter((pl.col("since") < pl.col("retired_on")).fill_null(True))
    # A node that is down is not silent too.
    since, ended = pl.col("since"), pl.col("end_time").dt.date()
    while_down = periods.join(inputs.node_states, "node").filter(
        since >= pl.col("start_time").dt.date(), (since <= ended).fill_null(True)
    )
    periods = periods.join(while_down, ["node", "since"], "anti")
    # A node that goes straight from one kind of absence to the other is not back.
    still_absent = set(periods["node", "since"].rows())
    for row in periods.iter_rows(named=True):
        if row["state"] == "off":
            gone = "It reports no power, or almost none, so it is probably switched off."
            back = "It reports power again."
        else:
            gone = f"It has sent no readings since {row['last_reading_at']:%F %H:%M} UTC."
            back = "It sends readings again."
        yield row["since"], row["node"], "gone_silent", gone
        if row["back_on"] and (row["node"], row["back_on"]) not in still_absent:
            yield row["back_on"], row["node"], "back", back


def _causes(inputs: Inputs) -> Iterator[Change]:
    rows = inputs.hotspots.drop_nulls("cause_changed_on").with_columns(CAUSE_LABEL)
    rows = rows.with_columns(now="label", cause="previous_cause", extent=pl.lit(None, pl.String))
    for day, node, now, before in rows.select(
        "cause_changed_on", "node", "now", CAUSE_LABEL
    ).rows():
        yield day, node, "cause_changed", f"Likely cause now: {now}. Before: {before}."


def _rooms(inputs: Inputs) -> Iterator[Change]:
    for event in inputs.room_events.iter_rows(named=True):
        room = f"Room {event['room']}: " if event["room"] else ""
        first_day = days_between(event["start_time"], event["end_time"])[0]
        yield first_day, None, "room", room + room_event_sentence(event)


def _expired_notes(inputs: Inputs, statuses: list[Status]) -> Iterator[Change]:
    """Yield the end of the last acknowledgement of each node that is back on the list."""
    since = {status.node["node"]: status.problem.since for status in statuses}
    ends = inputs.notes.filter(kind="ack").group_by("node").agg(pl.max("until").dt.date())
    for node, day in ends.iter_rows():
        if node in since and since[node] <= day <= inputs.span[-1]:
            yield day, node, "ack_expired", "Its acknowledgement has expired."


def _problems_begun_and_ended(inputs: Inputs) -> pl.DataFrame:
    """Return the days on which a node began or ceased to be a hotspot, or to be over a limit.

    The change is `new` or `resolved` only if the node has no other such problem. A problem that a
    node had from its first days of data is no change.
    """
    episodes = inputs.hotspot_episodes.with_columns(CAUSE_LABEL)
    first_days = inputs.days.group_by("node").agg(first_day=pl.min("day"))
    began = episodes.select(
        "node",
        day="seen_on",
        step=1,
        detail=pl.format("It has been a hotspot since {}. Likely cause: {}.", "since", "label"),
        news="is_dated",
    )
    ended = episodes.drop_nulls("resolved_on").select(
        "node",
        day="resolution_seen_on",
        step=-1,
        detail=pl.format("It has not been a hotspot since {}.", "resolved_on"),
        news=True,
    )
    over, day = pl.col("over"), pl.col("day")
    worst = pl.max_horizontal(f"{part}_over_h" for part in SENSORS_WITH_LIMITS)
    reached = pl.coalesce(
        pl.when(pl.col(f"{part}_over_h") == worst).then(
            pl.format(
                f"Its {name} reached its limit of {{}} °C.",
                pl.col(f"{part}_limit_c").round(1).cast(pl.String).str.strip_suffix(".0"),
            )
        )
        for part, name in SENSORS_WITH_LIMITS.items()
    )
    last_over = pl.when(worst > 0).then(day).forward_fill().over("node")
    under = pl.format("It last reached a limit on {}.", "last_over")
    crossings = (
        days_over_limits(inputs, list(SENSORS_WITH_LIMITS))
        .with_columns(last_over=last_over)
        .filter(over != over.shift(fill_value=False).over("node"))
        .join(first_days, "node")
        .join(limits_to_join(inputs.node_limits), "node")
        .select(
            "node",
            "day",
            step=pl.when(over).then(1).otherwise(-1),
            detail=pl.when(over).then(reached).otherwise(under),
            # Until a whole look-back has been seen, the node may just not have been busy before.
            news=~over | ((day - pl.col("first_day")).dt.total_days() >= len(inputs.span)),
        )
    )
    step, problems = pl.col("step"), pl.col("problems")
    change = (
        pl.when(step > 0)
        .then(pl.when(pl.col("before") == 0).then(pl.lit("new")).otherwise(pl.lit("worse")))
        .otherwise(pl.when(problems == 0).then(pl.lit("resolved")).otherwise(pl.lit("better")))
    )
    return select_declared(
        CHANGES,
        pl.concat([began, ended, crossings])
        .sort("node", "day")
        .with_columns(problems=step.cum_sum().over("node"))
        .with_columns(problems.last().over("node", "day"))
        .with_columns(before=problems - step.sum().over("node", "day"))
        .filter("news")
        .with_columns(change=change),
    )
