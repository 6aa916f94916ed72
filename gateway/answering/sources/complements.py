"""Counts of people by group, where many people are in most of the groups. Nobody is clipped.

Someone who is in more than `most` groups is counted once for all groups together, and taken off those that
they are not in. That needs little more than half the noise of a bound that holds everyone, and no bands.

Privacy: a person in k of the G groups moves the drawn vector by k, if k <= most. Otherwise they move the
common entry by `weight` and G - k others by 1, and G - (most + 1) + weight = most. Their own rows say which
of the two they are. G, and the bound that decides whether to count in this way, are public or released.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from gateway.answering.results.drawing import Bound
from gateway.answering.results.statistics import Total
from gateway.answering.shares import Draw
from gateway.answering.sources.exact import ExactSource
from mechanisms import measurements
from mechanisms.bounded import Bounded
from rewriter.plan import Release

_WORTH_NO_CLIPPING = 1.2
"""Times the noise under a bound."""


@dataclass(frozen=True)
class Complements:
    groups: int
    most: int

    @property
    def weight(self) -> int:
        return 2 * self.most + 1 - self.groups

    @property
    def like_a_bound_of(self) -> float:
        """A group has its own noise, and that of the common entry."""
        return math.hypot(self.most, self.most / self.weight)


def complements_for(release: Release, draw: Draw, bound: Bound, groups: int) -> Complements | None:
    """None where `bound` does better, or where groups are added up as if their noises were apart."""
    measure, added = draw.measure, release.regrouping.totals
    is_added = any(each.name in added and measure.name in each.measures for each in release.statistics)
    if groups < 2 or measure.kind != "people" or measure.bound is not None or draw.rho or is_added:
        return None
    limit = _WORTH_NO_CLIPPING * (bound.open or 0)
    plans = (Complements(groups, most) for most in range((groups + 1) // 2, min(groups, math.ceil(limit))))
    best = min(plans, key=lambda each: each.like_a_bound_of, default=None)
    return best if best and best.like_a_bound_of < limit else None


def draw_complements(exact: ExactSource, plan: Complements) -> Total:
    people = exact.gathered.people_in_many(exact.measure, plan.most)
    entries = np.append(people[:-1] - people[-1], people[-1] * plan.weight)
    allowance = exact.funds.for_noise()
    noise = allowance.noise
    noisy = measurements.add_noise(Bounded([(entries, Fraction(1))], plan.most), allowance, len(entries))
    own, common = noisy[:-1], noisy[-1] / plan.weight
    # Of two groups, nobody is taken off either, so every entry is a count.
    value = np.maximum(own, 0 if plan.groups == 2 else -np.inf) + max(common, 0)
    half_width = np.full(plan.groups, noise.half_width(plan.like_a_bound_of))
    evidence = noise.nats((own + common) / plan.like_a_bound_of)
    return Total.clipped(exact.measure, value, half_width, 0 * value, evidence, per_person=plan.groups)
