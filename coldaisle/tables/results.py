"""The tables of energy, predictions and placement."""

from .inputs import DAY, JOB_KEY, KNOBS, NODE
from .schema import FLOAT, INT, TEXT, Column, Table, one_of

INTENSITIES = ("cpu", "memory", "cpu_memory", "light", "gpu", "unknown")

_INTENSITY = Column("intensity", TEXT, one_of(INTENSITIES))

JOB_DAYS = Table(
    "job_days",
    "Each job's share of each of its nodes' measured energy, per day.",
    key=("day", "job_id", "attempt", "node"),
    columns=(
        DAY,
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
        DAY,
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
        Column("cases", INT, "Applications, submissions or steps held out"),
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
