"""A row of the imagined person, with the event in which it exists."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rewriter.presence.events import Event, Events, without
from rewriter.presence.values import Values

MOST_ROWS = 50_000

Case = tuple[Values, Event, bool]
"""More values for a row, the event in which it has them, and whether it only may."""


@dataclass(frozen=True)
class Row:
    values: Values
    event: Event
    many: bool = False
    """It stands for one row or more."""
    maybe: bool = False
    """It may be missing even in its event, for a reason that lies within a period."""

    def with_values(self, values: Iterable[tuple[str, Any]]) -> "Row":
        return Row(self.values | dict(values), self.event, self.many, self.maybe)

    def split(self, cases: Iterable[Case], events: Events) -> list["Row"]:
        """A row for each of the cases that can hold with it."""
        joint = ((values, events.both(self.event, event), maybe) for values, event, maybe in cases)
        return [Row(self.values | more, e, self.many, self.maybe or maybe) for more, e, maybe in joint if e]


def any_row(rows: Sequence[Row], events: Events) -> tuple[Event, Event]:
    """When one of the rows surely exists, and when else one may."""
    surely = events.any_of(row.event for row in rows if not row.maybe)
    return surely, without(events.any_of([surely, *(row.event for row in rows if row.maybe)]), surely)


def grouped(rows: Iterable[Row], names: Sequence[str]) -> dict[tuple[Any, ...], list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row.values[name] for name in names)].append(row)
    return dict(groups)
