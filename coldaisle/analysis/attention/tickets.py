"""The table `attention`: nodes that share a problem as one ticket, ranked by harm."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from datetime import timedelta
from typing import Any

import polars as pl

from coldaisle.core.days import days_between
from coldaisle.core.tables import ATTENTION

from .evidence import Inputs
from .problems import Node
from .status import Status
from .wording import count, listed, natural_order, room_event_sentence

# The kind of ticket for each status that is not itself a kind.
_KINDS = {"off": "silent", "stuck": "silent", "slow_fan": "worsened"}
# Racks count as one stretch of a row if they are at most this many places apart.
_MAX_RACK_GAP = 2
# Up to this many nodes in different racks are each given their own rack and slot.
_MAX_PLACES_LISTED = 3
# A room event has a ticket while it lasts, and if it ended within this many of the newest days.
_FRESH_EVENT_DAYS = 2
# An event of at least this length keeps its ticket for the whole look-back.
_LONG_EVENT = timedelta(hours=12)
# The harm of each °C by which a room is too warm, in hours just over a limit.
_ROOM_HARM_PER_DEGREE = {"sudden_rise": 24, "warm_spell": 4}
_ROOM_TITLES = {"sudden_rise": "Sudden rise in the room", "warm_spell": "Warm spell in the room"}
_ROOM_ACTIONS = {
    "sudden_rise": "Check the cooling units' logs for that time. `coldaisle report --from {first}"
    " --to {last}` lists the nodes and jobs that were affected.",
    "warm_spell": "Check the cooling's setpoint and capacity against the weather and the load.",
}

Ticket = dict[str, Any]


def tickets(statuses: list[Status], inputs: Inputs) -> pl.DataFrame:
    """Return `attention`. A ticket ranks by the harm of its worst node."""
    unacknowledged = [status for status in statuses if not status.acknowledged_until]
    rows = [*map(_node_ticket, _groups(unacknowledged, inputs.nodes)), *_room_tickets(inputs)]
    text = pl.concat_str(
        pl.concat_str("title", "place", separator=", in ", ignore_nulls=True),
        "evidence",
        separator=". ",
    )
    return (
        pl.DataFrame(rows, ATTENTION.schema)
        .with_columns(pl.col("harm").round(6), summary=text)
        .sort(-pl.col("harm"), "summary")
        .with_columns(rank=pl.int_range(1, pl.len() + 1))
    )


def _groups(statuses: list[Status], nodes: pl.DataFrame) -> Iterator[list[Status]]:
    """Group the nodes that share a problem, each group with its worst node first."""
    groups: dict[Hashable, list[Status]] = defaultdict(list)
    for status in sorted(statuses, key=lambda s: (-round(s.problem.harm, 6), s.node["node"])):
        problem = status.problem
        key = (problem.status, problem.title, problem.shared, status.awaits_evidence)
        groups[key, problem.by_racks].append(status)
    racks = nodes.select("room", "rack").drop_nulls("rack").unique().rows()
    racks.sort(key=lambda place: (place[0] or "", natural_order(place[1])))
    for members in groups.values():
        yield from (
            _by_stretch_of_racks(members, racks) if members[0].problem.by_racks else [members]
        )


def _by_stretch_of_racks(
    members: list[Status], racks: list[tuple[str | None, str]]
) -> list[list[Status]]:
    """Split a group where its racks are far apart. Racks are taken to stand in order of name."""
    affected = {(status.node["room"], status.node["rack"]) for status in members}
    stretch_of: dict[tuple[str | None, str], int] = {}
    stretch, previous = 0, 0
    for number, place in enumerate(racks):
        if place in affected:
            if (
                not stretch_of
                or number - previous > _MAX_RACK_GAP
                or place[0] != racks[previous][0]
            ):
                stretch += 1
            stretch_of[place], previous = stretch, number
    parts = defaultdict(list)
    for status in members:
        parts[stretch_of.get((status.node["room"], status.node["rack"]))].append(status)
    return list(parts.values())


def _node_ticket(members: list[Status]) -> Ticket:
    worst = members[0]
    name, problem = worst.node["node"], worst.problem
    subject = name
    if len(members) > 1:
        differs = members[-1].problem.harm < problem.harm
        subject = f"{len(members):,} nodes. {'The worst is' if differs else 'One is'} {name}"
    return {
        "kind": _KINDS.get(problem.status, problem.status),
        "nodes": [status.node["node"] for status in members],
        "since": min(status.problem.since for status in members),
        "action": problem.action,
        "title": problem.title,
        "place": _place([status.node for status in members]),
        "evidence": f"{subject}: {problem.sentence}",
        "harm": problem.harm,
        "awaits_evidence": worst.awaits_evidence,
    }


def _place(nodes: list[Node]) -> str | None:
    """Name the rooms, racks and slots that the nodes are in."""
    known = {
        noun: {str(node[noun]) for node in nodes if node[noun] is not None}
        for noun in ("room", "rack", "slot")
    }
    parts = {noun: listed(noun, names) for noun, names in known.items() if names}
    if 1 < len(known["rack"]) == len(nodes) <= _MAX_PLACES_LISTED and len(known["room"]) < 2:
        parts["rack"] = " and ".join(
            f"rack {node['rack']}" + (f" slot {node['slot']}" if node["slot"] is not None else "")
            for node in nodes
        )
        parts.pop("slot", None)
    positions = {node["position"] for node in nodes}
    if "slot" in parts and len(known["slot"]) > 2 and len(positions) == 1 and None not in positions:
        parts["slot"] = positions.pop()
    return "; ".join(parts.values()) or None


def _room_tickets(inputs: Inputs) -> Iterator[Ticket]:
    """Yield a ticket for each recent room event, with the nodes whose inlets were warmest first."""
    for event in inputs.room_events.iter_rows(named=True):
        days = days_between(event["start_time"], event["end_time"])
        is_long = event["end_time"] - event["start_time"] >= _LONG_EVENT
        if days[-1] < (inputs.span if is_long else inputs.span[-_FRESH_EVENT_DAYS:])[0]:
            continue
        in_room = inputs.nodes.filter(pl.col("room").eq_missing(event["room"]))
        affected = (
            inputs.days.filter(pl.col("day").is_in(days), ~pl.col("off"))
            .join(in_room, "node", "semi")
            .group_by("node")
            .agg(pl.max("inlet_max_c"), pl.sum("inlet_over_h"))
            .drop_nulls()
            .sort(-pl.col("inlet_max_c"), "node")
        )
        over = affected.filter(pl.col("inlet_over_h") > 0)
        hottest = "".join(
            f" The hottest inlet was {node}'s, at {peak:.0f} °C."
            for node, peak in affected.head(1)["node", "inlet_max_c"].rows()
        )
        harm = _ROOM_HARM_PER_DEGREE[event["kind"]] * (event["peak_c"] - event["usual_c"])
        # These hours put no node on the list by themselves, so they all count here.
        if event["kind"] == "sudden_rise":
            harm += over["inlet_over_h"].sum()
        yield {
            "kind": "room",
            "nodes": over["node"].to_list(),
            "since": days[0],
            "action": _ROOM_ACTIONS[event["kind"]].format(first=days[0], last=days[-1]),
            "title": _ROOM_TITLES[event["kind"]],
            "place": event["room"] and f"room {event['room']}",
            "evidence": f"{room_event_sentence(event)} On those days, {count(len(over), 'node')}"
            f" reached the inlet limit.{hottest}",
            "harm": harm,
            "awaits_evidence": False,
        }
