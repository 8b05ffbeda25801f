"""The figures in the lookup of a rack. rack.toml words and arranges them."""

from collections.abc import Sequence
from datetime import date

import polars as pl

from coldaisle.analysis.facility.devices import names_in
from coldaisle.analysis.facility.racks import RACK
from coldaisle.core.tables import (
    ATTENTION,
    LOOP_DAYS,
    NODE_DAYS,
    NODE_LOOPS,
    NODE_STATUS,
    NODES,
    RACK_DAYS,
)

from ..view import View
from . import Story


def rack_names(view: View) -> pl.DataFrame:
    """Return each rack with its `name`, which has its room in front if the site has several."""
    newest = view.lake.read(RACK_DAYS, view.lake.days(RACK_DAYS)[-2:])
    racks = pl.concat(rows.select(RACK) for rows in (view.lake.read(NODES), newest))
    in_room = pl.when(pl.col("room").drop_nulls().n_unique() > 1).then("room")
    name = pl.concat_str(in_room, "rack", separator=" ", ignore_nulls=True)
    return racks.drop_nulls("rack").unique().with_columns(name=name).sort("name")


def find_rack(view: View, name: str) -> pl.DataFrame:
    """Return the row of `rack_names` for a name, which may be spelled as loosely as a PDU's."""
    racks = rack_names(view)
    loose = names_in([name], racks["name"]).get(name)
    return racks.filter(pl.col("name").eq_missing(name if name in racks["name"] else loose))


def rack_story(view: View, racks: pl.DataFrame, days: Sequence[date]) -> Story:
    """Return the power on some days, the nodes and the loops of some rows of `rack_names`."""
    lake, name = view.lake, pl.col("name")

    def named(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.join(racks, RACK, nulls_equal=True).drop(RACK)

    power = named(lake.read(RACK_DAYS, days)).sort("name", "day")
    means = lake.read(NODE_DAYS, view.days).group_by("node").agg(pl.mean("power_w", "inlet_c"))
    nodes = (
        named(lake.read(NODES).select("node", *RACK, "slot", "node_type"))
        .join(lake.read(NODE_STATUS).select("node", "status"), "node", "left")
        .join(means, "node", "left")
        .sort("name", "slot", "node", descending=[False, True, False], nulls_last=True)
    )
    peak = pl.col("peak_kw").arg_max()
    peaks = power.group_by(name).agg(
        pl.col("peak_kw", "peak_time", "method", "step_s").get(peak),
        pl.last("limit_kw"),
        pl.col("pdus").get(peak).list.join(", "),
        pdus_doubted=((pl.col("method") == "nodes") & pl.col("pdus").is_not_null()).last(),
        mean_kw=pl.mean("mean_kw"),
        first_day=pl.min("day"),
        last_day=pl.max("day"),
    )
    types = nodes.group_by(name).agg(
        nodes=pl.len(), node_type=pl.col("node_type").drop_nulls().mode().min()
    )
    by_nodes = pl.col("method") == "nodes"
    facts = (
        racks.join(peaks, "name", "left")
        .join(types, "name", "left")
        .with_columns(
            share=pl.col("peak_kw") / pl.col("limit_kw"),
            headroom_kw=pl.col("limit_kw") - pl.col("peak_kw"),
            by_nodes=by_nodes,
            by_pdus=~by_nodes,
            no_limit=pl.col("limit_kw").is_null(),
            no_power=pl.col("peak_kw").is_null(),
        )
    )
    tickets = view.read(ATTENTION).select("rank", "title", "since", node="nodes").explode("node")
    loops = nodes.join(lake.read(NODE_LOOPS), "node").select(name, "loop").unique()
    return {
        "facts": facts.sort(name),
        "days": power.drop("pdus"),
        "nodes": nodes,
        "tickets": tickets.join(nodes, "node")
        .select(name, "rank", "title", "since")
        .unique()
        .sort(name, "rank"),
        "loops": loops.join(lake.read(LOOP_DAYS).filter(pl.col("day").is_in(days)), "loop").sort(
            name, "day", "loop"
        ),
    }
