"""SQL queries on the lake with DuckDB. Every table and every file in sql/ is a view."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from graphlib import TopologicalSorter
from importlib.resources import files
from itertools import product
from typing import TYPE_CHECKING

import polars as pl

from coldaisle.core.atomic import write_text
from coldaisle.core.errors import ColdaisleError, UsageError
from coldaisle.core.tables import TABLES, Table
from coldaisle.core.tables.traces import TRACES

from .parquet import require_intact
from .store import Lake
from .traces import read_traces

if TYPE_CHECKING:
    import duckdb

# The tables and queries that answer most questions.
FIRST_TABLES = (
    *("attention", "node_status", "hotspots", "node_days", "telemetry"),
    *("jobs_with_energy", "energy_by_user", "energy_ledger", "placement", "findings"),
)
# SQL with one of these words may list or use views that it does not name, so it gets all of them.
_CATALOGUE = re.compile(r"\b(show|information_schema|duckdb_\w+|pg_\w+|sqlite_\w+|query\w*)\b")


@dataclass(frozen=True)
class NamedQuery:
    """A query from a file in sql/. `meaning` and `columns` come from the file's first comments."""

    meaning: str
    columns: dict[str, str]
    sql: str


@cache
def named_queries() -> dict[str, NamedQuery]:
    """Return the queries in sql/, by file name without the extension.

    A file begins with a comment that says what the query returns. The next ones describe its
    columns, as in "-- jobs: Number of jobs" or "-- As in nodes: rack, slot", where * means all.
    """
    queries = {}
    for file in sorted(files("coldaisle.sql").iterdir(), key=lambda file: file.name):
        if file.name.endswith(".sql"):
            comments, _, sql = file.read_text("utf-8").partition("\n\n")
            meaning, *lines = (line.removeprefix("-- ") for line in comments.splitlines())
            columns = dict(line.split(": ", 1) for line in lines)
            queries[file.name.removesuffix(".sql")] = NamedQuery(meaning, columns, sql.strip())
    return queries


def catalogue() -> pl.DataFrame:
    """List the tables and named queries with what they hold. The ten to start with come first."""
    rows = [(name, "query", named.meaning) for name, named in named_queries().items()]
    rows += [(table.name, "table", table.meaning) for table in (*TABLES.values(), TRACES)]
    order = {name: place for place, name in enumerate(FIRST_TABLES)}
    rows.sort(key=lambda row: order.get(row[0], len(order)))
    return pl.DataFrame(rows, ["name", "kind", "meaning"], orient="row")


def _comments(lake: Lake, names: Iterable[str]) -> Iterator[str]:
    """Yield the statements that describe some views and their columns."""
    for name in sorted(names):
        meaning = (TABLES.get(name) or named_queries()[name]).meaning
        yield f"COMMENT ON VIEW {name} IS {_quoted(meaning)}"
        for column, text in _meanings(lake, name).items():
            yield f'COMMENT ON COLUMN {name}."{column}" IS {_quoted(text)}'


def _meanings(lake: Lake, name: str) -> dict[str, str]:
    """Describe the columns of a table or a named query."""
    if name in TABLES:
        return _table_meanings(lake, TABLES[name])
    meanings: dict[str, str] = {}
    for column, text in named_queries()[name].columns.items():
        if column.startswith("As in "):
            source = _meanings(lake, column.removeprefix("As in "))
            meanings |= source if text == "*" else {n: source[n] for n in text.split(", ")}
        else:
            meanings[column] = text
    return meanings


def _table_meanings(lake: Lake, table: Table) -> dict[str, str]:
    """Describe a table's declared columns, its `day`, and the single sensors of its last month."""
    meanings = {column.name: column.meaning for column in table.columns}
    if not (table.daily and lake.files(table)):
        return meanings
    sensors = {column.name: column.members for column in table.columns if column.members}
    # A query that reads a damaged file will name it.
    with suppress(ColdaisleError, OSError, pl.exceptions.PolarsError):
        newest = lake.days(table)[-31:] if sensors else []
        stored = lake.scan_days(table, newest).collect_schema().names()
        for name, members in sensors.items():
            meanings |= dict.fromkeys(members.among(stored), f"One of the sensors behind `{name}`")
        if "day" in pl.scan_parquet(lake.files(table)[-1], glob=False).collect_schema():
            meanings.setdefault("day", "UTC day")
    return meanings


def write_views(lake: Lake) -> None:
    """Write lake/views.sql, which defines every view for `duckdb -init lake/views.sql`."""
    views = _views(lake, names := {*TABLES, *named_queries()})
    views += _comments(lake, (n for n in names if n not in TABLES or lake.files(TABLES[n])))
    write_text(
        lake.root / "views.sql", "SET TimeZone = 'UTC';\n" + "".join(f"{v};\n" for v in views)
    )


def run_query(lakes: Lake | Mapping[str, Lake], text: str) -> pl.DataFrame:
    """Run read-only SQL on one lake, or on several by their clusters' names, and return the result.

    `text` may also be just the name of a table or a named query. Raise `UsageError` if the SQL is
    invalid or is not a SELECT.
    """
    text = text.strip()
    if re.fullmatch(r"\w+", text):
        close = difflib.get_close_matches(
            text.lower(), [*TABLES, *named_queries(), TRACES.name], n=1
        )
        if close and close[0] != text.lower():
            raise UsageError(f"There is no table or query {text}. Did you mean {close[0]}?")
        text = f"FROM {text}"
    # Creating a view reads its files' footers, so only the views that the query may need are made.
    wanted = (
        {*TABLES, *named_queries()} if _CATALOGUE.search(text.lower()) else _views_used_by(text)
    )
    tables = [table for name, table in TABLES.items() if name in wanted]
    read = partial(_execute_query, lakes, text, wanted)
    for lake in _each(lakes):
        read = partial(lake.read_consistently, tables, read)
    return read()


def _each(lakes: Lake | Mapping[str, Lake]) -> Iterable[Lake]:
    return [lakes] if isinstance(lakes, Lake) else lakes.values()


def _execute_query(lakes: Lake | Mapping[str, Lake], text: str, wanted: set[str]) -> pl.DataFrame:
    """Run the SQL `text` in a new DuckDB connection that has the `wanted` tables and queries."""
    import duckdb

    with duckdb.connect(config={"autoinstall_known_extensions": False}) as db:
        try:
            if not _only_reads(db, text):
                raise UsageError("Queries are read-only: give a SELECT, or the name of a table.")
            db.execute("SET TimeZone = 'UTC'")
            if re.search(rf"(?i)\b{TRACES.name}\b", text):
                wanted = wanted | {TRACES.name}
            if isinstance(lakes, Lake):
                _create_views(db, lakes, wanted)
            else:
                _create_joint_views(db, lakes, wanted)
            if _CATALOGUE.search(text.lower()):
                first = next(iter(_each(lakes)))
                db.execute(";".join(_comments(first, wanted - {TRACES.name})))
            return _as_frame(db.sql(text))
        except duckdb.Error as error:
            mistakes = duckdb.ParserException | duckdb.CatalogException | duckdb.BinderException
            if not isinstance(error, mistakes):
                for lake, table in product(_each(lakes), wanted & TABLES.keys()):
                    require_intact(lake.files(TABLES[table]))
            raise UsageError(f"{error}\n`coldaisle query` lists the tables and queries.") from None


def _create_views(db: "duckdb.DuckDBPyConnection", lake: Lake, wanted: set[str]) -> None:
    """Create one lake's `wanted` tables and named queries in the connection's current schema."""
    for name in wanted & TABLES.keys():
        if not lake.files(TABLES[name]):
            db.from_arrow(TABLES[name].empty().to_arrow()).create_view(name)
    if TRACES.name in wanted:
        db.from_arrow(read_traces(lake.root.with_name(TRACES.name)).to_arrow()).create(TRACES.name)
    for view in _views(lake, wanted):
        db.execute(view)


def _create_joint_views(
    db: "duckdb.DuckDBPyConnection", lakes: Mapping[str, Lake], wanted: set[str]
) -> None:
    """Create views that stack the lakes' rows, with the column `cluster` in front.

    Each lake has its views in a schema of its own, so a named query never joins the rows of two
    clusters.
    """
    schemas = {f"site_{number}": cluster for number, cluster in enumerate(lakes, 1)}
    for schema, cluster in schemas.items():
        db.execute(f"CREATE SCHEMA {schema}; USE {schema}")
        _create_views(db, lakes[cluster], wanted)
    db.execute("USE main")
    for name in wanted:
        parts = (
            f"SELECT {_quoted(cluster)} AS cluster, * FROM {schema}.{name}"
            for schema, cluster in schemas.items()
        )
        db.execute(f"CREATE VIEW {name} AS {' UNION ALL BY NAME '.join(parts)}")


def _quoted(text: str) -> str:
    """Return text as an SQL string."""
    return "'{}'".format(text.replace("'", "''"))


def _as_frame(result: "duckdb.DuckDBPyRelation") -> pl.DataFrame:
    """Convert a DuckDB result to a Polars frame.

    Intervals become seconds, infinite times become null, and other types that Polars lacks become
    text.
    """

    def portable(number: int, name: str, kind: str) -> str:
        value = f"#{number}"
        if kind == "INTERVAL":
            value = f"epoch({value})"
        elif kind == "DATE" or (kind.startswith("TIMESTAMP") and "[" not in kind):
            value = f"if(isfinite({value}), {value}, NULL)"
        elif re.search(r"\b(INTERVAL|UNION|BIT|BLOB|BIGNUM|VARIANT|UUID|TIME WITH)\b", kind):
            value += "::VARCHAR"
        return '{} AS "{}"'.format(value, name.replace('"', '""'))

    columns = enumerate(zip(result.columns, map(str, result.types), strict=True), 1)
    return pl.DataFrame(
        result.project(", ".join(portable(n, *column) for n, column in columns)).pl()
    )


def _only_reads(db: "duckdb.DuckDBPyConnection", text: str) -> bool:
    """Return whether `text` has at least one statement, and every statement is a query."""
    from duckdb import StatementType

    statements = db.extract_statements(text)
    for statement in statements:
        if statement.type == StatementType.MULTI:
            # Any statement that contains a PIVOT has this type, even one that writes. Only a query
            # can be parsed as a subquery, so this raises an error for anything else.
            db.extract_statements(f"FROM ({statement.query.rstrip().rstrip(';')}\n)")
        elif statement.type != StatementType.SELECT:
            return False
    return bool(statements)


def _views_used_by(sql: str) -> set[str]:
    """Return the tables and named queries that `sql` may use, directly or through a query."""
    names = set(re.findall(r"\w+", sql.lower()))
    queries = names & named_queries().keys()
    return (names & TABLES.keys()).union(
        queries, *(_views_used_by(named_queries()[q].sql) for q in queries)
    )


def _views(lake: Lake, names: set[str]) -> list[str]:
    """Return the statements that create the named views, each after the views that it uses."""
    tables = [t for t in TABLES.values() if t.name in names and lake.files(t)]
    queries = {name: query.sql for name, query in named_queries().items() if name in names}
    order = TopologicalSorter(
        {n: sorted(_views_used_by(sql) & queries.keys()) for n, sql in queries.items()}
    )
    return [_table_view(lake, table) for table in tables] + [
        f"CREATE OR REPLACE VIEW {name} AS\n{queries[name]}" for name in order.static_order()
    ]


def _table_view(lake: Lake, table: Table) -> str:
    """Return the statement that creates a view of the table's Parquet files."""
    # Escape the path's glob characters and quotes.
    folder = re.sub(r"[*?\[]", r"[\g<0>]", str(lake.root / table.name)).replace("'", "''")
    files = f"'{folder}/**/*.parquet', union_by_name = true, hive_partitioning = false"
    if "/day=" in lake.files(table)[-1].removeprefix(str(lake.root)):
        # Until a lake of format 1 is migrated, only its folders' names say the day.
        files = f"'{folder}/day=*/*.parquet', union_by_name = true, hive_types = {{'day': DATE}}"
    # As in `scan_slices`, a declared column that no file has is null.
    declared = ", ".join(f'NULL AS "{name}"' for name in table.schema)
    return (
        f"CREATE OR REPLACE VIEW {table.name} AS FROM read_parquet({files})"
        f" UNION ALL BY NAME SELECT {declared} WHERE false"
    )
