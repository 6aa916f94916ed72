"""What Postgres and Presto share: a number's declared type decides how it divides, rounds and prints."""

from abc import ABC, abstractmethod
from datetime import datetime, timedelta
from decimal import Decimal

from policy.errors import Refused
from policy.types import BOOLEAN, DOUBLE, TEXT, TIMESTAMP, SqlType
from rewriter.binding.dialects.base import Dialect, Functions, Target
from rewriter.scalars import casts, logic, numbers, patterns, text
from rewriter.scalars.coercion import as_number, is_integer, literal, literal_whole, try_cast
from rewriter.scalars.declared import (
    FLOAT8,
    INT4,
    INT8,
    NUMERIC,
    as_written,
    declare,
    is_inexact,
    name_of,
    places_of,
    widest,
)
from rewriter.tree import Agg, Call, Expr, Lit, Window, is_null_literal

_ARITHMETIC = ("+", "-", "*", "%", "negative", "abs")
_CHOICES = ("case", "coalesce", "nullif", "if")
_KEEP_THE_TYPE = (
    "min", "max", "the", "quantile_disc", "arg_min", "arg_max", "lag", "lead", "first_value", "last_value",
)  # fmt: skip
_BITS = {"TINYINT": 7, "SMALLINT": 15, "INT": 31}
_MOST_PLACES = 15


def rounded(name: str, value: Expr, places: int = 0) -> Expr:
    """FLOOR, CEIL, ROUND or TRUNC of a NUMERIC. A tie goes away from zero."""
    if is_inexact(value) and not _divides_by_a_whole_number(value, places):
        value = numbers.nudged(value, {"floor": 1, "ceil": -1}.get(name, 0))
    if name in ("floor", "ceil"):
        return declare(numbers.to_whole(name, value), NUMERIC, 0)
    result = numbers.to_places(name, value, literal(places))
    if places > 0 and result.type == DOUBLE:
        result = casts.cast(result, SqlType("decimal", 38, places))
    return declare(result, NUMERIC, max(places, 0))


def _divides_by_a_whole_number(value: Expr, places: int) -> bool:
    """Such a quotient is exact where it is whole, and left as it is, it matches a rollup's FLOOR(x / 10)."""
    if places or not (isinstance(value, Call) and value.op == "div"):
        return False
    top, bottom = value.args
    whole = isinstance(bottom, Lit) and isinstance(bottom.value, float) and bottom.value.is_integer()
    return whole and as_written(top).type.is_exact


def _remainder(left: Expr, right: Expr) -> Expr:
    if any(map(is_inexact, (left, right))) and not is_integer(as_number(right, "%").type):
        raise Refused("% of a quotient by a fraction is not supported.", "ROUND the quotient to some places.")
    return numbers.modulo(left, right)


def places_in(name: str, places: Expr | None) -> int:
    return (
        literal_whole(places, f"The places of {name.upper()}", -_MOST_PLACES, _MOST_PLACES) if places else 0
    )


class Standard(Dialect, ABC):
    counts_whole_units = True
    whitespace: str
    truths: tuple[str, str]
    """Patterns for the texts that are cast to TRUE, and to FALSE."""

    @abstractmethod
    def common_places(self, places: set[int]) -> int | None:
        """The scale of a value that is chosen among NUMERICs of these scales."""

    @abstractmethod
    def to_whole(self, value: Expr) -> Expr:
        """Rounds a double for a cast to an integer."""

    def own_functions(self) -> Functions:
        return {
            "||": lambda left, right: text.concatenate(self.to_text(left), self.to_text(right)),
            "date": lambda value: self.cast(value, Target("DATE")),
            "%": _remainder,
            "reverse": text.reverse_code_points,
        }

    def number(self, written: str) -> Expr:
        value = super().number(written)
        if "e" in written.lower():
            return value
        return self.typed("parameter", value, []) if "." not in written else self.exact(value, written)

    def exact(self, value: Expr, written: str) -> Expr:
        return declare(value, NUMERIC, max(0, -int(Decimal(written).as_tuple().exponent)))

    def typed(self, name: str, result: Expr, operands: list[Expr]) -> Expr:
        if name == "parameter" and isinstance(result, Lit) and type(result.value) is int:
            size = abs(result.value)
            return declare(result, INT4 if size < 2**31 else INT8 if size < 2**63 else NUMERIC, 0)
        if name in _ARITHMETIC:
            operands = [self._as_operand(operand) for operand in operands]
        elif name in _CHOICES:
            operands = [o for o in operands[name == "if" :] if not is_null_literal(o) or o.type.is_number]
        else:
            return result
        if not (kind := widest(operands)):
            return result
        each = [places_of(operand) for operand in operands]
        known = [places for places in each if places is not None]
        places = sum(known) if name == "*" else max(known, default=0)
        shown = self.common_places(set(known)) if name in _CHOICES else places
        return declare(result, kind, shown if known == each else None)

    def _as_operand(self, value: Expr) -> Expr:
        return self.typed("parameter", as_number(value, "Arithmetic"), []) if value.type == TEXT else value

    def aggregated(self, call: Agg | Window) -> Expr:
        if not call.args or not (kind := widest([value := as_written(call.args[0])])):
            return call
        if call.func == "sum":
            return declare(call, self.sum_of(kind), places_of(value))
        return declare(call, kind, places_of(value)) if call.func in _KEEP_THE_TYPE else call

    def sum_of(self, kind: str) -> str:
        return INT8 if kind == INT4 else kind

    def divide(self, left: Expr, right: Expr) -> Expr:
        sides = [self._as_operand(side) for side in (left, right)]
        if (kind := widest(sides)) in (INT4, INT8):
            return declare(numbers.whole_divide(*sides), kind)
        return declare(numbers.divide(*sides), kind or FLOAT8)

    def trim(self, name: str, value: Expr, *characters: Expr) -> Expr:
        return super().trim(name, value, *characters or [literal(self.whitespace)])

    def numeric_text(self, value: Expr) -> Expr:
        if (places := places_of(value)) is None or places > 37:
            raise Refused(
                "A quotient, or a number whose places vary, can't be written as text as this dialect would.",
                "ROUND it to some places first.",
            )
        whole = value.type.digits - value.type.scale + 1 if value.type.is_exact else 38
        return text.to_text(casts.cast(value, SqlType("decimal", min(whole + places, 38), places)))

    def cast(self, value: Expr, target: Target) -> Expr:
        if target.name.startswith("TIMESTAMP") and len(target.sizes) == 1:
            return self._to_precision(self.cast(value, Target(target.name)), value, target)
        type = target.type()
        if type == TEXT:
            if target.name == "CHAR" or (target.name == "BPCHAR" and target.sizes):
                raise target.refusal("It pads its text, and compares without the padding. Use VARCHAR.")
            value = self.to_text(value)
            return text.end_of("left", value, literal(target.sizes[0])) if target.sizes else value
        if type == BOOLEAN and value.type == TEXT:
            truth = casts.parse_strictly(value, type, dict(zip(self.truths, ("TRUE", "FALSE"), strict=True)))
            return self._readable(truth, value, target)
        if type.kind == "integer":
            return declare(self._to_integer(value, target), INT4 if target.name in _BITS else INT8)
        if type.kind == "decimal":
            if value.type == DOUBLE and type.scale <= _MOST_PLACES:
                value = numbers.nudged(value)
            return declare(super().cast(value, target), NUMERIC, type.scale)
        kind = FLOAT8 if type == DOUBLE else "timestamptz" if target.name == "TIMESTAMPTZ" else type.kind
        return declare(super().cast(value, target), kind)

    def _to_integer(self, value: Expr, target: Target) -> Expr:
        given = value
        if value.type == TEXT:  # DuckDB would also read a fraction, an exponent and hexadecimal digits.
            whole = casts.parse_strictly(value, target.type(), {r"\s*[+-]?\d+\s*": try_cast(target.type())})
            value = self._readable(whole, value, target)
        elif value.type == DOUBLE:
            value = rounded("round", value) if is_inexact(value) else self.to_whole(value)
        value = casts.cast(value, target.type())
        if (target.tried or isinstance(given, Lit)) and (bits := _BITS.get(target.name)):
            fits = self.apply("between", [value, literal(-(2**bits)), literal(2**bits - 1)])
            value = self._readable(logic.case([(fits, value)]), given, target)
        return value

    def _readable(self, result: Expr, given: Expr, target: Target) -> Expr:
        if (
            isinstance(given, Lit)
            and given.value is not None
            and is_null_literal(result)
            and not target.tried
        ):
            raise Refused(f"{str(given.value)!r} is not a valid {target.name}.", "Correct the literal.")
        return result

    def _to_precision(self, moment: Expr, given: Expr, target: Target) -> Expr:
        """A cast to TIMESTAMP(p), which is also what Trino's literals are."""
        step = 10 ** max(0, 6 - target.sizes[0])
        if step == 1 or given.type.kind in ("date", "null"):
            return moment
        if isinstance(moment, Lit) and isinstance(value := moment.value, datetime):
            below = value.microsecond % step
            if not below or (2 * below != step and value.year < datetime.max.year):
                value += timedelta(microseconds=step * (2 * below > step) - below)
                return declare(Lit(TIMESTAMP, value), name_of(moment))
        raise target.refusal("Cast it to TIMESTAMP, or use DATE_TRUNC.")


def replace_every_match(value: Expr, pattern: str, new: str) -> Expr:
    if pattern.startswith("^") and "(?" not in pattern and patterns.is_a_sequence(pattern):
        return text.replace_matches(value, literal(pattern), literal(new))
    if new and text.matches_nothing(pattern):  # RE2 skips an empty match that follows another.
        raise Refused(
            "REGEXP_REPLACE can't replace every match of a pattern that also matches empty text.",
            "Write + in place of *, so that each match holds a character.",
        )
    return text.replace_matches(value, literal(pattern), literal(new), literal("g"))
