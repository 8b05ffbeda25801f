"""The nodes and their fitted models, as arrays.

Throughout this package, a "host" is a node's index in these arrays. A node's "load" runs from 0 at
idle to 1 at full power. This module imports only NumPy, so that `place` starts quickly.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

# A temperature curve is stored at this many evenly spaced loads from 0 to 1.
CURVE_POINTS = 17
# Speeds that differ by less than this are alike.
_NOTABLE_SPEED = 0.01
_ALL = slice(None)


class NodeTypeInfo(NamedTuple):
    """The hosts of one node type, and the range of their sizes."""

    hosts: np.ndarray
    min_cores: int
    max_cores: int
    max_gpus: int


@dataclass(frozen=True)
class Fleet:
    """The cluster's nodes, as arrays with one entry per node.

    Unknown text is empty, an unknown size is 0, and the values of a missing model are NaN.

    Without its GPUs, a node draws `idle_w + work_w * load ** exponent`. `power_factor` is its power
    relative to other nodes for the same work, and is already included in `work_w`. `extra_power`
    is how far that is above 1, and is negative only if the node is shown to keep its speed.
    `score_c` is its score in `node_placement`. `hotspot` and `silent` are 1 for such a node, and
    `unfit` is its `unfitness`. `gpu_c` is the temperature of its hottest GPU at full load, and
    `speed` is the `speed_factor` of its GPUs, or else 1.

    `cpu_c` and `exhaust_c` each hold a curve of temperature against load. The curves apply when the
    inlet is at `inlet_c` and the GPUs draw `gpu_w`. The CPU warms by `per_inlet` for each further
    °C at the inlet, and by `per_gpu_w` for each further watt of GPU power. `error_c` is the
    standard deviation of the real CPU temperature around the curve.

    `cpu_limit_c` and the three fields after it are the node's limits from `node_limits`.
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
    extra_power: np.ndarray
    score_c: np.ndarray
    hotspot: np.ndarray
    silent: np.ndarray
    unfit: np.ndarray
    gpu_c: np.ndarray
    speed: np.ndarray
    cpu_c: np.ndarray
    exhaust_c: np.ndarray
    inlet_c: np.ndarray
    per_inlet: np.ndarray
    gpu_w: np.ndarray
    per_gpu_w: np.ndarray
    error_c: np.ndarray
    cpu_limit_c: np.ndarray
    gpu_limit_c: np.ndarray
    mem_limit_c: np.ndarray
    inlet_limit_c: np.ndarray

    def __len__(self) -> int:
        return len(self.node)

    @cached_property
    def index(self) -> dict[str, int]:
        """Map each node name to its host index."""
        return {name: host for host, name in enumerate(self.node.tolist())}

    @cached_property
    def limits(self) -> dict[str, np.ndarray]:
        """Map each sensor that has a limit to every node's limit."""
        return {
            "cpu_c": self.cpu_limit_c,
            "gpu_c": self.gpu_limit_c,
            "mem_c": self.mem_limit_c,
            "inlet_c": self.inlet_limit_c,
        }

    @cached_property
    def type_masks(self) -> dict[str, np.ndarray]:
        """Map each node type to a mask of its nodes."""
        return {name: self.node_type == name for name in sorted(set(self.node_type.tolist()))}

    @cached_property
    def node_types(self) -> dict[str, NodeTypeInfo]:
        """Map each node type to its hosts and their sizes."""
        return {
            name: NodeTypeInfo(
                hosts=np.flatnonzero(mask),
                min_cores=int(self.cores[mask].min()),
                max_cores=int(self.cores[mask].max()),
                max_gpus=int(self.gpus[mask].max()),
            )
            for name, mask in self.type_masks.items()
        }

    @cached_property
    def capacity(self) -> np.ndarray:
        """Return each node's cores, or infinity if its size is unknown, so that any job fits."""
        return np.where(self.cores > 0, self.cores, np.inf)

    @cached_property
    def hosts(self) -> np.ndarray:
        """Return the index of every node."""
        return np.arange(len(self))

    @cached_property
    def unfit_hosts(self) -> np.ndarray:
        """Return the hosts that are down, faulty, slow or throttling."""
        return np.flatnonzero(self.unfit)

    @cached_property
    def speeds_differ(self) -> bool:
        """Say whether the nodes' GPUs differ in speed by enough to matter."""
        return bool(len(self) and np.ptp(self.speed) >= _NOTABLE_SPEED)

    def load_at(self, watts: np.ndarray, hosts: np.ndarray | slice = _ALL) -> np.ndarray:
        """Return the load at which each host draws the given power, not counting its GPUs."""
        share = np.clip((watts - self.idle_w[hosts]) / self.work_w[hosts], 0, 1)
        return np.asarray(share ** (1 / self.exponent[hosts]))


def temperature_at_load(curves: np.ndarray, hosts: np.ndarray, load: np.ndarray) -> np.ndarray:
    """Interpolate each host's temperature at its load. A load above 1 counts as 1.

    `curves` is `Fleet.cpu_c` or `Fleet.exhaust_c`.
    """
    position = np.minimum(load, 1 - 1e-9)
    position *= CURVE_POINTS - 1
    cell = position.astype(np.intp)
    # What remains is the fraction of the way from this point of the curve to the next.
    position -= cell
    cell += hosts * CURVE_POINTS
    low, high = curves.ravel()[cell], curves.ravel()[1:][cell]
    high -= low
    high *= position
    return np.asarray(high + low)
