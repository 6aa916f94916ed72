"""What the gateway gives back for a model, with what it cost."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from hushql.errors import InterfaceError, OperationalError
from hushql.extras import optional_imports

if TYPE_CHECKING:
    from hushql.models.model import Model


class _Paid:
    def __init__(self, served: dict[str, Any]) -> None:
        if not served.keys() >= {"cost", "remaining", "mechanism", "cached", "notes"}:
            raise OperationalError("The reply is not a hushql answer.", "Check the URL.")
        self._served = served
        self.cost: dict[str, float] = served["cost"]
        self.remaining: dict[str, float] = served["remaining"]
        self.mechanism: str = served["mechanism"]
        self.cached: bool = served["cached"]
        self.notes: list[str] = served["notes"]
        self.explain: list[str] | None = served.get("explain")

    def to_json(self) -> dict[str, Any]:
        return self._served


class Fit(_Paid):
    @cached_property
    def model(self) -> "Model":
        if self.explain is not None:
            raise InterfaceError("A dry run has no model.", "Ask again without dry_run.")
        with optional_imports("A fitted model", "models"):
            from hushql.models.model import Model
        return Model.from_json(self._served.get("model"))


class Vote(_Paid):
    @property
    def predictions(self) -> list[Any]:
        return list(self._served.get("predictions", ()))
