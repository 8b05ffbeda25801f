"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from coldaisle.errors import UsageError
from coldaisle.settings import known_zone

from .output import Format

SiteOption = Annotated[Path, typer.Option("--site", metavar="DIR", help="The site's folder.")]
FormatOption = Annotated[Format, typer.Option("--format", help="How to print the result.")]
ZoneOption = Annotated[
    str | None,
    typer.Option(metavar="ZONE", help="Of times that state none. Default: this machine's."),
]
FieldsOption = Annotated[
    str, typer.Option(metavar="A,B,...", help="The fields of sacct output with no header.")
]


def split_fields(text: str) -> tuple[str, ...]:
    return tuple(filter(None, (field.strip() for field in text.split(","))))


def zone(name: str | None) -> str:
    import tzlocal

    try:
        return known_zone(name or tzlocal.get_localzone_name() or "UTC")
    except (LookupError, ValueError) as error:
        raise UsageError(f"--timezone: {error}.") from None
