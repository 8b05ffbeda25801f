"""The tickets of coolant loops, which take the place of their nodes' tickets for the same cause."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from ..health.checks import LEAK_HARM
from ..health.speed import HOT_C
from ..thermal.loop_troubles import SAME_ONSET
from .problem import Node, Problem
from .wording import count, note_offer

# A loop harms all its nodes, so each of them adds this much to the harm of its ticket.
_HARM_PER_NODE = {"flow": 12, "supply": 4, "heat": 8}
# A smaller rise of the supply, or loss of flow, is called normal.
_NORMAL_C, _NORMAL_LOSS = 2, 0.1
_OF_HEAT = ("slow", "throttling", "worsened", "over_limit", "hotspot")

Trouble = dict[str, Any]


def as_its_loops(node: Node, main: Problem) -> Problem:
    """Hand a node's problem over to its loop's ticket, if the loop's trouble explains it."""
    loop, hotspot = node["loop"], node["hotspot"] or {}
    if not loop or node["node"] in loop["apart"] or main.status not in _OF_HEAT or main.by_air:
        return main
    is_cool = main.status == "slow" and all((t["high_c"] or 0) < HOT_C for t in node["troubles"])
    is_older = min(main.since, hotspot.get("since", main.since)) < loop["since"] - SAME_ONSET
    if is_cool or is_older or not set(main.components) - {"inlet", "power"}:
        return main
    return replace(
        main, kind="loop", ticket=loop["loop"], action=f"See to its loop first. {_title(loop)}."
    )


def loop_tickets(troubles: pl.DataFrame, harms: dict[str, float]) -> Iterator[dict[str, Any]]:
    """Yield a ticket for each row of `loop_troubles`. `harms` has what its nodes have suffered."""
    for one in troubles.iter_rows(named=True):
        trouble, nodes = one["trouble"], one["nodes"]
        harm = LEAK_HARM
        if trouble != "leak":
            harm = _HARM_PER_NODE[trouble] * max(len(nodes), 1) + harms.get(one["loop"], 0)
        # All loops of a site warm together when the building's water does, or a setpoint is raised.
        is_shared = trouble == "supply" and len(one["loops"]) > 1
        yield {
            "id": f"{'leak' if trouble == 'leak' else 'loop'}-{one['loop']}",
            "kind": "fleet" if is_shared else "loop",
            "nodes": nodes,
            "components": [],
            "since": one["since"],
            "title": _title(one),
            "evidence": _evidence(one),
            "action": _action(one),
            "harm": harm,
            "awaits_evidence": False,
        }


def _title(one: Trouble) -> str:
    since = f"since {one['since']}"
    if one["trouble"] == "leak":
        return f"{one['loop']}: coolant leak"
    if one["trouble"] == "flow":
        return f"{one['loop']}: coolant flow down {one['flow_lost']:.0%} {since}"
    if one["trouble"] == "supply":
        return f"{one['loop']}: coolant supply up {one['supply_rise_c']:.0f} °C {since}"
    return f"{one['loop']}: the loop's nodes run {one['heat_rise_c']:.0f} °C warm together {since}"


def _evidence(one: Trouble) -> str:
    trouble, sentences = one["trouble"], []
    supply_c, lost, heat_c = one["supply_rise_c"], one["flow_lost"], one["heat_rise_c"]
    if trouble == "leak":
        sentences.append(f"A leak sensor was wet, last at {one['wet_until']:%F %H:%M} UTC.")
    if trouble != "supply" and supply_c is not None:
        state = "normal" if supply_c < _NORMAL_C else f"up {supply_c:.0f} °C"
        sentences.append(f"The supply is {state}.")
    if trouble != "flow" and lost is not None:
        sentences.append(f"The flow is {'normal' if lost < _NORMAL_LOSS else f'down {lost:.0%}'}.")
    if one["nodes"]:
        warmer = ""
        if trouble == "flow" and (heat_c or 0) >= 1:
            warmer = f", whose chips run {heat_c:.0f} °C warmer at equal power"
        sentences.append(f"It cools {count(len(one['nodes']), 'node')}{warmer}.")
    else:
        sentences.append("Name it in the inventory's `cdu` column to see its nodes.")
    if trouble == "flow" and one["flow_basis"] == "modelled":
        sentences.append("The flow is worked out from the power and the coolant's rise.")
    return " ".join(sentences)


def _action(one: Trouble) -> str:
    if one["trouble"] == "leak":
        return "Go and look now. Close the valves of the part that leaks, and switch off wet nodes."
    primary_c = one["primary_rise_c"]
    if one["trouble"] == "flow":
        advice = "Check the strainer, the valves and the pump."
    elif one["trouble"] == "heat":
        advice = "Check the loop's flow and supply, and look for air or fouling in it."
    elif (primary_c or 0) >= one["supply_rise_c"] / 2:
        advice = f"The building's water is {primary_c:.0f} °C warmer too. Check its plant."
    else:
        advice = "Check the CDU's setpoint, its valve and its heat exchanger."
    return f"{advice} {note_offer(one['nodes'], one['since'])}"
