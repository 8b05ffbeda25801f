"""Daily summaries, and the look-back that models are fitted on."""

from datetime import date, timedelta

import polars as pl

from coldaisle.tables import NODE_DAYS

from .correction import LOAD_EXPONENT, load_weighted


def node_days(compared: pl.DataFrame, health: pl.DataFrame) -> pl.DataFrame:
    """`compared` is one day of `compare_with_peers`; `health` has more columns per node."""
    hours = pl.col("step_s") / 3600
    judged = pl.coalesce("load_heat_c", "exhaust_heat_c").is_not_null()
    days = compared.group_by("node", "peers").agg(
        pl.col("power_w", "inlet_c", "exhaust_c", "cpu_c", "cpu_pct").mean(),
        pl.col("slowest_fan_rpm", "inlet_excess_c").mean(),
        load_weighted("load_heat_c"),
        load_weighted("exhaust_heat_c"),
        day=pl.col("time").first().dt.date(),
        hours=hours.sum(),
        energy_kwh=pl.when(pl.col("energy_j").count() > 0).then(pl.col("energy_j").sum() / 3.6e6),
        cpu_max_c=pl.col("cpu_c").max(),
        load=(pl.when(judged).then("load") ** LOAD_EXPONENT).mean() ** (1 / LOAD_EXPONENT),
        load_hours=(hours * judged).sum(),
    )
    return NODE_DAYS.conform(days.join(health, "node", "left", validate="1:1"))


def newest_day(days: pl.DataFrame) -> date | None:
    """The newest well-covered day, so that a stray timestamp or a day just begun is not it."""
    hours = days.group_by("day").agg(pl.col("hours").sum()).sort("day")
    covered = hours.filter(pl.col("hours") >= pl.col("hours").rolling_max(30, min_samples=1) / 4)
    return covered["day"][-1] if len(covered) else None


def look_back(days: pl.DataFrame, length: int) -> list[date]:
    """The days to fit on, oldest first."""
    last = newest_day(days)
    return [last - timedelta(days=back) for back in reversed(range(length))] if last else []


def of_present_hardware(rows: pl.DataFrame, nodes: pl.DataFrame) -> pl.DataFrame:
    """Without the days, by the column `day`, from before a node was replaced."""
    began = nodes.select("node", began=pl.col("in_service_from").dt.date()).drop_nulls()
    joined = rows.join(began, "node", "left", validate="m:1", maintain_order="left")
    return joined.filter((pl.col("day") >= pl.col("began")).fill_null(True)).drop("began")
