"""The list of tickets at the top of the nightly report, and what the list could not judge."""

import re

import polars as pl

from coldaisle.core.tables import (
    ATTENTION,
    CHANGES,
    FINDINGS,
    GPU_STATUS,
    NODE_DAYS,
    NODE_STATUS,
    NODE_THERMAL,
    STATUSES,
)
from coldaisle.core.tables.attention import BLAMES_NO_NODE, NOT_MEASURED

from ..view import View
from . import Section
from .evidence import Evidence
from .room import COMPARED

# This many tickets have a chart.
_CHARTED = 30
# Evidence of at most this many characters is shown whole.
_SHORT = 120
# A site with at most this many GPU nodes shows the GPUs of all of them.
_FEW_GPU_NODES = 12
# The evidence up to the end of its first sentence about a node, and the rest.
_FIRST_SENTENCE = re.compile(r"((?:.*?: )?.*?\.)(?: (?=[A-Z])(.*))?", re.DOTALL)
# The place in an action at which the sentences that offer commands begin.
_BEFORE_COMMANDS = re.compile(r"(?<=\.) (?=(?:(?!\. ).)*`(?:coldaisle|scontrol) )")


def first_screen(view: View) -> Section:
    """Return the errors in the inputs, the tickets by rank, and the nodes not fully judged."""
    tickets, nodes = view.read(ATTENTION).sort("rank"), view.read(NODE_STATUS)
    measured = nodes.filter(~pl.col("status").is_in(NOT_MEASURED))
    # A list of sockets and GPUs says more than the list of nodes does. A list of inlets does not.
    chips = pl.col("components").list.filter(pl.element().str.contains(r":\D+\d+$"))
    counts = dict(nodes["status"].value_counts().rows())
    news = view.read(CHANGES).filter(
        pl.col("change").is_in(["new", "worse", "down", "gone_silent"]),
        day=pl.lit(view.as_of, pl.Date),
    )
    is_new = pl.col("nodes").list.set_intersection(pl.lit(news["node"].implode())).list.len() > 0
    rows = tickets.with_columns(parts=chips, has_news=is_new & ~BLAMES_NO_NODE).to_dicts()
    rows = [ticket | _in_brief(ticket) for ticket in rows]
    gpus, evidence = view.read(GPU_STATUS).rows_by_key("node", named=True), Evidence(view)
    for ticket in rows[:_CHARTED]:
        ticket["chart"] = evidence.chart(ticket)
    return {
        "errors": view.read(FINDINGS).filter(severity="error").to_dicts(),
        "tickets": rows,
        "gpus": gpus,
        "gpu_nodes": list(gpus) if len(gpus) <= _FEW_GPU_NODES else [],
        "days": len(view.lake.days(NODE_DAYS)),
        "listed": tickets.filter(~BLAMES_NO_NODE)["nodes"].explode().drop_nulls().n_unique(),
        "statuses": {status: counts[status] for status in STATUSES if status in counts},
        "judged": len(measured),
        "unjudged": nodes.filter(status="unjudged")["node"].to_list(),
        "without_peers": len(
            measured.join(view.read(NODE_THERMAL).filter(COMPARED), "node", "anti")
        ),
        "acknowledged": nodes.drop_nulls("acknowledged_until")["node"].to_list(),
    }


def _in_brief(ticket: Section) -> Section:
    """Split a ticket's text into a `sentence` and a `task`, and `more` that is folded away."""
    found = _FIRST_SENTENCE.fullmatch(ticket["evidence"])
    sentence, rest = found.groups("") if found else (ticket["evidence"], "")
    if len(ticket["evidence"]) <= _SHORT:
        sentence, rest = ticket["evidence"], ""
    # The page lists the nodes just above the sentence.
    sentence = re.sub(r"^[\d,]+ nodes\. ", "", sentence)
    if len(ticket["nodes"]) == 1:
        sentence = sentence.removeprefix(f"{ticket['nodes'][0]}: ")
    task, *commands = _BEFORE_COMMANDS.split(ticket["action"], maxsplit=1)
    return {"sentence": sentence, "task": task, "more": [*filter(None, [rest, *commands])]}
