"""Choosing privately the most that one person may add to a measure.

The input counts people by the rung of a fixed ladder that their norm falls on. A bound takes three steps:
count the people, find their bulk, and climb from there until few are left above.

Privacy: adding a person raises one count by 1. So the number of people, the number in any window of rungs,
and the number above any rung all rise by 0 or 1. The first gets Laplace noise. The others are penalties of
the exponential mechanism with a spread of 1. How epsilon is split depends only on values already released,
and on every path the parts add up to no more than `epsilon_spent`, so the steps compose.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from mechanisms import exponential
from mechanisms.arrays import Floats, Ints
from mechanisms.noise import Laplace

# Shares of the measure's epsilon.
_COUNT_SHARE, _RECOUNT_SHARE = 0.03, 0.11
_LEAST_LOCATE_SHARE = 0.002
_MOST_SHARE = 0.549

# Evidence, in nats: people times the epsilon of a step.
_CLEAR_COUNT = 8.0
_LOCATE_WANTS = 45.0
_CLIMB_WANTS, _CLIMB_NEEDS = 60.0, 16.0

_WINDOW_OCTAVES = 3
_ORDINARY_OCTAVES = (-2.0, 15.0)  # where the prior on the bulk is flat
_ODDNESS = 0.4  # the prior's nats for each octave outside that range
_CLIMB_COST = 2.8  # nats for each octave: a bound over 32 times too high has a chance under one in a million
_BLIND_CLIMB_COST, _BLIND_CLIMB_NEEDS = 1.0, 8.0
_MOST_CHUNK_CLIMB_COST = 8.0
_LEFT_ABOVE = 3.0  # a climb leaves about this many people, over its epsilon, above the bound
_NEGLIGIBLE_NOISE_EPSILON = 1000


@dataclass(frozen=True)
class Choice:
    """A released bound. Every field is safe to show."""

    bound: float
    clipped_people: float  # about how many people are above the bound; not a count of them
    starved: bool  # too few people to trust the bound: it may clip nearly everything
    epsilon_spent: float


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
) -> Choice:
    """A bound from `rung_counts`, for at most 55% of `epsilon`, or all of it if `spend_all`.

    `counting` says that the norms count rows, so that they start near 1. `groups` is how many noisy values
    the bound will serve: the more there are, the more clipping is worth. `row_limit` is the declared size of
    one row's value, and `at_most` a norm that nobody exceeds. All of these must be public or released.
    """
    if at_most is not None and at_most <= ladder(whole)[0]:
        return Choice(at_most if at_most > 0 else float(ladder(whole)[0]), 0.0, False, 0.0)
    row_limit = row_limit if row_limit and math.isfinite(row_limit) else None
    allowed = epsilon * (1 - 1e-12 if spend_all else _MOST_SHARE)
    people, fewest, spent = _count_people(int(counts.sum()), epsilon)

    start, blind = 1.0, False
    # With nobody there the bulk would come from its wide prior, so the count must be clear of its noise.
    if not counting and people * _RECOUNT_SHARE * epsilon >= _CLEAR_COUNT:
        wanted = max(_LOCATE_WANTS / fewest, _LEAST_LOCATE_SHARE * epsilon)
        locate_epsilon = min(wanted, 0.45 * (allowed - spent))
        start = float(ladder(whole)[exponential.draw(bulk_weights(counts, whole, locate_epsilon, row_limit))])
        spent += locate_epsilon
    elif not counting:
        start, blind = row_limit or 1.0, row_limit is None

    climb_epsilon = allowed - spent
    if not spend_all:
        climb_epsilon = min(
            climb_epsilon, max(_CLIMB_WANTS / fewest, _climb_share(people, epsilon) * epsilon)
        )
    spent = epsilon if spend_all else (spent + climb_epsilon) * (1 + 1e-12)
    tolerated = _worth_clipping(groups, epsilon if spend_all else epsilon - spent, people)
    # A climb that did not start at the bulk may have far to go, so it is made cheaper if anyone is there.
    cost = _BLIND_CLIMB_COST if blind and people * climb_epsilon >= _BLIND_CLIMB_NEEDS else _CLIMB_COST
    rungs, weights = climb_weights(counts, whole, climb_epsilon, start, at_most, tolerated, cost)
    bound = float(rungs[exponential.draw(weights)])

    # Where one person would have been evidence enough, a count of nobody is itself to be trusted.
    starved = max(people, 1.0) * climb_epsilon < _CLIMB_NEEDS * (2 if blind else 1)
    if at_most is not None and at_most <= bound * (4 if starved else 1):
        return Choice(at_most, 0.0, False, spent)
    return Choice(bound, tolerated + _LEFT_ABOVE / climb_epsilon, starved, spent)


def choose_chunk_bound(counts: Ints, *, whole: bool, epsilon: float, run_bound: float, chunks: int) -> Choice:
    """A bound for one chunk, from the `rung_counts` of each person's largest norm in any chunk.

    It lies between run_bound / chunks and run_bound, so one climb is enough.
    """
    if chunks <= 1 or run_bound <= ladder(whole)[0]:
        return Choice(run_bound, 0.0, False, 0.0)
    cost = min(_CLIMB_COST, _MOST_CHUNK_CLIMB_COST / math.log2(chunks))
    rungs, weights = climb_weights(counts, whole, epsilon, run_bound / chunks, run_bound, 0, cost)
    bound = float(rungs[exponential.draw(weights)])
    return Choice(bound, 0.0 if bound >= run_bound else _LEFT_ABOVE / epsilon, False, epsilon)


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


def _count_people(exact: int, epsilon: float) -> tuple[float, float, float]:
    """A noisy count, a cautious one (at least 1), and their cost. Counts again if noise drowns the first."""
    first = _COUNT_SHARE * epsilon
    people = float(Laplace(first).add(np.array([exact]), 1)[0])
    if people * first >= _CLEAR_COUNT:
        return people, max(1.0, people - 2 / first), first
    second = _RECOUNT_SHARE * epsilon
    again = float(Laplace(second).add(np.array([exact]), 1)[0])
    people = max(0.0, (people * first**2 + again * second**2) / (first**2 + second**2))
    return people, max(1.0, people - 2 / second), first + second


def _climb_share(people: float, epsilon: float) -> float:
    """With many people, those that a cheaper climb leaves above the bound matter less."""
    return min(0.11, max(0.04, 0.11 * (25_000 / max(people * epsilon, 1.0)) ** 0.4))


def _worth_clipping(groups: int, noise_epsilon: float, people: float) -> int:
    """Raising the bound by 1 adds groups / epsilon of noise in all, and saves 1 for each person above it."""
    if noise_epsilon >= _NEGLIGIBLE_NOISE_EPSILON:
        return 0
    return int(min(groups / noise_epsilon, people / 5))
