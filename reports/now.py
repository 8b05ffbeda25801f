"""The page and the gauges that `watch` writes after each pass."""

import json
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from coldaisle.core.atomic import write_text
from coldaisle.core.settings import Settings
from coldaisle.core.tables import JOBS
from coldaisle.core.tables.job_times import HELD_UNTIL
from coldaisle.core.tables.schema import TEXT, TIME
from coldaisle.core.tables.text import as_csv
from coldaisle.watch.board import COOLANT_JUMP_MARGINS, Board
from coldaisle.watch.jobs import LABELS
from coldaisle.watch.state import State

from .links import ALERTS_SCRIPT
from .listing import Listing
from .pseudonyms import Pseudonyms
from .templating import template

NOW_PAGE = "now.html"
# The harm of each kind of alert, by which the page ranks them.
_HARMS = {
    "loop": 100,
    "room": 90,
    "fault": 80,
    "throttling": 40,
    "slow": 35,
    "worsened": 30,
    "over_limit": 25,
    "power": 20,
    "silent": 10,
}
# Each °C by which a node is above a limit adds this much.
_HARM_PER_DEGREE = 4
# The most alerts, and the most jobs, that the page shows.
_MAX_ROWS = 100
# The map has this many shades on each side of normal.
_SHADES = 3


def alerts_in_force(state: State) -> pl.DataFrame:
    """Return the alerts, with the most harmful first, and then the newest."""
    alerts = sorted(
        state.record.alerts.values(),
        key=lambda a: (
            -_HARMS[a.kind] - _HARM_PER_DEGREE * a.over_c,
            -a.since.timestamp(),
            a.summary,
        ),
    )
    return pl.DataFrame(
        [(a.kind, a.nodes, a.since, f"{a.summary} {a.present}".strip()) for a in alerts],
        {"kind": TEXT, "nodes": pl.List(TEXT), "since": TIME, "summary": TEXT},
        orient="row",
    )


def publish_now(
    folder: Path, state: State, board: Board, pseudonyms: Pseudonyms, wall_time: float
) -> None:
    """Write now.html, its CSV files and coldaisle-watch.prom into a site's `reports` folder."""
    settings, record = board.settings, state.record
    clock = datetime.fromtimestamp(record.clock, UTC)
    running = state.tables.get("jobs", JOBS.empty()).filter(clock < HELD_UNTIL)
    labels = state.tables.get("labels", LABELS.to_frame()).join(
        running, ["job_id", "start_time"], "semi"
    )
    surprise = (pl.col("load") - pl.col("expected_load")).abs()
    alerts = Listing(alerts_in_force(state), "now-alerts.csv", _MAX_ROWS)
    jobs = Listing(
        pseudonyms.apply(labels).sort(-surprise, "job_id", nulls_last=True),
        "now-jobs.csv",
        _MAX_ROWS,
    )
    page = template(NOW_PAGE).render(
        settings=settings,
        zone=ZoneInfo(settings.timezone),
        clock=clock if record.clock else None,
        written=datetime.fromtimestamp(wall_time, UTC),
        alerts=alerts,
        jobs=jobs,
        demoted=record.demoted,
        maps=_maps(board, state, alerts.rows),
        root="",
        home="",
        current=NOW_PAGE,
        watched=True,
    )
    files = {listing.file: as_csv(listing.rows) for listing in (alerts, jobs)}
    files |= {NOW_PAGE: page, "coldaisle-watch.prom": _gauges(state, settings, wall_time)}
    shown = {"written": 1000 * wall_time, "rows": alerts.rows.drop("since").to_dicts()}
    files[ALERTS_SCRIPT] = f"window.alerts = {json.dumps(shown)};\n"
    for name, text in files.items():
        write_text(folder / name, text, durable=False)


def _maps(board: Board, state: State, alerts: pl.DataFrame) -> list[dict[str, object]]:
    """Return maps of the highest excess and of the inlets, with cells from the top slot down."""
    clock, margin_c = state.record.clock, board.settings.thermal.margin_c
    alerted = alerts.filter(pl.col("kind") != "room")["nodes"].explode().implode()
    above_c = board.current("inlet_c", clock) - board["usual_inlet_c"]
    maps: list[dict[str, object]] = []
    for title, values, full_c in (
        ("Temperature above the heat model's", board.excess_c(clock), board.settings.watch.worse_c),
        ("Inlet temperature above its usual daily high", above_c, COOLANT_JUMP_MARGINS * margin_c),
    ):
        if np.isnan(values).all():
            continue
        value = pl.Series(values, nan_to_null=True)
        shade = (value * _SHADES / full_c).round().clip(-_SHADES, _SHADES).cast(pl.Int64)
        cells = board.usual.select(
            "node",
            rack=pl.concat_str("room", "rack", separator=" ", ignore_nulls=True),
            value=value.round(1),
            shade=shade,
            alerted=pl.col("node").is_in(alerted),
        ).sort(pl.lit(board.usual["slot"]), descending=True, maintain_order=True)
        maps.append({"title": title, "full_c": full_c, "cells": cells.to_dict(as_series=False)})
    return maps


def _gauges(state: State, settings: Settings, wall_time: float) -> str:
    record, registry = state.record, CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"coldaisle_watch_{name}", meaning, ["cluster", *labels], registry=registry)

    counts = gauge("alerts", "The number of alerts in force.", "kind")
    nodes = gauge("node_alert", "1 for each node that has an alert of its own.", "kind", "node")
    for kind in _HARMS:
        counts.labels(settings.name, kind).set(0)
    for alert in record.alerts.values():
        counts.labels(settings.name, alert.kind).inc()
        for node in alert.nodes if alert.kind != "room" else ():
            nodes.labels(settings.name, alert.kind, node).set(1)
    for name, meaning, value in (
        ("demoted_nodes", "The number of nodes that are off their rungs.", len(record.demoted)),
        ("data_timestamp_seconds", "The time of the newest readings.", record.clock),
        ("pass_timestamp_seconds", "The time of the last pass.", wall_time),
    ):
        gauge(name, meaning).labels(settings.name).set(value)
    return generate_latest(registry).decode()
