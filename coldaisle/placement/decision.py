"""The decision for one job: its nodes, its settings, and the reasons for both."""

import difflib
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from coldaisle.core.errors import UsageError
from coldaisle.core.hostlist import fold_hostlist

from .choice import UNFIT_COST, pick_cheapest, with_like_speeds
from .conditions import Conditions, Readings, current_conditions
from .live import LiveState
from .model import ExpectedLoad, PlacementModel, Setting, best_settings

# With `spread`, a job is spread over racks only if its expected load (0 to 1) is at least this.
_MIN_LOAD_TO_SPREAD = 0.6
# The reasons mention a chosen node whose score is at least this many °C above its peers.
_NOTABLY_WARM_C = 4


@dataclass(frozen=True)
class PlacementRequest:
    """The job that is to be placed. `cpus`, `gpus` and `memory_gb` are totals over all nodes."""

    user: str = ""
    app: str = ""
    cpus: int | None = None
    nodes: int | None = None
    gpus: int = 0
    memory_gb: float = 0
    partition: str = ""
    spread: bool = False

    def __post_init__(self) -> None:
        for name, least in (("cpus", 1), ("nodes", 1), ("gpus", 0), ("memory_gb", 0)):
            if (value := getattr(self, name)) is not None and not least <= value < 1e9:
                raise UsageError(f"{name} is {value}. Give a number from {least} to a billion.")
        if self.cpus and self.nodes and self.cpus < self.nodes:
            raise UsageError(
                f"{self.cpus} CPUs cannot span {self.nodes} nodes."
                " Ask for fewer nodes or more CPUs."
            )


@dataclass(frozen=True)
class Decision:
    """Where and how a job should run, with the reasons.

    `action` is "run" or "wait". With "wait", `nodes` is empty. A setting that is None should be
    left unchanged. `cpu_c` is the modelled CPU temperature of the hottest chosen node while it runs
    the job, or None if there is no heat model.
    """

    action: str
    intensity: str
    nodes: list[str] = field(default_factory=list)
    node_type: str | None = None
    cpus_per_node: int | None = None
    threads: int | None = None
    freq_mhz: float | None = None
    mem_freq_mhz: float | None = None
    power_cap_w: float | None = None
    basis: str | None = None
    cpu_c: float | None = None
    reasons: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    gpu_freq_mhz: float | None = None


@dataclass(frozen=True)
class _Option:
    """One node type on which the job could run, and the setting to use there.

    The job needs `width` nodes with `cores` cores on each. `cores` is 0 if the number is unknown.
    `eligible` lists the hosts that could hold the job if they were free.
    """

    setting: Setting
    cores: int
    width: int
    eligible: np.ndarray


@dataclass(frozen=True)
class _Pick:
    """The best free hosts for one option, chosen from `candidate_count` hosts that fit.

    `cost` is the mean over the chosen hosts, and `cpu_c` is the highest of their temperatures.
    `closest_c` and `limit_c` are the temperature and the limit of the host with the least headroom.
    """

    option: _Option
    hosts: np.ndarray
    cost: float
    cpu_c: float
    closest_c: float
    limit_c: float
    candidate_count: int


def decide(
    model: PlacementModel,
    request: PlacementRequest,
    free: Iterable[str] | Mapping[str, int] | None = None,
    readings: Readings | LiveState | None = None,
) -> Decision:
    """Choose the nodes and settings for one job, or decide that the job must wait.

    Node types with an EDP estimate are tried one at a time, best first. If none of them has enough
    free nodes, the remaining types compete on the cost of their nodes. Raise UsageError if no node
    type could hold the job even on an empty cluster.
    """
    expected_load = model.expected_load(request.user, request.app)
    now = current_conditions(model, free, readings)
    reasons = [_explain_load(expected_load)]
    if isinstance(readings, LiveState):
        reasons.append("The nodes' latest readings come from `coldaisle watch`.")
    warnings = [*model.staleness_warnings(), *now.warnings]
    ranked, others = _list_options(model, request)
    if not ranked and not others:
        raise UsageError(_too_large_message(model, request))
    if len(now.over_limit):
        skipped = _short_hostlist(model, now.over_limit)
        reasons.append(f"Skipped nodes that are at or above a temperature limit: {skipped}.")
    if now.worsened is not None and now.worsened.any():
        faulty = _short_hostlist(model, np.flatnonzero(now.worsened))
        reasons.append(f"Nodes that have just worsened, failed or slowed are taken last: {faulty}.")
    if len(unfit := model.fleet.unfit_hosts):
        named = _short_hostlist(model, unfit)
        reasons.append(f"Nodes that are down, faulty, slow or throttling are taken last: {named}.")
    if best := _best_pick(model, request, expected_load, now, [*([o] for o in ranked), others]):
        reasons += _explain_pick(model, request, expected_load, best, ranked)
        setting = best.option.setting
        clocks = model.known_clocks(request.user, request.app)
        clock = next((one for one in clocks if one.node_type == setting.node_type), None)
        if clock:
            reasons.append(f"A GPU clock of {clock.gpu_freq_mhz:.0f} MHz has a {clock.basis} gain.")
        return Decision(
            "run",
            expected_load.intensity,
            model.fleet.node[best.hosts].tolist(),
            setting.node_type or None,
            best.option.cores or None,
            setting.threads,
            setting.freq_mhz,
            setting.mem_freq_mhz,
            setting.power_cap_w,
            setting.basis,
            None if math.isnan(best.cpu_c) else round(best.cpu_c, 1),
            reasons,
            warnings,
            clock.gpu_freq_mhz if clock else None,
        )
    if len(now.over_limit):
        reasons.append("Too few suitable nodes are free and below the temperature limits.")
    else:
        reasons.append("Too few suitable nodes are free.")
    return Decision("wait", expected_load.intensity, reasons=reasons, warnings=warnings)


def _best_pick(
    model: PlacementModel,
    request: PlacementRequest,
    expected_load: ExpectedLoad,
    now: Conditions,
    rounds: list[list[_Option]],
) -> _Pick | None:
    """Return the cheapest pick of the first round of options that needs no unfit node.

    If every round needs one, return the first round's that has a pick at all.
    """
    fallback = None
    for options in rounds:
        picks = (_pick_hosts(model, request, expected_load, now, option) for option in options)
        if best := min(filter(None, picks), key=lambda pick: pick.cost, default=None):
            if best.cost * best.option.width < UNFIT_COST / 2:
                return best
            fallback = fallback or best
    return fallback


def _list_options(
    model: PlacementModel, request: PlacementRequest
) -> tuple[list[_Option], list[_Option]]:
    """Return two lists that together have one option for each node type that could hold the job.

    The first list has the types with an EDP estimate, best first. The second has the other types,
    on which the job would run exactly as requested.
    """
    fleet, known = model.fleet, model.known_settings(request.user, request.app)
    ranked, others = list[_Option](), list[_Option]()
    for name, (eligible, min_cores, max_cores, max_gpus) in fleet.node_types.items():
        width = request.nodes or (
            math.ceil(request.cpus / max_cores) if request.cpus and max_cores else 1
        )
        if max_gpus and not request.nodes:
            width = max(width, math.ceil(request.gpus / max_gpus))
        requested_cores = request.cpus and math.ceil(request.cpus / width)
        estimates = [row for row in known if row.node_type in (name, "")]
        if tuned := best_settings(estimates, requested_cores or max_cores, width > 1):
            setting = tuned[0]._replace(node_type=name)
        else:
            setting = Setting(name, edp_js=estimates[0].edp_js if estimates else None)
        default_cores = max_cores if width > 1 else min(max_cores, 1)
        cores = setting.threads or requested_cores or default_cores
        if request.partition:
            eligible = eligible[_partition_mask(model, request.partition)[eligible]]
        if max_cores and cores > min_cores:
            eligible = eligible[fleet.cores[eligible] >= cores]
        if request.gpus:
            eligible = eligible[fleet.gpus[eligible] >= request.gpus / width]
        if request.memory_gb:
            memory = fleet.memory_gb[eligible]
            eligible = eligible[(memory >= request.memory_gb / width) | (memory == 0)]
        if len(eligible) >= width:
            (ranked if estimates else others).append(_Option(setting, cores, width, eligible))
    # A node type that was swept only at other thread counts has no `time_s`. Its EDP is less
    # certain, so it comes after the types that have a setting for this job.
    return sorted(ranked, key=lambda o: (o.setting.time_s is None, o.setting.edp_js)), others


def _partition_mask(model: PlacementModel, name: str) -> np.ndarray:
    """Return a mask of the nodes in a partition. An empty name selects every node."""
    if name and name not in model.partitions:
        if close := difflib.get_close_matches(name, model.partitions, n=1):
            hint = f"Did you mean {close[0]}?"
        else:
            hint = "Omit the partition, and list its free nodes instead."
        raise UsageError(f"No job is known to have run in the partition {name!r}. {hint}")
    allowed = np.full(len(model.fleet), not name)
    if name:
        allowed[model.partitions[name]] = True
    return allowed


def _pick_hosts(
    model: PlacementModel,
    request: PlacementRequest,
    expected_load: ExpectedLoad,
    now: Conditions,
    option: _Option,
) -> _Pick | None:
    """Return the cheapest free hosts for one option, or None if too few are free."""
    fleet, cost_model = model.fleet, model.cost_model
    hosts = option.eligible[now.free_cores[_as_slice(option.eligible)] >= max(option.cores, 1)]
    if len(hosts) < option.width:
        return None
    index = _as_slice(hosts)
    size_known = fleet.cores[hosts[0]] > 0
    per_core = cost_model.share_per_core[index]
    load = now.load[index] + expected_load.load * (option.cores if size_known else 1) * per_core
    before_c, after_c = now.cpu_c[index], cost_model.temperature(hosts, load)
    if now.offset_c is not None:
        after_c += now.offset_c[index]
    if size_known:
        free_share = (now.free_cores[index] - option.cores) * per_core
    else:
        free_share = np.zeros(len(hosts))
    uses_gpus = request.gpus > 0 or expected_load.intensity == "gpu"
    costs = cost_model.costs(index, free_share, before_c, after_c, expected_load.load, uses_gpus)
    if now.worsened is not None:
        costs += UNFIT_COST * now.worsened[index]
    if uses_gpus and fleet.speeds_differ:
        costs = with_like_speeds(costs, fleet.speed[index], option.width)
    racks = fleet.rack[hosts] if _should_spread(request, expected_load, option) else None
    best = pick_cheapest(costs, option.width, racks)
    cpu_c = math.nan if math.isnan(fleet.cpu_c[hosts[best[0]], 0]) else float(after_c[best].max())
    closest = best[(after_c[best] - fleet.cpu_limit_c[hosts[best]]).argmax()]
    closest_c = math.nan if math.isnan(cpu_c) else float(after_c[closest])
    limit_c, cost = float(fleet.cpu_limit_c[hosts[closest]]), costs[best].sum() / option.width
    return _Pick(option, hosts[best], cost, cpu_c, closest_c, limit_c, len(hosts))


def _as_slice(hosts: np.ndarray) -> np.ndarray | slice:
    """Return sorted hosts as a slice if they are consecutive, because slicing makes no copy."""
    first, last = int(hosts[0]), int(hosts[-1])
    return slice(first, last + 1) if last - first + 1 == len(hosts) else hosts


def _should_spread(request: PlacementRequest, expected_load: ExpectedLoad, option: _Option) -> bool:
    return request.spread and option.width > 1 and expected_load.load >= _MIN_LOAD_TO_SPREAD


def _explain_load(expected_load: ExpectedLoad) -> str:
    if not expected_load.source:
        return "Nothing is known about this user or application, so the job is assumed to be heavy."
    return (
        f"Past jobs of {expected_load.source} are labelled {expected_load.intensity}."
        f" This job is expected to put {expected_load.load:.0%} of full load on its cores."
    )


def _explain_pick(
    model: PlacementModel,
    request: PlacementRequest,
    expected_load: ExpectedLoad,
    pick: _Pick,
    ranked: list[_Option],
) -> Iterator[str]:
    """Yield the reasons for the chosen node type and setting, and then for the chosen nodes."""
    fleet, setting, cpu_c, limit = model.fleet, pick.option.setting, pick.closest_c, pick.limit_c
    if ranked and pick.option is not ranked[0]:
        best_type = ranked[0].setting.node_type
        why = (
            "is where it usually runs"
            if ranked[0].setting.basis == "default"
            else "would be best by EDP"
        )
        yield f"Node type {best_type} {why}, but too few of its nodes are free."
    if setting.edp_js and not setting.time_s:
        yield (
            "The application's sweeps rank the node types, but have no setting on this type for"
            " this number of CPUs."
        )
    elif setting.basis == "default":
        yield "No change of node type, threads or CPU clock has been shown to lower this job's EDP."
    else:
        scope = "" if pick.option is ranked[0] else " on the node types that are free"
        yield f"This setting has the lowest {setting.basis} EDP{scope}: {setting.edp_js:.3g} J·s."
    among = f"Among the free nodes that fit ({pick.candidate_count:,})"
    if math.isnan(cpu_c):
        yield f"There is no heat model. {among}, the choice uses the scores in `node_placement`."
    elif cpu_c >= limit:
        yield (
            f"The CPU may reach {cpu_c:.0f} °C, which is at or above the limit of"
            f" {limit:g} °C. {among}, this is still the best choice."
        )
    else:
        yield (
            f"The CPU should reach {cpu_c:.0f} °C, which is {limit - cpu_c:.0f} °C below"
            f" the limit. {among}, this choice best keeps cool nodes and whole nodes free."
        )
    if request.gpus and pick.option.width > 1 and fleet.speeds_differ:
        yield (
            "Nodes of like speed are preferred. The job will run at the pace of its slowest, which"
            f" is {fleet.speed[pick.hosts].min():.0%} of their peers'."
        )
    if fleet.unfit[pick.hosts].any():
        yield "A chosen node is down, faulty, slow or throttling, as too few others are free."
    if (score_c := fleet.score_c[pick.hosts].max()) >= _NOTABLY_WARM_C and cpu_c < limit:
        yield (
            f"A chosen node scores {score_c:.0f} °C above its peers, but should stay below the"
            " limit with this job."
        )
    if not fleet.cores[pick.hosts[0]]:
        yield (
            "The size of these nodes is unknown, so the job is assumed to fit. Add an inventory to"
            " give their size."
        )
    if extra_pct := round(100 * (fleet.extra_power[pick.hosts].mean())):
        direction = "more" if extra_pct > 0 else "less"
        yield (
            f"The chosen nodes draw {abs(extra_pct)}% {direction} power than other nodes for the"
            " same work."
        )
    if _should_spread(request, expected_load, pick.option):
        if racks := set(fleet.rack[pick.hosts].tolist()) - {""}:
            noun = "rack" if len(racks) == 1 else "racks"
            yield f"The job spans {len(racks)} {noun}."
        else:
            yield "The job is not spread, because the racks of its nodes are unknown."
    elif request.spread and pick.option.width > 1:
        yield "The job is too light to need spreading over racks."


def _too_large_message(model: PlacementModel, request: PlacementRequest) -> str:
    if not len(model.fleet):
        return "No nodes are known. Add telemetry or an inventory, then run `coldaisle run`."
    sizes = " ".join(
        _describe_nodes(model, name, mask)
        for name, type_mask in model.fleet.type_masks.items()
        if (mask := type_mask & _partition_mask(model, request.partition)).any()
    )
    return f"No node type could ever hold this job. {sizes} Ask for fewer resources."


def _describe_nodes(model: PlacementModel, node_type: str, mask: np.ndarray) -> str:
    """Return a sentence that gives the number and the size of the nodes in `mask`."""
    fleet, count, noun = model.fleet, int(mask.sum()), f"{node_type} node".lstrip()
    size = (
        f"{fleet.cores[mask].max():g} CPUs, {fleet.gpus[mask].max():g} GPUs"
        f" and {fleet.memory_gb[mask].max():g} GB"
    )
    if count == 1:
        return f"There is 1 {noun}, with {size}."
    return f"There are {count} {noun}s, each with {size}."


def _short_hostlist(model: PlacementModel, hosts: np.ndarray, max_names: int = 20) -> str:
    """Name the first hosts in a host list, and count the rest."""
    names = fold_hostlist(model.fleet.node[hosts[:max_names]].tolist())
    if len(hosts) > max_names:
        return f"{names} and {len(hosts) - max_names:,} more"
    return names
