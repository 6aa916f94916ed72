"""Which rollups would keep a workload answerable once all is sealed. Planning checks every claim."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date

import sqlglot
from sqlglot import exp

from policy.calendar import TIMELESS, chunks_between
from policy.errors import BadInput, HushqlError
from policy.model import Rollup
from policy.types import Value
from rewriter.facts import Facts, Run, SealedBound
from rewriter.planner import plan_query
from rewriter.rollup_shape import shape_of
from rewriter.rollups import check_rollups
from rewriter.sealed.suggestion import NotCovered, Suggestion
from rewriter.tree import Expr

MOST_CELLS = 1000
"""The most cells in one chunk of a merged rollup. A single query that needs more still gets them."""
MOST_NEEDS = 1000
"""The most different rollups that a workload may need before they are merged. Each pair is tried."""

CountValues = Callable[[Expr], int]
"""About how many values a dimension takes."""


@dataclass(frozen=True)
class Asked:
    sql: str
    params: tuple[Value, ...] = ()
    dialect: str = "duckdb"
    requested_by: str = field(default="", compare=False)
    """The analyst who left it as a request to the owner."""


@dataclass
class Advice:
    rollups: dict[Suggestion, list[Asked]] = field(default_factory=dict)
    """The suggested rollups, each with the queries that it serves."""
    cells: dict[Suggestion, int] = field(default_factory=dict)
    unanswerable: dict[Asked, str] = field(default_factory=dict)
    """The queries that no rollup can serve, each with the reason."""


def after_full_seal(facts: Facts, rollups: Mapping[str, Rollup]) -> Facts:
    """The facts if these were the rollups, and one run had sealed every table's whole range."""
    policy = replace(facts.policy, rollups=rollups)
    tables = dict(facts.tables)
    for name, known in facts.tables.items():
        if not policy.tables[name].public:
            time = policy.time_of(name)
            chunks = chunks_between(time.first, time.last or facts.today, time.chunk) if time else [TIMELESS]
            tables[name] = replace(known, covered=frozenset(chunks), watermark=date.max)
    unsealed = Facts(policy, tables, (), facts.today)
    bounds: dict[str, dict[str, dict[str, SealedBound]]] = {name: {} for name in tables}
    for name in rollups:
        shape = shape_of(name, unsealed)
        bounds[shape.table][name] = {measure.name: SealedBound(1, 1) for measure, _ in shape.measures}
    runs = [Run(n, name, tables[name].covered, kept) for n, (name, kept) in enumerate(bounds.items()) if kept]
    return replace(unsealed, runs=tuple(runs))


def is_answerable(query: Asked, facts: Facts) -> bool:
    try:
        plan_query(query.sql, query.params, facts, query.dialect)
    except HushqlError:
        return False
    return True


def advise(queries: Iterable[Asked], facts: Facts, count_values: CountValues, most_cells: int) -> Advice:
    advice = Advice()
    bare = after_full_seal(facts, {})
    for query in dict.fromkeys(queries):
        try:
            for need in _needs(query, bare):
                advice.rollups.setdefault(need, []).append(query)
        except HushqlError as error:
            advice.unanswerable[query] = error.message
        if len(advice.rollups) > MOST_NEEDS:
            raise BadInput(
                f"The queries need more different rollups than the limit of {MOST_NEEDS:,}.",
                "Ask about fewer.",
            )
    values: dict[tuple[tuple[str, ...], str], int] = {}
    for need in advice.rollups:
        for dimension in need.dimensions:
            if (need.tables, dimension) not in values:
                shape = shape_of("r0", _sealed_with([replace(need, dimensions=(dimension,))], bare))
                values[need.tables, dimension] = math.prod(count_values(key) for _, key in shape.dimensions)

    def cells(rollup: Suggestion) -> int:
        return math.prod(values[rollup.tables, dimension] for dimension in rollup.dimensions)

    _merge(advice.rollups, cells, most_cells)
    advice.cells = {rollup: cells(rollup) for rollup in advice.rollups}
    own: dict[Asked, tuple[Suggestion, ...]] = {}
    for rollup, served in advice.rollups.items():
        own |= {query: (*own.get(query, ()), rollup) for query in served}
    for query, rollups in own.items():
        if not is_answerable(query, _sealed_with(rollups, bare)):
            advice.unanswerable[query] = "The merged rollups do not cover it. Ask about it alone."
    return advice


def _sealed_with(suggestions: Sequence[Suggestion], facts: Facts) -> Facts:
    return after_full_seal(facts, {f"r{n}": Rollup(sql=str(each)) for n, each in enumerate(suggestions)})


def _needs(query: Asked, bare: Facts) -> list[Suggestion]:
    """The rollups that a query needs. A refusal names only one, so there is a round for each."""
    needs: list[Suggestion] = []
    refusal = _refusal(query, bare)
    while refusal:
        for candidate in dict.fromkeys(_qualified(refusal.suggestion, bare)):
            facts = _sealed_with([*needs, candidate], bare)
            check_rollups(facts.policy)
            remaining = _refusal(query, facts)
            if remaining is None or remaining.suggestion != refusal.suggestion:
                break
        else:
            raise refusal
        needs.append(candidate)
        refusal = remaining
    return needs


def _refusal(query: Asked, facts: Facts) -> NotCovered | None:
    try:
        plan_query(query.sql, query.params, facts, query.dialect)
    except NotCovered as refusal:
        return refusal
    return None


def _qualified(suggestion: Suggestion, facts: Facts) -> list[Suggestion]:
    """The suggestion once for each of its tables, which then qualifies the columns that several have."""
    if len(suggestion.tables) == 1:
        return [suggestion]
    columns = {t: {c.lower() for c in facts.tables[t.strip('"')].columns} for t in suggestion.tables}

    def with_table(text: str, preferred: str) -> str:
        try:
            node = sqlglot.parse_one(text, read="duckdb")
        except sqlglot.errors.SqlglotError:
            return text
        shared = False
        for column in node.find_all(exp.Column):
            holders = [table for table, names in columns.items() if column.name.lower() in names]
            if len(holders) > 1:
                table = preferred if preferred in holders else holders[0]
                column.set("table", exp.to_identifier(table.strip('"')))
                shared = True
        return node.sql("duckdb") if shared else text

    return [
        replace(
            suggestion,
            dimensions=tuple(with_table(text, table) for text in suggestion.dimensions),
            aggregates=tuple(with_table(text, table) for text in suggestion.aggregates),
        )
        for table in suggestion.tables
    ]


def _merge(
    rollups: dict[Suggestion, list[Asked]], cells: Callable[[Suggestion], int], most_cells: int
) -> None:
    """Joins the pair with the fewest cells, again and again. Adding no dimension is always allowed."""
    live: dict[int, tuple[Suggestion, int]] = {}  # by age, with its cells
    ages, pairs = itertools.count(), list[tuple[int, int, int]]()
    age_of: dict[Suggestion, int] = {}

    def add(new: Suggestion) -> None:
        age, size = age_of.setdefault(new, next(ages)), cells(new)
        for older, (old, old_size) in live.items():
            alike = (old.tables, old.joins) == (new.tables, new.joins)
            if alike and (joint := cells(_joined(old, new))) <= max(most_cells, size, old_size):
                heapq.heappush(pairs, (joint, older, age))
        live[age] = new, size

    for rollup in rollups:
        add(rollup)
    while pairs:
        _, first, second = heapq.heappop(pairs)
        if first in live and second in live:
            a, b = live[first][0], live[second][0]
            both, served = _joined(a, b), []
            for gone in (a, b, both):
                if gone in rollups:
                    served += rollups.pop(gone)
                    del live[age_of.pop(gone)]
            rollups[both] = list(dict.fromkeys(served))
            add(both)


def _joined(a: Suggestion, b: Suggestion) -> Suggestion:
    return replace(
        a,
        dimensions=tuple(dict.fromkeys(a.dimensions + b.dimensions)),
        aggregates=tuple(dict.fromkeys(a.aggregates + b.aggregates)),
    )
