"""The checks of `chunks.stamping` and `chunks.people`, in Spark. The driver learns only counts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

from chunks.catalog import IdStyle, Period
from chunks.report import counted
from chunks.retention import policy_range
from chunks.spark.cluster import Frame
from chunks.spark.dialect import spark_name
from chunks.spark.parsing import UNREAD
from chunks.spark.reading import Typed
from chunks.spark.workspace import SparkWorkspace
from chunks.staging import FILE, SourceFile
from policy.errors import BadInput

_ONE_SPELLING = "Write each person's id in one way everywhere; spreadsheets often drop leading zeros."
STATE_PERIOD = "State a period that holds them with --from and --to; rows for sealed time always need both."


@dataclass(frozen=True)
class Check:
    fails: str
    """A condition in Spark's SQL."""
    column: str | None
    problem: str
    """It follows "3 rows"."""
    hint: str
    may_skip: bool = True


def id_text(column: str) -> str:
    return f"CAST({spark_name(column)} AS STRING)"


def all_digits(text: str) -> str:
    return rf"{text} RLIKE '^\\d+\\z'"


def outside(day: str, period: Period) -> str:
    return f"{day} NOT BETWEEN DATE '{period.first}' AND DATE '{period.last}'"


def periods(files: Sequence[SourceFile]) -> Iterator[tuple[Period, str]]:
    """Each period, with the condition that a row comes from one of its files."""
    for period in dict.fromkeys(file.period for file in files if file.period):
        numbers = (str(number) for number, file in enumerate(files) if file.period == period)
        yield period, f"{FILE} IN ({', '.join(numbers)})"


def cell_checks(typed: Typed, unit: str) -> Iterator[Check]:
    yield Check(
        f"{UNREAD} = -1",
        None,
        "that don't fit the header, or aren't UTF-8",
        "Remove notes and footers, and quote cells that hold the separator.",
    )
    for place, field in enumerate(typed.fields):
        # The cells may be in a second style. Skipping them would leave the ambiguous ones misread.
        hint = "Correct the cells, or declare the column's format, which also lets --skip-bad-rows skip them."
        hint = hint if field.needs_style else "Correct the cells, or declare another type."
        problem = f"with a cell that can't be read as {field.kind}"
        yield Check(f"{UNREAD} = {place}", field.name, problem, hint, may_skip=not field.needs_style)
    yield Check(f"{spark_name(unit)} IS NULL", unit, "without an id", "Every row must belong to a person.")


def time_checks(work: SparkWorkspace, table: str, files: Sequence[SourceFile]) -> Iterator[Check]:
    time, whole = work.policy.tables[table].time, policy_range(work.policy, table, work.today)
    if time is None or whole is None:
        return
    day = f"CAST({spark_name(time.column)} AS DATE)"
    yield Check(f"{day} IS NULL", time.column, "without a time", "Every row must fall in a chunk.")
    problem = f"outside the policy's time range, {whole.first} to {whole.last}"
    yield Check(outside(day, whole), time.column, problem, "Correct the dates.")
    for period, of_its_files in periods(files):
        problem = f"outside the batch's period, {period.first} to {period.last}"
        yield Check(f"{of_its_files} AND {outside(day, period)}", time.column, problem, STATE_PERIOD)


def style_checks(unit: str, earlier: IdStyle) -> Iterator[Check]:
    text = id_text(unit)
    if earlier.zero_padded and earlier.zero_padded == earlier.shortest:
        odd = f"length({text}) < {earlier.shortest}"
        problem = f"with an id shorter than the {earlier.shortest} zero-padded digits of earlier batches"
    elif earlier.shortest and not earlier.zero_padded:
        odd = f"{text} LIKE '0_%' AND length(trim(LEADING '0' FROM {text})) >= {earlier.shortest}"
        problem = "with a zero-padded id, where earlier batches had no padding"
    else:
        return
    yield Check(f"{odd} AND {all_digits(text)}", unit, problem, _ONE_SPELLING)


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
        raise BadInput(f"{columns}: {counted(twice, 'id')} with a second spelling.", _ONE_SPELLING)
    if shortest:
        style = work.contents.id_style
        shortest = min(shortest, style.shortest or shortest)
        work.contents.id_style = IdStyle(shortest, max(padded or 0, style.zero_padded))


def check_unique(rows: Frame, table: str, key: str) -> None:
    """Spark's rows have no order, so there is no first one to keep."""
    name = spark_name(key)
    keys = rows.selectExpr(f"{name} AS id").where("id IS NOT NULL")
    if repeats := keys.groupBy("id").count().where("count > 1").count():
        raise BadInput(
            f"{table}, column {key}: {counted(repeats, 'key')} that several rows have.",
            f"Other tables find their person through {table}.{key}, so it must be unique.",
        )
