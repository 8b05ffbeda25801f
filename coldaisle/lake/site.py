"""A site: the folder that holds one cluster's settings, lake, exports and reports."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from coldaisle.core.errors import UsageError
from coldaisle.core.settings import Settings, load_settings
from coldaisle.core.tables import TABLES
from coldaisle.core.tables.traces import TRACES

from .store import Lake

SETTINGS_FILE = "coldaisle.toml"
NOTES_FILE = "notes.toml"
TRACES_FOLDER = TRACES.name


class Site:
    """Read access to a site's tables. Get one from `open_site`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._lake = SitePaths.open(path).lake

    def table(self, name: str) -> pl.DataFrame:
        """Return all rows of a table or a named query."""
        from .query import named_queries

        if name not in (*TABLES, *named_queries(), TRACES.name):
            known = ", ".join([*TABLES, *named_queries()])
            raise UsageError(f"There is no table {name!r}. Choose from {known}.")
        return self.sql(f"FROM {name}")

    def sql(self, text: str) -> pl.DataFrame:
        """Run a read-only DuckDB query, which may use every table and named query."""
        from .query import run_query

        return run_query(self._lake, text)

    def _repr_html_(self) -> str:
        """List the tables and named queries, for a notebook."""
        from .query import catalogue

        with pl.Config(tbl_rows=-1, fmt_str_lengths=1000, tbl_hide_dataframe_shape=True):
            return catalogue()._repr_html_()


def open_site(path: str | os.PathLike[str] = ".") -> Site:
    """Open the site in the folder `path`. Raise `ColdaisleError` if it is not a valid site."""
    return Site(path)


@dataclass(frozen=True)
class SitePaths:
    """A site's settings, and the paths of its files and folders."""

    root: Path
    settings: Settings

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "SitePaths":
        """Load the settings of the site at `path`, and check its lake's format version."""
        root = Path(path).resolve()
        paths = cls(root, load_settings(root / SETTINGS_FILE))
        paths.lake.format_version()
        return paths

    @cached_property
    def lake(self) -> Lake:
        """Return the site's lake."""
        return Lake(self.root / "lake")

    @property
    def notes(self) -> Path:
        """Return the file of the operators' notes."""
        return self.root / NOTES_FILE

    @property
    def exports(self) -> Path:
        """Return the symlink to the current exports."""
        return self.root / "exports"

    @property
    def report(self) -> Path:
        """Return the first page of the nightly report."""
        return self.root / "reports" / "index.html"

    @property
    def applied(self) -> Path:
        """Return the folder that keeps what each `apply` replaced."""
        return self.root / ".applied"

    @property
    def deployments(self) -> Path:
        """Return the folder that keeps Terraform's state for `deploy`."""
        return self.root / ".deployments"

    @property
    def dagster_home(self) -> Path:
        """Return the folder that keeps Dagster's configuration and run history."""
        return self.root / ".dagster"

    @property
    def dask(self) -> Path:
        """Return the folder that keeps the logs of Dask's batch workers."""
        return self.root / ".dask"

    @property
    def announced(self) -> Path:
        """Return the folder that records which tickets were already sent to the hook."""
        return self.root / ".announced"

    @property
    def watch(self) -> Path:
        """Return the folder that keeps what `watch` knows from one pass to the next."""
        return self.root / ".watch"

    @property
    def own_paths(self) -> frozenset[Path]:
        """Return coldaisle's own paths, which a source that contains the site must not read."""
        return frozenset(
            {
                self.root / SETTINGS_FILE,
                self.notes,
                self.root / TRACES_FOLDER,
                self.lake.root,
                self.exports,
                self.report.parent,
            }
        )
