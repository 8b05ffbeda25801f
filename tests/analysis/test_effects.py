"""Tests of deliberate changes: their effects, and the new baseline that they start."""

from datetime import date

import numpy as np
import polars as pl
import pytest

from coldaisle.analysis.effects.changes import list_changes
from coldaisle.analysis.effects.table import change_effects
from coldaisle.core.tables import JOBS, NODE_STEPS, NODE_VERSIONS
from tests.fleets import BUSY, DAY, NAMES, NODE, ONE_TYPE, MemoryTables, analyse, march, readings
from tests.support import rows_of

TWELVE = NAMES[10:22]
UPDATED = NODE.is_in(TWELVE) & (DAY >= 7)
NOTES = [{"kind": "change", "node": node, "time": march(7), "text": "BIOS"} for node in TWELVE]


def effects(steps, nodes=TWELVE, jobs=None):
    events = pl.DataFrame({"time": march(7), "node": nodes, "text": "BIOS"})
    tables = MemoryTables({NODE_STEPS: steps} | ({} if jobs is None else {JOBS: jobs}))
    peers = ONE_TYPE.select("node", peers="node_type")
    rows = change_effects(tables, date(2025, 3, 7), events, peers, 0.25)
    return {row["measure"]: row for row in rows.to_dicts()}


def test_an_effect_is_measured_at_equal_load_and_against_untouched_nodes():
    busier = pl.when(UPDATED).then(50 + pl.col("cpu_pct") / 2)
    steps = readings(days=12, use=busier, heat=6 * UPDATED, inlet=3 * (DAY >= 7))
    found = effects(steps.with_columns(pl.col("power_w") - 26 * UPDATED))
    for measure, true in {"cpu_c": 6, "power_w": -26, "inlet_c": 0}.items():
        assert found[measure]["difference_low"] <= true <= found[measure]["difference_high"]
        assert found[measure]["difference"] == pytest.approx(true, abs=1.5)
        assert found[measure]["is_clear"] == bool(true)
    power = found["power_w"]
    assert power["kwh_per_year"] == pytest.approx(12 * 8.766 * power["difference"], rel=1e-3)
    assert power["cost_per_year"] == pytest.approx(power["kwh_per_year"] / 4, rel=1e-3)


def test_a_change_of_all_nodes_is_judged_by_their_own_days():
    weather = 2 * (DAY.cast(float) * 1.3).sin()
    cpu = effects(readings(days=12, inlet=weather), NAMES)["cpu_c"]
    assert (cpu["untouched"], cpu["is_clear"]) == (0, False)
    assert effects(readings(days=12, heat=6 * (DAY >= 7)), NAMES)["cpu_c"]["is_clear"]


def test_like_jobs_show_a_change_of_run_time():
    rng = np.random.default_rng(0)
    jobs = [
        {
            "job_id": f"{day}-{node}",
            "job_name": f"app{n % 3}",
            "state": "COMPLETED",
            "nodes": [node],
            "start_time": march(day, 2 + n % 10),
            "end_time": march(day, 20),
            "elapsed_s": 3600
            * (1 + n % 3)
            * rng.normal(1, 0.03)
            * (1.1 if day >= 7 and node in TWELVE else 1),
        }
        for day in range(1, 13)
        for n, node in enumerate(NAMES)
    ]
    time = effects(readings(days=12), jobs=rows_of(JOBS, *jobs))["run_time_s"]
    assert time["after"] / time["before"] == pytest.approx(1.1, abs=0.015)
    assert time["is_clear"]


def test_a_noted_change_starts_a_new_baseline_but_hides_no_fault():
    update = {"days": 12, "heat": 14 * BUSY * UPDATED - 15, "fan": 1 - 0.5 * UPDATED}
    assert set(analyse(**update).attention["nodes"].explode()) == set(TWELVE)
    assert analyse(**update, notes=NOTES).attention.is_empty()
    update["heat"] += 20 * BUSY * UPDATED * (NODE == "n15")
    assert analyse(**update, notes=NOTES).attention["nodes"].to_list() == [["n15"]]


def test_a_change_of_a_whole_type_is_one_line_that_offers_the_note():
    steps = readings(days=12, heat=7 * (DAY >= 7))
    [line] = analyse(steps).attention.to_dicts()
    assert line["kind"] == "fleet"
    assert "`coldaisle note change 'n[00-39]' --at 2025-03-07`" in line["action"]
    assert analyse(steps, notes=[NOTES[0] | {"node": None}]).attention.is_empty()


def test_a_new_version_is_a_change_but_two_spellings_of_one_are_not():
    versions = {
        "n00": lambda day, hour: "2.0" if day >= 7 else "1.9",
        "n01": lambda day, hour: "2.01" if hour else "2.1",
        "n02": lambda day, hour: "2.0" if 4 <= day < 9 else "1.9",
    }
    seen = [
        {"time": march(day, hour), "node": node, "software": "bios", "version": at(day, hour)}
        for node, at in versions.items()
        for day in range(1, 13)
        for hour in (0, 23)
    ]
    [found] = list_changes.compute(
        MemoryTables({NODE_VERSIONS: rows_of(NODE_VERSIONS, *seen)}), None
    )
    assert found.sort("time")["time", "node", "text"].rows() == [
        (march(4), "n02", "BIOS 2.0"),
        (march(7), "n00", "BIOS 2.0"),
        (march(9), "n02", "BIOS 1.9"),
    ]
