"""Queries by which tools learn a table's columns. They are told from the query alone, and never run."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from gateway.answering.quotes.request import QueryRequest
from gateway.doors.postgres.values import Field
from policy.types import Value
from rewriter import tree
from rewriter.binding.parse import parse
from rewriter.binding.scope import Query
from rewriter.binding.select import bind
from rewriter.evaluate import evaluate
from rewriter.facts import Facts
from rewriter.render import PUBLIC
from rewriter.tree import Expr, Names, Relation

NO_ROW = (
    "LIMIT 1 over private rows is taken for a probe of the columns, and is free. "
    "A person's row is never returned, so this does not say that there is none."
)


@dataclass(frozen=True)
class Shape:
    """What binding a query shows of its result."""

    fields: Sequence[Field]
    has_no_rows: bool
    asks_for_any_row: bool


def shape_of(request: QueryRequest, facts: Facts) -> Shape:
    params = request.params or []
    return _cached_shape(request.sql, request.dialect, facts, repr(params), *params)


@lru_cache(maxsize=256)
def _cached_shape(sql: str, dialect: str, facts: Facts, _key: str, *params: Value) -> Shape:
    """`_key` spells out the parameters, since a cache takes 1, 1.0 and TRUE for one key."""
    bound = bind(parse(sql, dialect).query, facts, params, dialect, Names())
    fields = [Field.of(name, value.type.sql) for name, value in bound.outputs]
    return Shape(fields, _has_no_rows(bound.relation), _asks_for_any_row(bound))


def _has_no_rows(relation: Relation) -> bool:
    """Whatever the data, as with `WHERE 1 <> 1` or `LIMIT 0`."""
    match relation:
        case tree.Sort():
            return relation.limit == 0 or _has_no_rows(relation.input)
        case tree.Block():
            return any(map(_has_no_rows, relation.leaves)) or _never_hold(relation.conditions)
        case tree.Extend():
            return _has_no_rows(relation.input)
        case tree.Aggregate():  # Without keys it has a row even over nothing.
            return bool(relation.keys) and _has_no_rows(relation.input)
        case tree.OuterJoin():
            return relation.kind == "LEFT" and _has_no_rows(relation.left)
        case tree.Union():
            return all(_has_no_rows(branch) for branch, _ in relation.branches)
    return False


def _asks_for_any_row(query: Query) -> bool:
    """Not for the top row, and not whether there is one: no row would be a wrong answer to those."""
    last = query.relation
    any_one = isinstance(last, tree.Sort) and (last.limit, last.offset, last.order) == (1, 0, ())
    return any_one and not all(_is_constant(value) for _, value in query.outputs)


def _never_hold(conditions: tuple[Expr, ...]) -> bool:
    constants = tuple(filter(_is_constant, conditions))
    held = " AND ".join(f"({PUBLIC.expr(condition)})" for condition in constants)
    return bool(constants) and not evaluate(f"SELECT {held}")[0][0]


def _is_constant(expr: Expr) -> bool:
    return all(isinstance(node, tree.Lit | tree.Call) for node in tree.walk(expr))
