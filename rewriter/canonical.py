"""A join and its expressions in a form that does not depend on aliases or on the order of writing."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from policy.model import Policy, Reference
from policy.types import INTEGER, quote_name
from rewriter import tree
from rewriter.components import Components
from rewriter.people.tracked import unit_columns
from rewriter.references import unique_keys
from rewriter.render import PUBLIC
from rewriter.scalars.coercion import TRUE
from rewriter.timeline import column_equalities
from rewriter.tree import Call, Col, Expr, N, Scan

PERSON = Col(INTEGER, "person")
COMMUTATIVE = ("and", "or", "eq", "ne", "add", "mul", "same", "least", "greatest")

Origin = tuple[str, str]


@dataclass(frozen=True)
class Join:
    """A join that reads each table once. A parent with a unique key counts as joined: no row changes."""

    tables: frozenset[str]
    equalities: tuple[tuple[Origin, Origin], ...]
    conditions: tuple[Expr, ...]
    """All the join's conditions as written, the equalities included."""
    scans: tuple[Scan, ...]

    @classmethod
    def of(cls, scans: Iterable[Scan], conditions: tuple[Expr, ...], policy: Policy) -> "Join":
        scans = tuple(scans)
        own = {column for scan in scans for column in scan.columns}
        equalities = [
            (left.origin, right.origin)
            for left, right in column_equalities(conditions)
            if left.origin and right.origin and {left, right} <= own
        ]
        named = {scan.table for scan in scans}
        tables, unique = set(named), unique_keys(policy)
        for table in sorted(named):
            while (
                isinstance(unit := policy.tables[table].unit, Reference) and (unit.parent, unit.key) in unique
            ):
                if not {table, unit.parent} <= named:
                    equalities.append(((table, unit.via), (unit.parent, unit.key)))
                tables.add(table := unit.parent)
        equalities = list(dict.fromkeys(equalities))
        ids = sorted(column for column in unit_columns(policy) if column[0] in tables)
        equalities += [(ids[0], other) for other in ids[1:]]
        return cls(frozenset(tables), tuple(equalities), conditions, scans)

    def implies(self, other: "Join") -> bool:
        equal = Components(self.equalities)
        return all(right in equal.of(left) for left, right in other.equalities)

    def renaming(self, equalities: Iterable[tuple[Origin, Origin]]) -> dict[Col, Expr]:
        """Maps each column to a canonical one, which is the same for columns that are equated."""
        equal = Components(equalities)
        names: dict[Col, Expr] = {scan.person: PERSON for scan in self.scans if scan.person}
        for column in (column for scan in self.scans for column in scan.columns if column.origin):
            origin = min(equal.of(column.origin or ("", "")))
            names[column] = Col(column.type, quote_name(".".join(origin)), origin)
        return names


def canonical(node: N, renaming: dict[Col, Expr]) -> N:
    return _sort_operands(tree.substitute(node, renaming))


def _sort_operands(node: N) -> N:
    node = tree.map_children(node, _sort_operands)
    if isinstance(node, Call) and node.op in COMMUTATIVE:
        return replace(node, args=tuple(sorted(node.args, key=PUBLIC.expr)))
    return node


def residue(join: Join, renaming: dict[Col, Expr]) -> list[Expr]:
    """The join's conditions in canonical form, without equalities of columns that now have one name."""
    ids = {column: name.id for column, name in renaming.items() if isinstance(name, Col)}
    equalities = ((c, a, b) for c in join.conditions for a, b in column_equalities([c]))
    said = {c for c, a, b in equalities if a in ids and ids[a] == ids.get(b)}
    return [canonical(c, renaming) for c in join.conditions if c not in said and c != TRUE]
