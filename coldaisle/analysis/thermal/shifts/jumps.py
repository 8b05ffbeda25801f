"""Find the days on which a series jumps to a new level, and test noted repairs in the same way."""

import polars as pl

from ..levels import FULL_DAY_H, SERIES_KEY, best_levels
from .noise import DAY_WEIGHT, LENGTHS, WINDOW_DAYS, for_window, uncertainty

# Each side of a change needs this many hours of evidence.
_MIN_EVIDENCE_H = 4
# The two sides' loads may differ by this share of heavy load. Beyond that, the correction for load
# would decide the result.
_MAX_LOAD_GAP = 0.2
# This share of the days on each side must agree with the change, so that a spike is not a jump.
_AGREEING_SHARE = 0.7
# A day agrees if it shows this share of the change. The same share must show in the plain
# temperature, so that a node is not said to change when only its fans or the other nodes did.
_VISIBLE_SHARE = 1 / 3
# A series is searched for jumps only if some day's movement reaches this share of its threshold.
_SEARCH_SHARE = 0.7
# The search proposes a jump if it cuts the squared error by this share of the threshold squared.
_PENALTY_SHARE = 0.25


def find_jumps(series: pl.DataFrame, repairs: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each jump, and one for each signal of each repair that has data around it.

    `series` comes from `with_movement`. `repairs` has the columns node and `repaired_on`. In the
    result, `real` says whether the change passed the test, and `testable` whether there was enough
    evidence for the test.
    """
    series = _with_penalty(series).filter(
        pl.col("penalty").is_not_null() | pl.col("node").is_in(repairs["node"].implode())
    )
    # The day of a repair is partly before it and partly after it, so it counts as neither.
    rows = series.join(repairs.rename({"repaired_on": "day"}), ["node", "day"], "anti")
    rows = rows.sort("day").join_asof(
        repairs.sort("repaired_on"),
        left_on="day",
        right_on="repaired_on",
        by="node",
        check_sortedness=False,
    )
    rows = rows.sort("series", "day")
    first_after_repair = pl.col("repaired_on").ne_missing(
        pl.col("repaired_on").shift().over("series")
    )
    rows = rows.with_columns(repaired_on=pl.when(first_after_repair).then("repaired_on"))
    rows = _with_proposals(rows)

    # Drop the weakest proposal among its neighbours, which gives them more days, and test again.
    strength = pl.col("strength")
    while True:
        tests = _test_boundaries(rows).with_columns(
            strength=pl.when(~pl.col("real"), pl.col("repaired_on").is_null()).then(
                (pl.col("change_c").abs() / pl.col("threshold_c")).round(6)
            )
        )
        weakest = tests.filter(
            (strength < strength.shift(1).over(SERIES_KEY)).fill_null(True),
            (strength <= strength.shift(-1).over(SERIES_KEY)).fill_null(True),
            strength.is_not_null(),
        )
        if weakest.is_empty():
            return tests.drop("strength")
        dropped = weakest.select(*SERIES_KEY, "day", starts_level=False)
        rows = rows.update(dropped, [*SERIES_KEY, "day"])
        rows = rows.filter(pl.col("starts_level").any().over("series"))


def _with_penalty(series: pl.DataFrame) -> pl.DataFrame:
    """Number each `series`, and give the `penalty` of a jump to those that may hold one."""
    near_threshold = pl.any_horizontal(
        pl.col(f"moved_c_{length}").abs() >= _SEARCH_SHARE * pl.col(f"threshold_c_{length}")
        for length in LENGTHS
    )
    lowest_c = pl.min_horizontal(f"threshold_c_{length}" for length in LENGTHS)
    # Applications differ too much in power to search that signal. It is tested only for repairs.
    suspect = pl.col("near").any().over("series") & (pl.col("signal") != "power")
    return series.with_columns(
        series=pl.struct(SERIES_KEY).rle_id(), near=near_threshold, lowest_c=lowest_c
    ).with_columns(
        penalty=pl.when(suspect).then(_PENALTY_SHARE * pl.min("lowest_c").over("series") ** 2)
    )


def _with_proposals(rows: pl.DataFrame) -> pl.DataFrame:
    """Keep the series that may hold a change, and flag each day that may start a new level."""
    repaired = pl.col("repaired_on").is_not_null()
    rows = rows.filter(pl.col("penalty").is_not_null() | repaired.any().over("series"))
    rows = rows.with_columns(pl.col("series").rle_id())
    penalty = pl.when(repaired).then(0.0).otherwise(pl.col("penalty").fill_null(float("inf")))
    inputs = rows.select(
        "series", pl.col("day").rank("dense") - 1, "value", DAY_WEIGHT, penalty.alias("penalty")
    )
    level = pl.lit(pl.Series(best_levels(*(column.to_numpy() for column in inputs))))
    continues = pl.col("series") == pl.col("series").shift()
    return rows.with_columns(
        starts_level=(continues & ((level != level.shift()) | repaired)).fill_null(False)
    )


def _test_boundaries(rows: pl.DataFrame) -> pl.DataFrame:
    """Compare the days just after each flagged day with the days just before it."""
    level = pl.col("level")
    rows = rows.with_columns(level=pl.col("starts_level").cum_sum().over("series"))
    position, length = (
        count.over("series", "level") for count in (pl.int_range(pl.len()), pl.len())
    )
    rows = rows.with_columns(
        position=position, length=length, is_last=level == level.max().over("series")
    )
    # A level's first days follow its own boundary, and its last days precede the next boundary.
    windows = pl.concat(
        [
            rows.filter(pl.col("length") - pl.col("position") <= WINDOW_DAYS, ~pl.col("is_last"))
            .with_columns(level + 1, after=False),
            rows.filter(pl.col("position") < WINDOW_DAYS, level > 0).with_columns(after=True),
        ]
    )  # fmt: skip
    after, hours, day = pl.col("after"), pl.col("weight"), pl.col("day")
    before = ~after

    def mean(name: str, side: pl.Expr) -> pl.Expr:
        return (pl.col(name) * DAY_WEIGHT).filter(side).sum() / DAY_WEIGHT.filter(side).sum()

    change = mean("value", after) - mean("value", before)

    def agrees(side: pl.Expr, shown: pl.Expr) -> pl.Expr:
        agreeing = DAY_WEIGHT.filter(side & (shown / change >= _VISIBLE_SHARE)).sum()
        return agreeing >= _AGREEING_SHARE * DAY_WEIGHT.filter(side).sum()

    enough_hours = (
        pl.min_horizontal(hours.filter(side).sum() for side in (before, after)) >= _MIN_EVIDENCE_H
    )
    same_load = (mean("load", after) - mean("load", before)).abs() <= _MAX_LOAD_GAP
    tests = windows.group_by(*SERIES_KEY, "level").agg(
        pl.col("group", "reference").first(),
        pl.col("repaired_on", "is_last", r"^.*_\d+$").filter(after).first(),
        day=day.filter(after).first(),
        second_day=day.filter(after).head(2).last(),
        first_day_h=hours.filter(after).first(),
        before_c=mean("value", before),
        after_c=mean("value", after),
        change_c=change,
        days_before=before.sum(),
        days_after=after.sum(),
        uncertainty=uncertainty(DAY_WEIGHT.filter(before).sum(), DAY_WEIGHT.filter(after).sum()),
        testable=enough_hours & same_load,
        consistent=agrees(after, pl.col("value") - mean("value", before))
        & agrees(before, mean("value", after) - pl.col("value"))
        & ((mean("plain", after) - mean("plain", before)) / change >= _VISIBLE_SHARE),
    )
    # A level of one day is a spike, unless it is a full day that ends the data or it starts it.
    full_first_day = pl.col("first_day_h") >= FULL_DAY_H
    is_repair = pl.col("repaired_on").is_not_null()
    lasting = is_repair | (
        ((pl.col("days_after") > 1) | (pl.col("is_last") & full_first_day))
        & ((pl.col("days_before") > 1) | (level == 1))
    )
    # A node with less evidence than the others needs a larger change.
    less_evidence = (pl.col("uncertainty") / pl.col("usual_uncertainty")).clip(1).sqrt()
    threshold = pl.when(is_repair).then("repair_threshold_c").otherwise("threshold_c")
    large = pl.col("change_c").abs().round(6) >= pl.col("threshold_c")
    return (
        tests.with_columns(
            for_window(name, pl.col("days_after")).alias(name)
            for name in ("threshold_c", "repair_threshold_c", "usual_uncertainty")
        )
        .with_columns(threshold_c=threshold * less_evidence)
        .select(
            *SERIES_KEY,
            "group",
            "day",
            "repaired_on",
            "reference",
            "before_c",
            "after_c",
            "change_c",
            "threshold_c",
            "days_after",
            "testable",
            real=pl.col("testable") & pl.col("consistent") & lasting & large,
            seen_on=pl.when(full_first_day).then(day).otherwise("second_day"),
        )
        .sort(*SERIES_KEY, "day")
    )
