"""Dagster assets and checks. Each reads tables, calls the library and writes tables."""

from . import inputs, placement, reporting, thermal, workload

ASSETS = (
    thermal.node_steps,
    thermal.daily_heat,
    thermal.nodes,
    thermal.node_standing,
    workload.daily_energy,
    workload.job_profiles,
    placement.edp_models,
    placement.placement_tables,
    placement.exports,
    reporting.findings,
    reporting.report,
)
CHECKS = (inputs.sources_are_readable, workload.ledger_balances, placement.placement_is_sound)
