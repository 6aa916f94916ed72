"""One table's sources of a batch: read, checked, and stamped with person and chunk, all on the executors."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from chunks.ingest import row_checks
from chunks.ingest.row_checks import Check
from chunks.ingest.staging import FILE, SourceFile, referenced_keys, unit_column
from chunks.spark import checks
from chunks.spark.checks import id_text
from chunks.spark.cluster import Frame
from chunks.spark.dialect import spark_name
from chunks.spark.reading import Typed, match
from chunks.spark.sources import Found, read_cells
from chunks.spark.workspace import SparkWorkspace, stamped
from chunks.store.report import counted
from policy.calendar import TIMELESS
from policy.errors import BadInput
from policy.model import Reference
from policy.types import quote_name
from rewriter.plan import CHUNK, PERSON

_FAULT = "_line_fault"
_PARENT = "_line_parent"


@dataclass(frozen=True)
class Arrival:
    table: str
    files: Sequence[SourceFile]
    sources: Sequence[Found]
    support: bool
    """They were counted in an earlier batch, and only serve joins now."""


def stamp(work: SparkWorkspace, arrival: Arrival, typed: Typed, *, skip_bad_rows: bool) -> None:
    """Make the rows visible in the workspace. A parent must be stamped before its children."""
    table, spec = arrival.table, work.policy.tables[arrival.table]
    unit = str(unit_column(work.policy, table))
    tests = [*checks.cell_checks(typed), *row_checks.own_checks(work, table, arrival.files, unit, spark_name)]
    if isinstance(spec.unit, Reference):
        rows = _through_parent(work, arrival, typed, spec.unit)
        tests += _parent_checks(work, arrival, spec.unit)
    else:
        chunk = f"DATE '{TIMELESS}'"
        if spec.time:
            chunk = f"CAST(date_trunc('{spec.time.chunk}', {spark_name(spec.time.column)}) AS DATE)"
        rows = typed.frame.selectExpr("*", f"{chunk} AS {CHUNK}")
        if not arrival.support:
            text = id_text(unit)
            tests += row_checks.style_checks(unit, work.contents.id_style, text, checks.all_digits(text))
    fault = " ".join(f"WHEN {test.fails} THEN {number}" for number, test in enumerate(tests))
    columns = [spark_name(name) for name in stamped(typed.columns)]
    rows = work.engine.keep(rows.selectExpr(*columns, FILE, f"CASE {fault} END AS {_FAULT}"))
    _account(work, arrival, typed, rows, tests, skip_bad_rows)
    rows = rows.where(f"{_FAULT} IS NULL").selectExpr(*columns)
    if arrival.support:  # Its rows in open chunks are stored already, or were erased on request.
        rows = rows.where(f"{CHUNK} < DATE '{work.watermark(table)}'")
    view = quote_name(f"{'support' if arrival.support else 'new'}_{table}")
    work.engine.name(view, rows)
    (work.support if arrival.support else work.new)[table] = view
    for key in referenced_keys(work.policy, table):
        checks.check_unique(work.frame(table, support=True), table, key)


def _through_parent(work: SparkWorkspace, arrival: Arrival, typed: Typed, unit: Reference) -> Frame:
    from pyspark.sql.functions import expr

    row_checks.require_parent(work, arrival.table, unit)
    # Spark's own cast would merge '01' and 1.
    alike = typed.columns[unit.via] == work.contents.tables[unit.parent].facts.columns[unit.key]
    key, via = map(spark_name if alike else id_text, (unit.key, unit.via))
    parents = work.frame(unit.parent, support=True).selectExpr(f"{key} AS {_PARENT}", PERSON, CHUNK)
    return typed.frame.join(parents, expr(f"{via} = {_PARENT}"), "left")


def _parent_checks(work: SparkWorkspace, arrival: Arrival, unit: Reference) -> list[Check]:
    files = arrival.files
    periods = row_checks.parent_period_checks(work, arrival.table, unit, files, CHUNK, spark_name)
    return [
        row_checks.orphan_check(work, unit, files, f"{_PARENT} IS NULL", support=arrival.support),
        *(check._replace(fails=f"{check.fails} AND {outside}") for check, outside in periods),
    ]


def _account(
    work: SparkWorkspace, arrival: Arrival, typed: Typed, rows: Frame, tests: Sequence[Check], skipping: bool
) -> None:
    """Stops at bad rows or reports them, in one pass that also puts the rows on the executors' disks."""
    from pyspark.sql.functions import count, lit

    several = len(arrival.sources) > 1 and arrival.sources[0].format == "parquet"
    filled = [count(spark_name(name)) for name in typed.columns] if several else []
    read: Counter[int] = Counter()
    found = rows.groupBy(_FAULT, FILE).agg(count(lit(1)), *filled).collect()
    for file in {row[1] for row in found if 0 in row[3:]}:  # Spark fills in a column that one file lacks.
        source = arrival.sources[file]
        expected = replace(typed.expected, known=typed.columns)
        match(read_cells(work.engine.spark, [source], ()), source, expected, [])
    for fault, file, size, *_ in sorted(found, key=lambda row: (row[0] is None, row[0], row[1])):
        read[file] += size
        if fault is None:
            continue
        test = tests[fault]
        where = arrival.sources[file].shown + (f", column {test.column}" if test.column else "")
        what = f"{counted(size, 'row')} of {arrival.table} {test.problem}."
        if not (test.may_skip and (skipping or arrival.support)):
            more = " Or pass --skip-bad-rows to leave such rows out." if test.may_skip else ""
            raise BadInput(f"{where}: {what}", test.hint + more)
        if not arrival.support:
            work.report.rows_left_out += size
            work.report.warnings.append(f"{where}: left out {what}")
    if not arrival.support:
        sources = arrival.sources
        origin = sources[0].shown if len(sources) == 1 else counted(len(sources), "file")
        work.report.events.append(f"{arrival.table}: read {counted(read.total(), 'row')} from {origin}")
        work.report.rows_read[arrival.table] = read.total()
