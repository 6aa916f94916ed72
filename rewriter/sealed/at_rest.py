"""Plans reading the cells that have noise at rest. Their keys are public, so the SQL only picks cells.

A pooled cell holds the rows of all values that a dimension does not list. It counts like any other where the
query ignores that dimension, or only compares it with listed values. Otherwise it goes to the *pool*.

Privacy: a cell is in the pool or in the groups, never in both, and the pool holds it once.
"""

from collections.abc import Sequence
from datetime import date

from policy.calendar import chunks_between, next_chunk
from policy.types import BOOLEAN, INTEGER
from rewriter import tree
from rewriter.evaluate import evaluate
from rewriter.facts import Facts, Run
from rewriter.measures import Total
from rewriter.plan import CELL, CHUNK, RUN, RestSource, grid_table, pooled_column
from rewriter.render import PUBLIC
from rewriter.rollup_shape import RollupShape
from rewriter.scalars import logic
from rewriter.scalars.coercion import FALSE, TRUE, unrounded
from rewriter.sealed.matching import Match
from rewriter.sealed.periods import CHUNK_COLUMN, as_chunks, keys_of_time
from rewriter.timeline import spans_decades, time_origin
from rewriter.tree import Call, Col, Expr, Lit

_RUN, _CELL = Col(INTEGER, "cell_run"), Col(INTEGER, "cell_number")
_UNPLACED, _PARTIAL = Col(BOOLEAN, "unplaced"), Col(BOOLEAN, "partial")


def rest_source(
    matched: Match,
    totals: dict[Total, str],
    runs: Sequence[Run],
    chunks: frozenset[date],
    others: frozenset[date],
    facts: Facts,
) -> RestSource:
    """`chunks` are the sealed chunks to read, and `others` the chunks that come from rows or exact runs."""
    shape = matched.shape
    kept = {run.id: run.rest[shape.name] for run in runs}
    stored = {CHUNK_COLUMN: CHUNK} | {column: column.id for column, _ in shape.dimensions}
    pooled = {c for c, name in stored.items() if any(name in each.pooled for each in kept.values())}
    timed = _made_of_time(shape, facts) if CHUNK_COLUMN in pooled else set()
    pooling = _Pooling({c: name for c, name in stored.items() if c in pooled | timed}, timed)

    keys = [pooling.decided(key) for key in matched.keys]
    conditions = [pooling.decided(part) for each in matched.conditions for part in logic.conjuncts(each)]
    outputs: list[tuple[str, Expr]] = [
        *((f"k{n}", key) for n, key in enumerate(keys)),
        (RUN, _RUN),
        (CELL, _CELL),
    ]
    for total, name in totals.items():
        for place, part in enumerate(matched.parts[total]):
            outputs.append((f"{name}_{place}", logic.not_distinct(pooling.decided(part.condition), TRUE)))
    if any(not run.chunks <= chunks for run in runs):
        listed = logic.in_list(CHUNK_COLUMN, [Lit(CHUNK_COLUMN.type, chunk) for chunk in sorted(chunks)])
        conditions.append(listed)
        pooling.unknown |= {CHUNK_COLUMN} & pooling.flags.keys()

    # Where a dimension is a key as it stands, its pooled rows belong to other groups than its listed ones.
    whole_keys = {unrounded(key) for key in matched.keys} - timed
    doubts = pooling.doubts()
    unplaced = " OR ".join(["FALSE", *doubts.values()])
    anywhere = {column: sql for column, sql in doubts.items() if column not in whole_keys}
    partial = " OR ".join(["FALSE", *anywhere.values()])
    names = stored | {flag: flag.id for flag in pooling.flags.values()} | {_RUN: RUN, _CELL: CELL}
    named = ", ".join(f"{name} AS {column.id}" for column, name in names.items())
    grid = f"SELECT {named} FROM {grid_table(shape.name)} WHERE {RUN} IN ({', '.join(map(str, kept))})"
    cells = tree.Stored(
        f"(SELECT *, {unplaced} AS {_UNPLACED.id}, {partial} AS {_PARTIAL.id} FROM ({grid}))",
        tuple((column, column.id) for column in (*names, _UNPLACED, _PARTIAL)),
    )
    placed = tree.join(cells, *matched.public, where=(*conditions, logic.negate(_UNPLACED)))
    may_hold = [
        logic.any_of([each, *(flag for column, flag in pooling.flags.items() if column in read)])
        for each in conditions
        if (read := tree.free_columns(each)) <= names.keys()
    ]
    pool = tree.join(cells, where=(*may_hold, _UNPLACED))
    hidden = [each.pooled[stored[c]] for each in kept.values() for c in doubts if stored[c] in each.pooled]
    clock = facts.policy.time_of(shape.table)
    of_time = [key for key in matched.keys if CHUNK_COLUMN in tree.free_columns(key)]

    def lists_decades(run: Run) -> bool:
        return spans_decades(run.chunks) and not kept[run.id].pooled.get(CHUNK)

    return RestSource(
        PUBLIC.select(placed, outputs),
        PUBLIC.select(pool, [(RUN, _RUN), (CELL, _CELL), (_PARTIAL.id, _PARTIAL)]) if doubts else None,
        kept,
        tuple(
            place for place, key in enumerate(matched.keys) if unrounded(key) in whole_keys & doubts.keys()
        ),
        max(hidden, default=0) if all(hidden) else 0,
        apart=not others
        or _kept_apart(of_time, chunks & {c for run in runs for c in run.chunks}, others, facts, shape.table),
        hide_empty=bool(of_time and clock and clock.hide_empty and any(map(lists_decades, runs))),
        uneven=any(not tree.free_columns(key) <= stored.keys() - anywhere.keys() for key in matched.keys),
    )


class _Pooling:
    """Finds what a query's expressions can't tell about pooled cells."""

    def __init__(self, pooled: dict[Col, str], timed: set[Col]) -> None:
        """A cell that pools time may hold any value of the columns in `timed`, also a listed one."""
        self._timed = timed
        self.flags = {column: Col(BOOLEAN, pooled_column(name)) for column, name in pooled.items()}
        self.unknown: set[Col] = set()
        """The dimensions whose very value is needed."""
        self._compared: dict[Expr, tuple[Col, int]] = {}
        """Each test for some values, with its dimension and their number."""

    def decided(self, expr: Expr) -> Expr:
        """`expr`, where a pooled cell is not NULL and equals no literal. That holds for listed literals."""
        if isinstance(expr, Call) and expr.op in ("eq", "ne", "in", "is_null"):
            tested = [
                unrounded(arg) for arg in expr.args if not (isinstance(arg, Lit) and arg.value is not None)
            ]
            column = tested[0] if len(tested) == 1 else None
            if isinstance(column, Col) and column in self.flags and column not in self._timed:
                self._compared[logic.negate(expr) if expr.op == "ne" else expr] = column, len(expr.args) - 1
                return logic.case([(self.flags[column], TRUE if expr.op == "ne" else FALSE)], expr)
        if isinstance(expr, Call):
            return tree.map_children(expr, self.decided)
        self.unknown |= tree.free_columns(expr) & self.flags.keys()
        return expr

    def doubts(self) -> dict[Col, str]:
        """For each dimension that may leave a cell unplaced, the SQL that says whether it does."""
        unlisted: dict[Col, list[str]] = {
            column: ["TRUE"] for column in sorted(self.unknown, key=lambda c: c.id)
        }
        for test, (column, values) in self._compared.items():
            if values and column not in self.unknown:
                found = f"count(DISTINCT CASE WHEN {PUBLIC.expr(test)} THEN {column.id} END)"
                unlisted.setdefault(column, []).append(f"{found} OVER (PARTITION BY {_RUN.id}) < {values}")
        return {c: f"({self.flags[c].id} AND ({' OR '.join(tests)}))" for c, tests in unlisted.items()}


def _made_of_time(shape: RollupShape, facts: Facts) -> set[Col]:
    origin, keys = time_origin(shape.table, facts), zip(shape.dimensions, shape.aggregate.keys, strict=True)
    timed = (column for (column, _), (_, key) in keys if origin in {c.origin for c in tree.free_columns(key)})
    return {CHUNK_COLUMN, *timed}


def _kept_apart(
    keys: Sequence[Expr], own: frozenset[date], others: frozenset[date], facts: Facts, table: str
) -> bool:
    """Whether the keys that are made of time give no day of `others` the group of a chunk of `own`."""
    clock, timed = facts.policy.time_of(table), keys_of_time(keys)
    if not (clock and timed):
        return False

    def groups(days: Sequence[date]) -> str:
        return f"SELECT {', '.join(timed)} FROM {as_chunks(days)}"

    days = [day for c in sorted(others) for day in chunks_between(c, next_chunk(c, clock.chunk), "day")[:-1]]
    return not evaluate(f"{groups(sorted(own))} INTERSECT {groups(days)} LIMIT 1")
