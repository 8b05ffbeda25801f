"""The tickets of racks whose power is near their limit."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from ..facility.racks import NEAR_LIMIT, RACK

# The harm of a rack that reaches its limit. A breaker that trips stops all its nodes.
_HARM_AT_LIMIT = 60
RACK_ADVICE = (
    "Cap the power of its nodes, or move one to another rack, before a breaker trips. Add none."
)


def rack_tickets(days: pl.DataFrame, nodes: pl.DataFrame) -> Iterator[dict[str, Any]]:
    """Yield a ticket for each rack that came near its limit in `days`, the look-back's."""
    share = pl.col("peak_kw") / pl.col("limit_kw")
    near = days.filter(share >= NEAR_LIMIT).with_columns(
        share=share, since=pl.min("day").over(RACK), days=pl.len().over(RACK)
    )
    listed = nodes.sort("node").group_by(RACK).agg(members="node")
    worst = near.sort("share", "day").unique(RACK, keep="last")
    for rack in worst.join(listed, RACK, "left", nulls_equal=True).iter_rows(named=True):
        source = "Its PDUs read"
        if rack["method"] == "nodes":
            source = "Its nodes, not counting switches or other devices, drew"
        yield {
            "id": "-".join(filter(None, ("rack", rack["room"], rack["rack"]))),
            "kind": "power",
            "nodes": rack["members"] or [],
            "components": [],
            "since": rack["since"],
            "title": f"Rack {rack['rack']} reached {rack['share']:.0%} of its power limit",
            "place": rack["room"] and f"room {rack['room']}",
            "evidence": f"{source} {rack['peak_kw']:.1f} kW at {rack['peak_time']:%F %H:%M} UTC,"
            f" against a limit of {rack['limit_kw']:g} kW. It passed {NEAR_LIMIT:.0%} of that on"
            f" {rack['days']} of the last {days['day'].n_unique()} days.",
            "action": RACK_ADVICE,
            "harm": _HARM_AT_LIMIT * min(rack["share"], 1.2) ** 8,
            "awaits_evidence": False,
        }
