"""The tasks that write the findings about the data, and the report."""

import polars as pl

from coldaisle.analysis.quality import findings as checks, jobs as job_checks, sensors
from coldaisle.analysis.quality.clocks import clock_findings
from coldaisle.analysis.quality.meters import meter_findings
from coldaisle.core.local_times import with_local_times
from coldaisle.core.settings import Settings
from coldaisle.core.tables import (
    BAD_READINGS,
    CLOCK_OFFSETS,
    FACILITY_DAYS,
    FACILITY_METERS,
    FINDINGS,
    INVENTORY,
    JOBS,
    NODE_DAYS,
    NODE_PEERS,
    NODE_THERMAL,
    NODES,
    NOTES,
    ODD_JOBS,
    RACK_DAYS,
    REJECTS,
    ROOM_READINGS,
    TABLES,
    TELEMETRY,
)
from coldaisle.ingest.disagreements import disagreement_findings
from coldaisle.ingest.problems import future_findings, input_problems
from coldaisle.ingest.uses import Uses
from coldaisle.lake.code_version import code_version
from coldaisle.lake.fingerprint import fingerprint
from coldaisle.reports.publish import TABLES_SHOWN, publish_nightly

from .inputs import slurm_conf
from .run import PARSE_SETTINGS, Work
from .task import Task

_CHECKED = [
    BAD_READINGS,
    FACILITY_METERS,
    REJECTS,
    NODES,
    NOTES,
    CLOCK_OFFSETS,
    ODD_JOBS,
    RACK_DAYS,
    ROOM_READINGS,
    NODE_DAYS,
    NODE_PEERS,
    NODE_THERMAL,
    *(TABLES[n] for n in checks.REQUIRED_INPUTS),
]


def _update_findings(work: Work) -> int:
    """Write `findings`: what an operator should know about the data before trusting a result."""
    run, lake = work.run, work.lake
    noted = input_problems(lake, work.settings) + slurm_conf(work)[1]
    uses = Uses.of_lake(lake, work.settings)
    noted += disagreement_findings(lake, uses) + future_findings(uses)
    limited_types = sorted(work.settings.limits.node_types)
    # Only whether there are samples counts here, so that their expiry changes nothing.
    has_rows = {name: lake.count(TABLES[name]) > 0 for name in checks.REQUIRED_INPUTS}
    versions = [lake.version(table) for table in _CHECKED if table is not TELEMETRY]
    stamp = fingerprint(_CODE, noted, limited_types, has_rows, versions, work.settings.timezone)
    if lake.fingerprint(FINDINGS) == stamp and not run.redo():
        return 0
    days = lake.scan(NODE_DAYS).select(sensors.DAY_COLUMNS).collect()
    nodes, jobs = lake.read(NODES), lake.read(ODD_JOBS)
    rows = [
        pl.DataFrame([problem.model_dump() for problem in noted], FINDINGS.schema),
        checks.missing_inputs(has_rows),
        checks.nodes_without_comparison(lake.read(NODE_THERMAL)),
        checks.misfiled_nodes(lake.read(NODE_PEERS)),
        checks.name_pattern(nodes),
        checks.odd_pdus(lake.read(RACK_DAYS, lake.days(RACK_DAYS)[-2:][:1]), nodes),
        checks.unknown_noted_nodes(lake.read(NOTES), nodes),
        checks.unknown_limited_types(limited_types, nodes),
        sensors.stuck_sensors(days),
        sensors.slow_fans(days),
        sensors.parts_over_nodes(days),
        sensors.missing_throttle_counters(lake.read(NODE_DAYS, lake.days(NODE_DAYS)[-2:])),
        sensors.gaps(days, nodes),
        job_checks.cpu_overuse(jobs),
        job_checks.jobs_without_end(jobs),
        job_checks.runaway_jobs(jobs),
        clock_findings(lake.read(CLOCK_OFFSETS)),
        meter_findings(lake.read(FACILITY_METERS), lake.read(FACILITY_DAYS)),
        checks.rejected_rows(lake.read(REJECTS)),
        checks.impossible_readings(lake.scan(BAD_READINGS)),
        checks.unmatched_nodes(lake.read(INVENTORY), days, lake.nodes(JOBS)),
    ]
    found = pl.concat(rows).unique(FINDINGS.key, keep="first", maintain_order=True)
    lake.write(FINDINGS, with_local_times(found, work.settings.timezone, "message"), stamp)
    return 1


_CODE = code_version(_update_findings)
findings = Task(
    "findings",
    _update_findings,
    writes=[FINDINGS],
    reads=_CHECKED,
    after=["expiry"],
    sections=[*PARSE_SETTINGS, "steering", "limits.node_types"],
    code=_CODE,
)


def _publish(work: Work) -> int:
    """Write reports/index.html and the files beside it. They open from disk, with no network."""
    paths = work.run.paths
    publish_nightly(paths, work.lake, again=work.run.redo())
    work.done.append(f"{paths.report} is current")
    work.facts["path"] = str(paths.report)
    return 1


report = Task(
    "report",
    _publish,
    code_version(publish_nightly),
    reads=TABLES_SHOWN,
    sections=list(Settings.model_fields),
)
