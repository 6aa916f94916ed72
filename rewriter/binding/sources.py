"""Binds FROM and its joins."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from sqlglot import exp

from policy.errors import Refused, did_you_mean, named
from policy.types import BOOLEAN, DATE, INTEGER
from rewriter.binding.expressions import bind_expr
from rewriter.binding.model_tables import bind_model_table, is_model_table
from rewriter.binding.parse import only, shown, unsupported
from rewriter.binding.placement import no_aggregates
from rewriter.binding.scope import Field, Query, Scope, UnknownColumn
from rewriter.scalars import logic
from rewriter.scalars.coercion import TRUE, unify
from rewriter.tree import Col, Extend, Lit, Names, OuterJoin, Relation, Scan, Subquery, Values, join


@dataclass(frozen=True)
class BoundTable:
    relation: Relation
    fields: tuple[Field, ...]


def bind_from(first: exp.Expr, joins: list[exp.Join], scope: Scope) -> BoundTable:
    """Binds a FROM clause. `scope` has no fields, so no source sees another: there is no LATERAL."""
    # A comma binds more loosely than JOIN, which matters to a RIGHT or FULL join after it.
    parts = [_source(first, scope)]
    for node in joins:
        right = _source(node.this, scope)
        if not any(value for name, value in node.args.items() if name != "this"):
            parts.append(right)
        elif node.side in ("RIGHT", "FULL") or node.args.get("using") or node.method:
            parts[-1] = _join(parts[-1], right, node, scope)
        else:
            parts = [_join(_product(parts), right, node, scope)]
    return _product(parts)


def _product(parts: list[BoundTable]) -> BoundTable:
    return BoundTable(join(*(part.relation for part in parts)), sum((part.fields for part in parts), ()))


def _source(node: exp.Expr, scope: Scope) -> BoundTable:
    scope.binder.count_source()
    if joins := node.args.get("joins"):
        alone = node.copy()
        alone.set("joins", None)
        return bind_from(alone, joins, scope)
    if isinstance(node, exp.Subquery):
        only(node, ("this", "alias"))
        if not node.alias and (isinstance(node.this, exp.Table) or node.this.args.get("alias")):
            return _source(node.this, scope)
        if _is_a_join(node.this):
            joined = _source(node.this, scope)
            outputs = tuple((field.name, field.expr) for field in joined.fields if not field.merged)
            return _named(Query(joined.relation, outputs), node.alias, node) if node.alias else joined
        return _named(scope.binder.bind_query(node.this, scope), node.alias, node)
    if isinstance(node, exp.Values):
        return _named(bind_values(node, scope), node.alias, node)
    if is_model_table(node):
        return _named(bind_model_table(node, scope), node.alias or node.this.name, node)
    if not (isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier)):
        raise unsupported(node.this if isinstance(node, exp.Table) and node.this else node)
    only(node, ("this", "alias", "db") if node.db.lower() in ("main", "public") else ("this", "alias"))
    if not node.db and node.name.lower() in scope.ctes:
        cte, home = scope.ctes[node.name.lower()]
        query = _renamed(scope.binder.bind_query(cte.this, home), cte)
    else:
        query = _scan(node.name, scope)
    return _named(query, node.alias_or_name, node)


def _is_a_join(node: exp.Expr) -> bool:
    """Whether brackets in FROM hold tables, and not a query."""
    if isinstance(node, exp.Subquery) and not (node.alias or node.args.get("joins")):
        return _is_a_join(node.this)
    return isinstance(node, exp.Table | exp.Subquery)


def _scan(written: str, scope: Scope) -> Query:
    facts, names = scope.binder.facts, scope.binder.names
    table = next((name for name in facts.policy.tables if name.lower() == written.lower()), None)
    if table is None:
        raise Refused(
            f"There is no table {named(written)}.", did_you_mean(written, [*facts.policy.tables, *scope.ctes])
        )
    source = str(scope.binder.sources)
    columns = {
        name: names.column(type, (table, name), source) for name, type in facts.tables[table].columns.items()
    }
    private = not facts.policy.tables[table].public
    person, chunk = (names.column(INTEGER), names.column(DATE)) if private else (None, None)
    return Query(Scan(table, tuple(columns.values()), person, chunk), tuple(columns.items()))


def bind_values(node: exp.Values, scope: Scope) -> Query:
    only(node, ("expressions", "alias"))
    rows = [[bind_expr(cell, scope) for cell in row.expressions] for row in node.expressions]
    literals = all(isinstance(cell, Lit) for row in rows for cell in row)
    if len(set(map(len, rows))) != 1 or not rows[0] or not literals:
        raise Refused("VALUES takes rows of literals, all of one length.", "Use UNION ALL for anything else.")
    unified = [unify(list(cells), "VALUES") for cells in zip(*rows, strict=True)]
    columns = tuple(scope.binder.names.column(type) for _, type in unified)
    relation = Values(columns, tuple(zip(*(cells for cells, _ in unified), strict=True)))
    typed = map(partial(scope.binder.meaning.typed, "case"), columns, map(list, zip(*rows, strict=True)))
    return Query(relation, tuple((f"col{place}", column) for place, column in enumerate(typed)))


def _renamed(query: Query, node: exp.Expr) -> Query:
    names = node.alias_column_names
    if len(names) > len(query.outputs):
        raise Refused(f"{named(node.alias)} names more columns than it has.", "Remove the extra names.")
    renamed = tuple((name, expr) for name, (_, expr) in zip(names, query.outputs, strict=False))
    return Query(query.relation, renamed + query.outputs[len(names) :])


def _named(query: Query, alias: str, node: exp.Expr) -> BoundTable:
    return BoundTable(query.relation, tuple(Field(alias, *pair) for pair in _renamed(query, node).outputs))


def _join(left: BoundTable, right: BoundTable, node: exp.Join, scope: Scope) -> BoundTable:
    only(node, ("this", "side", "kind", "on", "using", "method"))
    side, kind = node.side, node.kind
    filters = kind in ("SEMI", "ANTI")
    known_kind = kind in ("", "INNER", "OUTER", "CROSS") or (filters and side in ("", "LEFT"))
    if node.method not in ("", "NATURAL") or not known_kind:
        raise unsupported(node)
    if side in ("RIGHT", "FULL"):
        left = _computed_first(left, scope.binder.names)
    if side in ("LEFT", "FULL") and not filters:
        right = _computed_first(right, scope.binder.names)
    shared = _shared_columns(left, right, node, scope)
    conditions = tuple(logic.equal(a.expr, b.expr) for a, b in shared)
    if on := node.args.get("on"):
        condition = bind_expr(on, replace(scope, fields=left.fields + right.fields))
        conditions += logic.conjuncts(no_aggregates(condition, "ON"))
    if filters:
        exists = Subquery(BOOLEAN, "exists", join(right.relation, where=conditions), TRUE)
        test = exists if kind == "SEMI" else logic.negate(exists)
        return BoundTable(join(left.relation, where=(test,)), left.fields)
    relation: Relation = join(left.relation, right.relation, where=conditions)
    if side:
        sides = (right.relation, left.relation) if side == "RIGHT" else (left.relation, right.relation)
        relation = OuterJoin("FULL" if side == "FULL" else "LEFT", *sides, conditions)
    return BoundTable(relation, tuple(_merged_fields(left.fields + right.fields, shared, side)))


def _shared_columns(
    left: BoundTable, right: BoundTable, node: exp.Join, scope: Scope
) -> list[tuple[Field, Field]]:
    sides = [Scope(scope.binder, source.fields) for source in (left, right)]
    names = [name.name for name in node.args.get("using") or []]
    if node.method:
        names = [field.name for field in left.fields if not field.merged and sides[1].find("", field.name)]
        if not names:
            raise UnknownColumn(f"{shown(node)} finds no column in common.", "Join with ON.")
    return [(sides[0].resolve("", name), sides[1].resolve("", name)) for name in names]


def _merged_fields(fields: Iterable[Field], shared: list[tuple[Field, Field]], side: str) -> Iterator[Field]:
    for field in fields:
        for left, right in shared:
            if field is left:
                value = right.expr if side == "RIGHT" else left.expr
                value = logic.choose("coalesce", left.expr, right.expr) if side == "FULL" else value
                yield Field("", field.name, value)
        yield replace(field, merged=True) if any(field is f for pair in shared for f in pair) else field


def _computed_first(source: BoundTable, names: Names) -> BoundTable:
    """Computes a side's expressions before an outer join, so `1 AS x` is NULL where no row matched."""
    computed = {f.expr: names.column(f.expr.type) for f in source.fields if not isinstance(f.expr, Col)}
    if not computed:
        return source
    relation = Extend(source.relation, tuple((column, expr) for expr, column in computed.items()))
    return BoundTable(relation, tuple(replace(f, expr=computed.get(f.expr, f.expr)) for f in source.fields))
