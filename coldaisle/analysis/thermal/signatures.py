"""Thermal signatures, and the groups of similar signatures that HDBSCAN finds.

A node's signature is how all of its sensors differ from its peers'. Real fleets vary smoothly in
how hot they are, so clusters of raw signatures are mostly noise. The warm nodes do fall into
distinct shapes, such as a warm inlet or one hot socket. So it is the shapes that are clustered.
"""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
import polars as pl

from coldaisle.core.settings import Thermal
from coldaisle.core.tables import BANDS, NODE_SIGNATURES

from .correction import SOCKETS, mean_by_weight, socket_name
from .node_summary import with_evidence_hours
from .signals import robust_std

# In a signature, fans that run twice as fast as the peers' weigh as much as this many °C.
_FAN_WEIGHT_C = 20
# Fans are called fast or slow if they differ from the peers' by this share.
_NOTABLE_FAN_SHARE = 0.15
# A group has at least this many nodes, or this share of the warm nodes if that is more.
_MIN_GROUP = 3
_MIN_GROUP_SHARE = 0.02
# A node that HDBSCAN leaves out joins the nearest group if their shapes have this cosine.
_SIMILAR_SHAPE = 0.9
# A group with this share of its peers, and at least this many nodes, is a trait of the hardware or
# the room. Its members are not unusual.
_COMMON_SHARE = 0.05
_MIN_COMMON_NODES = 10
# In a normal distribution, this share of the nodes would pass the edge of the hot band.
_HOT_SHARE = 0.01


def signature_columns(sockets: Sequence[str]) -> list[str]:
    """List the columns that make up a signature, given the names of the sockets' columns."""
    chips = sockets if len(sockets) > 1 else ["load_heat_c"]
    return ["inlet_excess_c", *chips, "gpu_heat_c", "exhaust_heat_c", "fan_c", "slope_c"]


def with_bands(signatures: pl.DataFrame, settings: Thermal, *by: str) -> pl.DataFrame:
    """Add `excess_c`, `cluster` and `band` to signatures, within each group of the columns `by`.

    The rows need the sockets' excesses, and the columns of `node_days` that the others come from.
    """
    margin = settings.margin_c
    heat, inlet = pl.coalesce("load_heat_c", "exhaust_heat_c"), pl.col("inlet_excess_c")
    # Fans can hide a warm inlet from the CPU, so a warm inlet counts even if the CPU is normal.
    excess = (
        pl.when(inlet >= margin / 2)
        .then(pl.max_horizontal(heat, inlet))
        .otherwise(pl.coalesce(heat, inlet))
    )
    rows = (
        signatures.with_columns(
            fan_c=_FAN_WEIGHT_C * (pl.col("fan_ratio") - 1),
            slope_c=(pl.col("heavy_heat_c") - pl.col("light_heat_c")) / 2,
            excess_c=excess,
        )
        # Ties decide clusters. Rounding keeps them independent of the order in which floats add up.
        .with_columns(pl.col(pl.Float64).round(6))
        .drop_nulls("excess_c")
        .sort(*by, "node")
        .with_columns(group=pl.struct(by).rle_id())
    )
    points = rows.select(signature_columns(rows.select(SOCKETS).columns)).fill_null(0).to_numpy()
    warm = (points[:, :-2] >= margin).any(axis=1)
    labels = np.full(len(rows), -1)
    groups = rows["group"].to_numpy()
    for members in (warm & (groups == group) for group in np.unique(groups)):
        labels[members] = _shape_labels(points[members], settings.resolution_c)

    own, label, typical = pl.col("excess_c"), pl.col("label"), pl.col("typical_c")
    fewest = pl.max_horizontal(_MIN_COMMON_NODES, _COMMON_SHARE * pl.len().over("group"))
    common = (label >= 0) & (pl.len().over("group", label) >= fewest)
    spread = NormalDist().inv_cdf(1 - _HOT_SHARE) * robust_std(own).over("group")
    hot_edge = pl.max_horizontal(
        spread.clip(margin, 2 * margin), pl.when(common).then(typical + margin)
    )
    # The number of band edges that the excess reaches is its index in `BANDS`.
    index = sum((own >= edge).cast(pl.Int64) for edge in (-margin / 2, margin / 2, hot_edge))
    centre = pl.when(label >= 0).then(typical + label * 1e-9)
    return (
        rows.with_columns(label=pl.Series(labels))
        .with_columns(typical_c=own.median().over("group", label))
        .with_columns(
            band=pl.lit(pl.Series(BANDS)).gather(index),
            cluster=centre.rank("dense").over("group").cast(pl.Int64),
        )
        .drop("group", "typical_c")
    )


def _shape_labels(points: np.ndarray, resolution_c: float) -> np.ndarray:
    """Return each signature's HDBSCAN label by its shape, whatever its size. -1 means no group."""
    if len(points) <= _MIN_GROUP:
        return np.full(len(points), -1)
    from hdbscan import HDBSCAN

    sizes = np.linalg.norm(points, axis=1, keepdims=True)
    shapes = points / sizes
    labels = HDBSCAN(
        min_cluster_size=max(_MIN_GROUP, round(_MIN_GROUP_SHARE * len(points))),
        min_samples=_MIN_GROUP,
        # Shapes that differ by less than the sensors' resolution are not split.
        cluster_selection_epsilon=float(resolution_c / np.median(sizes)),
        cluster_selection_method="leaf",
        approx_min_span_tree=False,
        core_dist_n_jobs=1,
    ).fit_predict(np.ascontiguousarray(shapes))
    # HDBSCAN reports a single cluster as noise. Its members are then found by their likeness.
    members = [shapes[labels == label] for label in range(labels.max() + 1)] or [shapes]
    centres = np.array([np.median(group, axis=0) for group in members])
    likeness = shapes @ centres.T / np.linalg.norm(centres, axis=1).clip(1e-9)
    nearest = np.where(likeness.max(axis=1) >= _SIMILAR_SHAPE, likeness.argmax(axis=1), -1)
    labels = np.where(labels >= 0, labels, nearest)
    return np.where(np.bincount(labels + 1)[labels + 1] >= _MIN_GROUP, labels, -1)


def node_signatures(days: pl.DataFrame, settings: Thermal) -> pl.DataFrame:
    """Return `node_signatures` from the rows of `node_days` that describe the nodes as they are."""
    days = with_evidence_hours(days).with_columns(weight="evidence_h").sort("day")
    sockets = (
        days.select("node", "weight", "socket_heats")
        .explode("socket_heats")
        .unnest("socket_heats")
        .drop_nulls()
        .group_by("node", "socket")
        .agg(mean_by_weight("heat_c"))
        .pivot("socket", index="node", values="heat_c", sort_columns=True)
    )
    signatures = (
        days.group_by("node")
        .agg(
            pl.col("peers").drop_nulls().last(),
            *map(mean_by_weight, ("load_heat_c", "exhaust_heat_c", "heavy_heat_c")),
            pl.col("inlet_excess_c", "gpu_heat_c", "fan_ratio", "light_heat_c").mean(),
        )
        .join(sockets, "node", "left")
    )
    groups = []
    for rows in with_bands(signatures, settings, "peers").partition_by("peers"):
        figures = pl.col(pl.Float64).exclude("excess_c")
        typical = rows.with_columns(
            pl.when(pl.col("cluster").is_null())
            .then(figures)
            .otherwise(figures.median().over("cluster"))
        )
        names = [name for name in rows.select(SOCKETS).columns if rows[name].count()]
        patterns = [_in_words(row, names, settings.margin_c) for row in typical.to_dicts()]
        groups.append(rows.with_columns(pattern=pl.Series(patterns, dtype=pl.String)))
    return pl.concat(
        [NODE_SIGNATURES.empty(), *(g.select(*NODE_SIGNATURES.schema) for g in groups)]
    )


def _in_words(signature: dict[str, float | None], sockets: list[str], margin_c: float) -> str:
    """Describe a signature, such as "CPU 2 hot, fans normal". Minor excesses are left out."""
    chips = {socket_name(name): name for name in sockets} if len(sockets) > 1 else {}
    chips = chips or {"CPU": "load_heat_c"}
    columns = {"inlet": "inlet_excess_c", **chips, "GPU": "gpu_heat_c", "exhaust": "exhaust_heat_c"}
    excesses = {part: signature[column] or 0.0 for part, column in columns.items()}
    largest = max(excesses.values())
    parts = [p for p, c in excesses.items() if largest >= margin_c and c >= largest / 2]
    if len(chips) > 1 and set(chips) <= set(parts):
        parts = [part for part in parts if part not in chips] + ["all CPUs"]
    words = [f"{part} {'warm' if part == 'inlet' else 'hot'}" for part in parts]
    if not words:
        return "ordinary"
    if (fan := signature["fan_ratio"]) is not None:
        speed = "fast" if fan > 1 else "slow"
        words.append(f"fans {speed if abs(fan - 1) >= _NOTABLE_FAN_SHARE else 'normal'}")
    return ", ".join(words)
