"""The table `gpu_status`, which says which of a node's GPUs its problems are about."""

import polars as pl

from coldaisle.core.tables import GPU_STATUS
from coldaisle.core.tables.attention import NOT_MEASURED
from coldaisle.core.tables.components import GPU_NAME, IS_GPU
from coldaisle.core.tables.rules import select_declared

from .evidence import Inputs


def gpu_status(components: pl.DataFrame, nodes: pl.DataFrame, inputs: Inputs) -> pl.DataFrame:
    """Return `gpu_status`. `nodes` is `node_status`."""
    place = ["node", "component"]
    cards = components.filter(IS_GPU).sort("last_seen", "since")
    # Where a node's GPUs are logged singly, `gpu` only stands for the hottest of them.
    cards = cards.filter(
        (pl.col("component") != "gpu") | (pl.n_unique("component").over("node") == 1)
    )
    episodes = inputs.health_episodes.filter(~pl.col("is_over"), ~pl.col("is_repaired"))
    rises = inputs.node_shifts.filter(pl.col("latest_c") > pl.col("before_c"), scope="node")
    signs = {
        "fault": episodes.filter(kind="fault"),
        "slow": episodes.filter(kind="slow"),
        "worsened": rises.rename({"signal": "component"}),
        "hotspot": inputs.hotspots.select("node", component="components").explode("component"),
    }

    def shows(status: str) -> pl.Expr:
        """Say whether a GPU has a sign, which its node's problems must confirm to be current."""
        is_its_own = pl.struct(place).is_in(signs[status].select(place).to_struct().implode())
        return is_its_own & pl.col("problems").list.contains(status)

    status = pl.coalesce(
        pl.when(shows("fault")).then(pl.lit("fault")),
        pl.when(pl.col("status").is_in(NOT_MEASURED)).then("status"),
        *(pl.when(shows(name)).then(pl.lit(name)) for name in signs),
        pl.lit("normal"),
    )
    rows = cards.unique(place, keep="last").join(nodes, "node")
    number = GPU_NAME.str.extract(r"(\d+)$").cast(int)
    return select_declared(GPU_STATUS, rows.with_columns(GPU_NAME, number=number, status=status))
