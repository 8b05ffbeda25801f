"""The pseudonyms that stand for users, accounts, jobs and applications, if the site asks for them.

No search can find every name inside other text. So a name is replaced whole, and text that may
hold one is left out.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

import polars as pl

from coldaisle.core.settings import Settings
from coldaisle.core.tables import JOBS, SWEEPS
from coldaisle.lake.store import Lake

# The columns that hold names, and the word with which their pseudonyms begin.
_PREFIXES = {"user_name": "anon", "account": "account", "job_name": "job", "app": "app"}
# What stands for the `text` of notes, and for the `reason` of a node's state.
_TEXT_LEFT_OUT = "The text is left out, because it may hold names."
# The findings whose subject is a user.
_ABOUT_USERS = ("cpu_overuse",)
# The findings that quote no input file and no path. The words of any other kind are left out.
_WITHOUT_NAMES = (
    *_ABOUT_USERS,
    *("clock_offset", "gap", "impossible_reading", "job_without_end", "meter_spike"),
    *(
        "clocks_unclear",
        "low_pdus",
        "unmatched_pdu",
        "misfiled_nodes",
        "missing_input",
        "name_pattern",
        "runaway_jobs",
        "several_meters",
        "slow_fan",
    ),
    *(
        "no_throttle_counters",
        "stuck_sensor",
        "unknown_node_in_notes",
        "unknown_node_type",
        "unmatched_nodes",
    ),
)
_FINDING_LEFT_OUT = "This finding may quote names. `coldaisle status` shows it."


@dataclass(frozen=True)
class Pseudonyms:
    """For each column of names, the pseudonyms by the real names. Without any, nothing changes."""

    by_column: Mapping[str, pl.DataFrame] = field(default_factory=dict)

    @classmethod
    def of(cls, lake: Lake, settings: Settings, columns: Iterable[str] = _PREFIXES) -> Self:
        """Number the names in the order of their first jobs, if `report.pseudonyms` is set.

        The numbers stay the same from night to night. They are not derived from the names, so
        nobody can confirm a pseudonym by guessing a name. An application keeps its name if the site
        wrote that name in `workload.apps`, or if it is only in the sweeps. To save time, `columns`
        may list only those that the rows will have.
        """
        if not settings.report.pseudonyms:
            return cls()
        names = {column: _numbered(lake.scan(JOBS), column) for column in {*columns, "app"}}
        swept = set(lake.read(SWEEPS)["app"]) - set(names["app"]["real"])
        kept = pl.Series(sorted({*settings.workload.apps.values(), *swept}), dtype=pl.String)
        names["app"] = pl.concat([pl.DataFrame({"real": kept, "shown": kept}), names["app"]])
        return cls(names | {"app": names["app"].unique("real", keep="first")})

    def apply(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Replace the rows' names, and leave out their free text."""
        if not self.by_column:
            return rows
        changes = [self._shown(rows[name], name) for name in _PREFIXES if name in rows]
        for name in {"text", "reason"} & set(rows.columns):
            has_text = pl.col(name).str.len_bytes() > 0
            changes.append(pl.when(has_text).then(pl.lit(_TEXT_LEFT_OUT)).alias(name))
        rows = rows.with_columns(changes)
        return self._findings(rows) if "subject" in rows else rows

    def real_user(self, name: str) -> str:
        """Return the user whom a pseudonym stands for. Any other name is returned as it is."""
        users = self.by_column.get("user_name")
        return name if users is None else next(iter(users.filter(shown=name)["real"]), name)

    def _findings(self, rows: pl.DataFrame) -> pl.DataFrame:
        kind = pl.col("kind")
        return rows.with_columns(
            subject=pl.when(kind.is_in(_ABOUT_USERS))
            .then(self._shown(rows["subject"], "user_name"))
            .when(kind.is_in(_WITHOUT_NAMES))
            .then("subject")
            .otherwise(kind.str.replace_all("_", " ")),
            message=pl.when(kind.is_in(_WITHOUT_NAMES))
            .then("message")
            .otherwise(pl.lit(_FINDING_LEFT_OUT)),
        )

    def _shown(self, names: pl.Series, column: str) -> pl.Expr:
        """Return the names' pseudonyms. Those that no stored job has yet share one, `*-new`."""
        known = self.by_column[column].filter(pl.col("real").is_in(names.unique().implode()))
        real, new = pl.col(names.name), f"{_PREFIXES[column]}-new"
        shown = real.replace_strict(known["real"], known["shown"], default=pl.lit(new))
        return pl.when(real.is_not_null()).then(shown).alias(names.name)


def _numbered(jobs: pl.LazyFrame, column: str) -> pl.DataFrame:
    """Return each `real` name in a column of `jobs`, with the pseudonym that is `shown` for it."""
    return (
        jobs.drop_nulls(column)
        .group_by(real=column)
        .agg(first=pl.coalesce("submit_time", "start_time").min(), job=pl.min("job_id"))
        .sort("first", "job", "real", nulls_last=True)
        .select("real", shown=pl.format(f"{_PREFIXES[column]}-{{}}", pl.row_index() + 1))
        .collect()
    )
