"""A random wait that hides how long one person's rows took.

Privacy: say that one person moves the time of some work by at most `price`. That time plus Laplace noise of
scale price / epsilon is epsilon-DP, and stays so when a public shift is added. Nothing can end before its
work does, so a wait below zero becomes zero. The shift makes that happen with probability under
DELTA / (1 + e ** epsilon), so the time at which the wait ends is (epsilon, DELTA)-DP, and so is whatever
follows from that time alone. Replacing a person's rows moves the time no further than removing them does.
"""

import math
from dataclasses import dataclass

import numpy as np

from mechanisms.noise import Laplace

DELTA = 1e-12
"""For each wait. No budget is charged for it."""

_TICKS_PER_SECOND = 10**9


@dataclass(frozen=True)
class Delay:
    price: float
    """In seconds."""
    epsilon: float

    @property
    def mean(self) -> float:
        """The shift, in seconds. All but about DELTA of the waits lie between zero and twice this."""
        return self.price * (1 - math.log(DELTA) / self.epsilon)

    def draw(self) -> float:
        ticks = math.ceil(self.price * _TICKS_PER_SECOND)
        (noise,) = Laplace(self.epsilon).add(np.zeros(1, np.int64), ticks)
        return max(0.0, self.mean + int(noise) / _TICKS_PER_SECOND)


def epsilon_for_mean(price: float, mean: float) -> float:
    """The epsilon at which the mean wait is `mean`. Infinite if none gives so short a wait."""
    return -math.log(DELTA) * price / (mean - price) if mean > price else math.inf
