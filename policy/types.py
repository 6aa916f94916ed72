"""The few SQL types that hushql stores and computes with, and how to spell names and values in SQL."""

import math
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Literal

Kind = Literal["null", "boolean", "integer", "decimal", "double", "text", "date", "timestamp"]
Value = None | bool | int | float | Decimal | str | date | datetime


@dataclass(frozen=True)
class SqlType:
    """For exact numbers, `digits` bounds the value: it is below 10 ** (digits - scale)."""

    kind: Kind
    digits: int = 0
    scale: int = 0

    @property
    def sql(self) -> str:
        if self.kind == "integer":
            return "BIGINT" if self.digits <= 19 else "HUGEINT"
        if self.kind == "decimal":
            return f"DECIMAL({self.digits},{self.scale})"
        return {"text": "VARCHAR", "null": "BOOLEAN"}.get(self.kind, self.kind.upper())

    @property
    def is_exact(self) -> bool:
        return self.kind in ("integer", "decimal")

    @property
    def is_number(self) -> bool:
        return self.is_exact or self.kind == "double"

    @property
    def is_time(self) -> bool:
        return self.kind in ("date", "timestamp")

    def __str__(self) -> str:
        """The policy's spelling."""
        return f"decimal({self.digits},{self.scale})" if self.kind == "decimal" else self.kind


NULL = SqlType("null")
BOOLEAN = SqlType("boolean")
INTEGER = SqlType("integer", 19)
DOUBLE = SqlType("double")
TEXT = SqlType("text")
DATE = SqlType("date")
TIMESTAMP = SqlType("timestamp")


def quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_value(value: Value) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    if isinstance(value, datetime):
        return f"TIMESTAMP '{value.isoformat(' ')}'"
    if isinstance(value, date):
        return f"DATE '{value.isoformat()}'"
    if isinstance(value, float):
        return f"CAST('{value!r}' AS DOUBLE)" if math.isfinite(value) else "CAST(NULL AS DOUBLE)"
    text = format(value, "f") if isinstance(value, Decimal) else str(value)
    return f"({text})" if text.startswith("-") else text
