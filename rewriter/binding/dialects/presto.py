"""The meaning of Presto and Trino, by their documentation and, where that is silent, their source."""

import re
from functools import partial

from policy.errors import Refused
from policy.types import TIMESTAMP
from rewriter.binding.dialects.base import Functions, Target
from rewriter.binding.dialects.standard import Standard, places_in, replace_every_match, rounded
from rewriter.binding.functions import FUNCTIONS
from rewriter.scalars import dates, formats, logic, numbers, patterns, text
from rewriter.scalars.coercion import as_number, as_time, as_whole, literal, literal_text, literal_whole
from rewriter.scalars.declared import NUMERIC, as_written, declare, name_of, places_of, widest
from rewriter.tree import Agg, Col, Expr, Lit, Window

_PARTS = {
    **dict.fromkeys(("dow", "day_of_week"), "isodow"),
    **dict.fromkeys(("yow", "year_of_week"), "isoyear"),
    **{"doy": "doy", "day_of_year": "doy", "day_of_month": "day"},
}
_EMPTY = literal("")


class Presto(Standard):
    whitespace = "\t\n\v\f\r\x1c\x1d\x1e\x1f \u1680\u2028\u2029\u205f\u3000" + "".join(
        chr(code) for code in range(0x2000, 0x200B) if code != 0x2007
    )
    """Java's, which leaves out the spaces that don't break."""
    truths = "(?i)t|true|1", "(?i)f|false|0"

    def own_functions(self) -> Functions:
        return super().own_functions() | {
            **{name: partial(_rounding, name) for name in ("round", "trunc")},
            **{name: partial(lambda name, value: _rounding(name, value), name) for name in ("floor", "ceil")},
            "sign": lambda value: declare(numbers.sign(value), name_of(as_number(value, "SIGN")), 0),
            "e": lambda: numbers.of_a_double("exp", literal(1)),
            "is_finite": FUNCTIONS["isfinite"],
            "is_infinite": FUNCTIONS["isinf"],
            "width_bucket": _width_bucket,
            "substring": _substring,
            "split_part": text.field,
            "replace": _replace,
            "regexp_matches": _matches,
            "regexp_extract": _regexp_extract,
            "regexp_replace": _regexp_replace,
            **{name: partial(dates.part, unit) for name, unit in _PARTS.items()},
            "millisecond": _millisecond,
            "to_timestamp": lambda value, format=None: (
                formats.read_strictly(formats.TERADATA, "TO_TIMESTAMP", value, format)
                if format
                else dates.from_epoch(numbers.to_places("round", value, literal(3)))
            ),
            "to_date": lambda value, format: dates.to_date(
                formats.read_strictly(formats.TERADATA, "TO_DATE", value, format)
            ),
            "to_char": partial(formats.write, formats.TERADATA, "TO_CHAR"),
            "date_format": partial(formats.write, formats.MYSQL, "DATE_FORMAT"),
            "date_parse": partial(formats.read_strictly, formats.MYSQL, "DATE_PARSE"),
            "format_datetime": partial(formats.write, formats.JODA, "FORMAT_DATETIME"),
        }

    def common_places(self, places: set[int]) -> int | None:
        return max(places, default=None)

    def to_whole(self, value: Expr) -> Expr:
        return numbers.to_places("round", value)

    def aggregated(self, call: Agg | Window) -> Expr:
        value = as_written(call.args[0]) if call.args else call
        if call.func == "avg" and name_of(value) == NUMERIC:
            return _at_scale(declare(call, NUMERIC), [value])
        if isinstance(call, Agg) and call.func == "quantile_cont" and value.type.kind == "integer":
            return declare(
                Agg(value.type, "quantile_disc", (value,), quantile=call.quantile), name_of(value), 0
            )
        if isinstance(call, Agg) and call.func in ("arg_min", "arg_max"):  # DuckDB's skip a NULL value.
            absent = logic.is_null(call.args[0])
            picks_null = Agg(absent.type, call.func, (absent, call.args[1]))
            return logic.case([(logic.negate(picks_null), super().aggregated(call))])
        return super().aggregated(call)

    def divide(self, left: Expr, right: Expr) -> Expr:
        quotient = super().divide(left, right)
        return _at_scale(quotient, [left, right]) if name_of(quotient) == NUMERIC else quotient

    def cast(self, value: Expr, target: Target) -> Expr:
        bare = target.name == "DECIMAL" and not target.sizes
        return super().cast(value, Target("DECIMAL", (38, 0), target.tried) if bare else target)

    def to_text(self, value: Expr) -> Expr:
        if name_of(value) == NUMERIC:
            return self.numeric_text(value)
        if value.type == TIMESTAMP:
            return self.timestamp_text(value)
        if widest([value]) == "float8":
            raise Refused("CAST of a DOUBLE to text is not supported here.", "Cast it to a DECIMAL first.")
        return text.to_text(value)

    def timestamp_text(self, value: Expr) -> Expr:
        if name_of(value) == "timestamptz":
            raise Refused("CAST of this timestamp to text is not supported here.", "Use DATE_FORMAT.")
        return dates.format_time(value, literal("%Y-%m-%d %H:%M:%S.%g"))

    def typed(self, name: str, result: Expr, operands: list[Expr]) -> Expr:
        if name in ("now", "at time zone"):
            return declare(result, "timestamptz")
        return super().typed(name, result, operands)

    def concat(self, parts: list[Expr]) -> Expr:
        return text.concatenate(*map(self.to_text, parts))

    def extract(self, unit: str, value: Expr) -> Expr:
        return dates.part(_PARTS.get(unit.lower(), unit), value)

    def days_between(self, start: Expr, end: Expr) -> Expr:
        raise Refused("The difference of two dates is an interval here.", "Use DATE_DIFF('day', start, end).")


class Trino(Presto):
    def timestamp_text(self, value: Expr) -> Expr:
        """Its digits follow the value's precision, and a column's is six."""
        if not (isinstance(value, Col) and value.origin):
            raise Refused("CAST of this timestamp to text is not supported here.", "Use DATE_FORMAT.")
        return dates.format_time(value, literal("%Y-%m-%d %H:%M:%S.%f"))


def _at_scale(value: Expr, operands: list[Expr]) -> Expr:
    """A decimal quotient or mean has no more places than its operands."""
    places = max(places_of(operand) or 0 for operand in operands)
    return rounded("round", value, places) if places <= 15 else declare(value, NUMERIC, places)


def _rounding(name: str, value: Expr, places: Expr | None = None) -> Expr:
    value = as_number(value, name.upper())
    if name_of(value) == NUMERIC:
        return declare(
            rounded(name, value, places_in(name, places)), NUMERIC, places_of(value) if places else 0
        )
    return declare(FUNCTIONS[name](value, *filter(None, [places])), name_of(value))


def _width_bucket(value: Expr, first: Expr, last: Expr, count: Expr) -> Expr:
    """A bucket holds its lower edge, even where the bounds run downward."""
    value, first, last = (numbers.multiply(each, literal(1.0)) for each in (value, first, last))
    upward = numbers.width_bucket(value, first, last, count)
    downward = numbers.subtract(
        numbers.add(count, literal(1)), numbers.width_bucket(value, last, first, count)
    )
    test = logic.less(last, first)
    return (
        (downward if test.value else upward)
        if isinstance(test, Lit)
        else logic.case([(test, downward)], upward)
    )


def _substring(value: Expr, start: Expr, count: Expr | None = None) -> Expr:
    """It is empty from place 0, from before the text's beginning, and for a negative length."""
    start = as_whole(start, "SUBSTR")
    if count:
        count = logic.case([(logic.less(as_whole(count, "SUBSTR"), literal(0)), literal(0))], count)
    part = text.substring(value, start, count)
    if logic.less(literal(0), start) == literal(True):
        return part
    outside = logic.any_of(
        [logic.equal(start, literal(0)), logic.less(text.plain("length", value), numbers.negative(start))]
    )
    return text.end_of("left", part, logic.case([(outside, literal(0))], literal(2**31)))


def _replace(value: Expr, old: Expr, new: Expr = _EMPTY) -> Expr:
    """An empty text is found between all characters."""
    replaced = text.replace(value, old, new)
    if new == _EMPTY or (isinstance(old, Lit) and old.value):
        return replaced
    between = literal(literal_text(new, "The replacement").replace("\\", "\\\\"))
    return logic.case(
        [(logic.equal(old, _EMPTY), text.replace_matches(value, _EMPTY, between, literal("g")))], replaced
    )


def _pattern(pattern: Expr) -> str:
    return patterns.from_java(literal_text(pattern, "A regular expression"))


def _matches(value: Expr, pattern: Expr) -> Expr:
    """Java's `$` also matches before a last line break."""
    tokens = patterns.tokens_of(_pattern(pattern))
    return text.matches("regexp_matches", value, literal("".join(r"\n?$" if t == "$" else t for t in tokens)))


def _regexp_extract(value: Expr, pattern: Expr, group: Expr | None = None) -> Expr:
    """A group that took no part in the match is NULL, where the engine has empty text."""
    written = _pattern(pattern)
    found = text.extract(value, literal(written), group, null_if_absent=True)
    place = literal_whole(group, "The group", 0, 9) if group else 0
    if not place or patterns.is_a_sequence(written):
        return found
    if text.matches_nothing(patterns.groups_of(written)[place - 1]):
        raise Refused(
            "REGEXP_EXTRACT can't tell whether this group is empty or took no part in the match.",
            "Write + in place of *, so that the group holds a character.",
        )
    return logic.nullif(text.extract(value, literal(written), group), _EMPTY)


def _regexp_replace(value: Expr, pattern: Expr, new: Expr = _EMPTY) -> Expr:
    def reference(found: re.Match[str]) -> str:
        if found[0] in ("$", "\\"):
            raise Refused("The replacement in REGEXP_REPLACE takes $0 to $9.", r"Write a dollar sign as \$.")
        return f"\\{found[1]}" if found[1] else found[2].replace("\\", "\\\\")

    written = literal_text(new, "The replacement in REGEXP_REPLACE")
    return replace_every_match(
        value, _pattern(pattern), re.sub(r"(?s)\$(\d)|\\(.)|[$\\]", reference, written)
    )


def _millisecond(value: Expr) -> Expr:
    micros = numbers.modulo(dates.microseconds(as_time(value, "MILLISECOND")), literal(10**6))
    return numbers.whole_divide(micros, literal(1000))
