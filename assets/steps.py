"""The asset that turns telemetry into regular steps."""

from datetime import date, timedelta
from functools import partial

import polars as pl

from coldaisle.analysis.grid import steps
from coldaisle.analysis.stage import Frames
from coldaisle.core.node_names import node_renames
from coldaisle.core.settings import Settings
from coldaisle.core.tables import NODE_STEPS, TELEMETRY
from coldaisle.ingest import expiry
from coldaisle.ingest.manifest import Manifest
from coldaisle.lake.code_version import code_version
from coldaisle.lake.parquet import footer_of
from coldaisle.lake.store import Lake

from .incremental import DayTask, update_days, updating_asset
from .run import PARSE_SETTINGS, Work

_CODE = code_version(__name__)
_DAY = timedelta(days=1)


def _update(work: Work) -> int:
    """Write the stale days of `node_steps`. A closed day stays as it is."""
    lake, manifest = work.lake, Manifest.load(work.lake)
    reopened = set(manifest.reopened)
    closed = manifest.expired.keys() - reopened
    expiry.require_steps_of_closed_days(lake, closed)
    incomplete = expiry.days_with_missing_samples(lake, manifest, work.settings)
    stamps = {
        day: lake.fingerprint(TELEMETRY, day) or "" for day in {*lake.days(TELEMETRY), *reopened}
    }
    stamps |= {day: manifest.expired[day] for day in closed}
    tasks = {}
    for day in sorted((stamps.keys() | incomplete) - closed):
        inputs = [stamps.get(day + n * _DAY) for n in (-1, 0, 1)]
        gaps = (day - _DAY in incomplete, day in incomplete)
        # A reopened day gets a fingerprint that its stored steps cannot have.
        again = day in reopened and lake.version(NODE_STEPS, day)
        tasks[day] = DayTask([inputs, again], partial(_steps, lake, day, work.settings, *gaps))
    return update_days(work, NODE_STEPS.name, [NODE_STEPS], _CODE, tasks, closed)


node_steps = updating_asset(
    NODE_STEPS.name,
    _update,
    writes=[NODE_STEPS],
    reads=[TELEMETRY],
    sections=[*PARSE_SETTINGS, "names"],
    code=_CODE,
    group="inputs",
)


def _steps(lake: Lake, day: date, settings: Settings, after_gap: bool, has_gap: bool) -> Frames:
    """Make one day's steps. The steps at its edges also need the neighbouring days' samples.

    `has_gap` says that some of the day's samples have expired or are lost, and `after_gap` says the
    same of the day before. The stored steps then stand in for those samples.
    """
    before, *telemetry = (lake.scan_day(TELEMETRY, day + n * _DAY) for n in (-1, 0, 1))
    own = footer_of(str(lake.path(TELEMETRY, day)))
    if after_gap and (last := expiry.last_samples(lake, day - _DAY, settings)) is not None:
        renames = node_renames([own.nodes], (), set(last["node"]), settings.names)
        before, after_gap = last.lazy().with_columns(pl.col("node").replace(renames)), False
    kept = expiry.read_stored_steps(lake, day) if after_gap or has_gap else NODE_STEPS.empty()
    step_s = next(iter(kept["step_s"]), None) if has_gap else None
    fresh = NODE_STEPS.empty()
    if own.rows:
        fresh = steps.steps_of_day([before, *telemetry], day, len(own.nodes), own.rows, step_s)
    if after_gap:
        fresh = expiry.restore_start_of_day(fresh, kept)
    return [expiry.merge_reopened_day(fresh, kept, settings.names) if has_gap else fresh]
