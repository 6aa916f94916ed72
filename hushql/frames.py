"""Answers as pandas, Polars and Arrow. Types follow the SQL type, so an empty answer has them too."""

import json
import re
from collections.abc import Iterator
from datetime import date
from decimal import Context, Decimal
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from hushql.columns import AnswerData, columns_of
from hushql.extras import optional_imports

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

_DECIMAL = re.compile(r"DECIMAL\((\d+),(\d+)\)")
_MOST_DIGITS = 38
_WIDE = Context(prec=400)
_ARROW_TYPES = {
    "BOOLEAN": "bool",
    "BIGINT": "int64",
    "DOUBLE": "float64",
    "DATE": "date32",
    "TIMESTAMP": "timestamp[us]",
}


class _Field(NamedTuple):
    name: str
    type: str
    cells: list[Any]


def to_pandas(answer: AnswerData, intervals: bool) -> "pandas.DataFrame":
    with optional_imports("to_pandas()"):
        import pandas as pd
    fields = _fields(answer, intervals)
    frame = pd.DataFrame({field.name: pd.Series(field.cells, dtype=_pandas_type(field)) for field in fields})
    frame.attrs.update(cost=answer.cost, notes=answer.notes)
    return frame


def to_arrow(answer: AnswerData, intervals: bool) -> "pyarrow.Table":
    with optional_imports("to_arrow()"):
        import pyarrow as pa
    arrays = {field.name: _arrow_array(field) for field in _fields(answer, intervals)}
    return pa.table(arrays, metadata={"hushql": json.dumps({"cost": answer.cost, "notes": answer.notes})})


def to_polars(answer: AnswerData, intervals: bool) -> "polars.DataFrame":
    with optional_imports("to_polars()"):
        import polars as pl
    return cast("polars.DataFrame", pl.from_arrow(to_arrow(answer, intervals)))


def _fields(answer: AnswerData, intervals: bool) -> Iterator[_Field]:
    """The frame's columns. SQL allows a name twice and frames don't, so a repeat gets _1, _2 and so on."""
    asked_for = {column["name"] for column in answer.columns}
    taken: set[str] = set()

    def free_name(wanted: str, added: bool) -> str:
        name, repeats = wanted, 0
        while name in taken or (name in asked_for and (added or repeats)):
            repeats += 1
            name = f"{wanted}_{repeats}"
        taken.add(name)
        return name

    for column in columns_of(answer):
        name = free_name(column.name, added=False)
        # A date outside Python's years 1 to 9999 has stayed text, and takes its column with it.
        if column.is_time and not all(cell is None or isinstance(cell, date) for cell in column.values):
            yield _Field(name, "VARCHAR", [cell and str(cell) for cell in column.values])
            continue
        yield _Field(name, column.type, column.values)
        if intervals and column.noisy:
            for side, suffix in enumerate(("_low", "_high")):
                yield _Field(free_name(name + suffix, added=True), column.type, column.end(side))


def _pandas_type(field: _Field) -> object:
    """The dtype for a column, or None to let pandas choose."""
    complete = None not in field.cells
    if field.type in ("BIGINT", "HUGEINT"):
        fits = all(cell is None or -(2**63) <= cell < 2**63 for cell in field.cells)
        return object if not fits else "int64" if complete else "Int64"
    if field.type == "BOOLEAN":
        return "bool" if complete else "boolean"
    if field.type in ("DATE", "TIMESTAMP"):
        return "datetime64[us]"
    return "float64" if field.type == "DOUBLE" or _DECIMAL.fullmatch(field.type) else None


def _arrow_array(field: _Field) -> "pyarrow.Array":
    import pyarrow as pa

    exact = _DECIMAL.fullmatch(f"DECIMAL({_MOST_DIGITS},0)" if field.type == "HUGEINT" else field.type)
    if exact:
        digits, scale = map(int, exact.groups())
        step = Decimal(1).scaleb(-scale)
        cells = [None if c is None else Decimal(str(c)).quantize(step, context=_WIDE) for c in field.cells]
        # Noise can carry a value past the digits of its type.
        digits = max([digits, *(len(cell.as_tuple().digits) for cell in cells if cell)])
        if digits <= _MOST_DIGITS:
            return pa.array(cells, pa.decimal128(digits, scale))
    if exact or field.type == "DOUBLE":
        return pa.array([None if cell is None else float(cell) for cell in field.cells], pa.float64())
    return pa.array(field.cells, pa.type_for_alias(_ARROW_TYPES.get(field.type, "string")))
