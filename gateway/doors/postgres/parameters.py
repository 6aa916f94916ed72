"""The values of a Bind message, as Python's."""

import re
import struct
from datetime import UTC, timedelta
from decimal import Decimal
from typing import Any

from gateway.doors.postgres import values as pg
from gateway.doors.postgres.errors import PgError
from gateway.doors.postgres.values import EPOCH, PgType
from gateway.doors.postgres.wire import decode_text
from policy.calendar import parse_moment

_BOOLEANS = {
    **dict.fromkeys(("t", "true", "y", "yes", "on", "1"), True),
    **dict.fromkeys(("f", "false", "n", "no", "off", "0"), False),
}
_DAY_AND_ZONE = re.compile(r"(\d{4}-\d\d-\d\d) [+-]\d\d(:\d\d){0,2}")  # How JDBC sends a date.
_ARRAY_ITEM = re.compile(r'"((?:[^"\\]|\\.)*+)"|([^,\s][^,]*)', re.DOTALL)


def decode(raw: bytes | None, type: PgType, binary: bool, declared: bool, position: int) -> Any:
    """`declared` says that the client named the type, and that it is not our own guess."""
    if raw is None:
        return None
    try:
        if binary:
            return _from_binary(raw, type)
        text = decode_text(raw)
        if not declared and type == pg.TEXT and (day := _DAY_AND_ZONE.fullmatch(text)):
            return day[1]
        guessed_whole = {pg.INT8: pg.NUMERIC, pg.INT8.array: pg.NUMERIC.array}
        return _from_text(text, type if declared else guessed_whole.get(type, type))
    except (ValueError, ArithmeticError, LookupError, struct.error):
        state = "22P03" if binary else "22P02"
        message = f"Parameter ${position} is not a valid {type.spelling}."
        raise PgError(state, message, "Correct the value, or CAST the parameter to its type.") from None


def _from_text(text: str, type: PgType) -> Any:
    if type.element:
        if not (text.startswith("{") and text.endswith("}")) or text[1:].lstrip().startswith("{"):
            raise ValueError
        items = (
            None if bare.upper() == "NULL" else bare.strip() or re.sub(r"\\(.)", r"\1", quoted)
            for quoted, bare in _ARRAY_ITEM.findall(text[1:-1])
        )
        return [None if item is None else _from_text(item, type.element) for item in items]
    if type == pg.BOOL:
        return _BOOLEANS[text.strip().lower()]
    if type.category == "N":
        return {pg.NUMERIC: Decimal, pg.FLOAT4: float, pg.FLOAT8: float}.get(type, int)(text)
    if type.category == "D":
        moment = parse_moment(text)
        if type == pg.TIMESTAMPTZ:  # The planner converts it to the tables' zone.
            return moment
        # As in Postgres, the types without a zone ignore one.
        return moment.date() if type == pg.DATE else moment.replace(tzinfo=None)
    return text


def _from_binary(raw: bytes, type: PgType) -> Any:
    if type.element:
        return _binary_array(raw, type.element)
    if type == pg.NUMERIC:
        count, weight, sign, scale = struct.unpack_from("!hhHH", raw)
        digits = struct.unpack(f"!{count}H", raw[8:])
        if sign not in (0, 0x4000) or max(digits, default=0) > 9999 or max(abs(weight), count, scale) > 400:
            raise ValueError
        number = f"{'-' if sign else ''}0{''.join(f'{d:04}' for d in digits)}e{4 * (weight + 1 - count)}"
        return Decimal(f"{Decimal(number):.{scale}f}")
    if type.category in "SUZ":
        return decode_text(raw)
    if len(raw) != type.size:
        raise ValueError
    if type in (pg.FLOAT4, pg.FLOAT8):
        return struct.unpack("!f" if type == pg.FLOAT4 else "!d", raw)[0]
    if type == pg.INTERVAL:
        microseconds, days, months = struct.unpack("!qii", raw)
        parts = {"months": months, "days": days, "seconds": Decimal(microseconds).scaleb(-6).normalize()}
        return " ".join(f"{Decimal(n):f} {unit}" for unit, n in parts.items() if n) or "0 days"
    whole = int.from_bytes(raw, signed=type != pg.OID)
    if type == pg.DATE:
        return EPOCH.date() + timedelta(days=whole)
    if type.category == "D":
        return (EPOCH + timedelta(microseconds=whole)).replace(tzinfo=UTC if type == pg.TIMESTAMPTZ else None)
    return bool(whole) if type == pg.BOOL else whole


def _binary_array(raw: bytes, element: PgType) -> list[Any]:
    if int.from_bytes(raw[:4]) > 1:
        raise ValueError
    items, position = [], 20
    while position < len(raw):
        (size,) = struct.unpack_from("!i", raw, position)
        start, position = position + 4, position + 4 + max(size, 0)
        items.append(None if size < 0 else _from_binary(raw[start:position], element))
    return items
