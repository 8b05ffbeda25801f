"""What is wrong with each loop now. Its flow, supply and heat go through the one segmentation."""

from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from typing import Any

import numpy as np
import polars as pl

from coldaisle.core.tables import LOOP_TROUBLES
from coldaisle.core.tables.effects import UNTITLED

from .arrays import Grid, known_or, median
from .rooms import SHARED_MARGIN_SHARE
from .segments import WINDOW_DAYS, Series, segment

# Flow is followed as 100 times the logarithm of its fall. This much, which is 14%, is a trouble.
_LEAST_FALL = 15
# How far a healthy loop's series are assumed to move, until there are enough days to tell.
_ASSUMED = {"flow": 3.0, "supply": 0.8, "heat": 1.0}
# A warmer supply is the new normal after this long, as a node's jump is.
_SUPPLY_NEWS = timedelta(days=28)
# A level is compared with this many earlier days too, since a rise may only undo a fall.
_EARLIER_DAYS = 28
# Troubles that begin this near to each other are one, and so are a trouble and a noted change.
SAME_ONSET = timedelta(days=2)
# A node has a fault of its own if it is this many times `margin_c` above its loop's typical node.
_APART_MARGINS = 2
# A sensor that is wet again within this many days shows the same leak.
_SAME_LEAK_DAYS = 2
_OF_FLOW = "(?i)flow|pump|valve"

Trouble = dict[str, Any]


def loop_troubles(
    loops: pl.DataFrame,
    days: pl.DataFrame,
    water: pl.DataFrame,
    members: pl.DataFrame,
    changes: pl.DataFrame,
    span: Sequence[date],
    margin_c: float,
) -> pl.DataFrame:
    """Return `loop_troubles`, from `loop_days`, its own arguments, `node_changes` and the span."""
    nodes = dict(members.sort("node").group_by("unit").agg("node").iter_rows())
    found: list[Trouble] = []
    for one in _troubles(loops, span, margin_c) if len(loops) else ():
        one |= {"loops": [one["loop"]], "nodes": nodes.get(one["loop"], [])}
        if not _is_deliberate(one, changes):
            found.append(one)
    rows: list[Trouble] = [
        one | {"apart": _apart(one, days, span, margin_c)} for one in _merged(found, nodes)
    ]
    leaks = (
        water.filter(pl.col("wet_until").is_not_null())
        .sort("day")
        .with_columns(
            spell=(pl.col("day").diff().dt.total_days() > _SAME_LEAK_DAYS)
            .fill_null(False)
            .cum_sum()
            .over("unit")
        )
        .group_by("spell", loop="unit")
        .agg(pl.max("wet_until"), since=pl.min("day"))
        .filter(pl.col("wet_until").dt.date() >= span[0])
        .sort("since")
        .unique("loop", keep="last")
    )
    rows += (
        leak | {"trouble": "leak", "loops": [leak["loop"]], "nodes": nodes.get(leak["loop"], [])}
        for leak in leaks.to_dicts()
    )
    return pl.DataFrame(rows, LOOP_TROUBLES.schema).fill_nan(None)


def _troubles(loops: pl.DataFrame, span: Sequence[date], margin_c: float) -> Iterator[Trouble]:
    """Yield each loop's troubles that go on, with how all its series have moved since."""
    grid, least_c = Grid.of(loops, "loop", "day"), SHARED_MARGIN_SHARE * margin_c
    dates = grid.times.to_physical().to_numpy()
    fall, less_load = (-100 * np.log(grid[name].clip(1e-3)) for name in ("flow_lpm", "power_kw"))
    values = {"flow": fall, "supply": grid["supply_c"], "heat": grid["excess_c"]}
    # A pump may slow down with the load. Only a fall beyond that of the load is a witness.
    witnesses = {"flow": fall - np.fmax(less_load - median(less_load.T)[:, None], 0)}
    for trouble, value in values.items():
        least = _LEAST_FALL if trouble == "flow" else least_c
        witness, ones = witnesses.get(trouble, value), np.ones(value.shape)
        steps, ramps = segment(
            Series(dates, value, 24 * ones, ones, witness, least, _ASSUMED[trouble])
        )
        rises = steps.filter(pl.col("after_c") > pl.col("before_c"))
        starts = pl.concat(rows.select("series", "day") for rows in (rises, ramps))
        for row, loop in enumerate(grid.nodes):
            known = np.flatnonzero(~np.isnan(value[row]))
            if not len(known) or grid.times[int(known[-1])] < span[0]:
                continue
            begins = starts.filter(series=row)["day"].sort().to_physical().to_numpy()
            onset = _onset(value[row, known], dates[known].searchsorted(begins), least)
            if is_standing := onset is None and trouble == "heat":
                onset = _standing(value[row, known], margin_c)
            if onset is None:
                continue
            at, since = known[onset], grid.times[int(known[onset])]
            if trouble == "supply" and since <= span[-1] - _SUPPLY_NEWS:
                continue
            heat_rise_c = value[row, known[-1]] if is_standing else _rise(values["heat"][row], at)
            yield {
                "loop": loop,
                "trouble": trouble,
                "since": since,
                "flow_lost": round(1 - np.exp(-_rise(fall[row], at) / 100), 4),
                "flow_basis": loops.filter(loop=loop)["flow_basis"].max(),
                "supply_rise_c": _rise(values["supply"][row], at),
                "primary_rise_c": _rise(grid["primary_supply_c"][row], at),
                "heat_rise_c": heat_rise_c,
            }


def _rise(values: np.ndarray, onset: int) -> float:
    """Return how far the newest value is above the week before an onset, or NaN."""
    before, after = (part[~np.isnan(part)] for part in np.split(values, [onset]))
    return round(float(after[-1] - median(before[-WINDOW_DAYS:])), 3) if len(after) else np.nan


def _onset(values: np.ndarray, starts: np.ndarray, least: float) -> int | None:
    """Return where the first rise that has not gone back began. A step may lie within a ramp."""
    for start in map(int, starts):
        onset, before = start, median(values[:start][-WINDOW_DAYS:])
        while onset > max(start - WINDOW_DAYS, 1) and values[onset - 1] - before > least / 4:
            onset -= 1
            before = median(values[:onset][-WINDOW_DAYS:])
        is_raised = values - max(before, median(values[:onset][-_EARLIER_DAYS:])) >= least / 2
        later = is_raised[start + is_raised[start:].argmax() :]
        # One normal day between two bad ones is no recovery.
        if is_raised[-1] and (later[1:] | later[:-1]).all():
            return onset
    return None


def _standing(excess: np.ndarray, margin_c: float) -> int | None:
    """Return where the run of warm days began, if a loop's nodes are warm without any step."""
    normal = np.flatnonzero(excess < margin_c / 2)
    onset = int(normal[-1]) + 1 if len(normal) else 0
    run = excess[onset:][-WINDOW_DAYS:]
    return onset if len(run) >= 3 and known_or(median(run)) >= margin_c else None


def _is_deliberate(one: Trouble, changes: pl.DataFrame) -> bool:
    """Say whether a change of most of its nodes explains a trouble.

    Software moves no water. So less flow needs a note that is about it, or about just these nodes.
    """
    near = (pl.col("time").dt.date() - one["since"]).abs() <= SAME_ONSET
    changed = changes.filter(near, pl.col("is_noted") | (one["trouble"] == "heat"))
    if one["trouble"] == "flow":
        is_own = pl.col("node").is_in(one["nodes"]).all().over("time", "text")
        is_plain = pl.col("text") == UNTITLED
        changed = changed.filter((is_own & is_plain) | pl.col("text").str.contains(_OF_FLOW))
    return 2 * len(set(changed["node"]) & set(one["nodes"])) > len(one["nodes"])


def _merged(found: list[Trouble], nodes: dict[str, list[str]]) -> list[Trouble]:
    """Join like troubles, and drop each that those before it in `_ASSUMED` explain."""
    kept: list[Trouble] = []
    for trouble in _ASSUMED:
        explained = {node for one in kept for node in one["nodes"]}
        joined = _joined([one for one in found if one["trouble"] == trouble], nodes)
        kept += [one for one in joined if not one["nodes"] or not explained >= set(one["nodes"])]
    return kept


def _joined(found: list[Trouble], nodes: dict[str, list[str]]) -> list[Trouble]:
    """Join the troubles of one kind that began together in all loops of a CDU, or of the site."""
    kept: list[Trouble] = []
    # A loop comes before its CDU. A CDU whose nodes are unknown may be behind any like trouble.
    for one in sorted(found, key=lambda one: len(one["nodes"]) or np.inf):
        own = set(one["nodes"])
        if not any(
            own & set(k["nodes"]) if own else k["nodes"] and _are_alike(k, one) for k in kept
        ):
            kept.append(one)
    everyone = {node for own in nodes.values() for node in own}
    for name, whole in [*sorted(nodes.items(), key=lambda unit: -len(unit[1])), ("", everyone)]:
        parts = [one for one in kept if one["nodes"] and set(one["nodes"]) <= set(whole)]
        covered = sorted(node for one in parts for node in one["nodes"])
        if parts[1:] and len(covered) == len(whole) and all(_are_alike(parts[0], p) for p in parts):
            typical = min(parts, key=lambda one: (one["since"], np.nan_to_num(one["flow_lost"])))
            loops = sorted(loop for one in parts for loop in one["loops"])
            kept = [one for one in kept if one not in parts]
            kept.append(typical | {"loop": name or "All loops", "loops": loops, "nodes": covered})
    return kept


def _are_alike(one: Trouble, other: Trouble) -> bool:
    return bool(abs(one["since"] - other["since"]) <= SAME_ONSET)


def _apart(one: Trouble, days: pl.DataFrame, span: Sequence[date], margin_c: float) -> list[str]:
    """Name the nodes whose hottest chip is far above that of the loop's typical node."""
    hottest = pl.col("hottest_c")
    recent = days.filter(
        pl.col("node").is_in(one["nodes"]), pl.col("day") >= max(one["since"], span[0])
    )
    nodes = recent.group_by("node").agg(hottest.quantile(0.75, "lower"))
    far = nodes.filter(hottest > hottest.quantile(0.5, "lower") + _APART_MARGINS * margin_c)
    return sorted(far["node"])
