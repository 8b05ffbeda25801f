"""The section about temperature limits: time over them, headroom, and each room's inlets."""

import polars as pl

from coldaisle.analysis.thermal.risk import ASHRAE_RANGES_C, cooling_indices
from coldaisle.core.tables import NODE_DAYS, NODE_RISK, ROOM_RISK, ROOM_STEPS, SENSORS_WITH_LIMITS

from ..view import View
from . import Section


def risk(view: View) -> Section:
    """Return the time at or above each temperature limit, each room's risk, and CPU headroom.

    For a period, the rooms have only their rack cooling indices, and there is no headroom.
    """
    if view.period:
        indices = cooling_indices(view.read_period(ROOM_STEPS), view.settings.limits)
        rooms, nodes = ROOM_RISK.conform(indices).sort("room"), NODE_RISK.empty()
    else:
        rooms, nodes = view.read(ROOM_RISK), view.read(NODE_RISK).drop_nulls("headroom_c")
    headroom = nodes["headroom_c"]
    would_reach = nodes.filter(pl.col("headroom_c") <= 0, pl.col("cpu_over_h").fill_null(0) == 0)
    limits = _time_at_limits(view)
    return {
        "limits": limits,
        "worst_limit": max(limits, key=lambda line: line["time"], default=None),
        "unit": "node-days" if view.daily else "node-hours",
        "rooms": rooms.to_dicts(),
        "ranges": ASHRAE_RANGES_C,
        "headroom": len(headroom)
        and {"nodes": len(headroom), "median": headroom.median(), "more": len(would_reach)},
    }


def _time_at_limits(view: View) -> list[Section]:
    """Return each measured part's limit, its time at the limit, and those nodes, longest first.

    The time is in node-hours, or in node-days if there is one reading a day.
    """
    days, lines = view.read(NODE_DAYS, view.days), []
    for part, name in SENSORS_WITH_LIMITS.items():
        hours = pl.col(f"{part}_over_h")
        time = (hours > 0).sum() if view.daily else hours.sum().round(6)
        degrees = pl.sum(f"{part}_over_ch").round(6)
        nodes = days.filter(hours.is_not_null()).group_by("node").agg(time=time, degrees=degrees)
        if len(nodes):
            over = nodes.filter(pl.col("time") > 0).sort(
                "time", "degrees", "node", descending=[True, True, False]
            )
            lines.append(
                {
                    "part": name,
                    "limit": view.limit_text(part, nodes["node"]),
                    "time": over["time"].sum(),
                    "nodes": over["node"].to_list(),
                }
            )
    return lines
