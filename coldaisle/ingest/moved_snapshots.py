"""The recognition, by their rows, of snapshots that were moved, archived or delivered again.

A file's bytes do not identify a snapshot, because its node or its time may come from its path, and
because a pack stands for many files. So newly read rows are compared with those of departed files.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from coldaisle.core.settings import Settings, Source
from coldaisle.lake.store import Lake

from .corrections import Version
from .expiry import ClosedDays
from .file_versions import Versions
from .manifest import Entry, Part
from .packs import Packer, packed_files, packed_stats

# The time of a snapshot and its node.
_Moment = tuple[datetime, str]


@dataclass(frozen=True)
class MovedSnapshots:
    """Compares one source's newly read files with its departed ones, and changes `versions`.

    `known` holds the keys of `versions` from before the run. A file there was only read again.
    """

    lake: Lake
    settings: Settings
    source: Source
    versions: Versions
    closed: ClosedDays
    known: Collection[tuple[str, str]]

    def follow(self) -> None:
        """Prepare for `settle`, which drops the rows of departed files that new files repeat."""
        if not (arrived := self._arrived()):
            return
        parts = _parts(arrived)
        for old in self._entries(lambda e: bool(e.pack) and not e.unsettled):
            self._split_off_departed(old, parts)
        self._keep_forgotten()

    def _split_off_departed(self, old: Entry, arrived: Sequence[Part]) -> None:
        """Take out of a pack those files that no longer exist and whose moments have come again."""
        if not (old.pack and _near(arrived, old.parts) and old.pack.path(self.lake).exists()):
            return
        paths = packed_stats(self.lake, old.pack)
        departed = {path for path in paths if old.gone or not Path(old.location, path).exists()}
        if departed and (again := self._files_meeting(old, arrived) & departed):
            self._split(old, again, gone=True)

    def _keep_forgotten(self) -> None:
        """Forget the new files that hold only the rows of forgotten files which have departed."""
        olds = self._entries(
            lambda e: e.forgotten and (e.gone or not Path(e.location).exists()) and e.is_file
        )
        if not olds:
            return
        parts = _parts(olds)
        for new in (new for new in self._newcomers() if new.pack):
            if again := self._files_meeting(new, parts):
                self._split(new, again)
        # The cleaned copy of a forgotten file has only some of its rows, and must be read. A pack
        # whose copies were lost could not be split, so there some of its rows are enough.
        arrived = _parts(self._newcomers())
        whole = [old for old in olds if self._is_within(old, arrived)]
        parts = _parts([*whole, *(old for old in olds if not any(old.stat))])
        for new in self._newcomers():
            if self._is_within(new, parts):
                self._replace(new, [new.changed(forgotten=True)])
        forgotten_again = _parts(new for new in self._newcomers() if new.forgotten)
        for old in (old for old in whole if self._is_within(old, forgotten_again)):
            self._replace(old, [])

    def _files_meeting(self, entry: Entry, others: Sequence[Part]) -> set[str]:
        """Return the paths of the pack's files that share a node and a time with `others`."""
        assert entry.pack
        if not (near := _near(others, entry.parts)):
            return set()
        own = self._moments(entry)
        if not (shared := own & self._moments(entry.changed(parts=near))):
            return set()
        if shared == own:
            return set(packed_stats(self.lake, entry.pack))
        moments = self._packer(entry).moments(packed_files(self.lake, entry.pack))
        return {path for path, of_file in moments.items() if not shared.isdisjoint(of_file)}

    def _split(self, entry: Entry, chosen: Collection[str], **fields: bool) -> None:
        """Separate the chosen files of a pack from the others, and give their entries `fields`."""
        inside, outside = self._packer(entry).split(entry, chosen)
        new = [*(e.changed(**fields) for e in inside), *outside]
        self._replace(entry, [self.closed.remove_from(e, read_before=True) for e in new])

    def _is_within(self, entry: Entry, others: Sequence[Part]) -> bool:
        """Return whether the entry has readings, and `others` have each of them unchanged."""
        own, near = Version(self.lake, entry), _near(others, entry.parts)
        if not 0 < own.row_count <= sum(part.rows for part in near):
            return False
        other = Version(self.lake, entry.changed(parts=near))
        for table in own.tables:
            ours, theirs = (
                own.rows(table, [other.rows(table)]),
                other.rows(table, [own.rows(table)]),
            )
            lacking = ours.join(theirs, list(ours.collect_schema()), "anti", nulls_equal=True)
            if len(lacking.head(1).collect()):
                return False
        return True

    def _moments(self, entry: Entry) -> set[_Moment]:
        return set(Version(self.lake, entry).series_times().unique().collect().iter_rows())

    def _replace(self, old: Entry, new: Iterable[Entry]) -> None:
        entries = self.versions[old.source, old.path]
        entries[:] = [entry for entry in entries if entry is not old]
        for entry in new:
            later = self.versions[entry.source, entry.path]
            if entry.unsettled:
                later.append(entry)
            else:
                later.insert(0, entry.changed(current=False) if later else entry)

    def _entries(self, is_wanted: Callable[[Entry], bool]) -> list[Entry]:
        of_source = (es for (name, _), es in self.versions.items() if name == self.source.name)
        return [entry for entries in of_source for entry in entries if is_wanted(entry)]

    def _arrived(self) -> list[Entry]:
        return self._entries(lambda e: e.unsettled and e.is_present)

    def _newcomers(self) -> list[Entry]:
        return [e for e in self._arrived() if e.pack or (e.source, e.path) not in self.known]

    def _packer(self, entry: Entry) -> Packer:
        return Packer.of(self.lake, self.settings, self.source, entry.location)


def _parts(entries: Iterable[Entry]) -> list[Part]:
    return [part for entry in entries for part in entry.parts if part.day]


def _near(parts: Iterable[Part], others: Iterable[Part]) -> list[Part]:
    """Return those of `parts` whose times overlap those of one of `others`."""
    spans = [(part.first, part.last) for part in others if part.first and part.last]
    return [
        part
        for part in parts
        if any(part.first and part.last and a <= part.last and part.first <= b for a, b in spans)
    ]
