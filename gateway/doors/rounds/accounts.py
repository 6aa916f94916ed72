"""Charges a round's epsilon to a ledger. Each aggregator has its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal

from gateway.answering.purchase import Account
from gateway.ledger import Ledger
from mechanisms.cost import pure_cost
from policy.errors import BudgetExhausted


@dataclass(frozen=True)
class RoundAccount:
    ledger: Ledger
    whose: str

    def check(self, epsilon: Decimal) -> None:
        with self._as_round(epsilon):
            self.ledger.check(None, pure_cost(epsilon))

    def charge(self, epsilon: Decimal, purpose: str) -> None:
        with self._as_round(epsilon):
            Account(self.ledger, None).charge(pure_cost(epsilon), purpose)

    @contextmanager
    def _as_round(self, epsilon: Decimal) -> Iterator[None]:
        try:
            yield
        except BudgetExhausted:
            left = self.ledger.budget(None)["remaining"]["epsilon"]
            raise BudgetExhausted(
                f"The round costs epsilon {epsilon}, and {self.whose} budget has {left.normalize():f} left.",
                "Lower its epsilon, or wait until the budget renews, if its holder lets it.",
            ) from None
