"""The writing of a report into a folder that the user names, which may hold other things."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from coldaisle.core.atomic import write_text
from coldaisle.core.errors import UsageError


def link_to(reports: Path, folder: Path) -> str:
    """Return the start of a link from a page in `folder` to a site's reports."""
    return quote(os.path.relpath(reports, folder)) + "/"


def write_outside(folder: Path, files: Mapping[str, str], page: str = "index.html") -> Path:
    """Write a report's files, and return the path of its `page`.

    Files are replaced only if the folder has an earlier version of that page, with the same title.
    """
    path = folder / page
    earlier = _title(path.read_text("utf-8", "replace")) if path.is_file() else None
    taken = [name for name in files if os.path.lexists(folder / name)]
    if taken and earlier != _title(files[page]):
        raise UsageError(
            f"{folder / taken[0]} is not part of this report, and would be overwritten. Give --out"
            " another folder, or move that file away."
        )
    # The page comes first, so that a second try after a crash knows the files for its own.
    for name in sorted(files, key=lambda name: name != page):
        write_text(folder / name, files[name])
    return path


def _title(page: str) -> str | None:
    found = re.search("<title>(.*?)</title>", page)
    return found and found[1]
