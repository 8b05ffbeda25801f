"""The hook: a site's own shell command, which hears of failures, new tickets and alerts."""

import json
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import polars as pl
from pydantic import TypeAdapter

from coldaisle.core.atomic import file_lock, write_text
from coldaisle.core.errors import ColdaisleError
from coldaisle.core.programs import run_program
from coldaisle.core.tables import ATTENTION
from coldaisle.core.tables.attention import BLAMES_NO_NODE
from coldaisle.lake.site import SitePaths

from .ticket_events import Ticket, as_tickets, events, sentences

# The hook is stopped after this many seconds, so that it cannot block the run.
_TIMEOUT_S = 120
# A word of the hook that is long enough to be a password, a token or a part of a secret address.
_LONG_WORD = re.compile(r"""[^\s'"`/:=&?@;|<>()]{6,}""")


def notify_failure(site: SitePaths, failures: Sequence[str]) -> None:
    """Send the messages of a failed run to the site's hook, if the site has one."""
    call_hook(site, "failure", [f"The run of {site.settings.name} failed.", *failures])


def notify_news(site: SitePaths) -> None:
    """Send the new tickets to the site's hook, if the site has one.

    If the hook fails, the next run tries again.
    """
    if not site.settings.schedule.hook:
        return
    with file_lock(site.announced / "lock", lambda: None):
        if site.settings.schedule.hook_format == "json":
            _notify_events(site, site.announced / "events.json")
        else:
            _notify_tickets(site, site.announced / "tickets.json")


def _notify_events(site: SitePaths, record: Path) -> None:
    """Send and record one event at a time. After a failure, the rest wait for the next run."""
    told: dict[str, Ticket] = {}
    with suppress(FileNotFoundError, ValueError):
        told = TypeAdapter(dict[str, Ticket]).validate_json(record.read_bytes())
    for event, ticket in list(events(told, as_tickets(site.lake.read(ATTENTION)))):
        if not call_hook(site, event, sentences(site.settings.name, event, ticket), ticket):
            return
        told[ticket["id"]] = ticket
        if event == "closed":
            del told[ticket["id"]]
        write_text(record, json.dumps(told))


def _notify_tickets(site: SitePaths, record: Path) -> None:
    """Send each ticket that has something new, with the nodes that are new to its kind.

    A node is reported once for as long as it stays in tickets of one kind.
    """
    told = _read_record(record)
    key = pl.col("key")
    entries = _entries(site.lake.read(ATTENTION))
    new = (
        entries.filter(~key.is_in(told))
        .group_by("rank", "summary", "action", maintain_order=True)
        .agg(pl.col("node").drop_nulls())
    )
    lines = [f"Tickets of {site.settings.name} with news: {len(new)}. See {site.report}"]
    for rank, summary, action, nodes in new.iter_rows():
        lines += ["", f"Ticket {rank}: {summary}"]
        if nodes:
            lines.append(f"New nodes: {', '.join(nodes)}")
        lines.append(f"Action: {action}")
    if len(new) and not call_hook(site, "attention", lines):
        entries = entries.filter(key.is_in(told))
    write_text(record, json.dumps(entries["key"].to_list()))


def _entries(tickets: pl.DataFrame) -> pl.DataFrame:
    """Return a row with a lasting `key` for each node at fault, and for each other ticket."""
    whole = tickets.filter(BLAMES_NO_NODE).with_columns(key="id")
    nodes = (
        tickets.filter(~BLAMES_NO_NODE)
        .explode("nodes")
        .rename({"nodes": "node"})
        .with_columns(key=pl.format("{} {}", "kind", "node"))
    )
    return pl.concat([nodes, whole], how="diagonal").sort("rank", maintain_order=True)


def _read_record(record: Path) -> list[str]:
    """Return what the hook has been told.

    A missing or damaged record counts as empty: to report twice is better than not at all.
    """
    with suppress(FileNotFoundError, ValueError, TypeError):
        return [str(entry) for entry in json.loads(record.read_bytes())]
    return []


def call_hook(
    site: SitePaths, event: str, lines: Sequence[str], ticket: Ticket | None = None
) -> bool:
    """Run the site's hook. Return whether there is one and it succeeded.

    The lines go to the hook's standard input, so that no shell interprets the names and messages in
    them. A failure only prints a warning. The command may hold a secret, so it is neither printed
    nor given to the shell as an argument, which `ps` would show to every user.
    """
    if not (command := site.settings.schedule.hook):
        return False
    text = "\n".join(lines)
    if site.settings.schedule.hook_format == "json":
        heading = {"event": event, "cluster": site.settings.name, "text": text}
        text = json.dumps(heading | (ticket or {}))
    try:
        run_program(
            "/bin/sh",
            "-c",
            'eval "unset COLDAISLE_HOOK; $COLDAISLE_HOOK"',
            env={
                "COLDAISLE_HOOK": command,
                "COLDAISLE_EVENT": event,
                "COLDAISLE_SITE": str(site.root),
            },
            timeout_s=_TIMEOUT_S,
            stdin=text + "\n",
            cwd=site.root,
            name=f"the hook for the event `{event}`",
        )
    except ColdaisleError as error:
        print(f"warning: {_without_command(str(error), command)}", file=sys.stderr)
        return False
    return True


def _without_command(message: str, command: str) -> str:
    """Take the command's long words out of a message. Shells and programs quote them in errors."""
    for word in sorted(_LONG_WORD.findall(command), key=len, reverse=True):
        message = message.replace(word, "...")
    return message
