"""What an analyst may ask of a model. No field leads to an exact or a per-chunk model."""

import math
from datetime import date
from decimal import Decimal
from typing import Any, Self

from pydantic import Field, model_validator

from gateway.answering.quotes.request import Mechanism, Request
from policy.errors import Refused, TooLarge

MAX_VOTE_ROWS = 10_000


class ModelRequest(Request):
    model: str = Field(max_length=100, description="Its name in the policy.", examples=["churn"])
    first: date | None = Field(default=None, alias="from", description="The first day of the first chunk.")
    last: date | None = Field(default=None, alias="to", description="The last day of the last chunk.")

    def described(self, verb: str, name: str) -> str:
        """Its line in the ledger."""
        ends = [f" {word} {day}" for word, day in (("FROM", self.first), ("TO", self.last)) if day]
        return f"{verb} MODEL {name}{''.join(ends)}"


class FitRequest(ModelRequest):
    """A private model. Only `model` is required."""

    features: list[str] | None = Field(default=None, max_length=200, description="Default: all of them.")
    delta: Decimal | None = Field(default=None, description="Charged only when used. Default: the policy's.")
    mechanism: Mechanism = Field(default="auto", description="auto picks the smaller noise.")


class VoteRequest(ModelRequest):
    """Predictions by noisy vote. The rows share `epsilon` equally."""

    rows: list[dict[str, Any]] = Field(min_length=1, description="Each has the columns that features read.")

    @model_validator(mode="after")
    def _check_rows(self) -> Self:
        if len(self.rows) > MAX_VOTE_ROWS:
            hint = "Each row costs epsilon. To predict many, fit a private model and use its file."
            raise TooLarge(f"A vote takes at most {MAX_VOTE_ROWS:,} rows.", hint)
        for number, row in enumerate(self.rows, 1):
            for value in row.values():
                if isinstance(value, list | dict) or (isinstance(value, float) and not math.isfinite(value)):
                    hint = "Pass text, finite numbers, booleans or null."
                    raise Refused(f"Row {number} holds something that is not a plain value.", hint)
        return self
