"""The command `show`, which tells the story of one node, GPU, rack, job or user."""

import re
from functools import partial
from pathlib import Path
from typing import Annotated

import polars as pl
import typer

from coldaisle.core.errors import UsageError
from coldaisle.core.tables import NODE_STEPS, TABLES, TELEMETRY
from coldaisle.lake.clusters import open_clusters
from coldaisle.reports.lookup import Story
from coldaisle.reports.lookup.find import find, known_names, suggestions
from coldaisle.reports.lookup.layout import Kind, layout
from coldaisle.reports.lookup.text import TextWriter, split_story
from coldaisle.reports.view import View

from . import output
from .options import FormatOption, SitesOption
from .text_output import CONTROL_CHARACTERS, Format

# The tables whose files a run may replace. Listing the two largest would take too long.
_REWRITTEN = [table for table in TABLES.values() if table not in (TELEMETRY, NODE_STEPS)]


def show(
    kind: Annotated[Kind, typer.Argument(help="What to look up.")],
    name: Annotated[str, typer.Argument(help="The name, the job's ID, or NODE:N for a GPU.")],
    sites: SitesOption = None,
    style: FormatOption = Format.TABLE,
    in_full: Annotated[bool, typer.Option("--all", help="Show every row of long tables.")] = False,
    days: Annotated[int, typer.Option(min=1, help="The number of days of daily readings.")] = 28,
) -> None:
    """Show what is known about one node, GPU, rack, job or user, from all of the site's history.

    JSON has every figure and table, and CSV has the figures without the tables. With several
    sites, the command answers for each one that knows the name.
    """
    clusters = open_clusters(sites or [Path()])
    views = {cluster: View(site.lake, site.settings) for cluster, site in clusters.items()}
    name = name.strip()
    stories = {
        cluster: story
        for cluster, view in views.items()
        if (story := view.lake.read_consistently(_REWRITTEN, partial(find, view, kind, name, days)))
    }
    if not stories:
        known = pl.concat(known_names(view, kind) for view in views.values()).unique()
        close = suggestions(name, known)
        listing = {
            "node": "nodes",
            "gpu": "components",
            "rack": "rack_days",
            "job": "jobs",
            "user": "user_profiles",
        }[kind]
        hint = (
            f"Did you mean {', '.join(close)}?"
            if close
            else f"`coldaisle query {listing}` lists them."
        )
        raise UsageError(f"There is no {kind} {name!r}. {hint}")
    if style is not Format.TABLE:
        records = (_records(cluster, story, kind, style) for cluster, story in stories.items())
        output.show(pl.concat(records, how="diagonal_relaxed"), style)
        return
    for cluster, story in stories.items():
        for line in TextWriter(views[cluster].settings, in_full).lines(story, layout(kind)):
            print(re.sub(CONTROL_CHARACTERS, " ", line))


def _records(cluster: str, story: Story, kind: Kind, style: Format) -> pl.DataFrame:
    """Return the rows of facts. For JSON, each has its tables in the column `tables`."""
    facts = story["facts"].reverse().select(pl.lit(cluster).alias("cluster"), pl.exclude("cluster"))
    if style is Format.CSV:
        return facts
    tables = (
        pl.DataFrame({name: rows.to_struct().implode() for name, rows in own.items()})
        for _, own in split_story(story, layout(kind))
    )
    return facts.with_columns(tables=pl.concat(tables).to_struct())
