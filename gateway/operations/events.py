"""What became of each request, for the log and the metrics.

Privacy: an event holds only what its caller was told. It has no SQL, which may name a person, no message,
and no duration, which depends on the rows; for that reason its time is when the request arrived.
"""

import logging
import threading
import time
from collections import Counter
from collections.abc import Mapping

request_log = logging.getLogger("hushql.requests")
request_log.setLevel(logging.WARNING)  # Silent until JSON logs are asked for.


class Events:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: Counter[tuple[str, str]] = Counter()

    def note(
        self,
        kind: str,
        outcome: str,
        analyst: str | None = None,
        cost: Mapping[str, float] | None = None,
        arrived: float | None = None,
    ) -> None:
        with self._lock:
            self._counts[kind, outcome] += 1
        fields = {"kind": kind, "outcome": outcome, "analyst": analyst, **(cost or {})}
        request_log.info("request", extra={"fields": fields, "arrived": arrived or time.time()})

    def counts(self) -> dict[tuple[str, str], int]:
        """By kind and outcome."""
        with self._lock:
            return dict(self._counts)
