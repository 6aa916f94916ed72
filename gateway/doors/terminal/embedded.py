"""A HOME as a target: the same `answer` function as the server's, called as the owner."""

from dataclasses import dataclass
from typing import Any

from gateway.answer import answer, fit_model, vote
from gateway.answering.quotes.model_request import FitRequest, VoteRequest
from gateway.answering.quotes.request import QueryRequest
from gateway.dataset import Dataset
from gateway.doors.terminal.answers import Json
from gateway.owner.budget import budget_of


@dataclass(frozen=True)
class Embedded:
    dataset: Dataset

    def query(self, sql: str, **options: Any) -> Json:
        return answer(self.dataset, None, QueryRequest(sql=sql, **options))

    def fit_model(self, name: str, **options: Any) -> Json:
        return fit_model(self.dataset, None, FitRequest.model_validate(_model_fields(name, **options)))

    def vote(self, name: str, rows: list[dict[str, Any]], **options: Any) -> Json:
        return vote(self.dataset, None, VoteRequest.model_validate(_model_fields(name, rows=rows, **options)))

    def budget(self) -> Json:
        return budget_of(self.dataset.home, self.dataset.ledger)

    def schema(self) -> Json:
        return self.dataset.schema()


def _model_fields(name: str, first: object = None, last: object = None, **options: Any) -> dict[str, Any]:
    return {"model": name, "from": first, "to": last, **options}
