"""Tests of the job_submit script in plain Lua, for cases that a real Slurm cannot produce."""

import subprocess
from dataclasses import replace

import polars as pl
import pytest
from hypothesis import given, strategies as st

from coldaisle.core.quoting import lua_literal
from coldaisle.placement.model import Clock, Setting
from coldaisle.readers.accounting.job_values import job_name_stem
from coldaisle.schedulers.export.slurm import TABLE_FILE, slurm_files
from coldaisle.schedulers.export.slurm_conf import SlurmConf
from tests.clusters import AWKWARD_NAME, make_advice, make_placement_model

CONF = """\
DefMemPerCPU=1000
NodeName=n[0-3] CPUs=8 RealMemory=16000
NodeName=n[4-5] CPUs=8 RealMemory=4000 Gres=gpu:2
"""
# The ladder of the user "hot". Grades 8 and 10 are safe at full load, and grades 6 and 2 are not.
HEAVY_LADDER = (
    "[coldaisle_grade8|coldaisle_grade10|coldaisle_grade8up|coldaisle_grade6up|coldaisle_grade2up"
    "|coldaisle_any]"
)


def heavy_ladder_within(feature):
    """Return the ladder that tries the nodes with this feature by grade, and then all others."""
    rungs = [f"({feature}&{rung})" for rung in HEAVY_LADDER[1:-1].split("|")]
    return f"[{'|'.join(rungs)}|(coldaisle_any&coldaisle_any)]"


def run_lua(text):
    done = subprocess.run(["lua5.1", "-"], input=text.encode(), capture_output=True, check=True)
    return done.stdout.decode()


@given(st.text() | st.just(AWKWARD_NAME))
def test_any_text_survives_quoting_as_a_lua_literal(text):
    assert run_lua(f"io.write({lua_literal(text)})") == text


def install_exports(folder, text=CONF, advice=None, **options):
    """Write a slurm.conf and coldaisle's Slurm files into `folder`, and return the folder."""
    (folder / "slurm.conf").write_text(text)
    conf = SlurmConf.read(folder / "slurm.conf")
    for name, text in slurm_files(advice or make_advice(**options), conf).items():
        (folder / name).write_text(text)
    conf.path.write_text(conf.text_with_include)
    return folder


def submit_jobs(folder, *jobs, nodes="n[0-5]", field="prefer"):
    """Pass each job through job_submit.lua, and return its `admin_comment` and one field."""
    requests = [{"min_cpus": 1, "user_name": "hot"} | job for job in jobs]
    printed = run_lua(f"""
        slurm = {{ SUCCESS = 0, NO_VAL = 4294967294, NO_VAL16 = 65534, log_error = error }}
        dofile({lua_literal(str(folder / "job_submit.lua"))})
        for _, job in ipairs({lua_literal(requests)}) do
          assert(slurm_job_submit(job, {{ main = {{ flag_default = 1, nodes = "{nodes}" }} }}) == 0)
          print(job.admin_comment, job.{field})
        end""")
    return [tuple(line.split("\t")) for line in printed.splitlines()]


def test_lua_knows_awkward_users_and_steers_by_edp_where_the_job_fits(tmp_path):
    folder = install_exports(tmp_path, partitions=["main"])
    jobs = [
        {"user_name": AWKWARD_NAME},
        {"name": "md"},
        {"name": "md", "min_cpus": 8},
        {"name": "alias"},
    ]
    assert [advice for advice, _ in submit_jobs(folder, *jobs)] == [
        "coldaisle:steered:light:grade2",
        "coldaisle:steered:cpu:grade8&type_b",
        "coldaisle:steered:cpu:grade8",
        "coldaisle:steered:cpu:grade8&type_b",
    ]


def test_lua_gives_a_job_the_ladder_for_its_load(tmp_path):
    folder = install_exports(tmp_path, partitions=["*"])
    jobs = [{}, {"tres_per_node": "gres:gpu:1"}, {"num_tasks": 8, "min_cpus": 8}, {"name": "md"}]
    assert [prefer for _, prefer in submit_jobs(folder, *jobs)] == [
        *[HEAVY_LADDER] * 3,
        heavy_ladder_within("coldaisle_type_b"),
    ]


def test_lua_gives_a_wider_job_a_shorter_ladder(tmp_path):
    folder = install_exports(tmp_path, partitions=["*"])
    jobs = [{"num_tasks": tasks, "min_cpus": tasks} for tasks in (16, 24)]
    jobs.append({"min_nodes": 3, "max_nodes": 3, "min_cpus": 3})
    assert [prefer for _, prefer in submit_jobs(folder, *jobs)] == [
        "[coldaisle_grade8up|coldaisle_grade6up|coldaisle_any]",
        "nil",
        "[coldaisle_grade8up|coldaisle_any]",
    ]


def test_lua_sets_no_preference_that_the_nodes_might_not_meet(tmp_path):
    folder = install_exports(tmp_path, partitions=["*"])
    gpus = {"tres_per_node": "gres:gpu:1"}
    assert submit_jobs(folder, gpus, nodes="n[0-5],new[1,3]") == [
        ("coldaisle:unsure:cpu:none", "nil")
    ]


@pytest.mark.parametrize(
    ("tres", "on_type"),
    [("cpu:2", True), ("cpu=2", True), ("cpu=2,gres/gpu=1", False), ("gres:gpu:1", False)],
)
def test_lua_does_not_take_cpus_per_task_for_a_device(tmp_path, tres, on_type):
    job = {"name": "md", "min_cpus": 2, "cpus_per_task": 2, "tres_per_task": tres}
    [(advice, _)] = submit_jobs(install_exports(tmp_path, partitions=["*"]), job)
    assert advice.endswith("&type_b") == on_type


def test_lua_keeps_the_ladder_on_the_sites_lightest_nodes(tmp_path):
    folder = install_exports(tmp_path, CONF.replace("gpu:2", "gpu:2 Weight=50"), partitions=["*"])
    assert (
        submit_jobs(folder, {}, {"tres_per_node": "gres:gpu:1"})
        == [("coldaisle:steered:cpu:grade8&weight_1", heavy_ladder_within("coldaisle_weight_1"))]
        * 2
    )


@pytest.mark.parametrize(
    ("setting", "ignore", "modes"),
    [
        ("TopologyPlugin=topology/tree", [], ["steered", "topology"]),
        ("TopologyPlugin=topology/tree", ["topology"], ["steered", "steered"]),
        ("PreemptType=preempt/qos\nPreemptMode=REQUEUE", [], ["preemption", "preemption"]),
        ("PreemptType=preempt/qos\nPreemptMode=REQUEUE", ["preemption"], ["steered", "steered"]),
        ("SuspendProgram=/off\nSuspendTime=60", [], ["power", "power"]),
        ("SuspendProgram=/off\nSuspendTime=60", ["power"], ["steered", "steered"]),
    ],
)
def test_lua_respects_the_limits_on_steering_unless_told_not_to(tmp_path, setting, ignore, modes):
    folder = install_exports(tmp_path, f"{setting}\n{CONF}", partitions=["*"], ignore=ignore)
    results = submit_jobs(folder, {}, {"min_nodes": 2, "max_nodes": 2})
    assert [advice.split(":")[1] for advice, _ in results] == modes
    assert [prefer != "nil" for _, prefer in results] == [mode == "steered" for mode in modes]


@pytest.mark.parametrize(
    ("change", "job", "prefer"),
    [
        ({"partition": "fat"}, {}, "coldaisle_any"),
        ({"min_nodes": 5}, {"features": "big"}, "big"),
        ({"features": "big"}, {}, "big"),
        ({"features": "big", "prefer": "own"}, {}, "own"),
        ({"time_limit": 5, "boards_per_node": 0}, {}, "nil"),
        ({"min_nodes": 1}, {"job_state": 1}, "nil"),
        ({"partition": "fat"}, {"admin_comment": "coldaisle:control:cpu:grade8"}, "nil"),
    ],
)
def test_lua_takes_the_ladder_from_a_queued_job_that_changes(tmp_path, change, job, prefer):
    job = {"job_state": 0, "admin_comment": "coldaisle:steered:cpu:grade8"} | job
    printed = run_lua(f"""
        slurm = {{ SUCCESS = 0, log_error = error }}
        dofile({lua_literal(str(install_exports(tmp_path) / "job_submit.lua"))})
        local change = {lua_literal(change)}
        slurm_job_modify(change, {lua_literal(job)})
        print(change.prefer)""")
    assert printed.strip() == prefer


def test_lua_steers_no_job_if_the_sites_script_would_not_follow_a_change_to_it(tmp_path):
    script = install_exports(tmp_path, partitions=["*"]) / "job_submit.lua"
    script.write_text(script.read_text().partition("function slurm_job_modify")[0])
    assert submit_jobs(tmp_path, {}) == [("coldaisle:advised:cpu:grade8", "nil")]


@pytest.mark.parametrize(
    ("script", "tres", "tuned"),
    [
        ("#!/bin/sh", "cpu:4", "2 cpu:2 cpu:2"),
        ("#!/bin/sh", "gres/vcpu=4,cpu=4", "2 gres/vcpu=4,cpu=2 gres/vcpu=4,cpu=2"),
        ("", "cpu=4", "4 cpu=4 cpu=4"),
    ],
)
def test_lua_changes_every_count_of_threads_and_only_in_a_batch_job(tmp_path, script, tres, tuned):
    sweep = {"md": [Setting("a", 2, None, None, None, 1, 1, 1, "measured")]}
    model = make_placement_model([60, 73, 79, 91, 73, 73], sweep)
    advice = replace(make_advice(partitions=["*"], tune=["threads"]), model=model)
    job = {"name": "md", "comment": "coldaisle=tune", "script": script, "min_mem_per_node": 100}
    job |= {"min_cpus": 4, "cpus_per_task": 4, "tres_per_task": tres}
    printed = run_lua(f"""
        slurm = {{ SUCCESS = 0, log_error = error }}
        dofile({lua_literal(str(install_exports(tmp_path, advice=advice) / "job_submit.lua"))})
        local job = {lua_literal(job | {"environment": {"SLURM_TRES_PER_TASK": tres}})}
        slurm_job_submit(job, {{ main = {{ flag_default = 1, nodes = "n[0-5]" }} }})
        print(job.cpus_per_task, job.tres_per_task, job.environment.SLURM_TRES_PER_TASK)""")
    assert printed.split() == tuned.split()


def test_lua_steers_about_the_configured_share_of_jobs(tmp_path):
    results = submit_jobs(install_exports(tmp_path, partitions=["*"], share=0.25), *[{}] * 2000)
    assert sum(prefer != "nil" for _, prefer in results) == pytest.approx(500, abs=100)


@pytest.mark.parametrize("fault", ["old", "no table", "cut table", "no module", "no include"])
def test_lua_does_nothing_without_a_current_table(tmp_path, fault):
    folder = install_exports(tmp_path, partitions=["*"], expires=1 if fault == "old" else 2**40)
    {
        "old": lambda: None,
        "no table": (folder / TABLE_FILE).unlink,
        "cut table": lambda: (folder / TABLE_FILE).write_text("return {"),
        "no module": (folder / "coldaisle.lua").unlink,
        "no include": lambda: (folder / "slurm.conf").write_text(CONF),
    }[fault]()
    assert submit_jobs(folder, {}) == [("nil", "nil")]


def test_lua_finds_the_same_job_name_stem_as_the_lake(tmp_path):
    names = ["md", "md_7", "./md-1.2.sh", "/a/b/md 3.sbatch", "md.txt", "a/md", "md_", "md2x", "7"]
    results = submit_jobs(install_exports(tmp_path), *({"name": name} for name in names))
    stems = pl.select(job_name_stem(pl.lit(pl.Series(names)))).to_series()
    assert ["type_b" in advice for advice, _ in results] == (stems == "md").to_list()


def gpu_jobs(folder, *jobs, **steering):
    """Submit batch jobs with a GPU. Return the end of each one's advice, and its `tres_freq`."""
    advice = make_advice(**steering)
    clocks = {"hot": {"train": [Clock("main", "b", 1110, "predicted")]}}
    advice = replace(advice, model=replace(advice.model, clocks=clocks))
    usual = {"name": "train", "script": "srun x", "tres_per_node": "gres:gpu:1", "environment": {}}
    found = submit_jobs(
        install_exports(folder, advice=advice), *(usual | job for job in jobs), field="tres_freq"
    )
    return [("".join(comment.split(":")[4:]), clock) for comment, clock in found]


def test_lua_sets_a_gpu_clock_only_where_the_site_has_turned_that_on(tmp_path):
    assert gpu_jobs(tmp_path, {}) == [("", "nil")]
    assert gpu_jobs(tmp_path, {}, gpu_partitions=["other"], gpu_share=1) == [("", "nil")]
    both = gpu_jobs(tmp_path, *[{}] * 200, gpu_partitions=["main"])
    assert set(both) == {("tuned1110", "gpu:1110"), ("control1110", "nil")}
    assert 60 < both.count(("control1110", "nil")) < 140


def test_lua_leaves_the_users_own_gpu_clock_and_other_jobs_alone(tmp_path):
    cases = [
        ({"tres_freq": "gpu:memory=877,1300"}, ("own1300", "gpu:memory=877,1300")),
        ({"tres_freq": "gpu:high"}, ("", "gpu:high")),
        ({"script": "srun --gpu-freq=900 x"}, ("own900", "nil")),
        ({"environment": {"SLURM_GPU_FREQ": "low"}}, ("", "nil")),
        ({"tres_per_node": ""}, ("", "nil")),
        ({"name": "other"}, ("", "nil")),
        ({"user_name": "mild"}, ("", "nil")),
    ]
    jobs, expected = zip(*cases, strict=True)
    assert gpu_jobs(tmp_path, *jobs, gpu_partitions=["*"], gpu_share=1) == list(expected)
