"""The walk that applies the rules, one for each kind of relation."""

from dataclasses import dataclass, field, replace
from typing import cast

from policy.errors import Refused
from policy.types import BOOLEAN
from rewriter import tree
from rewriter.grouping_sets import expand_grouping_sets
from rewriter.measures import filtered
from rewriter.people import joins
from rewriter.people.tracked import (
    UNIT,
    Link,
    Links,
    Tracked,
    after_filter,
    compared_link,
    link_of,
    track_scan,
)
from rewriter.releases import Releases
from rewriter.scalars import logic, numbers
from rewriter.scalars.coercion import FALSE, TRUE, literal
from rewriter.tree import Agg, Call, Col, Expr, N, Relation, Subquery, Window

_SEARCHED = "IN and EXISTS across people see only what stands out from the noise, so they miss small groups."
_ADDED_UP = (
    "SUM and AVG of DISTINCT values see only what stands out from the noise, so they miss small groups."
)


def lists_people() -> Refused:
    return Refused(
        "The query would list single people or their rows: it selects private rows, or groups by the person "
        "or by a key that fixes the person.",
        "Aggregate across people instead, with COUNT, SUM or AVG, and group by something that many share.",
    )


@dataclass(frozen=True)
class Place:
    """Where in the query a relation stands."""

    links: Links = field(default_factory=dict)
    """Of the enclosing queries' rows."""
    enclosing: Relation = tree.ONE_ROW
    inner: bool = False
    """Its values feed further computation, so an empty group must give NULL as it does in SQL."""


class Lowering:
    def __init__(self, releases: Releases) -> None:
        self._releases = releases
        self._names, self._notes, self._policy = releases.names, releases.notes, releases.facts.policy
        self._regrouper = releases.regrouper

    def relation(self, node: Relation, place: Place) -> Tracked:
        match node:
            case tree.Scan():
                return track_scan(node, self._policy)
            case tree.Block():
                return self._block(node, place)
            case tree.OuterJoin():
                left, right = (
                    self.relation(side, replace(place, inner=True)) for side in (node.left, node.right)
                )
                return joins.outer_join(node, left, right, self._names, self._notes)
            case tree.Extend():
                return self._extend(node, place)
            case tree.Aggregate():
                return self._aggregate(node, place)
            case tree.GroupingSets():
                return self.relation(expand_grouping_sets(node, self._releases), place)
            case tree.Union():
                return self._union(node, place)
            case tree.Sort():
                return self._sort(node, place)
            case tree.Values() | tree.Stored():
                return Tracked(node)
        raise TypeError(f"no rule for {type(node).__name__}")

    def _block(self, block: tree.Block, place: Place) -> Tracked:
        leaf_place = replace(place, inner=True) if len(block.leaves) > 1 else place
        parts = [
            self.relation(joins.filtered_early(leaf, block.conditions), leaf_place) for leaf in block.leaves
        ]
        settled = tuple(condition for condition in block.conditions if not tree.reads_private(condition))
        # Subqueries need to know the person, so the join is made without them first.
        rows = joins.inner_join(parts, settled, place.links, self._policy, self._notes)
        rows = replace(rows, links=after_filter(rows.links, settled))
        others = tuple(self._expr(c, rows, place, tested=True) for c in block.conditions if c not in settled)
        joined = tree.join(rows.relation, where=others)
        if not rows.person:
            self._regrouper.filtered(joined)
        return replace(rows, relation=joined)

    def _expr(self, node: N, rows: Tracked, place: Place, *, tested: bool = False) -> N:
        """Where it is only `tested` for being TRUE, NULL does as well as FALSE."""
        if not tree.reads_private(node):
            return node
        if isinstance(node, Subquery):
            return cast(N, self._subquery(node, rows, place, tested))
        tests = _tested_arguments(node, tested)
        return tree.map_children(node, lambda child: self._expr(child, rows, place, tested=child in tests))

    def _subquery(self, node: Subquery, rows: Tracked, place: Place, tested: bool) -> Expr:
        links = {**place.links, **rows.links}
        inside = Place(links, tree.join(place.enclosing, rows.relation), inner=True)
        inner = self.relation(node.relation, inside)
        operand = node.operand and self._expr(node.operand, rows, place)
        output = self._expr(node.output, inner, inside)
        if not inner.spans_people:
            if node.kind != "scalar":
                self._regrouper.searched(inner.relation)
            return Subquery(node.type, node.kind, inner.relation, output, operand)
        asked = compared_link(operand, links) if operand else None
        found = compared_link(output, inner.links)
        if node.kind != "scalar" and not found and not tree.free_columns(replace(node, operand=None)):
            return Subquery(node.type, node.kind, *self._searched(inner, output, inside), operand)
        if not (operand and asked and found and inner.person) or asked.kind != found.kind or found.nullable:
            raise Refused(
                "This subquery would let one person's rows decide which other rows count.",
                "Match it on the person's column or a declared reference, or aggregate it first.",
            )
        match: tuple[Expr, ...] = (logic.equal(inner.person, asked.person),)
        match += () if asked.kind == UNIT else (logic.equal(output, operand),)
        exists = Subquery(BOOLEAN, "exists", tree.join(inner.relation, where=match), TRUE)
        if not asked.nullable:
            return exists
        unknown: Expr = literal(None)
        if not tested:  # NULL is not IN a subquery without rows, and whether it has any depends on everyone.
            if tree.free_columns(inner.relation):
                raise Refused(
                    "For an id that is NULL, this IN would depend on other people's rows.",
                    "Keep the rows where it IS NOT NULL, or write EXISTS.",
                )
            has_rows = Subquery(BOOLEAN, "exists", *self._searched(inner, TRUE, inside))
            unknown = logic.case([(has_rows, unknown)], FALSE)
        return logic.case([(logic.is_null(operand), unknown)], exists)

    def _searched(self, rows: Tracked, value: Expr, place: Place) -> tuple[Relation, Col]:
        """Releases the values that enough people have, for IN to search. EXISTS has one, TRUE."""
        self._notes.append(_SEARCHED)
        values, (column,) = self._distinct(rows, [value], place)
        self._regrouper.searched(values)
        return values, column

    def _extend(self, node: tree.Extend, place: Place) -> Tracked:
        rows = self.relation(node.input, place)
        outputs, links = [], dict(rows.links)
        for column, expr in node.outputs:
            expr = self._expr(expr, rows, place)
            if isinstance(expr, Window) and rows.person and rows.spans_people:
                if not _fixing_keys(expr.partition, rows):
                    raise Refused(
                        "A window over private rows must stay within one person.",
                        "PARTITION BY the person's column, or put the window around an aggregate.",
                    )
                expr = replace(expr, partition=(*expr.partition, rows.person))
            if link := link_of(expr, rows.links):
                links[column] = link
            outputs.append((column, expr))
        extended = tree.Extend(rows.relation, tuple(outputs))
        return replace(
            rows, relation=extended if rows.person else self._regrouper.extended(extended), links=links
        )

    def _aggregate(self, node: tree.Aggregate, place: Place) -> Tracked:
        if not (node.keys or node.aggs):
            return Tracked(tree.ONE_ROW)  # Nothing reads its values, and it has one row whatever it is given.
        unjoined = joins.as_inner_join(node)
        node = unjoined or node
        rows = self.relation(node.input, replace(place, inner=True))
        keys = tuple((column, self._expr(key, rows, place)) for column, key in node.keys)
        aggs = tuple((column, self._expr(agg, rows, place)) for column, agg in node.aggs)
        node = tree.Aggregate(rows.relation, keys, aggs)
        links = {column: link for column, key in keys if (link := link_of(key, rows.links))}
        if not (rows.person and rows.spans_people):
            if not rows.person:
                return Tracked(self._regrouper.aggregated(node))
            return Tracked(
                node,
                rows.person,
                {c: replace(link, unique=False, key=None) for c, link in links.items()},
                rows.anchored,
            )
        adds_values = [agg for _, agg in aggs if _adds_distinct_values(agg)]
        of_ids = any(link_of(filtered(agg.args[0])[1], rows.links) for agg in adds_values)
        if not links and adds_values and not (of_ids or unjoined or tree.free_columns(node)):
            return Tracked(self._over_distinct_values(node, rows, place))
        if not links:
            released = self._releases.release(
                node, rows, place.enclosing, inner=place.inner, keeps_empty=unjoined is not None
            )
            return Tracked(released)
        if not _fixing_keys(tuple(key for _, key in keys), rows):
            raise Refused(
                "The query groups by an id that may be NULL for many people: a guest's, or one from the "
                "optional side of an outer join.",
                "Keep the rows where it IS NOT NULL, or group by an id that is always there.",
            )
        person = self._names.column(rows.person.type)
        only_the_person = all(link.kind == UNIT and not link.nullable for link in links.values())
        unique = len(links) == len(keys) and (len(keys) == 1 or only_the_person)
        links = {
            c: Link(link.kind, person, unique and not link.nullable, link.nullable)
            for c, link in links.items()
        }
        return Tracked(replace(node, keys=(*keys, (person, rows.person))), person, links)

    def _distinct(self, rows: Tracked, values: list[Expr], place: Place) -> tuple[Relation, list[Col]]:
        """Releases SELECT DISTINCT of values that are no ids."""
        keys = tuple((self._names.column(value.type), numbers.canonical(value)) for value in values)
        listing = tree.Aggregate(rows.relation, keys)
        released = self._releases.release(listing, rows, place.enclosing, inner=True, keeps_empty=False)
        return released, [column for column, _ in keys]

    def _over_distinct_values(self, node: tree.Aggregate, rows: Tracked, place: Place) -> Relation:
        """SUM(DISTINCT x) and AVG(DISTINCT x) work on released keys, and are joined to the rest."""
        self._notes.append(_ADDED_UP)
        by_value: dict[Expr, list[tuple[Col, Agg]]] = {}
        for column, agg in node.aggs:
            if _adds_distinct_values(agg):
                by_value.setdefault(agg.args[0], []).append((column, agg))
        own_keys, result = [column for column, _ in node.keys], None
        if others := [pair for pair in node.aggs if not _adds_distinct_values(pair[1])]:
            plain = replace(node, aggs=tuple(others))
            result = self._releases.release(
                plain, rows, place.enclosing, inner=place.inner, keeps_empty=False
            )
        for value, aggs in by_value.items():
            listing, (*listed, each) = self._distinct(rows, [*(key for _, key in node.keys), value], place)
            keys = [self._names.column(key.type) for key in own_keys] if result else own_keys
            totals = tree.Aggregate(
                listing,
                tuple(zip(keys, listed, strict=True)),
                tuple((column, replace(agg, args=(each,), distinct=False)) for column, agg in aggs),
            )
            same = tuple(map(logic.not_distinct, own_keys, keys))
            result = tree.OuterJoin("LEFT", result, totals, same) if result else totals
        assert result
        return result

    def _union(self, node: tree.Union, place: Place) -> Tracked:
        parts = [self.relation(branch, place) for branch, _ in node.branches]
        outputs = [
            tuple(self._expr(expr, part, place) for expr in exprs)
            for part, (_, exprs) in zip(parts, node.branches, strict=True)
        ]
        if not any(part.spans_people for part in parts):
            if any(part.anchored for part in parts):
                raise Refused(
                    "UNION in a correlated subquery is not supported.", "Correlate outside the UNION."
                )
            return Tracked(
                tree.Union(node.columns, tuple(zip((p.relation for p in parts), outputs, strict=True)))
            )
        people = [part.person for part in parts if part.person and part.spans_people]
        if len(people) < len(parts):
            raise Refused(
                "This UNION mixes private rows with public or aggregated ones, which belong to nobody.",
                "Aggregate the private side first.",
            )
        person = self._names.column(people[0].type)
        links: dict[Col, Link] = {}
        for place_in_row, column in enumerate(node.columns):
            found = [
                link_of(exprs[place_in_row], part.links) for part, exprs in zip(parts, outputs, strict=True)
            ]
            if found[0] and all(link and link.kind == found[0].kind for link in found):
                links[column] = Link(
                    found[0].kind, person, nullable=any(link.nullable for link in found if link)
                )
        branches = tuple(
            (p.relation, (*exprs, own)) for p, exprs, own in zip(parts, outputs, people, strict=True)
        )
        return Tracked(tree.Union((*node.columns, person), branches), person, links)

    def _sort(self, node: tree.Sort, place: Place) -> Tracked:
        rows = self.relation(node.input, place)
        if not rows.spans_people:
            order = tuple(self._expr(key, rows, place) for key in node.order)
            node = replace(node, input=rows.relation, order=order)
            self._regrouper.sorted(node)
            return replace(rows, relation=node)
        if node.limit is None and not node.offset:
            return rows
        if not place.inner:
            raise lists_people()
        raise Refused(
            "LIMIT and OFFSET over private rows would let one person push out another.",
            "Apply them to aggregated rows, or use ROW_NUMBER() within each person.",
        )


def _tested_arguments(node: tree.Node, tested: bool) -> list[Expr]:
    if isinstance(node, Call) and node.op == "case":
        return [test for test, _ in logic.case_parts(node)[0] if test not in logic.case_results(node)]
    return list(node.args) if tested and isinstance(node, Call) and node.op in ("and", "or") else []


def _adds_distinct_values(agg: Agg) -> bool:
    return agg.distinct and agg.func in ("sum", "avg")


def _fixing_keys(keys: tuple[Expr, ...], rows: Tracked) -> bool:
    return any((link := link_of(key, rows.links)) and not link.nullable for key in keys)
