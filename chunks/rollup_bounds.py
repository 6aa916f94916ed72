"""Settles the bounds of one stored measure for one run."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from chunks.clipping import Ints, grid_of
from mechanisms.bins import ROW_WEIGHT
from mechanisms.bounds import choose_bound, choose_chunk_bound
from rewriter.facts import SealedBound
from rewriter.plan import Measure

_CHUNK_SHARE = 0.3
_USUAL_GROUPS = 10
_FEW_PEOPLE = 15
_MOST_HEADROOM = 1.49
"""Under one and a half, so that a bound of one row stays one row."""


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
) -> tuple[SealedBound, float]:
    """The bound and its cost, at most `epsilon`. `chunks` is how many chunks one owner can have rows in.

    The rows are read only through the two selections, whose epsilons add up. What is done with their results,
    and with the bounds that earlier runs released, is free. `groups` and `at_most` are as for `choose_bound`.
    """
    if measure.bound is not None:
        return _with_grid(measure, SealedBound(measure.bound, measure.bound)), 0.0
    chunk_epsilon = epsilon * _CHUNK_SHARE if chunks > 1 else 0.0
    run_epsilon = math.nextafter(epsilon - chunk_epsilon, 0)
    whole = is_whole(measure)
    run = choose_bound(
        run_counts(),
        whole=whole,
        counting=measure.kind != "sum",
        epsilon=run_epsilon,
        spend_all=True,
        row_limit=_row_limit(measure),
        groups=groups or _usual_groups(chunks, run_epsilon),
        at_most=at_most,
    )
    bound = SealedBound(run.bound, run.bound, clipped_people=run.clipped_people, starved=run.starved)
    spent = run.epsilon_spent
    sound = [each for each in earlier if not each.starved]
    if run.starved and sound:
        reused = min(sound[-1].run, sound[-1].chunk * chunks)
        bound = replace(bound, run=reused, chunk=min(sound[-1].chunk, reused), starved=False)
    elif chunks > 1 and not run.starved:
        chunk = choose_chunk_bound(
            chunk_counts(), whole=whole, epsilon=chunk_epsilon, run_bound=run.bound, chunks=chunks
        )
        if chunk.bound < run.bound:
            # Those above the chunk's bound lose in proportion to that, so each counts as part of a person.
            above = run.clipped_people + chunk.clipped_people * chunk.bound / run.bound
            bound = replace(bound, chunk=chunk.bound, clipped_people=above)
    if chunks == 1 and not (run.starved or groups or at_most):
        bound = _with_headroom(bound, run.clipped_people, whole)
    # Whether the second selection runs depends on the first, so it is paid for either way.
    return _with_grid(measure, bound), spent + chunk_epsilon


def _usual_groups(chunks: int, epsilon: float) -> int:
    """Queries cut a long run into periods, which favours a lower bound. They run at about epsilon 1."""
    return round(min(chunks // 2, _USUAL_GROUPS) * min(epsilon, 1))


def _with_headroom(bound: SealedBound, left_above: float, whole: bool) -> SealedBound:
    """A small share of epsilon can't see the last few people, and what a seal clips is lost for good.

    So the bound is raised to where a steep tail would leave few above it. That reads released values only.
    """
    factor = min(max(left_above / _FEW_PEOPLE, 1) ** 0.25, _MOST_HEADROOM)
    run, chunk = (
        float(round(each * factor)) if whole else each * factor for each in (bound.run, bound.chunk)
    )
    return replace(bound, run=run, chunk=chunk, clipped_people=bound.clipped_people * (bound.run / run) ** 2)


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
