"""The nightly tables that come from sweeps: `edp_estimates` and `sweep_regrets`."""

import numpy as np
import polars as pl

from coldaisle.core.errors import UsageError
from coldaisle.core.settings import Edp
from coldaisle.core.tables import EDP_ESTIMATES, SWEEP_REGRETS

from .advice import MAX_SHOWN_SPREAD, Adviser
from .predictors import PREDICTORS, TrainingApps, choose_predictor
from .surfaces import Surfaces


def estimates_from_sweeps(sweeps: pl.DataFrame, settings: Edp) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Build `edp_estimates` and `sweep_regrets` from the `sweeps` table."""
    if sweeps.is_empty():
        return EDP_ESTIMATES.empty(), SWEEP_REGRETS.empty()
    if settings.default_node_type and settings.default_node_type not in sweeps["node_type"]:
        raise UsageError(
            "coldaisle.toml: edp.default_node_type: no sweep was run on"
            f" {settings.default_node_type!r}. Name a node_type from the `sweeps` table, or"
            " remove the setting."
        )
    surfaces = Surfaces.of(sweeps)
    adviser = Adviser(
        surfaces, surfaces.default(settings.default_node_type), predictor_names=tuple(PREDICTORS)
    )
    return EDP_ESTIMATES.conform(estimates(adviser)), _regrets(adviser)


def estimates(adviser: Adviser) -> pl.DataFrame:
    """List each application's tried settings, its best setting, and any predicted fallbacks."""
    surfaces, rows = adviser.surfaces, []
    for app, found in enumerate(adviser.profiles()):
        runs, cost = surfaces.runs[app], found.logs.sum(axis=1)
        # A fallback must cost more than the best setting, so that it cannot rank above it. There
        # are no predicted fallbacks if the best setting was measured.
        certain_enough = found.spread < MAX_SHOWN_SPREAD
        fallback = (cost > cost[found.best]) & certain_enough & (not runs[found.best])
        kept = np.flatnonzero((runs > 0) | fallback | (np.arange(len(runs)) == found.best))
        time, energy = (pl.Series(np.exp(logs)).round_sig_figs(10) for logs in found.logs[kept].T)
        rows.append(
            surfaces.settings[kept].with_columns(
                app=pl.lit(surfaces.apps[app]),
                time_s=time,
                energy_j=energy,
                edp_js=time * energy,
                basis=pl.Series([surfaces.basis(app, at) for at in kept.tolist()]),
            )
        )
    return pl.concat(rows)


def _regrets(adviser: Adviser) -> pl.DataFrame:
    """List each predictor's regret on each training application, and mark the one in use."""
    known = TrainingApps.among(adviser.surfaces, adviser.default).known
    regrets = adviser.regrets(adviser.default)
    used = choose_predictor(regrets, known.families) or "default"
    rows = [
        (name, app, np.exp(regret), name == used)
        for name, app_regrets in regrets.items()
        for app, regret in zip(known.apps, app_regrets, strict=True)
    ]
    return pl.DataFrame(rows, SWEEP_REGRETS.schema, orient="row")
