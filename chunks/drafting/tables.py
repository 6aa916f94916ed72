"""The files as tables in DuckDB, and how each of them reaches a person."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from chunks.drafting.identifiers import is_key_name, words_of
from chunks.reading import Expected, Progress, expand, read_file, sample_file
from chunks.reading.source import clean_name, column_key, loose_key
from chunks.reading.table_names import as_name, series_name, split_source, table_name
from chunks.sources.buckets import Mirror
from chunks.sources.databases import DatabaseTable
from chunks.store.duck import Connection, one_row
from policy.addresses import parse_address
from policy.model import Reference
from policy.types import SqlType, quote_name

_MATCHED_SHARE = 0.95
_PERIOD = r"(19|20)\d\d|_(\d\d|q[1-4]|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)$"
EACH_ROW = "_line_row"
"""The `unit` of a table whose rows are people. `load` adds this column."""


@dataclass
class Export:
    """One table's files."""

    name: str
    paths: list[Path | DatabaseTable]
    header: list[str]
    native: dict[str, SqlType]
    """The types that the files declare."""
    separator: str = ";"
    public: bool = False
    unit: str | Reference | None = None
    time: str | None = None
    keys: set[str] = field(default_factory=set)
    """Columns that other tables refer to."""
    rows: int = 0
    people: int = 0

    @property
    def relation(self) -> str:
        return quote_name(f"export_{self.name}")

    @property
    def id_column(self) -> str | None:
        return self.unit.via if isinstance(self.unit, Reference) else self.unit

    @property
    def size(self) -> int:
        return stepped(self.people)

    @property
    def has_a_row_each(self) -> bool:
        return isinstance(self.unit, str) and self.rows <= 1.01 * self.people + 1

    def column(self, wanted: Sequence[str]) -> str | None:
        """The first of these names that it has, in its own spelling."""
        alike = ((key, name) for key in (column_key, loose_key) for name in wanted)
        return next((own for key, name in alike for own in self.header if key(own) == key(name)), None)


def stepped(count: int) -> int:
    """The nearest power of two, with steps that no round number is near. One row seldom changes it."""
    return int(2 ** math.floor(math.log2(count) + 0.37))


def find_exports(
    sources: Sequence[str], expected: Collection[str], scratch: Path, mirror: Mirror
) -> list[Export]:
    """A table for each file. Files with one header, and names that differ only in digits, share a table."""
    series: dict[tuple[str | None, object], Export] = {}
    seen: set[tuple[object, Path]] = set()
    for table, pattern in map(split_source, sources):
        address = parse_address(pattern)
        if address and address.table:
            rows, name = DatabaseTable(address), as_name(table or address.table.rpartition(".")[2])
            series[None, str(address)] = Export(
                name, [rows], list(map(clean_name, rows.columns)), rows.sure_types
            )
            continue
        for path in expand(mirror.copy(address) if address else pattern):
            sample = sample_file(path, scratch=scratch, rows=1, expected=expected)
            key = (table, None if table else (series_name(path), frozenset(map(column_key, sample.names))))
            name = as_name(table) if table else _lasting_name(path)
            export = series.setdefault(key, Export(name, [], sample.names, sample.types, sample.separator))
            if (key, path) not in seen:
                seen.add((key, path))
                export.paths.append(path)
            if not table and len(export.paths) > 1:
                export.name = series_name(path)
    taken: set[str] = set()
    for export in series.values():
        export.name = unused_name(export.name, taken)
    return list(series.values())


def _lasting_name(path: Path) -> str:
    """Without the period, so that next month's file finds its table."""
    return series_name(path) if re.search(_PERIOD, table_name(path)) else table_name(path)


def unused_name(name: str, taken: set[str]) -> str:
    """Numbers the name if it is `taken`, and adds the result to `taken`."""
    unused = next(n for n in (name, *(f"{name}_{i}" for i in range(2, len(taken) + 3))) if n not in taken)
    taken.add(unused)
    return unused


def load(db: Connection, export: Export, scratch: Path, progress: Progress | None) -> list[str]:
    """Reads all rows, as text unless the files declare types. Returns the reader's warnings."""
    known, warnings = None, []
    ids = [export.id_column] if export.id_column and export.unit != EACH_ROW else []
    for index, path in enumerate(export.paths):
        into = "next_file" if index else export.relation
        expected = Expected({}, known, ids, export.header)
        read = read_file(db, path, into, expected, scratch=scratch, skip_bad_rows=True, progress=progress)
        known = read.columns
        export.rows += read.rows
        warnings += read.warnings
        if read.skipped:
            warnings.append(f"Ingest will stop at such rows of {path} unless you pass --skip-bad-rows.")
        if index:
            db.execute(f"INSERT INTO {export.relation} BY NAME FROM {into}; DROP TABLE {into}")
    if export.unit == EACH_ROW:
        db.execute(f"ALTER TABLE {export.relation} ADD COLUMN {EACH_ROW} UUID DEFAULT uuid()")
    return warnings


def link(db: Connection, exports: Sequence[Export]) -> None:
    """Gives a unit to each table that refers to one which has a unit."""
    parents = [export for export in exports if export.unit]
    for parent in parents:  # Grows as it goes, so that grandchildren are found too.
        for child in exports:
            if child.unit or child.public or not (found := _reference(db, child, parent)):
                continue
            via, key = found
            if key == parent.unit:
                child.unit = via
            else:
                child.unit = Reference(via=via, references=f"{parent.name}.{key}")
                parent.keys.add(key)
            parents.append(child)


def _reference(db: Connection, child: Export, parent: Export) -> tuple[str, str] | None:
    """Finds the child's column and the parent's key that it refers to, by both name and values.

    Values alone won't do: small whole numbers match any serial id by chance.
    """
    for key in sorted(parent.header, key=lambda name: name != parent.unit):
        for via in child.header:
            if not _named_alike(via, key, parent.name):
                continue
            ids, vias = (
                f"SELECT CAST({quote_name(column)} AS VARCHAR) AS id FROM {export.relation}"
                for export, column in ((parent, key), (child, via))
            )
            (unique,) = one_row(db, f"SELECT count(id) = count(DISTINCT id) FROM ({ids})")
            (share,) = one_row(db, f"SELECT avg((id IN ({ids}))::INTEGER) FROM ({vias}) WHERE id IS NOT NULL")
            if (unique or key == parent.unit) and (share or 0) >= _MATCHED_SHARE:
                return via, key
    return None


def _named_alike(via: str, key: str, parent: str) -> bool:
    """order_id and order_id; l_orderkey and o_orderkey; order_id and orders.id."""
    ours, theirs = ("".join(word for word in words_of(name).split() if len(word) > 1) for name in (via, key))
    if theirs == "id":
        return ours in (parent.replace("_", "") + "id", parent.replace("_", "").removesuffix("s") + "id")
    return is_key_name(key) and ours == theirs
