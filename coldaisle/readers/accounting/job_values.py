"""Parsers for the values that accounting formats share: durations, sizes, states and times."""

from collections.abc import Iterator, Mapping
from itertools import product

import polars as pl

from coldaisle.core.tables import JOBS, UNFINISHED_STATES

from ..context import first_reject_reason
from ..text.columns import is_absent
from ..text.times import TimeParser
from .hostlists import BAD_HOST_LIST

TIMES = ("submit_time", "start_time", "end_time")
# Schedulers write the start of 1970 for an event that has not happened. This pattern matches that
# time as a number or as a date, which is in 1969 in some time zones.
_UNSET_TIME = r"^(-?[01](\.0+)?$|1970\D|1969\D|\d\d?\D\d\d?\D19(69|70)\b)"
# The other words for each job state, separated by spaces.
_STATE_SYNONYMS = {
    "COMPLETED": "CD DONE COMPLETE",
    "FAILED": "F EXIT",
    "CANCELLED": "CA CANCELED",
    "TIMEOUT": "TO",
    "OUT_OF_MEMORY": "OOM OUT_OF_ME",
    "NODE_FAIL": "NF",
    "RUNNING": "R RUN",
    "PENDING": "PD PEND QUEUED",
}
_STATES = {word: state for state, words in _STATE_SYNONYMS.items() for word in words.split()}
# What is removed from a job's name to get its stem: a folder, trailing numbers and an extension.
_AROUND_STEM = r"^\.{0,2}/(\S*/)?|([\s_.-]*\d+)*(\.(sh|bash|slurm|sbatch|pbs|lsf|job|sub|py))?$"


def parse_duration(text: pl.Expr) -> pl.Expr:
    """Parse `D-HH:MM:SS`, `HH:MM:SS` or `MM:SS.mmm` into seconds.

    Words such as UNLIMITED give null.
    """
    valid = text.str.contains(r"^(([0-9]+(-| days?,? ))?[0-9]+:)?[0-9]+:[0-9]+(\.[0-9]+)?$")
    parts = text.str.replace_many([" days, ", " days ", " day, ", " day ", "-"], [":"]).str.split(
        ":"
    )
    numbers = parts.cast(pl.List(pl.Float64), strict=False)
    units = enumerate((1, 60, 3600, 86_400), 1)
    return pl.when(valid).then(
        pl.sum_horizontal(numbers.list.get(-at, null_on_oob=True) * unit for at, unit in units)
    )


def parse_scaled(text: pl.Expr, base: int, default_power: int = 0) -> pl.Expr:
    """Parse a number with an optional suffix, such as `12.5G`.

    The suffixes K, M, G, T and P stand for the powers 1 to 5 of `base`. A number without a suffix
    is multiplied by `base ** default_power`.
    """
    powers = {"": default_power, "K": 1, "M": 2, "G": 3, "T": 4, "P": 5}
    factors = {letter: float(base**power) for letter, power in powers.items()}
    number = text.str.strip_chars_end("KMGTP").cast(pl.Float64, strict=False)
    return number * text.str.strip_chars_start("0123456789.").replace_strict(factors, default=None)


def positive_or_null(number: pl.Expr) -> pl.Expr:
    """Keep numbers above 0 and below 2^62, and turn the others into null.

    For a value that they did not measure, schedulers write 0, -1 or a number just below 2^64.
    """
    return pl.when(number.is_between(0, 2.0**62, closed="none")).then(number)


def parse_state(text: pl.Expr) -> pl.Expr:
    """Return the first word of a job's state in capitals, with synonyms changed to Slurm's word."""
    word = text.str.to_uppercase().str.replace("OUT OF MEMORY", "OOM").str.extract(r"^([A-Z_]+)")
    return word.replace(_STATES)


def parse_exit_code(text: pl.Expr) -> pl.Expr:
    """Parse `status` or `status:signal` into an exit code.

    A job with status 0 that a signal ended gets 128 plus the signal, as in a shell.
    """
    parts = text.str.extract_groups(r"^(\d+)(?:\.0+)?(?::(\d+))?$")
    status, signal = (parts.struct[i].cast(pl.Int64, strict=False) for i in range(2))
    return pl.when(status == 0, signal > 0).then(128 + signal).otherwise(status)


def with_times(
    jobs: pl.DataFrame, cells: Mapping[str, pl.Series], clock: TimeParser
) -> pl.DataFrame:
    """Parse `cells` and add the submit, start and end times to the jobs.

    The column `bad_time` is also added. It names the first time that is given but cannot be read.

    When the clocks go back, a local time in the repeated hour has two meanings. The start and end
    that agree best with `elapsed_s` are chosen.
    """
    blank = pl.repeat(None, len(jobs), dtype=pl.String, eager=True)
    columns = [cells.get(name, blank) for name in TIMES]
    submits, starts, ends = clock.utc_candidates(columns)
    times = pl.DataFrame(dict(zip(TIMES, (submits[0], starts[0], ends[0]), strict=True)))
    if not (starts[0].equals(starts[1]) and ends[0].equals(ends[1])):
        options = list(_scored_time_pairs(submits[0], starts, ends))
        lowest_cost = pl.min_horizontal(cost for cost, _, _ in options)
        times = times.with_columns(
            jobs.select(
                start_time=pl.coalesce(
                    pl.when(cost == lowest_cost).then(start) for cost, start, _ in options
                ),
                end_time=pl.coalesce(
                    pl.when(cost == lowest_cost).then(end) for cost, _, end in options
                ),
            )
        )

    def unreadable(name: str, column: pl.Series) -> pl.Expr:
        cell = pl.when(pl.col(name).is_null()).then(column.cast(pl.String)).str.strip_chars()
        return pl.when(~is_absent(cell), ~cell.str.contains(_UNSET_TIME)).then(pl.lit(name))

    return jobs.with_columns(times).with_columns(
        bad_time=pl.coalesce(map(unreadable, TIMES, columns))
    )


def with_reject_reason(
    jobs: pl.DataFrame, *extra_checks: tuple[pl.Expr, str | pl.Expr]
) -> pl.DataFrame:
    """Add the column `reason`, which says why a job is rejected and is null for a valid job.

    The jobs must come from `with_times`. Each extra check is a condition for rejection and its
    reason.
    """
    return jobs.with_columns(
        first_reject_reason(
            (pl.col("job_id").is_null(), "the job ID is missing"),
            (
                pl.col("bad_time").is_not_null(),
                pl.format(
                    "{} is unreadable, or does not exist in the source's time zone", "bad_time"
                ),
            ),
            (pl.col("end_time") < pl.col("start_time"), "the job ends before it starts"),
            (pl.col("nodes").is_null(), BAD_HOST_LIST),
            *extra_checks,
        )
    )


def to_jobs_table(jobs: pl.DataFrame) -> pl.DataFrame:
    """Give the rows the schema of `jobs`, and fill in the values that follow from other columns.

    A missing start, end or elapsed time is computed from the other two. A missing `app` is the stem
    of the job's name.
    """
    integer_columns = [
        name for name in ("cpus", "gpus", "mem_request_bytes", "mem_peak_bytes") if name in jobs
    ]
    jobs = JOBS.conform(
        jobs.with_columns(
            pl.col(integer_columns).cast(pl.Float64).round().cast(pl.Int64, strict=False)
        )
    )
    start, end, elapsed = pl.col("start_time"), pl.col("end_time"), pl.col("elapsed_s")
    unfinished = pl.col("state").is_in(UNFINISHED_STATES).fill_null(False)
    # For a job that has not yet started or ended, a scheduler may print an expected time. Drop it.
    jobs = jobs.with_columns(
        pl.when(pl.col("state").ne_missing("PENDING")).then(start),
        pl.when(~unfinished | (pl.col("state") == "COMPLETING")).then(end),
    )
    span = pl.duration(microseconds=(elapsed.clip(0, 1e9) * 1e6).cast(pl.Int64))
    ran = pl.col("state").is_not_null() & ~unfinished & (elapsed > 0)
    return jobs.with_columns(
        start.fill_null(pl.when(ran).then(end - span)),
        end.fill_null(pl.when(ran).then(start + span)),
        elapsed.fill_null((end - start).dt.total_seconds(fractional=True)),
        pl.col("app").fill_null(job_name_stem(pl.col("job_name"))),
    )


def job_name_stem(name: pl.Expr) -> pl.Expr:
    """Return a job's name without its folder, trailing numbers and script extension.

    If nothing would be left, the name is returned whole. schedulers/export/coldaisle.lua does the
    same, and the two must agree.
    """
    bare = name.str.replace_all(_AROUND_STEM, "")
    return pl.when(bare != "").then(bare).otherwise(name)


def extract_advice(comment: pl.Expr) -> pl.Expr:
    """Extract the advice that follows `coldaisle:` in a job's AdminComment."""
    return comment.str.extract(r"(?:^|\s)coldaisle:([a-z]+:[a-z_]+:[\w&-]+(?::[a-z]+\d+)?)")


def extract_gpu_ids(text: pl.Expr) -> pl.Expr:
    """Extract `gpu_ids` from text in which Slurm lists each node's GPUs, as in `gpu:2(IDX:0-1)`."""
    listed = text.str.extract_all(r"\(IDX:[0-9,-]+\)").list.join(";")
    return pl.when(listed != "").then(listed.str.replace_all(r"[(IDX:)]", ""))


def _scored_time_pairs(
    submit: pl.Series, starts: tuple[pl.Series, pl.Series], ends: tuple[pl.Series, pl.Series]
) -> Iterator[tuple[pl.Expr, pl.Series, pl.Series]]:
    """Yield a cost, a start and an end for each pairing of the jobs' possible starts and ends.

    The cost is the difference from `elapsed_s` in seconds, plus a large penalty for times that are
    out of order.
    """
    for start, end in product(starts, ends):
        span = pl.lit(end - start).dt.total_seconds()
        ends_before_start = (span < 0).fill_null(False)
        starts_before_submit = pl.lit(start < submit).fill_null(False)
        out_of_order = ends_before_start.cast(pl.Int64) + starts_before_submit
        mismatch_s = (span - pl.col("elapsed_s")).abs().fill_null(0)
        yield mismatch_s + 1e6 * out_of_order, start, end
