"""The summary that `coldaisle run` prints when it ends."""

from collections.abc import Iterator

import polars as pl

from coldaisle.analysis.attention.wording import count, first_names
from coldaisle.core.tables import (
    ATTENTION,
    ENERGY_LEDGER,
    HOTSPOTS,
    INVENTORY,
    JOBS,
    NODE_PLACEMENT,
    NODE_STATUS,
    NODES,
    PLACEMENT,
    REJECTS,
    SWEEPS,
    TELEMETRY,
    THERMAL_BANDS,
    USER_PROFILES,
    WHATIF,
)
from coldaisle.lake.site import SitePaths
from coldaisle.lake.store import Lake

# The summary names this many tickets. The report has all of them.
_TICKETS_SHOWN = 3
# The width of the column of labels, which fits the longest label and a space.
_LABEL_WIDTH = 10
# The most lines of errors and warnings. `coldaisle status` lists all of them.
_FINDING_LINES = 10
# Errors of one kind may have different causes, so this many get a line each. Warnings share one.
_ERRORS_OF_A_KIND = 5


def finding_lines(findings: pl.DataFrame) -> Iterator[str]:
    """Yield a line for each kind of warning, with the other subjects that have it too."""
    place = pl.int_range(pl.len()).over("severity", "kind").clip(0, _ERRORS_OF_A_KIND - 1)
    lines = findings.group_by(
        "severity", "kind", line=place * (pl.col("severity") == "error"), maintain_order=True
    ).agg("subject", pl.first("message"))
    for severity, _, _, (subject, *others), message in lines.head(_FINDING_LINES).iter_rows():
        more = f" ({len(others):,} more like it: {first_names(others, 3)})" if others else ""
        yield f"{severity}: {subject}: {message}{more}"
    if len(findings) > min(len(lines), _FINDING_LINES):
        yield f"`coldaisle status` lists all {len(findings):,} errors and warnings."


def summarise_run(site: SitePaths, files_read: int) -> str:
    """Return a few lines on the tickets, what the run read, and where the results are."""
    lake = site.lake
    days = lake.days(TELEMETRY)
    span = f" ({days[0]} to {days[-1]})" if days else ""
    lines = {
        "Tickets": _describe_tickets(lake),
        "Read": (
            f"new or changed inputs: {files_read:,}; rejected records in total:"
            f" {lake.count(REJECTS):,}"
        ),
        "Stored": (
            f"{lake.count(TELEMETRY):,} telemetry rows{span}, {lake.count(NODES):,} nodes, "
            f"{lake.count(JOBS):,} jobs, {lake.count(SWEEPS):,} sweep runs"
        ),
        "Hotspots": _describe_hotspots(lake),
        "Energy": _describe_energy(lake),
        "Steering": _describe_steering(lake),
        "Exported": (
            f"{lake.count(PLACEMENT):,} placement rows,"
            f" {lake.read(NODE_PLACEMENT)['node'].n_unique():,} ranked nodes,"
            f" {lake.count(USER_PROFILES):,} user labels in {site.exports}"
        ),
        "Report": str(site.report),
    }
    if site.settings.simulated:
        lines = {"Note": "this site's data is simulated"} | lines
    return "\n".join(label.ljust(_LABEL_WIDTH) + text for label, text in lines.items())


def _describe_tickets(lake: Lake) -> str:
    """Give the number of tickets and of nodes not judged, then a line for each first ticket."""
    tickets, statuses = lake.read(ATTENTION).sort("rank"), lake.read(NODE_STATUS)["status"]
    if tickets.is_empty() and statuses.is_in(["retired", "unjudged"]).all():
        return "none, because no node could be judged"
    lines = [f"{len(tickets):,}" if len(tickets) else "none"]
    if unjudged := int((statuses == "unjudged").sum()):
        lines[0] += f" ({count(unjudged, 'node')} could not be judged)"
    for rank, title, nodes in tickets.head(_TICKETS_SHOWN)["rank", "title", "nodes"].rows():
        more = f" and {len(nodes) - 1:,} more" if nodes[1:] else ""
        lines.append(f"{rank}. {title} ({nodes[0]}{more})" if nodes else f"{rank}. {title}")
    if len(tickets) > _TICKETS_SHOWN:
        lines.append(f"... and {len(tickets) - _TICKETS_SHOWN:,} more in the report")
    return ("\n" + " " * _LABEL_WIDTH).join(lines)


def _describe_hotspots(lake: Lake) -> str:
    """Give the number of hotspots, and name the three with the largest excess."""
    hottest = lake.read(HOTSPOTS).sort("excess_c", descending=True).select("node", "excess_c")
    if hottest.is_empty():
        return "none" if lake.count(THERMAL_BANDS) else "no node could be compared with its peers"
    worst = ", ".join(f"{node} +{excess:.0f} °C" for node, excess in hottest.head(3).iter_rows())
    text = f"{len(hottest):,}; furthest above their peers: {worst}"
    if not lake.count(INVENTORY):
        text += " (there is no inventory, so different hardware may have been compared)"
    return text


def _describe_steering(lake: Lake) -> str:
    """Give the replay's verdict on the files that `apply` installs."""
    verdicts = lake.read(WHATIF).filter(policy="installed")["summary"]
    return f"modelled: {verdicts[0]}" if len(verdicts) else "no jobs could be replayed"


def _describe_energy(lake: Lake) -> str:
    """Give the energy measured at the nodes, and its shares in the ledger."""
    ledger = lake.read(ENERGY_LEDGER)
    metered_kwh = float(ledger["metered_kwh"].sum())
    if not metered_kwh:
        return "no power readings"
    total = f"{metered_kwh:,.1f} kWh measured at the nodes"
    if (stuck_kwh := float(ledger["stuck_kwh"].sum())) >= 0.5:
        total += f" (without {stuck_kwh:,.1f} kWh from stuck sensors)"
    if (ledger["method"] == "no_accounting").all():
        return f"{total}; the jobs' share is unknown"
    shares = (
        f"{float(ledger[f'{use}_kwh'].sum()) / metered_kwh:.0%} {use}"
        for use in ("jobs", "idle", "unattributed")
    )
    return f"{total}: {', '.join(shares)}"
