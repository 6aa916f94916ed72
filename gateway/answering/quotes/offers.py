"""What to ask in place of a refused query. Each offer has been planned, from public facts alone."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from gateway.answering.quotes.request import QueryRequest
from policy.errors import Refused, named
from policy.types import quote_value
from rewriter.facts import Facts
from rewriter.sealed.suggestion import NotCovered
from rewriter.unmatched import Unmatched

_MOST_OFFERS, _MOST_TRIED, _SECONDS = 3, 60, 3
_WITHOUT, _AND = "Without ", " and without "
_CAN_BE_MODELLED = "With the option `approximate`, it is modelled from the rollups that cover its parts."


@dataclass(frozen=True)
class Offer:
    label: str
    sql: str
    approximate: bool = False


def with_offers(
    refusal: Refused, request: QueryRequest, facts: Facts, plan: Callable[[Offer], object]
) -> None:
    """Adds to the refusal those that `plan` accepts, and names the first in its hint."""
    offers, deadline = list[Offer](), time.monotonic() + _SECONDS
    dropped = list[set[str]]()
    for each in itertools.islice(_candidates(refusal, request, facts), _MOST_TRIED):
        if len(offers) == _MOST_OFFERS or time.monotonic() > deadline:
            break
        parts = {*each.label.removeprefix(_WITHOUT).split(_AND)}
        if not any(earlier <= parts for earlier in dropped):
            with suppress(Refused):
                plan(each)
                offers.append(each)
                dropped.append(parts)
    refusal.ways_on = {"offers": list(map(asdict, offers)), "owner_can_help": isinstance(refusal, NotCovered)}
    if offers and offers[0].sql == request.sql:
        refusal.hint = f"{_CAN_BE_MODELLED} {refusal.hint}"
    elif offers and isinstance(refusal, NotCovered):
        refusal.hint = f"This can be asked instead: {named(offers[0].sql, 600)}; {refusal.hint}"


def _candidates(refusal: Refused, request: QueryRequest, facts: Facts) -> Iterator[Offer]:
    """Those that change the question least come first."""
    if isinstance(refusal, NotCovered) and not request.approximate:
        yield Offer("Model it from its parts", request.sql, approximate=True)
    if request.params:  # Dropping a part would shift the others.
        return
    with suppress(SqlglotError, RecursionError):
        query = sqlglot.parse_one(request.sql, read=request.dialect)
        changes = [_with_the_nearest(query, refusal), _in_open_time(query, facts), _without_parts(query)]
        for label, changed in itertools.chain(*changes):
            yield Offer(named(label), changed.sql(request.dialect), request.approximate)


def _with_the_nearest(query: exp.Expr, refusal: Refused) -> Iterator[tuple[str, exp.Expr]]:
    if isinstance(refusal, Unmatched) and refusal.nearest:
        (asked, nearest), changed = refusal.nearest, query.copy()
        for each in [each for each in changed.find_all(exp.Literal) if each.name == str(asked)]:
            each.replace(exp.convert(nearest))
        yield f"Ask for {quote_value(nearest)}", changed


def _in_open_time(query: exp.Expr, facts: Facts) -> Iterator[tuple[str, exp.Expr]]:
    named_tables = {table.name.lower() for table in query.find_all(exp.Table)}
    for name, known in facts.tables.items():
        clock = facts.policy.tables[name].time
        has_both = known.covered and min(known.covered) < known.watermark <= max(known.covered)
        if clock and has_both and name.lower() in named_tables:
            changed, start = query.copy(), exp.cast(exp.convert(str(known.watermark)), "date")
            for table in [each for each in changed.find_all(exp.Table) if each.name.lower() == name.lower()]:
                if select := table.find_ancestor(exp.Select):
                    select.where(exp.column(clock.column, table.alias_or_name) >= start, copy=False)
            yield f"Only the time from {known.watermark}, which has its rows", changed


def _without_parts(query: exp.Expr) -> Iterator[tuple[str, exp.Expr]]:
    """Without one filter or column of the result, then without two, and so on."""
    filters, columns = range(len(_filters(query))), range(len(_columns(query)))
    parts = [*((_filters, _drop_filter, n) for n in filters), *((_columns, _drop_column, n) for n in columns)]
    for count in range(1, len(parts) + 1):
        for chosen in itertools.combinations(parts, count):
            changed, names = query.copy(), list[str]()
            for find, drop, place in reversed(chosen):  # From the last, so that the places hold.
                if place < len(found := find(changed)):
                    names.insert(0, found[place].unalias().sql())
                    drop(found[place])
            yield _WITHOUT + _AND.join(names), changed


def _filters(query: exp.Expr) -> list[exp.Expr]:
    wheres = (each.this for each in query.find_all(exp.Where) if isinstance(each.parent, exp.Select))
    return [
        part
        for test in wheres
        for part in (test.flatten(unnest=False) if isinstance(test, exp.And) else [test])
    ]


def _drop_filter(part: exp.Expr) -> None:
    if isinstance(both := part.parent, exp.And):
        both.replace(both.right if part is both.left else both.left)
    elif both:
        both.pop()


def _columns(query: exp.Expr) -> list[exp.Expr]:
    return query.expressions if isinstance(query, exp.Select) and len(query.expressions) > 1 else []


def _drop_column(column: exp.Expr) -> None:
    """With its mentions in GROUP BY and ORDER BY, where later positions move up."""
    select, position = column.parent, (column.index or 0) + 1
    assert select
    for clause in filter(None, map(select.args.get, ("group", "order"))):
        for item in list(clause.expressions):
            key = item.this if isinstance(item, exp.Ordered) else item
            if key.is_int and int(key.name) > position:
                key.replace(exp.convert(int(key.name) - 1))
            elif key == column.unalias() or key.name in filter(None, (str(position), column.alias)):
                item.pop()
        if not (clause.expressions or clause.args.get("all")):
            clause.pop()
    column.pop()
