"""Hotspots: nodes with a component that is in the hot band in most of its recent windows.

Each component has a count, which a hot window raises by one and any other window lowers by one.
The count stays between 0 and `LEAD`. The component turns hot when the count reaches `LEAD`, and
stays hot until it is back at 0, so that a node near the edge of the band does not come and go.
"""

from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, time, timedelta

import numpy as np
import polars as pl

from coldaisle.core.tables import HOTSPOT_EPISODES, HOTSPOTS
from coldaisle.core.tables.rules import select_declared

from .arrays import Grid, known_or, mean
from .segments import WINDOW_DAYS

# Hot windows must lead by this many. Until they have, that many will do if it is over half of
# all windows so far. Such an early verdict lasts while the lead is over a quarter of them.
LEAD, _MIN_LEAD = 8, 3
# Heat that shows as soon as load returns after this many idle days is news too.
_MIN_IDLE_DAYS = 3
# A hotspot is `new` or `worsening` for this long after the change.
_RECENT_CHANGE = timedelta(days=7)
# A change of cause is reported only if the earlier cause had held for this many days.
_MIN_EARLIER_CAUSE_DAYS = 3

_DATES = ("since", "seen_on", "last", "last_day", "resolved_on", "resolution_seen_on")
_PERIOD = {
    **dict.fromkeys(("node", "component"), pl.String()),
    **dict.fromkeys(_DATES, pl.Date()),
    **dict.fromkeys(("before_c", "after_c"), pl.Float64()),
    "was_watched": pl.Boolean(),
}
NO_PERIODS = pl.DataFrame(schema=_PERIOD)


def hot_periods(days: Grid, repaired: pl.DataFrame, allowed_c: np.ndarray) -> pl.DataFrame:
    """Return a row for each period in which a component was hot.

    `days` lays out `component_days` by component, node and day. `repaired` has the node and the
    first day after each repair that had an effect, and from which the earlier windows hardly count.
    `allowed_c` is the excess that deliberate changes explain. A period's last mostly hot day is
    `last`. `was_watched` says that enough windows came before it to show that the component had
    not always been hot.
    """
    windows, hot_windows = days["windows"], known_or(days["hot_windows"])
    if allowed_c.any():
        hot_windows[(allowed_c > 1) & (days["excess_c"] - allowed_c < days["threshold_c"])] = 0
    members, hosts = np.nonzero(hot_windows.sum(axis=2) >= _MIN_LEAD)
    windows = windows[members, hosts]
    net, seen = (
        2 * hot_windows[members, hosts] - known_or(windows),
        known_or(windows).cumsum(axis=1),
    )
    is_reset = ~np.isnan(days.beside(repaired.with_columns(reset=1), "reset"))[hosts]
    counts, is_hot = (
        np.zeros((len(hosts), net.shape[1] + 1)),
        np.zeros((len(hosts), net.shape[1] + 2), bool),
    )
    is_sure = np.zeros(len(hosts), bool)
    for day in range(net.shape[1]):
        earlier = np.where(is_reset[:, day], np.minimum(counts[:, day], 1), counts[:, day])
        counts[:, day + 1] = count = np.clip(earlier + net[:, day], 0, LEAD)
        is_sure = (count == LEAD) | (is_sure & (count > 0))
        begins = (count >= _MIN_LEAD) & (count > seen[:, day] / 2)
        is_hot[:, day + 1] = is_sure | begins | (is_hot[:, day] & (count > seen[:, day] / 4))
    excess, weight = (days[name][members, hosts] for name in ("excess_c", "evidence_h"))
    dates, periods = [*days.times, None], []
    rows, edges = np.nonzero(np.diff(is_hot))
    for row, start, end in zip(rows[::2], edges[::2], edges[1::2], strict=True):
        since = np.flatnonzero(counts[row, : start + 1] == 0)[-1]
        last = np.flatnonzero(net[row, :end] > 0)[-1]
        judged = np.flatnonzero(windows[row] > 0)
        is_over = end < net.shape[1]
        resolved = judged[judged > last][0] if is_over else end
        last_day = last if is_over else np.flatnonzero(~np.isnan(windows[row]))[-1]
        sides = judged[judged < since][-WINDOW_DAYS:], judged[judged >= resolved][:WINDOW_DAYS]
        before_c, hot_c, after_c = (
            float(mean(excess[row, part], weight[row, part]))
            for part in (sides[0], slice(since, last + 1), sides[1])
        )
        # An early verdict that more windows did not bear out is withdrawn.
        if is_over and counts[row, start : end + 1].max() < LEAD and after_c > hot_c / 2:
            continue
        earlier, idle_days = (
            seen[row, since] - windows[row, since],
            (windows[row, :since] == 0).sum(),
        )
        periods.append(
            (
                days.nodes[int(hosts[row])],
                days.axes[0][int(members[row])],
                *(dates[day] for day in (since, start, last, last_day, resolved, end)),
                before_c,
                after_c,
                bool(earlier >= 2 * LEAD or (not earlier and idle_days >= _MIN_IDLE_DAYS)),
            )
        )
    return pl.DataFrame(periods, _PERIOD, orient="row").with_columns(
        pl.col(pl.Float64).fill_nan(None).round(4)
    )


def episodes(periods: pl.DataFrame, shifts: pl.DataFrame, first_day: date) -> pl.DataFrame:
    """Merge each node's overlapping hot periods into one row for each episode.

    `shifts` is `node_shifts`. A period is `current` if it has readings from `first_day` on.
    """
    is_open, since = pl.col("resolved_on").is_null(), pl.col("since")
    current = is_open & (pl.col("last_day") >= first_day)
    until = pl.coalesce("resolution_seen_on", "last_day").cum_max().shift().over("node")
    lasts = current | ~current.any()
    merged = (
        periods.sort("node", "since", "component")
        .with_columns(episode=(since > until).fill_null(True).cum_sum().over("node"))
        .group_by("node", "episode")
        .agg(
            pl.first("since", "before_c", "was_watched"),
            pl.min("seen_on"),
            pl.max("last_day"),
            pl.col("last").filter(lasts).max(),
            pl.col("resolved_on", "resolution_seen_on", "after_c")
            .sort_by("last_day", is_open)
            .last(),
            components=pl.col("component").filter(lasts).unique().sort(),
            current=current.any(),
        )
    )
    # A jump dates an episode, whether it began the episode or made it worse.
    rises = (
        merged.join(
            shifts.filter(pl.col("after_c") > pl.col("before_c"), scope="node", shape="jump"),
            "node",
            suffix="_of_jump",
        )
        .filter(pl.col("day").is_between(since - timedelta(days=1), "last"))
        .sort("day", "after_c_of_jump")
        .group_by("node", "episode")
        .agg(
            jumped_on=pl.col("day").filter(pl.col("day") <= pl.col("seen_on")).min(),
            worse_on=pl.col("day").filter(pl.col("day") > since + timedelta(days=1)).last(),
            rise_c=(pl.col("after_c_of_jump") - pl.col("before_c_of_jump")).last(),
        )
    )
    is_dated = pl.col("was_watched") | (
        pl.col("jumped_on").is_not_null() & pl.col("before_c").is_not_null()
    )
    merged = merged.join(rises, ["node", "episode"], "left")
    return merged.with_columns(since=pl.min_horizontal(since, "jumped_on")).with_columns(
        is_dated=is_dated, changed_on=pl.coalesce("worse_on", pl.when(is_dated).then(since))
    )


def hotspot_tables(
    found: pl.DataFrame,
    describe: Callable[[pl.DataFrame], pl.DataFrame],
    present: pl.Series,
    notes: pl.DataFrame,
    span: Sequence[date],
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return `hotspots` and `hotspot_episodes`.

    `found` comes from `episodes`, and `describe` adds the figures and the cause to such rows.
    `present` lists the nodes that are in service and running, and `span` the look-back's days.
    """
    as_of, current, changed = span[-1], pl.col("current"), pl.col("changed_on")
    status = (
        pl.when(~current & pl.col("resolved_on").is_not_null())
        .then(pl.lit("resolved"))
        .when(~current)
        .then(pl.lit("silent"))
        .when("is_dated", pl.col("since") > as_of - _RECENT_CHANGE)
        .then(pl.lit("new"))
        .when(changed > as_of - _RECENT_CHANGE)
        .then(pl.lit("worsening"))
        .otherwise(pl.lit("recurring"))
    )
    found = found.with_columns(current & pl.col("node").is_in(present.implode()))
    # Each current hotspot is also described as it stood on each of the last days.
    first = span[0] - timedelta(days=_MIN_EARLIER_CAUSE_DAYS)
    earlier = (
        found.filter(current)
        .with_columns(
            last=pl.date_ranges(pl.max_horizontal("seen_on", first), "last", closed="left"),
            is_past=True,
        )
        .explode("last")
        .drop_nulls("last")
        .with_columns(pl.when(changed <= pl.col("last")).then(changed))
    )
    described = describe(pl.concat([found.with_columns(is_past=False), earlier]))
    history = described.filter(~pl.col("is_past")).with_columns(
        as_of=as_of,
        status=status,
        before_c=pl.when(changed.is_not_null()).then(
            pl.when(pl.col("worse_on").is_not_null())
            .then(pl.col("excess_c") - pl.col("rise_c"))
            .otherwise("before_c")
        ),
    )
    newest = history.filter(current).sort("since").unique("node", keep="last")
    newest = newest.join(_cause_changes(newest, described.filter(current)), "node", "left")
    return (
        select_declared(HOTSPOTS, _with_acknowledgements(newest, notes, as_of)),
        select_declared(HOTSPOT_EPISODES, history),
    )


def _cause_changes(hotspots: pl.DataFrame, daily: pl.DataFrame) -> pl.DataFrame:
    """Return `previous_cause` and `cause_changed_on` for the hotspots whose cause has changed."""
    runs = (
        daily.filter(pl.col("cause") != "unknown")
        .sort("node", "last")
        .group_by("node", "cause", run=pl.struct("node", "cause").rle_id(), maintain_order=True)
        .agg(cause_changed_on=pl.min("last"), days=pl.len())
    )
    return (
        runs.with_columns(previous_cause=pl.col("cause").shift().over("node"))
        .filter(
            pl.col("days").shift().over("node") >= _MIN_EARLIER_CAUSE_DAYS,
            pl.col("run") == pl.max("run").over("node"),
        )
        .join(hotspots, ["node", "cause"], "semi")
        .select("node", "previous_cause", "cause_changed_on")
    )


def _with_acknowledgements(
    hotspots: pl.DataFrame, notes: pl.DataFrame, as_of: date
) -> pl.DataFrame:
    """Add `acknowledged_until` to each hotspot, or null if no acknowledgement is in force.

    An acknowledgement lasts until it expires, or until the node gets worse.
    """
    in_force = (
        notes.filter(pl.col("until") > datetime.combine(as_of, time.max, UTC), kind="ack")
        .join(hotspots, "node")
        .filter(pl.col("time").dt.date() >= pl.coalesce("changed_on", date.min))
        .group_by("node")
        .agg(acknowledged_until=pl.max("until"))
    )
    return hotspots.join(in_force, "node", "left", validate="1:1")
