"""A column's `format`: how its files spell numbers or times."""

import re
from typing import Literal

DecimalMark = Literal[".", ","]

_TOKENS = {
    "YYYY": "%Y", "YY": "%y", "MMMM": "%B", "MMM": "%b", "MON": "%b", "MM": "%m", "M": "%m", "DD": "%d",
    "D": "%d", "HH": "%H", "H": "%H", "MI": "%M", "SS": "%S",
}  # fmt: skip


def decimal_mark(spelling: str) -> DecimalMark | None:
    """The mark that a number format such as `1.234,56` or `decimal_comma` names; None if it is no format."""
    words = re.sub(r"[ _-]", "", spelling.lower()).removeprefix("decimal")
    if words in ("comma", ",") or re.fullmatch(r"[\d#]+([.' ][\d#]{3})*,[\d#]{1,2}", spelling):
        return ","
    if words in ("point", "dot", ".") or re.fullmatch(r"[\d#]+([,' ][\d#]{3})*\.[\d#]{1,2}", spelling):
        return "."
    return None


def time_pattern(spelling: str) -> str | None:
    """The strptime pattern for `%d/%m/%Y` or `DD/MM/YYYY`; None if it is no format."""
    pattern = spelling
    if "%" not in spelling:
        minutes_marked = re.sub(r"(?i)(?<=H:)MM", "MI", spelling)
        pattern = re.sub(
            "|".join(_TOKENS), lambda token: _TOKENS[token[0].upper()], minutes_marked, flags=re.I
        )
    codes = re.findall(r"%-?(.?)", pattern)
    if all(code and code in "aAbBdfgHIjmMnpSyYzZ%" for code in codes) and {"y", "Y"} & set(codes):
        return pattern
    return None
