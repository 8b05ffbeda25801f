"""The declaration of every table: its name, key, columns and their meanings.

Start with `schema`, which defines `Table` and `Column`. The tables themselves are in the
other modules, by subject, and `TABLES` holds them all by name. After changing a
declaration, run `make docs` to update data/README.md.
"""

import copyreg
from collections.abc import Callable
from dataclasses import fields

from . import (
    attention,
    clocks,
    components,
    effects,
    energy,
    grids,
    health,
    heat,
    inputs,
    racks,
    readings,
    replays,
    results,
    rollups,
    savings,
)
from .attention import (
    ATTENTION as ATTENTION,
    CHANGES as CHANGES,
    GPU_STATUS as GPU_STATUS,
    HOTSPOT_THRESHOLDS as HOTSPOT_THRESHOLDS,
    NODE_SHIFTS as NODE_SHIFTS,
    NODE_STATUS as NODE_STATUS,
    STATUSES as STATUSES,
    TICKET_KINDS as TICKET_KINDS,
)
from .clocks import (
    CLOCK_ADVICE as CLOCK_ADVICE,
    CLOCK_TRIALS as CLOCK_TRIALS,
    JOB_GPU_DAYS as JOB_GPU_DAYS,
)
from .components import (
    BANDS as BANDS,
    COMPONENT_DAYS as COMPONENT_DAYS,
    COMPONENT_WINDOWS as COMPONENT_WINDOWS,
    COMPONENTS as COMPONENTS,
    NODE_PEERS as NODE_PEERS,
    PEER_LOADS as PEER_LOADS,
    THERMAL_BANDS as THERMAL_BANDS,
    THERMAL_ZONES as THERMAL_ZONES,
)
from .effects import CHANGE_EFFECTS as CHANGE_EFFECTS, NODE_CHANGES as NODE_CHANGES
from .energy import (
    ENERGY_LEDGER as ENERGY_LEDGER,
    JOB_DAYS as JOB_DAYS,
    JOB_ENERGY as JOB_ENERGY,
    JOB_STARTS as JOB_STARTS,
    JOB_THROTTLING as JOB_THROTTLING,
    LEDGER_STEPS as LEDGER_STEPS,
)
from .grids import (
    NODE_DAYS as NODE_DAYS,
    NODE_STEPS as NODE_STEPS,
    ROOM_STEPS as ROOM_STEPS,
    TEMPERATURE_HOURS as TEMPERATURE_HOURS,
)
from .health import (
    HEALTH_DAYS as HEALTH_DAYS,
    HEALTH_EPISODES as HEALTH_EPISODES,
    HEALTH_NORMS as HEALTH_NORMS,
    HEALTH_SPELLS as HEALTH_SPELLS,
    JOB_LOSSES as JOB_LOSSES,
    LOSS_CAUSES as LOSS_CAUSES,
    LOST_HOURS as LOST_HOURS,
)
from .heat import (
    CAUSES as CAUSES,
    HEAT_MODELS as HEAT_MODELS,
    HOTSPOT_EPISODES as HOTSPOT_EPISODES,
    HOTSPOTS as HOTSPOTS,
    LIMIT_SOURCES as LIMIT_SOURCES,
    NODE_LIMITS as NODE_LIMITS,
    NODE_RISK as NODE_RISK,
    NODE_THERMAL as NODE_THERMAL,
    REPAIRS as REPAIRS,
    ROOM_EVENTS as ROOM_EVENTS,
    ROOM_RISK as ROOM_RISK,
)
from .inputs import (
    FINDINGS as FINDINGS,
    INVENTORY as INVENTORY,
    JOBS as JOBS,
    KNOBS as KNOBS,
    NODE_SIGHTINGS as NODE_SIGHTINGS,
    NODE_STATES as NODE_STATES,
    NODES as NODES,
    NOTES as NOTES,
    REJECTS as REJECTS,
    RUNAWAY as RUNAWAY,
    SWEEPS as SWEEPS,
    UNFINISHED_STATES as UNFINISHED_STATES,
)
from .racks import (
    LOOP_DAYS as LOOP_DAYS,
    LOOP_TROUBLES as LOOP_TROUBLES,
    NODE_LOOPS as NODE_LOOPS,
    RACK_DAYS as RACK_DAYS,
    WATER_DAYS as WATER_DAYS,
)
from .readings import (
    BAD_READINGS as BAD_READINGS,
    GPU_IDENTITIES as GPU_IDENTITIES,
    GPU_JOBS as GPU_JOBS,
    KEPT_BY_ENDS as KEPT_BY_ENDS,
    NODE_VERSIONS as NODE_VERSIONS,
    ROOM_READINGS as ROOM_READINGS,
    SENSOR_THRESHOLDS as SENSOR_THRESHOLDS,
    TELEMETRY as TELEMETRY,
)
from .replays import (
    LADDERS as LADDERS,
    NODE_GRADES as NODE_GRADES,
    NODE_PARTITIONS as NODE_PARTITIONS,
    POWER_MODELS as POWER_MODELS,
    SLURM_NODES as SLURM_NODES,
    STEERING as STEERING,
    USUAL_LOADS as USUAL_LOADS,
    WHATIF as WHATIF,
    WHATIF_CHECK as WHATIF_CHECK,
    WHATIF_INTERVALS as WHATIF_INTERVALS,
    WHATIF_SCORES as WHATIF_SCORES,
)
from .results import (
    APP_COMPARISONS as APP_COMPARISONS,
    APP_FORECASTS as APP_FORECASTS,
    APP_PROFILES as APP_PROFILES,
    EDP_ESTIMATES as EDP_ESTIMATES,
    INTENSITIES as INTENSITIES,
    JOB_ESTIMATES as JOB_ESTIMATES,
    JOB_FORECASTS as JOB_FORECASTS,
    JOB_PROFILES as JOB_PROFILES,
    MODEL_SCORES as MODEL_SCORES,
    NODE_PLACEMENT as NODE_PLACEMENT,
    PLACEMENT as PLACEMENT,
    SHARING_SLOWDOWN as SHARING_SLOWDOWN,
    SWEEP_REGRETS as SWEEP_REGRETS,
    USER_PROFILES as USER_PROFILES,
)
from .rollups import (
    CLOCK_EVIDENCE as CLOCK_EVIDENCE,
    CLOCK_OFFSETS as CLOCK_OFFSETS,
    JOB_TOTALS as JOB_TOTALS,
    ODD_JOBS as ODD_JOBS,
    WASTE_TOTALS as WASTE_TOTALS,
)
from .savings import (
    COOLING_MODEL as COOLING_MODEL,
    FACILITY_DAYS as FACILITY_DAYS,
    FACILITY_HOURS as FACILITY_HOURS,
    FACILITY_METERS as FACILITY_METERS,
    JOB_WASTE as JOB_WASTE,
    POWER_SAVING as POWER_SAVING,
    SAVINGS as SAVINGS,
    WASTE_KINDS as WASTE_KINDS,
    WASTE_NOTES as WASTE_NOTES,
)
from .schema import TIME as TIME, Column as Column, Table as Table
from .signals import SENSORS_WITH_LIMITS as SENSORS_WITH_LIMITS, SIGNALS as SIGNALS

_SUBJECTS = (
    readings,
    inputs,
    grids,
    components,
    heat,
    health,
    racks,
    effects,
    attention,
    energy,
    results,
    clocks,
    replays,
    savings,
    rollups,
)
TABLES = {
    table.name: table
    for module in _SUBJECTS
    for table in vars(module).values()
    if isinstance(table, Table)
}


def _named(name: str) -> Table:
    return TABLES[name]


def _pickled(table: Table) -> tuple[Callable[..., Table], tuple[object, ...]]:
    """Send a declared table to a worker by name, because tables are compared by identity."""
    if TABLES.get(table.name) is table:
        return _named, (table.name,)
    return Table, tuple(getattr(table, field.name) for field in fields(table))


copyreg.pickle(Table, _pickled)
