"""Checks the policy's models, and plans how their rows become numbers."""

import hashlib
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache

from pydantic import TypeAdapter
from sqlglot import exp

from hushql.models.expressions import check_expressions
from hushql.models.format import MAX_WIDTH, Design, Input, ModelError, Variable
from learning.targets import lacking_range
from policy import model as declared
from policy.errors import BadInput, HushqlError, Refused, did_you_mean
from policy.types import BOOLEAN, DOUBLE, SqlType, Value, quote_name
from rewriter import tree
from rewriter.binding.expressions import bind_expr
from rewriter.binding.parse import only, parse
from rewriter.binding.placement import no_aggregates
from rewriter.binding.scope import Binder, Field, Scope, UnknownColumn
from rewriter.binding.select import bind_query
from rewriter.facts import Facts
from rewriter.measures import value_range
from rewriter.plan import PERSON
from rewriter.price import declared_values
from rewriter.ranges import Range, clamped, range_of
from rewriter.render import PRIVATE
from rewriter.scalars import logic, numbers
from rewriter.scalars.coercion import as_double, unwidened
from rewriter.tree import Call, Col, Expr, Lit

MAX_WEIGHTS = 600
"""Terms times classes. A chunk's curvature has the square of this many numbers."""
_NOT_OF_THE_ROW = (exp.Select, exp.CurrentDate, exp.CurrentTimestamp)

_DECLARED = TypeAdapter(declared.Model)


@dataclass(frozen=True, eq=False)
class ModelPlan:
    """A checked model. The design's SQL never raises, and reads `spec.table`'s columns by name."""

    name: str
    spec: declared.Model
    design: Design
    slices: int
    """How many chunks each stored chunk is cut into, by person."""
    weight_cap: int | None
    """The most chunks' worth of weight that one person has in a run."""
    fingerprint: str
    """A hash of the model's definition. Only summaries made under the same one can be combined."""

    @property
    def learns_from(self) -> str:
        """The SQL condition on a row."""
        design = self.design
        needed = [design.target.sql, *(each.known_sql for each in design.features if each.levels)]
        tests = [f"{sql} IS NOT NULL" for sql in needed + ([design.offset.sql] if design.offset else [])]
        return " AND ".join(tests + ([f"{design.where.sql} = 1"] if design.where else []))

    def undeclared_in(self, feature: Variable) -> "ModelPlan":
        """A plan of the rows that `learns_from` leaves out for this category's value."""
        test = f"{feature.known_sql} IS NULL" + (f" AND {w.sql} = 1" if (w := self.design.where) else "")
        flag = Variable.model_construct(name="", kind="flag", sql=f"CAST({test} AS DOUBLE)", columns=())
        return replace(self, design=self.design.model_copy(update={"features": (flag,), "where": flag}))

    @property
    def slice_sql(self) -> str:
        return f"({PERSON} % {self.slices} + {self.slices}) % {self.slices}"


def find_model(written: str, policy: declared.Policy) -> str:
    for name in policy.models:
        if name.lower() == written.lower():
            return name
    hint = did_you_mean(written, policy.models) or "The owner declares models in the policy."
    raise Refused(f"There is no model {written[:80]!r}.", hint)


def models_of(policy: declared.Policy, table: str) -> list[str]:
    return [name for name, model in policy.models.items() if model.table == table]


def check_models(facts: Facts) -> None:
    """Plans every model, to find its faults. Until a table's first batch, unknown columns may still come."""
    for name, model in facts.policy.models.items():
        with suppress(*[] if facts.tables[model.table].covered else [_NoSuchColumn]):
            plan_model(name, facts)


class _NoSuchColumn(BadInput):
    pass


@lru_cache(maxsize=64)
def plan_model(name: str, facts: Facts) -> ModelPlan:
    policy, spec = facts.policy, facts.policy.models[name]
    try:
        design = _design(spec, facts)
    except RecursionError:
        raise BadInput(f"The model {name} is too deeply nested.", "Simplify its expressions.") from None
    except (HushqlError, ModelError) as error:
        kind = _NoSuchColumn if isinstance(error, UnknownColumn) else BadInput
        raise kind(f"In the model {name}: {error.message}", error.hint) from None
    slices = policy.tables[policy.lineage(spec.table)[-1]].chunks
    # Where only a person's one chunk is protected, removing it must not change their weight in the others.
    cap = spec.chunks_per_person if policy.protect == "person" else None
    encoding: list[object] = [
        (each.kind, each.min, each.max, each.levels) for each in (*design.features, design.target)
    ]
    encoding += [("offset", each.min, each.max, ()) for each in [design.offset] if each]
    stated = _DECLARED.dump_json(spec, exclude_defaults=True).decode()
    described = repr((stated, encoding, cap, policy.protect))
    return ModelPlan(name, spec, design, slices, cap, hashlib.sha256(described.encode()).hexdigest()[:16])


def _scope(table: str, types: Mapping[str, SqlType], facts: Facts) -> Scope:
    # A column's id is its own name, so that the same SQL serves stored rows and a raw file.
    fields = [Field(table, c, Col(type, quote_name(c), (table, c))) for c, type in types.items()]
    return Scope(Binder(facts, (), "duckdb", bind_query), tuple(fields))


def _floor(spec: declared.Model, value: Expr, facts: Facts) -> float:
    """Sealed chunks are floored, so a wider type must not move this."""
    known = facts.tables[spec.table]
    with suppress(Refused):
        value = _bind(spec.target.sql, _scope(spec.table, {**known.columns, **known.first_types}, facts))
    return 0.5 if value.type.kind == "integer" else 0.01


def _design(spec: declared.Model, facts: Facts) -> Design:
    types, policy = facts.tables[spec.table].columns, facts.policy
    scope = _scope(spec.table, types, facts)
    features = tuple(_feature(each, _bind(each.sql, scope), policy) for each in spec.features)
    value = _bind(spec.target.sql, scope)
    target = _target(spec, value, policy)
    where = _flag(spec.where, logic.as_condition(_bind(spec.where, scope)), policy) if spec.where else None
    offset = _offset(spec.offset, _bind(spec.offset.sql, scope), policy) if spec.offset else None
    width, outputs = 1 + sum(len(each.terms) for each in features), len(target.levels) or 1
    if max(width, outputs) > MAX_WIDTH or width * outputs > MAX_WEIGHTS:
        raise Refused(
            f"It has {width} terms and {width * outputs} weights; the most is {MAX_WIDTH} and {MAX_WEIGHTS}.",
            "Use fewer features, levels or classes.",
        )
    read = {
        column for each in (*features, target, where or target, offset or target) for column in each.columns
    }
    formats = {name: column.format for name, column in policy.tables[spec.table].columns.items()}
    design = Design(
        family=spec.family,
        inputs={c: Input(type=type.sql, format=formats.get(c)) for c, type in types.items() if c in read},
        features=features,
        target=target,
        where=where,
        offset=offset,
        floor=spec.floor or max(target.min or 0, 0) or _floor(spec, value, facts),
    )
    if design.has_log_link and target.max is not None and target.max <= design.floor * (1 + 1e-9):
        raise Refused(f"The target's max must be above its floor, {design.floor:g}.", "Lower `floor`.")
    if spec.noise == "seal" and (lacking := lacking_range(design)):
        raise Refused(f"`noise: seal` needs a range for: {', '.join(lacking)}.", "Declare `min` and `max`.")
    check_expressions(design)
    return design


def _bind(sql: str, scope: Scope) -> Expr:
    if named := scope.find("", sql):  # a column's name needs no quotes, even with spaces
        return named[0].expr
    statement = parse(f"SELECT {sql}")
    query = statement.query
    if not isinstance(query, exp.Select) or len(query.expressions) != 1 or statement.parameters:
        raise Refused(f"{sql} is not one expression.", "List each feature by itself.")
    only(query, ("expressions",))
    node = query.expressions[0]
    if isinstance(node, exp.Alias):
        raise UnknownColumn(f"There is no column {sql}.", "To name an expression, write {sql: .., name: ..}.")
    value = None if node.find(*_NOT_OF_THE_ROW) else no_aggregates(bind_expr(node, scope), "A model")
    if value is None or not tree.free_columns(value):
        raise Refused(f"{sql} is not a function of one row's columns.", "Use no subquery, clock or constant.")
    return value


def _variable(name: str, code: Expr, policy: declared.Policy, **fields: object) -> Variable:
    columns = sorted(column.origin[1] for column in tree.free_columns(code) if column.origin)
    held = {column: clamped(column, range_of(column, policy)) for column in tree.free_columns(code)}
    sql = PRIVATE.expr(tree.substitute(numbers.finite(as_double(code, name)), held))
    return Variable.model_validate({"name": name, "sql": sql, "columns": columns, **fields})


def _flag(name: str, condition: Expr, policy: declared.Policy) -> Variable:
    return _variable(name, condition, policy, kind="flag")


def _feature(spec: declared.Variable, value: Expr, policy: declared.Policy) -> Variable:
    as_number = (spec.min, spec.max, spec.fill) != (None, None, None)
    if not as_number and (levels := _levels(spec, value, policy)):
        return _category(spec.label, value, levels, policy)
    if value.type == BOOLEAN:
        return _flag(spec.label, value, policy)
    return _number(spec, value, policy)


def _target(model: declared.Model, value: Expr, policy: declared.Policy) -> Variable:
    spec = model.target
    if model.family not in ("binomial", "multinomial"):
        return _number(spec, value, policy)
    levels = _levels(spec, value, policy)
    if model.family == "multinomial":
        if not levels:
            raise Refused(f"The target {spec.label} has no declared classes.", "List them as its `values`.")
        return _category(spec.label, value, levels, policy)
    if value.type == BOOLEAN:
        return _flag(spec.label, value, policy)
    if value.type.kind == "integer" and set(map(str, levels)) in ({"0", "1"}, set()):
        levels = [0, 1]
    if len(levels) != 2:
        raise Refused(
            f"The binomial target {spec.label} is not a condition, 0 or 1, or a column with two values.",
            "Write a condition such as status = 'lost', or use the family multinomial.",
        )
    return _category(spec.label, value, levels, policy).model_copy(update={"kind": "flag", "levels": ()})


def _levels(spec: declared.Variable, value: Expr, policy: declared.Policy) -> list[Value]:
    listed = spec.values or (() if value.type == BOOLEAN else declared_values(value, policy))
    return [level for level in listed if level is not None]


def _category(name: str, value: Expr, levels: list[Value], policy: declared.Policy) -> Variable:
    if len(levels) < 2:
        raise Refused(f"{name} has only one declared value.", "List its other values, or leave it out.")
    shown = [level if type(level) in (int, float) else str(level) for level in levels]
    present = None if isinstance(value, Col) else _flag(name, logic.negate(logic.is_null(value)), policy).sql
    code = logic.position_among(value, levels)
    return _variable(name, code, policy, kind="category", levels=shown, present=present)


def _offset(spec: declared.Variable, value: Expr, policy: declared.Policy) -> Variable:
    """Only its `max` matters to private fits. That of `ln(x)` follows from x's."""
    if spec.max is None and isinstance(value, Call) and value.op == "ln":
        most = _range(value.args[0], policy)[1]
        spec = replace(spec, max=math.log(most) if most and most > 0 else None)
    return _number(spec, value, policy)


def _number(spec: declared.Variable, value: Expr, policy: declared.Policy) -> Variable:
    if not (value.type.is_number or value.type == BOOLEAN):
        raise Refused(
            f"{spec.label} is {value.type}, with no declared values.",
            "Declare the column's type or `values`, or write a condition on it.",
        )
    known_low, known_high = _range(value, policy)
    low, high = known_low if spec.min is None else spec.min, known_high if spec.max is None else spec.max
    fill = min(max(0.0, -math.inf if low is None else low), math.inf if high is None else high)
    if low is not None and high is not None:
        if not 1e-30 < high - low < 1e31:
            raise Refused(f"The range of {spec.label} is empty or too wide.", "Correct its `min` and `max`.")
        fill = (low + high) / 2
    fill = fill if spec.fill is None else spec.fill
    return _variable(spec.label, value, policy, kind="number", min=low, max=high, fill=fill)


def _range(value: Expr, policy: declared.Policy) -> Range:
    """A feature's likely range. It only guides the scaling: values are clamped to whatever it is."""
    value = unwidened(value)
    if isinstance(value, Call) and value.op == "coalesce":
        ends = [end for argument in value.args for end in _range(argument, policy)]
        known = [end for end in ends if end is not None]
        return (min(known), max(known)) if len(known) == len(ends) else (None, None)
    if isinstance(value, Call) and value.op == "div" and value.type == DOUBLE:
        (low, high), divisor = _range(value.args[0], policy), unwidened(value.args[1])
        by = divisor.value if isinstance(divisor, Lit) else None
        if low is not None and high is not None and isinstance(by, int | float | Decimal) and by > 0:
            return low / float(by), high / float(by)
    low, high = (end if end is None or abs(end) <= 1e30 else None for end in value_range(value, policy))
    return low, high
