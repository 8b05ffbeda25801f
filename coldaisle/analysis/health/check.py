"""What a health check is: a test of one moment's readings, and the words for what it finds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from .readings import Readings


class Words(NamedTuple):
    """A finding in words. `sentence` follows its subject, and so does a `title` about GPUs."""

    title: str
    sentence: str
    action: str


@dataclass(frozen=True)
class Check:
    """A check of each GPU, of a node's CPUs together, or of its coolant.

    - `kind` is the kind of its tickets and alerts.
    - `test` takes a part such as `gpu3`. It returns a positive figure where the trouble shows, 0
      where the readings deny it, and NaN where they do not tell. `words` describe such a figure.
    - `needs` matches the columns without any of which the test tells nothing.
    - The trouble counts once it has shown for `lasts_s` seconds.
    - `evidence` is the column of `health_days` with the hours in which it would have shown.
    - An `is_event` is news when it begins, although its figure, a code, may stay on show.
    - A trouble that `lingers` keeps its ticket for a while after its end, as it may come back.
    - `is_absence` says that the GPU gives no readings, and `stops_gpu` that it surely does no work.
    - `slowdown` turns the figure into the share of its speed that the part loses.
    """

    name: str
    kind: Literal["fault", "slow", "power"]
    part: Literal["gpu", "cpu", "coolant_in"]
    test: Callable[[Readings, str], np.ndarray]
    words: Callable[[float], Words]
    needs: str = ".*"
    lasts_s: float = 0
    evidence: Literal["hours", "busy_h", "idle_h"] = "hours"
    is_event: bool = False
    lingers: bool = True
    is_absence: bool = False
    stops_gpu: bool = False
    slowdown: Callable[[np.ndarray], np.ndarray] | None = None


def verdict(figure: np.ndarray | float, *, shows: np.ndarray, denies: np.ndarray) -> np.ndarray:
    """Return a test's result: the figure where the trouble shows, and else 0 or NaN."""
    return np.where(shows, figure, np.where(denies, 0, np.nan))
