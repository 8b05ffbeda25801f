"""The table `thermal_bands`: each node's band in each window of a few hours."""

import polars as pl

from coldaisle.core.settings import Thermal
from coldaisle.core.tables import THERMAL_BANDS

from .correction import SOCKETS, load_figures, mean_by_weight
from .signatures import with_bands


def thermal_bands(compared: pl.DataFrame, settings: Thermal) -> pl.DataFrame:
    """Return each node's band in each window, from one day's result of `compare_with_peers`."""
    sockets = compared.select(SOCKETS).columns
    windows = compared.group_by(
        "node", "peers", window_start=pl.col("time").dt.truncate(f"{settings.window_hours}h")
    ).agg(
        *map(mean_by_weight, ("load_heat_c", "exhaust_heat_c", *sockets)),
        pl.col("inlet_excess_c", "gpu_heat_c").mean(),
        **load_figures(),
    )
    bands = with_bands(windows, settings, "window_start", "peers")
    return THERMAL_BANDS.conform(bands.select(*THERMAL_BANDS.schema))
