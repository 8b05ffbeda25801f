"""The components of a group of peers: each one's temperature, load and coolant, as arrays."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import cache

import numpy as np
import polars as pl
import polars.selectors as cs

from coldaisle.core.tables.signals import SIGNALS, Signal

from .arrays import Grid, known_or, mean, median

# A node's load in watts: its power without that of its GPUs.
LOAD_W = pl.col("power_w") - pl.col("gpu_power_w").fill_null(0)
# The columns of `node_steps` that the model may use: temperatures, power, use and fan speed.
MODEL_COLUMNS = cs.matches(r"^(node|time|step_s|.*_[cw]|[cg]pu[a-z0-9]*_pct|slowest_fan_rpm)$")
# These percentage points are added to utilisation, to stand for the power that an idle chip draws.
IDLE_DRAW_PCT = 50
# A chip is idle below this utilisation.
IDLE_PCT = 5
# The signals that power heats, and that are compared with their peers.
HEATED = tuple(signal for signal in SIGNALS.values() if signal.heated_by and signal.excess_column)


@dataclass(frozen=True)
class Components:
    """One signal's components, in arrays of position by node by time.

    `heated_by` names the measure of `load`, which has one position if all positions share it.
    `beside` is the power of the node's other GPUs, or None if it has none.
    """

    signal: Signal
    names: list[str]
    heated_by: str
    temperature: np.ndarray
    load: np.ndarray
    beside: np.ndarray | None


def every_nth_step(stride: int) -> pl.Expr:
    """Select one step in `stride`, at the same times on all nodes."""
    return pl.col("time").dt.epoch("s") // pl.col("step_s") % stride == 0


@cache
def load_column(name: str) -> pl.Expr:
    """Return a measure of load, as the registry names it. It is positive or null."""
    if name.endswith("_pct"):
        return pl.col(name) + IDLE_DRAW_PCT
    load = LOAD_W if name == "load_w" else pl.col(name)
    return pl.when(load > 0).then(load)


def components(steps: Grid, signal: Signal, only: str | None = None) -> Components | None:
    """Return a signal's components under the best measure of load, or None if there is none.

    `only` asks for the signal as a whole, under that measure.
    """
    summary, members = signal.column.name, signal.column.members
    columns = [c for c in (members.among(steps.rows.columns) if members else ()) if steps.has(c)]
    numbers = [signal.number(column.removesuffix("_c")) for column in columns]
    for measure in [only] if only else signal.heated_by if steps.has(summary) else ():
        is_own = "{}" in measure
        # A socket's power may be numbered from 0 and its temperature from 1, so all must match.
        loads = [measure.format(number) for number in numbers] if is_own else [measure]
        if not loads or not all(steps.has("power_w" if n == "load_w" else n) for n in loads):
            continue
        temperatures = {column: pl.col(column) for column in columns}
        if only or not columns or not (is_own or signal.shares_load):
            temperatures = {summary: pl.col(summary)}
        elif not is_own and (rest := _only_summary(steps, summary, columns)) is not None:
            temperatures[summary] = rest
        load = np.stack([steps[load_column(name)] for name in loads])
        return Components(
            signal,
            [name.removesuffix("_c") for name in temperatures],
            measure,
            np.stack([steps[column] for column in temperatures.values()]),
            load,
            _beside(steps, signal, load if is_own else None),
        )
    return None


def _only_summary(steps: Grid, summary: str, columns: list[str]) -> pl.Expr | None:
    """Return the summary of the nodes that log no single members, or None if all do."""
    lacking = pl.col(summary).is_not_null() & pl.all_horizontal(pl.col(columns).is_null())
    return pl.when(lacking).then(summary) if steps.rows.select(lacking.any()).item() else None


def _beside(steps: Grid, signal: Signal, own: np.ndarray | None) -> np.ndarray | None:
    """Return the load of the GPUs that warm a component's air and speed up its fans."""
    if not signal.shares_load:
        return None if own is None or len(own) < 2 else np.nansum(own, axis=0) - known_or(own)
    return gpu_load(steps)


def gpu_load(steps: Grid) -> np.ndarray | None:
    """Return the power of each node's GPUs, or else their utilisation, or None."""
    name = next(filter(steps.has, ("gpu_power_w", "gpu_pct")), None)
    return known_or(steps[name])[None] if name else None


def coolant(steps: Grid, signal: Signal, liquid: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the peers' coolant at each time, how much warmer each node's is, and its baseline.

    The first is NaN if the coolant is not measured. A node's past is judged against the baseline.
    Liquid is well mixed, so a node's own reading serves for that. Air is not: its baseline is the
    peers', and an inlet that reads low makes no chip hot.
    """
    for name in signal.cooled_by:
        is_air = SIGNALS[name].is_air
        if steps.has(f"{name}_c") and not (liquid and is_air and not signal.is_air):
            own = steps[f"{name}_c"]
            shared = median(own)
            shared = known_or(shared, mean(shared))
            if is_air:
                return shared, np.fmax(own - shared, 0), shared
            warmer = known_or(own - shared, known_or(mean(own - shared))[:, None])
            return shared, warmer, shared + warmer
    unknown = np.full(steps.shape[1], np.nan)
    return unknown, np.zeros(steps.shape), unknown


def peer_grids(steps: pl.DataFrame, peers: pl.DataFrame) -> Iterator[tuple[str, bool, Grid]]:
    """Yield each group's name, whether liquid cools it, and its steps.

    `peers` is `node_peers`.
    """
    groups = peers.group_by("peers").agg("node", pl.any("liquid")).sort("peers")
    for name, nodes, liquid in groups.iter_rows():
        if len(rows := steps if len(groups) == 1 else steps.filter(pl.col("node").is_in(nodes))):
            yield name, liquid, Grid.of(rows, "node", "time")


def daily_peer_grids(
    steps: pl.DataFrame, peers: pl.DataFrame
) -> Iterator[tuple[date, str, bool, Grid]]:
    """Yield what `peer_grids` does for each `day` of the steps, with that day in front."""
    for name, liquid, grid in peer_grids(steps, peers):
        for day, of_day in grid.split("day"):
            yield day, name, liquid, of_day
