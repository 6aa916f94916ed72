"""The HTTP routes of models. Both answers are private: nothing here reaches an exact or per-chunk model."""

import json
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from anyio import to_thread
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel, Field

from gateway.answer import fit_model, vote
from gateway.answering.quotes.model_request import FitRequest, ModelRequest, VoteRequest
from gateway.dataset import Dataset
from gateway.doors.http.body import read_body
from gateway.doors.http.idempotency import reply_once
from gateway.doors.http.models import Amount
from gateway.doors.http.replies import Unavailable, json_reply
from policy.errors import Refused

Asked = TypeVar("Asked", bound=ModelRequest)


class _Paid(BaseModel):
    cost: Amount
    remaining: Amount
    mechanism: str
    cached: bool
    notes: list[str]
    explain: list[str] | None = Field(default=None, description="Dry runs only.")


class Fit(_Paid):
    model: dict[str, Any] | None = Field(description="The model file. Null for a dry run.")


class Vote(_Paid):
    predictions: list[str | int | float] = Field(description="A class for each row.")


def add_model_routes(
    app: FastAPI, dataset: Dataset, stopping: threading.Event | None, described: Callable[..., dict[str, Any]]
) -> None:
    async def serve(
        request: Request, kind: type[Asked], work: Callable[[Dataset, str, Asked], Any]
    ) -> Response:
        caller, key = request.scope["caller"], request.headers.get("idempotency-key")
        body = await read_body(request)

        def reply() -> Response:
            if stopping and stopping.is_set():
                raise Unavailable("The server is shutting down.", "Try again later.")
            asked = _parse(body, kind)
            run = partial(work, dataset, caller.name, asked)
            if key is None or asked.dry_run:
                return json_reply(run())
            return reply_once(dataset.ledger, caller.name, key, asked, run)

        return await to_thread.run_sync(reply, limiter=caller.workers)

    @app.post("/v1/models/fit", **described(Fit, 400, 403, 413, extra=_input(FitRequest)))
    async def fit(request: Request) -> Response:
        """Fit a private model, and charge its cost to your budget."""
        return await serve(request, FitRequest, fit_model)

    @app.post("/v1/models/vote", **described(Vote, 400, 403, 413, extra=_input(VoteRequest)))
    async def noisy_vote(request: Request) -> Response:
        """Predict a few rows by a noisy vote of the chunks' classifiers, and charge its cost."""
        return await serve(request, VoteRequest, vote)


def _input(kind: type[ModelRequest]) -> dict[str, Any]:
    return {
        "requestBody": {
            "required": True,
            "content": {"application/json": {"schema": kind.model_json_schema()}},
        }
    }


def _parse(body: bytes, kind: type[Asked]) -> Asked:
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise Refused(
            "The request must be a JSON object.", 'One starts like {"model": "churn", "epsilon": 1}.'
        )
    return kind.model_validate(fields)
