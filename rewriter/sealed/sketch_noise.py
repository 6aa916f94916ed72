"""Whether a union of flipped sketches can be more than noise. It is told from what the seal released."""

import math
from collections.abc import Mapping

from mechanisms.flipping import flip_chance
from sketches.joint import MAX_RELATIVE_ERROR, describe_error, predicted_error
from sketches.sketch import DEFAULT_SHAPE

HINT = (
    "Ask for shorter periods, or group by more of the rollup's dimensions. "
    "The owner can raise seal.epsilon for later seals."
)


def too_noisy(counts: Mapping[float, int], values: float = math.inf) -> str | None:
    """The reason to refuse, given how many sketches of each epsilon a group unites, and their values."""
    chances = [flip_chance(epsilon) for epsilon, count in counts.items() for _ in range(count)]
    error = predicted_error(DEFAULT_SHAPE, chances, at_most=values) if chances else 0
    if error <= MAX_RELATIVE_ERROR:
        return None
    return (
        f"would have to unite {len(chances):,} noisy sketches for one distinct count, which would be mostly "
        f"noise: its error would be {describe_error(error)}, and the limit is {MAX_RELATIVE_ERROR:.0%}"
    )
