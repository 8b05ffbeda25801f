"""The check that lets `coldaisle run` end at once when nothing has changed since a good run.

Starting Dagster and recording a run take several seconds, even if every stage is up to date. So a
good run leaves a fingerprint of all that it read and wrote, made from the files' sizes and times.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from coldaisle.core.atomic import write_text
from coldaisle.core.errors import UsageError
from coldaisle.ingest.discovery import source_stats
from coldaisle.lake.code_version import code_version
from coldaisle.lake.fingerprint import fingerprint
from coldaisle.lake.parquet import stat_version
from coldaisle.lake.site import SitePaths
from coldaisle.reports.completeness import is_complete
from coldaisle.schedulers.export.slurm_conf import SlurmConf

_RECORD = "_unchanged"
# The files in the lake that change without any table changing.
_BOOKKEEPING = (_RECORD, "_lock", "_last_run.json")


def inputs_fingerprint(site: SitePaths) -> str | None:
    """Return a fingerprint of all that a run would read, or None if only a run can tell.

    It includes today's date, so the whole job runs at least once a day.
    """
    settings = site.settings
    if not all(source.path for source in settings.sources):
        return None
    try:
        files = [source_stats(source, site.root, site.own_paths) for source in settings.sources]
        conf = settings.steering.slurm_conf and SlurmConf.read(
            site.root / settings.steering.slurm_conf
        )
    except (OSError, UsageError):
        return None
    read = ([sorted(stats.items()) for stats in files], conf, stat_version(str(site.notes)))
    code = code_version(f"{__package__}.nightly")
    return fingerprint(ascii(read), settings, code, datetime.now(UTC).date())


def remember(site: SitePaths, inputs: str) -> None:
    """Record that a whole run has succeeded on these inputs. The lake's lock must be held."""
    with suppress(OSError):
        write_text(site.lake.root / _RECORD, _site_fingerprint(site, inputs), durable=False)


def is_unchanged(site: SitePaths) -> bool:
    """Return whether the site is as the last good run left it. The lake's lock must be held."""
    record = site.lake.root / _RECORD
    if not (record.exists() and (inputs := inputs_fingerprint(site))):
        return False
    is_same = record.read_bytes() == _site_fingerprint(site, inputs).encode()
    return is_same and is_complete(site.report.parent)


def _site_fingerprint(site: SitePaths, inputs: str) -> str:
    files = [*_files_under(site.lake.root), *_files_under(site.exports), str(site.report)]
    return fingerprint(inputs, ascii([(file, stat_version(file)) for file in sorted(files)]))


def _files_under(root: Path) -> Iterator[str]:
    for folder, _, names in os.walk(root):
        yield from (f"{folder}/{name}" for name in names if name not in _BOOKKEEPING)
