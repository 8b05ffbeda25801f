"""The versions of each node's BIOS and GPU driver, which come as labels or as columns of text."""

from collections.abc import Mapping

import polars as pl

from coldaisle.core.tables import NODE_VERSIONS

from .gpu_identities import UNKNOWN_TEXT, first_and_last_of_days

# The labels that give each version. ipmi_exporter calls the BIOS the system's firmware.
_LABELS = {
    "bios_version": ("biosversion", "systemfirmwareversion"),
    "driver_version": ("dcgmfidriverversion", "driverversion"),
}
VERSION_LABELS = frozenset(label for labels in _LABELS.values() for label in labels)
# The metrics that exist only to carry such labels.
INFO_METRICS = ("node_dmi_info", "ipmi_bmc_info", "nvidia_smi_gpu_info")
# A longer text is no version.
_MAX_CHARS = 80


def versions_in(tags: Mapping[str, str]) -> dict[str, str]:
    """Return the versions in a series' labels, whose keys must be normalised."""
    return {
        name: next((tags[label] for label in labels if label in tags), "")
        for name, labels in _LABELS.items()
    }


def labelled_versions(records: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `node_versions` in records that may have the fields of `Series`."""
    rows = (
        records.filter(pl.col(name) != "").select(
            "time", "node", software=pl.lit(name), version=name
        )
        for name in _LABELS
        if name in records
    )
    return version_rows(pl.concat([NODE_VERSIONS.empty(), *rows]))


def version_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Return rows of `node_versions`, from rows whose `software` is the name of a column."""
    if rows.is_empty():
        return rows
    version = pl.col("version").cast(pl.String).str.strip_chars().str.head(_MAX_CHARS)
    rows = rows.with_columns(version, pl.col("software").str.strip_suffix("_version"))
    known = rows.drop_nulls().filter(~pl.col("version").str.contains(UNKNOWN_TEXT))
    return first_and_last_of_days(known).unique(NODE_VERSIONS.key, maintain_order=True)
