"""JSON documents kept under a key. Each shelf is bounded in size, and drops its oldest first."""

import hashlib
import json
from typing import Any

from gateway.ledger.database import Database

SHELF_BYTES = 64 * 2**20
_ROW_BYTES = 256


def put(database: Database, shelf: str, key: str, document: dict[str, Any]) -> None:
    body = json.dumps(document, separators=(",", ":"))
    size = len(body) + _ROW_BYTES
    if size > SHELF_BYTES:
        return
    place = (shelf, _digest(key))
    with database.writing(durable=False) as db:
        (used,) = db.execute("SELECT size FROM shelves WHERE shelf = ?", (shelf,)).fetchone() or (0,)
        (old,) = db.execute("SELECT size FROM shelved WHERE shelf = ? AND key = ?", place).fetchone() or (0,)
        db.execute("INSERT OR REPLACE INTO shelved VALUES (NULL, ?, ?, ?, ?)", (*place, size, body))
        used += size - old
        while used > SHELF_BYTES:
            oldest, freed = db.execute(
                "SELECT id, size FROM shelved WHERE shelf = ? ORDER BY id LIMIT 1", (shelf,)
            ).fetchone()
            db.execute("DELETE FROM shelved WHERE id = ?", (oldest,))
            used -= freed
        db.execute("INSERT OR REPLACE INTO shelves VALUES (?, ?)", (shelf, used))


def get(database: Database, shelf: str, key: str) -> dict[str, Any] | None:
    with database.reading() as db:
        row = db.execute(
            "SELECT body FROM shelved WHERE shelf = ? AND key = ?", (shelf, _digest(key))
        ).fetchone()
    document: dict[str, Any] | None = json.loads(row[0]) if row else None
    return document


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="surrogatepass")).digest()
