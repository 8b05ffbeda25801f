"""From heat and predictions to the placement tables and the exports."""

import dagster as dg
import polars as pl

from coldaisle.lake.exports import exported, publish_exports, table_files
from coldaisle.lake.fingerprint import fingerprint
from coldaisle.lake.store import Lake
from coldaisle.placement import guide
from coldaisle.placement.applications import placement
from coldaisle.placement.checks import faults
from coldaisle.placement.fitting import Fitted, make_guide
from coldaisle.placement.node_order import node_placement
from coldaisle.settings import Settings
from coldaisle.tables import (
    APP_FORECASTS,
    APP_PROFILES,
    EDP_ESTIMATES,
    ENERGY_LEDGER,
    HOTSPOTS,
    NODE_PLACEMENT,
    NODE_THERMAL,
    NODES,
    PLACEMENT,
    TABLES,
    USER_PROFILES,
)

from .incremental import Frames, Result, table_asset
from .run import Run

_EXPORTED = (PLACEMENT, NODE_PLACEMENT, USER_PROFILES, APP_PROFILES)
_FITTED = [TABLES[name] for name in Fitted._fields]
_EXPORTS_VERSION = 1


@table_asset(
    PLACEMENT,
    NODE_PLACEMENT,
    reads=[EDP_ESTIMATES, APP_FORECASTS, NODES, NODE_THERMAL, HOTSPOTS],
    sections=["placement"],
    version=1,
    group="placement",
)
def placement_tables(lake: Lake, settings: Settings) -> Frames:
    nodes, thermal, hotspots = (lake.read(table) for table in (NODES, NODE_THERMAL, HOTSPOTS))
    return [
        placement(pl.concat([lake.read(EDP_ESTIMATES), lake.read(APP_FORECASTS)])),
        node_placement(nodes, thermal, hotspots, settings.placement),
    ]


@dg.asset_check(asset=PLACEMENT.name, additional_deps=[NODE_PLACEMENT.name], blocking=True)
def placement_is_sound(site: dg.ResourceParam[Run]) -> dg.AssetCheckResult:
    """Figures are positive, ranks have no holes, and every node is placed once per intensity."""
    broken = faults(site.lake.read(PLACEMENT), site.lake.read(NODE_PLACEMENT))
    return dg.AssetCheckResult(
        passed=not broken, description=f"Broken rules: {'; '.join(broken) or 'none'}"
    )


# The ledger is a dependency so that its check guards the exports too.
@dg.asset(deps=[table.name for table in (PLACEMENT, *_FITTED, ENERGY_LEDGER)], group_name="outputs")
def exports(site: dg.ResourceParam[Run]) -> Result:
    """The placement tables, the profiles and the guide of `place`, switched as one set."""
    link, lake, settings = site.folder.exports, site.lake, site.settings
    tables = [lake.fingerprint(table) for table in (PLACEMENT, *_FITTED)]
    stamp = fingerprint(_EXPORTS_VERSION, tables, settings.limits, settings.placement)
    if exported(link) != stamp:
        files = table_files({table.name: lake.read(table) for table in _EXPORTED})
        files[guide.FILE] = make_guide(Fitted(*map(lake.read, _FITTED)), settings).dump()
        publish_exports(link, stamp, files)
    return dg.MaterializeResult(
        data_version=dg.DataVersion(stamp), metadata={"path": dg.MetadataValue.path(link)}
    )
