"""A relation, with what is known of whose rows it holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from policy.model import Policy, Reference
from rewriter.ranges import declared_ranges
from rewriter.scalars.coercion import unwidened
from rewriter.tree import Call, Col, Expr, Relation, Scan

UNIT = "unit"


@dataclass(frozen=True)
class Link:
    """Says of a column that equal values mean the same person."""

    kind: str
    """`UNIT`, or the parent key that the column holds."""
    person: Col
    unique: bool = False
    nullable: bool = False
    """NULL may stand in the rows of many people, after an outer join."""
    filled_by: frozenset[Col] = frozenset()
    """The other side of a FULL join: these columns are not NULL where this one is."""


Links = Mapping[Col, Link]


@dataclass(frozen=True)
class Tracked:
    relation: Relation
    person: Col | None = None
    """None for a public or released relation."""
    links: Links = field(default_factory=dict)
    anchored: bool = False
    """In a subquery: every row belongs to the person of the enclosing query's row."""

    @property
    def spans_people(self) -> bool:
        return self.person is not None and not self.anchored


def link_of(expr: Expr, links: Links) -> Link | None:
    expr = unwidened(expr)
    if isinstance(expr, Col):
        return links.get(expr)
    if isinstance(expr, Call) and expr.op == "coalesce":  # FULL JOIN ... USING
        sides = [link_of(arg, links) for arg in expr.args]
        first = sides[0]
        if (
            first
            and all(side and side.kind == first.kind == UNIT for side in sides)
            and len(set(expr.args)) > 1
        ):
            present = (not side.nullable or side.filled_by & set(expr.args) for side in sides if side)
            return Link(UNIT, first.person, nullable=not any(present))
    return None


def compared_link(expr: Expr, links: Links) -> Link | None:
    """Like `link_of`, for one side of an equality: an id may be text in one table and a number in another."""
    expr = unwidened(expr)
    return link_of(expr.args[0] if isinstance(expr, Call) and expr.op == "parse" else expr, links)


def link_kinds(policy: Policy) -> dict[tuple[str, str], str]:
    """The kind of link of each column that fixes the person, by table and column."""
    kinds = {}
    for name, table in policy.tables.items():
        if isinstance(table.unit, Reference):
            kinds[name, table.unit.via] = kinds[table.unit.parent, table.unit.key] = table.unit.references
    for name, table in policy.tables.items():
        if isinstance(table.unit, str):
            kinds[name, table.unit] = UNIT
    # A child that refers to its parent's unit holds the unit itself.
    return {column: UNIT if kinds.get(_key(kind)) == UNIT else kind for column, kind in kinds.items()}


def _key(references: str) -> tuple[str, str]:
    table, _, column = references.partition(".")
    return table, column


def track_scan(scan: Scan, policy: Policy) -> Tracked:
    if scan.person is None:
        return Tracked(scan)
    kinds = link_kinds(policy)
    keys = {_key(t.unit.references) for t in policy.tables.values() if isinstance(t.unit, Reference)}
    links = {
        c: Link(kinds[c.origin], scan.person, c.origin in keys) for c in scan.columns if c.origin in kinds
    }
    return Tracked(
        replace(scan, ranges=tuple(declared_ranges(scan.table, policy).items())), scan.person, links
    )
