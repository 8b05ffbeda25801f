"""Options that several commands share, and functions that parse their values."""

import math
import signal
import sys
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Annotated, Literal

import typer

from coldaisle.core.errors import UsageError

from .text_output import Format

SiteOption = Annotated[Path, typer.Option("--site", metavar="DIR", help="The site's folder.")]
SitesOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--site",
        metavar="DIR",
        help="The site's folder. Repeat the option for several clusters. Default: this folder.",
    ),
]
FormatOption = Annotated[Format, typer.Option("--format", help="The output format.")]
ZoneOption = Annotated[
    str | None,
    typer.Option(
        metavar="ZONE",
        help="The time zone of timestamps that do not state one, such as Europe/Rome. Default: the"
        " site's zone if there is a site already, otherwise this machine's zone.",
    ),
]
FieldsOption = Annotated[
    str,
    typer.Option(
        metavar="A,B,...",
        help="The field names, in order, of sacct output that has no header line.",
    ),
]
FromOption = Annotated[
    str,
    typer.Option(
        "--from",
        metavar="TIME",
        help="The start of the period: a time in the site's time zone, such as 2025-03-14T13:00,"
        " or a UTC day, such as 2025-03-14.",
    ),
]
ToOption = Annotated[
    str,
    typer.Option(
        "--to",
        metavar="TIME",
        help="The end of the period, written like --from. If it is a day, the whole day is"
        " included.",
    ),
]
DECIMAL_HELP = "The decimal mark in the input, for ambiguous numbers such as 1,234."
DecimalOption = Annotated[Literal[".", ","] | None, typer.Option(help=DECIMAL_HELP)]
PlotOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE.html", dir_okay=False, help="Also write charts to this HTML file."),
]
# The longest period that --from and --to may cover: ten years.
_LONGEST_SPAN = timedelta(days=3660)


def parse_time_option(option: str, text: str) -> date | datetime:
    """Parse an ISO 8601 day or time. `option` is the flag to name in an error message."""
    from coldaisle.ingest.notes import parse_moment

    try:
        return parse_moment(text)
    except ValueError as error:
        raise UsageError(f"{option}: {error}.") from None


def parse_span(first: str, last: str, zone: str) -> tuple[datetime, datetime] | None:
    """Return the UTC start and end that --from and --to give, or None if neither is given.

    A time without an offset is in `zone`. A day is a whole UTC day.
    """
    from coldaisle.ingest.notes import in_utc

    if bool(first) != bool(last):
        raise UsageError("Give both --from and --to.")
    if not first:
        return None
    first_time = parse_time_option("--from", first)
    last_time = parse_time_option("--to", last)
    start = in_utc(first_time, zone if isinstance(first_time, datetime) else "UTC")
    end = in_utc(last_time, zone if isinstance(last_time, datetime) else "UTC", end=True)
    if not timedelta() < end - start <= _LONGEST_SPAN:
        raise UsageError(f"--to {last} must come after --from {first}, by at most ten years.")
    return start, end


def split_fields(text: str) -> tuple[str, ...]:
    """Split a comma-separated list, dropping surrounding spaces and empty items."""
    return tuple(filter(None, (field.strip() for field in text.split(","))))


def resolve_time_zone(name: str | None) -> str:
    """Check and return the name of a time zone. Without a name, return this machine's zone."""
    import tzlocal

    from coldaisle.core.settings import validate_time_zone

    try:
        return validate_time_zone(name or tzlocal.get_localzone_name() or "UTC")
    except (LookupError, ValueError) as error:
        raise UsageError(f"--timezone: {error}.") from None


def parse_positive_numbers(option: str, text: str, *, or_zero: bool = False) -> list[float]:
    """Parse a comma-separated list of numbers above 0, each rounded to 7 significant digits."""
    allowed = "of 0 or more" if or_zero else "above 0"
    message = f"{option}: {text!r} is not a list of numbers {allowed}, such as 80,120."
    try:
        values = [float(f"{float(part):.7g}") for part in text.split(",") if part.strip()]
    except ValueError:
        raise UsageError(message) from None
    if not all(0 <= value < math.inf for value in values) or (0 in values and not or_zero):
        raise UsageError(message)
    return values


def exit_on_signals() -> None:
    """Make SIGTERM, SIGHUP and SIGQUIT raise `SystemExit`.

    By default these signals end the process at once, which would skip the code that restores the
    CPU clocks and power caps.
    """
    for stop in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
