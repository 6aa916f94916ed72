"""A HOME as a target: the same `answer` function as the server's, called as the owner."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from gateway.answer import answer
from gateway.dataset import Dataset
from gateway.request import QueryRequest
from gateway.terminal.answers import Json


@dataclass(frozen=True)
class Embedded:
    dataset: Dataset

    def query(self, sql: str, **options: Any) -> Json:
        return answer(self.dataset, None, QueryRequest(sql=sql, **options))

    def budget(self) -> Json:
        """Seals are paid for outside the budget, so the owner sees them and the total too."""
        budget = self.dataset.ledger.budget(None)
        costs = self.dataset.home.seal_costs()
        seals = {
            "epsilon": sum((epsilon for _, epsilon, _ in costs), Decimal(0)),
            "delta": sum((delta for _, _, delta in costs), Decimal(0)),
        }
        total = {name: budget["spent"][name] + spent for name, spent in seals.items()}
        return {**budget, "seals": seals, "total": total}

    def schema(self) -> Json:
        return self.dataset.schema()
