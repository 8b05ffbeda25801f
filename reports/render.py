"""The rendering of a report's files from its sections and templates."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property, partial
from zoneinfo import ZoneInfo

import polars as pl

from coldaisle.analysis.workload.accounts import EnergyUse
from coldaisle.core.tables import ATTENTION, HOTSPOTS, MODEL_SCORES, SAVINGS
from coldaisle.core.tables.text import as_csv

from .listing import listings_in
from .lookup import data_files
from .lookup.charts import page_layout
from .lookup.layout import KINDS
from .metrics import metrics
from .sections import (
    Section,
    attention,
    energy,
    figures,
    hotspots,
    month,
    racks,
    room,
    savings,
    shifts,
    workload,
)
from .sections.applications import applications
from .sections.changes import recent_changes
from .sections.incident import incident
from .sections.lost_hours import lost_hours
from .sections.risk import risk
from .sections.throttling import throttling
from .sections.whatif import whatif
from .templating import NIGHTLY_PAGES, template
from .vega import SCRIPT
from .view import View

# The text of each file, by its path in a report's folder.
Files = dict[str, str]

# The path to reports/ from a dated copy, and from the report of a period or a room event.
TWO_UP = "../../"
_HEAT = tuple(
    f"{name}.html" for name in ("map", "heat", "racks", "risk", "lost_hours", "throttling", "room")
)
# The templates that make up each page of the nightly report. The first page is written last.
_PAGES = {
    "heat.html": _HEAT,
    "energy.html": ("energy.html",),
    "placement.html": ("recommendation.html", "placement.html"),
    "applications.html": ("applications.html",),
    "data.html": ("data.html",),
    "methods.html": ("methods.html",),
    "index.html": ("attention.html",),
}


@dataclass(frozen=True)
class Report:
    """The nightly report, or that of the view's period. `vega` is the script that draws charts."""

    view: View
    vega: str

    def nightly_files(self, stamp: str, root: str, previous: date | None) -> Files:
        """Return the nightly report's files. The first page comes last, and carries `stamp`.

        `root` is the path to reports/, and `previous` is the day of the report before this one.
        """
        files = self._shared_files | {SCRIPT: self.vega}
        for file, sections in _PAGES.items():
            files[file] = template("page.html").render(
                self._values,
                sections=sections,
                current="placement.html" if file == "applications.html" else file,
                heading="" if file == "index.html" else NIGHTLY_PAGES.get(file, "Applications"),
                # The first page holds its own copy of the script, so that it can be mailed alone.
                vega=self.vega if file == "index.html" else "",
                stamp=stamp,
                root=root,
                home="",
                previous=previous,
            )
        return files

    def period_files(self, root: str = TWO_UP) -> Files:
        """Return the files of a month's or an incident's report. `root` leads to reports/."""
        values, period, rest = self._values, self.view.period, [*_HEAT, "energy.html", "data.html"]
        assert period
        page = partial(_single_page, values, root=root, vega=self.vega)
        if period.incident:
            heading = f"Incident {period.name.replace('_', ' to ')}"
            return self._shared_files | {"index.html": page(["incident.html", *rest], heading)}
        heading = f"{period.start.astimezone(values['zone']):%B %Y}"
        return self._shared_files | {
            "details.html": page(["accounts.html", *rest], f"{heading} in detail"),
            "index.html": page(["month.html"], heading),
        }

    def gauges(self) -> str:
        """Return the text of coldaisle.prom."""
        return metrics(self.view, self._used)

    @cached_property
    def _hotspots(self) -> pl.DataFrame:
        return hotspots.list_hotspots(self.view)

    @cached_property
    def _used(self) -> EnergyUse | None:
        span = energy.span(self.view)
        return energy.spent(self.view, *span) if span else None

    @cached_property
    def _month(self) -> month.Month | None:
        period, used = self.view.period, self._used
        if not (period and period.before and used):
            return None
        return month.compare(self.view, period, used)

    @cached_property
    def _values(self) -> Section:
        """Return what the templates show."""
        view, period, used, monthly = self.view, self.view.period, self._used, self._month
        incident_section = incident(view, period) if period and period.incident else None
        span = energy.span(view)
        return _basics(view) | {
            "attention": None if period else attention.first_screen(view),
            "changes": None if period else recent_changes(view),
            "incident": incident_section,
            "room": room.room(view, self._hotspots),
            "hotspots": hotspots.hotspot_section(view, self._hotspots),
            "shifts": shifts.recent_shifts(view),
            "zones": None if period else shifts.warm_zones(view),
            "risk": risk(view),
            "racks": racks.racks(view),
            "effects": racks.effects(view),
            "lost": None if incident_section else lost_hours(view),
            "throttling": None if incident_section else throttling(view),
            "room_sensor_charts": room.room_sensor_charts(view),
            "time_charts": figures.time_charts(view),
            "distributions": figures.distributions(view),
            "span": span,
            "energy": used and energy.energy(used),
            "facility": span and energy.facility(view, *span),
            "waste": None if incident_section or not used else savings.waste(view, used),
            "savings": None if period else savings.savings(view),
            "month": period and monthly and month.month_section(monthly, period),
            "energy_figures": figures.energy_figures(view),
            "users": used and energy.largest(view, used),
            "placement": None if period else workload.placement(view),
            "whatif": None if period else whatif(view),
            "scores": None if period else view.read(MODEL_SCORES).to_dicts(),
            "findings": workload.findings(view),
            **({} if period else applications(view)),
        }

    @cached_property
    def _shared_files(self) -> Files:
        """Return the files that have no links: the CSV files and summary.md."""
        view, values = self.view, self._values
        columns = ("node", "rack", "slot", *list(HOTSPOTS.schema)[1:], "node_status")
        tables = {"hotspots.csv": self._hotspots.select(columns)}
        if self._month:
            tables["accounts.csv"] = self._month.accounts
            tables["month.csv"] = self._month.headlines.drop("title", "format")
        if self._used and not values["incident"]:
            tables["waste.csv"] = savings.wasteful_jobs(self._used)
        if not view.period:
            tables["savings.csv"] = view.read(SAVINGS)
            tables["waste-notes.csv"] = savings.notes(view)
            tables["attention.csv"] = view.read(ATTENTION)
        files = {name: as_csv(rows) for name, rows in tables.items()} | _listed_files(values)
        return files | {"summary.md": template("summary.md").render(values)}


def event_files(view: View, stamp: str) -> Files:
    """Return the files about the room event that is the view's period. Its page has `stamp`."""
    assert view.period
    values = _basics(view) | {"incident": incident(view, view.period), "stamp": stamp}
    return _listed_files(values) | {
        "index.html": _single_page(values, ["incident.html"], heading="Room event")
    }


def lookup_pages(view: View) -> Files:
    """Return the page that searches, and the pages that show a node, a job or a user."""
    settings = view.settings
    values = _basics(view) | {"name": settings.name, "root": "", "home": "", "current": ""}
    values["reach"] = {
        "first_job_day": data_files.first_job_day(view),
        "first_recent_day": min(view.days[-data_files.RECENT_DAYS :], default=None),
        "history_days": data_files.HISTORY_DAYS,
    }
    site = {"sites": {"": ""}, "currency": settings.cost.currency, "simulated": settings.simulated}
    layouts = {"search": None} | {kind: page_layout(kind) for kind in KINDS}
    return {
        f"{kind}.html": template("lookup.html").render(
            values, lookup=site | {"kind": kind, "layout": layout}
        )
        for kind, layout in layouts.items()
    }


def _basics(view: View) -> Section:
    return {
        "view": view,
        "settings": view.settings,
        "zone": ZoneInfo(view.settings.timezone),
        "watched": (view.lake.root.with_name("reports") / "now.html").exists(),
    }


def _listed_files(values: Section) -> Files:
    return {listing.file: as_csv(listing.rows) for listing in listings_in(values)}


def _single_page(
    values: Section, sections: list[str], heading: str, root: str = TWO_UP, vega: str = ""
) -> str:
    """Return a page outside the nightly report. Without `vega`, it uses the script at `root`."""
    links = {"root": root, "home": root, "current": "", "previous": None}
    return template("page.html").render(
        values | links, sections=sections, heading=heading, vega=vega
    )
