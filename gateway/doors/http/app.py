"""The HTTP door: its routes and their OpenAPI description."""

import asyncio
import threading
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, TypeVar

from anyio import to_thread
from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from gateway.answer import answer, fit_model, vote
from gateway.answering.quotes.model_request import FitRequest, VoteRequest
from gateway.answering.quotes.request import QueryRequest
from gateway.dataset import Dataset
from gateway.doors.console.routes import add_console
from gateway.doors.http import models
from gateway.doors.http.body import parse_model_request, parse_query, read_body
from gateway.doors.http.guard import Caller, Guard
from gateway.doors.http.idempotency import MAX_KEY_LENGTH, reply_once
from gateway.doors.http.replies import error_body, json_reply
from hushql import __version__
from rewriter.patience import wanted_until

MAX_HISTORY = 1000

Asked = TypeVar("Asked", QueryRequest, FitRequest, VoteRequest)

# The guard checks the token and the route reads the body, so FastAPI can't infer these.
_NEEDS_TOKEN: dict[str, Any] = {"security": [{"token": []}]}
_EXAMPLE = {"sql": "SELECT 1 AS one", "epsilon": 0.5}
_KEY_HEADER = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A retry with the same key gets the first reply again, and pays nothing.",
    "schema": {"type": "string", "maxLength": MAX_KEY_LENGTH},
}
_ERRORS = {
    400: "refused",
    401: "unauthorized",
    403: "budget_exhausted",
    413: "too_large",
    429: "rate_limited",
    "default": "Any other error",
}


def create_app(dataset: Dataset, stopping: threading.Event | None = None) -> FastAPI:
    """The HTTP app. Once `stopping` is set, queries that have not started are turned away."""
    app = FastAPI(
        title="hushql",
        summary="Differentially private answers to SQL.",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={HTTPException: _no_such_route, RequestValidationError: _bad_argument},
    )
    ending = stopping or threading.Event()
    ledger = dataset.ledger  # for what does not depend on the policy's budget, which may change
    app.add_middleware(
        Guard, authenticate=ledger.authenticate, limits=dataset.home.policy.limits, events=dataset.events
    )

    async def charged(
        request: Request, parse: Callable[[bytes], Asked], work: Callable[[Dataset, str, Asked], Any]
    ) -> Response:
        """Serves a request that can spend budget: on the caller's own threads, and once for each key."""
        caller: Caller = request.scope["caller"]
        key, body = request.headers.get("idempotency-key"), await read_body(request)
        gone = threading.Event()

        async def watch() -> None:
            while (await request.receive())["type"] != "http.disconnect":
                pass
            gone.set()

        def reply() -> Response:
            with wanted_until(gone, stopping=ending):
                asked = parse(body)
                run = partial(work, dataset, caller.name, asked)
                if key is None or asked.dry_run:
                    return json_reply(run())
                return reply_once(ledger, caller.name, key, asked, run)

        watching = asyncio.create_task(watch())
        try:
            return await to_thread.run_sync(reply, limiter=caller.workers)
        finally:
            watching.cancel()

    query_input = _body(QueryRequest, example=_EXAMPLE) | {"parameters": [_KEY_HEADER]}

    @app.post("/v1/query", **_described(models.Answer, 400, 403, 413, extra=query_input))
    async def query(request: Request) -> Response:
        """Answer one SELECT statement, and charge its cost to your budget."""
        return await charged(request, parse_query, answer)

    @app.post("/v1/requests", **_described(models.Health, 400, 413, extra=_body(QueryRequest)))
    async def leave_request(request: Request) -> Response:
        """Ask the owner to keep a query answerable. It is free, and `hushql advise` shows it first."""
        caller, asked = request.scope["caller"], parse_query(await read_body(request))
        dataset.rates.admit(caller.name, dataset.home.policy.limits.queries_per_minute)
        await to_thread.run_sync(ledger.leave_request, caller.name, asked.wording, limiter=caller.workers)
        return json_reply({"status": "ok"})

    @app.get("/v1/budget", **_described(models.Budget))
    def budget(request: Request) -> Response:
        """What you have spent and have left, what reuse has saved you, and your defaults."""
        name, books = request.scope["caller"].name, dataset.ledger
        parts = books.budget(name) | {"defaults": books.defaults(name)}
        numbers = {
            part: {key: None if value is None else float(value) for key, value in values.items()}
            for part, values in parts.items()
        }
        return json_reply(numbers | {"saved": books.savings(name)})

    @app.get("/v1/schema", **_described(models.Schema))
    def schema() -> Response:
        """The tables, their columns and the rollups. All of it is public."""
        return json_reply(dataset.schema())

    @app.get("/v1/history", **_described(models.History, 400))
    def history(request: Request, limit: Annotated[int, Query(ge=1, le=MAX_HISTORY)] = 100) -> Response:
        """The queries that you were charged for, and what each cost."""
        return json_reply({"history": ledger.history(request.scope["caller"].name, limit)})

    @app.get("/health", response_model=models.Health)
    async def health() -> Response:
        """Whether the server is up. Needs no token."""
        return json_reply({"status": "ok"})

    # Both answers are private: no route reaches an exact or per-chunk model.
    @app.post("/v1/models/fit", **_described(models.Fit, 400, 403, 413, extra=_body(FitRequest)))
    async def fit(request: Request) -> Response:
        """Fit a private model, and charge its cost to your budget."""
        return await charged(request, partial(parse_model_request, FitRequest), fit_model)

    @app.post("/v1/models/vote", **_described(models.Vote, 400, 403, 413, extra=_body(VoteRequest)))
    async def noisy_vote(request: Request) -> Response:
        """Predict a few rows by a noisy vote of the chunks' classifiers, and charge its cost."""
        return await charged(request, partial(parse_model_request, VoteRequest), vote)

    add_console(app)
    _declare_token(app)
    return app


def _body(kind: type[BaseModel], **more: object) -> dict[str, Any]:
    content = {"application/json": {"schema": kind.model_json_schema(), **more}}
    return {"requestBody": {"required": True, "content": content}}


def _described(model: type, *statuses: int, extra: dict[str, Any] | None = None) -> dict[str, Any]:
    errors = {
        status: {"model": models.Error, "description": description}
        for status, description in _ERRORS.items()
        if status in (*statuses, 401, 429, "default")
    }
    return {"response_model": model, "responses": errors, "openapi_extra": _NEEDS_TOKEN | (extra or {})}


def _declare_token(app: FastAPI) -> None:
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        described = generate()
        described["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return described

    app.openapi = openapi  # type: ignore[method-assign]


async def _no_such_route(_: Request, error: HTTPException) -> Response:
    code = {404: "not_found", 405: "method_not_allowed"}.get(error.status_code, "refused")
    hint = "The routes are POST /v1/query and GET /v1/budget, /v1/schema, /v1/history, /health and /docs."
    return json_reply(error_body(code, f"{error.detail}.", hint), error.status_code, error.headers)


async def _bad_argument(_: Request, error: RequestValidationError) -> Response:
    problem = error.errors()[0]
    message = f"Bad value for {problem['loc'][-1]}: {problem['msg']}."
    return json_reply(error_body("refused", message, "/docs describes each route's arguments."), 400)
