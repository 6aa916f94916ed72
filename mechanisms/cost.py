"""What a release costs, and the conversion between zCDP and (epsilon, delta).

By Canonne, Kamath and Steinke (2020), rho-zCDP gives (alpha * rho + tail(alpha), delta)-DP for every
order alpha > 1. The search for the best order therefore affects only tightness, never validity.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import ROUND_UP, Context, Decimal
from functools import lru_cache

_EXACT = Context(prec=120, rounding=ROUND_UP)


@dataclass(frozen=True)
class Cost:
    """One spend, stated twice: as (epsilon, delta)-DP, and as rho_delta-approximate rho-zCDP."""

    epsilon: Decimal
    delta: Decimal
    rho: Decimal = Decimal(0)
    rho_delta: Decimal = Decimal(0)

    def __add__(self, other: "Cost") -> "Cost":
        epsilon, *others = map(_EXACT.add, vars(self).values(), vars(other).values())
        return Cost(Decimal(f"{epsilon.normalize(_EXACT):f}"), *others)

    def __bool__(self) -> bool:
        return bool(self.epsilon or self.delta)


NOTHING = Cost(Decimal(0), Decimal(0))


def pure_cost(epsilon: Decimal, draws: int = 1) -> Cost:
    """Of so many equal draws that are epsilon-DP together. Each counts its epsilon ** 2 / 2 as zCDP."""
    up = Context(prec=28, rounding=ROUND_UP)
    return Cost(epsilon, Decimal(0), up.divide(up.multiply(epsilon, epsilon), 2 * draws))


def selection_cost(epsilon: Decimal, draws: int) -> Cost:
    """Like `pure_cost` for the exponential mechanism, which counts a quarter as much: see `exponential`."""
    pure = pure_cost(epsilon, draws)
    return replace(pure, rho=_EXACT.divide(pure.rho, 4))


@lru_cache(maxsize=1024)
def epsilon_for(rho: float, delta: float) -> float:
    """An epsilon such that rho-zCDP implies (epsilon, delta)-DP, rounded up."""
    if rho <= 0 or delta >= 1:
        return 0.0
    if delta <= 0:
        return math.inf
    excess = _bisect(lambda excess: _rho_best_served(excess, delta) > rho)
    head, tail = (1 + excess) * rho, _tail(excess, delta)
    return max(0.0, head + tail + 1e-13 * (head + abs(tail)))


@lru_cache(maxsize=1024)
def rho_for(epsilon: float, delta: float) -> float:
    """The largest rho whose zCDP implies (epsilon, delta)-DP, rounded down. 0 without a delta."""
    if epsilon <= 0 or delta <= 0:
        return 0.0
    delta = min(delta, 0.5)
    excess = _bisect(lambda x: (1 + x) * _rho_best_served(x, delta) + _tail(x, delta) > epsilon)
    tail = _tail(excess, delta)
    return max(0.0, (epsilon - tail - 1e-11 * (epsilon + abs(tail))) / (1 + excess))


@lru_cache(maxsize=1024)
def analytic_rho_for(epsilon: float, delta: float) -> float:
    """The largest rho at which Gaussian noise on a fine grid is (epsilon, delta)-DP, rounded down.

    Continuous Gaussian draws whose rhos add up to rho are together as private as one draw at rho, even if
    each rho is chosen after the earlier draws (Smith and Thakurta, 2022). That one has the delta below,
    exactly (Balle and Wang, 2018). An integer draw of variance v is a continuous one of variance v - 16,
    rounded at random by an integer Gaussian of variance 16, but for a factor of 1 + 1e-130 in any probability
    (Peikert, 2010). `noisy_sums` has a v over 2 ** 60 here, so the margins on rho and on delta pay for both
    differences.
    """
    least = rho_for(epsilon, delta)
    if not (1e-4 <= epsilon <= 500 and 1e-50 <= delta <= 0.1):  # Floats would blur the difference below.
        return least

    def is_private(rho: float) -> bool:
        first, second = (math.erfc((epsilon + side * rho) / math.sqrt(4 * rho)) / 2 for side in (-1, 1))
        return first - math.exp(epsilon) * second < delta * (1 - 1e-5)

    return max(least, _bisect(is_private) * (1 - 1e-9))


def _tail(excess: float, delta: float) -> float:
    """The part of epsilon that does not depend on rho, at the order 1 + excess."""
    return (-math.log(delta) - math.log1p(excess)) / excess - math.log1p(1 / excess)


def _rho_best_served(excess: float, delta: float) -> float:
    """The rho for which 1 + excess is the best order."""
    return (-math.log(delta) - math.log1p(excess)) / excess**2


def _bisect(too_small: Callable[[float], bool]) -> float:
    low, high = 1e-30, 1e30
    for _ in range(50):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if too_small(middle) else (low, middle)
    return high
