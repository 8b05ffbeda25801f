"""The answers of `whatif` about power: whether more nodes fit a rack."""

import polars as pl

from coldaisle.analysis.facility.capacity import DAYS, with_more_nodes
from coldaisle.core.errors import UsageError
from coldaisle.core.tables import NODES, RACK_DAYS
from coldaisle.lake.site import SitePaths
from coldaisle.reports.lookup.find import suggestions
from coldaisle.reports.lookup.racks import rack_names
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
    found = racks.filter(pl.col("name").str.to_lowercase() == rack.lower())
    if found.is_empty():
        close = ", ".join(suggestions(rack, racks["name"]) if rack else [])
        hint = f"Did you mean {close}?" if close else "`coldaisle query rack_days` lists them."
        raise UsageError(
            f"--add needs --rack with the name of a rack, and {rack!r} is none. {hint}"
        )
    place = found.sort(pl.col("name") == rack).row(-1, named=True)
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
    source = "by its PDUs" if row["method"] == "pdu" else "by its nodes, without switches"
    print(
        f"With {count} more {node_type} nodes, rack {place['name']} would peak at about"
        f" {row['new_peak_kw']:.1f} kW (90% interval {row['new_peak_low_kw']:.1f} to"
        f" {row['new_peak_high_kw']:.1f}). {_VERDICTS[row['fits']].format(**row)}\n"
        f"It peaked at {row['peak_kw']:.1f} kW in the last {row['days']} days, {source}."
        f" If each new node drew its highest power just then, it would reach {row['worst_kw']:.1f}"
        f" kW.\nThis is modelled, for jobs like those of these days. Peaks shorter than"
        f" {row['step_s'] / 60:,.0f} minutes do not show."
    )
