"""Settles the bounds of one stored measure for one run."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction

from mechanisms.arrays import Ints
from mechanisms.band_estimates import TAIL, estimate_totals
from mechanisms.bands import RATIO, add_noise
from mechanisms.bins import ROW_WEIGHT
from mechanisms.bounds import choose_bound, choose_chunk_bound, people_by_band
from mechanisms.grid import grid_of
from mechanisms.noise import Laplace
from rewriter.facts import SealedBound
from rewriter.plan import Measure

_CHUNK_SHARE = 0.3
_USUAL_GROUPS = 10
_LOOK_SHARE = 0.3
"""Of a run bound's epsilon, for the look at who is above it."""


def is_whole(measure: Measure) -> bool:
    return measure.kind != "sum" or measure.type.kind == "integer"


def settle_bound(
    measure: Measure,
    *,
    run_counts: Callable[[], Ints],
    chunk_counts: Callable[[], Ints],
    chunks: int,
    epsilon: float,
    earlier: Sequence[SealedBound],
    groups: int = 0,
    at_most: float | None = None,
    banded: bool = True,
) -> tuple[SealedBound, float]:
    """The bound and its cost, at most `epsilon`. `chunks` is how many chunks one subject can have rows in.

    The rows are read only through the selections and the look, whose epsilons add up. What is done with their
    results, and with the bounds that earlier runs released, is free. `groups` and `at_most` are as for
    `choose_bound`. Unless `banded`, what lies above the bound will be lost.
    """
    if measure.bound is not None:
        return _with_grid(measure, SealedBound(measure.bound, measure.bound)), 0.0
    chunk_epsilon = epsilon * _CHUNK_SHARE if chunks > 1 else 0.0
    run_epsilon = math.nextafter(epsilon - chunk_epsilon, 0)
    whole, counts = is_whole(measure), run_counts()
    chosen = choose_bound(
        counts,
        whole=whole,
        counting=measure.kind != "sum",
        epsilon=run_epsilon * (1 - _LOOK_SHARE),
        spend_all=True,
        row_limit=_row_limit(measure),
        groups=groups or _usual_groups(chunks, run_epsilon),
        at_most=at_most,
    )
    if chosen.holds_all:
        return _with_grid(
            measure, SealedBound(chosen.bound, chosen.bound)
        ), epsilon if chosen.epsilon_spent else 0
    noise = Laplace((run_epsilon - chosen.epsilon_spent) * (1 - 1e-12))
    look = add_noise(people_by_band(counts, whole, chosen.bound), Fraction(1), noise, signed=False)
    # A query reads the next band well enough by itself. Further up, the noise of other runs could hide it.
    height = 1 if banded and look.top == 1 and not chosen.blind else RATIO**look.top
    run = chunk = chosen.bound * height
    starved = chosen.blind and not look.seen
    sound = [each for each in earlier if not each.starved]
    if starved and sound:
        run = min(sound[-1].run, sound[-1].chunk * chunks)
        chunk, starved = min(sound[-1].chunk, run), False
    elif chunks > 1 and height == 1 and not chosen.blind:
        chunk = choose_chunk_bound(
            chunk_counts(), whole=whole, epsilon=chunk_epsilon, run_bound=run, chunks=chunks
        )
    above = 0 if banded else estimate_totals(look, signed=False).unseen / height / TAIL
    # Whether the last selection runs depends on the others, so it is paid for either way.
    return _with_grid(measure, SealedBound(run, chunk, 0, above, starved, banded)), epsilon


def _usual_groups(chunks: int, epsilon: float) -> int:
    """Queries cut a long run into periods, which favours a lower bound. They run at about epsilon 1."""
    return round(min(chunks // 2, _USUAL_GROUPS) * min(epsilon, 1))


def _row_limit(measure: Measure) -> float | None:
    if measure.kind != "sum" or measure.low is None or measure.high is None:
        return None
    return max(abs(measure.low), abs(measure.high)) or None


def _with_grid(measure: Measure, bound: SealedBound) -> SealedBound:
    if measure.kind == "histogram":
        return replace(bound, grid=-round(math.log2(ROW_WEIGHT)))
    if measure.kind == "distinct" or bound.run == 0:
        return bound
    return replace(bound, grid=grid_of(bound.run, counting=measure.kind == "count"))
