"""The table `attention`: nodes that share a problem as one ticket, ranked by harm."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import date, timedelta
from typing import Any

import polars as pl
import tomlkit

from coldaisle.core.days import days_between
from coldaisle.core.tables import ATTENTION, SIGNALS, STATUSES

from .air import shared_air
from .evidence import Inputs
from .loops import loop_tickets
from .problem import Node
from .problems import over_limit_sentence, rise_problem
from .racks import rack_tickets
from .status import Status, lost_worth
from .wording import count, listed, natural_order, note_offer, room_event_sentence

# The kind of ticket for each status that is not itself a kind.
_KINDS = {"off": "silent", "stuck": "silent", "slow_fan": "worsened"}
# Up to this many nodes in different racks are each given their own rack and slot.
_MAX_PLACES_LISTED = 3
# Without an inventory of chassis, nodes are taken to share one if their numbers are this close.
_CHASSIS_NODES = 4
# A sudden rise has a ticket while it lasts, and if it ended within this many of the newest days.
_FRESH_EVENT_DAYS = 2
# A rise of at least this length keeps its ticket for the whole look-back.
_LONG_EVENT = timedelta(hours=12)
# The harm of each °C by which a room rose, in hours just over a limit.
_ROOM_HARM_PER_DEGREE = 24

Ticket = dict[str, Any]


def tickets(
    statuses: list[Status], evidence: pl.DataFrame, inputs: Inputs, over_defaults: pl.DataFrame
) -> pl.DataFrame:
    """Return `attention`. A ticket ranks by its worst node's harm and all its nodes' lost hours."""
    unacknowledged = [status for status in statuses if not status.acknowledged_until]
    # What a fleet shares has no status, so any acknowledgement in force covers it.
    others = evidence.filter(~pl.col("retired"), pl.col("acknowledged_until").is_null())
    faulty = {
        s.node["node"] for s in statuses if any(map(s.node.get, ("hotspot", "shift", "troubles")))
    }
    own, harms = [], defaultdict[str, float](float)
    for status in unacknowledged:
        if status.problem.kind == "loop":
            harms[status.problem.ticket] += status.problem.harm
        else:
            own.append(status)
    heeded = set(others["node"])
    shared = (
        *loop_tickets(inputs.loop_troubles, harms),
        *rack_tickets(inputs.rack_days, inputs.nodes),
    )
    rows = [
        *(_node_ticket(*group) for group in _groups(own, inputs)),
        *(
            one
            for one in shared
            if heeded.intersection(one["nodes"])
            or not one["nodes"]
            or one["id"].startswith("leak-")
        ),
        *_fleet_rises(others, inputs),
        *_default_limits(others, faulty, inputs, over_defaults),
        *_room_tickets(inputs),
    ]
    text = pl.concat_str(
        pl.concat_str("title", "place", separator=", in ", ignore_nulls=True),
        "evidence",
        separator=". ",
    )
    return (
        pl.DataFrame(rows, ATTENTION.schema)
        .with_columns(
            pl.col("harm").round(6), pl.col("id").str.replace_all(r",? ", "-"), summary=text
        )
        .sort(-pl.col("harm"), "summary")
        .with_columns(rank=pl.int_range(1, pl.len() + 1))
    )


def _groups(statuses: list[Status], inputs: Inputs) -> Iterator[tuple[str, list[Status]]]:
    """Yield each ticket's id and its nodes, the worst first.

    Nodes that need the same work share an id. If they differ in status, the mildest keep it, so
    that a ticket's id outlasts a change of its kind.
    """
    shared = shared_air([status for status in statuses if status.problem.by_air], inputs)
    shared |= _shared_chassis([status.node for status in statuses if status.problem.by_chassis])
    groups: dict[str, dict[str, list[Status]]] = defaultdict(lambda: defaultdict(list))
    for status in sorted(statuses, key=lambda s: (-round(s.problem.harm, 6), s.node["node"])):
        name = shared.get(status.node["node"], status.problem.ticket)
        # Warm air is one matter, however far it has got in each node.
        state = "" if status.problem.by_air else status.problem.status
        groups[name]["repaired" if status.awaits_evidence else state].append(status)
    order = ["repaired", *STATUSES, ""]
    for name, by_state in groups.items():
        mildest = max(by_state, key=order.index)
        for state, members in by_state.items():
            yield name if state == mildest else f"{name}-{state}", members


def _shared_chassis(nodes: list[Node]) -> dict[str, str]:
    """Return the id of each slow node's ticket: its chassis, or the first of its neighbours."""
    ids: dict[str, str] = {}
    last_place, last_number, first = None, 0, ""
    for node in sorted(nodes, key=lambda node: natural_order(node["node"])):
        name, place = (
            node["node"],
            (node["room"], node["rack"], re.sub(r"\d+\D*$", "", node["node"])),
        )
        number = int(next(reversed(re.findall(r"\d{1,9}", name)), 0))
        if place != last_place or number - last_number >= _CHASSIS_NODES:
            first = name
        chassis = node["chassis"] and "-".join(filter(None, (*place[:2], node["chassis"])))
        ids[name], last_place, last_number = f"slow-{chassis or first}", place, number
    return ids


def _node_ticket(name: str, members: list[Status]) -> Ticket:
    worst = members[0]
    node, problem = worst.node["node"], worst.problem
    subject, action = node, problem.action
    if len(members) > 1:
        differs = members[-1].problem.harm < problem.harm
        subject = f"{len(members):,} nodes. {'The worst is' if differs else 'One is'} {node}"
    if problem.by_air and problem.kind == "room" and _is_wide(members):
        action = (
            "Check the supply of cold air to these racks: floor tiles, doors and the nearest"
            " cooling unit. Stop exhaust air from reaching their fronts."
        )
    elif not problem.by_air and any(status.problem.action != action for status in members):
        action = f"{node}: {action} Do likewise for the other nodes, at the parts that are listed."
    kind = problem.kind or _KINDS.get(problem.status, problem.status)
    if problem.by_air and any(status.problem.kind == "room" for status in members):
        kind = "room" if kind != "over_limit" else kind
    names = [status.node["node"] for status in members]
    # Nodes that rose on one day, and share no air, may share a new BIOS or setting.
    if (day := worst.node["rose_on"]) and problem.ticket.endswith(str(day)) and not problem.by_air:
        action += f" {note_offer(names, day)}"
    return {
        "id": name,
        "kind": kind,
        "nodes": names,
        "components": [
            f"{s.node['node']}:{part}" for s in members for part in s.problem.components
        ],
        "since": min(map(_since, members)),
        "began_at": problem.onset,
        "action": worst.action_for(sorted(names, key=natural_order), action),
        "title": problem.title,
        "place": _place([status.node for status in members]),
        "evidence": f"{subject}: {problem.sentence}",
        "harm": problem.harm + sum(lost_worth(status.node) for status in members[1:]),
        "awaits_evidence": worst.awaits_evidence,
    }


def _since(status: Status) -> date:
    """Return when a node's problem began. Heat is as old as the hotspot behind it."""
    hotspot = None if status.problem.began else status.node["hotspot"]
    return min(status.problem.since, hotspot["since"] if hotspot else date.max)


def _is_wide(members: list[Status]) -> bool:
    """Say whether warm air covers several racks, and more of them than their tops."""
    extents = {(status.node["hotspot"] or {}).get("extent") for status in members}
    return len({status.node["rack"] for status in members}) > 1 and extents != {"rack_top"}


def _fleet_rises(evidence: pl.DataFrame, inputs: Inputs) -> Iterator[Ticket]:
    """Yield a line for each group of peers whose temperatures rose together."""
    groups = defaultdict(list)
    for node in (
        evidence.drop_nulls("fleet_shift").filter(pl.col("loop").is_null()).iter_rows(named=True)
    ):
        if problem := rise_problem(node, node["fleet_shift"], inputs.span[-1]):
            member = Status(node, replace(problem, kind="fleet"), [], False, None)
            groups[f"rise-{node['peers']}"].append(member)
    for name, members in groups.items():
        members.sort(key=lambda status: -round(status.node["fleet_shift"]["after_c"], 4))
        ticket: Ticket = _node_ticket(name, members) | {
            "since": members[0].problem.since,
            "place": None,
        }
        if not members[0].node["liquid"]:
            ticket["evidence"] += _fans_sentence(inputs.days, ticket)
        ticket["action"] += f" {note_offer(ticket['nodes'], ticket['since'])}"
        yield ticket


def _fans_sentence(days: pl.DataFrame, ticket: Ticket) -> str:
    """Say by how much the nodes' fans slowed when they began to run hotter, if they clearly did."""
    speed, age = pl.col("slowest_fan_rpm"), (pl.col("day") - ticket["since"]).dt.total_days()
    week = days.filter(pl.col("node").is_in(ticket["nodes"]), age.abs() <= 7)
    lost = week.select(1 - speed.filter(age > 0).median() / speed.filter(age < 0).median()).item()
    return f" Their fans have turned {lost:.0%} slower since." if lost and lost >= 0.1 else ""


def _default_limits(
    evidence: pl.DataFrame, faulty: set[str], inputs: Inputs, over: pl.DataFrame
) -> Iterator[Ticket]:
    """Yield a line for each default limit that some nodes of a type pass, the worst node first.

    A default is a guess, so it counts as no harm. If only nodes with a fault pass it, it is no
    matter of the fleet, and their own tickets tell of it.
    """
    is_air = pl.col("part").is_in([name for name, signal in SIGNALS.items() if signal.is_air])
    types = inputs.nodes.select("node", "node_type").join(evidence.filter("judged"), "node", "semi")
    over = (
        over.join(types, "node")
        .with_columns(pl.when(~is_air).then("node_type"))
        .sort(-pl.col("harm").round(6), "node")
    )
    for (part, node_type), rows in over.group_by("part", "node_type", maintain_order=True):
        if set(rows["node"]) <= faulty:
            continue
        worst, signal = rows.row(0, named=True), SIGNALS[part]
        alike = types if signal.is_air else types.filter(pl.col("node_type").eq_missing(node_type))
        section = (
            f"limits.node_types.{tomlkit.key(node_type).as_string()}" if node_type else "limits"
        )
        subject = f"The worst is {worst['node']}" if len(rows) > 1 else worst["node"]
        nodes = f"{node_type} node" if node_type else "node"
        yield {
            "id": "-".join(filter(None, ("default-limit", part, node_type))),
            "kind": "fleet",
            "nodes": rows["node"].to_list(),
            "components": (rows["node"] + ":" + rows["component"]).to_list(),
            "since": rows["since"].min(),
            "action": f"The default is only a guess. Set the real limit as `{part}_c` under"
            f" [{section}] in coldaisle.toml. Nodes over that limit then get a ticket.",
            "title": f"{len(rows):,} of {count(len(alike), nodes)} passed the default"
            f" {signal.words} limit of {worst['limit_c']:g} °C",
            "evidence": f"{subject}: {over_limit_sentence(worst)}",
            "harm": 0.0,
            "awaits_evidence": False,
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
    """Yield a ticket for each recent sudden rise, with the nodes whose inlets were warmest first.

    A warm spell is the season, and no fault.
    """
    for event in inputs.room_events.filter(kind="sudden_rise").iter_rows(named=True):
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
        harm = _ROOM_HARM_PER_DEGREE * (event["peak_c"] - event["usual_c"])
        # These hours put no node on the list by themselves, so they all count here.
        harm += over["inlet_over_h"].sum()
        yield {
            "id": "-".join(filter(None, ("room", event["room"], f"{event['start_time']:%FT%H%M}"))),
            "components": [],
            "kind": "room",
            "nodes": over["node"].to_list(),
            "since": days[0],
            "began_at": event["start_time"],
            "action": "Check the cooling units' logs for that time. `coldaisle report --from"
            f" {days[0]} --to {days[-1]}` lists the nodes and jobs that were affected.",
            "title": "Sudden rise in the room",
            "place": event["room"] and f"room {event['room']}",
            "evidence": f"{room_event_sentence(event)} On those days, {count(len(over), 'node')}"
            f" reached the inlet limit.{hottest}",
            "harm": harm,
            "awaits_evidence": False,
        }
