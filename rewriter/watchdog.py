"""One thread that checks on all running queries, which is cheaper than a timer for each."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_TICK_SECONDS = 0.05
_IDLE_TICKS = 200
"""It stays for so long, or each of a few queries a second would start it again."""


class Watchdog:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._checks: list[Callable[[], None]] = []
        self._running, self._idle = False, 0

    @contextmanager
    def watching(self, check: Callable[[], None]) -> Iterator[None]:
        """Calls `check` again and again until the block ends, and never after."""
        with self._lock:
            if not self._running:
                threading.Thread(target=self._watch, name="hushql-watchdog", daemon=True).start()
                self._running = True
            self._checks.append(check)
            self._idle = 0
        try:
            yield
        finally:
            with self._lock:
                self._checks.remove(check)

    def _watch(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            with self._lock:
                self._idle = 0 if self._checks else self._idle + 1
                self._running = self._idle < _IDLE_TICKS
                if not self._running:
                    return
                self._check_all()

    def _check_all(self) -> None:
        """Apart from `_watch`, whose variables would keep the last query and its data alive."""
        for check in self._checks:
            with suppress(Exception):  # Or the thread would end, and with it every later time-out.
                check()
