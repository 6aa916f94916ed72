"""An answer column by column, as data frames, notebooks and plots read it."""

import importlib
import math
from typing import TYPE_CHECKING, Any, NamedTuple

from hushql.errors import InterfaceError
from hushql.rounding import Interval, read_interval

if TYPE_CHECKING:
    from hushql.answer import Answer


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


def columns_of(answer: "Answer", limit: int | None = None) -> list[Column]:
    rows, intervals = answer.rows[:limit], answer.intervals[:limit]
    return [
        Column(c["name"], c["type"], c["noisy"], [row[i] for row in rows], [row[i] for row in intervals])
        for i, c in enumerate(answer.columns)
    ]


def label(value: object) -> str:
    """A cell as text that shows all of itself: no control or direction marks."""
    if value is None:
        return "NULL"
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def optional_module(name: str, needed_by: str, hint: str = "") -> Any:
    package = name.partition(".")[0]
    try:
        return importlib.import_module(name)
    except ImportError:
        raise InterfaceError(
            f"{needed_by} needs {package}.", hint or f"Run `pip install {package}`."
        ) from None
