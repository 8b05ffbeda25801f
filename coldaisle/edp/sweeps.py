"""From sweeps to `edp_estimates`: what was measured, and what is worth predicting beside it."""

import numpy as np
import polars as pl

from coldaisle.errors import UsageError
from coldaisle.settings import Edp
from coldaisle.tables import EDP_ESTIMATES, SWEEP_REGRETS

from .advice import Adviser, basis
from .predictors import PREDICTORS, Teachers, winner
from .surfaces import SETTING, Surfaces

# A prediction that may be off by more than this, as a logarithm, is not kept as a fallback.
_VAGUE = 0.7


def from_sweeps(sweeps: pl.DataFrame, settings: Edp) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`edp_estimates` and `sweep_regrets`."""
    if sweeps.is_empty():
        return EDP_ESTIMATES.empty(), SWEEP_REGRETS.empty()
    if settings.default_node_type and settings.default_node_type not in sweeps["node_type"]:
        raise UsageError(
            "coldaisle.toml: edp.default_node_type: no sweep was run on"
            f" {settings.default_node_type!r}. Name a node_type of `sweeps`, or remove the setting."
        )
    surfaces = Surfaces.of(sweeps)
    adviser = Adviser(
        surfaces, surfaces.default(settings.default_node_type), names=tuple(PREDICTORS)
    )
    estimated = (
        sweeps.filter(energy_method="estimate").select("app", *SETTING, guessed=True).unique()
    )
    estimates = _estimates(adviser).join(estimated, ["app", *SETTING], "left", nulls_equal=True)
    honest = pl.when("guessed", basis="measured").then(pl.lit("predicted")).otherwise("basis")
    return EDP_ESTIMATES.conform(estimates.with_columns(basis=honest)), _regrets(adviser)


def _estimates(adviser: Adviser) -> pl.DataFrame:
    surfaces, rows = adviser.surfaces, []
    for app, runs, found in zip(surfaces.apps, surfaces.runs, adviser.profiles(), strict=True):
        cost = found.logs.sum(axis=1)
        # No prediction may outrank the choice, and none is offered beside a measured choice.
        fallback = (cost > cost[found.best]) & (found.spread < _VAGUE) & (not runs[found.best])
        kept = np.flatnonzero((runs > 0) | fallback | (np.arange(len(runs)) == found.best))
        time, energy = (pl.Series(np.exp(logs)).round_sig_figs(10) for logs in found.logs[kept].T)
        rows.append(
            surfaces.settings[kept].with_columns(
                app=pl.lit(app),
                time_s=time,
                energy_j=energy,
                edp_js=time * energy,
                basis=pl.Series([basis(runs, at) for at in kept.tolist()]),
            )
        )
    return pl.concat(rows)


def _regrets(adviser: Adviser) -> pl.DataFrame:
    known = Teachers.among(adviser.surfaces, adviser.default).known
    regrets = adviser.regrets(adviser.default)
    used = winner(regrets, known.families) or "default"
    rows = [
        (name, app, np.exp(regret), name == used)
        for name, of_apps in regrets.items()
        for app, regret in zip(known.apps, of_apps, strict=True)
    ]
    return pl.DataFrame(rows, SWEEP_REGRETS.schema, orient="row")
