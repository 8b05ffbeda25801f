"""Tests on public data: Texas Tech's HPCC (Quanah, Nocona) and CINECA's M100 ExaData."""

from datetime import date, timedelta

import polars as pl
import pytest
from scipy.stats import spearmanr

from tests.support import build, coldaisle, edit_settings, init_and_run, public_data, update


@pytest.fixture(scope="module")
def quanah(tmp_path_factory):
    """Return a site that has been run on all of Quanah's data."""
    folder = tmp_path_factory.mktemp("quanah")
    site = init_and_run(folder, public_data("quanah"))
    assert "cpu-1-12" in (folder / "reports" / "index.html").read_text()
    return site


def test_quanah_is_read_whole(quanah):
    counts = {
        name: len(quanah.table(name)) for name in ("telemetry", "jobs", "user_profiles", "rejects")
    }
    assert counts == {"telemetry": 341_336, "jobs": 22_900, "user_profiles": 93, "rejects": 0}


def test_quanah_ledger_adds_up(quanah):
    ledger = quanah.table("energy_ledger")
    parts = ledger["jobs_kwh"] + ledger["idle_kwh"] + ledger["unattributed_kwh"]
    assert ledger["metered_kwh"].sum() == pytest.approx(7172, rel=0.03)
    assert parts.to_list() == pytest.approx(ledger["metered_kwh"].to_list())
    assert quanah.table("job_energy")["metered_j"].sum() / 3.6e6 == pytest.approx(
        ledger["jobs_kwh"].sum()
    )


def test_quanah_replayed_has_far_fewer_hot_hours_at_the_same_wait(quanah):
    rows = {row["policy"]: row for row in quanah.table("whatif").to_dicts()}
    packed = rows["first_fit"]
    for ours, most in (rows["installed"], 0.82), (rows["coldaisle"], 0.65):
        assert ours["hot_node_hours"] <= most * packed["hot_node_hours"]
        assert ours["mean_wait_s"] <= 1.02 * packed["mean_wait_s"]
        assert (ours["verdict"], ours["unplaced_jobs"]) == ("gain", 0)
    check = quanah.table("whatif_check")
    assert check["replayed"].to_list() == pytest.approx(check["measured"].to_list(), rel=0.15)


def test_quanah_jobs_mostly_keep_the_label_of_their_first_minutes(quanah):
    kept = quanah.sql("""SELECT avg(coalesce(early_intensity = intensity, false)::int)
        FROM jobs JOIN job_profiles USING (job_id, attempt)
        WHERE start_time >= (SELECT min(time) FROM telemetry)
            AND end_time - start_time >= INTERVAL 1 HOUR AND intensity IS NOT NULL""")
    assert kept.item() >= 0.85


def test_quanah_hotspots_are_hot_under_load(quanah):
    measured = quanah.sql("""SELECT avg(cpu_c) AS cpu_c,
           node IN (SELECT node FROM hotspots WHERE signal <> 'inlet') AS hot
           FROM telemetry WHERE power_w >= 280 GROUP BY hot ORDER BY hot""")
    assert measured["cpu_c"][1] > measured["cpu_c"][0] + 5


def test_quanah_heat_from_two_days_ranks_the_next_two(quanah, tmp_path):
    quanah.sql("SELECT * EXCLUDE day FROM telemetry WHERE day <= '2020-04-25'").write_parquet(
        tmp_path / "t.parquet"
    )
    early = build(tmp_path / "site", tmp_path / "t.parquet", public_data("quanah/nodes.csv"))
    later = quanah.sql("""SELECT node, avg(cpu_c) AS cpu_c FROM telemetry
           WHERE day >= '2020-04-26' AND power_w >= 280 GROUP BY node""")
    both = early.table("node_thermal").join(later, "node").drop_nulls(["load_heat_c", "cpu_c"])
    assert spearmanr(both["load_heat_c"], both["cpu_c"]).statistic >= 0.88


def test_quanah_heat_model_beats_its_baselines_and_finds_the_chassis_of_four(quanah):
    scores = quanah.table("model_scores").filter(model="heat_cpu")
    assert (scores["value"] < 0.6 * scores["baseline_value"]).to_list() == [True, True]
    assert "slot 4 of every 4" in quanah.table("node_thermal")["position"]


def test_quanah_forecasts_from_26_april(quanah):
    jobs = """FROM jobs LEFT JOIN job_forecasts f USING (job_id, attempt)
        LEFT JOIN job_energy e USING (job_id, attempt)
        LEFT JOIN job_profiles p USING (job_id, attempt)
        WHERE submit_time >= '2020-04-26' AND end_time IS NOT NULL"""
    assert quanah.sql(f"SELECT count(*) - count(f.edp_js) {jobs}").item() == 0
    means = (
        quanah.sql(f"""SELECT
        avg(abs(ln(f.edp_js / e.edp_js))) AS error,
        avg(abs(ln(baseline_edp_js / e.edp_js))) AS baseline_error,
        avg((e.edp_js BETWEEN edp_low_js AND edp_high_js)::int) AS covered,
        avg((f.intensity = p.intensity)::int) AS labelled,
        avg((baseline_intensity = p.intensity)::int) AS baseline_labelled
        {jobs} AND baseline_edp_js IS NOT NULL GROUP BY user_name, submit_time""")
        .mean()
        .row(0, named=True)
    )
    assert means["error"] < means["baseline_error"]
    assert 0.65 <= means["covered"] <= 0.95
    assert means["labelled"] >= means["baseline_labelled"]


def assert_top_waste_matches_the_raw_files(site, cluster, power, clock_ahead=timedelta()):
    """Check the five worst jobs against the state, CPU use and power in the published files."""
    jobs = pl.read_csv(public_data(f"{cluster}/jobs.csv.gz"), infer_schema=False)
    raw = pl.read_csv(public_data(f"{cluster}/telemetry") / "*.csv.gz", infer_schema=False).select(
        "node",
        time=pl.col("time").str.to_datetime(time_zone="UTC") - clock_ahead,
        kwh=pl.col(power).cast(pl.Float64) / 12_000,
        cpu=pl.col("CPU Usage (%)").cast(pl.Float64),
    )
    worst = site.table("job_waste").drop_nulls("wasted_kwh").top_k(5, by="wasted_kwh")
    for job in worst.join(site.sql("FROM jobs_with_energy"), ["job_id", "attempt"]).to_dicts():
        filling = 1 / job["coverage"] if job["energy_j"] else 1
        during = raw.filter(
            pl.col("node").is_in(job["nodes"]),
            pl.col("time").is_between(job["start_time"], job["end_time"], "left"),
        )
        if job["kind"] == "timed_out":
            assert jobs.filter(job_id=job["job_id"])["state"].item() == "TIMEOUT"
            working = during.filter(pl.col("kwh").n_unique().over("node") > 1)
            assert job["wasted_kwh"] == pytest.approx(working["kwh"].sum() * filling, rel=0.03)
        else:
            assert (job["kind"], during["cpu"].mean() < 10) == ("idle_cpus", True)
            assert 0.5 * during["kwh"].sum() < job["wasted_kwh"] / filling < during["kwh"].sum()


def test_quanahs_worst_waste_matches_the_raw_files(quanah):
    assert_top_waste_matches_the_raw_files(quanah, "quanah", "Power (W)")


def test_quanah_has_no_clock_offset(quanah):
    assert quanah.table("clock_offsets")["offset_s", "is_clear"].unique().rows() == [(0, True)]


def test_quanah_has_placement_with_one_node_type_and_no_sweeps(quanah):
    order = quanah.table("node_placement").filter(intensity="cpu").sort("rank")
    heat = order.join(quanah.table("node_thermal"), "node", maintain_order="left")["load_heat_c"]
    assert len(order) == 467
    assert heat.head(50).mean() < -5 < 5 < heat.tail(50).mean()
    assert len(quanah.table("placement")) > 100
    assert quanah.table("model_scores")["baseline_value"].is_finite().all()


def test_nocona_runs_with_dell_names_and_no_submit_times(tmp_path):
    site = build(tmp_path, public_data("nocona"), report=True)
    assert len(site.table("jobs")) == 4630
    measured = site.sql(
        "SELECT node FROM telemetry GROUP BY node HAVING count(cpu_c) > 0 AND count(power_w) > 0"
    )
    assert set(site.table("node_thermal").drop_nulls("load_heat_c")["node"]) == set(
        measured["node"]
    )
    assert site.table("rejects").is_empty()
    assert "slow" not in site.table("health_episodes")["kind"]

    offset = site.table("findings").filter(kind="clock_offset")
    assert offset["value"].to_list() == [5 * 3600]
    assert "clock_offset_s" in offset["message"][0]
    found = site.table("job_energy").sort("job_id")
    edit_settings(tmp_path, "# clock_offset_s = 0", "clock_offset_s = 18000")
    assert "clock_offset" not in update(tmp_path).table("findings")["kind"]
    # Moving the readings also moves the days, by which frozen sensors are found.
    both = found.join(site.table("job_energy"), ["job_id", "attempt"])
    assert ((both["metered_j"] / both["metered_j_right"] - 1).abs() <= 0.02).mean() > 0.99
    assert_top_waste_matches_the_raw_files(site, "nocona", "SystemPowerMetrics", timedelta(hours=5))
    assert site.table("findings").filter(kind="stuck_sensor")["subject"].n_unique() == 24
    assert site.table("heat_models")["per_inlet"].min() >= 0


def test_marconi100_runs_on_daily_inlet_and_power_alone(tmp_path):
    """Use only the last month. test_marconi100.py covers all months."""
    rows = pl.read_parquet(public_data("marconi100/daily.parquet"))
    rows.filter(pl.col("timestamp").cast(pl.String) >= "2021-12").write_parquet(
        tmp_path / "t.parquet"
    )
    site = build(
        tmp_path / "site", public_data("marconi100/nodes.csv"), tmp_path / "t.parquet", report=True
    )
    slots = site.sql(
        "SELECT slot, avg(inlet_excess_c) AS c FROM node_thermal JOIN nodes USING (node) GROUP BY"
        " slot"
    )
    assert slots.top_k(1, by="c")["slot"][0] >= 17
    assert site.table("node_status").filter(status="off")["node"].to_list() == ["r0n3", "r29n17"]
    assert site.table("energy_ledger")["coverage"].median() > 0.95
    assert "jobs" in site.table("findings").filter(pl.col("kind") == "missing_input")["subject"]


def top_tickets_name(site, nodes):
    """Count how many of the nodes are among the first ten of the first ten tickets."""
    named = site.table("attention").head(10)["nodes"].list.head(10).explode()
    return len(set(nodes) & set(named))


def test_quanah_has_a_short_list_with_its_worst_nodes_on_it(quanah):
    tickets = quanah.table("attention")
    listed = set(tickets.filter(~pl.col("kind").is_in(["fleet", "slow"]))["nodes"].explode())
    assert len(tickets) <= 10
    assert len(listed) <= 90
    assert {"cpu-9-47", "cpu-1-12", "cpu-10-43"} <= listed
    assert quanah.table("node_shifts")["node"].n_unique() <= 4
    assert (quanah.table("thermal_bands")["band"] == "hot").mean() < 0.25
    assert quanah.table("node_status").filter(node="cpu-10-43")["cause"].item() != "suspect_sensor"


def test_a_limit_that_the_site_set_puts_the_nodes_longest_over_it_first(tmp_path):
    folder = tmp_path
    build(folder, public_data("quanah/telemetry"))
    edit_settings(folder, "# cpu_c = 80.0", "cpu_c = 80.0")
    raw = pl.read_csv(public_data("quanah/telemetry") / "*.csv.gz", infer_schema_length=None)
    over = raw.filter(pl.max_horizontal("CPU1 Temp", "CPU2 Temp") >= 80).group_by("node").len()
    assert top_tickets_name(update(folder), over.top_k(10, by="len")["node"]) >= 8


@pytest.mark.parametrize(("last", "named"), [("2026-01-04", []), ("2026-01-05", ["gpu2", "gpu3"])])
def test_gwdgs_failing_gpus_are_named_on_their_first_day(last, named, tmp_path):
    raw = pl.read_csv(public_data("gwdg/node_b1b91a387252-2026-01-02.csv.gz"), infer_schema=False)
    raw.filter(pl.col("timeUtc").str.head(10) <= last).write_csv(tmp_path / "gpus.csv")
    site = build(tmp_path / "site", tmp_path / "gpus.csv")
    parts = [
        part.split(":")[1] for parts in site.table("attention")["components"] for part in parts
    ]
    assert sorted(parts) == named
    assert site.table("components")["uuid"].n_unique() == 4


def test_gwdgs_gpus_that_fell_off_the_bus_are_tickets_and_not_hot(tmp_path):
    raw = pl.read_csv(public_data("gwdg") / "*-2025-03-*.csv.gz", infer_schema=False)
    raw = raw.filter(pl.col("timeUtc").str.head(10) <= "2025-03-16")
    raw.write_csv(tmp_path / "gpus.csv")
    site = build(tmp_path / "site", tmp_path / "gpus.csv")
    codes = raw.filter(metric="DCGM_FI_DEV_XID_ERRORS", value="79.0")
    lost = codes.filter(pl.col("timeUtc") >= "2025-03-16").select(
        pl.col("node") + ":gpu" + pl.col("gpu")
    )
    named = site.table("attention").filter(kind="fault")["components"].explode()
    assert set(named) == set(lost.to_series()) != set()
    assert site.sql("SELECT count(*) FROM node_steps WHERE gpu_power_w > power_w").item() < 20


def test_quanahs_slow_chassis_is_one_ticket_and_comes_last(quanah):
    [nodes] = quanah.table("attention").filter(kind="slow")["nodes"]
    assert sorted(nodes) == [f"cpu-5-{slot}" for slot in range(13, 17)]
    assert set(quanah.table("node_placement").filter(pl.col("rank") > 463)["node"]) == set(nodes)


def test_longhorns_warm_positions_are_a_trait_and_its_hottest_gpus_are_named(tmp_path):
    site = build(tmp_path, public_data("longhorn"))
    positions = dict(
        site.sql("SELECT component, avg(position_c) FROM components GROUP BY 1").rows()
    )
    assert min(positions["gpu1"], positions["gpu3"]) > max(positions["gpu0"], positions["gpu2"]) + 3
    named = site.table("attention")["components"].explode().to_list()
    assert named[:2] == ["c008-011:gpu2", "c008-006:gpu2"]
    assert len(named) < 20


def test_quanah_and_nocona_as_one_site_get_their_own_peers(tmp_path):
    site = build(tmp_path, *(public_data(f"{name}/telemetry") for name in ("quanah", "nocona")))
    quanah = pl.read_csv(public_data("quanah/nodes.csv"))["node"].implode()
    groups = site.table("node_peers").group_by("peers").agg(pl.col("node").is_in(quanah).mean())
    assert sorted(groups["node"]) == [0, 1]


def test_a_gpu_without_peers_is_judged_against_its_own_past(tmp_path):
    raw = pl.read_csv(public_data("biohpc/telemetry.csv.gz")).filter(pl.col("time") >= "2025-02")
    worse = (pl.col("node") == "cbsugpu08") & (pl.col("time") >= "2025-04-10")
    raw.with_columns(pl.col("gpu_c") + 12 * worse).write_csv(tmp_path / "gpus.csv")
    site = build(tmp_path / "site", tmp_path / "gpus.csv", public_data("biohpc/nodes.csv"))
    assert site.table("attention")["kind", "nodes"].rows() == [("worsened", ["cbsugpu08"])]


def test_the_cooling_failure_of_28_july_2021_leads_the_next_mornings_list(tmp_path):
    folder = public_data("marconi100-peaks")
    july = pl.col("time").is_between(pl.lit("2021-07-01"), pl.lit("2021-07-30"))
    pl.read_csv(folder / "daily-max.csv.gz").filter(july).write_csv(tmp_path / "peaks.csv")
    site = build(tmp_path / "site", tmp_path / "peaks.csv", folder / "nodes.csv")
    assert site.table("attention")["kind", "since"].row(0) == ("room", date(2021, 7, 28))
    assert date(2021, 7, 28) in site.table("changes").filter(change="room")["day"]


def test_gwdgs_rise_is_dated_as_the_readings_show_it_and_reaches_the_vendor(tmp_path):
    site = build(tmp_path, public_data("gwdg/node_b1b91a387252-2026-01-02.csv.gz"))
    shifts = site.table("node_shifts").sort("day")
    first = shifts.filter(signal="gpu3").row(0, named=True)
    assert (first["last_before_on"].day, first["day"].day) == (5, 7)
    drift = shifts.filter(shape="drift").row(0, named=True)
    days = 22 - drift["day"].day
    assert drift["c_per_day"] * days == pytest.approx(drift["after_c"] - drift["before_c"], abs=0.1)
    assert site.table("gpu_status")["status"].to_list() == ["normal", "normal", "slow", "fault"]
    assert f"{site.table('attention')['began_at'].item():%d %H:%M}" == "15 11:10"
    shown = coldaisle("show", "gpu", "node_b1b91a387252:2", "--site", tmp_path).out
    assert "has risen by 18 °C" in shown.partition("Text for the vendor")[2]
