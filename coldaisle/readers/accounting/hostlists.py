"""The expansion of whole columns of Slurm host lists, such as `d09n[01-02,07],login1`."""

import polars as pl

from coldaisle.core.errors import ReadError
from coldaisle.core.hostlist import HOSTLIST_ITEM, VALID_HOSTLIST_ITEM

from .. import limits

BAD_HOST_LIST = (
    f"the node list is malformed, or exceeds the limit of {limits.HOSTS_PER_JOB:,} hosts"
)
# Ways to say that a job has no hosts, in lower case.
_NO_HOSTS = ["none assigned", "none", "(null)", "n/a", "[]"]


def expand_hostlists(hostlists: pl.Series) -> pl.Series:
    """Expand each host list into its distinct host names, in order and with leading zeros kept.

    A list that is malformed or names too many hosts gives null. A missing list gives no hosts.
    """
    texts = hostlists.fill_null("")
    distinct, text = texts.unique(), pl.col("text")
    # Remove the brackets and quotes from a list that a program printed, such as ['a', 'b'].
    unquoted = text.str.replace(r"""^[\[{]\s*(['"a-zA-Z].*)[\]}]$""", "${1}")
    # A quote within a name stays, because the name without it would be another node's.
    unquoted = unquoted.str.replace_all(r"""(^|[,;|\s])['"]+""", "${1}").str.replace_all(
        r"""['"]+($|[,;|\s])""", "${1}"
    )
    lists = distinct.to_frame("text").select(
        text=pl.when(text.str.to_lowercase().is_in(_NO_HOSTS)).then(pl.lit("")).otherwise(unquoted)
    )
    lists = lists.with_row_index("list").with_columns(
        valid=text.str.contains(
            rf"^(?:{VALID_HOSTLIST_ITEM}(?:[,;|\s]+{VALID_HOSTLIST_ITEM})*,?)?$"
        )
    )
    names = (
        lists.filter("valid")
        .select("list", name=text.str.extract_all(HOSTLIST_ITEM))
        .explode("name")
    )
    refused = pl.Series(dtype=pl.UInt32)
    while names["name"].str.contains("[", literal=True).any():
        names, too_large = _expand_first_bracket(names)
        refused.append(too_large)
    hosts = names.unique(maintain_order=True).group_by("list").agg(nodes="name")
    nodes = lists.join(hosts, "list", "left", maintain_order="left").select(
        nodes=pl.when(pl.col("valid") & ~pl.col("list").is_in(refused.implode())).then(
            pl.col("nodes").fill_null([])
        )
    )
    return nodes["nodes"][texts.cast(pl.Enum(distinct)).to_physical()]


def _expand_first_bracket(names: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """Expand the first bracket of each name. Return the new names and the lists that were refused.

    The column `list` numbers the host lists. A list is refused if it has too many hosts, or a range
    that runs backwards.
    """
    first, last = pl.col("first").cast(pl.Int64), pl.coalesce("last", "first").cast(pl.Int64)
    spans = (
        names.with_columns(
            pl.col("name").str.splitn("[", 2).struct.rename_fields(["before", "rest"])
        )
        .unnest("name")
        .with_columns(pl.col("rest").str.splitn("]", 2).struct.rename_fields(["span", "after"]))
        .unnest("rest")
        .with_columns(pl.col("span").str.split(","))
        .explode("span")
        .with_columns(pl.col("span").str.splitn("-", 2).struct.rename_fields(["first", "last"]))
        .unnest("span")
        .with_columns(count=(last - first + 1).fill_null(1))
        .with_columns(
            bad=((pl.col("count").sum() > limits.HOSTS_PER_JOB) | (pl.col("count").min() < 1)).over(
                "list"
            )
        )
    )
    good = spans.filter(~pl.col("bad"))
    if good["count"].sum() > limits.HOSTS_PER_BATCH:
        raise ReadError(
            f"The file's node lists exceed the limit of {limits.HOSTS_PER_BATCH:,} hosts in 16 MiB"
            " of text. Split the file into smaller ones."
        )
    number = pl.col("number").cast(pl.String).str.zfill(pl.col("first").str.len_bytes())
    expanded = (
        good.with_columns(number=pl.int_ranges(first, last + 1))
        .explode("number")
        .select("list", name=pl.concat_str("before", number, "after", ignore_nulls=True))
    )
    return expanded, spans.filter("bad")["list"]
