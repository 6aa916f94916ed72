"""An aggregator's files: its key, a register of rounds, and a file of shares for each open round."""

import fcntl
import hashlib
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from chunks.store import durable
from chunks.store.locks import flock
from hushql.device import field
from hushql.device.field import Elements
from hushql.device.sharing import Layout
from policy.errors import BadInput, Refused, Unavailable

FORMAT = 1
_TALLY = "CREATE TABLE tally (closed INTEGER, reports INTEGER, accepted INTEGER, rejected INTEGER, total)"


class RoundClosed(Refused):
    def __init__(self) -> None:
        super().__init__("The round is not open.", "It was closed, or never opened.")


class Database(durable.Database):
    """One of an aggregator's SQLite files. What is deleted from it is overwritten."""

    pragmas = ("journal_mode = WAL", "secure_delete = ON")

    def __init__(self, path: Path, tables: Sequence[str] = ()) -> None:
        """Opens the file. Given the statements that make its `tables`, creates it if it is missing."""
        super().__init__(path)
        if tables:
            with self._errors():
                durable.create_database(path)
        if (found := self.migrate([tables] if tables else [])) != FORMAT:
            raise BadInput(f"{path} has format {found}; this hushql reads {FORMAT}.", "Upgrade hushql.")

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
                f"Can't use {self.path.name}: {cause}.",
                "The operator should check the disk and permissions.",
            ) from error


class Shares(Database):
    """One round's reports. `reports` has at least `id` and `accepted`, which is NULL until the check."""

    def count_in(self, layout: Layout, shares: Elements, passed: np.ndarray) -> None:
        """Adds the shares that passed to the tally. Call it in the transaction that stores the verdicts."""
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
    """The folder that holds an aggregator's secrets, and the shares of its open rounds."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        (path / "shares").mkdir(mode=0o700, exist_ok=True)
        self._open: dict[str, Shares] = {}
        self._mutex = threading.Lock()

    def secret(self, name: str, fresh: bytes) -> bytes:
        """Reads the secret in the file `name`, after storing `fresh` there if there is none."""
        with flock(self.path, fcntl.LOCK_EX):
            if not (self.path / name).exists():
                self.write(name, fresh)
        return (self.path / name).read_bytes()

    def private_key(self, is_new: bool) -> X25519PrivateKey:
        """Reads the key. Only a new aggregator makes one: a replacement would reject every report."""
        if is_new or (self.path / "private-key").exists():
            raw = self.secret("private-key", X25519PrivateKey.generate().private_bytes_raw())
            if len(raw) == 32:
                return X25519PrivateKey.from_private_bytes(raw)
        raise BadInput(f"{self.path / 'private-key'} is missing or damaged.", "Restore it from a backup.")

    def write(self, name: str, data: bytes) -> None:
        draft = self.path / f"{name}.new"
        durable.write_file(draft, data)
        draft.rename(self.path / name)
        durable.sync(self.path)

    def create_shares(self, layout: Layout, tables: Sequence[str]) -> None:
        start = f"INSERT INTO tally VALUES (0, 0, 0, 0, zeroblob({layout.cells * field.ELEMENT_BYTES}))"
        Shares(self._shares_path(layout.config.id), (*tables, _TALLY, start)).close()
        durable.sync(self.path / "shares")

    def shares(self, round_id: str) -> Shares:
        with self._mutex:
            if round_id not in self._open:
                self._open[round_id] = Shares(self._shares_path(round_id))
            return self._open[round_id]

    def has_shares(self, round_id: str) -> bool:
        return self._shares_path(round_id).exists()

    def rounds_with_shares(self) -> set[str]:
        """The ids of the rounds whose shares are on disk, or deleted but still open in this process."""
        with self._mutex:
            on_disk = {file.name.partition(".")[0] for file in (self.path / "shares").iterdir()}
            return on_disk | set(self._open)

    def delete_shares(self, round_id: str) -> None:
        with self._mutex:
            if shares := self._open.pop(round_id, None):
                shares.close()
            for file in sorted((self.path / "shares").glob(f"{round_id}.*")):
                file.unlink(missing_ok=True)
        durable.sync(self.path / "shares")

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def _shares_path(self, round_id: str) -> Path:
        return self.path / "shares" / f"{round_id}.sqlite"


def public_key(key: X25519PrivateKey) -> str:
    return key.public_key().public_bytes_raw().hex()
