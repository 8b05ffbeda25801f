"""The sections about nodes that changed against their own past, and about thermal signatures."""

import polars as pl

from coldaisle.core.tables import NODE_SHIFTS, NODE_SIGNATURES

from ..listing import Listing
from ..view import View
from . import Section

# The most rows in the table of shifts.
_MAX_ROWS = 200


def recent_shifts(view: View) -> Listing:
    """Return the shifts of the charts' days, and in the nightly report every drift still going on.

    Drifts that will reach a limit come first, the soonest at the top. Then come the largest rises.
    """
    recent = pl.col("day").is_in(view.chart_days)
    rows = (
        view.read(NODE_SHIFTS)
        .filter(recent if view.period else recent | (pl.col("shape") == "drift"))
        .sort(
            "limit_day",
            (pl.col("before_c") - pl.col("after_c")).round(6),
            nulls_last=True,
            maintain_order=True,
        )
    )
    return Listing(rows, "shifts.csv", _MAX_ROWS)


def signature_groups(view: View) -> list[Section]:
    """Return the peers that share each unusual signature, the largest group first."""
    return (
        view.read(NODE_SIGNATURES)
        .filter(pl.col("pattern") != "ordinary")
        .sort(-pl.col("excess_c"), "node")
        .group_by("peers", "pattern")
        .agg(nodes="node", size=pl.len())
        .sort("size", "peers", "pattern", descending=[True, False, False])
        .to_dicts()
    )
