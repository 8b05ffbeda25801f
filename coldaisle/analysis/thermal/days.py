"""Daily summaries of each node, and the choice of days and steps that the models are fitted on."""

from collections.abc import Sequence
from datetime import date, timedelta

import polars as pl

from coldaisle.core.tables import SENSORS_WITH_LIMITS, SIGNALS
from coldaisle.core.tables.aggregates import sum_or_null
from coldaisle.core.tables.signals import COMPARED

from .limits import limits_to_join
from .loops import node_flow

# Readings after a break of this length must add up to this share of a full day.
_LONG_BREAK = timedelta(days=27)
_WHOLE_SHARE = 0.75
# The length of a step in hours.
_STEP_HOURS = pl.col("step_s") / 3600


def node_days(steps: pl.DataFrame, limits: pl.DataFrame) -> pl.DataFrame:
    """Return the measured columns of `node_days` for some steps. `limits` is `node_limits`."""
    parts = [part for part in SENSORS_WITH_LIMITS if steps[f"{part}_c"].count()]
    readings = pl.col("power_w", *(f"{name}_c" for name in SIGNALS))
    return (
        steps.lazy()
        .join(limits_to_join(limits).lazy(), "node", "left")
        .with_columns(
            *((pl.col(f"{p}_c") - pl.col(f"{p}_limit_c")).alias(f"{p}_over") for p in parts),
            read_at=pl.when(pl.any_horizontal(readings.is_not_null())).then("time"),
        )
        .with_columns(
            *((pl.col(f"{p}_over") >= 0).alias(f"{p}_over_h") for p in parts),
            *(pl.col(f"{p}_over").clip(0).alias(f"{p}_over_ch") for p in parts),
        )
        .group_by("day", "node")
        .agg(
            pl.col("power_w", "inlet_c", "exhaust_c", "cpu_c", "cpu_pct", "slowest_fan_rpm").mean(),
            pl.mean("doubted_parts_w", "coolant_in_c", "coolant_out_c", "coolant_flow_lpm"),
            pl.col("^.*_over_c?h$").sum(),
            *(pl.max(f"{p}_c").alias(f"{p}_max_c") for p in parts),
            pl.max("step_s", "read_at"),
            steps=pl.len(),
            implied_flow_lpm=node_flow() if steps["coolant_out_c"].count() else None,
            energy_kwh=sum_or_null(pl.col("energy_j")) / 3.6e6,
            cpu_min_pct=pl.min("cpu_pct"),
            inlet_min_c=pl.min("inlet_c"),
        )
        .with_columns(
            *(
                pl.when(pl.col(f"{p}_max_c").is_not_null()).then(
                    pl.col(f"{p}_over_{unit}") * _STEP_HOURS
                )
                for p in parts
                for unit in ("h", "ch")
            ),
            hours=pl.col("steps") * _STEP_HOURS,
            last_reading_at=pl.col("read_at") + pl.duration(seconds="step_s"),
        )
        .collect()
    )


def component_highs(steps: pl.DataFrame) -> pl.DataFrame:
    """Return each component's `high_c` on each day."""
    highs = []
    for signal in COMPARED.values():
        whole, members = signal.column.name, signal.column.members
        singly = members.among(steps.columns) if members else []
        alone = pl.all_horizontal(True, *(pl.max(name).is_null() for name in singly))
        highs += [*map(pl.max, singly), pl.when(alone).then(pl.max(whole))]
    return (
        steps.group_by("day", "node")
        .agg(high.alias(high.meta.output_name().removesuffix("_c")) for high in highs)
        .unpivot(index=["day", "node"], variable_name="component", value_name="high_c")
        .drop_nulls()
    )


def newest_well_covered_day(days: pl.DataFrame) -> date | None:
    """Return the newest day that is well covered by readings, or None if there are no days.

    A day is well covered if it has at least a quarter of the hours of the fullest of the 30 days
    with data that end with it. This skips a stray timestamp, and a day that has only just begun.
    Readings that follow a long break may have a wrong date, and count once they fill a whole day.
    """
    hours = pl.col("hours")
    fullest, stretch = hours.rolling_max(30, min_samples=1), pl.col("stretch")
    covered = (
        days.group_by("day")
        .agg(hours.sum())
        .sort("day")
        .with_columns(
            fullest=fullest, stretch=(pl.col("day").diff() > _LONG_BREAK).cum_sum().fill_null(0)
        )
        .filter(
            hours >= pl.col("fullest") / 4,
            (hours.sum() >= _WHOLE_SHARE * pl.first("fullest")).over(stretch),
        )
    )
    return covered["day"][-1] if len(covered) else None


def look_back(days: pl.DataFrame, length: int) -> list[date]:
    """Return the `length` days that end with the newest well-covered day, oldest first."""
    last = newest_well_covered_day(days)
    return [last - timedelta(days=back) for back in reversed(range(length))] if last else []


def without_replaced_hardware(rows: pl.DataFrame, nodes: pl.DataFrame) -> pl.DataFrame:
    """Drop the rows whose `day` is before the node's present hardware went into service."""
    start_days = nodes.select("node", began=pl.col("in_service_from").dt.date()).drop_nulls()
    if start_days.is_empty():
        return rows
    joined = rows.join(start_days, "node", "left", validate="m:1", maintain_order="left")
    return joined.filter((pl.col("day") >= pl.col("began")).fill_null(True)).drop("began")


def in_service(nodes: pl.DataFrame, span: Sequence[date]) -> pl.DataFrame:
    """Return the nodes that had not been retired by the last day of `span`."""
    retired = pl.col("in_service_until").dt.date() <= max(span, default=date.min)
    return nodes.filter(~retired.fill_null(False))


def outside_incidents(steps: pl.DataFrame, notes: pl.DataFrame) -> pl.DataFrame:
    """Drop the steps that overlap an incident in the operator's notes.

    An incident that names no node applies to all nodes.
    """
    incidents = notes.filter(kind="incident").group_by("time", "until").agg("node")
    end = pl.col("time") + pl.duration(seconds="step_s")
    for start, until, nodes in incidents.iter_rows():
        affected = pl.lit(True) if None in nodes else pl.col("node").is_in(nodes)
        steps = steps.filter(~(affected & (end > start) & (pl.col("time") < until)))
    return steps
