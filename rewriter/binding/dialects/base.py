"""DuckDB's meaning, which the other dialects override."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

from policy import types
from policy.errors import Refused
from policy.types import SqlType
from rewriter.binding.functions import FUNCTIONS
from rewriter.scalars import casts, dates, numbers, text
from rewriter.scalars.coercion import literal
from rewriter.tree import Agg, Expr, Window

Functions = dict[str, Callable[..., Expr]]

TYPES = {
    **dict.fromkeys(("TINYINT", "SMALLINT", "INT", "BIGINT"), types.INTEGER),
    **dict.fromkeys(("FLOAT", "DOUBLE"), types.DOUBLE),
    **dict.fromkeys(("TEXT", "VARCHAR", "CHAR", "BPCHAR", "NVARCHAR"), types.TEXT),
    **dict.fromkeys(("TIMESTAMP", "TIMESTAMPNTZ", "TIMESTAMPTZ", "DATETIME"), types.TIMESTAMP),
    "INT128": SqlType("integer", 38),
    "BOOLEAN": types.BOOLEAN,
    "DATE": types.DATE,
}
_COMPARING = (
    "=", "<>", "<", ">", "<=", ">=", "between", "is distinct", "is not distinct", "coalesce", "nullif",
)  # fmt: skip


@dataclass(frozen=True)
class Target:
    """A cast's type as it was written, by sqlglot's name."""

    name: str
    sizes: tuple[int, ...] = ()
    tried: bool = False
    """Whether the dialect itself gives NULL where this cast fails."""

    def refusal(self, hint: str = "docs/analysts/sql.md lists the types.") -> Refused:
        sizes = f"({', '.join(map(str, self.sizes))})" if self.sizes else ""
        return Refused(f"CAST to {self.name}{sizes} is not supported.", hint)

    def type(self) -> SqlType:
        if self.name == "DECIMAL" and len(self.sizes) <= 2:
            digits, scale = (*self.sizes, 0)[:2] if self.sizes else (38, 10)
            if digits and scale <= digits <= 38:
                return SqlType("decimal", digits, scale)
        elif self.name in TYPES and (not self.sizes or TYPES[self.name] == types.TEXT):
            return TYPES[self.name]
        raise self.refusal()


class Dialect:
    like_escape: Expr | None = None
    counts_whole_units = False
    """Whether DATE_DIFF does, or counts the boundaries crossed."""
    names_otherwise: tuple[str, ...] = ()
    """Functions of DuckDB's whose names mean something else here, which is not built."""

    def __init__(self, zone: Callable[[], str]) -> None:
        self.zone = zone
        self.functions: Functions = FUNCTIONS | self.own_functions()

    def own_functions(self) -> Functions:
        return {}

    def apply(self, name: str, args: list[Expr]) -> Expr:
        function = self.functions[name]
        try:
            inspect.signature(function).bind(*args)
        except TypeError:
            raise Refused(f"{name.upper()} does not take {len(args)} arguments.", "Check the call.") from None
        args = self.alike(args) if name in _COMPARING else args
        return self.typed(name, function(*args), args)

    def number(self, written: str) -> Expr:
        return literal(float(written) if "e" in written.lower() else Decimal(written))

    def alike(self, values: list[Expr]) -> list[Expr]:
        """Reads the quoted literals among values that are compared or chosen from."""
        return values

    def typed(self, name: str, result: Expr, operands: list[Expr]) -> Expr:
        """Gives a function's result the type that the dialect declares for it."""
        return result

    def aggregated(self, call: Agg | Window) -> Expr:
        return call

    def divide(self, left: Expr, right: Expr) -> Expr:
        return numbers.divide(left, right)

    def cast(self, value: Expr, target: Target) -> Expr:
        return casts.cast(
            casts.in_zone(value, self.zone) if target.name == "TIMESTAMPTZ" else value, target.type()
        )

    def to_text(self, value: Expr) -> Expr:
        return text.to_text(value)

    def concat(self, parts: list[Expr]) -> Expr:
        return text.concat_skipping_nulls("concat", *parts)

    def trim(self, name: str, value: Expr, *characters: Expr) -> Expr:
        return text.plain(name, value, *characters)

    def extract(self, unit: str, value: Expr) -> Expr:
        return dates.part(unit, value)

    def days_between(self, start: Expr, end: Expr) -> Expr:
        return dates.difference("day", start, end)
