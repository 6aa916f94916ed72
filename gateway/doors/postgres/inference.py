"""What can be said of a statement before its parameters have values."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from decimal import Decimal

from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.annotate_types import annotate_types
from sqlglot.optimizer.qualify import qualify
from sqlglot.schema import MappingSchema

from gateway.doors.postgres import values as pg
from gateway.doors.postgres.values import Field, PgType
from policy.errors import Refused
from policy.types import Value
from rewriter.binding.parse import Statement, parameter_number, parse
from rewriter.binding.select import bind
from rewriter.facts import Facts
from rewriter.tree import Names

_STAND_INS: dict[PgType, Value] = {
    pg.BOOL: True,
    **dict.fromkeys((pg.INT2, pg.INT4, pg.INT8, pg.OID), 1),
    **dict.fromkeys((pg.FLOAT4, pg.FLOAT8), 0.5),
    pg.NUMERIC: Decimal("0.5"),
    pg.DATE: date(2000, 1, 1),
    **dict.fromkeys((pg.TIMESTAMP, pg.TIMESTAMPTZ), pg.EPOCH),
}
_TEXT_STAND_INS = ("1", "day", "2000-01-01", "1 day", "%Y", None)
_COMPARED = (exp.Predicate, exp.Coalesce, exp.Nullif, exp.Greatest, exp.Least)
_WHOLE_ARGUMENTS = ("decimals", "start", "length")
_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod)


def parameter_types(statement: Statement, facts: Facts) -> dict[int, PgType]:
    """By number, for the parameters whose place in the query calls for a type."""
    query = statement.query.copy()
    with suppress(SqlglotError):  # The planner will say what is wrong, in its own words.
        tables = {
            table: {name: type.sql for name, type in known.columns.items()}
            for table, known in facts.tables.items()
            if known.columns
        }
        schema = MappingSchema(dict(tables), dialect="duckdb")
        query = qualify(query, dialect="duckdb", schema=schema, validate_qualify_columns=False)
        query = annotate_types(query, schema=schema, dialect="duckdb")
    return {
        number: type
        for node in query.walk()
        if (number := parameter_number(node)) and (type := _expected(node))
    }


def _expected(node: exp.Expr) -> PgType | None:
    parent = node.parent
    if isinstance(parent, exp.Paren):
        return _expected(parent)
    if isinstance(parent, exp.Cast):
        return _pg_type(parent.to)
    if isinstance(parent, exp.Limit | exp.Offset | exp.Fetch) or node.arg_key in _WHOLE_ARGUMENTS:
        return pg.INT8
    if isinstance(parent, exp.Where | exp.Connector | exp.Not):
        return pg.BOOL
    if isinstance(parent, _COMPARED + _ARITHMETIC):
        types = (_pg_type(other.type) for other in parent.iter_expressions() if other is not node)
        type = next(filter(None, types), None)
        # What is added to a time is not a time.
        return None if type and type.category != "N" and isinstance(parent, _ARITHMETIC) else type
    return None


def _pg_type(type: exp.DataType | None) -> PgType | None:
    if type is None or not isinstance(type.this, exp.DType):
        return None
    if type.this in exp.DataType.INTEGER_TYPES:
        return pg.INT8
    named = {"TIMESTAMPNTZ": pg.TIMESTAMP, "TIMESTAMPTZ": pg.TIMESTAMPTZ, **pg.OF_DUCKDB}
    return named.get(type.this.name)


def stand_in_fields(sql: str, types: Sequence[PgType], facts: Facts, dialect: str) -> list[Field]:
    """The columns, with made-up parameters. It stops short of a plan, which could refuse a made-up date."""
    refusals = []
    for text in _TEXT_STAND_INS:
        params = [_STAND_INS.get(type, text) for type in types]
        try:
            return bound_fields(sql, params, facts, dialect)
        except Refused as refusal:
            refusals.append(refusal)
            if text not in params:
                break
    raise refusals[0]


def bound_fields(sql: str, params: Sequence[Value], facts: Facts, dialect: str) -> list[Field]:
    outputs = bind(parse(sql, dialect).query, facts, params, dialect, Names()).outputs
    return [Field.of(name, value.type.sql) for name, value in outputs]


def is_probe(statement: Statement) -> bool:
    """Whether its text alone shows that it has no rows. BI tools learn a table's columns in this way."""
    query = statement.query
    if statement.explain or not isinstance(query, exp.Select):
        return False
    limit, where = query.args.get("limit"), query.args.get("where")
    if isinstance(limit, exp.Limit) and limit.expression == exp.Literal.number(0):
        return True
    # An aggregate has a row even over nothing, so only plain columns count.
    plain = all(isinstance(item.unalias(), exp.Star | exp.Column | exp.Literal) for item in query.expressions)
    grouped = any(query.args.get(clause) for clause in ("group", "having", "order", "qualify"))
    return bool(where and plain and not grouped and _is_false(where.this))


def _is_false(condition: exp.Expr) -> bool:
    condition = condition.unnest()
    if isinstance(condition, exp.And):
        return any(map(_is_false, condition.flatten()))
    if isinstance(condition, exp.EQ):
        return {condition.left, condition.right} == {exp.Literal.number(0), exp.Literal.number(1)}
    return condition == exp.false()
