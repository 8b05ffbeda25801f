"""The replayed scheduler: first come, first served, with EASY backfill on the requested limits.

The first waiting job of each partition reserves the nodes that will be free soonest. A later job
may start on those only if its limit ends in time.
"""

import math
from bisect import insort
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coldaisle.placement.choice import cheapest

from .cluster import Ask, Cluster, Way
from .events import Clock
from .policies import Policy

# As a real scheduler does, a pass gives up after so many kinds of job have failed to start.
_DEPTH = 100


class Job(NamedTuple):
    """`run_s` and `load` are how it turned out, which no policy sees."""

    release_s: float
    ask: Ask
    run_s: float
    load: float


class Start(NamedTuple):
    time_s: float
    way: Way
    hosts: list[int]


def schedule(jobs: Sequence[Job], cluster: Cluster, policy: Policy) -> list[Start | None]:
    """`jobs` are in order of release. One that has no way to run gets None."""
    return _Scheduler(jobs, cluster, policy).run()


class _Scheduler:
    def __init__(self, jobs: Sequence[Job], cluster: Cluster, policy: Policy) -> None:
        self.jobs, self.cluster, self.policy = jobs, cluster, policy
        self.clock = Clock([job.release_s for job in jobs])
        self.starts: list[Start | None] = [None] * len(jobs)
        self.running = 0
        # Like jobs wait in one line, so that an array of thousands costs one try.
        self.lines: dict[Ask, deque[int]] = defaultdict(deque)
        self.heads: list[int] = []
        size = len(cluster.fleet)
        self.limits: list[dict[int, float]] = [{} for _ in range(size)]
        self.empty_at = np.zeros(size)
        self.reserved_at = np.full(size, math.inf)
        self.reserving: set[str] = set()

    def run(self) -> list[Start | None]:
        for now, ended, arrived in self.clock:
            for number in ended:
                self._end(number)
            old = len(self.heads)
            for number in arrived:
                if (ask := self.jobs[number].ask).ways:
                    self.lines[ask].append(number)
                    if len(self.lines[ask]) == 1:
                        self.heads.append(number)
            if ended and self.reserving:
                self.reserved_at.fill(math.inf)
                self.reserving.clear()
            # With nothing freed, what could not start before still cannot.
            self._pass(now, 0 if ended else old)
        return self.starts

    def _pass(self, now: float, place: int) -> None:
        """Try the lines from that place on, which is also how many have failed."""
        heads, room = self.heads, None
        while place < min(len(heads), _DEPTH):
            ask = self.jobs[heads[place]].ask
            hopeless = room is not None and not room.may_hold(ask, now)
            if not hopeless and (start := self._choose(ask, now)):
                line = self.lines[ask]
                self._start(heads.pop(place), start)
                line.popleft()
                if line:
                    insort(heads, line[0])
                continue
            if ask.partition not in self.reserving:
                self._reserve(ask, now)
            if not hopeless and place + 1 < len(heads):
                room = _Room(self.cluster.cores, self.reserved_at)
            place += 1

    def _choose(self, ask: Ask, now: float) -> Start | None:
        for way in ask.tuned if self.policy.tunes else ():
            if offer := self._offer(ask, way, now):
                return offer[1]
        offers = [offer for way in ask.ways if (offer := self._offer(ask, way, now))]
        return min(offers, key=lambda offer: offer[0])[1] if offers else None

    def _offer(self, ask: Ask, way: Way, now: float) -> tuple[float, Start] | None:
        allowed = self.reserved_at >= _due(ask, way, now) if self.reserving else None
        hosts = self.cluster.fitting(way, allowed)
        if len(hosts) < ask.width:
            return None
        costs = self.policy.costs(self.cluster, ask, way, hosts)
        best = cheapest(costs, ask.width)
        cost = sum(costs[best].tolist())
        if cost == math.inf and self.running:
            return None
        return cost, Start(now, way, hosts[best].tolist())

    def _reserve(self, ask: Ask, now: float) -> None:
        soonest = []
        for way in ask.ways:
            ready = np.maximum(self.empty_at, now)
            ready[self.cluster.fitting(way)] = now
            pool = way.pool.nonzero()[0]
            hosts = pool[cheapest(ready.take(pool), ask.width)]
            soonest.append((ready[hosts[-1]], hosts))
        time, hosts = min(soonest, key=lambda found: found[0])
        self.reserved_at[hosts] = np.minimum(self.reserved_at[hosts], time)
        self.reserving.add(ask.partition)

    def _start(self, number: int, start: Start) -> None:
        job, (now, way, hosts) = self.jobs[number], start
        self.starts[number] = start
        self.running += 1
        self.cluster.hold(way, hosts, job.load, 1)
        self.clock.end_at(now + job.run_s * way.slowdown, number)
        due = _due(job.ask, way, now)
        for host in hosts:
            self.limits[host][number] = due
            self.empty_at[host] = max(self.empty_at[host], due)

    def _end(self, number: int) -> None:
        start = self.starts[number]
        assert start
        self.running -= 1
        self.cluster.hold(start.way, start.hosts, self.jobs[number].load, -1)
        for host in start.hosts:
            del self.limits[host][number]
            self.empty_at[host] = max(self.limits[host].values(), default=0)


def _due(ask: Ask, way: Way, now: float) -> float:
    return now + ask.limit_s * max(way.slowdown, 1)


class _Room:
    """A quick bound on what could start, which spares a full cluster most tries."""

    def __init__(self, cores: np.ndarray, reserved_at: np.ndarray) -> None:
        hosts = cores.nonzero()[0]
        free, reserved = cores.take(hosts), reserved_at.take(hosts)
        unreserved = reserved == math.inf
        self._hosts = hosts, hosts[unreserved]
        self._free = free, free[unreserved]
        self._last = reserved.max(where=~unreserved, initial=0)
        self._sorted: dict[tuple[int, bool], list[float]] = {}

    def may_hold(self, ask: Ask, now: float) -> bool:
        long = bool(now + ask.limit_s > self._last)
        for way in ask.ways + ask.tuned:
            if (free := self._sorted.get(key := (id(way.pool), long))) is None:
                mine = self._free[long][way.pool.take(self._hosts[long])]
                free = self._sorted[key] = sorted(mine.tolist(), reverse=True)
            if len(free) >= ask.width and free[ask.width - 1] >= way.cores:
                return True
        return False
