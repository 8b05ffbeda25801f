"""The options that save energy: warmer air, switching nodes off, repairs, and ending waste."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from coldaisle.core.hostlist import fold_hostlist

from ..attention.wording import count, first_names
from ..facility.cooling import CoolingModel
from .estimate import DRAWS, HOURS_PER_YEAR, Saving, value_and_interval

# A normal distribution has 90% of its values within this many standard deviations.
_Z_90 = 1.645
# A sentence names at most this many nodes.
_MAX_NAMED = 6
# The energy of healthy nodes is a yardstick only if there are at least this many.
_MIN_HEALTHY = 3


def warmer_supply(
    rise_c: float, model: CoolingModel, hours: pl.DataFrame, margins: pl.DataFrame
) -> Saving | None:
    """Return the saving of a warmer supply, or None if the power of the computers is unknown.

    `hours` is `facility_hours`. `margins` has each node's `supply_rise_c`, and its `fixed` one.
    """
    it_kw, nodes_kw = hours.select(pl.mean("it_kw", "nodes_kw")).row(0)
    if not (it_kw or nodes_kw):
        return None
    (nodes, cooling), (_, cooling_now) = (model.effects(rise, DRAWS) for rise in (rise_c, 0))
    it_kwh = HOURS_PER_YEAR * (it_kw or nodes_kw)
    cooling_saved, added = it_kwh * (cooling_now - cooling), it_kwh * (nodes - 1)
    basis = (
        f"The cooling would use {_less(cooling_saved[0])}, and the nodes {_less(-added[0])}, on an"
        f" IT load of {it_kwh / HOURS_PER_YEAR:,.1f} kW{'' if it_kw else ' at the nodes'}."
        f" {model.basis()}"
    )
    over = margins.filter(pl.col("supply_rise_c") < rise_c).sort("supply_rise_c", "node")
    repairs = over.filter(pl.col("fixed") >= rise_c)["node"].to_list()
    return Saving(
        "warmer_supply",
        rise_c,
        f"Supply air {abs(rise_c):g} °C {'warmer' if rise_c >= 0 else 'cooler'}",
        value_and_interval(cooling_saved - added),
        basis,
        _limit_risk(over, repairs, len(margins), rise_c),
        over["node"].to_list(),
        repairs,
    )


def _less(kwh: float) -> str:
    return f"{abs(kwh):,.0f} kWh {'less' if kwh >= 0 else 'more'}"


def _limit_risk(over: pl.DataFrame, repairs: Sequence[str], judged: int, rise_c: float) -> str:
    """Say which nodes would pass a limit, and whether repairs would prevent that."""
    if not judged:
        return "It is unknown which nodes would pass a limit. That needs their temperatures."
    if over.is_empty():
        return f"None of {count(judged, 'node')} would pass its inlet limit, or its CPU limit."
    text = (
        f"{len(over):,} of {count(judged, 'node')} would pass the inlet limit, or the CPU limit at"
        " full load"
    )
    if rise_c > 0 and (already := len(over.filter(pl.col("supply_rise_c") < 0))):
        text += f", of which {already:,} would do so today"
    if len(repairs) == len(over):
        effect = "unlock this rise" if rise_c > 0 else "end that"
        return f"{text}. Repairing {_named(repairs)} would {effect}."
    others = f"{len(over) - len(repairs):,}"
    if repairs:
        return f"{text}. Repairing {_named(repairs)} would still leave {others}."
    return f"{text}. No repair on the list would change that."


def _named(nodes: Sequence[str]) -> str:
    return fold_hostlist(nodes) if len(nodes) <= _MAX_NAMED else first_names(nodes)


def power_off(replayed: Mapping[str, Any], boot_s: float, idle_s: float) -> Saving:
    """Return the saving of switching idle nodes off, from a row of `power_saving`."""
    hours = (replayed["end_time"] - replayed["start_time"]).total_seconds() / 3600
    value, low, high = (
        replayed[f"saved{end}_kwh"] * HOURS_PER_YEAR / hours for end in ("", "_low", "_high")
    )
    kept, switchable = replayed["always_on"], replayed["switchable"]
    basis = (
        f"In a replay of {hours:,.0f} hours, {len(kept):,} of {len(kept + switchable):,} nodes"
        f" stayed on, and the others were switched off after {idle_s / 60:g} idle minutes. They"
        f" were off for {replayed['off_share']:.0%} of all node time. Cooling is not counted."
    )
    risk = (
        f"{replayed['delayed_jobs']:,} of {count(replayed['jobs'], 'job')} would have waited"
        f" {boot_s / 60:g} minutes for a boot, and the mean wait would have changed by"
        f" {replayed['extra_wait_s'] / 60:+z,.1f} minutes. There would be"
        f" {replayed['boots'] * 24 / hours:,.0f} boots a day, and a node can fail to come back."
    )
    title = "Switching idle nodes off"
    return Saving("power_off", 1, title, (value, low, high), basis, risk, switchable)


def fixed_tickets(tickets: pl.DataFrame, nodes: pl.DataFrame) -> Iterator[Saving]:
    """Yield the saving of fixing each ticket in `attention` whose nodes' extra power is known.

    `nodes` has node, peers, `healthy` and `extra_w`, the mean power above the peers'. A repaired
    node becomes like some healthy node, so their spread gives the interval.
    """
    healthy = pl.col("extra_w").filter("healthy")
    nodes = nodes.with_columns(
        pl.col("extra_w") - healthy.median().over("peers"),
        spread_w=pl.when(healthy.count() >= _MIN_HEALTHY).then(healthy.std()).over("peers"),
    ).drop_nulls(["extra_w", "spread_w"])
    for ticket in tickets.filter(~pl.col("kind").is_in(["room", "silent", "fleet"])).to_dicts():
        known = nodes.filter(pl.col("node").is_in(ticket["nodes"]))
        if known.is_empty():
            continue
        extra_w = float(known["extra_w"].sum())
        error_w = _Z_90 * float(np.linalg.norm(known["spread_w"].to_numpy()))
        value, low, high = (
            watts * HOURS_PER_YEAR / 1000
            for watts in (extra_w, extra_w - error_w, extra_w + error_w)
        )
        yield Saving(
            "fix_ticket",
            ticket["rank"],
            f"Fixing ticket {ticket['rank']} ({_named(ticket['nodes'])})",
            (value, low, high),
            f"For the same work, {count(len(known), 'node')} drew {abs(extra_w):,.0f} W"
            f" {'more' if extra_w >= 0 else 'less'} in all than healthy peers, as a mean over idle"
            " and busy hours.",
            "The nodes are out of service during the repair, which may not remove the difference.",
            ticket["nodes"],
        )


def end_waste(waste: pl.DataFrame, hours: float) -> Saving | None:
    """Return the saving of ending the waste that happened in some hours, or None if none did.

    `waste` has user_name, kind and wasted_kwh. Each draw weights the users at random. Only the
    interval's high end counts time-outs, of which each draw takes a random part.
    """
    kwh, timed_out = pl.col("wasted_kwh"), pl.col("kind") == "timed_out"
    users = (
        waste.group_by("user_name")
        .agg(sure=kwh.filter(~timed_out).sum(), unsure=kwh.filter(timed_out).sum())
        .sort("user_name")
    )
    if not (hours and (total := float(waste["wasted_kwh"].sum()))):
        return None
    rng = np.random.default_rng(0)
    sure, unsure = (
        rng.exponential(size=(DRAWS, len(users))) @ users["sure", "unsure"].to_numpy()
    ).T
    timed_out_kwh = float(users["unsure"].sum())
    value, low, _ = value_and_interval(np.append(total - timed_out_kwh, sure))
    high = max(value, np.quantile(sure + rng.random(DRAWS) * unsure, 0.95))
    basis = f"In {hours:,.0f} hours, jobs wasted {value:z,.0f} kWh."
    if timed_out_kwh:
        basis += (
            f" Jobs that timed out used another {timed_out_kwh:,.0f} kWh. They may have saved"
            " checkpoints, so they count only toward the high end."
        )
    years = hours / HOURS_PER_YEAR
    return Saving(
        "end_waste",
        1,
        "Ending the waste",
        (value / years, low / years, high / years),
        basis,
        "Freed cores and GPUs still draw power, unless other jobs use them or their nodes are"
        " switched off. A job that asks for too little runs slower or fails.",
    )


def gpu_clocks(advice: pl.DataFrame, max_slowdown: float) -> Saving | None:
    """Return the saving if the jobs that still run at the default got their advised clock."""
    if (rows := advice.drop_nulls("gpu_freq_mhz")).is_empty():
        return None
    # The applications share the predictor's errors, so their intervals simply add up.
    kwh, low, high = (
        float((rows["kwh_per_year"] * (1 - rows[f"energy_ratio{end}"])).sum())
        for end in ("", "_high", "_low")
    )
    measured = (rows["basis"] == "measured").sum()
    return Saving(
        "gpu_clocks",
        1,
        f"Lower GPU clocks for {count(len(rows), 'application')}",
        (kwh, low, high),
        f"Trials have measured the gain of {measured} of them, and the rest is predicted. Jobs that"
        " already get their clock do not count.",
        f"Some may take over {max_slowdown:.0%} longer. Set `steering.gpu_partitions`"
        " to start a trial, which withdraws any clock that does so.",
    )
