"""The load correction, which compares a day's readings with the peers' at equal load and time."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import polars.selectors as cs

from coldaisle.core.tables.aggregates import weighted_mean

from .peers import peer_groups

# A reading is weighted by its load to this power, because poor cooling shows under heavy load.
LOAD_EXPONENT = 4
# A node's load in watts: its power without that of its GPUs.
LOAD_W = pl.col("power_w") - pl.col("gpu_power_w").fill_null(0)
# Selects the temperature columns of single sockets, such as `cpu1_c`.
SOCKETS = cs.matches(r"^cpu[a-z0-9]+_c$")
# The other columns of `node_steps` that the comparison reads.
_COLUMNS_USED = (
    *("node", "time", "step_s", "power_w", "gpu_power_w", "cpu_pct", "gpu_pct"),
    *("inlet_c", "exhaust_c", "cpu_c", "gpu_c", "slowest_fan_rpm"),
)
# Loads are put into bins whose upper edge is this multiple of the lower edge.
_BIN_RATIO = 1.06
# The peers' curve is extended by this factor above its highest load and below its lowest.
_MAX_EXTRAPOLATION = 1.15
# A median over peers needs at least this many nodes.
_MIN_PEERS = 3
# GPU load is split into this many levels, and each level gets its own curves.
_GPU_LEVELS = 4
# These percentage points are added to CPU use to stand for the power that an idle node draws.
IDLE_DRAW_PCT = 50
# Loads in this lowest share of the peers' range of loads count as near idle.
_LIGHT_LOAD_SHARE = 0.15


def compare_with_peers(steps: pl.DataFrame, inventory: pl.DataFrame) -> pl.DataFrame:
    """Return how each node's sensors differ from those of its peers, in each of one day's steps.

    The result also has the node's `peers`, its `load`, and a `weight` that favours heavy load. A
    difference is null if too few peers ran at a similar load.
    """
    groups = peer_groups(steps, inventory)
    steps = steps.select(*_COLUMNS_USED, SOCKETS).join(groups, "node", maintain_order="left")
    return pl.concat(_compare_group(group) for group in steps.partition_by("peers") or [steps])


def socket_name(column: str) -> str:
    """Return a socket's name for sentences, such as "CPU 2" for the column `cpu2_c`."""
    return f"CPU {column.removeprefix('cpu').removesuffix('_c')}"


def mean_by_weight(name: str) -> pl.Expr:
    """Return an aggregation that averages the column `name`, weighted by the column `weight`.

    In the result of `compare_with_peers`, `weight` favours the steps with heavy load.
    """
    return weighted_mean(pl.col(name), pl.col("weight"))


def load_figures() -> dict[str, pl.Expr]:
    """Return aggregations of `compare_with_peers` that show how heat and fans follow load."""
    heat, share = pl.col("load_heat_c"), pl.col("load_share")
    usual_fan = pl.col("usual_fan_rpm")
    fan_ratio = pl.when(usual_fan > 0).then(pl.col("slowest_fan_rpm") / usual_fan)
    light = share <= _LIGHT_LOAD_SHARE
    return {
        "light_heat_c": pl.when(light).then(heat).mean(),
        "heavy_heat_c": pl.when(share >= 0.5).then(heat).mean(),
        "fan_ratio": fan_ratio.mean(),
        "light_fan_ratio": pl.when(light).then(fan_ratio).mean(),
    }


@dataclass(frozen=True)
class _Curve:
    """The peers' median reading at each load, and the overall slope of reading against load."""

    loads: np.ndarray
    medians: np.ndarray
    slope: float

    def at(self, load: np.ndarray) -> np.ndarray:
        """Return the peers' reading at each load, or NaN for a load far outside the curve."""
        low, high = self.loads[0], self.loads[-1]
        values = np.interp(load, self.loads, self.medians) + self.slope * (
            load - np.clip(load, low, high)
        )
        return np.where(
            (load >= low / _MAX_EXTRAPOLATION) & (load <= high * _MAX_EXTRAPOLATION), values, np.nan
        )


def _compare_group(group: pl.DataFrame) -> pl.DataFrame:
    """Return the result of `compare_with_peers` for one group of peers."""
    use = pl.col("cpu_pct") + IDLE_DRAW_PCT
    has_power = group["power_w"].count() > 0
    load = LOAD_W if has_power else use
    # Busy GPUs heat the air and speed up the fans, so nodes are compared at similar GPU load.
    gpu_load = pl.col("gpu_power_w" if group["gpu_power_w"].count() else "gpu_pct")
    gpu_level = (_GPU_LEVELS * gpu_load / gpu_load.quantile(0.99)).fill_nan(0)
    sockets = group.select(SOCKETS).columns
    columns = {
        column.name: column.to_numpy()
        for column in group.select(
            "cpu_c",
            "exhaust_c",
            *sockets,
            "host",
            "inlet_c",
            "gpu_c",
            "slowest_fan_rpm",
            gpu_w=pl.when(pl.col("gpu_power_w") > 0).then("gpu_power_w"),
            load=pl.when(load > 0).then(load),
            use=pl.when(has_power).then(use),
            level=gpu_level.clip(0, _GPU_LEVELS - 1).floor().fill_null(-1),
            step=pl.col("time").unique().sort().search_sorted(pl.col("time")),
        )
    }
    host, step, loads = columns["host"], columns["step"], columns["load"]
    # A load bin needs an eighth of the group's nodes, but at least 3 and at most 8.
    min_nodes = int(np.clip((host.max(initial=0) + 1) // 8, _MIN_PEERS, 8))
    levels = [np.flatnonzero(columns["level"] == level) for level in np.unique(columns["level"])]

    def expected(sensor: str, driver: str = "load") -> tuple[np.ndarray, float]:
        """Return the peers' reading of `sensor` at each row's value of `driver`, and the slope.

        The slope comes from the GPU level with the most rows, among the levels that have a curve.
        """
        result, slope = np.full(len(group), np.nan), np.nan
        for rows in sorted(levels, key=len):
            if curve := _fit_curve(
                host[rows], columns[driver][rows], columns[sensor][rows], min_nodes
            ):
                result[rows], slope = curve.at(columns[driver][rows]), curve.slope
        return result, slope

    def room_effect(excess: np.ndarray) -> np.ndarray:
        """Return the peers' median excess at each row's time, which is blamed on the room."""
        if np.isnan(excess).all():
            return excess
        grid = np.full((host.max() + 1, step.max() + 1), np.nan)
        grid[host, step] = excess
        return np.asarray(column_medians(grid, _MIN_PEERS)[step])

    expected_cpu_c, c_per_w = expected("cpu_c")
    expected_load_w, _ = expected("load", "use")
    raw_excesses = {
        "load_heat_c": columns["cpu_c"] - expected_cpu_c,
        "exhaust_heat_c": columns["exhaust_c"] - expected("exhaust_c")[0],
        "gpu_heat_c": columns["gpu_c"] - expected("gpu_c", "gpu_w")[0],
        "inlet_excess_c": columns["inlet_c"],
    }
    room = {name: room_effect(excess) for name, excess in raw_excesses.items()}
    results = {name: excess - room[name] for name, excess in raw_excesses.items()}
    results |= {name: columns[name] - expected(name)[0] - room["load_heat_c"] for name in sockets}
    results |= {
        "load": loads,
        "weight": loads**LOAD_EXPONENT,
        "load_share": _share_of_range(loads),
        "usual_fan_rpm": expected("slowest_fan_rpm")[0],
        "extra_power_w": loads - expected_load_w,
        "c_per_w": np.full(len(group), c_per_w if has_power else np.nan),
    }
    keys = group.select("node", "peers", "time", "step_s", "slowest_fan_rpm")
    return keys.hstack([pl.Series(name, v, nan_to_null=True) for name, v in results.items()])


def _fit_curve(
    host: np.ndarray, load: np.ndarray, value: np.ndarray, min_nodes: int
) -> _Curve | None:
    """Fit the peers' curve of `value` against `load`. Return None if no load has enough nodes.

    Each node has one vote in each load bin, so that one node's long job does not decide what is
    normal.
    """
    known = ~np.isnan(load + value)
    if not known.any():
        return None
    if not known.all():
        host, load, value = host[known], load[known], value[known]
    bins = np.floor(np.log(load) / np.log(_BIN_RATIO)).astype(np.int64)
    shape = (host.max() + 1, bins.max() - bins.min() + 1)
    cell = host * shape[1] + bins - bins.min()
    count, *sums = (
        np.bincount(cell, weights, shape[0] * shape[1]).reshape(shape)
        for weights in (None, load, value)
    )
    # Average each node's steps within a bin, then take the median over the nodes.
    x, y = (column_medians(total / np.where(count, count, np.nan), min_nodes) for total in sums)
    x, y, votes = (values[~np.isnan(x)] for values in (x, y, (count > 0).sum(axis=0)))
    if not len(x):
        return None
    centred = x - np.average(x, weights=votes)
    slope = (votes * centred) @ y / ((votes * centred) @ centred) if len(x) > 1 else 0
    return _Curve(x, y, max(float(slope), 0.0))


def column_medians(grid: np.ndarray, min_count: int) -> np.ndarray:
    """Return each column's median, or NaN for a column with fewer than `min_count` values.

    NumPy's `nanmedian` is much slower than this.
    """
    counts, columns = (~np.isnan(grid)).sum(axis=0), np.arange(grid.shape[1])
    ordered = np.sort(grid, axis=0)
    middle = (ordered[(counts - 1) // 2, columns] + ordered[counts // 2, columns]) / 2
    return np.where(counts >= min_count, middle, np.nan)


def _share_of_range(load: np.ndarray) -> np.ndarray:
    """Scale loads so that 0 is the group's lightest load and 1 its heaviest, ignoring outliers.

    The result is NaN if the heaviest load is less than 1.5 times the lightest.
    """
    known = load[~np.isnan(load)]
    low, high = np.quantile(known, [0.01, 0.99]) if len(known) else (np.nan, np.nan)
    return np.asarray((load - low) / (high - low if high >= 1.5 * low else np.nan))
