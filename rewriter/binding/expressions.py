"""Binds one expression."""

import re
from datetime import datetime
from functools import partial
from typing import Any

from sqlglot import exp

from policy import types
from policy.errors import Refused
from policy.types import BOOLEAN
from rewriter import tree
from rewriter.binding import aggregates, time_syntax, windows
from rewriter.binding.dialects.base import TYPES, Target
from rewriter.binding.functions import HARMLESS_OPTIONS, SHAPES
from rewriter.binding.parse import (
    SEE_DOCS,
    anonymous_name,
    only,
    parameter_number,
    shown,
    unsupported,
    written_name,
)
from rewriter.binding.scope import Query, Scope
from rewriter.scalars import casts, logic, text
from rewriter.scalars.coercion import TRUE, literal, unify
from rewriter.tree import Agg, Aggregate, Block, Expr, Extend, Lit, Relation, Sort, Subquery, Window

_WORK_OF_A_STEP = 4
_ARRAY_ELEMENT = r"""\s*(?:"((?:[^"\\]|\\.)*)"|([^\s",{}\\](?:[^",{}\\]*[^\s",{}\\])?))\s*"""


def bind_expr(node: exp.Expr, scope: Scope) -> Expr:
    bound = _bound(node, scope)
    is_a_use = isinstance(node, exp.Column) or isinstance(bound, Lit)
    scope.binder.count_work(_WORK_OF_A_STEP + is_a_use * bound.size)
    return bound


def _bound(node: exp.Expr, scope: Scope) -> Expr:
    bind, meaning = partial(bind_expr, scope=scope), scope.binder.meaning
    if number := parameter_number(node):
        sent = scope.binder.params[number - 1]
        value = casts.local(sent, scope.binder.zone) if isinstance(sent, datetime) else literal(sent)
        return meaning.typed("parameter", value, [])
    if isinstance(node, exp.Column):
        return _column(node, scope)
    call = windows.bind_window(node, scope, bind) if isinstance(node, exp.Window) else None
    if call := call or aggregates.bind_aggregate(node, bind):
        return meaning.aggregated(call) if isinstance(call, Agg | Window) else call
    found = (
        _literal(node, scope)
        or _subquery_form(node, scope)
        or _quantified(node, scope)
        or time_syntax.bind_time(node, bind, meaning)
        or _special_form(node, scope)
    )
    if found:
        return found
    if written_name(node) in meaning.names_otherwise:
        raise unsupported(node)
    if type(node) in SHAPES and SHAPES[type(node)][0] in meaning.functions:
        name, places = SHAPES[type(node)]
        only(node, (*places.split(), *HARMLESS_OPTIONS))
        given = [node.args.get(place) for place in places.split()]
        while given and given[-1] is None:
            given.pop()
        flat: list[Any] = [arg for value in given for arg in (value if isinstance(value, list) else [value])]
        if all(isinstance(arg, exp.Expr) for arg in flat):
            return meaning.apply(name, [bind(arg) for arg in flat])
    if anonymous_name(node) in meaning.functions:
        return meaning.apply(anonymous_name(node), [bind(arg) for arg in node.expressions])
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
                return scope.binder.meaning.number(node.name)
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
    if isinstance(node, exp.CurrentTimestamp | exp.Localtimestamp) or anonymous_name(node) == "now":
        midnight = literal(datetime.combine(scope.binder.today(), datetime.min.time()))
        return (
            midnight
            if isinstance(node, exp.Localtimestamp)
            else scope.binder.meaning.typed("now", midnight, [])
        )
    return None


def _special_form(node: exp.Expr, scope: Scope) -> Expr | None:
    bind, meaning = partial(bind_expr, scope=scope), scope.binder.meaning
    match node:
        case exp.And() | exp.Or():
            connect = logic.all_of if isinstance(node, exp.And) else logic.any_of
            return connect(bind(part) for part in node.flatten(unnest=False))
        case exp.Div():
            return meaning.divide(bind(node.this), bind(node.expression))
        case exp.Is():
            only(node, ("this", "expression", "negate"))
            value, target = bind(node.this), node.expression
            if isinstance(target, exp.Null):
                return _negated(logic.is_null(value), node)
            return _negated(logic.not_distinct(logic.as_condition(value), bind(target)), node)
        case exp.In():
            only(node, ("this", "expressions"))
            value, options = bind(node.this), [bind(option) for option in node.expressions]
            if not all(isinstance(option, Lit) for option in options):
                return logic.any_of(meaning.apply("=", [value, option]) for option in options)
            value, *options = meaning.alike([value, *options])
            return logic.in_list(value, options)
        case exp.Case():
            subject = bind(node.this) if node.this else None
            tests = [bind(branch.this) for branch in node.args["ifs"]]
            tests = [meaning.apply("=", [subject, test]) for test in tests] if subject else tests
            results = [bind(branch.args["true"]) for branch in node.args["ifs"]]
            results = meaning.alike([*results, bind(node.args.get("default") or exp.null())])
            return meaning.typed(
                "case", logic.case(list(zip(tests, results, strict=False)), results[-1]), results
            )
        case exp.Cast():
            only(node, ("this", "to", "safe"))
            return meaning.cast(bind(node.this), _target(node.to, node))
        case exp.Greatest() | exp.Least():
            args = meaning.alike([bind(arg) for arg in (node.this, *node.expressions)])
            chosen = logic.choose(node.key, *args)
            if not node.args.get("ignore_nulls"):
                chosen = logic.case([(logic.is_null(arg), literal(None)) for arg in args], chosen)
            return meaning.typed("case", chosen, args)
        case exp.Concat() if node.expressions and not isinstance(node, exp.ConcatWs):
            return meaning.concat([bind(part) for part in node.expressions])
        case exp.Trim():
            only(node, ("this", "expression", "position"))
            name = {"LEADING": "ltrim", "TRAILING": "rtrim"}.get(node.text("position").upper(), "trim")
            return meaning.trim(name, bind(node.this), *([bind(node.expression)] if node.expression else []))
        case exp.Escape() if isinstance(node.this, exp.Like | exp.ILike):
            return _like(node.this, bind(node.this.expression), bind(node.expression), scope)
        case exp.Like() | exp.ILike():
            return _like(node, bind(node.expression), None, scope)
    return None


def _negated(condition: Expr, node: exp.Expr) -> Expr:
    return logic.negate(condition) if node.args.get("negate") else condition


def _like(node: exp.Expr, pattern: Expr, escape: Expr | None, scope: Scope) -> Expr:
    if escape is None and isinstance(pattern, Lit) and "\\" in str(pattern.value):
        escape = scope.binder.meaning.like_escape
    return _negated(text.like(node.key.upper(), bind_expr(node.this, scope), pattern, escape), node)


def _target(type: exp.Expr, cast: exp.Expr) -> Target:
    sizes = tuple(int(size.name) for size in type.expressions if size.name.isdecimal() and len(size.name) < 6)
    name = getattr(type.this, "name", "")
    if len(sizes) < len(type.expressions) or name not in (*TYPES, "DECIMAL"):
        raise Refused(f"CAST to {shown(type)} is not supported.", SEE_DOCS)
    return Target(name, sizes, isinstance(cast, exp.TryCast) or cast.find_ancestor(exp.Try) is not None)


def _quantified(node: exp.Expr, scope: Scope) -> Expr | None:
    """A comparison or a LIKE with ANY or ALL of an array."""
    if not isinstance(node, exp.EQ | exp.NEQ | exp.LT | exp.LTE | exp.GT | exp.GTE | exp.Like | exp.ILike):
        return None
    right, meaning = node.expression, scope.binder.meaning
    called = anonymous_name(right) in ("all", "some") and len(right.expressions) == 1
    if not (called or isinstance(right, exp.Any | exp.All)):
        return None
    every = isinstance(right, exp.All) or anonymous_name(right) == "all"
    options = _elements(right.expressions[0] if called else right.this, scope)
    if options is None:
        return Lit(BOOLEAN, None)
    connect = logic.all_of if every else logic.any_of
    if isinstance(node, exp.Like | exp.ILike):
        return connect(_like(node, option, None, scope) for option in options)
    value, *options = meaning.alike([bind_expr(node.this, scope), *options])
    if isinstance(node, exp.NEQ if every else exp.EQ):
        return logic.negate(logic.in_list(value, options)) if every else logic.in_list(value, options)
    return connect(meaning.apply(SHAPES[type(node)][0], [value, option]) for option in options)


def _elements(node: exp.Expr, scope: Scope) -> list[Expr] | None:
    """Of `ARRAY[1, 2]` or `'{1,2}'`, with or without a cast. None for a NULL array."""
    if isinstance(node, exp.Paren):
        return _elements(node.this, scope)
    if isinstance(node, exp.Cast) and node.to.is_type(exp.DType.ARRAY) and node.to.expressions:
        target, elements = _target(node.to.expressions[0], node), _elements(node.this, scope)
        return elements and [scope.binder.meaning.cast(element, target) for element in elements]
    if isinstance(node, exp.Array):
        return [bind_expr(element, scope) for element in node.expressions]
    array = None if isinstance(node, exp.Query) else bind_expr(node, scope)
    if array and tree.is_null_literal(array):
        return None
    written = str(array.value).strip() if isinstance(array, Lit) else ""
    if not re.fullmatch(rf"(?s)\{{(?:\s*|{_ARRAY_ELEMENT}(?:,{_ARRAY_ELEMENT})*+)\}}", written):
        raise Refused(
            f"ANY and ALL don't take {shown(node)}.",
            "Give them a flat array, such as ARRAY[1, 2]. With a subquery, use = ANY, <> ALL, MIN or MAX.",
        )
    found = re.findall(f"(?s){_ARRAY_ELEMENT}", written[1:-1])
    scope.binder.count_work(_WORK_OF_A_STEP * len(found))
    return [
        literal(None if bare.upper() == "NULL" else bare or re.sub(r"(?s)\\(.)", r"\1", q))
        for q, bare in found
    ]


def _subquery_form(node: exp.Expr, scope: Scope) -> Expr | None:
    if isinstance(node, exp.Exists):
        return Subquery(BOOLEAN, "exists", scope.binder.bind_query(node.this, scope).relation, TRUE)
    if isinstance(node, exp.Query):
        return _scalar(_one_column(node, scope), scope)
    source = node.args.get("query") if isinstance(node, exp.In) else None
    absent = isinstance(node, exp.NEQ) and isinstance(node.expression, exp.All)
    if absent or (isinstance(node, exp.EQ) and isinstance(node.expression, exp.Any)):
        source = node.expression.this
    if not isinstance(source, exp.Query):
        return None
    query = _one_column(source, scope)
    (operand, output), _ = unify([bind_expr(node.this, scope), query.outputs[0][1]], "IN", parse_columns=True)
    found = Subquery(BOOLEAN, "in", query.relation, output, operand)
    return logic.negate(found) if absent else found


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
