"""The tables about deliberate changes, such as a BIOS update, and about what they did."""

import polars as pl

from .inputs import DAY, NODE
from .schema import BOOL, FLOAT, INT, TEXT, TIME, Column, Table, choice

# What a change can move: each measure's words, and its unit.
MEASURES = {
    "cpu_c": ("CPU temperature", "°C"),
    "gpu_c": ("GPU temperature", "°C"),
    "inlet_c": ("Inlet temperature", "°C"),
    "coolant_in_c": ("Coolant temperature", "°C"),
    "coolant_flow_lpm": ("Coolant flow", "L/min"),
    "fan_rpm": ("Fan speed", "rpm"),
    "fan_pct": ("Fan duty", "%"),
    "power_w": ("Power of a node", "W"),
    "run_time_s": ("Run time of like jobs", "s"),
}
# The text of a change whose note has none.
UNTITLED = "A noted change"
_TEXT = Column("text", TEXT, "The note's text, or the new version")

NODE_CHANGES = Table(
    "node_changes",
    "Each deliberate change of each node: a noted one, or a new version in `node_versions`.",
    key=("time", "node", "text"),
    columns=(
        Column("time", TIME, "When the change was made, or the version was first seen"),
        NODE,
        _TEXT,
        Column("is_noted", BOOL, "Whether it comes from a note"),
    ),
)

CHANGE_EFFECTS = Table(
    "change_effects",
    "Modelled. What each deliberate change did at equal load, from up to a week on each side. The"
    " nodes with the same text on one day are one change.",
    key=("day", "text", "measure"),
    columns=(
        DAY,
        Column("time", TIME, "When the change was made on the first of its nodes"),
        _TEXT,
        choice("measure", "What is compared", MEASURES),
        Column("before", FLOAT, "The mean before the change, at the loads that both sides had"),
        Column("after", FLOAT, "The mean after it, less what the untouched nodes moved"),
        Column("difference", FLOAT, "`after` less `before`"),
        Column(
            "difference_low",
            FLOAT,
            "Start of the 99% interval of `difference`; null if there is too little data for one",
        ),
        Column("difference_high", FLOAT, "End of that interval"),
        Column("is_clear", BOOL, "Whether the interval excludes 0"),
        Column("nodes", pl.List(TEXT), "The changed nodes"),
        Column("compared", INT, "Those that had equal loads on both sides, or the kinds of job"),
        Column("untouched", INT, "The same among their peers that were not changed"),
        Column("kwh_per_year", FLOAT, "What a clear difference in `power_w` adds on all `nodes`"),
        Column("cost_per_year", FLOAT, "The price of that, without cooling"),
    ),
    daily=True,
)
