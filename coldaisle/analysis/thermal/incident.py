"""An incident: when a room's event began and ended, and which nodes, racks and jobs it hit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from typing import Literal, NamedTuple

import polars as pl

from coldaisle.core.days import day_batches, days_between
from coldaisle.core.tables import JOBS, NODE_DAYS, NODE_STEPS, ROOM_EVENTS
from coldaisle.core.tables.aggregates import sum_or_null
from coldaisle.lake.access import Tables

from ..workload.job_readings import job_runs, job_steps
from .absences import is_off
from .limits import limits_to_join
from .rooms import RAISED_SHARE, SHARED_MARGIN_SHARE
from .spells import spells

# The onset and the end are looked for this far outside the period that was asked for.
SEARCH_MARGIN = timedelta(days=3)
# This many days with readings show what is usual for a node.
_USUAL_DAYS = 7
# It takes this many earlier days to show that a CPU usually stays below its limit.
_MIN_COOL_DAYS = 3
# An event needs at least this many nodes at once, or all nodes if the cluster has fewer.
_MIN_NODES = 3
# It also needs this share of the nodes, because in a large room a few are always unusual.
_MIN_SHARE = {"inlet": 0.01, "cpu": 0.1}
# An event lasts for as long as this share of the nodes that it hit are still hit.
_HIT_SHARE = 0.1
# It also lasts while this share of them are raised, which a few are on any day.
_RAISED_SHARE = 1 / 3
# A pause of at most this long does not end an event.
_MAX_PAUSE = timedelta(hours=1)
# The onset is at most this long before the inlets pass their usual daily high.
_MAX_CLIMB = timedelta(minutes=30)
# Days are read together up to this many steps.
_STEPS_AT_ONCE = 2**19
_THROTTLED = (
    pl.max_horizontal("cpu_throttled_pct", "gpu_throttled_pct") * pl.col("step_s") / 360_000
).alias("throttled_h")
_FAILED_STATES = ("FAILED", "NODE_FAIL", "BOOT_FAIL")

Sensor = Literal["inlet", "cpu"]


class Event(NamedTuple):
    """An event, and the sensor in which it showed.

    `began_earlier` and `goes_on` say that the readings which were searched begin or end inside it.
    """

    onset: datetime
    end: datetime
    sensor: Sensor
    began_earlier: bool = False
    goes_on: bool = False


@dataclass(frozen=True)
class Readings:
    """The nodes' steps beside what is usual for each node. `limits` is `node_limits`."""

    tables: Tables
    usual: pl.DataFrame
    margin_c: float

    @classmethod
    def before(
        cls, time: datetime, tables: Tables, limits: pl.DataFrame, margin_c: float
    ) -> "Readings":
        """Take as usual the seven days before `time`, or the first seven if there are fewer.

        A node's usual inlet is the median of its daily highs. One day alone may be that of the
        event, so then its mean is taken.
        """
        high = pl.col("inlet_max_c")
        over_h = pl.col("cpu_over_h").filter(pl.col("day") < time.date())
        usual = (
            tables.scan(NODE_DAYS, _usual_days(tables, time))
            .group_by("node")
            .agg(
                pl.max("peers"),
                usual_c=pl.when(high.count() > 1)
                .then(high.quantile(0.5, "lower"))
                .otherwise(pl.mean("inlet_c")),
                has_power=pl.count("power_w") > 0,
                usually_cool=(over_h.max() == 0) & (over_h.count() >= _MIN_COOL_DAYS),
            )
            .collect()
        )
        return cls(tables, limits_to_join(limits).join(usual, "node", "left"), margin_c)

    def by_day(self, start: datetime, end: datetime) -> Iterator[pl.LazyFrame]:
        """Yield the steps that overlap a span, a few days at a time so as to limit memory use.

        `inlet_hit` says that the inlet is warm, and `cpu_hit` that the CPU is at a limit which it
        does not usually reach. `inlet_raised` and `cpu_raised` are the weaker signs of the same.
        """
        rise, at_limit = pl.col("rise_c"), pl.col("cpu_c") >= pl.col("cpu_limit_c")
        off = is_off(pl.col("has_power"), ["cpu_c", "gpu_c"], ["peers", "time"])
        stored = set(self.tables.days(NODE_STEPS))
        wanted = (day for day in days_between(start, end) if day in stored)
        sizes = {day: self.tables.count(NODE_STEPS, [day]) for day in wanted}
        for days in list(day_batches(sizes, _STEPS_AT_ONCE)) or [[]]:
            yield (
                self.tables.scan(NODE_STEPS, days)
                .select(
                    "node", "time", "step_s", "inlet_c", "cpu_c", "gpu_c", "power_w", _THROTTLED
                )
                .with_columns(end=pl.col("time") + pl.duration(seconds="step_s"))
                .filter(pl.col("end") > start, pl.col("time") < end)
                .join(self.usual.lazy(), "node", "left")
                .with_columns(pl.when(~off).then("inlet_c"))
                .with_columns(rise_c=pl.col("inlet_c") - pl.col("usual_c"), at_limit=at_limit)
                .with_columns(
                    inlet_hit=rise >= SHARED_MARGIN_SHARE * self.margin_c,
                    inlet_raised=rise > RAISED_SHARE * SHARED_MARGIN_SHARE * self.margin_c,
                    cpu_hit=at_limit & pl.col("usually_cool"),
                    cpu_raised=at_limit,
                )
            )

    def count(self, start: datetime, end: datetime, **flags: pl.Expr) -> pl.DataFrame:
        """Return each step's `time`, `end` and number of `nodes`, and how many have each flag."""
        sums = {name: flag.sum() for name, flag in flags.items()}
        counts = (
            steps.group_by("time").agg(pl.first("end"), nodes=pl.len(), **sums)
            for steps in self.by_day(start, end)
        )
        return pl.concat(day.collect() for day in counts).sort("time")


def find_event(
    tables: Tables, start: datetime, end: datetime, limits: pl.DataFrame, margin_c: float
) -> tuple[Event | None, Readings]:
    """Return the largest event that overlaps a period, or None, and the readings to judge it by.

    The event may begin before the period and end after it. A room event counts first, then warm
    inlets in part of a room, and then CPUs at their limit.
    """
    room = _largest_room_event(tables.read(ROOM_EVENTS), start, end)
    readings = Readings.before(
        room["start_time"][0] if len(room) else start, tables, limits, margin_c
    )
    if len(room):
        seed = Event(room["start_time"][0], room["end_time"][0], "inlet")
        return (_with_edges(seed, readings) if room["kind"][0] == "sudden_rise" else seed), readings
    sensors: tuple[Sensor, ...] = ("inlet", "cpu")
    for sensor in sensors:
        counts = readings.count(start, end, hit=pl.col(f"{sensor}_hit"))
        nodes, hit = pl.max("nodes"), pl.col("hit")
        least = pl.max_horizontal(
            nodes.clip(0, _MIN_NODES), _MIN_SHARE[sensor] * nodes, _HIT_SHARE * hit.max()
        )
        if len(runs := _runs(counts.filter(hit >= least))):
            first, last, _ = runs.sort("hit", "time").row(-1)
            # The first guess at the onset picks better days of reference than the period did.
            onset = _with_edges(Event(first, last, sensor), readings).onset
            readings = Readings.before(onset, tables, limits, margin_c)
            return _with_edges(Event(first, last, sensor), readings), readings
    return None, readings


def days_read(tables: Tables, start: datetime, end: datetime) -> list[date]:
    """Return the days whose readings decide what is found about a room event."""
    return _usual_days(tables, start) + days_between(start - SEARCH_MARGIN, end + SEARCH_MARGIN)


def _usual_days(tables: Tables, time: datetime) -> list[date]:
    days = tables.days(NODE_DAYS)
    earlier = sum(day < time.date() for day in days)
    return days[: max(earlier, _USUAL_DAYS)][-_USUAL_DAYS:]


def _largest_room_event(events: pl.DataFrame, start: datetime, end: datetime) -> pl.DataFrame:
    """Return at most one of the room events in a period. A warm spell must lie mostly inside it."""
    began, ended = pl.col("start_time"), pl.col("end_time")
    overlap = pl.min_horizontal(ended, end) - pl.max_horizontal(began, start)
    size = (pl.col("peak_c") - pl.col("usual_c")) * overlap.dt.total_seconds()
    counts = (pl.col("kind") == "sudden_rise") | (2 * overlap >= ended - began)
    return events.filter(overlap > timedelta(), counts).sort(size, began, "room").tail(1)


def _runs(counts: pl.DataFrame) -> pl.DataFrame:
    """Join the rows of `Readings.count` that follow each other. Return time, end and hit."""
    return spells(counts, _MAX_PAUSE, hit=pl.sum("hit"))


def _with_edges(seed: Event, readings: Readings) -> Event:
    """Extend an event both ways, while a tenth of its nodes are hit or a third are raised."""
    nodes = affected_nodes(readings, seed).filter(f"{seed.sensor}_hit")["node"]
    its_own = pl.col("node").is_in(nodes.implode())
    hit, raised = (pl.col(f"{seed.sensor}_{sign}") & its_own for sign in ("hit", "raised"))
    counts = readings.count(
        seed.onset - SEARCH_MARGIN, seed.end + SEARCH_MARGIN, hit=hit, raised=raised
    )
    several = min(max(len(nodes), 1), 2)
    lasts = (pl.col("hit") >= max(_HIT_SHARE * len(nodes), several)) | (
        pl.col("raised") >= max(_RAISED_SHARE * len(nodes), several)
    )
    runs = _runs(counts.filter(lasts)).filter(pl.col("end") > seed.onset, pl.col("time") < seed.end)
    onset, end = (runs["time"][0], runs["end"][-1]) if len(runs) else seed[:2]
    began_earlier, goes_on = onset <= counts["time"][0], end >= counts["end"][-1]
    if seed.sensor == "inlet":
        onset = _start_of_climb(onset, readings, nodes)
    return Event(onset, end, seed.sensor, began_earlier, goes_on)


def _start_of_climb(time: datetime, readings: Readings, nodes: pl.Series) -> datetime:
    """Return when a third of the nodes left the level that they had shortly before `time`.

    In a cool hour, the inlets climb for a while before they pass their usual daily high.
    """
    earliest, among = time - _MAX_CLIMB, pl.col("node").is_in(nodes.implode())
    steps = pl.concat(readings.by_day(earliest - 2 * _MAX_CLIMB, earliest)).filter(among)
    levels = steps.group_by("node").agg(usual_c=pl.median("inlet_c")).collect()
    lately = replace(readings, usual=readings.usual.drop("usual_c").join(levels, "node"))
    counts = lately.count(earliest, time, raised=pl.col("inlet_raised"))
    still_level = counts.filter(pl.col("raised") < _RAISED_SHARE * len(nodes))["end"]
    return min(time, still_level[-1]) if len(still_level) else min([time, *counts["time"]])


def affected_nodes(readings: Readings, event: Event) -> pl.DataFrame:
    """Return the nodes whose inlet was warm, or whose CPU unusually reached its limit, in an event.

    `hit_at` is the first step in which that was so. Nodes whose inlet rose most come first.
    """
    hit = pl.col("inlet_hit") | pl.col("cpu_hit")
    peaks = pl.max("rise_c", "inlet_c", "cpu_c")
    days = (
        steps.group_by("node").agg(
            peaks,
            pl.any("inlet_hit", "cpu_hit"),
            over_h=sum_or_null(pl.col("at_limit") * pl.col("step_s")) / 3600,
            hit_at=pl.col("time").filter(hit).min(),
        )
        for steps in readings.by_day(event.onset, event.end)
    )
    return (
        pl.concat(day.collect() for day in days)
        .group_by("node")
        .agg(peaks, pl.any("inlet_hit", "cpu_hit"), sum_or_null(pl.col("over_h")), pl.min("hit_at"))
        .filter(hit)
        .rename({"inlet_c": "inlet_max_c", "cpu_c": "cpu_max_c"})
        .sort(-pl.col("rise_c"), -pl.col("cpu_max_c"), "node", nulls_last=True)
    )


def affected_racks(affected: pl.DataFrame, nodes: pl.DataFrame) -> pl.DataFrame:
    """Sum up `affected_nodes` by rack, beside the number of `nodes` in each rack."""
    return (
        nodes.drop_nulls("rack")
        .join(affected, "node", "left")
        .group_by("rack")
        .agg(
            pl.min("hit_at"),
            pl.max("rise_c", "inlet_max_c", "cpu_max_c"),
            affected=pl.count("hit_at"),
            nodes=pl.len(),
        )
        .filter(pl.col("affected") > 0)
        .sort(-pl.col("rise_c"), "rack", nulls_last=True)
    )


def affected_jobs(readings: Readings, event: Event, affected: pl.DataFrame) -> pl.DataFrame:
    """Return the jobs that ran on an affected node during an event. Those that failed come first.

    Then come those that heat throttled most, by `throttled_h` in node-hours. A job's figures are
    those of its own nodes, in the steps of the event that began while it ran.
    """
    started = readings.tables.days_with_jobs(event.onset.date(), event.end.date())
    runs = (
        job_runs(readings.tables.scan(JOBS, started))
        .filter(pl.col("start_time") < event.end, pl.col("until") > event.onset)
        .with_columns(
            affected_nodes=pl.col("nodes").list.filter(
                pl.element().is_in(affected["node"].implode())
            )
        )
        .filter(pl.col("affected_nodes").list.len() > 0)
        .collect()
    )
    peak = pl.max("cpu_c", "inlet_c"), sum_or_null(pl.col("throttled_h"))
    days = (
        job_steps(steps.select("node", "time", "cpu_c", "inlet_c", "throttled_h").collect(), runs)
        for steps in readings.by_day(event.onset, event.end)
    )
    peaks = pl.concat(day.group_by(JOBS.key).agg(peak) for day in days).group_by(JOBS.key).agg(peak)
    failed = (pl.col("end_time") <= event.end) & pl.col("state").is_in(_FAILED_STATES)
    return (
        runs.join(peaks, JOBS.key, "left")
        .select(
            *JOBS.key,
            *("job_name", "user_name", "state", "start_time", "end_time"),
            *("nodes", "affected_nodes"),
            cpu_max_c="cpu_c",
            inlet_max_c="inlet_c",
            failed=failed.fill_null(False),
            throttled_h="throttled_h",
        )
        .sort(
            ~pl.col("failed"),
            -pl.col("throttled_h").round(6),
            -pl.col("cpu_max_c"),
            *JOBS.key,
            nulls_last=True,
        )
    )
