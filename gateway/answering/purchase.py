"""Buying a private answer: the one place that charges the ledger, and that makes a request's allowance.

Privacy: a quote is made from public facts alone. Only its `run` reads private data, and that needs the
allowance which the charge gives. Nothing after the charge earns a refund.
"""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Protocol

from chunks.querying.engine import Engine
from chunks.store.home import Home, Snapshot
from gateway.answering.preparation import Preparations
from gateway.answering.results.json_values import json_spend
from gateway.ledger import Ledger
from gateway.ledger.ledger import Receipt
from mechanisms.allowance import Allowance
from mechanisms.cost import NOTHING, Cost
from policy.errors import BudgetExhausted
from rewriter.patience import check_wanted

Json = dict[str, Any]
Shelf = Callable[[str], Json | None]
"""The caller's stored answers, by key."""


@dataclass(frozen=True)
class Account:
    ledger: Ledger
    caller: str | None
    """An analyst's name, or None for the owner."""
    max_cost: Decimal | None = None

    def charge(self, cost: Cost, line: str) -> tuple[Allowance, Receipt | None]:
        """What may now be drawn, and the ledger's receipt. On return the charge is on disk."""
        check_wanted()
        self._check_max_cost(cost)
        receipt = self.ledger.charge(self.caller, cost, sql=line) if cost else None
        return Allowance(cost.epsilon, cost.delta), receipt

    def shortfall(self, cost: Cost) -> str | None:
        """Why the caller can't afford this, if they can't."""
        try:
            self._check_max_cost(cost)
            self.ledger.check(self.caller, cost)
        except BudgetExhausted as error:
            return error.message
        return None

    def _check_max_cost(self, cost: Cost) -> None:
        if self.max_cost is not None and cost.epsilon > self.max_cost:
            lower = (
                "Lower the query's epsilon, or raise"
                if self.max_cost
                else "Nothing that is paid for can give it. Raise"
            )
            raise BudgetExhausted(
                f"This request costs epsilon {cost.epsilon:f}, and its max_cost is {self.max_cost:f}.",
                f"{lower} max_cost.",
            )

    def avoids(self, picked: Cost, other: Cost) -> bool:
        """Whether `auto` should take the other noise, although it is less accurate.

        Gaussian noise needs a delta and ends zCDP's plain sums, and after that Laplace noise costs far more.
        """
        if self.ledger.is_no_dearer(picked, other):
            return False
        try:
            self._check_max_cost(picked)
            far_less = self.ledger.leaves_far_less(self.caller, picked, other)
        except BudgetExhausted:
            return not self.shortfall(other) or picked.delta > other.delta
        return far_less and not self.shortfall(other)

    def bill(self, cost: Cost, receipt: Receipt | None = None) -> Json:
        remaining = (receipt and receipt.remaining) or self.ledger.budget(self.caller)["remaining"]
        return {
            "cost": json_spend(cost.epsilon, cost.delta),
            "remaining": json_spend(remaining["epsilon"], remaining["delta"]),
        }


@dataclass(frozen=True)
class Context:
    """One version of a dataset, as one caller's request sees it."""

    home: Home
    snapshot: Snapshot
    engine: Engine
    preparations: Preparations
    account: Account


class Quote(Protocol):
    @property
    def cost(self) -> Cost: ...

    @property
    def line(self) -> str:
        """What the ledger records of the request."""

    @property
    def key(self) -> str:
        """Under which its released values are stored."""

    @property
    def other_keys(self) -> list[str]:
        return []

    @property
    def options(self) -> Json:
        """Those with which the same request finds its answer again."""
        return {}

    @property
    def usual_epsilon(self) -> Decimal:
        """What it would cost if nothing were reused."""
        return self.cost.epsilon

    def stored(self, shelf: Shelf) -> Json | None:
        """Released values that the caller has paid for before."""
        return shelf(self.key)

    def explain(self, *, stored: bool, shortfall: str | None) -> Json:
        """The reply to a dry run."""

    def run(self, allowance: Allowance) -> Json:
        """Reads the private data, and returns released values alone."""

    def present(self, released: Json) -> Json:
        """The reply, but for its bill."""


def purchase(quote: Quote, account: Account, *, dry_run: bool, fresh: bool) -> Json:
    stored = None if fresh else quote.stored(lambda key: account.ledger.stored(account.caller, key))
    if dry_run:
        shortfall = account.shortfall(quote.cost) if stored is None and quote.cost else None
        reply = quote.explain(stored=stored is not None, shortfall=shortfall)
        return reply | {"cached": False} | account.bill(quote.cost)
    if stored is not None:
        account.ledger.note_saving(account.caller, quote.usual_epsilon)
        return quote.present(stored) | {"cached": True} | account.bill(NOTHING)
    allowance, receipt = account.charge(quote.cost, quote.line)
    with account.ledger.together():
        if receipt and (options := quote.options):
            account.ledger.note_options(account.caller, receipt.entry, options)
        released = quote.run(allowance)
        if receipt:
            for key in (quote.key, *quote.other_keys):
                account.ledger.record(account.caller, key, released)
            if quote.cost.epsilon < quote.usual_epsilon:
                account.ledger.note_saving(account.caller, quote.usual_epsilon - quote.cost.epsilon)
        reply = quote.present(released) | {"cached": False} | account.bill(quote.cost, receipt)
        if receipt:
            account.ledger.failures.answered(receipt.entry)
    return reply
