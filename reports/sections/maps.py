"""The maps of the racks: of the tickets, of each kind of excess, and of the zones."""

from collections.abc import Callable, Sequence
from functools import partial
from math import ceil

import polars as pl

from coldaisle.analysis.attention.wording import natural_order

from .. import charts, grid_charts

# The title of each map, by its column in `node_thermal`.
_TITLES = {
    "load_heat_c": "CPU temperature above peers at equal load",
    "gpu_heat_c": "GPU temperature above peers at equal load",
    "exhaust_heat_c": "Exhaust temperature above peers at equal load",
    "inlet_excess_c": "Inlet temperature above peers",
}
# With more racks than this, a map is split into several charts.
_MAX_RACKS_PER_MAP = 60
# Without an inventory of racks, a map needs this many nodes, and has at most this many in a column.
_MIN_UNPLACED, _COLUMN = 8, 20
# The colours of the warmest zones.
_ZONE_COLOURS = (charts.RED, charts.ORANGE, charts.INDIGO, charts.GREEN)
_OTHER_ZONES = {
    "other warm zones": "rgba(240, 120, 70, 0.45)",
    "other zones": charts.GREY,
    "no zone": charts.FAINT,
}


def placed(nodes: pl.DataFrame) -> pl.DataFrame:
    """Give the nodes that have a rack their `row`. If none has, arrange all by their names."""
    if nodes["rack"].count() or len(nodes) < _MIN_UNPLACED:
        order = pl.int_range(1, pl.len() + 1).over("rack")
        return nodes.drop_nulls("rack").with_columns(row=pl.col("slot").fill_null(order))
    places = {name: n for n, name in enumerate(sorted(nodes["node"], key=natural_order))}
    place, height = pl.col("node").replace_strict(places), min(ceil(len(nodes) ** 0.5), _COLUMN)
    rack = (place // height + 1).cast(pl.String)
    return nodes.with_columns(rack=rack, row=place % height + 1, is_made_up=True)


def ticket_maps(nodes: pl.DataFrame, tickets: pl.DataFrame, margin_c: float) -> list[charts.Spec]:
    """Map the `placed` nodes' worst excess, with each ticket's rank on its worst node."""
    leads = tickets.select(node=pl.col("nodes").list.first(), label=pl.col("rank").cast(pl.String))
    labels = leads.head(10).group_by("node").agg(pl.col("label").str.join(","))
    listed = tickets.filter(pl.col("kind") != "fleet")["nodes"].explode()
    # The highest of several excesses is above 0 even in a sound node, so it must stand out.
    worst, first = pl.max_horizontal(_TITLES.keys()), pl.coalesce(_TITLES.keys())
    rows = nodes.join(labels, "node", "left", maintain_order="left").with_columns(
        hot=pl.col("node").is_in(listed.implode()),
        value=pl.when(worst >= margin_c / 2).then(worst).otherwise(first),
    )
    return _heat_maps(rows, "Temperature above peers, by the part that stands out", margin_c)


def excess_maps(nodes: pl.DataFrame, hot: pl.Series, margin_c: float) -> list[charts.Spec]:
    """Map each kind of excess that has data, and mark the `hot` nodes.

    Exhaust temperature is mapped only if CPU temperature is not.
    """
    fields = [name for name in _TITLES if nodes[name].count()]
    if "load_heat_c" in fields and "exhaust_heat_c" in fields:
        fields.remove("exhaust_heat_c")
    specs = []
    for field in fields:
        is_hot = pl.col("node").is_in(hot.implode()) & pl.col(field).is_not_null()
        rows = nodes.with_columns(value=field, hot=is_hot, label=None)
        specs += _heat_maps(rows, _TITLES[field], margin_c)
    return specs


def zone_maps(nodes: pl.DataFrame, margin_c: float) -> list[charts.Spec]:
    """Map the zones. The warmest have a colour each, and the legend says how warm they are."""
    excess = pl.col("inlet_excess_c")
    zones = nodes.drop_nulls("zone").group_by("zone").agg(excess.median().fill_null(0))
    warmest = zones.sort(-excess.round(4), "zone").head(len(_ZONE_COLOURS))
    names = {zone: f"{zone}: {excess_c:+z.1f} °C" for zone, excess_c in warmest.rows()}
    if not names:
        return []
    warm, other, none = map(pl.lit, _OTHER_ZONES)
    is_warm = excess.median().over("zone") >= margin_c / 2
    rest = pl.when(pl.col("zone").is_null()).then(none).when(is_warm).then(warm).otherwise(other)
    rows = nodes.with_columns(value=pl.col("zone").replace_strict(names, default=rest))
    colours = dict(zip(names.values(), _ZONE_COLOURS, strict=False))
    colours |= {name: shade for name, shade in _OTHER_ZONES.items() if name in rows["value"]}
    title = "Zones that share air, with their inlets above peers"
    return _in_parts(rows, ["zone"], partial(grid_charts.zone_map, title, colours))


def _heat_maps(rows: pl.DataFrame, title: str, margin_c: float) -> list[charts.Spec]:
    extreme = pl.col("value").abs().quantile(0.99).fill_null(0).clip(margin_c, 2.5 * margin_c)
    draw = partial(grid_charts.rack_map, title, round(rows.select(extreme).item()))
    return _in_parts(rows.with_columns(pl.col("value").round(1)), ["hot", "label"], draw)


def _in_parts(
    rows: pl.DataFrame, more: list[str], draw: Callable[[Sequence[str], int], charts.Spec]
) -> list[charts.Spec]:
    """Draw a map with links to the nodes, in several parts if it has very many racks."""
    racks = sorted(rows["rack"].unique(), key=natural_order)
    width = ceil(len(racks) / ceil(len(racks) / _MAX_RACKS_PER_MAP)) if racks else 1
    specs = []
    for at in range(0, len(racks), width):
        shown = racks[at : at + width]
        cells = rows.filter(pl.col("rack").is_in(shown))
        cells = cells.select("node", "rack", "value", *more, slot="row")
        spec = charts.linked(draw(shown, cells["slot"].n_unique()), "node", "node")
        if "is_made_up" in rows:
            spec = charts.without_axes(spec)
        specs.append(charts.chart_with_data(spec, rows=cells))
    return specs
