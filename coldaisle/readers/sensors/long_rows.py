"""The conversion from one record per reading (the long layout) to one row per node and time."""

from collections.abc import Iterator, Mapping

import polars as pl

from coldaisle.core.tables import GPU_IDENTITIES, GPU_JOBS, NODE_VERSIONS, SENSOR_THRESHOLDS
from coldaisle.core.tables.rules import hashes_are_unique

from ..context import ParseContext, Rows, Sample, first_reject_reason
from ..text.numbers import parse_numbers
from ..text.sheets import Block
from ..text.times import TimeParser
from ..units import Unit
from ..vocabulary import INFERRED, VERSION, Sensor, SensorName
from .derived import derived_readings, flag_or_mask
from .equipment import Readings
from .gpu_identities import identity_rows
from .repeats import with_places_apart
from .samples import telemetry_rows, to_base_unit
from .series import ABSENT, UNNUMBERED
from .thresholds import IS_READING, threshold_rows
from .versions import labelled_versions, version_rows

_KEY = ("time", "node")
_NAME = SensorName._fields
# A sensor's name in the file, the sensor, and its rows with `time`, `node`, `value` and `cell`.
_Readings = tuple[str, Sensor, pl.DataFrame]


def long_rows(block: Block, context: ParseContext) -> Iterator[Rows]:
    """Yield telemetry rows and rejects from a block that has one reading per row.

    The block's cells must have the columns `line`, `time`, `cell` and the fields of `Series`.
    `cell` is the reading as it was written, and `time` is null where it was unreadable. The fields
    from `job` on may be left out. The thresholds are yielded too, whether they have rows of their
    own or are in the threshold fields of `Sample`.
    """
    if len(versions := labelled_versions(block.cells)):
        yield NODE_VERSIONS, versions
    known, sensors = _of_known_sensors(block.cells, context)
    context.counts["readings of other sensors"] += len(block.cells) - len(known)
    known = _check_records(known, context)
    yield context.rejects(
        block.rejected_lines(known.drop_nulls("reason").unique("line", keep="first"))
    )
    known = known.filter(pl.col("reason").is_null()) if known["reason"].count() else known
    if len(thresholds := threshold_rows(known, sensors)):
        yield SENSOR_THRESHOLDS, thresholds
    known = known.filter(IS_READING)
    if texts := [number for number, sensor in sensors.items() if sensor.form == VERSION]:
        is_text = pl.col("id").is_in(texts)
        versions = known.filter(is_text).select(*_KEY, software="summary", version="cell")
        yield NODE_VERSIONS, version_rows(versions)
        known = known.filter(~is_text)
    if known.is_empty():
        return
    if "uuid" in known:
        yield GPU_IDENTITIES, identity_rows(known)
    if "job" in known:
        held = known.filter(pl.col("job") != "", pl.col("number") != "", part="gpu")
        yield GPU_JOBS, held.select(*_KEY, gpu="number", job_id="job").unique(maintain_order=True)

    values, suffixes = parse_numbers(
        Block([], known, block.delimiter, block.texts), ["cell"], context
    )
    known = known.select(*_KEY, *_NAME, "id", "piece", "cell").with_columns(
        value=values["cell"], suffix=suffixes.get_column("cell", default=None)
    )
    keys = known.select(_KEY).unique(maintain_order=True).with_row_index("row")
    readings = []
    for name, sensor, rows in _readings(
        known.join(keys, _KEY, maintain_order="left"), sensors, context
    ):
        at = rows["row"] if "row" in rows else rows.join(keys, _KEY, maintain_order="left")["row"]
        # Place this sensor's values and cells in the rows of `keys` that they belong to.
        value, cell = (c.clear(len(keys)).scatter(at, c) for c in rows["value", "cell"])
        readings.append(Readings(name, sensor, value, cell))
    yield from telemetry_rows(keys.drop("row"), readings, context)


def _of_known_sensors(
    records: pl.DataFrame, context: ParseContext
) -> tuple[pl.DataFrame, dict[int, Sensor]]:
    """Return the records of known sensors, each with an `id`, and the sensor of each ID."""
    records = records.with_columns(pl.col(*_NAME, "piece").fill_null(""))
    if "threshold" not in records:
        records = records.with_columns(threshold=pl.lit(""))
    records = _with_part_numbers(records.filter(pl.col("part") != ABSENT))
    names = records.select(_NAME).unique(maintain_order=True).with_row_index("id")
    sensors = {
        number: sensor
        for number, *name in names.iter_rows()
        if isinstance(sensor := context.sensor(*name), Sensor)
    }
    facts = pl.DataFrame(
        [(n, s.is_room_sensor, s.summary, s.rank == INFERRED) for n, s in sensors.items()],
        {"id": pl.UInt32, "in_room": pl.Boolean, "summary": pl.String, "inferred": pl.Boolean},
        orient="row",
    )
    known = records.join(names.join(facts, "id"), _NAME, maintain_order="left")
    if facts["inferred"].any():
        # A sensor that is only inferred must not compete with one whose name is known.
        known = known.filter(~pl.col("inferred") | pl.col("inferred").all().over(*_KEY, "summary"))
    return known, sensors


def _with_part_numbers(records: pl.DataFrame) -> pl.DataFrame:
    """Number the parts that have only an ID, or nothing but the order of their rows."""
    number = pl.col("number")
    if not records["number"].str.starts_with(UNNUMBERED).any():
        return records
    position = pl.int_range(pl.len()).over(*_KEY, *_NAME).cast(pl.String)
    identity = (
        pl.when(number == UNNUMBERED)
        .then(position)
        .when(number.str.starts_with(UNNUMBERED))
        .then(number.str.strip_prefix(UNNUMBERED))
        .str.pad_start(12, "0")
    )
    # GPUs are counted from 0, and all other parts from 1.
    place = pl.col("identity").rank("dense").over("node", "part") - (pl.col("part") == "gpu")
    return records.with_columns(identity=identity).with_columns(
        number=pl.coalesce(place.cast(pl.String), number)
    )


def _readings(
    records: pl.DataFrame, sensors: Mapping[int, Sensor], context: ParseContext
) -> Iterator[_Readings]:
    """Yield each sensor's readings in the unit of its column."""
    has_suffixes, indirect = records["suffix"].dtype != pl.Null, []
    for (number,), rows in records.group_by("id", maintain_order=True):
        sensor, name = sensors[number], SensorName(*rows.select(_NAME).row(0))
        if sensor.form:
            value = pl.coalesce(flag_or_mask(pl.col("cell")), pl.col("value") * sensor.unit.scale)
        else:
            suffixes = rows["suffix"] if has_suffixes else None
            value = pl.lit(to_base_unit(rows["value"], suffixes, sensor.unit))
        rows = rows.with_columns(value=value)
        if sensor.absent is not None:
            rows = rows.filter(pl.col("value").ne_missing(sensor.absent))
        in_pieces = (rows["piece"] != "").any() or (
            name.part == "cpu" and name.number and sensor.column in ("cpu_pct", "cpu_mhz")
        )
        if not sensor.form:
            # An impossible piece is not combined with the others, so that it is reported.
            is_piece = pl.col("value").is_between(*sensor.valid_range).fill_null(False)
            yield name.sensor, sensor, rows.filter(~is_piece) if in_pieces else rows
            if not in_pieces:
                continue
            rows = rows.filter(is_piece)
        facts = {"column": sensor.column, "rank": sensor.rank, "form": sensor.form}
        indirect.append(
            rows.select(
                *_KEY,
                "piece",
                "value",
                series=pl.lit(f"{name} ") + pl.col("piece"),
                **{key: pl.lit(fact) for key, fact in facts.items()},
            )
        )
    if indirect:
        derived = derived_readings(pl.concat(indirect), context).with_columns(cell="value")
        for (column, rank), rows in derived.group_by("column", "rank"):
            yield column, Sensor(column, Unit(""), rank), rows


def flush_samples(context: ParseContext) -> Iterator[Rows]:
    """Convert the readings buffered in `context.samples` to rows, and empty the buffer.

    Snapshots are small, so the snapshots of a whole archive are buffered and converted together.
    """
    if not context.samples:
        return
    schema = dict.fromkeys(Sample._fields, pl.String) | {"line": pl.Int64}
    samples = pl.DataFrame(context.samples, schema, orient="row").with_row_index("record")
    context.samples.clear()
    # Resolve the time once per snapshot, so that all of its readings get the same time, even if
    # several sensors share a name.
    starts_snapshot = pl.any_horizontal(
        pl.col("source", "stamp", "node").ne_missing(pl.col("source", "stamp", "node").shift())
    )
    snapshots = samples.filter(starts_snapshot)
    times = TimeParser(context.parsing, context.time_forms).utc_in_file_order(
        snapshots["stamp"], snapshots.select("node")
    )
    # Line numbers repeat across archive members, so each record's index stands in for its line.
    # Rejects get their real member and line back below.
    cells = samples.with_columns(
        line="record", piece=pl.lit(""), time=pl.lit(times).gather(starts_snapshot.cum_sum() - 1)
    )
    for table, rows in long_rows(
        Block([], cells, "", lambda: cells.select("line", "text")), context
    ):
        if "reason" in rows:
            yield table, rows.with_columns(samples[rows["line"]].select("source", "line"))
        else:
            yield table, rows


def _check_records(records: pl.DataFrame, context: ParseContext) -> pl.DataFrame:
    """Add the `reason` column, which is null unless a record is rejected.

    This also names the place of a room sensor that has none.
    """
    reading_key = (*_KEY, "id", "piece", "threshold")
    records = records.with_columns(
        pl.col("node").fill_null(pl.when("in_room").then(pl.lit("room")))
    )
    conflicting = pl.lit(False)
    if not hashes_are_unique(records.select(reading_key)):
        if "rest" in records:
            records = with_places_apart(records)
            # Of the replicas that have a reading, the first by name counts.
            replica = pl.col("replica")
            records = records.filter(replica == replica.min().over(reading_key))
        conflicting = pl.col("cell").drop_nulls().n_unique().over(reading_key) > 1
    return records.with_columns(
        first_reject_reason(
            (pl.col("time").is_null(), context.bad_time_reason),
            (pl.col("node").is_null(), "the node is missing; add a `node` label or column"),
            (
                conflicting,
                (
                    "the node has different readings with the same sensor name and time; add a"
                    " label such as `socket` or `gpu`, give each snapshot its own time, or use"
                    " `ipmitool sdr elist`"
                ),
            ),
        )
    )
