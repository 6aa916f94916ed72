"""Finds filters that no row can pass, going by the policy and by the periods of the batches."""

import difflib
from collections.abc import Iterable, Iterator
from datetime import timedelta

from policy.calendar import next_chunk
from policy.errors import Refused, named
from policy.labels import by_label_key, label_key
from policy.types import Value, quote_value
from rewriter import timeline, tree
from rewriter.evaluate import evaluate
from rewriter.facts import Facts
from rewriter.ranges import range_of
from rewriter.render import PUBLIC
from rewriter.scalars import logic
from rewriter.scalars.coercion import literal, unguarded, widen
from rewriter.spelling import spell
from rewriter.tree import Aggregate, Call, Col, Expr, Lit

_LISTED, _LONGEST = 12, 300


class Unmatched(Refused):
    lead, sure = "Nothing can match", True

    def __init__(self, reason: str, hint: str, nearest: tuple[Value, Value] | None = None) -> None:
        """`nearest` is a literal of the query, and the declared value to put in its place."""
        super().__init__(f"{self.lead}: {named(reason, _LONGEST)}.", hint)
        self.nearest = nearest

    @property
    def note(self) -> str:
        return "In a part of the query: " * self.sure + f"{self.message} {self.hint}"


class _Unlikely(Unmatched):
    """Rows with undeclared values do load, so this is only a note."""

    lead, sure = "Perhaps nothing matches", False


def unmatched(aggregate: Aggregate, facts: Facts) -> Unmatched | None:
    """Why it has no rows, if public facts show that, or else why it may have none."""
    return max(_reasons(aggregate, facts), key=lambda each: each.sure, default=None)


def _reasons(aggregate: Aggregate, facts: Facts) -> Iterator[Unmatched]:
    block = tree.uncapped(aggregate.input)
    scans = [leaf for leaf in block.leaves if isinstance(leaf, tree.Scan) and leaf.person]
    own = {column for scan in scans for column in scan.columns}
    for condition in block.conditions:
        read = tree.free_columns(condition)
        if len(read) == 1 and read <= own and timeline.only_of(condition, column := read.pop()):
            found = _undeclared(condition, column, facts) or _out_of_range(condition, column, facts)
            if found:
                yield found
    for scan, chunks in timeline.touched_chunks(block, facts):
        clock, covered = facts.policy.time_of(scan.table), facts.tables[scan.table].covered
        if scan in scans and clock and covered and not chunks & covered:
            last = min(next_chunk(max(covered), clock.chunk) - timedelta(days=1), clock.last or facts.today)
            held = f"{scan.table} has data from {max(min(covered), clock.first)} to {last}"
            yield Unmatched(f"no batch of {scan.table} covers the time that is asked for", f"{held}.")


def _undeclared(condition: Expr, column: Col, facts: Facts) -> Unmatched | None:
    """Only a list of values counts. `NOT IN` may well be asking how many rows have undeclared ones."""
    table, name = column.origin or ("", "")
    declared = facts.policy.tables[table].columns.get(name)
    tests = logic.operands(condition, "or")
    lists = all(
        isinstance(test, Call)
        and test.op in ("eq", "in")
        and [unguarded(arg) for arg in test.args if not isinstance(arg, Lit)] == [column]
        for test in tests
    )
    asked = [each.value for each in tree.find(Lit, condition) if each.value is not None]
    if not (declared and declared.values and lists and asked) or _passes(condition, column, declared.values):
        return None
    # Ingest reads a slip as its listed value, so no row has one.
    meant = by_label_key(declared.values)
    slips = [meant.get(label_key(each)) if isinstance(each, str) else None for each in asked]
    by_text = {str(value).casefold(): value for value in declared.values if value is not None}
    close = difflib.get_close_matches(str(asked[0]).casefold(), by_text, n=1)
    nearest = [slips[0]] if slips[0] else [by_text[each] for each in close]
    listed = ", ".join(map(quote_value, declared.values[:_LISTED])) + ", ..." * (
        len(declared.values) > _LISTED
    )
    return (Unmatched if all(slips) else _Unlikely)(
        f"{quote_value(asked[0])} is not among the declared values of {spell(column)}",
        f"Did you mean {quote_value(nearest[0])}?" if nearest else f"They are {listed}.",
        (asked[0], nearest[0]) if nearest else None,
    )


def _out_of_range(condition: Expr, column: Col, facts: Facts) -> Unmatched | None:
    low, high = range_of(column, facts.policy)
    if not (isinstance(condition, Call) and condition.op in ("lt", "ge", "eq")):
        return None
    own, other = sorted(condition.args, key=lambda side: isinstance(side, Lit))
    if unguarded(own) != column or not (
        isinstance(other, Lit) and other.type.is_number and other.value is not None
    ):
        return None
    asked, is_first = float(str(other.value)), own is condition.args[0]
    op = condition.op if is_first else {"lt": "gt", "ge": "le", "eq": "eq"}[condition.op]
    too_low = low is not None and (asked <= low if op == "lt" else asked < low and op in ("le", "eq"))
    too_high = high is not None and (asked >= high if op == "gt" else asked > high and op in ("ge", "eq"))
    if not (too_low or too_high):
        return None
    nearest = low if too_low else high
    declared = f"{spell(column)} is declared to be at {'least' if too_low else 'most'} {nearest:g}"
    return Unmatched(
        f"{declared}, and the query asks for {spell(condition)}", f"Values beyond that count as {nearest:g}."
    )


def _passes(condition: Expr, column: Col, values: Iterable[Value]) -> bool:
    rows = tuple((widen(literal(value), column.type),) for value in values)
    listed = PUBLIC.relation(tree.Values((column,), rows))
    return bool(evaluate(f"FROM ({listed}) WHERE {PUBLIC.expr(condition)} LIMIT 1"))
