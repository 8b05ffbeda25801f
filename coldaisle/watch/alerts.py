"""The alerts: which of the board's signs someone should hear of, and in what words."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from zoneinfo import ZoneInfo

import numpy as np

from coldaisle.analysis.attention.wording import count, first_names, listed
from coldaisle.analysis.health.checks import CHECKS
from coldaisle.analysis.thermal.rooms import RAISED_SHARE, SHARED_MARGIN_SHARE
from coldaisle.core.tables import SENSORS_WITH_LIMITS

from .acknowledged import SILENT, uncovered
from .board import Board, Sign
from .racks import SHARED_KEYS, Shared
from .state import Alert, Record
from .wording import describe

# The signs that a warm room does not explain.
_OWN_SIGNS = ("hotter", "slow", *CHECKS.keys() - {"slow_clock"})
# A room's alert ends once the room has been normal for this long.
_ROOM_CALM_S = 600
# Its nodes get this much longer to cool before they have alerts of their own.
_ROOM_RECOVERY_S = 900
# A node that the morning list already has for the same trouble is in and out of it with each job.
# Its alert ends only after this long without it.
_CHRONIC_CALM_S = 6 * 3600
# This many nodes, and this share of all, fall silent together only for a shared reason.
_MIN_COLLECTOR_NODES = 5
_MIN_COLLECTOR_SHARE = 0.01
# That alert lists the nodes if they are fewer than this share of all, as when a rack loses power.
_LISTED_SHARE = 0.1
# The key of the alert about a collector that is known only by its silent nodes.
_COLLECTOR = "collector"
# The most lines that wait for a hook that keeps failing. The oldest are dropped.
_MAX_UNSENT = 5000


@dataclass
class Alerts:
    """Keeps `record.alerts` in step with the board. `news` has a line for each start and end."""

    board: Board
    record: Record
    news: list[str] = field(default_factory=list)

    def update(self, time: float) -> None:
        """Start and end the alerts that follow from the board at a time."""
        board = self.board
        for room, hosts in self._rooms.items():
            self._update_room(room, hosts, time)
        in_event = self.in_room_event(time)
        for kind, signs in board.signs.items():
            if not signs:
                continue
            shown = {sign: uncovered(board, sign, board[f"{sign}_since"], time) for sign in signs}
            starts = (mask & (~in_event | (s.what in _OWN_SIGNS)) for s, mask in shown.items())
            is_recent = (
                (time - board[f"{sign}_seen"] < _CHRONIC_CALM_S) & (board[f"{sign}_covered"] != 1)
                for sign in signs
            )
            lasts = np.any([*shown.values()], axis=0) | self._chronic[kind] & np.any(
                [*is_recent], axis=0
            )
            self._update_nodes(kind, time, np.any([*starts], axis=0), lasts)
            for host in (self._alerted[kind] & np.any([*shown.values()], axis=0)).nonzero()[0]:
                self._revise(kind, host, [sign for sign in signs if shown[sign][host]])
        self._update_silence(time)

    def _revise(self, kind: str, host: int, signs: list[Sign]) -> None:
        """Add new signs to the text of a node's alert. A further failure starts it again."""
        key = f"{kind} {self.board.names[host]}"
        alert = self.record.alerts[key]
        newest = max(self.board[f"{sign}_since"][host] for sign in signs)
        if kind == "fault" and newest > alert.since.timestamp():
            self._start(key, kind, alert.nodes, *self._evidence(kind, host))
        elif any(str(sign) not in alert.signs for sign in signs):
            _, alert.summary, alert.signs = self._evidence(kind, host)

    def update_sources(self, failures: Mapping[str, str], wall_time: float) -> None:
        """Keep one alert for each source that cannot be read, or whose readings have stopped.

        Readings that have stopped bring no time of their own, so this is judged by the wall clock.
        """
        record, troubles = self.record, {}
        for name, source in record.sources.items():
            waited_s = wall_time - source.arrived_at if source.arrived_at else 0
            if name in failures:
                troubles[f"source {name}"] = f"The source {name} cannot be read. {failures[name]}"
            elif waited_s > self.board.silent_after_s:
                troubles[f"source {name}"] = (
                    f"The collector behind the source {name} has probably stopped. Its newest"
                    f" reading is from {self._local(source.newest)}."
                )
        for key in [key for key in record.alerts if key.startswith("source ")]:
            if key not in troubles:
                self._end(key, record.clock)
        for key, summary in troubles.items():
            # The silence of the source's nodes may have told of the same collector already.
            if key not in record.alerts and _COLLECTOR not in record.alerts:
                since = record.sources[key.removeprefix("source ")].newest or wall_time
                self._start(key, "silent", [], since, summary)

    def update_shared(self, wanted: Iterable[Shared]) -> None:
        """Keep exactly these alerts about racks and CDUs in force."""
        alerts, by_key = self.record.alerts, {one.key: one for one in wanted}
        for key in sorted(alerts.keys() - by_key.keys()):
            if key.partition(" ")[0] in SHARED_KEYS:
                self._end(key, self.record.clock)
        for key, kind, since, summary in by_key.values():
            if key not in alerts:
                self._start(key, kind, [], since, summary)

    def tell_of_gap(self, start: float, end: float) -> None:
        """Tell of a time without any readings, unless an alert did so while it lasted."""
        record = self.record
        is_known = any(key.startswith(("source ", _COLLECTOR)) for key in record.alerts)
        if start and end - max(start, record.listening_since) > self.board.silent_after_s:
            if not is_known and self._always_report.any():
                summary = (
                    f"A collector has probably stopped: no node reported until {self._local(end)}."
                )
                self._start(_COLLECTOR, "silent", [], start, summary)
                self._end(_COLLECTOR, end)
            record.listening_since = end

    def describe_present(self) -> None:
        """Give each alert about one node that node's current temperatures."""
        board, clock = self.board, self.record.clock
        now = {
            name: board.current(f"{part}_c", clock) for part, name in SENSORS_WITH_LIMITS.items()
        }
        beyond = (
            now[name] - board[f"{part}_limit_c"] for part, name in SENSORS_WITH_LIMITS.items()
        )
        over_c = np.fmax.reduce([np.zeros(len(board.names)), *beyond])
        for kind in board.signs:
            for host in self._alerted[kind].nonzero()[0]:
                known = [f"{name} {c[host]:.0f} °C" for name, c in now.items() if c[host] > -np.inf]
                present = f"Now: {', '.join(known)}." if known else ""
                alert = self.record.alerts[f"{kind} {board.names[host]}"]
                alert.present, alert.over_c = present, float(over_c[host])

    def end_unknown(self) -> None:
        """End the alerts about nodes and rooms that the site no longer has."""
        names = {*self.board.names, *self._rooms}
        for key in list(self.record.alerts):
            kind, _, name = key.partition(" ")
            if kind not in ("source", _COLLECTOR, *SHARED_KEYS) and name not in names:
                self._end(key, self.record.clock)

    def in_room_event(self, time: float) -> np.ndarray:
        """Return a mask of the nodes whose room is warm, or was until just now."""
        mask = np.zeros(len(self.board.names), bool)
        for room, was_warm in self.record.room_was_warm.items():
            if time - was_warm < _ROOM_CALM_S + _ROOM_RECOVERY_S:
                mask[self._rooms.get(room, [])] = True
        return mask

    def _update_room(self, room: str, hosts: np.ndarray, time: float) -> None:
        board, key = self.board, f"room {room}"
        hosts = hosts[board["is_off"][hosts] != 1]
        inlet_c = board.current("inlet_c", time)[hosts]
        reporting = ~np.isnan(inlet_c)
        if reporting.sum() < max(3, (~np.isnan(board["inlet_c"][hosts])).sum() / 2):
            return
        hosts, margin_c = hosts[reporting], SHARED_MARGIN_SHARE * board.settings.thermal.margin_c
        above_c = (board["inlet_c"] - board["usual_inlet_c"])[hosts]
        is_raised = above_c > RAISED_SHARE * margin_c
        is_warm = is_raised if key in self.record.alerts else above_c >= margin_c
        # A cooling failure shows much sooner as a quick rise, above all at a cool time of the day.
        rise_c = board["inlet_rise_c"][hosts]
        is_warm |= rise_c >= np.fmax(margin_c / 2, 2 * board["room_swing_c"][hosts])
        if 3 * is_warm.sum() < len(hosts) or is_warm.sum() < 3:
            if key in self.record.alerts and time - self.record.room_was_warm[room] >= _ROOM_CALM_S:
                self._end(key, time)
            return
        self.record.room_was_warm[room] = time
        warm = hosts[is_warm]
        summary = (
            f"The room{room and f' {room}'} is warming up or warm: {len(warm):,} of its"
            f" {count(len(hosts), 'inlet')} are above their usual level, by a median of"
            f" {np.median(np.fmax(above_c, rise_c)[is_warm]):.1f} °C. The warmest reads"
            f" {board['inlet_c'][warm].max():.1f} °C. Nodes at a limit:"
            f" {board.raised('over_limit')[hosts].sum():,}. Check the cooling."
        )
        names = [board.names[host] for host in warm]
        if alert := self.record.alerts.get(key):
            alert.nodes, alert.summary = names, summary
        else:
            self._start(key, "room", names, time, summary)

    def _update_silence(self, time: float) -> None:
        """Alert on nodes that have stopped reporting, or on their collector if many have."""
        board, alerts = self.board, self.record.alerts
        heard_at = np.where(self._always_report, board.heard_at(), np.nan)
        # A lost GPU's node has an alert already, and a node that is down needs none.
        heard_at[board.has_absent_gpus() | self._is_down] = np.nan
        is_quiet = time - heard_at > board.silent_after_s
        lasts = uncovered(board, SILENT, np.where(is_quiet, heard_at, np.nan), time)
        # The nightly run has seen these nodes stop, so there is no need to wait.
        has_stopped = heard_at == board["stopped_at"]
        quiet_s = time - np.maximum(heard_at, self.record.listening_since)
        overdue = (quiet_s > board.silent_after_s) & lasts
        # Nodes are read in turn, so those of one collector are not all overdue in the same minute.
        fading = (quiet_s > board.silent_after_s / 2) & ~self._alerted["silent"] & ~has_stopped
        fading &= board[f"{SILENT}_covered"] != 1
        least = max(_MIN_COLLECTOR_NODES, _MIN_COLLECTOR_SHARE * (~np.isnan(heard_at)).sum())
        many = fading.sum() >= least
        source_is_down = any(key.startswith("source ") for key in alerts)
        if many and (fading & overdue).any() and not source_is_down and _COLLECTOR not in alerts:
            self._start_collector(fading, float(heard_at[fading].max()))
        elif not many and _COLLECTOR in alerts:
            self._end(_COLLECTOR, time)
            self.record.listening_since = time
            return
        self._update_nodes("silent", time, overdue & (not many) | has_stopped & lasts, lasts)

    def _start_collector(self, silent: np.ndarray, since: float) -> None:
        nodes = self.board.usual.filter(silent)
        names, racks = nodes["node"].to_list(), nodes["rack"].drop_nulls()
        where = f" in {listed('rack', racks)}" if len(racks) else ""
        summary = (
            f"A collector has probably stopped, or its network or power:"
            f" {count(len(names), 'node')}{where} sent no temperature after"
            f" {self._local(since)}, such as {', '.join(names[:3])}."
        )
        self._start(
            _COLLECTOR, "silent", names if silent.mean() < _LISTED_SHARE else [], since, summary
        )

    def _update_nodes(self, kind: str, time: float, starts: np.ndarray, lasts: np.ndarray) -> None:
        """Start an alert for each node in `starts`, and end that of each node not in `lasts`."""
        alerted, names = self._alerted[kind], self.board.names
        for host in (alerted & ~lasts).nonzero()[0]:
            self._end(f"{kind} {names[host]}", time)
            alerted[host] = False
        for host in (starts & ~alerted).nonzero()[0]:
            self._start(f"{kind} {names[host]}", kind, [names[host]], *self._evidence(kind, host))
            alerted[host] = True

    def _evidence(self, kind: str, host: int) -> tuple[float, str, list[str]]:
        """Return when a node's trouble began, sentences about it, and the signs that they cover."""
        board, name = self.board, self.board.names[host]
        if kind == "silent":
            since = float(board.heard_at()[host])
            return since, f"{name} has sent no temperature since {self._local(since)}.", []
        signs = {
            sign: float(began)
            for sign in board.signs[kind]
            if not np.isnan(began := board[f"{sign}_since"][host])
            and board[f"{sign}_covered"][host] != 1
        }
        summary = f"{name}: {describe(board, int(host), list(signs))}"
        since = max(signs.values()) if kind == "fault" else min(signs.values())
        return since, summary, list(map(str, signs))

    def _start(
        self,
        key: str,
        kind: str,
        nodes: list[str],
        since: float,
        summary: str,
        signs: Sequence[str] = (),
    ) -> None:
        began = datetime.fromtimestamp(since, UTC)
        self.record.alerts[key] = Alert(
            kind=kind, nodes=nodes, since=began, summary=summary, signs=list(signs)
        )
        self.news.append(f"Started ({kind}) at {self._local(since)}. {summary}")

    def _end(self, key: str, time: float) -> None:
        alert = self.record.alerts.pop(key)
        subject = first_names(alert.nodes) if alert.kind != "room" and alert.nodes else f"the {key}"
        self.news.append(
            f"Ended ({alert.kind}) at {self._local(time)}: the alert about {subject.strip()},"
            f" from {self._local(alert.since.timestamp())}."
        )

    def queue_news(self) -> None:
        """Put the news with the lines that wait for the hook."""
        self.record.unsent = [*self.record.unsent, *self.news][-_MAX_UNSENT:]

    def _local(self, time: float) -> str:
        return f"{datetime.fromtimestamp(time, ZoneInfo(self.board.settings.timezone)):%F %H:%M}"

    @cached_property
    def _rooms(self) -> dict[str, np.ndarray]:
        """Return the hosts in each room. A room without a name has the empty name."""
        rooms = self.board.usual["room"].fill_null("")
        return {room: (rooms == room).arg_true().to_numpy() for room in rooms.unique().sort()}

    @cached_property
    def _alerted(self) -> dict[str, np.ndarray]:
        """Return, for each kind, a mask of the nodes that have such an alert."""
        return {
            kind: np.array([f"{kind} {name}" in self.record.alerts for name in self.board.names])
            for kind in (*self.board.signs, "silent")
        }

    @cached_property
    def _chronic(self) -> dict[str, np.ndarray]:
        status = self.board.usual["status"]
        return {
            k: status.eq_missing(k).to_numpy() & (k not in ("worsened", "fault"))
            for k in self.board.signs
        }

    @cached_property
    def _is_down(self) -> np.ndarray:
        return self.board.usual["status"].eq_missing("down").to_numpy()

    @cached_property
    def _always_report(self) -> np.ndarray:
        return self.board.usual["always_reports"].fill_null(False).to_numpy()
