"""The type that another dialect gives a value. It decides how the value divides, rounds and prints there.

It rides on the value's own type and is ignored by every comparison, so a query matches the same rollups and
stored answers in any dialect.
"""

from dataclasses import dataclass, replace

from policy.types import DOUBLE, SqlType
from rewriter.scalars.coercion import LONG_WHOLE, as_whole, is_integer, widen
from rewriter.tree import Call, Expr

INT4, INT8, NUMERIC, FLOAT8 = NUMBERS = ("int4", "int8", "numeric", "float8")
TIMES = ("date", "timestamp", "timestamptz")
"""Like `NUMBERS`, in the order in which they widen."""


@dataclass(frozen=True, eq=False, repr=False)
class _Declared(SqlType):
    name: str = ""
    places: int | None = None

    def _plain(self) -> SqlType:
        return SqlType(self.kind, self.digits, self.scale)

    def __eq__(self, other: object) -> bool:
        return self._plain() == other

    def __hash__(self) -> int:
        return hash(self._plain())

    def __repr__(self) -> str:
        return repr(self._plain())


def declare(value: Expr, name: str, places: int | None = None) -> Expr:
    """`places` is the scale of a NUMERIC, or None if that depends on the value."""
    if value.type is LONG_WHOLE and name == INT8:
        return value
    if value.type is LONG_WHOLE and name == INT4:
        value = as_whole(value, name)
    if name == FLOAT8 and value.type.scale:
        value = widen(value, DOUBLE)
    return replace(value, type=_Declared(value.type.kind, value.type.digits, value.type.scale, name, places))


def name_of(value: Expr) -> str:
    type = value.type
    if isinstance(type, _Declared):
        return type.name
    return INT8 if is_integer(type) else {"decimal": NUMERIC, "double": FLOAT8}.get(type.kind, type.kind)


def places_of(value: Expr) -> int | None:
    return (
        value.type.places
        if isinstance(value.type, _Declared) and name_of(value) == NUMERIC
        else value.type.scale
    )


def as_written(argument: Expr) -> Expr:
    """An aggregate's argument, without the conversions that the binder put around it."""
    guarded = isinstance(argument, Call) and argument.op in ("widen", "finite")
    own = isinstance(argument.type, _Declared)
    return as_written(argument.args[0]) if guarded and not own and isinstance(argument, Call) else argument


def is_inexact(value: Expr) -> bool:
    """Whether it is exact in the dialect and a double here, as a quotient is."""
    return value.type == DOUBLE and name_of(value) == NUMERIC


def widest(values: list[Expr]) -> str | None:
    """None unless they hold numbers or times."""
    return next((name for name in reversed(NUMBERS + TIMES) if name in map(name_of, values)), None)
