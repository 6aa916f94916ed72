"""Postgres's types, and an answer's JSON values in their text and binary forms."""

import re
import struct
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

from gateway.doors.postgres.errors import PgError

EPOCH = datetime(2000, 1, 1)


@dataclass(frozen=True)
class PgType:
    oid: int
    name: str
    spelling: str
    size: int
    category: str
    array_oid: int = 0
    element: "PgType | None" = None

    @property
    def array(self) -> "PgType":
        if self.element:
            return self
        return PgType(self.array_oid, f"_{self.name}", f"{self.spelling}[]", -1, "A", element=self)


BOOL = PgType(16, "bool", "boolean", 1, "B", 1000)
INT2 = PgType(21, "int2", "smallint", 2, "N", 1005)
INT4 = PgType(23, "int4", "integer", 4, "N", 1007)
INT8 = PgType(20, "int8", "bigint", 8, "N", 1016)
OID = PgType(26, "oid", "oid", 4, "N", 1028)
FLOAT4 = PgType(700, "float4", "real", 4, "N", 1021)
FLOAT8 = PgType(701, "float8", "double precision", 8, "N", 1022)
NUMERIC = PgType(1700, "numeric", "numeric", -1, "N", 1231)
TEXT = PgType(25, "text", "text", -1, "S", 1009)
NAME = PgType(19, "name", "name", 64, "S", 1003)
CHAR = PgType(18, "char", '"char"', 1, "Z", 1002)
BPCHAR = PgType(1042, "bpchar", "character", -1, "S", 1014)
VARCHAR = PgType(1043, "varchar", "character varying", -1, "S", 1015)
JSON = PgType(114, "json", "json", -1, "U", 199)
DATE = PgType(1082, "date", "date", 4, "D", 1182)
TIMESTAMP = PgType(1114, "timestamp", "timestamp without time zone", 8, "D", 1115)
TIMESTAMPTZ = PgType(1184, "timestamptz", "timestamp with time zone", 8, "D", 1185)
INTERVAL = PgType(1186, "interval", "interval", 16, "T", 1187)

_NUMBERS = (INT2, INT4, INT8, OID, FLOAT4, FLOAT8, NUMERIC)
_SCALARS = (BOOL, *_NUMBERS, TEXT, NAME, CHAR, BPCHAR, VARCHAR, JSON, DATE, TIMESTAMP, TIMESTAMPTZ, INTERVAL)
TYPES = {type.oid: type for scalar in _SCALARS for type in (scalar, scalar.array)}

OF_DUCKDB = {
    "BOOLEAN": BOOL,
    **dict.fromkeys(("TINYINT", "SMALLINT"), INT2),
    "INTEGER": INT4,
    "BIGINT": INT8,
    "UINTEGER": OID,  # Only the catalog has this type and the next.
    "ENUM": CHAR,
    **dict.fromkeys(("HUGEINT", "DECIMAL"), NUMERIC),
    **dict.fromkeys(("FLOAT", "DOUBLE"), FLOAT8),
    "JSON": JSON,
    "DATE": DATE,
    "TIMESTAMP": TIMESTAMP,
}


@dataclass(frozen=True)
class Field:
    """A column of a result."""

    name: str
    type: PgType
    modifier: int = -1
    """A numeric's digits and scale, packed as in pg_attribute."""

    @classmethod
    def of(cls, name: str, duckdb_type: str) -> "Field":
        if sizes := re.fullmatch(r"DECIMAL\((\d+),(\d+)\)", duckdb_type):
            return cls(name, NUMERIC, (int(sizes[1]) << 16 | int(sizes[2])) + 4)
        type = OF_DUCKDB.get(duckdb_type.removesuffix("[]").partition("(")[0], TEXT)
        return cls(name, type.array if duckdb_type.endswith("[]") else type)

    @property
    def digits_and_scale(self) -> tuple[int, int] | None:
        return divmod(self.modifier - 4, 2**16) if self.modifier >= 0 else None

    def can_carry(self, other: "Field") -> bool:
        """Whether the other's values can go out as this type, unchanged."""
        if self.type in (NUMERIC, FLOAT8):
            return other.type.category == "N"
        whole = other.type == NUMERIC and other.modifier < 0
        return self.type in (other.type, TEXT) or (self.type == INT8 and whole)


def encode(value: Any, field: Field, binary: bool) -> bytes | None:
    if value is None:
        return None
    if field.type == NUMERIC:
        value = _padded(Decimal(str(value)), field)
    try:
        return _binary(value, field.type) if binary else _text(value, field.type).encode(errors="replace")
    except (OverflowError, ValueError):
        message = f"A value of {field.name} is out of range for {field.type.spelling}."
        raise PgError("22003", message, "CAST it to DOUBLE PRECISION or to TEXT.") from None


def _padded(number: Decimal, field: Field) -> Decimal:
    """With the zeros that the column's scale calls for. It never rounds."""
    scale = (field.digits_and_scale or (0, 0))[1]
    return Decimal(f"{number:.{max(scale, -int(number.as_tuple().exponent))}f}")


def _text(value: Any, type: PgType) -> str:
    if type.element:
        items = ("NULL" if item is None else _quoted(_text(item, type.element)) for item in value)
        return "{" + ",".join(items) + "}"
    if isinstance(value, bool):
        return "t" if value else "f"
    if isinstance(value, Decimal):
        return format(value, "f")
    if type == FLOAT8:
        return str(value).removesuffix(".0")
    if type == TIMESTAMP:
        return str(value).replace("T", " ")
    return str(value).replace("\0", "\ufffd")  # C clients would cut the text short.


def _quoted(item: str) -> str:
    if re.fullmatch(r"[\w.$-]+", item) and item.upper() != "NULL":
        return item
    return '"' + re.sub(r'["\\]', r"\\\g<0>", item) + '"'


def _binary(value: Any, type: PgType) -> bytes:
    if type.element:
        items = [encode(item, Field("an array", type.element), binary=True) for item in value]
        head = struct.pack("!5i", bool(items), None in items, type.element.oid, len(items), 1)
        sized = (struct.pack("!i", -1 if item is None else len(item)) + (item or b"") for item in items)
        return head + b"".join(sized) if items else head[:12]
    if type in (BOOL, INT2, INT4, INT8, OID):
        return int(value).to_bytes(type.size, signed=type != OID)
    if type == CHAR:
        return str(value).encode() or b"\0"
    if type == FLOAT8:
        return struct.pack("!d", float(value))
    if type == NUMERIC:
        return _binary_numeric(value)
    if type == DATE:
        return (date.fromisoformat(value) - EPOCH.date()).days.to_bytes(4, signed=True)
    if type == TIMESTAMP:
        return ((datetime.fromisoformat(value) - EPOCH) // timedelta(microseconds=1)).to_bytes(8, signed=True)
    return _text(value, type).encode(errors="replace")


def _binary_numeric(number: Decimal) -> bytes:
    """Digits in base 10,000, after their count, the first one's place, the sign and the scale."""
    whole, _, fraction = format(number.copy_abs(), "f").partition(".")
    whole = "0" * (-len(whole) % 4) + whole
    padded = whole + fraction + "0" * (-len(fraction) % 4)
    digits = [int(padded[start : start + 4]) for start in range(0, len(padded), 4)]
    weight = len(whole) // 4 - 1
    while digits and not digits[0]:
        digits, weight = digits[1:], weight - 1
    while digits and not digits[-1]:
        digits.pop()
    head = len(digits), weight if digits else 0, 0x4000 if number < 0 else 0, len(fraction)
    return struct.pack(f"!hhHH{len(digits)}H", *head, *digits)
