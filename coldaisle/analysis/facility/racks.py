"""Each rack's power: from its PDUs where they are logged, and else from its nodes."""

import polars as pl

from coldaisle.core.days import DAY
from coldaisle.core.tables import RACK_DAYS
from coldaisle.core.tables.rules import select_declared

from .devices import names_in

RACK = ("room", "rack")
# A rack is near its limit from this share of it on.
NEAR_LIMIT = 0.9
# PDUs that read under this share of what their nodes draw lack a feed, or have a wrong unit.
LEAST_PDU_SHARE = 0.9
# A PDU's lone reading is a fault at this multiple of both its neighbours. So is a full register.
_SPIKE_RATIO, _NO_READING_W = 4, [65_535.0, 655_350.0]
# The name of a series that covers only a part of a PDU.
_PART = r"(?i)phase|outlet|bank|branch|(^|[^a-z])l[123]($|[^0-9])"


def rack_limits(nodes: pl.DataFrame, default_kw: float | None) -> pl.DataFrame:
    """Return each rack's `limit_kw`: the lowest that its nodes give, or else the site's."""
    limit = pl.col("rack_limit_kw").replace(0, None).min()
    return nodes.drop_nulls("rack").group_by(RACK).agg(limit_kw=pl.coalesce(limit, default_kw))


def pdu_readings(readings: pl.DataFrame, nodes: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `room_readings` that add up to each rack's power, with `rack` and `pdu`.

    A rack's total replaces its PDUs, and they replace their phases and outlets.
    """
    watts = pl.col("value")
    beside = pl.max_horizontal(watts.shift(), watts.shift(-1))
    is_spike = ((watts > _SPIKE_RATIO * beside) & (beside > 0)).over("place", "sensor", DAY)
    readings = (
        readings.filter(measure="pdu_power_w")
        .sort("time")
        .filter(~is_spike.fill_null(False), ~watts.round().is_in(_NO_READING_W))
    )
    place, sensor = pl.col("place"), pl.col("sensor")
    racks = nodes.drop_nulls("rack").select(RACK).unique()
    # Where rooms repeat their racks' names, a PDU must name the room too.
    name = pl.when(pl.len().over("rack") > 1).then(pl.concat_str(RACK, separator=" "))
    racks = racks.with_columns(name=name.otherwise("rack")).drop_nulls("name")
    series = readings.select(
        place,
        sensor,
        pdu=pl.concat_str(place.replace("room", None), sensor, separator=" ", ignore_nulls=True),
    ).unique()
    stated = place.str.split(",").list.first()
    matches = names_in(series["pdu"], racks["name"])
    series = series.with_columns(
        name=pl.when(stated.is_in(racks["name"].implode()))
        .then(stated)
        .otherwise(pl.col("pdu").replace_strict(matches, default=None, return_dtype=pl.String))
    ).join(racks, "name", "left")
    # Each node of a rack may repeat the rack's reading.
    hosts = nodes.drop_nulls("rack").select(*RACK, place="node")
    series = pl.concat(
        [
            series.join(hosts, "place", "anti").select("place", "sensor", "pdu", *RACK),
            series.join(hosts, "place", suffix="_of_node").select(
                "place", "sensor", pdu="sensor", room="room_of_node", rack="rack_of_node"
            ),
        ]
    ).with_columns(rack=pl.coalesce("rack", stated.replace("room", None), "sensor"))
    level = pl.col("pdu").str.contains("(?i)pdu").cast(pl.Int8) + 2 * pl.col("pdu").str.contains(
        _PART
    )
    return readings.join(series, ["place", "sensor"]).filter(level == level.min().over(DAY, *RACK))


def rack_days(
    steps: pl.DataFrame, readings: pl.DataFrame, nodes: pl.DataFrame, default_kw: float | None
) -> pl.DataFrame:
    """Return `rack_days`, from some days of `node_steps` and of `room_readings`."""
    key = ["day", *RACK]
    of_nodes = _summed_up(
        steps.drop_nulls("power_w")
        .join(nodes.select("node", *RACK).drop_nulls("rack"), "node")
        .group_by(*RACK, "time")
        .agg(pl.max("step_s"), kw=pl.sum("power_w") / 1000, nodes=pl.len(), is_whole=True)
    ).with_columns(method=pl.lit("nodes"))
    pdus = pdu_readings(readings, nodes).with_columns(DAY)
    of_pdus = _summed_up(_pdu_totals(pdus)).with_columns(method=pl.lit("pdu"))
    # Either may have only some hours of the day, so one figure of the PDUs must keep up.
    is_whole = pl.any_horizontal(
        pl.col(name) >= LEAST_PDU_SHARE * pl.col(f"{name}_right") for name in ("peak_kw", "mean_kw")
    )
    of_pdus = (
        of_pdus.join(of_nodes, key, "left", nulls_equal=True)
        .filter(is_whole.fill_null(True))
        .with_columns(nodes="nodes_right")
        .select(of_nodes.columns)
    )
    names = pdus.group_by(key).agg(pdus=pl.col("pdu").unique().sort())
    rows = (
        pl.concat(
            [of_pdus, of_nodes.join(of_pdus, key, "anti", nulls_equal=True)], how="vertical_relaxed"
        )
        .join(names, key, "left", nulls_equal=True)
        .join(rack_limits(nodes, default_kw), RACK, "left", nulls_equal=True)
        .with_columns(pl.coalesce(pl.col("limit_kw").cast(pl.Float64), default_kw))
    )
    headroom = (pl.col("limit_kw") - pl.col("peak_kw")).round(4)
    return select_declared(RACK_DAYS, rows.with_columns(headroom_kw=headroom))


def _pdu_totals(pdus: pl.DataFrame) -> pl.DataFrame:
    """Add up each rack's PDUs. They are read in turn, so each step is as long as one round."""
    day, time = ("day", *RACK), pl.col("time")
    gap_s = time.unique().sort().diff().dt.total_seconds().median()
    step_s = (gap_s / 60).round().over(*day, "pdu").max().over(day).fill_null(1).clip(1) * 60
    seconds = time.dt.epoch("s") // pl.col("step_s") * pl.col("step_s")
    start = pl.from_epoch(seconds).dt.replace_time_zone("UTC")
    return (
        pdus.with_columns(step_s=step_s.cast(pl.Int64))
        .group_by(*RACK, "pdu", "step_s", time=pl.max_horizontal(start, time.dt.truncate("1d")))
        .agg(pl.mean("value"))
        .group_by(*RACK, "time")
        .agg(
            pl.max("step_s"),
            kw=pl.sum("value") / 1000,
            nodes=pl.lit(None, pl.UInt32),
            pdus=pl.len(),
        )
        .with_columns(is_whole=pl.col("pdus") == pl.max("pdus").over(DAY, *RACK))
    )


def _summed_up(totals: pl.DataFrame) -> pl.DataFrame:
    """Sum up each day's totals. One that lacks a PDU is too low, and counts only for the peak."""
    kw, at_peak = pl.col("kw"), pl.col("kw").arg_max()
    return (
        totals.with_columns(kw.round(6))
        .sort("time")
        .group_by(DAY, *RACK)
        .agg(
            pl.max("step_s"),
            pl.col("nodes").get(at_peak),
            peak_kw=kw.max(),
            p99_kw=kw.filter("is_whole").quantile(0.99, "linear").round(4),
            mean_kw=kw.filter("is_whole").mean().round(4),
            peak_time=pl.col("time").get(at_peak),
        )
    )
