"""The uses of parts: the rows that count, with their times and node names settled.

A part holds rows as they were parsed. A new time zone, a clock offset and the spelling of node
names are applied when it is used, so they can be changed after the source files are gone.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, timedelta
from functools import cache, cached_property
from zoneinfo import ZoneInfo

import polars as pl

from coldaisle.core.node_names import node_renames
from coldaisle.core.settings import Settings
from coldaisle.core.tables import (
    INVENTORY,
    JOBS,
    KEPT_BY_ENDS,
    NODE_SIGHTINGS,
    NODE_STEPS,
    REJECTS,
    ROOM_READINGS,
    SENSOR_THRESHOLDS,
    TELEMETRY,
    TIME,
    Table,
)
from coldaisle.core.tables.job_times import UNDATED
from coldaisle.lake.fingerprint import fingerprint
from coldaisle.lake.store import Lake

from .counting import counted_loads, counted_parts
from .manifest import Load, Manifest, Part
from .parts import PartStore
from .repeated_hour import second_hour_shifts


@dataclass(frozen=True)
class Use:
    """A part, and what is done to its rows. `load` is the newest load that uses it in this way.

    `zones` holds the zone in which its times were read and the one set now, if they differ.
    `offset` is subtracted from its times. `renames` holds pairs of old and new node names. For
    rejects, `location` is put before the column `source`.
    """

    name: str
    part: Part = field(compare=False)
    load: Load | None = field(default=None, compare=False)
    zones: tuple[str, str] | None = None
    offset: timedelta = timedelta()
    renames: tuple[tuple[str, str], ...] = ()
    location: str = ""

    @property
    def is_as_stored(self) -> bool:
        """Return whether the rows are exactly those of a stored slice."""
        return not (self.zones or self.offset or self.renames or self.location or self.part.inside)

    @property
    def identity(self) -> str:
        """Return a text that is the same for the same rows at the same times."""
        moved = self.zones or self.offset
        return f"{self.name} {fingerprint(self.zones, self.offset)}" if moved else self.name

    @property
    def inputs(self) -> object:
        """Return all that decides the rows, for a fingerprint."""
        return self.identity, self.renames, self.location

    @property
    def span(self) -> list[datetime]:
        """Return the settled first and last time, or nothing if the table is not daily."""
        times = [time for time in (self.part.first, self.part.last) if time]
        if self.zones:
            old, new = map(ZoneInfo, self.zones)
            times = [time.astimezone(old).replace(tzinfo=new).astimezone(UTC) for time in times]
        return [time - self.offset for time in times]

    @property
    def days(self) -> set[date]:
        """Return the UTC days on which the rows may lie. A change of clock can make them two."""
        return {time.date() for time in self.span}

    def settled(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Return the part's rows with their times and names settled."""
        if self.zones:
            rows = rows.with_columns(_same_clock_in(*self.zones))
        if self.offset:
            rows = rows.with_columns(pl.col("time") - self.offset)
        if self.location:
            rows = rows.with_columns(source=pl.lit(self.location) + pl.col("source"))
        if not (renames := dict(self.renames)):
            return rows
        if self.part.table != JOBS.name:
            return rows.with_columns(pl.col("node").replace(renames))
        renamed = pl.col("nodes").list.eval(pl.element().replace(renames))
        return rows.with_columns(renamed.list.unique(maintain_order=True))

    def unsettled(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return settled rows with their times as they were parsed."""
        if self.offset:
            rows = rows.with_columns(pl.col("time") + self.offset)
        return rows.with_columns(_same_clock_in(*self.zones[::-1])) if self.zones else rows


class Uses:
    """The uses of all parts that count, for one manifest and one set of settings.

    A part whose rows were in the future when they were read does not count, and is listed in
    `future`. The room's readings may lie ahead, since prices and the weather are forecast.
    """

    def __init__(self, store: PartStore, settings: Settings) -> None:
        self.store, self.settings = store, settings
        # The inner dicts serve as ordered sets, since loads share parts.
        self._by_table: dict[str, dict[Use, None]] = defaultdict(dict)
        self.loads: list[Load] = []
        self.future: list[Use] = []
        self.shifts: dict[int, timedelta] = {}
        parts = store.manifest.parts
        for source, loads in counted_loads(store.manifest, settings):
            zone = str(settings.parsing(source).timezone)
            self.loads += loads
            self.shifts |= second_hour_shifts(store, loads)
            for load, name in counted_parts(store.manifest, source, loads):
                part = parts[name]
                is_reading = part.is_of_sensors
                moves = (
                    part.day not in (None, UNDATED) and load.times == "local" and load.zone != zone
                )
                offset = timedelta(seconds=source.clock_offset_s)
                use = Use(
                    name,
                    part,
                    load,
                    (load.zone, zone) if moves else None,
                    offset - self.shifts.get(load.number, timedelta())
                    if is_reading
                    else timedelta(),
                    location=load.location if part.table == REJECTS.name else "",
                )
                is_future = part.first and use.span[0] > load.latest_possible
                if is_future and part.table != ROOM_READINGS.name:
                    self.future.append(use)
                else:
                    self._by_table[part.table].setdefault(use)
        self._renames_of = cache(self._renames_among)

    @classmethod
    def of_lake(cls, lake: Lake, settings: Settings) -> "Uses":
        """Return the uses of the lake's manifest."""
        return cls(PartStore(lake, Manifest.load(lake)), settings)

    def listed(self, table: Table) -> list[Use]:
        """Return a table's uses by precedence, even if their rows are gone, and without renames."""
        return list(self._by_table[table.name])

    def stored(self, table: Table) -> list[Use]:
        """Return the uses whose rows the lake has, by precedence."""
        return [self.renamed(use) for use in self.listed(table) if self.store.find(use.name)]

    def kept(self, name: str) -> Use:
        """Return the use of a part that expiry has kept."""
        return self.renamed(Use(name, self.store.manifest.parts[name]))

    def renamed(self, use: Use) -> Use:
        """Return the use with the renames that its nodes need."""
        renames = self._renames_of(self._nodes(use.name))
        return replace(use, renames=renames) if renames else use

    def read(self, uses: Sequence[Use]) -> list[pl.DataFrame]:
        """Read the settled rows of each use."""
        frames = self.store.read([use.name for use in uses])
        return [
            rows if use.is_as_stored else use.settled(rows.lazy()).collect()
            for use, rows in zip(uses, frames, strict=True)
        ]

    @cached_property
    def _new_names(self) -> dict[str, str]:
        """Return the one name of each node that has several, for readings, steps and jobs alike."""
        names: dict[str, set[frozenset[str]]] = defaultdict(set)
        for table, uses in self._by_table.items():
            names[table] = {self._nodes(use.name) for use in uses}
        closed = self.store.manifest.closed.values()
        kept = (name for versions in closed for k in versions for name in (k.steps, k.tail))
        names[NODE_STEPS.name] = set(map(self._nodes, kept))
        inventories, jobs = names[INVENTORY.name], names[JOBS.name] | names[NODE_SIGHTINGS.name]
        sensors = (
            n
            for table in (TELEMETRY, NODE_STEPS, SENSOR_THRESHOLDS, *KEPT_BY_ENDS)
            for n in names[table.name]
        )
        return node_renames(
            inventories, set[str]().union(*jobs), set[str]().union(*sensors), self.settings.names
        )

    def _renames_among(self, nodes: frozenset[str]) -> tuple[tuple[str, str], ...]:
        return tuple((old, self._new_names[old]) for old in sorted(nodes & self._new_names.keys()))

    def _nodes(self, name: str) -> frozenset[str]:
        return stored.label.nodes if (stored := self.store.find(name)) else frozenset()


def part_name(identity: str) -> str:
    """Return the name of the part in a use's `identity`."""
    return identity.partition(" ")[0]


def store_of(lake: Lake, uses: Iterable[Use]) -> PartStore:
    """Return a store with only these uses' parts, for a task that has no manifest."""
    return PartStore(lake, Manifest(parts={use.name: use.part for use in uses}))


def read_alone(lake: Lake, use: Use) -> pl.DataFrame:
    """Read the settled rows of one use, in a task that has no manifest."""
    return use.settled(store_of(lake, [use]).scan(use.name)).collect()


def by_day(uses: Iterable[Use]) -> dict[date, list[Use]]:
    """Group uses by the days on which they have rows, in order of day.

    A day whose parts all lie inside one of them needs only that one.
    """
    days: dict[date, list[Use]] = defaultdict(list)
    for use in uses:
        for day in use.days:
            days[day].append(use)
    for day, of_day in days.items():
        slices = {(use.part.inside or use.name, use.zones, use.offset) for use in of_day}
        if len(slices) == 1:
            days[day] = [use for use in of_day if not use.part.inside] or of_day
    return dict(sorted(days.items()))


def _same_clock_in(old: str, new: str) -> pl.Expr:
    """Return the times at which a clock in the zone `new` shows what one in `old` showed.

    A time that is skipped when the clocks go forward counts as an hour later.
    """
    clock = pl.col(TIME).dt.convert_time_zone(old).dt.replace_time_zone(None)
    exact, later = (
        local.dt.replace_time_zone(new, ambiguous="earliest", non_existent="null")
        for local in (clock, clock + timedelta(hours=1))
    )
    return exact.fill_null(later).dt.convert_time_zone("UTC")
