"""The upkeep of a source's packs: new snapshots go into new packs, and changed ones come out."""

from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from coldaisle.core.tables import TELEMETRY

from . import packs
from .discovery import Stat, is_excluded
from .expiry import ClosedDays
from .file_versions import Versions
from .manifest import Entry
from .packs import PackedFile, Packer, packed_files, packed_stats

# A file of more bytes than this is read by itself.
_LARGEST_FILE = 2**16
# A pack has up to this many files and about this many bytes, which bounds the memory in use and the
# time that splitting a pack takes.
_MOST_FILES = 5000
_MOST_BYTES = 2**24


@dataclass
class SourcePacks:
    """The packs of one source during a run. The methods change `versions` in place.

    `files` holds the `Stat` of each file that the source has now, by its path. The files that are
    in a pack are taken out of it, and the rest are left to be read one by one.
    """

    packer: Packer
    files: dict[str, Stat]
    versions: Versions
    closed: ClosedDays
    # How many new or changed files the packs have taken in.
    read: int = field(init=False, default=0)

    def update_stored(self, is_up_to_date: Callable[[Entry], bool]) -> Iterator[None]:
        """Bring each stored pack in line with its files and the settings. Yield after each."""
        lake, source = self.packer.lake, self.packer.source
        for key, entries in list(self.versions.items()):
            if key[0] != source.name or not (entries and (old := entries[0]).pack):
                continue
            if not old.pack.path(lake).exists():
                # Without its file, a pack is like a deleted input. Its files are read again as new.
                new = [old.changed(path=f"{old.path} lost", pack=None, gone=True)]
            else:
                new = self._updated(old, stale=old.current and not is_up_to_date(old))
            if new != [old]:
                del self.versions[key]
                for entry in new:
                    self.versions[entry.source, entry.path].insert(0, entry)
                yield

    def add_new(self, executor: Executor, progress: Callable[[int, int], None]) -> Iterator[None]:
        """Pack the small files that have never given rows. Yield after each pack."""
        name = self.packer.source.name

        def is_new(path: str, stat: Stat) -> bool:
            # A file that gave nothing is tried again only if something about it has changed.
            was = self.versions.get((name, path), ())
            now = (stat, self.packer.blank.entry.parsing)
            return not any(
                e.parts or e.expired or e.forgotten or (e.stat, e.parsing) == now for e in was
            )

        small = {p: s for p, s in self.files.items() if s[0] <= _LARGEST_FILE and is_new(p, s)}
        batches = _batches(small) if len(small) >= packs.FEWEST_FILES else []
        tasks = executor.map(_pack_new_files, [self.packer] * len(batches), batches)
        for entry, paths in tasks:
            for path in paths:
                del self.files[path]
                self.versions.pop((name, path), None)
            if entry:
                entry = self.closed.remove_from(entry).changed(unsettled=True)
                self.versions[name, entry.path] = [entry]
            self.read += len(paths)
            progress(self.read, len(small))
            yield

    def _updated(self, old: Entry, *, stale: bool) -> list[Entry]:
        """Return the entries that take the place of a pack. A `stale` pack is parsed again."""
        assert old.pack
        lake, source = self.packer.lake, self.packer.source
        if old.gone and not old.forgotten and old.pack.exclude == source.exclude:
            # Only a pack whose files may still exist is opened, so old packs cost a run nothing.
            if old.expired and all(part.table != TELEMETRY.name for part in old.parts):
                return [old.changed(pack=None)]
            if not stale:
                return [old]
        stored = packed_stats(lake, old.pack)
        present = {path: self.files.pop(path) for path in stored if path in self.files}
        touched = {path: stat for path, stat in present.items() if stat != stored[path]}
        if old.pack.exclude != source.exclude:
            before = source.model_copy(update={"exclude": old.pack.exclude})
            places = (f"{old.location}/{path}" for path in stored)
            stale |= any(is_excluded(before, at) != is_excluded(source, at) for at in places)
        if not (stale or touched):
            pack = old.pack.model_copy(update={"exclude": source.exclude})
            return [old.changed(pack=pack, gone=not present)]

        same, changed = list[PackedFile](), list[PackedFile]()
        for path, stat, data in packed_files(lake, old.pack):
            if path in touched and _content(self.packer.folder, path, touched[path]) != data:
                changed.append((path, stat, data))
            else:
                same.append((path, touched.get(path, stat), data))
        old = old.changed(gone=not present)
        # A changed file gets an entry for its old content, which its new content then corrects.
        entries = [*self.packer.repack(same, old), *self.packer.unpack(changed, old)]
        self.files |= {e.path: present[e.path] for e in entries if e.path in present}
        self.read += len(same) if stale else len(touched) - len(changed)
        return [self.closed.remove_from(entry, read_before=True) for entry in entries]


def _batches(files: dict[str, Stat]) -> list[dict[str, Stat]]:
    """Split files into batches of about equal size, in order of path."""
    total_bytes = sum(stat[0] for stat in files.values())
    count = 1 + max((len(files) - 1) // _MOST_FILES, total_bytes // _MOST_BYTES)
    items, size = sorted(files.items()), -(-len(files) // count)
    return [dict(items[at : at + size]) for at in range(0, len(items), size)]


def _pack_new_files(packer: Packer, stats: dict[str, Stat]) -> tuple[Entry | None, Collection[str]]:
    """Read files into a pack, and return it with the paths of the files that it holds."""
    contents = ((path, stat, _content(packer.folder, path, stat)) for path, stat in stats.items())
    files = [(path, stat, data) for path, stat, data in contents if data is not None]
    entry, others = packer.pack(files)
    return entry, {file[0] for file in files} - {file[0] for file in others}


def _content(folder: str, path: str, stat: Stat) -> bytes | None:
    """Return a small file's bytes, or None if it is too large, unreadable or being written."""
    with suppress(OSError):
        if stat[0] <= _LARGEST_FILE and len(data := Path(folder, path).read_bytes()) == stat[0]:
            return data
    return None
