"""PostgreSQL's meaning. tests/dialects compares it with a real server's."""

import re
from decimal import Decimal
from functools import partial

from policy.errors import Refused
from policy.types import BOOLEAN, DATE, DOUBLE, TEXT, TIMESTAMP
from rewriter.binding.dialects.base import Functions, Target
from rewriter.binding.dialects.standard import Standard, places_in, replace_every_match, rounded
from rewriter.scalars import casts, dates, formats, logic, numbers, patterns, spans, text
from rewriter.scalars.coercion import as_number, as_time, as_whole, literal, literal_text, widen
from rewriter.scalars.declared import (
    FLOAT8,
    INT4,
    INT8,
    NUMERIC,
    TIMES,
    as_written,
    declare,
    name_of,
    places_of,
    widest,
)
from rewriter.tree import VARIANCES, Agg, Expr, Lit, Window

_INT4_RESULTS = ("length", "strlen", "octet_length", "strpos", "width_bucket")
_NUMERIC_OF_NUMERICS = ("sqrt", "ln", "exp", "log", "log10", "power")
_IN_A_ZONE = ("now", "to_timestamp")
_NUMBER = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?\s*", re.ASCII)
_AFTER_MIDNIGHT = r"[ T]12:[\d:. ]*[Aa][Mm]"
_NULL = literal(None)


class Postgres(Standard):
    like_escape = literal("\\")
    names_otherwise = ("regexp_matches",)
    whitespace = " "
    truths = r"(?i)\s*(t|tru?|true|y|yes?|on|1)\s*", r"(?i)\s*(f|fal?|false?|no?|off?|0)\s*"

    def own_functions(self) -> Functions:
        return super().own_functions() | {
            **{name: partial(_rounding, name) for name in ("round", "trunc")},
            **{name: partial(lambda name, value: _rounding(name, value), name) for name in ("floor", "ceil")},
            "sign": lambda value: declare(
                numbers.sign(value), NUMERIC if name_of(value) == NUMERIC else FLOAT8, 0
            ),
            "div": _whole_quotient,
            "octet_length": lambda value: text.plain("strlen", value),
            "concat_ws": lambda *parts: text.concat_skipping_nulls("concat_ws", *map(self._shown, parts)),
            "substring": _substring,
            "split_part": _split_part,
            "regexp_matches": partial(_matches, ""),
            "regexp_matches_any_case": partial(_matches, "i"),
            "similar to": _similar_to,
            "regexp_replace": _regexp_replace,
            "date_part": lambda unit, value: declare(
                self.extract(literal_text(unit, "The unit"), value), FLOAT8
            ),
            "to_char": partial(formats.write, formats.POSTGRES, "TO_CHAR"),
            "to_date": lambda value, format: dates.to_date(
                formats.read_as_postgres("TO_DATE", value, format)
            ),
            "to_timestamp": lambda value, format=None: (
                formats.read_as_postgres("TO_TIMESTAMP", value, format) if format else dates.from_epoch(value)
            ),
        }

    def number(self, written: str) -> Expr:
        if "e" in written.lower() and _NUMBER.fullmatch(written):
            return self.exact(literal(Decimal(written)), written)
        return super().number(written)

    def common_places(self, places: set[int]) -> int | None:
        return min(places) if len(places) == 1 else None

    def to_whole(self, value: Expr) -> Expr:
        return value  # The cast itself rounds a tie to the even number.

    def alike(self, values: list[Expr]) -> list[Expr]:
        """A quoted literal takes the others' type, so beside a date it loses its time of day."""
        kind = "boolean" if any(value.type == BOOLEAN for value in values) else widest(values)
        if kind is None or kind not in ("boolean", *TIMES):
            return values
        target = Target(kind.upper())
        read = (self.cast(v, target) if isinstance(v, Lit) and v.type == TEXT else v for v in values)
        return [_as_date(value) if any(each.type == DATE for each in values) else value for value in read]

    def typed(self, name: str, result: Expr, operands: list[Expr]) -> Expr:
        if name in _INT4_RESULTS:
            return declare(result, INT4)
        if name in _NUMERIC_OF_NUMERICS and (widest(operands) == NUMERIC or _is_numeric_log(name, operands)):
            return declare(result, NUMERIC)
        if name in _IN_A_ZONE:
            return declare(result, "timestamptz")
        if name in ("date_trunc", "shift"):
            zoned = name_of(operands[0]) == "timestamptz" or (name, name_of(operands[0])) == (
                "date_trunc",
                "date",
            )
            return declare(result, "timestamptz" if zoned else "timestamp")
        if name == "at time zone":
            return declare(result, "timestamptz" if name_of(result) == "timestamp" else "timestamp")
        return super().typed(name, result, operands)

    def aggregated(self, call: Agg | Window) -> Expr:
        if call.func in ("avg", *VARIANCES) and name_of(as_written(call.args[0])) != FLOAT8:
            return declare(call, NUMERIC)
        return declare(call, INT4) if call.func in ("ntile", "grouping") else super().aggregated(call)

    def sum_of(self, kind: str) -> str:
        return {INT4: INT8, INT8: NUMERIC}.get(kind, kind)

    def cast(self, value: Expr, target: Target) -> Expr:
        if target.name.startswith("TIMESTAMP") and value.type == TEXT and not target.sizes:
            return self._read_timestamp(value, target)
        if target.name != "DECIMAL" or target.sizes:
            return super().cast(value, target)
        if isinstance(value, Lit) and value.type == TEXT and _NUMBER.fullmatch(written := str(value.value)):
            return self.exact(literal(Decimal(written)), written)
        if isinstance(value, Lit) and isinstance(value.value, float) and name_of(value) == FLOAT8:
            return self.cast(literal(f"{value.value:.15g}"), target)
        if value.type.is_exact or name_of(value) == NUMERIC:
            return declare(value, NUMERIC, places_of(value))
        return declare(casts.cast(value, DOUBLE), NUMERIC)

    def _read_timestamp(self, value: Expr, target: Target) -> Expr:
        """DuckDB takes 12:30 AM for half past noon, and cuts a seventh digit where Postgres rounds it."""
        if not isinstance(value, Lit):
            return super().cast(text.reshaped(value, f"(?s)^.*{_AFTER_MIDNIGHT}.*", ""), target)
        if re.search(_AFTER_MIDNIGHT, written := str(value.value)):
            raise Refused(f"{written!r} is not supported as a timestamp.", "Write its hour as 00.")
        moment = super().cast(value, target)
        carry = spans.of_units(literal(int(bool(re.search(r":\d\d\.\d{6}[5-9]", written)))), "microsecond")
        return declare(spans.shift(moment, carry), name_of(moment))

    def to_text(self, value: Expr) -> Expr:
        kind = name_of(value)
        if kind == NUMERIC:
            return self.numeric_text(value)
        if kind == FLOAT8:  # Postgres has no `.0`, and uses an exponent a power of ten sooner.
            plain = text.to_text(numbers.finite(widen(value, DOUBLE)))
            scientific = text.reshaped(plain, r"^(-?\d)(\d{15})\.(\d)$", r"\1.\2\3e+15")
            return text.reshaped(scientific, r"\.?0*(e\+15)$|\.0$", r"\1")
        written = text.to_text(widen(value, TIMESTAMP) if kind.startswith("timestamp") else value)
        return text.concatenate(written, literal("+00")) if kind == "timestamptz" else written

    def _shown(self, value: Expr) -> Expr:
        written = self.to_text(value)
        return text.end_of("left", written, literal(1)) if value.type == BOOLEAN else written

    def concat(self, parts: list[Expr]) -> Expr:
        return super().concat([self._shown(part) for part in parts])

    def extract(self, unit: str, value: Expr) -> Expr:
        value, unit = as_time(value, "EXTRACT"), dates.part_named(unit)
        if unit == "second":
            return declare(numbers.multiply(dates.microseconds(value), literal(Decimal("1e-6"))), NUMERIC, 6)
        return declare(dates.part(unit, value), NUMERIC, 6 * (unit == "epoch" and name_of(value) != "date"))

    def days_between(self, start: Expr, end: Expr) -> Expr:
        start, end = self.alike([start, end])
        if widest([start, end]) != "date":
            raise Refused("The difference of two timestamps is not supported.", "Cast both to DATE.")
        return declare(super().days_between(start, end), INT4)


def _as_date(value: Expr) -> Expr:
    """A literal midnight as a date, so that a filter on DATE_TRUNC of a date still compares dates."""
    if (
        isinstance(value, Lit)
        and value.type == TIMESTAMP
        and widen(day := dates.to_date(value), TIMESTAMP) == value
    ):
        return declare(day, name_of(value))
    return value


def _is_numeric_log(name: str, operands: list[Expr]) -> bool:
    """LOG to a base exists only for NUMERIC. sqlglot reads LOG10 as one."""
    return name == "log" and len(operands) == 2 and operands[0] != literal(10)


def _rounding(name: str, value: Expr, places: Expr | None = None) -> Expr:
    value = as_number(value, name.upper())
    if name_of(value) == NUMERIC or places:
        return rounded(name, value, places_in(name, places))
    ties = name == "round" and value.type == DOUBLE
    return declare(numbers.round_half_even(value) if ties else rounded(name, value), FLOAT8)


def _whole_quotient(left: Expr, right: Expr) -> Expr:
    sides = [as_number(side, "DIV") for side in (left, right)]
    if all(side.type.kind == "integer" for side in sides):
        return declare(numbers.whole_divide(*sides), NUMERIC, 0)
    return rounded("trunc", declare(numbers.divide(*sides), NUMERIC))


def _pattern(pattern: Expr) -> str:
    return literal_text(pattern, "A regular expression")


def _substring(value: Expr, start: Expr, count: Expr | None = None) -> Expr:
    if start.type == TEXT and not count:
        patterns.check_first_is_longest(written := _pattern(start), "SUBSTRING")
        group = literal(len(patterns.groups_of(written)[:1]))
        return text.extract(value, literal(patterns.from_postgres(written)), group, null_if_absent=True)
    if count and start.type == count.type == TEXT:
        raise Refused("SUBSTRING with an escape character is not supported.", "Give it a regular expression.")
    start = as_whole(start, "SUBSTRING")
    first = logic.case([(logic.less(start, literal(1)), literal(1))], start)
    if not count:
        return text.substring(value, first)
    # Places before the first count toward the length.
    count = as_whole(count, "SUBSTRING")
    rest = count if first == start else numbers.add(count, numbers.subtract(start, first))
    tests = (logic.less(each, literal(0)) for each in (count, rest))
    return text.substring(value, first, logic.case(list(zip(tests, (_NULL, literal(0)), strict=True)), rest))


def _split_part(value: Expr, separator: Expr, place: Expr) -> Expr:
    """An empty separator leaves the text whole."""
    if isinstance(separator, Lit) and separator.value:
        return text.split_part(value, separator, place)
    only = logic.equal(numbers.absolute(place), literal(1))
    whole = text.end_of("left", value, logic.case([(only, literal(2**31)), (logic.negate(only), literal(0))]))
    return logic.case(
        [(logic.equal(separator, literal("")), whole)], text.split_part(value, separator, place)
    )


def _matches(flags: str, value: Expr, pattern: Expr) -> Expr:
    return text.matches("regexp_matches", value, literal(patterns.from_postgres(_pattern(pattern), flags)))


def _similar_to(value: Expr, pattern: Expr) -> Expr:
    return text.matches("regexp_full_match", value, literal(patterns.from_similar_to(_pattern(pattern))))


def _regexp_replace(value: Expr, pattern: Expr, new: Expr, options: Expr | None = None) -> Expr:
    flags = literal_text(options, "The flags of REGEXP_REPLACE") if options else ""
    for flag in sorted(set(flags) - set("gi")):
        raise Refused(f"The flag {flag!r} of REGEXP_REPLACE is not supported.", "Use g or i.")
    patterns.check_first_is_longest(written := _pattern(pattern), "REGEXP_REPLACE")
    groups = len(patterns.groups_of(written))

    def reference(escape: re.Match[str]) -> str:
        if escape[1] and escape[1] in "123456789":
            return escape[0] * (int(escape[1]) <= groups)
        return {"&": r"\0", "\\": escape[0]}.get(escape[1], "\\" + escape[0])

    added = re.sub(r"(?s)\\(.?)", reference, literal_text(new, "The replacement in REGEXP_REPLACE"))
    written = patterns.from_postgres(written, "i" * ("i" in flags))
    if "g" in flags:
        return replace_every_match(value, written, added)
    return text.replace_matches(value, literal(written), literal(added))
