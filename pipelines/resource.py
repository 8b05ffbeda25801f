"""The Dagster resource that sets up and ends every run, however the run was started."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import date
from pathlib import Path

import dagster as dg
import polars as pl
from pydantic import Field

from coldaisle.assets.run import Progress, Run
from coldaisle.core.tables import FINDINGS
from coldaisle.ingest.migration import migrate
from coldaisle.lake import integrity
from coldaisle.lake.query import write_views
from coldaisle.lake.site import SitePaths

from .history import forget_old_runs
from .hook import notify_failure, notify_news
from .last_run import record_run
from .sudden_death import reporting_sudden_death
from .unchanged import inputs_fingerprint, remember
from .workers import executor_for

# A signal may end a run between two stages, so that none has failed. Every stage leads to these.
_LAST_STAGES = {"exports", "report"}


class SiteResource(dg.ConfigurableResource[Run]):
    """The site that a run works on. Give a range of UTC days to work those days out again.

    The resource locks the site, migrates a lake of an earlier format, and starts the workers. After
    the run, it calls the site's hook.
    """

    from_day: str | None = Field(default=None, description="First day to redo, as YYYY-MM-DD")
    to_day: str | None = Field(default=None, description="Last day to redo, as YYYY-MM-DD")
    verify: bool = Field(default=False, description="Check every stored file against its checksum")
    # These are dependencies, not config, so that nobody can set them from Dagster's UI.
    root: dg.ResourceDependency[Path]
    progress: dg.ResourceDependency[Progress]
    # Whether every asset and check is run. Dagster's UI can also start only some of them.
    whole_job: dg.ResourceDependency[bool]
    # This is given the messages of any stages that failed, once the run has ended.
    on_failure: dg.ResourceDependency[Callable[[list[str]], None]]

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Run]:
        paths = SitePaths.open(self.root)
        try:
            with (
                # Only `coldaisle run` starts the whole job, and it is on guard already.
                nullcontext() if self.whole_job else reporting_sudden_death(paths),
                paths.lake.writing(on_wait=lambda: self.progress("waiting for another run", 0, 0)),
                executor_for(paths) as executor,
            ):
                record_run(paths, None)
                inputs = inputs_fingerprint(paths) if self.whole_job else None
                migrate(paths.lake, paths.settings)
                write_views(paths.lake)
                run = Run(paths, executor, self.progress, self._redo_days(), self.verify)
                yield run
                write_views(paths.lake)  # The run may have brought new sensors to describe.
                if run.failures:  # Damage may be why a stage failed.
                    integrity.check_all_next_time(paths.lake)
                elif "repair" in run.finished:
                    integrity.mark_checked(paths.lake)
                if context.instance and context.run:
                    forget_old_runs(context.instance, context.run, paths.settings.storage.keep_runs)
                errors = run.failures or _input_errors(paths)
                record_run(paths, errors, run.damaged)
                if inputs and not errors and run.finished >= _LAST_STAGES:
                    remember(paths, inputs)
        except Exception as error:
            record_run(paths, [str(error)])
            self.on_failure([str(error)])
            notify_failure(paths, [str(error)])
            raise
        self.on_failure(run.failures)
        if errors:
            notify_failure(paths, errors)
        notify_news(paths)

    def _redo_days(self) -> tuple[date, date] | None:
        if not (self.from_day or self.to_day):
            return None
        return (
            date.fromisoformat(self.from_day) if self.from_day else date.min,
            date.fromisoformat(self.to_day) if self.to_day else date.max,
        )


def _input_errors(paths: SitePaths) -> list[str]:
    """List the findings that are errors, such as an unreadable file or a source that is down."""
    errors = paths.lake.read(FINDINGS).filter(severity="error")
    return errors.select(pl.format("{}: {}", "subject", "message")).to_series().to_list()
