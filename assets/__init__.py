"""Dagster assets and checks. Each reads tables, calls the library and writes tables."""

from . import (
    daily,
    exporting,
    inputs,
    placement,
    prediction,
    replay,
    reporting,
    steps,
    thermal,
    workload,
)

# Each comes after those that it reads.
ASSETS = (
    steps.node_steps,
    daily.nodes,
    daily.notes,
    daily.daily_heat,
    workload.daily_energy,
    workload.profiles,
    thermal.heat,
    prediction.sweep_models,
    prediction.history_models,
    replay.load_models,
    replay.replay,
    prediction.scores,
    placement.placement_tables,
    placement.steered_jobs,
    exporting.exports,
    reporting.findings,
    reporting.report,
)
CHECKS = (inputs.sources_are_readable, workload.ledger_balances, placement.placement_is_sound)
