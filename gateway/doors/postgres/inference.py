"""What can be said of a statement before its parameters have values."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import Any

from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.annotate_types import annotate_types
from sqlglot.optimizer.qualify import qualify
from sqlglot.schema import MappingSchema

from gateway.doors.postgres import values as pg
from gateway.doors.postgres.values import PgType
from policy.types import Value
from rewriter.binding.parse import anonymous_name, parameter_number

_STAND_INS: dict[PgType, Value] = {
    pg.BOOL: True,
    **dict.fromkeys((pg.INT2, pg.INT4, pg.INT8, pg.OID), 1),
    **dict.fromkeys((pg.FLOAT4, pg.FLOAT8), 0.5),
    pg.NUMERIC: Decimal("0.5"),
    pg.DATE: date(2000, 1, 1),
    **dict.fromkeys((pg.TIMESTAMP, pg.TIMESTAMPTZ), pg.EPOCH),
    pg.INTERVAL: "1 day",
}
_TEXT_STAND_INS = ("1", "day", "2000-01-01", "1 day", "%Y", None)
_TEXT_BY_PLACE = {"unit": "day", "zone": "UTC", "format": "YYYY"}
_COMPARED = (exp.Predicate, exp.Coalesce, exp.Nullif, exp.Greatest, exp.Least)
_WHOLE_ARGUMENTS = ("decimals", "start", "length", "part_index")
_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod)
_OF_SQLGLOT = {"TIMESTAMPNTZ": pg.TIMESTAMP, "TIMESTAMPTZ": pg.TIMESTAMPTZ, "INTERVAL": pg.INTERVAL}


def parameter_types(query: exp.Expr, tables: Mapping[str, Mapping[str, str]]) -> dict[int, PgType]:
    """By number, for the parameters whose place calls for a type. `tables` has each column's DuckDB type."""
    query = query.copy()
    for table in query.find_all(exp.Table):
        table.set("db", None)
    with suppress(SqlglotError):  # The planner will say what is wrong, in its own words.
        schema = MappingSchema(
            {name: dict(types) for name, types in tables.items() if types}, dialect="duckdb"
        )
        query = qualify(query, dialect="duckdb", schema=schema, validate_qualify_columns=False)
        query = annotate_types(query, schema=schema, dialect="duckdb")
        # One parameter's type may give the next its own, as in `x % $1 = $2`.
        for node, type in _typed(query):
            if type.category in "ND" and not isinstance(node.parent, exp.Cast):
                node.replace(exp.cast(node, type.spelling, dialect="postgres"))
        query = annotate_types(query, schema=schema, dialect="duckdb")
    return {parameter_number(node) or 0: type for node, type in _typed(query)}


def _typed(query: exp.Expr) -> list[tuple[exp.Expr, PgType]]:
    return [(node, type) for node in query.walk() if parameter_number(node) and (type := _expected(node))]


def _expected(node: exp.Expr) -> PgType | None:
    parent = node.parent
    if isinstance(parent, exp.Paren):
        return _expected(parent)
    if isinstance(parent, exp.Cast):
        return _pg_type(parent.to)
    if isinstance(parent, exp.Any | exp.All) or (parent and anonymous_name(parent) in ("all", "some")):
        return (_expected(parent) or pg.TEXT).array
    if isinstance(parent, exp.Array):
        return (_expected(parent) or pg.TEXT).element
    if isinstance(parent, exp.Limit | exp.Offset | exp.Fetch) or node.arg_key in _WHOLE_ARGUMENTS:
        return pg.INT8
    if isinstance(parent, exp.Left | exp.Right) and node.arg_key == "expression":
        return pg.INT8
    if anonymous_name(parent) == "width_bucket":
        return pg.INT8 if node.index == 3 else pg.NUMERIC
    if isinstance(parent, exp.PercentileCont | exp.PercentileDisc | exp.Pow):
        return pg.FLOAT8
    if isinstance(parent, exp.Where | exp.Connector | exp.Not):
        return pg.BOOL
    if isinstance(parent, _COMPARED + _ARITHMETIC):
        others = [other for other in parent.iter_expressions() if other is not node]
        if isinstance(parent, exp.Mul) and isinstance(others[0], exp.Interval):
            return pg.INT8
        type = next(filter(None, (_pg_type(other.type) for other in others)), None)
        # What is added to a time is not a time.
        return None if type and type.category != "N" and isinstance(parent, _ARITHMETIC) else type
    return None


def _pg_type(type: exp.DataType | None) -> PgType | None:
    if type is None:
        return None
    if not isinstance(type.this, exp.DType) or type.this == exp.DType.USERDEFINED:
        return {"oid": pg.OID, "oid_array": pg.OID.array}.get(type.sql("postgres").lower().strip('"'))
    if type.is_type(exp.DType.ARRAY):
        return (_pg_type(next(iter(type.expressions), None)) or pg.TEXT).array
    if type.this in exp.DataType.INTEGER_TYPES:
        return pg.INT8
    return (_OF_SQLGLOT | pg.OF_DUCKDB).get(type.this.name)


def stand_ins(query: exp.Expr, types: Sequence[PgType]) -> Iterator[list[Any]]:
    """Made-up parameters, to try in turn: the tree does not always show what a text must say."""
    placed = {
        number: _TEXT_BY_PLACE[key]
        for node in query.walk()
        if (number := parameter_number(node)) and (key := _place(node)) in _TEXT_BY_PLACE
    }
    for text in _TEXT_STAND_INS:
        values = [_STAND_INS.get(t.element or t, placed.get(n, text)) for n, t in enumerate(types, 1)]
        yield [[value] if type.element else value for value, type in zip(values, types, strict=True)]
        if text not in values:
            return


def _place(node: exp.Expr) -> str:
    if isinstance(node.parent, exp.Cast | exp.Paren):
        return _place(node.parent)
    if anonymous_name(node.parent) in ("to_char", "to_date", "to_timestamp") and node.index:
        return "format"
    return "unit" if isinstance(node.parent, exp.Extract) and node.arg_key == "this" else node.arg_key or ""
