"""Findings about input that is missing, was rejected, or does not match other input."""

from collections.abc import Collection, Iterable, Mapping

import polars as pl

from coldaisle.core.tables import FINDINGS
from coldaisle.core.tables.locations import suggested_pattern

# For each table, the input that it requires. Each text continues a sentence that starts "It needs".
REQUIRED_INPUTS = {
    "telemetry": "sensor logs. Add them as a source in coldaisle.toml",
    "jobs": (
        "scheduler accounting, such as the output of `sacct -P`. Add that as a source in"
        " coldaisle.toml"
    ),
    "inventory": (
        "a CSV file with the columns node, rack, slot, node_type, cores and memory_gb. Without that"
        " file there is no rack map, and nodes with different hardware may be compared"
    ),
    "sweeps": (
        "a CSV file with the columns app, node_type, threads, time_s and energy_j. Without that"
        " file, coldaisle recommends no change to the settings that applications run with"
    ),
    "thermal_bands": (
        "readings from at least three nodes of one type. Inlet temperature alone is enough. CPU or"
        " exhaust temperature also works, together with power or CPU use"
    ),
    "energy_ledger": "readings of node power, or of an energy meter, in the sensor logs",
    "facility_days": (
        "readings of the facility's or the cooling's electricity meter, or the setting `pue` under"
        " [cost], together with readings of IT or node power"
    ),
    "job_days": "jobs with node lists, and power readings from those nodes on the same days",
    "user_profiles": "jobs with user names",
    "model_scores": "twenty job submissions with known energy, or sweeps of three applications",
    "placement": "sweeps, or finished jobs that have a name and known energy",
    "whatif": (
        "jobs with node lists in the latest days, and power readings from their nodes both in"
        " those days and earlier"
    ),
}


def finding(kind: str, severity: str, rows: pl.DataFrame, **columns: pl.Expr | str) -> pl.DataFrame:
    """Turn each of `rows` into a row of `findings` with the given kind and severity.

    `columns` sets further columns, such as `message`. A plain string there is the name of a column.
    """
    return FINDINGS.conform(
        rows.with_columns(**columns, kind=pl.lit(kind), severity=pl.lit(severity))
    )


def missing_inputs(has_rows: Mapping[str, bool]) -> pl.DataFrame:
    """Return a finding for each empty table, which names the input that would fill it.

    `counts` gives the number of rows in each table.
    """
    empty = [
        (name, f"The table `{name}` is empty. It needs {needs}.")
        for name, needs in REQUIRED_INPUTS.items()
        if not has_rows[name]
    ]
    return finding(
        "missing_input",
        "info",
        pl.DataFrame(empty, {"subject": pl.String, "message": pl.String}, orient="row"),
    )


def nodes_without_comparison(thermal: pl.DataFrame) -> pl.DataFrame:
    """Return a finding for each group of peers with nodes that cannot be compared at equal load.

    `thermal` is `node_thermal`.
    """
    groups = thermal.filter(evidence_h=0).group_by("peers").agg(pl.min("node"), value=pl.len())
    message = pl.format(
        "Nodes in the group '{}' that cannot be compared with similar nodes at the same load: {},"
        " such as {}. They are still judged against their limits and their own past. The"
        " comparison needs CPU or exhaust temperature,"
        " and power, from at least three nodes at a similar load. CPU use can"
        " replace power only if no node in the group reports power.",
        "peers",
        "value",
        "node",
    )
    return finding("missing_input", "info", groups, subject=pl.lit("node_thermal"), message=message)


def misfiled_nodes(peers: pl.DataFrame) -> pl.DataFrame:
    """Return a finding for each group with nodes whose power belies their `node_type`."""
    groups = (
        peers.filter("is_misfiled")
        .sort("node")
        .group_by(subject="peers")
        .agg(value=pl.len(), examples=pl.col("node").head(3).str.join(", "))
    )
    message = pl.format(
        "Nodes whose power, at idle and at full load, is not that of their node_type: {}, such as"
        " {}. They are compared with this group instead. Correct the inventory.",
        "value",
        "examples",
    )
    return finding("misfiled_nodes", "warning", groups, message=message)


def name_pattern(nodes: pl.DataFrame) -> pl.DataFrame:
    """Suggest a pattern that reads rack and slot from node names, if no node has a known rack."""
    pattern = None if nodes["rack"].count() else suggested_pattern(nodes["node"].to_list())
    message = (
        f"No node has a known rack. If the numbers in node names such as {nodes['node'].min()!s}"
        f" are the rack and the slot, set pattern = '{pattern}' under [names] in coldaisle.toml."
    )
    rows = [{"subject": "nodes", "message": message}] if pattern else []
    return finding("name_pattern", "info", pl.DataFrame(rows, FINDINGS.schema))


def odd_pdus(racks: pl.DataFrame, nodes: pl.DataFrame) -> pl.DataFrame:
    """Return a finding for each rack in one day of `rack_days` whose PDUs do not fit it."""
    metered = racks.drop_nulls("pdus")
    unmatched = metered.join(nodes, "rack", "anti").filter(nodes["rack"].count() > 0)
    messages = {
        "unmatched_pdu": (
            unmatched,
            "This PDU's name holds no rack of the inventory, so it counts as a rack of its own. Put"
            " the rack into its name, as in pdu-r03-a, or give its readings a `rack` label.",
        ),
        "low_pdus": (
            metered.filter(method="nodes"),
            "This rack's PDUs read less than its nodes, so they are not used. Check that all of"
            " them are logged, and that their unit is stated.",
        ),
    }
    return pl.concat(
        finding(kind, "warning", rows.select(subject="rack").unique(), message=pl.lit(text))
        for kind, (rows, text) in messages.items()
    )


def unknown_noted_nodes(notes: pl.DataFrame, nodes: pl.DataFrame) -> pl.DataFrame:
    """Return a finding for each node that is named in the notes but is not in `nodes`."""
    unknown = notes.join(nodes, "node", "anti").select(subject="node").drop_nulls().unique()
    message = pl.lit(
        "This node is named in notes.toml, but is not in the inventory or the sensor logs. Check"
        " its spelling in notes.toml."
    )
    return finding("unknown_node_in_notes", "warning", unknown, message=message)


def unknown_limited_types(names: Iterable[str], nodes: pl.DataFrame) -> pl.DataFrame:
    """Return a finding for each of the `names` under [limits.node_types] that no node has."""
    known = sorted(nodes["node_type"].drop_nulls().unique())
    if known:
        fix = f"Rename the section to one of the types in the inventory: {', '.join(known)}."
    else:
        fix = "Add an inventory with the column node_type."
    message = (
        "This node type has a section under [limits.node_types] in coldaisle.toml, but no node has"
        f" this type, so its limits are not used. {fix}"
    )
    rows = [{"subject": name, "message": message} for name in names if name not in known]
    return finding("unknown_node_type", "warning", pl.DataFrame(rows, FINDINGS.schema))


def rejected_rows(rejects: pl.DataFrame) -> pl.DataFrame:
    """Return a finding for each input file that has rejected records."""
    files = (
        rejects.sort("line")
        .group_by(subject="source")
        .agg(pl.col("line", "reason").first(), value=pl.len())
    )
    message = pl.format(
        "Records in this file that could not be used: {}. The first is at line {}: {}. Run"
        " `coldaisle query rejects` to list them.",
        "value",
        "line",
        "reason",
    )
    return finding("rejected_rows", "warning", files, message=message)


def impossible_readings(bad: pl.LazyFrame) -> pl.DataFrame:
    """Return a finding for each node and sensor that has rows in `bad_readings`."""
    sensors = bad.group_by("sensor", subject="node").agg(
        pl.col("text").min(),
        value=pl.len(),
        first_seen=pl.col("time").min(),
        last_seen=pl.col("time").max(),
    )
    message = pl.format(
        "Impossible readings of {} on this node: {}, such as '{}'. They are treated as missing."
        " Check the sensor and its unit.",
        "sensor",
        "value",
        "text",
    )
    return finding("impossible_reading", "warning", sensors.collect(), message=message)


def unmatched_nodes(
    inventory: pl.DataFrame, days: pl.DataFrame, of_jobs: Collection[str]
) -> pl.DataFrame:
    """Return findings for node names that one input has and another input lacks.

    Nothing is reported as absent from an input that is empty.
    """
    names: dict[str, Collection[str] | pl.Series] = {
        "the inventory": inventory["node"],
        "telemetry": days["node"].unique(),
        "jobs": of_jobs,
    }
    rows = []
    for present_in, absent_from in (
        ("telemetry", "the inventory"),
        ("the inventory", "telemetry"),
        ("jobs", "telemetry"),
    ):
        missing = sorted(set(names[present_in]) - set(names[absent_from]))
        if missing and len(names[absent_from]):
            message = (
                f"Nodes that are in {present_in} but not in {absent_from}: {len(missing)}, such as"
                f" {', '.join(missing[:5])}. If they have other names in {absent_from}, add"
                " those names to `aliases` under [names] in coldaisle.toml."
            )
            rows.append({"subject": present_in, "value": len(missing), "message": message})
    return finding("unmatched_nodes", "warning", pl.DataFrame(rows, FINDINGS.schema))
