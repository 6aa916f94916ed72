"""An aggregator's files: its key, a register of rounds, and a file of shares for each open round."""

import fcntl
import hashlib
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from chunks.store.locks import flock
from hushql.device import field
from hushql.device.field import Elements
from hushql.device.sharing import Layout
from policy.errors import BadInput, HushqlError, Refused

FORMAT = 1


class Unavailable(HushqlError):
    """Nothing is lost, and the same call may work later."""

    code = "unavailable"
    http_status = 503


class RoundClosed(Refused):
    def __init__(self) -> None:
        super().__init__("The round is not open.", "It was closed, or never opened.")


class Database:
    """SQLite, shared by threads. A commit is on disk, and what is deleted is overwritten."""

    def __init__(self, path: Path, tables: Sequence[str] = ()) -> None:
        """The file is made only if `tables` are given."""
        self._path, self._mutex = path, threading.RLock()
        with self._errors():
            if tables and not path.exists():
                path.touch(mode=0o600)
            uri = f"{path.resolve().as_uri()}?mode=rw"
            self._db = sqlite3.connect(uri, 60, isolation_level=None, check_same_thread=False, uri=True)
            self._db.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;"
            )
        if tables and self.value("PRAGMA user_version") == 0:
            with self.writing() as db:
                if self.value("PRAGMA user_version") == 0:
                    for statement in (*tables, f"PRAGMA user_version = {FORMAT}"):
                        db.execute(statement)
        if (found := self.value("PRAGMA user_version")) != FORMAT:
            raise BadInput(f"{path} has format {found}; this hushql reads {FORMAT}.", "Upgrade hushql.")

    def close(self) -> None:
        with self._mutex:
            self._db.close()

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        with self._mutex, self._errors(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield self._db

    def write(self, sql: str, *parameters: object) -> int:
        with self.writing() as db:
            return db.execute(sql, parameters).rowcount

    def rows(self, sql: str, *parameters: object) -> list[Any]:
        with self._mutex, self._errors():
            return self._db.execute(sql, parameters).fetchall()

    def value(self, sql: str, *parameters: object) -> Any:
        return next((row[0] for row in self.rows(sql, *parameters)), None)

    def scrub(self) -> None:
        """Empty the log, which still holds the older versions of pages."""
        self.rows("PRAGMA wal_checkpoint(TRUNCATE)")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            cause = getattr(error, "strerror", None) or error
            raise Unavailable(
                f"Can't use {self._path.name}: {cause}.",
                "The operator should check the disk and permissions.",
            ) from error


class Shares(Database):
    """One round's reports. `reports` has at least `id` and `accepted`, which is NULL until the check."""

    @classmethod
    def create(cls, path: Path, layout: Layout, tables: Sequence[str]) -> None:
        tally = (
            "CREATE TABLE tally (closed INTEGER, reports INTEGER, accepted INTEGER, rejected INTEGER, total)"
        )
        start = f"INSERT INTO tally VALUES (0, 0, 0, 0, zeroblob({layout.cells * field.ELEMENT_BYTES}))"
        cls(path, (*tables, tally, start)).close()

    def count_in(self, layout: Layout, shares: Elements, passed: np.ndarray) -> None:
        """Call in the transaction that stores the verdicts, so that no report is added twice."""
        total = field.add(self.total(), field.total(shares[passed][:, layout.x]))
        self.rows(
            "UPDATE tally SET total = ?, accepted = accepted + ?, rejected = rejected + ?",
            *(field.to_bytes(total), int(passed.sum()), int((~passed).sum())),
        )

    def total(self) -> Elements:
        return field.from_bytes(self.value("SELECT total FROM tally"))

    def batch(self) -> tuple[int, str]:
        """How many reports were accepted, and the hash of their sorted ids."""
        ids = [row[0] for row in self.rows("SELECT id FROM reports WHERE accepted ORDER BY id")]
        return len(ids), hashlib.sha256(b"".join(ids)).hexdigest()


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        (path / "shares").mkdir(mode=0o700, exist_ok=True)
        self._open: dict[str, Shares] = {}
        self._mutex = threading.Lock()

    def secret(self, name: str, fresh: bytes) -> bytes:
        """The file's bytes. It is written first if it is missing."""
        with flock(self.path, fcntl.LOCK_EX):
            if not (self.path / name).exists():
                self.write(name, fresh)
        return (self.path / name).read_bytes()

    def private_key(self, is_new: bool) -> X25519PrivateKey:
        """A fresh key in place of a lost one would silently reject every report."""
        if is_new or (self.path / "private-key").exists():
            raw = self.secret("private-key", X25519PrivateKey.generate().private_bytes_raw())
            if len(raw) == 32:
                return X25519PrivateKey.from_private_bytes(raw)
        raise BadInput(f"{self.path / 'private-key'} is missing or damaged.", "Restore it from a backup.")

    def write(self, name: str, data: bytes) -> None:
        draft = self.path / f"{name}.new"
        with open(os.open(draft, os.O_CREAT | os.O_TRUNC | os.O_WRONLY, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.rename(self.path / name)
        _sync(self.path)

    def create_shares(self, layout: Layout, tables: Sequence[str]) -> None:
        Shares.create(self._shares_path(layout.config.id), layout, tables)
        _sync(self.path / "shares")

    def shares(self, round_id: str) -> Shares:
        with self._mutex:
            if round_id not in self._open:
                self._open[round_id] = Shares(self._shares_path(round_id))
            return self._open[round_id]

    def has_shares(self, round_id: str) -> bool:
        return self._shares_path(round_id).exists()

    def rounds_with_shares(self) -> set[str]:
        """Also those that another process has deleted while we hold them open."""
        with self._mutex:
            return {file.name.partition(".")[0] for file in (self.path / "shares").iterdir()} | set(
                self._open
            )

    def delete_shares(self, round_id: str) -> None:
        with self._mutex:
            if shares := self._open.pop(round_id, None):
                shares.close()
            for file in sorted((self.path / "shares").glob(f"{round_id}.*")):
                file.unlink(missing_ok=True)
        _sync(self.path / "shares")

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def _shares_path(self, round_id: str) -> Path:
        return self.path / "shares" / f"{round_id}.sqlite"


def public_key(key: X25519PrivateKey) -> str:
    return key.public_key().public_bytes_raw().hex()


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
