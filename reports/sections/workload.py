"""The sections about placement advice and the quality of the data."""

import polars as pl

from coldaisle.core.tables import CLOCK_TRIALS, FINDINGS, LADDERS, NODE_GRADES, PLACEMENT, STEERING

from ..listing import Listing
from ..view import View
from . import Section

# The most applications in the table of advice.
_MAX_ROWS = 100
# The most findings that are shown with the same kind and severity.
_MAX_FINDINGS_PER_KIND = 5


def placement(view: View) -> Section:
    """Return the nodes' grades, each application's advice and the results of steering."""
    rows = view.read(PLACEMENT).filter(rank=1)
    loads = view.read(LADDERS).filter(rung=1).group_by(grade="lowest_grade")
    grades = (
        view.read(NODE_GRADES)
        .group_by("grade")
        .agg(pl.len(), headroom_c=pl.median("full_load_headroom_c"))
        .join(loads.agg(low=pl.min("load"), high=pl.max("load")), "grade", "left")
        .sort("grade", descending=True, nulls_last=True)
    )
    advised = rows.filter(pl.col("basis") != "default")
    return {
        "advised": Listing(advised, "advice.csv", _MAX_ROWS),
        "unchanged": len(rows) - len(advised),
        "grades": grades.to_dicts() if grades["grade"].count() else [],
        "trials": Listing(view.read(CLOCK_TRIALS), "clock-trials.csv", _MAX_ROWS),
        "steering": view.read(STEERING).to_dicts(),
    }


def findings(view: View) -> Section:
    """Return the findings to show, most severe first, and their counts.

    `problems` counts errors and warnings. A period's report leaves out findings that are known to
    lie outside the period.
    """
    rows = view.read(FINDINGS)
    if view.period:
        outside_period = (pl.col("last_seen") < view.period.start) | (
            pl.col("first_seen") >= view.period.end
        )
        rows = rows.filter(~outside_period.fill_null(False))
    rows = rows.sort(
        pl.col("severity").cast(pl.Enum(["error", "warning", "info"])), maintain_order=True
    )
    shown = pl.int_range(pl.len()).over("kind", "severity") < _MAX_FINDINGS_PER_KIND
    return {
        "rows": Listing(
            rows.sort(~shown, maintain_order=True), "findings.csv", rows.select(shown.sum()).item()
        ),
        "problems": (rows["severity"] != "info").sum(),
    }
