"""The conversion of the lake's tables into the placement model used by `place` and the replay."""

from collections import defaultdict
from dataclasses import fields
from typing import NamedTuple

import numpy as np
import polars as pl

from coldaisle.analysis.thermal.curves import SENSORS, HeatModel
from coldaisle.analysis.thermal.limits import limits_to_join
from coldaisle.analysis.workload.power import with_power_model
from coldaisle.core.settings import Settings
from coldaisle.core.tables import SIGNALS

from .applications import user_estimates
from .fleet import CURVE_POINTS, Fleet
from .model import DEFAULT_LOADS, Clock, PlacementModel, Setting
from .node_order import counted_power_factor, unfitness

# A normally distributed error has this ratio of standard deviation to mean absolute error.
_STD_PER_MEAN_ERROR = 1.2533
# The standard deviation, in °C, that is assumed for a heat model too new to have a measured error.
_DEFAULT_ERROR_C = 2.5


class FittedTables(NamedTuple):
    """The inputs of the placement model. Each field holds the lake table of the same name."""

    nodes: pl.DataFrame
    node_limits: pl.DataFrame
    node_thermal: pl.DataFrame
    node_risk: pl.DataFrame
    node_placement: pl.DataFrame
    node_partitions: pl.DataFrame
    heat_models: pl.DataFrame
    power_models: pl.DataFrame
    usual_loads: pl.DataFrame
    user_profiles: pl.DataFrame
    app_profiles: pl.DataFrame
    edp_estimates: pl.DataFrame
    app_forecasts: pl.DataFrame
    job_estimates: pl.DataFrame
    clock_advice: pl.DataFrame


def build_placement_model(tables: FittedTables, settings: Settings) -> PlacementModel:
    """Convert the tables into the arrays and look-up tables of a placement model."""
    fleet = build_fleet(tables)
    members = tables.node_partitions.filter(pl.col("node").is_in(list(fleet.index))).select(
        pl.col("partition").fill_null(""),
        host=pl.col("node").replace_strict(fleet.index, return_dtype=pl.Int64),
    )
    as_of = next(iter(tables.node_thermal["as_of"]), None)
    return PlacementModel(
        fleet,
        as_of and str(as_of),
        settings.placement.stale_days,
        dict(members.group_by("partition").agg(pl.col("host").sort()).sort("partition").rows()),
        _expected_loads(tables),
        _settings_by_owner(
            pl.concat(
                [tables.edp_estimates, user_estimates(tables.app_forecasts, tables.job_estimates)]
            )
        ),
        _clocks_by_owner(tables.clock_advice),
    )


def build_fleet(tables: FittedTables) -> Fleet:
    """Return the nodes that `node_placement` ranks, with their models, sorted by name."""
    ranked = tables.node_placement.filter(intensity="cpu").select(
        "node",
        "score_c",
        "silent",
        unfitness(),
        hotspot=pl.col("node_class") == "hotspot",
    )
    nodes = (
        tables.nodes.join(ranked, "node", validate="1:1")
        .join(
            tables.node_thermal.select(
                "node",
                "peers",
                "power_factor",
                "speed_factor",
                extra_power=counted_power_factor() - 1,
            ),
            "node",
            "left",
        )
        .join(_hottest_gpus(tables.heat_models), "node", "left")
        .join(tables.node_risk.select("node", "inlet_high_c"), "node", "left")
        .join(limits_to_join(tables.node_limits), "node", "left")
        .with_columns(
            pl.col("peers").fill_null(pl.col("peers").min().over("node_type")),
            rack=pl.concat_str("room", "rack", separator=" ", ignore_nulls=True),
        )
        .sort("node")
        .pipe(with_power_model, tables.power_models)
    )
    text = nodes.select(pl.col("node", "node_type", "rack").fill_null(""))
    numbers = nodes.select(
        pl.col("cores", "gpus", "memory_gb", "gpu_idle_w", "score_c", "extra_power").fill_null(0),
        pl.col("hotspot", "silent").fill_null(False),
        "unfit",
        # A CPU's mean clock follows its load, and so says too little about its speed.
        pl.when(pl.coalesce(pl.col("gpus").replace(0, None), "gpu_c").is_not_null())
        .then("speed_factor")
        .fill_null(1)
        .alias("speed"),
        pl.col("idle_w", "work_w", "exponent", "power_factor", "gpu_c"),
        *(field.name for field in fields(Fleet) if field.name.endswith("_limit_c")),
    ).cast(pl.Float64)
    arrays = {column.name: np.array(column.to_list(), str) for column in text}
    arrays |= {column.name: column.to_numpy() for column in numbers}
    cpu, exhaust = (_heat_arrays(nodes, tables.heat_models.filter(sensor=name)) for name in SENSORS)
    cpu["cpu_c"] = cpu.pop("curve")
    return Fleet(**arrays, **cpu, exhaust_c=exhaust["curve"])


def _hottest_gpus(models: pl.DataFrame) -> pl.DataFrame:
    """Return each node's `gpu_c`: the highest temperature of its GPUs' curves at full load."""
    gpus = models.filter(
        pl.col("sensor").str.strip_suffix("_c").str.contains(SIGNALS["gpu"].pattern)
    )
    return gpus.group_by("node").agg(gpu_c=pl.col("temperature_c").list.last().max())


def _heat_arrays(nodes: pl.DataFrame, models: pl.DataFrame) -> dict[str, np.ndarray]:
    """Return one sensor's temperature curves and heat model terms, as arrays by host.

    A node without a heat model of its own gets the typical model of its peers. If its peers have
    none either, its values are NaN.
    """
    size, error = len(nodes), pl.col("error_c")
    models = models.with_columns(
        error_c=(_STD_PER_MEAN_ERROR * error.mean().over("peers")).fill_null(_DEFAULT_ERROR_C)
    )
    indexed = nodes.with_row_index("host").select(
        "host", "node", "peers", "idle_w", "work_w", "exponent", "inlet_high_c"
    )
    own = indexed.join(models, ["node", "peers"])
    typical = models.filter(pl.col("node").is_null()).drop("node")
    rows = pl.concat(
        [own, indexed.join(own, "node", "anti").join(typical, "peers")], how="diagonal"
    )
    model, hosts = HeatModel.of(rows), rows["host"].to_numpy()
    idle, work, exponent, inlet = rows.select(
        "idle_w", "work_w", "exponent", pl.coalesce("inlet_high_c", "inlet_c")
    ).to_numpy().T[:, :, None]  # fmt: skip
    watts = idle + work * np.linspace(0, 1, CURVE_POINTS) ** exponent
    index = np.arange(len(rows))[:, None]
    curve = model.predict(index, np.nan_to_num(watts), inlet, model.gpu_w[index])
    values = {
        # A node without a power model has no curve.
        "curve": np.where(np.isnan(watts), np.nan, curve),
        "inlet_c": inlet[:, 0],
    } | {name: rows[name].to_numpy() for name in ("per_inlet", "gpu_w", "per_gpu_w", "error_c")}
    filled = {name: np.full((size, *found.shape[1:]), np.nan) for name, found in values.items()}
    for name, found in values.items():
        filled[name][hosts] = found.round(6)
    return filled


def _expected_loads(tables: FittedTables) -> dict[str, dict[str, tuple[str, float]]]:
    """Return the expected intensity and load of a job, keyed by user and then by application.

    The intensity of a user or of an application comes from its profile. A pair of user and
    application has no profile, so its intensity comes from `usual_loads`, or else from the user's
    profile. Where no load was measured, the default load of the intensity is used.
    """
    labels = {
        (user, ""): label for user, label in tables.user_profiles["user_name", "intensity"].rows()
    }
    labels |= {("", app): label for app, label in tables.app_profiles["app", "intensity"].rows()}
    found = {owner: (label, DEFAULT_LOADS[label]) for owner, label in labels.items()}
    measured = tables.usual_loads.with_columns(pl.col("user_name", "app").fill_null(""))
    for user, app, own_label, load in measured["user_name", "app", "intensity", "load"].rows():
        found[user, app] = (
            labels.get((user, app)) or own_label or labels.get((user, ""), "unknown"),
            load,
        )
    by_user: dict[str, dict[str, tuple[str, float]]] = defaultdict(dict)
    for (user, app), expected_load in sorted(found.items()):
        by_user[user][app] = expected_load
    return dict(by_user)


def _settings_by_owner(estimates: pl.DataFrame) -> dict[str, dict[str, list[Setting]]]:
    """Group the estimates by user and then by application, with the lowest EDP first."""
    # Ties in EDP are broken by the first five fields: the node type and the four knobs.
    rows = estimates.with_columns(pl.col("user_name", "node_type").fill_null("")).sort(
        "user_name", "app", "edp_js", *Setting._fields[:5]
    )
    settings: dict[str, dict[str, list[Setting]]] = defaultdict(dict)
    for user, app, *setting in rows.select("user_name", "app", *Setting._fields).iter_rows():
        settings[user].setdefault(app, []).append(Setting(*setting))
    return dict(settings)


def _clocks_by_owner(advice: pl.DataFrame) -> dict[str, dict[str, list[Clock]]]:
    """Group the advised GPU clocks by user and then by application."""
    rows = advice.drop_nulls("gpu_freq_mhz").with_columns(pl.col(pl.String).fill_null(""))
    clocks: dict[str, dict[str, list[Clock]]] = defaultdict(dict)
    for user, app, *clock in rows.select("user_name", "app", *Clock._fields).iter_rows():
        clocks[user].setdefault(app, []).append(Clock(*clock))
    return dict(clocks)
