"""Whether a query is about the data or about the catalog.

A mistake here can't leak or mislead: the catalog has no table of the dataset, not even an empty one,
and the planner has no catalog, so a query on the wrong side fails.
"""

import re
from enum import Enum, auto
from functools import lru_cache

from sqlglot import exp

from gateway.doors.postgres.catalog.functions import is_about_the_server
from gateway.doors.postgres.catalog.relations import RELATIONS
from policy.errors import Refused
from rewriter.binding.parse import Statement, parse

_SCHEMAS = ("pg_catalog", "information_schema")
_UNREADABLE = re.compile(
    r"""(?<=::)"pg_catalog"\."(?P<array>_)?(?P<type>\w+)"|(?P<quoted>'[^']*'|"[^"]*")"""
    r"|\bpg_catalog\.(?=\w+\s*\()|(?<=::)pg_catalog\.|(?:(?<=regtype)|(?<=\boid))(?P<of_types>\[\])",
    re.IGNORECASE,
)


class Route(Enum):
    DATA = auto()
    CATALOG = auto()


def parse_for_catalog(sql: str) -> Statement:
    """Without the schema of functions and types, and with `regtype[]` and `oid[]` as words, for sqlglot."""

    def readable(found: re.Match[str]) -> str:
        if found["type"]:
            return _UNREADABLE.sub(readable, found["type"] + "[]" * bool(found["array"]))
        return "_array" if found["of_types"] else found["quoted"] or ""

    return parse(_UNREADABLE.sub(readable, sql), "postgres")


@lru_cache(maxsize=256)
def route(sql: str, tables: tuple[str, ...]) -> Route:
    try:
        statement = parse_for_catalog(sql)
    except Refused:
        return Route.DATA
    ours = {name.lower() for name in tables}
    sources = named_tables(statement.query)
    catalog = [table for table in sources if _in_catalog(table, ours)]
    if statement.explain or (sources and not catalog):
        return Route.DATA
    if not sources:  # What the planner refuses must not be answered here, in DuckDB's meaning.
        return Route.CATALOG if any(map(is_about_the_server, statement.query.walk())) else Route.DATA
    if any(table.name.lower() in ours and not _in_catalog(table, ours) for table in sources):
        raise Refused(
            "One query can't read both the catalog and the dataset's tables.", "Ask for each apart."
        )
    return Route.CATALOG


def column_types(query: exp.Expr) -> dict[str, dict[str, str]]:
    """Of the relations that a catalog query reads."""
    names = {table.name.lower(): relation_name(table).lower() for table in named_tables(query)}
    return {name: RELATIONS[full].types for name, full in names.items() if full in RELATIONS}


def relation_name(table: exp.Table) -> str:
    return f"{table.db or 'pg_catalog'}.{table.name}"


def named_tables(query: exp.Expr) -> list[exp.Table]:
    """The tables that a query reads, leaving out functions and its own WITH."""
    tables = (table for table in query.find_all(exp.Table) if isinstance(table.this, exp.Identifier))
    return [table for table in tables if table.db or not _is_cte(table)]


def _is_cte(table: exp.Table) -> bool:
    """A WITH's name is not visible in its own definition or in earlier ones, unless it is recursive."""
    node: exp.Expr = table
    while parent := node.parent:
        if isinstance(parent, exp.With):
            visible = parent.expressions if parent.recursive else parent.expressions[: node.index]
        else:
            clause = parent.args.get("with_")
            visible = clause.expressions if clause and clause is not node else []
        if any(cte.alias.lower() == table.name.lower() for cte in visible):
            return True
        node = parent
    return False


def _in_catalog(table: exp.Table, ours: set[str]) -> bool:
    name = table.name.lower()
    if table.db:
        return table.db.lower() in _SCHEMAS
    return name not in ours and f"pg_catalog.{name}" in RELATIONS
