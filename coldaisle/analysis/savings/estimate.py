"""One option's saving, and its row of `savings` with the money and the sentence."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from coldaisle.core.tables import SAVINGS

from ..attention.wording import money

HOURS_PER_YEAR = 8760
# The number of random draws behind each interval.
DRAWS = 400


@dataclass(frozen=True)
class Saving:
    """An option. `kwh` is its yearly saving, followed by the ends of the 90% interval."""

    option: str
    number: float
    title: str
    kwh: tuple[float, float, float]
    basis: str
    risk: str
    nodes: Sequence[str] = ()
    repairs: Sequence[str] = ()


def value_and_interval(values: np.ndarray) -> tuple[float, float, float]:
    """Return the first entry, and a 90% interval of the others that always includes it."""
    low, high = np.quantile(values[1:], [0.05, 0.95])
    return values[0], np.minimum(low, values[0]), np.maximum(high, values[0])


def savings_table(
    savings: Iterable[Saving], price: float | None, co2_g_per_kwh: float | None, currency: str
) -> pl.DataFrame:
    """Return the rows of `savings`. Figures are rounded, because none is exact."""
    rows = []
    for saving in savings:
        kwh = [_rounded(n) for n in saving.kwh]
        costs = [None if price is None else _rounded(n * price) for n in saving.kwh]
        co2 = None if co2_g_per_kwh is None else _rounded(saving.kwh[0] * co2_g_per_kwh / 1000)
        worth = "" if costs[0] is None else f", or {money(abs(costs[0]), currency)}"
        effect = f"{'save' if kwh[0] >= 0 else 'cost another'} {abs(kwh[0]):,.0f} kWh a year{worth}"
        summary = (
            f"{saving.title} would {effect} (90% interval of the saving: {kwh[1]:z,.0f} to"
            f" {kwh[2]:z,.0f} kWh)."
        )
        if kwh[1] <= 0 < kwh[0]:
            summary += " It may save nothing."
        rows.append(
            (
                *(saving.option, saving.number, saving.title, *kwh, *costs, co2),
                *(f"{summary} {saving.basis}", saving.risk, [*saving.nodes], [*saving.repairs]),
            )
        )
    return pl.DataFrame(rows, SAVINGS.schema, orient="row")


def _rounded(number: float) -> float:
    """Round to three significant digits, or to a whole number if that is coarser."""
    return float(round(number, min(2 - math.floor(math.log10(abs(number) or 1)), 0)))
