"""Windows with an order, over rows that may or may not exist: ranks, FIRST_VALUE, and LAG or LEAD by 1."""

from collections import defaultdict
from typing import Any

from rewriter import tree
from rewriter.presence.events import ALWAYS, Event, Events, Unknown, added, without
from rewriter.presence.rows import Case, Row, any_row, grouped
from rewriter.presence.values import Kinds, RowOrder
from rewriter.tree import Col, Lit, Window


class Ordered:
    """The rows have the window's order in `by`, and its arguments in `value` and `default`.

    A rank only tells whether it is 1.
    """

    def __init__(self, window: Window, result: Col, inputs: list[Col], kinds: Kinds, events: Events) -> None:
        self._window, self._result, self._kinds, self._events = window, result.id, kinds, events
        self._by, self._value, self._default = (column.id for column in inputs)
        by, value, default = (kinds.of(column) for column in inputs)
        self._ranks, self._shifts = (
            window.func in ("row_number", "rank", "dense_rank"),
            window.func in ("lag", "lead"),
        )
        if self._shifts:
            offset = window.args[1]
            known = isinstance(offset, Lit) and offset.value == 1
            known &= value == default or tree.is_null_literal(window.args[2])
        else:
            from_start = not window.frame or "UNBOUNDED PRECEDING AND CURRENT" in window.frame
            whole = "UNBOUNDED PRECEDING AND UNBOUNDED" in window.frame
            known = self._ranks or (window.func == "first_value" and (from_start or whole))
        if not known or by not in ("known", "time"):
            raise Unknown
        self._of_time, kinds.columns[result.id] = by == "time", 2 if self._ranks else value

    def over(self, partition: list[Row]) -> list[Row]:
        if any(row.values[self._by] is None for row in partition):
            raise Unknown
        backwards, classes = (
            self._window.order[0].descending != (self._window.func == "lead"),
            defaultdict(list),
        )
        for row in sorted(partition, key=lambda row: row.values[self._by], reverse=backwards):
            by = row.values[self._by]
            classes[self._kinds.periods.start_of(by) if self._of_time else by].append(row)
        found: list[Row] = []
        handed: list[tuple[Any, Event]] = []
        for peers in classes.values():
            nothing, (here, perhaps) = (
                without(ALWAYS, added(e for _, e in handed)),
                any_row(peers, self._events),
            )
            if perhaps:
                raise RowOrder
            found += self._among(peers, handed, nothing)
            if self._shifts:
                handed = [(value, self._events.both(e, without(ALWAYS, here))) for value, e in handed]
            handed.append(
                (peers[0].values[self._value], here if self._shifts else self._events.both(nothing, here))
            )
        return found

    def _among(self, peers: list[Row], handed: list[tuple[Any, Event]], nothing: Event) -> list[Row]:
        """For rows that tie, or lie in one period. `handed` has the values that earlier rows may hand on."""
        leader, func, events = peers[0], self._window.func, self._events
        alone, shares = len(peers) == 1 and not leader.many, func.endswith("rank") and not self._of_time
        if func == "first_value" and self._kinds.columns[self._value] != "time":
            shares = len(grouped(peers, [self._value])) == 1
        if leader.maybe or not (alone or shares or (not self._shifts and self._differ_only_in_time(peers))):
            raise RowOrder
        found = []
        for row in peers:
            if not self._ranks:
                own = row.values[self._default] if self._shifts else leader.values[self._value]
                found += row.split(
                    (({self._result: v}, e, False) for v, e in [*handed, (own, nothing)]), events
                )
                continue
            later: list[Case] = [({self._result: 2}, without(ALWAYS, nothing), False)]
            found += row.split(later + [({self._result: 2}, nothing, True)] * (not (alone or shares)), events)
            if shares or row is leader:
                first = Row(row.values, row.event, row.many and func != "row_number", row.maybe)
                found += first.split([({self._result: 1}, nothing, False)], events)
        return found

    def _differ_only_in_time(self, peers: list[Row]) -> bool:
        """Then the first of them can stand for whichever is first."""
        order = self._window.order[0].expr
        times = {self._by, self._value, *(column.id for column in tree.free_columns(order))}
        fixed = [name for name in peers[0].values if name not in times]
        follows = tree.columns_read(self._window.args) <= tree.free_columns(order)
        alike = len(grouped(peers, fixed)) == 1 and all(row.event == peers[0].event for row in peers)
        return self._of_time and follows and alike
