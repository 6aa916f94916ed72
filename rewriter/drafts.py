"""The releases of a query while it is being planned, and the relations that read them."""

from dataclasses import dataclass, field, replace
from typing import Any

from policy.errors import TooLarge
from policy.types import DOUBLE, INTEGER, quote_name
from rewriter import tree
from rewriter.binding.sketches import SET
from rewriter.domains import KeyDomain
from rewriter.measures import as_result
from rewriter.people.tracked import Tracked
from rewriter.plan import Doubt, Regrouping, rest_table
from rewriter.tree import Agg, Aggregate, Col, Expr, Names, Relation, Subquery

MOST_RELEASES = 40


@dataclass(eq=False)
class Draft:
    name: str
    aggregate: Aggregate
    rows: Tracked
    domain: KeyDomain | None
    lookup: bool = False
    """Its keys are the values that an enclosing query looks up; other rows do not matter."""
    inner: bool = False
    keeps_empty: bool = False
    """An outer join gives SQL its empty groups too."""
    checks: bool = False
    """It is no part of the answer, and only checks another release."""
    regrouping: Regrouping = field(default_factory=Regrouping)
    doubts: list[Doubt] = field(default_factory=list)

    def read_as(self, **ways: bool) -> None:
        added: dict[str, Any] = {way: True for way, holds in ways.items() if holds}
        if uncut := self.regrouping.uncut:
            added["uncut"] = uncut[0], replace(uncut[1], **added)
        self.regrouping = replace(self.regrouping, **added)

    def cut(self, most: int, *, picked: bool) -> None:
        """Notes a LIMIT, which matters only if there are more groups than `most`."""
        use = self.regrouping
        earlier, uncut = use.uncut or (most, use)
        self.regrouping = replace(
            use, singly=True, picked=use.picked or picked, uncut=(min(earlier, most), uncut)
        )


class Drafts:
    def __init__(self, names: Names) -> None:
        self.names = names
        self.intervals: dict[Col, tuple[Expr, Expr]] = {}
        """For each released double, the columns that hold the ends of its interval."""
        self.complete: set[Col] = set()
        """Aggregates over groups that allow for those left out."""
        self._by_identity: dict[object, Draft] = {}
        self._totals: dict[Expr, tuple[Draft, str]] = {}

    def all(self) -> list[Draft]:
        """In the order to run them."""
        return list(self._by_identity.values())

    def add(self, new: Draft) -> Draft:
        """An aggregate that appears twice, as a CTE's may, is drawn once, so that both uses agree."""
        identity = _renumbered(tree.join(new.aggregate, *([new.domain.relation] if new.domain else [])))
        named = replace(new, name=f"release_{len(self._by_identity) + 1}")
        draft = self._by_identity.setdefault((identity, new.keeps_empty, new.checks), named)
        draft.inner |= new.inner
        if len(self._by_identity) > MOST_RELEASES:
            raise TooLarge(f"The query has over {MOST_RELEASES} private aggregations.", "Split it up.")
        return draft

    def read(self, draft: Draft, aggregate: Aggregate) -> Relation:
        """The relation that has the columns of `aggregate`."""
        stored = [(column, f"k{place}") for place, (column, _) in enumerate(aggregate.keys)]
        outputs = []
        for place, (column, agg) in enumerate(aggregate.aggs):
            stored += self._with_ends(self.names.column(agg.type if agg.func == SET else DOUBLE), f"s{place}")
            value, low, high = (each for each, _ in stored[-3:])
            if agg.type.is_time:
                self.intervals[column] = as_result(low, agg.type), as_result(high, agg.type)
            if adds_up(agg):
                self._totals[column] = draft, f"s{place}"
            outputs.append((column, value if agg.func == SET else as_result(value, agg.type)))
        return tree.Extend(tree.Stored(quote_name(draft.name), tuple(stored)), tuple(outputs))

    def read_by(self, node: tree.Node) -> Draft | None:
        source = node.source if isinstance(node, tree.Stored) and node.columns else None
        return next((draft for draft in self.all() if quote_name(draft.name) == source), None)

    def total_in(self, expr: Expr) -> tuple[Draft, str] | None:
        """The release and its statistic, if `expr` is a released count or sum."""
        return self._totals.get(expr)

    def rest_of(self, draft: Draft, column: str) -> Expr:
        """One of the columns that tell what the release left out."""
        draft.read_as(rest=True)
        stored = self._with_ends(self.names.column(DOUBLE), column)
        return Subquery(
            DOUBLE, "scalar", tree.Stored(quote_name(rest_table(draft.name)), tuple(stored)), stored[0][0]
        )

    def groups_of(self, draft: Draft) -> Expr:
        """How many groups the release shows."""
        self.complete.add(count := self.names.column(INTEGER))
        rows = Aggregate(tree.Stored(quote_name(draft.name), ()), (), ((count, Agg(INTEGER, "count", ())),))
        return Subquery(INTEGER, "scalar", rows, count)

    def _with_ends(self, value: Col, name: str) -> list[tuple[Col, str]]:
        low, high = self.intervals[value] = self.names.column(DOUBLE), self.names.column(DOUBLE)
        return [(value, name), (low, f"{name}_low"), (high, f"{name}_high")]


def adds_up(agg: Agg) -> bool:
    return agg.func in ("count", "sum") and not agg.distinct


def _renumbered(node: tree.Node) -> tree.Node:
    columns = dict.fromkeys(inner for inner in tree.walk(node) if isinstance(inner, Col))
    return tree.substitute(node, {column: replace(column, id=f"c{n}") for n, column in enumerate(columns)})
