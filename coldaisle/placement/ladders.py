"""The ladders: for each expected load, the order in which a job should try the nodes.

Every node gets a grade from its modelled CPU and GPU temperatures at full load. A job first tries
the warmest grade that stays safely below the limit at the job's own load, and then each cooler one.
Light jobs thus fill the warm nodes, which keeps the cool nodes free for the jobs that need them.
The schedulers' files and the replay's policy `installed` are both made from these ladders.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from .fleet import Fleet, temperature_at_load

# The constants were chosen by replay of Quanah's 25 April, of Nocona and of the simulator.

# The headroom at full load, in °C, at which each grade from 2 up begins. The scale is fixed, so a
# grade means the same every night, and a cluster with no heat problem has only the top grade.
_GRADE_EDGES_C = np.arange(-12, 13, 3)
# The grade of the coolest nodes. Grade 1 holds the hottest.
TOP_GRADE = len(_GRADE_EDGES_C) + 1
# The grade of a node that comes last, because it is unfit or its temperature is unknown.
NO_GRADE = 0
# No ladder has more rungs than this: one for each grade, one that joins the safe grades, and one
# for all nodes.
MOST_RUNGS = TOP_GRADE + 2
# A grade is safe for a load if its median node keeps this many °C of headroom. The margin covers
# the errors of both the heat model and the expected load.
_SAFE_HEADROOM_C = 6
# A type's nodes are graded by speed if the fastest are this far ahead of the slowest twentieth.
_SPEED_SPREAD = 0.02
# An expected load is rounded to the nearest of these.
LOADS = np.linspace(0, 1, 21).round(2)
# `watch` moves at most this share of the nodes off their rungs, because a cluster that is hot all
# over has no better nodes to offer.
MAX_DEMOTED_SHARE = 0.25
# A node that reached a limit has cooled once it is this many °C below it.
COOLED_BY_C = 2


class Rung(NamedTuple):
    """One step of a ladder: the nodes whose grade is from `lowest` to `highest`."""

    lowest: int
    highest: int

    def holds(self, grades: np.ndarray) -> np.ndarray:
        """Return a mask of the grades that are on this rung."""
        return np.asarray((grades >= self.lowest) & (grades <= self.highest))


# Every ladder ends with this rung, which holds all nodes.
LAST_RUNG = Rung(NO_GRADE, TOP_GRADE)


@dataclass(frozen=True)
class Ladders:
    """The grade of each host, and the grade at which the ladder of each load begins.

    `headroom_c` is the least by which a host's CPU or GPUs stay under their limit at full load.
    `first_grades` has one entry for each of `LOADS`. It is `NO_GRADE` if no node has a grade.
    """

    headroom_c: np.ndarray
    grades: np.ndarray
    first_grades: tuple[int, ...]

    @classmethod
    def of(cls, fleet: Fleet) -> Self:
        """Grade the nodes of a fleet, and find the first grade for each load."""
        headroom_c, is_usable = _headroom_c(fleet, 1), (fleet.silent == 0) & (fleet.unfit == 0)
        known = ~np.isnan(headroom_c) & is_usable
        grades = np.where(known, np.digitize(headroom_c, _GRADE_EDGES_C) + 1, NO_GRADE)
        if fleet.speeds_differ:
            grades = _by_speed(fleet, grades)
        if fleet.unfit.any():
            # A node without a heat model still comes before an unfit one.
            grades[is_usable & ~known] = grades[known].min(initial=TOP_GRADE)
        return cls(headroom_c, grades, tuple(_first_grade(fleet, grades, load) for load in LOADS))

    @cached_property
    def grades_in_use(self) -> list[int]:
        """Return the grades that some node has, hottest first."""
        return sorted(set(self.grades.tolist()) - {NO_GRADE})

    def first_grade(self, load: float, intensity: str = "") -> int:
        """Return the grade that a job of this expected load tries first. GPU jobs are heavy."""
        load = 1 if intensity == "gpu" else load
        return self.first_grades[round(min(load, 1) * (len(LOADS) - 1))]

    @cached_property
    def demoted_grade(self) -> int:
        """Return the grade of a node that is hot now: the lowest, unless heavy jobs start there."""
        return 1 if self.first_grades[-1] > 1 else NO_GRADE

    def rungs(self, first_grade: int, most: int = MOST_RUNGS) -> list[Rung]:
        """Return the ladder that begins at a grade. A job takes the first rung that has room.

        The safe grades come one by one, warmest first. A job must fit within one rung, so the next
        rung joins them all for jobs on many nodes. Each further rung adds one warmer grade.
        A ladder that would have more than `most` rungs keeps only the first of the joined ones.
        """
        safe = [Rung(grade, grade) for grade in self.grades_in_use if grade >= first_grade]
        joined = [Rung(grade, TOP_GRADE) for grade in self.grades_in_use if grade <= first_grade]
        whole = list(dict.fromkeys([*safe, *reversed(joined), LAST_RUNG]))
        return whole if len(whole) <= most else [*joined[::-1][: most - 1], LAST_RUNG]


def longest_ladder(count: int, width: int) -> int:
    """Return the most rungs that Slurm can be given for a job on `width` of `count` nodes.

    When Slurm checks whether a job can ever run, it counts a busy or unavailable node only on the
    first rung that holds it. If no rung then has enough nodes, it rejects the job, or holds it if
    it is already queued. With this many rungs, one of them is sure to be the first for `width`
    nodes, however the grades change while the job waits.
    """
    return MOST_RUNGS if width == 1 else max((count - 1) // (width - 1), 1)


def _by_speed(fleet: Fleet, grades: np.ndarray) -> np.ndarray:
    """Grade the nodes that are safe at full load by their speed instead, where that differs.

    A job gets all its nodes from one rung if it can, and so gets nodes of like speed. The fastest
    get the grade that is tried first.
    """
    lowest = int(np.digitize(_SAFE_HEADROOM_C, _GRADE_EDGES_C)) + 1
    grades, count = grades.copy(), TOP_GRADE - lowest + 1
    for of_type in fleet.type_masks.values():
        speeds = fleet.speed[is_safe := of_type & (grades >= lowest)]
        if len(speeds) < 2 * count:
            continue
        slow, fast = np.quantile(speeds, [0.05, 0.95])
        if fast - slow >= _SPEED_SPREAD:
            edges = np.linspace(slow, fast, count + 1)[1:-1]
            grades[is_safe] = TOP_GRADE - np.digitize(speeds, edges)
    return grades


def _headroom_c(fleet: Fleet, load: float) -> np.ndarray:
    """Return how far each host stays under its limits at a load. Only full load works the GPUs."""
    cpu_c = temperature_at_load(fleet.cpu_c, fleet.hosts, np.full(len(fleet), load))
    gpus_c = fleet.gpu_limit_c - fleet.gpu_c if load == 1 else np.nan
    return np.asarray(np.fmin(fleet.cpu_limit_c - cpu_c, gpus_c).round(6))


def _first_grade(fleet: Fleet, grades: np.ndarray, load: float) -> int:
    """Return the warmest grade that is safe at this load, as are all cooler grades.

    If not even the coolest grade is safe, return that grade.
    """
    headroom_c = _headroom_c(fleet, load)
    first = int(grades.max(initial=NO_GRADE))
    for grade in np.unique(grades[grades != NO_GRADE])[::-1]:
        known = headroom_c[(grades == grade) & ~np.isnan(headroom_c)]
        if len(known) and np.median(known) < _SAFE_HEADROOM_C:
            break
        first = int(grade)
    return first
