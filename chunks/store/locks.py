"""One writer and many readers, across processes and threads. A reader never waits for the writer.

Every acquisition opens its own descriptor, so `flock` separates threads as it does processes, and the kernel
frees the locks of a process that dies.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

FOLLOWING_SECONDS = 5.0


@contextmanager
def flock(path: Path | str, mode: int, *, create: bool = False) -> Iterator[bool]:
    """Lock a file or folder. Yields False if `mode` has LOCK_NB and someone else holds it."""
    descriptor = os.open(path, os.O_RDONLY | (os.O_CREAT if create else 0), 0o600)
    try:
        try:
            fcntl.flock(descriptor, mode)
            held = True
        except BlockingIOError:
            held = False
        yield held
    finally:
        os.close(descriptor)


def is_free(path: Path, mode: int) -> bool:
    try:
        with flock(path, mode | fcntl.LOCK_NB) as taken:
            return taken
    except FileNotFoundError:
        return True


def read_whole(path: str, most: int) -> bytes:
    """A small file that others overwrite in place, under an exclusive lock."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        return os.read(descriptor, most)
    finally:
        os.close(descriptor)


class Locks:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def create(self, version: int) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        for name in ("writer", f"readers-{version}"):
            (self._folder / name).touch(mode=0o600)

    def writer(self, *, wait: bool = True) -> AbstractContextManager[bool]:
        """Held for a whole command. Readers carry on meanwhile."""
        return flock(self._folder / "writer", fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))

    def reader(self, version: int) -> AbstractContextManager[bool]:
        """Keeps the files of `version`, provided that it is still the current one once the lock is held."""
        return flock(f"{self._folder}/readers-{version}", fcntl.LOCK_SH, create=True)

    def follower(self, version: int) -> AbstractContextManager[bool]:
        """A server holds it until it is ready for the version after."""
        return flock(f"{self._folder}/followers-{version}", fcntl.LOCK_SH, create=True)

    def wait_for_readers(self, before: int) -> None:
        """Call once `before` is committed. No reader joins an older version then, so none can starve this."""
        for path in self._older("readers", before):
            with flock(path, fcntl.LOCK_EX):
                path.unlink()

    def wait_for_followers(self, before: int) -> None:
        """Only speed depends on them, so one that hangs is left behind."""
        give_up = time.monotonic() + FOLLOWING_SECONDS
        for path in self._older("followers", before):
            while not is_free(path, fcntl.LOCK_EX) and time.monotonic() < give_up:
                time.sleep(0.005)
            path.unlink(missing_ok=True)

    def _older(self, kind: str, before: int) -> list[Path]:
        versions = {path: path.name.partition("-")[2] for path in self._folder.glob(f"{kind}-*")}
        return [path for path, version in versions.items() if version.isdecimal() and int(version) < before]
