"""Rounds on a ledger. Each aggregator has its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context, Decimal

from gateway.ledger import Ledger
from mechanisms.cost import Cost
from policy.errors import BudgetExhausted


@dataclass(frozen=True)
class RoundAccount:
    ledger: Ledger
    whose: str

    def check(self, epsilon: Decimal) -> None:
        with self._as_round(epsilon):
            self.ledger.check(None, _cost(epsilon))

    def charge(self, epsilon: Decimal, purpose: str) -> None:
        with self._as_round(epsilon):
            self.ledger.charge(None, _cost(epsilon), sql=purpose)

    @contextmanager
    def _as_round(self, epsilon: Decimal) -> Iterator[None]:
        try:
            yield
        except BudgetExhausted:
            left = self.ledger.budget(None)["remaining"]["epsilon"]
            raise BudgetExhausted(
                f"The round costs epsilon {epsilon}, and {self.whose} budget has {left.normalize():f} left.",
                "Lower --epsilon.",
            ) from None


def _cost(epsilon: Decimal) -> Cost:
    """Pure epsilon-DP is (epsilon ** 2 / 2)-zCDP."""
    up = Context(prec=28, rounding=ROUND_CEILING)
    return Cost(epsilon, Decimal(0), up.divide(up.multiply(epsilon, epsilon), 2))
