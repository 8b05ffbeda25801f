"""The script that draws the charts."""

from functools import cache
from importlib.metadata import version
from pathlib import Path

SCRIPT = "hotspots/vega.js"


def vega_script(reports: Path) -> str:
    """Bundling it takes seconds, so the last report's copy is used if it is whole and current."""
    mark = f"\n// vl-convert {version('vl-convert-python')}\n"
    kept = (reports / SCRIPT).read_text("utf-8", "replace") if (reports / SCRIPT).exists() else ""
    return kept if kept.endswith(mark) else _bundled() + mark


@cache
def _bundled() -> str:
    import vl_convert

    return vl_convert.javascript_bundle()  # type: ignore[call-arg]
