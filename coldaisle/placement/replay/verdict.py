"""The verdict on a policy: whether it gains anything, as one word and as a sentence."""

from collections.abc import Mapping

import numpy as np

from coldaisle.analysis.savings.estimate import value_and_interval

# Each metric has an array. The first entry is its value, and the rest are random draws of it.
Metrics = Mapping[str, np.ndarray]

# For each metric: its name in a sentence, and the share of the baseline's value by which it must
# change before the change matters.
_JUDGED_METRICS = {
    "hot_node_hours": ("hot node-hours", 0.1),
    "inlet_over_h": ("node-hours at or above the inlet limit", 0.1),
    "energy_kwh": ("energy", 0.01),
    "cooling_kwh": ("cooling energy", 0.03),
    "edp_js": ("EDP", 0.03),
}
# A metric in node-hours must also change by at least this share of all node-hours in the span.
_MIN_SHARE_OF_NODE_HOURS = 0.001
# It must also change by at least this many node-hours, which matters on a small cluster.
_MIN_NODE_HOURS = 10
# A change from fewer node-hours than this is given in hours, because a percentage would mislead.
MIN_HOURS_FOR_PERCENT = 100
# For each metric that predicted settings change: the metric that holds that part of it.
_PREDICTED_PARTS = {"energy_kwh": "predicted_change_kwh", "edp_js": "predicted_change_js"}
# How people are told of each policy.
POLICY_WORDS = {
    "recorded": "the recorded placement",
    "first_fit": "the same queue without steering",
    "random": "random nodes",
    "least_allocated": "the emptiest nodes first",
    "coolest_first": "the coolest nodes first",
    "cresco6": "the CRESCO6 study's rules",
    "installed": "steering",
    "installed_everywhere": "steering despite Slurm's limits",
    "watched": "steering with `watch`",
    "coldaisle_untuned": "calling `place` for the nodes alone",
    "coldaisle": "calling `place`",
}
# The mean wait counts as worse only if it rises by at least this many seconds.
_MIN_WAIT_RISE_S = 60
# The mean wait must also rise by at least this share of the baseline's mean wait.
_MIN_WAIT_RISE_SHARE = 0.02


def judge_policy(
    name: str, metrics: Metrics, baselines: Mapping[str, Metrics], unplaced: int, node_hours: float
) -> tuple[str, str]:
    """Return the verdict on a policy ("gain", "mixed" or "no gain") and a text explaining it.

    Changes that rest on predicted settings do not count. They get a sentence of their own.
    """
    if unplaced:
        return "no gain", f"No gain: under {name}, {unplaced:,} jobs could not have run at all."
    measured = {label: _without_predictions(run) for label, run in baselines.items()}
    verdict, text = _judge_measured(name, _without_predictions(metrics), measured, node_hours)
    if "hot_node_hours" not in metrics:
        text += " There is no heat model to judge CPU heat."
    return verdict, text + _describe_predictions(metrics, list(baselines.values())[-1])


def _judge_measured(
    name: str, metrics: Metrics, baselines: Mapping[str, Metrics], node_hours: float
) -> tuple[str, str]:
    """Return the verdict and its sentence. The recorded placement must be the first baseline.

    A change counts only if it is clear against every baseline. Otherwise its cause could be the
    replay's simplified queue and not the policy. The sentence gives each gain against the baseline
    that makes it smallest, and the losses against the same as the first gain. Waits are compared
    with the last baseline only.
    """
    runs = list(baselines.values())
    directions = _clear_changes(metrics, runs, node_hours)
    nearest = {
        metric: min(baselines, key=lambda label: baselines[label][metric][0])
        for metric, sign in directions.items()
        if sign < 0
    }
    used = list(dict.fromkeys(nearest.values())) or list(baselines)
    gains, losses = list[str](), list[str]()
    for metric, sign in directions.items():
        base = baselines[nearest.get(metric, used[0])]
        change = _format_change(metric, metrics[metric], base[metric], sign)
        (gains if sign < 0 else losses).append(change)
    wait_s, base_wait_s = metrics["mean_wait_s"], runs[-1]["mean_wait_s"]
    if _direction(wait_s, base_wait_s, _MIN_WAIT_RISE_SHARE, _MIN_WAIT_RISE_S) > 0:
        losses.append(f"the mean wait by {(wait_s[0] - base_wait_s[0]) / 60:,.0f} min")
    raised = f"raised {_join_with_and(losses)}"
    if not gains:
        effect = raised if losses else "made no clear difference"
        return "no gain", f"No gain: {name} would have {effect}."
    against = "the better of " * (len(used) > 1) + " and ".join(map(POLICY_WORDS.__getitem__, used))
    cut = f"Compared with {against}, {name} would have cut {_join_with_and(gains)}"
    return ("mixed", f"{cut}, but {raised}.") if losses else ("gain", f"{cut}.")


def _clear_changes(metrics: Metrics, baselines: list[Metrics], node_hours: float) -> dict[str, int]:
    """Return each metric that clearly rose (1) or fell (-1) against every baseline."""
    cooling_per_kwh = [r["cooling_kwh"][0] / r["energy_kwh"][0] for r in (metrics, baselines[0])]
    min_hours = max(_MIN_SHARE_OF_NODE_HOURS * node_hours, _MIN_NODE_HOURS)
    found = {}
    for metric, (_, min_share) in _JUDGED_METRICS.items():
        if metric not in metrics:
            continue
        # Unless the cooling per kWh has changed, cooling energy only repeats the change in energy.
        if metric == "cooling_kwh" and not abs(np.log(np.divide(*cooling_per_kwh))) > min_share:
            continue
        min_change = min_hours if _is_in_hours(metric) else 0
        signs = {_direction(metrics[metric], b[metric], min_share, min_change) for b in baselines}
        if signs in ({-1}, {1}):
            found[metric] = signs.pop()
    return found


def _without_predictions(metrics: Metrics) -> Metrics:
    """Return the metrics as they would be if predicted settings changed nothing."""
    measured = {name: metrics[name] - metrics[part] for name, part in _PREDICTED_PARTS.items()}
    cooling_kwh = metrics["cooling_kwh"] * measured["energy_kwh"] / metrics["energy_kwh"]
    return {**metrics, **measured, "cooling_kwh": cooling_kwh}


def _describe_predictions(metrics: Metrics, base: Metrics) -> str:
    """Return a sentence on what predicted settings would change, or nothing if that is little."""
    changes = []
    for metric, part in _PREDICTED_PARTS.items():
        label, min_share = _JUDGED_METRICS[metric]
        change, before = metrics[part][0] - base[part][0], base[metric][0]
        if abs(change) >= min_share * before > 0:
            verb = "cut" if change < 0 else "raise"
            changes.append(f"{verb} {label} by {abs(change) / before:.0%}")
    if not changes:
        return ""
    return (
        " Apart from that, settings that were predicted but never measured would"
        f" {_join_with_and(changes)}."
    )


def _is_in_hours(metric: str) -> bool:
    return metric.endswith(("_hours", "_h"))


def _direction(values: np.ndarray, base: np.ndarray, min_share: float, min_change: float) -> int:
    """Return 1 for a clear rise from the baseline, -1 for a clear fall, and 0 otherwise.

    A change is clear if its interval excludes 0 and its size reaches both minimums.
    """
    change, low, high = value_and_interval(values - base)
    if abs(change) >= max(min_share * base[0], min_change):
        return int(low > 0) - int(high < 0)
    return 0


def _format_change(metric: str, values: np.ndarray, base: np.ndarray, sign: int) -> str:
    """Describe a rise (`sign` 1) or a fall (-1) of a metric, as a percentage with its interval.

    Give only the two values if the baseline is a handful of hours, or if hours more than treble.
    """
    label, change = _JUDGED_METRICS[metric][0], sign * (values - base)
    both = f"from {base[0]:,.0f} to {values[0]:,.0f}"
    in_hours = _is_in_hours(metric)
    few_hours = in_hours and (base[0] < MIN_HOURS_FOR_PERCENT or change[0] > 2 * base[0])
    if few_hours or base.min() <= 0:
        return f"{label} {both}"
    digits = 1 if change[0] < 0.1 * base[0] else 0
    value, low, high = (f"{100 * share:.{digits}f}" for share in value_and_interval(change / base))
    return f"{label} by {value}% ({low} to {high}%)" + (f", {both}" if in_hours else "")


def _join_with_and(items: list[str]) -> str:
    """Join the items in the form "a, b and c"."""
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))
