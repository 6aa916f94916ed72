"""The steps of an ingest that span its tables, on DuckDB. Spark overrides them for private tables."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from chunks.ingest.arrival import Arrival, Check
from chunks.ingest.finding import Finder
from chunks.ingest.inputs import Input
from chunks.ingest.intent import Intent
from chunks.ingest.people import ID_LENGTHS, ONE_SPELLING, PLAIN_ID
from chunks.ingest.staging import Staged
from chunks.sealing.runs import seal_and_commit
from chunks.sealing.workspace import Workspace, open_workspace
from chunks.store.duck import one_row
from chunks.store.home import Home
from policy.types import quote_name


class Reader:
    def __init__(self, work: Workspace) -> None:
        self.work, self.finder = work, Finder(work)

    def find(self, table: str, pattern: str, intent: Intent) -> Sequence[Input]:
        return self.finder.find(table, pattern, intent)

    def arrival_type(self, table: str) -> type[Arrival[Any]]:
        """The class that reads what `find` gives for this table."""
        return Staged

    def reject_second_spellings(self, batch: Sequence[Arrival[Any]]) -> None:
        """Rejects new rows whose id differs from another only in spelling. `batch` has the rows with ids."""
        work = self.work
        ids = [f"SELECT id, {not rows.support} AS is_new FROM {_staged_ids(rows)}" for rows in batch]
        for table in work.contents.tables:
            if isinstance(unit := work.policy.tables[table].unit, str):
                ids.append(f"SELECT id, false AS is_new FROM {_ids(work.stored(table), unit)}")
        work.db.execute(f"""
            CREATE TABLE respelled AS
            SELECT id, first_value(id) OVER (PARTITION BY {PLAIN_ID} ORDER BY is_new, length(id), id) AS usual
            FROM (SELECT id, bool_and(is_new) AS is_new FROM ({" UNION ALL ".join(ids)}) GROUP BY id)
            QUALIFY id <> usual""")
        for rows in (rows for rows in batch if not rows.support):
            found = f"SELECT id, usual FROM respelled WHERE id IN {_staged_ids(rows)} ORDER BY id LIMIT 1"
            for odd, usual in work.db.execute(found).fetchall():
                unit = str(rows.unit_column)
                fails = f"{rows.id_text(unit)} IN (SELECT id FROM respelled)"
                problem = f"with a second spelling of what looks like one id ({odd!r} and {usual!r})"
                rows.reject(Check(fails, unit, problem, ONE_SPELLING))

    def id_lengths(self, batch: Sequence[Arrival[Any]]) -> Sequence[int | None]:
        """The `ID_LENGTHS` of the new rows, once they are stamped."""
        ids = " UNION ALL ".join(_staged_ids(rows) for rows in batch if not rows.support)
        return one_row(self.work.db, f"SELECT {ID_LENGTHS} FROM ({ids})")

    def commit(self, batch: Sequence[Arrival[Any]]) -> None:
        seal_and_commit(self.work)


@contextmanager
def open_reader(home: Home) -> Iterator[Reader]:
    with open_workspace(home) as work:
        yield Reader(work)


def _staged_ids(rows: Arrival[Any]) -> str:
    return _ids(rows.relation("staged"), str(rows.unit_column))


def _ids(relation: str, unit: str) -> str:
    distinct = f"SELECT DISTINCT {quote_name(unit)} AS id FROM {relation}"
    return f"(SELECT CAST(id AS STRING) AS id FROM ({distinct}))"
