"""The Jinja environment, in which every value is escaped."""

import os
import re
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from importlib.util import cache_from_source
from itertools import groupby
from pathlib import Path
from zoneinfo import ZoneInfo

import jinja2

from coldaisle.analysis.attention import wording
from coldaisle.core.tables.signals import listed_words, signal_of
from coldaisle.lake.fingerprint import fingerprint

# The title in the navigation bar of each page of the nightly report.
NIGHTLY_PAGES = {
    "index.html": "This morning",
    "heat.html": "Heat",
    "energy.html": "Energy and savings",
    "placement.html": "Placement",
    "data.html": "Data and models",
    "methods.html": "Methods",
}


def verbatim(name: str) -> str:
    """Return the text of a file in the templates' folder, as it is."""
    return (Path(__file__).parent / "templates" / name).read_text("utf-8")


def template(name: str) -> jinja2.Template:
    """Load a template that escapes its values: for Markdown if it is `.md`, else for HTML."""
    return _environment(markdown=name.endswith(".md")).get_template(name)


@cache
def _environment(*, markdown: bool) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        bytecode_cache=_compiled_templates(markdown),
        autoescape=not markdown,
        finalize=_escape_markdown if markdown else None,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "number": _number,
        "local_time": _local_time,
        "first_names": wording.first_names,
        "counted": wording.count,
        "money": wording.money,
        "shift_sentence": wording.shift_sentence,
        "chips": _chips,
        "component_name": lambda name: listed_words([name]),
        "intensity": lambda name: wording.INTENSITY_WORDS.get(name, name),
        "signal_name": wording.signal_name,
    }
    environment.globals |= {
        "nightly_pages": NIGHTLY_PAGES,
        "outcomes": wording.REPAIR_OUTCOMES,
        "waste_titles": wording.WASTE_TITLES,
    }
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def _compiled_templates(markdown: bool) -> jinja2.BytecodeCache | None:
    """Return a store for compiled templates beside this module's bytecode, if that is writable."""
    folder = Path(cache_from_source(__file__)).parent
    # Jinja notices a change to a template, but not to the environment that is set up here.
    own = fingerprint(Path(__file__).read_text("utf-8"), jinja2.__version__, markdown)
    is_writable = os.access(folder, os.W_OK)
    return jinja2.FileSystemBytecodeCache(str(folder), f"%s.{own}.jinja") if is_writable else None


def _number(value: float | None, spec: str = ",") -> str:
    return "" if value is None else format(value, spec)


def _chips(components: Sequence[str]) -> str:
    """Name the numbered parts among a node's components, such as "CPU 2; GPUs 0 and 1"."""
    numbered = sorted(name for name in components if name[-1].isdigit())
    return "; ".join(listed_words(list(names)) for _, names in groupby(numbered, signal_of))


def _local_time(time: datetime | None, zone: ZoneInfo) -> str:
    return f"{time.astimezone(zone):%F %H:%M}" if time else ""


def _escape_markdown(value: object) -> str:
    """Return a value as one line of text, with Markdown's special characters escaped."""
    one_line = re.sub(r"\s+", " ", str(value))
    return re.sub(r"[\\`*\[\]<>&|~@]|\b_|_\b", r"\\\g<0>", one_line)
