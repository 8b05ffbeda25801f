"""The sensors that coldaisle knows, and the input tables of their readings and thresholds."""

from .inputs import NODE
from .schema import FLOAT, TEXT, TIME, Column, Members, Table, choice
from .signals import SIGNALS

# The ranges of valid readings. Dead sensors report 0, 127, 255 or 65535, so a range excludes those
# values unless a real reading can have them. A fan can really stop, so its range includes 0.
_PERCENT_RANGE = (0, 100)
_COMPONENT_RANGE_W = (0, 30_000)
_CLOCK_RANGE_MHZ = (1, 10_000)

# What a GPU says about its own health, by the end of its columns' names: the meaning, and the
# highest possible value. These are codes and counts, so a step has the highest and not the mean.
GPU_HEALTH = {
    "xid": ("NVIDIA's code for a GPU's last error, or 0", 999),
    "ecc_errors": ("A GPU's count of memory errors that could not be corrected", 1e9),
    "remapped_rows": ("A GPU's count of memory rows that it replaced after such errors", 1e6),
    "corrected_rows": ("A GPU's count of memory rows that it replaced after corrected errors", 1e6),
    "remap_failed": ("1 if a GPU could not replace a bad memory row, and else 0", 1),
}

SENSORS = (
    *(signal.column for signal in SIGNALS.values()),
    Column("fan_rpm", FLOAT, "Mean speed of the fans", (0, 50_000), Members("fan{}_rpm", "mean")),
    Column(
        "fan_pct",
        FLOAT,
        "Mean duty cycle of the fans",
        _PERCENT_RANGE,
        Members("fan{}_pct", "mean"),
    ),
    Column("airflow_cfm", FLOAT, "Airflow through the node, in cubic feet per minute", (0, 5_000)),
    Column(
        "coolant_flow_lpm", FLOAT, "Coolant's flow through the node, in litres a minute", (0, 250)
    ),
    Column("coolant_leak", FLOAT, "1 if a leak sensor of the node is wet, and else 0", (0, 1)),
    Column(
        "power_w",
        FLOAT,
        "Power of the whole node, over all power supplies",
        (1, 30_000),
        # A spare power supply can draw nothing.
        Members("psu{}_w", "sum", valid=_COMPONENT_RANGE_W),
    ),
    Column(
        "cpu_power_w",
        FLOAT,
        "Total power of the CPU sockets",
        _COMPONENT_RANGE_W,
        Members("cpu{}_w", "sum"),
    ),
    Column(
        "mem_power_w",
        FLOAT,
        "Total power of the memory",
        _COMPONENT_RANGE_W,
        Members("dram{}_w", "sum"),
    ),
    Column(
        "gpu_power_w",
        FLOAT,
        "Total power of the GPUs",
        _COMPONENT_RANGE_W,
        Members("gpu{}_w", "sum"),
    ),
    Column("energy_kwh", FLOAT, "Reading of the node's cumulative energy meter", (0, 1e9)),
    Column("cpu_pct", FLOAT, "CPU utilisation", _PERCENT_RANGE),
    Column(
        "gpu_pct",
        FLOAT,
        "Mean utilisation of the GPUs",
        _PERCENT_RANGE,
        Members("gpu{}_pct", "mean"),
    ),
    Column(
        "gpu_dram_pct",
        FLOAT,
        "Mean share of the time in which the GPUs' memory was sending or receiving",
        _PERCENT_RANGE,
        Members("gpu{}_dram_pct", "mean"),
    ),
    Column("mem_pct", FLOAT, "Memory utilisation", _PERCENT_RANGE),
    Column("io_pct", FLOAT, "I/O utilisation", _PERCENT_RANGE),
    Column("system_pct", FLOAT, "System utilisation, as the node reports it", _PERCENT_RANGE),
    Column("cpu_mhz", FLOAT, "Mean clock of the CPU cores", _CLOCK_RANGE_MHZ),
    Column(
        "gpu_mhz",
        FLOAT,
        "Mean clock of the GPUs' cores",
        _CLOCK_RANGE_MHZ,
        Members("gpu{}_mhz", "mean"),
    ),
    Column(
        "cpu_throttled_pct",
        FLOAT,
        "100 if a CPU's count of thermal throttles rose since the previous reading, and else 0",
        _PERCENT_RANGE,
    ),
    Column(
        "gpu_throttled_pct",
        FLOAT,
        "Share of the time in which heat slowed a GPU, for the GPU with the largest share",
        _PERCENT_RANGE,
        Members("gpu{}_throttled_pct", "max"),
    ),
    Column(
        "gpu_capped_pct",
        FLOAT,
        "Share of the time in which a power limit slowed a GPU, for the GPU with the largest share",
        _PERCENT_RANGE,
        Members("gpu{}_capped_pct", "max"),
    ),
    Column(
        "gpu_energy_kwh",
        FLOAT,
        "Total of the GPUs' cumulative energy counters, which show that the GPUs still answer",
        (0, 1e9),
        Members("gpu{}_energy_kwh", "sum"),
    ),
    *(
        Column(
            f"gpu_{name}",
            FLOAT,
            f"{meaning}. The highest among the GPUs",
            (0, highest),
            Members(f"gpu{{}}_{name}", "max"),
        )
        for name, (meaning, highest) in GPU_HEALTH.items()
    ),
)

TELEMETRY = Table(
    "telemetry",
    "Measured. The nodes' sensor readings: one row per node and exact time of reading.",
    key=("time", "node"),
    columns=(Column("time", TIME, "When the reading was taken"), NODE, *SENSORS),
    daily=True,
)

GPU_JOBS = Table(
    "gpu_jobs",
    "The job that held a GPU when it was read, from the label `hpc_job` of the GPU's readings.",
    key=("time", "node", "gpu", "job_id"),
    columns=(
        Column("time", TIME, "When the reading was taken"),
        NODE,
        Column("gpu", TEXT, "The GPU's number, as in the column `gpu0_w` of `telemetry`"),
        Column("job_id", TEXT, "The job's `job_id` or `raw_id` in `jobs`"),
    ),
    daily=True,
)

GPU_IDENTITIES = Table(
    "gpu_identities",
    "Which GPU was in each place, from the labels of its readings. Each GPU has a row for its first"
    " reading of each day, and one for its last.",
    key=("time", "node", "component"),
    columns=(
        Column("time", TIME, "When the reading was taken"),
        NODE,
        Column("component", TEXT, "The GPU, such as `gpu3` for the column `gpu3_c` of `telemetry`"),
        Column(
            "uuid", TEXT, "Its UUID, or the serial number of an AMD GPU whose UUID is not given"
        ),
        Column("model", TEXT, "Its model, as the input spells it"),
    ),
    daily=True,
)

_SOFTWARE = {"bios": "the BIOS", "driver": "the GPUs' driver"}
# A site may map a column of text to one of these, as it maps a sensor.
_VERSIONS = tuple(
    Column(f"{name}_version", TEXT, f"The version of {words}") for name, words in _SOFTWARE.items()
)
NODE_VERSIONS = Table(
    "node_versions",
    "The versions that the collectors report. Each has a row for the first time that it was seen on"
    " each day, and one for the last.",
    key=("time", "node", "software"),
    columns=(
        Column("time", TIME, "When the version was reported"),
        NODE,
        choice("software", "What has this version, where `driver` is that of the GPUs", _SOFTWARE),
        Column("version", TEXT, "The version, as the input spells it"),
    ),
    daily=True,
)
# The tables that keep only each day's first and last row of what stays the same.
KEPT_BY_ENDS = (GPU_IDENTITIES, NODE_VERSIONS)

# The electricity meters of a facility, and what each one covers.
METERS = {
    "it": "the computers, storage and network",
    "cooling": "the cooling",
    "facility": "the whole facility",
}
ROOM_MEASURES = (
    Column("cold_aisle_c", FLOAT, "Air temperature in a cold aisle", (1, 70)),
    Column("hot_aisle_c", FLOAT, "Air temperature in a hot aisle", (1, 90)),
    Column("room_c", FLOAT, "Air temperature elsewhere in the room", (1, 70)),
    Column("supply_c", FLOAT, "Temperature of the air leaving a cooling unit", (1, 70)),
    Column("return_c", FLOAT, "Temperature of the air entering a cooling unit", (1, 90)),
    Column("water_supply_c", FLOAT, "Temperature of the cooling water supplied", (1, 80)),
    Column("water_return_c", FLOAT, "Temperature of the cooling water returned", (1, 90)),
    Column("water_flow_lpm", FLOAT, "Flow of the cooling water, in litres a minute", (0, 1e6)),
    Column("primary_supply_c", FLOAT, "Temperature of the building's water into a CDU", (1, 80)),
    Column("primary_return_c", FLOAT, "Temperature of the building's water out of a CDU", (1, 90)),
    Column("primary_flow_lpm", FLOAT, "Flow of the building's water through a CDU", (0, 1e6)),
    Column("water_leak", FLOAT, "1 if a leak sensor outside the nodes is wet, and else 0", (0, 1)),
    Column("pdu_power_w", FLOAT, "Power through a rack's power distribution unit", (0, 2e6)),
    Column("humidity_pct", FLOAT, "Relative humidity", (1, 100)),
    Column("outdoor_c", FLOAT, "Temperature of the air outside the building", (-60, 60)),
    *(
        Column(f"{meter}_{quantity}", FLOAT, f"{words} {covers}", valid)
        for meter, covers in METERS.items()
        for quantity, words, valid in (
            ("power_w", "Electrical power of", (0, 1e9)),
            ("energy_kwh", "Running total, or amount until the next reading, of", (0, 1e12)),
        )
    ),
    # Market prices are sometimes negative.
    Column("price_per_kwh", FLOAT, "Price of electricity", (-1e4, 1e5)),
    Column("co2_g_per_kwh", FLOAT, "Grams of CO2 emitted per kWh of electricity", (0, 2000)),
)

ROOM_READINGS = Table(
    "room_readings",
    "Measured. One row per reading of a sensor in an aisle, a room or a cooling unit, of a"
    " PDU or a facility's meter, or of the price or emissions of electricity.",
    key=("time", "place", "sensor"),
    nullable_key=("place",),
    columns=(
        Column("time", TIME, "When the reading was taken"),
        Column(
            "place", TEXT, "The device or location that the input names, or `room` if it names none"
        ),
        Column("sensor", TEXT, "Name of the sensor in the input"),
        choice("measure", "What the sensor measures", [m.name for m in ROOM_MEASURES]),
        Column("value", FLOAT, "The reading, in the unit that the name in `measure` ends with"),
    ),
    daily=True,
)


def sensor_column(name: str) -> Column | None:
    """Return the node or room sensor column called `name`, or None if there is none.

    These are the columns that the `sensors` setting may map a sensor's name to.
    """
    if column := TELEMETRY.column(name):
        return column if column.valid else None
    return next((other for other in (*ROOM_MEASURES, *_VERSIONS) if other.name == name), None)


BAD_READINGS = Table(
    "bad_readings",
    "Readings that are impossible or are not numbers. They are null in `telemetry`.",
    key=("time", "node", "sensor"),
    nullable_key=("node",),
    columns=(
        Column("time", TIME, "When the reading was taken"),
        NODE,
        Column("sensor", TEXT, "The column of `telemetry` that the reading was meant for"),
        Column("text", TEXT, "The bad reading, as text"),
    ),
    daily=True,
)

SENSOR_THRESHOLDS = Table(
    "sensor_thresholds",
    "The hardware's newest upper thresholds for the CPU, GPU, memory and inlet temperatures.",
    key=("node", "sensor"),
    columns=(
        NODE,
        Column("sensor", TEXT, "The column of `telemetry` that the sensor fills, such as `cpu1_c`"),
        Column("warning_c", FLOAT, "Upper non-critical threshold; null if none is set"),
        Column("critical_c", FLOAT, "Upper critical threshold; null if none is set"),
        Column(
            "default_c",
            FLOAT,
            "coldaisle's default limit for this kind of sensor, such as an AMD GPU's junction; null"
            " if the usual default applies",
        ),
    ),
)
