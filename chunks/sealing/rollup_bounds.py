"""How much one subject may add to a stored measure, in one run and in one chunk: reused, or chosen privately.

Privacy: the rows are read only through the selections, the look and the `chooser`'s test. What is done with
their results, and with the bounds that earlier runs released, is free. Any bound is safe to clip to.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial

from chunks.bounding.measure_sql import is_whole, row_limit
from chunks.sealing import misfits, shares
from chunks.sealing.chooser import Chooser
from chunks.sealing.sensitivities import people_by_rung
from chunks.store.choices import Known, KnownBound
from mechanisms import measurements
from mechanisms.allowance import Allowance
from mechanisms.arrays import BigInts, Ints
from mechanisms.band_estimates import TAIL, estimate_totals
from mechanisms.bands import RATIO
from mechanisms.bins import ROW_WEIGHT
from mechanisms.bounded import Bounded
from mechanisms.bounds import blind_choice, people_by_band
from mechanisms.grid import grid_of
from rewriter.facts import Run, SealedBound
from rewriter.layout import as_planned
from rewriter.plan import Measure, RollupPlan

_USUAL_GROUPS = 10
_LIKE_SPANS = 2
"""A bound serves runs that are up to so many times as long, or as short."""


@dataclass(frozen=True)
class Use:
    """How a bound will be used. `groups` and `at_most` are as for `choose_bound`."""

    span: int
    """In how many chunks a subject can have rows."""
    by_chunk: bool = True
    """Whether a lower bound for one chunk is of use."""
    groups: int = 0
    at_most: float | None = None
    banded: bool = True
    """If not, what lies above the bound is lost, so too few people get a bound of at least `if_starved`."""
    if_starved: int = 0
    reuses: bool = True
    """If not, the bound is part of a release that is paid for anyway."""

    @property
    def chunks(self) -> int:
        return self.span if self.by_chunk else 1

    @property
    def run_share(self) -> Fraction:
        return 1 - shares.CHUNK_BOUND if self.chunks > 1 else Fraction(1)


def settle_bound(
    plan: RollupPlan,
    measure: Measure,
    use: Use,
    allowance: Allowance,
    chooser: Chooser,
    *,
    run_counts: Callable[[], Ints],
    chunk_counts: Callable[[], Ints],
) -> tuple[SealedBound, bool]:
    """The bound, and whether it is reused. Costs all of the allowance, or nothing."""
    fixed = use.at_most if measure.bound is None and use.at_most == 1 else measure.bound
    if fixed is not None:
        return _with_grid(measure, SealedBound(fixed, fixed)), False
    known, meaning = chooser.known(plan), meaning_of(plan, measure.name)
    old = _nearest(known.bounds.get(meaning, ()), use.span)

    def misfit(old: KnownBound, margin: float) -> Bounded[BigInts]:
        epsilon = float(allowance.epsilon * use.run_share * (1 - shares.LOOK))
        bound = _for_use(measure, old, use)
        return misfits.of_bound(
            run_counts(),
            chunk_counts(),
            bound,
            margin,
            whole=is_whole(measure),
            epsilon=epsilon,
            rough=old.rough,
        )

    serves = partial(misfit, old) if old and _suits(old, use) else None
    if use.reuses and (verdict := chooser.decide(allowance, serves)) != "pay":
        # With bands, any bound of the right size will do.
        if verdict == "untested" and measure.adds_up and (not old or old.starved):
            others = (
                each for other in chooser.of_table(plan.table) for each in other.bounds.get(meaning, ())
            )
            old = _nearest(others, use.span)
        if old and measure.adds_up:  # If the run is as full as it is long, its bands keep the rest.
            use = _not_much_longer(use, old)
        return _with_grid(measure, _for_use(measure, old, use)), bool(old and not old.starved)
    new = _choose(measure, use, allowance, run_counts, chunk_counts)
    if old and not old.starved and new.rough:
        # A small run must not undo what a larger one found, but it may show that amounts have risen.
        scaled = _for_use(measure, old, _not_much_longer(use, old))
        if new.starved or (use.reuses and new.run <= scaled.run):
            new = KnownBound(use.span, scaled.run, scaled.chunk, new.clipped_people, rough=True)
    _remember(known, meaning, new)
    return _with_grid(measure, _for_use(measure, new, use)), False


def recall_bounds(known: Known, plan: RollupPlan, runs: Sequence[Run]) -> None:
    """For a rollup whose runs were sealed before bounds had a record of their own."""
    if known.bounds:
        return
    for run in as_planned(runs, plan.name, plan.layout):
        span = len(run.chunks) if plan.subject_spans_chunks else 1
        found = dict(run.bounds.get(plan.name, {}))
        if noisy := run.noisy.get(plan.name):
            found = {n: SealedBound(m.bound, m.bound, starved=m.starved) for n, m in noisy.measures.items()}
        for name, each in found.items():
            if each.run:
                bound = KnownBound(
                    span, each.run, each.chunk, each.clipped_people, each.starved, each.starved
                )
                _remember(known, meaning_of(plan, name), bound)


def meaning_of(plan: RollupPlan, name: str) -> str:
    return f"{plan.layout[name].kind} {plan.layout[name].sql}" if name in plan.layout else name


def _nearest(known: Iterable[KnownBound], span: int) -> KnownBound | None:
    return min(known, key=lambda each: (each.starved, abs(math.log(each.span / span))), default=None)


def _suits(known: KnownBound, use: Use) -> bool:
    """A long run tells of short ones through its bound for one chunk. The reverse tells little."""
    shorter = known.span <= _LIKE_SPANS * use.span or known.chunk < known.run
    return known.starved or (use.span <= _LIKE_SPANS * known.span and shorter)


def _not_much_longer(use: Use, known: KnownBound) -> Use:
    """A run's length alone says little: an empty century at a month's rate would drown every total."""
    return replace(use, span=min(use.span, _LIKE_SPANS * known.span))


def _remember(known: Known, meaning: str, new: KnownBound) -> None:
    others = [each for each in known.bounds.get(meaning, ()) if not each.starved]
    if not (new.starved and others):
        unlike = [each for each in others if not 1 / _LIKE_SPANS <= each.span / new.span <= _LIKE_SPANS]
        known.bounds[meaning] = [*unlike, new]


def _for_use(measure: Measure, known: KnownBound | None, use: Use) -> SealedBound:
    whole, above = is_whole(measure), known.clipped_people if known and not use.banded else 0
    if not known or known.starved:
        low = blind_choice(whole, row_limit(measure), use.at_most)
        run = chunk = low.bound if low.holds_all else max(low.bound, use.if_starved)
    else:
        run = min(known.run * max(use.span / known.span, 1), known.chunk * use.span)
        run = math.ceil(run) if whole else run
        chunk = min(known.chunk, run) if use.by_chunk else run
    if use.at_most is not None and use.at_most <= min(run, chunk * use.span):
        return SealedBound(use.at_most, min(chunk, use.at_most))
    return SealedBound(run, chunk, 0, above, not known or known.starved, use.banded)


def _choose(
    measure: Measure,
    use: Use,
    allowance: Allowance,
    run_counts: Callable[[], Ints],
    chunk_counts: Callable[[], Ints],
) -> KnownBound:
    run_epsilon = allowance.epsilon * use.run_share
    chunk_epsilon, whole = allowance.epsilon - run_epsilon, is_whole(measure)
    counts, for_choice = people_by_rung(run_counts()), allowance.take(run_epsilon * (1 - shares.LOOK))
    chosen = measurements.choose_bound(
        counts,
        for_choice,
        whole=whole,
        counting=measure.kind != "sum",
        spend_all=True,
        row_limit=row_limit(measure),
        groups=use.groups or _usual_groups(use.chunks, run_epsilon),
        at_most=use.at_most,
    )
    allowance.take_back(for_choice)
    if chosen.holds_all:
        allowance.forfeit("nobody is above the bound")
        return KnownBound(use.span, chosen.bound, chosen.bound)
    by_band = counts.map(lambda each: people_by_band(each, whole, chosen.bound))
    for_look = allowance.take(allowance.epsilon - chunk_epsilon)
    look = measurements.add_noise_in_bands(by_band, for_look, signed=False)
    # A query reads the next band well enough by itself. Further up, the noise of other runs could hide it.
    height = 1 if use.banded and look.top == 1 and not chosen.blind else RATIO**look.top
    run = chunk = chosen.bound * height
    if use.chunks > 1 and height == 1 and not chosen.blind:
        chunk = measurements.choose_chunk_bound(
            people_by_rung(chunk_counts()),
            allowance,
            whole=whole,
            run_bound=run,
            chunks=use.chunks,
            people=chosen.people,
        )
    # Whether the last selection runs depends on the others, so it is paid for either way.
    allowance.forfeit("no bound for one chunk was chosen")
    above = 0 if use.banded else estimate_totals(look, signed=False).unseen / height / TAIL
    return KnownBound(use.span, run, chunk, above, chosen.blind, chosen.blind and not look.seen)


def _usual_groups(chunks: int, epsilon: Fraction) -> int:
    """Queries cut a long run into periods, which favours a lower bound. They run at about epsilon 1."""
    return math.ceil(min(chunks // 2, _USUAL_GROUPS) * min(epsilon, Fraction(1)) - Fraction(1, 2))


def _with_grid(measure: Measure, bound: SealedBound) -> SealedBound:
    if measure.kind == "histogram":
        return replace(bound, grid=-round(math.log2(ROW_WEIGHT)))
    if measure.kind == "distinct" or bound.run == 0:
        return bound
    return replace(bound, grid=grid_of(bound.run, counting=measure.kind == "count"))
