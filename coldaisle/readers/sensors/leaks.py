"""Leak sensors, which give their state as a number or in words."""

import polars as pl

_DRY = r"ok|normal|nominal|dry|no|false|inactive|clear|no leak.*|not detected|(state )?deasserted"
_WET = (
    r"wet|yes|true|active|leak|leaking|(leak )?detected|alarm|warning|critical|(state )?asserted"
    r"|transition to (non-)?(critical|recoverable).*"
)


def leak_states(values: pl.Series, cells: pl.Series) -> pl.Series:
    """Return 1 for a leak and 0 for none, from a sensor's numbers or else from its words."""
    text = pl.lit(cells).cast(pl.String).str.strip_chars(" '\"").str.to_lowercase()
    state = (
        pl.when(text.str.contains(f"^({_DRY}|transition to ok)$"))
        .then(0.0)
        .when(text.str.contains(f"^({_WET})$"))
        .then(1.0)
    )
    return pl.select(pl.coalesce(pl.lit(values), state)).to_series()
