"""The one segmentation, which splits any series into levels, steps and ramps.

A series may be a component, a node, a whole node type or a room. This module knows nothing about
heat. How far a series must move is set by how far its untouched neighbours moved on the same days.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from .arrays import frame, known_or, mean, median, ratio, robust_std

# A day with this many hours of evidence has full weight. One job lasts for hours, so further hours
# of the same day add little.
FULL_DAY_H = 12
# A day with fewer hours is left out, and each side of a step needs that many.
_MIN_DAY_H, _MIN_SIDE_H = 1, 4
# A step is measured over at most this many days of data on each side.
WINDOW_DAYS = 7
# A step is looked for over these numbers of days after it.
_LENGTHS = (1, 2, WINDOW_DAYS)
# A step must be this many standard deviations of the neighbours' movement. The figure is high,
# because real nodes have far more large movements than a normal distribution does. Those down are
# the larger ones, as when a gentler job follows, so a fall that nobody noted needs that many.
_STANDARD_DEVIATIONS, _FALL_STANDARD_DEVIATIONS = 5, 6.5
# An assumed movement counts as much as this many comparisons.
_ASSUMED_COMPARISONS = 5
# With fewer series than this on a day, their movements on all days are used instead.
_MIN_SERIES_ON_DAY = 10
# The nearest days on each side, and the witness, must show this share of a step.
_VISIBLE_SHARE = 1 / 3
# A rise is sharp if it passes the threshold in one day, or makes this share of its way in two.
_SHARP_SHARE = 0.9
# The loads on the two sides of a step may differ by this share of heavy load.
_MAX_LOAD_GAP = 0.2
# A ramp is looked for in this many of the last days, and must have lasted that many days of data.
_RAMP_SEARCH_DAYS, _MIN_RAMP_DAYS = 120, 6
# A ramp must leave at most this share of the squared error that the best step leaves.
_RAMP_ERROR_SHARE = 0.6
# A ramp's rate must be this many standard errors above zero.
_RAMP_STANDARD_ERRORS = 4


@dataclass(frozen=True)
class Series:
    """Series of one kind, as arrays of series by day. `days` counts from 1970.

    `hours` is the evidence behind each value, and `load` the share of heavy load. `witness` is a
    plainer reading of the same thing, which must show a change too. A change is at least
    `least_c`, and without enough comparisons a series is assumed to move by `assumed_c`.
    """

    days: np.ndarray
    value: np.ndarray
    hours: np.ndarray
    load: np.ndarray
    witness: np.ndarray
    least_c: float
    assumed_c: float

    def packed(self) -> Self:
        """Move each series' usable days to the front. `days` then has a row for each series."""
        usable = ~np.isnan(self.value) & (self.hours >= _MIN_DAY_H)
        order = np.argsort(~usable, axis=1, kind="stable")
        arrays = {
            name: np.take_along_axis(np.where(usable, getattr(self, name), np.nan), order, 1)
            for name in ("days", "value", "hours", "load", "witness")
        }
        return replace(self, **arrays)  # type: ignore[arg-type]

    @property
    def weight(self) -> np.ndarray:
        """Return each day's weight in a mean, from 0 to 1."""
        return known_or(np.minimum(self.hours / FULL_DAY_H, 1))


class Segments(NamedTuple):
    """The steps and the ramps of some series, whose indices are in the column `series`."""

    steps: pl.DataFrame
    ramps: pl.DataFrame


def segment(series: Series, noted: np.ndarray | None = None, ramps: bool = True) -> Segments:
    """Find every step, test each `noted` day for one, and find the ramps that still go on.

    `noted` is an array of series by day. A noted day is partly before its step and partly after
    it, so it counts as neither. In `steps`, `real` says whether a step passed the test, and
    `testable` whether there was enough evidence. A ramp replaces the steps along it.
    """
    noted = np.zeros(series.value.shape, bool) if noted is None else noted
    packed = replace(series, value=np.where(noted, np.nan, series.value)).packed()
    noted_on = np.full(noted.shape, np.nan)
    for row, column in zip(*np.nonzero(noted), strict=True):
        if (later := packed.days[row] > series.days[column]).any() and not later[0]:
            noted_on[row, later.argmax()] = series.days[column]
    search = _Search(packed, noted_on)
    steps = search.steps()
    found = _ramps(packed, steps, search.usual_threshold_c if ramps else np.inf)
    began = found.select("series", began="day")
    along = steps.join(began, "series").filter(
        pl.col("day") >= pl.col("began"), pl.col("noted_on").is_null()
    )
    latest = pl.Series(_latest(packed)).fill_nan(None)
    return Segments(
        *(
            rows.with_columns(
                pl.col("^(day|.*_on)$").cast(pl.Int64).cast(pl.Date),
                latest_c=latest[rows["series"]],
            )
            for rows in (steps.join(along, ["series", "day"], "anti"), found)
        )
    )


def _latest(packed: Series) -> np.ndarray:
    """Return each series' mean over its last two days."""
    count = (~np.isnan(packed.value)).sum(axis=1, keepdims=True)
    return mean(packed.value, packed.weight * (np.arange(packed.value.shape[1]) >= count - 2))


class _Search:
    """The search for steps in packed series. A cut is the index of the first day of a level."""

    def __init__(self, series: Series, noted_on: np.ndarray) -> None:
        self.series, self.noted_on, weight = series, noted_on, series.weight
        self.count = (weight > 0).sum(axis=1)
        sums = {
            name: weight * known_or(getattr(series, name)) for name in ("value", "load", "witness")
        }
        sums |= {"weight": weight, "hours": known_or(series.hours)}
        # A window's sum is the difference between two running totals.
        self.totals = {n: np.pad(v.cumsum(axis=1), [(0, 0), (1, 0)]) for n, v in sums.items()}
        self.rows, self.cuts = np.nonzero((weight > 0) & (np.arange(weight.shape[1]) > 0))
        self.day = np.unique(series.days[self.rows, self.cuts], return_inverse=True)[1]
        self.is_suspect = np.zeros(len(weight), bool)
        self.noise = np.array([self._noise(length) for length in _LENGTHS])
        spreads = self.noise[-1, 0] if len(self.rows) else [series.assumed_c]
        self.usual_threshold_c = max(_STANDARD_DEVIATIONS * np.median(spreads), series.least_c)

    def _sum(self, name: str, rows: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        return np.asarray(self.totals[name][rows, end] - self.totals[name][rows, start])

    def _noise(self, length: int) -> np.ndarray:
        """Return how far the series moved from each day on, and the usual uncertainty of that."""
        rows, cuts = self.rows, self.cuts
        sides = (
            (np.maximum(cuts - WINDOW_DAYS, 0), cuts),
            (cuts, np.minimum(cuts + length, self.count[rows])),
        )
        weights = [self._sum("weight", rows, *side) for side in sides]
        before, after = (
            self._sum("value", rows, *s) / w for s, w in zip(sides, weights, strict=True)
        )
        grids = np.full((2, len(self.count), self.day.max(initial=0) + 1), np.nan)
        grids[:, rows, self.day] = after - before, np.sqrt(1 / weights[0] + 1 / weights[1])
        count = (~np.isnan(grids[0])).sum(axis=0).astype(float)
        spread, uncertainty = robust_std(grids[0]), median(grids[1])
        # Windows on nearby days overlap, so two windows' worth of days is one comparison. A real
        # step spoils that many days too, so they are used only once those are a small share.
        few, pooled = count < _MIN_SERIES_ON_DAY, len(rows) // (2 * WINDOW_DAYS)
        count[few], spread[few], uncertainty[few] = 0, 0, 1
        if pooled >= _ASSUMED_COMPARISONS and few.any():
            count[few], spread[few] = pooled, robust_std(after - before)
            uncertainty[few] = median(grids[1].ravel())
        known = count * spread**2 + _ASSUMED_COMPARISONS * self.series.assumed_c**2
        spread = np.sqrt(known / (count + _ASSUMED_COMPARISONS))
        threshold = np.maximum(_STANDARD_DEVIATIONS * spread, self.series.least_c)
        self.is_suspect[rows[np.abs(after - before) >= 0.7 * threshold[self.day]]] = True
        return np.array([spread, uncertainty])

    def steps(self) -> pl.DataFrame:
        """Cut at the clearest step of each stretch, and search the parts again."""
        is_cut = ~np.isnan(self.noted_on[self.rows, self.cuts])
        lengths = np.full(len(is_cut), WINDOW_DAYS)
        active = self.is_suspect
        while len(at := np.flatnonzero(active[self.rows] & ~is_cut)):
            tests = [self._test(at, is_cut, length) for length in _LENGTHS[1:]]
            clarity = np.array([np.where(test["real"], test["clarity"], 0) for test in tests])
            best, place = (
                clarity.max(axis=0).round(6),
                self.rows[at] * (2 * self.count.max() + WINDOW_DAYS) + self.cuts[at],
            )
            wins = best > 0
            for gap in range(1, WINDOW_DAYS + 1):
                near = place[gap:] - place[:-gap] <= WINDOW_DAYS
                wins[gap:] &= ~near | (best[gap:] > best[:-gap])
                wins[:-gap] &= ~near | (best[:-gap] >= best[gap:])
            is_cut[at[wins]] = True
            lengths[at[wins]] = np.array(_LENGTHS[1:])[clarity.argmax(axis=0)[wins]]
            active = np.isin(np.arange(len(active)), self.rows[at[wins]])
        at = np.flatnonzero(is_cut)
        tests_of_cuts = frame(series=self.rows[at], **self._test(at, is_cut, lengths[at]))
        return tests_of_cuts.filter(pl.col("real") | pl.col("noted_on").is_not_null())

    def _test(
        self, at: np.ndarray, is_cut: np.ndarray, length: int | np.ndarray
    ) -> dict[str, np.ndarray]:
        """Compare the days after each of some possible cuts with the days before it."""
        series, rows, cuts = self.series, self.rows[at], self.cuts[at]
        made = np.concatenate([[-np.inf], np.flatnonzero(is_cut), [np.inf]])
        back, ahead = (
            at - made[made.searchsorted(at) - 1],
            made[made.searchsorted(at, "right")] - at,
        )
        days_before = np.minimum(np.minimum(cuts, back), WINDOW_DAYS).astype(int)
        days_after = np.minimum(np.minimum(self.count[rows] - cuts, ahead), length).astype(int)
        sides = (cuts - days_before, cuts), (cuts, cuts + days_after)
        weights = [self._sum("weight", rows, *side) for side in sides]
        (before, after), (load, new_load), (seen, now_seen) = (
            [self._sum(name, rows, *side) / w for side, w in zip(sides, weights, strict=True)]
            for name in ("value", "load", "witness")
        )
        change, noted_on = after - before, self.noted_on[rows, cuts]
        is_noted, uncertainty = ~np.isnan(noted_on), np.sqrt(1 / weights[0] + 1 / weights[1])
        spread, usual = self.noise[np.digitize(days_after, (2, 5)), :, self.day[at]].T
        deviations = np.where(
            is_noted | (change > 0), _STANDARD_DEVIATIONS, _FALL_STANDARD_DEVIATIONS
        )
        # A series with less evidence than the others needs a larger change.
        threshold = np.maximum(deviations * spread, series.least_c) * np.sqrt(
            np.maximum(uncertainty / usual, 1)
        )

        second = cuts + (days_after > 1)
        shown = [
            *(series.value[rows, day] - before for day in (cuts, second)),
            *(after - series.value[rows, day] for day in (cuts - 1, cuts - 1 - (days_before > 1))),
            now_seen - seen,
        ]
        is_visible = (np.array(shown) * change >= _VISIBLE_SHARE * change**2).all(axis=0)
        # A level of one day is a spike, unless it starts the data or is a full day that ends it.
        is_full = series.hours[rows, cuts] >= FULL_DAY_H
        ends, starts = is_full & (cuts + 1 == self.count[rows]), cuts == 1
        lasts = is_noted | (((days_after > 1) | ends) & ((days_before > 1) | starts))
        # An excess shrinks with the load, so a lighter load cannot be why it grew.
        same_load = (np.abs(new_load - load) <= _MAX_LOAD_GAP) | (
            (change > 0) & (before > -change / 2) & (new_load < load)
        )
        hours = np.minimum(*(self._sum("hours", rows, *side) for side in sides))
        testable = same_load & (hours >= _MIN_SIDE_H)
        # A step in the middle of a day shows half on that day, and half on the next.
        near = [series.value[rows, at] for at in (np.maximum(cuts - 2, 0), cuts - 1, cuts, second)]
        in_two_days = np.maximum(near[2] - near[0], near[3] - near[1])
        return {
            "day": series.days[rows, cuts],
            "last_before_on": series.days[rows, cuts - 1],
            "seen_on": series.days[rows, np.where(is_full, cuts, second)],
            "noted_on": noted_on,
            "before_c": before,
            "after_c": after,
            "threshold_c": threshold,
            "days_after": days_after,
            "is_sharp": (np.abs(near[2] - near[1]) >= threshold)
            | (in_two_days >= np.maximum(threshold, _SHARP_SHARE * change)),
            "clarity": np.abs(change) / uncertainty,
            "testable": testable,
            "real": testable & is_visible & lasts & (np.abs(change).round(6) >= threshold),
        }


class _Ramp(NamedTuple):
    """A series that was level at `before_c` until `day`, and has risen steadily since.

    `witness_c_per_day` is the rate of its witness, which scatters by `wander_c` about the ramp.
    """

    series: int
    day: float
    seen_on: float
    before_c: float
    after_c: float
    threshold_c: float
    c_per_day: float
    rate_error: float
    witness_c_per_day: float
    wander_c: float


def _ramps(packed: Series, steps: pl.DataFrame, threshold_c: float) -> pl.DataFrame:
    """Return the series that have risen steadily by `threshold_c`.

    A ramp looks like a staircase of gentle steps. Only a step down or a sharp one ends it.
    """
    newest = np.fmax.reduce(packed.days, axis=None, initial=0)
    first = np.full(len(packed.days), newest - _RAMP_SEARCH_DAYS)
    falls = steps.filter("real", (pl.col("after_c") < pl.col("before_c")) | pl.col("is_sharp"))
    np.maximum.at(first, falls["series"].to_numpy(), falls["day"].to_numpy())
    used = packed.days >= first[:, None]
    lowest = np.fmin.reduce(np.where(used, packed.value, np.nan), axis=1)
    rising = (_latest(packed) - lowest >= 0.8 * threshold_c) & (used.sum(axis=1) > _MIN_RAMP_DAYS)
    arrays = packed.days, packed.value, packed.weight, packed.witness
    found = [
        _fit_ramp(int(row), threshold_c, *(array[row, used[row]] for array in arrays))
        for row in np.flatnonzero(rising & (packed.days > newest - WINDOW_DAYS).any(axis=1))
    ]
    schema = dict.fromkeys(_Ramp._fields, pl.Float64()) | {"series": pl.Int64()}
    return pl.DataFrame(list(filter(None, found)), schema, orient="row")


def _fit_ramp(
    row: int,
    threshold_c: float,
    day: np.ndarray,
    value: np.ndarray,
    weight: np.ndarray,
    witness: np.ndarray,
) -> _Ramp | None:
    """Fit a level followed by a ramp. Return None if a step fits as well, or the rise is unsure."""
    # Row n holds the shape that starts after day n.
    shapes = np.clip(day - day[:-1, None], 0, None)
    errors, rates = _fit_shapes(shapes, value, weight)
    start = int(errors.argmin())
    ramp, rate, days = shapes[start], float(rates[start]), len(day) - start - 1
    # The days before the ramp scatter alike under both shapes, so they must not dilute the test.
    near = slice(max(start - days, 0), None)
    if days < _MIN_RAMP_DAYS or rate * ramp[-1] < threshold_c:
        return None
    step_error = _fit_shapes(np.sign(shapes[near, near]), value[near], weight[near])[0].min()
    if (
        _fit_shapes(ramp[None, near], value[near], weight[near])[0][0]
        > _RAMP_ERROR_SHARE * step_error
    ):
        return None
    middle = start + days // 2
    for half in (slice(start, middle + 1), slice(middle, None)):
        if _fit_shapes(ramp[None, half], value[half], weight[half])[1][0] < _VISIBLE_SHARE * rate:
            return None
    level = float(np.average(value - rate * ramp, weights=weight))
    rest = (value - level - rate * ramp) * np.sqrt(weight)
    # One job can last for days, so neighbouring days' errors are alike and count for less.
    alike = np.clip(rest[1:] @ rest[:-1] / max(rest @ rest, 1e-9), 0, 0.9)
    spread = weight @ (ramp - np.average(ramp, weights=weight)) ** 2
    rate_error = np.sqrt(errors[start] / (len(day) - 3) / spread * (1 + alike) / (1 - alike))
    # A series that stays as it is while its neighbours cool down is not rising.
    [witness_error], [witness_rate] = _fit_shapes(ramp[None], witness, weight)
    if rate < _RAMP_STANDARD_ERRORS * rate_error or not witness_rate >= (1 - _VISIBLE_SHARE) * rate:
        return None
    seen = max(start + _MIN_RAMP_DAYS, int((rate * ramp >= threshold_c).argmax()))
    wander_c = np.sqrt(witness_error / weight.sum())
    levels = level, level + rate * ramp[-1], threshold_c
    return _Ramp(row, day[start] + 1, day[seen], *levels, rate, rate_error, witness_rate, wander_c)


def _fit_shapes(
    shapes: np.ndarray, value: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit `value` as a constant plus a multiple of each row. Return the errors and multiples."""
    x = shapes - np.average(shapes, axis=1, weights=weight)[:, None]
    y = value - np.average(value, weights=weight)
    multiples = known_or(ratio((x * weight) @ y, (x * x) @ weight))
    return ((y - multiples[:, None] * x) ** 2 @ weight).round(9), multiples
