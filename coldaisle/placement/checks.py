"""The checks that the placement tables must pass before they are exported to a scheduler."""

import polars as pl

from coldaisle.core.tables import INTENSITIES, NODE_PLACEMENT


def broken_placement_rules(placement: pl.DataFrame, node_placement: pl.DataFrame) -> list[str]:
    """Return a description of each rule that the two placement tables break."""
    figures = pl.col("time_s", "energy_j", "edp_js")
    position = pl.int_range(1, pl.len() + 1)
    node_count = node_placement["node"].n_unique()
    # Each rule has a table, and a condition that every row of that table must meet.
    rules = {
        "every time, energy and EDP is a positive number": (
            placement,
            pl.all_horizontal(figures.is_finite() & (figures > 0)),
        ),
        "each application's ranks count up from 1 in order of EDP": (
            placement.sort("rank"),
            ((pl.col("rank") == position) & (pl.col("edp_js").diff().fill_null(0) >= 0)).over(
                "app", "user_name"
            ),
        ),
        "every node is ranked exactly once for each intensity": (
            node_placement,
            ((pl.col("node").n_unique() == node_count) & (pl.len() == node_count)).over("intensity")
            & (pl.col("intensity").n_unique() == len(INTENSITIES)),
        ),
        "node ranks count up from 1 in order of tier": (
            node_placement.sort(NODE_PLACEMENT.key),
            ((pl.col("rank") == position) & (pl.col("tier").diff().fill_null(0) >= 0)).over(
                "intensity"
            ),
        ),
    }
    return [rule for rule, (rows, holds) in rules.items() if len(rows.filter(holds)) < len(rows)]
