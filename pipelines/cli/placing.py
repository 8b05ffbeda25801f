"""`place`. Unless it is given readings, it imports nothing heavier than NumPy."""

import re
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from coldaisle import placing
from coldaisle.errors import UsageError
from coldaisle.hostlist import expand, fold

from .options import FormatOption, SiteOption
from .plain import Format, say, show_record

# A host list, then its free CPUs, or sinfo's allocated/idle/other/total.
_FREE_LINE = re.compile(r"(\S+?)(?:[\s,;]+(?:(\d{1,9})|\d+/(\d{1,9})/\d+/\d+))?")


def place(
    user: Annotated[str, typer.Option(metavar="NAME", help="Whose job it is.")] = "",
    app: Annotated[str, typer.Option(metavar="NAME", help="As in the column `app`.")] = "",
    cpus: Annotated[
        int | None, typer.Option(min=1, help="On all nodes. Default: the best thread count.")
    ] = None,
    nodes: Annotated[int | None, typer.Option(min=1, help="Default: as few as hold it.")] = None,
    gpus: Annotated[int, typer.Option(min=0, help="On all nodes.")] = 0,
    memory_gb: Annotated[float, typer.Option(min=0, help="On all nodes.")] = 0,
    partition: Annotated[str, typer.Option(metavar="NAME", help="Keep to its nodes.")] = "",
    free: Annotated[
        str | None, typer.Option(metavar="NODES", help="Such as 'n[01-04],n07'. Default: all.")
    ] = None,
    free_from: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Lines of nodes and their free CPUs; - is stdin."),
    ] = None,
    readings: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Current readings, in any sensor format.")
    ] = None,
    spread: Annotated[bool, typer.Option("--spread", help="Spread a hot job over racks.")] = False,
    site: SiteOption = Path(),
    style: FormatOption = Format.TABLE,
) -> None:
    """Choose the nodes and settings for one job, and give the reasons."""
    if free is not None and free_from:
        raise UsageError("Give either --free or --free-from.")
    now, doubts = None, list[str]()
    if readings:
        from coldaisle.snapshot import read_snapshot

        now, doubts = read_snapshot(readings, site)
    decision = placing.place(
        site,
        user=user,
        app=app,
        cpus=cpus,
        nodes=nodes,
        gpus=gpus,
        memory_gb=memory_gb,
        partition=partition,
        free=_free_cpus(free_from) if free_from else free,
        readings=now,
        spread=spread,
    )
    record = asdict(decision) | {"warnings": decision.warnings + doubts}
    for warning in record["warnings"]:
        say(f"warning: {warning}")
    if style is not Format.JSON:
        record["nodes"] = fold(decision.nodes)
    show_record(record | {"warnings": None} if style is Format.TABLE else record, style)


def _free_cpus(path: Path) -> dict[str, int]:
    try:
        data = sys.stdin.buffer.read() if path == Path("-") else path.read_bytes()
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"--free-from: {path} cannot be read as text: {error}") from None
    free: dict[str, int] = {}
    for number, line in enumerate(text.splitlines(), 1):
        line = line.partition("#")[0].replace('"', "").strip().rstrip(",;")
        if not line or line.startswith("NODELIST"):
            continue
        if not (match := _FREE_LINE.fullmatch(line)) or (names := expand(match[1])) is None:
            raise UsageError(
                f"{path} line {number}: {line[:60]!r} is no node with its free CPUs. Write lines"
                " such as 'n07 12', or use `sinfo -hN -o '%N %C'`."
            )
        if match[3] and len(names) > 1:
            raise UsageError(f"{path} line {number} sums up several nodes. Run sinfo with -N.")
        free |= dict.fromkeys(names, int(match[2] or match[3] or 10**9))
    return free
