"""What a device remembers: the epsilon that it has spent, and reports that are not yet acknowledged."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from hushql.errors import InterfaceError

FORMAT = 2


@dataclass(frozen=True)
class Entry:
    """One for each report, and one for the ticket of each search."""

    id: str
    epsilon: str = "0"
    ticket: int = 0
    digest: bytes | None = None
    """Of the config that was answered."""
    report: bytes | None = None
    """Encrypted, and kept only until it is acknowledged."""
    day: str = ""
    """When the epsilon was spent."""


class State:
    def __init__(self, path: str | os.PathLike[str], today: date) -> None:
        self._path = path
        with self._errors():
            if not os.path.exists(path):
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
            self._db = sqlite3.connect(path, timeout=60, isolation_level=None)
            self._db.execute("PRAGMA fullfsync = ON")  # On macOS, a power cut could hand budget back.
        with self.transaction():
            (found,) = self._db.execute("PRAGMA user_version").fetchone()
            if found == 0:
                self._db.execute(
                    "CREATE TABLE rounds (id TEXT PRIMARY KEY, epsilon TEXT, stage, digest, report)"
                )
            if found in (0, 1):  # What format 1 has spent has no date, so it counts for the present period.
                self._db.execute("ALTER TABLE rounds RENAME stage TO ticket")
                self._db.execute(f"ALTER TABLE rounds ADD day TEXT NOT NULL DEFAULT '{today}'")
                self._db.execute(f"PRAGMA user_version = {FORMAT}")
            elif found != FORMAT:
                raise InterfaceError(f"{path} has format {found}, not {FORMAT}.", "Upgrade hushql.")

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Shuts out other processes, so two of them can't both spend the last of the limit."""
        with self._errors(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def spent(self, since: date) -> Decimal:
        """Later days count too, for a clock that is set back."""
        found = self._db.execute("SELECT epsilon FROM rounds WHERE day >= ?", (since.isoformat(),))
        return sum((Decimal(epsilon) for (epsilon,) in found), Decimal(0))

    def day_to_charge(self, today: date) -> str:
        """Never before an earlier charge, or a clock that is set back could spend each past period anew."""
        (latest,) = self._db.execute("SELECT max(day) FROM rounds").fetchone()
        return max(today.isoformat(), str(latest or ""))

    def get(self, entry_id: str) -> Entry | None:
        row = self._db.execute("SELECT * FROM rounds WHERE id = ?", (entry_id,)).fetchone()
        return Entry(*row) if row else None

    def put(self, entry: Entry) -> None:
        self._db.execute(
            "INSERT OR REPLACE INTO rounds VALUES (?, ?, ?, ?, ?, ?)", tuple(vars(entry).values())
        )

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise InterfaceError(
                f"Can't use the device's state in {self._path}: {error}.",
                "Check the path and the disk. Deleting the file makes the device forget what it has spent.",
            ) from error
