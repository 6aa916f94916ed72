"""The checks beyond `chunks.ingest.row_checks`, which Spark makes in its own way. The driver learns only counts."""

from collections.abc import Iterator
from functools import reduce

from chunks.ingest.row_checks import ONE_SPELLING, Check, style_with
from chunks.spark.cluster import Frame
from chunks.spark.dialect import spark_name
from chunks.spark.parsing import UNREAD
from chunks.spark.reading import Typed
from chunks.spark.workspace import SparkWorkspace
from chunks.store.report import counted
from policy.errors import BadInput


def id_text(column: str) -> str:
    return f"CAST({spark_name(column)} AS STRING)"


def all_digits(text: str) -> str:
    return rf"{text} RLIKE '^\\d+\\z'"


def cell_checks(typed: Typed) -> Iterator[Check]:
    yield Check(
        f"{UNREAD} = -1",
        "",
        "that don't fit the header, or aren't UTF-8",
        "Remove notes and footers, and quote cells that hold the separator.",
    )
    for place, field in enumerate(typed.fields):
        # The cells may be in a second style. Skipping them would leave the ambiguous ones misread.
        hint = "Correct the cells, or declare the column's format, which also lets --skip-bad-rows skip them."
        hint = hint if field.needs_style else "Correct the cells, or declare another type."
        problem = f"with a cell that can't be read as {field.kind}"
        yield Check(f"{UNREAD} = {place}", field.name, problem, hint, may_skip=not field.needs_style)


def check_spellings(work: SparkWorkspace) -> None:
    """A person under two spellings would get twice the bound. It also settles the style to remember."""
    units = {
        name: unit for name in work.contents.tables if isinstance(unit := work.policy.tables[name].unit, str)
    }
    if not units.keys() & work.new.keys():
        return
    ids = (
        work.frame(name, support=True).selectExpr(f"{id_text(unit)} AS id") for name, unit in units.items()
    )
    plain = r"""CASE WHEN id RLIKE '^\\+?\\d+(\\.0*)?\\z' THEN regexp_extract(id, '^\\+?0*(\\d+)', 1)
        WHEN id RLIKE '^[0-9A-Fa-f-]{32,}\\z' THEN lower(replace(id, '-'))
        WHEN contains(id, '@') THEN lower(id) ELSE id END"""
    digits = all_digits("id")
    view = work.engine.name("ids", reduce(lambda a, b: a.union(b), ids).distinct())
    ((twice, shortest, padded),) = work.engine.spark.sql(
        f"""SELECT count_if(twice), min(shortest), max(padded) FROM (
            SELECT min(id) <> max(id) AS twice, min(length(id)) FILTER (WHERE {digits}) AS shortest,
                max(length(id)) FILTER (WHERE {digits} AND id LIKE '0_%') AS padded
            FROM {view} GROUP BY {plain})"""
    ).collect()
    if twice:
        columns = ", ".join(f"{name}.{unit}" for name, unit in units.items())
        raise BadInput(f"{columns}: {counted(twice, 'id')} with a second spelling.", ONE_SPELLING)
    work.contents.id_style = style_with(work.contents.id_style, shortest, padded)


def check_unique(rows: Frame, table: str, key: str) -> None:
    """Spark's rows have no order, so there is no first one to keep."""
    name = spark_name(key)
    keys = rows.selectExpr(f"{name} AS id").where("id IS NOT NULL")
    if repeats := keys.groupBy("id").count().where("count > 1").count():
        raise BadInput(
            f"{table}, column {key}: {counted(repeats, 'key')} that several rows have.",
            f"Other tables find their person through {table}.{key}, so it must be unique.",
        )
