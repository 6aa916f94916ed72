"""`witness/`: what the catalog and the ledger held lately, kept outside them so that going back shows.

A witness is written after the change that it records. So a crash can leave it behind, which is no damage,
and never ahead.
"""

import fcntl
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from chunks.store.durable import replace_file
from chunks.store.locks import read_whole

CATALOG_COPY = "witness/contents.json"
CHARGES = "witness/charges"

Mark = tuple[int, int]
"""The number of one of the ledger's writes, and the random token that it drew."""
NO_LEDGER: Mark = (-1, 0)
UNMARKED: Mark = (0, 0)
"""An earlier hushql made the ledger."""


def start_marks(folder: Path, mark: Mark) -> None:
    replace_file(folder / CHARGES, _line(mark))


def last_mark(folder: Path) -> Mark | None:
    """None if the witness is missing or damaged."""
    with suppress(OSError, ValueError):
        line = read_whole(f"{folder}/{CHARGES}", 100)
        number, token, _ = map(int, line.split())
        if line == _line((number, token)):
            return number, token
    return None


@contextmanager
def marking(folder: Path) -> Iterator[Callable[[Mark], None]]:
    """Opens the witness before a write, so that what is left to do after it needs no room or permission."""
    with open(f"{folder}/{CHARGES}", "r+b", buffering=0) as file:

        def record(mark: Mark) -> None:
            with suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_EX)
                os.pwrite(file.fileno(), _line(mark), 0)

        yield record


def _line(mark: Mark) -> bytes:
    """Always of one length, and within one sector, so that it can be overwritten in place."""
    text = b"%20d %20d" % mark
    return b"%s %10d\n" % (text, zlib.crc32(text))
