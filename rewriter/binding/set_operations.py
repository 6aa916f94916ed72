"""Binds UNION, INTERSECT and EXCEPT. The last two become DISTINCT and EXISTS, and follow their rules."""

from sqlglot import exp

from policy.errors import Refused
from policy.types import BOOLEAN, INTEGER
from rewriter.binding.placement import Grouping
from rewriter.binding.scope import Query, Scope
from rewriter.scalars import logic, numbers
from rewriter.scalars.coercion import TRUE, unify
from rewriter.tree import Expr, Extend, Names, Relation, Subquery, Union, Window, join

Rows = tuple[Relation, tuple[Expr, ...]]


def bind_set_operation(step: exp.SetOperation, scope: Scope) -> Query:
    scope.binder.count_source()
    left, right = (scope.binder.bind_query(side, scope) for side in (step.this, step.expression))
    word, names = step.key.upper(), scope.binder.names
    once = step.args.get("distinct") and not _is_made_distinct_later(step)
    if len(left.outputs) != len(right.outputs):
        raise Refused(
            f"The two sides of {word} have different numbers of columns.", "Select as many on each."
        )
    meaning = scope.binder.meaning
    pairs = [meaning.alike([a, b]) for (_, a), (_, b) in zip(left.outputs, right.outputs, strict=True)]
    unified = [unify(pair, word) for pair in pairs]
    sides = [(side.relation, tuple(pair[n] for pair, _ in unified)) for n, side in enumerate((left, right))]
    if isinstance(step, exp.Union):
        columns = tuple(names.column(type) for _, type in unified)
        rows: Rows = Union(columns, tuple(sides)), columns
        relation, values = distinct(rows, names) if once else rows
    else:
        (relation, values), (others, theirs) = ((distinct if once else _numbered)(s, names) for s in sides)
        same = tuple(map(logic.not_distinct, theirs, values))
        found = Subquery(BOOLEAN, "exists", join(others, where=same), TRUE)
        relation = join(relation, where=(found if isinstance(step, exp.Intersect) else logic.negate(found),))
    typed = (meaning.typed("case", value, pair) for value, pair in zip(values, pairs, strict=False))
    return Query(relation, tuple(zip((name for name, _ in left.outputs), typed, strict=True)))


def _is_made_distinct_later(step: exp.SetOperation) -> bool:
    """In a chain of UNIONs only the last need drop copies, so the others keep their rows' people."""
    outer = step.parent
    if (
        not (isinstance(step, exp.Union) and isinstance(outer, exp.Union))
        or step.args.get("limit")
        or step.args.get("offset")
    ):
        return False
    return bool(outer.args.get("distinct")) or _is_made_distinct_later(outer)


def distinct(rows: Rows, names: Names) -> Rows:
    grouping = Grouping(rows[0], list(rows[1]), None, names)
    return grouping.relation(), tuple(map(grouping.regroup, rows[1]))


def _numbered(rows: Rows, names: Names) -> Rows:
    """Numbers the copies of each row, so that under ALL each copy is matched by one."""
    relation, values = rows[0], tuple(map(numbers.canonical, rows[1]))
    copy = names.column(INTEGER)
    return Extend(relation, ((copy, Window(INTEGER, "row_number", (), values, ())),)), (*values, copy)
