"""The nodes and their fitted models as arrays. This imports only NumPy, so `place` starts fast."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

KNOTS = 17


class Kind(NamedTuple):
    """The nodes of one type."""

    hosts: np.ndarray
    least_cores: int
    most_cores: int
    most_gpus: int


@dataclass(frozen=True)
class Fleet:
    """An entry per node. Unknown text is empty, an unknown size 0, and an unknown model NaN.

    `cpu_c` and `exhaust_c` hold a curve over evenly spaced loads from 0 to 1, at the node's usual
    `inlet_c` and with its GPUs at `gpu_w`. `error_c` is the standard deviation about `cpu_c`.
    """

    node: np.ndarray
    node_type: np.ndarray
    rack: np.ndarray
    cores: np.ndarray
    gpus: np.ndarray
    memory_gb: np.ndarray
    idle_w: np.ndarray
    work_w: np.ndarray
    exponent: np.ndarray
    gpu_idle_w: np.ndarray
    power_factor: np.ndarray
    score_c: np.ndarray
    hotspot: np.ndarray
    cpu_c: np.ndarray
    exhaust_c: np.ndarray
    inlet_c: np.ndarray
    per_inlet: np.ndarray
    gpu_w: np.ndarray
    per_gpu_w: np.ndarray
    error_c: np.ndarray

    def __len__(self) -> int:
        return len(self.node)

    @cached_property
    def index(self) -> dict[str, int]:
        return {name: host for host, name in enumerate(self.node.tolist())}

    @cached_property
    def of_type(self) -> dict[str, np.ndarray]:
        """A mask for each node type."""
        return {name: self.node_type == name for name in sorted(set(self.node_type.tolist()))}

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        return {
            name: Kind(np.flatnonzero(mask), *map(int, (cores.min(), cores.max(), gpus.max())))
            for name, mask in self.of_type.items()
            for cores, gpus in [(self.cores[mask], self.gpus[mask])]
        }

    @cached_property
    def capacity(self) -> np.ndarray:
        """Cores. A node of unknown size holds any one job."""
        return np.where(self.cores > 0, self.cores, np.inf)

    @cached_property
    def hosts(self) -> np.ndarray:
        return np.arange(len(self))

    def load_at(self, watts: np.ndarray) -> np.ndarray:
        """The load at which each node draws that, less its GPUs."""
        share = np.clip((watts - self.idle_w) / self.work_w, 0, 1)
        return np.asarray(share ** (1 / self.exponent))


def at_load(curves: np.ndarray, hosts: np.ndarray, load: np.ndarray) -> np.ndarray:
    """The hosts' temperatures by `Fleet.cpu_c` or `Fleet.exhaust_c`. No load exceeds 1."""
    place = np.minimum(load, 1 - 1e-9)
    place *= KNOTS - 1
    cell = place.astype(np.intp)
    place -= cell
    cell += hosts * KNOTS
    low, high = curves.ravel()[cell], curves.ravel()[1:][cell]
    high -= low
    high *= place
    return np.asarray(high + low)
