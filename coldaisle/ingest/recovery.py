"""The recovery of parts whose file is missing and whose input cannot be read again."""

from typing import Literal

import polars as pl

from coldaisle.core.settings import Settings
from coldaisle.core.tables import (
    INVENTORY,
    JOBS,
    KEPT_BY_ENDS,
    NODE_STEPS,
    SWEEPS,
    TELEMETRY,
    Table,
)
from coldaisle.lake.store import Lake
from coldaisle.readers.context import Problem

from .expiry import keep_steps
from .job_clock import JobClock
from .manifest import KeptSteps, Load
from .parts import PartStore, draft_parts, time_of
from .publish import INPUT_TABLES
from .uses import Use, Uses

# Rejects and thresholds are not worth it. The next snapshot repeats the thresholds.
_WORTH_RECOVERING = [t for t in INPUT_TABLES if t.daily or t in (INVENTORY, SWEEPS)]
# A published job is the same as a record if they agree in these columns.
_SAME_JOB = ["job_id", "start_time", "end_time"]


def recover_lost_parts(store: PartStore, settings: Settings) -> None:
    """Make each missing part again from its table, which must not have been merged again yet.

    A part that cannot be made stays listed, so that it can be restored from a backup. It is an
    error at first, and a warning in later runs.
    """
    manifest, lake = store.manifest, Lake(store.lake.root)
    known, manifest.lost = set(manifest.lost), []
    missing = {name for name, part in manifest.parts.items() if part.file and not store.find(name)}
    if not missing:
        return
    uses = Uses(store, settings)
    for day, (*_, kept) in manifest.closed.items():
        if kept.steps in missing and (steps := lake.slice(NODE_STEPS, day)):
            kept.steps = keep_steps(store, day, steps)
    for table in _WORTH_RECOVERING:
        for use in uses.listed(table):
            if use.name not in missing:
                continue
            rows = None if use.name in known else _published_rows(lake, uses, table, use)
            if rows is None:
                manifest.problems.append(_loss(lake, use, is_news=use.name not in known))
                _keep_steps_of(store, use)
            else:
                _store_recovered(store, table, use, rows)
                # The next lost part must not get these rows too.
                uses = Uses(store, settings)
    # A part that does not count now is in no table, so it cannot be recovered later either.
    manifest.lost = sorted(name for name in missing if not store.find(name))


def _store_recovered(store: PartStore, table: Table, lost: Use, rows: pl.DataFrame) -> None:
    """Store recovered rows as the lost part if they are exactly its own, or else as a new load.

    Rows that are not exactly its own may also come from other lost parts.
    """
    assert lost.load
    file = store.lake.parts / lost.part.file
    shared = lost.load.model_dump(include={"source", "parsing", "zone", "times", "arrival"})
    load = Load(**shared, path=f"recovered {lost.name}", location=str(file), stat=(0, 0, 0), gone=1)
    store.put(draft_parts(store.lake, [(table, rows)], load))
    if lost.name in load.parts:
        return
    for other in store.manifest.loads.values():
        other.parts = tuple(name for name in other.parts if name != lost.name)
    message = (
        "This file was lost, and its rows were recovered from their tables. They now count under"
        " this path, so give it to `coldaisle forget` if they should go."
    )
    load.problems = (Problem(kind="recovered_rows", severity="info", subject="", message=message),)
    store.manifest.add(load)


def _keep_steps_of(store: PartStore, lost: Use) -> None:
    """Close the days of lost samples, so that their steps stay."""
    closed, lake = store.manifest.closed, Lake(store.lake.root)
    for day in lost.days - closed.keys() if lost.part.table == TELEMETRY.name else ():
        if steps := lake.slice(NODE_STEPS, day):
            name = keep_steps(store, day, steps)
            closed[day] = [KeptSteps(steps=name, made_from=(lost.identity,), partial=True)]


def _published_rows(lake: Lake, uses: Uses, table: Table, lost: Use) -> pl.DataFrame | None:
    """Return the published rows that no other part explains, or None if they are gone too."""
    if table is JOBS:
        clock = JobClock.of_lake(lake)
        moved = {(time + clock.offset(day)).date() for time in lost.span for day in lost.days}
        rows = clock.moved(pl.concat(lake.read_day(JOBS, day) for day in sorted(moved)), back=True)
        rows = rows.filter(time_of(JOBS).is_between(lost.span[0], lost.span[1]))
    elif table in KEPT_BY_ENDS:
        # The table keeps only the ends of each day, which may lie outside the part's span.
        rows = lake.read(table, sorted(lost.days))
    elif table.daily:
        days = [lake.scan_day(table, day) for day in sorted(lost.days)]
        time = time_of(table)
        rows = (
            pl.concat(days, how="diagonal_relaxed")
            .filter(time.is_between(lost.span[0], lost.span[1]))
            .collect()
        )
    else:
        rows = lake.read(table)
    has_every_row = table.daily and table not in (JOBS, *KEPT_BY_ENDS)
    if rows.is_empty() or (has_every_row and len(rows) < lost.part.rows):
        return None
    others = [use for use in uses.stored(table) if not table.daily or use.days & lost.days]
    known = pl.concat([rows.clear(), *uses.read(others)], how="diagonal_relaxed")
    same = [c for c in rows.columns if c != "run"] if table is not JOBS else _SAME_JOB
    return lost.unsettled(rows.join(known, same, "anti", nulls_equal=True, maintain_order="left"))


def _loss(lake: Lake, use: Use, *, is_news: bool) -> Problem:
    """Return the finding for a part that is lost."""
    part = use.part
    when = f" of {part.day}" if part.day else ""
    steps = " The day's steps are kept." if part.table == TELEMETRY.name else ""
    message = (
        f"{part.rows:,} rows of `{part.table}`{when} are lost: {lake.parts / part.file} is missing"
        f" or damaged, and this input can no longer be read.{steps} Restore either file from a"
        " backup."
    )
    severity: Literal["error", "warning"] = "error" if is_news else "warning"
    subject = use.load.title if use.load else part.table
    return Problem(kind="lost_rows", severity=severity, subject=subject, message=message)
