"""The tables behind the morning list: what changed in each node, its status, and the tickets."""

import polars as pl

from .grids import PEERS
from .heat import CAUSES
from .inputs import NODE
from .schema import BOOL, DATE, FLOAT, INT, TEXT, TIME, Column, Table, choice

TICKET_KINDS = (
    *("fault", "slow", "down", "throttling", "worsened", "over_limit", "hotspot"),
    *("loop", "power", "silent", "room", "fleet"),
)
# Selects the tickets that list nodes without blaming them: room events, default limits, racks
# near their limit and leaks outside the nodes.
BLAMES_NO_NODE = pl.col("id").str.contains("^(room|default-limit|rack|leak)-").fill_null(False)
# A node has the first of these statuses that applies to it.
STATUSES = (
    "retired",
    "down",
    "fault",
    "off",
    "silent",
    "slow",
    "throttling",
    "worsened",
    "over_limit",
    "hotspot",
    "slow_fan",
    "idle_power",
    "stuck",
    "normal",
    "unjudged",
)
# A node with one of these statuses has no present temperatures.
NOT_MEASURED = ("retired", "down", "off", "silent", "unjudged")
# A node with one of these problems comes last for every job. The worst is first.
UNFIT = ("down", "fault", "slow", "throttling")
CHANGE_KINDS = (
    "new",
    "worse",
    "better",
    "resolved",
    "cause_changed",
    "gone_silent",
    "down",
    "back",
    "ack_expired",
    "room",
)

_HARM = Column(
    "harm",
    FLOAT,
    "Score by which the list is ranked. One point is as bad as one hour just over a limit",
)
_AWAITS_EVIDENCE = Column(
    "awaits_evidence",
    BOOL,
    "Whether a repair was noted, and it is too early to tell if it worked",
)

NODE_SHIFTS = Table(
    "node_shifts",
    "Modelled. Changes of a node against its own past, at equal load, inlet temperature and fan"
    " speed. Each lasted two days or more, or was still there at the end of the data.",
    key=("node", "day", "signal", "scope"),
    columns=(
        NODE,
        Column("day", DATE, "The first day of data at the new level, or the start of a drift"),
        Column(
            "signal",
            TEXT,
            "What changed: a component as in `component_days`, or `cpu` for the sockets' mean",
        ),
        Column("before_c", FLOAT, "Temperature before the change, at its peers' usual heavy load"),
        Column("after_c", FLOAT, "Temperature after the change, under the same conditions"),
        Column("latest_c", FLOAT, "Mean temperature on the last two days of data, likewise"),
        Column("shape", TEXT, "`jump`, or `drift` for a steady rise that is still going on"),
        Column("scope", TEXT, "`node`, or `fleet` if the node's peers all changed together"),
        Column("threshold_c", FLOAT, "The smallest change that the test would have reported"),
        Column("seen_on", DATE, "The first day with enough data at the new level"),
        Column("c_per_day", FLOAT, "The rate of a drift"),
        Column(
            "limit_day",
            DATE,
            "When the node's daily high will reach its limit if a drift goes on. If that is"
            " by now, the newest day",
        ),
        Column(
            "limit_day_earliest",
            DATE,
            "Start of the 90% interval of `limit_day`, which also assumes that the drift goes on",
        ),
        Column("limit_day_latest", DATE, "End of that interval; null if it is over ten years away"),
        Column(
            "last_before_on",
            DATE,
            "For a jump, the last day of data at the old level. The jump came between it and `day`",
        ),
    ),
)

HOTSPOT_THRESHOLDS = Table(
    "hotspot_thresholds",
    "Modelled. Where the hot band began in the look-back, for each peer group and component.",
    key=("peers", "signal"),
    nullable_key=("peers",),
    columns=(
        PEERS,
        Column("signal", TEXT, "The component, named as in `component_days`"),
        Column("threshold_c", FLOAT, "The median over the days, in °C above the peers"),
    ),
)

NODE_STATUS = Table(
    "node_status",
    "Modelled. Each node's one current status. The tickets, reports, hook and gauges read it here.",
    key=("node",),
    columns=(
        NODE,
        Column("as_of", DATE, "Last day of the look-back"),
        choice("status", "The first of these that applies", STATUSES),
        Column(
            "problems",
            pl.List(TEXT),
            "Each status that applies, with `over_limit` named after its part, as in"
            " `cpu_over_limit`; null if the node has no problem",
        ),
        Column("since", DATE, "The day on which the status began, as far as the data shows"),
        Column("summary", TEXT, "Sentences with the evidence for the status"),
        Column("action", TEXT, "What a technician should do; null if nothing"),
        choice("cause", "For a hotspot, the likely cause", CAUSES, required=False),
        _HARM,
        _AWAITS_EVIDENCE,
        Column(
            "acknowledged_until",
            TIME,
            "When the operator's acknowledgement expires; null if none is in force",
        ),
    ),
)

GPU_STATUS = Table(
    "gpu_status",
    "Modelled. The one current status of the GPU in each place of each node.",
    key=("node", "number"),
    columns=(
        NODE,
        Column("number", INT, "The GPU's number in its node"),
        Column("gpu", TEXT, "Its name for `coldaisle show gpu`, such as `g06:3`"),
        Column("uuid", TEXT, "The card's UUID, if that is logged"),
        choice("status", "The GPU's own trouble, or else why its node is not judged", STATUSES),
    ),
)

ATTENTION = Table(
    "attention",
    "Modelled. The morning list: one row for each ticket, worst first. A node is in at most one"
    " ticket besides those of rooms, racks, loops and default limits. Acknowledged nodes are left"
    " out.",
    key=("rank",),
    columns=(
        Column("rank", INT, "Place in the list, from 1"),
        choice("kind", "What is wrong", TICKET_KINDS),
        Column("nodes", pl.List(TEXT), "The nodes that share the problem, worst first"),
        Column("since", DATE, "The day on which the problem began on the first of the nodes"),
        Column("summary", TEXT, "The whole ticket as text: `title`, `place` and `evidence`"),
        Column("action", TEXT, "What a technician should do"),
        Column("title", TEXT, "The problem in a few words"),
        Column("place", TEXT, "The nodes' racks and slots; null if the inventory has none"),
        Column("evidence", TEXT, "Sentences about the nodes together, and about the worst one"),
        _HARM,
        _AWAITS_EVIDENCE,
        Column("id", TEXT, "Names the ticket, and stays the same from night to night"),
        Column("components", pl.List(TEXT), "The parts at fault, such as `g06:gpu3`, worst first"),
        Column(
            "began_at",
            TIME,
            "When the worst node's problem, or the room's, began; null if only its day is known",
        ),
    ),
)

CHANGES = Table(
    "changes",
    "Modelled. What differs from the day before, for each day of data. It is worked out from the"
    " data, so it does not depend on when the job ran.",
    key=("day", "node", "change", "detail"),
    nullable_key=("node", "detail"),
    columns=(
        Column("day", DATE, "The first day whose data showed the change clearly enough"),
        Column("node", TEXT, "Host name; null for a change of a whole room"),
        choice("change", "What changed", CHANGE_KINDS),
        Column("detail", TEXT, "A sentence that describes the change"),
    ),
)
