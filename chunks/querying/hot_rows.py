"""Tables that a server holds in memory. They outlast the commits that only add rows.

Privacy: how long a load takes shows in the next answer. So whether a copy is kept, and which chunks are read
anew, follow from the commands and from sizes that no query can steer. A new text takes a known one's path.
A commit that may have removed a row ends every copy, so that none holds an erased person.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from chunks.store.duck import Connection, one_row, parquet_scan
from chunks.store.home import Snapshot
from policy.types import quote_name
from rewriter.plan import CODED, PERSON

_MOST_CODES = 10_000
_ADDED_SHARE, _FEW_ROWS = 0.25, 200_000
"""Added rows lie apart from their people's others. Past both limits, the next commit sorts all anew."""


def only_adds_rows(earlier: Snapshot, later: Snapshot) -> bool:
    """Whether each commit between the two was a batch that replaced, sealed and retyped nothing."""
    was, now = earlier.facts, later.facts
    batches = [batch for batch in later.batches if batch.id > last_batch(earlier)]
    return (
        0 < len(batches) == now.version - was.version
        and not any(batch.replaced for batch in batches)
        and was.policy == now.policy
        and all(
            name in now.tables and replace(now.tables[name], covered=table.covered) == table
            for name, table in was.tables.items()
        )
    )


def last_batch(snapshot: Snapshot) -> int:
    return max((batch.id for batch in snapshot.batches), default=0)


def size_in_memory(count: int, columns: int, files: Sequence[Path]) -> int:
    """16 bytes a value, and text beyond that at a typical rate of compression."""
    return 16 * count * columns + 2 * sum(path.stat().st_size for path in files)


def count_in(files: Sequence[Path], db: Connection) -> int:
    return int(one_row(db, f"SELECT COUNT(*) FROM {parquet_scan(files)}")[0])


def with_twins(rows: str, twins: Mapping[str, str]) -> str:
    added = "".join(f", {value} AS {quote_name(CODED + name)}" for name, value in twins.items())
    return f"SELECT *{added} FROM ({rows})"


@dataclass
class HotTable:
    """A table as of one version, in the schema `main`. Text with few values has an ENUM for its twin."""

    name: str
    version: int
    batch: int
    """The last one that it holds."""
    count: int
    size: int
    coded: list[str]
    outgrown: bool = False

    @classmethod
    def load(
        cls,
        db: Connection,
        name: str,
        rows: str,
        texts: Sequence[str],
        *,
        order: bool,
        of: Snapshot,
        size: int,
    ) -> "HotTable":
        counts = ", ".join(f"approx_count_distinct({quote_name(text)})" for text in texts)
        different = one_row(db, f"SELECT {counts} FROM ({rows})") if texts else ()
        coded = [text for text, count in zip(texts, different, strict=True) if 0 < count <= _MOST_CODES]
        hot = cls(name, of.facts.version, last_batch(of), 0, size, coded)
        for text in coded:
            db.execute(f"CREATE OR REPLACE TYPE {hot._enum(text)} AS ENUM ({_values(text, rows)})")
        (hot.count,) = one_row(db, f"CREATE TABLE {hot._table} AS {hot._sorted(rows, hot._enum, order)}")
        return hot

    @property
    def rows(self) -> str:
        return f"FROM {self._table}"

    def with_added(self, db: Connection, rows: str) -> tuple[str, int]:
        """Loads later rows into the schema that `db` uses. Gives the SQL of all rows, and their number."""
        plain, added = quote_name(f"plain_{self.name}"), quote_name(f"added_{self.name}")
        db.execute(f"CREATE OR REPLACE TABLE {plain} AS {rows}")

        def wider(text: str) -> str:
            return quote_name(f"more_codes_{self.name}.{text}")

        recoded = []
        for text in self.coded:
            known, twin = f"enum_range(CAST(NULL AS {self._enum(text)}))", quote_name(CODED + text)
            values = f"SELECT unnest({known}) UNION {_values(text, f'FROM {plain}')}"
            db.execute(f"CREATE OR REPLACE TYPE {wider(text)} AS ENUM ({values})")
            # A cast would look up each row's text, which takes three times as long.
            recoded.append(
                f"CAST({known} AS {wider(text)}[])[CAST(enum_code({twin}) AS BIGINT) + 1] AS {twin}"
            )
        (count,) = one_row(db, f"CREATE TABLE {added} AS {self._sorted(f'FROM {plain}', wider, True)}")
        db.execute(f"DROP TABLE {plain}")
        self.outgrown |= count > max(_ADDED_SHARE * self.count, _FEW_ROWS)
        columns = f"* REPLACE ({', '.join(recoded)})" if recoded else "*"
        return f"SELECT {columns} {self.rows} UNION ALL FROM {added}", self.count + count

    @property
    def _table(self) -> str:
        return f"main.{quote_name(f'hot_{self.name}')}"

    def _enum(self, text: str) -> str:
        return f"main.{quote_name(f'codes_{self.name}.{text}')}"

    def _sorted(self, rows: str, enum: Callable[[str], str], by_person: bool) -> str:
        """A person's rows side by side keep the grouping by person within the processor's cache."""
        twins = {text: f"CAST({quote_name(text)} AS {enum(text)})" for text in self.coded}
        return with_twins(rows, twins) + f" ORDER BY {PERSON}" * by_person


def _values(text: str, rows: str) -> str:
    return f"SELECT DISTINCT {quote_name(text)} FROM ({rows}) WHERE {quote_name(text)} IS NOT NULL"
