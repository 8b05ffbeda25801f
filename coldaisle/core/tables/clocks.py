"""The tables about GPU clocks: how jobs use their GPUs, the advice, and the trials that test it."""

import polars as pl

from .inputs import DAY, JOB_KEY
from .schema import FLOAT, INT, TEXT, Column, Table, choice

_OWNER = (
    Column("user_name", TEXT, "User who owns the jobs"),
    Column("app", TEXT, "Application"),
    Column("partition", TEXT, "Partition that the jobs ran in"),
    Column("node_type", TEXT, "Hardware model of their nodes"),
)
# The columns that say whose jobs a row of advice is about.
OWNER = tuple(column.name for column in _OWNER)
_PROFILE = (
    Column("mhz", FLOAT, "The GPUs' mean clock at work"),
    Column("use", FLOAT, "The share of the time in which they worked, 0 to 1"),
    Column("memory", FLOAT, "How busy their memory was while they worked, 0 to 1"),
)


def _ratios(interval: str, *names: str) -> list[Column]:
    return [
        Column(f"{name}_ratio{end}", FLOAT, meaning)
        for name in names
        for end, meaning in (
            ("", f"The {name.replace('edp', 'EDP')} at that clock, as a multiple of the usual"),
            ("_low", f"Low end of its {interval} interval"),
            ("_high", "High end of that interval"),
        )
    ]


JOB_GPU_DAYS = Table(
    "job_gpu_days",
    "Measured. What the GPUs that a job held and used did on each day, where their clocks are"
    " logged. A GPU that may have been another job's is left out.",
    key=("day", "job_id", "attempt"),
    columns=(
        DAY,
        *JOB_KEY,
        Column("gpu_hours", FLOAT, "The GPU-hours of readings behind the row"),
        *_PROFILE,
        Column("power_w", FLOAT, "The mean power of those GPUs together"),
        Column(
            "powers_w", pl.List(FLOAT), "One GPU's power in the middle of each fifth of its time"
        ),
    ),
    daily=True,
)

CLOCK_ADVICE = Table(
    "clock_advice",
    "The best GPU clock for each user's application, from its jobs in `edp.lookback_days`.",
    key=OWNER,
    nullable_key=OWNER,
    columns=(
        *_OWNER,
        Column("gpu_freq_mhz", FLOAT, "The advised clock; null if the default is best"),
        choice("basis", "What the advice rests on", ("default", "predicted", "measured")),
        Column("reason", TEXT, "A sentence that says why"),
        *_ratios("90%", "time", "energy"),
        Column("jobs", INT, "The jobs at the usual clock that the profile is from"),
        *_PROFILE,
        Column("gpu_share", FLOAT, "The GPUs' share of those jobs' energy"),
        Column("time_s", FLOAT, "Their median run time"),
        Column("energy_j", FLOAT, "Their median energy"),
        Column("kwh_per_year", FLOAT, "Their energy in a year like the days with GPU readings"),
    ),
)

CLOCK_TRIALS = Table(
    "clock_trials",
    "Measured. The completed jobs that the scheduler gave an advised clock, beside those that it"
    " left alone at random. The tasks of an array count once.",
    key=(*OWNER, "gpu_freq_mhz"),
    nullable_key=OWNER,
    columns=(
        *_OWNER,
        Column("gpu_freq_mhz", FLOAT, "The clock that the tuned jobs asked for"),
        choice(
            "verdict",
            "The last four withdraw the advice",
            ("running", "measured", "too_slow", "more_failures", "no_gain", "no_effect"),
        ),
        Column("tuned", INT, "Number of tuned jobs"),
        Column("untuned", INT, "Number of the others"),
        Column("tuned_mhz", FLOAT, "The tuned jobs' median clock"),
        Column("untuned_mhz", FLOAT, "The others' median clock"),
        *_ratios("90%", "time", "energy", "edp"),
        Column("power_ratio", FLOAT, "Likewise the GPUs' power"),
    ),
)
