"""Groups of peers: nodes that are similar enough to be compared with each other.

The inventory says which nodes are alike. Where it is missing or wrong, HDBSCAN finds the kinds of
hardware from the least and the most power that each node draws.
"""

from collections.abc import Mapping, Set
from datetime import date

import numpy as np
import polars as pl
import polars.selectors as cs

from coldaisle.core.tables import GPU_IDENTITIES, NODE_PEERS, NODE_STEPS, PEER_LOADS
from coldaisle.core.tables.rules import select_declared
from coldaisle.lake.access import Tables

from ..health.norms import gpu_norms
from ..health.readings import StepReadings, gpus_among
from .arrays import known_or, mean, where_known
from .components import HEATED, IDLE_PCT, MODEL_COLUMNS, Components, components, peer_grids

# The words in a node's type or `cooling` that mean liquid.
LIQUID_WORDS = r"(?i)\b(?:liquid|water|dlc|immers|cold.?plate)"
# A node's hardware is judged on this many days, its first, so that later days change nothing.
_FIRST_DAYS = 14
# A day is thinned to about this many steps, but keeps at least so many for each node.
_DAY_STEPS, _NODE_STEPS = 50_000, 24
# It takes this many readings of power to tell a node's hardware, and this many nodes to be a kind.
_MIN_READINGS, _MIN_KIND = 24, 4
# Two kinds differ by this factor both at idle and at full load.
_DIFFERENT = 1.15
# A node or a group has been both idle and busy if its most power is this multiple of its least.
_FULL_RANGE = 1.5
# This lowest share of a group's range of loads counts as near idle.
_LIGHT_SHARE = 0.15
# Until a group's own GPUs show it, each watt adds this many °C, and each percent of use that many.
C_PER_W, _C_PER_PCT = 0.04, 0.1
# A row of `peer_loads` keeps this many digits, so that it seldom changes and redoes the days.
_DIGITS = 2
_COLUMNS = MODEL_COLUMNS | cs.matches("^gpu.*_mhz$")


def first_days(nodes_by_day: Mapping[date, Set[str]]) -> dict[date, list[str]]:
    """Return the days that are among some node's first, each with those nodes."""
    seen: dict[str, int] = {}
    settled: set[str] = set()
    days = {}
    for day, nodes in sorted(nodes_by_day.items()):
        if young := sorted(set(nodes) - settled):
            days[day] = young
            seen |= {node: seen.get(node, 0) + 1 for node in young}
            settled |= {node for node in young if seen[node] == _FIRST_DAYS}
    return days


def find_peers(
    tables: Tables, days: Mapping[date, list[str]], nodes: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return `node_peers` and `peer_loads`. `days` comes from `first_days`."""
    steps = pl.concat(
        [
            NODE_STEPS.empty().select(_COLUMNS),
            *(_thinned(tables.scan_day(NODE_STEPS, day), young) for day, young in days.items()),
        ],
        how="diagonal",
    )
    models = (
        tables.scan(GPU_IDENTITIES, list(days))
        .drop_nulls("model")
        .group_by("node")
        .agg(gpu_model=pl.col("model").sort_by("time", "component").first())
    )
    kinds = _with_kinds(steps).join(models.collect(), "node", "left", maintain_order="left")
    peers = _named_groups(kinds, nodes)
    # A group is judged on its own first days, so that a node which joins it later changes nothing.
    day = pl.col("time").dt.date()
    early = steps.join(peers.select("node", "peers"), "node", maintain_order="left").filter(
        day.rank("dense").over("peers") <= _FIRST_DAYS
    )
    loads = [
        {"peers": name, "heated_by": found.heated_by, "signal": signal.name}
        | _usual_loads(found, grid[signal.use])
        | (
            gpu_norms(StepReadings.of(grid, gpus_among(early.columns)))
            if signal.name == "gpu"
            else {}
        )
        for name, _, grid in peer_grids(early, peers)
        for signal in HEATED
        if (found := components(grid, signal)) and not np.isnan(found.load).all()
    ]
    rows = pl.DataFrame(loads, PEER_LOADS.schema).fill_nan(None)
    return peers, rows.with_columns(pl.col(pl.Float64).round_sig_figs(_DIGITS))


def _thinned(day: pl.LazyFrame, nodes: list[str]) -> pl.DataFrame:
    steps = day.select(_COLUMNS).filter(pl.col("node").is_in(nodes)).collect()
    return steps.gather_every(1 + len(steps) // max(_DAY_STEPS, _NODE_STEPS * len(nodes)))


def _usual_loads(found: Components, use: np.ndarray) -> dict[str, float | None]:
    """Return a group's heavy load, its light load, and the slope between siblings.

    Heavy load is the group's usual load at work: the median of the loads that are not near idle.
    """
    # A few nodes that draw too much must not set the range.
    peaks = np.fmax.reduce(found.load, axis=2)
    idle, peak = np.nanquantile(found.load, 0.01), np.nanquantile(peaks, 0.75, method="higher")
    light = idle + _LIGHT_SHARE * (peak - idle)
    heavy = np.median(found.load[found.load >= min(light, peak)])
    # Poor cooling shows under load, so a group that has only idled has not yet shown heavy load.
    if not np.isnan(use).all() and np.nanquantile(use, 0.995) < IDLE_PCT:
        heavy *= 2

    # A faulty GPU is far steeper than the others, so the slope is that of the flatter ones.
    default = _C_PER_PCT if found.heated_by.endswith("_pct") else C_PER_W
    load = where_known(found.load, found.temperature)
    load = known_or(load - mean(load)[..., None])
    slopes = ((load * known_or(found.temperature)).sum(axis=2) + default * heavy**2) / (
        (load**2).sum(axis=2) + heavy**2
    )
    return {
        "heavy": heavy,
        "light": light if peak >= _FULL_RANGE * idle else None,
        "c_per_load": np.quantile(slopes, 0.25, method="lower"),
    }


def _with_kinds(steps: pl.DataFrame) -> pl.DataFrame:
    """Return each node's `kind`, whether it `has_gpu`, and whether its kind `is_clear`."""
    power = pl.when(pl.count("power_w") >= _MIN_READINGS).then("power_w")
    nodes = (
        steps.group_by("node")
        .agg(
            has_gpu=pl.any_horizontal(pl.col("gpu_c", "gpu_power_w").count() > 0),
            has_coolant=pl.any_horizontal(pl.col("coolant_in_c", "coolant_out_c").count() > 0),
            lacks_fans=pl.any_horizontal(pl.col("cpu_c", "gpu_c").count() > 0)
            & (pl.count("slowest_fan_rpm") == 0),
            idle=power.quantile(0.02),
            full=power.quantile(0.98),
        )
        .with_columns(pl.col("idle", "full").cast(pl.Float64).log())
        .sort(
            pl.col("node").str.extract(r"^\D*", 0),
            pl.col("node").str.extract_all(r"\d{1,18}").cast(pl.List(pl.Int64)),
            "node",
        )
    )
    groups = nodes.partition_by("has_gpu") or [nodes]
    return pl.concat(group.hstack(_kinds(group["idle", "full"].to_numpy())) for group in groups)


def _kinds(ranges: np.ndarray) -> pl.DataFrame:
    """Return the `kind` of each node, given the logarithms of its least and most power.

    Nodes that were always busy, or always idle, form clusters too. So a cluster is a kind only if
    it differs at both ends from every wider one. The nodes are in the order of their names.
    """
    different, width = np.log(_DIFFERENT), ranges[:, 1] - ranges[:, 0]
    varied = ranges[width >= np.log(_FULL_RANGE)]
    kinds: list[np.ndarray] = []
    if len(varied) >= 2 * _MIN_KIND:
        from hdbscan import HDBSCAN

        labels = HDBSCAN(
            min_cluster_size=_MIN_KIND,
            cluster_selection_epsilon=float(different / 3),
            core_dist_n_jobs=1,
        ).fit_predict(np.ascontiguousarray(varied.round(6)))
        centres = [np.median(varied[labels == n], axis=0) for n in range(labels.max() + 1)]
        for centre in sorted(centres, key=lambda ends: ends[0] - ends[1]):
            apart = [centre - kind for kind in kinds]
            if all(gap.min() >= different or gap.max() <= -different for gap in apart):
                kinds.append(centre)
    if len(kinds) < 2:
        return pl.select(kind=pl.repeat(0, len(ranges), dtype=pl.Int64), is_clear=False)
    gaps = ranges[:, None] - np.array(kinds)
    is_clear = (np.abs(gaps).max(axis=2) < different).any(axis=1)
    fits = (gaps[..., 0] > -different) & (gaps[..., 1] < different)
    only_fit = (fits.sum(axis=1) == 1) & (width >= np.log(_FULL_RANGE))
    kind = np.where(is_clear, np.abs(gaps).max(axis=2).argmin(axis=1), fits.argmax(axis=1))
    # Hardware is named in batches, so a node that shows no kind gets that of the nearest name.
    told = pl.when(pl.Series(is_clear | only_fit)).then(pl.Series(kind))
    return pl.select(
        kind=told.interpolate("nearest").forward_fill().backward_fill(),
        is_clear=pl.Series(is_clear),
    )


def _named_groups(kinds: pl.DataFrame, nodes: pl.DataFrame) -> pl.DataFrame:
    """Name each group after its type and cooling, and its GPUs' model and room if those vary."""
    kind, listed = pl.col("kind"), pl.col("node_type")
    same_kind = ("has_gpu", "kind")
    unknown = pl.when("has_gpu").then(pl.lit("unknown-type GPU")).otherwise(pl.lit("unknown-type"))
    rows = kinds.join(nodes, "node", "left", validate="1:1", maintain_order="left").with_columns(
        usual_kind=kind.mode().min().over("has_gpu", "node_type")
    )
    # The type whose nodes are mostly of this node's kind.
    owner = listed.filter(kind == pl.col("usual_kind")).drop_nulls().mode().sort().first()
    rows = rows.with_columns(owner=owner.over(same_kind), like=pl.first("node").over(same_kind))
    stands_apart = (kind != pl.col("usual_kind")) & (pl.col("is_clear") | pl.col("owner").is_null())
    hardware = (
        pl.when(listed.is_null(), kind.n_unique().over("has_gpu", "node_type") > 1)
        .then(pl.format("like {}", "like"))
        .when(stands_apart)
        .then(pl.coalesce("owner", pl.format("{} like {}", listed, "like")))
        .otherwise(pl.coalesce(listed, unknown))
    )
    # Without an inventory, only their lack of fans tells liquid-cooled nodes from the others.
    lacking, alike = pl.col("lacks_fans"), (*same_kind, "node_type")
    both_sorts = (pl.min_horizontal(lacking.sum(), (~lacking).sum()) >= _MIN_KIND).over(alike)
    on_loop = pl.coalesce("loop", "cdu").is_not_null() & pl.col("cooling").is_null()
    cooling = pl.coalesce(
        "cooling",
        pl.when(on_loop, ~on_loop.all().over("hardware")).then(pl.lit("liquid")),
        pl.when(listed.is_null(), lacking, both_sorts).then(pl.lit("no fans")),
    )
    words = pl.concat_str(listed, "cooling", separator=" ", ignore_nulls=True)
    is_liquid = words.str.contains(LIQUID_WORDS) | on_loop | pl.col("has_coolant")
    room = pl.when(nodes["room"].drop_nulls().n_unique() > 1).then("room")
    model = pl.when(pl.col("gpu_model").drop_nulls().n_unique().over("hardware") > 1).then(
        "gpu_model"
    )
    return select_declared(
        NODE_PEERS,
        rows.with_columns(hardware=hardware)
        .with_columns(
            peers=pl.concat_str(
                "hardware", model, cooling, room, separator=", ", ignore_nulls=True
            ),
            is_misfiled=listed.is_not_null() & stands_apart,
        )
        # Two nodes may share a tray, and one sensor of its coolant.
        .with_columns(liquid=is_liquid.any().over("peers")),
    )
