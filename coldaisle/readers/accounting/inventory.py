"""The reader for a node inventory. Each row describes one node, or a host list of equal nodes."""

from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from coldaisle.core.tables import INVENTORY

from ..context import ParseContext, Rows, first_reject_reason
from ..text.columns import (
    NODE_NAMES,
    column_text,
    is_absent,
    locate_columns,
    record_column_meanings,
    totals_row_check,
)
from ..text.numbers import parse_plain_numbers
from ..text.sheets import Block
from ..text.times import TimeParser
from .hostlists import BAD_HOST_LIST, expand_hostlists
from .inventory_cells import TYPED_FORMS

# Each of these maps a column to the other names that a header may give it, separated by spaces.
_TEXTS = {
    "node": f"{NODE_NAMES} nodes name",
    "room": "hall",
    "rack": "cabinet",
    "chassis": "enclosure",
    "node_type": "type model hardware",
    "cooling": "",
    "loop": "coolantloop coolingloop waterloop",
    "cdu": "",
}
# A larger number of GPUs is the name of a model, such as 4090.
_MAX_GPUS = 128
_COUNTS = {"slot": "u ru rackunit position positionu", "cores": "cpus ncpus", "gpus": "ngpus gpu"}
_NUMBERS = _COUNTS | {
    "memory_gb": "memgb ramgb memorygib ramgib memory ram mem",
    "rack_limit_kw": "rackpowerlimitkw rackcapacitykw rackkw",
}
_TIMES = {"in_service_from": "", "in_service_until": ""}
_COLUMNS = _TEXTS | _NUMBERS | _TIMES
# No count or size of one node is larger than this.
_MAX_NUMBER = 1e9
# A plain number under a heading with no unit is in gigabytes only if it is below this.
_MAX_UNITLESS_GB = 16_000


def is_header(names: Sequence[str], context: ParseContext) -> bool:
    """Return whether the names include a node column and at least one other inventory column."""
    found = locate_columns(names, _COLUMNS)
    return "node" in found and len(found) > 1


def read(blocks: Iterable[Block], context: ParseContext) -> Iterator[Rows]:
    """Yield the `inventory` rows and the rejects of each block, with one row for each host."""
    clock = TimeParser(context.parsing, context.time_forms)
    for block in blocks:
        positions = locate_columns(block.names, _COLUMNS)
        if "rack" in positions:  # In NetBox's export, a location is a room.
            positions = locate_columns(block.names, {"room": "location"}) | positions
        record_column_meanings(block.names, positions, context)
        cells = {name: column_text(block, position) for name, position in positions.items()}
        values = _typed_values(block, positions, clock, context)
        nodes = pl.DataFrame(cells | values).with_columns(
            block.cells["line"], node=expand_hostlists(cells["node"])
        )
        nodes = nodes.with_columns(
            first_reject_reason(
                totals_row_check(cells["node"]),
                (pl.col("node").is_null(), BAD_HOST_LIST),
                (pl.col("node").list.len() == 0, "the node is missing"),
            )
        )
        odd_cells = (
            nodes.filter(
                pl.col("reason").is_null(), pl.col(name).is_null(), ~is_absent(pl.lit(cells[name]))
            ).select("line", reason=pl.lit(f"{name} is not understood, and is left empty"))
            for name in values
        )
        whole_rows = nodes.drop_nulls("reason").select("line", "reason")
        yield context.rejects(block.rejected_lines(pl.concat([whole_rows, *odd_cells])))
        nodes = INVENTORY.conform(nodes.filter(pl.col("reason").is_null()).explode("node"))
        differ = pl.any_horizontal(pl.exclude("node").drop_nulls().n_unique().over("node") > 1)
        if len(conflicting := nodes.filter(differ)):
            context.warn(
                "listed_twice",
                f"The inventory lists {conflicting['node'][0]} twice with different values. The"
                " first value is used. Remove one of the rows.",
            )
        yield INVENTORY, nodes


def _typed_values(
    block: Block, positions: dict[str, str], clock: TimeParser, context: ParseContext
) -> dict[str, pl.Series]:
    """Parse the columns of numbers and dates. A cell that is not understood becomes null."""
    numeric, dated = ([name for name in group if name in positions] for group in (_NUMBERS, _TIMES))
    plain = parse_plain_numbers(block, [positions[name] for name in numeric], context)
    times = clock.utc_candidates([block.cells[positions[name]] for name in dated])
    values = {name: early for name, (early, _) in zip(dated, times, strict=True)}
    for name in numeric:
        number, heading = pl.lit(plain[positions[name]]), block.names[int(positions[name])]
        if name == "memory_gb" and "g" not in heading.lower():
            number = pl.when(number < _MAX_UNITLESS_GB).then(number)
        if heading == "Position (U)":  # NetBox has half units.
            number = number.floor()
        if name == "gpus":
            number = pl.when(number <= _MAX_GPUS).then(number)
        text = pl.lit(column_text(block, positions[name])).str.to_lowercase()
        value = pl.coalesce(number, TYPED_FORMS[name](text))
        fits = value.is_between(0, _MAX_NUMBER) & ((value % 1 == 0) | (name not in _COUNTS))
        values[name] = pl.select(pl.when(fits).then(value)).to_series()
    return values
