"""Starting and stopping real servers."""

import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

import pytest


@contextmanager
def running(command, log):
    if not os.environ.get("COLDAISLE_ISOLATED"):
        pytest.fail(
            "run these tests with `make test-real`, which keeps the servers off the network"
        )
    with (
        log.open("a") as output,
        subprocess.Popen(list(map(str, command)), stdout=output, stderr=output) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()


def wait_until(ready, what, seconds=90):
    deadline = time.monotonic() + seconds
    while not ready():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


SLURM_CONF = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={dir}/munge.sock
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={dir}/munge.sock
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=1
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=2
StateSaveLocation={dir}/state
SlurmctldPidFile={dir}/slurmctld.pid
SlurmdPidFile={dir}/slurmd-%n.pid
SlurmdSpoolDir={dir}/spool-%n
NodeName=n[1-2] NodeHostname={host} NodeAddr=127.0.0.1 Port=[27001-27002] CPUs=4 RealMemory=4000
NodeName=DEFAULT Features=large
NodeName=n[3-4] NodeHostname={host} NodeAddr=127.0.0.1 Port=[27003-27004] CPUs=8 RealMemory=8000
PartitionName=main Nodes=ALL Default=YES
"""
SLURMDBD_CONF = """\
AuthInfo=socket={dir}/munge.sock
DbdHost=localhost
SlurmUser=root
PidFile={dir}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
"""


@contextmanager
def slurm_cluster(folder):
    """Four nodes with accounting. $SLURM_CONF must name `folder/slurm.conf`. Gives slurmdbd."""
    values = {"dir": folder, "host": socket.gethostname().partition(".")[0]}
    for name, text in {
        "slurm.conf": SLURM_CONF.format(**values),
        "slurmdbd.conf": SLURMDBD_CONF.format(**values),
        "cgroup.conf": "CgroupPlugin=cgroup/v1\n",
        "munge.key": os.urandom(64).hex(),
    }.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o600)
    database = ["--no-defaults", f"--datadir={folder}/db", "--user=root"]
    subprocess.run(["mariadb-install-db", *database], check=True, capture_output=True)
    with ExitStack() as stack:

        def start(*command):
            return stack.enter_context(running(command, folder / f"{command[0]}.log"))

        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.sock", *files)
        start(
            "mariadbd",
            *database,
            f"--socket={folder}/db.sock",
            "--bind-address=127.0.0.1",
            "--skip-grant-tables",
        )
        wait_until(lambda: listens(3306), "MariaDB")
        accounting = start("slurmdbd", "-D")
        wait_until(lambda: listens(6819), "slurmdbd")
        start("slurmctld", "-D")
        for number in range(1, 5):
            start("slurmd", "-D", "-N", f"n{number}")
        wait_until(lambda: output("sinfo", "-h", "-o", "%D %t") == "4 idle", "four idle nodes")
        try:
            yield accounting
        finally:
            output("scancel", "--user=root")
            wait_until(lambda: not output("squeue", "-h"), "the jobs to end")
