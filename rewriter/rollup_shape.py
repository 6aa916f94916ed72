"""A rollup's SQL, bound and checked: its join, its dimensions and the totals that it stores."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from sqlglot import exp

from policy.errors import Refused
from policy.model import Policy
from rewriter import tree
from rewriter.algebra import polynomial
from rewriter.binding.parse import parse
from rewriter.binding.select import bind
from rewriter.binding.sketches import check_not_per_person
from rewriter.canonical import Join, canonical, residue
from rewriter.facts import Facts, Layout
from rewriter.layout import dimension_column, measure_column
from rewriter.measures import ROWS, Total, describe, statistic_of
from rewriter.people.joins import SEALING_CAPS, inner_join
from rewriter.people.tracked import Tracked, track_scan
from rewriter.per_person import PerPerson, grouping_in, per_person
from rewriter.plan import Measure
from rewriter.prune import prune
from rewriter.spelling import spell
from rewriter.tree import Agg, Aggregate, Col, Expr, Named, Names, Scan

COUNT = "n"
_FORM = (
    "Write it as SELECT keys, aggregates FROM tables WHERE ... GROUP BY keys, with inner joins only. "
    "In place of the tables it may read one such query that is grouped by the person."
)


@dataclass(frozen=True)
class RollupShape:
    name: str
    table: str
    aggregate: Aggregate
    rows: Tracked
    measures: tuple[tuple[Measure, Expr], ...]
    join: Join
    conditions: tuple[Expr, ...]
    dimensions: Named
    totals: dict[str, Total]
    """Like `conditions` and `dimensions`, in canonical form."""
    policy: Policy
    notes: tuple[str, ...]
    """For every answer that it gives."""
    written: tuple[tuple[Total, ...], ...]
    """The totals that each aggregate needs, in the order of the SQL."""
    names: dict[Total, str]
    layout: Layout
    per_person: Aggregate | None = None
    """If it totals each person's rows in each chunk first: that aggregate, which `aggregate` reads."""
    finer_keys: Named = ()
    """What else that aggregate is grouped by."""

    def same_bins(self, stored: str, total: Total) -> bool:
        kept = next(measure for measure, _ in self.measures if measure.name == stored)
        return describe(total, stored, self.rows, self.policy)[0].bits == kept.bits


def finest_table(tables: Iterable[str], policy: Policy) -> str:
    """The table that a join is sealed with. Among equals, the one whose rows go first, then by name."""

    def fineness(table: str) -> tuple[bool, int, bool]:
        return (
            policy.time_of(table) is not None,
            len(policy.lineage(table)),
            policy.tables[table].keep_days is not None,
        )

    return max(sorted(table for table in tables if not policy.tables[table].public), key=fineness)


@lru_cache(maxsize=4096)
def shape_of(name: str, facts: Facts) -> RollupShape:
    policy = facts.policy
    aggregate, aggs, declared = _bound(name, facts)
    check_not_per_person(aggregate)
    grouped = grouping_in(aggregate)
    block = tree.as_block((grouped or aggregate).input)
    scans = [leaf for leaf in block.leaves if isinstance(leaf, Scan)]
    table = finest_table((scan.table for scan in scans), policy)
    notes: list[str] = []
    rows = inner_join(
        [track_scan(scan, policy) for scan in scans], block.conditions, {}, policy, notes, SEALING_CAPS
    )
    conditions = tree.uncapped(rows.relation).conditions
    finer_keys: Named = ()
    if grouped:
        if not (within := per_person(aggregate, grouped, table, facts)):
            raise Refused("Its subquery is not grouped by the person.", _FORM)
        aggregate, grouped, finer_keys = within.flat, _in_each_chunk(within, rows, table), within.keys
        aggs = [tree.substitute(agg, within.renaming) for agg in aggs]
        declared = [(tree.substitute(agg, within.renaming), text, most) for agg, text, most in declared]
        scans = [leaf for leaf in tree.as_block(aggregate.input).leaves if isinstance(leaf, Scan)]
        conditions += (*within.conditions, within.grain)
        rows = replace(rows, relation=tree.join(grouped, where=within.conditions))
    aggregate = replace(aggregate, input=rows.relation)
    for _, key in aggregate.keys:
        if tree.free_columns(key) & rows.links.keys():
            raise Refused(
                f"{spell(key)} identifies a person or a row, so it cannot be a dimension.",
                "Remove it from GROUP BY. COUNT(DISTINCT ...) of it is allowed.",
            )

    needed = tuple(_with_count(agg, rows) for agg in aggs)
    names = name_totals(needed)
    bounds = {_stored_totals(agg, rows)[-1]: (written, bound) for agg, written, bound in declared}
    for total, (written, _) in bounds.items():
        if total not in names:
            raise Refused(
                f"`bounds` names {written}, which is not one of its measures.", "Write it as in the SQL."
            )
    measures = []
    for total, stored in names.items():
        measure, value = describe(total, stored, rows, policy)
        if total in bounds:
            measure = replace(measure, bound=bounds[total][1])
        elif total.kind == "count" and total != ROWS:
            measure = replace(measure, scaled_like=COUNT)
        measures.append((measure, value))

    join = Join.of(scans, conditions, policy)
    renaming = join.renaming(join.equalities)
    keys = [canonical(key, renaming) for _, key in aggregate.keys]
    dimensions = tuple((Col(key.type, dimension_name(place)), key) for place, key in enumerate(keys))
    totals = {stored: Total(total.kind, canonical(total.value, renaming)) for total, stored in names.items()}
    layout = {column.id: dimension_column(key) for column, key in dimensions}
    layout |= {measure.name: measure_column(totals[measure.name], measure) for measure, _ in measures}
    return RollupShape(
        name,
        table,
        aggregate,
        rows,
        tuple(measures),
        join,
        tuple(residue(join, renaming)),
        dimensions,
        totals,
        policy,
        tuple(notes),
        needed,
        names,
        layout,
        grouped,
        finer_keys,
    )


def _in_each_chunk(within: PerPerson, rows: Tracked, table: str) -> Aggregate:
    """Privacy: it is grouped by the person and the chunk, so each of its rows is one subject's alone."""
    (chunk,) = (scan.chunk for scan in tree.find(Scan, rows.relation) if scan.table == table)
    ids = (c for c in tree.columns_read(within.renaming.values()) if c in rows.links)
    own = {c: c for c in (rows.person, chunk, *sorted(ids, key=lambda c: c.id)) if c}
    keys, totals, time = {**own, **dict(within.keys)}, within.totals, within.time
    if time and time not in keys:  # Only its chunk is read.
        totals += ((time, Agg(time.type, "min", (time,))),)
    return Aggregate(rows.relation, tuple(keys.items()), totals)


def dimension_name(place: int) -> str:
    return f"d{place}"


def name_totals(written: Sequence[Sequence[Total]]) -> dict[Total, str]:
    """Equal totals are stored once, after COUNT(*). Runs are read by their layouts, not by these names."""
    names = {ROWS: COUNT}
    for place, totals in enumerate(written):
        for number, total in enumerate(totals):
            names.setdefault(total, f"a{place}_{number}")
    return names


def _with_count(agg: Agg, rows: Tracked) -> tuple[Total, ...]:
    """A sum is stored with the count of its values, so that it serves their mean too."""
    counted = agg.func == "sum" and polynomial(agg.args[0]).atoms
    return (*([Total("count", agg.args[0])] if counted else []), *_stored_totals(agg, rows))


def _stored_totals(agg: Agg, rows: Tracked) -> tuple[Total, ...]:
    """A histogram keeps every row, so that it serves any quantile."""
    return tuple(replace(total, extreme=None) for total in statistic_of(agg, rows)[1])


def parse_rollup(name: str, policy: Policy) -> exp.Select:
    return parse_rollup_sql(policy.rollups[name].sql)


def parse_rollup_sql(sql: str) -> exp.Select:
    statement = parse(sql)
    query = statement.query
    nested = (
        query.find(exp.Window, exp.CurrentDate, exp.CurrentTimestamp)
        or len(list(query.find_all(exp.Select))) > 2
    )
    allowed = ("expressions", "from_", "joins", "where", "group")
    extra = any(value and clause not in allowed for clause, value in query.args.items())
    if not isinstance(query, exp.Select) or statement.parameters or statement.explain or nested or extra:
        raise Refused("It is not a plain GROUP BY query.", _FORM)
    return query


def _bound(name: str, facts: Facts) -> tuple[Aggregate, list[Agg], list[tuple[Agg, str, float]]]:
    """The aggregation, its aggregates in the order written, and those that `bounds` names."""
    query, bounds = parse_rollup(name, facts.policy), facts.policy.rollups[name].bounds
    written = len(query.expressions)
    for measure in bounds:
        query.append("expressions", parse(f"SELECT {measure}").query.expressions[0])
    bound = bind(query, facts, (), "duckdb", Names())
    leaves = tree.as_block(bound.relation).leaves
    if not isinstance(leaves[0], Aggregate):
        raise Refused("It does not aggregate, or it uses ROLLUP or CUBE.", _FORM)
    aggregate = prune(leaves[0], set(tree.columns_of(leaves[0])))
    assert isinstance(aggregate, Aggregate)
    grouped = grouping_in(aggregate)
    sources = tree.as_block((grouped or aggregate).input).leaves
    nested = len(list(query.find_all(exp.Select))) > 1
    if nested and not (grouped and tree.as_block(aggregate.input).leaves == (grouped,)):
        raise Refused("It is not a plain GROUP BY query.", _FORM)
    if len({leaf.table for leaf in sources if isinstance(leaf, Scan)}) < len(sources):
        raise Refused("It has an outer join, or joins a table twice.", _FORM)
    by_column = dict(aggregate.aggs)
    read = (node for _, expr in bound.outputs[:written] for node in tree.walk(expr))
    aggs = list(
        dict.fromkeys(by_column[node] for node in read if isinstance(node, Col) and node in by_column)
    )
    declared = []
    for (text, amount), (_, expr) in zip(bounds.items(), bound.outputs[written:], strict=True):
        if not (isinstance(expr, Col) and expr in by_column):
            raise Refused(f"`bounds` names {text}, which is not an aggregate.", "Write it as in the SQL.")
        declared.append((by_column[expr], text, amount))
    return aggregate, aggs, declared
