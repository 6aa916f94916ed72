"""A column's `format`: how its files spell numbers or times."""

import re
from typing import Literal

DecimalMark = Literal[".", ","]

COUNTED_TIMES = {"epoch": 10**6, "epoch_ms": 10**3, "epoch_us": 1, "excel": 86_400 * 10**6}
"""Times that are written as a number, with the microseconds in one step."""

_TOKENS = {
    "YYYY": "%Y", "YY": "%y", "MMMM": "%B", "MMM": "%b", "MON": "%b", "MM": "%m", "M": "%m", "DD": "%d",
    "D": "%d", "HH": "%H", "H": "%H", "MI": "%M", "SS": "%S",
}  # fmt: skip
_WITH_UNIT = re.compile(r"([^\d#]*)([\d#].*[\d#])([^\d#]*)")
_FIRST_YEAR = re.compile(r" from ([12]\d{3})$")


def decimal_mark(spelling: str) -> DecimalMark | None:
    """The mark that a number format such as `1.234,56` or `decimal_comma` names; None if it is no format."""
    words = re.sub(r"[ _-]", "", spelling.lower()).removeprefix("decimal")
    digits = parts[2] if (parts := _WITH_UNIT.fullmatch(spelling)) else ""
    if words in ("comma", ",") or re.fullmatch(r"[\d#]+([.' ][\d#]{3})*,[\d#]{1,2}", digits):
        return ","
    if words in ("point", "dot", ".") or re.fullmatch(r"[\d#]+([,' ][\d#]{3})*\.[\d#]{1,2}", digits):
        return "."
    return None


def number_unit(spelling: str) -> str:
    """The currency or unit of a number format such as `$1,234.56` or `1.234,56 kg`, if it has one."""
    parts = _WITH_UNIT.fullmatch(spelling)
    return (parts[3].strip() or parts[1].strip()) if parts else ""


def time_pattern(spelling: str) -> str | None:
    """The strptime pattern for `%d/%m/%Y` or `DD/MM/YYYY`; None if it is no such format."""
    pattern = _FIRST_YEAR.sub("", spelling)
    if "%" not in pattern:
        minutes_marked = re.sub(r"(?i)(?<=H:)MM", "MI", pattern)
        pattern = re.sub(
            "|".join(_TOKENS), lambda token: _TOKENS[token[0].upper()], minutes_marked, flags=re.I
        )
    codes = re.findall(r"%-?(.?)", pattern)
    if all(code and code in "aAbBdfgHIjmMnpSyYzZ%" for code in codes) and {"y", "Y"} & set(codes):
        return pattern
    return None


def first_year(spelling: str) -> int | None:
    """The first of the hundred years that a format such as `DD/MM/YY from 1930` means."""
    found = _FIRST_YEAR.search(spelling)
    return int(found[1]) if found else None
