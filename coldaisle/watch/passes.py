"""One pass of `watch`: take up new models, read what is new, and judge it in the order of time."""

import logging
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

import numpy as np
import polars as pl
import polars.selectors as cs

from coldaisle.analysis.quality.sensors import without_stuck
from coldaisle.core.atomic import atomic_replace
from coldaisle.core.errors import UsageError
from coldaisle.core.tables import JOBS, NODE_STEPS, SENSORS_WITH_LIMITS
from coldaisle.ingest.notes import read_notes
from coldaisle.lake.code_version import code_version
from coldaisle.lake.fingerprint import fingerprint
from coldaisle.lake.site import SitePaths
from coldaisle.placement.live import LIVE_FILE, Expectations, LiveState
from coldaisle.placement.model import PLACEMENT_MODEL_FILE, PlacementModel
from coldaisle.placement.place import load_placement_model

from .acknowledged import take_up_notes
from .alerts import Alerts
from .board import SENSORS, Board, single_sensors
from .clock import without_stray_times
from .health import health_columns
from .jobs import follow_jobs, still_matter
from .racks import shared_alerts
from .sources import read_news, skip_what_is_stored
from .state import State
from .usual import FANS, MODEL_OF, MODEL_TABLES, last_stored_steps, usual_by_node

log = logging.getLogger(__name__)

# Readings within one period of this length count as one sample.
_SAMPLE = "1m"
# A node that is this many seconds behind the newest no longer holds the clock back.
_LEFT_AFTER_S = 86_400
# A node with a sign of one of these kinds of alert is the last to get a job.
_UNFIT = ("fault", "slow", "worsened")
_SLOWEST_FAN = pl.min_horizontal(cs.matches(r"^(fan.+|slowest_fan)_rpm$"), "fan_rpm")


@dataclass(frozen=True)
class Outcome:
    """The board and the alerts after a pass, and the placement model if the site has one."""

    board: Board
    alerts: Alerts
    model: PlacementModel | None


def run_pass(site: SitePaths, state: State, wall_time: float) -> Outcome:
    """Bring the state up to date with the lake's models and with the sources."""
    record, settings = state.record, site.settings
    are_new = site.lake.read_consistently(MODEL_TABLES, partial(_take_up_models, site, state))
    board = Board(state.tables["usual"], state.arrays, settings)
    if are_new:
        _catch_up_with_lake(site, state, board, wall_time)
    news = read_news(site, state, board.usual["node"], wall_time)
    take_up_notes(board, read_notes(site.notes, settings.timezone, set(board.names)), record.clock)
    alerts = Alerts(board, record)
    alerts.end_unknown()
    readings = without_stray_times(site, news.readings, board, record, wall_time)
    before = record.clock
    _judge(readings, board, state, alerts)
    if record.clock != before or not record.moved_at:
        record.moved_at = wall_time
    alerts.update(record.clock)
    alerts.update_shared(shared_alerts(state, news, board.usual, settings))
    alerts.update_sources(news.failures, wall_time)
    alerts.describe_present()
    alerts.queue_news()
    for line in alerts.news:
        log.info("%s", line)
    has_model = (site.exports / PLACEMENT_MODEL_FILE).exists()
    model = load_placement_model(site.root) if has_model else None
    if news.jobs or site.lake.count(JOBS):
        follow_jobs(state, news.jobs, readings, model, settings)
    _write_live_file(site, state, board, wall_time)
    return Outcome(board, alerts, model)


def expectations(state: State) -> Expectations:
    """Return the intensity and load that today's jobs lead to expect of their users' next ones."""
    return {
        user: {app: (seen.intensity, seen.load) for app, seen in apps.items()}
        for user, apps in state.record.expected.items()
    }


def hot_nodes(outcome: Outcome) -> tuple[list[str], list[str]]:
    """Return the nodes with any sign of harm, and those of them to steer jobs away from.

    The second list has the unfit nodes first, and leaves out a room that is warm all over.
    """
    board, clock = outcome.board, outcome.alerts.record.clock
    hot, worsened = board.raised(*board.signs.keys() - {"power"}), board.raised(*_UNFIT)
    over = [board[f"{part}_c"] - board[f"{part}_alert_c"] for part in SENSORS_WITH_LIMITS]
    over_c = np.nan_to_num(np.fmax.reduce(over))
    order = np.lexsort((-over_c, ~worsened))
    singled_out = (hot & ~outcome.alerts.in_room_event(clock)) | board.raised("fault")
    return [board.names[at] for at in hot.nonzero()[0]], [
        board.names[at] for at in order[singled_out[order]]
    ]


def _take_up_models(site: SitePaths, state: State) -> bool:
    """Work out what is usual again if the nightly run has new models. Return whether it had.

    A node that has worsened keeps its earlier model. The new one has begun to learn the fault, and
    would end the alert although nothing was repaired. A deliberate change does end it.
    """
    version = fingerprint(code_version(usual_by_node), [site.lake.version(t) for t in MODEL_TABLES])
    if version == state.record.models_version:
        return False
    usual = usual_by_node(site.lake, site.settings)
    if usual.is_empty():
        raise UsageError(f"{site.root} has no nodes to watch yet. Start with `coldaisle run`.")
    if (earlier := state.tables.get("usual")) is not None:
        is_worse = Board(earlier, state.arrays, site.settings).raised("worsened")
        kept = earlier.filter(is_worse)
        if "changed_at" in kept:
            kept = kept.join(usual, ["node", "changed_at"], "semi", nulls_equal=True)
        kept = kept.select("node", cs.starts_with(MODEL_OF, "usual_"), *FANS)
        usual = usual.update(kept, on="node", include_nulls=True).sort("node")
        rows = usual.select("node").join(
            earlier.with_row_index(), "node", "left", maintain_order="left"
        )
        order = rows["index"].cast(pl.Int64).fill_null(-1).to_numpy()
        state.arrays = {name: np.append(a, np.nan)[order] for name, a in state.arrays.items()}
        log.info("The nightly run has new models.")
    state.tables["usual"], state.record.models_version = usual, version
    return True


def _catch_up_with_lake(site: SitePaths, state: State, board: Board, wall_time: float) -> None:
    """Start from the lake's last hour, if the nightly run has got further than `watch` has."""
    record = state.record
    behind = datetime.fromtimestamp(record.clock + board.silent_after_s, UTC)
    if (steps := last_stored_steps(site.lake, behind)) is not None:
        _judge(NODE_STEPS.conform(steps.collect(engine="streaming")), board, state)
        record.listening_since = record.clock
        now = datetime.fromtimestamp(record.clock, UTC)
        state.tables["jobs"] = still_matter(site.lake.scan(JOBS), now)
    elif record.sources:
        return
    skip_what_is_stored(site, state)
    for source in record.sources.values():
        if record.clock - source.newest <= board.silent_after_s:
            source.arrived_at = wall_time


def _judge(rows: pl.DataFrame, board: Board, state: State, alerts: Alerts | None = None) -> None:
    """Put rows of `telemetry` or `node_steps` on the board, one sample after another."""
    record = state.record
    host = pl.col("node").cast(pl.Enum(board.usual["node"]), strict=False).to_physical()
    sensors = sorted({*SENSORS, *single_sensors(rows.columns), *health_columns(rows.columns)})
    samples = (
        without_stuck(rows, board.usual.select("node", "stuck"))
        .with_columns(slowest_fan_rpm=_SLOWEST_FAN)
        .select("time", *sensors, host=host)
        .drop_nulls("host")
        .sort("time")
        .group_by(pl.col("time").dt.truncate(_SAMPLE).dt.epoch("s"), "host", maintain_order=True)
        .agg(pl.col(sensors).last(ignore_nulls=True))
    )
    times, hosts = samples["time"].to_numpy(), samples["host"].to_numpy()
    columns = {name: samples[name].to_numpy() for name in sensors if samples[name].count()}
    edges = np.append(np.unique(times, return_index=True)[1], len(times))
    for part in map(slice, edges, edges[1:]):
        values = {name: column[part] for name, column in columns.items()}
        if board.take(float(times[part.start]), hosts[part], values):
            before = record.clock
            # The clock follows the second newest node, so that one fast clock cannot move it.
            heard = np.sort(np.nan_to_num(board.heard_at()))
            heard = heard[heard > heard[-1] - _LEFT_AFTER_S]
            record.clock = max(record.clock, float(heard[-2:][0]))
            if alerts:
                alerts.tell_of_gap(before, record.clock)
                alerts.update(record.clock)


def _write_live_file(site: SitePaths, state: State, board: Board, wall_time: float) -> None:
    """Give `place` the latest readings, unless all of them have stopped arriving."""
    record = state.record
    arrived_at = max((source.arrived_at for source in record.sources.values()), default=0)
    time = record.clock if wall_time - arrived_at <= board.silent_after_s else np.inf
    sensors = {name: board.current(name, time) for name in SENSORS}
    sensors["worsened"] = 1.0 * board.raised(*_UNFIT)
    with atomic_replace(site.root / LIVE_FILE, durable=False) as temporary:
        temporary.write_bytes(LiveState(np.array(board.names), sensors, expectations(state)).dump())
