"""The reader for tables with one row per node and time, and one column per sensor.

Lenovo Confluent writes this layout.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import polars as pl

from coldaisle.core.errors import ReadError

from ..context import ParseContext, Rows, first_reject_reason
from ..text.columns import NODE_NAMES, column_text, locate_columns
from ..text.numbers import parse_numbers
from ..text.sheets import Block
from ..text.times import TimeParser
from ..units import parse_unit, split_unit
from ..vocabulary import (
    NO_NODE,
    VERSION,
    Ignored,
    Sensor,
    SensorName,
    look_up_sensor,
    normalise_name,
)
from .equipment import PDU, Readings
from .long_rows import long_rows
from .node_labels import DEVICE_LABELS
from .path_hints import device_from_path, time_from_path
from .repeats import telling_columns
from .samples import all_in_valid_range, telemetry_rows, to_base_unit

# The columns that identify a row, each with its other spellings.
_KEY_COLUMNS = {
    "time": "timestamp datetime ts epoch unixtime timestampmeasure timeutc timestamputc timemsec"
    " datetimeutc starttime intervalstart periodstart timeofday mtu date",
    "node": NODE_NAMES,
}
# The column that says where a room sensor is, in a table that has no node column.
_PLACE_COLUMN = {"place": " ".join([*DEVICE_LABELS, "loop location room aisle unit"])}
# A table with one of these columns, and none for nodes, has the power of racks.
_RACK_COLUMNS = {"rack": "cabinet", "pdu": ""}
# The column in which a building's system says whether a value is a reading, and its words for no.
_STATUS_COLUMN = {"status": "quality"}
_BAD_STATUS = (
    r"(?i)\{.*(fault|down|stale|null|disabled).*\}"
    r"|^(bad.*|uncertain.*|fault|invalid|unreliable|no ?data|comm.*(fail|loss|error).*)$"
)
# The columns that place a row within its day, if no column gives the time.
_WITHIN_DAY_COLUMNS = {"hour": "hourbeginning hb", "hour ending": "he", "end time": "intervalend"}
# OPC's code for a good value. Lower ones are bad or uncertain.
_OPC_GOOD = 192
# The zones that a time column's name may give, in the form that ENTSO-E uses for the last three.
_ZONES_IN_NAMES = {"utc": "UTC", "cetcest": "CET", "eeteest": "EET", "wetwest": "WET"}


def is_header(names: Sequence[str], context: ParseContext) -> bool:
    """Return whether the names are the header of a table with one column per sensor.

    Such a table usually has both a time and a node column. A log of room sensors has no node
    column, and a Confluent snapshot has no time column.
    """
    keys = locate_keys(names)
    if len(keys) == len(_KEY_COLUMNS):
        return len(names) > len(keys)
    sensors = (look_up_sensor(name, context.parsing.sensors) for name in names[:100])
    known = sum(isinstance(sensor, Sensor) for sensor in sensors)
    if "time" in keys:
        return known > 0
    return keys == {"node": "0"} and is_confluent(["time", *names])


def locate_keys(names: Sequence[str]) -> dict[str, str]:
    """Return the positions of the `time` and `node` columns, for those that are present."""
    return locate_columns([split_unit(name)[0] for name in names], _KEY_COLUMNS)


def numeric(names: Sequence[str], context: ParseContext) -> set[str]:
    """Return the positions of the sensor columns, which can be parsed directly as floats.

    The result is empty if the first column is a sensor. That column must stay text, because comment
    lines are recognised by it.
    """
    sensors = {
        str(position)
        for position, name in enumerate(names)
        if isinstance(found := look_up_sensor(name, context.parsing.sensors), Sensor)
        and found.form != VERSION
    }
    return set() if "0" in sensors else sensors - {*locate_keys(names).values()}


def read(blocks: Iterable[Block], context: ParseContext) -> Iterator[Rows]:
    """Yield the readings and the rejects in the blocks of one table."""
    clock = TimeParser(context.parsing, context.time_forms)
    for block in _merge_unit_row(blocks):
        keys = locate_keys(block.names)
        sensors = _sensor_columns(block, keys, context)
        clock.unpadded_ms |= is_confluent(block.names)
        rows = _row_keys(block, keys, sensors, clock, context)
        if str(len(block.names) - 1) in sensors:
            rows = rows.with_columns(pl.coalesce("reason", incomplete_line_reason(block)))
        yield context.rejects(block.rejected_lines(rows.drop_nulls("reason")))
        if rows["reason"].count():
            good = rows["reason"].is_null()
            block, rows = replace(block, cells=block.cells.filter(good)), rows.filter(good)
        if indirect := {at: sensors.pop(at) for at in list(sensors) if sensors[at].form}:
            yield from _derived_rows(block, rows, list(indirect), context)
        if not sensors:
            continue
        values, suffixes = parse_numbers(block, list(sensors), context)
        readings = []
        for position, sensor in sensors.items():
            column = to_base_unit(
                values[position], suffixes.get_column(position, default=None), sensor.unit
            )
            cells = (
                block.cells[position]
                if all_in_valid_range(column, sensor)
                else block.as_written(position)
            )
            if sensor.is_room_sensor and (status := _own_status(block, position)):
                record_role(block, status, "the status of a reading", context)
                is_bad = _is_bad(column_text(block, status))
                column, cells = column.set(is_bad, None), cells.set(is_bad, None)
            readings.append(Readings(block.names[int(position)], sensor, column, cells))
        yield from telemetry_rows(rows.select("time", "node"), readings, context)


def _derived_rows(
    block: Block, keys: pl.DataFrame, positions: Sequence[str], context: ParseContext
) -> Iterator[Rows]:
    """Yield the readings that are worked out from the counters or amounts in these columns."""
    records = pl.concat(
        keys.with_columns(
            cell=block.cells[position].cast(pl.String),
            sensor=pl.lit(block.names[int(position)]),
            **dict.fromkeys(("unit", "part", "number", "piece"), pl.lit("")),
        )
        for position in positions
    )
    yield from long_rows(replace(block, cells=records, bad_lines=None), context)


def is_confluent(names: Sequence[str]) -> bool:
    """Return whether a header looks like the output of Lenovo Confluent's `nodesensors`."""
    return list(names[:2]) == ["time", "node"] and any(
        re.search(r"\((°C|W|RPM|kWh)\)$", name) for name in names
    )


def time_cells(block: Block, position: str, clock: TimeParser) -> pl.Series:
    """Return the time column, joined to the date column if it holds only the time of day.

    If the column's name gives a zone, such as `utc`, this also switches the clock to that.
    """
    name = normalise_name(block.names[int(position)])
    if zone := next((zone for word, zone in _ZONES_IN_NAMES.items() if word in name), None):
        clock.parsing = clock.parsing.model_copy(update={"timezone": zone})
        clock.states_zone = True
    date = locate_columns(block.names, {"date": "day"}).get("date", position)
    if date != position and column_text(block, position).str.contains(r"^\d\d?:\d\d").any():
        return column_text(block, date) + " " + column_text(block, position)
    if date == position and (within := locate_columns(block.names, _WITHIN_DAY_COLUMNS)):
        return _with_hours(block, date, within)
    return block.cells[position]


def _with_hours(block: Block, date: str, within: dict[str, str]) -> pl.Series:
    """Join a column of days to one of hours, which count from 1 if they are named by their ends."""
    days = column_text(block, date)
    if days.str.contains(r"\d:\d\d").any():
        return block.cells[date]
    if not (position := within.get("hour") or within.get("hour ending")):
        raise ReadError(
            "The table gives only the end of each period. Add a column `Start Time`, or rename the"
            " column to `Time` if the values are readings at that moment."
        )
    texts, name = column_text(block, position), normalise_name(block.names[int(position)])
    hours = texts.str.extract(r"^([0-9][0-9]?)(?::00)?$").cast(pl.Int64)
    # A day that is numbered from 1 has no hour 24 until it is over.
    starts_at_1 = name == "hour" and hours.min() == 1 and not texts.str.contains(":").any()
    hours -= int("hour" not in within or hours.max() == 24 or starts_at_1)
    return days + " " + hours.cast(pl.String) + ":00"


def bad_status_reason(block: Block, context: ParseContext) -> pl.Expr:
    """Return a reject reason for each row whose status says that it holds no reading."""
    if not (position := locate_columns(block.names, _STATUS_COLUMN).get("status")):
        return pl.lit(None, pl.String)
    record_role(block, position, "the status of the reading", context)
    is_bad = pl.lit(_is_bad(column_text(block, position)))
    return pl.when(is_bad).then(pl.lit("its status says that the value is no reading"))


def _is_bad(status: pl.Series) -> pl.Series:
    codes = status.cast(pl.Float64, strict=False)
    is_bad = codes < _OPC_GOOD if (codes == _OPC_GOOD).any() else status.str.contains(_BAD_STATUS)
    return is_bad.fill_null(False)


def _own_status(block: Block, position: str) -> str | None:
    """Return the position of a column such as `IT Load Status`, for the column `IT Load (kW)`."""
    label = normalise_name(split_unit(block.names[int(position)])[0])
    return locate_columns(block.names, {f"{label}status": f"{label}quality"}).get(f"{label}status")


def record_role(block: Block, position: str, role: str, context: ParseContext) -> None:
    """Record, for `inspect`, what a column that holds no readings is used for."""
    name = block.names[int(position)]
    context.columns[name] = role
    for part in ("", NO_NODE):
        context.sensors.pop(SensorName(name, part=part), None)


def record_time_roles(block: Block, position: str, context: ParseContext) -> None:
    """Record the roles of the time column, and of any date column beside it."""
    for at in (locate_columns(block.names, {"date": "day"}).get("date", position), position):
        record_role(block, at, "the time" if at == position else "the date, if needed", context)
    for at in locate_columns(block.names, _WITHIN_DAY_COLUMNS).values():
        record_role(block, at, "the time of day, if needed", context)


def incomplete_line_reason(block: Block) -> pl.Expr:
    """Return a reject reason for the block's last line if it looks incomplete, and else null.

    The line looks incomplete if it has no line end, and its last value has fewer leading digits
    than every value above it. At least two such values are needed to compare with.
    """
    if block.unterminated and len(last := block.cells[str(len(block.names) - 1)]) > 2:
        widths = last.str.extract(r"^\s*(\d+)").str.len_chars()
        if widths[-1] and (widths[:-1] > widths[-1]).all() and widths.count() > 2:
            reason = pl.lit(
                "the last line looks incomplete; if it is complete, end it with a line break"
            )
            return pl.when(pl.col("line") == block.cells["line"][-1]).then(reason)
    return pl.lit(None, pl.String)


def _row_keys(
    block: Block,
    keys: dict[str, str],
    sensors: dict[str, Sensor],
    clock: TimeParser,
    context: ParseContext,
) -> pl.DataFrame:
    """Return each row's `line`, `node` and `time`, and a `reason` if the row is rejected."""
    if "time" in keys:
        stamps = time_cells(block, keys["time"], clock)
        record_time_roles(block, keys["time"], context)
    else:
        stamps = pl.repeat(time_from_path(context), len(block.cells), eager=True)
    in_room = all(sensor.is_room_sensor for sensor in sensors.values())
    if in_room:
        nodes = _places(block, keys, sensors, stamps, context)
    else:
        nodes = column_text(block, keys["node"])
        record_role(block, keys["node"], "the node", context)
    rows = block.cells.select("line", node=nodes)
    # A node's `status` is more often its own state than that of its readings.
    status = bad_status_reason(block, context) if in_room else pl.lit(None, pl.String)
    return rows.with_columns(
        time=clock.utc_in_file_order(stamps, rows.select("node"))
    ).with_columns(
        first_reject_reason(
            (pl.col("time").is_null(), context.bad_time_reason),
            (pl.col("node").is_null(), "the node is missing"),
            (status.is_not_null(), status),
        )
    )


def _places(
    block: Block,
    keys: dict[str, str],
    sensors: dict[str, Sensor],
    stamps: pl.Series,
    context: ParseContext,
) -> pl.Series:
    """Return the place of each row of a room's readings: what names it, and tells it apart."""
    named = keys.get("node") or locate_columns(block.names, _PLACE_COLUMN).get("place")
    racks = {} if "node" in keys else locate_columns(block.names, _RACK_COLUMNS)
    positions = [at for at in dict.fromkeys([racks.get("rack"), named]) if at]
    known = pl.DataFrame([stamps.alias("time"), *(column_text(block, at) for at in positions)])
    status = locate_columns(block.names, _STATUS_COLUMN).values()
    # The prices of several markets are no parts of one whole, so they are left to collide.
    if not all(sensor.column.endswith("_per_kwh") for sensor in sensors.values()):
        positions += telling_columns(block, known, {*keys.values(), *sensors, *positions, *status})
    for position in positions:
        record_role(block, position, "the place", context)
    names = [pl.lit(column_text(block, position)) for position in positions]
    if "rack" in racks and names[1:]:
        names[0] += ","
    blank = pl.repeat("", len(stamps))
    place = pl.concat_str(*names, blank, separator=" ", ignore_nulls=True).str.strip_chars()
    return pl.select(
        place.replace("", "room" if positions else device_from_path(context) or "room")
    ).to_series()


def _merge_unit_row(blocks: Iterable[Block]) -> Iterator[Block]:
    """Move a row of units that is directly under the header into the column names."""
    names_with_units: dict[tuple[str, ...], list[str]] = {}
    for block in blocks:
        names = tuple(block.names)
        if names not in names_with_units and block.delimiter and len(block.cells):
            first_row = [str(cell or "").strip("()[] ") for cell in block.cells.drop("line").row(0)]
            is_units = any(map(parse_unit, first_row)) and not re.search(r"\d", "".join(first_row))
            names_with_units[names] = [
                f"{split_unit(name)[0]} ({cell})" if is_units and parse_unit(cell) else name
                for name, cell in zip(names, first_row, strict=True)
            ]
            if is_units:
                block = replace(block, cells=block.cells[1:])
        yield replace(block, names=names_with_units.get(names, names))


def _is_of_pdus(block: Block, context: ParseContext) -> bool:
    """Say whether a table without nodes names racks or PDUs, in a column or else as a file."""
    if locate_columns(block.names, _RACK_COLUMNS):
        return True
    if place := locate_columns(block.names, _PLACE_COLUMN).get("place"):
        return column_text(block, place).str.contains(PDU).all()
    return bool(re.search(PDU, device_from_path(context)))


def _sensor_columns(block: Block, keys: dict[str, str], context: ParseContext) -> dict[str, Sensor]:
    """Return the known sensors by column position, or raise ReadError if none can be used.

    In a table without a node column, only room sensors can be used.
    """
    names = block.names
    others = {
        str(position): name
        for position, name in enumerate(names)
        if name and str(position) not in keys.values()
    }
    part = "" if "node" in keys else NO_NODE
    sensors = {
        position: found
        for position, name in others.items()
        if isinstance(found := context.sensor(name, part=part), Sensor)
    }
    if not sensors:
        listed = ", ".join(map(repr, list(others.values())[:6]))
        raise ReadError(
            f"No column is a known sensor (the columns include {listed}). Add the names under"
            " [sensors] in coldaisle.toml."
        )
    if "node" not in keys:
        if _is_of_pdus(block, context):
            for at in (at for at, sensor in sensors.items() if sensor.column == "power_w"):
                sensors[at] = replace(sensors[at], column="pdu_power_w")
                context.sensors[SensorName(others[at], part=part)] = sensors[at]
        if not any(sensor.is_room_sensor for sensor in sensors.values()):
            raise ReadError(
                "The table has node sensors but no column of node names. Add a `node` column."
            )
        unusable = [position for position, sensor in sensors.items() if not sensor.is_room_sensor]
        for position in unusable:
            context.sensors[SensorName(others[position], part=part)] = Ignored(
                "a node sensor, but the table has no node column"
            )
            del sensors[position]
    return sensors
