"""The `place` function, which chooses one job's nodes and settings from a site's exports."""

import os
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path

from coldaisle.core.errors import UsageError

from .conditions import Readings
from .decision import Decision as Decision, PlacementRequest, decide
from .live import with_live_state
from .model import PLACEMENT_MODEL_FILE, PlacementModel


def place(
    site: str | os.PathLike[str] = ".",
    *,
    user: str = "",
    app: str = "",
    cpus: int | None = None,
    nodes: int | None = None,
    gpus: int = 0,
    memory_gb: float = 0,
    partition: str = "",
    free: Iterable[str] | Mapping[str, int] | None = None,
    readings: Readings | None = None,
    spread: bool = False,
) -> Decision:
    """Choose the nodes and settings for one job, and give the reasons.

    `cpus`, `gpus` and `memory_gb` are totals over all of the job's nodes. `free` lists the free
    nodes, or maps each node to its number of free CPUs. By default every node is free. `readings`
    maps each node to its current sensor values, named like the columns of `telemetry`. By
    default, they are the latest of `coldaisle watch`, if that is running. With `spread`, a heavy
    job is spread over racks where that does not make its nodes run hot.
    """
    request = PlacementRequest(user, app, cpus, nodes, gpus, memory_gb, partition, spread)
    model, live = with_live_state(Path(site), load_placement_model(site))
    return decide(model, request, free, live if readings is None else readings)


def load_placement_model(site: str | os.PathLike[str]) -> PlacementModel:
    """Load a site's placement model. The model is cached until its file changes."""
    path = Path(site, "exports", PLACEMENT_MODEL_FILE)
    try:
        stat = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        raise UsageError(
            f"{path} does not exist. Name a site with --site DIR, and run `coldaisle run` on that"
            " site first."
        ) from None
    return _load_cached(path, stat.st_ino, stat.st_mtime_ns)


@lru_cache(maxsize=4)
def _load_cached(path: Path, *version: int) -> PlacementModel:
    """Load the model. `version` only serves as a cache key, so that a new file is read again."""
    return PlacementModel.load(path)
