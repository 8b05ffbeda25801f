"""What every asset is given: the site, locked for the length of the run."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import dagster as dg

from coldaisle.lake.query import write_views
from coldaisle.lake.store import Lake
from coldaisle.settings import Settings
from coldaisle.site import Folder

# Called with what is being done, how much of it is done, and how much there is.
Progress = Callable[[str, int, int], None]

# Each worker holds a day of samples in memory, and Polars spreads its work over every core anyway.
_MAX_WORKERS = 4


@dataclass(frozen=True)
class Run:
    folder: Folder
    executor: Executor
    progress: Progress
    redo_days: tuple[date, date] | None

    @property
    def lake(self) -> Lake:
        return self.folder.lake

    @property
    def settings(self) -> Settings:
        return self.folder.settings

    def redo(self, day: date | None = None) -> bool:
        """Whether to work the day out again though it is fresh; without a day, whether any is."""
        if self.redo_days is None:
            return False
        return day is None or self.redo_days[0] <= day <= self.redo_days[1]


def site_resource(root: Path, progress: Progress) -> dg.ResourceDefinition:
    @dg.resource(
        description="The site folder. Give a range of UTC days, as YYYY-MM-DD, to redo them.",
        config_schema={
            "from_day": dg.Field(str, is_required=False),
            "to_day": dg.Field(str, is_required=False),
        },
    )
    def site(context: dg.InitResourceContext) -> Iterator[Run]:
        config = context.resource_config or {}
        first = date.fromisoformat(config.get("from_day", str(date.min)))
        last = date.fromisoformat(config.get("to_day", str(date.max)))
        folder = Folder.open(root)
        with (
            folder.lake.writing(on_wait=lambda: progress("waiting for another run", 0, 0)),
            ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_WORKERS)) as executor,
        ):
            write_views(folder.lake)
            yield Run(folder, executor, progress, (first, last) if config else None)

    return site
