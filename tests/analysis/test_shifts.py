"""Tests of nodes against their own past: jumps, drifts, and the verdicts on repairs."""

from datetime import timedelta

import polars as pl
import pytest

from tests.fleets import BUSY, DAY, HOUR, NAMES, NODE, ONE_TYPE, analyse, march, readings

N05 = NODE == "n05"
# The time since 1 March, in days.
AGE = DAY - 1 + HOUR / 24


def day(number):
    return march(1).date() + timedelta(days=number - 1)


def shifts(found):
    """Return each shift's node, day and signal, and its size in whole degrees."""
    size = (pl.col("after_c") - pl.col("before_c")).round()
    return found.node_shifts.select("node", "day", "signal", size).rows()


def repair(node, number):
    return {"kind": "repair", "node": node, "time": march(number, 12), "text": ""}


def test_a_cool_node_that_got_worse_is_found_though_it_looks_ordinary():
    found = analyse(heat=N05 * (12 * (DAY >= 4) - 12))
    assert shifts(found) == [("n05", day(4), "cpu", 12)]
    assert found.hotspots.is_empty()
    assert found.attention["kind", "nodes", "since"].rows() == [("worsened", ["n05"], day(4))]
    assert found.node_thermal.filter(N05)["load_heat_c"].item() == pytest.approx(0, abs=2)


@pytest.mark.parametrize(
    ("fault", "signal"),
    [({"socket": 10 * (N05 & (DAY >= 4))}, "cpu2"), ({"inlet": 10 * (N05 & (DAY >= 4))}, "inlet")],
)
def test_one_change_is_one_row_with_the_signal_that_describes_it(fault, signal):
    assert shifts(analyse(**fault)) == [("n05", day(4), signal, 10)]


def test_a_fan_that_slows_does_not_excuse_the_heat_that_follows():
    weak = NODE.is_in(["n05", "n06"]) & (DAY >= 4)
    found = analyse(heat=10 * weak, fan=1 - 0.35 * weak)
    assert shifts(found) == [(node, day(4), "cpu", 10) for node in ("n05", "n06")]
    assert set(found.hotspots["cause"]) == {"weak_fan"}


def test_two_jumps_at_noon_are_no_drift():
    found = analyse(days=12, heat=N05 * 7 * ((AGE >= 4.5).cast(int) + (AGE >= 8.5)))
    assert found.node_shifts["shape"].to_list() == ["jump", "jump"]


def test_a_jump_after_days_without_data_is_dated_between_them():
    steps = readings(days=10, heat=12 * (N05 & (DAY >= 5))).filter(~(N05 & DAY.is_between(4, 6)))
    found = analyse(steps)
    assert found.node_shifts["last_before_on", "day"].rows() == [(day(3), day(7))]
    assert f"rose by 12 °C between {day(3)} and {day(7)}" in found.attention["evidence"][0]


def test_an_inlet_sensor_that_starts_to_read_high_does_not_make_the_cpu_better():
    steps = readings().with_columns(pl.col("inlet_c") + 10 * (N05 & (DAY >= 4)))
    assert shifts(analyse(steps)) == [("n05", day(4), "inlet", 10)]


@pytest.mark.parametrize(
    "harmless",
    [
        {"use": pl.when(N05, DAY >= 4).then(100.0)},
        {"inlet": 2.5 * (DAY >= 4)},
        {"heat": 15 * (N05 & (DAY == 4))},
        {"fan": 1 + 0.3 * (N05 & (DAY >= 4))},
        {"heat": -10 * (N05 & (DAY >= 4)), "socket": 20 * (N05 & (DAY >= 4))},
        {"heat": -9 * (N05 & (DAY >= 4)), "use": pl.when(N05, DAY >= 4).then(45.0 + HOUR % 2)},
    ],
    ids=["more load", "a warmer room", "one odd day", "faster fans", "other socket", "other load"],
)
@pytest.mark.slow
def test_other_conditions_and_spikes_are_no_shift(harmless):
    assert shifts(analyse(**harmless)) == []


def test_a_nearly_idle_day_does_not_take_a_worsened_node_off_the_list():
    use = pl.when(N05, DAY == 6).then(25.0 + HOUR % 2).when(N05).then(90.0 + HOUR % 9)
    found = analyse(use=use, heat=N05 * (12 * DAY.is_between(4, 5) - 12 - 2 * (DAY == 6)))
    assert found.node_status.filter(N05)["status"].item() == "worsened"


def test_a_jump_is_reported_after_one_busy_day():
    found = analyse(heat=8 * (N05 & (DAY == 6)), use=pl.when(DAY == 6, HOUR > 3).then(90.0))
    assert found.changes["day", "node", "change"].rows() == [(day(6), "n05", "worse")]


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.slow
def test_a_node_without_enough_peers_is_judged_against_itself(count):
    types = ONE_TYPE.with_columns(node_type=NODE.is_in(NAMES[5 : 5 + count]).cast(pl.String))
    assert shifts(analyse(nodes=types)) == []
    assert shifts(analyse(nodes=types, heat=12 * (N05 & (DAY >= 4)))) == [
        ("n05", day(4), "cpu", 12)
    ]


def test_a_jump_that_the_whole_fleet_shares_is_one_ticket():
    found = analyse(heat=6 * (DAY >= 4))
    assert shifts(found) == [(node, day(4), "cpu", 6) for node in NAMES]
    assert found.node_shifts["scope"].unique().to_list() == ["fleet"]
    assert found.attention.select("kind", pl.col("nodes").list.len()).rows() == [("fleet", 40)]


@pytest.mark.parametrize(("drifting", "scope"), [(N05, "node"), (pl.lit(True), "fleet")])
@pytest.mark.slow
def test_a_drift_gets_its_rate_and_the_day_on_which_it_reaches_the_limit(drifting, scope):
    steps = readings(days=31, heat=0.5 * (AGE - 4).clip(0) * drifting)
    reached = steps.filter(N05, pl.col("cpu_c") >= 80)["time"].min().date()
    found = analyse(steps.filter(DAY <= 18))
    drift = found.node_shifts.filter(N05).row(0, named=True)
    assert (drift["shape"], drift["scope"], drift["signal"]) == ("drift", scope, "cpu")
    assert drift["c_per_day"] == pytest.approx(0.5, abs=0.05)
    assert abs(drift["day"] - day(5)) <= timedelta(days=1)
    assert day(18) < drift["limit_day_earliest"] <= reached <= drift["limit_day_latest"]
    assert found.node_shifts["node"].n_unique() == len(found.node_shifts)
    [ticket] = found.attention.to_dicts()
    worst = found.node_shifts.filter(node=ticket["nodes"][0])
    assert str(worst["limit_day"].item()) in ticket["summary"]


@pytest.mark.parametrize("size_c", [2, 3.5, 6])
@pytest.mark.parametrize("changed", [N05, pl.lit(True)], ids=["node", "fleet"])
@pytest.mark.slow
def test_a_step_is_never_called_a_drift(size_c, changed):
    wander = 0.4 * (1.7 * DAY).sin()
    found = analyse(days=18, heat=wander + size_c * changed * (AGE >= 10.5))
    assert "drift" not in found.node_shifts["shape"]
    assert size_c < 6 or found.node_shifts["day"][0] in (day(11), day(12))


def test_slower_fans_in_a_whole_type_are_a_change_of_the_fleet():
    found = analyse(heat=6 * (DAY >= 4), fan=1 - 0.3 * (DAY >= 4))
    assert found.attention["kind", "since"].rows() == [("fleet", day(4))]
    assert "fans have turned 30% slower" in found.attention["summary"].item()


@pytest.mark.slow
def test_an_inlet_that_warms_with_the_season_is_not_rising():
    assert shifts(analyse(days=24, inlet=AGE * (0.2 + 0.3 * N05) - 8)) == []


@pytest.mark.slow
def test_an_inlet_that_stays_while_the_room_cools_is_not_rising():
    assert shifts(analyse(days=18, inlet=-0.5 * AGE * ~N05)) == []


def test_a_repair_that_was_only_noted_has_no_effect():
    """Every node moves by several degrees from day to day, as on real clusters."""
    wander = 3 * (2.3 * DAY * NODE.str.slice(1).cast(pl.Int64)).sin()
    found = analyse(heat=wander, notes=[repair(node, 4) for node in NAMES])
    assert found.repairs["outcome"].to_list() == ["no_change"] * 40
    assert shifts(found) == []


def test_a_repair_soon_after_the_fault_is_confirmed_and_both_changes_stay():
    fault = 12 * (N05 & pl.col("time").is_between(march(6), march(8, 12)))
    found = analyse(days=10, heat=fault, notes=[repair("n05", 8)])
    assert found.repairs["outcome"].to_list() == ["worked"]
    assert shifts(found) == [("n05", day(6), "cpu", 12), ("n05", day(9), "cpu", -12)]
    assert found.node_status.filter(N05)["status"].item() == "normal"


def test_a_node_that_has_idled_since_its_repair_awaits_evidence():
    found = analyse(
        heat=14 * BUSY * N05,
        use=pl.when(N05, DAY >= 4).then(0.0),
        power=N05 * (HOUR % 2),
        notes=[repair("n05", 4)],
    )
    assert found.repairs["outcome"].to_list() == ["too_early"]
    [ticket] = found.attention.filter(kind="hotspot").to_dicts()
    assert (ticket["nodes"], ticket["awaits_evidence"]) == (["n05"], True)
    assert "awaits evidence" in ticket["summary"]
