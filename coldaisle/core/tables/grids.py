"""The tables that summarise the readings by step and by day."""

import polars as pl

from .inputs import DAY, NODE
from .readings import GPU_HEALTH, SENSORS
from .schema import FLOAT, INT, TEXT, TIME, Column, Members, Table
from .signals import COMPARED, SENSORS_WITH_LIMITS, SIGNALS

# How each temperature that has a limit compared with it.
LIMIT_FIGURES = tuple(
    Column(f"{part}_{suffix}", FLOAT, meaning.format(name))
    for suffix, meaning in (
        ("over_h", "Hours with the {} temperature at or above its limit in `node_limits`"),
        ("over_ch", "Degree-hours above the {} limit: the sum of hours times °C above it"),
        ("max_c", "The {} temperature in the hottest step"),
    )
    for part, name in SENSORS_WITH_LIMITS.items()
)
THROTTLED_HOURS = (
    Column("cpu_throttled_h", FLOAT, "Hours of sampling intervals in which heat throttled a CPU"),
    Column("gpu_throttled_h", FLOAT, "Hours in which heat slowed a GPU"),
    Column("gpu_capped_h", FLOAT, "Hours in which a power limit slowed a GPU"),
)
PEERS = Column(
    "peers", TEXT, "Name of the peer group: the nodes with the same hardware, cooling and room"
)
ROOM = Column("room", TEXT, "Machine room; null if the inventory names none")

_SLOWEST_FAN = Column("slowest_fan_rpm", FLOAT, "Mean speed of the slowest fan")
_DOUBTED = Column(
    "doubted_parts_w",
    FLOAT,
    "The power of the CPUs, GPUs and memory, if it is left out for being more than the node's",
)
_NOT_IN_STEPS = {"energy_kwh", "gpu_energy_kwh", "system_pct"}
# The summaries whose single sockets or GPUs are kept in the steps too.
_BY_PART = {
    *(signal.column.name for signal in SIGNALS.values() if signal.excess_column),
    *("cpu_power_w", "gpu_power_w", "gpu_pct", "gpu_mhz", "gpu_throttled_pct", "gpu_mem_c"),
    "gpu_dram_pct",
    *(f"gpu_{name}" for name in GPU_HEALTH),
}

NODE_STEPS = Table(
    "node_steps",
    "Measured. Each sensor's mean per node and step. A step lasts five minutes, or longer if the"
    " readings are further apart. Of a GPU's counts it has the highest, and of its Xid codes the"
    " most serious. A lost GPU has no other readings.",
    key=("node", "time"),
    columns=(
        NODE,
        Column("time", TIME, "Start of the step"),
        Column("step_s", INT, "Length of the step"),
        Column("covered_s", FLOAT, "Seconds of the step for which the node's power is known"),
        Column("energy_j", FLOAT, "The node's energy during `covered_s`"),
        *(
            Column(c.name, c.dtype, c.meaning, members=c.members if c.name in _BY_PART else None)
            for c in SENSORS
            if c.name not in _NOT_IN_STEPS
        ),
        _SLOWEST_FAN,
        Column(
            "gpu_lost",
            FLOAT,
            "1 if a GPU had stopped answering, and its collector only repeated its last values",
            members=Members("gpu{}_lost", "max"),
        ),
        _DOUBTED,
    ),
    daily=True,
)

NODE_DAYS = Table(
    "node_days",
    "One row per node and day: measured means, and the modelled excess over that day's peers.",
    key=("day", "node"),
    columns=(
        DAY,
        NODE,
        PEERS,
        Column("hours", FLOAT, "Hours in which the node has any reading"),
        Column("last_reading_at", TIME, "End of the last step with a temperature or power"),
        Column("energy_kwh", FLOAT, "Energy over the time for which power is known"),
        Column("power_w", FLOAT, "Mean power"),
        Column("inlet_c", FLOAT, "Mean inlet temperature"),
        Column("inlet_min_c", FLOAT, "Inlet temperature in the coldest step"),
        Column("exhaust_c", FLOAT, "Mean exhaust temperature"),
        Column("coolant_in_c", FLOAT, "Mean temperature of the coolant entering the node"),
        Column("coolant_out_c", FLOAT, "Mean temperature of the coolant leaving it"),
        Column("coolant_flow_lpm", FLOAT, "Mean flow of the coolant, in litres a minute"),
        Column(
            "implied_flow_lpm",
            FLOAT,
            "The flow that the power and the coolant's rise imply, if it took all the heat",
        ),
        Column("cpu_c", FLOAT, "Mean CPU temperature"),
        Column("cpu_pct", FLOAT, "Mean CPU utilisation"),
        Column("cpu_min_pct", FLOAT, "CPU utilisation in the least busy step"),
        _SLOWEST_FAN,
        *LIMIT_FIGURES,
        *THROTTLED_HOURS,
        *(
            Column(
                f"{part}_clock_lost_pct",
                FLOAT,
                f"In the steps with throttling, how far the {part.upper()} clock was below that of"
                " unthrottled peers at the same utilisation",
            )
            for part in ("cpu", "gpu")
        ),
        *(
            Column(
                name,
                FLOAT,
                f"The hottest {signal.words} reading above the peers' at the same load and time,"
                " with what its own inlet adds. Steps with heavy load count most"
                if signal.heated_by
                else f"The {signal.words} temperature above the peers' at the same time",
            )
            for name, signal in COMPARED.items()
        ),
        Column("evidence_h", FLOAT, "Hours of heavy load in which it could be compared with peers"),
        Column(
            "fan_ratio", FLOAT, "Speed of the slowest fan, divided by the peers' at the same load"
        ),
        Column("light_fan_ratio", FLOAT, "`fan_ratio` in the steps near idle"),
        Column(
            "extra_power_w",
            FLOAT,
            "Power above the peers' at the same CPU utilisation, without the GPUs. Steps with"
            " heavy load count most",
        ),
        Column(
            "extra_kwh",
            FLOAT,
            "Energy above the peers' at the same CPU utilisation, without the GPUs",
        ),
        Column("c_per_w", FLOAT, "Rise of the peers' CPU temperature, in °C per watt"),
        Column("job_extra_w", FLOAT, "Power above that of the other nodes of the same jobs"),
        Column("job_extra_kwh", FLOAT, "Energy above that of the other nodes of the same jobs"),
        Column(
            "stuck",
            pl.List(TEXT),
            "Sensors that were stuck at one value, and are left out of this row",
        ),
        Column(
            "stretches",
            pl.List(pl.Struct({"start": TIME, "end": TIME})),
            "Start and end of each period of readings that has no long gap",
        ),
        _DOUBTED,
    ),
    daily=True,
)

ROOM_STEPS = Table(
    "room_steps",
    "Measured. The readings of each room's nodes, combined into one row per step.",
    key=("time", "room"),
    nullable_key=("room",),
    columns=(
        Column("time", TIME, "Start of the step"),
        ROOM,
        Column("step_s", INT, "Length of the step"),
        Column("nodes", INT, "Number of nodes with an inlet reading"),
        Column("inlet_c", FLOAT, "Mean inlet temperature"),
        Column(
            "inlet_upper_c",
            FLOAT,
            "Inlet temperature that the warmest third of the nodes reach or exceed",
        ),
        Column(
            "above_recommended_c",
            FLOAT,
            "Mean degrees by which the inlets are above 27 °C; other inlets count as 0",
        ),
        Column(
            "below_recommended_c",
            FLOAT,
            "Mean degrees by which the inlets are below 18 °C; other inlets count as 0",
        ),
        Column("exhaust_c", FLOAT, "Mean exhaust temperature"),
        Column("cpu_c", FLOAT, "Mean CPU temperature"),
        Column("power_w", FLOAT, "Total power of the nodes"),
        Column("cpu_power_w", FLOAT, "Total CPU power of the nodes that report it"),
        Column("mem_power_w", FLOAT, "Total memory power of the nodes that report it"),
        Column("gpu_power_w", FLOAT, "Total GPU power of the nodes that report it"),
        Column(
            "active_nodes",
            INT,
            "Number of nodes with a power reading and at least 5% CPU or GPU utilisation",
        ),
        Column("active_power_w", FLOAT, "Total power of the active nodes"),
        Column(
            "quiet_nodes",
            INT,
            "Number of nodes with a power reading and under 5% CPU and GPU utilisation, whether or"
            " not a job holds them",
        ),
        Column("quiet_power_w", FLOAT, "Total power of the quiet nodes"),
    ),
    daily=True,
)

TEMPERATURE_HOURS = Table(
    "temperature_hours",
    "Measured. Daily histograms of temperatures, and of their changes from one step to the next.",
    key=("day", "sensor", "measure", "degrees"),
    columns=(
        DAY,
        Column("sensor", TEXT, "`inlet`, `exhaust`, `cpu`, `gpu`, or `rise` (exhaust minus inlet)"),
        Column(
            "measure",
            TEXT,
            "`level` for the temperature, or `change` for its change since the node's previous"
            " step",
        ),
        Column("degrees", INT, "The level or change, rounded to whole °C"),
        Column("hours", FLOAT, "Node-hours with that value of `degrees`"),
    ),
    daily=True,
)
