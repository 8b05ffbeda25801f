"""The UUID and the model of each GPU, which come as labels of its readings."""

from collections.abc import Mapping

import polars as pl

from coldaisle.core.days import DAY

_UUID_LABELS = ("uuid", "gpuuuid")
# AMD's `card_model` is often only a part number, so `card_series` comes before it.
_MODEL_LABELS = ("modelname", "gpuname", "gpumodel", "cardseries", "cardmodel", "model")
IDENTITY_LABELS = frozenset({*_UUID_LABELS, *_MODEL_LABELS, "serialnumber"})
# What tools print for a value that they do not know.
UNKNOWN_TEXT = (
    r"(?i)^\[?(n/?a|none|null|unknown.*|not supported|gpu is lost|gpu requires reset)?\]?$"
)


def gpu_identity(tags: Mapping[str, str], metric: str) -> tuple[str, str]:
    """Return the UUID and the model in a GPU's labels, whose keys must be normalised."""
    uuid, model = (
        next((tags[label] for label in labels if label in tags), "")
        for labels in (_UUID_LABELS, _MODEL_LABELS)
    )
    if "cardmodel" in tags:
        # AMD's exporter gives the UUID only if it is set up to.
        uuid = uuid or tags.get("serialnumber", "")
    if "nvidia_smi" in metric:
        # nvidia_gpu_exporter drops the `GPU-` with which NVIDIA's own tools begin a UUID.
        uuid = f"GPU-{uuid}" if len(uuid) == 36 and uuid.count("-") == 4 else uuid
        model = model or tags.get("name", "")
    return uuid, model


def identity_rows(records: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `gpu_identities` in records that have the fields of `Series`."""
    names = pl.col("uuid", "model")
    time, is_named = pl.col("time"), pl.any_horizontal(names != "")
    rows = (
        records.filter(pl.col("number") != "", is_named, part="gpu")
        .group_by("node", "number", names, DAY, maintain_order=True)
        .agg(first=time.min(), last=time.max())
        .select(
            "node", names, component="gpu" + pl.col("number"), time=pl.concat_list("first", "last")
        )
        .explode("time")
        .with_columns(pl.when(~names.str.contains(UNKNOWN_TEXT)).then(names))
        .filter(pl.any_horizontal(names.is_not_null()))
        .unique(maintain_order=True)
    )
    return first_and_last_of_days(rows)


def first_and_last_of_days(rows: pl.DataFrame) -> pl.DataFrame:
    """Keep each day's first and last of the rows that differ only in their time."""
    time, same = pl.col("time"), rows.drop("time").columns
    is_end = (time == time.min()) | (time == time.max())
    return rows.filter(is_end.over(time.dt.date(), *same))
