"""The alerts that are about no node: a rack near its power limit, and a leak at a CDU."""

from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

import polars as pl

from coldaisle.analysis.attention.racks import RACK_ADVICE
from coldaisle.analysis.facility.racks import NEAR_LIMIT, RACK, rack_days
from coldaisle.core.settings import Settings
from coldaisle.core.tables import ROOM_READINGS

from .sources import News
from .state import State

# The readings of this long are kept, so an alert ends this long after its last sign.
_RECENT = timedelta(minutes=30)
# The nodes' power is averaged over steps of this length, as in `rack_days`.
_STEP_S = 300
_NO_POWER = ROOM_READINGS.empty().select("time", node="place", power_w="value")


class Shared(NamedTuple):
    """An alert that should be in force. Its key begins with one of `SHARED_KEYS`."""

    key: str
    kind: str
    since: float
    summary: str


SHARED_KEYS = ("rack", "leak")


def shared_alerts(
    state: State, news: News, nodes: pl.DataFrame, settings: Settings
) -> Iterator[Shared]:
    """Keep the newest readings of the racks and the CDUs, and yield the alerts that they give."""
    is_wanted = pl.col("measure").is_in(["pdu_power_w", "water_leak"])
    devices = _recent(
        state, "devices", [ROOM_READINGS.empty(), *(r.filter(is_wanted) for r in news.room)]
    )
    wet = devices.filter(pl.col("value") > 0, measure="water_leak").group_by("place", "sensor")
    for place, sensor, since in wet.agg(pl.min("time")).sort("place", "sensor").iter_rows():
        name = sensor if place == "room" else f"{place} ({sensor})"
        summary = f"{name} reports a coolant leak. Go and look now."
        yield Shared(f"leak at {name}", "loop", since.timestamp(), summary)

    limit_kw = settings.limits.rack_kw
    if not limit_kw and not nodes["rack_limit_kw"].count():
        return
    new = (rows.select(_NO_POWER.columns) for rows in news.readings if "power_w" in rows)
    steps = (
        _recent(state, "rack_nodes", [_NO_POWER, *new])
        .group_by("node", pl.col("time").dt.truncate(f"{_STEP_S}s"))
        .agg(pl.mean("power_w"), step_s=_STEP_S)
    )
    racks = rack_days(steps, devices, nodes.select("node", *RACK, "rack_limit_kw"), limit_kw)
    near = racks.filter(pl.col("peak_kw") >= NEAR_LIMIT * pl.col("limit_kw"))
    for rack in near.sort("peak_kw").unique(RACK, keep="last").sort(RACK).iter_rows(named=True):
        name = " ".join(filter(None, (rack["room"], rack["rack"])))
        yield Shared(
            f"rack {name}",
            "power",
            rack["peak_time"].timestamp(),
            f"Rack {name} drew {rack['peak_kw']:.1f} kW by its"
            f" {'PDUs' if rack['method'] == 'pdu' else 'nodes'}, which is"
            f" {rack['peak_kw'] / rack['limit_kw']:.0%} of its limit of {rack['limit_kw']:g} kW."
            f" {RACK_ADVICE}",
        )


def _recent(state: State, name: str, frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Add new rows to a table of the state, and drop those long before the newest."""
    rows = pl.concat([state.tables.get(name, frames[0]), *frames], how="diagonal_relaxed")
    state.tables[name] = rows.filter(pl.col("time") > pl.max("time") - _RECENT)
    return state.tables[name]
