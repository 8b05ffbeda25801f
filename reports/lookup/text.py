"""A lookup as plain text. templates/lookup.js follows the same layout in the browser."""

import re
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl

from coldaisle.analysis.attention.wording import first_names
from coldaisle.core.settings import Settings

from . import Story
from .layout import Layout, Section, Sentence, Table

# Figures are rounded to this many digits before they are formatted, here as in the data files.
SIGNIFICANT_DIGITS = 7
# Sentences are wrapped at this many characters.
_WIDTH = 100
# A longer list of nodes is shortened, unless all rows were asked for.
_MAX_NODES = 10

Row = Mapping[str, Any]


def split_story(story: Story, layout: Layout) -> Iterator[tuple[Row, Story]]:
    """Yield each row of facts, last first, with its peaks and with its own rows of each table."""
    for facts in story["facts"].reverse().iter_rows(named=True):
        tables = {
            name: rows.filter(pl.col(key) == facts[key] for key in layout.keys if key in rows)
            for name, rows in story.items()
            if name != "facts"
        }
        for prefix, column in layout.peaks.items():
            if "readings" in tables and (at := tables["readings"][column].arg_max()) is not None:
                peak = tables["readings"].row(at, named=True)
                facts |= {prefix + name: value for name, value in peak.items()}
        yield facts, tables


@dataclass(frozen=True)
class TextWriter:
    """Writes lookups for one site. With `in_full`, no table or list is shortened."""

    settings: Settings
    in_full: bool = False

    def lines(self, story: Story, layout: Layout) -> Iterator[str]:
        """Yield the lines of a story."""
        for facts, tables in split_story(story, layout):
            badges = [text.replace("_", " ") for text in self._sentences(layout.badges, facts)]
            yield " ".join([*self._sentences(layout.title, facts), *(f"[{b}]" for b in badges)])
            site = self.settings
            simulated = " This cluster is simulated." if site.simulated else ""
            yield f"Cluster: {site.name}. Times are in {site.timezone}.{simulated}"
            for section in layout.sections:
                if body := list(self._section(section, facts, tables)):
                    basis = section.basis and ("simulated" if simulated else section.basis)
                    yield f"\n{section.title}{basis and f' ({basis})'}"
                    yield from (f"  {line}".rstrip() for line in body)
                    yield from textwrap.wrap(
                        section.note, _WIDTH, initial_indent="  ", subsequent_indent="  "
                    )
            yield ""

    def _section(self, section: Section, facts: Row, tables: Story) -> Iterator[str]:
        texts = {label: self._sentences(line, facts) for label, line in section.lines.items()}
        width = max((len(label) for label in texts if texts[label]), default=0) + 2
        for label, sentences in texts.items():
            yield from textwrap.wrap(
                " ".join(sentences),
                _WIDTH,
                initial_indent=label.ljust(width),
                subsequent_indent=" " * width,
                break_long_words=False,
                break_on_hyphens=False,
            )
        for table in section.tables:
            yield from self._table(table, tables.get(table.name, pl.DataFrame()))
        for text in self._sentences(section.to_copy, facts):
            yield from text.splitlines()

    def _table(self, table: Table, rows: pl.DataFrame) -> Iterator[str]:
        if rows.is_empty():
            if table.empty:
                yield f"{table.title}: {table.empty}" if table.title else table.empty
            return
        if table.newest_first:
            rows = rows.sort(table.newest_first, maintain_order=True).reverse()
        shown = (rows if self.in_full else rows.head(table.most)).to_dicts()
        columns = []
        for heading, sentence in table.columns.items():
            values = rows[str(sentence[0].field)]
            if values.count():
                cells = [
                    " ".join("".join(self._sentences([sentence], row)).split()) for row in shown
                ]
                cells = [heading, *cells]
                align = str.rjust if values.dtype.is_numeric() else str.ljust
                columns.append([align(cell, max(map(len, cells))) for cell in cells])
        if table.title:
            yield f"{table.title}:"
        yield from ("  " + "  ".join(cells) for cells in zip(*columns, strict=True))
        if len(shown) < len(rows):
            yield f"  These are {len(shown)} of {len(rows):,} rows. --all shows every one."

    def _sentences(self, sentences: list[Sentence], row: Row) -> list[str]:
        """Fill in the sentences whose fields are all known."""
        return [
            "".join(text + (self._format(row[f], style or "") if f else "") for text, f, style in s)
            for s in sentences
            if all(
                row.get(f) if style == "if" else row.get(f) is not None for _, f, style in s if f
            )
        ]

    def _format(self, value: Any, style: str) -> str:
        """Write a value in one of the styles that `layout` lists."""
        match style:
            case "if":
                return ""
            case "time":
                return f"{value.astimezone(ZoneInfo(self.settings.timezone)):%F %H:%M}"
            case "duration":
                return _duration(value)
            case "nodes":
                return first_names(value, len(value) if self.in_full else _MAX_NODES)
            case "words":
                return str(value).replace("_", " ")
            case "report":
                return f"reports/{value}/index.html"
            case "money":
                return f"{_number(value, ',.2f')} {self.settings.cost.currency}".strip()
            case "amount" if abs(value) < 100:
                return f"{Decimal(_number(value, '.3g')).normalize():f}"
            case "amount":
                return _number(value, ",.0f")
        return _number(value, style) if "." in style else str(value)


def _number(value: float, spec: str) -> str:
    """Format a number as browsers do, which round its decimal digits and not its binary ones."""
    without_negative_zero = re.sub(r"^\+?", r"\g<0>z", spec)
    return format(Decimal(f"{value:.{SIGNIFICANT_DIGITS}g}"), without_negative_zero)


def _duration(seconds: float) -> str:
    if seconds < 60:
        return f"{int(seconds)} s"
    hours, minutes = divmod(int(seconds + 30) // 60, 60)
    return " ".join(f"{n} {unit}" for n, unit in ((hours, "h"), (minutes, "min")) if n)
