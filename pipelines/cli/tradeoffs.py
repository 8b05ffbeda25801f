"""Commands that trade time against energy on mixed machines: `matrix`, `pareto` and `utility`.

They work on two matrices with a row for each task and a column for each machine. The ETC matrix
(estimated time to compute) holds seconds, and the APC matrix (average power consumption) holds
watts.
"""

from dataclasses import astuple
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import polars as pl
import typer

from coldaisle.core.errors import UsageError
from coldaisle.core.tables import APP_FORECASTS, EDP_ESTIMATES, POWER_MODELS
from coldaisle.lake.site import SitePaths
from coldaisle.tools.tradeoffs import heterogeneity
from coldaisle.tools.tradeoffs.comparison import Experiment, compare
from coldaisle.tools.tradeoffs.demand import Demand, typical_run_times
from coldaisle.tools.tradeoffs.heuristics import HEURISTICS
from coldaisle.tools.tradeoffs.matrices import Matrices
from coldaisle.tools.tradeoffs.sources import DEMAND_COLUMNS, read_demand, read_matrices

from .options import (
    DecimalOption,
    FormatOption,
    PlotOption,
    SiteOption,
    parse_positive_numbers,
    split_fields,
)
from .output import Format, print_message, progress, show

# With more tasks than this, `pareto` leaves the columns that list every task out of a table.
_MAX_TASKS_IN_TABLE = 12
# A machine's idle power is limited to this share of the lowest power of any task on it.
_MAX_IDLE_SHARE = 0.9


def _file_option(help_text: str) -> typer.models.OptionInfo:
    """Return an option whose value must be an existing file."""
    option: typer.models.OptionInfo = typer.Option(exists=True, dir_okay=False, help=help_text)
    return option


EtcOption = Annotated[
    Path | None,
    _file_option(
        "A CSV file of run times in seconds, with a row for each task and a column for each"
        " machine. A sweeps file also works. Default: the site's own estimates."
    ),
]
ApcOption = Annotated[
    Path | None, _file_option("A CSV file of average power in watts, laid out like --etc.")
]
CopiesOption = Annotated[int, typer.Option(min=1, help="The number of copies of each machine.")]
AffinityOption = Annotated[
    Literal["low", "high"] | None,
    typer.Option(
        help="Change the run times so that tasks differ less (low) or more (high) in which machines"
        " suit them."
    ),
]
ArrivalsOption = Annotated[
    Literal["sinusoidal", "bursty"],
    typer.Option(help="How the arrival rate of simulated tasks varies over time."),
]
SeedOption = Annotated[
    int, typer.Option(min=0, help="The random seed. The same seed gives the same result.")
]


def matrix(
    etc: EtcOption = None,
    apc: ApcOption = None,
    affinity: AffinityOption = None,
    shown: Annotated[
        Literal["measures", "etc", "apc"],
        typer.Option(
            "--show",
            help="What to print: the measures, the run times (etc) or the power (apc).",
        ),
    ] = "measures",
    decimal: DecimalOption = None,
    site: SiteOption = Path(),
    style: FormatOption = Format.TABLE,
) -> None:
    """Measure how much tasks and machines differ in speed.

    The command prints three measures from 0 to 1. The two homogeneities are 1 if all machines, or
    all tasks, are equally fast overall. The affinity is 0 if every task has the same relative
    speeds on the machines. With --show, the command prints the time or power matrix instead.
    """
    matrices = _load_matrices(etc, apc, decimal, site, affinity)
    if shown == "measures":
        sizes = {"tasks": len(matrices.tasks), "machines": len(matrices.machines)}
        show(pl.DataFrame([sizes | heterogeneity.heterogeneity_measures(matrices)]), style)
    else:
        show(matrices.table(matrices.time_s if shown == "etc" else _require_power(matrices)), style)


def pareto(
    etc: EtcOption = None,
    apc: ApcOption = None,
    objective: Annotated[
        Literal["makespan", "utility"], typer.Option(help="The quantity to trade against energy.")
    ] = "makespan",
    method: Annotated[
        Literal["all", "lp", "nsga2"],
        typer.Option(
            help="The search method: linear programming (lp), a genetic algorithm (nsga2), or all"
            " that apply. lp does not work for utility."
        ),
    ] = "all",
    tasks: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="The number of tasks to schedule. The rows of the matrix are repeated as needed."
            " Default: each row once.",
        ),
    ] = None,
    copies: CopiesOption = 1,
    affinity: AffinityOption = None,
    utilities: Annotated[
        Path | None,
        _file_option(
            "A CSV file with each task's arrival time and utility, as written by `--show utilities"
            " --format csv`. It implies --objective utility. Default: draw them at random."
        ),
    ] = None,
    arrivals: ArrivalsOption = "sinusoidal",
    max_points: Annotated[
        int | None,
        typer.Option(
            "--points",
            min=2,
            help="The most schedules to return. Default: 100, or no limit if the problem is small"
            " enough to solve exactly.",
        ),
    ] = None,
    effort: Annotated[
        float,
        typer.Option(
            min=0.05, max=1000, help="A multiplier for the length of the search. 2 doubles it."
        ),
    ] = 1,
    seed: SeedOption = 0,
    shown: Annotated[
        Literal["points", "machines", "utilities"],
        typer.Option(
            "--show",
            help="What to print: the schedules (points), each machine's work, or each task's"
            " arrival time and utility.",
        ),
    ] = "points",
    plot: PlotOption = None,
    decimal: DecimalOption = None,
    site: SiteOption = Path(),
    style: FormatOption = Format.TABLE,
) -> None:
    """Find schedules that trade makespan or utility against energy.

    Makespan is the time until the last task ends. Utility is the value that tasks earn by ending
    soon after they arrive. The result is a Pareto front: no schedule in it is beaten by another on
    both energy and the objective.
    """
    from coldaisle.tools.tradeoffs.results import machines_table, points_table
    from coldaisle.tools.tradeoffs.solving import solve

    matrices = _load_matrices(etc, apc, decimal, site, affinity).scaled(tasks, copies)
    demand = None
    if utilities:
        demand = read_demand(utilities, matrices.tasks.tolist(), decimal)
    elif objective == "utility" or shown == "utilities":
        typical = typical_run_times(matrices.fastest_s)
        span_s = typical.sum() / len(matrices.machines) / Experiment.load
        demand = Demand.draw_at_random(typical, span_s, 1, arrivals, np.random.default_rng(seed))
    if demand and shown == "utilities":
        columns = dict(zip(DEMAND_COLUMNS, astuple(demand), strict=True))
        show(pl.DataFrame({"task": matrices.tasks} | columns | {"class": demand.shape + 1}), style)
        return
    if demand and method == "lp":
        raise UsageError(
            "--method lp works only for makespan, not for utility. Leave out --method."
        )
    points, bounds = solve(matrices, demand, method, max_points, effort, seed)
    table = points_table(matrices, points, bounds, demand)
    machines = machines_table(matrices, points, "best" if demand else "fastest")
    if plot:
        from coldaisle.reports.plots import write_front_page

        write_front_page(plot, table, machines)
    if style is Format.TABLE and len(matrices.tasks) > _MAX_TASKS_IN_TABLE and shown == "points":
        table = table.drop("assignment", "p_states", "order", strict=False)
        print_message("To see which machine runs each task, use --format json or --format csv.")
    show(table if shown == "points" else machines, style)


def utility(
    etc: EtcOption = None,
    apc: ApcOption = None,
    budgets: Annotated[
        str,
        typer.Option(
            metavar="S,S,...",
            help="The daily energy budgets, as shares of the energy above idle that the heuristic"
            " utility_per_time uses when it has no budget.",
        ),
    ] = "0.3,0.6,1",
    budget_kwh: Annotated[
        str,
        typer.Option(
            metavar="E,E,...",
            help="The daily budgets in kWh, including idle energy. This replaces --budgets.",
        ),
    ] = "",
    heuristics: Annotated[
        str,
        typer.Option(
            metavar="A,B,...",
            help="The heuristics to compare, such as min_min,utility_per_energy. Default: all.",
        ),
    ] = "",
    queue: Annotated[
        Literal["pending", "queue", "poll"],
        typer.Option(
            help="How machines get their tasks. `pending` locks each machine's next task, `queue`"
            " lets it change until it starts, and `poll` gives tasks only to idle machines."
        ),
    ] = "queue",
    arrivals: ArrivalsOption = "sinusoidal",
    variation: Annotated[
        float,
        typer.Option(
            min=0,
            max=3,
            help="How much a task's run time varies: its standard deviation divided by its mean.",
        ),
    ] = Experiment.variation,
    load: Annotated[
        float,
        typer.Option(
            min=0.01, max=20, help="The work that arrives, as a multiple of the machines' capacity."
        ),
    ] = Experiment.load,
    day_s: Annotated[
        float | None,
        typer.Option(
            min=1e-3,
            help="The length of a simulated day, in seconds. Default: 24 hours with --budget-kwh,"
            " otherwise the time in which 50 tasks arrive per machine.",
        ),
    ] = None,
    idle_w: Annotated[
        str,
        typer.Option(
            metavar="W[,W...]",
            help="The idle power in watts: one number for all machines, or one for each. Default: 0"
            " with --etc, otherwise the site's estimates.",
        ),
    ] = "",
    drop_below: Annotated[
        float, typer.Option(min=0, help="Drop a task once it can no longer earn this much utility.")
    ] = Experiment.drop_below,
    leniency: Annotated[
        float,
        typer.Option(
            min=0.01,
            help="The energy filter lets a task use up to this multiple of its fair share of the"
            " day's remaining energy.",
        ),
    ] = Experiment.leniency,
    energy_weight: Annotated[
        float,
        typer.Option(
            min=0, max=1, help="The weight of energy against utility in the weighted_* heuristics."
        ),
    ] = Experiment.energy_weight,
    copies: CopiesOption = 1,
    affinity: AffinityOption = None,
    seed: SeedOption = 0,
    plot: PlotOption = None,
    decimal: DecimalOption = None,
    site: SiteOption = Path(),
    style: FormatOption = Format.TABLE,
) -> None:
    """Compare scheduling heuristics under daily energy budgets.

    The command simulates arriving tasks and scores each heuristic by its utility, which is the
    value that tasks earn by ending soon after they arrive. Each heuristic runs with and without an
    energy filter, which stops one task from using too much of the budget.
    """
    names = split_fields(heuristics.replace("-", "_")) or list(HEURISTICS)
    if unknown := [name for name in names if name not in HEURISTICS]:
        raise UsageError(
            f"There is no heuristic {unknown[0]!r}. Choose from {', '.join(HEURISTICS)}."
        )
    matrices = _load_matrices(etc, apc, decimal, site, affinity)
    _require_power(matrices)  # This raises if there is no power matrix.
    idle = parse_positive_numbers("--idle-w", idle_w, or_zero=True)
    if not idle:
        idle = [0] if etc else _site_idle_w(matrices, site)
    if len(idle) not in (1, len(matrices.machines)):
        raise UsageError(
            f"--idle-w takes one number, or one for each of {', '.join(matrices.machines)}."
        )
    limits = parse_positive_numbers("--budget-kwh", budget_kwh)
    limits = limits or parse_positive_numbers("--budgets", budgets)
    if not limits:
        raise UsageError("Give at least one budget, with --budgets or --budget-kwh.")
    day_s = day_s or (86_400 if budget_kwh else None)
    with progress() as update:
        results = compare(
            matrices.scaled(copies=copies),
            np.broadcast_to(idle, len(matrices.machines)).repeat(copies),
            names,
            limits,
            Experiment(
                load, day_s, arrivals, queue, variation, drop_below, leniency, energy_weight, seed
            ),
            in_kwh=bool(budget_kwh),
            progress=lambda done, total: update("simulating", done, total),
        )
    if plot:
        from coldaisle.reports.plots import write_budgets_page

        write_budgets_page(plot, results)
    show(results, style)


def _load_matrices(
    etc: Path | None, apc: Path | None, decimal: str | None, site: Path, affinity: str | None
) -> Matrices:
    """Read the matrices from the given files, or build them from the site's estimates."""
    if etc:
        matrices, warnings = read_matrices(etc, apc, decimal)
        for warning in warnings:
            print_message(f"warning: {warning}")
    elif apc:
        raise UsageError("--apc needs --etc.")
    else:
        lake = SitePaths.open(site).lake
        runs = lake.read(EDP_ESTIMATES)
        if runs.is_empty():
            runs = lake.read(APP_FORECASTS).with_columns(app=pl.format("{}/{}", "user_name", "app"))
        if (runs := runs.drop_nulls(["app", "time_s", "energy_j"])).is_empty():
            raise UsageError(
                "The site has no sweeps and no jobs with known energy. Give the run times with"
                " --etc FILE."
            )
        matrices = Matrices.from_runs(runs)
    if affinity:
        return heterogeneity.with_affinity(matrices, heterogeneity.AFFINITIES[affinity])
    return matrices


def _require_power(matrices: Matrices) -> np.ndarray:
    """Return the power matrix, or raise a usage error if there is none."""
    if matrices.power_w is None:
        raise UsageError("The power of each task is needed. Give it with --apc FILE.")
    return matrices.power_w


def _site_idle_w(matrices: Matrices, site: Path) -> list[float]:
    """Return each machine's idle power from the site's power models, or 0 if it has no model.

    A sweep may have metered only part of a node, so a task's power can be below the node's idle
    power. The idle power is therefore capped, so that no task appears to cost nothing.
    """
    known = dict(SitePaths.open(site).lake.read(POWER_MODELS)["node_type", "idle_w"].rows())
    lowest_w = np.where(matrices.can_run, _require_power(matrices), np.inf).min(axis=0)
    return [
        min(known.get(name, 0), _MAX_IDLE_SHARE * lowest_w[matrices.machine_of == number].min())
        for number, name in enumerate(matrices.machines)
    ]
