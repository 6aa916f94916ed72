"""Runs a lowered relation on the imagined person."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from policy.types import DATE, TEXT
from rewriter import tree
from rewriter.evaluate import evaluate
from rewriter.presence.aggregates import Fold, outcomes
from rewriter.presence.events import ALWAYS, Events, TooIntricate, Unknown, added, present
from rewriter.presence.rows import MOST_ROWS, Case, Row, any_row, grouped
from rewriter.presence.values import FinerTime, Kinds, Periods, values_of
from rewriter.presence.windows import Ordered
from rewriter.render import PUBLIC
from rewriter.scalars.coercion import TRUE
from rewriter.tree import Agg, Call, Col, Expr, Named, Relation, Subquery, Window

_NO_OUTER = (Row({}, ALWAYS),)


class Person:
    def __init__(self, periods: Periods, events: Events) -> None:
        self.periods, self.events, self.kinds = periods, events, Kinds(periods)
        self._numbers = count()

    def rows(self, node: Relation, outer: Sequence[Row] = _NO_OUTER) -> list[Row]:
        """`outer` has the values of the enclosing query, which the rows then have too, if they read any."""
        outer = outer if tree.free_columns(node) else _NO_OUTER
        if not tree.reads_private(node) and outer is _NO_OUTER:
            return _public(node)
        match node:
            case tree.Scan():
                return self._scan(node)
            case tree.Cap():
                return self.rows(node.input, outer)
            case tree.Block():
                return self._block(node, outer)
            case tree.OuterJoin():
                return self._outer_join(node)
            case tree.Extend():
                rows = self._block(tree.as_block(node.input), outer)
                for column, expr in node.outputs:
                    if isinstance(expr, Window):
                        rows = self._window(rows, column, expr, outer)
                    else:
                        rows = self.extended(rows, ((column, expr),))
                return rows
            case tree.Aggregate():
                return self._aggregate(
                    self._block(tree.as_block(node.input), outer), node.keys, node.aggs, outer
                )
            case tree.Union():
                return [row for branch in node.branches for row in self._branch(node.columns, *branch)]
        raise Unknown

    def extended(self, rows: list[Row], outputs: Named) -> list[Row]:
        exprs = []
        for column, expr in outputs:
            rows, plain = self._decided(rows, expr)
            self.kinds.columns[column.id] = self.kinds.of(plain)
            exprs.append(plain)
        names, found = [column.id for column, _ in outputs], values_of(exprs, [row.values for row in rows])
        return [row.with_values(zip(names, own, strict=True)) for row, own in zip(rows, found, strict=True)]

    def column(self, like: Expr) -> Col:
        return Col(like.type, f"imagined{next(self._numbers)}")

    def _named(self, *exprs: Expr) -> Named:
        return tuple((self.column(expr), expr) for expr in exprs)

    def _scan(self, scan: tree.Scan) -> list[Row]:
        periods, ids = self.periods, dict[str, Any]()
        time = next((c for c in scan.columns if c.origin == (scan.table, periods.clock.column)), None)
        for column in filter(None, (*scan.columns, scan.person)):
            self.kinds.columns[column.id] = "id"
            ids[column.id] = "1" if column.type == TEXT else 1
        if not time:
            return [Row(ids, present(2 ** len(periods.starts) - 1), many=True)]
        self.kinds.columns[time.id] = "known" if (periods.grain, time.type) == ("day", DATE) else "time"
        rows = []
        for number, start in enumerate(periods.starts):
            times = periods.times(start, time.type)
            for place, value in times.items():
                maybe = place == "between" and len(times) > 1
                rows.append(Row(ids | {time.id: value}, present(1 << number), True, maybe))
        return rows

    def _block(self, block: tree.Block, outer: Sequence[Row]) -> list[Row]:
        rows, waiting, known = list(outer), list(block.conditions), {c.id for c in tree.free_columns(block)}

        def ready(columns: set[str]) -> list[Expr]:
            found = [c for c in waiting if {each.id for each in tree.free_columns(c)} <= columns]
            waiting[:] = [each for each in waiting if each not in found]
            return found

        for leaf in block.leaves:
            own = {column.id for column in tree.columns_of(leaf)}
            theirs = self._filtered(self.rows(leaf, outer), ready(own))
            known |= own
            rows = self._filtered(self._joined(rows, theirs), ready(known))
        return rows

    def _filtered(self, rows: list[Row], conditions: Sequence[Expr]) -> list[Row]:
        for test, condition in self._named(*sorted(conditions, key=tree.reads_private)):
            rows = [row for row in self.extended(rows, ((test, condition),)) if row.values.pop(test.id)]
        return rows

    def _joined(self, left: Sequence[Row], right: Sequence[Row]) -> list[Row]:
        """On the columns that both have."""
        shared = sorted(left[0].values.keys() & right[0].values.keys()) if left and right else []
        matching, rows = grouped(right, shared), []
        for a in left:
            for b in matching.get(tuple(a.values[name] for name in shared), ()):
                if event := self.events.both(a.event, b.event):
                    rows.append(Row(a.values | b.values, event, a.many or b.many, a.maybe or b.maybe))
            if len(rows) > MOST_ROWS:
                raise TooIntricate
        return rows

    def _outer_join(self, node: tree.OuterJoin) -> list[Row]:
        sides, tags = [], [self.column(TRUE).id for _ in range(2)]
        for tag, side in zip(tags, (node.left, node.right), strict=True):
            sides.append([row.with_values([(tag, number)]) for number, row in enumerate(self.rows(side))])
        pairs = self._filtered(self._joined(sides[0], sides[1]), node.conditions)
        rows = list(pairs)
        for own, absent in [(0, node.right), (1, node.left)][: 1 + (node.kind == "FULL")]:
            nulls = dict.fromkeys(column.id for column in tree.columns_of(absent))
            matches = grouped(pairs, [tags[own]])
            for number, row in enumerate(sides[own]):
                rows += row.split(self._without_any(matches.get((number,), []), nulls), self.events)
        kept = [column.id for column in tree.columns_of(node)]
        return [replace(row, values={name: row.values.get(name) for name in kept}) for row in rows]

    def _without_any(self, rows: Sequence[Row], values: dict[str, Any]) -> list[Case]:
        surely, perhaps = any_row(rows, self.events)
        return [(values, added([ALWAYS, surely, perhaps], [1, -1, -1]), False), (values, perhaps, True)]

    def _branch(self, columns: Sequence[Col], relation: Relation, outputs: Sequence[Expr]) -> list[Row]:
        before = [self.kinds.columns.get(column.id) for column in columns]
        rows = self.extended(self.rows(relation), tuple(zip(columns, outputs, strict=True)))
        if any(kind not in (None, self.kinds.of(c)) for c, kind in zip(columns, before, strict=True)):
            raise Unknown
        return [replace(row, values={c.id: row.values[c.id] for c in columns}) for row in rows]

    def _decided(self, rows: list[Row], expr: Expr) -> tuple[list[Row], Expr]:
        """Puts a column in place of each part whose value splits a row into several."""

        def visit(node: Expr) -> Expr:
            nonlocal rows
            if isinstance(node, Subquery) and (tree.reads_private(node) or self.kinds.is_open(node)):
                rows = self._subquery(rows, column := self.column(node), node)
                return column
            node = tree.map_children(node, visit) if isinstance(node, Call) else node
            if isinstance(node, Call) and self.kinds.compares_times(node):
                rows = self._compared(rows, column := self.column(node), node)
                return column
            return node

        plain = visit(expr)
        return rows, plain

    def _compared(self, rows: list[Row], column: Col, test: Call) -> list[Row]:
        found = []
        for row, sides in zip(rows, values_of(test.args, [row.values for row in rows]), strict=True):
            results = self.kinds.compare(test, *sides)
            found += row.split(
                (({column.id: each}, ALWAYS, len(results) > 1) for each in results), self.events
            )
        return found

    def _subquery(self, rows: list[Row], column: Col, node: Subquery) -> list[Row]:
        if node.kind == "in":  # Lowering has made EXISTS of each one on the person.
            raise Unknown
        read, name = sorted({each.id for each in tree.free_columns(node)}), column.id
        asking = grouped(rows, read)
        outer = [Row(dict(zip(read, each, strict=True)), ALWAYS) for each in asking]
        inner = self._block(tree.as_block(node.relation), outer)
        inner = self.extended(inner, ((column, node.output if node.kind == "scalar" else TRUE),))
        found, matching = [], grouped(inner, read)
        for given, askers in asking.items():
            own = matching.get(given, [])
            cases = self._without_any(own, {name: None if node.kind == "scalar" else False})
            for (value,), alike in grouped(own, [name]).items():
                surely, perhaps = any_row(alike, self.events)
                cases += [({name: value}, surely, False), ({name: value}, perhaps, True)]
            found += [each for row in askers for each in row.split(cases, self.events)]
        return found

    def _aggregate(
        self, rows: list[Row], keys: Named, aggs: Sequence[tuple[Col, Agg]], outer: Sequence[Row]
    ) -> list[Row]:
        inputs = self._named(*(agg.args[0] if agg.args else TRUE for _, agg in aggs))
        rows = self.extended(rows, (*keys, *inputs))
        kinds = {self.kinds.of(column) for column, _ in keys}
        if not kinds <= {"known", "id", "time"}:
            raise Unknown
        if "time" in kinds and aggs:
            raise FinerTime
        names = [*(outer[0].values if outer else ()), *(column.id for column, _ in keys)]
        groups = grouped(rows, names)
        if not keys:
            groups = {given: groups.get(given, []) for given in grouped(outer, names)}
        many, folds = any(row.many or row.maybe for row in rows), []
        for (column, agg), (given, _) in zip(aggs, inputs, strict=True):
            folds.append(Fold(agg, given, self.kinds.of(given), many))
            self.kinds.columns[column.id] = folds[-1].kind
            names.append(column.id)
        return [
            Row(dict(zip(names, given + results, strict=True)), event, "time" in kinds, maybe)
            for given, own in groups.items()
            for results, event, maybe in outcomes(own, folds, self.events, always=not keys)
        ]

    def _window(self, rows: list[Row], column: Col, window: Window, outer: Sequence[Row]) -> list[Row]:
        rows = self.extended(rows, keys := self._named(*window.partition))
        if not window.order and not window.frame:
            agg = Agg(window.type, window.func, window.args, window.distinct)
            same = tuple((key, key) for key, _ in keys)
            return self._joined(rows, self._aggregate(rows, same, [(column, agg)], outer))
        if len(window.order) != 1 or any(self.kinds.of(key) not in ("known", "id") for key, _ in keys):
            raise Unknown
        value, _, default = (*window.args, TRUE, TRUE, TRUE)[:3]
        rows = self.extended(rows, inputs := self._named(window.order[0].expr, value, default))
        ordered = Ordered(window, column, [each for each, _ in inputs], self.kinds, self.events)
        partitions = grouped(rows, [*(outer[0].values if outer else ()), *(key.id for key, _ in keys)])
        return [row for partition in partitions.values() for row in ordered.over(partition)]


def _public(node: Relation) -> list[Row]:
    columns = [column.id for column in tree.columns_of(node)]
    found = evaluate(f"SELECT {', '.join([*columns, '1'])} FROM ({PUBLIC.relation(node)}) LIMIT {MOST_ROWS}")
    if len(found) == MOST_ROWS:
        raise TooIntricate
    return [Row(dict(zip(columns, each, strict=False)), ALWAYS) for each in found]
