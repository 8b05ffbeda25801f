"""GPU clocks on a real Slurm whose GPUs are emulated, so that no real clock is ever set."""

import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.clusters import update_steering
from tests.gpu_jobs import write_logs
from tests.real.servers import output, slurm_cluster, wait_until
from tests.real.slurm_jobs import apply, start_job
from tests.support import coldaisle, update

NODES = """\
JobSubmitPlugins=lua
GresTypes=gpu
AccountingStorageTRES=gres/gpu
NodeName=DEFAULT RealMemory=4000
NodeName=n[1-4] NodeHostname={host} NodeAddr=127.0.0.1 Port=[27001-27004] CPUs=4 Gres=gpu:2
PartitionName=main Nodes=ALL Default=YES
PartitionName=gpu Nodes=ALL
"""
STREAM = {"app": "stream", "mhz": 1500, "watts": 200, "memory": 0.85, "user": "root"}
ASKED = ("--job-name=stream", "--partition=gpu", "--gres=gpu:1")


@pytest.fixture
def conf(monkeypatch):
    with tempfile.TemporaryDirectory() as name:
        monkeypatch.setenv("SLURM_CONF", f"{name}/slurm.conf")
        Path(name, "gres.conf").write_text("Name=gpu File=/dev/zero\nName=gpu File=/dev/full\n")
        Path(name, "job_submit.lua").write_text(
            f"""function slurm_job_submit(job, partitions)
              local found, coldaisle = pcall(dofile, "{name}/coldaisle.lua")
              if found then coldaisle.submit(job, partitions) end
              return slurm.SUCCESS
            end
            function slurm_job_modify() return slurm.SUCCESS end"""
        )
        with slurm_cluster(Path(name), NODES):
            yield Path(name, "slurm.conf")


def test_a_tuned_job_has_its_clock_a_control_has_none_and_removal_ends_it(conf, tmp_path):
    start = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=1)
    raw = write_logs(tmp_path / "raw", [STREAM] * 4, start)
    coldaisle("init", site := tmp_path / "site", raw, "--timezone=UTC", "--slurm", "--since=1h")
    tables = update_steering(site, slurm_conf=str(conf), gpu_partitions=["gpu"], gpu_share=1)
    [mhz] = tables.table("placement")["gpu_freq_mhz"].cast(int)
    apply(site, "--yes")
    steps = tmp_path / "steps"
    job = start_job("root", *ASKED, script=f"srun printenv SLURM_GPU_FREQ > {steps} 2>&1")
    assert job["TresFreq"] == f"gpu:{mhz}"
    wait_until(lambda: not output("squeue", "-h"), "the job to end")
    # Slurm says this when it is asked for a clock, and has no library with which to set one.
    assert sorted(steps.read_text().split()) == [str(mhz), "GpuFreq=control_disabled"]
    assert start_job("root", *ASKED, "--gpu-freq=high")["TresFreq"] == "gpu:high"

    update_steering(site, gpu_share=0)
    apply(site, "--yes")
    assert "TresFreq" not in start_job("root", *ASKED)
    wait_until(lambda: "control" in output("sacct", "-anPXo", "AdminComment"), "the accounting")
    ends = {text.rpartition(":")[2] for text in update(site).table("jobs")["advice"].drop_nulls()}
    assert ends >= {f"tuned{mhz}", f"control{mhz}"}

    update_steering(site, gpu_share=1)
    apply(site, "--yes")
    apply(site, "--remove", "--yes")
    assert "TresFreq" not in start_job("root", *ASKED)
