"""The health checks over each day of steps: the tables of norms, days and spells."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs

from coldaisle.core.days import by_day, midnight
from coldaisle.core.tables import HEALTH_DAYS, HEALTH_NORMS, HEALTH_SPELLS
from coldaisle.core.tables.readings import GPU_HEALTH

from ..thermal.arrays import Grid, frame, known_or, mean, median
from ..thermal.components import daily_peer_grids
from ..thermal.peers import C_PER_W
from ..workload.holdings import by_step
from .absence import answers
from .check import Check
from .checks import checks_and_parts
from .episodes import is_confirmed
from .mates import mates_power
from .norms import gpu_norms, logging_norms, power_norms
from .power import SOUND_SHARE, fresh_power, is_idle
from .readings import StepReadings, column_of, gpus_among, is_known
from .speed import clock_at_limit, is_at_work
from .xids import ranked, unranked

# The columns of `node_steps` that the checks use.
HEALTH_COLUMNS = cs.matches(
    r"^(node|time|step_s|power_w|cpu_(c|pct|mhz|throttled_pct)|gpu.*|coolant_leak)$"
)
# A day keeps a part's spells only if they add up to this many seconds, or to what the check needs.
_WORTH_KEEPING_S = 1800
# The GPUs at their limit show the usual speed only if they are this many.
_MIN_LIMITED = 8
# The steps in which a part was slow, with the share of its speed that it lacked.
NO_SLOWDOWNS = HEALTH_SPELLS.empty().select(
    "node", "component", time="start_time", slowdown="figure"
)
_NO_MATES = NO_SLOWDOWNS.select("node", "time", mates_w="slowdown", job_id="node")


class DayHealth(NamedTuple):
    """Some days' rows of the tables with these names, and rows like `NO_SLOWDOWNS`."""

    health_norms: pl.DataFrame
    health_days: pl.DataFrame
    health_spells: pl.DataFrame
    slowdowns: pl.DataFrame


def check_days(
    steps: pl.DataFrame, nodes: pl.DataFrame, loads: pl.DataFrame, holdings: pl.DataFrame | None
) -> DayHealth:
    """Apply every check to the steps of each `day`, which may end with the day before's last ones.

    `nodes` is `node_peers` with the columns `cores` and `gpus`, and `places`: the GPUs that the
    node has had. `loads` is `peer_loads`.
    """
    usual = {row["peers"]: row for row in loads.filter(signal="gpu").iter_rows(named=True)}
    known = {node: _Node(*rest) for node, *rest in nodes["node", "places", "gpus"].iter_rows()}
    held = {} if holdings is None else by_day(holdings)
    norms, days = list[dict[str, object]](), [HEALTH_DAYS.empty()]
    spells, slowdowns = [HEALTH_SPELLS.empty()], [NO_SLOWDOWNS]
    for day, name, _, grid in daily_peer_grids(steps, nodes):
        members = [known[node] for node in grid.nodes.to_list()]
        group = _Group(day, grid, members, nodes, usual.get(name, {}), held.get(day))
        found, readings, mates = group.norms()
        norms.append(found | {"day": day, "peers": name})
        days += group.days(readings)
        for check, troubled in group.troubles(readings, mates):
            spells.append(_spells(troubled, check, readings.step_s).with_columns(day=day))
            if check.slowdown:
                slowdowns.append(_slowdowns(troubled, spells[-1], check))
    return DayHealth(
        pl.DataFrame(norms, HEALTH_NORMS.schema).fill_nan(None),
        *(pl.concat(rows, how="diagonal_relaxed") for rows in (days, spells, slowdowns)),
    )


class _Node(NamedTuple):
    """The GPUs that a node has had, and how many the inventory gives it."""

    places: list[str] | None
    gpus: int | None


@dataclass(frozen=True)
class _Group:
    """One day of one group of peers. `loads` is its GPUs' row of `peer_loads`, or empty.

    `members` has the grid's nodes in order, and `sizes` has every node's cores.
    """

    day: date
    grid: Grid
    members: list[_Node]
    sizes: pl.DataFrame
    loads: dict[str, Any]
    holdings: pl.DataFrame | None

    def norms(self) -> tuple[dict[str, float], StepReadings, pl.DataFrame]:
        """Return the group's norms, its readings with those, and the power of its nodes' mates."""
        readings = self._readings
        earlier = {n: self.loads[n] or np.nan for n in ("gpu_mhz", "gpu_top_w") if self.loads}
        norms = gpu_norms(readings, earlier) | logging_norms(readings) | power_norms(readings)
        norms["has_gpus"] = float(readings.usual("has_gpus"))
        mates = self._mates(readings, norms)
        figures = {**readings.figures, **norms, "mates_w": self.grid.beside(mates, "mates_w")}
        return norms, replace(readings, figures=figures), mates

    def troubles(
        self, readings: StepReadings, mates: pl.DataFrame
    ) -> Iterator[tuple[Check, pl.DataFrame]]:
        """Yield each check that shows trouble in some part, with the steps in which it does."""
        for check, part in checks_and_parts(readings.gpus, self.grid.columns):
            if (steps := self._steps_with_trouble(check, part, readings, mates)) is not None:
                yield check, steps

    @cached_property
    def _readings(self) -> StepReadings:
        places = [node.places or () for node in self.members]
        gpus = gpus_among([*self.grid.columns, *(f"{gpu}_c" for gpu in set().union(*places))])
        figures: dict[str, np.ndarray | float] = {
            f"{gpu}_expected": np.array([gpu in own for own in places])[:, None] for gpu in gpus
        }
        counts = np.array([node.gpus or np.nan for node in self.members])
        figures["gpus"] = counts[:, None]
        figures["has_gpus"] = float(bool(gpus) or is_known(counts).any())
        if self.holdings is not None and len(asked := self.holdings.drop_nulls("set_mhz")):
            stays = asked.select("start", "end", "set_mhz", node="nodes").explode("node")
            steps = by_step(stays, self.grid.rows["step_s"][0]).group_by("node", "time")
            figures["set_mhz"] = self.grid.beside(steps.agg(pl.min("set_mhz")), "set_mhz")
        return StepReadings.of(self.grid, gpus, figures)

    @cached_property
    def _is_today(self) -> np.ndarray:
        return np.asarray(self._readings.seconds >= midnight(self.day).timestamp())

    def _mates(self, readings: StepReadings, norms: dict[str, float]) -> pl.DataFrame:
        """Return `mates_power` for the nodes that may be slow, or whose CPU use is unknown."""
        use, watts = readings["cpu_pct"], fresh_power(readings)
        is_low = (use >= norms["busy_pct"]) & (watts < SOUND_SHARE * norms["busy_w"])
        is_unread = np.isnan(use).all(axis=1) & is_known(watts).any(axis=1)
        wanted = (is_low.sum(axis=1) * readings.step_s >= _WORTH_KEEPING_S) | is_unread
        if self.holdings is None or norms["has_gpus"] or not wanted.any():
            return _NO_MATES
        steps = self.grid.rows.select(
            *("node", "time", "step_s"),
            power_w=pl.Series(watts.ravel()[self.grid.cells], nan_to_null=True),
            is_busy=pl.col("cpu_pct") >= norms["busy_pct"],
        )
        steps = steps.join(self.sizes.select("node", "cores"), "node")
        return mates_power(steps, self.holdings, self.grid.nodes.filter(wanted))

    def _steps_with_trouble(
        self, check: Check, part: str, readings: StepReadings, mates: pl.DataFrame
    ) -> pl.DataFrame | None:
        """Return the steps in which a check shows trouble in a part, or None if there are none."""
        figure = np.where(self._is_today, check.test(readings, part), np.nan)
        shows = figure > 0
        is_long = shows.sum(axis=1) * readings.step_s >= min(check.lasts_s, _WORTH_KEEPING_S)
        hosts, times = np.nonzero(shows & (is_long | shows[:, -1])[:, None])
        if not len(hosts):
            return None
        sound_h = (figure == 0).cumsum(axis=1) * readings.step_s / 3600
        steps = frame(
            node=self.grid.nodes[hosts],
            time=self.grid.times[times],
            figure=figure[hosts, times],
            sound_before_h=sound_h[hosts, times],
            sound_h=sound_h[hosts, -1],
        )
        jobs = mates if check.part == "cpu" and check.slowdown else mates.clear()
        return steps.join(jobs, ["node", "time"], "left", maintain_order="left").with_columns(
            component=pl.lit(part), check=pl.lit(check.name)
        )

    def days(self, readings: StepReadings) -> Iterator[pl.DataFrame]:
        """Yield each part's rows of `health_days`."""

        # A clock that a job asked for says nothing about the hardware.
        is_set = is_known(readings.usual("set_mhz"))

        def rows(
            part: str, read: np.ndarray, is_busy: np.ndarray, **more: np.ndarray
        ) -> pl.DataFrame:
            watts = readings["power_w" if part == "cpu" else column_of(part, "w")]
            mhz, busy = readings[f"{part}_mhz"], is_busy & self._is_today
            more |= {"hours": hours(read), "busy_h": hours(is_busy)}
            more |= {"power_w": mean(watts, busy), "mhz": mean(mhz, busy)}
            is_free = ~is_set | (part == "cpu")
            more["speed"] = mean(mhz, busy & is_free) / readings.usual(f"{part[:3]}_mhz")
            [hosts] = more["hours"].nonzero()
            return frame(
                day=np.full(len(hosts), self.day, "datetime64[D]"),
                node=self.grid.nodes[hosts],
                component=pl.Series([part]).new_from_index(0, len(hosts)),
                **{name: values[hosts] for name, values in more.items()},
            )

        def hours(when: np.ndarray) -> np.ndarray:
            return np.asarray((when & self._is_today).sum(axis=1) * readings.step_s / 3600)

        def highest(values: np.ndarray) -> np.ndarray:
            return np.asarray(np.fmax.reduce(np.where(self._is_today, values, np.nan), axis=1))

        has_power, use = is_known(fresh_power(readings)), readings["cpu_pct"]
        works = (use >= readings.usual("busy_pct")) | is_known(readings.usual("mates_w"))
        read = has_power | is_known(use)
        yield rows("cpu", read, works & read, idle_h=hours(is_idle(readings) & has_power))
        if self.grid.has("coolant_leak"):
            yield rows("coolant_in", is_known(readings["coolant_leak"]), read & False)
        per_watt = self.loads["c_per_load"] if self.loads.get("heated_by") == "gpu{}_w" else C_PER_W
        typical = _typical_level(readings, per_watt)
        limited = {
            gpu: np.where(is_set, np.nan, clock_at_limit(readings, gpu)) for gpu in readings.gpus
        }
        # Each GPU has one vote, and a day with few of them says too little.
        votes = np.array([mean(mhz) for mhz in limited.values()]).ravel()
        middle = median(votes, _MIN_LIMITED)
        # Clocks come in steps, by which their median would jump from day to day.
        usual_mhz = mean(votes.clip(0.95 * middle, 1.05 * middle))
        for gpu in readings.gpus:
            is_busy = is_at_work(readings[f"{gpu}_pct"], readings[column_of(gpu, "w")])
            code = readings[f"{gpu}_xid"]
            at_work = is_busy & self._is_today
            counts = {name: highest(readings[f"{gpu}_{name}"]) for name in GPU_HEALTH}
            counts["xid"] = unranked(
                highest(np.where(is_known(code), ranked(known_or(code)), code))
            )
            yield rows(
                gpu,
                answers(readings, gpu),
                is_busy,
                temperature_c=mean(readings[f"{gpu}_c"], at_work),
                siblings_c=mean(typical + per_watt * readings[column_of(gpu, "w")], at_work),
                limit_speed=mean(limited[gpu], self._is_today) / usual_mhz,
                memory_c=highest(readings[f"{gpu}_mem_c"]),
                **counts,
            )


def _typical_level(readings: StepReadings, per_watt: float) -> np.ndarray:
    """Return the lower median of each node's GPUs' temperatures, less what their power adds."""
    if len(readings.gpus) < 2:
        return np.array(np.nan)
    levels = np.sort([readings[f"{g}_c"] - per_watt * readings[f"{g}_w"] for g in readings.gpus], 0)
    count = is_known(levels).sum(axis=0, keepdims=True)
    return np.asarray(
        np.where(count > 1, np.take_along_axis(levels, (count - 1) // 2, 0), np.nan)[0]
    )


def _spells(steps: pl.DataFrame, check: Check, step_s: int) -> pl.DataFrame:
    """Join a check's consecutive steps, which are in order of node and time."""
    same = pl.struct("node", "job_id", pl.col("figure") * check.is_event)
    goes_on = (same == same.shift()) & (pl.col("time").diff().dt.total_seconds() == step_s)
    return (
        steps.group_by(spell=(~goes_on.fill_null(False)).cum_sum())
        .agg(
            pl.first("node", "component", "check", "job_id", "sound_before_h", "sound_h"),
            pl.mean("figure").round(4),
            start_time=pl.min("time"),
            end_time=pl.max("time") + pl.duration(seconds=step_s),
        )
        .drop("spell")
    )


def _slowdowns(steps: pl.DataFrame, spells: pl.DataFrame, check: Check) -> pl.DataFrame:
    """Return the slow steps of those nodes on which this day alone confirms the check."""
    assert check.slowdown
    sure = spells.group_by("node").agg(sure=is_confirmed(pl.lit(check.lasts_s)))
    steps = steps.join(sure.filter("sure"), "node", "semi")
    slowdown = pl.Series(check.slowdown(steps["figure"].to_numpy()))
    return steps.select("node", "component", "time", slowdown=slowdown)
