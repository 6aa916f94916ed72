"""Checks the policy's `sketches`, and writes the SQL that picks their values."""

from contextlib import suppress
from dataclasses import dataclass

from sqlglot import exp

from policy.errors import BadInput, HushqlError, Refused
from policy.model import Policy, SharedSketch
from policy.types import quote_name
from rewriter import tree
from rewriter.binding.expressions import bind_expr
from rewriter.binding.parse import only, parse
from rewriter.binding.placement import no_aggregates
from rewriter.binding.scope import Binder, Field, Scope, UnknownColumn
from rewriter.binding.select import bind_query
from rewriter.binding.sketches import check_not_per_person
from rewriter.facts import Facts
from rewriter.plan import CHUNK, PERSON
from rewriter.ranges import clamped, range_of
from rewriter.render import PRIVATE
from rewriter.scalars import logic
from rewriter.tree import Col, Expr
from sketches.sketch import Scheme, shape_of

_KINDS = {"id": ("integer", "text"), "integer": ("integer",), "text": ("text",)}


@dataclass(frozen=True)
class SketchPlan:
    name: str
    spec: SharedSketch
    value: str
    where: str
    subject: str

    def ranked_sql(self, source: str) -> str:
        """Each subject's distinct values as `v`, numbered as `n`. The order reads no one else's rows."""
        pairs = f"DISTINCT {self.subject}, {self.value} AS v"
        rows = f"SELECT {pairs} FROM (SELECT * FROM {source}) WHERE {self.where}"
        place = f"row_number() OVER (PARTITION BY {self.subject} ORDER BY v)"
        return f"SELECT v, {place} AS n FROM ({rows}) WHERE CAST(v AS VARCHAR) <> ''"


class _NoSuchColumn(BadInput):
    pass


def sketches_of(policy: Policy, table: str) -> list[str]:
    return [name for name, sketch in policy.sketches.items() if sketch.table == table]


def check_sketches(facts: Facts) -> None:
    """Until a table's first batch, unknown columns may still come."""
    for name, sketch in facts.policy.sketches.items():
        with suppress(*[] if facts.tables[sketch.table].covered else [_NoSuchColumn]):
            plan_sketch(name, facts)


def plan_sketch(name: str, facts: Facts) -> SketchPlan:
    spec = facts.policy.sketches[name]
    try:
        Scheme(shape_of(spec.buckets, spec.precision))
        value = _bind(spec.column, spec.table, facts)
        where = logic.as_condition(_bind(spec.where, spec.table, facts)) if spec.where else None
        if value.type.kind not in _KINDS[spec.type]:
            raise Refused(
                f"{spec.column} is {value.type}, which `type: {spec.type}` can't hash.",
                "Ids are whole numbers or text, and `type: id` takes both.",
            )
    except RecursionError:
        raise BadInput(f"The sketch {name} is too deeply nested.", "Simplify its SQL.") from None
    except HushqlError as error:
        kind = _NoSuchColumn if isinstance(error, UnknownColumn) else BadInput
        raise kind(f"In the sketch {name}: {error.message}", error.hint) from None
    subject = PERSON if facts.policy.protect == "person" else f"{PERSON}, {CHUNK}"
    return SketchPlan(name, spec, PRIVATE.expr(value), PRIVATE.expr(where) if where else "TRUE", subject)


def _bind(sql: str, table: str, facts: Facts) -> Expr:
    types = facts.tables[table].columns
    fields = tuple(
        Field(table, name, Col(kind, quote_name(name), (table, name))) for name, kind in types.items()
    )
    scope = Scope(Binder(facts, (), "duckdb", bind_query), fields)
    if named := scope.find("", sql):  # A column's name needs no quotes, even with spaces.
        return named[0].expr
    statement = parse(f"SELECT {sql}")
    query = statement.query
    is_one = isinstance(query, exp.Select) and len(query.expressions) == 1 and not statement.parameters
    if not is_one or query.expressions[0].find(exp.Select, exp.Alias):
        raise Refused(f"{sql} is not one expression over a row.", "Use no subquery and no alias.")
    only(query, ("expressions",))
    value = no_aggregates(bind_expr(query.expressions[0], scope), "A sketch")
    check_not_per_person(value)
    held = {column: clamped(column, range_of(column, facts.policy)) for column in tree.free_columns(value)}
    return tree.substitute(value, held)
