"""What a reply says about its cost, and whether a caller can afford one."""

from typing import Any

from gateway.answering.results.json_values import json_spend
from gateway.ledger import Ledger
from mechanisms.cost import Cost
from policy.errors import BudgetExhausted


def bill(ledger: Ledger, caller: str | None, cost: Cost) -> dict[str, Any]:
    remaining = ledger.budget(caller)["remaining"]
    return {
        "cost": json_spend(cost.epsilon, cost.delta),
        "remaining": json_spend(remaining["epsilon"], remaining["delta"]),
    }


def shortfall(ledger: Ledger, caller: str | None, cost: Cost) -> str | None:
    """Why the caller can't afford this, if they can't."""
    try:
        ledger.check(caller, cost)
    except BudgetExhausted as error:
        return error.message
    return None
