"""The tables that hold what was worked out."""

import polars as pl

from .inputs import JOB_KEY, KNOBS, NODE, SENSORS
from .schema import DATE, FLOAT, INT, TEXT, TIME, Column, Table

INTENSITIES = ("cpu", "memory", "cpu_memory", "light", "gpu", "unknown")
BANDS = ("cool", "normal", "warm", "hot")

_DAY = Column("day", DATE, "UTC day")
_INTENSITY = Column("intensity", TEXT, ", ".join(f"`{name}`" for name in INTENSITIES))
_SLOWEST_FAN = Column("slowest_fan_rpm", FLOAT, "Slowest fan")
_NOT_GRIDDED = {"energy_kwh", "io_pct", "system_pct"}

NODE_STEPS = Table(
    "node_steps",
    "Measured. Each sensor's mean on a five-minute grid, coarser if the data is.",
    key=("node", "time"),
    columns=(
        NODE,
        Column("time", TIME, "Start of the step"),
        Column("step_s", INT, "Length of the step"),
        Column("covered_s", FLOAT, "Seconds of the step for which power is known"),
        Column("energy_j", FLOAT, "Energy in those seconds"),
        *(
            Column(c.name, c.dtype, c.meaning, members=c.members if c.name == "cpu_c" else None)
            for c in SENSORS
            if c.name not in _NOT_GRIDDED
        ),
        _SLOWEST_FAN,
    ),
    daily=True,
)

NODE_DAYS = Table(
    "node_days",
    "Each node's day: measured means, and its modelled excess over that day's peers.",
    key=("day", "node"),
    columns=(
        _DAY,
        NODE,
        Column("peers", TEXT, "The group that it was compared with"),
        Column("hours", FLOAT, "Hours with any reading"),
        Column("energy_kwh", FLOAT, "Energy in the covered time"),
        Column("power_w", FLOAT, "Mean power"),
        Column("inlet_c", FLOAT, "Mean inlet temperature"),
        Column("exhaust_c", FLOAT, "Mean exhaust temperature"),
        Column("cpu_c", FLOAT, "Mean CPU temperature"),
        Column("cpu_max_c", FLOAT, "CPU temperature in the hottest step"),
        Column("cpu_pct", FLOAT, "Mean CPU use"),
        _SLOWEST_FAN,
        Column("load_heat_c", FLOAT, "CPU temperature above the peers' at equal load and time"),
        Column("exhaust_heat_c", FLOAT, "The same for exhaust temperature"),
        Column("inlet_excess_c", FLOAT, "Inlet temperature above the peers' at the same time"),
        Column(
            "load", FLOAT, "The load behind those figures: watts less the GPUs', else 50 + CPU use"
        ),
        Column("load_hours", FLOAT, "Hours in which peers ran at a like load"),
        Column("stuck", pl.List(TEXT), "Sensors that were stuck, and are left out of this row"),
        Column(
            "stretches",
            pl.List(pl.Struct({"start": TIME, "end": TIME})),
            "Spans of readings without a long gap",
        ),
    ),
    daily=True,
)

THERMAL_BANDS = Table(
    "thermal_bands",
    "Modelled. Each node's band in each window, corrected for load.",
    key=("window_start", "node"),
    columns=(
        Column("window_start", TIME, "Start of the window"),
        NODE,
        Column("band", TEXT, ", ".join(f"`{name}`" for name in BANDS)),
        Column("excess_c", FLOAT, "Temperature above the peers'"),
        Column("cluster", INT, "HDBSCAN cluster among the peers, coolest first; null is noise"),
    ),
    daily=True,
)

NODE_THERMAL = Table(
    "node_thermal",
    "Modelled. Each node's standing over the look-back, shrunk toward its peers on thin evidence.",
    key=("node",),
    columns=(
        NODE,
        Column("as_of", DATE, "Last day of the look-back"),
        Column("peers", TEXT, "The group that it was compared with"),
        Column(
            "load_heat_c",
            FLOAT,
            "CPU temperature above the peers' at equal heavy load, its own inlet's effect included",
        ),
        Column("exhaust_heat_c", FLOAT, "The same for exhaust temperature"),
        Column("inlet_excess_c", FLOAT, "Inlet temperature above the peers'"),
        Column("power_factor", FLOAT, "Power for the same work, as a multiple of other nodes'"),
        Column("evidence_h", FLOAT, "Hours of heavy load, or their equivalent, behind the heat"),
    ),
)

HOTSPOTS = Table(
    "hotspots",
    "Modelled. Nodes that are hot more often than chance allows, by a margin that matters.",
    key=("node",),
    columns=(
        NODE,
        Column("as_of", DATE, "Last day of the look-back"),
        Column("hot_share", FLOAT, "Share of its windows in the hot band, 0 to 1"),
        Column("excess_c", FLOAT, "The larger of its heat at equal load and its inlet excess"),
        Column("cause", TEXT, "`warm_inlet`, `weak_fan` or `unknown`"),
        Column("since", DATE, "The day on which it turned hot, or its first day of data"),
        Column("status", TEXT, "`new` in its first week after turning hot, else `recurring`"),
    ),
)

JOB_DAYS = Table(
    "job_days",
    "Each job's share of each of its nodes' measured energy, per day.",
    key=("day", "job_id", "attempt", "node"),
    columns=(
        _DAY,
        *JOB_KEY,
        NODE,
        Column("energy_j", FLOAT, "Its share of the node's energy"),
        Column("covered_s", FLOAT, "Seconds of the job for which power is known"),
        Column("alone_s", FLOAT, "Those in which no other job was on the node"),
        Column("whole_s", FLOAT, "Those in which it also held every core"),
        Column("cpu_known_s", FLOAT, "Seconds for which the node's CPU use is known"),
        Column("cpu_busy_s", FLOAT, "Those in which the allocated cores were busy"),
        Column("mem_use", FLOAT, "Memory in use, as a share of the allocated cores' memory"),
    ),
    daily=True,
)

JOB_ENERGY = Table(
    "job_energy",
    "Energy and energy-delay product of each job that started.",
    key=("job_id", "attempt"),
    columns=(
        *JOB_KEY,
        Column("energy_j", FLOAT, "In the covered time only; never extrapolated"),
        Column(
            "edp_js",
            FLOAT,
            "`energy_j` times `elapsed_s`; null until it ends, or under half covered",
        ),
        Column(
            "method", TEXT, "`measured` (whole nodes), `apportioned` (modelled share) or `none`"
        ),
        Column("coverage", FLOAT, "Share of its node-seconds for which power is known, 0 to 1"),
    ),
)

ENERGY_LEDGER = Table(
    "energy_ledger",
    "Each day's measured energy and its modelled split. The three parts add up to the whole.",
    key=("day",),
    columns=(
        _DAY,
        Column("metered_kwh", FLOAT, "At the nodes, not the utility's bill"),
        Column("jobs_kwh", FLOAT, "Charged to jobs"),
        Column("idle_kwh", FLOAT, "The idle draw of unallocated cores"),
        Column("unattributed_kwh", FLOAT, "What no job explains"),
        Column(
            "coverage", FLOAT, "Share of the day's node-seconds for which power is known, 0 to 1"
        ),
    ),
    daily=True,
)

USER_PROFILES = Table(
    "user_profiles",
    "Modelled. Each user's intensity, weighted by core-hours and recency.",
    key=("user_name",),
    columns=(
        Column("user_name", TEXT, "Owner"),
        _INTENSITY,
        Column("confidence", FLOAT, "Share of the weight behind that label, 0 to 1"),
        Column("jobs", INT, "Jobs in the lake"),
        Column("core_hours", FLOAT, "Core-hours that they held"),
        Column("energy_kwh", FLOAT, "Energy charged to them"),
    ),
)

EDP_ESTIMATES = Table(
    "edp_estimates",
    "Time, energy and EDP of each application at each setting that it may be given.",
    key=("app", "user_name", "node_type", *(knob.name for knob in KNOBS)),
    columns=(
        Column("app", TEXT, "Application"),
        Column("user_name", TEXT, "Null: any user"),
        Column("node_type", TEXT, "Hardware model; null: any"),
        *KNOBS,
        Column("time_s", FLOAT, "Run time"),
        Column("energy_j", FLOAT, "Energy"),
        Column("edp_js", FLOAT, "Energy-delay product"),
        Column("basis", TEXT, "`measured`, `predicted`, or `default`: no change is shown to gain"),
    ),
)

MODEL_SCORES = Table(
    "model_scores",
    "Each model's error on data that it has not seen, beside a simple baseline. Lower is better.",
    key=("model", "metric", "baseline"),
    columns=(
        Column("model", TEXT, "The model"),
        Column("metric", TEXT, "What is scored"),
        Column("value", FLOAT, "The model's score"),
        Column("baseline", TEXT, "The simple rule"),
        Column("baseline_value", FLOAT, "The rule's score on the same data"),
        Column("cases", INT, "Applications or submissions held out"),
    ),
)

PLACEMENT = Table(
    "placement",
    "Where and how each application should run: its best setting on each node type, by EDP.",
    key=("app", "user_name", "partition", "rank"),
    columns=(
        *EDP_ESTIMATES.columns[:2],
        Column("partition", TEXT, "Null: any partition"),
        Column("rank", INT, "From 1; later ranks are fallbacks"),
        *EDP_ESTIMATES.columns[2:],
    ),
)

NODE_PLACEMENT = Table(
    "node_placement",
    "Modelled. The order in which to fill nodes, for each intensity.",
    key=("intensity", "rank"),
    columns=(
        _INTENSITY,
        NODE,
        Column("rank", INT, "From 1, best first"),
        Column("tier", INT, "From 1: a few coarse steps of the rank, for scheduler weights"),
        Column("node_type", TEXT, "Hardware model"),
        Column("node_class", TEXT, "`cool`, `normal`, `warm` or `hotspot`"),
        Column("score_c", FLOAT, "Excess temperature plus a charge for power; null: no data"),
    ),
)
