"""Tests of the replay's scheduler, policies and energy model on small made-up clusters."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, strategies as st

from coldaisle.analysis.workload.power import Activity
from coldaisle.analysis.workload.timeline import Timeline
from coldaisle.core.settings import Settings, Whatif
from coldaisle.core.tables import JOBS, NODE_STEPS
from coldaisle.placement.model import Setting
from coldaisle.placement.replay.cluster import Cluster
from coldaisle.placement.replay.outcome import RoomState, compute_metrics, expected_hot_hours
from coldaisle.placement.replay.policies import POLICIES
from coldaisle.placement.replay.power_off import replay_power_off
from coldaisle.placement.replay.queue import Job, schedule
from coldaisle.placement.replay.run_options import JobRequestBuilder, JobShape
from coldaisle.placement.replay.scenario import ClusterChanges, Scenario
from tests.clusters import make_placement_model

SWEEP = [
    Setting("b", 2, 2000, None, None, 15, 1800, 27_000, "measured"),
    Setting("b", 4, 3000, None, None, 10, 3000, 30_000, "measured"),
    Setting("a", 4, 3000, None, None, 20, 4000, 80_000, "measured"),
]
MODEL = make_placement_model(
    [95, 60, 84, 76, 70, 88],
    {"md": SWEEP},
    {"all": list(range(6)), "few": [1, 2, 3, 4]},
    node_type=list("aaabbb"),
    gpus=[0, 0, 0, 2, 2, 2],
)
START = datetime(2025, 1, 1, tzinfo=UTC)


def shape(
    width=1, cores=8, limit_s=100, user="hot", app="", partition="all", node_type="a", gpus=0, mb=0
):
    return JobShape(user, app, partition, (node_type,), False, width, cores, gpus, mb, limit_s)


def run(rows, policy="first_fit", seed=0, model=MODEL):
    """Schedule rows of (release time, shape, run time). Return the jobs and their starts."""
    requests = {job_shape: JobRequestBuilder(model)(job_shape) for _, job_shape, _ in rows}
    jobs = [Job(release, requests[job_shape], run_s, 0.9) for release, job_shape, run_s in rows]
    return jobs, schedule(jobs, Cluster(model, seed), POLICIES[policy])


@pytest.mark.parametrize("policy", ["coldaisle", "cresco6"])
def test_policies_use_each_node_s_own_limit(policy):
    model = make_placement_model([70, 85], partitions={"all": [0, 1]}, cpu_limit_c=[39, 100])
    assert list(run([(0, shape(), 10)], policy, model=model)[1][0].hosts) == [1]


def test_hot_hours_count_against_each_node_s_own_limit():
    limits = np.array([60, 80, 100])
    hours = expected_hot_hours(np.full((2, 3), 80), np.ones(3), limits, 3600, np.zeros(2, int))
    assert hours.mean(axis=0).sum(axis=1) == pytest.approx([2, 1, 0])


shapes = st.builds(
    shape,
    width=st.integers(1, 4),
    cores=st.sampled_from([1, 4, 8]),
    limit_s=st.sampled_from([5, 50, 1e8]),
    user=st.sampled_from(["hot", "mild", "new"]),
    app=st.sampled_from(["", "md"]),
    partition=st.sampled_from(["all", "few"]),
    node_type=st.sampled_from("ab"),
    gpus=st.integers(0, 2),
    mb=st.sampled_from([0, 9000]),
)
workloads = st.lists(
    st.tuples(st.integers(0, 60), shapes, st.integers(1, 60)), min_size=10, max_size=40
).map(lambda rows: sorted(rows, key=lambda row: row[0]))


@pytest.mark.parametrize("policy", POLICIES)
@given(workloads)
def test_no_node_is_over_allocated_and_no_job_is_early_or_lost(policy, rows):
    jobs, starts = run(rows, policy)
    assert [start is None for start in starts] == [not job.request.options for job in jobs]
    placed = [(job, *start) for job, start in zip(jobs, starts, strict=True) if start]
    fleet = MODEL.fleet
    for job, now, _, hosts in placed:
        assert now >= job.release_s
        assert len(set(hosts)) == job.request.width
        assert set(hosts) <= set(MODEL.partitions[job.request.partition])
        held = np.zeros((len(fleet), 3))
        for other, start, option, where in placed:
            if start <= now < start + other.run_s * option.slowdown:
                held[where] += option.cores, option.gpus, option.memory_mb / 1024
        assert ([fleet.cores, fleet.gpus, fleet.memory_gb] >= held.T).all()


@given(workloads, st.sampled_from(list(POLICIES)))
def test_the_same_seed_gives_the_same_schedule(rows, policy):
    first, second = ([s and (s.time_s, s.hosts) for s in run(rows, policy, 3)[1]] for _ in "12")
    assert first == second


def test_a_different_seed_gives_a_different_schedule():
    rows = [(n, shape(), 1) for n in range(20)]
    assert len({str([s.hosts for s in run(rows, "random", seed)[1]]) for seed in (1, 2)}) == 2


@pytest.mark.parametrize(("limit_s", "start"), [(90, 2), (200, 150)])
def test_a_job_backfills_only_if_its_limit_ends_before_the_reservation(limit_s, start):
    rows = [(0, shape(2), 100), (1, shape(3), 50), (2, shape(limit_s=limit_s), 10)]
    assert [s.time_s for s in run(rows)[1]] == [0, 100, start]


def test_a_wide_job_is_not_starved_through_another_partition():
    small = [(n, shape(partition="few", limit_s=25), 20) for n in range(2, 400, 10)]
    starts = run([(0, shape(partition="few", limit_s=25), 20), (1, shape(3), 5), *small])[1]
    assert starts[1].time_s <= 25


@pytest.mark.parametrize(
    ("policy", "user", "host"),
    [
        ("first_fit", "hot", 0),
        ("coolest_first", "hot", 1),
        ("least_allocated", "hot", 3),
        ("cresco6", "hot", 1),
        ("cresco6", "mild", 0),
        ("coldaisle", "hot", 1),
        ("coldaisle", "mild", 3),
    ],
)
def test_each_policy_chooses_the_node_that_its_rule_prefers(policy, user, host):
    model = make_placement_model([99, 50, 70, 99], partitions={"all": [0, 1, 2, 3]})
    cluster = Cluster(model, 0)
    for busy, cores in enumerate([4, 2, 2, 1]):
        cluster.allocate(JobRequestBuilder(model)(shape(cores=cores)).options[0], [busy], 1, 1)
    job = Job(0, JobRequestBuilder(model)(shape(cores=4, user=user)), 1, 1)
    assert schedule([job], cluster, POLICIES[policy])[0].hosts == [host]


def test_only_the_tuning_policy_changes_a_job_and_it_uses_the_sweep_ratios():
    rows = [(0, shape(cores=4, app="md"), 100)]
    option = run(rows, "coldaisle")[1][0].option
    assert (option.setting, option.cores, option.slowdown) == (SWEEP[0], 2, 15 / 20)
    assert run(rows, "coldaisle_untuned")[1][0].option.cores == 4
    constrained = JobRequestBuilder(MODEL)(rows[0][1]._replace(constrained=True))
    options = constrained.options + constrained.tuned_options
    assert [option.pool.nonzero()[0].tolist() for option in options] == [[0, 1, 2]] * 2


def make_scenario(rows, **job_columns):
    """Build a two-hour scenario from rows of (start, shape, run time), with times in minutes."""
    fleet = MODEL.fleet
    jobs = JOBS.conform(
        pl.DataFrame(
            {
                "job_id": str(n),
                "attempt": 1,
                "user_name": job_shape.user_name,
                "app": job_shape.app,
                "partition": "all",
                "cpus": job_shape.cores,
                "nodes": [f"n{n % 6}"],
                "start_time": START + timedelta(minutes=release),
                "end_time": START + timedelta(minutes=release + run_min, seconds=7),
            }
            for n, (release, job_shape, run_min) in enumerate(rows)
        )
    ).with_columns(cpu_use=1.0, **job_columns)
    nodes = pl.DataFrame(
        {name: getattr(fleet, name) for name in ("node", "node_type", "cores", "gpus")}
        | {"cooling": "air"}
    )
    timeline = Timeline.over(START, START + timedelta(hours=2), 300, nodes["node"])
    steps = NODE_STEPS.empty().lazy()
    loads = jobs.select(*JOBS.key, load=0.8, gpu_w=10.0)
    activity = Activity.of(timeline, nodes, steps, jobs)
    return Scenario.of(MODEL, activity, loads, steps, Settings(format_version=1))


@given(workloads, st.sampled_from(["recorded", *POLICIES]))
def test_energy_is_conserved(rows, policy):
    case = make_scenario(rows)
    room = RoomState.simulate(case, case.stays(policy))
    work_j = (room.power_w - MODEL.fleet.idle_w).sum() * room.timeline.step_s
    assert room.stays["work_j"].sum() == pytest.approx(work_j)
    assert compute_metrics(case, room)["energy_kwh"][0] == pytest.approx(
        6 * 0.1 * 2 + work_j / 3.6e6
    )


def test_a_single_job_has_the_energy_and_heat_of_its_node():
    case = make_scenario([(0, shape(), 120)])
    found = compute_metrics(case, RoomState.simulate(case, case.recorded))
    watts = 100 + 200 * 0.8**0.8 + 10
    assert found["edp_js"][0] == pytest.approx(watts * 7200**2)
    assert found["peak_c"][0] == pytest.approx(40 + 55 * 0.8)
    assert found["hot_node_hours"][0] == pytest.approx(2, abs=0.1)
    assert found["cooling_kwh"][0] == pytest.approx(0.35 * found["energy_kwh"][0])


def test_no_node_gets_cooler_in_warmer_air():
    case = make_scenario([(0, shape(), 120)])
    fleet = replace(MODEL.fleet, per_inlet=np.linspace(-0.5, 2, 6), inlet_c=np.full(6, 20.0))
    case = replace(case, model=replace(MODEL, fleet=fleet))
    warmer = case.with_changes(ClusterChanges(inlet_rise_c=2)).model.fleet
    assert (warmer.cpu_c - fleet.cpu_c)[:, 0] == pytest.approx([2, 2, 2, 2, 3, 4])


@pytest.mark.parametrize(("active_share", "boots"), [(0, 1), (0.5, 0)])
def test_an_idle_node_goes_off_and_a_job_waits_only_if_no_node_is_on(active_share, boots):
    """In two hours, one job runs for 15 minutes from the start of the second hour."""
    case = make_scenario([(60, shape(), 15)])
    settings = Whatif(active_share=active_share, off_after_s=1800, boot_s=360, off_w=10)
    row = replay_power_off(case, settings).row(0, named=True)
    assert (row["boots"], row["delayed_jobs"], row["extra_wait_s"]) == (boots, boots, 360 * boots)
    assert len(row["always_on"]) == (4 if active_share else 0)
    # The node that boots is on for 6 + 15 + 30 minutes. Its boot draws more than 100 W.
    off_h = 1.5 * len(row["switchable"]) - boots * 51 / 60
    assert row["saved_kwh"] == pytest.approx((90 * off_h - boots * 200 * 0.1) / 1000, rel=1e-3)


@pytest.mark.parametrize(
    ("constraints", "advice", "constrained"),
    [
        ("[coldaisle_grade7|coldaisle_grade7up|coldaisle_any]", "steered:cpu:grade7", False),
        ("coldaisle_type_x-1&[coldaisle_grade7|coldaisle_any]", None, False),
        ("coldaisle_cool&coldaisle_type_a", "steered:cpu:cool&type_a", False),
        ("coldaisle_cool", "own:cpu:grade7", True),
        ("gold&coldaisle_cool", None, True),
        ("gold", "steered:cpu:grade7", True),
        (None, None, False),
    ],
)
def test_our_preference_is_not_taken_for_the_user_s_constraint(constraints, advice, constrained):
    columns = {"constraints": pl.lit(constraints, pl.String), "advice": pl.lit(advice, pl.String)}
    case = make_scenario([(0, shape(), 10)], **columns)
    assert case.queued_jobs[0].request.constrained == constrained


def test_a_gpu_job_runs_at_the_pace_of_its_slowest_node():
    model = make_placement_model(
        [60] * 4, partitions={"all": [0, 1, 2, 3]}, gpus=2, speed=[1, 0.8, 1, 0.8]
    )
    rows = [(0, shape(width=2, gpus=2), 100)] * 2
    paces = {
        policy: sorted(start.option.slowdown for start in run(rows, policy, model=model)[1])
        for policy in ("first_fit", "coldaisle")
    }
    assert paces == {"first_fit": [1.25, 1.25], "coldaisle": [1, 1.25]}
