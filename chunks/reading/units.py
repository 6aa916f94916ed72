"""SQL for what stands beside a number: a currency, a percent sign or a unit of measure."""

import re
import unicodedata

from chunks.reading import numbers
from chunks.store.duck import Connection, one_row
from policy.types import quote_value

_ISO_4217 = (
    "AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BHD BIF BMD BND BOB BRL BSD BTN BWP BYN BZD CAD "
    "CDF CHF CLP CNY COP CRC CUP CVE CZK DJF DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP GEL GHS GIP GMD GNF GTQ "
    "GYD HKD HNL HRK HTG HUF IDR ILS INR IQD IRR ISK JMD JOD JPY KES KGS KHR KMF KPW KRW KWD KYD KZT LAK LBP "
    "LKR LRD LSL LYD MAD MDL MGA MKD MMK MNT MOP MRU MUR MVR MWK MXN MYR MZN NAD NGN NIO NOK NPR NZD OMR PAB "
    "PEN PGK PHP PKR PLN PYG QAR RMB RON RSD RUB RWF SAR SBD SCR SDG SEK SGD SHP SLE SOS SRD SSP STN SYP SZL "
    "THB TJS TMT TND TOP TRY TTD TWD TZS UAH UGX USD UYU UZS VES VND VUV WST XAF XCD XOF XPF YER ZAR ZMW"
)
_CODES = _ISO_4217.split()
"""Other letters before a number make it a code, such as SKU 12."""
_WORDS = "kr|zł|kč|ft|lei|rs|rp|rm|fr|sfr|tl|\u0440\u0443\u0431|円|元|원"
_SAME = {"€": "EUR", "eur": "EUR", "euro": "EUR", "£": "GBP", "us$": "USD", "usd": "USD", "lbs": "lb"}
_SAME |= {"m2": "m²", "m3": "m³"}
_SAME |= {"usd$": "USD", "zł": "PLN", "kč": "CZK", "₹": "INR", "₩": "KRW", "円": "JPY", "원": "KRW"}
GROUPED_BY_COMMAS = ["$", "USD", "GBP", "¥", "JPY", "CNY", "INR", "KRW"]
"""Nobody writes these with a comma and three decimals."""
_BEFORE = rf"^([-+(]? ?)((?:[A-Z]{{1,3}} ?)?\p{{Sc}}|{'|'.join(_CODES)}|(?i:{_WORDS})\.?) ?"
_SIGNS = r"A-Za-z$\x{a2}-\x{bb}\x{c0}-\x{1fff}\x{2030}\x{20a0}-\x{214f}\x{3000}-\x{ffef}"
"""Letters and symbols, by range, since \\pL is slow to compile."""
_AFTER = rf"(\d[.,]?[-)]?|^- ) ?(%|m[23]|(?:sq\.? |cu\.? |fl\.? )?[{_SIGNS}][{_SIGNS}/]*\.?)([-)]?)$"
FRACTION = "fraction"
"""As a format's unit, it makes 5% the 0.05 that a workbook stores."""
PERCENT_DOUBT = (
    "has percents, and 5% is read as 5. For 0.05, as a workbook stores it, "
    f'declare format: "1,234.56 {FRACTION}"'
)
_CHANGES_VALUE = "k|mn|mio|mln|mrd|b|bn|tsd|thousand|million|billion|lakh|crore|cr|dr|e|万|億|亿"
"""These scale a number or give its sign, so they can't be dropped."""


def is_currency(unit: str) -> bool:
    """Not k€ or ¢: a bare number beside those may well be in euros or dollars."""
    if unit and unicodedata.category(unit[-1]) == "Sc":
        return not re.fullmatch(rf"(?i)({_CHANGES_VALUE}|m|t).|[¢\uffe0]", unit)
    return unit in _CODES or bool(re.fullmatch(rf"(?i)({_WORDS})\.?|\$[a-z]{{2,3}}", unit))


def split() -> list[str]:
    """Steps from a cell `x` to its `number` and its `unit` in the usual spelling.

    The unit is '' if there is none, and NULL if it can't be left off. Accountants write `$ -` for nothing.
    """
    before, after = (f"regexp_extract(x, '{side}', 2)" for side in (_BEFORE, _AFTER))
    bare = rf"regexp_replace(regexp_replace(x, '{_BEFORE}', '\1'), '{_AFTER}', '\1\3')"
    unit = (
        f"CASE WHEN x.after = '' THEN x.before "
        rf"WHEN regexp_full_match(x.after, '((?i:{_CHANGES_VALUE})s?|M|MM)\.?') THEN NULL "
        f"WHEN x.before IN ('', x.after) OR {_is_code('x.after')} THEN x.after END"
    )
    number = "CASE WHEN trim(x.number) = '-' AND x.before || x.after <> '' THEN '0' ELSE x.number END"
    return [
        f"{{'before': {before}, 'after': {after}, 'number': {bare}}}",
        f"{{'number': {number}, 'unit': {unit}}}",
        f"{{'number': x.number, 'unit': {_usual('x.unit')}}}",
    ]


def _is_code(unit: str) -> str:
    return f"(strlen({unit}) = 3 AND contains('{_ISO_4217} ', {unit} || ' '))"


def _usual(unit: str) -> str:
    """€ is EUR, KG is kg, and days is day."""
    word = rf"regexp_replace(lower({unit}), '([a-z]{{3}})s$|\.$| ', '\1', 'g')"
    word = f"coalesce(MAP {_SAME}[{word}], {word})"
    return f"CASE WHEN {unit} = '' OR {_is_code(unit)} THEN {unit} ELSE {word} END"


def usual(db: Connection, unit: str) -> str:
    """A declared unit, in the spelling that `split` gives."""
    return str(one_row(db, f"SELECT {_usual(quote_value(unit))}")[0])


def without(unit: str) -> list[str]:
    """Steps from `x` to its number, if it has this unit. Only money and zero may lack it: is 0.05 in %?"""
    may_lack = "true" if is_currency(unit) else "regexp_full_match(x.number, '0[.,0]*')"
    fits = f"x.unit = {_usual(quote_value(unit))} OR (x.unit = '' AND {may_lack})"
    return [*split(), f"CASE WHEN {fits} THEN x.number END"]


def as_fraction(mark: str | None) -> list[str]:
    """Steps from `x`, with or without %, to a `plain` number. Dividing would round it."""
    exponent = "CASE x.unit WHEN '' THEN '' WHEN '%' THEN 'e-2' END"
    return [
        *split(),
        f"{{'number': {numbers.signed('x.number')}, 'exponent': {exponent}}}",
        f"{numbers.plain('x.number', mark)} || x.exponent",
    ]
