"""Energy per step, from power samples or an energy meter. A long gap is never bridged.

Both are turned into spans of constant power, which are then cut at the steps' edges.
"""

import polars as pl

# A gap of up to this many usual spacings is jitter. A longer one is missing data.
_JITTER = 1.5
# A node is trusted to be sampled up to this many times less often than the grid.
_SLOWEST = 3
_MAX_WATTS = 30_000


def step_energy(cells: pl.DataFrame, step_s: int) -> pl.DataFrame:
    """`energy_j` and `covered_s` per node and time. `cells` is sorted by those two."""
    step_ms = step_s * 1000
    sampled = _per_step(_sample_spans(cells, step_ms), step_ms)
    metered = _per_step(_meter_spans(cells, step_ms), step_ms)
    covered = pl.max_horizontal("seconds", "seconds_right")
    return sampled.join(metered, ["node", "step"], "full", coalesce=True).select(
        "node",
        time=(pl.col("step") * step_ms * 1000).cast(pl.Datetime("us", "UTC")),
        covered_s=covered,
        energy_j=pl.coalesce("watts_right", "watts") * covered,
    )


def _sample_spans(cells: pl.DataFrame, step_ms: int) -> pl.DataFrame:
    """Power holds until the next sample, or for one sampling interval if that is far off."""
    start, last = pl.col("first_ms"), pl.col("last_ms")
    gap = pl.col("next_ms") - start
    spacing = _usual(gap, step_ms)
    interval = (spacing / pl.col("samples").median().over("node")).cast(pl.Int64)
    continues = pl.col("next_ms") - last <= _JITTER * spacing
    return (
        cells.select("node", "power_w", "first_ms", "last_ms", "samples")
        .drop_nulls()
        .with_columns(next_ms=_next(start))
        .select(
            "node",
            start=start,
            end=pl.when(continues).then("next_ms").otherwise(last + interval),
            watts="power_w",
        )
    )


def _meter_spans(cells: pl.DataFrame, step_ms: int) -> pl.DataFrame:
    """A meter is used unless it is too coarse or disagrees, and the node has power samples."""
    gap, watts = pl.col("end") - pl.col("start"), pl.col("watts")
    spans = (
        cells.select("node", "power_w", "meter_kwh", start="meter_ms")
        .drop_nulls("start")
        .with_columns(
            end=_next(pl.col("start")), rise=_next(pl.col("meter_kwh")) - pl.col("meter_kwh")
        )
        .with_columns(watts=pl.col("rise") * 3.6e9 / gap)
        .filter(gap <= _JITTER * _usual(gap, step_ms), watts.is_between(0, _MAX_WATTS))
    )
    fine = (watts > 0).mean() > 0.9
    agrees = (watts.mean() / pl.col("power_w").mean()).is_between(2 / 3, 3 / 2)
    trusted = spans.group_by("node").agg(
        ok=pl.when(pl.col("power_w").count() > 0).then(fine & agrees).otherwise(watts.max() > 0)
    )
    return spans.join(trusted.filter("ok"), "node", "semi").select("node", "start", "end", "watts")


def _next(value: pl.Expr) -> pl.Expr:
    return pl.when(pl.col("node") == pl.col("node").shift(-1)).then(value.shift(-1))


def _usual(gap: pl.Expr, step_ms: int) -> pl.Expr:
    return gap.quantile(0.5, "lower").over("node").fill_null(0).clip(step_ms, _SLOWEST * step_ms)


def _per_step(spans: pl.DataFrame, step_ms: int) -> pl.DataFrame:
    start, end, step = pl.col("start"), pl.col("end"), pl.col("step")
    overlap = pl.min_horizontal(end, (step + 1) * step_ms) - pl.max_horizontal(
        start, step * step_ms
    )
    return (
        spans.lazy()
        .with_columns(step=pl.int_ranges(start // step_ms, (end - 1) // step_ms + 1))
        .explode("step")
        .with_columns(ms=overlap)
        .group_by("node", "step")
        .agg(pl.col("ms").sum(), energy=(pl.col("watts") * pl.col("ms")).sum())
        .select("node", "step", seconds=pl.col("ms") / 1000, watts=pl.col("energy") / pl.col("ms"))
        .collect()
    )
