"""Keeps SQL right that ranks, windows or aggregates a release's groups.

A release differs from SQL's groups in three ways. It has a noisy row for each public key, empty or not.
It lacks the private keys that were too rare to show. And whichever noisy value is picked as the largest tends
to be too large. So each release is told how it is read (`plan.Regrouping`), and an aggregate over its groups
takes in the rest that was left out, or else is NULL where that rest matters.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from policy.types import DOUBLE
from rewriter import tree
from rewriter.drafts import Draft, Drafts
from rewriter.measures import as_result, filtered
from rewriter.plan import FEW_SHOWN, MANY_WITHHELD, ROWS_LEFT_OUT, rest_columns
from rewriter.scalars import logic, numbers
from rewriter.scalars.coercion import TRUE, literal, unguarded, widen
from rewriter.tree import Agg, Aggregate, Call, Col, Expr, Lit, Node, Relation, Subquery, Window

_RANKS = ("row_number", "rank", "dense_rank")
_TOLERATED = 0.1
"""Withheld groups that may belong in a subtotal leave it standing if they are at most this share of it."""


@dataclass(frozen=True)
class _Groups:
    """A release whose groups are rows of some relation, and the columns that hold its keys."""

    draft: Draft
    keys: frozenset[Col]
    whole: bool = True
    """Whether the relation has every group exactly once."""


class Regrouper:
    def __init__(self, drafts: Drafts) -> None:
        self._drafts, self._names = drafts, drafts.names

    def filtered(self, block: tree.Block) -> None:
        if noisy := tree.columns_read(block.conditions) & self._noisy(block):
            for groups in self._groups_in(block):
                # An empty group's total is near 0, but its mean may be anything.
                groups.draft.read_as(picked=True, singly=not all(map(self._drafts.total_in, noisy)))

    def sorted(self, sort: tree.Sort) -> None:
        noisy = [key for key in sort.order if tree.free_columns(key) & self._noisy(sort.input)]
        for groups in self._groups_in(sort.input):
            groups.draft.read_as(singly=bool(noisy) and not self._largest_first(noisy[0]))
            if sort.cuts:
                plain = not sort.offset and self._has_a_row_per_group_at_most(sort.input)
                groups.draft.cut((sort.limit or 0) * plain, picked=bool(noisy))

    def searched(self, relation: Relation) -> None:
        """Notes that IN or EXISTS searches these groups, so that an empty one would change the result."""
        for groups in self._groups_in(relation):
            groups.draft.read_as(singly=True)

    def aggregated(self, node: Aggregate) -> Relation:
        found = list(self._groups_in(node.input))
        if not found or any(agg.func == "the" for _, agg in node.aggs):  # That only checks for a second row.
            return node
        if node.aggs and all(agg.func == "merge" for _, agg in node.aggs):  # An empty group adds nothing.
            return node
        if not node.aggs:
            self.searched(node.input)
        keys = [key for _, key in node.keys]
        made = [(column, self._names.column(column.type), agg) for column, agg in node.aggs]
        outputs = tuple((c, self._corrected(raw, agg, keys, node.input, found)) for c, raw, agg in made)
        return tree.Extend(replace(node, aggs=tuple((raw, agg) for _, raw, agg in made)), outputs)

    def extended(self, node: tree.Extend) -> Relation:
        found = list(self._groups_in(node.input))
        first: list[tuple[Col, Expr]] = []
        then = []
        for column, expr in node.outputs:
            if found and isinstance(expr, Window):
                raw, frame = self._names.column(column.type), [*expr.partition, *(k.expr for k in expr.order)]
                then.append((column, self._corrected(raw, expr, frame, node.input, found)))
                column = raw
            first.append((column, expr))
        return tree.Extend(replace(node, outputs=tuple(first)), tuple(then)) if then else node

    def joined_in(self, aggregate: Aggregate) -> Iterator[Expr]:
        """For each release that private rows are joined to, a test that it withheld many rows' keys."""
        for node in tree.walk(aggregate):
            draft = self._drafts.read_by(node)
            lists_all = draft and (draft.lookup or (draft.domain and not draft.domain.declared))
            if draft and draft.aggregate.keys and not lists_all:
                yield logic.negate(self._rest_is_harmless(draft, MANY_WITHHELD, aggregate))

    def _corrected(
        self, raw: Col, call: Agg | Window, keys: list[Expr], rows: Relation, found: list[_Groups]
    ) -> Expr:
        """Corrects `raw`, the value of `call` by `keys` over the shown groups, for the withheld ones."""
        condition, summed = filtered(call.args[0]) if call.args else (TRUE, TRUE)
        total = self._total(summed) if not call.distinct else None
        only = found[0] if len(found) == 1 else None
        whole = bool(only and only.whole and condition == TRUE)
        if call.func == "sum" and total:
            draft, name = total
            draft.read_as(summed=True)
            if only and whole and isinstance(call, Agg) and only.keys <= set(map(unguarded, keys)):
                self._drafts.complete.add(raw)
                return raw
            rest = self._drafts.rest_of(draft, rest_columns(name)[0])
            if whole and not keys and not getattr(call, "frame", ""):
                self._drafts.complete.add(raw)
                none_shown = logic.equal(self._drafts.groups_of(draft), literal(0))
                shown = logic.case([(none_shown, literal(0.0))], widen(raw, DOUBLE))
                return as_result(numbers.add(shown, rest), call.type)
            tolerated = numbers.multiply(numbers.absolute(widen(raw, DOUBLE)), literal(_TOLERATED))
            small = logic.negate(logic.less(tolerated, numbers.absolute(rest)))
            return self._only_if(logic.any_of([small, self._only_large(draft, rows)]), raw, rest, rows)
        ranks = call.func in _RANKS and isinstance(call, Window)
        for groups in found:
            groups.draft.read_as(singly=True, picked=ranks or call.func in ("min", "max"))
        if ranks and not self._smallest_first(call):  # Like ORDER BY, it ranks the groups that are shown.
            return raw
        sure = logic.all_of(self._rest_is_harmless(groups.draft, FEW_SHOWN, rows) for groups in found)
        if call.func == "max" and total:
            self._drafts.complete |= {raw} if whole else set()
            most = self._drafts.rest_of(total[0], rest_columns(total[1])[1])
            sure = logic.any_of([sure, logic.negate(logic.less(widen(raw, DOUBLE), most))])
        rest_rows = only and call.func == "count" and self._drafts.rest_of(only.draft, ROWS_LEFT_OUT)
        return self._only_if(sure, raw, rest_rows or None, rows)

    def _only_if(self, sure: Expr, raw: Col, rest: Expr | None, rows: Relation) -> Expr:
        """`raw` where `sure` holds, and else NULL. Its interval is widened to allow for adding `rest`."""
        value: Expr = raw
        if rest:
            if not any(self._picks_rows(node) for node in tree.walk(rows)):
                self._drafts.complete.add(raw)
            perhaps = Call(DOUBLE, "perhaps", "0 * {0}", (rest,))
            value = as_result(numbers.add(widen(raw, DOUBLE), perhaps), raw.type)
        return logic.case([(sure, value)])

    def _rest_is_harmless(self, draft: Draft, flag: str, rows: Node) -> Expr:
        unflagged = logic.equal(self._drafts.rest_of(draft, flag), literal(0))
        return logic.not_distinct(logic.any_of([unflagged, self._only_large(draft, rows)]), TRUE)

    def _only_large(self, draft: Draft, rows: Node) -> Expr:
        """Whether `rows` keeps only groups that are larger than any left out, as a top ten does."""
        tests: list[Expr] = []
        for node in tree.walk(rows):
            if isinstance(node, tree.Sort) and node.limit and node.order and not node.offset:
                total = node.order[0].descending and self._total(node.order[0].expr)
                if total and total[0] is draft:
                    larger = self._drafts.rest_of(draft, rest_columns(total[1])[2])
                    tests.append(logic.less(literal(node.limit - 1), larger))
            for test in node.conditions if isinstance(node, tree.Block) else ():
                if isinstance(test, Call) and test.op in ("ge", "lt"):
                    larger, floor = test.args if test.op == "ge" else test.args[::-1]
                    total = self._total(larger)
                    if total and total[0] is draft and isinstance(floor, Lit):
                        most = self._drafts.rest_of(draft, rest_columns(total[1])[1])
                        tests.append(logic.less(most, floor))
        return logic.any_of(tests)

    def _total(self, expr: Expr) -> tuple[Draft, str] | None:
        return self._drafts.total_in(unguarded(expr))

    def _largest_first(self, key: tree.Order) -> bool:
        return key.descending and self._total(key.expr) is not None

    def _smallest_first(self, call: Agg | Window) -> bool:
        first = call.order[:1] if isinstance(call, Window) else ()
        return any(not key.descending and self._total(key.expr) for key in first)

    def _has_a_row_per_group_at_most(self, relation: Relation) -> bool:
        sources = tree.inputs_of(relation)
        if isinstance(relation, tree.Union | tree.GroupingSets) or len(sources) > 1:
            return False
        return all(map(self._has_a_row_per_group_at_most, sources))

    def _picks_rows(self, node: Node) -> bool:
        """Whether the node is a LIMIT, an OFFSET, or a filter on noisy values."""
        if isinstance(node, tree.Block | tree.OuterJoin):
            return bool(tree.columns_read(node.conditions) & self._noisy(node))
        return isinstance(node, tree.Sort) and node.cuts

    def _groups_in(self, relation: Relation) -> Iterator[_Groups]:
        if (draft := self._drafts.read_by(relation)) and isinstance(relation, tree.Stored):
            keys = frozenset(column for column, _ in relation.columns[: len(draft.aggregate.keys)])
            yield from [_Groups(draft, keys)] if keys and not draft.lookup else []
        if isinstance(relation, Aggregate) and not relation.keys:
            return
        whole = (
            isinstance(relation, tree.Extend)
            or (isinstance(relation, tree.Block) and len(relation.leaves) == 1 and not relation.conditions)
            or (isinstance(relation, tree.Sort) and not self._picks_rows(relation))
        )
        for source in tree.inputs_of(relation):
            yield from (replace(each, whole=each.whole and whole) for each in self._groups_in(source))

    def _noisy(self, relation: Relation) -> set[Col]:
        """The columns whose values come from noise."""
        noisy = {column for source in tree.inputs_of(relation) for column in self._noisy(source)}
        made: list[tuple[Col, Expr]] = []
        match relation:
            case tree.Stored():
                return set(tree.columns_of(relation)) & self._drafts.intervals.keys()
            case tree.Extend():
                made += relation.outputs
            case Aggregate():
                made += relation.keys + relation.aggs
            case tree.Union():
                for _, row in relation.branches:
                    made += zip(relation.columns, row, strict=True)
        return noisy | {c for c, e in made if not isinstance(e, Subquery) and tree.free_columns(e) & noisy}
