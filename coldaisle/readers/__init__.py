"""Readers: each turns one format into rows and rejects. `FORMATS` lists them."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import polars as pl

from coldaisle.errors import ReadError

from . import inventory, job_table, sacct, sweeps, telemetry
from .files import DamagedError, Document, documents
from .reading import Problem, Reading, Rows
from .sacct_layout import find_layout
from .sheets import blocks, find_header

# Raise this when a reader would give other rows for the same file, so that files are read again.
READER_VERSION = 1

_DAMAGE = (
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    tarfile.TarError,
    NotImplementedError,
)


@dataclass(frozen=True)
class Format:
    """`open` looks at a document's head, and returns its rows, unread, if it is of this format."""

    name: str
    open: Callable[[Document, Reading], Iterator[Rows] | None]
    uses_file_name: bool = False


def _sheet(name: str, reader: ModuleType) -> Format:
    def open_sheet(document: Document, reading: Reading) -> Iterator[Rows] | None:
        header = find_header(document, reader.is_header)
        return reader.read(blocks(document, header, reader.is_header), reading) if header else None

    return Format(name, open_sheet)


def _open_sacct(document: Document, reading: Reading) -> Iterator[Rows] | None:
    layout = find_layout(document, reading)
    return sacct.read(document, layout, reading) if layout else None


# The first that recognises a document reads it, so the more particular come first.
FORMATS = (
    Format("sacct", _open_sacct),
    _sheet("sweeps", sweeps),
    _sheet("job table", job_table),
    _sheet("telemetry table", telemetry),
    _sheet("inventory", inventory),
)


def read_file(path: Path, reading: Reading) -> Iterator[Rows]:
    """Every row of the file. A document that cannot be read is noted, and the next is tried.

    Raises ReadError if the file is damaged; what was yielded must then be discarded.
    """
    try:
        for document in documents(path):
            reading.member = document.member
            try:
                yield from _open(document, reading)
            except DamagedError:
                raise
            except ReadError as error:
                reading.problems.append(Problem.unreadable(document.member, str(error)))
    except (*_DAMAGE, pl.exceptions.ComputeError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise DamagedError(
            f"It is damaged or incomplete ({cause}). Copy it again, or list it in the source's"
            " `exclude`."
        ) from error


def detect(path: Path, reading: Reading) -> str | None:
    """The format of the file, or of the first member that has one, judged by its head."""
    try:
        for document in documents(path):
            for candidate in FORMATS:
                if candidate.open(document, reading):
                    return candidate.name
    except (*_DAMAGE, pl.exceptions.ComputeError, ReadError):
        pass
    return None


def depends_on_name(formats: Iterable[str]) -> bool:
    """Whether the same bytes could give other rows under another name."""
    return any(candidate.uses_file_name for candidate in FORMATS if candidate.name in formats)


def _open(document: Document, reading: Reading) -> Iterator[Rows]:
    if not any(line.strip() for line in document.first_lines):
        return iter(())
    for candidate in FORMATS:
        if rows := candidate.open(document, reading):
            reading.formats.add(candidate.name)
            return rows
    first = next(line for line in document.first_lines if line.strip())
    mend = "Telemetry needs a header with time and node; see docs/inputs.md for the other formats."
    if first.count("|") > 3:
        mend = (
            "If it is sacct output with no header, list its fields in the source's `sacct_fields`."
        )
    reading.warn(
        "unknown_format",
        f"Its format is not recognised; it starts {first[:60]!r}. {mend} If it is not data, list it"
        " in the source's `exclude`.",
    )
    return iter(())
