"""The export for Slurm: node lines with features, and the job_submit script.

The script's rules are in coldaisle.lua. They read their data from a Lua table that is written here.
"""

from collections import defaultdict
from collections.abc import Mapping

from coldaisle.core.hostlist import fold_hostlist
from coldaisle.core.quoting import lua_literal
from coldaisle.placement.ladders import NO_GRADE
from coldaisle.placement.model import DEFAULT_LOADS

from .advice import Advice, read_template
from .node_lines import NodeLine, guaranteed_resources, pairs_per_node, parse_node_lines
from .slurm_conf import INCLUDE_FILE, INCLUDE_LINE, SlurmConf
from .slurm_features import (
    heat_features,
    lasting_features,
    rung_feature,
    type_feature,
    weight_feature,
)

# Once a clock's gain is measured, this share of jobs gets it. The others go on checking it.
_MEASURED_SHARE = 0.9
TABLE_FILE = "coldaisle-table.lua"
# `watch --steer` writes this file beside the others.
NOW_FILE = "coldaisle-now.lua"
MODULE_FILE = "coldaisle.lua"
SCRIPT_FILE = "job_submit.lua"
# The include file starts with this text. `apply` looks for it in files that sites have already
# installed, so do not change it.
INCLUDE_HEADER = "# Written by coldaisle from the node lines with digest "
# The include file has this line if the data knows none of its nodes.
NO_KNOWN_NODE = "# None of these nodes is in the data."


def slurm_files(advice: Advice, conf: SlurmConf) -> dict[str, str]:
    """Return the text of each Slurm file, by name."""
    lines = list(parse_node_lines(conf))
    folder = lua_literal(str(conf.folder))
    return {
        INCLUDE_FILE: _include_text(advice, conf, lines),
        TABLE_FILE: _lua_table_text(advice, conf, lines),
        MODULE_FILE: read_template(MODULE_FILE).replace("__FOLDER__", folder),
        SCRIPT_FILE: read_template(SCRIPT_FILE).replace("__FOLDER__", folder),
    }


def _has_mixed_weights(lines: list[NodeLine]) -> bool:
    """Return whether the site's nodes differ in weight."""
    return len({line.weight for line in lines if line.nodes}) > 1


def _include_text(advice: Advice, conf: SlurmConf, lines: list[NodeLine]) -> str:
    """Return the text of the include file: the site's node lines with coldaisle's features."""
    mixed_weights = _has_mixed_weights(lines)
    text = [f"{INCLUDE_HEADER}{conf.digest}. Edit those, not these."]
    if not any(node in advice.nodes for line in lines for node in line.nodes):
        text.append(NO_KNOWN_NODE)
    for line in lines:
        if not line.nodes and line.other_pairs:
            text.append(_format_node_line("DEFAULT", line.other_pairs))
        # Nodes that end up with the same settings share one line.
        nodes_by_pairs: dict[tuple[tuple[str, str], ...], list[str]] = defaultdict(list)
        for node, own in zip(line.nodes, pairs_per_node(conf, line), strict=True):
            own["Weight"] = line.weight_text
            lasting = lasting_features(advice, line, node, mixed_weights)
            own["Features"] = ",".join(line.features + lasting + heat_features(advice, line, node))
            nodes_by_pairs[tuple(own.items())].append(node)
        text += (
            _format_node_line(fold_hostlist(nodes), dict(own))
            for own, nodes in nodes_by_pairs.items()
        )
    return "".join(f"{line}\n" for line in text)


def _format_node_line(names: str, pairs: Mapping[str, str]) -> str:
    return " ".join([f"NodeName={names}", *(f"{key}={value}" for key, value in pairs.items())])


def _node_groups(advice: Advice, lines: list[NodeLine]) -> list[dict[str, object]]:
    """Group the nodes that have the same hardware, type and weight.

    The Lua script uses these groups to check that a job's preference can be met.
    """
    mixed_weights = _has_mixed_weights(lines)
    hardware_ids: dict[str, int] = {}
    groups: dict[str, dict[str, object]] = {}
    members = defaultdict(list)
    for line in lines:
        cpus, memory = guaranteed_resources(line.hardware)
        hardware_id = hardware_ids.setdefault(str(line.hardware), len(hardware_ids) + 1)
        for node in line.nodes:
            features = lasting_features(advice, line, node, mixed_weights)
            group = {
                "hardware": hardware_id,
                "cpus": cpus,
                "memory": memory,
                "weight": line.weight,
                "weight_feature": weight_feature(line),
                "features": dict.fromkeys(features, True),
            }
            groups[key := str(group)] = group
            members[key].append(node)
    return [group | {"nodes": fold_hostlist(members[key])} for key, group in groups.items()]


def _clocks(advice: Advice) -> dict[str, dict[str, dict[str, list[float]]]]:
    """Return the MHz and the share of jobs that get it, by user, application and partition.

    A job's node is not known when it is submitted, so a partition must have one type of GPU node.
    """
    model, share, fleet = advice.model, advice.steering.gpu_share, advice.model.fleet
    types = {
        name: {str(fleet.node_type[host]) for host in hosts if fleet.gpus[host]}
        for name, hosts in model.partitions.items()
    }
    shares = {"predicted": share, "measured": share and max(share, _MEASURED_SHARE)}
    return {
        user: {
            app: {
                one.partition: [round(one.gpu_freq_mhz), shares[one.basis]]
                for one in model.known_clocks(user, app)
                if types.get(one.partition, set()) <= {one.node_type}
            }
            for app in apps
        }
        for user, apps in model.clocks.items()
    }


def _lua_table_text(advice: Advice, conf: SlurmConf, lines: list[NodeLine]) -> str:
    """Return the text of coldaisle-table.lua, which holds the data that coldaisle.lua reads."""
    model, steering = advice.model, advice.steering
    # Each setting is [type feature, threads, MHz]. False or 0 means that the value is not set.
    settings = {
        user: {
            app: [
                [
                    bool(row.node_type) and type_feature(row.node_type),
                    row.threads or 0,
                    round(row.freq_mhz or 0),
                ]
                for row in rows
            ]
            for app in apps
            if (rows := model.known_settings(user, app))[0].basis != "default"
        }
        for user, apps in model.settings.items()
    }
    intensities = {
        user: {app: label for app, (label, _) in apps.items() if label != "unknown"}
        for user, apps in model.habits.items()
    }
    ladders = model.ladders
    first_grades = {
        user: {app: ladders.first_grade(load, label) for app, (label, load) in apps.items()}
        for user, apps in model.habits.items()
    }
    table = {
        "expires": advice.expires,
        "node_file": str(conf.path),
        "include": INCLUDE_LINE,
        "partitions": dict.fromkeys(steering.partitions, True),
        "share": steering.share,
        "tune": dict.fromkeys(steering.tune, True),
        "gpu_partitions": dict.fromkeys(steering.gpu_partitions, True),
        "clocks": _clocks(advice),
        "respect": dict.fromkeys(conf.limits_on_steering(steering), True),
        # Each first grade has its ladder cut to every length, from one rung up.
        "ladders": {
            grade: [
                [rung_feature(rung) for rung in ladders.rungs(grade, length)]
                for length in range(1, len(ladders.rungs(grade)) + 1)
            ]
            for grade in ladders.first_grades
            if grade != NO_GRADE
        },
        "first_grades": first_grades,
        "default_grade": ladders.first_grade(DEFAULT_LOADS["unknown"]),
        "default_memory": conf.default_memory_mb,
        "groups": _node_groups(advice, lines),
        "apps": advice.apps_by_job_name,
        "habits": intensities,
        "settings": {user: apps for user, apps in settings.items() if apps},
    }
    body = "".join(f"  {name} = {lua_literal(value, '  ')},\n" for name, value in table.items())
    return f"return {{\n{body}}}\n"
