"""The tables about components: their peers, their excess by window and by day, and their air."""

import polars as pl

from .grids import PEERS
from .inputs import DAY, NODE
from .schema import BOOL, DATE, FLOAT, INT, TEXT, TIME, Column, Table, choice

BANDS = ("cool", "normal", "warm", "hot")

COMPONENT = Column(
    "component",
    TEXT,
    "A socket, GPU or air sensor, named as in the columns of `telemetry`: `cpu1`, `gpu3`, `inlet`."
    " `cpu` and `gpu` are the hottest one, where they are not logged singly. `power` is the heat"
    " that the node's extra power adds",
)
HEATED_BY = Column(
    "heated_by",
    TEXT,
    "The measure of load, such as `gpu{}_w` for a GPU's own power. `load_w` is the node's power"
    " without that of its GPUs",
)
_WINDOW = Column("window_start", TIME, "Start of the window, which lasts `thermal.window_hours`")
_EXCESS = (
    Column(
        "excess_c",
        FLOAT,
        "Temperature above that of the same component in the peers, at the same power and"
        " coolant. Heavy load counts most. Null if there is nothing to compare with",
    ),
    Column("evidence_h", FLOAT, "Hours of heavy load. An hour of lighter load counts for less"),
)

NODE_PEERS = Table(
    "node_peers",
    "Modelled. Each node's peers, from the inventory and from the node's first two weeks of power.",
    key=("node",),
    columns=(
        NODE,
        PEERS,
        Column("liquid", BOOL, "Whether its group's inventory or sensors show cooling by liquid"),
        Column("is_misfiled", BOOL, "Whether its power is clearly that of another `node_type`"),
    ),
)

PEER_LOADS = Table(
    "peer_loads",
    "Modelled. What each group's first two weeks showed about load, which one day may not show.",
    key=("peers", "heated_by", "signal"),
    columns=(
        PEERS,
        HEATED_BY,
        Column("signal", TEXT, "`cpu`, `gpu` or `exhaust`"),
        Column("heavy", FLOAT, "The load at which an hour is a full hour of evidence"),
        Column("light", FLOAT, "The load up to which a chip is near idle; null if that is unknown"),
        Column(
            "c_per_load",
            FLOAT,
            "°C for each unit of load, by which a small group's GPUs are compared with each other",
        ),
        Column("gpu_mhz", FLOAT, "As in `health_norms`"),
        Column("gpu_top_w", FLOAT, "As in `health_norms`"),
    ),
)

IS_GPU = pl.col("component").str.starts_with("gpu")
# A GPU's name, such as `g06:3`. One that is logged without a number has the number 0.
GPU_NAME = pl.format(
    "{}:{}", "node", pl.col("component").str.strip_prefix("gpu").replace("", "0")
).alias("gpu")

COMPONENTS = Table(
    "components",
    "Each socket, GPU and air sensor that has had a temperature. A swapped GPU has two rows.",
    key=("node", "component", "uuid"),
    nullable_key=("uuid",),
    columns=(
        NODE,
        COMPONENT,
        Column("uuid", TEXT, "The GPU's UUID; null if its readings give none"),
        Column("model", TEXT, "The GPU's model; null if its readings give none"),
        Column("first_seen", DATE, "Its first day of readings"),
        Column("last_seen", DATE, "Its last day of readings"),
        Column("since", TIME, "When its UUID or model was first read in this place"),
        Column(
            "position_c",
            FLOAT,
            "A trait of the hardware: how much warmer than the node's average this position runs"
            " under load in all the peers. It is no part of the excess",
        ),
    ),
)

COMPONENT_WINDOWS = Table(
    "component_windows",
    "Modelled. Each component's excess and band in each window in which it could be judged.",
    key=("window_start", "node", "component"),
    columns=(_WINDOW, NODE, COMPONENT, *_EXCESS, choice("band", "The band of `excess_c`", BANDS)),
    daily=True,
)

COMPONENT_DAYS = Table(
    "component_days",
    "Modelled. Each component's excess on each day. Noted incidents are left out.",
    key=("day", "node", "component"),
    columns=(
        DAY,
        NODE,
        COMPONENT,
        *_EXCESS,
        choice("basis", "What it was compared with", ("peers", "siblings"), required=False),
        Column("windows", INT, "Number of its rows in `component_windows`"),
        Column("hot_windows", INT, "Number of those in the hot band"),
        Column("threshold_c", FLOAT, "The excess at which the hot band began"),
        Column("light_c", FLOAT, "The excess in the steps near idle"),
        Column("position_c", FLOAT, "As in `components`"),
        Column(
            "sibling_c",
            FLOAT,
            "In a group of under ten nodes, temperature above that of its typical sibling in the"
            " node, at the same power. It needs three siblings",
        ),
        Column("light_sibling_c", FLOAT, "`sibling_c` in the steps near idle"),
        Column("light_h", FLOAT, "Hours behind `light_sibling_c`"),
        Column("load_h", FLOAT, "`evidence_h`, with the hours that could not be compared too"),
        Column("load", FLOAT, "Its mean load, as a share of heavy load. Heavy load counts most"),
        Column("temperature_c", FLOAT, "Its measured mean temperature, weighted likewise"),
        Column(
            "coolant_c",
            FLOAT,
            "The same for its own liquid coolant, or else for the peers' median inlet",
        ),
        Column("high_c", FLOAT, "Its measured temperature in its hottest step"),
    ),
    daily=True,
)

THERMAL_BANDS = Table(
    "thermal_bands",
    "Modelled. Each node's band in each window: that of its hottest row in `component_windows`."
    " A window in which all its chips were idle has a row only if its inlet was hot.",
    key=("window_start", "node"),
    columns=(
        _WINDOW,
        NODE,
        choice("band", "How the node compares with its peers", BANDS, required=False),
        Column("excess_c", FLOAT, "Temperature above the peers' in the window"),
        COMPONENT,
    ),
    daily=True,
)

THERMAL_ZONES = Table(
    "thermal_zones",
    "Modelled. The nodes that share air, found by HDBSCAN from how their inlets move.",
    key=("node",),
    columns=(
        NODE,
        Column("zone", TEXT, "The zone, named after its first node; null for a node in none"),
    ),
)
