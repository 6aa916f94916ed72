"""JSON documents kept under a key. Each shelf is bounded in size, and drops its oldest first."""

import hashlib
import json
import sqlite3
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gateway.ledger.database import Database

SHELF_BYTES = 64 * 2**20
_ROW_BYTES = 256


def put(
    database: Database,
    shelf: str,
    key: str,
    document: dict[str, Any],
    room: int | None = None,
    topic: str = "",
) -> None:
    room = room or SHELF_BYTES
    body = _packed(document)
    size = len(body) + _ROW_BYTES
    if size > room:
        return
    place = (shelf, _digest(topic)[:16] * bool(topic) + _digest(key))

    def write(db: sqlite3.Connection) -> None:
        used, old = db.execute(
            "SELECT coalesce((SELECT size FROM shelves WHERE shelf = ?1), 0), "
            "coalesce((SELECT size FROM shelved WHERE shelf = ?1 AND key = ?2), 0)",
            place,
        ).fetchone()
        db.execute("INSERT OR REPLACE INTO shelved VALUES (NULL, ?, ?, ?, ?)", (*place, size, body))
        used += size - old
        while used > room:
            oldest, freed = db.execute(
                "SELECT id, size FROM shelved WHERE shelf = ? ORDER BY id LIMIT 1", (shelf,)
            ).fetchone()
            db.execute("DELETE FROM shelved WHERE id = ?", (oldest,))
            used -= freed
        db.execute("INSERT OR REPLACE INTO shelves VALUES (?, ?)", (shelf, used))

    database.keep(write)


def get(database: Database, shelf: str, key: str) -> dict[str, Any] | None:
    with database.reading() as db:
        row = db.execute(
            "SELECT CAST(body AS BLOB) FROM shelved WHERE shelf = ? AND key = ?", (shelf, _digest(key))
        ).fetchone()
    return _unpacked(row[0]) if row else None


def on_topic(database: Database, shelves: str, topic: str, limit: int) -> list[dict[str, Any]]:
    """The newest that were put with this topic, on the shelves that match a GLOB pattern."""
    start = _digest(topic)[:16]
    with database.reading() as db:
        rows = db.execute(
            "SELECT CAST(body AS BLOB) FROM shelved WHERE id IN (SELECT id FROM shelved "
            "WHERE shelf IN (SELECT shelf FROM shelves WHERE shelf GLOB ?) AND key BETWEEN ? AND ? "
            "ORDER BY +id DESC LIMIT ?) ORDER BY id DESC",
            (shelves, start, start + b"\xff" * 32, limit),
        ).fetchall()
    return [document for (body,) in rows if (document := _unpacked(body))]


def last_put(database: Database, shelves: str) -> int:
    """A number that grows with each document on the shelves that match a GLOB pattern."""
    newest = "SELECT max(id) FROM shelved WHERE shelved.shelf = shelves.shelf"
    with database.reading() as db:
        found = db.execute(f"SELECT max(({newest})) FROM shelves WHERE shelf GLOB ?", (shelves,))
        return found.fetchone()[0] or 0


def drop(database: Database, shelf: str, key: str) -> None:
    place = (shelf, _digest(key))
    with database.writing(durable=False) as db:
        (size,) = db.execute("SELECT size FROM shelved WHERE shelf = ? AND key = ?", place).fetchone() or (0,)
        db.execute("DELETE FROM shelved WHERE shelf = ? AND key = ?", place)
        db.execute("UPDATE shelves SET size = size - ? WHERE shelf = ?", (size, shelf))


def newest(database: Database, shelves: str, limit: int, but: str = "") -> list[dict[str, Any]]:
    """The shelves that match a GLOB pattern take turns, so a busy one hides no other."""
    with database.reading() as db:
        rows = db.execute(
            "SELECT CAST(body AS BLOB) FROM shelved WHERE id IN (SELECT id FROM shelved "
            "WHERE shelf GLOB ? AND shelf NOT GLOB ? "
            "ORDER BY row_number() OVER (PARTITION BY shelf ORDER BY id DESC), id DESC LIMIT ?) "
            "ORDER BY id DESC",
            (shelves, but, limit),
        ).fetchall()
    return [document for (body,) in rows if (document := _unpacked(body))]


def is_sound(database: Database) -> bool:
    with database.reading() as db:
        return all(
            _unpacked(body) is not None for (body,) in db.execute("SELECT CAST(body AS BLOB) FROM shelved")
        )


def clear(db: sqlite3.Connection, prefix: str) -> None:
    for table in ("shelved", "shelves"):
        db.execute(f"DELETE FROM {table} WHERE shelf GLOB ?", (f"{prefix}*",))


def overwrite(db: sqlite3.Connection, prefix: str, document: dict[str, Any]) -> None:
    """Puts one document in the place of each. They keep their keys, and the room that they took."""
    db.execute("UPDATE shelved SET body = ? WHERE shelf GLOB ?", (_packed(document), f"{prefix}*"))


def weed(db: sqlite3.Connection, prefix: str, unwanted: Callable[[dict[str, Any]], bool]) -> None:
    """Drops the unwanted documents, and the damaged ones."""
    found = db.execute(
        "SELECT id, shelf, size, CAST(body AS BLOB) FROM shelved WHERE shelf GLOB ?", (f"{prefix}*",)
    )
    for number, shelf, size in [
        row[:3] for row in found if (held := _unpacked(row[3])) is None or unwanted(held)
    ]:
        db.execute("DELETE FROM shelved WHERE id = ?", (number,))
        db.execute("UPDATE shelves SET size = size - ? WHERE shelf = ?", (size, shelf))


def _packed(document: dict[str, Any]) -> str:
    text = json.dumps(document, separators=(",", ":"))
    return f"{zlib.crc32(text.encode()):08x}{text}"


def _unpacked(body: bytes) -> dict[str, Any] | None:
    """None if it is damaged. An earlier hushql wrote no checksum."""
    with suppress(ValueError, TypeError):
        if body[:1] == b"{":
            return dict(json.loads(body))
        if int(body[:8], 16) == zlib.crc32(body[8:]):
            return dict(json.loads(body[8:]))
    return None


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="surrogatepass")).digest()
