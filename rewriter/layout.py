"""What each column of a sealed rollup means, and which of the planner's columns it therefore is.

A run keeps the names that it was written with, and its layout. Columns are matched by meaning alone, so the
planner may name and order them as it likes. What has no match is left out, and a query for it is refused.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

from rewriter.algebra import polynomial
from rewriter.canonical import COMMUTATIVE
from rewriter.facts import Layout, Run, StoredColumn
from rewriter.measures import Total
from rewriter.plan import Measure
from rewriter.render import PUBLIC
from rewriter.tree import Call, Col, Expr

T = TypeVar("T")
_GUARDS = ("widen", "finite", "whole", "in_range")
"""The planner wraps values in these so that nothing can raise. They are no part of what a column means."""


def dimension_column(key: Expr) -> StoredColumn:
    """`key` is in canonical form."""
    return StoredColumn("dimension", _text(key), key.type.sql)


def measure_column(total: Total, measure: Measure) -> StoredColumn:
    """`total` is in canonical form. Counts and sums that are equal by algebra get one text."""
    if not measure.adds_up:
        return StoredColumn(total.kind, _text(total.value), total.value.type.sql, measure.bits)
    form = polynomial(total.value)
    if total.kind == "count":
        tests = sorted(f"{_operand(atom)} IS NOT NULL" for atom in form.atoms)
        return StoredColumn("count", " AND ".join(tests) or "TRUE")
    # An operand that cancels out still makes the value NULL where it is.
    cancelled = {(atom,): 0 for atom in form.atoms.difference(*form.terms)}
    terms = (
        " * ".join([str(factor)] * (factor != 1 or not atoms) + sorted(map(_operand, atoms)))
        for atoms, factor in (*form.terms.items(), *cancelled.items())
    )
    return StoredColumn("sum", " + ".join(sorted(terms)) or "0")


def _text(expr: Expr) -> str:
    expr = _unguarded(expr)
    if not isinstance(expr, Call):
        return expr.id.lower() if isinstance(expr, Col) else PUBLIC.expr(expr)
    operands = map(_operand, expr.args)
    return expr.template.format(*(sorted(operands) if expr.op in COMMUTATIVE else operands))


def _operand(expr: Expr) -> str:
    return f"({_text(expr)})" if isinstance(_unguarded(expr), Call) else _text(expr)


def _unguarded(expr: Expr) -> Expr:
    while isinstance(expr, Call) and expr.op in _GUARDS and len(expr.args) == 1:
        expr = expr.args[0]
    return expr


def planned_names(stored: Layout, planned: Layout) -> dict[str, str]:
    """From stored names to the planner's. Empty unless every dimension has exactly one match."""
    if stored == planned:
        return {name: name for name in stored}
    name_of = {column: name for name, column in planned.items()}
    uses = Counter([*stored.values(), *planned.values()])
    names = {name: name_of[each] for name, each in stored.items() if each in name_of and uses[each] == 2}
    whole = _dimensions(stored) <= names.keys() and _dimensions(planned) <= set(names.values())
    return names if whole else {}


def _dimensions(layout: Layout) -> set[str]:
    return {name for name, column in layout.items() if column.kind == "dimension"}


def as_planned(runs: Iterable[Run], rollup: str, planned: Layout) -> list[Run]:
    """The runs, with what they say of this rollup under the planner's names, and without what has none."""
    return [_as_planned(run, rollup, planned) for run in runs]


def _as_planned(run: Run, rollup: str, planned: Layout) -> Run:
    if run.layouts.get(rollup, planned) == planned:
        return run
    names = planned_names(run.layouts[rollup], planned)

    def renamed(by_name: Mapping[str, T]) -> dict[str, T]:
        return {names[name]: value for name, value in by_name.items() if name in names}

    if rested := run.rest.get(rollup):
        pooled = {names.get(name, name): people for name, people in rested.pooled.items()}
        rested = replace(
            rested, measures=renamed(rested.measures), pooled=pooled, edges=renamed(rested.edges)
        )
        run = replace(run, rest={**run.rest, rollup: rested})
    if rollup in run.bounds:
        return replace(run, bounds={**run.bounds, rollup: renamed(run.bounds[rollup])})
    kept = run.noisy[rollup]
    private = tuple(names[name] for name in kept.private if name in names)
    kept = replace(kept, measures=renamed(kept.measures), sizes=renamed(kept.sizes), private=private)
    return replace(run, noisy={**run.noisy, rollup: kept})
