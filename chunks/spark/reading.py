"""Reads a table's inputs as one Spark frame, with the types that the policy and earlier batches give."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sqlglot import exp

from chunks.ingest.arrival import FILE, Arrival, Check
from chunks.ingest.erased import tombstones
from chunks.reading.cells import Field
from chunks.reading.fields import Expected, match_fields
from chunks.reading.read import SURVEY_ROWS
from chunks.reading.source import Job, OpenFile, clean_name
from chunks.spark.cluster import Frame, Spark
from chunks.spark.dialect import spark_name, spark_type
from chunks.spark.parsing import ERASED, UNREAD, Parser, find_styles
from chunks.spark.sources import MALFORMED, PLACE, Cells, Found, read_cells
from policy.errors import BadInput
from policy.model import Reference
from policy.types import SqlType
from rewriter.plan import CHUNK, PERSON, SUBJECT

_NATIVE = {
    **dict.fromkeys(("tinyint", "smallint", "int", "bigint"), "BIGINT"),
    **dict.fromkeys(("timestamp", "timestamp_ntz"), "TIMESTAMP"),
    **dict.fromkeys(("float", "double"), "DOUBLE"),
    **{"boolean": "BOOLEAN", "date": "DATE", "string": "VARCHAR", "binary": "VARCHAR", "void": "VARCHAR"},
}
_AS_NEAREST = {
    **dict.fromkeys(("tinyint", "smallint", "int"), "CAST({} AS BIGINT)"),
    **dict.fromkeys(("binary", "void"), "make_valid_utf8(CAST({} AS STRING))"),
    "float": "CAST(CAST({} AS STRING) AS DOUBLE)",  # 0.1 stays 0.1
    "timestamp": "CAST({} AS TIMESTAMP_NTZ)",
}


def type_in_spark(type: SqlType) -> str:
    return spark_type(exp.DataType.build(type.sql, dialect="duckdb"))


def read_typed(
    spark: Spark, rows: Arrival[Found], known: Mapping[str, SqlType] | None
) -> tuple[Frame, list[Field], Expected]:
    """The frame has the columns that `Parser.parse` gives."""
    work, table, spec, sources = rows.work, rows.table, rows.spec, rows.inputs
    expected = rows.expected(known)
    if len({each.place if each.format == "table" else each.format for each in sources}) > 1:
        raise BadInput(
            f"The sources of {table} are of several kinds.",
            "On Spark, a batch gives each table Parquet files, text files, or one catalog table.",
        )
    cells = read_cells(spark, sources, expected.names)
    fields = match(cells, sources[0], expected, work.report.warnings)
    frame = _nearest_types(cells, fields)
    fields = _with_styles(frame, fields, cells.separator)
    rows.units |= {field.name: field.unit for field in fields if field.kind.is_number}
    own_unit = next((field for field in fields if field.name == spec.unit), None)
    numbers = {each.place: number for number, each in enumerate(sources)}
    key, stones = work.home.key("person"), tombstones(rows)
    own_table = None if isinstance(spec.unit, Reference) else table
    row_key = next((field for field in fields if field.name in rows.referenced_keys[:1]), None)
    parser = Parser(
        fields, numbers, bool(cells.separator), own_unit, key, rows.unit_column, stones, own_table, row_key
    )
    schema = [f"{spark_name(field.name)} {type_in_spark(field.kind)}" for field in fields]
    schema += [f"{FILE} int", f"{UNREAD} int", *([f"{PERSON} long"] if own_table else [])]
    schema += [f"{ERASED} date"] if stones else []
    return frame.mapInArrow(parser.parse, ", ".join(schema)), fields, expected


def cell_checks(fields: Sequence[Field]) -> Iterator[Check]:
    """Find the rows that the parser marked as unreadable."""
    hint = "Remove notes and footers, and quote cells that hold the separator."
    yield Check(f"{UNREAD} = -1", "", "that don't fit the header, or aren't UTF-8", hint)
    for place, field in enumerate(fields):
        # The cells may be in a second style. Skipping them would leave the ambiguous ones misread.
        hint = "Correct the cells, or declare the column's format, which also lets --skip-bad-rows skip them."
        hint = hint if field.needs_style else "Correct the cells, or declare another type."
        problem = f"with a cell that can't be read as {field.kind}"
        yield Check(f"{UNREAD} = {place}", field.name, problem, hint, may_skip=not field.needs_style)


def match(cells: Cells, first: Found, expected: Expected, warnings: list[str]) -> list[Field]:
    source = OpenFile(Job(first.name, Path(), warnings=warnings))
    source.names = [clean_name(name) for name in cells.names]
    types = [type for _, type in cells.frame.dtypes]
    if not cells.separator:
        source.native = [_NATIVE.get(type, type.upper()) for type in types]
        source.instants = [index for index, type in enumerate(types) if type == "timestamp"]
    fields, _ = match_fields(source, expected)
    for field in fields:
        way_out = "List it under `ignore` in the policy."
        if types[field.index] not in _NATIVE and not types[field.index].startswith("decimal"):
            raise source.job.error(
                f"Spark has {field.name} as {types[field.index]}, which isn't read", way_out
            )
        if field.name.lower() in (PERSON, CHUNK, SUBJECT, FILE):
            raise source.job.error(f"hushql uses the column name {field.name} itself", way_out)
    return fields


def _nearest_types(cells: Cells, fields: Sequence[Field]) -> Frame:
    types: Mapping[str, Any] = dict(cells.frame.dtypes)
    names = [f"c{field.index}" for field in fields]
    plain = "make_valid_utf8({})" if cells.separator else "{}"
    columns = (f"{_AS_NEAREST.get(types[name], plain).format(name)} AS {name}" for name in names)
    return cells.frame.selectExpr(*columns, PLACE, MALFORMED)


def _with_styles(frame: Frame, fields: list[Field], separator: str) -> list[Field]:
    """The first rows settle each style. A later cell in another style is left unread, and stops the batch."""
    unsettled = [field for field in fields if field.needs_survey]
    if not unsettled:
        return fields
    find = partial(find_styles, unsettled, separator)
    found = frame.limit(SURVEY_ROWS).mapInArrow(find, "style string, unit string").collect()
    styled = {
        f.index: replace(f, style=row[0], unit=row[1]) for f, row in zip(unsettled, found, strict=False)
    }
    return [styled.get(field.index, field) for field in fields]
