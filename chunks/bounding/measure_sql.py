"""The SQL that totals one subject's rows, shared by seals and by queries on open rows.

A subject's totals must follow from that subject's rows alone. The order in which an engine adds depends on
other people's rows, so no sum here is a floating-point one. And no expression can raise, whatever the value.
"""

import hashlib
from collections.abc import Sequence

from policy.types import DOUBLE, SqlType, quote_name, quote_value
from rewriter.plan import Key, Measure

MAX_EXACT_DIGITS = 27
"""Leaves room for 10 ** 11 rows in a sum of 38 digits."""

_LARGEST = 2.0**82
HIGH_UNIT = 2.0**20
LOW_UNIT = 2.0**-42


def number(value: float) -> str:
    return quote_value(float(value))


def typed(name: str, sql_type: SqlType) -> str:
    return f"TRY_CAST({quote_name(name)} AS {sql_type.sql})"


def key_names(keys: Sequence[Key]) -> list[str]:
    """Names the key columns `k<i>`, so that no name from a policy or a query can collide with others."""
    return [f"k{index}" for index in range(len(keys))]


def key_columns(keys: Sequence[Key]) -> list[str]:
    return [f"{typed(key.name, key.type)} AS {name}" for key, name in zip(keys, key_names(keys), strict=True)]


def sums_exactly(sql_type: SqlType) -> bool:
    """Whether the type is added as it is. One wider than MAX_EXACT_DIGITS is clamped to that first."""
    return sql_type.is_exact and (sql_type.digits <= MAX_EXACT_DIGITS or sql_type.scale <= 8)


def largest_in_a_sum(sql_type: SqlType) -> float:
    """The size that `value_of` clamps a row's value to."""
    return 10 ** (MAX_EXACT_DIGITS - sql_type.scale) if sums_exactly(sql_type) else _LARGEST


def clamped(double: str) -> str:
    """Limits a double to the range that `limb_sum` can add. NULL, NaN and the infinities give NULL."""
    inside = f"LEAST(GREATEST({double}, {number(-_LARGEST)}), {number(_LARGEST)})"
    return f"CASE WHEN isfinite({double}) THEN {inside} END"


def value_of(measure: Measure, value: str | None = None) -> str:
    """One row's value, ready for `total_of`. `value` is its SQL, if that is not the measure's name."""
    value = value or quote_name(measure.name)
    if measure.kind == "histogram":
        return f"TRY_CAST({value} AS {DOUBLE.sql})"
    if measure.kind == "distinct":
        return f"TRY_CAST({value} AS {measure.type.sql})"
    if measure.kind == "sum" and not sums_exactly(measure.type):
        return clamped(f"TRY_CAST({value} AS {DOUBLE.sql})")
    if measure.kind == "sum" and measure.type.digits > MAX_EXACT_DIGITS:
        most = largest_in_a_sum(measure.type)
        low, high = (f"CAST('{end}' AS {measure.type.sql})" for end in (-most, most))
        return f"CASE WHEN {value} < {low} THEN {low} WHEN {value} > {high} THEN {high} ELSE {value} END"
    return value


def row_amount(measure: Measure, value: str) -> str:
    """What a row adds to a measure that adds up, for `tally`: a number, or whether it counts. Never NULL."""
    return f"COALESCE({value}, 0)" if measure.kind == "sum" else f"({value} IS NOT NULL)"


def limb_sum(double: str) -> str:
    """The sum of clamped doubles, each cut to a multiple of 2 ** -42 and split exactly into two BIGINTs."""
    high = f"trunc({double} * {number(1 / HIGH_UNIT)})"
    low = f"trunc(({double} - {high} * {number(HIGH_UNIT)}) * {number(1 / LOW_UNIT)})"
    limbs = [
        f"CAST(SUM(TRY_CAST({limb} AS BIGINT)) AS DOUBLE) * {number(unit)}"
        for limb, unit in ((high, HIGH_UNIT), (low, LOW_UNIT))
    ]
    return f"({' + '.join(limbs)})"


def total_of(measure: Measure, value: str) -> str:
    """What a subject adds to one group: a sum, or a number of rows, people or different values."""
    if measure.kind == "sum":
        return f"COALESCE({f'SUM({value})' if sums_exactly(measure.type) else limb_sum(value)}, 0)"
    if measure.kind == "people" or measure.once_per_group:
        return f"LEAST(COUNT({value}), 1)"
    return f"COUNT(DISTINCT {value})" if measure.kind == "distinct" else f"COUNT({value})"


def pick_rank(key: bytes, columns: Sequence[str]) -> str:
    """Orders one subject's groups or values, to keep the first few.

    Privacy needs only that it reads nothing of other people. The key keeps the choice unrelated to the values
    and to the sketches' hash, which accuracy needs.
    """
    salt = int.from_bytes(hashlib.sha256(key).digest()[:7])
    return f"hash(hash({', '.join([f'CAST({salt} AS BIGINT)', *columns])}))"


def is_whole(measure: Measure) -> bool:
    """Whether every subject's total is a whole number, so that its bound is one too."""
    return measure.kind != "sum" or measure.type.kind == "integer"


def row_limit(measure: Measure) -> float | None:
    """The most that one row adds to a sum, where its range is declared."""
    if measure.kind != "sum" or measure.low is None or measure.high is None:
        return None
    return max(abs(measure.low), abs(measure.high)) or None
