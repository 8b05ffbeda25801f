"""The state of one run while it reads: what is new goes through here into the store."""

import time
from collections.abc import Callable, Collection
from concurrent.futures import Executor
from dataclasses import dataclass, field

from coldaisle.core.settings import Settings
from coldaisle.core.tables import KEPT_BY_ENDS, TABLES, TELEMETRY
from coldaisle.readers.context import Problem

from .manifest import Load
from .parts import PartStore
from .reading import Input, Read
from .succession import Succession

# The manifest is saved this often, in seconds, so that an interrupted run keeps most of its work.
_SAVE_EVERY_S = 5


@dataclass
class Intake:
    """Takes in the loads of one run. `again` has the numbers of those that must be read again."""

    store: PartStore
    settings: Settings
    executor: Executor
    progress: Callable[[str, int, int], None]
    again: Collection[int] = ()
    # The number of files that each input read so far has, by its source and path.
    read: dict[tuple[str, str], int] = field(init=False, default_factory=dict)
    succession: Succession = field(init=False)
    _saved_at: float = field(init=False, default_factory=time.monotonic)

    def __post_init__(self) -> None:
        self.succession = Succession(self.store)

    def is_parsed_as_now(self, old: Load, blank: Input) -> bool:
        """Return whether a load was made with the present settings and readers, and may stay.

        New readers do not pull a page again, nor read a file of which all has expired. The GPUs'
        identities never expire, and are no reason to read a file again.
        """
        if old.number in self.again or old.parsing != blank.load.parsing:
            return False
        if old.code == blank.load.code or not old.is_file:
            return True
        parts = self.store.manifest.parts_of(old).values()
        dated = [part for part in parts if part.day and TABLES[part.table] not in KEPT_BY_ENDS]
        return self.has_only_expired_samples(old) and not any(part.file for part in dated)

    def would_parse_alike(self, old: Load, blank: Input) -> bool:
        """Return whether a load's bytes would give the same load now, so need no parsing."""
        return old.code == blank.load.code and self.is_parsed_as_now(old, blank)

    def has_only_expired_samples(self, load: Load) -> bool:
        """Return whether a load had samples, and all of them have expired."""
        samples = self.store.manifest.parts_of(load, TELEMETRY.name).values()
        return bool(samples) and not any(part.file for part in samples)

    def take(self, result: Read | Problem, previous: Load | None = None) -> None:
        """Store what came of reading one input. `previous` was the current load of its path."""
        if isinstance(result, Problem):
            if result not in self.store.manifest.problems:
                self.store.manifest.problems.append(result)
            return
        load = result.load
        self.store.put(result.parts)
        self.succession.add(load, previous if result.grew else None)
        self.read[load.source, load.path] = load.pack.files if load.pack else 1
        self.save_if_due()

    def save_if_due(self) -> None:
        """Save the work so far, if that was last done some seconds ago."""
        if time.monotonic() - self._saved_at > _SAVE_EVERY_S:
            self.store.save()
            self._saved_at = time.monotonic()
