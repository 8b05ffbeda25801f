"""The heat model, which predicts CPU and exhaust temperature from power and inlet temperature.

Each group of peers has a piecewise linear curve in power, which bends as the fans speed up. It also
has one slope for inlet temperature and one for GPU power. Each node adds an offset and a slope in
power of its own, which stay near 0 if the node has little data.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from coldaisle.core.tables import HEAT_MODELS, MODEL_SCORES

from .correction import LOAD_W
from .peers import LIQUID

# The temperatures that are modelled.
SENSORS = ("cpu_c", "exhaust_c")
# The curve of temperature against load has this many evenly spaced points, from idle to full load.
_KNOTS = 9
# This quantile of a group's loads counts as full load. One minus this quantile counts as idle.
_FULL_LOAD_QUANTILE = 0.98
# No model is fitted on fewer steps than this.
_MIN_FIT_STEPS = 24
# The steps are thinned to at most about this many, to limit the cost of the fit.
_MAX_FIT_STEPS = 500_000
# This last share of the days is held out to measure the model's error.
_HELD_OUT_SHARE = 1 / 3
# The prior that a node behaves like its peers is worth this many hours of data.
_NODE_PRIOR_H = 0.5
# The prior that the curve is straight is worth this many hours of data.
_BEND_PRIOR_H = 1.0
# The prior on the effect of inlet temperature is worth this many hours of data.
_INLET_PRIOR_H = 24.0
# A prior that is worth this many hours of data holds a term at 0.
_FIXED_PRIOR_H = 1e15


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

    @classmethod
    def of(cls, rows: pl.DataFrame) -> Self:
        """Build the model from rows of `heat_models` that all belong to one sensor."""
        curves = (rows[name].list.to_array(_KNOTS) for name in ("load_w", "temperature_c"))
        terms = rows.select("inlet_c", "per_inlet", "gpu_w", "per_gpu_w")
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


def steps_to_fit(steps: pl.LazyFrame, days: pl.DataFrame) -> pl.DataFrame:
    """Return the steps to fit the heat models on, for the rows of `node_days` given as `days`.

    If there are many steps, they are thinned evenly. Readings of stuck sensors are set to null.
    """
    # The number of steps is estimated at 12 an hour.
    stride = 1 + int(12 * float(days["hours"].sum()) // _MAX_FIT_STEPS)
    sensors = ("power_w", "inlet_c", *SENSORS)
    return (
        steps.filter(pl.col("time").dt.epoch("s") // pl.col("step_s") % stride == 0)
        .select("node", "time", "step_s", "gpu_power_w", *sensors, day=pl.col("time").dt.date())
        .join(
            days.lazy().select("node", "day", "peers", "stuck").drop_nulls("peers"), ["node", "day"]
        )
        .with_columns(
            pl.when(~pl.col("stuck").list.contains(s).fill_null(False)).then(s).alias(s)
            for s in sensors
        )
        .drop("stuck")
        .with_columns(load_w=LOAD_W, hours=pl.col("step_s") * stride / 3600)
        .filter(pl.col("load_w") > 0)
        .collect()
    )


def heat_models(steps: pl.DataFrame) -> pl.DataFrame:
    """Fit a model for each group of peers and each sensor, on the result of `steps_to_fit`."""
    models = [
        _fit_and_score(rows.rename({sensor: "measured"})).with_columns(
            peers=pl.lit(group["peers"][0]), sensor=pl.lit(sensor)
        )
        for group in steps.sort("node", "time").partition_by("peers")
        for sensor in SENSORS
        if len(rows := group.drop_nulls(sensor)) >= _MIN_FIT_STEPS
    ]
    return pl.concat([HEAT_MODELS.empty(), *map(HEAT_MODELS.conform, models)])


def heat_scores(models: pl.DataFrame) -> pl.DataFrame:
    """Pool the nodes' held-out errors into rows of `model_scores`, one per sensor and baseline."""
    cases = pl.col("cases")
    pooled = (
        models.filter(pl.col("node").is_not_null(), cases > 0)
        .group_by("sensor")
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


def _fit_and_score(rows: pl.DataFrame) -> pl.DataFrame:
    """Fit one group's model on all its rows, and add each node's held-out errors.

    The errors are those of a second model, which is fitted without the last third of the days and
    tested on them, and those of two simple baselines. They are left out if too few steps remain to
    fit the second model.
    """
    days = rows["day"].unique().sort()
    is_held_out = pl.col("day") >= days[len(days) - max(1, round(_HELD_OUT_SHARE * len(days)))]
    training = rows.filter(~is_held_out)
    if len(training) < _MIN_FIT_STEPS:
        return _fit(rows)
    model = HeatModel.of(_fit(training))
    means = training.group_by("node").agg(mean=pl.mean("measured"))
    held_out = rows.filter(is_held_out).join(
        model.nodes.to_frame().with_row_index("at").join(means, "node"), "node"
    )
    load, inlet, gpu = (held_out[name].to_numpy() for name in ("load_w", "inlet_c", "gpu_power_w"))
    line = np.linalg.lstsq(
        np.vander(training["load_w"].to_numpy(), 2), training["measured"].to_numpy()
    )[0]
    predictions = {
        "error_c": pl.Series(model.predict(held_out["at"].to_numpy(), load, inlet, gpu)),
        "line_error_c": pl.Series(np.polyval(line, load)),
        "mean_error_c": held_out["mean"],
    }
    errors = (
        held_out.select(
            "node", **{n: (pl.col("measured") - g).abs() for n, g in predictions.items()}
        )
        .group_by("node")
        .agg(pl.all().mean(), cases=pl.len())
    )
    return _fit(rows).join(errors, "node", "left", validate="1:1")


def _fit(rows: pl.DataFrame) -> pl.DataFrame:
    """Fit one group's model of the column `measured` by ridge regression.

    `rows` is sorted by node. The result has one row for each node. A last row, whose node is null,
    describes the typical node.
    """
    names = rows["node"].unique(maintain_order=True)
    host = rows["node"].rle_id().to_numpy().astype(np.int64)
    load, hours = rows["load_w"].to_numpy(), rows["hours"].to_numpy()
    idle, full = np.quantile(load, [1 - _FULL_LOAD_QUANTILE, _FULL_LOAD_QUANTILE])
    knots = np.linspace(idle, max(full, 1.1 * idle), _KNOTS)
    inlet_c, gpu_w = rows.select(
        pl.mean("inlet_c"), pl.col("gpu_power_w").quantile(_FULL_LOAD_QUANTILE)
    ).row(0)
    gpu_scale = gpu_w or 1.0
    air, gpus = rows.select(
        (pl.col("inlet_c") - inlet_c).fill_null(0),
        ((pl.col("gpu_power_w") - gpu_w) / gpu_scale).fill_null(0),
    )
    # The prior is that each degree of inlet air adds one degree, or none if liquid cools the chips.
    inlet_prior = float(inlet_c is not None and not rows.head(1).select(LIQUID).item())
    target = (rows["measured"] - inlet_prior * air).to_numpy()

    def load_basis(watts: np.ndarray) -> np.ndarray:
        """Return a row for each term of the load: a constant, a slope, and one for each bend."""
        share = (watts - idle) / (knots[-1] - idle)
        bends = np.maximum(share - np.linspace(0, 1, _KNOTS)[1:-1, None], 0)
        return np.vstack([np.ones(len(watts)), share, bends])

    shared = np.vstack([load_basis(load), gpus.to_numpy(), air.to_numpy()])
    # One penalty for each column: the offset, the slope, each bend, GPU power and the inlet.
    priors = [1e-6, 1e-3, *[_BEND_PRIOR_H / _KNOTS**2] * (_KNOTS - 2), 1e-3, _INLET_PRIOR_H]
    common, own = _solve_ridge(shared, host, hours, target, np.array(priors))
    if inlet_prior + common[-1] < 0:
        # Warmer air never cools a chip. A negative slope comes from something that changed with
        # the air, such as the jobs, so the model is fitted again with a slope of 0.
        target, priors[-1] = rows["measured"].to_numpy(), _FIXED_PRIOR_H
        common, own = _solve_ridge(shared, host, hours, target, np.array(priors))
        common[-1] = -inlet_prior
    group_curve = common[:_KNOTS] @ load_basis(knots)
    # The added row of zeros is the typical node, which has no offset or slope of its own.
    curves = group_curve + np.vstack([own, [0, 0]]) @ load_basis(knots)[:2]
    return pl.DataFrame(
        {
            "node": names.extend_constant(None, 1),
            "load_w": [knots.tolist()] * len(curves),
            "temperature_c": np.maximum.accumulate(curves, axis=1).tolist(),
        }
    ).with_columns(
        inlet_c=pl.lit(inlet_c, pl.Float64),
        per_inlet=inlet_prior + common[-1],
        gpu_w=pl.lit(gpu_w, pl.Float64),
        per_gpu_w=common[-2] / gpu_scale,
    )


def _solve_ridge(
    shared: np.ndarray, host: np.ndarray, hours: np.ndarray, target: np.ndarray, priors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the shared coefficients, and each node's own additions to the first two of them.

    `shared` has a row for each term, of which the first is 1, and `host` is sorted. Each node's
    block of the normal equations is eliminated first, so the cost is linear in the number of nodes.
    """
    columns = np.vstack([shared, target])
    weighted = columns * hours
    starts = np.flatnonzero(np.diff(host, prepend=-1))
    sums = [np.add.reduceat(values, starts, axis=1) for values in (weighted, weighted * columns[1])]
    cross = np.array(sums).transpose(2, 0, 1)
    solved = np.linalg.solve(cross[:, :, :2] + _NODE_PRIOR_H * np.diag([1, 0.25]), cross)
    rest = (columns @ weighted.T - np.einsum("nij,nik->jk", cross, solved))[:-1]
    common = np.linalg.solve(rest[:, :-1] + np.diag(priors), rest[:, -1])
    return common, solved[:, :, -1] - solved[:, :, :-1] @ common
