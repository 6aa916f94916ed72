"""PEP 249's type objects and constructors, and how parameters are sent."""

import math
from collections.abc import Iterable, Mapping, Set
from datetime import date, datetime, time
from decimal import Decimal
from numbers import Integral, Real

from hushql.errors import NotSupportedError, ProgrammingError


class TypeGroup:
    """Equal to each of its SQL type names, which are the type codes in `cursor.description`."""

    def __init__(self, names: str = "") -> None:
        self._names = frozenset(names.split())

    def __eq__(self, other: object) -> bool:
        return other.partition("(")[0] in self._names if isinstance(other, str) else other is self

    def __hash__(self) -> int:
        return hash(self._names)


STRING = TypeGroup("VARCHAR")
BINARY = TypeGroup("BLOB")
NUMBER = TypeGroup("BOOLEAN TINYINT SMALLINT INTEGER BIGINT UBIGINT HUGEINT DECIMAL FLOAT DOUBLE")
DATETIME = TypeGroup("DATE TIME TIMESTAMP")
ROWID = TypeGroup()

Date = date
Time = time
Timestamp = datetime
Binary = bytes


def DateFromTicks(ticks: float) -> date:
    return date.fromtimestamp(ticks)


def TimeFromTicks(ticks: float) -> time:
    return datetime.fromtimestamp(ticks).time()


def TimestampFromTicks(ticks: float) -> datetime:
    return datetime.fromtimestamp(ticks)


def encode_params(params: Iterable[object]) -> list[object]:
    if isinstance(params, str | bytes | Mapping | Set) or not isinstance(params, Iterable):
        raise ProgrammingError(
            f"Parameters must be a list or a tuple, not {type(params).__name__}.",
            "Write ? in the SQL for each one, and pass their values in order.",
        )
    return [
        [_encode(position, item) for item in value]
        if isinstance(value, list | tuple)
        else _encode(position, value)
        for position, value in enumerate(params, 1)
    ]


def _encode(position: int, value: object) -> object:
    if type(value).__module__ == "numpy":
        value = _from_numpy(value)
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, datetime):
        return {"timestamp": value.isoformat()}
    if isinstance(value, date):
        return {"date": value.isoformat()}
    if isinstance(value, Decimal):
        return {"decimal": str(value)}
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real):
        if not math.isfinite(value):
            raise ProgrammingError(f"Parameter {position} is not a finite number.", "Pass None for NULL.")
        return float(value)
    raise NotSupportedError(
        f"Parameter {position} has the type {type(value).__name__}, which hushql does not take.",
        "Pass text, a number, a boolean, a date, a datetime or None, or a list of them for ANY(?).",
    )


def _from_numpy(value: object) -> object:
    import numpy  # already loaded, since the value is one of its own

    if isinstance(value, numpy.datetime64):  # item() would give nanoseconds as a plain int
        return value.astype("datetime64[us]").item()
    if isinstance(value, numpy.timedelta64):  # numpy counts it as an integer
        return value.astype("timedelta64[us]").item()
    return value.item() if isinstance(value, numpy.generic) else value
