"""Tables that grow part by part: in memory while they are small, and else in DuckDB, which can spill."""

import pyarrow as pa

from chunks.store.duck import Connection

_MOST_BYTES = 64 * 2**20


class Collected:
    def __init__(self, db: Connection) -> None:
        self._db = db
        self._parts: dict[str, list[pa.Table]] = {}
        self._bytes: dict[str, int] = {}
        self._stored: set[str] = set()

    def add(self, tables: dict[str, pa.Table]) -> None:
        for name, part in tables.items():
            self._parts.setdefault(name, []).append(part)
            self._bytes[name] = self._bytes.get(name, 0) + part.get_total_buffer_size()
        while sum(self._bytes.values()) > _MOST_BYTES:
            self._store(max(self._bytes, key=self._bytes.__getitem__))

    def show(self, name: str) -> str:
        """Makes all of its parts readable by SQL, until `drop`."""
        if name not in self._stored:
            self._db.register(name, pa.concat_tables(self._parts[name]))
        elif self._parts[name]:
            self._store(name)
        return name

    def drop(self, name: str) -> None:
        if name in self._stored:
            self._db.execute(f"DROP TABLE {name}")
            self._stored.remove(name)
        else:
            self._db.unregister(name)
        del self._parts[name], self._bytes[name]

    def close(self) -> None:
        for name in list(self._parts):
            self.drop(name)

    def _store(self, name: str) -> None:
        rows = self._db.from_arrow(pa.concat_tables(self._parts[name]))
        if name in self._stored:
            rows.insert_into(name)
        else:
            self._db.unregister(name)  # If it is shown already, the table takes the view's place.
            rows.create(name)
        self._parts[name], self._bytes[name] = [], 0
        self._stored.add(name)
