"""How large a change must be to count, judged by how far untouched nodes move."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from ..correction import column_medians
from ..levels import FULL_DAY_H
from ..signals import MAD_TO_STD

# A change is measured over at most this many days of data on each side.
WINDOW_DAYS = 7
# The movement of untouched nodes is measured over these numbers of days after a change.
LENGTHS = (1, 2, WINDOW_DAYS)
_FIGURES = ("moved_c", "threshold_c", "repair_threshold_c", "usual_uncertainty")
# A change must be this many standard deviations of that movement. The figure is high because real
# nodes have far more large movements than a normal distribution does.
_STANDARD_DEVIATIONS = 5.5
# A noted repair is one test on a known day, not a search of all nodes and days, and so needs fewer.
_REPAIR_STANDARD_DEVIATIONS = 4
# `airflow` is searched only on nodes with a weak fan, which is evidence already.
_AIRFLOW_STANDARD_DEVIATIONS = 3.5
# Jobs load the sockets unevenly, so the smallest change of one socket is this many times larger.
_ONE_SOCKET_FACTOR = 1.5
# With few comparisons, a node is assumed to move by this many °C, as nodes of real clusters do.
NODE_NOISE_C = 1.5
# The same for the median of a whole group, in which the nodes' own movements cancel.
FLEET_NOISE_C = 0.5
# Utilisation says less about heat than power does, so without power this much more is assumed.
_BY_USE_FACTOR = 2
# The assumed movement counts as much as this many comparisons.
_ASSUMED_COMPARISONS = 5
# With fewer other nodes than this on a day, the group's other days are used instead.
_MIN_NODES_ON_DAY = 10

# The weight of a day in a mean, from 0 to 1.
DAY_WEIGHT = (pl.col("weight") / FULL_DAY_H).clip(0, 1)


def uncertainty(days_before: pl.Expr, days_after: pl.Expr) -> pl.Expr:
    """Return the relative standard error of a difference of two means over so many full days."""
    return (1 / days_before + 1 / days_after).sqrt()


def for_window(figure: str, days_after: pl.Expr) -> pl.Expr:
    """Pick a figure of `with_movement`, for the window that suits so many days after a change."""
    short, medium, long = (f"{figure}_{length}" for length in LENGTHS)
    return pl.when(days_after <= 1).then(short).when(days_after <= 4).then(medium).otherwise(long)


def with_movement(series: pl.DataFrame, assumed_c: float, min_c: float) -> pl.DataFrame:
    """Add how far each series moved from each day on, and the threshold for a change on that day.

    `series` is sorted by signal, node and day. Each node's mean from that day on is compared with
    its mean before. `moved_c` is that change, and the spread of these changes in the group sets
    `threshold_c`, which is at least `min_c`. `repair_threshold_c` is for a noted repair.
    `usual_uncertainty` is that of the group's typical comparison.

    Each of those four names ends with a length of window, as in `moved_c_7`. The figures are null
    on a series' first day.
    """
    names = [f"{figure}_{length}" for length in LENGTHS for figure in _FIGURES]
    figures = np.full((len(names), len(series)), np.nan)
    columns = series.with_row_index("row").select(
        "row", "signal", "group", "node", "day", "value", "by_use", DAY_WEIGHT
    )
    for group in columns.partition_by("signal", "group"):
        assumed = assumed_c * (_BY_USE_FACTOR if group["by_use"][0] else 1)
        for column, values in zip(figures, _group_figures(group, assumed, min_c), strict=True):
            column[group["row"].to_numpy()] = values
    return series.hstack(
        [pl.Series(*pair, nan_to_null=True) for pair in zip(names, figures, strict=True)]
    )


def _group_figures(group: pl.DataFrame, assumed_c: float, min_c: float) -> Iterator[np.ndarray]:
    """Yield the columns of `with_movement`, in order, for the rows of one signal in one group."""
    signal, host = group["signal"][0], group["node"].rle_id().to_numpy()
    day = group["day"].unique().sort().search_sorted(group["day"]).to_numpy()
    deviations = _AIRFLOW_STANDARD_DEVIATIONS if signal == "airflow" else _STANDARD_DEVIATIONS
    least_c = min_c * (_ONE_SOCKET_FACTOR if signal.startswith("cpu") and signal != "cpu" else 1)

    # A window's sum is the difference between two running totals. It ends where its series does.
    weight, row = group["weight"].to_numpy(), np.arange(len(group))
    totals = np.pad(
        np.cumsum([weight, weight * group["value"].to_numpy()], axis=1), [(0, 0), (1, 0)]
    )
    edges = np.append(0, np.bincount(host).cumsum())
    first, end = edges[host], edges[host + 1]
    has_past = np.where(row > first, 1, np.nan)
    days_before, before = has_past * (
        totals[:, :-1] - totals[:, np.maximum(row - WINDOW_DAYS, first)]
    )
    for length in LENGTHS:
        days_after, after = totals[:, np.minimum(row + length, end)] - totals[:, :-1]
        moved_c = after / days_after - before / days_before
        # Each grid has a row for each node and a column for each day.
        grids = np.full((2, host[-1] + 1, day.max() + 1), np.nan)
        grids[:, host, day] = moved_c, np.sqrt(1 / days_before + 1 / days_after)
        count, spread_c, usual_uncertainty = _usual_movement(*grids)
        known = count * spread_c**2 + _ASSUMED_COMPARISONS * assumed_c**2
        deviation_c = np.sqrt(known / (count + _ASSUMED_COMPARISONS))
        yield moved_c
        for needed in (deviations, min(deviations, _REPAIR_STANDARD_DEVIATIONS)):
            yield has_past * np.maximum(needed * deviation_c, least_c).round(6)[day]
        yield has_past * usual_uncertainty[day]


def _usual_movement(moved_c: np.ndarray, uncertainties: np.ndarray) -> np.ndarray:
    """Return each day's number of comparisons, their spread in °C, and their median uncertainty."""
    known = ~np.isnan(moved_c)
    distances = np.abs(moved_c - column_medians(moved_c, 1))
    by_day = np.array(
        [
            known.sum(axis=0),
            MAD_TO_STD * column_medians(distances, 1),
            column_medians(uncertainties, 1),
        ]
    )
    has_few = by_day[0] < _MIN_NODES_ON_DAY
    # Windows on nearby days overlap, so two windows' worth of days counts as one comparison. A real
    # change spoils that many days too, so the spread is used only once they are a small share.
    count, of_all_days = known.sum() // (2 * WINDOW_DAYS), [0.0, 0.0, 1.0]
    if count >= _ASSUMED_COMPARISONS and (has_few & (by_day[0] > 0)).any():
        moves = moved_c[known]
        spread_c = MAD_TO_STD * np.median(np.abs(moves - np.median(moves)))
        of_all_days = [count, spread_c, np.median(uncertainties[known])]
    by_day[:, has_few] = np.array(of_all_days)[:, None]
    return by_day
