"""The reader for Prometheus's saved replies to queries, and for VictoriaMetrics' export."""

import re
from collections.abc import Iterator
from itertools import zip_longest
from operator import itemgetter
from typing import Any

import polars as pl

from coldaisle.core.errors import ReadError

from ..context import ParseContext, Rows
from ..text.files import Document
from ..text.json_text import dig, items, json_head, json_values, plain
from ..text.sheets import Block
from ..text.times import TimeParser
from ..vocabulary import Sensor
from .long_rows import long_rows
from .path_hints import sensor_from_path
from .series import ABSENT, UNNUMBERED, Series, identify_series

# The kind of finding for a reply that may lack data.
PARTIAL_REPLY = "partial_reply"
# redfish_exporter gives an empty fan bay the speed 0, and says in this metric that it is empty.
FAN_STATE_METRIC = "redfish_chassis_fan_state"
_ABSENT_STATE = "7"


def open_json(document: Document, context: ParseContext) -> Iterator[Rows] | None:
    """Return the document's rows if it holds Prometheus replies, and otherwise None."""
    head = json_head(document)
    if re.match(r'\[?\s*\{\s*("metric"\s*:\s*\{|"timestamps"\s*:\s*\[)', head):
        return _read(_export_as_reply(document), context)
    return (
        _read(json_values(document), context) if re.search('"(result|error)Type"', head) else None
    )


def _export_as_reply(document: Document) -> Iterator[tuple[int, Any]]:
    """Yield VictoriaMetrics' export, which has one series on each line, as one reply."""
    results = [
        {
            "metric": dig(series, "metric"),
            "values": [
                [stamp, "NaN" if value is None else plain(value)]
                for stamp, value in zip_longest(
                    items(series, "timestamps"), items(series, "values")
                )
            ],
        }
        for _, series in json_values(document)
    ]
    yield 1, {"data": {"result": results}}


def _read(replies: Iterator[tuple[int, Any]], context: ParseContext) -> Iterator[Rows]:
    for line, reply in replies:
        _check_reply(reply, context)
        results = items(reply, "data", "result")
        empty_bays = {_fan(r) for r in results if _is_absent_fan(r)}
        series: list[Series] = []
        lengths, stamps, cells = [], list[str](), list[str]()
        for result in results:
            state = {"state": "Absent"} if empty_bays and _fan(result) in empty_bays else {}
            found = identify_series(_labels(result) | state, context.parsing.sensors)
            found = found._replace(sensor=found.sensor or sensor_from_path(context))
            pairs = _pairs(result)
            # A part that has no number yet is looked up once it has one.
            is_of_use = found.number.startswith(UNNUMBERED) or found.bios_version
            if not (is_of_use or found.driver_version) and (
                found.part == ABSENT or not isinstance(context.sensor(*found[1:5]), Sensor)
            ):
                context.counts["readings of other sensors"] += len(pairs)
                continue
            series.append(found)
            lengths.append(len(pairs))
            stamps += map(repr, map(itemgetter(0), pairs))
            cells += map(ascii, map(itemgetter(1), pairs))
        index = (
            pl.int_range(len(series), eager=True)
            .repeat_by(pl.Series(lengths, dtype=pl.Int64))
            .explode()
        )
        records = pl.DataFrame(series, dict.fromkeys(Series._fields, pl.String), orient="row")
        [(times, _)] = TimeParser(context.parsing, context.time_forms).utc_candidates(
            [pl.Series(stamps, dtype=pl.String)]
        )
        texts = pl.Series(cells, dtype=pl.String).str.strip_chars("'")
        records = records[index].with_columns(time=times, cell=texts)
        yield from _reply_rows(records, line, context)


def _check_reply(reply: Any, context: ParseContext) -> None:
    """Raise ReadError for a reply that holds an error, and warn of one that is partial."""
    if dig(reply, "status") == "error":
        raise ReadError(
            "The file holds an error from Prometheus instead of data:"
            f" {plain(dig(reply, 'error'))[:200]!r}. Run the query again."
        )
    # Warnings that start with `PromQL` are about the query's style, and not about missing data.
    warnings = [w for w in map(plain, items(reply, "warnings")) if not w.startswith("PromQL ")]
    if warnings or dig(reply, "isPartial") is True:
        said = f" ({warnings[0][:200]!r})" if warnings else ""
        context.warn(
            PARTIAL_REPLY,
            f"The server said that its reply is incomplete{said}. The readings in it are kept. A"
            " live source asks for the day again on each run; for a file, run the query again.",
        )


def _pairs(result: Any) -> list[Any]:
    """Return a series' pairs of time and value."""
    pairs = items(result, "values") or [items(result, "value")]
    if set(map(type, pairs)) == {list} and set(map(len, pairs)) == {2}:
        return pairs
    return [pair if isinstance(pair, list) and len(pair) == 2 else (None, None) for pair in pairs]


def _fan(result: Any) -> tuple[str | None, ...]:
    """Return the labels by which redfish_exporter identifies a fan."""
    return tuple(map(_labels(result).get, ("instance", "chassis_id", "fan", "fan_id")))


def _is_absent_fan(result: Any) -> bool:
    """Return whether a series is redfish_exporter's state of a fan, and says that it is absent."""
    is_state = dig(result, "metric", "__name__") == FAN_STATE_METRIC
    return is_state and all(value == _ABSENT_STATE for _, value in _pairs(result))


def _reply_rows(records: pl.DataFrame, line: int, context: ParseContext) -> Iterator[Rows]:
    """Yield the rows and rejects of the reply that starts on `line`.

    All rejects from one reply have the same line number, so each one's text gives its node, sensor,
    time and value.
    """
    records = records.with_columns(line=pl.int_range(pl.len()))
    text = pl.concat_str("node", "sensor", "time", "cell", separator=" ", ignore_nulls=True)
    for table, rows in long_rows(
        Block([], records, "", lambda: records.select("line", text=text)), context
    ):
        yield table, rows.with_columns(line=pl.lit(line, pl.Int64)) if "reason" in rows else rows


def _labels(result: Any) -> dict[str, str]:
    labels = dig(result, "metric")
    return {key: plain(value) for key, value in labels.items()} if isinstance(labels, dict) else {}
