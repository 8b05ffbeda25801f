"""The input of a replay: a span's jobs and air temperatures, with models from earlier days."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from operator import attrgetter
from typing import Self

import numpy as np
import polars as pl

from coldaisle.analysis.facility.cooling import CoolingModel
from coldaisle.analysis.thermal.peers import LIQUID_WORDS
from coldaisle.analysis.workload.power import Activity
from coldaisle.core.errors import UsageError
from coldaisle.core.hostlist import fold_hostlist
from coldaisle.core.settings import Settings
from coldaisle.core.tables import JOBS, SLURM_NODES

from ..fleet import Fleet
from ..model import PlacementModel, Setting
from .cluster import Cluster
from .policies import POLICIES
from .queue import Job, Start, schedule
from .run_options import JobRequestBuilder, JobShape
from .slurm_rules import SlurmRules

# The name of the policy that keeps the nodes and start times that the jobs really had.
RECORDED = "recorded"
# This matches a job's constraints if they name only coldaisle's features.
_ONLY_OUR_FEATURES = r"^([\[(&|]*coldaisle_[\w-]+[)\]]*)+$"


@dataclass(frozen=True)
class ClusterChanges:
    """Hypothetical changes to the cluster.

    A `fixed` node runs no hotter and draws no more power than the median node of its type.
    `removed` lists node types to take away. `inlet_rise_c` warms every inlet and the supply air.
    """

    fixed: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    inlet_rise_c: float = 0

    def __str__(self) -> str:
        parts = []
        if self.fixed:
            names = fold_hostlist(self.fixed)
            parts.append(f"{names} fixed" if len(names) < 30 else f"{len(self.fixed)} nodes fixed")
        if self.removed:
            parts.append(f"{', '.join(self.removed)} removed")
        if self.inlet_rise_c:
            parts.append(f"inlet {self.inlet_rise_c:+g} °C")
        return "; ".join(parts)


@dataclass(frozen=True)
class Scenario:
    """Everything that is needed to replay one span of time.

    `jobs` is sorted by priority. `slurm` says which jobs the installed files steer.

    `recorded` has the stays that really happened. A stay is one job's time on one node. Its columns
    are `job` (a row number in `jobs`), `host`, `start` and `end` in seconds, the `cores`, `load`
    and `gpu_w` that the job adds to the node, and whether its setting's effect is `predicted`.

    `inlet_c` and `cpu_c` are measured, as matrices of steps by nodes. Gaps in `inlet_c` are filled
    with the node's mean. `cooling` says what warmer air does to the energy.
    """

    model: PlacementModel
    slurm: SlurmRules
    activity: Activity
    jobs: pl.DataFrame
    recorded: pl.DataFrame
    inlet_c: np.ndarray
    cpu_c: np.ndarray
    changes: ClusterChanges = ClusterChanges()
    cooling: CoolingModel = CoolingModel()  # noqa: RUF009 (it is frozen)

    @classmethod
    def of(
        cls,
        model: PlacementModel,
        activity: Activity,
        loads: pl.DataFrame,
        steps: pl.LazyFrame,
        settings: Settings,
        *,
        hold: bool = False,
        slurm_nodes: pl.DataFrame | None = None,
    ) -> Self:
        """Build a scenario from a placement model and the recorded activity of a span.

        `activity` must have the same nodes as the model, in the same order. With `hold`, no job may
        start earlier than it really did.
        """
        timeline, fleet = activity.timeline, model.fleet
        jobs = _replay_jobs(activity, loads, model, hold)
        recorded = activity.stays.select(*JOBS.key, "host", "start", "end", "cores").join(
            jobs.select(*JOBS.key, "job", "load", "gpu_w"), JOBS.key, maintain_order="left"
        )
        sizes = fleet.cores[recorded["host"].to_numpy()]
        inlet, cpu = timeline.readings(steps, "inlet_c", "cpu_c")
        mean_inlet = pl.DataFrame(inlet).fill_nan(None).mean().to_numpy().astype(float)
        slurm_nodes = SLURM_NODES.empty() if slurm_nodes is None else slurm_nodes
        return cls(
            model,
            SlurmRules.of(timeline.nodes, slurm_nodes, settings.steering),
            activity,
            jobs,
            recorded.drop(JOBS.key).with_columns(
                pl.col("load") * pl.col("cores") / sizes, predicted=False
            ),
            np.where(np.isnan(inlet), mean_inlet, inlet),
            cpu,
        )

    def with_changes(self, changes: ClusterChanges) -> "Scenario":
        """Return a copy of the scenario with nodes fixed, node types removed or inlets warmed."""
        fleet = self.model.fleet
        for kind, names, known in (
            ("node", changes.fixed, fleet.index),
            ("node type", changes.removed, fleet.type_masks),
        ):
            if unknown := [name for name in names if name not in known]:
                raise UsageError(
                    f"The replay has no {kind} {unknown[0]!r}."
                    f" Choose from {fold_hostlist(known)[:300]}."
                )
        arrays = {field.name: getattr(fleet, field.name).copy() for field in fields(Fleet)}
        for mask in fleet.type_masks.values():
            fixed = mask & np.isin(fleet.node, changes.fixed)
            for name in ("cpu_c", "exhaust_c", "work_w", "power_factor", "score_c"):
                typical = np.median(arrays[name][mask], axis=0)
                arrays[name][fixed] = np.minimum(arrays[name][fixed], typical)
        # A node nears its limit with its fans at full speed. An air-cooled CPU then warms by at
        # least 1 °C for each °C at the inlet, even if its fans have hidden smaller changes so far.
        liquid = self.activity.nodes["cooling"].str.contains(LIQUID_WORDS).fill_null(False)
        rise = changes.inlet_rise_c * np.fmax(fleet.per_inlet, 1.0 - liquid.to_numpy())
        arrays["cpu_c"] += rise[:, None]
        # A removed node draws no power and has no temperature.
        for name, value in (("idle_w", 0), ("gpu_idle_w", 0), ("cpu_c", np.nan)):
            arrays[name][np.isin(fleet.node_type, changes.removed)] = value
        return replace(self, model=replace(self.model, fleet=Fleet(**arrays)), changes=changes)

    @cached_property
    def queued_jobs(self) -> list[Job]:
        """Return the jobs in the scheduler's form. Jobs of the same shape share one request."""
        rows = self.jobs.select(JobShape._fields).iter_rows()
        # The fourth field, `node_types`, becomes a tuple so that a shape can be a dictionary key.
        shapes = [JobShape._make((*row[:3], tuple(row[3]), *row[4:])) for row in rows]
        build_request = JobRequestBuilder(self.model, self.changes.removed)
        requests = {shape: build_request(shape) for shape in dict.fromkeys(shapes)}
        release_s, *facts = self.jobs["release_s", "run_s", "load", "speed"]
        return list(map(Job, release_s, [requests[shape] for shape in shapes], *facts))

    def starts(self, policy: str, seed: int = 0, tie_break: int = 0) -> list[Start | None]:
        """Schedule the jobs under a policy. Return each job's start, or None if it cannot run."""
        if (key := (policy, seed, tie_break)) not in self._schedules:
            widest = np.inf if POLICIES[policy].ignores_limits else self.slurm.max_width
            cluster = Cluster(self.model, seed, replace(self.slurm, max_width=widest), tie_break)
            self._schedules[key] = schedule(self.queued_jobs, cluster, POLICIES[policy])
        return self._schedules[key]

    @cached_property
    def _schedules(self) -> dict[tuple[str, int, int], list[Start | None]]:
        """The schedules that were already worked out, since several studies share a baseline."""
        return {}

    def plan(self, policy: str, seed: int = 0) -> pl.DataFrame:
        """Return a policy's schedule with job IDs, node names and times in minutes.

        The simulator can judge a schedule in this form, independently of the fitted models. `run`
        is the job's recorded run time, before any change of setting.
        """
        rows = []
        starts = self.starts(policy, seed)
        for start, job_id, run_s in zip(starts, *self.jobs["job_id", "run_s"], strict=True):
            if start:
                nodes = self.model.fleet.node[start.hosts].tolist()
                setting = start.option.setting or Setting("")
                rows.append(
                    (
                        job_id,
                        nodes,
                        setting.threads,
                        setting.freq_mhz,
                        start.time_s / 60,
                        run_s / 60,
                    )
                )
        names = ["job_id", "nodes", "threads", "freq_mhz", "start", "run"]
        dtypes = {"threads": pl.Int64, "freq_mhz": pl.Float64}
        return pl.DataFrame(rows, names, schema_overrides=dtypes, orient="row")

    def stays(self, policy: str, seed: int = 0, tie_break: int = 0) -> pl.DataFrame:
        """Return the stays under a policy, with the same columns as `recorded`."""
        if policy == RECORDED:
            return self.recorded
        return self.stays_from(self.starts(policy, seed, tie_break))

    def stays_from(self, starts: Sequence[Start | None]) -> pl.DataFrame:
        """Return the stays that follow from each job's start."""
        floats = dict.fromkeys(["slowdown", "cores", "busy_cores"], pl.Float64())
        of_option = floats | {"predicted": pl.Boolean()}
        option_values = attrgetter(*of_option)
        started = [(job, start) for job, start in enumerate(starts) if start]
        rows = [(job, start.time_s, *option_values(start.option)) for job, start in started]
        schema = {"job": pl.Int64(), "start": pl.Float64(), **of_option}
        jobs = pl.DataFrame(rows, schema, orient="row").join(
            self.jobs["job", "run_s", "load", "gpu_w"], "job", maintain_order="left"
        )
        widths = np.array([len(start.hosts) for _, start in started], int)
        hosts = pl.Series([host for _, start in started for host in start.hosts], dtype=pl.Int64)
        stays = jobs[np.repeat(np.arange(len(jobs)), widths)].with_columns(host=hosts)
        sizes = self.model.fleet.cores[stays["host"].to_numpy()]
        return stays.with_columns(
            end=pl.col("start") + pl.col("run_s") * pl.col("slowdown"),
            load=pl.col("load") * pl.col("busy_cores") / sizes,
        ).select(self.recorded.columns)


def _has_own_constraints() -> pl.Expr:
    """Return whether a job's owner asked for node features.

    Slurm's accounting records the preference of a steered job as its constraints. Constraints that
    name only coldaisle's features are therefore the owner's only if the job's advice says so.
    """
    constraints = pl.col("constraints").fill_null("")
    advised_own = pl.col("advice").str.starts_with("own:").fill_null(False)
    return (constraints != "") & (advised_own | ~constraints.str.contains(_ONLY_OUR_FEATURES))


def _replay_jobs(
    activity: Activity, loads: pl.DataFrame, model: PlacementModel, hold: bool
) -> pl.DataFrame:
    """Return one row for each job of the span, in order of priority.

    A job that was already running when the span began is placed again, for its remaining time.
    `load` is the job's `measured` load or, if there were no readings, its `expected` load.
    """
    seconds, stays = activity.timeline.seconds, activity.stays
    began, run_s = seconds(pl.col("start_time")), pl.col("end") - pl.col("start")
    submitted = pl.min_horizontal(seconds(pl.col("submit_time")), began)
    types = activity.nodes["node_type"].fill_null("")[stays["host"]]
    jobs = (
        stays.with_columns(node_types=types, speed=model.fleet.speed[stays["host"]])
        .group_by(JOBS.key)
        .agg(
            pl.exclude("node_types", "cores").first(),
            pl.col("node_types").unique().sort(),
            pl.min("cores"),
            hosts=pl.len(),
        )
        .join(loads, JOBS.key, "left", validate="1:1")
        .with_columns(
            pl.col("user_name", "app", "partition").fill_null(""),
            pl.col("gpu_w").fill_null(0),
            pl.col("gpus").fill_null(0).cast(pl.Int64),
            constrained=_has_own_constraints(),
            memory_mb=(pl.col("mem_request_bytes") / pl.col("width") // 2**20)
            .fill_null(0)
            .cast(pl.Int64),
            width="hosts",
            # A job without a time limit gets about three years, so that the scheduler does not
            # count on it ending before a reservation.
            limit_s=(pl.col("time_limit_s") + began.clip(None, 0)).clip(1).fill_null(1e8),
            run_s=run_s,
            speed=pl.min("speed"),
            submit_s=pl.when(began >= 0).then(submitted),
            release_s=(began if hold else submitted).clip(0),
        )
        .sort("release_s", began >= 0, submitted, began, *JOBS.key)
    )
    expected = [model.expected_load(*owner).load for owner in jobs["user_name", "app"].iter_rows()]
    return jobs.with_columns(
        job=pl.int_range(pl.len()), expected=pl.Series(expected, dtype=pl.Float64)
    ).with_columns(measured="load", load=pl.coalesce("load", "expected"))
