"""What each dialect means by the SQL that all of them can write. Only what differs from DuckDB is here."""

from collections.abc import Callable

from rewriter.binding.dialects.base import Dialect
from rewriter.binding.dialects.postgres import Postgres
from rewriter.binding.dialects.presto import Presto, Trino

DIALECTS: dict[str, Callable[[Callable[[], str]], Dialect]] = {
    "duckdb": Dialect,
    "postgres": Postgres,
    "presto": Presto,
    "trino": Trino,
}
