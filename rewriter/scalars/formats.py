"""The date formats of Postgres and Presto, as STRFTIME and STRPTIME. A pattern not listed here is refused."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

from policy.errors import Refused
from policy.types import TEXT
from rewriter.scalars import dates, numbers, text
from rewriter.scalars.coercion import as_text, as_time, literal, literal_text
from rewriter.tree import Expr, Lit, is_null_literal

Piece = str | Callable[[Expr], Expr]
"""A code of STRFTIME, or a function that writes the piece."""


@dataclass(frozen=True)
class Notation:
    token: str
    """A regular expression for one pattern, or for some plain text in the group `plain`."""
    pieces: Mapping[str, Piece]

    def read(self, format: Expr, what: str) -> Iterator[tuple[str, Piece | None]]:
        """Each pattern with its piece, and the text between them with None."""
        for token in re.finditer(self.token, literal_text(format, f"The format of {what}", 60), re.DOTALL):
            if token.lastgroup:
                yield token[token.lastgroup], None
            elif token[0] in self.pieces:
                yield token[0], self.pieces[token[0]]
            else:
                known = " ".join(name for name in self.pieces if not name.lower().startswith("fm"))
                raise Refused(f"{token[0]} is not supported in the format of {what}.", f"Use {known}.")


def _name(code: str, case: str = "", width: int = 0) -> Piece:
    def write(value: Expr) -> Expr:
        name = dates.format_time(value, literal(code + " " * width))
        name = text.plain(case, name) if case else name
        return text.end_of("left", name, literal(width)) if width else name

    return write if case or width else code


def _number(unit: str, plus: int = 0) -> Piece:
    return lambda value: text.to_text(numbers.add(dates.part(unit, value), literal(plus)))


def _week_from_day(unit: str, *, padded: bool = False) -> Piece:
    def write(value: Expr) -> Expr:
        days = numbers.add(dates.part(unit, value), literal(6 + 700 * padded))  # 100 weeks give the leading 0
        week = text.to_text(numbers.whole_divide(days, literal(7)))
        return text.end_of("right", week, literal(2)) if padded else week

    return write


def _postgres_pieces() -> dict[str, Piece]:
    padded = {
        "YY": "y",
        "MM": "m",
        "DDD": "j",
        "DD": "d",
        "HH24": "H",
        "HH12": "I",
        "HH": "I",
        "MI": "M",
        "SS": "S",
    }
    plain: dict[str, Piece] = {
        "MS": "%g",
        "US": "%f",
        "Q": _number("quarter"),
        "D": _number("dow", 1),
        "ID": "%u",
    }
    plain["W"] = _week_from_day("day")
    pieces = plain | {f"FM{name}": piece for name, piece in plain.items()}
    for name, code in padded.items():
        pieces |= {name: f"%{code}", f"FM{name}": f"%-{code}"}
    for name, code, unit in (("YYYY", "%Y", "year"), ("IYYY", "%G", "isoyear"), ("IW", "%V", "week")):
        pieces |= {name: code, f"FM{name}": _number(unit)}
    pieces |= {"WW": _week_from_day("doy", padded=True), "FMWW": _week_from_day("doy")}
    pieces |= {name.lower(): piece for name, piece in pieces.items()}
    for name, code, width in (("Month", "%B", 9), ("Mon", "%b", 0), ("Day", "%A", 9), ("Dy", "%a", 0)):
        for spelled, case in ((name, ""), (name.upper(), "upper"), (name.lower(), "lower")):
            pieces |= {spelled: _name(code, case, width), f"FM{spelled}": _name(code, case)}
    return pieces | {"AM": "%p", "PM": "%p", "am": _name("%p", "lower"), "pm": _name("%p", "lower")}


_POSTGRES_PIECES = _postgres_pieces()
POSTGRES = Notation(
    # The first few are not built, and must not be taken for two shorter patterns.
    f"(?:FM|fm)?(?i:SSSSS?|IDDD)|{'|'.join(sorted(_POSTGRES_PIECES, key=len, reverse=True))}"
    r'|"(?P<quoted>[^"\\]*)"|(?P<plain>[^A-Za-z"\\]+)|[A-Za-z]+|.',
    _POSTGRES_PIECES,
)
MYSQL = Notation(
    r"%.?|(?P<plain>[^%]+)",
    {
        **{f"%{code}": f"%{code}" for code in "abdHIjmpSYy%"},
        **{"%c": "%-m", "%e": "%-d", "%f": "%g000", "%h": "%I", "%i": "%M", "%k": "%-H", "%l": "%-I"},
        **{"%M": "%B", "%r": "%I:%M:%S %p", "%s": "%S", "%T": "%H:%M:%S", "%v": "%V", "%W": "%A", "%x": "%G"},
    },
)
JODA = Notation(
    r"([A-Za-z])\1*|'(?P<quoted>[^']+)'(?!')|(?P<plain>[^A-Za-z']+)|.",
    {
        **{
            "yyyy": "%Y",
            "YYYY": "%Y",
            "yy": "%y",
            "YY": "%y",
            "xxxx": "%G",
            "ww": "%V",
            "w": _number("week"),
        },
        **{
            "MMMM": "%B",
            "MMM": "%b",
            "MM": "%m",
            "M": "%-m",
            "dd": "%d",
            "d": "%-d",
            "DDD": "%j",
            "D": "%-j",
        },
        **{"EEEE": "%A", "EEE": "%a", "E": "%a", "e": "%u", "a": "%p", "HH": "%H", "H": "%-H", "hh": "%I"},
        **{"h": "%-I", "mm": "%M", "m": "%-M", "ss": "%S", "s": "%-S", "SSS": "%g"},
    },
)
TERADATA = Notation(
    r"hh24|yyyy|yy|dd|hh|mi|mm|ss|(?P<plain>[-/,.;: ]+)|\w+|.",
    {"yyyy": "%Y", "yy": "%y", "mm": "%m", "dd": "%d", "hh24": "%H", "hh": "%I", "mi": "%M", "ss": "%S"},
)


def write(notation: Notation, what: str, value: Expr, format: Expr) -> Expr:
    value = as_time(value, what)
    pieces = [piece or token.replace("%", "%%") for token, piece in notation.read(format, what)]
    parts: list[Expr] = []
    for are_codes, run in groupby(filter(None, pieces), key=lambda piece: isinstance(piece, str)):
        if are_codes:
            parts.append(dates.format_time(value, literal("".join(map(str, run)))))
        else:
            parts += [piece(value) for piece in run if callable(piece)]
    return text.concatenate(*parts) if len(parts) > 1 else parts[0] if parts else Lit(TEXT, None)


_FIELDS = {
    **dict.fromkeys(("%m", "%d", "%H", "%I", "%M", "%S"), r"(\d{1,2})"),
    **{"%Y": r"(\d{1,4})", "%g": r"(\d{1,3})", "%f": r"(\d{1,6})"},
    **{"%b": "([A-Za-z]{3})", "%B": "([A-Za-z]{3,9})", "%p": "([AaPp][Mm])"},
}
"""The codes that can be read, and what Postgres takes for each."""


def _is_complete(codes: list[str]) -> bool:
    """Otherwise each dialect fills in another year, or another half of the day."""
    return "%Y" in codes and ("%I" in codes) == ("%p" in codes)


def _check_readable(codes: list[str], what: str) -> None:
    if not (set(codes) <= _FIELDS.keys() and len(set(codes)) == len(codes) <= 8 and _is_complete(codes)):
        raise Refused(
            f"{what} reads only a year of four digits, which it needs, a month, a day and a time, each once.",
            "Give an hour from 1 to 12 its AM or PM, and cut other parts from the text.",
        )


def _checked(parsed: Expr, value: Expr, what: str) -> Expr:
    if isinstance(value, Lit) and value.value is not None and is_null_literal(parsed):
        raise Refused(f"{value.value!r} does not fit the format of {what}.", "Correct the literal.")
    return parsed


def read_strictly(notation: Notation, what: str, value: Expr, format: Expr) -> Expr:
    pieces = (str(piece or token.replace("%", "%%")) for token, piece in notation.read(format, what))
    codes = "".join(pieces).replace("%g000", "%f")
    _check_readable(re.findall("%.", codes.replace("%%", "").replace("%-", "%")), what)
    parsed = dates.parse_time(as_text(value, what), literal(codes))
    return dates.to_milliseconds(parsed) if "%f" in codes else parsed


def read_as_postgres(what: str, value: Expr, format: Expr) -> Expr:
    """Any separator stands for any other, and the text may end early or go on."""
    pattern, gap, codes = "", "", list[str]()
    for token, piece in POSTGRES.read(format, what):
        if piece is None:
            gap += f".{{{len(token)}}}" if any(map(str.isalnum, token)) else "[^[:alnum:]]+"
            continue
        name = token.upper().removeprefix("FM")
        code = {"MONTH": "%B", "MON": "%b", "AM": "%p", "PM": "%p"}.get(name, str(piece).replace("-", ""))
        field = _FIELDS.get(code, "")
        if codes and not gap and "d{" in field:  # Numbers that touch have all their digits.
            pattern = re.sub(r"\\d\{1,(\d)\}\)$", r"\\d{\1})", pattern)
        if not codes or "d{" not in field or "d{" not in _FIELDS.get(codes[-1], ""):
            gap = gap.replace("+", "*") or " *"
        pattern += f"(?: *$|{gap}{field}"
        codes, gap = [*codes, code], ""
    _check_readable(codes, what)
    pattern = rf"(?s)^{pattern}(?:\D.*)?{')' * len(codes)}$|^.*$"
    fields = text.reshaped(as_text(value, what), pattern, " ".join(f"\\{n + 1}" for n in range(len(codes))))
    formats = [" ".join(codes[:n]) for n in range(len(codes), 0, -1) if _is_complete(codes[:n])]
    return _checked(dates.parse_time(fields, *map(literal, formats)), value, what)
