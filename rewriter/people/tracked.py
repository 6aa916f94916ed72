"""A relation, with what is known of whose rows it holds."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from policy.model import Policy, Reference
from rewriter.ranges import declared_ranges, parent_keys
from rewriter.references import unique_keys
from rewriter.scalars import logic
from rewriter.scalars.coercion import unwidened
from rewriter.tree import Call, Col, Expr, Relation, Scan

UNIT = "unit"


@dataclass(frozen=True)
class Link:
    """Marks a column in which equal values always belong to the same person."""

    kind: str
    """`UNIT`, or the parent key that the column holds."""
    person: Col
    unique: bool = False
    nullable: bool = False
    """Whether an outer join or a missing id may have left it NULL, in the rows of many people."""
    filled_by: frozenset[Col] = frozenset()
    """After a FULL join, the other side's columns that have a value wherever this one is NULL."""
    key: Col | None = None
    """The column, if it is a parent's key as it was read: few rows share a value, if any do."""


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
        sides = [link for arg in expr.args if (link := link_of(arg, links)) and link.kind == UNIT]
        if len(sides) == len(expr.args) and len(set(expr.args)) > 1:
            present = (not side.nullable or side.filled_by & set(expr.args) for side in sides)
            return Link(UNIT, sides[0].person, nullable=not any(present))
    return None


def compared_link(expr: Expr, links: Links) -> Link | None:
    """Like `link_of`, for one side of an equality: an id may be text in one table and a number in another."""
    expr = unwidened(expr)
    return link_of(expr.args[0] if isinstance(expr, Call) and expr.op == "parse" else expr, links)


def after_filter(links: Links, conditions: Collection[Expr]) -> Links:
    """An id that passes an equality or IS NOT NULL is there."""
    compared = (side for c in conditions if isinstance(c, Call) and c.op == "eq" for side in c.args)
    tested = (column for column in links if logic.negate(logic.is_null(column)) in conditions)
    present = {*map(unwidened, compared), *tested}
    return {c: replace(link, nullable=False) if c in present else link for c, link in links.items()}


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
    return {c: UNIT if kinds.get(kind.partition(".")[::2]) == UNIT else kind for c, kind in kinds.items()}


def unit_columns(policy: Policy) -> set[tuple[str, str]]:
    """The tables and columns that hold the person's own id."""
    return {column for column, kind in link_kinds(policy).items() if kind == UNIT}


def track_scan(scan: Scan, policy: Policy) -> Tracked:
    if scan.person is None:
        return Tracked(scan)
    kinds, keys, parents = link_kinds(policy), unique_keys(policy), parent_keys(policy)
    table = policy.tables[scan.table]
    optional = {(scan.table, table.unit)} if table.missing_unit == "own_person" else set()
    links = {
        c: Link(kinds[at], scan.person, at in keys, at in optional, key=c if at in parents else None)
        for c in scan.columns
        if (at := c.origin) in kinds
    }
    ranges = tuple(declared_ranges(scan.table, policy).items())
    return Tracked(replace(scan, ranges=ranges), scan.person, links)
