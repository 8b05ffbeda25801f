"""The work of the nightly job, and the Dagster assets that show it.

A task reads tables, calls the library and writes tables. `incremental` makes it skip its work when
nothing that it depends on has changed. `STEPS` lists the tasks in order, and `graph` checks that
order against what they declare, and turns the steps into assets.
"""

from coldaisle.analysis import stages as analysis
from coldaisle.analysis.attention.stage import morning_list
from coldaisle.analysis.clocks.stages import gpu_clocks
from coldaisle.analysis.edp.from_jobs import job_estimates
from coldaisle.analysis.effects.changes import list_changes
from coldaisle.analysis.health.stages import health
from coldaisle.analysis.savings import stages as savings
from coldaisle.analysis.thermal import stages as thermal
from coldaisle.placement import stages as placement
from coldaisle.placement.replay.from_lake import replay

from . import checks, daily, exporting, forecasts, inputs, jobs, racks, reporting, steps, upkeep
from .incremental import stage_task
from .task import Step

STEPS = (
    Step("repair", [upkeep.repair], shown=["repair"]),
    Step(
        "inputs",
        [
            inputs.parts,
            inputs.merging,
            steps.node_steps,
            jobs.daily_clocks,
            stage_task(jobs.clocks),
            jobs.jobs,
            inputs.nodes,
        ],
        shown=["parts", "telemetry", "node_steps", "jobs", "nodes"],
        checks=[checks.SOURCES],
    ),
    Step("expiry", [upkeep.expiry], shown=["expiry"]),
    Step(
        "energy",
        [daily.daily_energy, stage_task(analysis.profiles)],
        shown=["energy_ledger", "job_energy", "job_profiles"],
        checks=[checks.LEDGER],
    ),
    Step(
        "thermal",
        [
            inputs.notes,
            stage_task(analysis.node_limits),
            daily.peers,
            daily.daily_heat,
            stage_task(thermal.list_components),
            daily.daily_health,
            racks.daily_racks,
            *map(stage_task, (health, list_changes, thermal.zones, thermal.heat, thermal.loops)),
            stage_task(morning_list),
        ],
        shown=["thermal_bands", "node_thermal", "hotspots", "attention"],
    ),
    Step(
        "advice",
        [
            *map(stage_task, (savings.facility, analysis.daily_totals, analysis.owner_profiles)),
            racks.effects,
            *map(stage_task, (analysis.sweep_models, job_estimates, gpu_clocks)),
            forecasts.history_models,
            *map(stage_task, (analysis.load_models, placement.placement_tables)),
            stage_task(placement.ladder_tables),
            inputs.slurm_nodes,
            *map(stage_task, (replay, analysis.scores)),
        ],
        shown=["user_profiles", "placement", "node_placement", "model_scores"],
        checks=[checks.RANKS],
    ),
    Step("exports", [exporting.exports], shown=["exports"]),
    Step(
        "reports",
        [
            *map(stage_task, (placement.steered_jobs, savings.waste, savings.notes_on_waste)),
            stage_task(savings.savings),
            reporting.findings,
            reporting.report,
        ],
        shown=["savings", "findings", "report"],
    ),
)
