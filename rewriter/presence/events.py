"""Statements about the periods in which one person has rows, as sums that are 1 where they hold and else 0.

An event maps terms to factors. A term from 0 up is a set of periods, one bit each, and stands for "no row in
any of these". The term -k stands for "rows in exactly k of the counted periods", which as a sum of the others
would be too long.
"""

from collections.abc import Iterable, Mapping

Event = Mapping[int, float]

ALWAYS: Event = {0: 1}
MOST_TERMS = 2000


class Unknown(Exception):
    """The query's result does not follow from the periods in which each person has rows."""


class TooIntricate(Unknown):
    pass


def present(periods: int) -> Event:
    return {0: 1, periods: -1}


def added(events: Iterable[Event], factors: Iterable[float] | None = None) -> Event:
    events, total = list(events), dict[int, float]()
    for event, factor in zip(events, [1] * len(events) if factors is None else factors, strict=True):
        for term, own in event.items():
            total[term] = total.get(term, 0) + own * factor
    if len(total := {term: factor for term, factor in total.items() if factor}) > MOST_TERMS:
        raise TooIntricate
    return total


def without(event: Event, part: Event) -> Event:
    """`part` must imply `event`."""
    return added([event, part], [1, -1])


class Events:
    def __init__(self, most_listed: int) -> None:
        self.most_listed = most_listed
        """A count of more periods than this is a term of its own."""
        self.counted: tuple[int, ...] = ()
        """The sets of periods that count as one each. A query can count only one such family."""

    def exactly(self, number: int, among: Iterable[int]) -> Event:
        if self.counted not in ((), among := tuple(sorted(among))):
            raise TooIntricate
        self.counted = among
        return {-number: 1}

    def both(self, first: Event, second: Event) -> Event:
        if first is ALWAYS or second is ALWAYS:
            return second if first is ALWAYS else first
        if len(first) * len(second) > 50 * MOST_TERMS:
            raise TooIntricate
        product: dict[int, float] = {}
        for a, x in first.items():
            for b, y in second.items():
                if (
                    term := a | b if a >= 0 and b >= 0 else self._beside_a_count(*sorted((a, b)))
                ) is not None:
                    product[term] = product.get(term, 0) + x * y
        return added([product])

    def any_of(self, events: Iterable[Event]) -> Event:
        union: Event = {}
        for event in events:
            union = added([union, event, self.both(union, event)], [1, 1, -1])
        return union

    def in_counts(self, event: Event) -> Event:
        """The same event, for a person who has rows, in terms of counts alone."""
        if not event.keys() <= {0, sum(self.counted), *range(-len(self.counted), 0)}:
            raise TooIntricate
        each = {-number: event.get(0, 0) for number in range(1, len(self.counted) + 1)}
        return added([each, {term: factor for term, factor in event.items() if term < 0}])

    def in_unions(self, counts: Event) -> Event | None:
        """The reverse, for a total that grows evenly with the count, as their sum does."""
        first, second, *others = (counts.get(-number, 0) for number in range(1, len(self.counted) + 1))
        step = second - first
        if any(each != second + step * number for number, each in enumerate(others, start=1)):
            return None
        return added(
            map(present, (sum(self.counted), *self.counted)), [first - step, *[step] * len(self.counted)]
        )

    def _beside_a_count(self, count: int, other: int) -> int | None:
        """None if they exclude each other."""
        if other in (0, count):
            return count
        if other < 0 or not sum(self.counted) & ~other:
            return None
        raise TooIntricate
