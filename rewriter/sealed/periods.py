"""A subject's L2 norm over sealed cells, which is far below the L1 norm where time keeps groups apart.

A *period* is the chunks to which the keys that are made of the chunk alone give the same values. So cells of
different periods are in different groups, whatever the other keys, filters and public joins do. Only the
*common* totals take cells of every period: the pool at rest, and the hidden group of all other keys.

Privacy: a period's load is the most that a subject adds to it in L1, so its runs add up linearly. Let run r
have the bound b, and let m be the largest load of its periods. Of b, a subject puts s in groups and c in the
common totals. No group moves by more than its load, so the groups' squares add up to at most sum(m s). By
Cauchy-Schwarz the common totals' squares add up to at most sum(c) ** 2 <= sum(b / m) sum(m c). They are
divided by the root of sum(b / m) before the noise, so the whole vector's square is at most sum(m b). All of
this follows from the calendar, the query and released bounds.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from fractions import Fraction

from mechanisms.noise import root_above
from policy.types import DATE, quote_value
from rewriter import tree
from rewriter.evaluate import evaluate
from rewriter.facts import Run
from rewriter.plan import Periods
from rewriter.render import PUBLIC
from rewriter.tree import Call, Col, Expr, Lit

CHUNK_COLUMN = Col(DATE, "cell_chunk")


def keys_of_time(keys: Sequence[Expr]) -> list[str]:
    """The SQL of the keys that follow from the chunk alone."""
    return [
        PUBLIC.expr(key)
        for key in keys
        if tree.free_columns(key) == {CHUNK_COLUMN}
        and all(isinstance(node, Call | Col | Lit) for node in tree.walk(key))
    ]


def as_chunks(days: Sequence[date]) -> str:
    return f"(SELECT unnest([{', '.join(map(quote_value, days))}]) AS {CHUNK_COLUMN.id})"


def number_periods(keys: Sequence[Expr], chunks: frozenset[date]) -> dict[date, int]:
    """By chunk. SQL compares the values, so NULLs are equal, and so are NaNs and both zeros."""
    if len(chunks) < 2 or not (timed := keys_of_time(keys)):
        return dict.fromkeys(chunks, 0)
    together = evaluate(
        f"SELECT list({CHUNK_COLUMN.id}) FROM {as_chunks(sorted(chunks))} GROUP BY [{'], ['.join(timed)}]"
    )
    return {chunk: number for number, (own,) in enumerate(together) for chunk in own}


def over_periods(
    runs: Sequence[Run], period: Mapping[date, int], reach: Callable[[Run, int], Fraction]
) -> Periods | None:
    """For a subject who may be in every chunk. `reach` is their L1 norm in so many chunks of a run."""
    if (count := len(set(period.values()))) < 2:
        return None
    chunks = [Counter(period[chunk] for chunk in run.chunks if chunk in period) for run in runs]
    loads = dict.fromkeys(period.values(), Fraction(0))
    for run, own in zip(runs, chunks, strict=True):
        reaches = {size: reach(run, size) for size in set(own.values())}
        for number, size in own.items():
            loads[number] += reaches[size]
    pairs = [
        (bound, max(loads[number] for number in own))
        for run, own in zip(runs, chunks, strict=True)
        if (bound := reach(run, own.total()))
    ]
    square = sum((bound * load for bound, load in pairs), Fraction(0))
    if square >= sum(bound for bound, _ in pairs) ** 2:
        return None
    damping = math.isqrt(math.ceil(sum(bound / load for bound, load in pairs)) - 1) + 1
    return Periods(count, root_above(square), damping)
