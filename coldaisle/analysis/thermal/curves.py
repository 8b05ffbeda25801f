"""The table `heat_models`: the model of heat, fitted on the look-back and turned into curves.

Placement, the replay, the risks and `watch` predict temperatures with it. Each node adds an offset
and a slope of its own to its peers' curve, which stay near 0 if the node has little data.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from coldaisle.core.tables import HEAT_MODELS, MODEL_SCORES, NODE_STEPS
from coldaisle.core.tables.signals import signal_of
from coldaisle.lake.access import Tables

from . import model
from .arrays import Grid, frame, known_or, mean, slope, where_known
from .components import HEATED, MODEL_COLUMNS, Components, components, every_nth_step, peer_grids

# The temperatures that placement needs, as functions of the node's power without its GPUs.
SENSORS = ("cpu_c", "exhaust_c")
# The curve of temperature against load has this many evenly spaced points, from idle to full load.
_KNOTS = 9
# This quantile of a group's loads counts as full load. One minus this quantile counts as idle.
_FULL_LOAD_QUANTILE = 0.98
# No model is fitted on fewer steps than this.
_MIN_FIT_STEPS = 24
# The steps are thinned to at most about this many, to limit the cost of the fit.
_MAX_FIT_STEPS = 250_000
# This last share of the days is held out to measure the model's error.
_HELD_OUT_SHARE = 1 / 3
# The prior that a node behaves like its peers is worth this many hours of data. For its offset,
# which a few readings already show, it is worth at most that many steps.
_NODE_PRIOR_H, _NODE_PRIOR_STEPS = 0.5, 0.5
# The prior on the effect of inlet temperature is worth this many hours at 1 °C from the usual.
_INLET_PRIOR_H = 24.0


@dataclass(frozen=True)
class HeatModel:
    """One sensor's rows of `heat_models`, held as arrays in the order of `nodes`."""

    nodes: pl.Series
    load_w: np.ndarray
    temperature_c: np.ndarray
    inlet_c: np.ndarray
    per_inlet: np.ndarray
    gpu_w: np.ndarray
    per_gpu_w: np.ndarray
    coolant_c: np.ndarray

    @classmethod
    def of(cls, rows: pl.DataFrame) -> Self:
        """Build the model from rows of `heat_models` that all belong to one sensor."""
        curves = (rows[name].list.to_array(_KNOTS) for name in ("load_w", "temperature_c"))
        terms = rows.select("inlet_c", "per_inlet", "gpu_w", "per_gpu_w", "coolant_c")
        return cls(rows["node"], *(column.to_numpy() for column in (*curves, *terms)))

    def predict(
        self, at: np.ndarray, load_w: np.ndarray, inlet_c: np.ndarray, gpu_w: np.ndarray
    ) -> np.ndarray:
        """Predict the temperature of the nodes whose indices in `nodes` are given by `at`.

        An inlet temperature of NaN means the group's mean inlet, and a GPU power of NaN means the
        group's GPU power at full load. Beyond the curve, its first or last segment is extended.
        """
        idle, full = self.load_w[at, 0], self.load_w[at, -1]
        # The load's position along the curve, counted in knots.
        position = (load_w - idle) / (full - idle) * (_KNOTS - 1)
        knot = np.clip(np.floor(position), 0, _KNOTS - 2).astype(np.int64)
        low, high = self.temperature_c[at, knot], self.temperature_c[at, knot + 1]
        air = np.nan_to_num(self.per_inlet[at] * (inlet_c - self.inlet_c[at]))
        gpus = np.nan_to_num(self.per_gpu_w[at] * (gpu_w - self.gpu_w[at]))
        return np.asarray(low + (position - knot) * (high - low) + air + gpus)


def steps_to_fit(tables: Tables, days: pl.DataFrame) -> pl.DataFrame:
    """Return the steps to fit the heat models on, for the rows of `node_days` given as `days`.

    If there are many steps, they are thinned evenly, and `hours` is the time that each stands for.
    """
    # The number of steps is estimated at 12 an hour.
    stride = 1 + int(12 * float(days["hours"].sum()) // _MAX_FIT_STEPS)
    steps = (
        tables.scan_day(NODE_STEPS, day)
        .select(MODEL_COLUMNS)
        .filter(every_nth_step(stride), pl.col("node").is_in(nodes))
        .collect()
        for day, nodes in days.group_by("day").agg("node").sort("day").iter_rows()
    )
    return pl.concat(
        [NODE_STEPS.empty().select(MODEL_COLUMNS), *steps], how="diagonal"
    ).with_columns(day=pl.col("time").dt.date(), hours=pl.col("step_s") * stride / 3600)


def heat_models(steps: pl.DataFrame, peers: pl.DataFrame) -> pl.DataFrame:
    """Fit a model for each group of peers and each sensor. `peers` is `node_peers`."""
    models = [
        _fit_and_score(grid, parts, liquid).with_columns(peers=pl.lit(name))
        for name, liquid, grid in peer_grids(steps, peers)
        for parts in _modelled(grid)
    ]
    return pl.concat([HEAT_MODELS.empty(), *map(HEAT_MODELS.conform, models)])


def _modelled(steps: Grid) -> Iterator[Components]:
    """Yield the components that watts heat, and each of `SENSORS` as a whole."""
    for signal in HEATED:
        own = components(steps, signal)
        found = [own] if own and own.heated_by.endswith("_w") else []
        if signal.column.name in SENSORS:
            singly = [parts for parts in found if signal.name not in parts.names]
            found = [*singly, *filter(None, [components(steps, signal, only="load_w")])]
        for parts in found:
            if (~np.isnan(parts.temperature + parts.load)).any(axis=0).sum() >= _MIN_FIT_STEPS:
                # The curves are in watts, so the GPUs' utilisation cannot stand in for their power.
                yield parts if steps.has("gpu_power_w") else replace(parts, beside=None)


def heat_scores(models: pl.DataFrame) -> pl.DataFrame:
    """Pool the nodes' held-out errors into rows of `model_scores`, one per sensor and baseline."""
    cases = pl.col("cases")
    pooled = (
        models.filter(
            pl.col("node").is_not_null(),
            cases > 0,
            pl.col("sensor").is_in(list(_pooled_as(models))),
        )
        .group_by(sensor=pl.col("sensor").replace(_pooled_as(models)))
        .agg((pl.col("^.*error_c$") * cases).sum() / cases.sum(), cases.sum())
    )
    baselines = {"straight line on power": "line_error_c", "node's mean": "mean_error_c"}
    return pl.concat(
        MODEL_SCORES.conform(
            pooled.with_columns(
                model="heat_" + pl.col("sensor").str.strip_suffix("_c"),
                metric=pl.lit("mean_absolute_error_c"),
                value="error_c",
                baseline=pl.lit(name),
                baseline_value=column,
            )
        )
        for name, column in baselines.items()
    )


def _pooled_as(models: pl.DataFrame) -> dict[str, str]:
    """Map the sensors that are scored to their signal's column. Sockets are scored as a whole."""
    columns = {s: signal_of(s.removesuffix("_c")).column.name for s in models["sensor"].unique()}
    return {s: whole for s, whole in columns.items() if s == whole or whole not in SENSORS}


def _fit_and_score(steps: Grid, parts: Components, liquid: bool) -> pl.DataFrame:
    """Fit one signal's model on all its steps, and add each node's held-out errors.

    The errors are those of a second model, which is fitted without the last third of the days and
    tested on them, and those of two simple baselines. They are left out if too few steps remain to
    fit the second model.
    """
    # A chip follows its liquid coolant degree for degree, so the fit is at the newest level.
    level_c = np.full(len(steps.nodes), np.nan)
    if "coolant_in" in parts.signal.cooled_by and steps.has("coolant_in_c"):
        liquid_c = steps["coolant_in_c"]
        is_newest = (steps.times.dt.date() == steps.times.dt.date().max()).to_numpy()
        level_c = known_or(mean(liquid_c, is_newest), mean(liquid_c))
        parts = replace(
            parts, temperature=parts.temperature - known_or(liquid_c - level_c[:, None])
        )
    measured, load = np.broadcast_arrays(where_known(parts.temperature, parts.load), parts.load)
    days, inlet = steps.times.dt.date(), steps["inlet_c"]
    used = days.filter((~np.isnan(measured)).any(axis=(0, 1))).unique().sort()
    is_held_out = (days >= used[len(used) - max(1, round(_HELD_OUT_SHARE * len(used)))]).to_numpy()
    training, rows = np.where(is_held_out, np.nan, measured), _fit(steps, parts, liquid)
    if (known := ~np.isnan(training)).any(axis=0).sum() >= _MIN_FIT_STEPS:
        earlier = HeatModel.of(_fit(steps, replace(parts, temperature=training), liquid))
        at = np.arange(len(rows)).reshape(len(measured), -1, 1)[:, :-1]
        beside = np.nan if parts.beside is None else parts.beside[..., is_held_out]
        load, tested = (
            load[..., is_held_out],
            where_known(measured[..., is_held_out], mean(training)[..., None]),
        )
        line = np.linalg.lstsq(
            np.vander(np.broadcast_to(parts.load, known.shape)[known], 2), training[known]
        )[0]
        predictions = {
            "error_c": earlier.predict(
                at, known_or(load), inlet[:, is_held_out], np.asarray(beside)
            ),
            "line_error_c": np.polyval(line, load),
            "mean_error_c": mean(training)[..., None],
        }
        errors = {name: mean(np.abs(tested - guess)) for name, guess in predictions.items()}
        errors["cases"] = (~np.isnan(tested)).sum(axis=2).astype(float)
        rows = rows.hstack(frame(**{n: _with_typical(e, np.nan) for n, e in errors.items()}))
    levels = _with_typical(np.broadcast_to(level_c, measured.shape[:2]), np.nan)
    rows = rows.with_columns(frame(coolant_c=levels))
    return rows.filter(_with_typical((~np.isnan(measured)).any(axis=2), True).ravel())


def _with_typical(values: np.ndarray, typical: float) -> np.ndarray:
    """Add the typical node after the others, to an array of position by node."""
    return np.pad(values, [(0, 0), (0, 1)], constant_values=typical)


def _fit(steps: Grid, parts: Components, liquid: bool) -> pl.DataFrame:
    """Return a row for each position and node, and one whose node is null for the typical node."""
    measured, load, beside = where_known(parts.temperature, parts.load), parts.load, parts.beside
    hours, known = steps.rows["hours"][0], ~np.isnan(measured)
    idle, full = np.quantile(
        np.broadcast_to(load, known.shape)[known], [1 - _FULL_LOAD_QUANTILE, _FULL_LOAD_QUANTILE]
    )
    knots = np.linspace(idle, max(full, 1.1 * idle), _KNOTS)
    share = np.where(known, (load - idle) / (knots[-1] - idle), 0)
    inlet_c = float(mean(steps["inlet_c"].ravel()))
    air = where_known(known_or(steps["inlet_c"] - inlet_c), measured)

    prior_h = min(_NODE_PRIOR_H, _NODE_PRIOR_STEPS * hours)

    def own_line(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each component's own offset and slope in some values, and their line."""
        terms = np.stack([known, share], axis=2)
        normal = hours * terms @ terms.swapaxes(2, 3) + np.diag([prior_h, _NODE_PRIOR_H / 4])
        line = np.linalg.solve(normal, hours * terms @ known_or(values)[..., None])
        return line, line[:, :, 0] + line[:, :, 1] * share

    # Each degree of inlet air adds one degree, or none if liquid cools the chips. Fans can change
    # that, which only the movement of each node's own inlet shows.
    per_inlet = default = float(not np.isnan(inlet_c) and (parts.signal.is_air or not liquid))
    own, moved = np.zeros(1), air - own_line(air)[1]
    min_nodes = min(model.MIN_PEERS, 1 + len(steps.nodes) // 8)
    for _ in range(2):
        shared = measured - per_inlet * air - own
        fitted = model.fit(shared, load, beside, min_nodes) or model.fit(shared, load, beside, 1)
        assert fitted, "Every load has a node."
        rest = measured - fitted.curve(load) - fitted.position(load)
        rest = rest if beside is None else rest - fitted.per_beside * beside
        per_inlet = max(slope(rest - own_line(rest)[1], moved, default, _INLET_PRIOR_H / hours), 0)
        line, own = own_line(rest - per_inlet * air)
    assert fitted, "Every load has a node."
    gpu_w = np.nan if beside is None else np.quantile(beside, _FULL_LOAD_QUANTILE)
    at = knots[None, None]
    line = np.pad(line, [(0, 0), (0, 1), (0, 0), (0, 0)])
    curves = fitted.curve(at) + fitted.position(at) + fitted.per_beside * np.nan_to_num(gpu_w)
    curves = curves + line[:, :, 0] + line[:, :, 1] * np.linspace(0, 1, _KNOTS)
    sensors = pl.DataFrame({"sensor": [f"{name}_c" for name in parts.names]})
    nodes = steps.nodes.extend_constant(None, 1).to_frame()
    return sensors.join(nodes, how="cross", maintain_order="left_right").with_columns(
        heated_by=pl.lit(parts.heated_by),
        load_w=pl.lit(knots.round(4).tolist()),
        temperature_c=pl.Series(
            np.maximum.accumulate(curves, axis=2).reshape(-1, _KNOTS).round(4)
        ).arr.to_list(),
        coolant_c=pl.lit(None, pl.Float64),
        inlet_c=pl.lit(round(inlet_c, 4)).fill_nan(None),
        per_inlet=round(per_inlet, 4) + 0.0,
        gpu_w=pl.lit(float(gpu_w)).fill_nan(None),
        per_gpu_w=round(fitted.per_beside, 6),
    )
