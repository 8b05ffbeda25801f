"""A benchmark of the placement policies on real clusters, the simulator and real sweeps."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from clusters import DATA, built
from sweeps import PROFILED_ON, tuned

from coldaisle.analysis.edp.surfaces import Surfaces
from coldaisle.analysis.thermal.limits import choose_limits
from coldaisle.core.settings import Settings
from coldaisle.core.tables import NODES, TABLES
from coldaisle.lake.site import SitePaths
from coldaisle.placement.fitting import FittedTables, build_placement_model
from coldaisle.placement.model import ExpectedLoad
from coldaisle.placement.node_order import node_placement
from coldaisle.placement.replay.cluster import Cluster, JobRequest, RunOption
from coldaisle.placement.replay.from_lake import latest_span, load_scenario
from coldaisle.placement.replay.outcome import RoomState, compute_metrics
from coldaisle.placement.replay.policies import POLICIES
from coldaisle.placement.replay.queue import Job, schedule
from coldaisle.placement.replay.scenario import Scenario
from coldaisle.placement.replay.study import ReplayTables, compare_policies
from coldaisle.readers.sweep_file import read_sweeps
from coldaisle.synthetic import TIMEZONE, simulate

# The columns of `whatif` that are printed.
SHOWN_COLUMNS = (
    "policy",
    "hot_node_hours",
    "peak_c",
    "energy_kwh",
    "edp_js",
    "mean_wait_s",
    "verdict",
)


def latest_scenario(
    site: Path, *, hold: bool = False, limit_c: float = 80
) -> tuple[Scenario, Settings]:
    """Return the scenario of a site's latest days, and its settings with the given CPU limit."""
    folder = SitePaths.open(site)
    limits = folder.settings.limits.model_copy(update={"cpu_c": limit_c})
    settings = folder.settings.model_copy(update={"limits": limits})
    span = latest_span(folder.lake, settings, settings.whatif.days)
    return load_scenario(folder.lake, settings, *span, hold=hold), settings


def print_replay(title: str, case: Scenario, settings: Settings) -> ReplayTables:
    """Replay a scenario under the main policies, print the results, and return them."""
    found = compare_policies(
        case, ["cresco6", "installed", "watched", "coldaisle"], settings.whatif
    )
    print(title, found.whatif[SHOWN_COLUMNS], sep="\n")
    print(found.whatif.filter(policy="installed")["summary"].item(), flush=True)
    return found


def hot_hours_by_tie_break(case: Scenario, settings: Settings, policy: str) -> list[int]:
    """Return a policy's hot node-hours under each of the tie-breaks that the replay averages."""
    rooms = (
        RoomState.simulate(case, case.stays(policy, 0, tie_break))
        for tie_break in range(settings.whatif.tie_breaks)
    )
    return [round(compute_metrics(case, room)["hot_node_hours"][0]) for room in rooms]


def real(scratch: Path) -> None:
    """Replay the public Quanah and Nocona clusters, and print each policy's results."""
    built(quanah := scratch / "quanah", DATA / "quanah")
    case, settings = latest_scenario(quanah)
    found = print_replay("quanah", case, settings)
    print(found.whatif_check, found.whatif_scores, sep="\n")
    print(found.whatif_intervals.filter(baseline="installed", metric="hot_node_hours").to_dicts())
    for policy in ("first_fit", "installed"):
        print(f"  {policy}, by tie-break:", hot_hours_by_tie_break(case, settings, policy))
    single = replace(case, slurm=replace(case.slurm, max_width=1))
    print_replay("quanah, with only single-node jobs steered", single, settings)
    print_replay("quanah, with no job starting early", *latest_scenario(quanah, hold=True))
    print_replay("quanah, with a limit of 85 °C", *latest_scenario(quanah, limit_c=85))

    built(nocona := scratch / "nocona", DATA / "nocona")
    limit = round(SitePaths.open(nocona).lake.read(TABLES["node_steps"])["cpu_c"].quantile(0.9))
    title = f"nocona, with its 90th percentile of {limit} °C as the CPU limit"
    print(print_replay(title, *latest_scenario(nocona, limit_c=limit)).whatif_check)


def simulated(scratch: Path) -> None:
    """Judge each policy by the simulator's physics, and print the verdict for a healthy cluster."""
    rows = []
    for seed in range(300, 303):
        world = simulate(folder := scratch / str(seed), seed=seed, gzip=False)
        built(folder / "site", folder / "raw", timezone=TIMEZONE)
        case, _ = latest_scenario(folder / "site")
        first_day = world.days - 3
        rows += [
            {"policy": name} | world.score_schedule(case.plan(name), first_day, 80)
            for name in POLICIES
        ]
    means = pl.DataFrame(rows).group_by("policy", maintain_order=True).mean()
    base = means.filter(policy="least_allocated")["edp_js"]
    print(
        "simulated, judged by the simulator's physics",
        means.with_columns(edp_pct=100 * means["edp_js"] / base),
        sep="\n",
    )

    simulate(folder := scratch / "healthy", seed=303, fault_share=0, gzip=False)
    (folder / "raw" / "sweeps.csv").unlink()
    site = built(folder / "site", folder / "raw", timezone=TIMEZONE)
    print("healthy:", site.table("whatif").filter(policy="installed")["summary"].item())


def edp_saved_on_sweeps(
    file: Path, busy: float, per_type: int = 4, count: int = 2000
) -> list[float]:
    """Return the percentage of EDP that `coldaisle` saves over `least_allocated` on real sweeps.

    There are three figures: after 1 run of each application, after 5 runs, and with full sweeps.
    Each job has a node to itself, and takes the time and energy that were measured there. Jobs
    arrive at random, at a rate that keeps the share `busy` of the nodes busy under
    `least_allocated`.
    """
    swept = Surfaces.of(read_sweeps(file)[0])
    setting_types = swept.settings["node_type"].to_numpy()
    default = swept.default(next(name for name in PROFILED_ON if name in setting_types))
    node_types = np.repeat(sorted(set(setting_types)), per_type)
    nodes = NODES.conform(
        pl.DataFrame(
            {"node": [f"n{n:03}" for n in range(len(node_types))], "node_type": node_types}
        )
    ).with_columns(cores=pl.lit(1, pl.Int64))
    empty, settings = (
        FittedTables(*(TABLES[n].empty() for n in FittedTables._fields)),
        Settings(format_version=1),
    )
    order = node_placement(
        nodes, empty.node_thermal, TABLES["hotspots"].empty(), settings.placement
    )
    limits = choose_limits(nodes, TABLES["sensor_thresholds"].empty(), settings.limits)
    fitted = empty._replace(nodes=nodes, node_limits=limits, node_placement=order)
    model = build_placement_model(fitted, settings)
    pools, log_edp = model.fleet.type_masks, dict[RunOption, float]()

    def make_option(app: int, at: int) -> RunOption:
        # Every job has a run time of 1 s, so the slowdown is the measured time.
        found = RunOption(pools[setting_types[at]], 1, 0, 0, np.exp(swept.logs[app, at, 0]), 1)
        log_edp[found] = swept.logs[app, at].sum()
        return found

    # There is one list of requests for each level of knowledge: 1 run, 5 runs and full sweeps.
    requests: list[list[JobRequest]] = [[], [], []]
    for app in np.flatnonzero(swept.runs[:, default]):
        measured = np.flatnonzero(swept.runs[app])
        last_of_type = dict(zip(setting_types[measured], measured, strict=True))
        untuned_options = tuple(make_option(app, at) for at in last_of_type.values())
        steps = list(tuned(swept, app, default))
        known = ([steps[0][1]], steps[4][2], measured)
        for level, tried in zip(requests, known, strict=True):
            ranked = sorted(tried, key=lambda at: swept.logs[app, at].sum())
            best = {setting_types[at]: at for at in reversed(ranked)}
            tuned_options = tuple(make_option(app, at) for at in ranked if at in best.values())
            level.append(
                JobRequest("", 1, 2, ExpectedLoad("cpu", 0.9, ""), untuned_options, tuned_options)
            )
    rng = np.random.default_rng(0)
    apps = rng.integers(len(requests[0]), size=count)
    mean_s = np.mean(
        [1 / np.mean([1 / o.slowdown for o in request.options]) for request in requests[0]]
    )
    arrivals = rng.exponential(mean_s / (busy * len(node_types)), count).cumsum()

    def mean_log_edp(level: list[JobRequest], policy: str) -> float:
        jobs = [Job(time, level[app], 1, 1) for time, app in zip(arrivals, apps, strict=True)]
        starts = schedule(jobs, Cluster(model, 0), POLICIES[policy])
        return np.mean([log_edp[start.option] for start in starts])

    base = mean_log_edp(requests[0], "least_allocated")
    ratios = [float(np.exp(mean_log_edp(level, "coldaisle") - base)) for level in requests]
    return [round(100 - 100 * ratio, 1) for ratio in ratios]


def sweeps(scratch: Path) -> None:
    """Print the EDP saved on each set of real sweeps, for a quiet and a busy cluster."""
    print("EDP saved over least-allocated, %: after 1 run, after 5 runs, with full sweeps")
    for name in ("loghin-3-machines", "loghin-5-machines", "zeus"):
        for busy in (0.1, 0.7):
            print(
                f"  {name}, {busy:.0%} busy:",
                edp_saved_on_sweeps(DATA / "sweeps" / f"{name}.csv", busy),
            )


def main() -> None:
    """Run the parts that are named on the command line, or all of them."""
    parts = {part.__name__: part for part in (real, simulated, sweeps)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts",
        nargs="*",
        default=list(parts),
        help=f"The parts to run, out of {', '.join(parts)}. Default: all.",
    )
    pl.Config.set_tbl_rows(-1).set_tbl_width_chars(140).set_float_precision(2)
    pl.Config.set_tbl_formatting("NOTHING").set_tbl_hide_column_data_types()
    pl.Config.set_tbl_hide_dataframe_shape()
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main()
