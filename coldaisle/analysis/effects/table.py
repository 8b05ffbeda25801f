"""The table `change_effects`, one day of changes at a time."""

from datetime import date, timedelta

import polars as pl

from coldaisle.core.days import DAY
from coldaisle.core.tables import CHANGE_EFFECTS, JOBS, NODE_STEPS
from coldaisle.lake.access import Tables

from .readings import SENSORS, binned, reading_effects
from .run_times import run_time_effect

# A change is judged by up to this long on each side.
WINDOW = timedelta(days=7)
# The work itself, with its reboots, is left out for this long on each side.
_SETTLING = timedelta(hours=1)
_HOURS_PER_YEAR = 8766


def days_around(day: date) -> list[date]:
    """List the days that the changes of one day are judged by."""
    return [day + timedelta(days=n) for n in range(-WINDOW.days, WINDOW.days + 1)]


def change_effects(
    tables: Tables, day: date, events: pl.DataFrame, peers: pl.DataFrame, price: float | None
) -> pl.DataFrame:
    """Return one day of `change_effects`.

    `events` has the `node_changes` around that day, and the repairs, whose `text` is null.
    """
    days = sorted(set(days_around(day)) & set(tables.days(NODE_STEPS)))
    jobs = tables.read(JOBS, days_around(day))
    rows: list[dict[str, object]] = []
    for (text,), changed in events.filter(day == DAY).drop_nulls("text").group_by("text"):
        sides = _sides(changed, events, peers)
        columns = ("node", "time", "step_s", "cpu_pct", "gpu_pct", *SENSORS)
        steps = [NODE_STEPS.empty().lazy(), *(tables.scan(NODE_STEPS, [one]) for one in days)]
        bins = pl.concat(binned(one.select(columns), sides).collect() for one in steps)
        facts = {"time": changed["time"].min(), "text": text, "nodes": sorted(set(changed["node"]))}
        rows += (
            facts | one for one in (*reading_effects(bins, sides), *run_time_effect(jobs, sides))
        )
    difference, half = pl.col("difference"), pl.col("half")
    low, high = pl.col("difference_low"), pl.col("difference_high")
    watts = pl.when((low > 0) | (high < 0), measure="power_w").then(
        difference * pl.col("nodes").list.len()
    )
    kwh = watts * _HOURS_PER_YEAR / 1000
    return CHANGE_EFFECTS.conform(
        pl.DataFrame(rows, CHANGE_EFFECTS.schema | {"half": pl.Float64})
        .fill_nan(None)
        .with_columns(low.fill_null(difference - half), high.fill_null(difference + half))
        .with_columns(
            day=day,
            after=pl.col("before") + difference,
            kwh_per_year=kwh,
            cost_per_year=kwh * pl.lit(price, pl.Float64),
        )
        .with_columns(pl.col(pl.Float64).round(3))
        .with_columns(is_clear=((low > 0) | (high < 0)).fill_null(False))
    )


def _sides(changed: pl.DataFrame, events: pl.DataFrame, peers: pl.DataFrame) -> pl.DataFrame:
    """Return the changed nodes and their peers, each with its time before and after the change.

    Those are from `first` to `before`, and from `after` to `last`. They stop at a node's other
    changes and repairs, and a peer that had one during this change is left out.
    """
    time, before, after = pl.col("time"), pl.col("before"), pl.col("after")
    nodes = peers.select(
        "node", "peers", is_changed=pl.col("node").is_in(changed["node"].implode())
    )
    nodes = nodes.filter(pl.col("is_changed").any().over("peers")).join(
        changed.select(before=time.min() - _SETTLING, after=time.max() + _SETTLING), how="cross"
    )
    return (
        nodes.join(events.select("node", "time"), "node", "left")
        .group_by(nodes.columns)
        .agg(
            first=pl.max_horizontal(
                time.filter(time < before).max() + _SETTLING, before.first() - WINDOW
            ),
            last=pl.min_horizontal(
                time.filter(time > after).min() - _SETTLING, after.first() + WINDOW
            ),
            is_touched=time.is_between(before, after).any(),
        )
        .filter(pl.col("is_changed") | ~pl.col("is_touched"))
    )
