"""Small clusters made to order, for the tests of `place` and the replay."""

from datetime import UTC, datetime

import numpy as np

from coldaisle.placement.fleet import KNOTS, Fleet
from coldaisle.placement.guide import FILE, Guide

LIMITS = {"cpu_c": 80, "gpu_c": 85, "mem_c": 85, "inlet_c": 27}
HABITS = {"hot": {"": ("cpu", 1.0)}, "mild": {"": ("light", 0.2)}}


def guide_of(full_c, settings=None, partitions=None, **columns):
    """Nodes n0, n1 and so on, with 8 cores, that run from 40 °C at idle to `full_c`."""
    size = len(full_c)
    usual = {
        "node_type": "a",
        "rack": "",
        "cores": 8.0,
        "gpus": 0.0,
        "memory_gb": 16.0,
        "idle_w": 100.0,
        "work_w": 200.0,
        "exponent": 0.8,
        "gpu_idle_w": 0.0,
        "power_factor": 1.0,
        "score_c": 0.0,
        "inlet_c": 20.0,
        "per_inlet": 1.0,
        "gpu_w": np.nan,
        "per_gpu_w": 0.0,
        "error_c": 2.0,
    }
    arrays = {
        name: np.full(
            size, columns.get(name, value), (np.array(value).dtype.kind == "U" and "U20") or float
        )
        for name, value in usual.items()
    }
    curves = np.linspace(40, np.array(full_c, float), KNOTS).T.copy()
    names = np.array([f"n{n}" for n in range(size)])
    return Guide(
        Fleet(node=names, cpu_c=curves, exhaust_c=curves / 2, **arrays),
        str(datetime.now(UTC).date()),
        7,
        LIMITS,
        partitions or {"": list(range(size))},
        HABITS,
        {"": settings or {}},
    )


def site_of(folder, guide):
    (folder / "exports").mkdir(exist_ok=True)
    (folder / "exports" / FILE).write_bytes(guide.dump())
    (folder / "coldaisle.toml").write_text("format_version = 1\n")
    return folder
