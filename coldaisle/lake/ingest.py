"""Reading new and changed files into parts, and keeping the manifest true."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path

from coldaisle.errors import ReadError
from coldaisle.readers import READER_VERSION, depends_on_name, read_file
from coldaisle.readers.reading import Problem, Reading
from coldaisle.settings import Parsing, Settings

from .discovery import base_folder, source_files
from .fingerprint import fingerprint
from .manifest import Entry, Manifest
from .parts import write_parts
from .store import Lake
from .versions import add_version, drop_redundant

_SAVE_EVERY_S = 10


@dataclass(frozen=True)
class _Input:
    source: str
    name: str
    path: Path
    stat: tuple[int, ...]
    parsing: Parsing
    parsing_id: str
    previous: Entry | None


def ingest(
    lake: Lake,
    settings: Settings,
    site: Path,
    executor: Executor,
    *,
    skip: frozenset[Path] = frozenset(),
    redo: Callable[[date], bool] = lambda day: False,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> int:
    """Bring the parts up to date with the sources. Returns the number of files read."""
    manifest = Manifest.load(lake)
    manifest.save(lake)
    versions: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in manifest.entries:
        versions[entry.source, entry.path].append(entry)

    def reusable(entry: Entry) -> bool:
        return all(
            part.path(lake).exists() and not (part.day and redo(part.day)) for part in entry.parts
        )

    def save() -> None:
        manifest.entries = [entry for entries in versions.values() for entry in entries]
        manifest.save(lake)

    found = list(_inputs(settings, site, skip, manifest))
    inputs = [item for item in found if isinstance(item, _Input)]
    manifest.problems = [item for item in found if isinstance(item, Problem)]
    known = [entry for entry in manifest.entries if entry.current and reusable(entry)]
    fresh = {(e.source, e.location, e.stat, e.parsing) for e in known}
    changed = [i for i in inputs if (i.source, str(i.path), i.stat, i.parsing_id) not in fresh]
    by_content = {(e.content, e.parsing): e for e in known if not depends_on_name(e.formats)}

    new: list[Entry] = []
    saved = time.monotonic()
    for done, result in enumerate(executor.map(partial(_read, lake, by_content), changed), 1):
        if isinstance(result, Problem):
            manifest.problems.append(result)
        else:
            entry, grew = result
            add_version(lake, versions[entry.source, entry.path], entry, grew=grew)
            new.append(entry)
        progress(done, len(changed))
        if time.monotonic() - saved > _SAVE_EVERY_S:
            save()
            saved = time.monotonic()

    drop_redundant(lake, versions, {(item.source, item.name) for item in inputs}, new)
    save()
    manifest.sweep(lake)
    return len(changed)


def _inputs(
    settings: Settings, site: Path, skip: frozenset[Path], manifest: Manifest
) -> Iterator[_Input | Problem]:
    claimed: set[Path] = set()
    previous = {(entry.source, entry.path): entry for entry in manifest.entries if entry.current}
    for source in settings.sources:
        parsing = settings.parsing(source)
        parsing_id = fingerprint(parsing.model_dump(exclude_defaults=True), READER_VERSION)
        base = base_folder(source, site)
        try:
            files = [path for path in source_files(source, site, skip) if path not in claimed]
        except OSError as error:
            had_rows = any(entry.source == source.name for entry in manifest.entries)
            rotated = had_rows and isinstance(error, FileNotFoundError)
            yield Problem(
                kind="source_down",
                severity="warning" if rotated else "error",
                subject=str(error.filename),
                message=f"{error.strerror}. What was read before is kept. "
                f"Check `path` of the source {source.name!r} in coldaisle.toml.",
            )
            continue
        claimed.update(files)
        for path in files:
            try:
                stat = path.stat()
            except FileNotFoundError:
                continue  # Rotated since the listing; it is read under its new name next time.
            signature = (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
            name = str(path.relative_to(base))
            before = previous.get((source.name, name))
            yield _Input(source.name, name, path, signature, parsing, parsing_id, before)


def _read(
    lake: Lake, by_content: dict[tuple[str, str], Entry], item: _Input
) -> tuple[Entry, bool] | Problem:
    """The file's entry, and whether the file only grew since it was last read."""
    before = item.previous
    try:
        content = _digest(item.path, item.stat[0])
        grew = before is not None and before.content == _digest(item.path, before.stat[0])
    except OSError as error:
        message = f"{error.strerror}. Let this user read it, or list it in the source's `exclude`."
        return Problem.unreadable(str(item.path), message)
    place = {
        "source": item.source,
        "path": item.name,
        "location": str(item.path),
        "stat": item.stat,
    }
    if twin := by_content.get((content, item.parsing_id)):
        return twin.model_copy(update=place), grew
    reading = Reading(item.parsing)
    identity = fingerprint(content, item.parsing_id, item.name)
    try:
        parts = write_parts(lake, read_file(item.path, reading), identity)
    except ReadError as error:
        return Problem.unreadable(str(item.path), str(error))
    read = {"formats": sorted(reading.formats), "parts": parts, "problems": reading.problems}
    entry = Entry.model_validate(place | read | {"content": content, "parsing": item.parsing_id})
    return entry, grew


def _digest(path: Path, size: int) -> str:
    """Of the first `size` bytes, because a collector may be appending."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(min(size, 2**20)):
            digest.update(block)
            size -= len(block)
    return digest.hexdigest()
