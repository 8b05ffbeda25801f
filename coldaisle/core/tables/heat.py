"""The tables about heat: which nodes are hot, why, since when, and how close to their limits."""

import polars as pl

from .components import HEATED_BY
from .grids import LIMIT_FIGURES, PEERS, ROOM
from .inputs import NODE
from .schema import BOOL, DATE, FLOAT, INT, TEXT, TIME, Column, Table, choice
from .signals import SENSORS_WITH_LIMITS

CAUSES = (
    "warm_inlet",
    "heat_transfer",
    "weak_fan",
    "high_power",
    "chassis_position",
    "suspect_sensor",
    "unknown",
)
# Where a limit can come from, in order of precedence. Each phrase can follow "comes from".
LIMIT_SOURCES = {
    "node_type": "the node type's setting",
    "site": "the site's setting",
    "bmc": "the hardware's own thresholds",
    "default": "coldaisle's default",
}

_AS_OF = Column("as_of", DATE, "Last day of the look-back")
_EPISODE = (
    Column("components", pl.List(TEXT), "The hot components, named as in `component_days`"),
    Column("component", TEXT, "The one of those with the largest excess"),
    Column("excess_c", FLOAT, "That component's mean excess, over at most one look-back"),
    choice("cause", "Likely cause", CAUSES, required=False),
    Column(
        "extent",
        TEXT,
        "Where the problem is. For `warm_inlet`: `node`, `zone`, `neighbours`, `rack_top` or"
        " `rack`. For `heat_transfer`: `one_socket`, `all_sockets` or `gpu`. For"
        " `suspect_sensor`: `inlet` or `cpu`",
    ),
    Column("evidence", TEXT, "A sentence with the evidence for the cause"),
    Column("action", TEXT, "What a technician should do"),
    Column(
        "since",
        DATE,
        "The day on which the node became hot, or its first day of data if it was already hot",
    ),
    Column(
        "changed_on",
        DATE,
        "The latest day on which the excess shifted upward; null if no shift was seen",
    ),
    Column("before_c", FLOAT, "The node's excess before `changed_on`"),
    Column("episode", INT, "Number of the episode among this node's episodes, from 1"),
)
_EPISODE_TEST = (
    Column(
        "signal",
        TEXT,
        "What is hot: `heat` (all CPUs, or the exhaust), `socket`, `gpu`, `inlet` or `power`",
    ),
    Column("threshold_c", FLOAT, "The excess at which the hot band of `component` began"),
    Column("is_dated", BOOL, "Whether the data shows that the node was not hot before `since`"),
    Column("seen_on", DATE, "The first day with enough data to call the node a hotspot"),
)
_ASHRAE_RANGES = "`recommended`, `A1` to `A4` or `outside`"

NODE_THERMAL = Table(
    "node_thermal",
    "Modelled. Each node's excess over its peers during the look-back. An excess based on little"
    " data is pulled toward zero.",
    key=("node",),
    columns=(
        NODE,
        _AS_OF,
        PEERS,
        Column(
            "load_heat_c",
            FLOAT,
            "CPU temperature above the peers' at the same heavy load. It includes the effect of"
            " the node's own inlet temperature",
        ),
        Column(
            "exhaust_heat_c", FLOAT, "Exhaust temperature above the peers' at the same heavy load"
        ),
        Column(
            "gpu_heat_c", FLOAT, "The hottest GPU's temperature above the peers' at equal power"
        ),
        Column("inlet_excess_c", FLOAT, "Inlet temperature above the peers'"),
        Column(
            "position",
            TEXT,
            "The node's position in its chassis; null unless the positions differ in temperature",
        ),
        Column(
            "position_c",
            FLOAT,
            "Typical excess of the nodes in that position, after subtracting their inlet excess",
        ),
        Column(
            "power_factor",
            FLOAT,
            "The node's power divided by that of the other nodes of the same jobs; null if it"
            " has run no suitable multi-node job",
        ),
        Column(
            "speed_factor",
            FLOAT,
            "The clock of its slowest GPU under heavy load in the last 60 days, or else of its"
            " CPUs, divided by the peers'; null if no clock is logged",
        ),
        Column(
            "evidence_h",
            FLOAT,
            "Hours of heavy load behind `load_heat_c`. An hour of lighter load counts as a"
            " fraction",
        ),
        Column(
            "own_past_days",
            INT,
            "Days of the node's whole history with enough load to be compared with each other",
        ),
    ),
)

HOTSPOTS = Table(
    "hotspots",
    "Modelled. The current hotspots: nodes with a component in the hot band in most of its"
    " recent windows. Nodes that are off or silent are left out.",
    key=("node",),
    columns=(
        NODE,
        _AS_OF,
        Column(
            "hot_share",
            FLOAT,
            "Share of the windows behind `excess_c` in which `component` was hot, 0 to 1",
        ),
        *_EPISODE,
        Column(
            "status",
            TEXT,
            "`new` for a week after the node became hot, `worsening` for a week after its excess"
            " rose further, otherwise `recurring`",
        ),
        Column(
            "acknowledged_until",
            TIME,
            "When the operator's acknowledgement expires; null if none is in force",
        ),
        *_EPISODE_TEST,
        Column("previous_cause", TEXT, "The cause before it changed in the look-back, if it did"),
        Column("cause_changed_on", DATE, "The first day with the present cause, if it changed"),
    ),
)

HOTSPOT_EPISODES = Table(
    "hotspot_episodes",
    "Modelled. Every period in which a node was a hotspot, including the current ones.",
    key=("node", "since"),
    columns=(
        NODE,
        *_EPISODE,
        Column(
            "status",
            TEXT,
            "As in `hotspots`; or `resolved`; or `silent` if the node's readings ended, or it"
            " was switched off, while it was hot",
        ),
        Column("last_day", DATE, "The last day of data in the episode"),
        Column("resolved_on", DATE, "The first day on which the node was normal again"),
        Column("after_c", FLOAT, "The node's excess from `resolved_on` onward"),
        *_EPISODE_TEST,
        Column("resolution_seen_on", DATE, "The first day with enough data to call it resolved"),
    ),
)

REPAIRS = Table(
    "repairs",
    "Modelled. Each repair in `notes`, judged by the test of `node_shifts`.",
    key=("node", "time", "text"),
    nullable_key=("text",),
    columns=(
        NODE,
        Column("time", TIME, "When the repair was made"),
        Column("text", TEXT, "The operator's comment on the repair"),
        Column("before_c", FLOAT, "Excess over the peers before the repair, at equal conditions"),
        Column("after_c", FLOAT, "Excess after the repair, on the same signal"),
        Column("days_after", INT, "Number of days of data behind `after_c`"),
        Column(
            "outcome",
            TEXT,
            "Effect of the repair: `worked`, `helped` (cooler, but still a hotspot), `no_change`,"
            " `worse`, or `too_early` if there is too little load on either side to tell",
        ),
        Column("signal", TEXT, "The signal that changed most, named as in `node_shifts`"),
        Column("threshold_c", FLOAT, "The smallest change that would have counted as an effect"),
    ),
)

ROOM_EVENTS = Table(
    "room_events",
    "Modelled. Periods in which a third or more of a room's inlets were warmer than usual.",
    key=("start_time", "room", "kind"),
    nullable_key=("room",),
    columns=(
        ROOM,
        Column(
            "kind",
            TEXT,
            "`sudden_rise`, as in a cooling failure, or `warm_spell`, which lasts five days or"
            " more",
        ),
        Column("start_time", TIME, "When the event began"),
        Column("end_time", TIME, "When the event ended, or the end of the data if it has not"),
        Column(
            "peak_c",
            FLOAT,
            "Highest `room_steps.inlet_upper_c` in the event; for a warm spell, its highest"
            " daily median",
        ),
        Column("usual_c", FLOAT, "The usual level that `peak_c` is compared with"),
    ),
)

HEAT_MODELS = Table(
    "heat_models",
    "Modelled. Curves that predict temperature from power and inlet temperature, for each peer"
    " group and each of its nodes.",
    key=("peers", "sensor", "node"),
    nullable_key=("peers", "node"),
    columns=(
        PEERS,
        Column("sensor", TEXT, "The predicted column of `telemetry`, such as `cpu_c` or `gpu3_c`"),
        HEATED_BY,
        Column("node", TEXT, "Host name; null for the group's typical node"),
        Column(
            "load_w",
            pl.List(FLOAT),
            "The curve's loads, from idle to full load",
        ),
        Column(
            "temperature_c",
            pl.List(FLOAT),
            "Predicted temperature at each `load_w`, with the inlet at `inlet_c` and the GPUs at"
            " `gpu_w`",
        ),
        Column(
            "inlet_c", FLOAT, "The group's mean inlet temperature; null without an inlet sensor"
        ),
        Column(
            "per_inlet", FLOAT, "°C to add for each degree of inlet temperature above `inlet_c`"
        ),
        Column("gpu_w", FLOAT, "The power of the node's (other) GPUs at full load"),
        Column("per_gpu_w", FLOAT, "°C to add for each watt of GPU power above `gpu_w`"),
        Column(
            "coolant_c",
            FLOAT,
            "The node's liquid coolant at which the curve holds. Each degree more adds a degree",
        ),
        Column(
            "error_c",
            FLOAT,
            "The model's mean absolute error on the last third of the days, when fitted on the"
            " earlier days",
        ),
        Column(
            "line_error_c",
            FLOAT,
            "Error on the same days of a baseline: the group's straight line on power",
        ),
        Column(
            "mean_error_c",
            FLOAT,
            "Error on the same days of a baseline: the node's mean temperature",
        ),
        Column("cases", INT, "Number of steps that the errors were measured on"),
    ),
)

NODE_LIMITS = Table(
    "node_limits",
    "The temperature limits of every node in `nodes`, and where each limit came from.",
    key=("node",),
    columns=(
        NODE,
        *(
            Column(f"{part}_c", FLOAT, f"Limit of the {name} temperature")
            for part, name in SENSORS_WITH_LIMITS.items()
        ),
        *(
            choice(f"{part}_source", f"Where `{part}_c` came from", LIMIT_SOURCES, required=False)
            for part in SENSORS_WITH_LIMITS
        ),
    ),
)

NODE_RISK = Table(
    "node_risk",
    "Each node over the look-back: measured hours at the temperature limits, extra energy, and"
    " modelled headroom.",
    key=("node",),
    columns=(
        NODE,
        _AS_OF,
        *LIMIT_FIGURES,
        Column("inlet_high_c", FLOAT, "Median of the node's daily highest inlet temperatures"),
        Column(
            "ashrae_class",
            TEXT,
            "The narrowest ASHRAE range that held the node's inlet temperature in every step:"
            f" {_ASHRAE_RANGES}",
        ),
        Column(
            "full_load_c",
            FLOAT,
            "Predicted CPU temperature at full load, with the inlet at `inlet_high_c`",
        ),
        Column("headroom_c", FLOAT, "The node's CPU limit minus `full_load_c`"),
        Column(
            "supply_rise_c",
            FLOAT,
            "How much warmer the inlet air could be before the inlet or the CPU reaches its limit",
        ),
        Column("extra_kwh", FLOAT, "Energy above what other nodes used for the same work"),
        Column(
            "extra_basis",
            TEXT,
            "What `extra_kwh` compares with: peers at the same `cpu_use` or, failing that, the"
            " other nodes of the `same_job`",
        ),
        Column("extra_cost", FLOAT, "Cost of `extra_kwh` at `cost.price_per_kwh`"),
        Column("extra_co2_kg", FLOAT, "Emissions of `extra_kwh` at `cost.co2_g_per_kwh`"),
    ),
)

ROOM_RISK = Table(
    "room_risk",
    "Each room over the look-back: measured cooling indices, and a modelled limit on how much"
    " warmer the supply air could be.",
    key=("room",),
    nullable_key=("room",),
    columns=(
        ROOM,
        _AS_OF,
        Column(
            "ashrae_class",
            TEXT,
            "The narrowest ASHRAE range that held every inlet of the room in every step:"
            f" {_ASHRAE_RANGES}",
        ),
        Column(
            "rci_high_pct",
            FLOAT,
            "Rack cooling index for warm inlets; 100 means that no inlet was above 27 °C",
        ),
        Column(
            "rci_low_pct",
            FLOAT,
            "Rack cooling index for cold inlets; 100 means that no inlet was below 18 °C",
        ),
        Column(
            "supply_rise_c",
            FLOAT,
            "How much warmer the supply air could be before the first node reaches a limit;"
            " negative if a node would already exceed one. Nodes that are off, silent or have a"
            " suspect sensor are left out",
        ),
        Column("limiting_node", TEXT, "The node that would reach a limit first"),
        Column(
            "fixed_supply_rise_c",
            FLOAT,
            "`supply_rise_c` if every hotspot were fixed and behaved as its peers do",
        ),
        Column(
            "fixed_limiting_node",
            TEXT,
            "The node that would reach a limit first if every hotspot were fixed",
        ),
        Column("limiting_part", TEXT, "The limit that `limiting_node` reaches: `cpu` or `inlet`"),
        Column("above_recommended_h", FLOAT, "Hours in which at least one inlet was above 27 °C"),
        Column("below_recommended_h", FLOAT, "Hours in which at least one inlet was below 18 °C"),
        Column("inlet_max_c", FLOAT, "The highest inlet temperature of any node in any step"),
        Column("hottest_node", TEXT, "The node that had `inlet_max_c`"),
        Column(
            "hottest_doubt",
            TEXT,
            "Why `inlet_max_c` is in doubt: the node was `off` on that day, or has a"
            " `suspect_sensor` at its inlet; null if neither",
        ),
        Column("inlet_min_c", FLOAT, "The lowest inlet temperature of any node in any step"),
        Column("coldest_node", TEXT, "The node that had `inlet_min_c`"),
        Column("coldest_doubt", TEXT, "As `hottest_doubt`, for `inlet_min_c`"),
        Column("trusted_inlet_max_c", FLOAT, "`inlet_max_c` without the readings in such doubt"),
        Column("trusted_inlet_min_c", FLOAT, "`inlet_min_c` without the readings in such doubt"),
        Column("trusted_ashrae_class", TEXT, "`ashrae_class` without the readings in such doubt"),
    ),
)
