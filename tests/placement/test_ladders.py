"""Tests of the ladders, and of the replay's policy `installed`, which follows them."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, strategies as st

from coldaisle import place
from coldaisle.core.settings import Steering
from coldaisle.core.tables import SLURM_NODES
from coldaisle.placement.ladders import LAST_RUNG, NO_GRADE, TOP_GRADE, Ladders, longest_ladder
from coldaisle.placement.model import Setting
from coldaisle.placement.replay.cluster import Cluster
from coldaisle.placement.replay.policies import POLICIES
from coldaisle.placement.replay.queue import Job, schedule
from coldaisle.placement.replay.run_options import JobRequestBuilder, JobShape
from coldaisle.placement.replay.slurm_rules import SlurmRules
from tests.clusters import make_placement_model, write_model_site
from tests.support import rows_of

# At full load, only n1, n3 and n5 keep 6 °C below the limit. Node n0 would too, but it is silent.
MODEL = make_placement_model([50, 60, 91, 73, 79, 73], silent=[1, 0, 0, 0, 0, 0])


def landings(user, count, width=1, model=MODEL, app="", constrained=False, **settings):
    """Start whole-node jobs one after another under `installed`, and return each job's hosts."""
    slurm_nodes = rows_of(SLURM_NODES, node=list(model.fleet.node), **settings.pop("slurm", {}))
    rules = SlurmRules.of(pl.Series(model.fleet.node), slurm_nodes, Steering(**settings))
    shape = JobShape(user, app, "", ("a",), constrained, width, 8, 0, 0, 100)
    jobs = [Job(0, JobRequestBuilder(model)(shape), 100, 1)] * count
    starts = schedule(jobs, Cluster(model, 0, rules), POLICIES["installed"])
    assert {start.time_s for start in starts} == {0}, "a ladder never delays a job"
    return [host for start in starts for host in sorted(start.hosts)]


def test_a_heavy_job_takes_the_tightest_safe_node_then_cooler_then_warmer_then_silent_ones():
    assert landings("hot", 6) == [3, 5, 1, 4, 2, 0]


def test_a_light_job_takes_the_hottest_node_first():
    assert landings("mild", 6) == [2, 4, 3, 5, 1, 0]


@pytest.mark.parametrize(
    ("width", "hosts"), [(2, [1, 3]), (3, [1, 3, 5]), (4, [0, 1, 2, 3]), (6, [0, 1, 2, 3, 4, 5])]
)
def test_a_wider_job_gets_a_shorter_ladder_and_takes_a_rung_that_holds_all_of_it(width, hosts):
    assert landings("hot", 1, width) == hosts


@given(st.lists(st.integers(41, 110), min_size=1, max_size=30), st.data())
def test_some_rung_is_the_first_for_enough_nodes_however_the_grades_change(full_c, data):
    size, ladders = len(full_c), make_placement_model(full_c).ladders
    width = data.draw(st.integers(1, size))
    later = np.array(data.draw(st.lists(st.integers(0, TOP_GRADE), min_size=size, max_size=size)))
    for first_grade in set(ladders.first_grades):
        rungs = ladders.rungs(first_grade, longest_ladder(size, width))
        first_rungs = np.argmax([rung.holds(later) for rung in rungs], axis=0)
        assert np.bincount(first_rungs).max() >= width


@pytest.mark.parametrize(
    ("settings", "host"),
    [
        ({"partitions": ["other"]}, 0),
        ({"share": 0}, 0),
        ({"constrained": True}, 0),
        ({"slurm": {"preemption": True}}, 0),
        ({"slurm": {"preemption": True}, "ignore": ["preemption"]}, 3),
        ({"slurm": {"topology": True}}, 3),
        ({"slurm": {"weight": [9, 1, 1, 9, 1, 9]}}, 1),
        ({"slurm": {"power": True}}, 0),
        ({"slurm": {"power": True}, "ignore": ["power"]}, 3),
    ],
)
def test_the_site_s_settings_decide_whether_a_job_is_steered(settings, host):
    assert landings("hot", 1, **settings) == [host]


def test_a_job_on_several_nodes_is_left_to_the_topology():
    assert landings("hot", 1, 2, slurm={"topology": True}) == [0, 1]
    assert landings("hot", 1, 2, slurm={"topology": True}, ignore=["topology"]) == [1, 3]


def test_the_best_node_type_comes_before_the_ladder():
    energies = {"b": 200, "a": 300}
    sweep = [Setting(name, time_s=1, energy_j=j, basis="measured") for name, j in energies.items()]
    fleet = replace(MODEL.fleet, node_type=np.array(list("aababa")))
    model = replace(MODEL, fleet=fleet, settings={"": {"md": sweep}})
    assert landings("hot", 3, model=model, app="md") == [4, 2, 0]


def test_a_cluster_without_a_heat_problem_has_one_grade():
    assert make_placement_model([45, 55, 68]).ladders.grades_in_use == [TOP_GRADE]


def test_without_a_heat_model_no_node_has_a_grade():
    ladders = make_placement_model([np.nan] * 2).ladders
    assert (ladders.first_grade(1), ladders.rungs(NO_GRADE)) == (NO_GRADE, [LAST_RUNG])


@given(st.lists(st.integers(41, 110), min_size=1, max_size=30))
def test_heavier_jobs_begin_at_cooler_grades_and_every_rung_has_nodes(full_c):
    ladders = make_placement_model(full_c).ladders
    assert list(ladders.first_grades) == sorted(ladders.first_grades)
    for first_grade in set(ladders.first_grades):
        rungs = ladders.rungs(first_grade)
        assert rungs[-1] == LAST_RUNG
        assert all(rung.holds(ladders.grades).any() for rung in rungs)


@pytest.mark.parametrize("user", ["hot", "mild"])
def test_place_takes_even_a_hot_node_before_a_silent_one(tmp_path, user):
    site = write_model_site(tmp_path, MODEL)
    assert place(site, user=user, cpus=8, free=["n0", "n2"]).nodes == ["n2"]
    assert place(site, user=user, cpus=8, free=["n0"]).nodes == ["n0"]


SPEEDS = [1.02, 0.95, 0.99, 1.019, 0.951, 0.991, 1.021, 0.952, 0.992]


def test_a_wide_gpu_job_gets_nodes_of_like_speed_from_place_and_from_the_ladders(tmp_path):
    model = make_placement_model([60] * 9, gpus=4, speed=SPEEDS)
    site = write_model_site(tmp_path, model)
    assert sorted(place(site, nodes=3, gpus=4).nodes) == ["n0", "n3", "n6"]
    others = place(site, nodes=3, gpus=4, free=list(model.fleet.node[1:])).nodes
    assert sorted(others) == ["n2", "n5", "n8"]
    grades = Ladders.of(model.fleet).grades
    assert [len(set(grades[first::3])) for first in range(3)] == [1, 1, 1]
    assert len(set(grades)) == 3
