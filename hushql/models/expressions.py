"""Evaluates a model's expressions on raw rows.

The SQL comes from a file that anyone may have written. DuckDB's own parser must find each piece to be one
scalar expression of listed functions, none of which can grow a value much. As a second wall, the database
that runs it can open no file and load no extension.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import lru_cache
from itertools import pairwise
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hushql.models.encoding import Floats
from hushql.models.format import Design, Input, ModelError, Variable, quoted
from hushql.models.strangers import Strangers

_NODES = {
    "BETWEEN",
    "CASE",
    "CAST",
    "COLUMN_REF",
    "COMPARISON",
    "CONJUNCTION",
    "CONSTANT",
    "OPERATOR",
    "TYPE",
}
_FUNCTIONS = """
    + - * / // % || ~~ ~~* !~~ !~~* like_escape ilike_escape abs acos asin atan cbrt ceil cos degrees exp
    floor fmod greatest isfinite isinf isnan least ln log log10 log2 nullif pow power radians round sign sin
    sqrt tan trunc concat contains ends_with left length lower ltrim regexp_extract regexp_full_match
    regexp_matches reverse right rtrim split_part starts_with strpos substr substring trim upper century
    date_diff date_part date_sub date_trunc day dayname dayofmonth dayofweek dayofyear decade epoch hour
    isodow isoyear last_day make_date make_timestamp minute month monthname quarter second to_days to_hours
    to_microseconds to_minutes to_months to_seconds to_weeks to_years try_strptime week weekday weekofyear
    year
"""
MAX_SIZE = 500_000
"""The nodes of all expressions together, each by its weight."""
_MACROS = ("nullif", "split_part")
_SHORT_LIST = 4
_CASE, _WHEN = (re.compile(rb"(?i)%b\b" % word) for word in (b"case", b"when"))
_LOCKED: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "memory_limit": "1GB",
}


def _connect() -> duckdb.DuckDBPyConnection:
    db = duckdb.connect(":memory:", config=_LOCKED)
    db.execute("SET TimeZone = 'UTC'; SET error_on_division_by_zero = false; SET lock_configuration = true")
    return db


def check_expressions(design: Design) -> None:
    variables = (*design.predictors, *design.labels)
    _check(tuple((each.name, sql) for each in variables for sql in (each.sql, each.present) if sql))


@lru_cache(maxsize=64)  # Opening a database takes longer than the rest of planning a model.
def _check(variables: tuple[tuple[str, str], ...]) -> None:
    with closing(_connect()) as db:
        size = 0
        for name, sql in variables:
            try:
                size += _checked_size(db, sql)
                if size > MAX_SIZE:
                    raise _Fault("is too large, or nests NULLIF, SPLIT_PART or IN too deeply")
            except _Fault as fault:
                raise ModelError(
                    f"The expression of {name[:80]!r} {fault}.",
                    "A model's expressions are arithmetic, conditions and plain functions of one row.",
                ) from None


class _Fault(Exception):
    pass


def _checked_size(db: duckdb.DuckDBPyConnection, sql: str) -> int:
    if _has_short_case(sql):
        raise _Fault("has a value between CASE and WHEN, which a model file may not")
    # Bare, it has no bracket to close; in brackets, it can have no clause, alias or trailing comment.
    for query in (f"SELECT {sql}", f"SELECT ({sql})"):
        try:
            ((tree,),) = db.execute("SELECT json_serialize_sql(?)", [query]).fetchall()
            (statement,) = json.loads(tree)["statements"]
            (expression,) = statement["node"]["select_list"]
            nodes = list(_walk(expression, 1))
        except (duckdb.Error, KeyError, ValueError, RuntimeError):
            raise _Fault("is not one SQL expression") from None
        for node, _ in nodes:
            if node["class"] == "FUNCTION":
                if node["function_name"].lower() not in _FUNCTIONS.split():
                    raise _Fault(f"calls {node['function_name'][:40]!r}, which a model file may not")
            elif node["class"] not in _NODES:
                raise _Fault(f"holds a {node['class'].lower()}, which a model file may not")
    return sum(weight for _, weight in nodes)


def _has_short_case(sql: str) -> bool:
    """Whether it has `CASE x WHEN`, for which the parser itself copies x. hushql writes none."""
    text = sql.encode()  # The tokens' places count bytes.
    starts = [start for start, kind in duckdb.tokenize(sql) if kind != duckdb.token_type.comment]
    return any(_CASE.match(text, a) and not _WHEN.match(text, b) for a, b in pairwise(starts))


def _walk(value: Any, weight: int) -> Iterator[tuple[dict[str, Any], int]]:
    """Each node and its weight. DuckDB copies some arguments, and then takes the square of that in time."""
    if isinstance(value, dict) and "class" in value:
        yield value, weight
        if value.get("function_name", "").lower() in _MACROS:
            weight *= 4
        elif value["type"] in ("COMPARE_IN", "COMPARE_NOT_IN"):
            options = value["children"][1:]
            if len(options) <= _SHORT_LIST or not all(map(_is_constant, options)):
                weight *= len(options) ** 2
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _walk(child, weight)


def _is_constant(node: dict[str, Any]) -> bool:
    return _is_constant(node["child"]) if node["class"] == "CAST" else bool(node["class"] == "CONSTANT")


def codes_of(design: Design, variables: tuple[Variable, ...], rows: Any) -> Floats:
    """A column per variable, with NaN for NULL. The design must have passed `check_expressions`."""
    table = _as_table(rows, list(design.inputs_of(variables)))
    return _evaluated(design, variables, [each.sql for each in variables], table)


def predictor_codes(design: Design, rows: Any) -> tuple[Floats, NDArray[np.bool_], Strangers]:
    """The predictors' codes, which of the rows can be predicted, and what stops the others."""
    variables = design.predictors
    names = list(design.inputs_of(variables))
    table, strangers = _as_table(rows, names), Strangers()
    codes = _evaluated(design, variables, [v.known_sql if v.levels else v.sql for v in variables], table)
    usable = np.ones(len(codes), dtype=bool)
    for variable, code in zip(variables, codes.T, strict=True):
        if (variable.levels or variable is design.offset) and (stopped := ~np.isfinite(code)).any():
            usable &= ~stopped
            read = table.select([names.index(name) for name in variable.columns]).filter(stopped)
            values = zip(*(column.to_pylist() for column in read.columns), strict=True)
            strangers.add(variable, (", ".join(map(_shown, each)) for each in values))
    return codes, usable, strangers


def _shown(value: object) -> str:
    return "NULL" if value is None else repr(str(value)[:40])


def _evaluated(design: Design, variables: tuple[Variable, ...], sqls: list[str], table: pa.Table) -> Floats:
    inputs = design.inputs_of(variables)
    typed = ", ".join(_typed(place, *item, table) for place, item in enumerate(inputs.items()))
    outputs = ", ".join(f"CAST(({sql}) AS DOUBLE)" for sql in sqls)
    with closing(_connect()) as db:
        db.register("given", table)
        try:
            return as_floats(db.sql(f"SELECT {outputs} FROM (SELECT {typed} FROM given)").to_arrow_table())
        except duckdb.Error as error:
            cause = str(error).partition("\n")[0].partition(" when casting")[0][:200]
            types = ", ".join(f"{name} {column.type}" for name, column in inputs.items())
            raise ModelError(f"The rows don't fit the model: {cause}.", f"It reads: {types}.") from None


def as_floats(table: pa.Table) -> Floats:
    """Its DOUBLE columns side by side, with NaN for NULL."""
    return np.column_stack([column.to_numpy() for column in table.columns]).astype(np.float64)


def _typed(place: int, name: str, column: Input, table: pa.Table) -> str:
    """As hushql reads files: text is trimmed, and a blank or a number that isn't finite is NULL."""
    value, given = f"c{place}", table.schema.field(place).type
    if pa.types.is_string(given) or pa.types.is_large_string(given):
        value = f"nullif(trim(replace(nfc_normalize({value}), chr(160), ' ')), '')"
        if column.format and column.type in ("DATE", "TIMESTAMP"):
            pattern = column.format.replace("'", "''")
            value = f"coalesce(try_strptime({value}, '{pattern}'), CAST({value} AS TIMESTAMP))"
    elif pa.types.is_floating(given):
        value = f"CASE WHEN isfinite({value}) THEN {value} END"
        if column.type == "VARCHAR":  # pandas holds whole numbers with gaps as floats
            value = f"regexp_replace(CAST({value} AS VARCHAR), '[.]0$', '')"
    return f"CAST({value} AS {column.type}) AS {quoted(name)}"


def _as_table(rows: Any, names: Sequence[str]) -> pa.Table:
    try:
        columns = _columns(rows, names)
        found = {str(name).strip().lower(): name for name in columns}
        if missing := [name for name in names if name.lower() not in found]:
            raise ModelError(f"The rows lack the column {missing[0]}.", f"It reads: {', '.join(names)}.")
        arrays = [_array(columns[found[name.lower()]]) for name in names]
        return pa.table(arrays, names=[f"c{place}" for place in range(len(names))])
    except (TypeError, ValueError, AttributeError, pa.ArrowException):
        raise ModelError(
            "These are not rows that a model can read.",
            "Pass a data frame, an Arrow table, a list of dicts, a dict of equally long columns, "
            f"or a two-dimensional array of: {', '.join(names)}.",
        ) from None


def _columns(rows: Any, names: Sequence[str]) -> Mapping[Any, Any]:
    if isinstance(rows, Mapping):
        return rows
    if hasattr(rows, "columns"):
        return {name: rows[name] for name in getattr(rows, "column_names", rows.columns)}
    rows = list(rows)
    if not rows:
        return {name: [] for name in names}
    if isinstance(rows[0], Mapping):
        # Only the wanted columns: rows whose keys all differ would otherwise take quadratic memory.
        rows = [{str(key).strip().lower(): value for key, value in row.items()} for row in rows]
        wanted = {name.lower() for name in names}
        return {key: [row.get(key) for row in rows] for key in wanted if any(key in row for row in rows)}
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))


def _array(values: Any) -> Any:
    if isinstance(values, str):
        raise TypeError
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # of mixed types
        return pa.array([None if value is None or value != value else str(value) for value in values])
