"""Where a batch's rows come from."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

from chunks.reading import digest
from chunks.reading.packing import on_disk
from chunks.sources.databases import DatabaseTable
from policy.errors import BadInput


class Input(Protocol):
    """One source of a table's rows, such as a file. The engine that found it knows how to read it."""

    @property
    def name(self) -> str:
        """What messages call it."""

    @property
    def digest(self) -> str:
        """A hash of its content, so that it is counted only once under any name."""

    @property
    def holds_other_time(self) -> bool:
        """Whether rows outside the batch's period are to be left out, rather than stop it."""


def changed_while_read(source: Input) -> BadInput:
    return BadInput(f"{source.name} changed while it was read.", "Ingest it once it is complete.")


@dataclass(frozen=True)
class DatabaseRows:
    path: DatabaseTable
    digest: str
    holds_other_time = True

    @property
    def name(self) -> str:
        return str(self.path)

    def check_unchanged(self) -> None:
        """They were fetched once, and it is that copy which is read."""


class LocalFile:
    def __init__(self, path: Path, *, holds_other_time: bool = False) -> None:
        self.path, self.name, self.holds_other_time = path, str(path), holds_other_time
        self._when_found = self._size_and_time()

    @cached_property
    def digest(self) -> str:
        return digest(self.path)

    def check_unchanged(self) -> None:
        if self._size_and_time() != self._when_found:
            raise changed_while_read(self)

    def _size_and_time(self) -> tuple[int, int]:
        stat = on_disk(self.path).stat()
        return stat.st_size, stat.st_mtime_ns
