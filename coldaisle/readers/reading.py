"""What readers yield, and the state that goes with reading one file."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, Self

import polars as pl
from pydantic import BaseModel

from coldaisle.settings import Parsing
from coldaisle.tables import REJECTS, Table

Rows = tuple[Table, pl.DataFrame]


class Problem(BaseModel, frozen=True):
    """A finding about an input. Until it is published, `subject` is only the archive member."""

    kind: str
    severity: Literal["error", "warning", "info"]
    subject: str
    message: str

    @classmethod
    def unreadable(cls, subject: str, message: str) -> Self:
        return cls(kind="unreadable_file", severity="error", subject=subject, message=message)


@dataclass
class Reading:
    """One file being read: its settings, and what the readers have noted about it."""

    parsing: Parsing
    member: str = ""
    formats: set[str] = field(default_factory=set)
    problems: list[Problem] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)

    def warn(self, kind: str, message: str) -> None:
        problem = Problem(kind=kind, severity="warning", subject=self.member, message=message)
        if problem not in self.problems:
            self.problems.append(problem)

    def rejects(self, records: pl.DataFrame) -> Rows:
        """`records` has the columns line, reason and text."""
        text = pl.col("text").cast(pl.String).str.head(2000)
        return REJECTS, REJECTS.conform(records.with_columns(text, source=pl.lit(self.member)))


def first_reason(*checks: tuple[pl.Expr, str | pl.Expr]) -> pl.Expr:
    """Why a row is rejected: the reason of the first check that holds, else null."""
    reasons = (
        pl.when(failed).then(pl.lit(reason) if isinstance(reason, str) else reason)
        for failed, reason in checks
    )
    return pl.coalesce(*reasons, pl.lit(None, pl.String)).alias("reason")
