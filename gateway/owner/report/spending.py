"""Who spent what and when, over the dataset's whole life, and the guarantee that this leaves."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from chunks.store.catalog import Contents
from chunks.store.lifetime import Lifetime, lifetime_of
from gateway.ledger import Ledger
from gateway.ledger.accounting import ZERO, Amount, Totals
from gateway.owner.repair import ACCEPTED_LOSS
from mechanisms.cost import Cost
from policy.calendar import chunk_of
from policy.model import Policy

# No analyst can have a name in brackets.
OWNER, SEALS, ROUNDS, LOST = "(owner)", "(seals)", "(device rounds)", "(lost ledger)"
PUBLISHING = "(publishing)"
_PUBLISHED = re.compile(r"-- publish \w+ at epsilon \S+")
_ROUND = re.compile(r"-- round \S+ of .*")


@dataclass
class Charges:
    count: int = 0
    epsilon: Decimal = ZERO
    delta: Decimal = ZERO

    def add(self, epsilon: Decimal, delta: Decimal, count: int = 1) -> None:
        self.count, self.epsilon, self.delta = self.count + count, self.epsilon + epsilon, self.delta + delta


@dataclass(frozen=True)
class Spending:
    by_day: dict[tuple[date, str], Charges]
    """By day and spender, as plain sums."""
    periods: int
    """The budget's periods that have a charge."""
    queries: Amount
    """All periods together, each by the budget's accounting."""
    seals: Amount
    so_far: Amount
    """The guarantee for all that has been released."""
    at_most: Decimal | None
    """The epsilon if all is spent that the policy allows, or None if it sets no limit."""
    lifetime: Lifetime

    @property
    def total(self) -> Amount:
        return added([self.queries, self.seals])


def added(amounts: Iterable[Amount]) -> Amount:
    each = list(amounts)
    return Amount(sum((a.epsilon for a in each), ZERO), sum((a.delta for a in each), ZERO))


def spending_of(policy: Policy, ledger: Ledger, contents: Contents) -> Spending:
    """The ledger keeps totals for the current period only, so those of a renewing budget are added anew."""
    budget, seals, lifetime = policy.budget, contents.seals, lifetime_of(policy, contents)
    limit, by_day = Amount(budget.epsilon, budget.delta), defaultdict[tuple[date, str], Charges](Charges)
    periods: dict[date, Totals] = defaultdict(Totals)
    for entry in ledger.export():
        cost = Cost(*(Decimal(entry[part]) for part in ("epsilon", "delta", "rho", "rho_delta")))
        if cost:
            day = date.fromisoformat(entry["time"][:10])
            by_day[day, entry["analyst"] or _owners_purpose(entry["sql"])].add(cost.epsilon, cost.delta)
            period = chunk_of(day, budget.renew) if budget.renew else date.min
            periods[period] = periods[period].plus(cost, limit, budget.accounting)
    for seal in seals:
        by_day[seal.when.date(), SEALS].add(seal.epsilon, seal.delta)

    spent = [each.spent(limit) for each in periods.values()]
    if periods and not budget.renew:
        spent = [Amount(**ledger.budget(None)["spent"])]
    # The budget may have been lowered since. Under zCDP only a whole budget is a guarantee.
    whole = [Amount(*map(max, each, limit)) for each in spent]
    sealing = added(Amount(seal.epsilon, seal.delta) for seal in seals)
    to_come = max(lifetime.cap_epsilon - lifetime.epsilon, lifetime.first_lists, ZERO)
    at_most = added(whole or [limit]).epsilon + sealing.epsilon + to_come
    return Spending(
        dict(sorted(by_day.items())),
        len(periods),
        added(spent),
        sealing,
        added([*(whole if budget.accounting == "zcdp" else spent), sealing]),
        None if budget.renew or noised_at_seals(policy) else at_most,
        lifetime,
    )


def noised_at_seals(policy: Policy) -> list[str]:
    """The rollups, sketches and models on which every seal spends, outside any cap."""
    names = [name for name, rollup in policy.rollups.items() if rollup.noise == "seal"]
    names += policy.sketches
    return names + [name for name, model in policy.models.items() if model.noise == "seal"]


def _owners_purpose(line: str) -> str:
    if _PUBLISHED.fullmatch(line):
        return PUBLISHING
    return LOST if line == ACCEPTED_LOSS else ROUNDS if _ROUND.fullmatch(line) else OWNER
