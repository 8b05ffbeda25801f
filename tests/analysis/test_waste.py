"""Tests of waste, of each GPU's energy, and of the scheduler's own energy, on one day of a site."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest

from coldaisle import open_site
from tests.support import build, coldaisle, edit_settings, update

START = datetime(2025, 3, 3, tzinfo=UTC)
TIMES = pl.datetime_range(START, START + timedelta(days=1), "5m", closed="left", eager=True)
# Each node's CPU use and memory use in percent. It draws 100 W, and 2 W for each percent of CPU.
CPU_NODES = {
    "free": (0, 1),
    "serial": (2.5, 1),
    "memory": (2.5, 80),
    "half": (50, 1),
    "quiet": (2, 1),
    "told": (52, 1),
    "ssh": (100, 1),
    "failed": (100, 1),
    "both": (2.5, 1),
}
# Each GPU's job label, utilisation and watts. The rest of such a node draws 300 W.
GPU_NODES = {
    "labelled": [("7001", 95, 300), ("7001", 95, 300), ("7002", 0, 50), ("", 0, 50)],
    "listed": [("", 0, 50), ("", 0, 50), ("", 95, 300), ("", 95, 300)],
    "unknown": [("", 0, 50), ("", 0, 50), ("", 95, 300), ("", 95, 300)],
    "parked": [("", 0, 50)] * 4,
}


def job(name, node, cpus=40, **more):
    row = {"job_id": name, "user": name, "nodes": node, "cpus": cpus, "state": "COMPLETED"}
    return row | {"start": START, "end": START + timedelta(days=1)} | more


JOBS = [
    job("serial", "serial", mem_request_bytes=2**37, mem_peak_bytes=2**31),
    job("memory", "memory"),
    *(job(f"{node}{n}", node, 20) for node in ("half", "quiet") for n in (1, 2)),
    job("told_busy", "told", 20, cpu_s=20 * 86_400),
    job("told_idle", "told", 20, cpu_s=86_400),
    job("ssh", "ssh", cpu_s=5),
    job("failed", "failed", state="FAILED"),
    job("both", "both", state="TIMEOUT"),
    job("7001", "labelled", 20, gpus=2),
    job("7000_2", "labelled", 10, gpus=1, raw_id="7002"),
    job("listed_idle", "listed", 20, gpus=2, gpu_ids="gpu:a100:2(IDX:0-1)"),
    job("listed_busy", "listed", 20, gpus=2, gpu_ids="2,3"),
    *(job(f"unknown{n}", "unknown", 20, gpus=2) for n in (1, 2)),
    job("parked", "parked", gpus=4),
    job("nowhere", "", reported_energy_j=3.6e6),
    job("brief", "free", end=START + timedelta(seconds=10), reported_energy_j=4000),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    (raw := tmp_path_factory.mktemp("waste") / "raw").mkdir()
    rows = [(node, cpu, mem, 100 + 2 * cpu) for node, (cpu, mem) in CPU_NODES.items()]
    rows += [(node, 60, 1, 300 + sum(gpu[2] for gpu in gpus)) for node, gpus in GPU_NODES.items()]
    gpus = [
        (node, number, label, metric, value)
        for node, readings in GPU_NODES.items()
        for number, (label, *values) in enumerate(readings)
        for metric, value in zip(
            ("DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_POWER_USAGE"), values, strict=True
        )
    ]
    for name, frame in {
        "sensors": pl.DataFrame(
            rows, ["node", "cpu_pct", "mem_pct", "power_w"], orient="row", infer_schema_length=None
        ),
        "gpus": pl.DataFrame(gpus, ["node", "gpu", "hpc_job", "metric", "value"], orient="row"),
    }.items():
        TIMES.to_frame("time").join(frame, how="cross").write_csv(raw / f"{name}.csv")
    pl.DataFrame(JOBS, infer_schema_length=None).write_csv(raw / "jobs.csv")
    pl.DataFrame(
        {"node": node, "node_type": gpus, "cores": 40, "gpus": gpus, "memory_gb": 128}
        for nodes, gpus in ((CPU_NODES, 0), (GPU_NODES, 4))
        for node in nodes
    ).write_csv(raw / "nodes.csv")
    build(raw.parent, raw)
    edit_settings(raw.parent, '# price_per_kwh = ""', "price_per_kwh = 0.5")
    update(raw.parent, report=True)
    return raw.parent


@pytest.fixture(scope="module")
def waste(folder):
    rows = open_site(folder).table("job_waste")
    return {(row["job_id"], row["kind"]): row for row in rows.to_dicts()}


def test_a_job_is_blamed_only_on_evidence_about_that_job(waste):
    assert set(waste) == {
        *((name, "idle_cpus") for name in ("serial", "quiet1", "quiet2", "told_idle", "both")),
        *((name, "idle_gpus") for name in ("7000_2", "listed_idle", "parked")),
        ("failed", "failed"),
        ("both", "timed_out"),
    }
    assert waste["told_idle", "idle_cpus"]["basis"] == "accounting"


def test_idle_hardware_wastes_its_idle_draw_and_a_failure_wastes_the_rest(waste):
    kwh = {key: row["wasted_kwh"] for key, row in waste.items()}
    assert kwh["serial", "idle_cpus"] == pytest.approx(2.4 * 39 / 40)
    assert kwh["parked", "idle_gpus"] == pytest.approx(4 * 1.2)
    assert kwh["7000_2", "idle_gpus"] == pytest.approx(1.2)
    assert kwh["failed", "failed"] == pytest.approx(7.2)
    assert kwh["both", "idle_cpus"] + kwh["both", "timed_out"] == pytest.approx(0.105 * 24)
    assert waste["failed", "failed"]["wasted_cost"] == pytest.approx(3.6)


def test_a_note_says_what_to_ask_for_next_time(folder):
    notes = dict(open_site(folder).table("waste_notes")["user_name", "text"].rows())
    assert "held 40 cores" in notes["serial"]
    assert "ask for 1 core and 3 GB of memory" in notes["serial"]
    assert "ask for no GPU" in notes["parked"]
    sent = pl.read_csv(folder / "reports" / "waste-notes.csv")
    assert dict(sent["user_name", "text"].rows()) == notes


def test_a_job_pays_for_its_own_gpus_where_a_label_or_accounting_names_them(folder):
    energy = open_site(folder).table("job_energy").drop_nulls("gpu_energy_j")
    kwh = dict(energy.select("job_id", pl.col("gpu_energy_j") / 3.6e6).rows())
    assert kwh == pytest.approx(
        {"7001": 14.4, "7000_2": 1.2, "listed_idle": 2.4, "listed_busy": 14.4}
        | {"unknown1": 8.4, "unknown2": 8.4, "parked": 4.8}
    )


def test_the_schedulers_energy_serves_jobs_without_nodes_and_jobs_shorter_than_a_step(folder):
    reported = open_site(folder).table("job_energy").filter(method="reported")
    assert reported["job_id", "energy_j", "may_be_shared"].rows() == [
        ("brief", 4000, False),
        ("nowhere", 3.6e6, True),
    ]


def test_a_frozen_bmc_adds_nothing_to_the_ledger(tmp_path):
    """One node in five repeats its last power and temperature all day."""
    nodes = pl.DataFrame({"n": range(10)}).join(TIMES.to_frame("time"), how="cross")
    swing = (pl.col("time").dt.hour() % 2) * (pl.col("n") >= 2)
    nodes.select(
        "time", node=pl.format("n{}", "n"), power_w=200 + 100 * swing, cpu_c=50 + 5 * swing
    ).write_csv(tmp_path / "t.csv")
    site = build(tmp_path / "site", tmp_path / "t.csv")
    ledger = site.table("energy_ledger")["metered_kwh", "stuck_kwh", "coverage"]
    assert ledger.row(0) == pytest.approx((8 * 6, 2 * 4.8, 0.8))
    assert set(site.table("findings").filter(kind="stuck_sensor")["subject"]) == {"n0", "n1"}


def test_planted_waste_is_found_in_the_simulator(simulation, site):
    jobs = pl.read_csv(simulation / "truth" / "jobs.csv", schema_overrides={"job_id": pl.String})
    found = open_site(site).table("job_waste")
    for kind, truth in (
        ("idle_cpus", jobs.filter(idle="idle_cpus")),
        ("idle_gpus", jobs.filter(idle="idle_gpus")),
        ("failed", jobs.filter(state="FAILED")),
        ("timed_out", jobs.filter(state="TIMEOUT")),
    ):
        planted, named = set(truth["job_id"]), set(found.filter(kind=kind)["job_id"])
        assert len(planted & named) > 0.9 * max(len(planted), len(named)), kind


def test_time_outs_at_a_partitions_limit_get_no_note_and_unknown_waste_is_not_zero(tmp_path):
    rows = [job(name, "", state="TIMEOUT") for name in "abc"]
    rows.append(job("d", "", state="TIMEOUT", end=START + timedelta(hours=5)))
    rows.append(job("e", "", state="TIMEOUT", end=START + timedelta(hours=50)))
    jobs = pl.DataFrame(rows).with_columns(reported_energy_j=1e8)
    jobs.write_csv(tmp_path / "jobs.csv")
    site = build(tmp_path / "site", tmp_path / "jobs.csv")
    assert site.table("waste_notes")["user_name"].to_list() == ["d", "e"]
    jobs.drop("state").write_csv(tmp_path / "bare.csv")
    build(tmp_path / "bare", tmp_path / "bare.csv")
    page = Path(coldaisle("report", "--site", tmp_path / "bare", "--month=2025-03").out.strip())
    assert "The waste is unknown" in page.with_name("details.html").read_text()
    assert pl.read_csv(page.parent / "accounts.csv")["wasted_kwh"].count() == 0
