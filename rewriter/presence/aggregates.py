"""Aggregates over rows that may or may not exist: each possible result, with its event."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from rewriter.presence.events import ALWAYS, Event, Events, TooIntricate, Unknown, added, present, without
from rewriter.presence.rows import MOST_ROWS, Row, any_row, grouped
from rewriter.presence.values import Kind, RowOrder
from rewriter.tree import Agg, Col

Outcome = tuple[tuple[Any, ...], Event, bool]
"""A value for each aggregate, the event in which they hold, and whether they only may."""


class Fold:
    """An aggregate, as a state that each row moves on.

    Where a row may stand for `many`, a count or a sum only tells whether it has reached 1.
    """

    def __init__(self, agg: Agg, column: Col, given: Kind, many: bool) -> None:
        """`column` has its argument, which is of the kind `given`."""
        self._func, self.column = "min" if agg.func == "the" else agg.func, column
        if self._func not in ("min", "max", "count", "sum", "bool_or", "bool_and"):
            raise Unknown
        if self._func == "sum" and given != "known":
            raise Unknown
        self._lists = agg.func == "count" and agg.distinct and given in ("known", "id")
        adds = agg.func in ("count", "sum") and not self._lists
        self._saturates = adds and (many or agg.distinct)
        self.each_row = adds and not self._saturates
        self.counts = agg.func == "count" and not self._saturates
        self.start: Any = frozenset() if self._lists else 0 if agg.func == "count" else None
        self.kind: Kind = 1 if self._saturates else "known" if agg.func == "count" else given

    def step(self, state: Any, value: Any) -> Any:
        if value is None:
            return state
        if self._lists:
            return state | {value}
        if self._func in ("count", "sum"):
            amount = 1 if self._func == "count" else value
            if self._saturates and not (amount == 0 or amount >= 1):
                raise Unknown
            return min((state or 0) + amount, 1) if self._saturates else (state or 0) + amount
        return value if state is None else (min if self._func in ("min", "bool_and") else max)(state, value)

    def result(self, state: Any) -> Any:
        return len(state) if self._lists else state


def outcomes(rows: list[Row], folds: Sequence[Fold], events: Events, *, always: bool) -> list[Outcome]:
    """Of one group. With `always` it has a result even without rows."""
    if not folds:
        return [((), ALWAYS, False)] if always else _merged((), rows, events)
    steps: list[Outcome] = []
    for given, own in grouped(rows, [fold.column.id for fold in folds]).items():
        each_row = any(fold.each_row for fold in folds)
        steps += [(given, row.event, False) for row in own] if each_row else _merged(given, own, events)
    if len(steps) > events.most_listed and all(fold.counts for fold in folds):
        return _counted(steps, folds, events, always=always)
    start = tuple(fold.start for fold in folds)
    states: dict[tuple[Any, ...] | None, Event] = {start if always else None: ALWAYS}
    for given, event, maybe in sorted(steps, key=lambda step: step[2]):
        moves = defaultdict(list)
        for state, reached in list(states.items()):
            after = tuple(f.step(s, v) for f, s, v in zip(folds, state or start, given, strict=True))
            if after != state and (moved := events.both(reached, event)):
                if maybe:
                    raise RowOrder
                states[state] = without(reached, moved)
                moves[after].append(moved)
        states |= {after: added([states.get(after, {}), *moved]) for after, moved in moves.items()}
        if len(states := {state: each for state, each in states.items() if each}) > MOST_ROWS // 10:
            raise TooIntricate
    results = defaultdict(list)
    for state, event in states.items():
        if state is not None:
            results[tuple(fold.result(each) for fold, each in zip(folds, state, strict=True))].append(event)
    return [(values, added(own), False) for values, own in results.items()]


def _merged(values: tuple[Any, ...], rows: Sequence[Row], events: Events) -> list[Outcome]:
    surely, perhaps = any_row(rows, events)
    return [(values, event, maybe) for event, maybe in ((surely, False), (perhaps, True)) if event]


def _counted(
    steps: Sequence[Outcome], folds: Sequence[Fold], events: Events, *, always: bool
) -> list[Outcome]:
    """For counts that are each the number of steps that happen, where each step has periods of its own."""
    sets = [max(event) for _, event, _ in steps]
    plain = all(event == present(max(event)) and not maybe for _, event, maybe in steps)
    arguments = zip(folds, zip(*(given for given, _, _ in steps), strict=True), strict=True)
    one_each = all(
        None not in own and (fold.each_row or len(set(own)) == len(own)) for fold, own in arguments
    )
    if not (plain and one_each and sum(sets).bit_count() == sum(each.bit_count() for each in sets)):
        raise TooIntricate
    found: list[Outcome] = [((0,) * len(folds), {sum(sets): 1}, False)] if always else []
    return found + [((n,) * len(folds), events.exactly(n, sets), False) for n in range(1, len(sets) + 1)]
