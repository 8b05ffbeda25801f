"""The replay's scheduler: first come, first served, with EASY backfill.

In EASY backfill, the first waiting job of each partition reserves the nodes that will be free
soonest, according to the running jobs' time limits. A later job may start on those nodes only if
its own time limit ends by the time the reservation begins.

Jobs are numbered in order of release. Waiting jobs with the same request form a "line", and only
the first job of a line, its "head", is tried. An array of thousands of jobs thus costs one attempt.
"""

import math
from bisect import insort
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..choice import pick_cheapest
from .cluster import Cluster, JobRequest, RunOption
from .events import EventClock
from .policies import Policy

# A scheduling pass stops after this many lines have failed to start. Real schedulers also limit
# how far down the queue they look.
_BACKFILL_DEPTH = 100
# The head of a line: its job number, its number of nodes, the fewest cores and the least memory in
# MB that any of its options needs on a node, and its time limit in seconds.
_Head = tuple[int, int, int, int, float]


class Job(NamedTuple):
    """A job in the replay, which may start at `release_s` or later.

    `run_s` and `load` are the job's true run time and load, and `speed` is that of the slowest
    node that it ran on. A policy sees only the `request`.
    """

    release_s: float
    request: JobRequest
    run_s: float
    load: float
    speed: float = 1


class Start(NamedTuple):
    """When, how and where a job was started."""

    time_s: float
    option: RunOption
    hosts: list[int]


def schedule(jobs: Sequence[Job], cluster: Cluster, policy: Policy) -> list[Start | None]:
    """Schedule the jobs under a policy. Return each job's start, or None if it can run nowhere.

    `jobs` must be sorted by release time.
    """
    return Scheduler(jobs, cluster, policy).run()


@dataclass
class _Queue:
    """The waiting jobs of one partition.

    `nodes` is a mask of the nodes that these jobs could use. `heads` has the head of each line,
    oldest first. The oldest job has reserved the hosts in `reserved` from the time `reserved_s`.
    """

    nodes: np.ndarray
    heads: list[_Head] = field(default_factory=list)
    reserved: np.ndarray | None = None
    reserved_s: float = 0


class Scheduler:
    """The state of one call to `schedule`."""

    def __init__(self, jobs: Sequence[Job], cluster: Cluster, policy: Policy) -> None:
        self.jobs, self.cluster, self.policy = jobs, cluster, policy
        self.clock = EventClock([job.release_s for job in jobs])
        self.starts: list[Start | None] = [None] * len(jobs)
        self.running_count = 0
        size = len(cluster.fleet)
        self.lines = {job.request: deque[int]() for job in jobs if job.request.options}
        self.needs: dict[JobRequest, tuple[int, int, int, float]] = {}
        self.queues: dict[str, _Queue] = defaultdict(lambda: _Queue(np.zeros(size, bool)))
        for request in self.lines:
            options = request.options + request.tuned_options if policy.tunes else request.options
            cores = min(option.cores for option in options)
            memory_mb = min(option.memory_mb for option in options)
            self.needs[request] = (request.width, cores, memory_mb, request.limit_s)
            for option in options:
                self.queues[request.partition].nodes |= option.pool
        # For each host: when the time limit of each running job ends, and the latest such time.
        self.deadlines: list[dict[int, float]] = [{} for _ in range(size)]
        self.empty_at = np.zeros(size)
        # For each host: when its earliest reservation begins.
        self.reserved_at = np.full(size, math.inf)
        self.has_reservations = False

    def run(self) -> list[Start | None]:
        """Process every arrival and ending in time order, and return each job's start."""
        for now, ended, arrived in self.clock:
            self.cluster.now_s = now
            freed = [host for number in ended for host in self.end_job(number, now)]
            # This maps each partition that needs a pass to the position of the first line to try.
            # If none of a partition's nodes were freed, only its new lines can start.
            pending = {
                name: 0
                for name, queue in self.queues.items()
                if freed and queue.heads and (not self.running_count or queue.nodes[freed].any())
            }
            for number in arrived:
                request = self.jobs[number].request
                if (line := self.lines.get(request)) is not None:
                    line.append(number)
                    if len(line) == 1:
                        heads = self.queues[request.partition].heads
                        pending.setdefault(request.partition, len(heads))
                        heads.append((number, *self.needs[request]))
            self._run_passes(pending, now)
        return self.starts

    def _run_passes(self, pending: dict[str, int], now: float) -> None:
        """Run a pass over each pending partition, beginning with the one whose job is oldest.

        When a job starts, its reservation ends. Any other partition that shares the reserved nodes
        then needs a new pass.
        """
        while pending:
            name = min(pending, key=lambda name: self.queues[name].heads[0])
            queue = self.queues[name]
            first, reserved = queue.heads[0], queue.reserved
            self._run_pass(queue, pending.pop(name), now)
            if reserved is not None and queue.heads[:1] != [first]:
                for other_name, other in self.queues.items():
                    if other is not queue and other.heads and other.nodes[reserved].any():
                        pending[other_name] = 0

    def _run_pass(self, queue: _Queue, position: int, now: float) -> None:
        """Start the jobs of one partition that can start now, trying the lines from `position` on.

        The lines before `position` have already failed, and count toward the backfill depth.
        """
        heads = queue.heads
        if not position:
            # Start jobs in order until one cannot start. That job reserves nodes.
            queue.reserved = None
            while heads:
                self._apply_reservations(before=heads[0][0])
                if not self._try_start(heads, 0, now):
                    self._reserve(queue, now)
                    break
            self._apply_reservations()
            position = 1
        # Backfill with later jobs. After each start, the free resources are listed again.
        while position < min(len(heads), _BACKFILL_DEPTH):
            on_all, on_unreserved = self._free_resources(queue)
            until_reservation_s = queue.reserved_s - now
            candidates = heads[position:_BACKFILL_DEPTH] if on_all[0] else []
            for _, width, cores, memory_mb, limit_s in candidates:
                free, memory = on_all if limit_s <= until_reservation_s else on_unreserved
                may_fit = (
                    len(free) >= width and free[-width] >= cores and memory[-width] >= memory_mb
                )
                if may_fit and self._try_start(heads, position, now):
                    break
                position += 1
            else:
                return

    def _free_resources(self, queue: _Queue) -> list[tuple[list[float], list[float]]]:
        """Return sorted lists of the free cores and free memory on a partition's nodes.

        The first pair of lists covers every node with a free core. The second leaves out the nodes
        that are reserved. On a full cluster, these lists rule out most jobs without a full attempt.
        """
        cores, memory = self.cluster.cores, self.cluster.memory_mb
        hosts = (queue.nodes & (cores > 0)).nonzero()[0]
        return [
            (sorted(cores[subset].tolist()), sorted(memory[subset].tolist()))
            for subset in (hosts, hosts[self.reserved_at[hosts] > queue.reserved_s])
        ]

    def _try_start(self, heads: list[_Head], position: int, now: float) -> bool:
        """Start the head at `position` if it can start now, and return whether it did."""
        request = self.jobs[heads[position][0]].request
        if not (start := self._choose_start(request, now)):
            return False
        line = self.lines[request]
        self.start_job(line.popleft(), start)
        del heads[position]
        if line:
            insort(heads, (line[0], *self.needs[request]))
        return True

    def _choose_start(self, request: JobRequest, now: float) -> Start | None:
        """Choose the option and hosts for a job, or return None if it cannot start now.

        A policy that tunes takes the first tuned option that has room. Otherwise, the cheapest
        untuned option wins.
        """
        if self.policy.tunes:
            for option in request.tuned_options:
                if offer := self._best_offer(request, option, now):
                    return offer[1]
        offers = [
            offer for option in request.options if (offer := self._best_offer(request, option, now))
        ]
        return min(offers, key=lambda offer: offer[0])[1] if offers else None

    def _best_offer(
        self, request: JobRequest, option: RunOption, now: float
    ) -> tuple[float, Start] | None:
        """Return the cost and start on an option's cheapest hosts, or None if the job must wait."""
        allowed = None
        if self.has_reservations:
            allowed = self.reserved_at >= _deadline(request, option, now)
        hosts = self.cluster.hosts_with_room(option, allowed)
        if len(hosts) < request.width:
            return None
        costs = self.costs(request, option, hosts, now)
        best = pick_cheapest(costs, request.width)
        cost = sum(costs[best].tolist())
        if cost == math.inf and self.running_count:
            return None
        return cost, Start(now, option, hosts[best].tolist())

    def _reserve(self, queue: _Queue, now: float) -> None:
        """Reserve the hosts on which the queue's oldest job could start soonest."""
        request, candidates = self.jobs[queue.heads[0][0]].request, []
        for option in request.options:
            ready_s = np.maximum(self.empty_at, now)
            ready_s[self.cluster.hosts_with_room(option)] = now
            pool = option.pool.nonzero()[0]
            hosts = pool[pick_cheapest(ready_s[pool], request.width)]
            candidates.append((ready_s[hosts[-1]], hosts))
        queue.reserved_s, queue.reserved = min(candidates, key=lambda found: found[0])

    def _apply_reservations(self, before: float = math.inf) -> None:
        """Rebuild `reserved_at` from the reservations of the jobs with numbers below `before`.

        Partitions may share nodes, so one host can have several reservations. The earliest counts.
        """
        if self.has_reservations:
            self.reserved_at.fill(math.inf)
        self.has_reservations = False
        for queue in self.queues.values():
            if (hosts := queue.reserved) is not None and queue.heads[0][0] < before:
                self.reserved_at[hosts] = np.minimum(self.reserved_at[hosts], queue.reserved_s)
                self.has_reservations = True

    def costs(
        self, request: JobRequest, option: RunOption, hosts: np.ndarray, now: float
    ) -> np.ndarray:
        """Return the policy's cost of each host."""
        return self.policy.costs(self.cluster, request, option, hosts)

    def start_job(self, number: int, start: Start) -> None:
        """Give a job its resources, and schedule its end."""
        job, (now, option, hosts) = self.jobs[number], start
        if option.gpus and (fleet := self.cluster.fleet).speeds_differ:
            stretch = job.speed / fleet.speed[hosts].min()
            option = replace(option, slowdown=option.slowdown * float(stretch))
        self.starts[number] = Start(now, option, hosts)
        self.running_count += 1
        self.cluster.allocate(option, hosts, job.load, 1)
        self.clock.end_at(now + job.run_s * option.slowdown, number)
        deadline = _deadline(job.request, option, now)
        for host in hosts:
            self.deadlines[host][number] = deadline
            self.empty_at[host] = max(self.empty_at[host], deadline)

    def end_job(self, number: int, now: float) -> list[int]:
        """Release a job's resources, and return the hosts that it ran on."""
        start = self.starts[number]
        assert start
        self.running_count -= 1
        self.cluster.allocate(start.option, start.hosts, self.jobs[number].load, -1)
        for host in start.hosts:
            del self.deadlines[host][number]
            self.empty_at[host] = max(self.deadlines[host].values(), default=0)
        return start.hosts


def _deadline(request: JobRequest, option: RunOption, now: float) -> float:
    """Return when the time limit ends if the job starts now. A slower option extends the limit."""
    return now + request.limit_s * max(option.slowdown, 1)
