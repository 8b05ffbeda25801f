"""Simulated sweeps: Amdahl's law with a memory-bandwidth ceiling."""

from itertools import product

import numpy as np
import polars as pl

from .fleet import TYPES

_SWEPT = (
    "gromacs",
    "lammps",
    "namd",
    "openfoam",
    "vasp",
    "wrf",
    "espresso",
    "spades",
    "graphrank",
    "bwa",
)
# These have only a profiling run, so their best setting must be predicted.
_PROFILED = ("climate", "stencil")
_CLOCKS_MHZ = (1600, 2000, 2400, 2800)
TRUTH = ("true_time_s", "switching")


def make_sweeps(rng: np.random.Generator) -> pl.DataFrame:
    """With the truth beside each run: `true_time_s`, and the `switching` power of a busy core."""
    rows = []
    for app in _SWEPT + _PROFILED:
        work, serial, memory_bound = (
            rng.uniform(2e4, 9e4),
            rng.uniform(0.002, 0.03),
            rng.uniform(0, 0.9),
        )
        for kind, share, clock in product(TYPES[:2], (8, 4, 2, 1), _CLOCKS_MHZ):
            if app in _PROFILED and (kind, share, clock) != (TYPES[1], 1, _CLOCKS_MHZ[-1]):
                continue
            threads, pace = kind.cores // share, clock / _CLOCKS_MHZ[-1]
            computing = (1 - memory_bound) * (serial + 1 / threads) / (kind.speed * pace)
            waiting = memory_bound / min(threads, kind.cores / 4) * (1 + 0.3 / share)
            time = work * (computing + waiting) * rng.lognormal(0, 0.01)
            activity = 0.6 + 0.4 * computing / (computing + waiting)
            watts = (
                60
                + 2 * kind.socket_idle_w
                + 2 * kind.socket_busy_w * activity * pace**2.4 / share**0.85
            )
            ipc = 2.6 * computing / (computing + waiting)
            rows.append(
                (
                    app,
                    kind.node_type,
                    threads,
                    clock,
                    round(time, 2),
                    round(time * watts, 1),
                    round(ipc, 3),
                    work * (computing + waiting),
                    activity * pace**2.4,
                )
            )
    names = ["app", "node_type", "threads", "freq_mhz", "time_s", "energy_j", "ipc"]
    return pl.DataFrame(rows, [*names, *TRUTH], orient="row")
