"""A privacy budget that can only be divided and spent, so that nothing can draw more than was charged.

Privacy: the amounts are exact fractions, and what one allowance hands on it no longer has. So the epsilons
and deltas of all draws add up to no more than the first allowance's. That holds however the division depends
on released values, as (epsilon, delta)-DP composes under a budget that is divided adaptively. Gaussian noise
converts its part to zCDP once, where rhos add up likewise.
"""

import copy
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction

import numpy as np

from mechanisms.cost import analytic_rho_for, rho_for
from mechanisms.noise import Gaussian, Laplace

Amount = Fraction | Decimal | float


class Overspent(RuntimeError):
    """A fault in hushql, never the caller's: some code tried to draw what it had not been given."""


@dataclass(frozen=True)
class Spent:
    """One draw, or a part that was given up. Analysts never see these."""

    what: str
    epsilon: Fraction
    delta: Fraction
    rho: Fraction
    """Above 0 for Gaussian noise, whose epsilon and delta are then its share of what was converted."""
    drawn: bool
    is_selection: bool = False
    """It is the exponential mechanism alone, which costs less as zCDP."""


_NOTHING = Spent("", Fraction(0), Fraction(0), Fraction(0), drawn=True)


def float_at_most(exact: Fraction | Decimal) -> float:
    """Rounds a cost down, so that it is never overspent."""
    nearest = float(exact)
    return nearest if nearest <= exact else math.nextafter(nearest, 0)


class Allowance:
    def __init__(self, epsilon: Amount, delta: Amount = 0) -> None:
        self._left = Spent("", Fraction(epsilon), Fraction(delta), Fraction(0), drawn=True)
        self._first_epsilon = self.epsilon
        self._steps = 1
        self.only_for_sums = False
        self.draws: list[Spent] = []
        """Shared with every allowance that comes out of this one."""

    @classmethod
    def at_rest(cls, rho: Amount) -> "Allowance":
        """For noise against whoever holds HOME. No budget pays: its epsilon only measures shares of rho."""
        allowance = cls(rho)
        allowance._left = replace(allowance._left, rho=Fraction(rho))
        return allowance

    @property
    def epsilon(self) -> Fraction:
        """What is left."""
        return self._left.epsilon

    @property
    def delta(self) -> Fraction:
        return self._left.delta

    @property
    def step_epsilon(self) -> float:
        """What is left for adding or removing one person, which is what mechanisms are stated for."""
        return float_at_most(self.epsilon / self._steps)

    @property
    def step_log_delta(self) -> float:
        """The same for delta, as a logarithm: by group privacy it may be too small for a float."""
        group_factor = float(np.logaddexp.reduce(self.step_epsilon * np.arange(self._steps)))
        return (math.log(self.delta) - group_factor) * (1 + 1e-12) - 1e-12

    @property
    def noise(self) -> Laplace | Gaussian:
        """The noise that all that is left would buy. Looking spends nothing."""
        rho = self._left.rho
        return Gaussian(float_at_most(rho / self._steps**2)) if rho else Laplace(self.step_epsilon)

    def take(self, epsilon: Amount, delta: Amount = 0) -> "Allowance":
        """Moves exact amounts to a new allowance. A Gaussian one hands on delta and rho in proportion."""
        left, epsilon, delta, rho = self._left, Fraction(epsilon), Fraction(delta), Fraction(0)
        if left.rho:
            delta, rho = left.delta * epsilon / left.epsilon, left.rho * epsilon / left.epsilon
        if not (0 <= epsilon <= left.epsilon and 0 <= delta <= left.delta):
            raise Overspent("A draw asked for more than was left of its allowance.")
        kept = Spent("", left.epsilon - epsilon, left.delta - delta, left.rho - rho, drawn=True)
        return self._divided(Spent("", epsilon, delta, rho, drawn=True), kept)

    def _divided(self, moved: Spent, kept: Spent) -> "Allowance":
        taken = copy.copy(self)
        taken._left, taken._first_epsilon, self._left = moved, moved.epsilon, kept
        return taken

    def take_back(self, taken: "Allowance") -> None:
        """Undoes `take` for what that allowance has not spent."""
        left, back = self._left, taken.rest()._left
        self._left = replace(
            left, epsilon=left.epsilon + back.epsilon, delta=left.delta + back.delta, rho=left.rho + back.rho
        )

    def part(self, share: Amount) -> "Allowance":
        """Takes a share of the epsilon that this allowance began with."""
        return self.take(self._first_epsilon * Fraction(share))

    def rest(self) -> "Allowance":
        return self._divided(self._left, _NOTHING)

    def split(self, weights: Iterable[Amount]) -> list["Allowance"]:
        """Divides all that is left in proportion to the weights."""
        exact, epsilon, delta = [Fraction(weight) for weight in weights], self.epsilon, self.delta
        total = sum(exact) or 1
        return [self.take(epsilon * weight / total, delta * weight / total) for weight in exact]

    def in_steps(self, steps: int) -> "Allowance":
        """All that is left, for data where a neighbour is `steps` additions or removals away."""
        taken = self.rest()
        taken._steps *= steps
        return taken

    def as_gaussian(self, *, for_sums: bool = False) -> "Allowance":
        """All that is left, converted to the largest rho whose zCDP implies it.

        If it is `for_sums` alone, whose noise is as good as continuous, it converts to a larger one.
        """
        taken = self.rest()
        taken.only_for_sums |= for_sums
        convert = analytic_rho_for if for_sums else rho_for
        rho = convert(float_at_most(taken.epsilon), float_at_most(taken.delta))
        if not rho:
            raise Overspent("Gaussian noise needs an epsilon and a delta.")
        taken._left = replace(taken._left, rho=Fraction(rho))
        return taken

    def spend(self, what: str, *, is_selection: bool = False) -> "Allowance":
        """Records all that is left as one draw, and returns it for the draw to read its scale from."""
        if not (self.epsilon or self.delta):
            raise Overspent(f"Nothing was left to pay for {what}.")
        taken = self.rest()
        self.draws.append(replace(taken._left, what=what, is_selection=is_selection))
        taken.draws = []
        return taken

    def for_disjoint(self, shares: Iterable[Amount]) -> list["Allowance"]:
        """Spends all that is left, for sets of data of which no subject is in two. Each may have it whole."""
        paid = self.spend("noise on disjoint data")
        return [copy.copy(paid).take(paid.epsilon * Fraction(share)) for share in shares]

    def forfeit(self, why: str) -> None:
        """Gives up what is left. It was charged all the same."""
        if self.epsilon or self.delta:
            self.draws.append(replace(self.rest()._left, what=why, drawn=False))
