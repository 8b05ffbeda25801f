"""The reader for the text output of ipmitool and of FreeIPMI's `ipmi-sensors`.

The ipmitool commands are `sdr`, `sdr elist` and `sensor`, and the CSV output of `-c`. Both
tools' DCMI power reports may stand among those lines, or alone.

Neither tool prints the node or the time. The node comes from a `node: ` prefix or a banner, as pdsh
and clush write them. The time comes from a line such as `Timestamp: ...`. Without these, both come
from the file's path.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache, partial
from typing import NamedTuple

import polars as pl

from coldaisle.core.hostlist import expand_hostlist

from ..context import ParseContext, Rows, Sample
from ..text.files import Document
from ..vocabulary import Sensor
from .dcmi import PowerReports, is_power_reading
from .long_rows import flush_samples
from .path_hints import node_from_path, time_from_path
from .series import UNNUMBERED, ipmi_sensor

# ipmitool's status codes, such as `ok`, `ns` (no reading) and `cr` (critical).
_STATUS = re.compile(r"ok|ns|na|[lu]?(nc|cr|nr)|0x[0-9a-f]{4}", re.IGNORECASE)
# A sensor's number in `sdr elist`, such as `0Eh`.
_SENSOR_NUMBER = re.compile(r"[0-9A-F]{2}h", re.IGNORECASE)
# A number and its optional unit.
_VALUE = re.compile(r"(-?\d+(?:[.,]\d+)?)(?: (.*))?")
_LEAK = re.compile("(?i)leak|drip")
_NODE_PREFIX = re.compile(r"([\w.-]+): (.*)")
# A line that gives the time: `Timestamp: ...` or similar, or the plain output of `date`.
TIME_LINE = re.compile(
    r"(?i)(?:#\s*)?(?:timestamp|date|time)\s*[:=]\s*(.+)|(\d{4}-\d\d-\d\d[T ]\d[^|,]*|1\d{9}|\w{3}"
    r" \w{3} [ \d]\d [\d:]{8} [^|,]+)"
)
# `clush -b` prints the node names between two lines of dashes.
_BANNER_LINE = re.compile(r"-{5,}")
_FREEIPMI_HEADER = re.compile(r"(?i)(record )?id\s*[|,]\s*(sensor )?name\s*[|,]")
# When more readings than this are buffered, they are converted to rows at the next time line. This
# limits the memory that a long log needs.
_MAX_BUFFERED_SAMPLES = 500_000
# Readings are whole numbers in a narrow range, so most lines have been parsed before.
_CACHED_LINES = 2**16
# Both tools print six thresholds: lower non-recoverable, critical and non-critical, and then upper
# non-critical, critical and non-recoverable.
_THRESHOLD_CELLS = 6
# The positions of the upper non-critical and critical thresholds among those six.
_UPPER_THRESHOLDS = slice(3, 5)


class _SensorLine(NamedTuple):
    """One sensor's line of output. `value` is None for a sensor that has only a state.

    `thresholds` holds the upper non-critical and critical thresholds, if the line has them.
    """

    name: str
    value: str | None
    unit: str
    entity: str = ""
    thresholds: Sequence[str] = ()


def open_text(document: Document, context: ParseContext) -> Iterator[Rows] | None:
    """Return the document's rows if it is ipmitool or FreeIPMI output, and otherwise None.

    About half of the first lines must be sensor lines, and at least one must have a value in a
    usual unit. A file that holds only a `Timestamp:` line so far is accepted too.
    """
    lines = [_split_node_prefix(line.strip())[1] for line in document.first_lines if line.strip()]
    parsed = [line for line in map(_parse_line, lines) if line]
    has_measurement = any(
        line.value and re.fullmatch(r"degrees [CF]|[CFW%]|RPM|Watts|Volts|percent|V", line.unit)
        for line in parsed
    )
    only_timestamp = len(lines) == 1 and lines[0].startswith("Timestamp:")
    has_report = any(map(is_power_reading, lines))
    return (
        read(document, context)
        if only_timestamp or has_report or (has_measurement and 2 * len(parsed) >= len(lines) - 4)
        else None
    )


def read(document: Document, context: ParseContext) -> Iterator[Rows]:
    """Add the readings to `context.samples`. Yield rejects, and rows when the buffer is full."""
    path_node = cache(partial(node_from_path, context))
    path_time = cache(partial(time_from_path, context))
    # The latest time for each node prefix. The key "" holds the time from a line with no prefix.
    stamps: dict[str, str] = {}
    banner_nodes: list[str] = []
    in_banner = False
    rejected, reports = [], PowerReports()

    def nodes_of(host: str) -> list[str]:
        return [host] if host else banner_nodes or [path_node()]

    for number, text in document.each_line():
        host, body = _split_node_prefix(text.strip())
        if body.startswith("-") and _BANNER_LINE.fullmatch(body):
            in_banner = not in_banner
        elif in_banner:
            banner_nodes = expand_hostlist(re.sub(r" \(\d+\)$", "", body)) or []
        elif reports.is_report_line(body):
            reports.add(nodes_of(host), number, body, stamps.get(host) or stamps.get("", ""))
        elif line := _parse_line(body):
            if (label := (line.name, line.unit, line.entity)) not in context.ipmi_names:
                context.ipmi_names[label] = ipmi_sensor(*label, context.parsing.sensors)
            name = context.ipmi_names[label]
            if line.value and (
                name.number == UNNUMBERED or isinstance(context.sensor(*name), Sensor)
            ):
                stamp = stamps.get(host) or stamps.get("") or path_time()
                reading = (*name, line.value, text, *line.thresholds)
                context.samples += [
                    Sample(context.member, number, stamp, node, *reading) for node in nodes_of(host)
                ]
            else:
                context.counts["readings of other sensors"] += 1
        elif time_line := TIME_LINE.fullmatch(body):
            if len(context.samples) > _MAX_BUFFERED_SAMPLES:
                yield from flush_samples(context)
            stamps = (stamps if host else {}) | {host: time_line[1] or time_line[2]}
        elif body and not _FREEIPMI_HEADER.match(body):
            rejected.append((number, "the line is not a sensor reading", text))
    context.samples += reports.samples(context)
    if rejected:
        yield context.rejects(pl.DataFrame(rejected, ["line", "reason", "text"], orient="row"))


@lru_cache(_CACHED_LINES)
def _split_node_prefix(text: str) -> tuple[str, str]:
    """Split a line into the node from its `node: ` prefix, which may be empty, and the rest."""
    text = text.replace("\xa0", " ")
    match = _NODE_PREFIX.fullmatch(text)
    if not match or match[1].lower() in ("timestamp", "date", "time"):
        return "", text
    return match[1], match[2].strip()


@lru_cache(_CACHED_LINES)
def _parse_line(text: str) -> _SensorLine | None:
    """Parse one sensor's line in any of the layouts. Return None for any other line."""
    piped = "|" in text
    cells = [cell.strip() for cell in text.split("|" if piped else ",")]
    match cells:
        case [number, name, _, *rest] if number.isdecimal() and len(rest) >= 3:
            # FreeIPMI. A state and an entity may come before the reading. The unit, any thresholds
            # and the event come after it.
            thresholds = []
            if len(rest) >= 3 + _THRESHOLD_CELLS:
                thresholds = rest[-1 - _THRESHOLD_CELLS : -1][_UPPER_THRESHOLDS]
                del rest[-1 - _THRESHOLD_CELLS : -1]
            at = next((i for i, cell in enumerate(rest[:-2]) if _VALUE.fullmatch(cell)), None)
            if at is None:
                return (
                    _SensorLine(name, rest[-1], "")
                    if _LEAK.search(name)
                    else _SensorLine(name, None, rest[1])
                )
            return _SensorLine(name, rest[at], rest[at + 1], "", thresholds)
        case [name, number, status, entity, reading] if _SENSOR_NUMBER.fullmatch(
            number
        ) and _STATUS.fullmatch(status):
            # `ipmitool sdr elist`, which alone of ipmitool's lists gives a state in words.
            if _LEAK.search(name) and not _VALUE.match(reading):
                return _SensorLine(name, reading or status, "")
            return _parse_reading(name, reading, status)._replace(entity=entity)
        case [name, reading, status] if piped and _STATUS.fullmatch(status):
            # `ipmitool sdr`.
            return _parse_reading(name, reading, status)
        case [name, whole, fraction, unit, status, *_] if (
            not piped and fraction.isdecimal() and _STATUS.fullmatch(status)
        ):
            # `ipmitool -c sdr`, where a decimal comma has split the value into two cells.
            return _parse_reading(name, f"{whole}.{fraction} {unit}", status)
        case [name, value, unit, status, *rest] if _STATUS.fullmatch(status):
            # `ipmitool sensor` or `ipmitool -c sdr`.
            line = _parse_reading(name, f"{value} {unit}".strip(), status)
            if len(rest) == _THRESHOLD_CELLS:
                return line._replace(thresholds=rest[_UPPER_THRESHOLDS])
            return line
    return None


def _parse_reading(name: str, reading: str, status: str) -> _SensorLine:
    """Parse a reading such as `21 degrees C` into a sensor line.

    A comma in the number is always a decimal mark, because these tools never separate thousands.
    """
    match = _VALUE.match(reading.partition(", ")[0])
    if not match or status.lower() == "ns" or reading.startswith("0x"):
        return _SensorLine(name, None, "")
    return _SensorLine(name, match[1].replace(",", "."), match[2] or "unspecified")
