"""One entry of a table's `columns`: its type, public values, range and format."""

import re
import unicodedata
from datetime import UTC
from decimal import Context, Decimal

from policy.calendar import parse_moment
from policy.document import Node
from policy.errors import did_you_mean
from policy.formats import COUNTED_TIMES, decimal_mark, time_pattern
from policy.model import Column
from policy.types import BOOLEAN, DATE, DOUBLE, INTEGER, TEXT, TIMESTAMP, SqlType, Value

_TYPES = {
    **dict.fromkeys(["text", "varchar", "string", "str", "char", "character varying"], TEXT),
    **dict.fromkeys(["integer", "int", "bigint", "smallint", "tinyint", "long", "int32", "int64"], INTEGER),
    **dict.fromkeys(["double", "float", "real", "double precision", "float64", "number"], DOUBLE),
    **dict.fromkeys(["boolean", "bool"], BOOLEAN),
    **dict.fromkeys(["timestamp", "datetime", "timestamptz"], TIMESTAMP),
    **dict.fromkeys(["decimal", "numeric"], SqlType("decimal", 18, 3)),
    "date": DATE,
}


def parse_column(node: Node) -> Column:
    if not node.is_mapping:
        return Column(type=_type(node))
    keys = node.section(("type", "values", "min", "max", "format"))
    kind = _type(keys["type"]) if "type" in keys else _implied_type(node, keys)
    values = None
    if "values" in keys:
        values = tuple(dict.fromkeys(_value(item, kind) for item in keys["values"].items()))
        if not values:
            raise keys["values"].error("the list is empty", "List the public values, or remove the key.")
    low, high = (_limit(keys.get(end), kind) for end in ("min", "max"))
    if low is not None and high is not None and low > high:
        raise keys["min"].error(f"min {low:g} is above max {high:g}")
    spelling = _format(keys["format"], kind) if "format" in keys else None
    return Column(type=kind, values=values, min=low, max=high, format=spelling)


def _type(node: Node) -> SqlType:
    text = " ".join(node.name().lower().split())
    if sized := re.fullmatch(r"(?:decimal|numeric) ?\( ?(\d{1,4}) ?(?:, ?(\d{1,4}) ?)?\)", text):
        digits, scale = int(sized[1]), int(sized[2] or 0)
        if not 1 <= digits <= 38 or scale > digits:
            raise node.error(f"{text} is not possible", "Use 1 to 38 digits, and no more decimals than that.")
        return SqlType("decimal", digits, scale)
    if re.fullmatch(r"(varchar|char) ?\(\d+\)", text):
        return TEXT
    if text not in _TYPES:
        raise node.error(f"unknown type {node.text()!r}", did_you_mean(text, _TYPES))
    return _TYPES[text]


def _implied_type(node: Node, keys: dict[str, Node]) -> SqlType:
    """Without `type`, the public values or the range decide. No private value is looked at."""
    if "values" in keys:
        items = [item for item in keys["values"].items() if not item.is_null]
        for pattern, kind in ((r"-?(0|[1-9]\d*)", INTEGER), ("true|false", BOOLEAN)):
            if items and all(item.is_bare and re.fullmatch(pattern, item.text()) for item in items):
                return kind
        return TEXT
    if "min" in keys or "max" in keys:
        return DOUBLE
    raise node.error("`type` is missing", "Add a type such as text, integer, decimal(10,2) or date.")


def _value(node: Node, kind: SqlType) -> Value:
    if node.is_null:
        return None
    if kind == TEXT:
        # As cells are read.
        return unicodedata.normalize("NFC", node.text()).replace("\u00a0", " ").strip() or None
    if kind == BOOLEAN:
        return node.text() == "1" if node.text() in ("0", "1") else node.flag()
    if kind == INTEGER:
        return node.whole(-(2**63), 2**63 - 1)
    if kind == DOUBLE:
        return float(node.number()) + 0.0
    if kind == DATE:
        return node.day()
    if kind == TIMESTAMP:
        try:
            moment = parse_moment(node.name())
            return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
        except (ValueError, OverflowError):
            raise node.error(f"{node.text()!r} is not a timestamp", "Write YYYY-MM-DD HH:MM:SS.") from None
    number = node.number()
    if number.copy_abs() < 10 ** (kind.digits - kind.scale):
        stored = number.quantize(Decimal(1).scaleb(-kind.scale), context=Context(prec=80))
        if stored == number:
            return stored
    raise node.error(f"{node.text()} does not fit {kind}")


def _limit(node: Node | None, kind: SqlType) -> float | None:
    if node is None:
        return None
    if not kind.is_number:
        raise node.error(f"only numbers have a range, and this column is {kind}")
    return float(node.number())


def _format(node: Node, kind: SqlType) -> str:
    text = node.name()
    if kind.is_number:
        if decimal_mark(text) is None:
            raise node.error(f"{text!r} is not a number format", 'Write "1,234.56" or "1.234,56".')
    elif not kind.is_time:
        raise node.error(f"only numbers and times have a format, and this column is {kind}")
    elif text not in COUNTED_TIMES and time_pattern(text) is None:
        hint = f'Write it like "%d/%m/%Y" or DD/MM/YYYY, or as one of {", ".join(COUNTED_TIMES)}.'
        raise node.error(f"{text!r} is not a time format", hint)
    return text
