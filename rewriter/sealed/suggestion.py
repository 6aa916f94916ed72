"""Writes the rollup that would keep a query answerable after the seal."""

from dataclasses import dataclass

from policy.errors import Refused
from rewriter import timeline, tree
from rewriter.facts import Facts
from rewriter.people.tracked import UNIT, link_kinds
from rewriter.rollup_shape import finest_table
from rewriter.spelling import spell, spell_name
from rewriter.tree import Aggregate, Call, Col, Expr, Scan


@dataclass(frozen=True)
class Suggestion:
    tables: tuple[str, ...]
    joins: tuple[str, ...]
    dimensions: tuple[str, ...]
    aggregates: tuple[str, ...]

    def __str__(self) -> str:
        sql = f"SELECT {', '.join(self.dimensions + self.aggregates)} FROM {', '.join(self.tables)}"
        sql += f" WHERE {' AND '.join(self.joins)}" if self.joins else ""
        return sql + (" GROUP BY ALL" if self.dimensions else "")


class NotCovered(Refused):
    def __init__(
        self, message: str, hint: str, suggestion: Suggestion, cut: frozenset[tuple[str, str]] = frozenset()
    ) -> None:
        """`cut` has the tables and columns of which the query cuts some rollup's bands."""
        super().__init__(message, hint)
        self.suggestion, self.cut = suggestion, cut


def suggest_rollup(aggregate: Aggregate, facts: Facts) -> Suggestion:
    """For a plain join. Public tables stay out, since a query can join them to a dimension."""
    block = tree.uncapped(aggregate.input)
    scans = [leaf for leaf in block.leaves if isinstance(leaf, Scan) and leaf.person]
    private = {column for scan in scans for column in scan.columns}
    kinds = link_kinds(facts.policy)
    tables = sorted(scan.table for scan in scans)
    table = finest_table(tables, facts.policy)
    clock, origin = facts.policy.time_of(table), timeline.time_origin(table, facts)

    def dimensions(expr: Expr) -> list[str]:
        read = tree.free_columns(expr)
        time = next((column for column in read & private if column.origin == origin), None)
        if not read & private or any(column.origin in kinds for column in read):
            return []
        by_day = time and timeline.only_of(expr, time) and timeline.by_day(expr, time)
        if time and clock and by_day and not timeline.split_chunks(expr, time, clock, facts):
            return []
        if isinstance(expr, Call) and (
            expr.op in ("and", "or", "not", "eq", "ne", "in") or not read <= private
        ):
            return [name for arg in expr.args for name in dimensions(arg)]
        if isinstance(expr, Col | Call):
            return [spell(expr)]
        return sorted(spell(column) for column in read & private)

    def qualified(origin: tuple[str, str] | None) -> str:
        return ".".join(map(spell_name, origin or ()))

    pairs = [
        (a.origin, b.origin) for a, b in timeline.column_equalities(block.conditions) if {a, b} <= private
    ]
    ids = sorted(origin for origin, kind in kinds.items() if kind == UNIT and origin[0] in tables)
    joins = sorted(sorted(map(qualified, pair)) for pair in (*pairs, *((ids[0], other) for other in ids[1:])))
    used = (*(key for _, key in aggregate.keys), *block.conditions)
    return Suggestion(
        tuple(map(spell_name, tables)),
        tuple(" = ".join(pair) for pair in joins),
        tuple(dict.fromkeys(name for expr in used for name in dimensions(expr))),
        tuple(dict.fromkeys(spell(agg) for _, agg in aggregate.aggs)) or ("COUNT(*)",),
    )
