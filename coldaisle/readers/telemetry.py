"""Telemetry with one row per node and time, and one column per sensor. Confluent writes this."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import polars as pl

from coldaisle.errors import ReadError

from .columns import NODE_NAMES, locate, text
from .numbers import numbers
from .reading import Reading, Rows, first_reason
from .samples import in_base_unit, telemetry_rows
from .sheets import Block, squash
from .times import Clock
from .units import split_unit, unit_named
from .vocabulary import Sensor, sensor_named

KEYS = {
    "time": "timestamp datetime ts epoch unixtime timestampmeasure timeutc timestamputc date",
    "node": NODE_NAMES,
}


def is_header(names: Sequence[str]) -> bool:
    return len(locate_keys(names)) == len(KEYS) and len(names) > len(KEYS)


def locate_keys(names: Sequence[str]) -> dict[str, str]:
    return locate([split_unit(name)[0] for name in names], KEYS)


def read(blocks: Iterable[Block], reading: Reading) -> Iterator[Rows]:
    clock = Clock(reading.parsing)
    for block in _with_units(blocks):
        keys = locate_keys(block.names)
        sensors = _sensors(block.names, set(keys.values()), reading)
        if is_confluent(block.names):
            clock.unpadded_ms = True
        node = text(block, keys["node"]).alias("node")
        rows = sample_keys(block, keys["time"], node.to_frame(), clock)
        values, suffixes = numbers(block, list(sensors), reading)
        if str(len(block.names) - 1) in sensors:
            rows = rows.with_columns(pl.coalesce("reason", cut_short(block)))
        good = rows["reason"].is_null()
        yield reading.rejects(block.rejected(rows.filter(~good)))

        def kept(column: pl.Series, good: pl.Series = good) -> pl.Series:
            return column if good.all() else column.filter(good)

        readings = {
            at: (
                sensor,
                kept(in_base_unit(values[at], suffixes.get_column(at, default=None), sensor.unit)),
                kept(block.cells[at]),
            )
            for at, sensor in sensors.items()
        }
        yield from telemetry_rows(pl.DataFrame([kept(rows["time"]), kept(node)]), readings, reading)


def is_confluent(names: Sequence[str]) -> bool:
    return list(names[:2]) == ["time", "node"] and any("(°C)" in name for name in names)


def sample_keys(block: Block, position: str, series: pl.DataFrame, clock: Clock) -> pl.DataFrame:
    """Each row's line and time, the columns of `series`, and the reason if it is a reject."""
    cells = block.cells[position]
    date = locate(block.names, {"date": "day"}).get("date", position)
    if date != position and text(block, position).str.contains(r"^\d\d?:\d\d").any():
        cells = text(block, date) + " " + text(block, position)
    if "utc" in squash(block.names[int(position)]):
        clock.parsing = clock.parsing.model_copy(update={"timezone": "UTC"})
    rows = series.with_columns(block.cells["line"], time=clock.in_file_order(cells, series))
    checks = [
        (
            pl.col("time").is_null(),
            f"the time is missing, unreadable or does not exist in {clock.parsing.timezone}",
        )
    ]
    if "node" in series:
        checks.append((pl.col("node").is_null(), "the node is missing"))
    return rows.with_columns(first_reason(*checks))


def cut_short(block: Block) -> pl.Expr:
    """A last line without a line end, whose last value has fewer digits than any above it."""
    if block.unterminated and len(last := block.cells[str(len(block.names) - 1)]) > 2:
        widths = last.str.extract(r"^\s*(\d+)").str.len_chars()
        if widths[-1] and (widths[:-1] > widths[-1]).all() and widths.count() > 2:
            reason = pl.lit(
                "the last line seems cut short; end it with a line break if it is whole"
            )
            return pl.when(pl.col("line") == block.cells["line"][-1]).then(reason)
    return pl.lit(None, pl.String)


def _with_units(blocks: Iterable[Block]) -> Iterator[Block]:
    """A row of units under the header becomes part of the names."""
    labels: dict[tuple[str, ...], list[str]] = {}
    for block in blocks:
        names = tuple(block.names)
        if names not in labels and block.delimiter and len(block.cells):
            first = [(cell or "").strip("()[] ") for cell in block.cells.drop("line").row(0)]
            is_units = any(map(unit_named, first)) and not re.search(r"\d", "".join(first))
            labels[names] = [
                f"{split_unit(name)[0]} ({cell})" if is_units and unit_named(cell) else name
                for name, cell in zip(names, first, strict=True)
            ]
            block = replace(block, cells=block.cells[int(is_units) :])
        yield replace(block, names=labels.get(names, names))


def _sensors(names: Sequence[str], keys: set[str], reading: Reading) -> dict[str, Sensor]:
    sensors = {}
    for position, name in enumerate(names):
        if str(position) not in keys and name:
            sensor = sensor_named(name, reading.parsing.sensors)
            reading.columns[name] = str(sensor)
            if isinstance(sensor, Sensor):
                sensors[str(position)] = sensor
    if not sensors:
        others = ", ".join(repr(n) for at, n in enumerate(names[:8]) if str(at) not in keys)
        raise ReadError(
            f"No column is a known sensor ({others}). Name them under [sensors] in coldaisle.toml."
        )
    return sensors
