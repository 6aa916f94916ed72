"""The columns of a file that `hushql sketch build` needs, read by the same rules as an ingest."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.compute as pc

from chunks.reading import Expected, expand, read_file, sample_file
from chunks.reading.source import column_key
from chunks.store.duck import Connection, connect, one_row
from policy.errors import BadInput, did_you_mean
from policy.model import Column
from policy.types import DATE, DOUBLE, INTEGER, TEXT, TIMESTAMP, SqlType, quote_name
from sketches.values import not_ids

_KINDS = {
    "id": TEXT,
    "text": TEXT,
    "integer": INTEGER,
    "double": DOUBLE,
    "date": DATE,
    "timestamp": TIMESTAMP,
}


@dataclass(frozen=True)
class SketchColumns:
    """`warnings` depend on the rows: they are for the owner's eyes only."""

    values: pa.ChunkedArray
    units: pa.ChunkedArray | None
    warnings: list[str]


def read_columns(
    pattern: str, column: str, value_type: str, unit: str | None = None, skip_bad_rows: bool = False
) -> SketchColumns:
    """Reads the column of values, and that of units if named, from a file, a glob or a folder."""
    kinds = {column: _KINDS[value_type]}
    if unit is not None:
        unit = column if column_key(unit) == column_key(column) else unit
        kinds.setdefault(unit, TEXT)
    declared = {name: Column(type=kind) for name, kind in kinds.items()}
    ids = [name for name, kind in kinds.items() if kind in (TEXT, INTEGER)]
    parts, warnings = [], []
    with TemporaryDirectory(prefix="hushql-sketch-") as folder, closing(connect(Path(folder))) as db:
        scratch = Path(folder)
        for path in expand(pattern):
            native, others = _header(path, list(kinds), scratch)
            expected = Expected(declared, id_columns=ids, required=kinds, ignore=others)
            report = read_file(db, path, "source", expected, scratch=scratch, skip_bad_rows=skip_bad_rows)
            if value_type == "id":
                _check_ids(db, column, native)
            warnings += report.warnings
            parts.append(db.sql(f"SELECT {', '.join(map(quote_name, kinds))} FROM source").to_arrow_table())
            db.execute("DROP TABLE source")
    rows = pa.concat_tables(parts)
    values, units = rows.column(0), None if unit is None else rows.column(list(kinds).index(unit))
    return SketchColumns(values, units, warnings + _doubts(values, units, value_type))


def _header(path: Path, wanted: list[str], scratch: Path) -> tuple[SqlType | None, list[str]]:
    """The type that the file gives the first wanted column, and the names of the columns to leave out."""
    sample = sample_file(path, scratch=scratch, rows=0, expected=wanted)
    spelled = {column_key(name): name for name in sample.names}
    for name in wanted:
        if column_key(name) not in spelled:
            raise BadInput(f"{path} has no column {name!r}.", did_you_mean(name, sample.names))
    keys = [column_key(name) for name in wanted]
    return sample.types.get(spelled[keys[0]]), [name for key, name in spelled.items() if key not in keys]


def _check_ids(db: Connection, column: str, native: SqlType | None) -> None:
    """Refuses ids but whole numbers and text: only those are spelled alike in a typed file and in CSV."""
    if native is None or native == INTEGER:
        return
    if native == TEXT:
        pattern, what = r"\\x[0-9A-F]{2}", "raw bytes"  # as the reader spells those that are not UTF-8
    elif native.is_number:
        pattern, what = "[.e]", "fractions"
    else:
        raise not_ids(f"of type {native}")
    if one_row(db, f"SELECT bool_or(regexp_matches({quote_name(column)}, '{pattern}')) FROM source")[0]:
        raise not_ids(what)


def _doubts(values: pa.ChunkedArray, units: pa.ChunkedArray | None, value_type: str) -> list[str]:
    doubts = []
    if values.null_count == len(values):
        doubts.append("The column has no values, so the sketch is of an empty set.")
    if units is not None and units.null_count:
        doubts.append(f"Rows without a unit were left out: {units.null_count:,}.")
    if value_type == "id" and pc.any(pc.match_substring_regex(values, "^0[0-9]+$")).as_py():
        doubts.append(
            "Some ids have leading zeros, and 017 is not the id 17. "
            "If the other party holds them as numbers, use --type integer."
        )
    return doubts
