"""Wraps each function that can spend budget, so that all doors share its limits, its defaults and one log."""

import time
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from gateway.answering.purchase import Json
from gateway.answering.quotes.request import Request
from gateway.dataset import Dataset
from gateway.ledger.failures import one_request
from policy.errors import BudgetExhausted, outcome_of

Asked = TypeVar("Asked", bound=Request)
Work = Callable[[Dataset, str | None, Asked], Json]


def overseen(kind: str) -> Callable[[Work[Asked]], Work[Asked]]:
    def wrap(work: Work[Asked]) -> Work[Asked]:
        @wraps(work)
        def run(dataset: Dataset, caller: str | None, request: Asked) -> Json:
            arrived, own_max_cost = time.time(), request.max_cost
            try:
                policy = dataset.home.policy
                dataset.home.time.record()
                if caller is not None:
                    dataset.rates.admit(caller, policy.limits.queries_per_minute)
                    request = _with_defaults(request, dataset.ledger_under(policy.budget).defaults(caller))
                with one_request(policy.limits.failures_per_day):
                    reply = work(dataset, caller, request)
                if caller is not None and "explain" in reply and any(reply["cost"].values()):
                    failures = dataset.ledger_under(policy.budget).failures
                    if wait := failures.refusal(caller, policy.limits.failures_per_day):
                        reply["notes"].append(f"{wait.message} {wait.hint}")
            except Exception as error:
                if (
                    isinstance(error, BudgetExhausted)
                    and own_max_cost is None
                    and "max_cost" in error.message
                ):
                    error.hint += " This one is your token's default, which the dataset's owner sets."
                dataset.events.note(kind, outcome_of(error), caller, arrived=arrived)
                raise
            outcome = _outcome(reply)
            dataset.events.note(
                kind, outcome, caller, reply["cost"] if outcome == "charged" else None, arrived
            )
            return reply

        return run

    return wrap


def _with_defaults(request: Asked, defaults: dict[str, Any]) -> Asked:
    """Fills the fields that the request has and leaves open. A fit or a vote has no `error`."""
    filled = {
        name: value
        for name, value in defaults.items()
        if value is not None and getattr(request, name, 0) is None
    }
    return request.model_copy(update=filled) if filled else request


def _outcome(reply: Json) -> str:
    if "explain" in reply:
        return "dry_run"
    return "stored" if reply["cached"] else "charged" if any(reply["cost"].values()) else "free"
