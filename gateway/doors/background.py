"""Threads that run for as long as a `with` block lasts."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager


@contextmanager
def in_thread(name: str, run: Callable[[], object], stop: Callable[[], object]) -> Iterator[None]:
    """Leaving the block calls `stop`, and waits for `run` to return."""
    thread = threading.Thread(target=run, name=name)
    thread.start()
    try:
        yield
    finally:
        stop()
        thread.join()


def repeating(chore: Callable[[], float], name: str) -> AbstractContextManager[None]:
    """Runs `chore` in a thread, again and again. It returns the seconds to wait, and must not raise."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(chore()):
            pass

    return in_thread(name, repeat, done.set)
