"""The tables about waste, the facility's energy, and what could be saved."""

import polars as pl

from .inputs import DAY, JOB_KEY
from .schema import BOOL, FLOAT, INT, TEXT, TIME, Column, Table, choice

WASTE_KINDS = ("idle_cpus", "idle_gpus", "failed", "timed_out")

WASTED_HARDWARE = (
    Column("core_hours", FLOAT, "Core-hours wasted; null for `idle_gpus`"),
    Column("gpu_hours", FLOAT, "GPU-hours wasted; null if there are none"),
    Column("total_cost", FLOAT, "`wasted_cost` plus those hours at their prices, as far as known"),
)

JOB_WASTE = Table(
    "job_waste",
    "Modelled. The CPUs and GPUs that each job held but left idle, and the work that it lost by"
    " failing or timing out. A job's rows add up to at most its energy.",
    key=("job_id", "attempt", "kind"),
    columns=(
        *JOB_KEY,
        choice("kind", "What was wasted", WASTE_KINDS),
        Column(
            "wasted_kwh",
            FLOAT,
            "Energy wasted in the time with power readings; null if there is none",
        ),
        Column("wasted_cost", FLOAT, "Its cost, at the mean price during the job"),
        Column("wasted_co2_kg", FLOAT, "Its emissions, at the mean rate during the job"),
        Column("wasted_hours", FLOAT, "GPU-hours wasted for `idle_gpus`, and otherwise core-hours"),
        Column("held", FLOAT, "Number of GPUs held for `idle_gpus`, and otherwise of CPUs"),
        Column("used", FLOAT, "How many of them were busy on average, at most"),
        Column("needed", FLOAT, "How many would have covered the job's peak use and its memory"),
        choice("basis", "The evidence", ("sensors", "accounting", "state")),
        *WASTED_HARDWARE,
    ),
    daily=True,
    of_jobs=True,
)

WASTE_NOTES = Table(
    "waste_notes",
    "A note for each user whose jobs wasted much in the last 28 days, or would gain from a lower"
    " GPU clock. It is ready to send.",
    key=("user_name",),
    columns=(
        Column("user_name", TEXT, "User who owns the jobs"),
        Column("wasted_kwh", FLOAT, "Energy that the user's jobs wasted then, without time-outs"),
        Column("text", TEXT, "The note: the worst jobs, and what to ask for next time"),
        Column("total_cost", FLOAT, "What that energy and the wasted hardware cost"),
    ),
)

FACILITY_HOURS = Table(
    "facility_hours",
    "Measured. The facility's meters, temperatures and rates, as means over each hour. A value is"
    " null if it is known for under half of the hour.",
    key=("time",),
    columns=(
        Column("time", TIME, "Start of the hour"),
        Column("nodes_kw", FLOAT, "Power of the nodes that have readings"),
        Column("coverage", FLOAT, "Share of the nodes' time that `nodes_kw` covers, 0 to 1"),
        Column("it_kw", FLOAT, "Power at the meters of the computers, storage and network"),
        Column("cooling_kw", FLOAT, "Power at the meters of the cooling"),
        Column("facility_kw", FLOAT, "Power at the meters of the whole facility"),
        Column(
            "supply_c",
            FLOAT,
            "Temperature of the supply air, or else of the cold aisles, or else of the inlets",
        ),
        Column("outdoor_c", FLOAT, "Temperature outside the building"),
        Column("price_per_kwh", FLOAT, "Price of electricity, from `room_readings`"),
        Column("co2_g_per_kwh", FLOAT, "Emissions of electricity, from `room_readings`"),
    ),
)

FACILITY_METERS = Table(
    "facility_meters",
    "The facility's meters in `room_readings`, and which of them count in `facility_hours`.",
    key=("measure", "sensor", "place"),
    nullable_key=("place",),
    columns=(
        Column("measure", TEXT, "What the meter measures, as in `room_readings`"),
        Column("sensor", TEXT, "Name of the meter in the input"),
        Column("place", TEXT, "The device or location that the input names"),
        Column("mean_kw", FLOAT, "The meter's mean power"),
        Column("used", BOOL, "Whether it is part of the total; false if another meter covers it"),
        Column("spikes", INT, "Number of lone readings that were too high to believe"),
        Column("too_high_h", INT, "Hours that are left out, as they were far above the IT's load"),
    ),
)

FACILITY_DAYS = Table(
    "facility_days",
    "Each day's energy of the whole facility, and its power usage effectiveness (PUE).",
    key=("day",),
    columns=(
        DAY,
        Column("it_kwh", FLOAT, "Energy at the IT meters, or without those at the nodes"),
        Column("cooling_kwh", FLOAT, "Energy at the cooling's meters"),
        Column("facility_kwh", FLOAT, "Energy of the whole facility, as `method` says"),
        Column("pue", FLOAT, "`facility_kwh` divided by `it_kwh`; null if that is below 1"),
        Column("hours", FLOAT, "Hours that the figures cover: those in which every meter was read"),
        choice(
            "method",
            "Whether `facility_kwh` is from its own meter, is the IT's and the cooling's energy"
            " together, or is the IT's energy times the setting `cost.pue`",
            ("metered", "it_and_cooling", "stated"),
        ),
        choice("it_source", "Where `it_kwh` is from", ("meter", "nodes")),
    ),
)

COOLING_MODEL = Table(
    "cooling_model",
    "Modelled. The three numbers that say what warmer supply air would save.",
    key=("term",),
    columns=(
        choice(
            "term",
            "The cooling's energy per kWh of IT energy, the share of it that each further °C"
            " saves, or the share by which each °C raises the nodes' power",
            ("cooling_share", "cooling_saved_per_c", "node_power_per_c"),
        ),
        Column("value", FLOAT, "The best estimate"),
        Column("error", FLOAT, "Its standard error, with the doubt about any assumption"),
        choice("basis", "Where the value is from", ("fitted", "stated", "default")),
    ),
)

POWER_SAVING = Table(
    "power_saving",
    "Modelled. The result of the nightly replay with idle nodes switched off. It has one row.",
    key=("start_time",),
    columns=(
        Column("start_time", TIME, "Start of the replayed time"),
        Column("end_time", TIME, "End of the replayed time"),
        Column("saved_kwh", FLOAT, "Energy saved in that time, less that of the boots"),
        Column("saved_low_kwh", FLOAT, "Low end of the 90% interval of `saved_kwh`"),
        Column("saved_high_kwh", FLOAT, "High end of the 90% interval of `saved_kwh`"),
        Column("off_share", FLOAT, "Share of the nodes' time in which they were off"),
        Column("boots", INT, "Number of times that a node was switched on"),
        Column("jobs", INT, "Number of jobs submitted in that time"),
        Column("delayed_jobs", INT, "Number of them that waited for a boot"),
        Column("extra_wait_s", FLOAT, "Change in their mean wait"),
        Column("always_on", pl.List(TEXT), "The nodes that are never switched off"),
        Column("switchable", pl.List(TEXT), "The nodes that may be switched off"),
    ),
)

SAVINGS = Table(
    "savings",
    "Modelled. What each option would save in a year like the recent days. Options overlap, so do"
    " not add them up.",
    key=("option", "number"),
    columns=(
        choice(
            "option",
            "What to do",
            ("warmer_supply", "power_off", "fix_ticket", "end_waste", "gpu_clocks"),
        ),
        Column("number", FLOAT, "The rise in °C, or the ticket's rank in `attention`, or else 1"),
        Column("title", TEXT, "The option in a few words"),
        *(
            Column(f"{name}{end}_per_year", FLOAT, meaning.format(words))
            for name, words in (("kwh", "energy saved"), ("cost", "money saved"))
            for end, meaning in (
                ("", "The {} in a year; negative for a loss"),
                ("_low", "Low end of the 90% interval of the {}"),
                ("_high", "High end of the 90% interval of the {}"),
            )
        ),
        Column("co2_kg_per_year", FLOAT, "Emissions saved in a year"),
        Column("summary", TEXT, "Sentences with the saving and its basis, which name any default"),
        Column("risk", TEXT, "Sentences on what the option risks"),
        Column(
            "nodes",
            pl.List(TEXT),
            "The nodes that would pass a limit, that may be switched off, or that the ticket lists",
        ),
        Column("repairs", pl.List(TEXT), "Those of the nodes that a repair would keep in limits"),
    ),
)
