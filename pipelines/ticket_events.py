"""The tickets that have opened, changed or closed since the hook was last told."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

# A ticket as JSON, which is also how the hook's record keeps it.
Ticket = dict[str, Any]


def as_tickets(attention: pl.DataFrame) -> dict[str, Ticket]:
    """Return the rows of `attention` by their ids, with the worst first."""
    times = pl.col("since").cast(pl.String), pl.col("began_at").dt.to_string("%FT%TZ")
    rows = attention.sort("rank").with_columns(times).drop("harm")
    return {row["id"]: row for row in rows.to_dicts()}


def events(told: Mapping[str, Ticket], now: Mapping[str, Ticket]) -> Iterator[tuple[str, Ticket]]:
    """Yield each event with its ticket. A closed ticket is as it was last sent."""
    for name, ticket in now.items():
        if name not in told:
            yield "opened", ticket
        elif _gist(ticket) != _gist(told[name]):
            yield "changed", ticket
    yield from (("closed", ticket) for name, ticket in told.items() if name not in now)


def _gist(ticket: Ticket) -> tuple[object, ...]:
    """Return what a technician would act on. The rank and the figures move every night."""
    parts = (sorted(ticket[name] or ()) for name in ("nodes", "components"))
    return ticket["kind"], re.sub(r"\d+", "", ticket["title"]), ticket["awaits_evidence"], *parts


def sentences(cluster: str, event: str, ticket: Ticket) -> list[str]:
    """Return an event's text, for a chat."""
    if event == "closed":
        return [f"{cluster}: the ticket {ticket['id']} has closed. It was: {ticket['title']}."]
    heading = f"{cluster}: the ticket {ticket['id']} has {event}."
    return [heading, ticket["summary"], f"Action: {ticket['action']}"]
