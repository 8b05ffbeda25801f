"""The paths of the pages that belong to one node or one room event, within `reports/`."""

import hashlib
import re

import polars as pl

# The folder of the report about a row of `room_events`. Rooms that warm up together share one.
EVENT_FOLDER = pl.format(
    "events/{}_{}", *(pl.col(end).dt.to_string("%FT%H%MZ") for end in ("start_time", "end_time"))
)


def hotspot_page(node: str) -> str:
    """Return the path of the page that leads to a hotspot's node.

    A node's name comes from the site's data and may hold any character. If the name has to be
    changed, a hash of it is added so that two nodes do not share a page.
    """
    safe = re.sub(r"[^a-z0-9_-]", "_", node)[:80]
    suffix = "" if safe == node else "-" + hashlib.sha256(node.encode()).hexdigest()[:8]
    return f"hotspots/{safe}{suffix}.html"
