"""The layouts in node.toml and the files beside it, which word and arrange a lookup.

A sentence has fields in braces, such as `{kwh:amount}`, and is left out if one of them is unknown.
After the colon comes a number format such as `,.1f`, `+.1f` or `.0%`, or one of these styles:

- `node`, `nodes`, `gpu`, `rack`, `job`, `user`, `report`: links
- `time`, `duration` (of seconds), `money`, and `amount` (three digits, or whole numbers)
- `words`, which replaces underscores, and `code`, for text with commands between backticks
- `if`, which shows nothing, but leaves the sentence out unless the field is true
"""

import tomllib
from functools import cache
from pathlib import Path
from string import Formatter
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator

Kind = Literal["node", "gpu", "rack", "job", "user"]
KINDS: tuple[Kind, ...] = ("node", "gpu", "rack", "job", "user")


class Piece(NamedTuple):
    """Some fixed text, and then a field in a style. The last piece may have no field."""

    text: str
    field: str | None
    style: str | None


def _parse(sentence: str) -> list[Piece]:
    return [Piece(*piece[:3]) for piece in Formatter().parse(sentence)]


Sentence = Annotated[list[Piece], BeforeValidator(_parse)]


class Part(BaseModel, frozen=True, extra="forbid"):
    """The base of a layout's parts, which refuses unknown keys."""


class Table(Part, frozen=True):
    """One of the story's tables, with a sentence for the cells under each heading.

    A column without values is left out. At first `most` rows are shown, and the table says so.
    `empty` is shown if there are no rows.
    """

    name: str
    columns: dict[str, Sentence]
    title: str = ""
    empty: str = ""
    most: int = 10
    newest_first: str = ""


class Chart(Part, frozen=True):
    """A chart of a table, which only the pages draw.

    `series` gives the column behind each name in the legend. For `scatter`, the table `peers` has
    the peers' range, and the fact `limit` is drawn as a line. For `bars`, `series` has one column,
    whose values are split by intensity.
    """

    shape: Literal["lines", "scatter", "bars"]
    table: str
    x: str
    series: dict[str, str]
    unit: str
    title: str = ""
    x_title: str = ""
    limit: str = ""
    marks: str = ""


class Section(Part, frozen=True):
    """A section, which is left out if it has nothing to show.

    `lines` has the sentences behind each label. `to_copy` has the lines of a text for the reader to
    copy. `basis` says how the figures were obtained, and `note` how to read them.
    """

    title: str
    basis: str = ""
    note: str = ""
    lines: dict[str, list[Sentence]] = {}
    charts: list[Chart] = []
    tables: list[Table] = []
    to_copy: list[Sentence] = []


class Layout(Part, frozen=True):
    """The layout of one kind of lookup.

    A table's row belongs to a row of `facts` if they agree in those `keys` that the table has.
    `peaks` adds facts: for a column of the table `readings`, the row with its largest value. Their
    names have a prefix, which is the key.
    """

    keys: list[str]
    title: list[Sentence]
    badges: list[Sentence] = []
    peaks: dict[str, str] = {}
    sections: list[Section]


@cache
def layout(kind: Kind) -> Layout:
    """Read the layout of a kind."""
    text = Path(__file__).with_name(f"{kind}.toml").read_text("utf-8")
    return Layout.model_validate(tomllib.loads(text))
