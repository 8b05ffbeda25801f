"""The answers of `whatif` about power: whether more nodes fit, and what a cap on GPUs would do."""

import polars as pl

from coldaisle.analysis.facility.capacity import DAYS, with_more_nodes
from coldaisle.analysis.facility.racks import NEAR_LIMIT
from coldaisle.core.errors import UsageError
from coldaisle.core.tables import NODE_STEPS, NODES, RACK_DAYS
from coldaisle.lake.site import SitePaths
from coldaisle.reports.lookup.find import suggestions
from coldaisle.reports.lookup.racks import find_rack, rack_names
from coldaisle.reports.view import View

from .output import Format, show

_VERDICTS = {
    "yes": "They fit under its limit of {limit_kw:g} kW.",
    "no": "They do not fit under its limit of {limit_kw:g} kW.",
    "perhaps": "They may not fit under its limit of {limit_kw:g} kW.",
    None: "It has no limit. Give rack_limit_kw in the inventory, or rack_kw under [limits].",
}


def add_nodes(site: SitePaths, count: int, node_type: str, rack: str, style: Format) -> None:
    """Print a rack's peak with more nodes. The type may be left out if the rack has only one."""
    view = View(site.lake, site.settings)
    racks, nodes = rack_names(view), site.lake.read(NODES)
    found = find_rack(view, rack)
    if found.is_empty():
        close = ", ".join(suggestions(rack, racks["name"]) if rack else [])
        hint = f"Did you mean {close}?" if close else "`coldaisle query rack_days` lists them."
        raise UsageError(
            f"--add needs --rack with the name of a rack, and {rack!r} is none. {hint}"
        )
    place = found.row(0, named=True)
    own = nodes.filter(pl.col("room").eq_missing(place["room"]), rack=place["rack"])
    if not node_type and own["node_type"].n_unique() == 1:
        node_type = own["node_type"][0]
    if node_type not in (types := sorted(set(nodes["node_type"].drop_nulls()))):
        listed = ", ".join(types) or "none, as the inventory has no column node_type"
        raise UsageError(f"--add needs --type with a type of node. The types are {listed}.")
    days = sorted(set(view.days_back(DAYS)) & set(site.lake.days(RACK_DAYS)))
    answer = with_more_nodes(site.lake, days, place, node_type, count)
    if style is not Format.TABLE:
        show(answer, style)
        return
    row = answer.row(0, named=True)
    is_near = row["fits"] == "yes" and row["new_peak_kw"] >= NEAR_LIMIT * row["limit_kw"]
    warning = " That is so near the limit that the rack would have a ticket." if is_near else ""
    source = "by its PDUs" if row["method"] == "pdu" else "by the sum of its nodes"
    print(
        f"With {count} more of the type {node_type}, rack {place['name']} would peak at about"
        f" {row['new_peak_kw']:.1f} kW (90% interval {row['new_peak_low_kw']:.1f} to"
        f" {row['new_peak_high_kw']:.1f}). {_VERDICTS[row['fits']].format(**row)}{warning}\n"
        f"It peaked at {row['peak_kw']:.1f} kW in the last {row['days']} days, {source}."
        f" If each new node drew its highest power just then, it would reach {row['worst_kw']:.1f}"
        f" kW.\nThis is modelled, for jobs like those of these days. Peaks shorter than"
        f" {row['step_s'] / 60:,.0f} minutes do not show."
    )


def cap_gpus(site: SitePaths, cap_w: float, style: Format) -> None:
    """Print what a power cap on each GPU would have done. JSON has the users and racks as lists."""
    from coldaisle.analysis.clocks.caps import cap_effects

    view = View(site.lake, site.settings)
    days = sorted(set(view.days_back(DAYS)) & set(site.lake.days(NODE_STEPS)))
    totals, users, racks = cap_effects(site.lake, site.settings, days, cap_w)
    users = view.with_pseudonyms(users)
    if style is not Format.TABLE:
        lists = {"users": users.to_struct().implode(), "racks": racks.to_struct().implode()}
        show(totals.with_columns(**lists) if style is Format.JSON else totals, style)
        return
    row = totals.row(0, named=True)
    print(
        f"In the last {row['days']} days, {row['gpu_hours_above']:,.0f} of {row['gpu_hours']:,.0f}"
        f" GPU-hours were above {cap_w:g} W."
    )
    if not row["gpu_hours_above"]:
        return
    low, high = row["kwh_saved_low"], row["kwh_saved_high"]
    energy = f"There is no clear effect on energy, from {high:,.0f} kWh less to {-low:,.0f} more."
    if low * high > 0:
        least, most = sorted(map(abs, (low, high)))
        energy = (
            f"It would {'save' if low > 0 else 'cost another'} {abs(row['kwh_saved']):,.0f} kWh"
            f" ({least:,.0f} to {most:,.0f})."
        )
    print(
        f"With that cap, their work would take {row['slowdown']:.0%} longer"
        f" ({row['slowdown_low']:.0%} to {row['slowdown_high']:.0%}). {energy} That counts the rest"
        " of each node, which runs for longer.\nThis is modelled, and the ranges are 90% intervals."
    )
    percent = (pl.col("^slowdown.*$") * 100).round(1).name.suffix("_pct")
    tables = {
        "The users who would feel it:": users.select(
            "user_name", pl.col("gpu_hours").round(), percent
        ),
        "The racks' peaks:": racks.drop(column.name for column in racks if not column.count()),
    }
    for title, rows in tables.items():
        if len(rows):
            print(f"\n{title}")
            show(rows, max_rows=15)
