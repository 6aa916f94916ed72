"""A table's sources as one typed frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from sqlglot import exp

from chunks.ingest.staging import FILE, referenced_keys, unit_column
from chunks.reading.cells import Field
from chunks.reading.fields import Expected, match_fields
from chunks.reading.read import SURVEY_ROWS
from chunks.reading.source import Job, OpenFile, clean_name
from chunks.sealing.workspace import Workspace
from chunks.spark.cluster import Frame, Spark
from chunks.spark.dialect import spark_name, spark_type
from chunks.spark.parsing import UNREAD, Parser, find_styles
from chunks.spark.sources import MALFORMED, PLACE, Cells, Found, read_cells
from policy.errors import BadInput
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


@dataclass(frozen=True)
class Typed:
    frame: Frame
    """As `Parser.parse` gives it."""
    fields: list[Field]
    expected: Expected

    @property
    def columns(self) -> dict[str, SqlType]:
        return {field.name: field.kind for field in self.fields}


def type_in_spark(type: SqlType) -> str:
    return spark_type(exp.DataType.build(type.sql, dialect="duckdb"))


def read_typed(spark: Spark, work: Workspace, table: str, sources: Sequence[Found]) -> Typed:
    spec, stored = work.policy.tables[table], work.contents.tables.get(table)
    unit = unit_column(work.policy, table)
    ids = [*([unit] if unit else []), *referenced_keys(work.policy, table)]
    required = [*ids, *([spec.time.column] if spec.time else [])]
    expected = Expected(spec.columns, stored.facts.columns if stored else None, ids, required, spec.ignore)
    if len({each.place if each.format == "table" else each.format for each in sources}) > 1:
        raise BadInput(
            f"The sources of {table} are of several kinds.",
            "On Spark, a batch gives each table Parquet files, text files, or one catalog table.",
        )
    cells = read_cells(spark, sources, expected.names)
    fields = match(cells, sources[0], expected, work.report.warnings)
    frame = _nearest_types(cells, fields)
    fields = _with_styles(frame, fields, cells.separator)
    own_unit = next((field for field in fields if field.name == spec.unit), None)
    numbers = {each.place: number for number, each in enumerate(sources)}
    parser = Parser(fields, numbers, bool(cells.separator), own_unit, work.home.key("person"))
    schema = [f"{spark_name(field.name)} {type_in_spark(field.kind)}" for field in fields]
    schema += [f"{FILE} int", f"{UNREAD} int", *([f"{PERSON} long"] if own_unit else [])]
    return Typed(frame.mapInArrow(parser.parse, ", ".join(schema)), fields, expected)


def match(cells: Cells, first: Found, expected: Expected, warnings: list[str]) -> list[Field]:
    source = OpenFile(Job(Path(first.shown), Path(), warnings=warnings))
    source.names = [clean_name(name) for name in cells.names]
    types = [type for _, type in cells.frame.dtypes]
    if not cells.separator:
        source.native = [_NATIVE.get(type, type.upper()) for type in types]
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
    unsettled = [field for field in fields if field.needs_style]
    if not unsettled:
        return fields
    found = frame.limit(SURVEY_ROWS).mapInArrow(partial(find_styles, unsettled, separator), "style string")
    styles = {field.index: row[0] for field, row in zip(unsettled, found.collect(), strict=False)}
    return [replace(field, style=styles.get(field.index)) for field in fields]
