"""Tests of the alerts on leaks and on the racks' power, and of `watch` under a new setpoint."""

import shutil

import polars as pl

from tests.fleets import NODE
from tests.support import configure, update
from tests.watch.conftest import SAMPLE, readings


def at_devices(first, last, device, **columns):
    return (
        readings(first, last)
        .select("time")
        .unique()
        .sort("time")
        .with_columns(device=pl.lit(device), **columns)
    )


def test_a_leak_is_an_alert_at_its_first_sample(watched):
    assert watched.kinds(readings(0, 1)) == []
    wet = readings(1, 2).select("time", "node", coolant_leak=1 * (NODE == "n03"))
    watched.feed(wet, "leaks.csv")
    watched.feed(at_devices(1, 2, "cdu1", Leak=1), "cdu.csv")
    alerts = {alert["kind"]: alert["summary"] for alert in watched.watch(readings(1, 2))}
    assert alerts["fault"].startswith("n03: It reported a coolant leak")
    assert alerts["loop"].startswith("cdu1 (Leak) reports a coolant leak")


def test_a_rack_near_its_limit_is_an_alert_until_it_has_calmed_down(watched):
    configure(watched.root, "limits", rack_kw=5)
    assert watched.kinds(readings(0, 2)) == []
    watched.feed(at_devices(2, 3, "pdu-r1", **{"Rack Power": 4800}), "pdu.csv")
    [alert] = watched.watch(readings(2, 3))
    assert alert["summary"].startswith("Rack r1 drew 4.8 kW by its PDUs, which is 96%")
    watched.feed(at_devices(3, 10, "pdu-r1", **{"Rack Power": 3900}), "pdu.csv")
    assert watched.kinds(readings(3, 10)) == []
    assert len(watched.sent()) == 2


def test_warmer_coolant_makes_no_chip_hotter_than_expected(watched):
    def wet(first, last, rise=0, **more):
        rows = readings(first, last, **more).with_columns(coolant_in_c=30 + rise)
        return rows.with_columns(pl.col("^cpu._c$") + rise - 20)

    shutil.rmtree(watched.root / "lake")
    wet(-576, 0, busy=SAMPLE // 12 % 2 == 1).write_csv(watched.root / "raw" / "sensors.csv")
    update(watched.root)
    assert watched.kinds(wet(0, 6, rise=15)) == []
    assert watched.kinds(wet(6, 12, rise=15, heat=15 * (NODE == "n03"))) == [("worsened", "n03")]
