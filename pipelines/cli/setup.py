"""Commands that make a site: `init` and `demo`."""

import glob
import os
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from coldaisle.errors import UsageError
from coldaisle.lake.atomic import write_text
from coldaisle.lake.discovery import source_files
from coldaisle.settings import FORMAT_VERSION, Settings, Source, known_zone
from coldaisle.site import SETTINGS_FILE, Folder

from ..settings_file import commented
from .operate import run
from .output import say

# Detection only informs the comments, so a sample of a large folder will do.
_FILES_SAMPLED = 200


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The site's folder, to be made.")],
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="PATH...", help="Files, folders or quoted globs.")
    ] = None,
    timezone: Annotated[
        str | None,
        typer.Option(metavar="ZONE", help="Of times that state none. Default: this machine's."),
    ] = None,
    sacct_fields: Annotated[
        str, typer.Option(metavar="A,B,...", help="The fields of sacct output with no header.")
    ] = "",
) -> None:
    """Detect the inputs' formats and write a commented coldaisle.toml."""
    fields = tuple(filter(None, (field.strip() for field in sacct_fields.split(","))))
    sources: list[Source] = []
    for path in paths or []:
        if not path.exists() and not glob.has_magic(str(path)):
            raise UsageError(f"{path} does not exist. Give files or folders of logs.")
        sources.append(
            Source(name=_name(path, sources), path=_stored(path, folder), sacct_fields=fields)
        )
    name = (
        sources[0].name
        if len(sources) == 1 and paths and paths[0].is_dir()
        else folder.resolve().name
    )
    _create(
        folder,
        Settings(
            format_version=FORMAT_VERSION,
            name=name,
            timezone=_zone(timezone),
            sources=tuple(sources),
        ),
    )
    say(f"Next: coldaisle run --site {shlex.quote(str(folder))}")


def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to put it.")] = Path(
        "demo"
    ),
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives another cluster.")] = 0,
    nodes: Annotated[int, typer.Option(min=10)] = 434,
    days: Annotated[int, typer.Option(min=1)] = 14,
) -> None:
    """Simulate a cluster's raw files, then init and run on them."""
    import shutil

    from coldaisle.synthetic import TIMEZONE, simulate

    marker = folder / ".demo"
    if folder.exists() and any(folder.iterdir()) and not marker.exists():
        raise UsageError(f"{folder} is not empty, and is not a demo. Name a new folder.")
    for made in ("raw", "truth", "lake"):
        shutil.rmtree(folder / made, ignore_errors=True)
    (folder / SETTINGS_FILE).unlink(missing_ok=True)
    write_text(marker, "")
    say(f"Simulating {nodes} nodes for {days} days. Nothing in this demo was measured.")
    simulate(folder, seed=seed, nodes=nodes, days=days)
    sources = (Source(name="simulation", path="raw"),)
    _create(
        folder,
        Settings(
            format_version=FORMAT_VERSION,
            name="Demo cluster",
            timezone=TIMEZONE,
            simulated=True,
            sources=sources,
        ),
    )
    run(folder)
    print(f"Planted   {folder / 'truth' / 'nodes.csv'} lists the faults that were simulated")


def _create(root: Path, settings: Settings) -> None:
    from coldaisle.readers import detect
    from coldaisle.readers.reading import Reading

    path = root / SETTINGS_FILE
    if path.exists():
        raise UsageError(f"{path} exists. Edit it to add a source, or name a new folder.")
    root.mkdir(mode=0o750, parents=True, exist_ok=True)
    site = Folder(root.resolve(), settings)
    notes = []
    for source in settings.sources:
        files = source_files(source, site.root, site.own_paths)
        sample = files[:: len(files) // _FILES_SAMPLED + 1]
        formats = Counter(
            detect(file, Reading(settings.parsing(source))) or "not recognised" for file in sample
        )
        found = ", ".join(f"{name} ({count})" for name, count in sorted(formats.items()))
        notes.append(
            (found or "no files yet")
            + (f" in a sample of its {len(files):,} files" if sample != files else "")
        )
        print(f"{source.path}: {notes[-1]}")
    write_text(path, commented(settings, notes))
    print(f"Wrote {path}. Times that state no zone are read as {settings.timezone}.")


def _zone(name: str | None) -> str:
    if name is None:
        import tzlocal

        try:
            return known_zone(tzlocal.get_localzone_name() or "UTC")
        except (LookupError, ValueError):
            raise UsageError("This machine's time zone is unknown. Give --timezone.") from None
    try:
        return known_zone(name)
    except ValueError as error:
        raise UsageError(f"--timezone: {error}.") from None


def _name(path: Path, others: Sequence[Source]) -> str:
    stem = path.resolve().name.partition(".")[0].strip("*?") or "source"
    taken = {source.name for source in others}
    return next(
        n for n in (stem, *(f"{stem}-{i}" for i in range(2, len(others) + 2))) if n not in taken
    )


def _stored(path: Path, site: Path) -> str:
    """Relative if it is inside the site, so that the two can be moved together."""
    path, site = Path(os.path.abspath(path)), Path(os.path.abspath(site))  # noqa: PTH100
    return str(path.relative_to(site) if path.is_relative_to(site) else path)
