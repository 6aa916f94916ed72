"""One writer and many readers, across processes and threads.

Every acquisition opens its own descriptor, so `flock` separates threads as it does processes, and the kernel
frees the locks of a process that dies.
"""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

_reading: set[tuple[int, Path]] = set()
"""(thread, lock folder) for each thread of this process that holds a shared lock."""


@contextmanager
def flock(path: Path, mode: int) -> Iterator[bool]:
    """Lock a file or folder. Yields False if `mode` has LOCK_NB and someone else holds it."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, mode)
            held = True
        except BlockingIOError:
            held = False
        yield held
    finally:
        os.close(descriptor)


class Locks:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def create(self) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        for name in ("writer", "turnstile", "files"):
            (self._folder / name).touch(mode=0o600)

    @contextmanager
    def writer(self, *, wait: bool = True) -> Iterator[bool]:
        """Held for a whole command. Readers carry on meanwhile."""
        with flock(self._folder / "writer", fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB)) as held:
            yield held

    @contextmanager
    def shared(self) -> Iterator[None]:
        """While it is held, nothing is committed and no referenced file vanishes."""
        reader = (threading.get_ident(), self._folder)
        if reader in _reading:  # Queueing again behind a writer that waits for us would never end.
            yield
            return
        with self._through_turnstile(fcntl.LOCK_SH):
            _reading.add(reader)
            try:
                yield
            finally:
                _reading.discard(reader)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Held only to commit and delete."""
        if (threading.get_ident(), self._folder) in _reading:
            raise RuntimeError("A thread cannot change a dataset while it holds a snapshot of it.")
        with self._through_turnstile(fcntl.LOCK_EX):
            yield

    @contextmanager
    def _through_turnstile(self, mode: int) -> Iterator[None]:
        # A waiting writer stands in the turnstile, so overlapping readers cannot starve it.
        with ExitStack() as held:
            with flock(self._folder / "turnstile", fcntl.LOCK_EX):
                held.enter_context(flock(self._folder / "files", mode))
            yield
