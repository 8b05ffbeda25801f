"""The best setting of an application from its sweep, or from one profiling run.

The profiling run is made at the default setting. A predictor gives every other setting's time
and energy as logarithms of their ratio to that run's.
"""

from collections.abc import Callable

import numpy as np
import polars as pl

from coldaisle.errors import UsageError
from coldaisle.settings import Edp
from coldaisle.tables import EDP_ESTIMATES, KNOBS, MODEL_SCORES

Predictor = Callable[[pl.DataFrame, pl.DataFrame], np.ndarray]

_KNOBS = [knob.name for knob in KNOBS]
_SETTING = ["node_type", *_KNOBS]
_RATIOS = ["time_ratio", "energy_ratio"]
_MIN_FAMILIES = 3
_FOLDS = 10
# A predictor is used only if it beats the default setting by this factor.
_GAIN = 1.02
# A setting that costs any known application this multiple of the default's EDP is never guessed.
_RISK = 2.0


def from_sweeps(sweeps: pl.DataFrame, settings: Edp) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Rows of `edp_estimates` and of `model_scores`."""
    if sweeps.is_empty():
        return EDP_ESTIMATES.empty(), MODEL_SCORES.empty()
    if settings.default_node_type and settings.default_node_type not in sweeps["node_type"]:
        raise UsageError(
            "coldaisle.toml: edp.default_node_type: no sweep was run on"
            f" {settings.default_node_type!r}. Name a node_type of `sweeps`, or remove the setting."
        )
    measured = _measured(sweeps, settings.default_node_type)
    profiles = _profiles(sweeps, measured)
    known = measured.join(profiles, "app", validate="m:1", maintain_order="left").with_columns(
        time_ratio=(pl.col("time_s") / pl.col("run_time_s")).log(),
        energy_ratio=(pl.col("energy_j") / pl.col("run_energy_j")).log(),
    )
    known = known.filter(pl.len().over("app") > 1)
    regrets = _regrets(known)
    only_profiled = pl.col("is_default") & (pl.len().over("app") == 1)
    estimates = measured.with_columns(
        basis=pl.when(only_profiled).then(pl.lit("default")).otherwise(pl.lit("measured"))
    )
    best = min(PREDICTORS, key=regrets.__getitem__, default=None) if regrets else None
    if best and regrets[best] * _GAIN < regrets["default"]:
        guesses = _guesses(PREDICTORS[best], known, profiles, measured)
        estimates = pl.concat([estimates, guesses], how="diagonal")
    scores = [
        {
            "model": f"sweep_{name}",
            "metric": "edp_regret",
            "value": regrets[name],
            "baseline": baseline,
            "baseline_value": regrets[rule],
            "cases": known["app"].n_unique(),
        }
        for name, baseline, rule in (
            ("trees", "default setting", "default"),
            ("trees", "best fixed setting", "fixed"),
        )
        if regrets
    ]
    estimates = estimates.with_columns(edp_js=pl.col("time_s") * pl.col("energy_j"))
    return EDP_ESTIMATES.conform(estimates), MODEL_SCORES.conform(
        pl.DataFrame(scores, MODEL_SCORES.schema)
    )


def _trees(known: pl.DataFrame, asked: pl.DataFrame) -> np.ndarray:
    from sklearn.ensemble import ExtraTreesRegressor

    types = [
        (pl.col("node_type") == name).alias(f"type {name}")
        for name in known["node_type"].drop_nulls().unique().sort()
    ]
    features = [*_KNOBS, *(name for name in known.columns if name.startswith("feature ")), *types]

    def matrix(rows: pl.DataFrame) -> np.ndarray:
        return rows.select(features).cast(pl.Float64).fill_null(-1).to_numpy().clip(-1e30, 1e30)

    model = ExtraTreesRegressor(n_estimators=40, min_samples_leaf=2, random_state=0)
    return np.asarray(model.fit(matrix(known), known[_RATIOS].to_numpy()).predict(matrix(asked)))


def _fixed(known: pl.DataFrame, asked: pl.DataFrame) -> np.ndarray:
    """Every application is taken to behave like the average one."""
    means = known.group_by(_SETTING).agg(pl.col(_RATIOS).mean())
    return (
        asked[_SETTING]
        .join(means, _SETTING, "left", nulls_equal=True, maintain_order="left")[_RATIOS]
        .to_numpy()
    )


PREDICTORS: dict[str, Predictor] = {"fixed": _fixed, "trees": _trees}


def _measured(sweeps: pl.DataFrame, default_type: str | None) -> pl.DataFrame:
    """One row per application and setting; repeats give their geometric mean."""
    results = pl.col("time_s", "energy_j")
    measured = (
        sweeps.group_by("app", *_SETTING)
        .agg(pl.when(pl.len() == 1).then(results.first()).otherwise(results.log().mean().exp()))
        .sort("app", *_SETTING)
    )
    # A type's top setting is the one that most applications reach as their highest.
    tops = (
        measured.unique(["app", "node_type"], keep="last")
        .group_by(_SETTING)
        .agg(apps=pl.len(), pace=pl.col("time_s").log().mean().round(9))
        .sort(pl.col("node_type").eq_missing(default_type), "apps", -pl.col("pace"), *_SETTING)
    )
    default = tops.tail(1).select(*_SETTING, is_default=True)
    measured = measured.join(default, _SETTING, "left", nulls_equal=True, maintain_order="left")
    return measured.with_columns(pl.col("is_default").fill_null(False))


def _profiles(sweeps: pl.DataFrame, measured: pl.DataFrame) -> pl.DataFrame:
    """One row per application that has a profiling run, with that run's power and counters."""
    runs = measured.filter("is_default")
    families = sweeps.group_by("app").agg(family=pl.coalesce("app_family", "app").min())
    profiles = runs.select(
        "app",
        (pl.col("energy_j") / pl.col("time_s")).alias("feature power"),
        run_time_s="time_s",
        run_energy_j="energy_j",
    ).join(families, "app", validate="1:1", maintain_order="left")
    counters = (
        sweeps.join(runs, ["app", *_SETTING], "semi", nulls_equal=True)
        .select("app", "counters")
        .explode("counters")
        .unnest("counters")
        .drop_nulls()
        .with_columns(name="feature counter " + pl.col("name"))
        .pivot("name", index="app", values="value", aggregate_function="mean", sort_columns=True)
    )
    return profiles.join(counters, "app", "left", validate="1:1", maintain_order="left")


def _safe(known: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    worst = known.group_by(_SETTING).agg(worst=pl.sum_horizontal(_RATIOS).max())
    safe = worst.filter(pl.col("worst") <= np.log(_RISK))
    return rows.join(safe, _SETTING, "semi", nulls_equal=True, maintain_order="left")


def _regrets(known: pl.DataFrame) -> dict[str, float]:
    """The geometric mean of EDP(chosen) / EDP(best), holding out whole application families."""
    if known["family"].n_unique() < _MIN_FAMILIES:
        return {}
    cost = pl.sum_horizontal(_RATIOS)
    known = known.with_columns(
        regret=cost - cost.min().over("app"), fold=pl.col("family").rank("dense") % _FOLDS
    )
    chosen = {
        "default": [known.filter("is_default")["regret"]],
        **{name: [] for name in PREDICTORS},
    }
    for fold in known["fold"].unique().sort():
        train = known.filter(pl.col("fold") != fold)
        test = _safe(train, known.filter(pl.col("fold") == fold))
        for name, predictor in PREDICTORS.items():
            guessed = test.with_columns(guess=predictor(train, test).sum(axis=1).round(9))
            chosen[name].append(
                guessed.sort("guess", *_SETTING).unique("app", keep="first")["regret"]
            )
    return {
        name: float(np.exp(pl.concat(parts).to_numpy().mean())) for name, parts in chosen.items()
    }


def _guesses(
    predictor: Predictor, known: pl.DataFrame, profiles: pl.DataFrame, measured: pl.DataFrame
) -> pl.DataFrame:
    """Predictions for the safe settings that each profiled application has not been run at."""
    settings = _safe(known, known[_SETTING].unique(maintain_order=True))
    asked = profiles.join(settings, how="cross").join(
        measured, ["app", *_SETTING], "anti", nulls_equal=True
    )
    ratios = np.exp(predictor(known, asked)) if len(asked) else np.empty((0, 2))
    return asked.select(
        "app",
        *_SETTING,
        time_s=pl.col("run_time_s") * ratios[:, 0],
        energy_j=pl.col("run_energy_j") * ratios[:, 1],
        basis=pl.lit("predicted"),
    )
