"""The chart pages that `pareto --plot`, `utility --plot` and `control plot` write."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from coldaisle.core.atomic import write_text

from . import charts
from .templating import template
from .vega import vega_script

PALETTE = (
    charts.BLUE,
    charts.ORANGE,
    charts.GREEN,
    charts.RED,
    charts.INDIGO,
    charts.INK,
    charts.SKY,
)
# The number of most recent controller runs that get their own charts over time.
_RUNS_SHOWN = 6
# The columns of a trace that hold what the controller set.
_CONTROL_COLUMNS = ["power_cap_w", "cores", "jobs"]


def write_page(path: Path, title: str, note: str, specs: Sequence[charts.Spec]) -> None:
    """Write one self-contained HTML page with a title, a note and the given charts."""
    vega = vega_script(Path("reports"))
    write_text(path, template("plots.html").render(title=title, note=note, specs=specs, vega=vega))


def curves(
    title: str, x_title: str, y_title: str, rows: pl.DataFrame, marks: pl.DataFrame | None = None
) -> charts.Spec:
    """Return a line chart with its data, giving each series a colour from the palette.

    `rows` has x, y and series. `marks` has x, y and label, for points to mark with a diamond.
    """
    names = rows["series"].unique(maintain_order=True)
    colours = {name: PALETTE[n % len(PALETTE)] for n, name in enumerate(names)}
    spec = charts.curves(title, x_title, y_title, colours, dots=len(rows) <= 300)
    # Keep seven digits, because the points of a Pareto front may differ only in the later ones.
    return charts.chart_with_data(
        spec, 7, rows=rows, rules=pl.DataFrame() if marks is None else marks
    )


def write_front_page(path: Path, points: pl.DataFrame, machines: pl.DataFrame) -> None:
    """Write a page with a Pareto front, and each machine's work at the front's ends and knee.

    `points` and `machines` come from `points_table` and `machines_table` in `tools.tradeoffs`.
    """
    objective = points.columns[0]
    y_titles = {"makespan_s": "Makespan, s", "utility": "Utility"}
    lines = {"front": "energy_j", "lower bound": "energy_bound_j"}
    rows = pl.concat(
        points.select(x=pl.col(column) / 1000, y=objective, series=pl.lit(name))
        for name, column in lines.items()
        if column in points
    ).drop_nulls()
    knee = points.filter("knee").select(
        x=pl.col("energy_j") / 1000, y=objective, label=pl.lit("knee")
    )
    title = "The best trade-offs found (Pareto front)"
    specs = [curves(title, "Energy, kJ", y_titles[objective], rows, knee)] if len(rows) else []
    kind = (
        pl.when(pl.col("energy_ratio") > 1.25)
        .then(pl.lit("high energy"))
        .otherwise(pl.lit("other"))
    )
    colours = {"other": charts.BLUE, "high energy": charts.ORANGE}
    for (name,), shown in machines.group_by("point", maintain_order=True):
        for column, unit in (("busy_s", "Busy time, s"), ("energy_j", "Energy, J")):
            bars = shown.select(name="machine", series=kind, value=column).drop_nulls()
            spec = charts.bars(
                f"Each machine at the {name} point", unit, colours, min(20 * len(shown), 600)
            )
            specs += [charts.chart_with_data(spec, rows=bars)] if len(bars) else []
    note = (
        "These figures are modelled from the matrices of run time and power. Each point of the"
        " front is a schedule. The leanest point uses the least energy, and the knee is the best"
        " compromise between the two ends. A machine is marked as high energy if its tasks use"
        " over 25% more energy than the least that they could use on any machine. A machine that"
        " is still busy at the leanest point is worth its power. A machine that is idle at the"
        " knee is not."
    )
    write_page(path, f"{y_titles[objective].partition(',')[0]} against energy", note, specs)


def write_budgets_page(path: Path, results: pl.DataFrame) -> None:
    """Write a page of each heuristic's utility against the daily energy budget."""
    specs = [
        curves(
            f"{'With' if filtered else 'Without'} the energy filter",
            "Daily energy budget, kWh",
            "% of the ideal utility",
            rows.select(x="budget_kwh", y="utility_pct", series="heuristic"),
        )
        for (filtered,), rows in results.group_by("filtered", maintain_order=True)
    ]
    note = (
        "These figures are simulated from the matrices of run time and power. Each line is one"
        " scheduling heuristic. The ideal utility is what the tasks would earn if each one started"
        " on arrival and ran as fast as it can."
    )
    write_page(path, "Utility under an energy budget", note, specs)


def write_traces_page(path: Path, traces: pl.DataFrame) -> None:
    """Write a page that compares controller runs and shows the most recent ones over time."""
    step_s = pl.col("elapsed_s").diff().shift(-1).fill_null(0)
    runs = traces.group_by("run", maintain_order=True).agg(
        pl.col("controller", "basis", "epsilon", "time").first(),
        pl.max("elapsed_s", "energy_j"),
        load=pl.mean("measured"),
        work=(pl.col("jobs") * step_s).sum() / step_s.sum(),
    )
    specs = []
    if len(capped := runs.drop_nulls(["epsilon", "energy_j"])):
        points = capped.select(
            x="elapsed_s",
            y=pl.col("energy_j") / 1000,
            series="basis",
            label=pl.format("ε {}", "epsilon"),
        )
        specs.append(
            curves(
                "Energy against run time, at each ε", "Run time, s", "Energy, kJ", points, points
            )
        )
    if len(harvests := runs.filter(controller="harvest").fill_nan(None)):
        points = harvests.select(x="load", y="work", series="basis")
        specs.append(
            curves(
                "Best-effort jobs against load, for each run",
                "Mean load",
                "Mean number of jobs",
                points,
            )
        )
    for run in runs.sort("time").tail(_RUNS_SHOWN).reverse().iter_rows(named=True):
        steps = traces.filter(run=run["run"])
        steps = steps.gather_every(1 + len(steps) // 1500)
        for title, names in (
            ("value and target", ["measured", "reference"]),
            ("controller output", _CONTROL_COLUMNS),
        ):
            rows = steps.unpivot(names, index="elapsed_s").drop_nulls()
            rows = rows.select(x="elapsed_s", y="value", series="variable")
            label = f"{run['run']}, {run['basis']}: {title}"
            specs += [curves(label, "Time since the run began, s", "", rows)] if len(rows) else []
    note = (
        f"The charts over time show the most recent runs, up to {_RUNS_SHOWN}. The reference is the"
        " controller's target. ε is the share of progress that a power-capped run may give up."
    )
    write_page(path, "Controller runs", note, specs)
