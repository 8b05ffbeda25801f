"""Builders of small clusters and sites for the tests of `place`, the replay and the schedulers."""

import json
import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from coldaisle.core.settings import Steering
from coldaisle.placement.fleet import CURVE_POINTS, Fleet
from coldaisle.placement.model import PLACEMENT_MODEL_FILE, PlacementModel, Setting
from coldaisle.schedulers.export.advice import Advice
from tests.support import coldaisle, update

# The user "hot" runs jobs at full load, and the user "mild" runs light jobs.
EXPECTED_LOADS = {"hot": {"": ("cpu", 1.0)}, "mild": {"": ("light", 0.2)}}


def make_placement_model(full_c, settings=None, partitions=None, **columns):
    """Build a placement model with one node for each full-load temperature in `full_c`.

    The nodes are named n0, n1 and so on. Each has 8 cores and runs at 40 °C when idle. `columns`
    override fields of the fleet, with either one value for all nodes or a value for each.
    """
    size = len(full_c)
    defaults = {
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
        "extra_power": 0.0,
        "unfit": 0.0,
        "gpu_c": np.nan,
        "speed": 1.0,
        "score_c": 0.0,
        "hotspot": 0.0,
        "silent": 0.0,
        "inlet_c": 20.0,
        "per_inlet": 1.0,
        "gpu_w": np.nan,
        "per_gpu_w": 0.0,
        "error_c": 2.0,
        "cpu_limit_c": 80.0,
        "gpu_limit_c": 85.0,
        "mem_limit_c": 85.0,
        "inlet_limit_c": 27.0,
    }
    arrays = {
        name: np.full(size, columns.get(name, value), "U20" if isinstance(value, str) else float)
        for name, value in defaults.items()
    }
    curves = np.linspace(40, np.array(full_c, float), CURVE_POINTS).T.copy()
    names = np.array([f"n{n}" for n in range(size)])
    return PlacementModel(
        Fleet(node=names, cpu_c=curves, exhaust_c=curves / 2, **arrays),
        str(datetime.now(UTC).date()),
        7,
        partitions or {"": list(range(size))},
        EXPECTED_LOADS,
        {"": settings or {}},
    )


def write_model_site(folder, model):
    """Write a site that holds only a placement model, and return its folder."""
    (folder / "exports").mkdir(exist_ok=True)
    (folder / "exports" / PLACEMENT_MODEL_FILE).write_bytes(model.dump())
    (folder / "coldaisle.toml").write_text("format_version = 1\n")
    return folder


def build_recent_site(
    folder, users, *, types="aaaa", excess_c=None, sweeps=None, options=(), **steering
):
    """Build and run a site with readings from the last three days, and return its folder.

    `types` has one letter for each node, from n1 on. A node runs at 37 °C when idle and 70 °C at
    full load, plus its entry in `excess_c`. By default, n2 runs 3 °C warm and n4 runs 3 °C cool.
    `users` maps each user to the CPU use and load (0 to 1) of their one past job, which fills n1.
    `options` are passed to `coldaisle init`.
    """
    (raw := folder / "raw").mkdir(parents=True)
    # The readings reach the last quarter of an hour. `watch` would alert on a gap of four steps.
    lately = datetime.now(UTC) - timedelta(minutes=5)
    end = lately.replace(minute=lately.minute // 15 * 15, second=0, microsecond=0)
    times = pl.datetime_range(end - timedelta(days=3), end, "15m", eager=True).alias("time")
    cores = [{"a": 4, "b": 8, "c": 16}[kind] for kind in types]
    names = [f"n{n + 1}" for n in range(len(types))]
    nodes = pl.DataFrame({"node": names, "node_type": list(types), "cores": cores})
    nodes.write_csv(raw / "nodes.csv")
    power = pl.Series(np.random.default_rng(0).uniform(100, 300, len(times) * len(nodes)).round())
    # The jobs ran yesterday, which the nightly replay covers at any time of day.
    starts = [end.replace(hour=12 - n, minute=0) - timedelta(days=1) for n in range(len(users))]
    for start, use in zip(starts, users.values(), strict=True):
        during = times.is_between(start, start + timedelta(hours=1), "left")
        power.scatter(during.arg_true(), 100 + 200 * use)
    heat = pl.col("node").replace_strict(excess_c or {"n2": 3, "n4": -3}, default=0)
    nodes.select("node").join(times.to_frame(), how="cross").with_columns(
        power_w=power, cpu_c=20 + heat + power / 6
    ).write_csv(raw / "telemetry.csv")
    pl.DataFrame(
        {
            "job_id": f"old{n}",
            "user": user,
            "job_name": "wrap",
            "start_time": starts[n],
            "end_time": starts[n] + timedelta(hours=1),
            "cpus": cores[0],
            "cpu_s": 3600 * cores[0] * use,
            "nodes": "n1",
        }
        for n, (user, use) in enumerate(users.items())
    ).write_csv(raw / "jobs.csv")
    if sweeps is not None:
        sweeps.write_csv(raw / "sweeps.csv")
    coldaisle("init", site := folder / "site", raw, "--timezone=UTC", *options)
    update_steering(site, **steering)
    return site


def update_steering(site, **steering):
    """Change settings in the site's [steering] section, and then update the site."""
    path = site / "coldaisle.toml"
    text = re.sub(rf"(?m)^({'|'.join(steering)}) = .*\n", "", path.read_text())
    lines = "".join(f"{name} = {json.dumps(value)}\n" for name, value in steering.items())
    path.write_text(text.replace("[steering]\n", f"[steering]\n{lines}"))
    return update(site)


# A name with characters that need quoting in Lua and in shell scripts.
AWKWARD_NAME = "a\"b'c]]\n$(touch pwned) ${HOME} `id` \\ é"


def make_advice(expires=2**40, **steering):
    """Build scheduler advice for six nodes.

    Four are of type a. Nodes n4 and n5 are of type b, which is the best type for the swept
    applications. The grades of n0 to n5 are 10, 8, 6, 2, 8 and 8.
    """
    sweep = [Setting("b", None, None, None, None, 1, 1, 1, "measured")]
    model = make_placement_model(
        [60, 73, 79, 91, 73, 73], {"md": sweep, AWKWARD_NAME: sweep}, node_type=list("aaaabb")
    )
    model = replace(model, habits=EXPECTED_LOADS | {AWKWARD_NAME: {"": ("light", 0.1)}})
    apps = {"alias": "md", AWKWARD_NAME: AWKWARD_NAME}
    return Advice(model, model.fleet.index, apps, expires, Steering(**steering))
