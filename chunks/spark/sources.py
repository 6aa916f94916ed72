"""Finds and opens Spark's inputs: files at any path that it reads, or a table of its catalog."""

import csv
import hashlib
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pyarrow as pa

from chunks.ingest.inputs import changed_while_read
from chunks.reading import digest
from chunks.reading.source import column_key
from chunks.spark.cluster import Frame, Spark
from chunks.spark.dialect import spark_name, spark_text
from chunks.spark.slices import Batches
from policy.errors import BadInput

CATALOG = "catalog:"
PLACE = "_line_place"
MALFORMED = "_line_malformed"
_PARQUET = (".parquet", ".pq")
_OTHER_FORMATS = r"(?i)\.(json|jsonl|ndjson|xlsx|xls|orc|avro|zip)(\.gz)?$"
_SEPARATORS = (",", "\t", ";", "|")
_BLANKS = " "
_FACTS = ("place", "size", "changed")


@dataclass(frozen=True)
class Found:
    """An `Input` that Spark reads."""

    place: str
    """A URI as Spark spells it, or catalog:NAME."""
    digest: str
    stat: tuple[int, int] = (0, 0)
    holds_other_time = False

    @property
    def name(self) -> str:
        return unquote(re.sub("^file:/+", "/", self.place))

    @property
    def format(self) -> str:
        if self.place.startswith(CATALOG):
            return "table"
        return "parquet" if self.place.lower().endswith(_PARQUET) else "text"


@dataclass(frozen=True)
class Cells:
    """An input's unparsed cells. `frame` has c0, c1, ... for `names`, then PLACE and MALFORMED."""

    frame: Frame
    names: list[str]
    separator: str = ""
    """The mark between a text file's cells. Empty for Parquet and tables, whose cells have types."""


def is_remote(pattern: str) -> bool:
    return pattern.startswith(CATALOG) or bool(re.match(r"\w+:/", pattern))


def file_uri(path: Path) -> str:
    return f"file://{_escaped(str(path)) if path.is_file() else path}"


def contents(spark: Spark, pattern: str) -> list[tuple[str, bytes]]:
    """Each matching file's place and bytes. They come to the driver, so it is for public tables only."""
    return sorted(_listed(spark, [pattern]).select("place", "content").collect())


def find(spark: Spark, pattern: str) -> list[Found]:
    """The inputs that match. A file's digest is the same as on DuckDB, so no engine ingests it twice."""
    if pattern.startswith(CATALOG):
        return [_table_digest(spark, pattern)]
    if not is_remote(pattern):
        path = os.path.abspath(os.path.expanduser(pattern))
        pattern = f"file://{_escaped(path) if os.path.exists(path) else path}"
    files = _listed(spark, [pattern])
    local = files.where("place LIKE 'file:%'").select(*_FACTS)
    local = local.mapInArrow(_digest_files, "place string, size long, changed long, digest string")
    other = files.where("place NOT LIKE 'file:%'").selectExpr(*_FACTS, "sha2(content, 256)")
    rows = sorted(local.union(other).collect())
    found = [Found(place, sha, (size, changed)) for place, size, changed, sha in rows]
    if not found:
        raise _no_file(pattern)
    for file in found:
        if re.search(_OTHER_FORMATS, file.place):
            raise BadInput(f"{file.name}: Spark reads only Parquet and CSV.", "Use the DuckDB engine for it.")
    return found


def check_unchanged(spark: Spark, sources: Sequence[Found]) -> None:
    """Stop if a source has changed: Spark reads lost parts again, and they might escape the clipping."""
    files = [each for each in sources if each.format != "table"]
    listed = _listed(spark, _paths(files)).select(*_FACTS).collect() if files else []
    now = {place: (size, changed) for place, size, changed in listed}
    for each in sources:
        if each.format == "table":
            same = _table_digest(spark, each.place) == each
        else:
            same = now.get(each.place) == each.stat
        if not same:
            raise changed_while_read(each)


def read_cells(spark: Spark, sources: Sequence[Found], expected: Collection[str]) -> Cells:
    """Open one catalog table, or files that share a format and their columns."""
    first, place = sources[0], "_metadata.file_path"
    if first.format == "table":
        frame, place = spark.table(first.place.removeprefix(CATALOG)), spark_text(first.place)
    elif first.format == "parquet":
        frame = spark.read.option("mergeSchema", True).parquet(*_paths(sources))
    else:
        return _delimited(spark, sources, expected)
    return _cells(frame, frame.columns, [spark_name(name) for name in frame.columns], place, "false")


def _cells(
    frame: Frame, names: list[str], cells: list[str], place: str, bad: str, between: str = ""
) -> Cells:
    numbered = (f"{cell} AS c{index}" for index, cell in enumerate(cells))
    return Cells(frame.selectExpr(*numbered, f"{place} AS {PLACE}", f"{bad} AS {MALFORMED}"), names, between)


def _delimited(spark: Spark, sources: Sequence[Found], expected: Collection[str]) -> Cells:
    # A line comes to the driver only if it names every column, so a row never does.
    named = " AND ".join(f"contains(lower(value), {spark_text(key)})" for key in expected) or "true"
    top = spark.read.text(_paths(sources[:1])).where(named).limit(1).collect()
    header = top[0][0].removeprefix("\ufeff") if top else ""
    splits = {mark: next(csv.reader([header], delimiter=mark), []) for mark in _SEPARATORS}
    splits[_BLANKS] = header.split()
    separator = max(splits, key=lambda mark: len({*map(column_key, splits[mark])} & {*expected}))
    names = splits[separator]
    if not names:
        raise BadInput(
            f"{sources[0].name}: its first line is not a header with {', '.join(expected)}.",
            "On Spark, a text file is UTF-8 and starts with its header. Parquet files end in .parquet.",
        )
    if separator == _BLANKS:
        return _spaced(spark, sources, header, names)
    from pyspark.sql.types import StringType, StructField, StructType

    schema = StructType([StructField(name, StringType()) for name in [*names, MALFORMED]])
    frame = spark.read.csv(
        _paths(sources),
        schema,
        sep=separator,
        escape='"',
        header=True,
        multiLine=True,
        enforceSchema=False,  # Every file's header is checked.
        unescapedQuoteHandling="STOP_AT_CLOSING_QUOTE",
        columnNameOfCorruptRecord=MALFORMED,
    )
    cells = [spark_name(name) for name in names]
    bad = f"{MALFORMED} IS NOT NULL OR " + _not_utf8(f"concat_ws('', {', '.join(cells)})")
    return _cells(frame, names, cells, "_metadata.file_path", bad, separator)


def _spaced(spark: Spark, sources: Sequence[Found], header: str, names: list[str]) -> Cells:
    """Opens text files whose columns have blanks between them. All must have the first one's header."""
    lines = spark.read.text(_paths(sources))
    is_header = f"replace(value, '\ufeff') = {spark_text(header)}"
    headed = lines.where(is_header).select("_metadata.file_path").distinct().count() if sources[1:] else 1
    if headed != len(sources):
        raise BadInput(f"Not every file has the header of {sources[0].name}.", "Ingest them one by one.")
    words = r"regexp_extract_all(value, '[^ \\t]+', 0)"
    cells = [f"get({words}, {index})" for index in range(len(names))]
    bad = f"size({words}) NOT IN (0, {len(names)}) OR contains(value, '\"') OR {_not_utf8('value')}"
    return _cells(lines.where(f"NOT {is_header}"), names, cells, "_metadata.file_path", bad, _BLANKS)


def _not_utf8(text: str) -> str:
    return f"contains(make_valid_utf8({text}), '\ufffd')"


def _escaped(path: str) -> str:
    return re.sub(r"([*?\[\]{}\\])", r"\\\1", path)


def _paths(files: Sequence[Found]) -> list[str]:
    return [_escaped(unquote(file.place)) for file in files]


def _no_file(pattern: str) -> BadInput:
    return BadInput(
        f"{pattern.removeprefix('file://')!r} matches no file that Spark can see.",
        "Give a file, folder, glob or URI that every executor can read, or catalog:NAME for a table.",
    )


def _listed(spark: Spark, patterns: list[str]) -> Frame:
    from pyspark.errors import AnalysisException

    try:
        files = spark.read.format("binaryFile").option("recursiveFileLookup", True).load(patterns)
        _ = files.columns  # Connect looks only now.
    except AnalysisException:
        raise _no_file(patterns[0]) from None
    facts = ["_metadata.file_path AS place", "length AS size", "unix_micros(modificationTime) AS changed"]
    return files.selectExpr(*facts, "content")


def _digest_files(files: Batches) -> Iterator[pa.RecordBatch]:
    """Adds each local file's digest. It streams the file, which Spark's own sha2 would hold in memory."""
    for batch in files:
        paths = (Path(unquote(urlsplit(place).path)) for place in batch["place"].to_pylist())
        yield batch.append_column("digest", pa.array(map(digest, paths), pa.string()))


def catalog_table(spark: Spark, place: str) -> Frame:
    from pyspark.errors import AnalysisException

    try:
        table = spark.table(place.removeprefix(CATALOG))
        _ = table.columns
    except AnalysisException:
        raise BadInput(f"Spark has no table {place!r}.", "Write it as catalog:DATABASE.TABLE.") from None
    return table


def _table_digest(spark: Spark, place: str) -> Found:
    table = catalog_table(spark, place)
    row = ", ".join(f"{name}, isnull({name})" for name in map(spark_name, table.columns))
    (totals,) = table.selectExpr("count(*)", f"sum(CAST(xxhash64({row}) AS DECIMAL(38, 0)))").collect()
    return Found(place, hashlib.sha256(repr((table.columns, *totals)).encode()).hexdigest())
