"""What the gateway gives back for a model, with what it cost."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from hushql.answer import Paid
from hushql.errors import InterfaceError
from hushql.extras import optional_imports

if TYPE_CHECKING:
    from hushql.models.model import Model


class Fit(Paid):
    @cached_property
    def model(self) -> "Model":
        if self.explain is not None:
            raise InterfaceError("A dry run has no model.", "Ask again without dry_run.")
        with optional_imports("A fitted model", "models"):
            from hushql.models.model import Model
        return Model.from_json(self._served.get("model"))


class Vote(Paid):
    @property
    def predictions(self) -> list[Any]:
        return list(self._served.get("predictions", ()))
