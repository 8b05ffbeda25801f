"""From tables to what each section of a report shows."""

from typing import Any

Section = dict[str, Any]
