"""The `whatif` command, which replays past jobs under other placement policies."""

import math
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import polars as pl
import typer

from coldaisle.core.errors import UsageError
from coldaisle.core.hostlist import expand_hostlist
from coldaisle.core.local_times import stamp
from coldaisle.core.tables import HOTSPOTS, SAVINGS
from coldaisle.lake.site import SitePaths

from .options import FormatOption, FromOption, SiteOption, ToOption, parse_span, split_fields
from .output import Format, print_message, progress, show

if TYPE_CHECKING:
    from coldaisle.placement.replay.study import ReplayTables

# The number of days to replay by default when `whatif.days` is 0, which turns off the nightly
# replay.
_FALLBACK_DAYS = 3


class ShownTable(StrEnum):
    """A table that `whatif` can print."""

    RESULTS = "results"
    INTERVALS = "intervals"
    CHECK = "check"
    SAVINGS = "savings"


def whatif(
    first: FromOption = "",
    last: ToOption = "",
    policies: Annotated[
        list[str] | None,
        typer.Option(
            "--policies",
            "--policy",
            metavar="A,B,...",
            help="The placement policies to compare, such as first_fit,coldaisle. Default: all.",
        ),
    ] = None,
    fix: Annotated[
        str,
        typer.Option(
            metavar="NODES",
            help="Treat these nodes as repaired. Give a list such as 'n[01-04],n07', or the word"
            " `hotspots` for all current hotspots.",
        ),
    ] = "",
    remove_type: Annotated[
        str, typer.Option(metavar="TYPE,...", help="Remove all nodes of these types.")
    ] = "",
    raise_inlet: Annotated[
        float,
        typer.Option(
            min=-20, max=20, metavar="C", help="Raise every inlet temperature by this many °C."
        ),
    ] = 0,
    power_off: Annotated[
        bool,
        typer.Option(
            "--power-off",
            help="Show the saving of switching idle nodes off, by the settings under [whatif].",
        ),
    ] = False,
    keep_active: Annotated[
        float | None,
        typer.Option(
            min=0, max=1, metavar="SHARE", help="With --power-off, the share of nodes that stay on."
        ),
    ] = None,
    end_waste: Annotated[
        bool, typer.Option("--end-waste", help="Show the saving of ending the jobs' waste.")
    ] = False,
    add: Annotated[
        int | None,
        typer.Option(min=1, max=1000, metavar="N", help="Say whether N more nodes fit --rack."),
    ] = None,
    node_type: Annotated[
        str, typer.Option("--type", metavar="TYPE", help="With --add, the type of the nodes.")
    ] = "",
    rack: Annotated[str, typer.Option(metavar="NAME", help="With --add, the rack.")] = "",
    gpu_cap_w: Annotated[
        int | None,
        typer.Option(min=20, metavar="W", help="Show what this power cap on each GPU would do."),
    ] = None,
    hold: Annotated[
        bool, typer.Option("--hold", help="Do not start any job earlier than it really started.")
    ] = False,
    seed: Annotated[
        int, typer.Option(min=0, help="The seed for random choices and for the 90% intervals.")
    ] = 0,
    shown: Annotated[
        ShownTable,
        typer.Option(
            "--show",
            help="The table to print: the results, their 90% intervals, a check of the replay"
            " against the measured values, or the yearly savings of the other options.",
        ),
    ] = ShownTable.RESULTS,
    site: SiteOption = Path(),
    style: FormatOption = Format.TABLE,
) -> None:
    """Replay past jobs to compare placement policies, or show what a change would save.

    The replay can also change the cluster, with --fix, --remove-type and --raise-inlet. Without
    --from and --to, it covers the newest days of data. The results are modelled, and nothing is
    stored.
    """
    if add or node_type or rack or gpu_cap_w:
        from .capacity import add_nodes, cap_gpus

        if bool(add) == bool(gpu_cap_w) or (gpu_cap_w and (rack or node_type)) or first or last:
            raise UsageError(
                "Give either --add N with --rack, or --gpu-cap-w. Both go by the newest days, so"
                " --from and --to do not apply."
            )
        if gpu_cap_w:
            cap_gpus(SitePaths.open(site), gpu_cap_w, style)
        elif add:
            add_nodes(SitePaths.open(site), add, node_type, rack, style)
        return
    from coldaisle.analysis.savings import options
    from coldaisle.analysis.savings.stages import priced, warmer_supplies
    from coldaisle.placement.replay.from_lake import (
        NothingToReplayError,
        latest_span,
        load_scenario,
    )
    from coldaisle.placement.replay.policies import POLICIES
    from coldaisle.placement.replay.power_off import replay_power_off
    from coldaisle.placement.replay.scenario import RECORDED, ClusterChanges, Scenario
    from coldaisle.placement.replay.study import compare_policies

    folder = SitePaths.open(site)
    known = [RECORDED, *POLICIES]
    lake, settings = folder.lake, folder.settings
    names = split_fields(",".join(policies or known).replace("-", "_"))
    if unknown := [name for name in names if name not in known]:
        raise UsageError(f"There is no policy {unknown[0]!r}. Choose from {', '.join(known)}.")
    if (fixed := expand_hostlist(fix)) is None or math.isnan(raise_inlet):
        raise UsageError(
            "--fix must be a list of nodes such as 'n[01-04],n07', and --raise-inlet must be a"
            " number."
        )
    span = parse_span(first, last, settings.timezone)
    only_stored = end_waste or (
        shown is ShownTable.SAVINGS and not power_off and keep_active is None
    )
    if span and only_stored:
        raise UsageError(
            "These savings are based on the site's recent days, so --from and --to do not apply."
            " `coldaisle report --month` gives a month's waste."
        )

    def scenario() -> Scenario:
        ends = span or latest_span(lake, settings, settings.whatif.days or _FALLBACK_DAYS)
        return load_scenario(lake, settings, *ends, hold=hold)

    hotspots = lake.read(HOTSPOTS)["node"].to_list()
    fresh = warmer_supplies(lake, [raise_inlet]) if raise_inlet else []
    if power_off := power_off or keep_active is not None:
        share = settings.whatif.active_share if keep_active is None else keep_active
        if math.isnan(share):
            raise UsageError("--keep-active must be a number from 0 to 1.")
        rules = settings.whatif.model_copy(update={"active_share": share})
        replayed = replay_power_off(scenario(), rules, seed).row(0, named=True)
        fresh.append(options.power_off(replayed, rules.boot_s, rules.off_after_s))
    chosen = _stored_options(hotspots if fix == "hotspots" else fixed, end_waste=end_waste)
    savings = lake.read(SAVINGS)
    if raise_inlet or power_off or fix or end_waste:
        savings = pl.concat([priced(lake, settings, fresh), savings.filter(chosen)])
    if shown is ShownTable.SAVINGS or power_off or end_waste:
        _print_savings(savings, style)
        return
    with progress() as update:
        update("fitting the models on earlier days", 0, 0)
        try:
            case = scenario()
        except NothingToReplayError as error:
            if not (raise_inlet and len(savings)) or span or style is not Format.TABLE:
                raise
            print_message(str(error))
            _print_savings(savings, style)
            return
        if fix == "hotspots":
            fixed = [node for node in hotspots if node in case.model.fleet.index]
        changes = ClusterChanges(tuple(fixed), split_fields(remove_type), raise_inlet)
        results = compare_policies(
            case, names, settings.whatif, changes, seed, lambda name: update(name, 0, 0)
        )
    _print_replay(results, shown, style, settings.timezone)
    if style is Format.TABLE and (raise_inlet or fix):
        _print_sentences(savings)


def _stored_options(fixed: list[str], *, end_waste: bool) -> pl.Expr:
    """Select the rows of `savings` for the tickets that list these nodes, and for the waste."""
    listed = pl.col("nodes").list.set_intersection(pl.lit(fixed, pl.List(pl.String))).list.len() > 0
    option = pl.col("option")
    return ((option == "fix_ticket") & listed) | ((option == "end_waste") & end_waste)


def _print_savings(savings: pl.DataFrame, style: Format) -> None:
    """Print rows of `savings`. A table for people is followed by their sentences."""
    if style is not Format.TABLE:
        show(savings, style)
    elif savings.is_empty():
        print_message("No saving is known. `coldaisle query findings` lists the missing inputs.")
    else:
        figures = savings.select("title", "^kwh.*$", "cost_per_year")
        show(figures.cast({pl.Float64: pl.Int64}), max_rows=len(figures))
        _print_sentences(savings)


def _print_sentences(savings: pl.DataFrame) -> None:
    for summary, risk in savings["summary", "risk"].iter_rows():
        print_message(f"\n{summary}\nRisk: {risk}")


def _print_replay(results: "ReplayTables", shown: ShownTable, style: Format, zone: str) -> None:
    """Print one table of a replay. A table for people is followed by the verdicts."""
    from coldaisle.placement.replay.verdict import POLICY_WORDS

    table = {
        ShownTable.RESULTS: results.whatif,
        ShownTable.INTERVALS: results.whatif_intervals,
        ShownTable.CHECK: results.whatif_check,
    }[shown]
    if style is not Format.TABLE:
        show(table, style)
        return
    table = table.drop("start_time", "end_time", "summary", "jobs", strict=False)
    table = table.with_columns(pl.col("^(policy|baseline)$").replace(POLICY_WORDS))
    show(table.drop(column.name for column in table if not column.count()), max_rows=len(table))
    start, end, jobs = results.whatif["start_time", "end_time", "jobs"].row(0)
    print_message(
        f"\nThese results are modelled, and their ranges are 90% intervals. The replay covers"
        f" {jobs:,} jobs from {stamp(start, zone)} to {stamp(end, zone)}."
    )
    for sentence in results.whatif["summary"].drop_nulls():
        print_message(sentence)
    for metric, replayed, measured in results.whatif_check.iter_rows():
        unit = "kWh" if metric == "energy_kwh" else "hot node-hours"
        print_message(
            "As a check over the steps with readings, the replay of the recorded placement gives"
            f" {replayed:,.1f} {unit}, and {measured:,.1f} were measured."
        )
