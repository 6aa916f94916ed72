"""Enrolment. A device's token holds 256 random bits, and only its hash is kept."""

import hashlib
import secrets

from federated.storage import Database
from policy.errors import BadInput, Unauthorized

TABLE = """CREATE TABLE devices (id INTEGER PRIMARY KEY, token_hash BLOB NOT NULL UNIQUE,
    revoked INTEGER NOT NULL DEFAULT 0)"""
TOKEN_LENGTH = 47
MOST_AT_ONCE = 1_000_000


class Devices:
    def __init__(self, register: Database) -> None:
        self._register = register

    def enrol(self, count: int) -> list[tuple[int, str]]:
        """Each new device's number and token."""
        if not 1 <= count <= MOST_AT_ONCE:
            raise BadInput(f"Can't enrol {count} devices at once.", f"Choose from 1 to {MOST_AT_ONCE:,}.")
        with self._register.writing() as db:
            last = self._register.value("SELECT coalesce(max(id), 0) FROM devices")
            added = [(last + 1 + n, f"hqd_{secrets.token_urlsafe(32)}") for n in range(count)]
            rows = ((number, _hash(token.encode())) for number, token in added)
            db.executemany("INSERT INTO devices (id, token_hash) VALUES (?, ?)", rows)
        return added

    def revoke(self, number: int) -> None:
        if not (
            0 < number < 2**63 and self._register.write("UPDATE devices SET revoked = 1 WHERE id = ?", number)
        ):
            raise BadInput(f"There is no device {number}.", "Use the number that was printed with its token.")

    def catch_up(self, later: Database) -> None:
        """Takes the enrolments and revocations of a later copy of the register. It undoes no revocation."""
        rows = later.rows("SELECT id, token_hash, revoked FROM devices")
        with self._register.writing() as db:
            db.executemany("INSERT OR IGNORE INTO devices VALUES (?, ?, ?)", rows)
            revoked = ((token_hash,) for _, token_hash, is_revoked in rows if is_revoked)
            db.executemany("UPDATE devices SET revoked = 1 WHERE token_hash = ?", revoked)

    def unpack(self, relayed: bytes, report_bytes: int) -> list[tuple[int | None, bytes]]:
        """A relay sends each report after its device's token."""
        size = TOKEN_LENGTH + report_bytes
        if len(relayed) % size:
            raise BadInput(f"Each relayed report takes {size} bytes in this round, with its token.")
        records = (relayed[start : start + size] for start in range(0, len(relayed), size))
        return [(self._number(record[:TOKEN_LENGTH]), record[TOKEN_LENGTH:]) for record in records]

    def _number(self, token: bytes) -> int | None:
        found = self._register.rows(
            "SELECT id FROM devices WHERE token_hash = ? AND NOT revoked", _hash(token)
        )
        return found[0][0] if found else None

    def identify(self, token: bytes) -> int:
        if (number := self._number(token)) is None:
            raise Unauthorized(
                "This is not an enrolled device's token.", "The owner gets one with `hushql device enrol`."
            )
        return number


def _hash(token: bytes) -> bytes:
    return hashlib.sha256(token).digest()
