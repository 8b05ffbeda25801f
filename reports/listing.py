"""A table that may be too long for its page, and so has a CSV file with every row."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl


@dataclass(frozen=True)
class Listing:
    """A table's `rows`, the name of its CSV `file`, and the `most` rows that a page shows.

    A template loops over the rows that are shown, and calls the macro `csv_link` below them.
    """

    rows: pl.DataFrame
    file: str
    most: int

    @cached_property
    def shown(self) -> list[dict[str, Any]]:
        """Return the rows that the page shows."""
        return self.rows.head(self.most).to_dicts()

    @property
    def total(self) -> int:
        """Return the number of all rows."""
        return len(self.rows)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.shown)

    def __bool__(self) -> bool:
        return self.total > 0


def listings_in(values: Mapping[str, Any]) -> Iterator[Listing]:
    """Yield the listings among a page's values, and among the values of its sections."""
    for value in values.values():
        if isinstance(value, Listing):
            yield value
        elif isinstance(value, Mapping):
            yield from listings_in(value)
