"""From SQL to a `Plan`, pass by pass."""

from collections.abc import Sequence
from functools import lru_cache

from policy.errors import Refused, TooLarge
from policy.types import Value
from rewriter import tree
from rewriter.bands import check_no_band
from rewriter.batches import check_batches, public_parts
from rewriter.binding.model_tables import ModelTable, model_tables
from rewriter.binding.parse import parse
from rewriter.binding.scope import Query
from rewriter.binding.select import bind
from rewriter.binding.sketches import check_not_public, returned
from rewriter.facts import Facts, PublishedRun
from rewriter.intervals import Intervals
from rewriter.lowering import Lowering, Place, lists_people
from rewriter.patience import in_time
from rewriter.plan import OutputColumn, Plan
from rewriter.prune import prune
from rewriter.releases import Releases
from rewriter.render import PUBLIC
from rewriter.scalars import numbers
from rewriter.tree import Expr, Names, TooComplex
from rewriter.weighting import Weighting

MAX_RESULT_COLUMNS = 2000


def plan_query(
    sql: str,
    params: Sequence[Value],
    facts: Facts,
    dialect: str = "duckdb",
    epsilon: float = 1,
    weighting: Weighting | None = None,
    listing: bool = False,
    published: frozenset[PublishedRun] = frozenset(),
    approximate: bool = False,
) -> Plan:
    """Plans a query. `epsilon` only chooses between paid and free rollups: at 0, a free one wins.

    With `listing`, the caller answers from public facts what `Meaning.lists`. A rollup wins if all that
    the query reads of it is among the `published`. With `approximate`, what no rollup covers is modelled.
    """
    try:
        return _cached_plan(
            sql, facts, dialect, epsilon, weighting, listing, published, approximate, repr([*params]), *params
        )
    except RecursionError:
        raise TooComplex from None


@lru_cache(maxsize=256)
def _cached_plan(
    sql: str,
    facts: Facts,
    dialect: str,
    epsilon: float,
    weighting: Weighting | None,
    listing: bool,
    published: frozenset[PublishedRun],
    approximate: bool,
    _key: str,
    *params: Value,
) -> Plan:
    """`_key` spells out the parameters, since a cache takes 1, 1.0 and TRUE for one key."""
    return in_time(
        facts.policy.limits.seconds,
        lambda: _plan(sql, params, facts, dialect, epsilon, weighting, listing, published, approximate),
    )


def forget_plans() -> None:
    """They hold their queries' text and parameters."""
    _cached_plan.cache_clear()


def _plan(
    sql: str,
    params: Sequence[Value],
    facts: Facts,
    dialect: str,
    epsilon: float,
    weighting: Weighting | None,
    listing: bool,
    published: frozenset[PublishedRun],
    approximate: bool,
) -> Plan:
    statement = parse(sql, dialect)
    if statement.parameters != len(params):
        raise Refused(
            f"The query has {statement.parameters} parameters, but {len(params)} were given.",
            "Give one value for each ?.",
        )
    names = Names()
    query = bind(statement.query, facts, params, dialect, names)
    if len(query.outputs) > MAX_RESULT_COLUMNS:
        raise TooLarge(f"A result can have at most {MAX_RESULT_COLUMNS:,} columns.", "Select fewer.")
    check_no_band(query.relation, *(expr for _, expr in query.outputs))
    models = model_tables(query)
    relation = prune(query.relation, tree.columns_read(expr for _, expr in query.outputs))
    releases = Releases(facts, names, epsilon, weighting, listing, published, approximate)
    lowered = Lowering(releases).relation(relation, Place())
    if lowered.person:
        raise lists_people()
    check_batches(public_parts(relation), facts.policy.limits.seconds)
    check_batches([lowered.relation, *(expr for _, expr in query.outputs)], facts.policy.limits.seconds)
    finish_sql, columns, simple = _finish(Query(lowered.relation, query.outputs), releases, models)
    scans = tree.find(tree.Scan, relation, *(expr for _, expr in query.outputs))
    return Plan(
        releases.finish(),
        finish_sql,
        columns,
        tuple(dict.fromkeys(releases.notes)),
        statement.explain,
        models[0].use if models else None,
        simple,
        tuple(sorted({scan.table for scan in scans})),
    )


def _finish(
    query: Query, releases: Releases, models: list[ModelTable]
) -> tuple[str, tuple[OutputColumn, ...], bool]:
    noisy_columns = {**releases.drafts.intervals, **{model.estimate: model.ends for model in models}}
    intervals = Intervals(noisy_columns, releases.withholding, releases.drafts.complete, releases.names)
    relation = intervals.carry(query.relation)
    values = [intervals.carry(expr) for _, expr in query.outputs]
    if any(map(tree.reads_private, (relation, *values))):
        raise lists_people()  # the rules leave none; the database that runs this holds none either
    check_not_public(relation)
    values = [returned(value) for value in values]
    columns = []
    ends: list[Expr] = []
    for (name, _), value in zip(query.outputs, values, strict=True):
        noisy = intervals.is_noisy(value)
        interval = intervals.ends(value) if noisy else None
        place = len(values) + len(ends)
        columns.append(OutputColumn(name, value.type, noisy, (place, place + 1) if interval else None))
        if interval and value.type.kind == "integer":
            interval = numbers.to_whole("floor", interval[0]), numbers.to_whole("ceil", interval[1])
        ends += interval or ()
    tree.check_size(relation.size + sum(expr.size for expr in values + ends))
    outputs = ((f"o{place}", expr) for place, expr in enumerate(values + ends))
    return PUBLIC.select(relation, outputs), tuple(columns), tree.is_simple(relation, *values)
