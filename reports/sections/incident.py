"""The section that opens the report of an incident."""

from datetime import timedelta

import polars as pl

from coldaisle.analysis.thermal import incident as analysis
from coldaisle.analysis.thermal.rooms import SHARED_MARGIN_SHARE
from coldaisle.core.tables import NOTES, ROOM_STEPS

from ..listing import Listing
from ..view import Period, View
from . import Section
from .figures import time_charts
from .room import room_events, room_sensor_charts

# The most rows in the tables of affected racks, nodes and jobs.
_MAX_ROWS = 200
# The charts begin this long before the onset, or a quarter of the event's length if that is more.
_LEAD_IN = timedelta(hours=6)


def incident(view: View, period: Period) -> Section:
    """Return the event in a period, what it affected, and the notes and charts about it.

    Without an event, `nodes` has the single nodes that stood out in the period.
    """
    margin_c = view.settings.thermal.margin_c
    event, readings = analysis.find_event(
        view.lake, period.start, period.end, view.limits, margin_c
    )
    span = event or analysis.Event(period.start, period.end, "inlet")
    nodes = analysis.affected_nodes(readings, span)
    affected = nodes if event else nodes.clear()
    jobs = analysis.affected_jobs(readings, span, affected)
    start, end = min(period.start, span.onset), max(period.end, span.end)
    notes = view.read(NOTES).filter(pl.col("time") < end, pl.col("until") > start, kind="incident")
    around = max(_LEAD_IN, (span.end - span.onset) / 4, timedelta(seconds=3 * view.step_s))
    charted = view.over(min(start, span.onset - around), max(end, span.end + around / 2))
    marks = {"onset": event.onset, "end": None if event.goes_on else event.end} if event else {}
    rooms = room_events(view.over(start, end))
    if len(rooms) == 1:
        marks = {"start": rooms["start_time"][0], "end": rooms["end_time"][0]}
    places = view.nodes.select("node", "rack", "slot")
    return {
        "event": event,
        "warm_c": SHARED_MARGIN_SHARE * margin_c,
        "reading_counts": view.read_period(ROOM_STEPS)
        .select(pl.count("inlet_c", "cpu_c"))
        .row(0, named=True),
        "racks": Listing(
            analysis.affected_racks(affected, places), "incident-racks.csv", _MAX_ROWS
        ),
        "nodes": Listing(
            nodes.join(places, "node", "left", validate="1:1", maintain_order="left"),
            "incident-nodes.csv",
            _MAX_ROWS,
        ),
        "warmed": nodes["inlet_hit"].sum(),
        "reached_limit": (nodes["over_h"] > 0).sum(),
        "jobs": Listing(view.with_pseudonyms(jobs), "incident-jobs.csv", _MAX_ROWS),
        "failed": jobs["failed"].sum(),
        "throttled": (jobs["throttled_h"] > 0).sum(),
        "room_events": rooms.to_dicts(),
        "notes": notes["text"].unique(maintain_order=True).to_list(),
        "charts": time_charts(charted, marks) + room_sensor_charts(charted, marks),
    }
