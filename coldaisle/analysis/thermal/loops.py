"""Coolant loops: which nodes and CDUs belong to each, and each loop's readings by day."""

import polars as pl

from coldaisle.core.days import DAY
from coldaisle.core.tables import LOOP_DAYS, WATER_DAYS
from coldaisle.core.tables.aggregates import sum_or_null, weighted_mean
from coldaisle.core.tables.rules import select_declared

from ..facility.devices import names_in

IS_WATER = pl.col("measure").str.contains("^(water|primary)_")
# The watts that a litre of water a minute carries away for each °C that it warms up.
_W_PER_LPM_C = 69.7
# A smaller rise in the coolant's temperature says too little about its flow.
_MIN_RISE_C = 3
# The words that tell the nodes' coolant from the chilled water of the room's air conditioners.
_OF_NODES = r"(?i)cdu|loop|secondary|coolant|liquid|manifold|tcs|leak|primary"
# The CDU that a sensor's name gives, where its input names no device.
_CDU = r"(?i)^(.*?(?:cdu|loop)[\W_]*(?:\d+|[a-z]\b)?)"


def loop_of(*otherwise: str) -> pl.Expr:
    """Return a node's loop by the inventory, or else the first of some other columns."""
    in_room = pl.when(pl.col("room").drop_nulls().n_unique() > 1).then(pl.col("room") + " ")
    rack = in_room.fill_null("") + pl.col("rack")
    return pl.coalesce("loop", "cdu", rack, *otherwise)


def implied_flow(power_w: pl.Expr, rise_c: pl.Expr) -> pl.Expr:
    """Return the flow that would carry some power away, if the coolant took all of it."""
    return pl.when(rise_c >= _MIN_RISE_C).then(power_w / rise_c / _W_PER_LPM_C)


def node_flow() -> pl.Expr:
    """Return the aggregation of a node's steps for `implied_flow_lpm`. Heavy load counts most."""
    rise, power = pl.col("coolant_out_c") - pl.col("coolant_in_c"), pl.col("power_w")
    weight = pl.when(rise.is_not_null()).then((power / 1000) ** 4)
    return implied_flow(weighted_mean(power, weight), weighted_mean(rise, weight))


def water_days(readings: pl.DataFrame) -> pl.DataFrame:
    """Return `water_days` for some days of `room_readings`."""
    wet = pl.col("time").filter(pl.col("value") > 0, measure="water_leak")
    return select_declared(
        WATER_DAYS,
        readings.filter(IS_WATER)
        .group_by(DAY, "place", "sensor")
        .agg(pl.min("measure"), pl.mean("value").round(4), wet_from=wet.min(), wet_until=wet.max()),
    )


def with_units(water: pl.DataFrame, nodes: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Add to the coolant's readings the `unit` that each measures, and list each unit's nodes.

    A unit is a loop or a CDU that the reading names, or else its own device. `nodes` has the liquid
    nodes, with their `loop` settled. A site's only CDU serves all of them.
    """
    label = pl.concat_str("place", "sensor", separator=" ", ignore_nulls=True)
    members = pl.concat(nodes.select("node", unit=name) for name in ("loop", "cdu")).drop_nulls()
    series = water.select("place", "sensor", label=label).unique()
    matches = names_in(series["label"], members["unit"].unique())
    named = pl.col("label").replace_strict(matches, default=None, return_dtype=pl.String)
    device = pl.coalesce(
        pl.col("place").replace("room", None), pl.col("sensor").str.extract(_CDU), pl.lit("CDU")
    )
    # A bare number in a chiller's name is no loop's.
    is_named = named.str.contains(r"\D") & ~pl.col("label").str.contains("(?i)chill|chw|cra[ch]")
    series = series.filter(pl.col("label").str.contains(_OF_NODES) | is_named.fill_null(False))
    water = water.join(
        series.select("place", "sensor", unit=pl.coalesce(named, device)), ["place", "sensor"]
    )
    supplies = water.filter(measure="water_supply_c")["unit"].unique()
    if len(supplies) == 1 and supplies[0] not in members["unit"] and not nodes["cdu"].count():
        members = pl.concat([members, nodes.select("node", unit=pl.lit(supplies[0]))])
    return water, members.unique()


def with_coolant(steps: pl.DataFrame, nodes: pl.DataFrame, water: pl.DataFrame) -> pl.DataFrame:
    """Give a node that does not measure its coolant that of its loop's other nodes, or its CDU's.

    `nodes` has the liquid nodes, and `water` is those days' `room_readings`.
    """
    if nodes.is_empty():
        return steps
    own, nodes = (
        pl.col("coolant_in_c"),
        nodes.with_columns(pl.col("loop").fill_null(pl.col("peers"))),
    )
    steps = steps.join(nodes.select("node", "loop"), "node", "left", maintain_order="left")
    of_loop = pl.when(pl.col("loop").is_not_null()).then(own.median().over("loop", "time"))
    steps = steps.with_columns(own.fill_null(of_loop)).drop("loop")
    found = []
    # Each day is settled alone, since it may be worked out alone.
    for (day,), rows in water.filter(measure="water_supply_c").group_by(DAY):
        supplies, members = with_units(rows, nodes)
        narrowest = (
            members.join(supplies, "unit", "semi")
            .sort(pl.len().over("unit"), "unit")
            .unique("node", keep="first")
        )
        lacking = steps.filter(own.is_null(), day=day).join(narrowest, "node")
        found.append(
            lacking.select("node", "time", "unit")
            .sort("time")
            .join_asof(
                supplies.group_by("unit", "time").agg(coolant_in_c=pl.mean("value")).sort("time"),
                on="time",
                by="unit",
                strategy="nearest",
                tolerance="1h",
                check_sortedness=False,
            )
            .drop("unit")
        )
    return steps.update(pl.concat(found), ["node", "time"]) if found else steps


def loop_days(
    days: pl.DataFrame, water: pl.DataFrame, members: pl.DataFrame, loops: pl.Series
) -> pl.DataFrame:
    """Return `loop_days`.

    `days` is `node_days` with the chips' `excess_c`. `water` and `members` come from `with_units`,
    and `loops` names the units that are the nodes' own loops.
    """

    def enough(values: pl.Expr) -> pl.Expr:
        return 2 * values.count() >= pl.first("size") + 1

    def together(name: str) -> pl.Expr:
        """Follow the upper median, so that one node's own blockage is not taken for the loop's."""
        share = pl.col(name) / pl.col(f"usual_{name}")
        return (share.fill_nan(None).quantile(0.5, "higher") * pl.first(f"total_{name}")).alias(
            name
        )

    flows = ["coolant_flow_lpm", "implied_flow_lpm"]
    usual = days.group_by("node").agg(pl.col(flows).replace(0, None).median().name.prefix("usual_"))
    usual = members.join(usual, "node").with_columns(
        *(
            (pl.mean(f"usual_{name}") * pl.len()).over("unit").alias(f"total_{name}")
            for name in flows
        ),
        size=pl.len().over("unit"),
    )
    by_nodes = (
        days.join(usual, "node")
        .group_by("day", "unit")
        .agg(
            together("coolant_flow_lpm"),
            pl.when(pl.count("implied_flow_lpm") >= pl.min_horizontal(2, pl.first("size"))).then(
                together("implied_flow_lpm")
            ),
            # Nodes further down the loop get what the first ones have warmed.
            coolant_in_c=pl.col("coolant_in_c").quantile(0.2, "lower"),
            power_kw=pl.mean("power_w") * pl.first("size") / 1000,
            excess_c=pl.when(enough(pl.col("excess_c")), pl.first("size") > 1).then(
                pl.col("excess_c").quantile(0.5, "lower")
            ),
        )
    )
    # A CDU over several loops is judged by its own sensors alone.
    of_nodes = pl.col(*flows, "coolant_in_c", "excess_c")
    by_nodes = by_nodes.with_columns(pl.when(pl.col("unit").is_in(loops.implode())).then(of_nodes))

    def reading(measure: str) -> pl.Expr:
        return pl.col("value").filter(measure=measure)

    by_units = water.group_by("day", "unit").agg(
        water_c=reading("water_supply_c").mean(),
        rise_c=reading("water_return_c").mean() - reading("water_supply_c").mean(),
        primary_supply_c=reading("primary_supply_c").mean(),
        water_lpm=sum_or_null(reading("water_flow_lpm")),
    )
    rows = by_nodes.join(by_units, ["day", "unit"], "full", coalesce=True).with_columns(
        by_heat_lpm=implied_flow(1000 * pl.col("power_kw"), pl.col("rise_c"))
    )

    def best(*names: str) -> pl.Expr:
        """Take all days from one source, the first that has half as many as any."""
        counts = [pl.count(name).over("unit") for name in names]
        choice = pl.lit(None, pl.String)
        for name, count in zip(names[::-1], counts[::-1], strict=True):
            choice = (
                pl.when(count > 0, 2 * count >= pl.max_horizontal(counts))
                .then(pl.lit(name))
                .otherwise(choice)
            )
        return choice

    sources = {
        "supply_c": ("coolant_in_c", "water_c"),
        "flow_lpm": ("coolant_flow_lpm", "water_lpm", "implied_flow_lpm", "by_heat_lpm"),
    }
    rows = rows.with_columns(best(*names).alias(f"{name}_from") for name, names in sources.items())
    is_measured = pl.col("flow_lpm_from").is_in(sources["flow_lpm"][:2])
    rows = rows.with_columns(
        *(
            pl.coalesce(pl.when(pl.col(f"{name}_from") == one).then(one) for one in names).alias(
                name
            )
            for name, names in sources.items()
        ),
        flow_basis=is_measured.replace_strict({True: "measured", False: "modelled"}, default=None),
        loop="unit",
    )
    return select_declared(LOOP_DAYS, rows.with_columns(pl.col(pl.Float64).round(3)))
