"""The noise that a query can expect, before it runs. It follows from the plan and the allocation, which are
public; a bound that has yet to be chosen from private rows is never guessed."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from gateway.answering.preparation import PreparedRelease
from gateway.answering.shares import WEIGHTED_SHARE, Allocation, Draw, quantiles_of
from gateway.answering.sources.complements import complements_for
from gateway.answering.sources.exact import known_bound, sensitivity_of


@dataclass(frozen=True)
class ExpectedNoise:
    measure: str
    epsilon: float
    bound: float | None = None
    """None where it will be chosen privately, while answering."""
    half_width: float | None = None
    """The noise on each group's total stays within this, 95% of the time."""
    half_width_per_bound: float | None = None
    """Where the bound is not known yet: about how many times the bound that will be."""
    sketch: bool = False
    """The noise is on the bits of a sketch, whose own error comes on top."""


def forecast(
    prepared: Sequence[PreparedRelease], allocation: Allocation, *, stored: bool, affordable: bool
) -> dict[str, Any]:
    noise = [
        asdict(expected_noise(release, draw))
        for release, shares in zip(prepared, allocation.releases, strict=True)
        for draw in shares.draws
    ]
    return {"stored": stored, "affordable": affordable, "noise": noise}


def expected_noise(prepared: PreparedRelease, draw: Draw) -> ExpectedNoise:
    release, measure, epsilon = prepared.release, draw.measure, float(draw.epsilon)
    label = measure.label or measure.name
    if release.presence:
        return ExpectedNoise(", ".join(each.label for each in release.measures), epsilon, sketch=True)
    if measure.kind == "histogram":
        label = ", ".join(statistic.label or label for statistic in quantiles_of(release, measure))
    additive = not (
        measure.kind == "histogram" or measure.flip or (measure.kind == "distinct" and release.noisy)
    )
    sketch = measure.kind == "distinct" and bool(release.sealed or release.noisy or measure.flip)

    largest, widening = (release.weighted.largest, 1 / WEIGHTED_SHARE) if release.weighted else (1, 1)
    groups = _groups(prepared)
    bound = known_bound(prepared, draw, groups)
    if bound is None:
        per_bound = None
        if additive:
            per_bound = draw.expected_noise(after_a_bound=True).half_width(largest * widening)
        return ExpectedNoise(label, epsilon, half_width_per_bound=per_bound, sketch=sketch)
    sensitivity = float(sensitivity_of(prepared, measure, bound, groups, 2 if draw.rho else 1)) * largest
    half_width = None
    if additive:
        plan = None if release.weighted else complements_for(release, draw, bound, groups or 0)
        spread = plan.like_a_bound_of if plan else sensitivity * widening
        drawn = draw.expected_noise(after_a_bound=False).half_width(spread)
        half_width = math.hypot(drawn, 1.96 * largest * math.sqrt(prepared.at_rest.get(measure.name, 0)))
    return ExpectedNoise(label, epsilon, sensitivity, half_width, sketch=sketch)


def _groups(prepared: PreparedRelease) -> int | None:
    domain = prepared.release.domain
    if domain is not None and prepared.domain is not None:
        return int(prepared.domain.num_rows) + (not domain.complete)
    return None if prepared.release.keys else 1
