"""Each component's excess on each day: how much hotter it is than the model of its peers says."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np
import polars as pl

from coldaisle.core.days import by_day
from coldaisle.core.settings import Thermal
from coldaisle.core.tables import COMPONENT_DAYS, COMPONENT_WINDOWS, NODE_DAYS
from coldaisle.core.tables.signals import COMPARED, POWER, Signal

from . import bands, model
from .arrays import Grid, frame, known_or, mean, median, ratio, where_known
from .bands import Excess, load_weight
from .components import (
    HEATED,
    MODEL_COLUMNS,
    Components,
    components,
    coolant,
    daily_peer_grids,
    every_nth_step,
    gpu_load,
    load_column,
)

# Neighbouring steps are nearly alike, so a day of more steps than this is compared at steps that
# are that many seconds apart.
_MANY_STEPS, _COMPARED_STEP_S = 50_000, 900
# A coolant with too few peers is compared with its room, if that has this many nodes.
_MIN_ROOM_NODES = 5
# If a node's CPU use drops below this percentage on a day, its job is taken to have changed.
_BETWEEN_JOBS_PCT = 50
# A group's figures of `peer_loads`, by signal and measure.
_Loads = dict[tuple[str, str], tuple[float | None, ...]]


class DayExcess(NamedTuple):
    """Rows of the tables with these names. `node_days` has only its modelled columns."""

    component_windows: pl.DataFrame
    component_days: pl.DataFrame
    node_days: pl.DataFrame


def compare_days(
    steps: pl.DataFrame,
    peers: pl.DataFrame,
    mates: pl.DataFrame,
    loads: pl.DataFrame,
    settings: Thermal,
) -> DayExcess:
    """Compare every component with its peers, on each `day` of some `node_steps` of one length.

    `peers` is `node_peers` with the column room, `mates` comes from `job_mate_days`, and `loads` is
    `peer_loads`.
    """
    step_s = next(iter(steps["step_s"]), 1)
    stride = max(_COMPARED_STEP_S // step_s, 1)
    large = steps["day"].value_counts().filter(pl.col("count") > _MANY_STEPS)["day"].to_list()
    steps = steps.select("day", MODEL_COLUMNS)
    if large:
        steps = steps.filter(every_nth_step(stride) | ~pl.col("day").is_in(large))
    key = ["day", "node"]
    steps = steps.join(mates.select(*key, "job_extra_w"), key, "left", maintain_order="left")
    rooms, site = dict(peers["node", "room"].iter_rows()), cache(lambda: by_day(steps))

    def in_room_of(node: str, day: date) -> pl.DataFrame:
        return site()[day].join(
            peers.filter(pl.col("room").eq_missing(rooms[node])), "node", "semi"
        )

    usual: dict[str, _Loads] = defaultdict(dict)
    for row in loads["peers", "signal", "heated_by", "heavy", "light", "c_per_load"].iter_rows():
        usual[row[0]][row[1], row[2]] = row[3:]
    windows, days = [COMPONENT_WINDOWS.empty()], [COMPONENT_DAYS.empty()]
    nodes = [NODE_DAYS.empty().select(key)]
    for day, name, liquid, grid in daily_peer_grids(steps, peers):
        step_h = (stride if day in large else 1) * step_s / 3600
        room = partial(in_room_of, grid.nodes[0], day)
        found, figures = _Group(grid, step_h, room, liquid, usual[name]).compare()
        if found:
            in_windows, in_day = bands.judge(found, grid, step_h, settings)
            windows.append(in_windows)
            days.append(in_day)
        nodes.append(
            frame(day=np.full(grid.shape[0], day, "datetime64[D]"), node=grid.nodes, **figures)
        )
    return DayExcess(*(pl.concat(rows, how="diagonal_relaxed") for rows in (windows, days, nodes)))


@dataclass(frozen=True)
class _Group:
    """One day of one group of peers, in steps that each stand for `step_h` hours.

    `room` returns that day's steps of the whole room that the group is in.
    """

    steps: Grid
    step_h: float
    room: Callable[[], pl.DataFrame]
    liquid: bool
    loads: _Loads

    @cached_property
    def min_nodes(self) -> int:
        """Return the nodes that a load needs: an eighth of the group, but from 3 to 8."""
        return int(np.clip(self.steps.shape[0] // 8, model.MIN_PEERS, 8))

    def compare(self) -> tuple[list[Excess], dict[str, np.ndarray]]:
        """Return each signal's excess, and each node's figures for `node_days`."""
        found: dict[str, Excess] = {}
        figures: dict[str, np.ndarray] = {}
        for column, signal in COMPARED.items():
            if not signal.heated_by and self.steps.has(signal.column.name):
                found[signal.name] = self._coolant(signal)
                figures[column] = mean(found[signal.name].excess[0])
        evidence, c_per_w = np.zeros(self.steps.shape[0]), np.nan
        for signal in sorted(HEATED, key=lambda signal: bool(signal.stands_in_for)):
            if not (parts := components(self.steps, signal)):
                continue
            one, whole_node, per_load = self._heated(parts)
            if better := found.get(signal.stands_in_for or ""):
                one = one._replace(is_judged=np.isnan(better.figures["temperature_c"]).all(axis=0))
            found[signal.name] = one
            share = np.fmax.reduce(one.share)
            figures[str(signal.excess_column)] = mean(whole_node, load_weight(share))
            hours = self.step_h * np.nansum(
                where_known(load_weight(np.minimum(share, 1)), whole_node), axis=1
            )
            if signal.shares_load:
                evidence = np.maximum(evidence, hours)
            if signal.name == "cpu" and parts.heated_by.endswith("_w"):
                c_per_w = per_load / len(parts.load)
        figures |= {"evidence_h": evidence, "c_per_w": np.full(len(evidence), c_per_w)}
        figures |= self._fans()
        if self.steps.has("power_w"):
            power, more = self._extra_power(c_per_w)
            found[POWER.name], figures = power, figures | more
        return list(found.values()), figures

    def _coolant(self, signal: Signal) -> Excess:
        """Compare a coolant, such as the inlet air, with the peers' median at the same time."""
        name, own = signal.column.name, self.steps[signal.column.name]
        usual = median(own, model.MIN_PEERS)
        if np.isnan(usual).all():
            room = self.room().group_by("time")
            levels = room.agg(pl.when(pl.count(name) >= _MIN_ROOM_NODES).then(pl.median(name)))
            usual = (
                self.steps.times.to_frame()
                .join(levels, "time", "left", maintain_order="left")[name]
                .to_numpy()
            )
        figures = {"temperature_c": mean(own)[None]}
        return Excess(signal, [signal.name], (own - usual)[None], np.ones((1, 1, 1)), figures)

    def _usual_loads(self, signal: str, measure: str, load: np.ndarray) -> tuple[float, ...]:
        """Return the group's heavy load, light load and slope, or else the day's heavy load."""
        if (signal, measure) in self.loads:
            return tuple(np.array(self.loads[signal, measure], float))
        known = load[~np.isnan(load)]
        return float(np.quantile(known, 0.9)) if len(known) else np.nan, np.nan, np.nan

    def _heated(self, parts: Components) -> tuple[Excess, np.ndarray, float]:
        """Return the components' excess, that of each node's hottest one, and the curve's slope.

        The hottest one's excess includes what its position and its own coolant add.
        """
        temperature, load = parts.temperature, parts.load
        heavy, light, c_per_load = self._usual_loads(parts.signal.name, parts.heated_by, load)
        shared, warmer, baseline = coolant(self.steps, parts.signal, self.liquid)
        rise = temperature - known_or(shared) - warmer
        excess, position, per_load = np.full(rise.shape, np.nan), np.zeros((1, 1, 1)), np.nan
        if fitted := model.fit(rise, load, parts.beside, self.min_nodes):
            position, per_load = fitted.position(load), fitted.per_load
            excess = rise - fitted.usual(load, parts.beside) - position
            # What the peers share at one time comes from the room or the loop.
            excess -= known_or(median(mean(excess, axis=0), model.MIN_PEERS))
        hottest = np.fmax.reduce(excess + position) + warmer
        hottest -= median(hottest)

        share = load / heavy
        weight, is_light = where_known(load_weight(share), temperature), load <= light
        figures = {
            "temperature_c": mean(temperature, weight),
            "load": mean(share, weight),
            "load_h": self.step_h * np.nansum(np.minimum(weight, 1), axis=2),
            "coolant_c": mean(baseline, weight),
            "position_c": mean(where_known(position, excess), weight),
        }
        by_siblings = None
        if self.steps.shape[0] < bands.SMALL_GROUP and len(load) >= model.MIN_PEERS:
            level = temperature - c_per_load * load
            others = [
                median(np.delete(level, n, 0), model.MIN_PEERS - 1) for n in range(len(level))
            ]
            figures["sibling_c"] = mean(level - others, weight)
            # A chip stays warm between bursts of work, so it must be light before and after too.
            rests = is_light & np.roll(is_light, 1, 2) & np.roll(is_light, -1, 2)
            figures["light_h"] = self.step_h * (rests & ~np.isnan(level)).sum(axis=2)
            figures["light_sibling_c"] = mean(level - others, rests)
            # Half of a node's GPUs can fail together, so the reference is the lower median.
            middle = ((~np.isnan(level)).sum(axis=0, keepdims=True) - 1) // 2
            cooler = np.take_along_axis(np.sort(level, axis=0), middle, 0)
            by_siblings = np.isnan(excess) & (middle > 0)
            excess = np.where(by_siblings, level - cooler, excess)
            hottest = known_or(hottest, np.fmax.reduce(excess))
        figures["light_c"] = mean(excess, is_light)
        return (
            Excess(parts.signal, parts.names, excess, share, figures, by_siblings),
            hottest,
            per_load,
        )

    def _usual(self, values: np.ndarray, load: np.ndarray) -> np.ndarray:
        """Return what the peers have of something other than heat, at each node's load."""
        beside = gpu_load(self.steps)
        fitted = model.fit(values[None], load[None], beside, self.min_nodes)
        return fitted.usual(load[None], beside)[0] if fitted else np.full(values.shape, np.nan)

    @cached_property
    def node_load(self) -> tuple[np.ndarray, float, float]:
        """Return each node's load without its GPUs, and the group's heavy and light load."""
        measure = "load_w" if self.steps.has("power_w") else "cpu_pct"
        load = self.steps[load_column(measure)]
        heavy, light, _ = self._usual_loads("cpu", measure, load)
        return load, heavy, light

    def _fans(self) -> dict[str, np.ndarray]:
        """Return the speed of each node's slowest fan, as a share of the peers' at equal load."""
        if not self.steps.has("slowest_fan_rpm"):
            return {}
        (load, _, light), speed = self.node_load, self.steps["slowest_fan_rpm"]
        share = ratio(speed, self._usual(speed, load))
        return {
            "fan_ratio": mean(share, load_weight(load)),
            "light_fan_ratio": mean(share, load <= light),
        }

    def _extra_power(self, c_per_w: float) -> tuple[Excess, dict[str, np.ndarray]]:
        """Return the heat from each node's extra power, and the watts and energy behind it.

        Applications differ in power at equal CPU use. So the other nodes of the same jobs are the
        better yardstick, and CPU use serves only on a day on which the node's job changed.
        """
        (load, heavy, _), use = self.node_load, self.steps["cpu_pct"]
        by_use = load - self._usual(load, self.steps[load_column("cpu_pct")])
        by_job = where_known(self.steps["job_extra_w"], load)
        if gpu_load(self.steps) is not None:  # A job's energy includes that of the GPUs.
            by_job = np.full(load.shape, np.nan)
        changed = np.fmin.reduce(use, axis=1, keepdims=True) < _BETWEEN_JOBS_PCT
        watts = known_or(by_job, np.where(changed, by_use, np.nan))
        figures = {
            "extra_power_w": mean(by_use, load_weight(load)),
            "extra_kwh": mean(by_use) * (~np.isnan(by_use)).sum(axis=1) * self.step_h / 1000,
        }
        found = Excess(POWER, [POWER.name], watts[None] * c_per_w, load[None] / heavy, {})
        return found._replace(is_rough=np.isnan(by_job).all(axis=1)), figures
