"""The work that ends every sensor reader: convert units, check ranges and build the rows."""

import math
from collections.abc import Iterable, Iterator, Mapping

import polars as pl

from coldaisle.core.tables import BAD_READINGS, ROOM_READINGS, SENSOR_THRESHOLDS, TELEMETRY
from coldaisle.core.tables.members import summed_members, with_summaries

from ..context import ParseContext, Rows
from ..units import Unit, parse_unit
from ..vocabulary import Sensor
from .equipment import Readings, by_reporter, without_equipment
from .leaks import leak_states

# The text that tools print for a sensor that has a state but no value. -9999 is LDMS's.
_NO_READING = (
    r"(?i)^[\s#'\[-]*(n/?a|n\.a\.|nan|null|none|ns|ok|no ?reading|no data|not"
    r" \w+|disabled|unknown|undefined"
    r"|unavailable|absent|present|missing|\?|\\n|[\u2013\u2014]|(non-?)?(critical|warning|failed).*"
    r"|-9999(\.0+)?)?[\s\]]*$"
)


def to_base_unit(values: pl.Series, suffixes: pl.Series | None, unit: Unit) -> pl.Series:
    """Convert values from `unit` to its base unit.

    A unit that is written after a number, in `suffixes`, overrides `unit`. A value becomes null if
    its suffix is anything other than a unit of the same quantity.
    """
    if suffixes is None:
        return _convert(values, unit)
    result = values.clear(len(values))
    for suffix in suffixes.filter(values.is_not_null()).unique():
        cell_unit = parse_unit(suffix) if suffix else unit
        if cell_unit and cell_unit.base == unit.base:
            result = _convert(values, cell_unit).zip_with(
                (suffixes == suffix).fill_null(False), result
            )
    return result


def all_in_valid_range(values: pl.Series, sensor: Sensor) -> bool:
    """Return whether all the numbers are within the sensor's valid range. Nulls are ignored."""
    extremes = (values.min(), values.max())
    low, high = sensor.valid_range
    return all(
        not isinstance(value, float) or not (value < low or value > high) for value in extremes
    )


def telemetry_rows(
    keys: pl.DataFrame,
    readings: Iterable[Readings],
    context: ParseContext,
) -> Iterator[Rows]:
    """Yield rows of `telemetry`, `room_readings` and `bad_readings` from columns of readings.

    `keys` has the columns `time` and `node`. The values and cells of `readings` have one entry for
    each of its rows.

    An impossible reading becomes null, and its text goes to `bad_readings`. A sensor that has its
    own default limit also gives rows of `sensor_thresholds`.
    """
    columns: dict[str, pl.Series] = {}
    impossible: dict[str, pl.Series] = {}
    is_mapped = False
    rates: dict[str, pl.Series] = {}
    has_node_reading = has_room_reading = pl.repeat(False, len(keys), eager=True)
    every_row = ~has_node_reading
    readings = by_reporter(keys["node"], readings)
    for name, sensor, values, cells in sorted(readings, key=lambda one: one.sensor.rank):
        if is_leak := sensor.column.endswith("_leak"):
            values = leak_states(values, cells)
        if sensor.absent is not None and (is_absent := values.eq_missing(sensor.absent)).any():
            values, cells = values.set(is_absent, None), cells.set(is_absent, None)
        if sensor.column.endswith("_per_kwh"):
            # Two prices, or two figures for the emissions, are alternatives.
            known = rates.get(sensor.column, values.is_not_null() & False)
            rates[sensor.column] = known | values.is_not_null()
            values, cells = values.set(known, None), cells.set(known, None)
        if _are_all_readings(values, cells, sensor):
            reported = values.is_not_null() if values.null_count() else every_row
        else:
            reported = values.is_between(*sensor.valid_range).fill_null(False)
            texts = cells.cast(pl.String)
            bad = ~reported & ~texts.str.contains(_NO_READING).fill_null(True)
            rows = keys.with_columns(sensor=pl.lit(sensor.column), text=texts.str.head(200))
            yield BAD_READINGS, rows.filter(bad)
            values, reported = values.set(~reported, None), reported | bad
            impossible[sensor.column] = bad
        if sensor.is_room_sensor:
            has_room_reading |= reported
            names = {"sensor": pl.lit(name), "measure": pl.lit(sensor.column)}
            yield (
                ROOM_READINGS,
                keys.select("time", place="node", value=values, **names).drop_nulls(),
            )
        else:
            has_node_reading |= reported
            is_mapped |= sensor.rank < 0
            earlier = columns.get(sensor.column)
            if is_leak and earlier is not None:  # One wet sensor among several is a leak.
                earlier = pl.select(pl.max_horizontal(pl.lit(earlier), pl.lit(values))).to_series()
            columns[sensor.column] = values if earlier is None else earlier.fill_null(values)
            if sensor.limit_c:
                yield SENSOR_THRESHOLDS, _default_limits(keys, sensor, values, earlier)
    context.counts["records without a reading"] += len(keys) - int(
        (has_node_reading | has_room_reading).sum()
    )
    if columns and not is_mapped:
        has_node_reading = without_equipment(keys["node"], has_node_reading, context)
    rows = _without_partial_sums(keys.with_columns(**columns), impossible)
    yield (
        TELEMETRY,
        with_summaries(rows if has_node_reading.all() else rows.filter(has_node_reading)),
    )


def _are_all_readings(values: pl.Series, cells: pl.Series, sensor: Sensor) -> bool:
    """Say whether every cell that is not empty holds a possible reading, as is usual."""
    is_whole = values.null_count() == cells.null_count()
    return is_whole and all_in_valid_range(values, sensor) and not math.isnan(values.sum())


def _default_limits(
    keys: pl.DataFrame, sensor: Sensor, values: pl.Series, preferred: pl.Series | None
) -> pl.DataFrame:
    """Return a sensor's own default limit for each node that has no `preferred` reading."""
    used = keys.filter(values.is_not_null())
    if preferred is not None:
        used = used.join(keys.filter(preferred.is_not_null()), "node", "anti")
    facts = {"sensor": pl.lit(sensor.column), "default_c": pl.lit(sensor.limit_c, pl.Float64)}
    return used.group_by("node").agg(pl.max("time")).with_columns(**facts)


def _without_partial_sums(rows: pl.DataFrame, impossible: Mapping[str, pl.Series]) -> pl.DataFrame:
    """Blank the members of a sum on a node where one of them gives only impossible readings.

    Nothing else would later show that the node has that member.
    """
    for members in summed_members(rows.columns):
        dead = [
            pl.lit(impossible[name]) & pl.col(name).is_null().all().over("node")
            for name in members
            if name in impossible
        ]
        if dead:
            rows = rows.with_columns(pl.when(~pl.any_horizontal(dead)).then(pl.col(members)))
    return rows


def _convert(values: pl.Series, unit: Unit) -> pl.Series:
    if unit == Unit(unit.base):
        return values
    return (values * unit.scale + unit.offset).round(9)
