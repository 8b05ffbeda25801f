"""The small chart beside each ticket: its worst part beside the others, with the onset marked."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl

from coldaisle.analysis.health.speed import BUSY_PCT
from coldaisle.core.days import midnight
from coldaisle.core.tables import (
    COMPONENT_WINDOWS,
    LOOP_DAYS,
    LOOP_TROUBLES,
    NODE_LOOPS,
    NODE_PEERS,
    NODE_STATUS,
    NODE_STEPS,
    NODES,
    RACK_DAYS,
    ROOM_STEPS,
    SIGNALS,
)
from coldaisle.core.tables.signals import listed_words

from .. import charts
from ..view import View
from .series import break_at_gaps, spacing_of

# A chart of readings covers at most this many days, and a node is shown beside this many peers.
_MOST_DAYS, _MOST_PEERS = 21, 40
# It begins this long before the onset.
_LEAD_IN = timedelta(days=3)
# A line has at most about this many points.
_MOST_POINTS = 120
_OF_LOOPS = {
    "flow": ("flow_lpm", "Coolant flow, L/min"),
    "supply": ("supply_c", "Coolant supply, °C"),
    "heat": ("excess_c", "Its chips above their peers, °C"),
}
_AT_REST_PCT = 5

Ticket = Mapping[str, Any]


class _Lines(NamedTuple):
    """Rows of `time`, `value` and `is_own`, and what to call them and the others."""

    rows: pl.DataFrame
    title: str
    others: str = ""
    limit: float | None = None


@dataclass(frozen=True)
class Evidence:
    """The charts of one report's tickets."""

    view: View

    def chart(self, ticket: Ticket) -> charts.Spec | None:
        """Return a ticket's chart, or None if there are no readings to show."""
        lines = self._of_equipment(ticket) or self._of_part(ticket)
        if not lines or not (rows := lines.rows.drop_nulls("value"))["is_own"].any():
            return None
        times, value = rows["time"].unique().sort(), pl.col("value")
        spacing = spacing_of(times, _MOST_POINTS)
        rows = rows.with_columns(pl.col("time").dt.truncate(spacing))
        # A mean would hide the peaks that passed a limit.
        point = value.mean() if lines.limit is None else value.max()
        own = rows.filter("is_own").group_by("time").agg(point, series=pl.lit("own"))
        others = (
            rows.filter(~pl.col("is_own"))
            .group_by("time")
            .agg(low=value.quantile(0.1), high=value.quantile(0.9), middle=value.median())
        )
        local = self.view.in_local_time
        onset = local(
            charts.reference_lines({"onset": ticket["began_at"] or midnight(ticket["since"])})
        )
        # A rack's ticket dates from the look-back, which is no onset.
        is_known = pl.col("at") > local(times.to_frame())["time"][0]
        onset = onset.filter(is_known, not ticket["id"].startswith("rack-"))
        return charts.chart_with_data(
            charts.evidence(lines.title, lines.others if len(others) else "", lines.limit),
            3,
            rows=local(break_at_gaps(own.sort("time"), spacing)),
            peers=local(others.sort("time")),
            rules=onset,
        )

    def _of_equipment(self, ticket: Ticket) -> _Lines | None:
        """Return the lines of a ticket about a loop, a rack or a room event."""
        view, kind = self.view, ticket["id"].partition("-")[0]
        day = pl.col("day").cast(pl.Datetime("us", "UTC")).alias("time")
        place = view.lake.read(NODE_LOOPS) if kind == "loop" else self._places
        place = place.filter(pl.col("node").is_in(ticket["nodes"][:1]))
        if kind == "loop" and len(place):
            troubles = view.read(LOOP_TROUBLES).filter(
                pl.col("loops").list.contains(pl.lit(place["loop"][0])), pl.col("trouble") != "leak"
            )
            column, title = _OF_LOOPS[next(iter(troubles["trouble"]), "flow")]
            rows = view.read(LOOP_DAYS).filter(pl.col("day").is_in(view.chart_days))
            is_own = pl.col("loop") == place["loop"][0]
            return _Lines(rows.select(day, value=column, is_own=is_own), title, "other loops")
        if kind == "rack" and len(place):
            is_own = pl.struct("room", "rack") == place.select("room", "rack").row(0, named=True)
            rows = view.read(RACK_DAYS, view.chart_days).with_columns(is_own=is_own)
            limit = next(iter(rows.filter("is_own")["limit_kw"].tail(1)), None)
            rows = rows.filter("is_own").select(day, "is_own", value="peak_kw")
            return _Lines(rows, "The rack's daily peak, kW", limit=limit)
        if kind == "room":
            rows = view.read(ROOM_STEPS, self._days(ticket))
            is_own = pl.format("room {}", "room").eq_missing(pl.lit(ticket["place"], pl.String))
            rows = rows.select("time", value="inlet_upper_c", is_own=is_own)
            return _Lines(rows, "The warmest third of the inlets, °C", "other rooms")
        return None

    def _of_part(self, ticket: Ticket) -> _Lines | None:
        """Return the lines of the worst part of a ticket's worst node."""
        if not ticket["nodes"]:
            return None
        node, kind = ticket["nodes"][0], ticket["kind"]
        parts = (name.rpartition(":") for name in ticket["components"] or ())
        part = next((part for owner, _, part in parts if owner == node), "")
        signal = part.rstrip("0123456789")
        if kind == "power":
            return self._readings(ticket, "power_w", "Power at rest, W")
        if part == "power" and (excess := self._excess(node, part)) is not None:
            return _Lines(excess, "Heat from its extra power, °C", "peers")
        if signal not in SIGNALS or kind in ("silent", "down"):
            if "slow_fan" in self._problems.get(node, ()) and kind == "worsened":
                return self._readings(ticket, "slowest_fan_rpm", "Slowest fan, rpm")
            power = self._readings(ticket, "power_w", "Power, W")
            return power or self._readings(ticket, "inlet_c", "Inlet, °C")
        words = listed_words([part])
        words = words[0].upper() + words[1:]
        if kind == "slow" and signal == "gpu":
            return self._readings(ticket, f"{part}_mhz", f"{words}'s clock at work, MHz")
        if kind == "slow":
            return self._readings(ticket, "power_w", "Power at work, W")
        if signal == "coolant_in" and kind == "fault":
            return self._readings(ticket, "coolant_leak", "Leak sensor, 1 if wet")
        is_limit = kind == "over_limit" or ticket["id"].startswith("default-limit")
        is_shared = ticket["id"].startswith("rise-")
        excess = None if is_limit or is_shared or kind == "fault" else self._excess(node, part)
        if excess is not None:
            return _Lines(excess, f"{words} above its peers, °C", "peers")
        lines = self._readings(ticket, f"{part}_c", f"{words}, °C")
        if lines and is_limit:
            return lines._replace(limit=self.view.limits.filter(node=node)[f"{signal}_c"][0])
        return lines

    def _excess(self, node: str, part: str) -> pl.DataFrame | None:
        """Return a part's excess in each window, beside that of the like parts of its peers."""
        rows = (
            self.view.lake.scan(COMPONENT_WINDOWS, self.view.chart_days)
            .filter(
                pl.col("node").is_in(self._with_peers(node)),
                pl.col("component").str.starts_with(part.rstrip("0123456789")),
            )
            .select(
                time="window_start",
                value="excess_c",
                is_own=(pl.col("node") == node) & (pl.col("component") == part),
            )
            .collect()
        )
        return rows if rows.filter("is_own")["value"].count() > 1 else None

    def _readings(self, ticket: Ticket, column: str, title: str) -> _Lines | None:
        """Return a node's readings beside its peers', or a GPU's beside those of its siblings."""
        node = ticket["nodes"][0]
        steps = self.view.lake.scan_days(NODE_STEPS, self._days(ticket))
        stored, (part, _, ending) = steps.collect_schema().names(), column.partition("_")
        if column not in stored:
            return None
        is_gpu = part.startswith("gpu") and part != "gpu"
        columns = [f"gpu{n}_{ending}" for n in range(16)] if is_gpu else [column]
        steps = steps.filter(pl.col("node").is_in([node] if is_gpu else self._with_peers(node)))

        def values(name: str) -> pl.LazyFrame:
            use = f"{name.partition('_')[0]}_pct" if is_gpu else "cpu_pct"
            counts = pl.lit(True)
            if ticket["kind"] == "slow" and use in stored:
                counts = (pl.col(use) >= BUSY_PCT).fill_null(True)
            if ticket["kind"] == "power" and use in stored:
                counts = pl.max_horizontal(pl.col("^[cg]pu_pct$")) < _AT_REST_PCT
            is_own = (pl.col("node") == node) & (name == column)
            return steps.select("time", value=pl.when(counts).then(name), is_own=is_own)

        rows = pl.concat(values(name) for name in columns if name in stored).collect()
        lines = _Lines(rows, title, "its other GPUs" if is_gpu else "peers")
        return lines if rows.filter("is_own")["value"].count() else None

    def _days(self, ticket: Ticket) -> list[date]:
        """Return the days from shortly before a ticket's onset, or else the newest ones."""
        first, last = ticket["since"] - _LEAD_IN, self.view.as_of or date.max
        days = [day for day in self.view.lake.days(NODE_STEPS) if first <= day <= last]
        # A node that stopped long ago has nothing to show on the newest days.
        return days[:_MOST_DAYS] if ticket["kind"] == "silent" else days[-_MOST_DAYS:]

    def _with_peers(self, node: str) -> list[str]:
        """Return a node, and an even sample of its peers."""
        own = self._places.filter(node=node)["peers"]
        peers = self._places.filter(pl.col("peers").is_in(own.implode()))["node"].sort()
        return [node, *peers.gather_every(1 + len(peers) // _MOST_PEERS)]

    @cached_property
    def _places(self) -> pl.DataFrame:
        lake = self.view.lake
        return lake.read(NODES).join(lake.read(NODE_PEERS), "node", "left")

    @cached_property
    def _problems(self) -> dict[str, list[str]]:
        return dict(self.view.lake.read(NODE_STATUS)["node", "problems"].drop_nulls().rows())
