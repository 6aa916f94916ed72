"""A small cache for what is costly to work out and the same for every query."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """Keeps the values that were last used. Threads may share it, and none waits while another makes one."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._kept: dict[Hashable, tuple[T, int]] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], T], size: Callable[[T], int] = lambda _: 1) -> T:
        with self._lock:
            if key in self._kept:
                found = self._kept[key] = self._kept.pop(key)
                return found[0]
        value = make()
        if (taken := size(value)) <= self._room:
            with self._lock:
                self._kept[key] = value, taken
                while sum(each for _, each in self._kept.values()) > self._room:
                    del self._kept[next(iter(self._kept))]
        return value

    def newest_first(self) -> list[T]:
        with self._lock:
            return [value for value, _ in reversed(self._kept.values())]
