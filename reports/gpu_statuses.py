"""Each GPU's one status, for the pages and the gauges."""

import polars as pl

from coldaisle.core.tables import COMPONENTS, HEALTH_EPISODES, HOTSPOTS, NODE_SHIFTS, NODE_STATUS
from coldaisle.core.tables.attention import NOT_MEASURED

from .view import View

# A GPU's name, such as `g06:3`. One that is logged without a number has the number 0.
GPU_NAME = pl.format(
    "{}:{}", "node", pl.col("component").str.strip_prefix("gpu").replace("", "0")
).alias("gpu")
IS_GPU = pl.col("component").str.starts_with("gpu")


def gpu_statuses(view: View) -> pl.DataFrame:
    """Return the `gpu`, `number`, `uuid` and `status` of the card in each place of each node."""
    lake, place = view.lake, ["node", "component"]
    cards = lake.read(COMPONENTS).filter(IS_GPU).sort("last_seen", "since")
    # Where a node's GPUs are logged singly, `gpu` only stands for the hottest of them.
    cards = cards.filter(
        (pl.col("component") != "gpu") | (pl.n_unique("component").over("node") == 1)
    )
    episodes = lake.read(HEALTH_EPISODES).filter(~pl.col("is_over"), ~pl.col("is_repaired"))
    rises = lake.read(NODE_SHIFTS).filter(pl.col("latest_c") > pl.col("before_c"), scope="node")
    signs = {
        "fault": episodes.filter(kind="fault"),
        "slow": episodes.filter(kind="slow"),
        "worsened": rises.rename({"signal": "component"}),
        "hotspot": lake.read(HOTSPOTS).select("node", component="components").explode("component"),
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
    return (
        cards.unique(place, keep="last")
        .join(lake.read(NODE_STATUS), "node")
        .select("node", GPU_NAME, "uuid", status=status)
        .with_columns(number=pl.col("gpu").str.extract(r"(\d+)$").cast(int))
        .sort("node", "number")
    )
