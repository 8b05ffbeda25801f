"""The path of the report about a room event, within `reports/`."""

import polars as pl

# The folder of the report about a row of `room_events`. Rooms that warm up together share one.
EVENT_FOLDER = pl.format(
    "events/{}_{}", *(pl.col(end).dt.to_string("%FT%H%MZ") for end in ("start_time", "end_time"))
)
# The script in which `watch` leaves its alerts for the nodes' pages.
ALERTS_SCRIPT = "now-alerts.js"
