"""SQL that reads numbers. DuckDB's own cast is too lenient: as integers, 1.5 is 2 and 0x10 is 16."""

from policy.labels import NARROW
from policy.types import SqlType, quote_value

AMBIGUOUS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
"""12.500 is twelve and a half, or twelve thousand five hundred."""

_SCIENTIFIC = r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+"
_SPACES = "[ '\u2019]"


def _matches(cell: str, pattern: str) -> str:
    return f"regexp_full_match({cell}, {quote_value(pattern)})"


def _spelling(mark: str) -> str:
    group = "," if mark == "." else r"\."
    whole = rf"\d+|[1-9]\d{{0,2}}(({group}\d{{3}})+|({_SPACES}\d{{3}})+)|[1-9]\d?({group}\d\d)+{group}\d{{3}}"
    return rf"[-+]?(({whole})([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?"


def in_ascii(cell: str) -> str:
    """Full-width characters, a typographic minus and every run of spaces become the plain ones."""
    narrow = f"translate({cell}, '{''.join(map(chr, NARROW))}', {quote_value(''.join(NARROW.values()))})"
    return (
        f"CASE WHEN strlen({cell}) = length({cell}) AND NOT contains({cell}, '  ') THEN {cell} "
        rf"ELSE regexp_replace({narrow}, '\pZ+', ' ', 'g') END"
    )


def signed(cell: str) -> str:
    """(5) and 5- become -5. But 5,- is five and no cents."""
    whole = rf"regexp_replace({cell}, '(\d[.,])(--?|\x{{2013}})$', '\100')"
    return rf"regexp_replace({whole}, '^\((.+)\)$|^(.+)-$|^- (.+)$', '-\1\2\3')"


def is_number(cell: str) -> str:
    """Whether a `signed` cell is a number, with either decimal mark."""
    return _matches(cell, f"{_spelling('.')}|{_spelling(',')}")


def evidence(cell: str) -> tuple[str, str, str]:
    """Conditions on a `signed` cell: its decimal mark must be a point; must be a comma; could be either."""
    point, comma = _matches(cell, _spelling(".")), _matches(cell, _spelling(","))
    return (
        f"{point} AND NOT {comma} AND NOT {_matches(cell, _SCIENTIFIC)}",
        f"{comma} AND NOT {point}",
        _matches(cell, AMBIGUOUS),
    )


def quick(cell: str, kind: SqlType, mark: str | None) -> str:
    """The value if it is spelled in the commonest way, else NULL."""
    cast = f"TRY_CAST({cell} AS {kind.sql})"
    if kind.kind == "integer" or (kind.is_exact and not kind.scale):
        return f"CASE WHEN {cast}::VARCHAR = {cell} THEN {cast} END"
    if mark != ".":
        return f"CASE WHEN {_matches(cell, '-?[0-9]{1,30}')} THEN {cast} END"
    if kind.kind == "decimal":
        pattern = rf"-?\d+(\.\d{{1,{kind.scale}}})?"
        return f"CASE WHEN {_matches(cell, pattern)} THEN {cast} END"
    return (
        f"CASE WHEN isfinite({cast}) AND NOT contains({cell}, '_') AND {cell} NOT LIKE '+%' THEN {cast} END"
    )


def plain(cell: str, mark: str | None) -> str:
    """A `signed` cell without grouping and with a decimal point; NULL if it is no number with this mark."""
    if mark is None:
        return f"CASE WHEN NOT {_matches(cell, AMBIGUOUS)} THEN {plain(cell, '.')} END"
    digits = f"replace(regexp_replace({cell}, '[^-+0-9eE{mark}]', '', 'g'), ',', '.')"
    return (
        f"CASE WHEN {_matches(cell, _SCIENTIFIC)} THEN {cell} "
        f"WHEN {_matches(cell, _spelling(mark))} THEN {digits} END"
    )


def exact(cell: str, kind: SqlType) -> str:
    """The value of a `plain` cell, unless the type would round away more than a float's own error."""
    double = f"TRY_CAST({cell} AS DOUBLE)"
    if kind.kind == "double":
        return f"CASE WHEN isfinite({double}) THEN {double} END"
    value = f"TRY_CAST({cell} AS {kind.sql})"
    # Sums and differences of floats leave dust: 1.38778e-16 for 0, or 0.0999999999999943 for 0.1.
    digits = rf"strlen(regexp_replace({cell}, '^[-+0.]+|\.|0*([eE].*)?$', '', 'g'))"
    dust = f"CASE WHEN {digits} > 11 OR abs({double}) < 1e-10 THEN 1e-{max(10, kind.scale + 4)} ELSE 0 END"
    close = f"abs({value}::DOUBLE - {double}) <= greatest(abs({double}) * 1e-15, {dust})"
    # In a large number, a real fraction is as small as a float's error.
    has_more = rf"regexp_matches({cell}, '\.\d{{{kind.scale}}}\d*[1-9]\d*$')"
    return f"CASE WHEN {close} AND NOT (abs({double}) > 1e{12 - kind.scale} AND {has_more}) THEN {value} END"
