"""Describe a node that is down, that has a faulty GPU or a slow part, or that idles wastefully."""

import hashlib
import shlex
from collections.abc import Iterator, Sequence
from datetime import date
from itertools import groupby
from typing import Any

from coldaisle.core.tables.signals import listed_words

from ..health.checks import CHECKS, LEAK_HARM
from ..health.speed import HOT_C
from ..health.wording import sentence_of, title_of
from ..health.xids import HARDWARE_XIDS, VENDOR_NEXT
from .problem import Node, Problem, advice_on_cooling
from .wording import count, hours, money, natural_order

# The harm of each status before its lost hours, in hours just over a limit. A failed GPU ends jobs,
# and a slow part delays them unseen. Somebody already knows of a node that is down.
_HARMS = {"fault": 100, "slow": 60, "down": 6, "idle_power": 4}
# Up to this many GPUs are each given their own figures and their UUID.
_TOLD_SINGLY = 2
# A row of `health_episodes`, with its part's `high_c` in the look-back.
Trouble = dict[str, Any]


def down(node: Node, as_of: date) -> Problem | None:
    """Return the problem of a node to which the scheduler gives no jobs."""
    if not (found := node["down"]):
        return None
    state, reason, length = found["state"], found["reason"], found["hours"]
    sentence = f"The scheduler has had it {state} since {found['start_time']:%F %H:%M} UTC"
    if length:
        sentence += f", for {length / 24:.1f} days" if length >= 48 else f", for {hours(length)}"
    return Problem(
        "down",
        state.capitalize(),
        found["start_time"].date(),
        f'{sentence}, with the reason "{reason}".' if reason else f"{sentence}.",
        "Resume it when the work on it is done. If it is gone for good, set `in_service_until` in"
        " the inventory.",
        _HARMS["down"],
        f"{state}-{hashlib.sha256((reason or '').encode()).hexdigest()[:8]}",
        began=found["start_time"],
        onset=found["start_time"],
    )


def fault(node: Node, as_of: date) -> Problem | None:
    """Return the problem of a node with GPUs that report a hardware error or do not answer."""
    return _problem(node, "fault", "fault")


def slow(node: Node, as_of: date) -> Problem | None:
    """Return the problem of a node whose GPUs or CPUs are slow."""
    return _problem(node, "slow", "slow")


def idle_power(node: Node, as_of: date) -> Problem | None:
    """Return the problem of a node that draws too much at rest."""
    return _problem(node, "power", "idle_power")


def _problem(node: Node, kind: str, status: str) -> Problem | None:
    if not (troubles := [row for row in node["troubles"] or () if row["kind"] == kind]):
        return None
    # A GPU that stopped with a code needs no second description.
    coded = {row["component"] for row in troubles if CHECKS[row["check"]].is_event}
    explained = [
        row for row in troubles if CHECKS[row["check"]].is_absence and row["component"] in coded
    ]
    groups = list(_by_check([row for row in troubles if row not in explained]))
    lead, parts = groups[0], _parts(troubles)
    check, figure = CHECKS[lead[0]["check"]], _figure(lead)
    action = check.words(figure).action
    if hot := _parts([row for row in lead if kind == "slow" and (row["high_c"] or 0) >= HOT_C]):
        action = advice_on_cooling(node, hot)
    sentences = [_sentence(rows, kind) for rows in groups]
    if kind == "fault" and check.part == "gpu":
        sentences += [*_outage(explained), *_failures_before(troubles), *_uuids(troubles)]
        if all(row["is_over"] for row in troubles) and any(
            CHECKS[row["check"]].stops_gpu for row in troubles
        ):
            action = (
                "It answers again. Run NVIDIA's diagnostic, `dcgmi diag -r 3`, before you trust it."
            )
        if any(row["earlier"] for row in troubles):
            worst = max(troubles, key=lambda row: row["earlier"])
            name = worst["uuid"] or f"{node['node']}:{worst['component'].removeprefix('gpu')}"
            action = (
                f"{action.replace(f' {VENDOR_NEXT}', '')} It has failed before, so contact the"
                f" vendor. `coldaisle show gpu {shlex.quote(name)}` gives a text for that."
            )
    starts = [row["start_time"] for row in troubles]
    return Problem(
        status,
        title_of(check, _parts(lead), figure),
        min(starts).date(),
        " ".join(sentences),
        action,
        LEAK_HARM if check.name == "leak" else _HARMS[status],
        f"node-{node['node']}" if kind == "fault" or check.part == "gpu" else check.name,
        parts,
        by_chassis=kind == "slow" and check.part == "cpu",
        kind=kind,
        # A slow part comes and goes with its load, but each failure is news.
        began=max(starts) if kind == "fault" else min(starts),
        onset=min(row["start_time"] for row in lead) if kind == "fault" else None,
    )


def _by_check(troubles: Sequence[Trouble]) -> Iterator[list[Trouble]]:
    """Yield the troubles of each check, and of each code, the most serious first.

    Of a GPU's failures, only the newest of each sort is told.
    """

    def sort(row: Trouble) -> tuple[int, int]:
        code = list(HARDWARE_XIDS).index(row["figure"]) if row["check"] == "xid" else 0
        return list(CHECKS).index(row["check"]), code

    for _, rows in groupby(sorted(troubles, key=sort), sort):
        found = list(rows)
        newest = {row["component"]: row for row in found}
        yield list(newest.values()) if found[0]["kind"] == "fault" else found


def _parts(troubles: Sequence[Trouble]) -> list[str]:
    return sorted({row["component"] for row in troubles}, key=natural_order)


def _figure(troubles: Sequence[Trouble]) -> float:
    total: float = sum(row["figure"] * row["hours"] for row in troubles)
    return round(total / float(sum(row["hours"] for row in troubles)), 4)


def _sentence(troubles: Sequence[Trouble], kind: str) -> str:
    """Say what some parts did, and when."""
    check, parts = CHECKS[troubles[0]["check"]], _parts(troubles)
    if kind == "slow" and 1 < len(parts) <= _TOLD_SINGLY:
        own = ([row for row in troubles if row["component"] == part] for part in parts)
        return " ".join(_sentence(rows, kind) for rows in sorted(own, key=_figure, reverse=True))
    did = sentence_of(check, parts, _figure(troubles))
    first = f"{min(row['start_time'] for row in troubles):%F %H:%M} UTC"
    last = f"{max(row['last_time'] for row in troubles):%F %H:%M} UTC"
    if check.is_event:
        return f"{did} at {first}."
    length = hours(sum(row["hours"] for row in troubles) / len(parts))
    is_over = all(row["is_over"] for row in troubles)
    if is_over:
        return f"{did}, for {length} between {first} and {last}. That has ended."
    return f"{did}, for {length} since {first}. That last showed at {last}."


def _outage(stops: Sequence[Trouble]) -> Iterator[str]:
    """Say which of the GPUs that stopped are still lost, and when the others came back."""
    if lost := _parts([row for row in stops if not row["is_over"]]):
        yield f"{listed_words(lost)} gave no fresh readings after that."
    if back := [row for row in stops if row["component"] not in lost]:
        last = max(row["last_time"] for row in back)
        yield f"{listed_words(_parts(back))} answered again after {last:%F %H:%M} UTC."


def _failures_before(troubles: Sequence[Trouble]) -> Iterator[str]:
    """Say how often each GPU has failed before."""
    earlier = {row["component"]: row["earlier"] for row in troubles}
    for times in sorted(set(earlier.values()), reverse=True):
        names = listed_words([part for part in earlier if earlier[part] == times])
        if times:
            yield f"{names} had failed {'once' if times == 1 else count(times, 'time')} before."
        else:
            yield f"No earlier failure of {names} is known."


def _uuids(troubles: Sequence[Trouble]) -> Iterator[str]:
    uuids = {row["component"]: row["uuid"] for row in troubles if row["uuid"]}
    if len(uuids) <= _TOLD_SINGLY:
        yield from (f"{listed_words([part])} is {uuid}." for part, uuid in uuids.items())


def loss_sentence(lost: dict[str, Any]) -> str | None:
    """Say what a row of `losses` cost, unless that is under an hour."""
    amounts = [
        f"{lost[column]:,.0f} {unit}"
        for column, unit in (("gpu_hours", "GPU-hours"), ("core_hours", "core-hours"))
        if (lost[column] or 0) >= 1.5
    ]
    worth = f", worth {money(lost['cost'], lost['currency'])}" if lost["cost"] else ""
    if not amounts:
        return None
    return f"Since {lost['first_day']} it has cost about {' and '.join(amounts)}{worth}."
