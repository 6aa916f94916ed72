"""The fixed-point grid on which clipped contributions are summed, so that sums are exact."""

import math

GRID_BITS = 30


def grid_for(bound: float) -> int:
    """The exponent of the grid's step. A contribution within `bound` is under 2**31 steps."""
    if not 0 < bound < math.inf:
        raise ValueError(f"A bound must be positive and finite, not {bound}.")
    return math.frexp(bound)[1] - 1 - GRID_BITS


def grid_of(bound: float, *, counting: bool) -> int:
    """Counts never get a grid coarser than 1, which would round them away under a huge bound."""
    return min(grid_for(bound), 0) if counting else grid_for(bound)
