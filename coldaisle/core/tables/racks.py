"""The tables about what serves many nodes at once: coolant loops, and the racks' power."""

import polars as pl

from .grids import ROOM
from .inputs import DAY, NODE
from .readings import ROOM_READINGS
from .schema import DATE, FLOAT, INT, TEXT, TIME, Column, Table, choice

_LOOP = Column(
    "loop",
    TEXT,
    "The loop: the inventory's `loop` or `cdu`, or else the rack, the zone or the peers. A CDU that"
    " serves several loops has rows of its own too",
)
_FLOW_BASIS = choice(
    "flow_basis",
    "Whether the flow is measured, or is the power over the rise in the coolant's temperature",
    ("measured", "modelled"),
    required=False,
)

WATER_DAYS = Table(
    "water_days",
    "Measured. The daily means of the water's sensors in `room_readings`.",
    key=("day", "place", "sensor"),
    nullable_key=("place",),
    columns=(
        DAY,
        *ROOM_READINGS.columns[1:4],
        Column("value", FLOAT, "The mean reading"),
        Column("wet_from", TIME, "The first time at which a leak sensor was wet"),
        Column("wet_until", TIME, "The last such time"),
    ),
    daily=True,
)

NODE_LOOPS = Table(
    "node_loops", "The loop of each node that liquid cools.", key=("node",), columns=(NODE, _LOOP)
)

LOOP_DAYS = Table(
    "loop_days",
    "Each coolant loop on each day, from its nodes' sensors or else from its CDU's.",
    key=("day", "loop"),
    columns=(
        DAY,
        _LOOP,
        Column("supply_c", FLOAT, "Temperature of the coolant that reaches its nodes"),
        Column("primary_supply_c", FLOAT, "Temperature of the building's water at its CDU"),
        Column("flow_lpm", FLOAT, "Flow in litres a minute, if all nodes moved like most of them"),
        _FLOW_BASIS,
        Column("power_kw", FLOAT, "Mean power of its nodes together"),
        Column("excess_c", FLOAT, "Modelled. The excess of chips that most of its nodes reach"),
    ),
)

LOOP_TROUBLES = Table(
    "loop_troubles",
    "Modelled. What is wrong with each loop now. Loops that share a trouble have one row.",
    key=("loop", "trouble"),
    columns=(
        _LOOP,
        choice(
            "trouble",
            "A wet sensor, less flow, a warmer supply, or nodes that are warm together",
            ("leak", "flow", "supply", "heat"),
        ),
        Column("since", DATE, "The day on which it began"),
        Column("loops", pl.List(TEXT), "The loops that have it"),
        Column("nodes", pl.List(TEXT), "Their nodes"),
        Column("apart", pl.List(TEXT), "Those nodes that are far hotter than the loop explains"),
        Column("flow_lost", FLOAT, "The share of its flow that the loop has lost since then"),
        _FLOW_BASIS,
        Column("supply_rise_c", FLOAT, "The rise of its `supply_c` since then"),
        Column("primary_rise_c", FLOAT, "The rise of its `primary_supply_c` since then"),
        Column(
            "heat_rise_c", FLOAT, "The rise of its `excess_c`; the whole, if it was always warm"
        ),
        Column("wet_until", TIME, "When a leak sensor was last wet"),
    ),
)

RACK_DAYS = Table(
    "rack_days",
    "Measured. Each rack's power on each day, against its limit.",
    key=("day", "room", "rack"),
    nullable_key=("room",),
    columns=(
        DAY,
        ROOM,
        Column(
            "rack", TEXT, "The rack, or the name of a PDU that no rack of the inventory matches"
        ),
        Column("peak_kw", FLOAT, "The highest power"),
        Column("p99_kw", FLOAT, "The 99th percentile of the power"),
        Column("limit_kw", FLOAT, "The inventory's `rack_limit_kw`, or else `limits.rack_kw`"),
        Column("headroom_kw", FLOAT, "`limit_kw` less `peak_kw`"),
        choice(
            "method",
            "Whether the power is that of its PDUs, or only the sum of its nodes' readings",
            ("pdu", "nodes"),
        ),
        Column("mean_kw", FLOAT, "The mean power"),
        Column("peak_time", TIME, "When the power was highest"),
        Column("step_s", INT, "The seconds between the readings, which hide any shorter peak"),
        Column("nodes", INT, "The nodes that had a reading when their sum was highest"),
        Column("pdus", pl.List(TEXT), "The PDUs that are logged for the rack"),
    ),
    daily=True,
)
