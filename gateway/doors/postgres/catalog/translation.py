"""A client's catalog query as a script for DuckDB: the relations that it reads, and then the query."""

from collections.abc import Sequence
from typing import Any

from sqlglot import exp, parse_one
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers

from gateway.doors.postgres.catalog.contents import Viewer, entries
from gateway.doors.postgres.catalog.functions import (
    ONE_ROW_FUNCTIONS,
    TABLE_FUNCTIONS,
    Change,
    Functions,
    function_name,
)
from gateway.doors.postgres.catalog.macros import call, macros_for
from gateway.doors.postgres.catalog.relations import RELATIONS
from gateway.doors.postgres.catalog.routing import named_tables, parse_for_catalog, relation_name
from gateway.doors.postgres.errors import PgError
from gateway.doors.postgres.values import OF_DUCKDB, TEXT, Field, PgType, encode
from policy.types import quote_value
from rewriter.binding.parse import parameter_number, unsupported
from rewriter.tree import CHARACTERS_PER_NODE, check_size

_ROW_SOURCES = (exp.Identifier, exp.GenerateSeries, exp.Explode, exp.Unnest, exp.Query)
_MATCHES = {"~": "", "~*": "i", "!~": "", "!~*": "i"}


def translate(
    sql: str, params: Sequence[Any], types: Sequence[PgType], viewer: Viewer
) -> tuple[tuple[str, ...], list[Change]]:
    """The script, and the settings that running the query changes."""
    query = normalize_identifiers(parse_for_catalog(sql).query, dialect="postgres")
    _check_shape(query)
    _check_uses(query, params)
    _name_outputs(query)
    _quote_parameters(query, params, types)
    read = {_point_at_relation(table) for table in named_tables(query)}
    functions = Functions(viewer)
    try:
        for node in reversed(list(query.walk())):  # Children come before their parents.
            if number := parameter_number(node):
                new: exp.Expr | None = _parameter(params[number - 1], types[number - 1])
            else:
                new = functions.rewrite(node) or _syntax(node)
            if new is not None and new is not node:
                node.replace(new)
        text = query.sql("duckdb", identify=True, comments=False)
    except (SqlglotError, AttributeError, LookupError, TypeError, ValueError):
        raise PgError("0A000", "This catalog query is not supported.", "Try information_schema.") from None
    macros = macros_for(text)
    read |= {name for name in RELATIONS for macro in macros if f'"{name}"' in macro}
    rows = list(entries(viewer))
    tables = [RELATIONS[name].create_sql([row for of, row in rows if of == name]) for name in sorted(read)]
    return (*tables, *macros, text), functions.changes


def _check_shape(query: exp.Expr) -> None:
    """Table functions are how DuckDB reaches files and its own settings, so only a few are let through."""
    if writes := query.find(exp.Into, exp.DML, exp.DDL, exp.Command):
        raise unsupported(writes)
    for source in query.find_all(exp.Table, exp.Lateral):
        known = function_name(source.this) in (*TABLE_FUNCTIONS, *ONE_ROW_FUNCTIONS)
        if not (known or isinstance(source.this, _ROW_SOURCES)):
            raise unsupported(source.this or source)
        if function_name(source.this) in ONE_ROW_FUNCTIONS:
            source.meta["one_row"] = function_name(source.this)  # By then the call is rewritten.


def _check_uses(query: exp.Expr, params: Sequence[Any]) -> None:
    """Each use of a parameter is written out."""
    sizes = [len(str(v)) // CHARACTERS_PER_NODE + (len(v) if isinstance(v, list) else 0) for v in params]
    check_size(sum(sizes[number - 1] for number in map(parameter_number, query.walk()) if number))


def _name_outputs(query: exp.Expr) -> None:
    """Names unnamed columns as Postgres would, since clients read them by name."""
    for select in query.find_all(exp.Select):
        for item in list(select.expressions):
            if not isinstance(item, exp.Alias | exp.Column | exp.Star):
                inner = item
                while isinstance(inner, exp.Cast | exp.Paren | exp.Window):
                    inner = inner.this
                name = inner.name if isinstance(inner, exp.Column | exp.Dot) else function_name(inner)
                alias = exp.Alias(alias=exp.to_identifier(name or "?column?"))
                item.replace(alias)
                alias.set("this", item)


def _quote_parameters(query: exp.Expr, params: Sequence[Any], types: Sequence[PgType]) -> None:
    """COPY takes no parameters, so asyncpg has the server spell them. DuckDB would spell some otherwise."""
    for node in list(query.find_all(exp.Func)):
        if function_name(node) == "quote_literal":
            value = next(node.iter_expressions(), node)
            if isinstance(value, exp.Cast) and value.to.is_type(exp.DType.TEXT):
                value = value.this
            if not (number := parameter_number(value.this if isinstance(value, exp.Cast) else value)):
                continue
            text = encode(params[number - 1], Field("", types[number - 1]), binary=False)
            node.replace(_parameter(None if text is None else exp.Literal.string(text.decode()).sql(), TEXT))


def _point_at_relation(table: exp.Table) -> str:
    name = relation_name(table)
    if name not in RELATIONS:
        raise PgError(
            "42P01", f"The catalog has no relation {name[:130]}.", "Try information_schema.columns."
        )
    if not table.alias:
        table.set("alias", exp.TableAlias(this=exp.to_identifier(table.name)))
    table.set("this", exp.to_identifier(name))
    table.set("db", None)
    table.set("catalog", None)
    return name


def _parameter(value: Any, type: PgType) -> exp.Expr:
    """A NULL or an empty list keeps its type, so that a statement's columns do not change with its values."""
    if value not in (None, []):
        return _literal(value)
    scalar = next((name for name, known in OF_DUCKDB.items() if known == (type.element or type)), "TEXT")
    return exp.cast(
        _literal(value), scalar.replace("ENUM", "TEXT") + "[]" * bool(type.element), dialect="duckdb"
    )


def _literal(value: Any) -> exp.Expr:
    if isinstance(value, list):
        return exp.Array(expressions=[_literal(item) for item in value])
    return parse_one(quote_value(value), read="duckdb")


def _syntax(node: exp.Expr) -> exp.Expr | None:
    """Rewrites the Postgres syntax that sqlglot does not translate."""
    match node:
        case exp.Column() if node.db:
            return exp.Column(this=node.this, table=node.args["table"])
        case exp.Dot() if isinstance(node.this, exp.Identifier) and node.this.name == "information_schema":
            return node.right
        case exp.Collate():
            return node.left
        case exp.ByteString():
            return exp.Literal.string(node.name)
        case exp.Operator() if (operator := node.text("operator").removeprefix("pg_catalog.")) in _MATCHES:
            matches = call(
                "regexp_matches", node.this, node.expression, exp.Literal.string(_MATCHES[operator])
            )
            return exp.not_(matches) if operator.startswith("!") else matches
        case exp.Operator() if node.text("operator").endswith(".="):
            return exp.EQ(this=node.this, expression=node.expression)
        case exp.Like() | exp.ILike() if not isinstance(node.parent, exp.Escape):
            return exp.Escape(this=node.copy(), expression=exp.Literal.string("\\"))
        case exp.Anonymous() if node.name.lower() == "all" and node.expressions[0].is_string:
            quantified = exp.All(this=node.expressions[0])
            return _syntax(quantified) or quantified
        case exp.Any() | exp.All() if node.this.unnest().is_string:
            items = node.this.unnest().name.strip("{}").split(",")
            node.set("this", exp.paren(_literal([item.strip(' "') for item in items if item])))
        case exp.Table() if body := TABLE_FUNCTIONS.get(function_name(node.this)):
            return exp.Subquery(this=parse_one(body, read="duckdb"), alias=node.args.get("alias"))
        case exp.Table() if node.meta.get("one_row"):
            name = exp.to_identifier(node.alias or node.meta["one_row"])
            row = exp.select(exp.alias_(node.this, next(iter(node.alias_column_names), name.name)))
            return exp.Subquery(this=row, alias=exp.TableAlias(this=name), joins=node.args.get("joins"))
        case exp.Table() | exp.Unnest() if isinstance(node, exp.Unnest) or isinstance(node.this, exp.Func):
            # A function's alias names its one column too.
            alias = node.args.get("alias")
            if alias and not alias.columns:
                alias.set("columns", [alias.this.copy()])
    return None
