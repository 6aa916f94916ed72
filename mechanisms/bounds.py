"""Choosing privately the bound that most people's totals fit. `bands` keeps what lies above it.

The input counts people by the rung of a fixed ladder that their norm falls on. A bound takes up to four
steps: count the people, find their bulk, climb from there until few are left above, and view the rungs around
that place, from which `tails` works out the best one.

Privacy: adding a person raises one count by 1. So the number of people, the number in any window of rungs,
and the number above any rung all rise by 0 or 1. The first gets Laplace noise. The others are penalties of
the exponential mechanism with a spread of 1. The view is a histogram with each person in at most one bin, so
one Laplace draw serves all its bins. Where it lies and how epsilon is split depend only on values already
released, and on every path the parts add up to no more than `epsilon_spent`, so the steps compose.
"""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache

import numpy as np

from mechanisms import exponential, tails
from mechanisms.arrays import Floats, Ints
from mechanisms.bands import MOST_BANDS, RATIO, Parts, place
from mechanisms.noise import Laplace, noisy_integers

# Shares of the measure's epsilon.
_COUNT_SHARE, _MOST_SHARE, _MOST_SHARE_IF_COUNTED = 0.02, 0.3, 0.5
_LEAST_LOCATE_SHARE, _LEAST_CLIMB_SHARE = 0.002, 0.04
_COUNT_SHARE_OF_ALL = 0.12
_LEAST_ANCHOR_SHARE, _LEAST_VIEW_SHARE, _MOST_VIEW_SHARE = 0.005, 0.05, 0.12
_USUAL_SHARE = 0.08

# Evidence, in nats: people times the epsilon of a step.
_CLEAR_COUNT = 8.0
_LOCATE_WANTS, _CLIMB_WANTS = 45.0, 60.0
_VIEW_NEEDS, _VIEW_WANTS = 150.0, 800.0

_WINDOW_OCTAVES = 3
_VIEW_BELOW, _VIEW_RUNGS = 12, 36
_MOST_WORTH = (
    20  # with fewer people to a group, in scales of its noise, the bound lies among them and not in the tail
)
_ORDINARY_OCTAVES = (-2.0, 15.0)  # where the prior on the bulk is flat
_ODDNESS = 0.4  # the prior's nats for each octave outside that range
_CLIMB_COST = 4.5  # nats for each octave: a bound 9 times too high has a chance under one in a million
_HEADROOM = 1.1
_WORTH_ALONE, _WORTH_OF_MANY = 0.4, 2
_LEAST_CHUNK_CLIMB_COST = 8.0
_PERSON = 2**20
_LEAST_FRACTION = 2.0**-6
_NEGLIGIBLE_NOISE_EPSILON = 1000
_TINIEST = 2.0**-128  # A query can state a smaller limit, but its grid or its square would not fit a float.


@dataclass(frozen=True)
class Choice:
    """A released bound. Every field is safe to show."""

    bound: float
    epsilon_spent: float
    blind: bool = False
    """There were too few people to choose from. The bound is a low one, and only the bands can tell more."""
    holds_all: bool = False
    """Nobody is above it."""
    people: float = 0
    """About the fewest who add anything."""
    beyond: tuple[float, ...] = ()
    """As in `tails.Tail`, if the tail was viewed."""


@cache
def ladder(whole: bool) -> Floats:
    """The possible bounds, rising. They are integers if `whole`."""
    if whole:
        upper = [quarters * 2.0**octave for octave in range(1, 98) for quarters in (4, 5, 6, 7)]
        rungs = np.array([*range(1, 8), *upper, 2.0**100], dtype=np.float64)
    else:
        rungs = np.array([2.0**j for j in range(-30, 0)] + [2.0 ** (j / 4) for j in range(401)])
    rungs.flags.writeable = False
    return rungs


def rung_counts(norms: Floats, whole: bool) -> Ints:
    """People with a non-zero norm, by the first rung that is at least their norm. The top takes the rest."""
    rungs = ladder(whole)
    norms = np.asarray(norms, dtype=np.float64)
    rising = np.sort(norms[norms > 0])
    within = np.searchsorted(rising, rungs[:-1], side="right")
    return np.diff(within, prepend=0, append=len(rising)).astype(np.int64)


def choose_bound(
    counts: Ints,
    *,
    whole: bool,
    counting: bool,
    epsilon: float,
    groups: int = 0,
    spend_all: bool = False,
    row_limit: float | None = None,
    at_most: float | None = None,
    people: float | None = None,
) -> Choice:
    """A bound from `rung_counts`, for at most 32% of `epsilon`, or up to all of it if `spend_all`.

    `counting` says that the norms count rows, so that they start near 1. `groups` is how many noisy values
    the bound will serve: the more there are, the more clipping is worth. `row_limit` is the declared size of
    one row's value, and `at_most` a norm that nobody exceeds. With the number of `people` known, it doesn't
    count them, and may take half of `epsilon`. All of these must be public or released.
    """
    if at_most is not None and at_most <= ladder(whole)[0]:
        return Choice(max(at_most, _TINIEST) if at_most > 0 else float(ladder(whole)[0]), 0.0, holds_all=True)
    row_limit = _usable(row_limit, whole)
    spent, share, fewest, is_clear = 0.0, _MOST_SHARE_IF_COUNTED, people or 0, True
    if people is None:
        spent, share = epsilon * (_COUNT_SHARE_OF_ALL if spend_all else _COUNT_SHARE), _MOST_SHARE
        people = float(noisy_integers(np.array([counts.sum()]), 1, Laplace(spent))[0])
        fewest, is_clear = max(people - 2 / spent, 0), people * spent >= _CLEAR_COUNT
    allowed = epsilon * (1 - 1e-12) - spent if spend_all else epsilon * share
    if not is_clear or fewest * allowed < _CLIMB_WANTS + _LOCATE_WANTS * (not counting):
        return replace(blind_choice(whole, row_limit, at_most), epsilon_spent=spent, people=fewest * is_clear)

    start, left = 1.0, allowed
    if not counting:
        left -= (to_locate := max(_LOCATE_WANTS / fewest, _LEAST_LOCATE_SHARE * epsilon))
        start = float(ladder(whole)[exponential.draw(bulk_weights(counts, whole, to_locate, row_limit))])

    def climb(from_start: float, to_climb: float, tolerated: int) -> float:
        rungs, weights = climb_weights(counts, whole, to_climb, from_start, at_most, tolerated)
        return float(rungs[exponential.draw(weights)])

    def chosen(bound: float, unspent: float, beyond: tuple[float, ...] = ()) -> Choice:
        paid = epsilon if spend_all else (spent + allowed - unspent) * (1 + 1e-12)
        bound = float(math.floor(bound)) if whole else bound
        return _within(Choice(bound, paid, people=fewest, beyond=beyond), at_most, 1)

    # Raising the bound by 1 adds this much noise to all groups, and saves 1 for each person above it.
    worth = max(groups, 1) / (epsilon if spend_all else epsilon * (1 - _USUAL_SHARE))
    to_anchor, above = max(_CLIMB_WANTS / fewest, _LEAST_ANCHOR_SHARE * epsilon), fewest
    to_view = left - to_anchor
    if not spend_all:
        wanted = max(_VIEW_WANTS / fewest, _LEAST_VIEW_SHARE * epsilon)
        to_view = min(wanted, _MOST_VIEW_SHARE * epsilon, 0.8 * to_view)
    is_noisy = epsilon < _NEGLIGIBLE_NOISE_EPSILON
    if is_noisy and fewest * to_view >= _VIEW_NEEDS and worth < fewest / _MOST_WORTH:
        edges, between = around(counts, whole, climb(start, to_anchor, int(worth)), at_most)
        noisy = noisy_integers(between, 1, Laplace(to_view)).astype(np.float64)
        left -= to_anchor + to_view
        if noisy[-1] * to_view < tails.STANDS_OUT:
            holds_all = edges[-1] >= (at_most or math.inf)
            # The more groups there are, the better their upper band together makes up for clipping.
            worth *= min(_WORTH_ALONE * max(groups, 1) ** (1 / 3), _WORTH_OF_MANY)
            tail = tails.fit_tail(edges, noisy, 1 / to_view, worth, whole=whole, holds_all=holds_all)
            return chosen(tail.bound, left, tail.beyond)
        start, above = float(edges[-1]), float(noisy[-1])  # A minority lies far above all that.
        if spend_all:
            return chosen(start, 0)
    to_climb = left if spend_all else min(left, max(_CLIMB_WANTS / above, _LEAST_CLIMB_SHARE * epsilon))
    tolerated = int(min(worth * bool(groups) * is_noisy, people / 5))
    # A cheap climb can't see the last few people, so the bound is raised to where a steep tail would end.
    headroom = _HEADROOM if tolerated * to_climb < _CLIMB_COST else 1
    return chosen(climb(start, to_climb, tolerated) * headroom, left - to_climb)


def around(counts: Ints, whole: bool, anchor: float, at_most: float | None) -> tuple[Floats, Ints]:
    """Rungs from a little below `anchor` to far above, and the people between them and above the last."""
    rungs = ladder(whole)
    first = max(int(np.searchsorted(rungs, anchor)) - _VIEW_BELOW, 0)
    last = min(first + _VIEW_RUNGS, int(np.searchsorted(rungs, at_most or math.inf)) + 1, len(rungs))
    edges = np.append(rungs[first - 1] if first else rungs[0] / 2, rungs[first:last])
    return edges, np.append(counts[first:last], counts[last:].sum())


def blind_choice(whole: bool, row_limit: float | None, at_most: float | None) -> Choice:
    """The bound for too few people. It reads none of them."""
    low = _usable(row_limit, whole) or (1.0 if whole else _LEAST_FRACTION)
    return _within(Choice(low, 0.0, blind=True), at_most, RATIO)


def people_needed(epsilon: float) -> float:
    """With so many, a choice that may spend all of `epsilon` is blind less than once in a hundred times."""
    enough = (_CLIMB_WANTS + _LOCATE_WANTS) / (1 - _COUNT_SHARE_OF_ALL)
    return (enough + (2 + 4) / _COUNT_SHARE_OF_ALL) / epsilon


def _usable(row_limit: float | None, whole: bool) -> float | None:
    top = float(ladder(whole)[-1])
    return min(max(row_limit, _TINIEST), top) if row_limit and math.isfinite(row_limit) else None


def _within(choice: Choice, at_most: float | None, slack: float) -> Choice:
    if at_most is not None and at_most <= choice.bound * slack:
        return Choice(at_most, choice.epsilon_spent, holds_all=True, people=choice.people)
    return choice


def people_by_band(counts: Ints, whole: bool, bound: float) -> Parts:
    """`rung_counts` as the bands of one group. A person adds at most 1 to all of them together."""
    sizes = ladder(whole) / bound
    units = (np.minimum(sizes, 1) * _PERSON).astype(np.int64)
    lower, rise = place(sizes, MOST_BANDS)
    raised, people = (units * rise).astype(np.int64), np.zeros(MOST_BANDS + 1, np.int64)
    np.add.at(people, lower, (units - raised) * counts)
    np.add.at(people, lower + 1, raised * counts)
    return [(people[:-1, None], Fraction(1, _PERSON))]


def choose_chunk_bound(
    counts: Ints, *, whole: bool, epsilon: float, run_bound: float, chunks: int, people: float = 0
) -> float:
    """A bound for one chunk, from the `rung_counts` of each person's largest norm in any chunk.

    It lies between run_bound / chunks and run_bound, so one climb is enough. The released number of `people`
    says how dear height can be: they must outweigh it all the way up.
    """
    if chunks <= 1 or run_bound <= ladder(whole)[0]:
        return run_bound
    cost = min(_CLIMB_COST, max(_LEAST_CHUNK_CLIMB_COST, people * epsilon / 4) / math.log2(chunks))
    rungs, weights = climb_weights(counts, whole, epsilon, run_bound / chunks, run_bound, 0, cost)
    return float(rungs[exponential.draw(weights)])


def bulk_weights(counts: Ints, whole: bool, epsilon: float, row_limit: float | None) -> Floats:
    """For each rung, the weight of the window that starts there: the more people in it, the more."""
    rungs = ladder(whole)
    before = np.concatenate(([0], np.cumsum(counts)))
    inside = before[np.searchsorted(rungs, rungs * 2**_WINDOW_OCTAVES, side="right")] - before[:-1]
    octaves = np.log2(rungs)
    low, high = _ORDINARY_OCTAVES
    if row_limit is not None:
        low, high = math.log2(row_limit) - 10, math.log2(row_limit) + 2
    log_prior = np.log(np.gradient(octaves)) - _ODDNESS * np.abs(octaves - np.clip(octaves, low, high))
    return exponential.weigh(-inside, exponential.rate_for(epsilon, 1), log_prior)


def climb_weights(
    counts: Ints,
    whole: bool,
    epsilon: float,
    start: float,
    top: float | None,
    tolerated: int,
    octave_cost: float = _CLIMB_COST,
) -> tuple[Floats, Floats]:
    """The bounds from `start` to `top`, and their weights: height costs, and so do people left above."""
    rungs = ladder(whole)
    above = counts.sum() - np.cumsum(counts)
    if top is not None and top < rungs[-1]:
        lower = rungs < top
        rungs, above = np.append(rungs[lower], top), np.append(above[lower], 0)
    first = min(int(np.searchsorted(rungs, start)), len(rungs) - 1)
    rungs, penalties = rungs[first:], np.maximum(above[first:] - tolerated, 0)
    return rungs, exponential.weigh(
        penalties, exponential.rate_for(epsilon, 1), -octave_cost * np.log2(rungs)
    )
