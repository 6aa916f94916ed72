"""Values that are worked out once, and kept with the object that they follow from."""

import weakref
from collections.abc import Callable
from functools import wraps
from typing import Any, Generic, TypeVar

A = TypeVar("A")
T = TypeVar("T")


class lazy(Generic[T]):
    """In Python 3.11, `cached_property` has one lock for all instances, so one query holds up others."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value


def once_for_each(compute: Callable[[A], T]) -> Callable[[A], T]:
    """Keeps what follows from an unchanging object for as long as that lives. It must not refer to it."""
    kept: dict[int, T] = {}

    @wraps(compute)
    def find(source: A) -> T:
        if (key := id(source)) not in kept:
            weakref.finalize(source, kept.pop, key, None)
            kept[key] = compute(source)
        return kept[key]

    return find
