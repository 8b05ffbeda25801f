"""Read and write notes.toml, where operators record repairs, changes and other events."""

from collections.abc import Collection
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

import polars as pl
import tomlkit
from pydantic import BeforeValidator, model_validator

from coldaisle.core.atomic import file_lock, write_text
from coldaisle.core.errors import UsageError
from coldaisle.core.hostlist import expand_hostlist
from coldaisle.core.node_names import bare_host_name
from coldaisle.core.settings import FORMAT_VERSION, Section, load_toml
from coldaisle.core.tables import NOTES

_HEADER = f"""# Written by `coldaisle note`. Edit it freely.
# Times without an offset are in the site's zone.
format_version = {FORMAT_VERSION}
"""


def parse_moment(given: object) -> date | datetime:
    """Return a day or a time, given as ISO 8601 text or as a TOML date."""
    try:
        if isinstance(given, str):
            day_only = len(given.strip()) <= len("2025-03-04")
            given = (date if day_only else datetime).fromisoformat(given.strip())
    except ValueError:
        pass
    if not isinstance(given, date) or not 1970 <= given.year < 9999:
        raise ValueError(f"{given!r} is not a day or time such as 2025-03-04 or 2025-03-04T14:30")
    return given


def in_utc(moment: date | datetime, zone: str, *, end: bool = False) -> datetime:
    """Convert a local time to UTC. A day stands for its start, or with `end`, for its end."""
    if not isinstance(moment, datetime):
        moment = datetime.combine(moment + timedelta(days=end), time())
    return moment.replace(tzinfo=moment.tzinfo or ZoneInfo(zone)).astimezone(UTC)


Moment = Annotated[datetime | date, BeforeValidator(parse_moment)]


class Note(Section):
    """One entry of notes.toml."""

    kind: Literal["repair", "change", "ack", "incident"]
    nodes: str = ""
    at: Moment
    until: Moment | None = None
    text: str = ""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if expand_hostlist(self.nodes) is None:
            raise ValueError(f"{self.nodes!r} is not a list of nodes, such as n07 or n[01-04],gpu1")
        if self.kind in ("repair", "ack") and not expand_hostlist(self.nodes):
            raise ValueError(f"name the nodes of this {self.kind}")
        if self.kind in ("repair", "change") and self.until:
            raise ValueError(f"a {self.kind} has no `until`; leave it out")
        if self.kind in ("ack", "incident") and not self.until:
            raise ValueError(f"an {self.kind} needs `until`, the day or time at which it ends")
        return self

    def span(self, zone: str) -> tuple[datetime, datetime | None]:
        """Return the note's start and end in UTC. A repair or a change has no end."""
        start = in_utc(self.at, zone)
        if self.kind != "incident" and not isinstance(self.at, datetime):
            # Use noon, because local midnight may fall on the previous UTC day.
            start += timedelta(hours=12)
        end = in_utc(self.until, zone, end=True) if self.until else None
        if end and end <= start:
            raise ValueError(f"the {self.kind} at {self.at} ends before it begins; correct `until`")
        return start, end


class _Notes(Section):
    format_version: Literal[1] = FORMAT_VERSION
    note: tuple[Note, ...] = ()


def read_notes(path: Path, zone: str, known: Collection[str]) -> pl.DataFrame:
    """Return the rows of `notes`. Node names are matched to the `known` names where possible."""
    notes = load_toml(path, _Notes).note if path.exists() else ()
    try:
        rows = [
            (note.kind, node or None, *note.span(zone), note.text)
            for note in notes
            for node in spelled(expand_hostlist(note.nodes) or [], known) or [""]
        ]
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None
    return pl.DataFrame(rows, NOTES.schema, orient="row").unique(maintain_order=True)


def spelled(names: Collection[str], known: Collection[str]) -> list[str]:
    """Replace each name with the `known` name of the same node, ignoring case and domain."""
    if all(name in known for name in names):
        return list(names)
    loosely = {bare_host_name(name).lower(): name for name in sorted(known)}
    return [
        name if name in known else loosely.get(bare_host_name(name).lower(), name) for name in names
    ]


def add_note(path: Path, note: Note) -> None:
    """Append a note to the file, leaving the existing comments and layout as they are."""
    entry = tomlkit.dumps({"note": [{key: value for key, value in note if value}]})
    with file_lock(path.with_name(f".{path.name}.lock"), lambda: None):
        text = path.read_text("utf-8-sig") if path.exists() else _HEADER
        write_text(path, f"{text.rstrip()}\n\n{entry}")
