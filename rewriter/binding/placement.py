"""Moves aggregates and windows out of expressions, into the relations that compute them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from policy.errors import Refused
from rewriter import tree
from rewriter.scalars import logic, numbers
from rewriter.scalars.coercion import literal
from rewriter.tree import Agg, Aggregate, Col, Expr, N, Names, Node, Relation, Subquery, Window


def has(node: Node, kind: type[Node]) -> bool:
    return any(isinstance(inner, kind) for inner in tree.walk_expr(node))


def no_aggregates(expr: Expr, place: str) -> Expr:
    if has(expr, Agg) or has(expr, Window):
        raise Refused(
            f"{place} cannot hold an aggregate or a window function.",
            "Compute it in a subquery, or filter on it with HAVING or QUALIFY.",
        )
    return expr


def _as(value: Expr, column: Col) -> Col:
    """Equal values share a column, though a dialect may declare another type for each."""
    return replace(column, type=value.type)


class Grouping:
    """Rewrites expressions over a relation's rows as expressions over its groups."""

    def __init__(
        self, input: Relation, keys: list[Expr], sets: list[list[Expr]] | None, names: Names
    ) -> None:
        self._input, self._names = input, names
        self._keys = {no_aggregates(key, "GROUP BY"): names.column(key.type) for key in keys}
        self._sets = sets
        self._which = names.column(literal(1000).type)
        self._aggs: dict[Agg, Col] = {}
        self._ungrouped = set(tree.columns_of(input))

    def regroup(self, node: N) -> N:
        result = self._regroup(node)
        for column in sorted(tree.free_columns(result) & self._ungrouped, key=lambda column: column.id):
            name = f"The column {column.origin[1]}" if column.origin else "A column"
            raise Refused(
                f"{name} is neither grouped nor aggregated.", "Add it to GROUP BY, or aggregate it."
            )
        return cast(N, result)

    def regroup_having(self, condition: Expr, shadowed: Mapping[Expr, Expr]) -> Expr:
        """Regroups HAVING, where an ungrouped column's name means its alias, as in `SUM(x) AS x`."""
        aliases = {column: value for column, value in shadowed.items() if column in self._ungrouped}
        return self.regroup(tree.substitute(cast(Expr, self._regroup(condition)), aliases))

    def _regroup(self, node: Any) -> Node:
        if isinstance(node, Expr) and node in self._keys:
            return _as(node, self._keys[node])
        if isinstance(node, Agg):
            return self._which_grouped(node) if node.func == "grouping" else self._aggregated(node)
        if isinstance(node, Subquery):
            return tree.map_children(
                node, lambda c: self._regroup(c) if c is node.operand else tree.substitute(c, self._keys)
            )
        return cast(Node, tree.map_children(node, self._regroup))

    def _aggregated(self, agg: Agg) -> Col:
        read = tree.columns_read(no_aggregates(arg, "An aggregate") for arg in agg.args)
        if read and not read & self._ungrouped:
            raise Refused("An aggregate reads only columns of an outer query.", "Move it to that query.")
        return _as(agg, self._aggs.setdefault(agg, self._names.column(agg.type)))

    def _which_grouped(self, agg: Agg) -> Expr:
        if not agg.args or any(arg not in self._keys for arg in agg.args):
            raise Refused("GROUPING takes keys of the GROUP BY.", "Name the keys as they are grouped.")
        if self._sets is None:
            return literal(0)
        masks = [int("".join("0" if arg in keys else "1" for arg in agg.args), 2) for keys in self._sets]
        return logic.case([(logic.equal(self._which, literal(n)), literal(m)) for n, m in enumerate(masks)])

    def relation(self) -> Relation:
        keys = tuple((column, numbers.canonical(key)) for key, column in self._keys.items())
        finest = Aggregate(self._input, keys, tuple((column, agg) for agg, column in self._aggs.items()))
        if self._sets is None:
            return finest
        places = tuple(tuple(n for n, key in enumerate(self._keys) if key in chosen) for chosen in self._sets)
        return tree.GroupingSets(finest, places, self._which)


class Extension:
    """Gives each window or each subquery a column, so that it is computed once and at its own level."""

    def __init__(self, kind: type[Expr], names: Names) -> None:
        self._kind, self._names = kind, names
        self._columns: dict[Expr, Col] = {}

    def extract(self, node: N) -> N:
        if isinstance(node, self._kind):
            if any(has(child, Window) for child in node.children):
                raise Refused(
                    "A window function cannot hold another.", "Compute the inner one in a subquery."
                )
            return cast(N, _as(node, self._columns.setdefault(node, self._names.column(node.type))))
        if isinstance(node, Subquery):
            return cast(N, replace(node, operand=node.operand and self.extract(node.operand)))
        return tree.map_children(node, self.extract)

    def relation(self, input: Relation) -> Relation:
        outputs = tuple((column, expr) for expr, column in self._columns.items())
        return tree.Extend(input, outputs) if outputs else input
