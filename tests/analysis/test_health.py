"""Tests of failed GPUs, slow parts, nodes that are down, and the hours that they cost."""

import polars as pl
import pytest

from coldaisle.core.tables import GPU_IDENTITIES, GPU_JOBS, JOBS, NODE_STATES
from tests.fleets import DAY, HOUR, NAMES, NODE, ONE_TYPE, analyse, march, readings
from tests.support import rows_of

N05, TIME = NODE == "n05", pl.col("time")
GPUS = ("gpu0", "gpu1", "gpu2", "gpu3")
GPU_NODES = ONE_TYPE.with_columns(cores=32, gpus=4)
CPU_NODES = ONE_TYPE.with_columns(cores=32)
DAYTIME = pl.when(HOUR >= 12).then(100.0).when(HOUR < 12).then(0.0)


def busy_gpus(days=3, **changed):
    """Return nodes with four busy GPUs. `changed` maps columns to a condition and a value."""
    steps = readings(days=days)
    noise = pl.int_range(pl.len()).hash(1) % 100 / 100
    for gpu in GPUS:
        usual = {"c": 60 + noise, "w": 350 + 50 * noise, "pct": 100, "mhz": 1400, "xid": 0}
        steps = steps.with_columns(**{f"{gpu}_{end}": 1.0 * one for end, one in usual.items()})
    for name, (when, value) in changed.items():
        before = pl.col(name) if name in steps else pl.lit(None if "lost" in name else 0.0)
        steps = steps.with_columns(pl.when(when).then(value).otherwise(before).alias(name))
    return steps.with_columns(gpu_c=pl.max_horizontal(f"{gpu}_c" for gpu in GPUS), gpu_pct=100.0)


def without(gpu, when):
    return {f"{gpu}_{end}": (when, None) for end in ("c", "w", "pct", "mhz")}


def on_gpus(steps, **options):
    return analyse(steps, nodes=GPU_NODES, **options)


def tickets(found):
    return found.attention["kind", "nodes"].rows()


def job(name, nodes, first, last, **more):
    times = {"start_time": first, "end_time": last}
    return {"job_id": name, "attempt": 1, "nodes": nodes, "user_name": name, **times, **more}


def test_a_hardware_code_is_a_ticket_with_its_action_and_an_applications_code_is_none():
    steps = busy_gpus(
        gpu2_xid=(N05 & (march(3, 4) <= TIME), 48.0), gpu1_xid=((NODE == "n06") & (DAY > 1), 31.0)
    )
    [ticket] = on_gpus(steps).attention.to_dicts()
    assert (ticket["kind"], ticket["components"]) == ("fault", ["n05:gpu2"])
    assert "(Xid 48) at 2025-03-03 04:00 UTC. No earlier failure" in ticket["evidence"]
    assert "--gpu-reset" in ticket["action"]
    assert "scontrol update nodename=n05 state=drain" in ticket["action"]


def test_a_gpu_that_fails_again_says_so_and_its_lost_hours_count():
    lost = N05 & (TIME.is_between(march(1, 4), march(1, 7)) | (march(3, 14) <= TIME))
    steps = busy_gpus(gpu3_xid=(lost, 79.0), gpu3_lost=(lost, 1.0), **without("gpu3", lost))
    found = on_gpus(steps, settings={"cost": {"price_per_gpu_hour": 2}})
    assert "GPU 3 had failed once before" in found.attention["evidence"].item()
    assert "show gpu n05:3" in found.attention["action"].item()
    assert found.lost_hours["cause", "gpu_hours", "cost"].rows() == [
        ("fault", 4, 8),
        ("fault", 10, 20),
    ]


@pytest.mark.parametrize(
    ("column", "since", "check"),
    [
        ("gpu0_ecc_errors", march(3, 5), "memory_errors"),
        ("gpu0_remapped_rows", march(3, 5), "memory_errors"),
        ("gpu0_remap_failed", march(1), "remap_failed"),
        ("gpu0_ecc_errors", march(1), None),
        ("gpu0_corrected_rows", march(3, 5), None),
    ],
)
def test_only_new_uncorrectable_errors_and_failed_remaps_are_faults(column, since, check):
    found = on_gpus(busy_gpus(**{column: (N05 & (since <= TIME), 1.0)}))
    assert found.health_episodes["check"].to_list() == ([check] if check else [])
    assert tickets(found) == ([("fault", ["n05"])] if check else [])


@pytest.mark.parametrize(
    ("where", "gpus", "named"),
    [(N05, GPUS[3:], GPUS[3:]), (N05, GPUS, GPUS), (pl.lit(True), GPUS, ())],
)
def test_gpus_vanish_unless_the_whole_collector_has_stopped(where, gpus, named):
    gone = {}
    for gpu in gpus:
        gone |= without(gpu, where & (march(3, 12) <= TIME))
    parts = on_gpus(busy_gpus(**gone)).attention.filter(kind="fault")["components"]
    assert parts.to_list() == ([[f"n05:{gpu}" for gpu in named]] if named else [])


def test_a_swap_ends_the_ticket_starts_a_new_history_and_is_judged_as_a_repair():
    identities = rows_of(
        GPU_IDENTITIES,
        time=[march(1), march(2, 9), march(2, 12), march(3, 23)],
        node="n05",
        component="gpu3",
        uuid=["old", "old", "new", "new"],
    )
    first = N05 & TIME.is_between(march(2, 4), march(2, 9))
    swapped = on_gpus(busy_gpus(gpu3_xid=(first, 48.0)), more={GPU_IDENTITIES: identities})
    assert tickets(swapped) == []
    assert swapped.repairs["node", "time"].rows() == [("n05", march(2, 12))]
    both = busy_gpus(gpu3_xid=(first | (N05 & (march(3, 20) <= TIME)), 48.0))
    episodes = on_gpus(both, more={GPU_IDENTITIES: identities}).health_episodes
    assert episodes["uuid", "earlier"].rows() == [("old", 0), ("new", 0)]


def cards(*periods):
    """Return `gpu_identities` for n05, from each period's ends and the UUIDs in its places."""
    rows = (
        {"time": time, "node": "n05", "component": f"gpu{place}", "uuid": uuid}
        for *ends, uuids in periods
        for time in ends
        for place, uuid in enumerate(uuids)
    )
    return {GPU_IDENTITIES: rows_of(GPU_IDENTITIES, *rows)}


def test_a_swap_mends_no_other_gpu():
    steps = busy_gpus(gpu1_xid=(N05 & (march(3, 4) <= TIME), 48.0))
    swap = cards((march(1), march(3, 8), "abcd"), (march(3, 9), march(3, 23), "abcX"))
    assert on_gpus(steps, more=swap).attention["components"].to_list() == [["n05:gpu1"]]


@pytest.mark.parametrize("is_replaced", [False, True])
def test_the_missing_card_is_named_after_the_driver_has_renumbered_the_others(is_replaced):
    end = march(3, 20) if is_replaced else march(3, 23)
    periods = [(march(1), march(3, 8), "abcd"), (march(3, 9), end, "acd")]
    periods += [(march(3, 21), march(3, 23), "aXcd")] * is_replaced
    steps = busy_gpus(
        gpu1_xid=(N05 & TIME.is_between(march(3, 4), march(3, 8)), 79.0),
        **without("gpu3", N05 & TIME.is_between(march(3, 9), end)),
    )
    found = on_gpus(steps, more=cards(*periods))
    assert found.health_episodes["component", "uuid", "check", "is_repaired"].rows() == [
        ("gpu1", "b", "vanished", is_replaced),
        ("gpu1", "b", "xid", is_replaced),
    ]
    assert found.lost_hours["gpu_hours"].sum() == end.hour - 8
    assert found.attention["components"].to_list() == [["n05:gpu1"]] * (not is_replaced)


def test_gpus_that_vanish_after_a_failure_go_on_costing_hours():
    lost, changed = N05 & (DAY == 3) & (HOUR < 2), {}
    for gpu in GPUS:
        changed |= without(gpu, N05 & (DAY == 3)) | {f"{gpu}_lost": (lost, 1.0)}
    assert on_gpus(busy_gpus(**changed)).lost_hours["gpu_hours"].sum() == 4 * 24


def test_gpus_of_another_model_are_no_yardstick():
    older = NODE.is_in(NAMES[:3])
    values = {"mhz": 900.0, "w": 250.0}
    steps = busy_gpus(
        days=1, **{f"{g}_{end}": (older, v) for g in GPUS for end, v in values.items()}
    )
    models = rows_of(
        GPU_IDENTITIES, time=march(1), node=NAMES, component="gpu0", model=["a"] * 3 + ["b"] * 37
    )
    assert on_gpus(steps, more={GPU_IDENTITIES: models}).health_episodes.is_empty()


def test_a_ticket_costs_only_the_hours_of_its_own_cause():
    states = rows_of(
        NODE_STATES, node=["n05"], state="drained", start_time=march(1), end_time=march(2)
    )
    steps = busy_gpus(gpu2_xid=(N05 & (march(3, 4) <= TIME), 48.0))
    assert on_gpus(steps, more={NODE_STATES: states}).attention["harm"].to_list() == [100]


def test_siblings_that_are_all_hot_and_slow_do_not_excuse_each_other():
    values = {"c": 88.0, "w": 230.0, "mhz": 1060.0}
    hot = {f"{gpu}_{end}": (N05, value) for gpu in GPUS for end, value in values.items()}
    [parts] = on_gpus(busy_gpus(**hot)).attention.filter(kind="slow")["components"]
    assert len(parts) == 4


def test_a_fault_is_listed_although_nearly_all_other_nodes_have_stopped():
    steps = busy_gpus(days=6, gpu2_xid=(N05 & (DAY == 6), 48.0)).filter(N05 | (DAY < 3))
    assert tickets(on_gpus(steps)) == [("fault", ["n05"])]


def test_a_noted_repair_ends_a_fault_whose_code_stays_on_show():
    steps = busy_gpus(gpu2_xid=(N05 & (march(3, 4) <= TIME), 48.0))
    note = {"kind": "repair", "node": "n05", "time": march(3, 10)}
    assert tickets(on_gpus(steps, notes=[note])) == []


@pytest.mark.parametrize(
    ("changed", "is_slow"),
    [
        ({"gpu1_mhz": 700.0, "gpu1_w": 200.0}, True),
        # It is at its power limit, or idle, or shares its settings with a sibling.
        ({"gpu1_mhz": 1100.0, "gpu1_w": 400.0}, False),
        ({"gpu1_mhz": 210.0, "gpu1_w": 60.0, "gpu1_pct": 0.0}, False),
        ({"gpu1_mhz": 1100.0, "gpu1_w": 250.0, "gpu2_mhz": 1100.0, "gpu2_w": 250.0}, False),
    ],
)
def test_a_low_clock_is_slow_only_if_nothing_explains_it(changed, is_slow):
    found = on_gpus(busy_gpus(**{name: (N05, value) for name, value in changed.items()}))
    assert found.attention.filter(kind="slow")["components"].to_list() == [["n05:gpu1"]] * is_slow


@pytest.mark.parametrize("is_labelled", [True, False])
def test_a_slow_gpu_costs_the_whole_job_that_held_it_and_no_other(is_labelled):
    # `wide` holds GPUs 0 and 1 of two nodes for ten hours, and `beside` the others all day.
    during = TIME.is_between(march(1, 4), march(1, 14), "left")
    rests = NODE.is_in(["n05", "n06"]) & ~during
    idle = {f"gpu{n}_{end}": (rests, v) for n in "01" for end, v in (("pct", 0.0), ("w", 60.0))}
    steps = busy_gpus(days=1, gpu1_mhz=(N05, 700.0), **idle)
    steps = steps.with_columns(gpu1_w=pl.when(N05 & during).then(200.0).otherwise("gpu1_w"))
    jobs = rows_of(
        JOBS,
        job("wide", ["n05", "n06"], march(1, 4), march(1, 14), cpus=16, gpus=4),
        job("beside", ["n05"], march(1), march(2), cpus=8, gpus=2),
    )
    labels = rows_of(
        GPU_JOBS, time=march(1, 5), node="n05", gpu=[*"0123"], job_id=["wide"] * 2 + ["beside"] * 2
    )
    found = on_gpus(steps, more={JOBS: jobs, GPU_JOBS: labels.head(4 * is_labelled)})
    [(name, part, *hours)] = found.job_losses.select("job_id", "component", "^.*_hours$").rows()
    assert (name, part) == ("wide", "gpu1")
    assert hours == pytest.approx([10 * 16 / 2, 10 * 4 / 2], rel=0 if is_labelled else 0.02)
    assert found.lost_hours["node", "cause"].rows() == [("n05", "slow")]


def test_a_chassis_that_draws_too_little_is_one_ticket():
    slow = NODE.is_in(["n12", "n13", "n14", "n15", "n31"]) & (HOUR >= 12)
    found = analyse(days=2, use=DAYTIME, power=-200 * slow, nodes=CPU_NODES)
    assert found.attention["kind", "id", "nodes"].rows() == [
        ("slow", "slow-n12", ["n12", "n13", "n14", "n15"]),
        ("slow", "slow-n31", ["n31"]),
    ]
    assert "drew 50% of the power" in found.attention["evidence"][0]


def test_a_frozen_bmc_a_full_clock_and_a_light_application_are_not_slow():
    light = NAMES[30:36]
    low = NODE.is_in(["n05", "n06", *light]) & (HOUR >= 12)
    steps = readings(days=2, use=DAYTIME, power=-200 * low + HOUR % 2).with_columns(
        pl.when(N05).then(50.0).otherwise("cpu_c").alias("cpu_c"),
        pl.when(N05).then(200.0).otherwise("power_w").alias("power_w"),
        cpu_mhz=pl.when(NODE.is_in(NAMES[6:30])).then(3000.0),
    )
    jobs = rows_of(JOBS, job("light", light, march(1), march(3), cpus=32 * len(light)))
    assert analyse(steps, nodes=CPU_NODES, more={JOBS: jobs}).health_episodes.is_empty()


@pytest.mark.parametrize(("extra_w", "listed"), [(25, [("power", ["n05"])]), (12, [])])
def test_idle_power_a_fifth_above_the_peers_is_a_ticket(extra_w, listed):
    found = analyse(days=2, use=DAYTIME, power=extra_w * N05 * (HOUR < 12) + HOUR % 2)
    assert tickets(found) == listed


def test_a_drained_node_has_its_reason_and_is_neither_silent_nor_unjudged():
    states = rows_of(
        NODE_STATES,
        node=["n05", "n06", "n07"],
        state="drained",
        start_time=[march(2), march(1), march(1)],
        end_time=[None, None, march(1, 6)],
        reason=["bad DIMM", "bad DIMM", "update"],
    )
    steps = readings().filter(~(N05 & (DAY > 1)), NODE != "n06")
    found = analyse(steps, nodes=CPU_NODES, more={NODE_STATES: states})
    assert tickets(found) == [("down", ["n06", "n05"])]
    assert 'for 6.0 days, with the reason "bad DIMM"' in found.attention["evidence"].item()
    listed = found.node_status.filter(pl.col("status") != "normal")
    assert listed["problems"].to_list() == [["down"], ["down"]]
    lost = found.lost_hours.group_by("node").agg(pl.sum("core_hours") / 32).sort("node")
    assert lost.rows() == [("n05", 120), ("n06", 144), ("n07", 6)]


def test_a_node_that_is_drained_for_its_gpu_keeps_its_ticket_and_counts_its_hours_once():
    lost = N05 & (march(3, 4) <= TIME)
    steps = busy_gpus(gpu3_xid=(lost, 79.0), gpu3_lost=(lost, 1.0), **without("gpu3", lost))
    states = rows_of(NODE_STATES, node=["n05"], state="drained", start_time=march(3, 10))
    found = on_gpus(steps, more={NODE_STATES: states})
    assert found.attention["kind", "id", "components"].rows() == [
        ("down", "node-n05", ["n05:gpu3"])
    ]
    assert found.lost_hours["cause", "gpu_hours"].rows() == [("down", 14 * 4), ("fault", 6)]
