"""Joins that keep each row within one person."""

from dataclasses import replace
from itertools import combinations

from policy.errors import Refused, TooLarge
from policy.model import Policy
from rewriter import tree
from rewriter.components import Components
from rewriter.people.tracked import UNIT, Link, Links, Tracked, compared_link
from rewriter.scalars import logic
from rewriter.timeline import column_equalities
from rewriter.tree import Call, Cap, Col, Expr, Names, Relation

_CAPS = (10_000, 1_000, 21, 10, 6, 4, 3, 3, 3)
"""Rows kept per person on each further side of a many-to-many join, by the number of such sides."""
SEALING_CAPS = (10_000, 1_000, 100, 31, 15, 10, 7, 5, 4)
"""The caps for a seal. They are higher: what a seal cuts is lost for good, and no analyst can time it."""


def linked_sides(condition: Expr, links: Links) -> tuple[Link, Link] | None:
    if not (isinstance(condition, Call) and condition.op == "eq"):
        return None
    left, right = (compared_link(side, links) for side in condition.args)
    return (left, right) if left and right and left.kind == right.kind else None


def _as_equality(condition: Expr, links: Links) -> Expr:
    """IS NOT DISTINCT FROM between ids is an equality, unless both can be NULL."""
    if not (isinstance(condition, Call) and condition.op == "same"):
        return condition
    sides = linked_sides(equal := logic.equal(*condition.args), links)
    return equal if sides and not all(side.nullable for side in sides) else condition


def _says_only_same_person(condition: Expr, links: Links) -> bool:
    sides = linked_sides(condition, links)
    return sides is not None and all(side.kind == UNIT and not side.nullable for side in sides)


def _not_within_a_person(parts: list[Tracked]) -> Refused:
    scans = tree.find(tree.Scan, *(part.relation for part in parts))
    tables = " and ".join(dict.fromkeys(scan.table for scan in scans if scan.person))
    return Refused(
        f"This join of {tables} would pair the rows of different people.",
        "Join private tables on the person's column or on a declared reference, or aggregate one side first.",
    )


def inner_join(
    parts: list[Tracked],
    conditions: tuple[Expr, ...],
    outer: Links,
    policy: Policy,
    notes: list[str],
    sizes: tuple[int, ...] = (),
) -> Tracked:
    private = [part for part in parts if part.person]
    if not private:
        return Tracked(tree.join(*(part.relation for part in parts), where=conditions))
    own = {column: link for part in private for column, link in part.links.items()}
    links = {**outer, **own}
    conditions = tuple(_as_equality(condition, links) for condition in conditions)
    people = [part.person for part in private if part.person]
    enclosing = {link.person for link in outer.values()}
    pairs = [
        sides
        for condition in conditions
        if (sides := linked_sides(condition, links)) and {side.person for side in sides} & set(people)
    ]
    pairs += _implied_pairs(conditions, own, pairs)
    joined = Components([side.person for side in sides] for sides in pairs).of(people[0])
    if not joined >= set(people):
        raise _not_within_a_person(private)

    # The equality of the person is added whatever the keys say, so dirty keys cannot mix people.
    anchors = sorted(joined & enclosing, key=lambda column: column.id)
    first, *others = dict.fromkeys(people + anchors)
    same_person = tuple(logic.equal(first, other) for other in others)
    rest = tuple(
        c for c in conditions if not (_says_only_same_person(c, links) and linked_sides(c, links) in pairs)
    )
    caps = _caps(private, pairs, policy, sizes or _CAPS)
    relations: list[Relation] = []
    for part in sorted(parts, key=lambda part: _fineness(part, policy), reverse=True):  # as they will run
        if part.person in caps and part.person:
            provided = set(tree.columns_of(part.relation))
            local = tuple(condition for condition in rest if tree.free_columns(condition) <= provided)
            rest = tuple(condition for condition in rest if condition not in local)
            rows, key = caps[part.person]
            subject = (part.person, *key, *_protected_chunk(part.relation, policy))
            relations.append(Cap(tree.join(part.relation, where=local), subject, rows))
        else:
            relations.append(part.relation)
    if caps:
        notes.append(_cap_note(min(rows for rows, _ in caps.values())))
    person = anchors[0] if anchors else people[0]
    repeats = len(parts) > 1
    own = {c: replace(link, person=person) for c, link in own.items()}
    own = {c: replace(link, unique=False, key=None) for c, link in own.items()} if repeats else own
    return Tracked(tree.join(*relations, where=rest + same_person), person, own, bool(anchors))


def _implied_pairs(
    conditions: tuple[Expr, ...], links: Links, pairs: list[tuple[Link, Link]]
) -> list[tuple[Link, Link]]:
    """Ids that are equal by way of another column, where nothing else ties their rows to one person."""
    equal = Components(column_equalities(conditions))
    tied = Components([side.person for side in sides] for sides in pairs)
    return [
        (left, right)
        for (a, left), (b, right) in combinations(links.items(), 2)
        if left.kind == right.kind and b in equal.of(a) and right.person not in tied.of(left.person)
    ]


def _protected_chunk(relation: Relation, policy: Policy) -> tuple[Col, ...]:
    """The chunk column under `person_per_chunk`, so one chunk's rows can't push another's over a cap."""
    if policy.protect == "person" or not isinstance(relation, tree.Scan) or not relation.chunk:
        return ()
    return (relation.chunk,)


def _cap_note(rows: int) -> str:
    return f"A join within a person uses at most {rows:,} of that person's rows from each further table."


def _fineness(part: Tracked, policy: Policy) -> tuple[bool, int]:
    """Ranks a side by its likely rows per person: tables with time, and then children, have more."""
    tables = [scan.table for scan in tree.find(tree.Scan, part.relation) if scan.person]
    return max(((bool(policy.time_of(t)), len(policy.lineage(t))) for t in tables), default=(False, 0))


def _caps(
    private: list[Tracked], pairs: list[tuple[Link, Link]], policy: Policy, sizes: tuple[int, ...]
) -> dict[Col, tuple[int, tuple[Col, ...]]]:
    """Caps the sides that multiply, all but the finest, so the join does not grow with a person's square.

    A side does not multiply if it has one row for a person, or its key equals a column of a side before it.
    If that key may repeat, the side is capped for each key, which cuts nothing where keys are in fact unique.
    """
    turns = [(a, b) for sides in pairs for a, b in (sides, sides[::-1]) if a.person != b.person]
    turns.sort(key=lambda turn: not turn[1].unique)
    fixes = [(a.person, b) for a, b in turns if b.unique or b.key]
    waiting = [
        part.person
        for part in sorted(private, key=lambda part: _fineness(part, policy), reverse=True)
        if part.person and part.spans_people
        if not any(link.unique and link.kind == UNIT for link in part.links.values())
    ]
    many: list[Col] = []
    keyed: dict[Col, Col] = {}
    while waiting:
        fixed = next((link for known, link in fixes if link.person in waiting and known not in waiting), None)
        if fixed is None:
            many.append(min(waiting, key=lambda each: any(each == link.person for _, link in fixes)))
        elif fixed.key and not fixed.unique:
            keyed[fixed.person] = fixed.key
        waiting.remove(fixed.person if fixed else many[-1])
    further = max(len(many) - 1, 0) + len(keyed)
    if further > len(sizes):
        raise TooLarge(
            f"The query joins more than {len(sizes) + 1} tables that may each have many rows for one person.",
            "Aggregate some of them for each person first.",
        )
    caps: dict[Col, tuple[int, tuple[Col, ...]]] = {side: (sizes[len(many) - 2], ()) for side in many[1:]}
    return caps | {side: (sizes[further - 1], (key,)) for side, key in keyed.items()}


def outer_join(
    node: tree.OuterJoin, left: Tracked, right: Tracked, names: Names, notes: list[str]
) -> Tracked:
    node = replace(node, left=left.relation, right=right.relation)
    if tree.find(tree.Subquery, *node.conditions):
        raise Refused("A subquery in the ON of an outer join is not supported.", "Filter that side first.")
    if tree.free_columns(node):
        raise Refused("An outer join in a correlated subquery is not supported.", "Move it to a CTE.")
    if not (left.person or right.person):
        return Tracked(node)
    if not left.person or (node.kind == "FULL" and not right.person):
        raise Refused(
            "This outer join keeps public rows that no private row matches, and those belong to nobody.",
            "Aggregate the private side first, and join the public table to the result.",
        )
    links = {**left.links, **right.links}
    person = left.person
    if right.person:
        pairs = [sides for condition in node.conditions if (sides := linked_sides(condition, links))]
        pairs = [sides for sides in pairs if sides[0].person != sides[1].person]
        if not pairs:
            raise _not_within_a_person([left, right])
        node = replace(node, conditions=(*node.conditions, logic.equal(left.person, right.person)))
        if not any(side.unique for sides in pairs for side in sides):
            node = replace(node, left=Cap(left.relation, (left.person,), _CAPS[0]))
            notes.append(_cap_note(_CAPS[0]))
    relation: Relation = node
    if node.kind == "FULL" and right.person:
        person = names.column(left.person.type)
        relation = tree.Extend(node, ((person, logic.choose("coalesce", left.person, right.person)),))
    links = {c: replace(link, person=person, unique=False, key=None) for c, link in left.links.items()}
    links |= {c: Link(link.kind, person, nullable=True) for c, link in right.links.items()}
    if node.kind == "FULL":
        present = frozenset(c for c, link in right.links.items() if not link.nullable)
        for column, link in left.links.items():
            filled_by = frozenset() if link.nullable else present
            links[column] = Link(link.kind, person, nullable=True, filled_by=filled_by)
    return Tracked(relation, person, links)


def filtered_early(leaf: Relation, conditions: tuple[Expr, ...]) -> Relation:
    """Repeats a WHERE's conditions inside the left side of a LEFT JOIN, if that side is itself a join.

    The order of work is fixed, so otherwise all of that join would be made first.
    """
    if not (isinstance(leaf, tree.OuterJoin) and leaf.kind == "LEFT" and tree.reads_private(leaf.left)):
        return leaf
    left, provided = tree.as_block(leaf.left), set(tree.columns_of(leaf.left))
    if len(left.leaves) == 1 and not isinstance(left.leaves[0], tree.OuterJoin):
        return leaf
    own = (c for c in conditions if tree.free_columns(c) <= provided and not tree.find(tree.Subquery, c))
    return replace(leaf, left=tree.join(left, where=tuple(own)))


def as_inner_join(aggregate: tree.Aggregate) -> tree.Aggregate | None:
    """`public LEFT JOIN private`, grouped by public columns, as an inner join with public keys.

    Unmatched rows add nothing to an aggregate of the private side's columns, and public keys bring back
    the groups that they alone would make.
    """
    block = tree.as_block(aggregate.input)
    node = block.leaves[0]
    if len(block.leaves) > 1 or not isinstance(node, tree.OuterJoin) or node.kind != "LEFT":
        return None
    people = [leaf.person for leaf in tree.as_block(node.right).leaves if isinstance(leaf, tree.Scan)]
    person = next(filter(None, people), None)
    if tree.reads_private(node.left) or person is None:
        return None
    public, private = set(tree.columns_of(node.left)), set(tree.columns_of(node.right))
    if not tree.columns_read((*block.conditions, *dict(aggregate.keys).values())) <= public:
        return None
    skip_unmatched = [agg.args and _null_without(agg.args[0], private) for _, agg in aggregate.aggs]
    if not (skip_unmatched and all(skip_unmatched)):
        return None
    # An OR with something private and never true keeps the ON from narrowing the public keys.
    narrows = [c for c in node.conditions if tree.free_columns(c) <= public]
    hidden = [logic.any_of([c, logic.is_null(person)]) for c in narrows]
    conditions = tuple(c for c in node.conditions if c not in narrows) + tuple(hidden) + block.conditions
    return replace(aggregate, input=tree.join(node.left, node.right, where=conditions))


def _null_without(expr: Expr, columns: set[Col]) -> bool:
    if isinstance(expr, Call) and expr.op in ("widen", "finite", "add", "sub", "mul", "div", "cast", "parse"):
        return any(_null_without(arg, columns) for arg in expr.args)
    return expr in columns
