"""Write the figures that a site may alert on as gauges, in Prometheus' text format."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta

import polars as pl
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily

from coldaisle.analysis.workload.accounts import EnergyUse
from coldaisle.core.tables import (
    ATTENTION,
    ENERGY_LEDGER,
    FACILITY_DAYS,
    FINDINGS,
    GPU_STATUS,
    HOTSPOTS,
    JOB_WASTE,
    LOST_HOURS,
    NODE_RISK,
    NODE_STATUS,
    ROOM_EVENTS,
    ROOM_RISK,
    ROOM_STEPS,
    SENSORS_WITH_LIMITS,
    STATUSES,
    TICKET_KINDS,
)
from coldaisle.core.tables.aggregates import sum_or_null

from .sections.energy import on_one_basis
from .view import View

_J_PER_KWH = 3.6e6


def metrics(view: View, used: EnergyUse | None) -> str:
    """Return the text of coldaisle.prom, for node_exporter's textfile collector."""
    families = []
    for name, meaning, rows in (*_gauges(view), *_energy_gauges(view, used)):
        family = GaugeMetricFamily(f"coldaisle_{name}", meaning)
        for row in (
            rows.drop_nulls("value").with_columns(cluster=pl.lit(view.settings.name)).to_dicts()
        ):
            value = row.pop("value")
            family.add_sample(family.name, {k: text for k, text in row.items() if text}, value)
        families.append(family)
    return generate_latest(_Gauges(families)).decode()


@dataclass
class _Gauges:
    """A collector of gauges whose values are already known."""

    families: list[GaugeMetricFamily]

    def collect(self) -> list[GaugeMetricFamily]:
        return self.families


def _gauges(view: View) -> Iterator[tuple[str, str, pl.DataFrame]]:
    """Yield each gauge's name, help text and rows. Every column except `value` is a label."""
    hotspots, rooms = view.read(HOTSPOTS), view.read(ROOM_RISK)
    acknowledged = pl.col("acknowledged_until").is_not_null()
    # A day long after the report's own has a wrong date.
    last = view.as_of + timedelta(days=1) if view.as_of else date.max
    days = [day for day in view.lake.days(ROOM_STEPS) if day <= last]
    newest = view.read(ROOM_STEPS, days[-1:])["time"].dt.epoch("s").max()
    yield "data_timestamp_seconds", "Time of the newest reading.", pl.DataFrame({"value": [newest]})
    yield (
        "tickets",
        "Number of tickets that need attention, by kind.",
        _counts(view.read(ATTENTION), "kind", TICKET_KINDS),
    )
    yield (
        "ticket",
        "Each ticket's rank, which is 1 for the worst.",
        view.read(ATTENTION).select("id", "kind", value="rank"),
    )
    statuses, one = view.read(NODE_STATUS), pl.lit(1).alias("value")
    yield (
        "node_status",
        "1 for each node, with its status as a label.",
        statuses.join(view.nodes, "node", maintain_order="left").select(
            "node", "rack", "status", one, acknowledged=acknowledged.cast(pl.String)
        ),
    )
    yield (
        "gpu_status",
        "1 for each GPU, with its status as a label.",
        view.read(GPU_STATUS).select(
            "node", "uuid", "status", one, gpu=pl.col("number").cast(pl.String)
        ),
    )
    yield "nodes", "Number of nodes with each status.", _counts(statuses, "status", STATUSES)
    yield (
        "hotspots",
        "Number of hotspots that are not acknowledged.",
        _counts(hotspots.filter(~acknowledged), "status", ("new", "worsening", "recurring")),
    )
    yield (
        "hotspot_excess_celsius",
        "Each hotspot's temperature above its peers.",
        hotspots.select(
            "node", "cause", "status", acknowledged=acknowledged.cast(pl.String), value="excess_c"
        ).join(
            statuses.select("node", node_status="status"), "node", "left", maintain_order="left"
        ),
    )
    lost = view.read(LOST_HOURS).filter(pl.col("day").is_in(view.days))
    yield (
        "lost_seconds",
        "Core-seconds and GPU-seconds that slow, faulty and drained nodes cost in the look-back.",
        lost.select("cause", core="core_hours", gpu="gpu_hours")
        .unpivot(index="cause", variable_name="hardware")
        .group_by("cause", "hardware")
        .agg((pl.sum("value") * 3600).round())
        .sort("cause", "hardware"),
    )
    hours = view.read(NODE_RISK).select(**{part: f"{part}_over_h" for part in SENSORS_WITH_LIMITS})
    yield (
        "redline_seconds",
        "Node-seconds at or above each temperature limit in the look-back.",
        # One reading a day cannot show for how long a limit was passed.
        (hours.clear() if view.daily else hours)
        .unpivot(variable_name="part")
        .drop_nulls()
        .group_by("part", maintain_order=True)
        .agg(pl.sum("value") * 3600),
    )
    yield (
        "rack_cooling_index_ratio",
        "Rack cooling index, 1 if no inlet was past that side of the recommended range.",
        rooms.select(
            "room", high=pl.col("rci_high_pct") / 100, low=pl.col("rci_low_pct") / 100
        ).unpivot(index="room", variable_name="side"),
    )
    yield (
        "supply_rise_celsius",
        "How far the supply air could rise before a node reaches a limit.",
        rooms.select("room", value="supply_rise_c"),
    )
    yield (
        "room_event_timestamp_seconds",
        "Start time of the newest room event of each kind.",
        view.read(ROOM_EVENTS)
        .group_by("room", "kind", maintain_order=True)
        .agg(value=pl.max("start_time").dt.epoch("s")),
    )
    yield (
        "findings",
        "Number of findings about the data.",
        _counts(view.read(FINDINGS), "severity", ("error", "warning", "info")),
    )


def _energy_gauges(view: View, used: EnergyUse | None) -> Iterator[tuple[str, str, pl.DataFrame]]:
    """Yield the gauges about energy. `used` covers the days that the report shows."""
    day = view.read(ENERGY_LEDGER).filter(pl.col("day") == pl.lit(view.as_of, pl.Date))
    accounted = pl.when(pl.col("method") != "no_accounting")
    parts = {part: accounted.then(f"{part}_kwh") for part in ("jobs", "idle", "unattributed")}
    yield (
        "day_energy_joules",
        "Energy of the nodes on the last day of the look-back: metered, and its three parts.",
        day.select(metered="metered_kwh", **parts)
        .unpivot(variable_name="part")
        .with_columns((pl.col("value") * _J_PER_KWH).round()),
    )
    yield (
        "day_energy_coverage_ratio",
        "Share of that day's node time for which power is known.",
        day.select(value="coverage"),
    )
    pues = view.read(FACILITY_DAYS).drop_nulls("pue").filter(pl.col("hours") >= 12)
    yield (
        "pue_ratio",
        "Power usage effectiveness on the newest day with at least 12 hours of readings.",
        on_one_basis(pues).sort("day").tail(1).select("method", value="pue"),
    )
    waste = used.waste if used else JOB_WASTE.empty()
    yield (
        "waste_joules",
        "Energy that jobs wasted in the days of the nightly report, by kind.",
        waste.group_by("kind")
        .agg(value=sum_or_null(pl.col("wasted_kwh")) * _J_PER_KWH)
        .sort("kind"),
    )


def _counts(rows: pl.DataFrame, label: str, values: tuple[str, ...]) -> pl.DataFrame:
    """Count the rows with each value. Zeros are kept, as an alert cannot test an absent series."""
    return pl.DataFrame({label: values, "value": [(rows[label] == v).sum() for v in values]})
