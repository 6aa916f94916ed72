"""Which chunks a query can touch, found by evaluating its conditions on the public calendar."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from datetime import date, datetime, time, timedelta

from policy.calendar import TIMELESS, chunks_between, next_chunk
from policy.model import Reference, Time
from policy.types import DATE
from rewriter import tree
from rewriter.components import Components
from rewriter.evaluate import evaluate
from rewriter.facts import Facts
from rewriter.render import PUBLIC
from rewriter.scalars import dates, logic
from rewriter.scalars.coercion import unrounded
from rewriter.tree import Call, Col, Expr, Lit, Node, Relation, Scan

_MOST_YEARS = 10


def time_origin(table: str, facts: Facts) -> tuple[str, str] | None:
    clock = facts.policy.time_of(table)
    return (facts.policy.lineage(table)[-1], clock.column) if clock else None


def days_of(column: Col, clock: Time, facts: Facts) -> tree.Days:
    return tree.Days(column, clock.first, clock.last or facts.today)


def spans_decades(chunks: Collection[date]) -> bool:
    """So long a time is that of a batch which stated no period."""
    return bool(chunks) and max(chunks).year - min(chunks).year >= _MOST_YEARS


def covered_days(column: Col, table: str, facts: Facts) -> Relation | None:
    """The days that the table's batches cover, unless one of them stated no period."""
    clock, covered = facts.policy.time_of(table), facts.tables[table].covered
    if not (clock and covered) or spans_decades(covered):
        return None
    days, end = days_of(column, clock, facts), next_chunk(max(covered), clock.chunk) - timedelta(days=1)
    days = replace(days, first=max(days.first, min(covered)), last=min(days.last, end))
    gaps = [Lit(DATE, each) for each in chunks_between(days.first, end, clock.chunk) if each not in covered]
    in_a_gap = logic.in_list(dates.to_date(dates.truncate(clock.chunk, column)), [*gaps])
    return tree.join(days, where=(logic.negate(in_a_gap),)) if gaps else days


def by_day(expr: Node, column: Col, matters: Callable[[date], bool] = lambda _: True) -> bool:
    """Whether `expr` ignores the time of day in `column`, on every day that `matters` accepts."""
    if column.type == DATE:
        return True
    if isinstance(expr, Call) and column in expr.args:
        if expr.op == dates.BY_DAY:
            return True
        other = next((arg for arg in expr.args if arg != column), None)
        if expr.op in ("lt", "ge") and isinstance(other, Lit) and isinstance(other.value, datetime):
            between_days = other.value.time() == (time.min if expr.args[0] == column else time.max)
            return between_days or not matters(other.value.date())
    return expr != column and all(by_day(child, column, matters) for child in expr.children)


def only_of(expr: Expr, column: Col) -> bool:
    return column in tree.walk(expr) and tree.is_function_of(expr, {column})


def _by_chunk(summary: str, days: tree.Days, clock: Time) -> frozenset[date]:
    chunk = f"CAST(date_trunc('{clock.chunk}', {days.column.id}) AS DATE)"
    sql = f"SELECT {chunk} FROM ({PUBLIC.relation(days)}) GROUP BY 1 HAVING {summary}"
    return frozenset(row[0] for row in evaluate(sql))


def split_chunks(expr: Expr, column: Col, clock: Time, facts: Facts) -> frozenset[date]:
    """The chunks within which a function of the day takes more than one value."""
    return _by_chunk(f"count(DISTINCT [{PUBLIC.expr(expr)}]) > 1", days_of(column, clock, facts), clock)


def touched_chunks(
    node: Node, facts: Facts, known: tuple[Expr, ...] = ()
) -> Iterator[tuple[Scan, frozenset[date]]]:
    """Yields each private scan with the chunks that it may need. `known` are the filters above `node`."""
    match node:
        case Scan() if node.person:
            yield node, _chunks_of(node, known, facts)
            return
        case tree.Block():
            known += tree.uncapped(node).conditions
        case tree.OuterJoin():
            yield from touched_chunks(node.left, facts, known if node.kind == "LEFT" else ())
            yield from touched_chunks(node.right, facts, node.conditions if node.kind == "LEFT" else ())
            return
        case tree.Aggregate():
            keys = dict(node.keys)
            known = tuple(tree.substitute(c, keys) for c in known if tree.free_columns(c) <= keys.keys())
        case tree.Extend() if any(isinstance(expr, tree.Window) for _, expr in node.outputs):
            known = ()
        case tree.Sort():
            known = ()
        case tree.Union():
            for branch, outputs in node.branches:
                renamed = dict(zip(node.columns, outputs, strict=True))
                yield from touched_chunks(branch, facts, tuple(tree.substitute(c, renamed) for c in known))
            for output in (output for _, outputs in node.branches for output in outputs):
                yield from touched_chunks(output, facts)
            return
    for child in node.children:
        if tree.reads_private(child):
            yield from touched_chunks(child, facts, known)


def column_equalities(conditions: Iterable[Expr]) -> list[tuple[Col, Col]]:
    pairs = (tuple(map(unrounded, c.args)) for c in conditions if isinstance(c, Call) and c.op == "eq")
    # A column that is equated with itself is only tested for NULL.
    return [(a, b) for a, b in pairs if isinstance(a, Col) and isinstance(b, Col) and a != b]


def _chunks_of(scan: Scan, known: tuple[Expr, ...], facts: Facts) -> frozenset[date]:
    clock = facts.policy.time_of(scan.table)
    if clock is None:
        return frozenset([TIMELESS])
    everything = frozenset(chunks_between(clock.first, clock.last or facts.today, clock.chunk))
    column = _time_column(scan, known, facts)
    tests = [c for c in known if column and only_of(c, column)]
    if not (column and tests):
        return everything
    return chunks_where(logic.all_of(_for_some_hour(test, column) for test in tests), column, clock, facts)


def chunks_where(test: Expr, column: Col, clock: Time, facts: Facts) -> frozenset[date]:
    """The chunks with a day that passes the test."""
    return _by_chunk(f"bool_or({PUBLIC.expr(test)})", days_of(column, clock, facts), clock)


def _for_some_hour(test: Expr, column: Col) -> Expr:
    """A test of the day that holds whenever `test` holds at some moment of that day."""
    if by_day(test, column):
        return test
    if isinstance(test, Call) and test.op in ("and", "or"):
        connect = logic.all_of if test.op == "and" else logic.any_of
        return connect(_for_some_hour(part, column) for part in test.args)
    if isinstance(test, Call) and test.op in ("lt", "ge") and column in test.args:
        end_of_day = Call(column.type, "end_of_day", "{0} + INTERVAL 86399999999 MICROSECOND", (column,))
        if any(isinstance(arg, Lit) for arg in test.args):
            return logic.any_of([test, tree.substitute(test, {column: end_of_day})])
    return logic.all_of([])


def _time_column(scan: Scan, known: tuple[Expr, ...], facts: Facts) -> Col | None:
    """The scan's own time column, or that of the parent that it is joined to."""
    equal = Components(column_equalities(known))
    read = tree.columns_read(known)
    table, source = scan.table, scan.columns[0].source if scan.columns else ""
    while isinstance(unit := facts.policy.tables[table].unit, Reference):
        vias = [c for c in read if c.source == source and c.origin == (table, unit.via)]
        keys = [c for via in vias for c in equal.of(via) if c.origin == (unit.parent, unit.key)]
        if not keys:
            return None
        table, source = unit.parent, min(key.source for key in keys)
    return next((c for c in read if c.source == source and c.origin == time_origin(table, facts)), None)


def is_plain_join(relation: Relation) -> bool:
    """Whether every private row comes straight from a table, through inner joins and filters."""
    block = tree.uncapped(relation)
    others = [leaf for leaf in block.leaves if not isinstance(leaf, Scan)]
    return not any(map(tree.reads_private, (*others, *block.conditions)))
