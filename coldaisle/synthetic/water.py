"""The water that cools the 8-GPU nodes, and the logs of its CDU and of the racks' PDUs.

One CDU pumps through a branch for each rack, so a branch that clogs sends a little more to the
others. In a rack, the water passes two nodes in a row, and the second gets it warm. A cold plate
works less well at low flow, and the air takes a share of the heat that grows as the water warms.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from .fleet import H100, IS_H100, START
from .jobs import MINUTES_PER_DAY

# The litres a minute through each node of a healthy rack.
_DESIGN_LPM = 12.0
# The watts that a litre a minute of water with glycol takes for each °C.
_W_PER_LPM_C = 65.0
_SETPOINT_C = 27.0
# The share of the gap to its steady value that the water's temperature closes in one minute.
_RESPONSE = 0.3
# The CDU and the PDUs are read this many minutes apart.
_EVERY_MIN = 5
# A rack's switches draw this much, and its nodes' supplies lose that share.
_SWITCHES_W, _SUPPLY_LOSS = 350, 0.04


class WaterFault(NamedTuple):
    """Something that happens to the water from `day` on, and is complete after `days`.

    A `clog` takes the share `size` of one loop's flow, and a `setpoint` adds `size` °C to all
    loops. A `leak` wets the sensor of a loop's first node. Loops are numbered from 0.
    """

    kind: str
    day: float
    size: float = 0
    loop: int = 0
    days: float = 0


@dataclass
class Water:
    """The loops of a fleet. Call `begin_day`, and then `step` for each of its minutes."""

    fleet: pl.DataFrame
    faults: Sequence[WaterFault]
    rng: np.random.Generator
    # The day's readings without noise, by minute and liquid-cooled node.
    today: dict[str, np.ndarray] = field(init=False)

    def __post_init__(self) -> None:
        self.hosts = np.flatnonzero(self.fleet.select(IS_H100).to_series())
        number = np.arange(len(self.hosts))
        self.loop, self._is_second = number // H100.per_rack, number % 2 == 1
        self._design_lpm = self.rng.normal(_DESIGN_LPM, 0.6, len(number))[number // 2]
        self._sensor_error_c = self.rng.normal(0, 0.4, (2, len(number)))
        self._out_c = np.full(len(number), _SETPOINT_C)

    def inventory(self) -> pl.DataFrame:
        """Return the inventory's columns for the liquid-cooled nodes."""
        loops = [f"L{loop + 1}" for loop in self.loop]
        return self.fleet[self.hosts].select("node", loop=pl.Series(loops), cdu=pl.lit("cdu1"))

    def begin_day(self, day: int) -> dict[str, np.ndarray]:
        """Work out a day's flows and supply, and return the readings that `step` will fill in."""
        time = day + np.arange(MINUTES_PER_DAY)[:, None] / MINUTES_PER_DAY
        openness, leak = np.ones((2, MINUTES_PER_DAY, len(self.hosts)))
        leak[:], supply_c = 0, _SETPOINT_C + 0.5 * np.sin(2 * np.pi * (time - 0.4))
        for kind, start, size, loop, days in self.faults:
            done = np.clip((time - start) / max(days, 1e-9), 0, 1)
            if kind == "clog":
                openness *= 1 - size * done * (self.loop == loop)
            elif kind == "setpoint":
                supply_c = supply_c + size * done
            else:
                leak[:, [loop * H100.per_rack]] = done
        # The pump's pressure rises as its flow falls, which the open branches gain from.
        gain = (1 - openness.mean(axis=1, keepdims=True)) / 4
        flow = self._design_lpm * (openness + gain * (openness == 1))
        empty = {name: np.zeros(flow.shape) for name in ("in", "out")}
        self.today = {"flow": flow, "leak": leak, "supply": supply_c[:, 0], **empty}
        return self.today

    def at_chips(self, minute: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean temperature of each node's water, and its cold plates' resistance."""
        flow = self.today["flow"][minute] / _DESIGN_LPM
        return (self._in_c(minute) + self._out_c) / 2, 0.55 + 0.45 * flow**-0.6

    def step(self, minute: int, power_w: np.ndarray) -> np.ndarray:
        """Warm the water for a minute by the nodes' power. Return the watts that the air takes."""
        in_c, flow = self._in_c(minute), self.today["flow"][minute]
        to_air_w = 0.12 * power_w + 9 * (self._out_c - 22)
        steady_c = in_c + (power_w - to_air_w) / (_W_PER_LPM_C * flow)
        self._out_c += _RESPONSE * (steady_c - self._out_c)
        self.today["in"][minute], self.today["out"][minute] = in_c, self._out_c
        return np.asarray(to_air_w)

    def _in_c(self, minute: int) -> np.ndarray:
        return np.where(self._is_second, np.roll(self._out_c, 1), self.today["supply"][minute])

    def node_rows(
        self, day: int, true: dict[str, np.ndarray], every_min: int, flow_sensors: bool
    ) -> pl.DataFrame:
        """Return one day of the nodes' coolant readings, which are whole degrees."""
        flow, leak, in_c, out_c = (
            true[name][::every_min] for name in ("flow", "leak", "in", "out")
        )
        sample, host = np.divmod(np.arange(flow.size), flow.shape[1])
        columns = {
            f"Coolant {name} Temp (°C)": self.rng.normal(values + error, 0.2).round().ravel()
            for name, values, error in zip(
                ("Inlet", "Outlet"), (in_c, out_c), self._sensor_error_c, strict=True
            )
        }
        noisy_flow = self.rng.normal(flow, 0.25).round(1).ravel()
        columns |= {"Coolant Flow (L/min)": noisy_flow} if flow_sensors else {}
        return pl.DataFrame(
            {
                "time": _times(day, every_min)[sample],
                "node": self.fleet["node"][self.hosts[host]],
                **columns,
                "Leak Detected": leak.ravel().astype(int),
            }
        )

    def cdu_rows(self, day: int, true: dict[str, np.ndarray], flow_sensors: bool) -> pl.DataFrame:
        """Return one day of the CDU's log. Its valve takes as much cold water as the heat needs."""
        is_last = self._is_second | (np.arange(len(self.hosts)) == len(self.hosts) - 1)
        flow, out_c = (true[name][::_EVERY_MIN, is_last] for name in ("flow", "out"))
        supply_c, return_c = true["supply"][::_EVERY_MIN], np.average(out_c, 1, flow)
        cold_c, warm_c = np.full(len(flow), 17.0), return_c - 3
        readings = {
            "Secondary Supply Temp (°C)": supply_c,
            "Secondary Return Temp (°C)": return_c,
            "Primary Supply Temp (°C)": cold_c,
            "Primary Return Temp (°C)": warm_c,
            "Secondary Flow (L/min)": flow.sum(axis=1),
            "Primary Flow (L/min)": flow.sum(axis=1) * (return_c - supply_c) / (warm_c - cold_c),
        }
        noisy = {name: self.rng.normal(v, 0.1).round(1).clip(0) for name, v in readings.items()}
        rows = pl.DataFrame({"time": _times(day, _EVERY_MIN), "device": "cdu1", **noisy})
        return rows if flow_sensors else rows.drop("^.*Flow.*$")


def pdu_rows(
    fleet: pl.DataFrame, day: int, power_w: np.ndarray, rng: np.random.Generator
) -> pl.DataFrame:
    """Return one day of each rack's two PDUs, which share its load unevenly."""
    names, racks = np.unique(fleet["rack"].to_numpy(), return_inverse=True)
    watts = power_w[::_EVERY_MIN] @ np.eye(len(names))[racks] * (1 + _SUPPLY_LOSS) + _SWITCHES_W
    sample, rack = np.divmod(np.arange(watts.size), len(names))
    return pl.concat(
        pl.DataFrame(
            {
                "time": _times(day, _EVERY_MIN)[sample],
                "device": pl.Series([f"pdu-{name}-{feed}" for name in names])[rack],
                "Rack Power (kW)": (watts * rng.normal(share, 0.002, watts.shape) / 1000)
                .round(2)
                .ravel(),
            }
        )
        for feed, share in (("a", 0.53), ("b", 0.47))
    )


def _times(day: int, every_min: int) -> pl.Series:
    first = START + timedelta(days=day)
    return pl.datetime_range(
        first, first + timedelta(days=1), f"{every_min}m", closed="left", eager=True
    )
