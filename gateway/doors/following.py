"""Prepares the latest queries again after each change of HOME, so that no analyst has to wait for that.

Privacy: a rehearsal is the work of a dry run, which follows from public facts, and nobody sees its result.
It also loads the tables that the query names, whole.
"""

import gc
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from chunks.store.locks import FOLLOWING_SECONDS
from gateway.answer import rehearse
from gateway.answering.quotes.request import QueryRequest
from gateway.dataset import Dataset
from gateway.doors.background import repeating
from gateway.doors.http.replies import log_unexpected
from policy.errors import HushqlError
from rewriter.facts import Facts
from rewriter.patience import wanted_until

_EVERY_SECONDS, _AFTER_A_FAULT_SECONDS = 0.1, 2.0
_CHARGES_AT_START = 16


@contextmanager
def following(dataset: Dataset, stopping: threading.Event) -> Iterator[None]:
    """A command that changes HOME returns once this is ready for the change, or has run out of time."""
    followed: Facts | None = None

    def follow() -> float:
        nonlocal followed
        try:
            with dataset.home.reading() as snapshot:
                facts = snapshot.facts
            if facts is not followed:
                with held.pop_all():  # The command waits for the earlier version's lock.
                    held.enter_context(dataset.home.following(facts.version))
                    dataset.follow(snapshot)
                    asked = dataset.asked.newest_first() if followed else _last_charged(dataset)
                    followed = facts
                    _rehearse_all(dataset, asked, stopping)
                    gc.collect()  # The earlier version's cells lie in cycles.
            return _EVERY_SECONDS
        except (HushqlError, OSError):
            pass  # HOME can't be read, which the scheduled seal logs.
        except Exception as error:
            log_unexpected("Preparing queries failed", error)
        held.close()
        return _AFTER_A_FAULT_SECONDS

    with ExitStack() as held, repeating(follow, "follower"):
        yield


def _last_charged(dataset: Dataset) -> list[tuple[str | None, QueryRequest]]:
    found: list[tuple[str | None, QueryRequest]] = []
    for sql in dict.fromkeys(dataset.ledger.latest_sql(_CHARGES_AT_START)):
        with suppress(HushqlError):
            found.append((None, QueryRequest(sql=sql)))
    return found


def _rehearse_all(
    dataset: Dataset, asked: list[tuple[str | None, QueryRequest]], stopping: threading.Event
) -> None:
    late = threading.Event()
    timer = threading.Timer(FOLLOWING_SECONDS, late.set)
    timer.start()
    try:
        for caller, request in asked:
            with suppress(HushqlError), wanted_until(late, stopping=stopping):
                rehearse(dataset, caller, request)
    finally:
        timer.cancel()
