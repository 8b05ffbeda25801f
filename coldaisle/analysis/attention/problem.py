"""One thing that is wrong with a node, as the rules of the morning list describe it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from ..thermal.causes import cooling_advice

# A row of `node_evidence`.
Node = dict[str, Any]


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong with a node.

    Nodes share a ticket if their status and `ticket` are equal. With `by_air`, they must also
    share their air, and with `by_chassis` their chassis. `kind` is the ticket's kind, if the status
    does not decide it. If `began` is set, only a later acknowledgement covers the problem.
    `onset` is the time of which its first sentence tells, if that is known to the minute.
    """

    status: str
    title: str
    since: date
    sentence: str
    action: str
    harm: float
    ticket: str
    components: Sequence[str] = ()
    by_air: bool = False
    by_chassis: bool = False
    kind: str | None = None
    began: datetime | None = None
    onset: datetime | None = None


def advice_on_cooling(node: Node, components: list[str]) -> str:
    """Return the advice for chips that run hot for no known reason."""
    advice = cooling_advice(components, bool(node["liquid"]), node["has_fans"])
    if node["liquid"] or not node["has_fans"]:
        return advice
    first = "Check the fans, and look for dust or blocked air."
    return f"{first} If all is well, {advice[0].lower()}{advice[1:]}"
