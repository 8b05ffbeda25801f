"""reports/index.html: one file, with its scripts and data inside."""

import re
from pathlib import Path

from coldaisle.lake.store import Lake
from coldaisle.settings import Settings
from coldaisle.tables import (
    ENERGY_LEDGER,
    FINDINGS,
    HOTSPOTS,
    MODEL_SCORES,
    NODE_PLACEMENT,
    NODE_THERMAL,
    NODES,
    PLACEMENT,
    THERMAL_BANDS,
    USER_PROFILES,
)

# Raise this when the page would differ for the same tables.
VERSION = 1
TABLES_SHOWN = (
    ENERGY_LEDGER,
    FINDINGS,
    HOTSPOTS,
    MODEL_SCORES,
    NODE_PLACEMENT,
    NODE_THERMAL,
    NODES,
    PLACEMENT,
    THERMAL_BANDS,
    USER_PROFILES,
)


def render(lake: Lake, settings: Settings, stamp: str) -> str:
    import jinja2
    import vl_convert

    from . import sections

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = lambda value, spec: "" if value is None else format(value, spec)
    return environment.get_template("index.html").render(
        stamp=stamp,
        settings=settings,
        vega=vl_convert.javascript_bundle(),  # type: ignore[call-arg]
        heat=sections.heat(lake, settings),
        energy=sections.energy(lake),
        users=sections.users(lake),
        placement=sections.placement(lake),
        findings=sections.findings(lake),
    )


def stamp_of(path: Path) -> str | None:
    """The fingerprint that a page was rendered with."""
    if not path.exists():
        return None
    with path.open("rb") as file:
        match = re.search(rb'name="fingerprint" content="(\w+)"', file.read(512))
    return match[1].decode() if match else None
