"""The stage that writes the morning list."""

from datetime import timedelta

import polars as pl

from coldaisle.core.local_times import with_local_times
from coldaisle.core.settings import Settings
from coldaisle.core.tables import (
    ATTENTION,
    CHANGES,
    COMPONENT_DAYS,
    COMPONENTS,
    GPU_STATUS,
    HEALTH_EPISODES,
    HOTSPOT_EPISODES,
    HOTSPOTS,
    LOOP_TROUBLES,
    LOST_HOURS,
    NODE_CHANGES,
    NODE_DAYS,
    NODE_LIMITS,
    NODE_PEERS,
    NODE_SHIFTS,
    NODE_STATES,
    NODE_STATUS,
    NODE_STEPS,
    NODE_THERMAL,
    NODES,
    NOTES,
    RACK_DAYS,
    REPAIRS,
    ROOM_EVENTS,
    ROOM_STEPS,
    THERMAL_ZONES,
)
from coldaisle.lake.access import Tables

from ..health.stages import end_of_data
from ..health.swaps import notes_with_swaps
from ..stage import Frames, stage
from ..thermal.absences import just_stopped
from ..thermal.baselines import with_fans_rebased
from ..thermal.days import look_back
from ..thermal.history import flagged_days
from .acknowledgements import acknowledgements
from .changes import changes
from .evidence import Inputs, node_evidence, time_over_limits
from .gpu_status import gpu_status
from .health_evidence import current_troubles, down_nodes, losses, without_deliberate
from .status import node_status, problem_nodes
from .tickets import tickets

_WRITES = (NODE_STATUS, GPU_STATUS, ATTENTION, CHANGES)
# These tables go into `Inputs` as they are.
_PASSED_ON = (
    NODES,
    NODE_STATES,
    HEALTH_EPISODES,
    NODE_LIMITS,
    NODE_THERMAL,
    NODE_SHIFTS,
    HOTSPOTS,
    HOTSPOT_EPISODES,
    REPAIRS,
    ROOM_EVENTS,
    LOOP_TROUBLES,
)


@stage(
    writes=_WRITES,
    reads=[
        *_PASSED_ON,
        NOTES,
        COMPONENTS,
        LOST_HOURS,
        NODE_PEERS,
        THERMAL_ZONES,
        NODE_DAYS,
        COMPONENT_DAYS,
        NODE_STEPS,
        ROOM_STEPS,
        RACK_DAYS,
        NODE_CHANGES,
    ],
    sections=["thermal", "cost", "report.pseudonyms", "timezone"],
)
def morning_list(tables: Tables, settings: Settings) -> Frames:
    """Give each node and GPU one status, group the problems into tickets, and list what changed."""
    days = tables.scan(NODE_DAYS).drop("stretches").collect()
    if not (now := end_of_data(tables)):
        return [table.empty() for table in _WRITES]
    # A site without readings still has its scheduler's states.
    span = look_back(days, settings.thermal.lookback_days) or [now.date()]
    as_of, read = span[-1], {table.name: tables.read(table) for table in _PASSED_ON}
    room_steps, day = tables.read(ROOM_STEPS, span), timedelta(days=1)
    newest = days.filter(pl.col("day").is_between(as_of - day, as_of + day))
    stopped = just_stopped(newest, max(room_steps["step_s"].tail(1), default=0))
    days = flagged_days(days, read["nodes"], read["room_events"], as_of, settings)
    days = with_fans_rebased(days, deliberate := tables.read(NODE_CHANGES))
    read["nodes"] = (
        read["nodes"]
        .join(tables.read(NODE_PEERS), "node", "left")
        .join(tables.read(THERMAL_ZONES), "node", "left")
    )
    highs = tables.scan(COMPONENT_DAYS, span).select("node", "day", "component", "high_c").collect()
    noted = acknowledgements(tables, days, span)
    if settings.report.pseudonyms:  # A reason is free text, which may name users.
        read["node_states"] = NODE_STATES.conform(read["node_states"].drop("reason"))
    troubles = current_troubles(read["health_episodes"], span, read["nodes"], read["node_shifts"])
    troubles = without_deliberate(troubles, deliberate)
    down = down_nodes(read["node_states"], now)
    lost = losses(tables.read(LOST_HOURS), troubles, down, span[0], settings.cost)
    read |= {"notes": notes_with_swaps(tables), "room_steps": room_steps}
    read["rack_days"] = tables.read(RACK_DAYS, [*span, as_of + day])
    inputs = Inputs(span, days, stopped, noted, highs, troubles, down, lost, **read)
    over_defaults = time_over_limits(inputs, defaults=True)
    evidence = node_evidence(inputs, over_defaults)
    statuses = problem_nodes(evidence, as_of)
    listed, zone = tickets(statuses, evidence, inputs, over_defaults), settings.timezone
    nodes = node_status(evidence, statuses, as_of)
    return [
        with_local_times(nodes, zone, "summary"),
        gpu_status(tables.read(COMPONENTS), nodes, inputs),
        with_local_times(listed, zone, "summary", "evidence"),
        with_local_times(changes(inputs, statuses), zone, "detail"),
    ]
