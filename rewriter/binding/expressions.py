"""Binds one expression."""

from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Any

from sqlglot import exp

from policy import types
from policy.errors import Refused
from policy.types import BOOLEAN, SqlType
from rewriter import tree
from rewriter.binding import aggregates, time_syntax, windows
from rewriter.binding.functions import FUNCTIONS, HARMLESS_OPTIONS, SHAPES, apply
from rewriter.binding.parse import SEE_DOCS, anonymous_name, only, parameter_number, shown, unsupported
from rewriter.binding.scope import Query, Scope
from rewriter.scalars import casts, logic, numbers, text
from rewriter.scalars.coercion import LONG_WHOLE, TRUE, literal, unify
from rewriter.tree import Agg, Aggregate, Block, Call, Expr, Extend, Lit, Relation, Sort, Subquery

_BIGINT_SUM_DIGITS = 30
_WORK_OF_A_STEP = 4
_TYPES = {
    **dict.fromkeys(("TINYINT", "SMALLINT", "INT", "BIGINT"), types.INTEGER),
    **dict.fromkeys(("FLOAT", "DOUBLE"), types.DOUBLE),
    **dict.fromkeys(("TEXT", "VARCHAR", "CHAR", "BPCHAR", "NVARCHAR"), types.TEXT),
    **dict.fromkeys(("TIMESTAMP", "TIMESTAMPNTZ", "TIMESTAMPTZ", "DATETIME"), types.TIMESTAMP),
    "INT128": SqlType("integer", 38),
    "BOOLEAN": BOOLEAN,
    "DATE": types.DATE,
}


def bind_expr(node: exp.Expr, scope: Scope) -> Expr:
    bound = _bound(node, scope)
    is_a_use = isinstance(node, exp.Column) or isinstance(bound, Lit)
    scope.binder.count_work(_WORK_OF_A_STEP + is_a_use * bound.size)
    return bound


def _bound(node: exp.Expr, scope: Scope) -> Expr:
    bind = partial(bind_expr, scope=scope)
    if number := parameter_number(node):
        given = scope.binder.params[number - 1]
        return casts.local(given, scope.binder.zone) if isinstance(given, datetime) else literal(given)
    if isinstance(node, exp.Column):
        return _column(node, scope)
    if isinstance(node, exp.Window):
        return windows.bind_window(node, scope, bind)
    found = (
        _literal(node, scope)
        or _subquery_form(node, scope)
        or aggregates.bind_aggregate(node, bind)
        or time_syntax.bind_time(node, bind, scope.binder.dialect)
        or _special_form(node, scope)
    )
    if found:
        return found
    if type(node) in SHAPES:
        name, places = SHAPES[type(node)]
        only(node, (*places.split(), *HARMLESS_OPTIONS))
        given = [node.args.get(place) for place in places.split()]
        while given and given[-1] is None:
            given.pop()
        flat: list[Any] = [arg for value in given for arg in (value if isinstance(value, list) else [value])]
        if all(isinstance(arg, exp.Expr) for arg in flat):
            return apply(name, [bind(arg) for arg in flat])
    if anonymous_name(node) in FUNCTIONS:
        return apply(anonymous_name(node), [bind(arg) for arg in node.expressions])
    raise unsupported(node)


def _column(node: exp.Column, scope: Scope) -> Expr:
    only(node, ("this", "table", "db") if node.db.lower() in ("main", "public") else ("this", "table"))
    if not isinstance(node.this, exp.Identifier):
        raise unsupported(node)
    return scope.resolve(node.table, node.name).expr


def _literal(node: exp.Expr, scope: Scope) -> Expr | None:
    match node:
        case exp.Literal() if not node.is_string:
            try:
                return literal(float(node.name) if "e" in node.name.lower() else Decimal(node.name))
            except (ArithmeticError, ValueError):
                raise Refused(f"{shown(node)} is not a number.", "Correct the literal.") from None
        case exp.Literal() | exp.RawString() | exp.ByteString():
            return literal(node.name)
        case exp.Boolean():
            return literal(bool(node.this))
        case exp.Null():
            return literal(None)
        case exp.CurrentDate():
            only(node, ())
            return literal(scope.binder.today())
    if isinstance(node, exp.CurrentTimestamp) or anonymous_name(node) == "now":
        return literal(datetime.combine(scope.binder.today(), datetime.min.time()))
    return None


def _special_form(node: exp.Expr, scope: Scope) -> Expr | None:
    bind = partial(bind_expr, scope=scope)
    match node:
        case exp.And() | exp.Or():
            connect = logic.all_of if isinstance(node, exp.And) else logic.any_of
            return connect(bind(part) for part in node.flatten(unnest=False))
        case exp.Div():
            left, right = bind(node.this), bind(node.expression)
            numeric = scope.binder.dialect == "postgres" and any(map(_holds_bigint_sum, (left, right)))
            whole = node.args.get("typed") and not numeric
            return (numbers.whole_divide if whole else numbers.divide)(left, right)
        case exp.Is():
            only(node, ("this", "expression", "negate"))
            value, target = bind(node.this), node.expression
            if isinstance(target, exp.Null):
                return _negated(logic.is_null(value), node)
            return _negated(logic.not_distinct(logic.as_condition(value), bind(target)), node)
        case exp.In():
            only(node, ("this", "expressions"))
            return logic.in_list(bind(node.this), [bind(option) for option in node.expressions])
        case exp.Case():
            subject = bind(node.this) if node.this else None
            branches = [(bind(branch.this), bind(branch.args["true"])) for branch in node.args["ifs"]]
            if subject:
                branches = [(logic.equal(subject, test), result) for test, result in branches]
            return logic.case(branches, bind(node.args["default"]) if node.args.get("default") else None)
        case exp.Cast():
            only(node, ("this", "to", "safe"))
            value = bind(node.this)
            if node.to.is_type(exp.DType.TIMESTAMPTZ):
                value = casts.in_zone(value, scope.binder.zone)
            return casts.cast(value, _type(node.args["to"]))
        case exp.Greatest() | exp.Least():
            args = [bind(arg) for arg in (node.this, *node.expressions)]
            chosen = logic.choose(node.key, *args)
            if node.args.get("ignore_nulls"):
                return chosen
            return logic.case([(logic.is_null(arg), literal(None)) for arg in args], chosen)
        case exp.Concat() if node.expressions and not isinstance(node, exp.ConcatWs):
            if node.args.get("coalesce"):
                return text.concat_skipping_nulls("concat", *map(bind, node.expressions))
            return text.concatenate(*map(bind, node.expressions))
        case exp.Trim():
            only(node, ("this", "expression", "position"))
            name = {"LEADING": "ltrim", "TRAILING": "rtrim"}.get(node.text("position").upper(), "trim")
            return text.plain(name, bind(node.this), *([bind(node.expression)] if node.expression else []))
        case exp.RegexpExtract():
            only(node, ("this", "expression", "group", "null_if_pos_overflow"))
            group = bind(node.args["group"]) if node.args.get("group") else None
            absent = scope.binder.dialect in ("presto", "trino")
            return text.extract(bind(node.this), bind(node.expression), group, null_if_absent=absent)
        case exp.Escape() if isinstance(node.this, exp.Like | exp.ILike):
            return _like(node.this, bind(node.expression), scope)
        case exp.Like() | exp.ILike():
            backslash = scope.binder.dialect == "postgres" and "\\" in node.expression.name
            return _like(node, literal("\\") if backslash else None, scope)
    return None


def _holds_bigint_sum(value: Expr) -> bool:
    """Whether the value's width shows a SUM of bigints, which Postgres divides with a fraction."""
    if value.type.digits < _BIGINT_SUM_DIGITS and (value.type is not LONG_WHOLE or isinstance(value, Lit)):
        return False
    return any(map(_holds_bigint_sum, value.args)) if isinstance(value, Call) else value.type.digits < 38


def _negated(condition: Expr, node: exp.Expr) -> Expr:
    return logic.negate(condition) if node.args.get("negate") else condition


def _like(node: exp.Like | exp.ILike, escape: Expr | None, scope: Scope) -> Expr:
    value, pattern = bind_expr(node.this, scope), bind_expr(node.expression, scope)
    return _negated(text.like(node.key.upper(), value, pattern, escape), node)


def _type(node: exp.Expr) -> SqlType:
    name = getattr(node.this, "name", "")
    sizes = [int(size.name) for size in node.expressions if size.name.isdecimal() and len(size.name) < 6]
    if name == "DECIMAL" and len(sizes) == len(node.expressions) <= 2:
        digits, scale = (*sizes, 0)[:2] if sizes else (38, 10)
        if digits and scale <= digits <= 38:
            return SqlType("decimal", digits, scale)
    elif name in _TYPES and (not node.expressions or _TYPES[name] == types.TEXT):
        return _TYPES[name]
    raise Refused(f"CAST to {shown(node)} is not supported.", SEE_DOCS)


def _subquery_form(node: exp.Expr, scope: Scope) -> Expr | None:
    if isinstance(node, exp.Exists):
        return Subquery(BOOLEAN, "exists", scope.binder.bind_query(node.this, scope).relation, TRUE)
    if isinstance(node, exp.Query):
        return _scalar(_one_column(node, scope), scope)
    source = node.args.get("query") if isinstance(node, exp.In) else None
    if isinstance(node, exp.EQ) and isinstance(node.expression, exp.Any):
        source = node.expression.this
    if not isinstance(source, exp.Query):
        return None
    query = _one_column(source, scope)
    (operand, output), _ = unify([bind_expr(node.this, scope), query.outputs[0][1]], "IN", parse_columns=True)
    return Subquery(BOOLEAN, "in", query.relation, output, operand)


def _one_column(node: exp.Expr, scope: Scope) -> Query:
    query = scope.binder.bind_query(node, scope)
    if len(query.outputs) != 1:
        raise Refused(f"The subquery {shown(node)} must select one column.", "Use EXISTS to match several.")
    return query


def _scalar(query: Query, scope: Scope) -> Expr:
    relation, value = query.relation, query.outputs[0][1]
    if not _at_most_one_row(relation):
        # SQL raises on a second row, and that would depend on the data.
        rows, first = scope.binder.names.column(types.INTEGER), scope.binder.names.column(value.type)
        aggs = [(rows, Agg(rows.type, "count", ()))]
        # SQL would hand an aggregate of outer columns alone to the outer query.
        if tree.free_columns(value) & set(tree.columns_of(relation)):
            aggs.append((first, Agg(value.type, "the", (value,))))
            value = first
        relation = Aggregate(relation, (), tuple(aggs))
        value = logic.case([(logic.equal(rows, literal(1)), value)])
    return Subquery(value.type, "scalar", relation, value)


def _at_most_one_row(relation: Relation) -> bool:
    match relation:
        case Aggregate():
            return not relation.keys
        case Sort():
            return relation.limit in (0, 1) or _at_most_one_row(relation.input)
        case Extend():
            return _at_most_one_row(relation.input)
        case Block():
            return all(map(_at_most_one_row, relation.leaves))
    return False
