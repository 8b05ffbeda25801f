"""The table `node_changes`: the noted changes, and the new versions that nobody needs to note."""

from datetime import timedelta

import polars as pl

from coldaisle.core.settings import Settings
from coldaisle.core.tables import NODE_CHANGES, NODE_VERSIONS, NODES, NOTES
from coldaisle.core.tables.effects import UNTITLED
from coldaisle.lake.access import Tables

from ..stage import Frames, stage

_WORDS = {"bios": "BIOS", "driver": "GPU driver"}
# Two versions that are both seen within this time are two collectors' spellings of one.
_APART = timedelta(hours=25)


@stage(writes=[NODE_CHANGES], reads=[NOTES, NODE_VERSIONS, NODES], sections=[])
def list_changes(tables: Tables, settings: Settings) -> Frames:
    """List each node's deliberate changes. A note without nodes concerns all of them."""
    notes = tables.read(NOTES).filter(kind="change")
    of_all = notes.filter(pl.col("node").is_null()).drop("node")
    noted = pl.concat(
        [notes.drop_nulls("node"), of_all.join(tables.read(NODES)[["node"]], how="cross")],
        how="diagonal",
    ).select("time", "node", pl.col("text").replace("", UNTITLED), is_noted=True)
    versions = _new_versions(tables.scan(NODE_VERSIONS))
    # A note within a day of a new version is about that.
    told = versions.join(noted, "node").filter(
        (pl.col("time") - pl.col("time_right")).abs() < _APART
    )
    rows = pl.concat([noted, versions.join(told, ["node", "time"], "anti")])
    return [rows.unique(NODE_CHANGES.key)]


def _new_versions(seen: pl.LazyFrame) -> pl.DataFrame:
    part, time, version = ("node", "software"), pl.col("time"), pl.col("version")
    distinct = seen.select(*part, version).unique().collect(engine="streaming")
    several = distinct.filter(pl.len().over(part) > 1).lazy()
    same = (*part, "version")
    return (
        seen.join(several, part, "semi")
        .sort("time")
        .with_columns(
            is_first=(time.diff() > _APART).fill_null(True).over(same),
            is_last=(time.shift(-1) - time > _APART).fill_null(True).over(same),
        )
        .filter("is_first", (pl.col("is_last").shift() & (version != version.shift())).over(part))
        .select(
            "time",
            "node",
            text=pl.format("{} {}", pl.col("software").replace(_WORDS), version),
            is_noted=False,
        )
        .collect()
    )
