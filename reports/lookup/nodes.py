"""The figures in the lookup of a node. node.toml words and arranges them."""

import shlex
from collections.abc import Sequence
from datetime import date

import polars as pl

from coldaisle.analysis.attention import wording
from coldaisle.analysis.facility.racks import RACK
from coldaisle.analysis.thermal.components import LOAD_W
from coldaisle.analysis.thermal.limits import limits_to_join
from coldaisle.core.tables import (
    ATTENTION,
    COMPONENTS,
    GPU_STATUS,
    HOTSPOT_EPISODES,
    HOTSPOTS,
    LIMIT_SOURCES,
    LOST_HOURS,
    NODE_DAYS,
    NODE_RISK,
    NODE_SHIFTS,
    NODE_STATES,
    NODE_STATUS,
    NODE_STEPS,
    NODE_THERMAL,
    NODES,
    NOTES,
    REPAIRS,
    SENSORS_WITH_LIMITS,
    Table,
)
from coldaisle.core.tables.aggregates import sum_or_null
from coldaisle.core.tables.attention import BLAMES_NO_NODE
from coldaisle.core.tables.components import IS_GPU
from coldaisle.core.tables.locations import LOCATION_COLUMNS
from coldaisle.core.tables.signals import listed_words

from ..view import View
from . import Story
from .gpus import named_cards, troubles_of
from .layout import layout
from .racks import rack_names

# The peers' readings are grouped into this many bins between 0 and the 99th percentile of x.
_BINS = 20
# A bin with fewer readings than this is left out.
_MIN_READINGS_PER_BIN = 5
_JOB_COLUMNS = ("job_id", "user_name", "app", "start_time", "elapsed_s", "state")


def node_story(view: View, jobs: pl.DataFrame, wanted: pl.Expr) -> Story:
    """Return the facts and the history of the `wanted` nodes, and which of `jobs` ran on them."""

    def read(table: Table) -> pl.DataFrame:
        return view.with_pseudonyms(view.lake.scan(table).filter(wanted).collect())

    shifts, repairs, risk = read(NODE_SHIFTS), read(REPAIRS), read(NODE_RISK)
    limits, troubles = view.limits.filter(wanted), troubles_of(view, wanted)
    hotspots = read(HOTSPOTS).select(
        *("node", "excess_c", "threshold_c", "changed_on", "before_c"),
        wording.CAUSE_LABEL,
        pl.col("components").map_elements(lambda parts: listed_words(list(parts)), pl.String),
    )
    tickets = (
        view.read(ATTENTION)
        .filter(~BLAMES_NO_NODE)
        .select("rank", "title", node="nodes")
        .explode("node")
        .unique("node", keep="first")
    )
    facts = read(NODES)
    for more in (
        read(NODE_STATUS).drop("harm"),
        read(NODE_THERMAL).select("node", "peers", pl.col("^.*_(heat|excess)_c$")),
        risk.select("node", "full_load_c", "headroom_c", "extra_kwh"),
        limits_to_join(limits),
        hotspots,
        tickets,
        facts.join(rack_names(view), RACK, nulls_equal=True).select("node", rack_name="name"),
    ):
        facts = facts.join(more, "node", "left", validate="1:1", maintain_order="left")
    place = (pl.format(f"{name} {{}}", name) for name in LOCATION_COLUMNS)
    return {
        "facts": facts.with_columns(
            pl.when(pl.col("gpus") > 0).then("gpus"),
            cluster=pl.lit(view.settings.name),
            first_day=pl.lit(min(view.days, default=None), pl.Date),
            place=pl.concat_str(place, separator=", ", ignore_nulls=True).replace("", None),
            quoted_node=pl.Series(map(shlex.quote, facts["node"]), dtype=pl.String),
            no_status=pl.col("status").is_null(),
            needs_action=pl.col("action").is_not_null(),
        ),
        "gpus": _gpus(read(COMPONENTS), troubles).join(
            read(GPU_STATUS)["gpu", "status"], "gpu", "left", maintain_order="left"
        ),
        "troubles": troubles.select("node", "what", "start_time", "last_time", "ending"),
        "states": read(NODE_STATES),
        "lost": view.lake.read(LOST_HOURS)
        .filter(wanted)
        .group_by("node", "cause")
        .agg(
            sum_or_null(pl.col("core_hours", "gpu_hours", "cost")),
            first=pl.min("day"),
            last=pl.max("day"),
        )
        .sort("node", "cause"),
        "limits": _limits(limits, risk, daily=view.daily),
        "episodes": read(HOTSPOT_EPISODES).select(
            "node", "since", "resolved_on", "excess_c", "evidence", wording.CAUSE_LABEL
        ),
        "shifts": shifts.select("node", "day", "limit_day").with_columns(
            change=pl.Series(map(wording.shift_sentence, shifts.to_dicts()), dtype=pl.String)
        ),
        "repairs": repairs.with_columns(pl.col("outcome").replace(wording.REPAIR_OUTCOMES)),
        "notes": read(NOTES).filter(pl.col("kind") != "repair"),
        "marks": repairs.select("node", at="time", label=pl.lit("repair")),
        "jobs": jobs.drop_nulls("start_time")
        .select(*_JOB_COLUMNS, node="nodes")
        .explode("node")
        .drop_nulls("node")
        .filter(wanted),
    }


def _gpus(components: pl.DataFrame, troubles: pl.DataFrame) -> pl.DataFrame:
    """Return the GPUs that each node has or had, and when each last had trouble."""
    card = pl.coalesce("uuid", "gpu").alias("card")
    counts = troubles.filter(IS_GPU).group_by(card).agg(last_trouble=pl.max("last_time"))
    rows = named_cards(components).with_columns(card).join(counts, "card", "left")
    return rows.select("node", "gpu", "model", "uuid", "last_seen", "last_trouble").sort("gpu")


def _limits(limits: pl.DataFrame, risk: pl.DataFrame, *, daily: bool) -> pl.DataFrame:
    """Return a row for each sensor that a node has: its limit, its peak and its time over it."""
    rows = limits.join(risk, "node", maintain_order="left")
    return pl.concat(
        rows.select(
            "node",
            sensor=pl.lit(name),
            limit_c=f"{part}_c",
            source=pl.col(f"{part}_source").replace(LIMIT_SOURCES),
            max_c=f"{part}_max_c",
            over_h=pl.when(not daily).then(f"{part}_over_h"),
            over_days=pl.when(daily).then((pl.col(f"{part}_over_h") / 24).ceil()),
        ).drop_nulls("max_c")
        for part, name in SENSORS_WITH_LIMITS.items()
    )


def daily_readings(view: View, days: Sequence[date], wanted: pl.Expr) -> pl.DataFrame:
    """Return the `wanted` nodes' daily means and excesses, beside the median of their peers'."""
    means = pl.col("power_w", "cpu_c", "inlet_c")
    return (
        view.lake.scan(NODE_DAYS, days)
        .select(
            *("node", "day", "load_heat_c", "exhaust_heat_c", "inlet_excess_c"),
            "gpu_heat_c",
            means,
            means.filter(means.count() > 1).median().over("day", "peers").name.prefix("peers_"),
            power_heat_c=pl.col("extra_power_w") * pl.col("c_per_w"),
            throttled_h=pl.max_horizontal("cpu_throttled_h", "gpu_throttled_h"),
        )
        .filter(wanted)
        .collect()
    )


def hourly_readings(view: View, day: date) -> pl.DataFrame:
    """Return the step that starts each hour of a day, for every node.

    Hourly means are not used, because they would mix readings from before and after a job ends.
    """
    columns = sorted({name for pair in _scatter_axes() for name in pair})
    return (
        view.lake.scan(NODE_STEPS, [day])
        .filter(pl.col("time").dt.minute() == 0)
        .with_columns(load_w=LOAD_W)
        .select("node", "time", *columns)
        .collect()
    )


def peer_ranges(hours: pl.DataFrame, facts: pl.DataFrame) -> pl.DataFrame:
    """Return the median and the middle 80% of each group of peers, for each scatter plot.

    `hours` comes from `hourly_readings`. The column `sensor` names the plot's y axis.
    """
    x, y = pl.col("x"), pl.col("y")
    x_bin = (_BINS * x / x.quantile(0.99).over("peers")).round()
    hours = hours.join(facts.select("node", "peers"), "node")
    hours = hours.filter(pl.n_unique("node").over("peers") > 1)
    return pl.concat(
        hours.select("peers", x=x_column, y=sensor)
        .drop_nulls()
        .group_by("peers", x_bin=x_bin)
        .agg(x.median(), y.median(), low=y.quantile(0.1), high=y.quantile(0.9), count=pl.len())
        .filter(pl.col("count") >= _MIN_READINGS_PER_BIN)
        .select("peers", x, y, "low", "high", sensor=pl.lit(sensor))
        .sort("peers", x)
        for x_column, sensor in _scatter_axes()
    )


def _scatter_axes() -> list[tuple[str, str]]:
    """Return the columns on the x and y axes of each scatter plot."""
    charts = (chart for section in layout("node").sections for chart in section.charts)
    return [(c.x, y) for c in charts if c.shape == "scatter" for y in c.series.values()]
