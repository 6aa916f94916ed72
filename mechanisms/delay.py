"""A random wait that hides how long one person's rows took.

Privacy: say that one person moves the time of some work by at most `price`. The wait is Laplace noise of
scale price / epsilon around a public shift, drawn again while it is below zero. Where both neighbours can end
at some time, their densities differ by e ** epsilon at most. Only the quicker one can end in its first
`price` seconds, and the shift gives those a chance under DELTA (Geng, Ding, Guo and Kumar, 2020). So the end
of the wait is (epsilon, DELTA)-DP, and so is whatever follows from it alone. Replacing a person's rows moves
the time no further than removing them does. The blur is independent of all this, so it can only help.
"""

import math
import secrets
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mechanisms.noise import Laplace, noisy_integers

DELTA = 1e-12
"""For each wait. No budget is charged for it."""

_TICKS_PER_SECOND = 10**9
_BLUR = 0.3
"""The blur's mean, in start-ups over epsilon. A start-up then tells about as much as 10 times epsilon."""
_BLUR_SHAPE = 4
"""Of all gamma distributions with one mean, this one's shifts are the hardest to tell apart."""


class Added(NamedTuple):
    """The most seconds that one person adds to some work."""

    price: float = 0
    start_up: float = 0
    """What steps take on top of that when the person's row is the first to reach them. In the price, it would
    make a plain count wait 200 ms at epsilon 1. So it is only blurred, which is no proof of privacy."""


@dataclass(frozen=True)
class Delay:
    added: Added
    epsilon: float

    @property
    def shift(self) -> float:
        """price / epsilon * log(1 + (e ** epsilon - 1) / DELTA), in a form that can't overflow."""
        rest = -math.expm1(-self.epsilon) / DELTA + math.exp(-self.epsilon)
        return self.added.price * (1 + math.log(rest) / self.epsilon)

    @property
    def mean(self) -> float:
        return self.shift + self._blur

    @property
    def _blur(self) -> float:
        return _BLUR * self.added.start_up / self.epsilon

    def draw(self) -> float:
        ticks, wait = math.ceil(self.added.price * _TICKS_PER_SECOND), -1.0
        while wait < 0:
            (noise,) = noisy_integers(np.zeros(1, np.int64), ticks, Laplace(self.epsilon))
            wait = self.shift + int(noise) / _TICKS_PER_SECOND
        return wait + self._blur * secrets.SystemRandom().gammavariate(_BLUR_SHAPE, 1 / _BLUR_SHAPE)
