"""The readings of the 8-GPU nodes' GPUs, as dcgm-exporter reports them, in one row per GPU."""

from uuid import UUID

import numpy as np
import polars as pl

from .files import UTC_FORMAT, utc_time
from .fleet import H100
from .gpus import IDLE_MHZ, TOP_MHZ, GpuDay
from .health import FAULT, Health
from .jobs import MINUTES_PER_DAY

_MODEL = "NVIDIA H100 80GB HBM3"
# A GPU's clock is a multiple of this.
_CLOCK_STEP_MHZ = 15
# The bits that say why a clock is low.
_IDLE, _POWER_CAP, _THERMAL = 0x1, 0x4, 0x20
_MILLIJOULES_PER_WATT_MINUTE = 60_000
# These fields go missing when a GPU falls off the bus. DCGM repeats the last value of the others.
_MISSING_OFF_BUS = ("TOTAL_ENERGY_CONSUMPTION", "UNCORRECTABLE_REMAPPED_ROWS", "ROW_REMAP_FAILURE")


class Exporter:
    """The collector on each 8-GPU node. Call `rows` for each day in turn."""

    def __init__(
        self,
        health: Health,
        every_min: int,
        throttle_counters: bool,
        hpc_job: bool,
        rng: np.random.Generator,
    ) -> None:
        self._health, self._every_min, self._rng = health, every_min, rng
        self._left_out = [
            *([] if throttle_counters else ["DCGM_FI_DEV_CLOCKS_EVENT_REASONS"]),
            *([] if hpc_job else ["hpc_job"]),
        ]
        size = len(health.gpu_hosts) * H100.gpus
        # Each GPU's UUID, followed by those of the GPUs that would replace them.
        self._uuids = pl.Series([f"GPU-{UUID(bytes=rng.bytes(16))}" for _ in range(2 * size)])
        self._energy_mj = rng.uniform(1e10, 1e12, size)
        self._last: dict[str, np.ndarray] = {}  # The last reading of the day before.

    def rows(self, day: int, truth: GpuDay) -> pl.DataFrame:
        """Return one day of readings."""
        health, sampled = self._health, slice(None, None, self._every_min)

        def present(*faults: str) -> np.ndarray:
            return health.on_gpus(day, FAULT.is_in(faults))[sampled] > 0

        xid = health.on_gpus(day, pl.col("xid").is_not_null(), pl.col("xid"))
        remapped = health.lasting_from("start").on_gpus(day, FAULT == "ecc_error")
        replaced = health.lasting_from("end").on_gpus(day, FAULT == "swapped")[sampled] > 0
        fields = self._sensors(truth, sampled) | {
            "TOTAL_ENERGY_CONSUMPTION": self._count_energy(day, truth)[sampled],
            "ECC_DBE_VOL_TOTAL": present("ecc_error", "remap_failure"),
            "UNCORRECTABLE_REMAPPED_ROWS": remapped[sampled],
            "ROW_REMAP_FAILURE": present("remap_failure"),
        }
        fields = self._repeat_last(fields, present("off_bus", "frozen"))
        fields["XID_ERRORS"] = xid[sampled]
        samples, size = replaced.shape
        sample, gpu = np.divmod(np.arange(samples * size), size)
        rows = pl.DataFrame(
            {
                "time": day * MINUTES_PER_DAY + self._every_min * sample,
                "Hostname": health.fleet["node"][health.gpu_hosts[gpu // H100.gpus]],
                "gpu": gpu % H100.gpus,
                "UUID": self._uuids[gpu + size * replaced.ravel()],
                "modelName": _MODEL,
                "hpc_job": pl.Series(truth.job_id[sampled].ravel()).replace(0, None),
            }
            | {
                f"DCGM_FI_DEV_{name}": values.ravel().astype(float if "POWER" in name else int)
                for name, values in fields.items()
            }
        )
        on_bus = pl.Series(~present("off_bus").ravel())
        return (
            rows.with_columns(
                *(pl.when(on_bus).then(f"DCGM_FI_DEV_{name}") for name in _MISSING_OFF_BUS),
                time=utc_time("time").dt.to_string(UTC_FORMAT),
            )
            .filter(~present("vanished", "down").ravel())
            .drop(self._left_out)
        )

    def _sensors(self, truth: GpuDay, sampled: slice) -> dict[str, np.ndarray]:
        """Return the sensors' readings. Those of an idle GPU are so steady that they repeat."""
        rng = self._rng
        temp_c, power_w = truth.temp_c[sampled], truth.power_w[sampled]
        working = truth.team[sampled] > 0
        # A GPU that is read while it waits for another is at its top clock. It still counts as
        # utilised, because it waits in a kernel.
        computing = working & (rng.random(working.shape) >= truth.waiting[sampled])
        clock = np.where(computing, truth.clock[sampled], 1)
        thermal = clock < truth.capped_clock[sampled]
        # A clock that is held down hunts around its mean, and more so if heat holds it down.
        hunting = np.select([thermal, clock < 1], [0.06, 0.012], 0)
        mhz = (TOP_MHZ * rng.normal(clock, clock * hunting)).clip(IDLE_MHZ, TOP_MHZ)
        steps = np.rint(np.where(working, mhz, IDLE_MHZ) / _CLOCK_STEP_MHZ)
        percent = rng.normal(100 * truth.utilisation[sampled], 1.5 * working)
        noise_c = np.where(working, 0.6, 0.1)
        return {
            "GPU_TEMP": np.rint(rng.normal(temp_c, noise_c)),
            "MEMORY_TEMP": np.rint(rng.normal(temp_c + 2 + 0.008 * power_w, noise_c)),
            "POWER_USAGE": rng.normal(power_w, np.where(working, 0.015 * power_w, 0.03)).round(1),
            "GPU_UTIL": np.rint(percent).clip(0, 100),
            # What the clock does not hold back, the memory does.
            "MEM_COPY_UTIL": np.rint(
                percent.clip(0, 100) * np.sqrt(1 - truth.clock_bound[sampled])
            ),
            "SM_CLOCK": steps * _CLOCK_STEP_MHZ,
            "CLOCKS_EVENT_REASONS": np.select(
                [~working, thermal, clock < 1], [_IDLE, _THERMAL, _POWER_CAP], 0
            ),
        }

    def _count_energy(self, day: int, truth: GpuDay) -> np.ndarray:
        """Return the energy counters in each minute. They restart when a node has been down."""
        used_mj = _MILLIJOULES_PER_WATT_MINUTE * truth.power_w
        total_mj = self._energy_mj + used_mj.cumsum(axis=0) - used_mj
        down = self._health.on_gpus(day, FAULT == "down")
        counter_mj = total_mj - np.maximum.accumulate(total_mj * down)
        self._energy_mj = counter_mj[-1] + used_mj[-1]
        return np.asarray(counter_mj)

    def _repeat_last(
        self, fields: dict[str, np.ndarray], stuck: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Replace the readings of each stuck GPU with its last ones before it stuck."""
        # Row 0 stands for the last reading of the day before.
        source = np.maximum.accumulate(np.arange(1, len(stuck) + 1)[:, None] * ~stuck)
        repeated = {
            name: np.take_along_axis(np.vstack([self._last.get(name, rows[0]), rows]), source, 0)
            for name, rows in fields.items()
        }
        self._last = {name: rows[-1] for name, rows in repeated.items()}
        return repeated
