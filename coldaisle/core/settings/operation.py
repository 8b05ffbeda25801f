"""The settings for unattended operation: when and where the job runs, and what it keeps."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from .loading import Section

BATCH_SYSTEMS = ("slurm", "lsf", "pbs")


def _time_of_day(text: str) -> str:
    if not re.fullmatch(r"([01][0-9]|2[0-3]):[0-5][0-9]", text):
        raise ValueError('give a time of day, such as "02:00"')
    return text


def _dask_target(text: str) -> str:
    if text not in ("", *BATCH_SYSTEMS) and not re.fullmatch(r"(tcp|tls)://[\w.:\[\]-]+:\d+", text):
        raise ValueError('give "slurm", "lsf", "pbs", or an address such as "tcp://host:8786"')
    return text


def _shell_safe_name(text: str) -> str:
    """Check that `text` is safe in a job script, where dask-jobqueue writes it without quotes."""
    if not re.fullmatch(r"([A-Za-z0-9_@][\w@.,+:/-]*)?", text):
        raise ValueError("give a name, without spaces or quotes")
    return text


_ShellSafeName = Annotated[str, AfterValidator(_shell_safe_name)]


class Schedule(Section):
    """The [schedule] section: when the nightly job runs, and how problems are reported."""

    at: Annotated[str, AfterValidator(_time_of_day)] = Field(
        default="02:00",
        description=(
            "Time at which `coldaisle serve` starts the nightly job, in the site's time zone"
        ),
    )
    stale_hours: float = Field(
        default=48.0,
        gt=0,
        description=(
            "`coldaisle status` fails if the newest reading, job or report is older than this"
            " many hours"
        ),
    )
    hook: str = Field(
        default="",
        description=(
            "Shell command to run after a failed run, a new ticket or an alert; it gets the message"
            " on standard input"
        ),
    )
    hook_format: Literal["text", "json"] = Field(
        default="text",
        description='With "json", the hook gets one object for each ticket that opens, changes or'
        " closes",
    )


class Watch(Section):
    """The [watch] section: how `coldaisle watch` follows the sources between the nightly runs."""

    interval_s: float = Field(
        default=60.0, ge=1, le=600, description="Seconds from one pass over the sources to the next"
    )
    worse_c: float = Field(
        default=13.0,
        gt=0,
        description="A busy node has worsened if it is this many °C hotter than its model expects",
    )
    silent_min: float = Field(
        default=20.0,
        gt=0,
        description="A node or a source is silent after this many minutes, or four steps if longer",
    )


class Storage(Section):
    """The [storage] section: how much raw data and run history is kept."""

    keep_raw_days: int = Field(
        default=0,
        ge=0,
        le=36_500,
        description=(
            "Days of raw readings to keep, or 0 for all. Older days keep only their means in"
            " `node_steps`"
        ),
    )
    keep_runs: int = Field(
        default=30, ge=1, description="Number of runs to keep in Dagster's history"
    )


class Workers(Section):
    """The [workers] section: running the work on other machines through Dask."""

    dask: Annotated[str, AfterValidator(_dask_target)] = Field(
        default="",
        description=(
            'Spread the work over many machines: "slurm", "lsf", "pbs",'
            " or the address of a Dask scheduler"
        ),
    )
    jobs: int = Field(
        default=4, ge=1, le=1000, description="Number of batch jobs to start; each runs one worker"
    )
    cores: int = Field(default=4, ge=1, le=1024, description="Cores to request for each batch job")
    memory_gb: float = Field(default=16.0, ge=1, description="Memory to request for each batch job")
    walltime_min: int = Field(
        default=120, ge=1, description="Time limit of each batch job, in minutes"
    )
    queue: _ShellSafeName = Field(
        default="", description="Partition or queue to submit the batch jobs to"
    )
    account: _ShellSafeName = Field(
        default="", description="Account or project to charge the batch jobs to"
    )
    interface: _ShellSafeName = Field(
        default="",
        description='Network interface on which the workers reach this machine, such as "ib0"',
    )
    wait_s: float = Field(
        default=3600.0,
        gt=0,
        le=604_800,
        description="The run fails if it has no worker for this many seconds",
    )
