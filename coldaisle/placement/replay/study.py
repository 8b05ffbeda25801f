"""A comparison of several policies on one scenario, which gives the `whatif` tables."""

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from coldaisle.analysis.savings.estimate import value_and_interval
from coldaisle.core.settings import Whatif
from coldaisle.core.tables import WHATIF, WHATIF_CHECK, WHATIF_INTERVALS, WHATIF_SCORES

from .accuracy import compare_with_measured, score_models
from .outcome import RoomState, compute_metrics
from .policies import POLICIES
from .scenario import RECORDED, ClusterChanges, Scenario
from .verdict import POLICY_WORDS, Metrics, judge_policy

# Every policy is compared with these. `first_fit` shows the effect of the replay's queue alone.
BASELINES = (RECORDED, "first_fit")
# The policies that the nightly job replays.
NIGHTLY_POLICIES = (*BASELINES, "installed", "installed_everywhere", "coldaisle")
# A replay's time grows with its jobs times its nodes, while the luck of the tie-breaks evens out.
# A policy is replayed only as often as keeps the total of that product below this.
_MOST_TIE_BREAK_WORK = 2 * 10**8
_NONE_STEERED = (
    "No gain: none of the replayed jobs would have been steered. Check that the column"
    " `jobs.partition` has the partitions in `steering.partitions`, and see the limits in"
    " docs/slurm.md."
)


class ReplayTables(NamedTuple):
    """The results of a replay. Each field holds the lake table of the same name."""

    whatif: pl.DataFrame = WHATIF.empty()
    whatif_intervals: pl.DataFrame = WHATIF_INTERVALS.empty()
    whatif_check: pl.DataFrame = WHATIF_CHECK.empty()
    whatif_scores: pl.DataFrame = WHATIF_SCORES.empty()


def compare_policies(
    scenario: Scenario,
    policies: Sequence[str],
    settings: Whatif,
    changes: ClusterChanges | None = None,
    seed: int = 0,
    on_start: Callable[[str], None] = lambda policy: None,
) -> ReplayTables:
    """Replay a scenario under each policy, and judge each result against the baselines.

    The baselines are always replayed, on the unchanged cluster. `changes` apply to `policies` only.
    `on_start` is called with the words for each policy before that policy is replayed.
    """
    span, cases = scenario.activity.timeline, {"": scenario}
    label = str(changes or "")
    if scenario.slurm.max_width == np.inf:  # Without limits, it would only repeat `installed`.
        policies = [p.removesuffix("_everywhere") for p in policies]
    if changes and label:
        cases[label] = scenario.with_changes(changes)
        # The recorded placement may use removed nodes, so `first_fit` replaces it.
        policies = ["first_fit" if p == RECORDED and changes.removed else p for p in policies]
    # A run is a policy and the label of its changes. The label is empty if nothing was changed.
    runs = dict.fromkeys([*((name, "") for name in BASELINES), *((p, label) for p in policies)])
    results: dict[tuple[str, str], Metrics] = {}
    recorded = RoomState.simulate(scenario, scenario.recorded)
    affordable = _MOST_TIE_BREAK_WORK // max(len(scenario.jobs) * len(span.nodes), 1)
    rows, tie_breaks = [], max(min(settings.tie_breaks, affordable), 1)
    for run in runs:
        policy, case = run[0], cases[run[1]]
        on_start(POLICY_WORDS[policy])
        averaged = policy != RECORDED and POLICIES[policy].averaged
        replays = []
        for tie_break in range(tie_breaks if averaged else 1):
            room = RoomState.simulate(case, case.stays(policy, seed, tie_break))
            replays.append(compute_metrics(case, room, seed, recorded))
        results[run] = _average(replays)
        placed = len(room.jobs)
        row: dict[str, object] = {name: values[0] for name, values in results[run].items()}
        row |= {"jobs": placed, "unplaced_jobs": len(case.jobs) - placed}
        if len(results) > len(BASELINES):
            # The recorded placement does not go through the queue, so it needs only one baseline.
            baselines = (RECORDED,) if policy == RECORDED else BASELINES
            name = POLICY_WORDS[policy]
            row["verdict"], row["summary"] = judge_policy(
                f"{name} with {label}" if label else name,
                results[run],
                {baseline: results[baseline, ""] for baseline in baselines},
                len(case.jobs) - placed,
                len(span.nodes) * span.length_s / 3600,
            )
            if case.changes.inlet_rise_c:
                row["summary"] = f"{row['summary']} {case.cooling.basis()}"
        if policy in ("installed", "watched") and not _any_job_is_steered(case):
            row["summary"] = _NONE_STEERED
        rows.append(row | {"policy": policy, "changes": run[1] or None})
    table = pl.DataFrame(rows).with_columns(
        start_time=span.begin, end_time=span.begin + timedelta(seconds=span.length_s)
    )
    return ReplayTables(
        WHATIF.conform(table).fill_nan(None),
        _interval_table(results),
        compare_with_measured(scenario, recorded),
        score_models(scenario, recorded),
    )


def _any_job_is_steered(scenario: Scenario) -> bool:
    """Return whether the site's settings let Slurm steer any of the scenario's jobs."""
    rules, shapes = scenario.slurm, scenario.jobs["partition", "width"].unique()
    return rules.share > 0 and any(rules.may_steer(*shape) for shape in shapes.iter_rows())


def _average(replays: Sequence[Metrics]) -> Metrics:
    """Combine the metrics of replays that differ only in their tie-breaks.

    A metric's value is the mean. Its draws are taken from each replay in turn, so that its interval
    also covers the luck of the tie-breaks.
    """
    combined = {}
    for name in replays[0]:
        values = np.array([metrics[name] for metrics in replays])
        draws = np.arange(1, values.shape[1])
        combined[name] = np.append(values[:, 0].mean(), values[draws % len(replays), draws])
    return combined


def _interval_table(results: Mapping[tuple[str, str], Metrics]) -> pl.DataFrame:
    """Return `whatif_intervals`, with a row for each run, metric and baseline."""
    rows = [
        (
            policy,
            changes or None,
            metric,
            *value_and_interval(values),
            baseline,
            *_change_columns(values, base),
        )
        for (policy, changes), metrics in results.items()
        for metric, values in metrics.items()
        for baseline in _baselines_of(policy, results)
        if not np.isnan((base := results[baseline, ""][metric])[0])
    ]
    return pl.DataFrame(rows, WHATIF_INTERVALS.schema, orient="row").fill_nan(None)


def _baselines_of(policy: str, results: Mapping[tuple[str, str], Metrics]) -> tuple[str, ...]:
    """Return what a policy's intervals compare it with. `watched` is an addition to `installed`."""
    adds_to_installed = policy == "watched" and ("installed", "") in results
    return (*BASELINES, "installed") if adds_to_installed else BASELINES


def _change_columns(values: np.ndarray, base: np.ndarray) -> tuple[float, ...]:
    """Return the change from a baseline with its interval, and then the same in percent."""
    percent = 100 * (values - base) / np.where(base > 0, base, np.nan)
    return *value_and_interval(values - base), *value_and_interval(percent)
