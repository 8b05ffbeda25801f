"""From energy and heat to predictions, the placement tables and the exports."""

import dagster as dg
import polars as pl

from coldaisle.edp.history import from_history
from coldaisle.edp.sweeps import from_sweeps
from coldaisle.lake.exports import exported, publish_exports
from coldaisle.lake.fingerprint import fingerprint
from coldaisle.lake.store import Lake
from coldaisle.placement.applications import placement
from coldaisle.placement.checks import faults
from coldaisle.placement.node_order import node_placement
from coldaisle.settings import Settings
from coldaisle.tables import (
    EDP_ESTIMATES,
    ENERGY_LEDGER,
    HEAT_MODELS,
    HOTSPOTS,
    INVENTORY,
    JOB_ENERGY,
    JOBS,
    MODEL_SCORES,
    NODE_PLACEMENT,
    NODE_THERMAL,
    NODES,
    PLACEMENT,
    SWEEPS,
    USER_PROFILES,
)
from coldaisle.thermal.model import heat_scores

from .incremental import Frames, Result, table_asset
from .run import Run

_EXPORTED = (PLACEMENT, NODE_PLACEMENT, USER_PROFILES)


@table_asset(
    EDP_ESTIMATES,
    MODEL_SCORES,
    reads=[JOBS, JOB_ENERGY, INVENTORY, SWEEPS, HEAT_MODELS],
    sections=["edp"],
    version=1,
    group="placement",
)
def predictors(lake: Lake, settings: Settings) -> Frames:
    history = from_history(
        lake.read(JOBS), lake.read(JOB_ENERGY), lake.read(INVENTORY), settings.edp
    )
    sweeps = from_sweeps(lake.read(SWEEPS), settings.edp)
    estimates, scores = zip(history, sweeps, strict=True)
    return [pl.concat(estimates), pl.concat([*scores, heat_scores(lake.read(HEAT_MODELS))])]


@table_asset(
    PLACEMENT,
    NODE_PLACEMENT,
    reads=[EDP_ESTIMATES, NODES, NODE_THERMAL, HOTSPOTS],
    sections=["placement"],
    version=1,
    group="placement",
)
def placement_tables(lake: Lake, settings: Settings) -> Frames:
    nodes, thermal, hotspots = (lake.read(table) for table in (NODES, NODE_THERMAL, HOTSPOTS))
    return [
        placement(lake.read(EDP_ESTIMATES)),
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
@dg.asset(deps=[table.name for table in (*_EXPORTED, ENERGY_LEDGER)], group_name="outputs")
def exports(site: dg.ResourceParam[Run]) -> Result:
    """The placement tables and users' labels as Parquet, CSV and JSON, switched as one set."""
    link = site.folder.exports
    stamp = fingerprint([site.lake.fingerprint(table) for table in _EXPORTED])
    if exported(link) != stamp:
        publish_exports(link, stamp, {table.name: site.lake.read(table) for table in _EXPORTED})
    return dg.MaterializeResult(
        data_version=dg.DataVersion(stamp), metadata={"path": dg.MetadataValue.path(link)}
    )
