"""Readies an aggregate for opt-in weights, by adding a hidden last key: the row's cell of the features.

Clipping and sealed sensitivities then work as for any finer grouping. Where the query's one value takes just
two numbers, the key tells those apart too, so that a single count gives both sides of a rate. Where the
query reads the time of several fits, each has cells of its own, one fit after another.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import reduce
from itertools import pairwise

from policy.calendar import next_chunk
from policy.errors import HushqlError, Refused
from policy.model import Policy, Variable
from policy.types import BOOLEAN, INTEGER, quote_name
from rewriter import tree
from rewriter.binding.parse import parse
from rewriter.binding.select import bind
from rewriter.facts import Facts
from rewriter.measures import ROWS, Total, filtered, statistic_of, value_range
from rewriter.people.tracked import Tracked
from rewriter.plan import NoisySource, Reweighted, SealedSource, WeightedStatistic
from rewriter.render import PUBLIC
from rewriter.rollup_shape import COUNT, shape_of
from rewriter.scalars import casts, logic, numbers
from rewriter.scalars.coercion import TRUE, literal, unguarded
from rewriter.sealed.suggestion import NotCovered
from rewriter.spelling import spell
from rewriter.timeline import touched_chunks
from rewriter.tree import Agg, Aggregate, Call, Col, Expr, Lit, Names, Relation, Scan, is_function_of

STAMPS_APART = "|"

Sources = tuple[SealedSource | None, NoisySource | None, bool]
Choose = Callable[[Aggregate, dict[Total, str], list[str]], Sources]


@dataclass(frozen=True)
class FitSpan:
    """One fit of the weights. It covers every chunk that holds one of its days."""

    stamp: str
    largest: float
    first: date = date.min
    last: date = date.max


@dataclass(frozen=True)
class Weighting:
    """What the planner needs to know of a set of opt-in weights."""

    name: str
    table: str
    features: tuple[Variable, ...]
    levels: tuple[tuple[str, ...], ...]
    fits: tuple[FitSpan, ...] = ()
    """The newest first. There is none in the query that counts people to make one."""


@dataclass(frozen=True)
class Weighed:
    aggregate: Aggregate
    totals: dict[Total, str]
    sources: Sources
    reweighted: Reweighted


def weigh(
    aggregate: Aggregate,
    rows: Tracked,
    weighting: Weighting,
    facts: Facts,
    names: Names,
    choose: Choose,
    notes: list[str],
) -> Weighed:
    aggs = [agg for _, agg in aggregate.aggs]
    for agg in aggs:
        can_be_weighted = type(agg) is Agg and agg.func in ("count", "sum", "avg") and not agg.distinct
        if weighting.fits and not can_be_weighted:
            raise Refused(
                f"{spell(agg)} can't be weighted: only COUNT, SUM and AVG can, without DISTINCT.",
                "Ask for it without weights, or count the rows in ranges of the value.",
            )
    by_chunk = _fits_by_chunk(aggregate, weighting, facts)
    fits = list(dict.fromkeys(by_chunk.values())) or list(weighting.fits[:1])
    clock = facts.policy.tables[weighting.table].time
    read = (*weighting.features, *([Variable(sql=clock.column)] if clock and len(fits) > 1 else ()))
    aggregate, features = _with_features(aggregate, replace(weighting, features=read), facts, names)
    time = features.pop() if len(fits) > 1 else None
    cell = _cell(weighting, list(map(logic.position_among, features, weighting.levels)))
    if time:
        size = math.prod(map(len, weighting.levels))
        starts = [(chunk, literal(fits.index(fit) * size)) for chunk, fit in by_chunk.items()]
        earlier: list[tuple[Expr, Expr]] = [
            (logic.less(time, literal(end)), own) for (_, own), (end, new) in pairwise(starts) if new != own
        ]
        cell = casts.cast(numbers.add(cell, logic.case(earlier, starts[-1][1])), INTEGER)
    cells_sql, by_cell, whole_cells = _cells_by_group(aggregate, features, weighting, names)

    def planned(key: Expr, totals: dict[Total, str], sides: tuple[float, float] | None) -> Weighed:
        finer, said = replace(aggregate, keys=(*aggregate.keys, (names.column(key.type), key))), list[str]()
        sources = choose(finer, totals, said)
        notes.extend(said)
        reweighted = Reweighted(
            STAMPS_APART.join(fit.stamp for fit in fits),
            max((fit.largest for fit in fits), default=1),
            3 if sides else 1,
            tuple(_statistic(agg, rows, list(totals), sides, whole_cells, facts.policy) for agg in aggs),
            cells_sql,
            by_cell,
            _noisy_rows(sources[1], facts),
        )
        return Weighed(finer, totals, sources, reweighted)

    if two_sided := _only_value(aggs, facts.policy):
        value, sides = two_sided
        lower = logic.less(value, literal(sum(sides) / 2))
        side = logic.case([(lower, literal(0)), (logic.negate(lower), literal(1))], literal(2))
        with suppress(Refused):  # A rollup may keep the value as a measure, and not as a dimension.
            return planned(numbers.add(numbers.multiply(cell, literal(3)), side), {ROWS: "m0"}, sides)
    needed = dict.fromkeys(total for agg in aggs for total in _ratio_totals(agg, rows))
    totals = {total: f"m{place}" for place, total in enumerate(needed)}
    try:
        return planned(cell, totals, None)
    except NotCovered:
        try:  # Asked again by the features themselves, so that the hint is a rollup that one would write.
            named = tuple((names.column(feature.type), feature) for feature in features)
            choose(replace(aggregate, keys=(*aggregate.keys, *named)), totals, [])
        except NotCovered as error:
            listed = ", ".join(feature.label for feature in weighting.features)
            message = f"{error.message} The weights {weighting.name} need it to keep: {listed}."
            raise NotCovered(message, error.hint, error.suggestion) from None
        raise


def _fits_by_chunk(aggregate: Aggregate, weighting: Weighting, facts: Facts) -> dict[date, FitSpan]:
    """For each chunk that the aggregate can read, in order. That follows from its filters and the batches."""
    table, clock = weighting.table, facts.policy.tables[weighting.table].time
    if not (clock and weighting.fits and table in facts.tables):
        return {}
    touched = (chunks for scan, chunks in touched_chunks(aggregate.input, facts) if scan.table == table)
    found = {}
    for chunk in (needed := sorted(frozenset().union(*touched) & facts.tables[table].covered)):
        end = next_chunk(chunk, clock.chunk)
        if own := [fit for fit in weighting.fits if fit.first < end and chunk <= fit.last]:
            found[chunk] = own[0]
    if lacking := [chunk for chunk in needed if chunk not in found]:
        more = f", and {len(lacking) - 1} more up to that of {lacking[-1]}" if len(lacking) > 1 else ""
        last = next_chunk(lacking[0], clock.chunk) - timedelta(days=1)
        raise Refused(
            f"No fit of the weights {weighting.name} covers the {clock.chunk} of {lacking[0]}{more}.",
            f"Leave that time out with a filter on {clock.column}. The owner can run: "
            f"hushql weights fit HOME {weighting.name} --from {lacking[0]} --to {last}",
        )
    return found


def _with_features(
    aggregate: Aggregate, weighting: Weighting, facts: Facts, names: Names
) -> tuple[Aggregate, list[Expr]]:
    leaves = tree.uncapped(aggregate.input).leaves
    scans = [leaf for leaf in leaves if isinstance(leaf, Scan) and leaf.table == weighting.table]
    if len(scans) != 1:
        raise Refused(
            f"The weights {weighting.name} apply to rows of {weighting.table}, and an aggregate here reads "
            "that table twice, not at all, or only through an outer join, a window, a UNION or a grouping.",
            f"Aggregate from {weighting.table} itself, with inner joins to the rest.",
        )
    scan = scans[0]
    source = scan.columns[0].source if scan.columns else ""
    columns = {column.origin: column for column in scan.columns}
    features = []
    for feature in weighting.features:
        expr = _bound_feature(feature, weighting, facts)
        read = sorted(tree.free_columns(expr), key=lambda column: column.id)
        own = {c: columns.setdefault(c.origin, names.column(c.type, c.origin, source)) for c in read}
        features.append(tree.substitute(expr, own))
    wider = replace(scan, columns=tuple(columns.values()))

    def widened(node: Relation) -> Relation:
        if isinstance(node, tree.Cap):
            return replace(node, input=widened(node.input))
        if isinstance(node, tree.Block):
            return replace(node, leaves=tuple(map(widened, node.leaves)))
        return wider if node == scan else node

    return replace(aggregate, input=widened(aggregate.input)), features


def _bound_feature(feature: Variable, weighting: Weighting, facts: Facts) -> Expr:
    written = feature.sql if feature.name else quote_name(feature.sql)
    try:
        statement = parse(f"SELECT ({written}\n) FROM {quote_name(weighting.table)}")
        if statement.parameters:
            raise Refused("It has a parameter.", "Write the value out.")
        query = bind(statement.query, facts, (), "duckdb", Names())
        expr, block = query.outputs[0][1], tree.as_block(query.relation)
        plain = is_function_of(expr, {column for column in tree.find(Col, expr) if column.origin})
        if not plain or len(block.leaves) != 1 or not isinstance(block.leaves[0], Scan):
            raise Refused("It is not a value of one row.", "Use columns, CASE and scalar functions.")
    except HushqlError as error:
        place = f"In the feature {feature.label} of the weights {weighting.name}"
        raise Refused(f"{place}: {error.message}", error.hint) from None
    return expr


def _cell(weighting: Weighting, levels: Sequence[Expr]) -> Expr:
    """Numbers the combinations of the features' levels. NULL where the population lacks one of them."""
    sizes = list(map(len, weighting.levels))
    strides = (literal(math.prod(sizes[place + 1 :])) for place in range(len(sizes)))
    return casts.cast(reduce(numbers.add, map(numbers.multiply, levels, strides)), INTEGER)


def _cells_by_group(
    aggregate: Aggregate, features: list[Expr], weighting: Weighting, names: Names
) -> tuple[str, tuple[int, ...], bool]:
    """SQL for each group's feature cells, the keys that pick them, and whether no cell is cut."""
    lists, listed, places = [], {}, []
    for feature, levels in zip(features, weighting.levels, strict=True):
        listed[feature], place = names.column(feature.type), names.column(INTEGER)
        values = tuple((casts.cast(literal(text), feature.type), literal(n)) for n, text in enumerate(levels))
        lists.append(tree.Values((listed[feature], place), values))
        places.append(place)

    def over_cells(exprs: Sequence[Expr]) -> dict[int, Expr]:
        changed = (tree.substitute(expr, listed) for expr in exprs)
        return {place: expr for place, expr in enumerate(changed) if is_function_of(expr, {*listed.values()})}

    block = tree.uncapped(aggregate.input)
    tests, keys = over_cells(block.conditions), over_cells([key for _, key in aggregate.keys])
    outputs = [*((f"k{place}", key) for place, key in keys.items()), ("cell", _cell(weighting, places))]
    whole = (len(block.leaves), len(tests), len(keys)) == (1, len(block.conditions), len(aggregate.keys))
    return PUBLIC.select(tree.join(*lists, where=tuple(tests.values())), outputs), tuple(keys), whole


def _only_value(aggs: list[Agg], policy: Policy) -> tuple[Expr, tuple[float, float]] | None:
    values = {agg.args[0] for agg in aggs if agg.func != "count"}
    if len(values) != 1 or not (sides := _two_numbers(value := values.pop(), policy)):
        return None
    same = all(Total("count", agg.args[0]) == Total("count", value) for agg in aggs if agg.args)
    return (value, sides) if same else None


def _two_numbers(value: Expr, policy: Policy) -> tuple[float, float] | None:
    value = unguarded(value)
    if isinstance(value, Call) and value.op == "cast" and value.args[0].type == BOOLEAN:
        return _two_numbers(value.args[0], policy)
    if filtered(value)[0] != TRUE:
        return _two_numbers(filtered(value)[1], policy)
    low, high = value_range(value, policy)
    if low is None or high is None or low >= high:
        return None
    if value.type == BOOLEAN or (value.type.kind == "integer" and high - low == 1):
        return low, high
    results = [result for result in logic.case_results(value) if not tree.is_null_literal(result)]
    at_an_end = (isinstance(r, Lit) and value_range(r, policy)[0] in (low, high) for r in results)
    return (low, high) if results and all(at_an_end) else None


def _ratio_totals(agg: Agg, rows: Tracked) -> tuple[Total, Total]:
    """The totals for an aggregate's numerator and denominator. A sum needs a count too, for its interval."""
    parts = statistic_of(agg, rows)[1]
    return parts[-1], ROWS if agg.func == "sum" else parts[0]


def _statistic(
    agg: Agg,
    rows: Tracked,
    totals: list[Total],
    sides: tuple[float, float] | None,
    whole_cells: bool,
    policy: Policy,
) -> WeightedStatistic:
    value = agg.args[0] if agg.args else TRUE
    low, high = (0, 1) if agg.func == "count" else _two_numbers(value, policy) or value_range(value, policy)
    if sides:
        bottom: tuple[float, ...] = (1, 1, float(not agg.args))
        top = bottom if agg.func == "count" else (*sides, 0)
    else:
        top, bottom = (tuple(float(total == part) for total in totals) for part in _ratio_totals(agg, rows))
    if agg.func == "sum" and not sides:  # Its count takes in the NULLs, which add 0.
        low, high = low and min(low, 0), high and max(high, 0)
    unfiltered = filtered(value)[0] == TRUE if agg.func == "avg" else not agg.args
    return WeightedStatistic(agg.func, top, bottom, low, high, whole_cells and unfiltered)


def _noisy_rows(source: NoisySource | None, facts: Facts) -> float:
    if source is None:
        return 0
    # A round stores no bound: its devices send as many rows as the rollup declares.
    declared = shape_of(source.rollup, facts).measures[0][0].bound or 1
    return sum(
        (COUNT in run.measures and run.measures[COUNT].bound) or declared for run in source.runs.values()
    )
