"""Hotspots: nodes that are hot in more windows than chance allows, by a margin that matters."""

from datetime import date, timedelta
from statistics import NormalDist

import polars as pl

from coldaisle.settings import Thermal
from coldaisle.tables import HOTSPOTS

from .days import look_back, of_present_hardware
from .standing import shrunk, with_evidence

# The chance of a healthy node's hot windows, below which they count as recurring.
_ALPHA = 0.01
# The chance that a healthy fleet's own spread puts any node past the threshold.
_FLEET_ALPHA = 0.02
# This many hours of evidence at a normal temperature end an episode.
_REPAIRED_H = 24
_WEAK_FAN = 0.7


def hotspots(
    days: pl.DataFrame, bands: pl.DataFrame, nodes: pl.DataFrame, settings: Thermal
) -> pl.DataFrame:
    """`days` is all of `node_days`; `bands` must cover the look-back."""
    span = look_back(days, settings.lookback_days)
    if not span:
        return HOTSPOTS.empty()
    retired = nodes.filter(pl.col("in_service_until").dt.date() <= span[-1])
    days = of_present_hardware(days, nodes).join(retired, "node", "anti")
    days = with_evidence(days.filter(pl.col("day") <= span[-1])).sort("node", "day")
    heat = pl.coalesce("load_heat_c", "exhaust_heat_c")
    episodes = pl.concat(
        _episodes(
            days.select("node", "peers", "day", value=value, weight=weight).drop_nulls(),
            span[0],
            settings.margin_c,
        )
        for value, weight in ((heat, "evidence_h"), (pl.col("inlet_excess_c"), "hours"))
    )
    hottest = episodes.sort("excess_c", descending=True).unique("node", keep="first")
    recent = days.filter(pl.col("day") >= span[0])
    found = _recurring(hottest, bands.filter(pl.col("window_start").dt.date().is_in(span)))
    new = pl.col("turned") & (pl.col("since") > span[-1] - timedelta(days=7))
    return HOTSPOTS.conform(
        _with_cause(found, recent).with_columns(
            as_of=span[-1], status=pl.when(new).then(pl.lit("new")).otherwise(pl.lit("recurring"))
        )
    )


def _episodes(scores: pl.DataFrame, first: date, margin_c: float) -> pl.DataFrame:
    """The nodes whose daily `value` has, since some day, stayed past their peers' threshold."""
    day, weight = pl.col("day"), pl.col("weight")
    scores = scores.join(
        _thresholds(scores.filter(day >= first), margin_c), "peers", maintain_order="left"
    )
    # Summed back from the last day, this peaks on the day that best splits normal from hot.
    lead = weight * (pl.col("value") - pl.col("threshold") / 2)
    scores = scores.with_columns(
        lead=lead.cum_sum(reverse=True).over("node"),
        later=weight.cum_sum(reverse=True).over("node"),
    ).with_columns(
        since=day.get(pl.col("lead").arg_max()).over("node"),
        began=day.first().over("node"),
    )
    repaired = ((pl.col("lead") < 0) & (pl.col("later") >= _REPAIRED_H)).any()
    turned = pl.col("since") > pl.col("began")
    return (
        scores.filter(day >= first, day >= pl.col("since"))
        .group_by("node")
        .agg(
            pl.col("since", "threshold").last(),
            turned=turned.first(),
            excess_c=shrunk("value", "weight"),
            days=pl.len(),
            repaired=repaired,
        )
        # One odd day may be one odd job, unless that day is all there is.
        .filter(
            pl.col("excess_c") >= pl.col("threshold"),
            ~pl.col("repaired"),
            (pl.col("days") > 1) | ~pl.col("turned"),
        )
    )


def _thresholds(scores: pl.DataFrame, margin_c: float) -> pl.DataFrame:
    """Past the peers' own spread, but at least the margin; twice the margin always matters."""
    means = scores.group_by("peers", "node").agg(mean=shrunk("value", "weight"))
    z = NormalDist().inv_cdf(1 - _FLEET_ALPHA / max(len(means), 1))
    spread = 1.4826 * (pl.col("mean") - pl.col("mean").median()).abs().median()
    return means.group_by("peers").agg(threshold=(z * spread).clip(margin_c, 2 * margin_c))


def _recurring(episodes: pl.DataFrame, bands: pl.DataFrame) -> pl.DataFrame:
    from scipy.special import bdtrc

    bands = bands.with_columns(hot=pl.col("band") == "hot")
    others = bands.join(episodes, "node", "anti")["hot"]
    chance = max(0.02, others.sum() / max(len(others), 1))
    counts = (
        bands.join(episodes, "node", validate="m:1")
        .filter(pl.col("window_start").dt.date() >= pl.col("since"))
        .group_by("node")
        .agg(pl.col("hot").sum().cast(pl.Int64), windows=pl.len().cast(pl.Int64))
    )
    by_chance = bdtrc(counts["hot"].to_numpy() - 1, counts["windows"].to_numpy(), chance)
    shares = counts.filter(by_chance < _ALPHA).select(
        "node", hot_share=pl.col("hot") / pl.col("windows")
    )
    return episodes.join(shares, "node", validate="1:1")


def _with_cause(found: pl.DataFrame, recent: pl.DataFrame) -> pl.DataFrame:
    fan = pl.col("slowest_fan_rpm")
    evidence = (
        recent.with_columns(fan_ratio=(fan / fan.median().over("peers", "day")).fill_nan(None))
        .join(found.select("node", "since"), "node", validate="m:1")
        .filter(pl.col("day") >= pl.col("since"))
        .group_by("node")
        .agg(pl.col("fan_ratio", "inlet_excess_c").median())
    )
    cause = (
        pl.when(pl.col("fan_ratio") < _WEAK_FAN)
        .then(pl.lit("weak_fan"))
        .when(pl.col("inlet_excess_c") >= pl.col("excess_c") / 2)
        .then(pl.lit("warm_inlet"))
        .otherwise(pl.lit("unknown"))
    )
    return found.join(evidence, "node", "left", validate="1:1").with_columns(cause=cause)
