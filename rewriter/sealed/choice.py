"""Chooses among the rollups that cover a query, where some cost budget and some are free."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from policy.types import BOOLEAN
from rewriter.facts import PublishedRun
from rewriter.plan import NoisySource, SealedMeasure, SealedSource
from rewriter.sealed.matching import Match
from rewriter.sealed.noisy import dimensions_read

ABOUT_AS_ACCURATE = 2.0
"""A free source wins unless it has more than this many times the noise of a paid one."""
_USUAL_GROUPS = 30


@dataclass(frozen=True)
class Candidate:
    """A rollup that covers the query. It has both sources if its `noise` changed between runs."""

    matched: Match
    sealed: SealedSource | None
    noisy: NoisySource | None
    cells: dict[int, float]
    """By noisy run, about how many cells add up to one group."""

    def log_noise(self, epsilon: float) -> float:
        """The mean logarithm of a group's noise, over the measures."""
        names = self.noisy.terms if self.noisy else self.sealed.measures if self.sealed else {}
        logs = []
        for name in names:
            variance = 0.0
            if self.sealed:
                variance += 2 * (float(self.sealed.measures[name].bound) * len(names) / epsilon) ** 2
            if self.noisy:
                variance += sum(
                    float(term.coefficient) ** 2
                    * rollup.measures[term.stored].cell_variance
                    * self.cells[run]
                    for run, rollup in self.noisy.runs.items()
                    for term in self.noisy.terms[name]
                )
            logs.append(math.log(variance) / 2 if variance else 0)
        return math.fsum(logs) / max(len(logs), 1)


def choose_published(found: Sequence[Candidate], published: frozenset[PublishedRun]) -> Candidate | None:
    """The least noisy rollup of which all that is read is published, if there is one."""
    rhos, ranked = {(each.rollup, each.run): each.rho for each in published}, []
    for each in found:
        if each.sealed and each.sealed.rest and not each.sealed.grids:
            least = min(rhos.get((each.sealed.rollup, run), 0) for run in each.sealed.rest.runs)
            _, unsure, noise = _expected_noise(each)
            ranked += [((unsure, noise - math.log(least) / 2), each)] if least else []
    return min(ranked, key=lambda pair: pair[0])[1] if ranked else None


def choose(found: Sequence[Candidate], epsilon: float, pays_anyway: bool, notes: list[str]) -> Candidate:
    """`epsilon` is what the query would spend, or 0 if the caller can't afford it."""
    exact = [each for each in found if not each.noisy]
    rivals = [each for each in found if each.noisy]
    rivals += [min(exact, key=_expected_noise)] if exact else []

    def rank(each: Candidate) -> tuple[bool, bool, float]:
        surcharge = math.log(ABOUT_AS_ACCURATE) if each.sealed and not pays_anyway else 0
        return (
            bool(each.sealed) and epsilon == 0,
            bool(each.noisy and each.noisy.misses_small_groups),
            each.log_noise(epsilon or 1) + surcharge,
        )

    best = min(rivals, key=rank)
    name = best.matched.shape.name
    if best.noisy:
        rest = "only the rest of the time is paid for" if pays_anyway or best.sealed else "that is free"
        notes.append(f"Read from the rollup {name}, which got its noise at the seal: {rest}.")
    elif len(rivals) > 1:
        notes.append(
            f"Read from the rollup {name} with fresh noise, because the free rollup "
            f"{rivals[0].matched.shape.name} would be less accurate."
        )
    return best


def _expected_noise(candidate: Candidate) -> tuple[int, int, float]:
    """Lower is better. Bounds are drawn at random, so a coarser rollup wins unless clearly noisier."""
    matched, measures = (
        candidate.matched,
        list(candidate.sealed.measures.values() if candidate.sealed else ()),
    )
    runs = candidate.sealed.rest.runs.values() if candidate.sealed and candidate.sealed.rest else ()

    def variance(measure: SealedMeasure) -> float:
        """At an epsilon of 1, with what is at rest in a usual group."""
        stored = (
            run.measures[term.stored].variances[0] * run.cells for run in runs for term in measure.terms[:1]
        )
        return 2 * float(measure.bound) ** 2 + sum(stored) / _USUAL_GROUPS

    noise = sum(math.log(variance(each)) / 2 for each in measures if each.bound) / max(len(measures), 1)
    fineness = sum(1 if expr.type == BOOLEAN else 2 for _, expr in matched.shape.dimensions)
    unsure = sum(measure.starved or measure.blind for measure in measures)
    cutting = sum(math.log(each.bands) for each in matched.cuts)  # Finer bands leave less to interpolate.
    return _lacking_sketches(candidate), unsure, noise + 0.05 * fineness - cutting


def _lacking_sketches(candidate: Candidate) -> int:
    """How often a run with noise at rest lacks the sketches that a distinct count may have to unite."""
    if not (rest := candidate.sealed and candidate.sealed.rest):
        return 0
    by_dimension, parts = dimensions_read(candidate.matched), candidate.matched.parts
    stored = [part.stored for total in parts if total.kind == "distinct" for part in parts[total]]
    flips = [run.measures[name].flips for run in rest.runs.values() for name in stored]
    return sum(0 not in levels if by_dimension else not levels for levels in flips)
