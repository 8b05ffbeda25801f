"""Slurm's host lists, such as `d09n[01-02,07],login1`."""

import math
import re
from itertools import product

import polars as pl

from . import limits

BAD_HOST_LIST = (
    f"the node list is malformed, or names over {limits.HOSTS_PER_JOB:,} hosts, the limit"
)
_NONE = {"", "none assigned", "none", "(null)", "n/a", "[]"}
_NAME = r"(?:[\w.:/@-]|\[\d{1,12}(?:-\d{1,12})?(?:,\d{1,12}(?:-\d{1,12})?)*\])++"


def expand(hostlist: str) -> list[str] | None:
    """Distinct hosts in order, with their padding kept; None if the list is malformed or huge."""
    if hostlist.lower() in _NONE:
        return []
    if re.fullmatch(r"""[\[{]\s*['"a-zA-Z].*[\]}]""", hostlist):
        hostlist = re.sub("""['"]""", "", hostlist[1:-1]).strip()  # A list as a program printed it.
    if not re.fullmatch(rf"{_NAME}(?:[,;|\s]+{_NAME})*+,?", hostlist):
        return None
    hosts: list[str] = []
    for name in re.findall(_NAME, hostlist):
        pieces = re.split(r"[\[\]]", name)
        spans = [[_span(item) for item in piece.split(",")] for piece in pieces[1::2]]
        count = math.prod(sum(len(numbers) for numbers, _ in group) for group in spans)
        if len(hosts) + count > limits.HOSTS_PER_JOB or not all(n for g in spans for n, _ in g):
            return None
        choices = [[piece] for piece in pieces]
        choices[1::2] = [[f"{n:0{width}}" for ns, width in group for n in ns] for group in spans]
        hosts += map("".join, product(*choices))
    return list(dict.fromkeys(hosts))


def expand_column(hostlists: pl.Series) -> pl.Series:
    """Each distinct list is expanded once. An empty cell is an empty list."""
    texts = hostlists.fill_null("").alias("text")
    distinct = texts.unique()
    joined = [None if (hosts := expand(text)) is None else ",".join(hosts) for text in distinct]
    names = pl.Series(joined, dtype=pl.String).str.extract_all("[^,]+")
    known = pl.DataFrame({"text": distinct, "nodes": names})
    return texts.to_frame().join(known, "text", "left", maintain_order="left")["nodes"]


def _span(item: str) -> tuple[range, int]:
    first, _, last = item.partition("-")
    return range(int(first), int(last or first) + 1), len(first)
