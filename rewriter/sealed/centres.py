"""Reads means and variances from a rollup that keeps a value about a centre, as `STDDEV(born - 1970)` does.

`STDDEV(born)` could be put together from such sums, but with noise for how far people are from 0. So it is
asked as `STDDEV(born - 1970)`, and `AVG(born)` as 1970 more than `AVG(born - 1970)`. Only the policy is read.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction

from policy.types import quote_name
from rewriter import tree
from rewriter.algebra import polynomial
from rewriter.canonical import canonical
from rewriter.facts import Facts
from rewriter.plan import Release
from rewriter.rollup_shape import shape_of
from rewriter.scalars import numbers
from rewriter.scalars.coercion import literal
from rewriter.spelling import spell
from rewriter.tree import COVARIANCES, VARIANCES, Agg, Aggregate, Col, Expr

_MOVABLE = {"avg", *VARIANCES, *COVARIANCES} - {"regr_intercept"}


@dataclass(frozen=True)
class Centring:
    asked: Aggregate
    centres: dict[Expr, Decimal]
    rollups: frozenset[str]
    """Those that keep the values so."""

    @property
    def aggregate(self) -> Aggregate:
        def moved(agg: Agg) -> Agg:
            args = (
                numbers.subtract(x, literal(self.centres[x])) if x in self.centres else x for x in agg.args
            )
            return replace(agg, args=tuple(args)) if agg.func in _MOVABLE else agg

        return replace(self.asked, aggs=tuple((column, moved(agg)) for column, agg in self.asked.aggs))

    def restored(self, release: Release) -> Release | None:
        """The release of `aggregate`, as one of what was asked. None if it reads another rollup."""
        if not any(source and source.rollup in self.rollups for source in (release.sealed, release.noisy)):
            return None
        statistics = list(release.statistics)
        for place, (_, agg) in enumerate(self.asked.aggs):
            centre = self.centres.get(agg.args[0], 0) if agg.func == "avg" else 0
            statistics[place] = replace(statistics[place], label=spell(agg), centre=float(centre))
        return replace(release, statistics=tuple(statistics))


def centrings(aggregate: Aggregate, facts: Facts) -> Iterator[Centring]:
    """The ways in which sealed rollups keep this aggregate's values about centres."""
    forms = {x: _form(x) for _, agg in aggregate.aggs if agg.func in _MOVABLE for x in agg.args}
    ways: dict[tuple[tuple[Expr, Decimal], ...], set[str]] = {}
    for name, rollup in facts.policy.rollups.items() if forms else ():
        # A draft has hundreds of rollups, and binding them all takes seconds.
        if {"-", "+"} & set(rollup.sql) and any(run.keeps(name) for run in facts.runs):
            sums = (_form(each.value) for each in shape_of(name, facts).totals.values() if each.kind == "sum")
            kept = {terms: constant for terms, constant in sums if terms and constant}
            apart = {x: constant - kept[terms] for x, (terms, constant) in forms.items() if terms in kept}
            if way := tuple((x, Decimal(by.numerator) / by.denominator) for x, by in apart.items() if by):
                ways.setdefault(way, set()).add(name)
    for way in sorted(ways, key=len, reverse=True):
        yield Centring(aggregate, dict(way), frozenset(ways[way]))


def _form(value: Expr) -> tuple[frozenset[object], Fraction]:
    """Its terms that vary, and its constant."""
    named: dict[Col, Expr] = {
        column: Col(column.type, quote_name(".".join(column.origin)), column.origin)
        for column in tree.free_columns(value)
        if column.origin
    }
    terms = dict(polynomial(canonical(value, named)).terms)
    constant = terms.pop((), Fraction(0))
    return frozenset(terms.items()), constant
