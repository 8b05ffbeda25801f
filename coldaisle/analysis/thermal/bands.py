"""Bands: whether a component's excess in a window is cool, normal, warm or hot."""

from typing import NamedTuple

import numpy as np
import polars as pl

from coldaisle.core.settings import Thermal
from coldaisle.core.tables import BANDS, COMPONENT_DAYS, THERMAL_BANDS, TIME
from coldaisle.core.tables.signals import POWER, Signal, signal_of

from .arrays import MAD_TO_STD, Grid, frame, known_or, mean, median, ratio

# A window is judged if its steps have this much weight on average: two thirds of heavy load.
_MIN_WINDOW_WEIGHT = 0.2
# A group of fewer nodes says too little about how much healthy nodes differ.
SMALL_GROUP = 10
# The hot band begins this many standard deviations above the peers. In a normal distribution, one
# healthy component in 30,000 is that far out.
_STANDARD_DEVIATIONS = 4
# However much the peers differ, a component is hot from this multiple of `margin_c`: a coolant, a
# chip at its own power, and a chip at the whole node's, which jobs share out unevenly.
_COOLANT_MARGINS, _OWN_POWER_MARGINS, _NODE_POWER_MARGINS = 1.5, 2, 2.5
# Siblings need this multiple, because the effect of their positions is not known.
_SIBLING_MARGINS = 3
# Extra power at equal CPU use needs at least this multiple, because applications differ in power.
_ROUGH_MARGINS = 1.5
# The words that the numbers in the arrays `band` and `basis` stand for.
_BANDS, _BASES = pl.Series(BANDS), pl.Series([None, "peers", "siblings"])


class Excess(NamedTuple):
    """One signal's excess, by position, node and time.

    `share` is the load as a share of heavy load. `figures` are more columns of `component_days`.
    `is_rough` marks the nodes whose excess may partly be their application's.
    """

    signal: Signal
    names: list[str]
    excess: np.ndarray
    share: np.ndarray
    figures: dict[str, np.ndarray]
    by_siblings: np.ndarray | None = None
    is_judged: np.ndarray | bool = True
    is_rough: np.ndarray | bool = False


def load_weight(share: np.ndarray) -> np.ndarray:
    """Return a reading's weight: its load to the fourth power, as poor cooling shows under load."""
    return np.asarray(np.square(np.square(share)))


def judge(
    signals: list[Excess], steps: Grid, step_h: float, settings: Thermal
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return one group's rows of `component_windows` and of `component_days`."""
    times, length = steps.times.to_physical().to_numpy(), settings.window_hours * 3600 * 10**6
    starts, first_steps = np.unique(times // length * length, return_index=True)
    each = [_in_windows(found, first_steps, settings.margin_c) for found in signals]

    def joined(name: str) -> np.ndarray:
        return np.concatenate([one.get(name, one["excess_c"] + np.nan) for one in each])

    names = pl.Series([name for found in signals for name in found.names])
    is_judged, band, hours = joined("is_judged"), joined("band"), step_h * joined("evidence")
    member, host, window = np.nonzero(is_judged)
    windows = frame(
        window_start=pl.Series(starts[window]).cast(TIME),
        node=steps.nodes[host],
        component=names[member],
        excess_c=joined("in_window")[is_judged],
        evidence_h=hours[is_judged],
        band=_BANDS.gather(band[is_judged]),
    )
    figures = {
        name: joined(name) for name in COMPONENT_DAYS.schema if any(name in one for one in each)
    }
    figures |= {
        "evidence_h": hours.sum(axis=2),
        "windows": is_judged.sum(axis=2),
        "hot_windows": (is_judged & (band == len(BANDS) - 1)).sum(axis=2),
    }
    is_listed = ~np.isnan(known_or(figures["excess_c"], joined("temperature_c")))
    member, host = np.nonzero(is_listed)
    days = frame(
        day=np.full(len(host), starts[0], "datetime64[us]").astype("datetime64[D]"),
        node=steps.nodes[host],
        component=names[member],
        basis=_BASES.gather(figures.pop("basis")[is_listed]),
        **{name: values[is_listed] for name, values in figures.items()},
    )
    return windows, days


def _in_windows(found: Excess, first_steps: np.ndarray, margin_c: float) -> dict[str, np.ndarray]:
    """Return one signal's figures by position and node, some of them by window too."""
    known = ~np.isnan(found.excess + found.share)
    weight = np.where(known, load_weight(found.share), 0)
    sums = known, weight, np.where(known, weight * found.excess, 0), np.minimum(weight, 1)
    steps, weights, total, evidence = (
        np.add.reduceat(s, first_steps, axis=2, dtype=float) for s in sums
    )
    excess, of_day = ratio(total, weights), ratio(total.sum(axis=2), weights.sum(axis=2))
    has_load = ratio(evidence, steps) >= _MIN_WINDOW_WEIGHT
    is_judged = has_load & np.reshape(found.is_judged, (-1, 1))

    judged_days = np.where(is_judged.any(axis=2), of_day, np.nan)
    edge = _hot_edge(judged_days, found.signal, len(found.share) < len(excess), margin_c)
    edge = np.maximum(edge[:, None], _ROUGH_MARGINS * margin_c * found.is_rough)
    by_siblings = np.zeros(of_day.shape, bool)
    if found.by_siblings is not None:
        by_siblings = mean(found.by_siblings, weight) > 0.5
    edge = np.where(by_siblings, _SIBLING_MARGINS * margin_c, edge).round(4)
    edges = -margin_c / 2, margin_c / 2, edge[..., None]
    return found.figures | {
        "in_window": excess,
        "evidence": evidence,
        "is_judged": is_judged,
        # The number of edges that an excess reaches is its index in `BANDS`.
        "band": np.sum([excess.round(4) >= at for at in edges], axis=0),
        "excess_c": of_day,
        "threshold_c": edge,
        "basis": np.where(np.isnan(of_day), 0, 1 + by_siblings),
    }


def _hot_edge(
    excess: np.ndarray, signal: Signal, shares_power: bool, margin_c: float
) -> np.ndarray:
    """Return where the hot band begins, for each position. `excess` is by position and node.

    `shares_power` says that several positions were judged at one measure of power.
    """
    chip = _NODE_POWER_MARGINS if shares_power else _OWN_POWER_MARGINS
    cap = margin_c * (chip if signal.heated_by else _COOLANT_MARGINS)
    below = median(excess.T, SMALL_GROUP) - excess.T
    # Faults only add heat, so the cooler half shows how much healthy chips differ. The air of a
    # healthy room has a longer tail on the warm side, so there both halves count.
    distances = np.where(below >= 0, below, np.nan) if signal.heated_by else np.abs(below)
    if not signal.shares_load:  # GPUs differ alike in every position, and so are one sample.
        distances = np.broadcast_to(distances.reshape(-1, 1), (distances.size, len(excess)))
    spread = known_or(_STANDARD_DEVIATIONS * MAD_TO_STD * median(distances), cap)
    # Applications differ widely in power, so extra power must always be a true outlier.
    return np.asarray(np.clip(spread, margin_c, None if signal is POWER else cap))


def thermal_bands(windows: pl.DataFrame, components: pl.DataFrame) -> pl.DataFrame:
    """Return each node's hottest row of `component_windows` in each window.

    An inlet or extra power counts beside a node's chips only if it is warm, and in place of idle
    chips only if it is hot. `components` is those days' `component_days`.
    """
    chips = [c for c in components["component"].unique() if signal_of(c).cooled_by]
    is_chip, level = pl.col("component").is_in(chips), pl.col("level")
    with_chips = components.filter(is_chip).select("day", "node", has_chips=True).unique()
    least = pl.when(is_chip.any().over(THERMAL_BANDS.key)).then(2).otherwise(3)
    return THERMAL_BANDS.conform(
        windows.with_columns(
            day=pl.col("window_start").dt.date(),
            level=pl.col("band").cast(pl.Enum(BANDS)).to_physical(),
        )
        .join(with_chips, ["day", "node"], "left")
        .filter(is_chip | pl.col("has_chips").is_null() | (level >= least))
        .sort(level, "excess_c", "component")
        .unique(THERMAL_BANDS.key, keep="last")
    )
