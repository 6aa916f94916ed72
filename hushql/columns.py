"""An answer column by column, as data frames, notebooks and plots read it."""

import math
from typing import Any, NamedTuple, Protocol

from hushql.rounding import Interval, read_interval


class AnswerData(Protocol):
    """The fields of an `Answer` that data frames, notebooks and plots read."""

    columns: list[dict[str, Any]]
    rows: list[list[Any]]
    intervals: list[list[Any]]
    cost: dict[str, float]
    remaining: dict[str, float]
    cached: bool
    notes: list[str]
    explain: list[str] | None


class Column(NamedTuple):
    name: str
    type: str
    noisy: bool
    values: list[Any]
    intervals: list[Any]

    @property
    def is_number(self) -> bool:
        return self.type in ("BIGINT", "HUGEINT", "DOUBLE") or self.type.startswith("DECIMAL")

    @property
    def is_time(self) -> bool:
        return self.type in ("DATE", "TIMESTAMP")

    def spans(self) -> list[Interval | None]:
        """The intervals of numbers, with infinity for an unbounded end."""
        return [read_interval(ends, self.type) if self.is_number else None for ends in self.intervals]

    def end(self, side: int) -> list[Any]:
        """The low (0) or high (1) end of each interval; None where there is none."""
        if not self.is_number:
            return [ends and ends[side] for ends in self.intervals]
        return [span[side] if span and math.isfinite(span[side]) else None for span in self.spans()]


def columns_of(answer: AnswerData, limit: int | None = None) -> list[Column]:
    rows, intervals = answer.rows[:limit], answer.intervals[:limit]
    return [
        Column(c["name"], c["type"], c["noisy"], [row[i] for row in rows], [row[i] for row in intervals])
        for i, c in enumerate(answer.columns)
    ]


def label(value: object) -> str:
    """Writes a cell as text, with control and direction marks escaped so that they hide nothing."""
    if value is None:
        return "NULL"
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
