"""The scalar functions that queries may call, by name, and where sqlglot keeps their arguments."""

import math
from collections.abc import Callable
from functools import partial

from sqlglot import exp

from policy.types import DATE, DOUBLE
from rewriter import bands
from rewriter.scalars import casts, dates, logic, numbers, text
from rewriter.scalars.coercion import literal, literal_text
from rewriter.tree import Call, Expr

INTERVAL_ENDS = ("interval_low", "interval_high")


def _interval_end(name: str, value: Expr) -> Expr:
    return Call(value.type if value.type.is_time else DOUBLE, name, "{0}", (value,))


_OF_ONE_TEXT = ("lower", "upper", "reverse", "length", "strlen")
_OF_TWO_TEXTS = ("starts_with", "ends_with", "contains", "strpos")
_DATE_PARTS = (
    "year", "quarter", "month", "week", "weekofyear", "day", "dayofmonth", "dayofweek", "weekday", "isodow",
    "dayofyear", "hour", "minute", "second", "epoch", "decade", "century", "isoyear",
)  # fmt: skip

FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "=": logic.equal,
    "<>": lambda a, b: logic.negate(logic.equal(a, b)),
    "<": logic.less,
    ">": lambda a, b: logic.less(b, a),
    "<=": lambda a, b: logic.negate(logic.less(b, a)),
    ">=": lambda a, b: logic.negate(logic.less(a, b)),
    "between": lambda x, low, high: logic.all_of([FUNCTIONS[">="](x, low), FUNCTIONS["<="](x, high)]),
    "is not distinct": logic.not_distinct,
    "is distinct": lambda a, b: logic.negate(logic.not_distinct(a, b)),
    "not": logic.negate,
    "if": lambda test, then, otherwise=None: logic.case([(test, then)], otherwise),
    "coalesce": partial(logic.choose, "coalesce"),
    "nullif": logic.nullif,
    "*": numbers.multiply,
    "//": numbers.whole_divide,
    "%": numbers.modulo,
    "negative": numbers.negative,
    "abs": numbers.absolute,
    "sign": numbers.sign,
    "power": numbers.power,
    "log": numbers.logarithm,
    "width_bucket": numbers.width_bucket,
    "pi": lambda: literal(math.pi),
    **{name: partial(numbers.of_a_double, name) for name in numbers.DOUBLE_FUNCTIONS},
    **{name: partial(numbers.to_whole, name) for name in ("floor", "ceil")},
    **{name: partial(numbers.to_places, name) for name in ("round", "trunc")},
    **{name: partial(numbers.classify, name) for name in ("isnan", "isinf", "isfinite")},
    "||": text.concatenate,
    **{name: partial(lambda name, a: text.plain(name, a), name) for name in _OF_ONE_TEXT},
    **{name: partial(lambda name, a, b: text.plain(name, a, b), name) for name in _OF_TWO_TEXTS},
    "substring": text.substring,
    **{name: partial(text.end_of, name) for name in ("left", "right")},
    "replace": lambda value, old, new=literal(""): text.replace(value, old, new),  # noqa: B008
    "split_part": text.split_part,
    "concat_ws": partial(text.concat_skipping_nulls, "concat_ws"),
    "regexp_matches": partial(text.matches, "regexp_matches"),
    "regexp_full_match": partial(text.matches, "regexp_full_match"),
    "regexp_extract": text.extract,
    "regexp_replace": text.replace_matches,
    **{name: partial(dates.part, name) for name in _DATE_PARTS},
    **{name: partial(dates.named, name) for name in ("last_day", "monthname", "dayname")},
    "date_part": lambda unit, value: dates.part(literal_text(unit, "The unit of DATE_PART"), value),
    "date_sub": lambda unit, a, b: dates.difference(literal_text(unit, "The unit"), a, b, whole_units=True),
    "date": lambda value: casts.cast(value, DATE),
    "strftime": dates.format_time,
    "strptime": dates.parse_time,
    "try_strptime": dates.parse_time,
    "to_date": lambda value, format: dates.to_date(dates.parse_time(value, format)),
    "make_date": dates.make_date,
    "to_timestamp": dates.from_epoch,
    "band": bands.band,
    "identity": lambda value: value,
    **{name: partial(_interval_end, name) for name in INTERVAL_ENDS},
}

_ONE, _TWO = "this", "this expression"

SHAPES: dict[type[exp.Expr], tuple[str, str]] = {
    exp.EQ: ("=", _TWO), exp.NEQ: ("<>", _TWO), exp.LT: ("<", _TWO), exp.GT: (">", _TWO),
    exp.LTE: ("<=", _TWO), exp.GTE: (">=", _TWO), exp.Between: ("between", "this low high"),
    exp.NullSafeEQ: ("is not distinct", _TWO), exp.NullSafeNEQ: ("is distinct", _TWO), exp.Not: ("not", _ONE),
    exp.If: ("if", "this true false"), exp.Coalesce: ("coalesce", "this expressions"),
    exp.Nullif: ("nullif", _TWO), exp.Paren: ("identity", _ONE), exp.Try: ("identity", _ONE),
    exp.Mul: ("*", _TWO), exp.IntDiv: ("//", _TWO), exp.Mod: ("%", _TWO), exp.Neg: ("negative", _ONE),
    exp.Abs: ("abs", _ONE), exp.Sign: ("sign", _ONE), exp.Pow: ("power", _TWO), exp.Log: ("log", _TWO),
    exp.Pi: ("pi", ""), exp.Sqrt: ("sqrt", _ONE), exp.Cbrt: ("cbrt", _ONE), exp.Exp: ("exp", _ONE),
    exp.Ln: ("ln", _ONE), exp.Sin: ("sin", _ONE), exp.Cos: ("cos", _ONE), exp.Tan: ("tan", _ONE),
    exp.Asin: ("asin", _ONE), exp.Acos: ("acos", _ONE), exp.Atan: ("atan", _ONE),
    exp.Degrees: ("degrees", _ONE), exp.Radians: ("radians", _ONE), exp.Floor: ("floor", _ONE),
    exp.Ceil: ("ceil", _ONE), exp.Round: ("round", "this decimals"), exp.Trunc: ("trunc", "this decimals"),
    exp.IsNan: ("isnan", _ONE), exp.IsInf: ("isinf", _ONE),
    exp.DPipe: ("||", _TWO), exp.Lower: ("lower", _ONE), exp.Upper: ("upper", _ONE),
    exp.Reverse: ("reverse", _ONE), exp.StartsWith: ("starts_with", _TWO), exp.EndsWith: ("ends_with", _TWO),
    exp.Contains: ("contains", _TWO), exp.Length: ("length", _ONE),
    exp.StrPosition: ("strpos", "this substr"),
    exp.Substring: ("substring", "this start length"), exp.Left: ("left", _TWO), exp.Right: ("right", _TWO),
    exp.Replace: ("replace", "this expression replacement"),
    exp.SplitPart: ("split_part", "this delimiter part_index"), exp.ConcatWs: ("concat_ws", "expressions"),
    exp.RegexpLike: ("regexp_matches", _TWO), exp.RegexpFullMatch: ("regexp_full_match", _TWO),
    exp.Year: ("year", _ONE), exp.Quarter: ("quarter", _ONE), exp.Month: ("month", _ONE),
    exp.Week: ("week", _ONE), exp.WeekOfYear: ("week", _ONE), exp.Day: ("day", _ONE),
    exp.DayOfMonth: ("day", _ONE), exp.DayOfWeek: ("dayofweek", _ONE), exp.DayOfWeekIso: ("isodow", _ONE),
    exp.DayOfYear: ("dayofyear", _ONE), exp.Hour: ("hour", _ONE), exp.Minute: ("minute", _ONE),
    exp.Second: ("second", _ONE), exp.TimeToUnix: ("epoch", _ONE), exp.LastDay: ("last_day", _ONE),
    exp.Monthname: ("monthname", _ONE), exp.Dayname: ("dayname", _ONE), exp.Date: ("date", _ONE),
    exp.TimeToStr: ("strftime", "this format"), exp.StrToTime: ("strptime", "this format"),
    exp.StrToDate: ("to_date", "this format"), exp.DateFromParts: ("make_date", "year month day"),
    exp.UnixToTime: ("to_timestamp", _ONE), exp.RegexpExtract: ("regexp_extract", "this expression group"),
    exp.RegexpILike: ("regexp_matches_any_case", _TWO), exp.SimilarTo: ("similar to", _TWO),
    exp.Pos: ("identity", _ONE),
}  # fmt: skip

HARMLESS_OPTIONS = ("safe", "coalesce", "zero_based", "is_null", "is_nvl", "null_if_pos_overflow")
"""sqlglot's flags for a dialect's NULLs and errors. Our functions suit every dialect, so ignore them."""
