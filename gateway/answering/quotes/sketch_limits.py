"""What Presto's sketch aggregates may cost, and the refusal of those that would be mostly noise."""

import math
from collections.abc import Sequence
from decimal import Decimal

from gateway.answering.preparation import PreparedRelease
from gateway.answering.shares import Allocation, needs_epsilon
from gateway.answering.sources.exact import known_bound, sensitivity_of
from gateway.answering.sources.sketches import check_size
from mechanisms.flipping import MIN_EPSILON, flip_chance
from policy.errors import Refused
from policy.model import QueryDefaults
from rewriter.plan import Plan
from sketches.joint import MAX_RELATIVE_ERROR, describe_error, predicted_error


def sketch_epsilon(plan: Plan) -> Decimal:
    return sum((m.flip.epsilon for release in plan.releases for m in release.measures if m.flip), Decimal(0))


def epsilon_beside_sketches(plan: Plan, epsilon: Decimal, stated: bool, limits: QueryDefaults) -> Decimal:
    """What the rest of the query may spend. An epsilon that the caller `stated` covers the sketches too."""
    own = sketch_epsilon(plan)
    if not own:
        return epsilon
    rest = any(map(needs_epsilon, plan.releases))
    if stated and (own > epsilon or (rest and epsilon - own < Decimal("0.0001"))):
        raise Refused(
            f"The sketches ask for epsilon {own:f}, and the whole query was given {epsilon:f}.",
            "Give the query more, as its other aggregates and private keys need some too, or leave it out.",
        )
    left = epsilon - own if stated else epsilon
    if limits.max_epsilon and (whole := own + left * rest) > limits.max_epsilon:
        raise Refused(
            f"With its sketches the query costs epsilon {whole:f}, above the max_epsilon of one query.",
            f"Keep the total within {limits.max_epsilon:f}.",
        )
    return left


def check_sketches(prepared: Sequence[PreparedRelease], allocation: Allocation) -> None:
    """Refuses before the charge, as far as public facts can tell."""
    for each, shares in zip(prepared, allocation.releases, strict=True):
        release, groups = each.release, None if each.release.keys else 1
        if release.domain and each.domain is not None:
            groups = len(each.domain) + (not release.domain.complete)
        for draw in shares.draws:
            if flip := draw.measure.flip:
                check_size(flip, groups or 1)
                bound = known_bound(each, draw, groups)
                bits = max(math.ceil(sensitivity_of(each, draw.measure, bound, groups)), 1) if bound else 1
                chance = flip_chance(max(float(draw.epsilon) / draw.steps / bits, MIN_EPSILON))
                if (error := predicted_error(flip.shape, [chance])) > MAX_RELATIVE_ERROR:
                    raise Refused(
                        f"This sketch would be mostly noise: one person can change {bits:,} of its "
                        f"bits, so at epsilon {flip.epsilon:f} its error would be {describe_error(error)}.",
                        "Use a larger epsilon, more buckets or fewer groups, or use COUNT(DISTINCT ...).",
                    )
