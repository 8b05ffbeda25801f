"""One user's page, which needs no other file and names nobody else."""

import json
from pathlib import Path
from urllib.parse import quote

from coldaisle.core.errors import UsageError
from coldaisle.lake.site import SitePaths

from .lookup.charts import page_layout
from .lookup.data_files import as_json, for_pages
from .lookup.find import find, known_names, suggestions
from .outside import write_outside
from .templating import template
from .vega import vega_script
from .view import View


def publish_user(site: SitePaths, name: str, folder: Path) -> Path:
    """Write a user's page into a folder, and return its path. It has their real name."""
    settings = site.settings
    if settings.report.pseudonyms and folder.is_relative_to(site.report.parent.resolve()):
        raise UsageError(
            "This page has the user's real name. Give --out a folder outside reports/."
        )
    report = settings.report.model_copy(update={"pseudonyms": False})
    view = View(site.lake, settings.model_copy(update={"report": report}))
    if not (story := find(view, "user", name, 0)):
        close = ", ".join(suggestions(name, known_names(view, "user")))
        hint = f"Did you mean {close}?" if close else "`coldaisle query energy_by_user` lists them."
        raise UsageError(f"No job belongs to the user {name!r}. {hint}")
    tables = json.loads(as_json({table: for_pages(view, rows) for table, rows in story.items()}))
    page = template("user.html").render(
        settings=settings,
        user=name,
        vega=vega_script(site.report.parent),
        lookup={
            "kind": "user",
            "layout": page_layout("user"),
            "file": tables,
            "currency": settings.cost.currency,
            "simulated": settings.simulated,
        },
    )
    file = f"{quote(name, safe='')}.html"
    return write_outside(folder, {file: page}, file)
