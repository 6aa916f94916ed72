"""Plans reading the cells that got their noise at the seal.

Those cells are released already, so whatever a query does with them is post-processing. Nothing here bears on
privacy, only on accuracy.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date

from policy.types import BOOLEAN, INTEGER, quote_value
from rewriter import tree
from rewriter.evaluate import evaluate
from rewriter.facts import FULL_DETAIL, NoisyRollup, Run
from rewriter.measures import Total
from rewriter.plan import CELL, CHUNK, DETAIL, RUN, NoisySource, Term, noisy_table
from rewriter.render import PUBLIC
from rewriter.scalars import logic
from rewriter.scalars.coercion import unrounded
from rewriter.sealed import sketch_noise
from rewriter.sealed.matching import Match, Mismatch
from rewriter.sealed.periods import CHUNK_COLUMN
from rewriter.tree import Call, Col, Expr, Lit


def noisy_source(
    matched: Match, totals: dict[Total, str], runs: Sequence[Run], chunks: frozenset[date]
) -> NoisySource:
    shape = matched.shape
    kept = {run.id: run.noisy[shape.name] for run in runs}
    cell, run, detail = (Col(INTEGER, name) for name in ("cell_number", "cell_run", "cell_detail"))
    columns = [(cell, CELL), (run, RUN), (detail, DETAIL), (CHUNK_COLUMN, CHUNK)]
    cells = tree.Stored(noisy_table(shape.name), (*columns, *((c, c.id) for c, _ in shape.dimensions)))

    outputs: list[tuple[str, Expr]] = [(f"k{place}", key) for place, key in enumerate(matched.keys)]
    outputs.append((CELL, cell))
    terms = {}
    for total, name in totals.items():
        parts = matched.parts[total]
        if len(parts) != 1 and total.kind in ("distinct", "histogram"):
            raise Mismatch("does not keep the aggregate that is asked for", 4)
        terms[name] = tuple(Term(f"{name}_{n}", p.stored, p.coefficient) for n, p in enumerate(parts))
        for term, part in zip(terms[name], parts, strict=True):
            _check_kept(total, part.stored, kept.values())
            outputs.append((term.column, Call(BOOLEAN, "holds", "{0} IS TRUE", (part.condition,))))

    read = dimensions_read(matched)
    needed = max(rollup.detail_for(read) for rollup in kept.values())
    detailed = [
        logic.all_of([logic.equal(run, Lit(INTEGER, id)), _at_least(detail, rollup.detail_for(read))])
        for id, rollup in kept.items()
    ]
    where = (
        *matched.conditions,
        logic.any_of(detailed),
        logic.in_list(CHUNK_COLUMN, [Lit(CHUNK_COLUMN.type, chunk) for chunk in sorted(chunks)]),
    )
    misses = needed == FULL_DETAIL and any(rollup.private for rollup in kept.values())
    return NoisySource(
        shape.name,
        PUBLIC.select(tree.join(cells, *matched.public, where=where), outputs),
        terms,
        kept,
        misses_small_groups=misses,
        reads_dimensions=bool(read),
        partial_chunks=tuple(sorted(chunks)) if misses and not _one_key_each(matched) else (),
    )


def _one_key_each(matched: Match) -> bool:
    """Whether each group fixes every dimension, and so is either whole or withheld."""
    tests = (part for condition in matched.conditions for part in logic.conjuncts(condition))
    fixed = [
        side
        for test in tests
        if isinstance(test, Call) and test.op == "eq" and any(isinstance(arg, Lit) for arg in test.args)
        for side in test.args
    ]
    return {column for column, _ in matched.shape.dimensions} <= {*map(unrounded, (*matched.keys, *fixed))}


def _at_least(column: Col, least: int) -> Expr:
    return logic.negate(logic.less(column, Lit(INTEGER, least)))


def _check_kept(total: Total, stored: str, rollups: Iterable[NoisyRollup]) -> None:
    if all(stored in rollup.measures for rollup in rollups):
        return
    if total.kind == "distinct":
        raise Mismatch(
            "kept no sketch, because at its seal's epsilon a distinct count would be mostly noise",
            6,
            "The owner can raise seal.epsilon, or keep the distinct count in a rollup with `noise: query`.",
        )
    raise Mismatch("does not keep the aggregate that is asked for", 4)


def dimensions_read(matched: Match) -> set[str]:
    tests = (part.condition for parts in matched.parts.values() for part in parts)
    read = {c for node in (*matched.keys, *matched.conditions, *tests) for c in tree.free_columns(node)}
    return {column.id for column, _ in matched.shape.dimensions if column in read}


def cells_per_group(matched: Match, runs: Sequence[Run], chunks: frozenset[date]) -> dict[int, float]:
    """By run, about how many cells add up to one group of the query."""
    read = dimensions_read(matched)
    periods = _periods(matched.keys, chunks)
    counts = {}
    for run in runs:
        rollup = run.noisy[matched.shape.name]
        groups = math.prod(size for name, size in rollup.sizes.items() if name in read)
        in_chunk = max(rollup.cells / len(run.chunks) / max(groups, 1), 1)
        counts[run.id] = in_chunk * len(run.chunks & chunks) / periods
    return counts


def _periods(keys: Sequence[Expr], chunks: frozenset[date]) -> int:
    """Into how many groups the keys cut time."""
    of_time = [
        PUBLIC.expr(key)
        for key in keys
        if tree.free_columns(key) == {CHUNK_COLUMN}
        and all(isinstance(node, Call | Col | Lit) for node in tree.walk(key))
    ]
    if not of_time:
        return 1
    listed = f"SELECT unnest([{', '.join(map(quote_value, sorted(chunks)))}]) AS {CHUNK_COLUMN.id}"
    return int(evaluate(f"SELECT count(*) FROM (SELECT DISTINCT {', '.join(of_time)} FROM ({listed}))")[0][0])


def check_sketches(source: NoisySource, cells: dict[int, float]) -> None:
    for stored in {term.stored for terms in source.terms.values() for term in terms}:
        counts: dict[float, float] = defaultdict(float)
        values = 0.0
        for run, rollup in source.runs.items():
            if epsilon := rollup.measures[stored].flip_epsilon:
                counts[epsilon] += cells[run]
                values += cells[run] * rollup.measures[stored].mean_count
        if reason := sketch_noise.too_noisy(
            {epsilon: max(round(n), 1) for epsilon, n in counts.items()}, values
        ):
            raise Mismatch(reason, 6, sketch_noise.HINT)
