"""The placement model: everything needed to choose nodes, in one file that NumPy can read."""

import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import UTC, date, datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self
from zipfile import BadZipFile

import numpy as np

from coldaisle.core.errors import ColdaisleError

from .choice import CostModel
from .fleet import Fleet
from .ladders import Ladders

# The name of the placement model's file in the exports.
PLACEMENT_MODEL_FILE = "place.npz"
# The version of that file's format. A file with a higher version is refused.
_FORMAT_VERSION = 4
# The load (0 to 1) that is assumed for each intensity when no load was measured. A job about which
# nothing is known counts as heavy.
DEFAULT_LOADS = {
    "cpu": 0.9,
    "cpu_memory": 0.9,
    "memory": 0.5,
    "light": 0.25,
    "gpu": 0.6,
    "unknown": 0.9,
}


class Setting(NamedTuple):
    """One way to configure a job, with its estimated time, energy and EDP.

    This is a row of `edp_estimates` or `app_forecasts`. `node_type` is empty if the row has none.
    """

    node_type: str
    threads: int | None = None
    freq_mhz: float | None = None
    mem_freq_mhz: float | None = None
    power_cap_w: float | None = None
    time_s: float | None = None
    energy_j: float | None = None
    edp_js: float | None = None
    basis: str = "default"


class Clock(NamedTuple):
    """A GPU clock from `clock_advice`. An unknown partition or node type is empty."""

    partition: str
    node_type: str
    gpu_freq_mhz: float
    basis: str


class ExpectedLoad(NamedTuple):
    """The intensity and load (0 to 1) that are expected of a job.

    `source` names the past jobs behind the estimate, such as "ana running gromacs". It is empty if
    there are none.
    """

    intensity: str
    load: float
    source: str


@dataclass(frozen=True, eq=False)
class PlacementModel:
    """What is known about a site's nodes, users and applications for placing jobs.

    `as_of` is the last day of the data, in ISO 8601. `partitions` maps partition names to hosts.

    `habits` holds the expected intensity and load of a job, and `settings` holds the known settings
    with the lowest EDP first. `clocks` holds the advised GPU clocks. All are keyed by user and then
    by application. An empty name stands for any user or any application.
    """

    fleet: Fleet
    as_of: str | None
    stale_days: int
    partitions: Mapping[str, Sequence[int]]
    habits: Mapping[str, Mapping[str, tuple[str, float]]]
    settings: Mapping[str, Mapping[str, Sequence[Setting]]]
    clocks: Mapping[str, Mapping[str, Sequence[Clock]]] = field(default_factory=dict)

    def dump(self) -> bytes:
        """Return the model as an .npz file, with the fleet as arrays and the rest as JSON."""
        rest = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        arrays = {field.name: getattr(self.fleet, field.name) for field in fields(Fleet)}
        text = np.frombuffer(json.dumps(rest).encode(), np.uint8)
        np.savez(file := io.BytesIO(), version=_FORMAT_VERSION, rest=text, **arrays)
        return file.getvalue()

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a file that holds the output of `dump`."""
        try:
            with path.open("rb") as stream, np.load(stream) as file:
                if file["version"] > _FORMAT_VERSION:
                    raise ColdaisleError(
                        f"{path} was written by a newer version of coldaisle. Upgrade coldaisle."
                    )
                arrays, rest = dict(file), json.loads(file["rest"].tobytes())
            # Version 1 has one limit for each sensor, which applies to every node.
            for sensor, limit in rest.pop("limits", {}).items():
                name = f"{sensor.removesuffix('_c')}_limit_c"
                arrays[name] = np.full(len(arrays["node"]), limit, float)
            # Earlier versions lack these arrays.
            absent = {"silent": 0, "unfit": 0, "extra_power": 0, "gpu_c": np.nan, "speed": 1}
            for name, value in absent.items():
                arrays.setdefault(name, np.full(len(arrays["node"]), value, float))
            return cls(Fleet(**{field.name: arrays[field.name] for field in fields(Fleet)}), **rest)
        except (ValueError, KeyError, EOFError, BadZipFile) as error:
            raise ColdaisleError(
                f"{path} is damaged ({error}). Remove the link `exports` from the site's folder,"
                " then run `coldaisle run`."
            ) from None

    @cached_property
    def cost_model(self) -> CostModel:
        """Return the costs that rank this fleet's nodes against their CPU limits."""
        return CostModel(self.fleet)

    @cached_property
    def ladders(self) -> Ladders:
        """Return the nodes' grades and the ladders that the schedulers are given."""
        return Ladders.of(self.fleet)

    def staleness_warnings(self) -> list[str]:
        """Return a warning if the readings are missing or too old, and otherwise an empty list."""
        if not self.as_of:
            return ["There are no sensor readings, so this advice does not take heat into account."]
        age = (datetime.now(UTC).date() - date.fromisoformat(self.as_of)).days
        if age <= self.stale_days:
            return []
        return [
            f"The data is stale: it ends on {self.as_of}, {age:,} days ago."
            " Check `coldaisle status`."
        ]

    def expected_load(self, user: str, app: str) -> ExpectedLoad:
        """Estimate a job's load from this user's earlier runs of the application.

        If there are none, use all of the user's jobs, and then everyone's runs of the application.
        The user comes first because different users give the same name to different jobs.
        """
        for user_key, app_key in ((user, app), (user, ""), ("", app)):
            if found := self.habits.get(user_key, {}).get(app_key):
                return ExpectedLoad(*found, " running ".join(filter(None, (user_key, app_key))))
        return ExpectedLoad("unknown", DEFAULT_LOADS["unknown"], "")

    def known_clocks(self, user: str, app: str) -> list[Clock]:
        """Return the GPU clocks that are advised for a user's application."""
        return list(map(Clock._make, self.clocks.get(user, {}).get(app, ())))

    def known_settings(self, user: str, app: str) -> list[Setting]:
        """Return the application's known settings, with the lowest EDP first.

        They come from its sweeps or, if it has none, from this user's earlier runs of it.
        """
        rows = self.settings.get("", {}).get(app) or self.settings.get(user, {}).get(app, ())
        return list(map(Setting._make, rows))


def best_settings(known: Sequence[Setting], cores: int | None, spans_nodes: bool) -> list[Setting]:
    """Return the lowest-EDP setting on each node type that uses at most `cores` threads.

    `known` must be sorted by EDP, and the result keeps that order. Sweeps measure a single node, so
    a job that spans nodes only gets settings that leave its thread count unchanged.
    """
    best: dict[str, Setting] = {}
    for setting in known:
        threads = setting.threads
        if not (cores and threads) or threads == cores or (threads < cores and not spans_nodes):
            best.setdefault(setting.node_type, setting)
    return list(best.values())


def at_top_clocks(known: Sequence[Setting]) -> list[Setting]:
    """Return the settings with the highest clocks and power cap on their node type.

    This is how a node runs when nobody sets its clocks or cap.
    """

    def knobs(row: Setting) -> list[float]:
        return [knob or np.inf for knob in (row.freq_mhz, row.mem_freq_mhz, row.power_cap_w)]

    highest = {row.node_type: knobs(row) for row in sorted(known, key=knobs)}
    return [row for row in known if knobs(row) == highest[row.node_type]]
