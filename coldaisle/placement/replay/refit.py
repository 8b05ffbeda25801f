"""Refit the models as they would have been before a given day, so that a replay cannot cheat.

The nightly job's own stages do the fitting. They are shown only what was known before that day.
"""

from collections.abc import Iterable
from datetime import date, timedelta

import polars as pl

from coldaisle.analysis.attention.stage import morning_list
from coldaisle.analysis.edp.comparisons import app_comparisons, with_better_node_types
from coldaisle.analysis.edp.horizon import OUTCOME_TABLES, recent_outcomes
from coldaisle.analysis.health.stages import health
from coldaisle.analysis.lookback import POWER_FACTOR_DAYS, ran_between
from coldaisle.analysis.stage import Frames, stage
from coldaisle.analysis.stages import daily_totals, load_models, node_limits, owner_profiles
from coldaisle.analysis.thermal.stages import heat, loops
from coldaisle.core.days import midnight
from coldaisle.core.settings import Settings
from coldaisle.core.tables import (
    APP_FORECASTS,
    CLOCK_ADVICE,
    COMPONENTS,
    EDP_ESTIMATES,
    FACILITY_HOURS,
    INVENTORY,
    JOB_ESTIMATES,
    JOB_TOTALS,
    JOBS,
    NODE_CHANGES,
    NODE_PEERS,
    NODE_STATES,
    NODES,
    NOTES,
    SENSOR_THRESHOLDS,
    SWEEPS,
    THERMAL_ZONES,
    Table,
)
from coldaisle.lake.access import Tables

from ..stages import placement_tables


@stage(writes=[APP_FORECASTS], reads=OUTCOME_TABLES, sections=["edp"])
def _node_type_ratios(tables: Tables, settings: Settings) -> Frames:
    """Stand in for the nightly forecasts, which are slow to make.

    A replayed job's run time on its usual node type is already known. The replay needs only the
    ratio by which a better node type changes that job's time and energy.
    """
    compared = app_comparisons(recent_outcomes(tables, settings.edp.lookback_days))
    usual = compared.filter(factor="node_type", verdict="lower").select(
        "user_name", "app", node_type="usual", time_s=1, energy_j=1, edp_js=1
    )
    return [with_better_node_types(APP_FORECASTS.conform(usual.unique()), compared)]


# The stages that are run again. What each one reads decides their order.
_REFITTED = (
    node_limits,
    health,
    heat,
    loops,
    morning_list,
    load_models,
    owner_profiles,
    placement_tables,
    _node_type_ratios,
)
_STAGE_WRITING = {table: refitted for refitted in _REFITTED for table in refitted.writes}
# The replay uses these tables as they are now. They describe the hardware and the room, or only
# price the jobs.
_UNDATED = (
    INVENTORY,
    NODES,
    NODE_PEERS,
    THERMAL_ZONES,
    COMPONENTS,
    SENSOR_THRESHOLDS,
    SWEEPS,
    EDP_ESTIMATES,
    FACILITY_HOURS,
)
# The replay does not model what these would change.
_NOT_REPLAYED = (JOB_ESTIMATES, CLOCK_ADVICE)

# The stored tables and the sections of the settings that a refit depends on.
_USED = (*_REFITTED, daily_totals)
REFIT_READS = tuple(dict.fromkeys(t for s in _USED for t in s.reads if t not in _STAGE_WRITING))
REFIT_SECTIONS = tuple(sorted({section for s in _USED for section in s.sections}))


class TablesBefore(Tables):
    """The tables as the nightly job could have made them just before `day` began.

    A fitted table is worked out in memory when it is first read. History goes back only as far
    as the models look, so that the cost does not grow with the age of the site. For a job that was
    still running, its use of the CPUs over the whole run stands in for its use so far.
    """

    def __init__(
        self,
        stored: Tables,
        settings: Settings,
        day: date,
        *,
        finished_only: bool = False,
        since: date | None = None,
    ) -> None:
        self._stored = stored
        self._settings = settings
        self._end = midnight(day)
        self._finished_only = finished_only
        # The tables of jobs have only the days on which a job started that ran since this day.
        self._since = since or day - timedelta(days=settings.edp.lookback_days)
        self._fitted: dict[Table, pl.DataFrame] = {}

    def days(self, table: Table) -> list[date]:
        end = self._end.date()
        if table.of_jobs:
            return self.days_with_jobs(date.min, date.max)
        first = end - timedelta(days=max(POWER_FACTOR_DAYS, self._settings.thermal.lookback_days))
        return [day for day in self._stored.days(table) if first <= day < end]

    def days_with_jobs(self, first: date, last: date) -> list[date]:
        yesterday = self._end.date() - timedelta(days=1)
        return self._stored.days_with_jobs(max(first, self._since), min(last, yesterday))

    def count(self, table: Table, days: Iterable[date] | None = None) -> int:
        return self._stored.count(table, self.days(table) if days is None else days)

    def scan(self, table: Table, days: Iterable[date] | None = None) -> pl.LazyFrame:
        if table is JOB_TOTALS:
            return self._totals()
        if table in _STAGE_WRITING:
            return self._refit(table).lazy()
        if table in (NOTES, NODE_CHANGES):
            return self._stored.scan(table).filter(pl.col("time") < self._end)
        if table is NODE_STATES:
            states = self._stored.scan(table).filter(pl.col("start_time") < self._end)
            return states.with_columns(pl.when(pl.col("end_time") < self._end).then("end_time"))
        if table in _NOT_REPLAYED:
            return table.empty().lazy()
        if table in _UNDATED:
            return self._stored.scan(table)
        if not table.daily:
            raise LookupError(
                f"The replay has no rule for what {table.name} held on an earlier day."
            )
        known = set(self.days(table))
        days = sorted(known if days is None else known & set(days))
        rows = self._stored.scan(table, days)
        if table is JOBS:
            start = self._end - timedelta(days=self._settings.edp.lookback_days)
            jobs = rows.filter(ran_between(start, self._end))
            return jobs.filter(pl.col("end_time") <= self._end) if self._finished_only else jobs
        if table.of_jobs:
            return rows.join(self.scan(JOBS, days), JOBS.key, "semi", maintain_order="left")
        return rows

    def _totals(self) -> pl.LazyFrame:
        """Return the stored totals of days whose jobs had all ended, and work out the others."""
        day = self._end.date()
        running = set(self._stored.days_with_jobs(day, day))
        ended = self._stored.scan(JOB_TOTALS, [d for d in self.days(JOBS) if d not in running])
        shown = TablesBefore(self._stored, self._settings, day, finished_only=True, since=day)
        [others] = daily_totals.compute(shown, self._settings)
        return pl.concat([ended.filter("started"), others.lazy()])

    def _refit(self, table: Table) -> pl.DataFrame:
        if table not in self._fitted:
            writer = _STAGE_WRITING[table]
            shown = self
            if writer is _node_type_ratios:  # It learns from how jobs ended.
                day = self._end.date()
                shown = TablesBefore(self._stored, self._settings, day, finished_only=True)
            frames = writer.compute(shown, self._settings)
            for written, rows in zip(writer.writes, frames, strict=True):
                self._fitted[written] = written.conform(rows).sort(written.key)
        return self._fitted[table]
