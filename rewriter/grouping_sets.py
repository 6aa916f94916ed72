"""ROLLUP, CUBE and GROUPING SETS, as a UNION ALL of plain aggregates."""

from policy.types import DOUBLE
from rewriter import tree
from rewriter.binding.aggregates import aggregate
from rewriter.domains import find_domain
from rewriter.releases import Releases
from rewriter.scalars import casts, numbers
from rewriter.scalars.coercion import literal, widen
from rewriter.tree import Agg, Aggregate, Col, Expr, Lit, Names, Relation


def expand_grouping_sets(node: tree.GroupingSets, releases: Releases) -> Relation:
    """Totals over public keys are released once and added up, so subtotals agree and cost nothing more.

    Otherwise each set is its own aggregate: a total must not miss groups that were withheld.
    """
    finest, names = node.finest, releases.names
    additive = all(agg.func in ("count", "sum", "avg") and not agg.distinct for _, agg in finest.aggs)
    keys = [key for _, key in finest.keys]
    source, aggs = finest.input, [agg for _, agg in finest.aggs]
    parts: list[list[Agg]] = [[agg] for agg in aggs]
    if (
        aggs
        and additive
        and tree.reads_private(source)
        and find_domain(source, finest.keys, releases.facts, names)
    ):
        parts = [
            [aggregate(f, [*agg.args]) for f in ("sum", "count")] if agg.func == "avg" else [agg]
            for agg in aggs
        ]
        cells = {part: names.column(part.type) for group in parts for part in group}
        key_columns = [names.column(key.type) for key in keys]
        source = Aggregate(
            source, tuple(zip(key_columns, keys, strict=True)), tuple((c, a) for a, c in cells.items())
        )
        keys = [*key_columns]
        parts = [[aggregate("sum", [cells[part]]) for part in group] for group in parts]
    branches = tuple(_branch(node, number, source, keys, parts, names) for number in range(len(node.sets)))
    return tree.Union(tree.columns_of(node), branches)


def _branch(
    node: tree.GroupingSets,
    number: int,
    source: Relation,
    keys: list[Expr],
    parts: list[list[Agg]],
    names: Names,
) -> tuple[Relation, tuple[Expr, ...]]:
    grouped = {place: names.column(keys[place].type) for place in node.sets[number]}
    totals: dict[Agg, Col] = {part: names.column(part.type) for group in parts for part in group}
    relation = Aggregate(
        source,
        tuple((c, keys[place]) for place, c in grouped.items()),
        tuple((c, a) for a, c in totals.items()),
    )
    outputs: list[Expr] = [grouped.get(place) or Lit(key.type, None) for place, key in enumerate(keys)]
    for (column, _), group in zip(node.finest.aggs, parts, strict=True):
        value = totals[group[0]] if len(group) == 1 else numbers.divide(*(totals[part] for part in group))
        outputs.append(value if column.type == DOUBLE else casts.cast(value, column.type))
    return relation, (*outputs, widen(literal(number), node.which.type))
