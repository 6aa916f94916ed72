"""Executors turn cells into values with the SQL of `chunks.reading`, in a DuckDB of their own.

So both engines read every id, number and date alike. An id spelled in two ways would split a person.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import pyarrow as pa

from chunks.ingest.arrival import FILE
from chunks.ingest.erased import erased_ids
from chunks.ingest.people import person_sql, row_person_sql
from chunks.reading.cells import Field, select_values, stands_for_null
from chunks.reading.styles import survey
from chunks.spark.slices import Batches
from chunks.spark.sources import MALFORMED, PLACE
from chunks.store.duck import connect_in_task
from policy.types import quote_name
from rewriter.plan import PERSON

UNREAD = "_line_unread"
"""The number of a row's first field that can't be read, -1 for a malformed row, and else NULL."""
ERASED = "_line_erased"
"""The last day that a tombstone covers of the row's id."""
_CELLS = "cells"


def find_styles(fields: list[Field], separator: str, batches: Batches) -> Iterator[pa.RecordBatch]:
    """Works out each field's decimal mark and unit, or order of dates from a sample of rows."""
    if rows := list(batches):
        with closing(connect_in_task()) as db:
            db.register(_CELLS, pa.Table.from_batches(rows))
            surveys = survey(db, f"FROM {_CELLS}", fields, separator)
        styled = [found.applied(field) for field, found in zip(fields, surveys, strict=True)]
        styles = pa.array([field.style for field in styled], pa.string())
        yield pa.record_batch({"style": styles, "unit": [field.unit for field in styled]})


@dataclass(frozen=True)
class Parser:
    fields: Sequence[Field]
    files: dict[str, int]
    """Each input's number, by its URI."""
    is_text: bool
    unit: Field | None
    person_key: bytes
    """The secret that hashes ids. It travels with the task, and so stays out of Spark's plans."""
    id_column: str | None
    tombstones: pa.Table | None
    own_table: str | None
    """The table, if it has no parent."""
    row_key: Field | None
    """What names a row that is a person of its own."""

    def parse(self, batches: Batches) -> Iterator[pa.RecordBatch]:
        """The fields by name, FILE, UNREAD, with no parent PERSON, and with tombstones ERASED."""
        with closing(connect_in_task()) as db:
            places = {"place": list(self.files), "number": list(self.files.values())}
            db.register("files", pa.table(places))
            for batch in batches:
                db.register(_CELLS, pa.table(batch))
                rows = db.sql(self._sql()).to_arrow_table()
                if self.id_column and self.tombstones:
                    db.register("parsed", rows)
                    text = f"CAST(p.{quote_name(self.id_column)} AS VARCHAR)"
                    found = erased_ids(
                        db, self.person_key, self.tombstones, f"(SELECT {text} AS id FROM parsed p)"
                    )
                    joined = f"parsed p LEFT JOIN ({found}) m ON m.id = {text}"
                    rows = db.sql(f"SELECT p.*, m.through AS {ERASED} FROM {joined}").to_arrow_table()
                yield from rows.to_batches()

    def _sql(self) -> str:
        filled = " OR ".join([MALFORMED, *(f"trim(c{field.index}) <> ''" for field in self.fields)])
        cells = (
            f"SELECT *, number AS line, {MALFORMED} AS blank FROM {_CELLS} "
            f"LEFT JOIN files ON place = {PLACE} WHERE {filled if self.is_text else 'true'}"
        )
        bad = " ".join(
            f"WHEN NOT {stands_for_null(field, f'_line_odd[{place + 1}]')} THEN {place}"
            for place, field in enumerate(self.fields)
        )
        columns = [field.stored for field in self.fields]
        columns.append(f"CAST(coalesce(_line, error('unknown file')) AS INTEGER) AS {FILE}")
        unread = f"CASE WHEN _line_blank THEN -1 WHEN _line_odd IS NULL THEN NULL {bad} END"
        columns.append(f"{unread} AS {UNREAD}")
        if self.own_table:
            names = (
                f"CAST({each.stored if each else 'NULL'} AS VARCHAR)" for each in (self.unit, self.row_key)
            )
            by_id = person_sql(self.person_key, next(names))
            by_key = row_person_sql(self.person_key, self.own_table, next(names))
            columns.append(f"coalesce({by_id}, {by_key}) AS {PERSON}")
        return f"SELECT {', '.join(columns)} FROM ({select_values(cells, list(self.fields))})"
