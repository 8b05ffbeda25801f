"""Tests of the replay on a whole site: the nightly tables and the `whatif` command."""

import html
import json
import shutil

import polars as pl
import pytest

from coldaisle import open_site
from coldaisle.core.hostlist import fold_hostlist
from coldaisle.synthetic import TIMEZONE, simulate
from tests.support import build, coldaisle, configure, update


def whatif(site, *options):
    """Run `coldaisle whatif` and return the rows that it prints."""
    printed = coldaisle("whatif", "--site", site, "--format=json", *options).out
    return json.loads(printed)


@pytest.mark.slow
def test_a_healthy_cluster_has_no_gain(tmp_path):
    simulate(tmp_path, seed=12, nodes=60, days=4, fault_share=0, every_min=15)
    (tmp_path / "raw" / "sweeps.csv").unlink()
    rows = build(tmp_path / "site", tmp_path / "raw", timezone=TIMEZONE).table("whatif")
    assert rows.drop_nulls("verdict")["policy", "verdict"].rows() == [
        ("coldaisle", "no gain"),
        ("installed", "no gain"),
    ]
    assert rows["summary"].drop_nulls().str.starts_with("No gain").all()


def test_the_recorded_replay_is_near_the_meter_and_the_report_gives_the_verdict(site):
    tables = open_site(site)
    energy = tables.table("whatif_check").filter(metric="energy_kwh").row(0, named=True)
    assert energy["replayed"] == pytest.approx(energy["measured"], rel=0.01)
    intervals = tables.table("whatif_intervals").drop_nulls("low")
    assert intervals.select(pl.col("value").is_between("low", "high").all()).item()
    sentence = tables.table("whatif").filter(policy="installed")["summary"].item()
    for page in ("placement.html", "summary.md"):
        assert sentence in (site / "reports" / page).read_text()
    scores = tables.sql("FROM model_scores WHERE model IN ('power', 'replay_cpu', 'usual_load')")
    assert (scores["value"] < scores["baseline_value"]).to_list() == [True] * 3


def test_the_options_give_the_savings_of_the_report(site):
    stored = pl.read_csv(site / "reports" / "savings.csv")
    assert {"warmer_supply", "power_off", "fix_ticket", "end_waste"} == set(stored["option"])
    chosen = whatif(site, "--raise-inlet=2", "--power-off", "--end-waste")
    assert [row["option"] for row in chosen] == ["warmer_supply", "power_off", "end_waste"]
    assert {row["summary"] for row in chosen} < set(stored["summary"])
    assert whatif(site, "--keep-active=1")[0]["kwh_per_year"] == 0
    exported = (site / "exports" / "power-saving" / "coldaisle-power-saving.conf").read_text()
    kept = open_site(site).table("power_saving")["always_on"][0]
    assert f"SuspendExcNodes={fold_hostlist(kept)}\n" in exported
    assert len(kept) >= 30


@pytest.mark.slow
def test_the_command_matches_the_nightly_rows_and_applies_cluster_changes(site):
    nightly = open_site(site).table("whatif").filter(policy="first_fit").row(0, named=True)
    recorded, first_fit, changed = whatif(
        site, "--from=2025-03-05", "--to=2025-03-06", "--policy=recorded", "--raise-inlet=3"
    )
    assert first_fit["edp_js"] == pytest.approx(nightly["edp_js"])
    assert changed["changes"] == "inlet +3 °C"
    assert 2 < changed["peak_c"] - recorded["peak_c"] < 3.5
    assert changed["cooling_kwh"] < recorded["cooling_kwh"]
    assert changed["energy_kwh"] > recorded["energy_kwh"]
    assert "Cooling is taken to use" in changed["summary"]
    too_warm = whatif(site, "--policy=recorded", "--raise-inlet=9")[-1]
    assert too_warm["verdict"] != "gain"
    assert "at or above the inlet limit" in too_warm["summary"]

    _, first_fit, fixed = whatif(site, "--policy=first-fit", "--fix=hotspots")
    assert fixed["peak_c"] < first_fit["peak_c"]
    _, first_fit, smaller = whatif(site, "--policy=recorded", "--remove-type=a100")
    gpu_jobs = smaller["unplaced_jobs"]
    assert 0 < gpu_jobs == first_fit["jobs"] - smaller["jobs"]
    assert f"{gpu_jobs} jobs could not have run" in smaller["summary"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--policy=best"], "Choose from recorded, first_fit"),
        (["--from=2025-03-03", "--to=2025-03-04"], "no readings in the weeks before"),
        (["--from=2030-01-01", "--to=2030-01-02"], "Nothing to replay"),
        (["--from=2025-03-05"], "both --from and --to"),
        (["--fix=sky999"], "no node 'sky999'"),
    ],
)
def test_invalid_options_are_explained(site, options, message):
    assert message in coldaisle("whatif", "--site", site, *options, code=2).err


@pytest.mark.slow
def test_the_placement_page_says_what_preemption_takes_away(site, tmp_path):
    copy = shutil.copytree(site, tmp_path / "copy", symlinks=True)
    names = ",".join(open_site(site).table("nodes")["node"])
    conf = f"PreemptType=preempt/qos\nPreemptMode=REQUEUE\nNodeName={names} CPUs=8\n"
    (tmp_path / "slurm.conf").write_text(conf)
    configure(copy, "steering", slurm_conf=str(tmp_path / "slurm.conf"))
    rows, before = (one.table("whatif") for one in (update(copy, report=True), open_site(site)))
    unlimited = rows.filter(policy="installed_everywhere").row(0, named=True)
    assert unlimited["hot_node_hours"] == before.filter(policy="installed")["hot_node_hours"].item()
    page = html.unescape((copy / "reports" / "placement.html").read_text())
    assert "Do not steer" in page
    assert f"Because of its preemption, no job is steered. {unlimited['summary']}" in page
