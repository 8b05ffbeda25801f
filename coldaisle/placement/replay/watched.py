"""The policy `watched`: the installed files, with `watch --steer` moving hot nodes off their rungs.

As in `watch`, a node moves a few samples after its CPU reaches its limit, and returns a few samples
after it has cooled. The replay has no faults that the models lack, and does not update users'
expected loads, so it shows only what moving hot nodes gains.
"""

import numpy as np

from ..ladders import COOLED_BY_C, MAX_DEMOTED_SHARE
from .cluster import Cluster, JobRequest, RunOption
from .installed import ladder_costs

# A node's state changes with the third of its samples, which are taken to be five minutes apart.
_DELAY_S = 750


def watched(
    cluster: Cluster, request: JobRequest, option: RunOption, hosts: np.ndarray
) -> np.ndarray:
    """Prefer the first rung that has room, with the nodes that are hot now in the lowest grade."""
    return ladder_costs(cluster, request, option, hosts, _demoted(cluster)[hosts])


def _demoted(cluster: Cluster) -> np.ndarray:
    """Return a mask of the nodes that are off their rungs now, and remember it in `cluster`.

    The mask is brought up to date only when a job is placed, from how long each state has held.
    """
    settled = cluster.now_s - cluster.changed_s >= _DELAY_S
    headroom_c = cluster.fleet.cpu_limit_c - cluster.cpu_c
    demoted = cluster.demoted
    demoted &= ~(settled & (headroom_c >= COOLED_BY_C))
    # A node that was hot until a job ended just now has not been seen to cool yet.
    hot = np.where(settled, headroom_c <= 0, cluster.was_hot_s >= _DELAY_S) & ~demoted
    room = max(int(MAX_DEMOTED_SHARE * len(demoted)), 1) - np.count_nonzero(demoted)
    demoted[hot.nonzero()[0][:room]] = True
    return demoted
