"""Where a batch's rows come from."""

from functools import cached_property
from pathlib import Path
from typing import Protocol

from chunks.reading import digest
from policy.errors import BadInput


class Input(Protocol):
    """One source of a table's rows, such as a file. The engine that found it knows how to read it."""

    @property
    def name(self) -> str:
        """What messages call it."""

    @property
    def digest(self) -> str:
        """A hash of its content, so that it is counted only once under any name."""


def changed_while_read(source: Input) -> BadInput:
    return BadInput(f"{source.name} changed while it was read.", "Ingest it once it is complete.")


class LocalFile:
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, str(path)
        self._when_found = self._size_and_time()

    @cached_property
    def digest(self) -> str:
        return digest(self.path)

    def check_unchanged(self) -> None:
        if self._size_and_time() != self._when_found:
            raise changed_while_read(self)

    def _size_and_time(self) -> tuple[int, int]:
        stat = self.path.stat()
        return stat.st_size, stat.st_mtime_ns
