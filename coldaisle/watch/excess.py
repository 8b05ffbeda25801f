"""Each component's excess at one moment: how much hotter it is than its heat model expects."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs

from coldaisle.analysis.thermal.arrays import known_or
from coldaisle.analysis.thermal.components import HEATED
from coldaisle.analysis.thermal.curves import HeatModel
from coldaisle.analysis.thermal.model import MIN_PEERS
from coldaisle.core.tables.signals import Signal

from .usual import MODEL_OF

# The measures of load that a model can have, each with the number 0 for its component's.
LOADS = [name.format(0) for signal in HEATED for name in signal.heated_by if name.endswith("_w")]
# On a curve, idle is at 0 and full load at 1. A component is busy from the first of these places
# on. Beyond the second, the curve says too little, as when the GPUs were idle all week.
_BUSY, _BEYOND_CURVE = 0.5, 1.5
# A sibling is a fair yardstick if it draws at least this share of a component's power.
_LIKE_POWER_SHARE = 0.8

# A function from a sensor's name to its value on every node.
Readings = Callable[[str], np.ndarray]


class _Curves(NamedTuple):
    """The models of the component at `position`, on the `hosts` that have it under one `load`."""

    position: int
    hosts: np.ndarray
    load: str
    has_own_load: bool
    model: HeatModel


@dataclass(frozen=True)
class ModelledSignal:
    """One signal's `components` that have a heat model on any node."""

    signal: Signal
    components: list[str]
    curves: list[_Curves]

    def excess(self, now: Readings, peak: Readings) -> tuple[np.ndarray, np.ndarray]:
        """Return the excess, and whether the component is busy, by component and node.

        The model is given the `peak` of each power. Far beyond its curve, a component with a power
        reading of its own is compared with its siblings in the node instead.
        """
        temperature = np.stack([now(f"{name}_c") for name in self.components])
        expected, place, own_w = np.full((3, *temperature.shape), np.nan)
        inlet_c, gpus_w = now("inlet_c"), peak("gpu_power_w")
        for position, hosts, load, has_own_load, model in self.curves:
            load_w, peak_w, cells = now(load)[hosts], peak(load)[hosts], (position, hosts)
            beside_w = gpus_w[hosts] - (0 if self.signal.shares_load else peak_w)
            at, (idle_w, full_w) = np.arange(len(hosts)), model.load_w[:, [0, -1]].T
            curve_c = model.predict(at, known_or(peak_w), inlet_c[hosts], beside_w)
            curve_c += known_or(now("coolant_in_c")[hosts] - model.coolant_c)
            is_known = (peak_w - idle_w) / (full_w - idle_w) <= _BEYOND_CURVE
            expected[cells] = np.where(is_known, curve_c, np.nan)
            place[cells] = (load_w - idle_w) / (full_w - idle_w)
            own_w[cells] = load_w if has_own_load else np.nan
        if len(beyond := (np.isnan(expected) & ~np.isnan(own_w)).any(axis=0).nonzero()[0]):
            by_siblings = _like_siblings(temperature[:, beyond], own_w[:, beyond])
            expected[:, beyond] = known_or(expected[:, beyond], by_siblings)
        return temperature - expected, place >= _BUSY


def _like_siblings(temperature: np.ndarray, own_w: np.ndarray) -> np.ndarray:
    """Return the lower median temperature of each component and its siblings of like power.

    Half of a node's GPUs can fail together, which the upper median would hide. The result is NaN
    for a component with too few such siblings.
    """
    is_like = own_w[:, None] >= _LIKE_POWER_SHARE * own_w
    ordered = np.sort(np.where(is_like, temperature[:, None], np.nan), axis=0)
    counts = (~np.isnan(ordered)).sum(axis=0, keepdims=True)
    middle = np.take_along_axis(ordered, (counts - 1) // 2, 0)
    return np.asarray(np.where(counts >= MIN_PEERS, middle, np.nan)[0])


def modelled_signals(usual: pl.DataFrame) -> list[ModelledSignal]:
    """Return each signal that has models in `usual`, which comes from `usual_by_node`."""
    names = [
        name.removeprefix(MODEL_OF) for name in cs.expand_selector(usual, cs.starts_with(MODEL_OF))
    ]
    found = []
    for signal in HEATED:
        components, curves = [name for name in names if signal.number(name) is not None], []
        for position, name in enumerate(components):
            models = usual.select("node", MODEL_OF + name).unnest(MODEL_OF + name).with_row_index()
            for (load,), rows in models.drop_nulls("heated_by").group_by("heated_by"):
                own = load.format(signal.number(name))
                hosts = rows["index"].to_numpy()
                curves.append(_Curves(position, hosts, own, own != load, HeatModel.of(rows)))
        if components:
            found.append(ModelledSignal(signal, components, curves))
    return found
