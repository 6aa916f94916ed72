"""Wraps each function that can spend budget, so that all doors share one rate limit and one log."""

import time
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from gateway.dataset import Dataset
from gateway.operations.events import outcome_of

Json = dict[str, Any]
Request = TypeVar("Request")
Work = Callable[[Dataset, str | None, Request], Json]


def overseen(kind: str) -> Callable[[Work[Request]], Work[Request]]:
    def wrap(work: Work[Request]) -> Work[Request]:
        @wraps(work)
        def run(dataset: Dataset, caller: str | None, request: Request) -> Json:
            arrived = time.time()
            try:
                if caller is not None:
                    dataset.rates.admit(caller, dataset.home.policy.limits.queries_per_minute)
                reply = work(dataset, caller, request)
            except Exception as error:
                dataset.events.note(kind, outcome_of(error), caller, arrived=arrived)
                raise
            outcome = _outcome(reply)
            dataset.events.note(
                kind, outcome, caller, reply["cost"] if outcome == "charged" else None, arrived
            )
            return reply

        return run

    return wrap


def _outcome(reply: Json) -> str:
    if "explain" in reply:
        return "dry_run"
    return "stored" if reply["cached"] else "charged" if any(reply["cost"].values()) else "free"
