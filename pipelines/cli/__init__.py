"""The `coldaisle` command. Heavy libraries are imported by the commands that need them."""

import atexit
import gc
import io
import sys

import typer

from coldaisle.errors import ColdaisleError, UsageError

from . import look, operate, setup, tune, write
from .output import say

app = typer.Typer(
    help="Hotspots, energy accounting and placement tables from an HPC cluster's own logs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    setup.demo,
    setup.init,
    operate.run,
    write.report,
    write.note,
    look.query,
    look.status,
    look.inspect,
    operate.serve,
    tune.advise,
    tune.sweep,
):
    app.command()(command)


def main() -> None:
    # Importing Dagster and scikit-learn makes millions of lasting objects. Left alone, the garbage
    # collector spends seconds on them, during the imports and again at exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Whatever locale cron has.
    try:
        app()
    except (ColdaisleError, OSError) as error:
        say(f"error: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
