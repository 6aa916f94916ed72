"""An aggregate of each person's own totals, rewritten as a plain join with a column for each total.

A rollup and a query that total the same things for each person then have equal columns, and are matched like
any others. A rollup's totals are for one person in one chunk.
"""

from dataclasses import dataclass, replace

from policy.types import BOOLEAN
from rewriter import timeline, tree
from rewriter.canonical import canonical
from rewriter.facts import Facts
from rewriter.people.tracked import UNIT, link_kinds
from rewriter.scalars.coercion import TRUE, unwidened
from rewriter.spelling import spell
from rewriter.tree import Agg, Aggregate, Col, Expr, Lit, Named, Scan

_GRAIN = "grain"


@dataclass(frozen=True)
class PerPerson:
    flat: Aggregate
    """It can be matched, and never run: no table has the columns of `totals`."""
    grouped: Aggregate
    """The aggregate for each person, as it was written."""
    renaming: dict[Col, Expr]
    """From the columns of `grouped` to those of `flat`."""
    keys: Named
    """What else a person's rows are grouped by, within a chunk."""
    totals: tuple[tuple[Col, Agg], ...]
    grain: Col
    """One of the conditions of `flat`, which names its `keys`."""
    conditions: tuple[Expr, ...]
    """Those of `flat` that apply after the grouping."""
    time: Col | None


def grouping_in(aggregate: Aggregate) -> Aggregate | None:
    """The aggregate of a plain join that gives `aggregate` all its private rows, if there is one."""
    block = tree.as_block(aggregate.input)
    private = [leaf for leaf in block.leaves if tree.reads_private(leaf)]
    if len(private) != 1 or not isinstance(grouped := private[0], Aggregate):
        return None
    exprs = (*block.conditions, *(e for each in (aggregate, grouped) for _, e in each.keys + each.aggs))
    leaves = tree.uncapped(grouped.input).leaves
    once_each = len({leaf.table for leaf in leaves if isinstance(leaf, Scan)}) == len(leaves)
    return grouped if once_each and not any(map(tree.reads_private, exprs)) else None


def per_person(aggregate: Aggregate, grouped: Aggregate, table: str, facts: Facts) -> PerPerson | None:
    """`table` is the finest in `grouped`. None unless that is grouped by the person."""
    inner, outer = tree.uncapped(grouped.input), tree.as_block(aggregate.input)
    scans = [leaf for leaf in inner.leaves if isinstance(leaf, Scan)]
    kinds, origin = link_kinds(facts.policy), timeline.time_origin(table, facts)
    read = [column for scan in scans for column in scan.columns]
    ids: set[Expr] = {scan.person for scan in scans if scan.person}
    ids |= {column for column in read if column.origin and kinds.get(column.origin) == UNIT}
    time = next((column for column in read if origin and column.origin == origin), None)
    if not any(unwidened(key) in ids for _, key in grouped.keys):
        return None
    names: dict[Col, Expr] = {c: _named(c, table) for c in read}

    def stand_in(column: Col, expr: Expr) -> Col:
        """Named after what it holds, whatever the aliases and the order of operands."""
        if isinstance(expr, Agg) and expr.func == "count" and not expr.distinct and expr.args:
            counted = expr.args[0]
            always = (
                counted in ids or counted == time or (isinstance(counted, Lit) and counted.value is not None)
            )
            expr = replace(expr, args=()) if always else expr
        return Col(column.type, column.id, (table, spell(canonical(expr, names))))

    renaming: dict[Col, Expr] = {}
    keys: list[tuple[Col, Expr]] = []
    for column, key in grouped.keys:
        if unwidened(key) in ids or (time and _same_within_chunks(key, time, table, facts)):
            renaming[column] = key
        elif isinstance(key, Col):  # A filter on it means the same before the grouping and after.
            renaming[column] = key
            keys.append((key, key))
        else:
            renaming[column] = made = stand_in(column, key)
            keys.append((made, key))
    totals = tuple((stand_in(column, agg), agg) for column, agg in grouped.aggs)
    renaming |= {column: made for (column, _), (made, _) in zip(grouped.aggs, totals, strict=True)}
    by = sorted({spell(stand_in(column, key)).strip('"') for column, key in keys})
    grain = Col(BOOLEAN, _GRAIN, (table, ", ".join(["one row for each person", *by])))
    added = (grain, *(column for column, _ in (*keys, *totals) if column not in read))
    scans = [replace(s, columns=s.columns + added) if s.table == table else s for s in scans]
    after = tuple(tree.substitute(each, renaming) for each in outer.conditions if each != TRUE)
    public = (leaf for leaf in outer.leaves if leaf is not grouped)
    flat = Aggregate(
        tree.join(*scans, *public, where=(*inner.conditions, *after, grain)),
        tuple((column, tree.substitute(key, renaming)) for column, key in aggregate.keys),
        tuple((column, tree.substitute(agg, renaming)) for column, agg in aggregate.aggs),
    )
    return PerPerson(flat, grouped, renaming, tuple(keys), totals, grain, after, time)


def is_per_person(flat: Aggregate) -> bool:
    return any(isinstance(each, Col) and each.id == _GRAIN for each in tree.as_block(flat.input).conditions)


def _named(column: Col, table: str) -> Col:
    """With its table's name, unless that is `table`."""
    own, name = column.origin or ("", "")
    name = name if own == table else f"{own}.{name}"
    return Col(column.type, name, (table, name))


def _same_within_chunks(key: Expr, time: Col, table: str, facts: Facts) -> bool:
    clock = facts.policy.time_of(table)
    assert clock
    if not (timeline.only_of(key, time) and timeline.by_day(key, time)):
        return False
    return not timeline.split_chunks(key, time, clock, facts)
