"""The placement policies that the replay can compare.

A policy returns a cost for each host on which a job fits, and the job gets the cheapest hosts. An
infinite cost makes the job wait, unless no job is running.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..choice import with_like_speeds
from .cluster import Cluster, JobRequest, RunOption
from .installed import installed
from .watched import watched

# The CRESCO6 study sorts the nodes by temperature, and gives each intensity one quarter of them.
# Quarter 0 is the coolest, and goes to every intensity that is not listed here.
_CRESCO6_QUARTERS = {"cpu_memory": 1, "memory": 2, "light": 3}


def first_fit(
    cluster: Cluster, request: JobRequest, option: RunOption, hosts: np.ndarray
) -> np.ndarray:
    """Prefer the fullest nodes, among those with the lowest weight in the site's slurm.conf."""
    return np.asarray(cluster.slurm.site_weights[hosts] + cluster.free_share_after(option, hosts))


def random(
    cluster: Cluster, request: JobRequest, option: RunOption, hosts: np.ndarray
) -> np.ndarray:
    """Choose nodes at random."""
    return cluster.rng.random(len(hosts))


def least_allocated(
    cluster: Cluster, request: JobRequest, option: RunOption, hosts: np.ndarray
) -> np.ndarray:
    """Prefer the nodes with the largest shares of CPU and memory left, as Kubernetes does.

    Ties are broken at random.
    """
    memory = np.maximum(1024 * cluster.fleet.memory_gb[hosts], 1)
    free_memory_share = (cluster.memory_mb[hosts] - option.memory_mb) / memory
    left = cluster.free_share_after(option, hosts) + free_memory_share
    return np.asarray(1e-6 * cluster.rng.random(len(hosts)) - left)


def coolest_first(
    cluster: Cluster, request: JobRequest, option: RunOption, hosts: np.ndarray
) -> np.ndarray:
    """Prefer the nodes whose CPUs are coolest now."""
    return np.asarray(cluster.cpu_c[hosts])


def cresco6(
    cluster: Cluster, request: JobRequest, option: RunOption, hosts: np.ndarray
) -> np.ndarray:
    """Apply the rules of the CRESCO6 study.

    In order of importance, prefer nodes that are below the CPU limit, that are in or near the job's
    quarter by temperature, and whose exhaust is at or below the mean. The coolest node wins a tie.
    The job waits while the mean CPU temperature of its pool is at or above their mean limit.
    """
    limit_c, host_c = cluster.fleet.cpu_limit_c, cluster.cpu_c[hosts]
    pool_c, pool_exhaust_c = cluster.cpu_c[option.pool], cluster.exhaust_c[option.pool]
    if pool_c.sum() >= limit_c[option.pool].sum():
        return np.full(len(hosts), np.inf)
    pool_c.sort()
    quarter = 4 * pool_c.searchsorted(host_c) // len(pool_c)
    quarters_away = abs(quarter - _CRESCO6_QUARTERS.get(request.expected_load.intensity, 0))
    warm_exhaust = cluster.exhaust_c[hosts] > pool_exhaust_c.sum() / len(pool_c)
    at_limit = host_c >= limit_c[hosts]
    # Each term outweighs all of the terms after it.
    return np.asarray(8 * at_limit + 2 * quarters_away + warm_exhaust + host_c / 1000)


def coldaisle(
    cluster: Cluster, request: JobRequest, option: RunOption, hosts: np.ndarray
) -> np.ndarray:
    """Use the same costs as `place`."""
    cost_model, load = cluster.cost_model, request.expected_load.load
    added_load = load * option.busy_cores * cost_model.share_per_core[hosts]
    before_c = cluster.cpu_c[hosts]
    after_c = cost_model.temperature(hosts, cluster.load[hosts] + added_load)
    uses_gpus = option.gpus > 0 or request.expected_load.intensity == "gpu"
    free_share = cluster.free_share_after(option, hosts)
    costs = cost_model.costs(hosts, free_share, before_c, after_c, load, uses_gpus)
    if uses_gpus and cluster.fleet.speeds_differ:
        return with_like_speeds(costs, cluster.fleet.speed[hosts], request.width)
    return costs


class Policy(NamedTuple):
    """A placement policy.

    If `tunes` is true, a job also gets the node type and setting with the lowest EDP that has room.
    If `averaged` is true, the policy's result is the mean of replays with different tie-breaks.
    If `ignores_limits` is true, jobs are steered despite Slurm's topology, preemption and the like.
    """

    costs: Callable[[Cluster, JobRequest, RunOption, np.ndarray], np.ndarray]
    tunes: bool = False
    averaged: bool = False
    ignores_limits: bool = False


POLICIES = {
    "first_fit": Policy(first_fit, averaged=True),
    "random": Policy(random),
    "least_allocated": Policy(least_allocated),
    "coolest_first": Policy(coolest_first),
    "cresco6": Policy(cresco6),
    "installed": Policy(installed, averaged=True),
    "installed_everywhere": Policy(installed, averaged=True, ignores_limits=True),
    "watched": Policy(watched, averaged=True),
    "coldaisle_untuned": Policy(coldaisle),
    "coldaisle": Policy(coldaisle, tunes=True),
}
