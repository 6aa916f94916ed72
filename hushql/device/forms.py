"""The small expression language of a round's config, and its evaluation on one row.

A form is a JSON list: ["column", name, kind], ["literal", kind, text], ["null"], or an operator followed by
forms. A column of times may name a zone last. A form has no loops, calls or patterns to compile, and it is
limited in size. No value makes it raise: were a device to fail on some value, its silence would tell the
leader about that value.
"""

import math
import operator
import time
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, date, datetime
from fractions import Fraction
from typing import Any
from zoneinfo import ZoneInfo

Form = list[Any]
Row = Mapping[str, object]

MAX_NODES = 5000
_MAX_DEPTH = 60
_MAX_TEXT = 4096
_MAX_BITS = 512
_MAX_NUMBER_TEXT = 60
_SPACES = " \xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
TIMES = ("date", "timestamp")
TRUE: Form = ["literal", "boolean", "true"]


def _exact(value: Any) -> Fraction:
    text = str(int(value) if isinstance(value, bool) else value)
    mantissa, _, exponent = text.lower().partition("e")
    if len(mantissa) > _MAX_NUMBER_TEXT or abs(int(exponent or 0)) > _MAX_NUMBER_TEXT:
        raise ValueError
    return Fraction(text)


def _time(value: Any, zone: str = "") -> datetime:
    moment = datetime.fromisoformat(value.isoformat() if isinstance(value, date) else value)
    return (
        moment.astimezone(ZoneInfo(zone) if zone else UTC).replace(tzinfo=None) if moment.tzinfo else moment
    )


def _day(value: Any, zone: str = "") -> datetime:
    return _time(value, zone).replace(hour=0, minute=0, second=0, microsecond=0)


KINDS: dict[str, Callable[..., Any]] = {
    "boolean": lambda value: {"true": True, "1": True, "false": False, "0": False}[str(value).lower()],
    "integer": _exact,
    "decimal": _exact,
    "double": float,
    "text": lambda value: str(value)[:_MAX_TEXT],
    "date": _day,
    "timestamp": _time,
}


def _whole(rounded: Callable[[Any], int]) -> Callable[[Any], Any]:
    return lambda value: type(value)(rounded(value))


def _round(value: Any, places: Any) -> Any:
    """Half away from zero, as in SQL."""
    scale = type(value)(10) ** max(-15, min(int(places), 15))
    return math.floor(abs(value) * scale + Fraction(1, 2)) / scale * (-1 if value < 0 else 1)


def _upper(letter: str) -> str:
    """One letter for one, as in SQL, where Python makes two or three of some."""
    return next(each for each in (letter.upper(), letter.title(), letter.replace("ß", "ẞ")) if len(each) == 1)


def _like(text: str, pattern: str) -> bool:
    first, *middle = pattern.split("%")
    if not middle:
        return text == first
    last, position = middle.pop(), len(first)
    for piece in middle:
        if (found := text.find(piece, position)) < 0:
            return False
        position = found + len(piece)
    return text.startswith(first) and text.endswith(last) and position <= len(text) - len(last)


TIME_PARTS: dict[str, Callable[[datetime], int]] = {
    **{unit: operator.attrgetter(unit) for unit in ("year", "month", "day", "hour", "minute")},
    "dow": lambda moment: moment.isoweekday() % 7,
    "isodow": datetime.isoweekday,
}

STRICT: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("lt", "ge", "eq", "ne", "abs")},
    "not": operator.not_,
    # The unary plus fails on text, which would otherwise be joined or repeated.
    "add": lambda a, b: +a + +b,
    "sub": lambda a, b: +a - +b,
    "mul": lambda a, b: +a * +b,
    "div": operator.truediv,
    "intdiv": lambda a, b: Fraction(math.trunc(a / b)),
    "mod": lambda a, b: +a - +b * math.trunc(a / b),
    "double": float,
    "exact": _exact,
    "floor": _whole(math.floor),
    "ceil": _whole(math.ceil),
    "round": _round,
    "round_even": _whole(round),
    "sign": lambda value: Fraction((value > 0) - (value < 0)),
    **{name: getattr(math, name) for name in ("sqrt", "exp", "log10", "log2")},
    "ln": math.log,
    "lower": lambda text: "".join(letter.lower()[0] for letter in text),
    "upper": lambda text: "".join(map(_upper, text)),
    "trim": lambda text: text.strip(_SPACES),
    "length": lambda text: Fraction(len(text)),
    "left": lambda text, count: text[: int(count)],
    "like": _like,
    "part": lambda unit, moment: Fraction(TIME_PARTS[unit](moment)),
}
"""NULL if any argument is."""


def _present(values: tuple[Any, ...]) -> list[Any]:
    return [value for value in values if value is not None]


def _case(*args: Any) -> Any:
    return next((result for test, result in zip(args[:-1:2], args[1::2], strict=True) if test), args[-1])


def _is_null(*values: Any) -> bool:
    return None in values


def _in(value: Any, *among: Any) -> bool | None:
    return None if value is None else value in among or (None if None in among else False)


LENIENT: dict[str, Callable[..., Any]] = {
    "and": lambda *tests: False if False in tests else None if None in tests else True,
    "or": lambda *tests: True if True in tests else None if None in tests else False,
    "in": _in,
    "is_null": _is_null,
    "same": lambda *pair: pair[0] == pair[1],
    "case": _case,
    "coalesce": lambda *values: next(iter(_present(values)), None),
    "least": lambda *values: min(_present(values), default=None),
    "greatest": lambda *values: max(_present(values), default=None),
}


def evaluate(form: Form, row: Row, deadline: float = math.inf) -> Any:
    """`form` has passed `check`, and the row's names are in lower case. What can't be computed is NULL.

    Raises TimeoutError once `time.monotonic()` is past the deadline.
    """
    op, *args = form
    try:
        if op == "null":
            return None
        if op in ("column", "literal"):
            kind, raw = (args[1], row.get(args[0])) if op == "column" else args
            result = None if raw is None else KINDS[kind](raw, *args[2:])
        else:
            values = [evaluate(arg, row, deadline) for arg in args]
            result = (
                LENIENT[op](*values) if op in LENIENT else None if None in values else STRICT[op](*values)
            )
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return None
    if time.monotonic() > deadline:
        raise TimeoutError
    if isinstance(result, Fraction) and max(abs(result.numerator), result.denominator) >> _MAX_BITS:
        return None  # Else the leader could make some values slow to compute with, and time the device.
    return None if isinstance(result, float) and not math.isfinite(result) else result


def nodes(form: Any, depth: int = 0) -> Iterator[Form]:
    """Every form inside, itself too. Raises ValueError for anything that is not a form."""
    if not (isinstance(form, list) and form and isinstance(form[0], str)) or depth > _MAX_DEPTH:
        raise ValueError("an expression is malformed or too deep")
    yield form
    op, *args = form
    if op == "column" and len(args) == 3 and args[1] in TIMES:
        try:
            ZoneInfo(args.pop())
        except (LookupError, OSError, TypeError, ValueError):
            raise ValueError("a time zone is unknown") from None
    if op in ("column", "literal"):
        if (
            len(args) != 2
            or not all(isinstance(arg, str) for arg in args)
            or args[op == "column"] not in KINDS
        ):
            raise ValueError(f"a {op} is malformed")
    elif op in STRICT or op in LENIENT or op == "null":
        for arg in args:
            yield from nodes(arg, depth + 1)
    else:
        raise ValueError(f"there is no operator {op[:20]!r}")


def check(forms: list[Form]) -> None:
    if sum(1 for form in forms for _ in nodes(form)) > MAX_NODES:
        raise ValueError(f"the expressions have more than {MAX_NODES} parts")


def columns(forms: list[Form]) -> set[str]:
    return {node[1] for form in forms for node in nodes(form) if node[0] == "column"}
