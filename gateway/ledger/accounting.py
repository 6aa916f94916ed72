"""How costs add up, and when a budget is spent. No I/O.

Analysts choose each cost after seeing earlier answers, so a rule must be a valid privacy *filter*.
For a budget (E, D):

basic: admit while the epsilons sum to at most E and the deltas to at most D (Rogers et al., 2016).

zcdp: admit while the rho_deltas sum to at most D/2, and either
  (A) the rhos sum to a figure that converts to at most E at delta D/2 (Whitehouse et al., 2023), or
  (B) the epsilons sum to at most E, and every cost was pure apart from its rho_delta (no Gaussian noise).
Taking the better of two filters is not valid in general; here it is. Set aside the rho_delta events, which
A and B share. Both rules stay broken once broken, so a whole transcript satisfies A or B. Those that satisfy
A exceed the ratio exp(E) by a mass of at most D/2, and those that satisfy B never exceed it.

A period whose *first* charge fits only the basic rule is accounted by that rule to its end. That choice is
made before any answer of the period is seen, so it is not adaptive.
"""

from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import NamedTuple

from mechanisms.cost import Cost, epsilon_for

ZERO = Decimal(0)

# Exact for any figures that people use; absurdly fine ones are rounded against the spender.
_UP = Context(prec=120, rounding=ROUND_CEILING)
_DOWN = Context(prec=120, rounding=ROUND_FLOOR)
_SHORT_UP = Context(prec=12, rounding=ROUND_CEILING)
_SHORT_DOWN = Context(prec=12, rounding=ROUND_FLOOR)


class Amount(NamedTuple):
    epsilon: Decimal
    delta: Decimal

    def within(self, limit: "Amount") -> bool:
        return self.epsilon <= limit.epsilon and self.delta <= limit.delta

    def less(self, spent: "Amount") -> "Amount":
        return Amount(*(max(ZERO, _DOWN.subtract(a, b)) for a, b in zip(self, spent, strict=True)))

    def capped(self, cap: "Amount") -> "Amount":
        return Amount(min(self.epsilon, cap.epsilon), min(self.delta, cap.delta))

    def as_json(self) -> dict[str, float]:
        return {"epsilon": float(self.epsilon), "delta": float(self.delta)}

    def __str__(self) -> str:
        return f"epsilon {float(self.epsilon):.12g}, delta {float(self.delta):.12g}"


@dataclass(frozen=True)
class Totals:
    """The sums of one account's costs in one period."""

    epsilon: Decimal = ZERO
    delta: Decimal = ZERO
    rho: Decimal = ZERO
    rho_delta: Decimal = ZERO
    pure: bool = True
    """Whether rule B still applies."""
    zcdp: bool = False

    def spent(self, limit: Amount) -> Amount:
        summed = Amount(self.epsilon, self.delta)
        if not self.zcdp:
            return summed
        converted = _convert(self.rho, self.rho_delta, limit)
        if self.pure and summed.epsilon <= converted.epsilon:
            return summed
        return converted

    def fits(self, limit: Amount) -> bool:
        if self.zcdp and self.rho_delta > _DOWN.divide(limit.delta, 2):
            return False
        return self.spent(limit).within(limit)

    def plus(self, cost: Cost, limit: Amount, accounting: str) -> "Totals":
        rho, rho_delta = cost.rho, cost.rho_delta
        if not rho:  # any (epsilon, delta)-DP release is delta-approximate (epsilon^2 / 2)-zCDP
            rho, rho_delta = _UP.divide(_UP.multiply(cost.epsilon, cost.epsilon), 2), cost.delta
        after = Totals(
            _UP.add(self.epsilon, cost.epsilon),
            _UP.add(self.delta, cost.delta),
            _UP.add(self.rho, rho),
            _UP.add(self.rho_delta, rho_delta),
            pure=self.pure and cost.delta == rho_delta,
            zcdp=self.zcdp,
        )
        is_first = not (self.epsilon or self.delta)
        if is_first and accounting == "zcdp" and (concentrated := replace(after, zcdp=True)).fits(limit):
            return concentrated
        return after


def _convert(rho: Decimal, rho_delta: Decimal, limit: Amount) -> Amount:
    half = _SHORT_DOWN.divide(limit.delta, 2)
    if not float(half):
        return Amount(Decimal("Infinity"), rho_delta)
    epsilon = epsilon_for(float(rho) * (1 + 1e-15), float(half) * (1 - 1e-15))
    return Amount(_SHORT_UP.create_decimal_from_float(epsilon), _UP.add(half, rho_delta))


def delta_share(epsilon: Decimal, dataset: Amount) -> Decimal:
    """The same share of the dataset's delta as `epsilon` is of its epsilon."""
    if epsilon >= dataset.epsilon:
        return dataset.delta
    return _SHORT_DOWN.divide(_DOWN.multiply(dataset.delta, epsilon), dataset.epsilon)
