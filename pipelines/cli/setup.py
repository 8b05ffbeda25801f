"""Commands that create a site: `init` and `demo`."""

import glob
import os
import re
import shlex
import shutil
import stat
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Annotated

import polars as pl
import typer

from coldaisle.core.atomic import write_text
from coldaisle.core.errors import ReadError, SourceError, UsageError
from coldaisle.core.settings import (
    FORMAT_VERSION,
    Cost,
    Limits,
    Settings,
    Source,
    validate_server_address,
)
from coldaisle.ingest.discovery import source_files
from coldaisle.ingest.notes import Note, add_note
from coldaisle.lake.site import NOTES_FILE, SETTINGS_FILE, SitePaths

from ..settings_file import commented
from .options import FieldsOption, ZoneOption, resolve_time_zone, split_fields
from .output import print_message
from .run import run

# `init` detects the format of at most this many files in each source. The result is only printed
# and written in a comment, so a sample of a large folder is enough.
_MAX_FILES_SAMPLED = 200
# One in this many of the demo's nodes has eight GPUs.
_DEMO_NODES_PER_GPU_NODE = 18
# The demo's faults that cost work. A small demo gets only the first few.
_DEMO_HEALTH_FAULTS = (
    "cold_plate",
    "off_bus",
    "slow_chassis",
    "drained",
    "app_xid",
    "swapped",
    "ecc_error",
    "high_idle_power",
    "down",
    "drained",
    "app_xid",
)


def init(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="The site's folder. It is created if needed.")
    ],
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="PATH...",
            help="The input files, folders or glob patterns. Put each pattern in quotes.",
        ),
    ] = None,
    timezone: ZoneOption = None,
    sacct_fields: FieldsOption = "",
    prometheus: Annotated[
        str, typer.Option(metavar="URL", help="Fetch sensor readings from this Prometheus server.")
    ] = "",
    tenant: Annotated[
        str, typer.Option(metavar="ID", help="The tenant to ask that server for, as Mimir needs.")
    ] = "",
    slurm: Annotated[
        bool,
        typer.Option(
            "--slurm", help="Fetch jobs from Slurm's sacct, and nodes and their states too."
        ),
    ] = False,
    since: Annotated[
        str,
        typer.Option(
            metavar="AGE|DAY",
            help="How far back --prometheus and --slurm start: an age such as 12h, 14d or 2w, or a"
            " day such as 2025-03-01.",
        ),
    ] = "14d",
    cluster: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="The cluster whose jobs to read, if the accounting holds several. Default: the"
            " one that is named like DIR.",
        ),
    ] = "",
) -> None:
    """Create a site: a folder for one cluster's settings and results.

    The command detects the formats of the inputs and writes DIR/coldaisle.toml, with comments
    that explain the settings. To process the data, run `coldaisle run` next.
    """
    first_day = _parse_since(since)
    sources: list[Source] = []
    for path in paths or []:
        if not path.exists() and not glob.has_magic(str(path)):
            raise UsageError(f"{path} does not exist. Give files or folders of logs.")
        stem = path.resolve().name.partition(".")[0].strip("*?") or "source"
        source = Source(
            name=_unique_source_name(stem, sources),
            path=_path_for_settings(path, folder),
            sacct_fields=split_fields(sacct_fields),
        )
        chosen = cluster or _cluster_named_like(folder.resolve(), source)
        sources.append(source.model_copy(update={"cluster": chosen}))
    if prometheus:
        name = _unique_source_name("prometheus", sources)
        sources.append(_prometheus_source(name, prometheus, tenant, first_day))
    if slurm:
        name = _unique_source_name("slurm", sources)
        sources.append(Source(name=name, slurm=True, since=first_day, cluster=cluster))
    _create_site(
        folder,
        Settings(
            format_version=FORMAT_VERSION,
            name=folder.resolve().name,
            timezone=resolve_time_zone(timezone),
            sources=tuple(sources),
        ),
    )
    print_message(f"Next: coldaisle run --site {shlex.quote(str(folder))}")


def demo(
    folder: Annotated[
        Path,
        typer.Argument(
            metavar="[DIR]", help="The folder for the demo site. An earlier demo there is replaced."
        ),
    ] = Path("demo"),
    seed: Annotated[
        int, typer.Option(min=0, help="The random seed. Each seed gives a different cluster.")
    ] = 0,
    nodes: Annotated[int, typer.Option(min=10, help="The number of nodes to simulate.")] = 434,
    days: Annotated[int, typer.Option(min=1, help="The number of days to simulate.")] = 14,
) -> None:
    """Try coldaisle on a simulated cluster.

    The command writes simulated logs to DIR/raw and the list of simulated faults to DIR/truth.
    It then creates a site in DIR and runs the nightly job on it.
    """
    from coldaisle.synthetic import TIMEZONE, WaterFault, simulate

    marker = folder / ".demo"
    if folder.exists() and any(folder.iterdir()) and not marker.exists():
        raise UsageError(f"{folder} is not empty, and is not a demo. Name a new folder.")
    for name in ("raw", "truth", "lake", "reports"):
        shutil.rmtree(folder / name, ignore_errors=True)
    for name in (SETTINGS_FILE, NOTES_FILE):
        (folder / name).unlink(missing_ok=True)
    folder.mkdir(mode=0o750, parents=True, exist_ok=True)
    write_text(marker, "")
    print_message(f"Simulating {nodes} nodes for {days} days. Nothing in this demo was measured.")
    gpu_nodes = max(2, nodes // _DEMO_NODES_PER_GPU_NODE)
    simulate(
        folder,
        seed=seed,
        nodes=nodes - gpu_nodes,
        days=days,
        shared_faults=["rack_top"],
        throttle_c=85,
        waste_share=0.04,
        meters=True,
        gpu_nodes=gpu_nodes,
        health_faults=_DEMO_HEALTH_FAULTS[: max(2, gpu_nodes // 2)],
        throttle_counters=True,
        water_faults=[WaterFault("clog", 0.55 * days, 0.45, loop=(gpu_nodes - 1) // 8, days=3)],
        pdus=True,
    )
    sources = (Source(name="simulation", path="raw"),)
    _create_site(
        folder,
        Settings(
            format_version=FORMAT_VERSION,
            name="Demo cluster",
            timezone=TIMEZONE,
            simulated=True,
            sources=sources,
            limits=Limits.model_validate(
                {"cpu_c": 80, "supply_setpoint_c": 18, "return_setpoint_c": 28}
            ),
            cost=Cost(
                price_per_kwh=0.2,
                price_per_core_hour=0.02,
                price_per_gpu_hour=2.5,
                currency="EUR",
                co2_g_per_kwh=300,
            ),
        ),
    )
    repaired = pl.read_csv(folder / "truth" / "nodes.csv").drop_nulls("repaired")
    # Only every second repair gets a note, so the demo shows repairs with and without one.
    for node, day in repaired.select("node", "repaired").gather_every(2).rows():
        add_note(folder / NOTES_FILE, Note(kind="repair", nodes=node, at=day, text="Simulated"))
    run(folder)
    print(f"Planted   {folder / 'truth'} lists the faults in nodes.csv and health_faults.csv")


def _create_site(root: Path, settings: Settings) -> None:
    """Create the site's folder and settings file, and print what each source contains."""
    path = root / SETTINGS_FILE
    if path.exists():
        raise UsageError(f"{path} already exists. Edit it to add a source, or name a new folder.")
    root.mkdir(mode=0o750, parents=True, exist_ok=True)
    _close_to_others(root)
    notes = [
        _describe_source(source, SitePaths(root.resolve(), settings)) for source in settings.sources
    ]
    for source, note in zip(settings.sources, notes, strict=True):
        print(f"{source.path or source.prometheus or source.name}: {note}")
    write_text(path, commented(settings, notes))
    print(f"Wrote {path}. Timestamps without a time zone are read as {settings.timezone}.")


def _close_to_others(root: Path) -> None:
    """Remove all access to the site's folder for users outside its group.

    The lake shows who ran which jobs, and login nodes are shared. If the folder is a shared one
    with the sticky bit, or this user may not change its mode, only print a warning.
    """
    info = root.stat()
    if not info.st_mode & stat.S_IRWXO:
        return
    if info.st_mode & stat.S_ISVTX or os.geteuid() not in (0, info.st_uid):
        print_message(
            f"warning: every user can open {root} and see who ran which jobs. To prevent that,"
            " create the site in a new folder."
        )
    else:
        root.chmod(info.st_mode & ~stat.S_IRWXO)
        print_message(f"{root} is now closed to users outside its group.")


def _describe_source(source: Source, site: SitePaths) -> str:
    """Describe a source's metrics, its Slurm programs, or the formats of its files."""
    from coldaisle.readers import detect_format
    from coldaisle.readers.context import ParseContext

    if source.prometheus:
        return ", ".join(source.metrics) or "no metrics yet; each run will look for them"
    if source.slurm:
        return ", ".join(
            name if shutil.which(name) else f"no {name} on PATH"
            for name in ("sacct", "scontrol", "sacctmgr")
        )
    files = source_files(source, site.root, site.own_paths)
    sample = _sample(files)
    formats = Counter(
        detect_format(file, ParseContext(site.settings.parsing(source))) or "not recognised"
        for file in sample
    )
    found = (
        ", ".join(f"{name} ({count})" for name, count in sorted(formats.items())) or "no files yet"
    )
    return found if sample == files else f"{found} in a sample of its {len(files):,} files"


def _cluster_named_like(site: Path, source: Source) -> str:
    """Return the site's name if it is one of several clusters in the source's first sacct file."""
    from coldaisle.readers import detect_format, read_file
    from coldaisle.readers.context import ParseContext

    for file in _sample(source_files(source, site)):
        context = ParseContext(source.model_copy(update={"timezone": "UTC"}))
        if detect_format(file, context) in ("sacct", "sacct JSON", "sacctmgr events"):
            with suppress(ReadError):
                for _ in read_file(file, context):
                    if len(context.clusters) > 1 and site.name.lower() in context.clusters:
                        print_message(f"{file} holds several clusters. Reading only {site.name}.")
                        return site.name
            break
    return ""


def _sample(files: list[Path]) -> list[Path]:
    """Return at most `_MAX_FILES_SAMPLED` files, spread evenly over the list."""
    return files[:: len(files) // _MAX_FILES_SAMPLED + 1]


def _prometheus_source(name: str, url: str, tenant: str, since: date) -> Source:
    """Return a source with the server's sensor metrics. If the server fails, warn and list none."""
    from coldaisle.ingest.live.prometheus import Prometheus

    try:
        source = Source(
            name=name, prometheus=validate_server_address(url), tenant=tenant, since=since
        )
    except ValueError as error:
        raise UsageError(f"--prometheus: {error}.") from None
    try:
        return source.model_copy(update={"metrics": Prometheus(source).discover()})
    except SourceError as error:
        print_message(f"warning: {url}: {error}")
        return source


def _parse_since(since: str) -> date:
    """Return the first day that --since selects.

    An age such as 14d is stored as a fixed day, so that the data fetched does not depend on when
    the runs happen.
    """
    hours_per_unit = {"h": 1, "d": 24, "w": 168}
    with suppress(ValueError):
        if age := re.fullmatch(r"(\d{1,4})([hdw])", since):
            hours = int(age[1]) * hours_per_unit[age[2]]
            day = (datetime.now(UTC) - timedelta(hours=hours)).date()
        else:
            day = date.fromisoformat(since)
        if day.year >= 2000:
            return day
    raise UsageError(
        f"--since {since}: give an age such as 14d, 12h or 2w, or a day from 2000-01-01 on."
    )


def _unique_source_name(stem: str, others: Sequence[Source]) -> str:
    """Return `stem`, with a number added if another source already has that name."""
    taken = {source.name for source in others}
    names = (stem, *(f"{stem}-{number}" for number in range(2, len(others) + 2)))
    return next(name for name in names if name not in taken)


def _path_for_settings(path: Path, site: Path) -> str:
    """Return a source's path as it is written in the settings.

    A path inside the site is relative, so that the site can be moved with its inputs. Any other
    path is absolute.
    """
    path, site = Path(os.path.abspath(path)), Path(os.path.abspath(site))  # noqa: PTH100
    return str(path.relative_to(site) if path.is_relative_to(site) else path)
