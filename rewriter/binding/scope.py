"""What names mean at one place in a query. Names match in any case, quoted or not."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property

from sqlglot import exp

from policy.errors import Refused, did_you_mean, named
from policy.types import Value
from rewriter.binding.dialects import DIALECTS
from rewriter.binding.dialects.base import Dialect
from rewriter.facts import Facts
from rewriter.tree import MAX_SIZE, Expr, Names, Relation, TooComplex

MAX_SOURCES = 100
MAX_WORK = 10 * MAX_SIZE
Bind = Callable[[exp.Expr], Expr]


class UnknownColumn(Refused):
    pass


@dataclass(frozen=True)
class Field:
    table: str
    name: str
    expr: Expr
    merged: bool = False
    """Whether it is one side of a USING column, which only a qualified name can reach."""


@dataclass(frozen=True)
class Query:
    relation: Relation
    outputs: tuple[tuple[str, Expr], ...]


@dataclass
class Binder:
    facts: Facts
    params: Sequence[Value]
    dialect: str
    bind_query: Callable[[exp.Expr, "Scope"], Query]
    names: Names = field(default_factory=Names)
    sources: int = 0
    work: int = 0
    zones: Collection[str] = ()
    """Those of the tables that the statement names."""

    @cached_property
    def meaning(self) -> Dialect:
        return DIALECTS[self.dialect](self.zone)

    def zone(self) -> str:
        """The zone of CURRENT_DATE, and the one into which a time with an offset is converted."""
        if len(self.zones) > 1:
            raise Refused(
                f"The query's tables keep their times in different zones: {', '.join(sorted(self.zones))}.",
                "Write dates and times as literals without an offset.",
            )
        return next(iter(self.zones), self.facts.policy.zones[0])

    def today(self) -> date:
        return self.facts.current_dates.get(self.zone(), self.facts.today)

    def count_work(self, size: int) -> None:
        """Counts each use of a name or a value by its size, even if it is then folded away or never read."""
        self.work += size
        if self.work > MAX_WORK:
            raise TooComplex

    def count_source(self) -> None:
        """Counts one more table, and refuses too many: each use of a nested CTE is bound afresh."""
        self.sources += 1
        if self.sources > MAX_SOURCES:
            raise TooComplex


@dataclass(frozen=True)
class Scope:
    binder: Binder
    fields: tuple[Field, ...] = ()
    outer: "Scope | None" = None
    ctes: Mapping[str, tuple[exp.CTE, "Scope"]] = field(default_factory=dict)
    windows: Mapping[str, exp.Window] = field(default_factory=dict)
    aliases: Mapping[str, Expr] = field(default_factory=dict)

    def find(self, table: str, name: str) -> list[Field]:
        return [
            candidate
            for candidate in self.fields
            if candidate.name.lower() == name.lower()
            and (candidate.table.lower() == table.lower() if table else not candidate.merged)
        ]

    def resolve(self, table: str, name: str) -> Field:
        written = f"{table}.{name}" if table else name
        scope: Scope | None = self
        while scope:
            found = scope.find(table, name)
            if len({candidate.expr for candidate in found}) > 1:
                hint = f"Write it as {named(found[0].table)}.{named(name)}."
                raise Refused(f"The column {named(written)} is ambiguous.", hint)
            if found:
                return found[0]
            if not table and name.lower() in scope.aliases:
                return Field("", name, scope.aliases[name.lower()])
            scope = scope.outer
        known = [f"{c.table}.{c.name}" if table else c.name for c in self.fields if c.table or not table]
        raise UnknownColumn(f"There is no column {named(written)}.", did_you_mean(written, known))
