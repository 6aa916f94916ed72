"""Finds the public keys of a grouping: every value that its keys can take, from public facts alone.

Private columns are replaced by lists of their possible values, and the keys are then evaluated over those
lists and the public tables. A filter narrows the result only where it reads nothing else.
"""

from dataclasses import dataclass

from policy.types import BOOLEAN
from rewriter import tree
from rewriter.components import Components
from rewriter.facts import Facts
from rewriter.scalars import logic
from rewriter.scalars.coercion import literal, unwidened, widen
from rewriter.timeline import by_day, column_equalities, covered_days, days_of, time_origin
from rewriter.tree import Call, Col, Expr, Lit, Named, Names, Node, Relation

_MOST_LISTS = 10
_PICKS_A_VALUE = ("min", "max", "the", "arg_min", "arg_max")


@dataclass(frozen=True)
class KeyDomain:
    relation: Relation
    """A public relation with a row for each possible key."""
    declared: bool
    """Whether it uses the policy's `values` of a column, so that some rows may have other keys."""
    beyond_batches: bool = False
    """Whether its keys take in time that no batch covers."""


class _NotPublic(Exception):
    pass


def find_domain(
    rows: Relation, keys: Named, facts: Facts, names: Names, *, at_seal: bool = False, covered: bool = False
) -> KeyDomain | None:
    """A seal lists the chunks itself, so `at_seal` takes every day for public.

    `covered` leaves out the time that no batch covers, as `hide_empty` does.
    """
    finder = _Finder(tree.uncapped(rows), facts, names, at_seal, covered)
    try:
        return KeyDomain(finder.domain(keys), finder.declared, finder.beyond_batches)
    except _NotPublic:
        return None


class _Finder:
    def __init__(self, block: tree.Block, facts: Facts, names: Names, at_seal: bool, covered: bool) -> None:
        self._block, self._facts, self._names, self._at_seal = block, facts, names, at_seal
        self._public = [r for r in block.leaves if not (tree.reads_private(r) or tree.free_columns(r))]
        self._sources = {column: leaf for leaf in self._public for column in tree.columns_of(leaf)}
        self._equal = Components(column_equalities(block.conditions))
        self._listed: dict[Expr, Col] = {}
        self._days: set[Col] = set()
        self._covered, self.declared, self.beyond_batches = covered, False, False

    def domain(self, keys: Named) -> Relation:
        self._keys = [key for _, key in keys]
        public_keys = [(column, self._made_public(key)) for column, key in keys]
        conditions = (tree.substitute(condition, self._listed) for condition in self._block.conditions)
        keyed = {source for _, key in public_keys for source in self._sources_of(key)}
        filters = [c for c in conditions if self._is_public_filter(c) and not self._only_multiplies(c, keyed)]
        together = Components(map(self._sources_of, [*filters, *(key for _, key in public_keys)]))
        parts: dict[frozenset[Relation], list[tuple[Col, Expr]]] = {}
        for column, key in public_keys:
            sources = frozenset(other for source in self._sources_of(key) for other in together.of(source))
            parts.setdefault(sources, []).append((column, key))
        # Unrelated keys are made distinct apart, before they are multiplied.
        distinct = []
        for sources, named in parts.items():
            leaves = [leaf for leaf in dict.fromkeys(self._sources.values()) if leaf in sources]
            tests = tuple(test for test in filters if self._sources_of(test) & sources)
            distinct.append(tree.Aggregate(tree.join(*leaves or [tree.ONE_ROW], where=tests), tuple(named)))
        return tree.join(*distinct)

    def _sources_of(self, node: Node) -> set[Relation]:
        return {self._sources[column] for column in tree.free_columns(node)}

    def _only_multiplies(self, test: Expr, keyed: set[Relation]) -> bool:
        """An inequality with a table that gives no key narrows little, and pairs most rows of the two."""
        sources = self._sources_of(test)
        return (
            isinstance(test, Call) and test.op in ("lt", "ge") and len(sources) > 1 and not sources <= keyed
        )

    def _is_public_filter(self, test: Expr) -> bool:
        read = tree.free_columns(test)
        if tree.reads_private(test) or not read <= self._sources.keys():
            return False
        return all(by_day(test, column) for column in read & self._days)

    def _made_public(self, expr: Expr) -> Expr:
        if expr in self._listed:
            return self._listed[expr]
        if isinstance(expr, Lit) or expr in self._sources:
            return expr
        if values := self._literals_required(expr):
            return self._list_values(expr, values)
        if _is_hour(expr) and not tree.free_columns(expr) <= self._sources.keys() - self._days:
            return self._list_values(expr, [*map(literal, range(24)), literal(None)])
        results = logic.case_results(expr)
        picks_a_literal = results and all(isinstance(result, Lit) for result in results)
        if picks_a_literal and not tree.free_columns(expr) <= self._sources.keys():
            return self._list_values(expr, results)
        before = dict(self._sources), dict(self._listed), self.declared
        try:
            if isinstance(expr, Col):
                return self._column(expr)
            if not isinstance(expr, Call):
                raise _NotPublic
            return tree.map_children(expr, self._made_public)
        except _NotPublic:
            if expr.type != BOOLEAN:
                raise
            self._sources, self._listed, self.declared = before
            return self._list_values(expr, [literal(value) for value in (False, True, None)])

    def _literals_required(self, expr: Expr) -> list[Expr]:
        """The literals that a filter such as `expr IN (...)` limits `expr` to. Empty if none does."""
        for condition in self._block.conditions:
            values: list[Expr] = []
            for side in logic.operands(condition, "or"):
                found = [_compared_literals(term, expr) for term in logic.operands(side, "and")]
                if not any(found):
                    break
                values += next(filter(None, found))
            else:
                return values
        return []

    def _list_values(self, expr: Expr, values: list[Expr]) -> Col:
        if len(self._listed) >= _MOST_LISTS:
            raise _NotPublic
        column = self._listed[expr] = self._names.column(expr.type)
        rows = dict.fromkeys((Lit(expr.type, v.value) if isinstance(v, Lit) else v,) for v in values)
        self._sources[column] = tree.Values((column,), tuple(rows))
        return column

    def _column(self, column: Col) -> Expr:
        for other in sorted(self._equal.of(column), key=lambda other: other.id):
            if self._sources.get(other) in self._public and other.type.sql == column.type.sql:
                return other
        for leaf in self._block.leaves:
            if column in tree.columns_of(leaf):
                return self._column_of(leaf, column)
        raise _NotPublic

    def _column_of(self, leaf: Relation, column: Col) -> Expr:
        origins: list[tuple[Relation, Expr]]
        nullable = False
        match leaf:
            case tree.Scan():
                return self._table_column(column)
            case tree.Aggregate():
                made = dict(leaf.keys + leaf.aggs)[column]
                if isinstance(made, tree.Agg) and made.func not in _PICKS_A_VALUE:
                    raise _NotPublic
                origins = [(leaf.input, made.args[0] if isinstance(made, tree.Agg) else made)]
                nullable = isinstance(made, tree.Agg) and not made.type.is_time
            case tree.Extend():
                origins = [(leaf.input, dict(leaf.outputs).get(column, column))]
            case tree.Union():
                origins = [(branch, outputs[leaf.columns.index(column)]) for branch, outputs in leaf.branches]
            case tree.OuterJoin():
                origins = [(leaf.left if column in tree.columns_of(leaf.left) else leaf.right, column)]
                nullable = True
            case _:
                raise _NotPublic
        branches: list[tuple[Relation, tuple[Expr, ...]]] = []
        if nullable:
            branches.append((tree.ONE_ROW, (Lit(column.type, None),)))
        for rows, expr in origins:
            inner = self._names.column(expr.type)
            found = find_domain(rows, ((inner, expr),), self._facts, self._names, covered=self._covered)
            if found is None:
                raise _NotPublic
            self.declared |= found.declared
            self.beyond_batches |= found.beyond_batches
            branches.append((found.relation, (inner,)))
        self._sources[column] = tree.Union((column,), tuple(branches))
        return column

    def _table_column(self, column: Col) -> Expr:
        table, name = column.origin or ("", "")
        clock = self._facts.policy.time_of(table)
        if clock and column.origin == time_origin(table, self._facts):
            days: Relation | None = days_of(column, clock, self._facts)
            if not self._at_seal:
                held = covered_days(column, table, self._facts)
                days = held if clock.hide_empty or (self._covered and held) else days
                self.beyond_batches |= held not in (None, days)
            if days is None or not all(by_day(_without_hours(key), column) for key in self._keys):
                raise _NotPublic
            self._sources[column] = days
            self._days.add(column)
            return column
        declared = self._facts.policy.tables[table].columns.get(name)
        if not declared or declared.values is None:
            raise _NotPublic
        self.declared = True
        values = [widen(literal(value), column.type) for value in (*declared.values, None)]
        return self._list_values(column, values)


def _is_hour(expr: Node) -> bool:
    return isinstance(expr, Call) and expr.op == "hour"


def _without_hours(key: Expr) -> Expr:
    return tree.substitute(key, {each: literal(0) for each in tree.walk(key) if _is_hour(each)})


def _compared_literals(term: Expr, expr: Expr) -> list[Expr]:
    if not (isinstance(term, Call) and term.op in ("eq", "in")):
        return []
    compared = [arg for arg in term.args if not isinstance(arg, Lit)]
    same = len(compared) == 1 and unwidened(compared[0]) == expr and compared[0].type.sql == expr.type.sql
    return [arg for arg in term.args if isinstance(arg, Lit) and arg.value is not None] if same else []
