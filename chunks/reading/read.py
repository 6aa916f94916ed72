"""One file into one typed DuckDB table."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import duckdb

from chunks.reading.cells import Field
from chunks.reading.faults import Inspector
from chunks.reading.fields import Expected, match_fields
from chunks.reading.formats import open_source
from chunks.reading.loading import Irregular, load
from chunks.reading.source import OpenFile, Progress, Rows, Scan
from chunks.reading.styles import infer_types, survey
from chunks.reading.units import is_currency, usual
from chunks.store.duck import Connection, one_row
from chunks.store.report import counted
from policy.types import SqlType

SURVEY_ROWS = 2048


@dataclass(frozen=True)
class ReadReport:
    columns: dict[str, SqlType]
    rows: int
    skipped: int
    warnings: list[str]
    units: dict[str, str]
    """The currency or unit of each column of numbers, which may be empty."""


def read_file(
    db: Connection,
    path: Path | Rows,
    into: str,
    expected: Expected,
    *,
    scratch: Path,
    public: bool = False,
    skip_bad_rows: bool = False,
    progress: Progress | None = None,
) -> ReadReport:
    """Creates the table `into` (a quoted name), with `_line` last. On BadInput there is no such table.

    Only a `public` table's types are inferred from its values. Call this outside a transaction.
    """
    with open_source(db, path, scratch, expected.names, progress) as source:
        fields, untyped = match_fields(source, expected, public=public)
        source.check_cells(
            [field.index for field in fields], [field.index for field in fields if field.is_id]
        )
        try:
            table = _load(db, into, source, fields, untyped if public else [], skip_bad_rows)
            skipped = _reject_bad_rows(table, source, skip_bad_rows)
            table.warn()
            rows = _finish(db, into)
        except BaseException:
            with suppress(duckdb.Error):
                db.execute(f"DROP TABLE IF EXISTS {into}")
            raise
    columns = {field.name: field.kind for field in table.fields}
    units = {f.name: f.unit and usual(db, f.unit) for f in table.fields if f.kind.is_number}
    return ReadReport(columns, rows, skipped, source.job.warnings, units)


def _load(
    db: Connection, into: str, source: OpenFile, fields: list[Field], infer: list[int], skipping: bool
) -> Inspector:
    def with_inferred_types(scan: Scan) -> list[Field]:
        inferred = infer_types(db, scan.sql, infer)
        return [replace(field, kind=inferred.get(field.index, field.kind)) for field in fields]

    def careful_scan(typed: list[Field]) -> Scan:
        return source.careful_scan({field.index: field.kind for field in typed})

    if scan := source.direct_scan():
        try:
            return _load_in_style(db, into, source, scan, with_inferred_types(scan), skipping)
        except (Irregular, duckdb.InvalidInputException):
            if source.native:
                raise
    typed = with_inferred_types(careful_scan(fields)) if infer else fields
    return _load_in_style(db, into, source, careful_scan(typed), typed, skipping)


def _load_in_style(
    db: Connection, into: str, source: OpenFile, scan: Scan, fields: list[Field], skipping: bool
) -> Inspector:
    """The first rows suggest each column's style. A later cell that they don't settle, or that contradicts
    them, is left unread, and then the whole column is surveyed."""

    def load_with(styled: list[Field]) -> Inspector:
        load(db, into, scan, styled, source.job)
        return Inspector(db, into, styled, source.job)

    styled = {field.index: field for field in fields}
    unsettled = {field.index: field for field in fields if field.needs_survey}
    early = survey(db, f"{scan.sql} LIMIT {SURVEY_ROWS}", list(unsettled.values()), source.separator)
    styled |= {index: found.applied(unsettled[index]) for index, found in zip(unsettled, early, strict=True)}
    table = load_with(list(styled.values()))
    doubtful = [field for field in table.bad_cells() if field.is_spelled]
    for field, found in zip(doubtful, survey(db, scan.sql, doubtful, source.separator), strict=True):
        # Skipping the cells of one style would leave the ambiguous ones read in the other.
        if (
            field.needs_style
            and found.ambiguous
            and (not found.styles or (len(found.styles) > 1 and skipping))
        ):
            raise table.ambiguity(field, found)
        mixed = list(dict.fromkeys([*filter(is_currency, [usual(db, field.unit)]), *found.currencies]))
        if len(mixed) > 1 and not field.is_id:
            raise table.mixed_currencies(field, mixed)
        if field.index in unsettled:
            styled[field.index] = found.applied(unsettled[field.index])
    return table if list(styled.values()) == table.fields else load_with(list(styled.values()))


def _reject_bad_rows(table: Inspector, source: OpenFile, skipping: bool) -> int:
    table.delete_trimmings()
    found = [source.malformed, *table.stray_rows(), *table.bad_cells().values()]
    faults = sorted((fault for fault in found if fault.count), key=lambda fault: fault.line)
    for fault in faults:
        problem = f"{fault.problem} ({counted(fault.count, 'such row')})"
        if not skipping:
            hint = f"{fault.hint} --skip-bad-rows leaves such rows out."
            raise source.job.error(problem, hint, fault.line, fault.column)
        source.job.warn(f"left out: {problem}", fault.line, fault.column)
    return source.malformed.count + table.delete_bad_rows() if faults else 0


def _finish(db: Connection, into: str) -> int:
    db.execute(f"DELETE FROM {into} WHERE _line_blank")
    db.execute(f"ALTER TABLE {into} DROP _line_blank; ALTER TABLE {into} DROP _line_odd")
    return int(one_row(db, f"SELECT count(*) FROM {into}")[0])
