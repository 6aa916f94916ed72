"""`hushql budget` for the owner."""

from decimal import Decimal
from typing import Any

from chunks.store.home import Home
from chunks.store.lifetime import lifetime_of
from gateway.ledger import Ledger


def budget_of(home: Home, ledger: Ledger) -> dict[str, Any]:
    """Seals are paid for outside the budget, so the owner sees them and the total too."""
    budget, contents = ledger.budget(None), home.latest()
    seals = {
        "epsilon": sum((seal.epsilon for seal in contents.seals), Decimal(0)),
        "delta": sum((seal.delta for seal in contents.seals), Decimal(0)),
    }
    lifetime = lifetime_of(home.policy, contents)
    return {
        **budget,
        "seals": seals,
        "seals_capped": {"epsilon": lifetime.epsilon, "delta": lifetime.delta},
        "seals_cap": {"epsilon": lifetime.cap_epsilon, "delta": lifetime.cap_delta},
        "total": {name: budget["spent"][name] + spent for name, spent in seals.items()},
        "saved": ledger.savings(None),
    }
