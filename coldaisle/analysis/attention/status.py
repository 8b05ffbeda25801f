"""Decide each node's one status, by combining its problems."""

from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta

import polars as pl

from coldaisle.core.tables import NODE_STATUS, SIGNALS
from coldaisle.core.tables.signals import POWER, signal_of

from ..health.wording import drain_offer
from .evidence import MIN_OVER_LIMIT_H, WORSENED_FOR
from .health_problems import loss_sentence
from .loops import as_its_loops
from .problem import Node, Problem
from .problems import RULES, hotspot_cause, hotspot_problem, over_limit_sentence

# Why a node is normal although it spent an hour or more at a limit.
_EXCUSED_HOURS = (
    "It reached a limit in the look-back, but hours do not count before its temperature fell, on a"
    " day with a sudden rise in the room, or while it was off."
)

# A repair that awaits evidence leaves nothing to do for now, so its ticket moves down.
_AWAITING_HARM_SHARE = 0.25

# This many nodes that rose on one day share a ticket, if they need the same work.
_MANY_RISES = 5

# The problems whose first day says whether an acknowledgement covers them.
_DATED = ("worsened", "hotspot", "off", "silent", "down", "fault", "slow", "idle_power")
# The statuses whose tickets no diagnosis of heat takes over.
_OF_HEALTH = ("down", "fault", "slow")

_REPAIR_SENTENCES = {
    "too_early": "A repair was noted on {}, and it awaits evidence.",
    "no_change": "The repair noted on {} made no clear difference.",
    "helped": "The repair noted on {} helped, but the node stayed a hotspot.",
    "worked": "The repair noted on {} worked.",
    "worse": "It has run hotter since the repair noted on {}.",
}


@dataclass(frozen=True)
class Status:
    """A node's evidence, and the problem that decides its status, with all problems' sentences.

    `problems` names each of the node's problems.
    """

    node: Node
    problem: Problem
    problems: list[str]
    awaits_evidence: bool
    acknowledged_until: datetime | None

    def action_for(self, nodes: list[str], action: str) -> str:
        """Return an action, and the command that drains the nodes if jobs suffer on them."""
        harms_jobs = self.problem.status in ("fault", "slow") and not self.awaits_evidence
        return f"{action} {drain_offer(nodes, self.problem.title)}" if harms_jobs else action


def problem_nodes(evidence: pl.DataFrame, as_of: date) -> list[Status]:
    """Return the status of each node in service that has a problem."""
    kinds = (
        "down",
        "troubles",
        "absence",
        "throttling",
        "shift",
        "over",
        "hotspot",
        "fan",
        "stuck",
    )
    rows = evidence.filter(~pl.col("retired"), pl.any_horizontal(pl.col(kinds).is_not_null()))
    return [_status(node, as_of) for node in rows.iter_rows(named=True)]


def node_status(evidence: pl.DataFrame, statuses: list[Status], as_of: date) -> pl.DataFrame:
    """Return `node_status`: the nodes in `statuses`, and a plain status for every other node."""
    problems = pl.DataFrame(
        [
            {
                "node": found.node["node"],
                "status": found.problem.status,
                "problems": found.problems,
                "since": found.problem.since,
                "summary": found.problem.sentence,
                "action": found.action_for([found.node["node"]], found.problem.action),
                "cause": hotspot_cause(found.node),
                "harm": found.problem.harm,
                "awaits_evidence": found.awaits_evidence,
                "acknowledged_until": found.acknowledged_until,
            }
            for found in statuses
        ],
        NODE_STATUS.schema,
    )
    status = (
        pl.when("retired")
        .then(pl.lit("retired"))
        .when("judged")
        .then(pl.lit("normal"))
        .otherwise(pl.lit("unjudged"))
    )
    yardsticks = pl.concat_str(
        pl.when(pl.col("hours_over") == 0).then(pl.lit("its limits")),
        pl.when("has_peers").then(pl.lit("its peers")),
        pl.when(pl.col("own_past_days") > 1).then(pl.lit("its own past")),
        separator=" or ",
        ignore_nulls=True,
    )
    excuse = (
        pl.when(pl.col("over_default").is_not_null())
        .then(pl.lit("It passed a default limit, which may not suit its hardware."))
        .when(pl.col("hours_over") >= MIN_OVER_LIMIT_H)
        .then(pl.lit(_EXCUSED_HOURS))
        .when(pl.col("hours_over") > 0)
        .then(pl.lit("It reached a limit in the look-back, but for under an hour."))
    )
    all_clear = pl.when(yardsticks != "").then(
        pl.format("Nothing stands out against {}.", yardsticks)
    )
    summary = (
        pl.when("retired")
        .then(pl.lit("The inventory says that it is out of service."))
        .when(pl.col("loop").is_not_null())
        .then(pl.format("Its loop has a ticket: {}.", pl.col("loop").struct["loop"]))
        .when(pl.col("fleet_shift").is_not_null())
        .then(pl.lit("Its temperature rose together with that of its peers."))
        .when("judged")
        .then(pl.concat_str(all_clear, excuse, separator=" ", ignore_nulls=True))
        .otherwise(pl.lit("It has no temperature readings in the look-back."))
    )
    others = evidence.join(problems, "node", "anti").select(
        "node", status=status, summary=summary, harm=0.0, awaits_evidence=False
    )
    return pl.concat([problems, NODE_STATUS.conform(others)]).with_columns(as_of=as_of)


def _status(node: Node, as_of: date) -> Status:
    """Combine a node's problems. The first decides the status, and their harms add up."""
    problems = [problem for rule in RULES if (problem := rule(node, as_of))]
    main, sentences = problems[0], [problem.sentence for problem in problems]
    # A hotspot's diagnosis says best what to do, whichever problem brought the node to the list.
    diagnosed = hotspot_problem(node, as_of)
    # A trait of the hardware explains no other problem.
    # Inlets over their limit stay together, however far each one's warm air extends.
    same_air = main.by_air and hotspot_cause(node) == "warm_inlet"
    if main.status in _OF_HEALTH:
        main = _with_its_fault(main, problems)
    elif diagnosed and diagnosed != main and diagnosed.kind != "fleet" and not same_air:
        main = replace(
            diagnosed,
            status=main.status,
            since=main.since,
            title=f"{main.title}: {diagnosed.title[0].lower()}{diagnosed.title[1:]}",
            kind=diagnosed.kind if main.status == "worsened" else None,
        )
    # The ticket of a failure names only the GPUs that failed.
    faults = [problem for problem in problems if problem.status == "fault"]
    parts = dict.fromkeys(name for one in faults or (main, *problems) for name in one.components)
    # A signal as a whole is left out where one of its members is named.
    named = {signal_of(name).name for name in parts if name not in SIGNALS and name != POWER.name}
    main = replace(
        main,
        harm=sum(problem.harm for problem in problems) + lost_worth(node),
        components=[name for name in parts if name not in named],
    )
    if ticket := _own_ticket(node, main):
        main = replace(main, ticket=ticket)
    main = as_its_loops(node, main)

    if node["over_default"] and main.status in ("throttling", "worsened", "hotspot"):
        sentences.append(over_limit_sentence(node["over_default"]))
    if node["lost"] and (cost := loss_sentence(node["lost"])):
        sentences.append(cost)
    repair, awaiting = node["repair"], False
    if repair and (repaired_on := repair["time"].date()) > as_of - WORSENED_FOR:
        awaiting = repair["outcome"] == "too_early" and repaired_on >= main.since
        # A GPU that has failed since the repair, or a node that is down, needs no more evidence.
        awaiting &= main.status not in ("down", "fault")
        # A verdict from before the problem began says nothing about it.
        if main.status not in ("down", "fault") and (
            repaired_on >= main.since or repair["outcome"] == "worse"
        ):
            sentences.append(_REPAIR_SENTENCES[repair["outcome"]].format(repaired_on))
    if awaiting:
        action = "Nothing for now. Let the node run under load, so that the repair can be judged."
        main = replace(main, action=action, harm=main.harm * _AWAITING_HARM_SHARE)
    names = [problem.status for problem in problems if problem.status != "over_limit"]
    if len(names) < len(problems):
        names += [f"{part}_over_limit" for part in node["over"]["parts"]]
    main = replace(main, sentence=" ".join(sentences))
    is_news = any(p.began and node["noted_at"] and p.began > node["noted_at"] for p in problems)
    until = None if is_news else _acknowledged_until(node, names)
    return Status(node, main, names, awaiting, until)


def lost_worth(node: Node) -> float:
    """Return the harm of the hours that a node has cost, at one point for a GPU-hour's worth."""
    return float(node["lost"]["worth"]) if node["lost"] else 0


def _with_its_fault(main: Problem, problems: list[Problem]) -> Problem:
    """Let a node that is down keep the ticket and the action of its failed or slow GPU."""
    cause = next((p for p in problems if p.status in ("fault", "slow") and not p.by_chassis), main)
    if cause is main or main.status != "down":
        return main
    return replace(
        main, title=f"{main.title}: {cause.title}", action=cause.action, ticket=cause.ticket
    )


def _own_ticket(node: Node, main: Problem) -> str | None:
    """Name the ticket of a node whose heat is a matter of its own, or return None.

    That is so if it rose, or has few peers. Many nodes that rose on one day share a ticket.
    """
    if (
        main.by_air
        or main.kind
        or main.status not in ("throttling", "worsened", "over_limit", "hotspot")
    ):
        return None
    since = min(main.since, node["hotspot"]["since"]) if node["hotspot"] else main.since
    has_risen = node["rose_on"] and node["rose_on"] >= since - WORSENED_FOR
    if has_risen and node["rose_with"] >= _MANY_RISES:
        return f"{main.ticket}-{node['rose_on']}"
    return f"node-{node['node']}" if has_risen or node["in_small_group"] else None


def _acknowledged_until(node: Node, problems: list[str]) -> datetime | None:
    """Return the end of the node's acknowledgement, unless it has a new problem or got worse."""
    noted_at, known = node["noted_at"], node["known"] or ()
    if not noted_at or set(problems) - {*known, *_DATED}:
        return None
    shift, hotspot, absence = (node[name] or {} for name in ("shift", "hotspot", "absence"))
    noted = noted_at.date()
    first_new_day = noted + timedelta(days="worsened" in known)
    is_worse = any(
        day and day >= first_new_day for day in (shift.get("day"), hotspot.get("changed_on"))
    )
    last_reading_at = absence.get("last_reading_at")
    went = last_reading_at > noted_at if last_reading_at else absence.get("since", noted) > noted
    return None if is_worse or went else node["acknowledged_until"]
