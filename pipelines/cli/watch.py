"""The command `watch`, which follows the sources between the nightly runs."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Annotated

import typer

from coldaisle.core.atomic import file_lock, is_locked
from coldaisle.core.errors import ColdaisleError
from coldaisle.lake.site import SitePaths
from coldaisle.reports.now import alerts_in_force
from coldaisle.watch.steering import require_steering

from ..watcher import Watcher, load_state, log
from .options import FormatOption, SiteOption, exit_on_signals
from .output import Format, print_message, show

# The log is kept in two files of at most this size.
_LOG_BYTES = 5 * 2**20


def watch(
    site: SiteOption = Path(),
    once: Annotated[
        bool, typer.Option("--once", help="Make one pass and exit, as from cron.")
    ] = False,
    steer: Annotated[
        bool,
        typer.Option(
            "--steer", help="Move nodes off Slurm's rungs for heavy jobs while they are hot."
        ),
    ] = False,
    style: FormatOption = Format.TABLE,
) -> None:
    """Follow the sources between the nightly runs, and print the alerts in force.

    Each alert goes to the hook when it starts and when it ends. The page reports/now.html shows
    them on a map of the room. The command changes none of the site's tables.

    When a watch with --steer is stopped, it restores the nightly order. With --once, the changes
    stay until a watch without --steer, or `coldaisle apply --yes`.
    """
    paths = SitePaths.open(site)
    if steer:
        require_steering(paths)
    if once and is_locked(paths.watch / "lock"):
        print_message("Another watch is running. These are its alerts.")
        show(alerts_in_force(load_state(paths)), style)
        return

    def refuse() -> None:
        raise ColdaisleError(f"Another `coldaisle watch` is already running on {paths.root}.")

    with file_lock(paths.watch / "lock", refuse), _logging_to(paths.watch / "log"):
        watcher = Watcher(paths, steer)
        if once:
            watcher.one_pass(time.time())
            show(alerts_in_force(watcher.state), style)
            return
        exit_on_signals()
        try:
            with suppress(KeyboardInterrupt):
                _loop(watcher, style)
        finally:
            watcher.stop_steering()


def _loop(watcher: Watcher, style: Format) -> None:
    """Make a pass at every interval, and print the alerts whenever they change.

    After the first pass, an error such as a mistake in the settings only skips a pass.
    """
    shown: set[str] | None = None
    while True:
        began = time.monotonic()
        try:
            watcher.site = SitePaths.open(watcher.site.root)
            watcher.one_pass(time.time())
        except (ColdaisleError, OSError) as error:
            if shown is None:
                raise
            log.warning("This pass failed: %s", error)
            watcher.state = load_state(watcher.site)
        if shown != (shown := set(watcher.state.record.alerts)):
            show(alerts_in_force(watcher.state), style)
            sys.stdout.flush()
        time.sleep(max(watcher.site.settings.watch.interval_s - (time.monotonic() - began), 0))


class _Messages(logging.Handler):
    """Prints each record of the log on standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        print_message(("warning: " if record.levelno > logging.INFO else "") + record.getMessage())


@contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    """Send what `watch` logs to standard error, and with its time to a file."""
    file = RotatingFileHandler(path, maxBytes=_LOG_BYTES, backupCount=1, encoding="utf-8")
    file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    log.setLevel(logging.INFO)
    log.handlers = [file, _Messages()]
    try:
        yield
    finally:
        log.handlers = []
        file.close()
