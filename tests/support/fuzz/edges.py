"""The values at the edge of each type, a person whose rows hold them all, and how a query reaches them."""

import random
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa

from chunks.bounding.grouping import arrow_type
from policy.types import BOOLEAN, DATE, DOUBLE, INTEGER, TEXT, TIMESTAMP, SqlType, quote_value

_MOST = 2**63 - 1
_PAIRED = 4
"""Each list begins with so many values that meet each other in every order."""

INTEGERS = [
    _MOST, -_MOST - 1, -1, 0, 1, 2, 12, 13, 31, -5, 9999, -9999, 10_000, 119_987, 3_652_058, -3_652_058,
    1_500_000_000, 2**31, -(2**31), 2**32, -(2**32), 2**32 - 1, 5_258_964_959, 87_649_415, 253_402_300_799,
    253_402_300_800, -62_135_596_801, 315_537_897_599, 2**53 + 1, 315_537_897_599_999_999, 10**18 - 1,
    None,
]  # fmt: skip
DOUBLES = [
    1.7976931348623157e308, -1.7976931348623157e308, -1.0, 0.0, 5e-324, -5e-324, 0.5, -0.5, 1.0, 2.5,
    9.995, 0.49999999999999994, 0.9999999999999999, 9999.5, -9999.5, 3652058.99, 253402300799.99997,
    -62135596800.001, 1500000000.25, 1e17, 2.0**63, -(2.0**63), 9.223372036854775e18, 1e38,
    9.999999999999999e37, 9.9e59, -9.9e59, 1e154, 709.8, 1e-160, None,
]  # fmt: skip
TEXTS = [
    "9999-12-31 24:00:00", "", "é😀\\" * 1500, "a", "9999-12-31 23:59:59.9999999", "9999-12-31 23:59:59-14",
    "0001-01-01 00:00:00+14", "0000-01-01", "0001-01-01", "9999-12-31", "10000-01-01", "0001-01-01 (BC)",
    "5877642-06-25", "294247-01-10 04:00:54.775806", "2023-02-30", "2024/2/29", "01/02/20",
    "2020-01-01 10:00 PM", "2020-01-01 00:00:00 No/Where", "2020-01-01T00:00:00+99", "infinity",
    "-infinity", "epoch", "nan", "1e999", "-0.0", "9.9995", "-9.9995", "0.99995e1", "9" * 38,
    "9" * 38 + ".5", "1e38", str(_MOST), f"{_MOST}.5", str(-_MOST - 1), "0x7f", "1_000", " 12 ", "true",
    "%", "_", "a,b,,c", "ß\u0130\u01c5", "e\u0301\u200d", "\n", "a\0b", "\U0010ffff", "a" * 4096,
    "a" * 2049, None,
]  # fmt: skip
DATES = [
    date.max, date.min, date(2024, 2, 29), date(1969, 12, 31), date(1, 1, 7), date(9, 12, 31),
    date(1582, 10, 10), date(2021, 1, 3), date(2023, 1, 30), date(9999, 12, 1), date(9999, 12, 27), None,
]  # fmt: skip
TIMESTAMPS = [
    datetime.max, datetime.min, datetime(2024, 2, 29, 12), datetime(1969, 12, 31, 23, 59, 59, 999_999),
    datetime(1970, 1, 1), datetime(1, 1, 1, 0, 0, 0, 1), datetime(9999, 12, 31, 23),
    datetime(2023, 1, 31, 0, 30), None,
]  # fmt: skip


def _decimals(digits, scale):
    units = (10**digits - 1, 1 - 10**digits, -1, 0, 1, 5 * 10 ** max(scale - 1, 0), 10**digits - 5, -25)
    return SqlType("decimal", digits, scale), [*(Decimal(f"{unit}e-{scale}") for unit in units), None]


_STARTS = {
    "i": (INTEGER, INTEGERS),
    "f": (DOUBLE, DOUBLES),
    "m": _decimals(18, 2),
    "p": _decimals(4, 4),
    "w": _decimals(37, 20),
    "t": (TEXT, TEXTS),
    "d": (DATE, DATES),
    "s": (TIMESTAMP, TIMESTAMPS),
    "b": (BOOLEAN, [True, False, None, True]),
}
_OPERANDS = {"j": _STARTS["i"], "g": _STARTS["f"], "k": _decimals(9, 3), "u": _STARTS["t"], "e": _STARTS["s"]}
COLUMNS = {"mark": INTEGER} | {name: type for name, (type, _) in (_STARTS | _OPERANDS).items()}
"""`mark` is 1 or 2 in that person's rows, and 0 in everybody else's."""

ORDINARY = {
    "integer": 7,
    "decimal": Decimal("0.25"),
    "double": 1.5,
    "text": "2000-01-01",
    "date": date(2000, 1, 1),
    "timestamp": datetime(2000, 1, 1, 9),
    "boolean": True,
    "null": None,
}


def _literal(value):
    return f"{value:.17e}" if isinstance(value, float) else quote_value(value)


def _through_case():
    """A literal has as few digits as it can, so these reach the edges of types that no column has."""
    nines = ["9" * digits for digits in (1, 4, 9, 17, 18, 19, 37, 38)] + [
        "9.9",
        "0.99",
        "9" * 18 + "." + "9" * 19,
    ]
    choices = [(number, f"-{number}", "1") for number in nines]
    for type, values in (_STARTS[name] for name in "iftds"):
        written = [_literal(value) for value in values if "\0" not in str(value) and len(str(value)) < 100]
        choices += [
            (*pair, _literal(ORDINARY[type.kind])) for pair in zip(written[::2], written[1::2], strict=False)
        ]
    return [f"CASE mark WHEN 1 THEN {a} WHEN 2 THEN {b} ELSE {other} END" for a, b, other in choices]


STORED = list(_STARTS)
THROUGH_CASE = _through_case()


def rows_of(person, *, edges):
    """Two ordinary rows, or rows that hold every edge value, each beside several others."""
    count = _PAIRED**2 + len(TEXTS) if edges else 2
    columns = {"pid": [person] * count, "mark": [edges * (1 + row % 2) for row in range(count)]}
    rng = random.Random(0)
    for name, (type, values) in (_STARTS | _OPERANDS).items():
        paired = [values[divmod(row, _PAIRED)[name in _OPERANDS]] for row in range(_PAIRED**2)]
        rest = [values[row % len(values)] for row in range(len(TEXTS))]
        rng.shuffle(rest)
        columns[name] = pa.array(paired + rest if edges else [ORDINARY[type.kind]] * count, arrow_type(type))
    return pa.table(columns)
