"""Dagster's event log in one SQLite file, over connections that stay open."""

from contextlib import AbstractContextManager
from functools import cached_property

import sqlalchemy
from dagster._core.storage.event_log import ConsolidatedSqliteEventLogStorage

_BUSY_S = 30


class EventLog(ConsolidatedSqliteEventLogStorage):
    """Dagster's own connects and compiles its SQL anew for each event, and syncs on each close."""

    def index_connection(self) -> AbstractContextManager[sqlalchemy.Connection]:
        return self._engine.begin()

    def run_connection(self, run_id: str | None) -> AbstractContextManager[sqlalchemy.Connection]:
        return self._engine.begin()

    def dispose(self) -> None:
        self._engine.dispose()
        super().dispose()  # type: ignore[no-untyped-call]

    @cached_property
    def _engine(self) -> sqlalchemy.Engine:
        url = sqlalchemy.URL.create("sqlite", database=self.get_db_path())  # type: ignore[no-untyped-call]
        engine = sqlalchemy.create_engine(url, connect_args={"timeout": _BUSY_S}, max_overflow=-1)
        # With a write-ahead log, a power cut then costs the last events and damages nothing.
        sqlalchemy.event.listen(
            engine, "connect", lambda opened, _: opened.execute("PRAGMA synchronous = NORMAL")
        )
        return engine
