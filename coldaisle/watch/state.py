"""What `watch` knows from one pass to the next, in one file that is replaced atomically."""

import io
import zipfile
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
import polars as pl
from pydantic import BaseModel

from coldaisle.core.atomic import atomic_replace

# What reading a damaged file, or one from another version, may raise.
UNREADABLE = (zipfile.BadZipFile, KeyError, ValueError, pl.exceptions.PolarsError)


class Alert(BaseModel):
    """An alert in force. `kind` is one of those in the table `attention`.

    `summary` says what was seen when the last of its `signs` appeared, and `present` what the node
    reads now. `over_c` is how far that is above a limit.
    """

    kind: str
    nodes: list[str]
    since: datetime
    summary: str
    present: str = ""
    over_c: float = 0
    signs: list[str] = []


class Cursor(NamedTuple):
    """How far a file has been read: up to `offset`, when it had this size and modification time.

    `check` is the CRC of the bytes just before `offset`, or None if the nightly run read them.
    """

    offset: int
    size: int
    modified_ns: int
    check: int | None


class SourceProgress(BaseModel):
    """How far a source has been read.

    `newest` is the time of its newest reading, and `arrived_at` the wall time at which that came.
    A Prometheus server has been asked up to the wall time `asked_until`. `headers` has each log's
    last header, for when it is truncated.
    """

    files: dict[str, Cursor] = {}
    headers: dict[str, tuple[str, ...]] = {}
    asked_until: float = 0
    newest: float = 0
    arrived_at: float = 0


class Expectation(NamedTuple):
    """The intensity and load that a user's job showed at the time `seen`."""

    intensity: str
    load: float
    seen: float


class Record(BaseModel):
    """The part of the state that is not in arrays or tables.

    `clock` is the time of the newest readings, and last moved at the wall time `moved_at`. A node's
    silence counts only from `listening_since`. `unsent` has the lines that the hook has not yet
    accepted. `demoted` lists the nodes that Slurm may have off their rungs, and `changes` the wall
    times of the latest such moves.
    """

    format_version: Literal[2] = 2
    models_version: str = ""
    clock: float = 0
    moved_at: float = 0
    listening_since: float = 0
    sources: dict[str, SourceProgress] = {}
    alerts: dict[str, Alert] = {}
    room_was_warm: dict[str, float] = {}
    unsent: list[str] = []
    expected: dict[str, dict[str, Expectation]] = {}
    is_steering: bool = False
    demoted: list[str] = []
    changes: list[float] = []


@dataclass
class State:
    """The `record`, the board's `arrays`, and some `tables` by name."""

    record: Record = field(default_factory=Record)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read what `save` wrote. Raise one of `UNREADABLE` if the file is damaged."""
        with zipfile.ZipFile(path) as archive:
            members = {Path(name): io.BytesIO(archive.read(name)) for name in archive.namelist()}
        return cls(
            Record.model_validate_json(members[Path("record.json")].read()),
            {name.stem: np.load(data) for name, data in members.items() if name.suffix == ".npy"},
            {
                n.stem: pl.read_parquet(data)
                for n, data in members.items()
                if n.suffix == ".parquet"
            },
        )

    def save(self, path: Path) -> None:
        """Replace the file at `path` with this state."""
        with atomic_replace(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
            archive.writestr("record.json", self.record.model_dump_json())
            for name, array in self.arrays.items():
                with archive.open(f"{name}.npy", "w") as member:
                    np.save(member, array)
            for name, rows in self.tables.items():
                rows.write_parquet(data := io.BytesIO(), compression="lz4")
                archive.writestr(f"{name}.parquet", data.getvalue())
