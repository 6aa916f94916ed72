"""How often each analyst may ask, through all the doors of one process together."""

import math
import threading
import time
from collections.abc import Callable

from policy.errors import RateLimited


class MustWait(RateLimited):
    """A refusal that knows how many seconds it will last."""

    def __init__(self, message: str, hint: str, seconds: int) -> None:
        super().__init__(message, hint)
        self.seconds = seconds


class Rates:
    """A token bucket for each analyst, which holds a minute's worth. A refusal takes nothing from it."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._buckets: dict[str, tuple[float, float]] = {}

    def admit(self, analyst: str, per_minute: int) -> None:
        with self._lock:
            now = self._clock()
            tokens, then = self._buckets.get(analyst, (per_minute, now))
            tokens = min(per_minute, tokens + (now - then) * per_minute / 60)
            if tokens < 1:
                wait = math.ceil((1 - tokens) * 60 / per_minute)
                raise MustWait(
                    f"You may send {per_minute:,} queries a minute.",
                    f"Try again in {wait} s. The owner can raise `limits.queries_per_minute`.",
                    wait,
                )
            self._buckets[analyst] = tokens - 1, now
