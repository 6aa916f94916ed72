"""Binds a whole query, clause by clause in the order in which SQL evaluates them."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from sqlglot import exp

from policy.errors import Refused, TooLarge
from policy.types import Value
from rewriter import tree
from rewriter.binding.expressions import bind_expr
from rewriter.binding.parse import PARAMETER, only, shown, unsupported
from rewriter.binding.placement import Extension, Grouping, has, no_aggregates
from rewriter.binding.scope import Binder, Field, Query, Scope, UnknownColumn
from rewriter.binding.set_operations import bind_set_operation
from rewriter.binding.sources import BoundTable, bind_from, bind_values
from rewriter.binding.windows import bind_order
from rewriter.facts import Facts
from rewriter.scalars import logic
from rewriter.scalars.coercion import TRUE, literal_whole
from rewriter.tree import ONE_ROW, Agg, Expr, Names, Order, Relation, Sort, Subquery, Window, join

_ENDING = ("with_", "order", "limit", "offset")
_CLAUSES = ("expressions", "from_", "joins", "where", "group", "having", "qualify", "windows", "distinct")
_MOST_GROUPING_SETS = 32
MAX_COLUMNS = 5000

Outputs = list[tuple[str, Expr]]


def bind(node: exp.Expr, facts: Facts, params: Sequence[Value], dialect: str, names: Names) -> Query:
    policy, named = facts.policy, {table.name.lower() for table in node.find_all(exp.Table)}
    zones = {time.zone for name in policy.tables if name.lower() in named and (time := policy.time_of(name))}
    return bind_query(node, Scope(Binder(facts, params, dialect, bind_query, names, zones=zones)))


def bind_query(node: exp.Expr, outer: Scope) -> Query:
    scope = _with_ctes(node, Scope(outer.binder, outer=outer, ctes=outer.ctes))
    if isinstance(node, exp.Select):
        only(node, _CLAUSES + _ENDING)
        return _select(node, scope)
    if isinstance(node, exp.Values):
        return bind_values(node, scope)
    if isinstance(node, exp.Subquery):
        only(node, ("this", *_ENDING))
        query = bind_query(node.this, scope)
    elif isinstance(node, exp.SetOperation):
        only(node, ("this", "expression", "distinct", *_ENDING))
        query = bind_set_operation(node, scope)
    else:
        raise unsupported(node)
    scope = replace(scope, fields=tuple(Field("", name, expr) for name, expr in query.outputs))
    order = _order(node, list(query.outputs), scope)
    for key in order:
        no_aggregates(key.expr, "This ORDER BY")
    return Query(_sorted(query.relation, order, node, scope), query.outputs)


def _with_ctes(node: exp.Expr, scope: Scope) -> Scope:
    if clause := node.args.get("with_"):
        only(clause, ("expressions",))
        for cte in clause.expressions:
            only(cte, ("this", "alias", "materialized"))
            scope.binder.count_work(len(scope.ctes))
            scope = replace(scope, ctes={**scope.ctes, cte.alias.lower(): (cte, scope)})
    return scope


def _select(node: exp.Select, scope: Scope) -> Query:
    names = scope.binder.names
    first = node.args.get("from_")
    source = bind_from(first.this, node.args.get("joins") or [], scope) if first else BoundTable(ONE_ROW, ())
    windows = {window.name.lower(): window for window in node.args.get("windows") or []}
    outputs, scope = _outputs(node, replace(scope, fields=source.fields, windows=windows))
    where, having, qualify = (
        bind_expr(node.args[clause].this, scope) if node.args.get(clause) else TRUE
        for clause in ("where", "having", "qualify")
    )
    order = _order(node, outputs, scope)
    relation: Relation = join(source.relation, where=logic.conjuncts(no_aggregates(where, "WHERE")))

    used = [*(expr for _, expr in outputs), *order, qualify]
    if node.args.get("group") or node.args.get("having") or any(has(part, Agg) for part in used):
        if has(having, Window):
            raise Refused("HAVING cannot hold a window function.", "Use QUALIFY.")
        grouping = Grouping(relation, *_grouping_keys(node.args.get("group"), outputs, scope), names)
        outputs = [(name, grouping.regroup(expr)) for name, expr in outputs]
        order = [grouping.regroup(key) for key in order]
        shadowed = {field.expr: expr for name, expr in outputs for field in scope.find("", name)}
        having, qualify = grouping.regroup_having(having, shadowed), grouping.regroup(qualify)
        relation = join(grouping.relation(), where=logic.conjuncts(having))

    for kind in (Window, Subquery):
        extension = Extension(kind, names)
        outputs = [(name, extension.extract(expr)) for name, expr in outputs]
        order = [extension.extract(key) for key in order]
        qualify = extension.extract(qualify)
        relation = extension.relation(relation)
    relation = join(relation, where=logic.conjuncts(qualify))

    if distinct := node.args.get("distinct"):
        if distinct.args.get("on"):
            raise Refused("DISTINCT ON is not supported.", "Use QUALIFY ROW_NUMBER() OVER (...) = 1.")
        grouping = Grouping(relation, [expr for _, expr in outputs], None, names)
        outputs = [(name, grouping.regroup(expr)) for name, expr in outputs]
        relation, order = grouping.relation(), [grouping.regroup(key) for key in order]
    return Query(_sorted(relation, order, node, scope), tuple(outputs))


def _outputs(node: exp.Select, scope: Scope) -> tuple[Outputs, Scope]:
    if not node.expressions:
        raise Refused("The query selects nothing.", "List what to select, such as COUNT(*).")
    outputs: Outputs = []
    size = 0
    for item in node.expressions:
        before = len(outputs)
        if isinstance(item, exp.Star) or (isinstance(item, exp.Column) and isinstance(item.this, exp.Star)):
            outputs += _star(item, scope)
        elif isinstance(item, exp.Alias):
            outputs.append((item.alias, bind_expr(item.this, scope)))
            scope = replace(scope, aliases={item.alias.lower(): outputs[-1][1], **scope.aliases})
        else:
            value = bind_expr(item, scope)
            outputs.append((_label(item, scope), value))
        if len(outputs) > MAX_COLUMNS:
            raise TooLarge(f"A SELECT can have at most {MAX_COLUMNS:,} columns.", "Select fewer.")
        size += sum(expr.size + len(name) // tree.CHARACTERS_PER_NODE for name, expr in outputs[before:])
        tree.check_size(size)
    scope.binder.count_work(size)
    return outputs, scope


def _label(item: exp.Expr, scope: Scope) -> str:
    if isinstance(item, exp.Column):
        return scope.resolve(item.table, item.name).name
    return re.sub(rf"(?i){PARAMETER}\(\d+\)", "?", item.sql("duckdb", comments=False))


def _star(item: exp.Expr, scope: Scope) -> Outputs:
    star, table = (item.this, item.table.lower()) if isinstance(item, exp.Column) else (item, "")
    only(star, ("except_",))
    excluded = star.args.get("except_") or []
    if not all(isinstance(column, exp.Column) for column in excluded):
        raise Refused("EXCLUDE takes names of columns.", "Write it as * EXCLUDE (a, b).")
    left_out = [scope.resolve(column.table, column.name) for column in excluded]
    fields = [f for f in scope.fields if (f.table.lower() == table if table else not f.merged)]
    outputs = [(field.name, field.expr) for field in fields if field not in left_out]
    if not outputs:
        raise UnknownColumn(f"{shown(item)} matches no column.", "Check the table's name.")
    return outputs


def _by_place(node: exp.Expr, outputs: Outputs, clause: str) -> Expr | None:
    if not (isinstance(node, exp.Literal) and node.is_int):
        return None
    if not 1 <= int(node.name) <= len(outputs):
        raise Refused(f"{clause} {node.name} is not in the select list.", f"Use 1 to {len(outputs)}.")
    return outputs[int(node.name) - 1][1]


def _grouping_keys(
    group: exp.Expr | None, outputs: Outputs, scope: Scope
) -> tuple[list[Expr], list[list[Expr]] | None]:
    if group is None:
        return [], None
    only(group, ("expressions", "all"))
    if group.args.get("all") and not group.expressions:
        return [expr for _, expr in outputs if not has(expr, Agg) and not has(expr, Window)], None

    def sets_of(node: exp.Expr) -> list[list[Expr]]:
        if not isinstance(node, exp.Rollup | exp.Cube | exp.GroupingSets | exp.Tuple):
            return [[_by_place(node, outputs, "GROUP BY") or bind_expr(node, scope)]]
        parts = [keys for part in node.expressions for keys in sets_of(part)]
        if isinstance(node, exp.GroupingSets):
            return parts
        if isinstance(node, exp.Tuple):
            return _few_sets([parts])
        if isinstance(node, exp.Cube):
            return _few_sets(itertools.product(*((keys, []) for keys in parts)))
        return _few_sets(parts[:n] for n in range(len(parts), -1, -1))

    sets = _few_sets(itertools.product(*map(sets_of, group.expressions)))
    return [key for keys in sets for key in keys], sets if len(sets) > 1 else None


def _few_sets(choices: Iterable[Iterable[list[Expr]]]) -> list[list[Expr]]:
    """Each choice's keys as one grouping set."""
    chosen = list(itertools.islice(choices, _MOST_GROUPING_SETS + 1))
    if not 1 <= len(chosen) <= _MOST_GROUPING_SETS:
        raise Refused(f"GROUP BY takes 1 to {_MOST_GROUPING_SETS} grouping sets.", "Group by fewer keys.")
    return [list({id(key): key for keys in choice for key in keys}.values()) for choice in chosen]


def _order(node: exp.Expr, outputs: Outputs, scope: Scope) -> list[Order]:
    def key_of(key: exp.Expr) -> Expr:
        bare = isinstance(key, exp.Column) and not key.table
        named = (expr for name, expr in outputs if bare and name.lower() == key.name.lower())
        return _by_place(key, outputs, "ORDER BY") or next(named, None) or bind_expr(key, scope)

    keys = node.args["order"].expressions if node.args.get("order") else []
    if len(keys) == 1 and isinstance(keys[0].this, exp.Var) and keys[0].name.upper() == "ALL":
        return [bind_order(keys[0], partial(lambda expr, _: expr, expr)) for _, expr in outputs]
    return [bind_order(key, key_of) for key in keys]


def _sorted(relation: Relation, order: list[Order], node: exp.Expr, scope: Scope) -> Relation:
    limit, offset = (_row_count(node.args.get(clause), scope) for clause in ("limit", "offset"))
    sorts = order or limit is not None or offset
    return Sort(relation, tuple(order), limit, offset or 0) if sorts else relation


def _row_count(clause: exp.Expr | None, scope: Scope) -> int | None:
    if clause is None:
        return None
    only(clause, ("expression", "count", "direction", "limit_options"))
    if options := clause.args.get("limit_options"):
        only(options, ("rows",))
    count = clause.args.get("count") or clause.expression
    if count is None:
        return 1
    if count.name.upper() == "ALL" or tree.is_null_literal(rows := bind_expr(count, Scope(scope.binder))):
        return None
    return literal_whole(rows, clause.key.upper(), 0, 10**12)
