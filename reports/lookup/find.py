"""The search for one node, GPU, rack, job or user in all of a site's history."""

import difflib

import polars as pl

from coldaisle.analysis.workload.totals import job_totals, waste_totals
from coldaisle.core.tables import COMPONENTS, JOB_WASTE, JOBS, NODE_DAYS, NODES, RACK_DAYS

from ..view import View
from . import Story
from .gpus import daily_work, gpu_story, named_cards
from .jobs import days_of, job_readings, job_story, priced_jobs, rows_about, runs_on
from .layout import Kind
from .nodes import daily_readings, node_story
from .racks import find_rack, rack_names, rack_story
from .users import user_story

# The most names that are suggested after a near miss.
_MAX_SUGGESTIONS = 5
# A job's ID is compared letter by letter with only this many IDs: those that begin most like it.
_MAX_COMPARED = 3000


def find(view: View, kind: Kind, name: str, days: int) -> Story | None:
    """Return the story of a node, GPU, rack, job or user, or None if there is none by that name.

    A node's or GPU's story has its readings of the last `days` days on which the site has any.
    """
    if kind == "node":
        return _find_node(view, name, days)
    if kind == "gpu":
        return _find_gpu(view, name, days)
    if kind == "rack":
        found = find_rack(view, name)
        return rack_story(view, found, view.lake.days(RACK_DAYS)[-days:]) if len(found) else None
    return _find_job(view, name) if kind == "job" else _find_user(view, name)


def _find_node(view: View, name: str, days: int) -> Story | None:
    names = view.lake.read(NODES)["node"]
    matches = [name] if name in names else names.filter(names.str.to_lowercase() == name.lower())
    if len(matches) != 1:
        return None
    wanted = pl.col("node") == matches[0]
    jobs = view.lake.scan(JOBS).filter(pl.col("nodes").list.contains(pl.lit(matches[0]))).collect()
    readings = daily_readings(view, view.lake.days(NODE_DAYS)[-days:], wanted)
    return node_story(view, view.with_pseudonyms(jobs), wanted) | {"days": readings}


def _find_gpu(view: View, name: str, days: int) -> Story | None:
    """Find a GPU as `g06:3`, as `g06:gpu3` or by its UUID."""
    plain, cards = name.lower().replace(":gpu", ":"), named_cards(view.lake.read(COMPONENTS))
    found = cards.filter(
        (pl.col("gpu").str.to_lowercase() == plain) | (pl.col("uuid").str.to_lowercase() == plain)
    )
    if found.is_empty():
        return None
    node, gpu = found.sort(pl.col("gpu") == name, "last_seen")["node", "gpu"].row(-1)
    wanted = pl.col("node") == node
    story = gpu_story(view, wanted) | {
        "days": daily_work(view, view.lake.days(NODE_DAYS)[-days:], wanted)
    }
    return {table: rows.filter(gpu=gpu) for table, rows in story.items()}


def _find_job(view: View, name: str) -> Story | None:
    """Find a job by its ID, or else a task of a job array by its plain number."""
    found = (
        view.lake.scan(JOBS)
        .filter((pl.col("job_id") == name) | (pl.col("raw_id") == name))
        .select("job_id")
        .collect()
    )
    if found.is_empty():
        return None
    wanted = pl.col("job_id") == (name if name in found["job_id"] else found["job_id"][0])
    jobs = priced_jobs(view, wanted)
    runs = {day: runs_on(day, jobs) for day in days_of(view, jobs)}
    readings = [job_readings(view, day, rows) for day, rows in runs.items() if len(rows)]
    return job_story(view, jobs) | ({"readings": pl.concat(readings)} if readings else {})


def _find_user(view: View, name: str) -> Story | None:
    """Find a user by pseudonym or by real name. The story has the pseudonym either way."""
    history = priced_jobs(view, pl.col("user_name") == view.pseudonyms.real_user(name))
    if history.is_empty():
        return None
    waste = waste_totals(rows_about(view, JOB_WASTE, history), history)
    return user_story(view, job_totals(history, view.settings.workload), waste, history)


def known_names(view: View, kind: Kind) -> pl.Series:
    """Return the names of a kind that the site knows, with pseudonyms in place of users' names."""
    if kind == "gpu":
        return named_cards(view.lake.read(COMPONENTS))["gpu"]
    if kind == "rack":
        return rack_names(view)["name"]
    table, column = {"node": (NODES, "node"), "job": (JOBS, "job_id"), "user": (JOBS, "user_name")}[
        kind
    ]
    names = view.lake.scan(table).select(column).drop_nulls().unique().collect()
    return view.with_pseudonyms(names).to_series()


def suggestions(name: str, known: pl.Series) -> list[str]:
    """Return the known names that hold `name`, such as an array's tasks, or else similar ones."""
    lower = known.str.to_lowercase()
    if len(holding := known.filter(lower.str.contains(name.lower(), literal=True))):
        shortest = holding.to_frame("name").sort(pl.col("name").str.len_chars(), "name")
        return shortest["name"].head(_MAX_SUGGESTIONS).to_list()
    for length in range(1, len(name) + 1):
        alike = known.filter(known.str.starts_with(name[:length]))
        if len(known) <= _MAX_COMPARED or alike.is_empty():
            break
        known = alike
    return difflib.get_close_matches(name, known.sort().head(_MAX_COMPARED), _MAX_SUGGESTIONS)
