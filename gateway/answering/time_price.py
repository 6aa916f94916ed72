"""The most time that one person can add to a release, in the engine and after it, and the limits on that."""

import math
from collections import Counter
from collections.abc import Iterable

from chunks.querying.engine import QuerySession
from chunks.querying.gather_sql import has_own_scan
from gateway.answering.waiting import duration
from mechanisms.delay import Added
from policy.errors import TooLarge
from policy.model import Limits
from rewriter.facts import Facts
from rewriter.plan import Release
from rewriter.price import START_UP, Count, Price, declared_values, price_of
from rewriter.rollup_shape import shape_of

# In nanoseconds, for each of a person's totals that leaves the engine.
_ENTRY, _PER_MEASURE, _PER_BYTE, _PRIVATE_KEY, _PACKED_CELL = 100, 40, 3, 700, 2500
_MEASURE_START, _KEYS_START = 100_000, 1_000_000
"""For the first of all totals."""


def public_count(session: QuerySession, sql: str) -> int:
    """At least 1: an outer join keeps a row that matches nothing."""
    values = session.public_rows(sql, 1).column(0).to_pylist()
    return max([1, *(math.ceil(value) for value in values if value is not None)])


def release_price(release: Release, groups: int | None, facts: Facts, count: Count) -> Counter[str]:
    """Nanoseconds, by what takes them. `groups` is the number of public keys, where that is known."""
    if release.presence:
        return release_price(release.presence.base, len(release.presence.periods), facts, count)
    parts: Counter[str] = Counter()
    policy = facts.policy
    if release.work:
        price = price_of(release.work, policy, count)
        check_fan_out(price.fan_out, policy.limits)
        own_scans = [measure for measure in release.measures if has_own_scan(measure)]
        shared = len(release.measures) - len(own_scans)
        if shared or (release.keys and release.domain is None):
            # A plain sum is clipped twice if it is centred: first to find the centre.
            rough = sum(not each.factors for each in release.moments.values())
            parts += price.parts + _totals(release, price, groups, shared + rough)
        for _ in own_scans:
            parts += price.parts + _totals(release, price, None, 4)
    if release.sealed and release.sealed.work:
        price = price_of(release.sealed.work, policy, count)
        runs = groups and groups * release.sealed.overlap
        parts += price.parts + _totals(release, price, runs, len(release.measures))
        cells = min(price.rows, price.fan_out * _cells_in_a_chunk(release.sealed.rollup, facts))
        packed = sum(not measure.adds_up for measure in release.measures)
        parts["merging sketches and histograms"] += round(cells * packed * _PACKED_CELL)
    again = release.noisy or release.at_rest or release.weighted or release.regrouping.rest
    gathers_twice = release.keys and release.domain is None and again
    return parts + parts if gathers_twice else parts


def _totals(release: Release, price: Price, groups: int | None, measures: int) -> Counter[str]:
    entries = min(price.rows, math.inf if groups is None or release.weighted else groups + 1)
    each = _ENTRY + _PER_MEASURE * measures + _PER_BYTE * price.key_bytes
    start_up = _MEASURE_START * measures
    if release.keys and (release.domain is None or release.weighted):
        # Weighting may sort every key. Otherwise only the released ones are.
        each += _PRIVATE_KEY * len(release.keys) + 10 * _PER_BYTE * price.key_bytes * bool(release.weighted)
        start_up += _KEYS_START
    clipping = f"clipping ({entries:,.0f} totals of one person)"
    return Counter({clipping: round(entries * each), START_UP: start_up})


def _cells_in_a_chunk(rollup: str, facts: Facts) -> float:
    """Infinite unless every dimension has declared values."""
    cells = 1.0
    for _, key in shape_of(rollup, facts).dimensions:
        cells *= len(declared_values(key, facts.policy)) or math.inf
    return cells


def checked_price(prices: Iterable[Counter[str]], limits: Limits) -> Added:
    """The seconds of all of a query's releases together."""
    parts: Counter[str] = sum(prices, Counter())
    start_up = parts.pop(START_UP, 0) / 10**9
    seconds = parts.total() / 10**9
    if seconds > limits.person_seconds:
        [(costliest, _)] = parts.most_common(1)
        raise TooLarge(
            f"One person could add {duration(seconds)} to the query, most of all through {costliest}, "
            f"and the limit is {duration(limits.person_seconds)}.",
            "Join on keys, filter or aggregate tables before joining them, and use shorter text and simpler "
            "patterns. The owner can raise `limits.person_seconds`.",
        )
    return Added(seconds, start_up)


def check_fan_out(repeats: float, limits: Limits) -> None:
    if repeats > limits.fan_out:
        shown = f"{repeats:,.0f}" if repeats < 10**15 else "over 10^15"
        raise TooLarge(
            f"The query could repeat one private row {shown} times, and the limit is {limits.fan_out:,}.",
            "Join public tables on their keys, or filter or aggregate them first. "
            "The owner can raise `limits.fan_out`.",
        )
