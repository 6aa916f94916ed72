"""Reads expressions of a number or a date off the bands that a rollup keeps of it.

Privacy: each cell gets its keys from its own run and dimension alone, and is in one group at most.
"""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from policy.types import DATE, INTEGER, Value
from rewriter import tree
from rewriter.bands import Bands, band_kind, fixed_bands, hides_a_value, is_stepped, unlisted_bands
from rewriter.evaluate import evaluate
from rewriter.facts import Facts, Run
from rewriter.plan import Piece
from rewriter.render import PUBLIC
from rewriter.rollup_shape import RollupShape
from rewriter.scalars import logic
from rewriter.tree import Col, Expr, Lit

RUN_COLUMN = Col(INTEGER, "cell_run")
_MOST_PIECES = 8000
_Values = tuple[Value, ...]


@dataclass(frozen=True)
class CutKey(Lit):
    """A key that numbers the bands of `column` which the other keys cut. Open rows have NULL."""

    column: Col


@dataclass(frozen=True)
class _Band:
    start: Lit
    """The dimension's least value in it."""
    shares: Mapping[_Values, float]


class Banded:
    """What some expressions of one column are, in each band of one dimension."""

    def __init__(
        self, dimension: Col, key: Expr, by_runs: Mapping[tuple[int, ...], Bands], exprs: Sequence[Expr]
    ) -> None:
        self._dimension, self._exprs, self._listed = dimension, exprs, by_runs.values()
        self._bands = {runs: _evaluated(bands, key, exprs) for runs, bands in by_runs.items()}
        cut = (band for bands in self._bands.values() for band in bands if len(band.shares) > 1)
        self.count = min(map(len, self._bands.values()))
        self._numbers = {id(band): (number, band) for number, band in enumerate(cut)}
        column = next(iter(self._listed)).column
        of_null = ", ".join(map(PUBLIC.expr, exprs))
        [self._of_null] = evaluate(f"SELECT {of_null} FROM (SELECT NULL::{column.type.sql} AS {column.id})")

    @property
    def pieces(self) -> tuple[Piece, ...]:
        return tuple(
            Piece(number, share, values)
            for number, band in self._numbers.values()
            for values, share in band.shares.items()
        )

    @property
    def is_too_fine(self) -> bool:
        """Whether not even interpolation can tell."""
        pairs, pieces = list(itertools.product(self._exprs, self._listed)), len(self.pieces)
        if pieces > _MOST_PIECES or any(itertools.starmap(hides_a_value, pairs)):
            return True
        return bool(pieces) and not all(itertools.starmap(is_stepped, pairs))

    def value(self, place: int) -> Expr:
        """That expression over the cells. It is NULL in a band that is cut."""
        values = {
            runs: [None if id(each) in self._numbers else next(iter(each.shares))[place] for each in bands]
            for runs, bands in self._bands.items()
        }
        return self._by_band(self._exprs[place], values, self._of_null[place])

    def cut_number(self) -> Expr:
        numbers = {
            runs: [self._numbers.get(id(each), (None,))[0] for each in bands]
            for runs, bands in self._bands.items()
        }
        return self._by_band(Lit(INTEGER, None), numbers, None)

    def edges_near(self) -> list[Value]:
        """The ends of the first band that is cut."""
        bands = next(iter(self._bands.values()))
        cut = (place for place, each in enumerate(bands) if len(each.shares) > 1 and place)
        place = next(cut, len(bands) - 1)
        return [each.start.value for each in bands[place : place + 2]]

    def _by_band(self, like: Expr, values: Mapping[tuple[int, ...], Sequence[Value]], of_null: Value) -> Expr:
        branches: list[tuple[Expr, Expr]] = [(logic.is_null(self._dimension), Lit(like.type, of_null))]
        for number, (runs, bands) in enumerate(self._bands.items(), 1):
            own = [logic.in_list(RUN_COLUMN, [Lit(INTEGER, run) for run in runs])] * (
                number < len(self._bands)
            )
            for (before, after), band in zip(itertools.pairwise(values[runs]), bands[1:], strict=True):
                if before != after:
                    below = logic.less(self._dimension, band.start)
                    branches.append((logic.all_of([*own, below]), Lit(like.type, before)))
            branches += [(each, Lit(like.type, values[runs][-1])) for each in own]
        return logic.case(branches, Lit(like.type, values[runs][-1]))


def banded(
    column: Col, exprs: Sequence[Expr], shape: RollupShape, runs: Sequence[Run], facts: Facts
) -> Banded | None:
    """None if no dimension puts the column into bands. `runs` are `as_planned`."""
    for dimension, key in shape.dimensions:
        if tree.free_columns(key) != {column}:
            continue
        if not (kind := band_kind(key)):
            if bands := fixed_bands(key, exprs, facts.policy):
                return Banded(dimension, key, {(): bands}, exprs)
            continue
        alike, unlisted = defaultdict(list), unlisted_bands(column, kind, exprs)
        for run in runs:
            edges = run.rest[shape.name].edges.get(dimension.id) if shape.name in run.rest else None
            alike[Bands(column, edges) if edges else unlisted].append(run.id)
        return Banded(dimension, key, {tuple(ids): bands for bands, ids in alike.items()}, exprs)
    return None


def _evaluated(bands: Bands, key: Expr, exprs: Sequence[Expr]) -> list[_Band]:
    listed = ", ".join(map(PUBLIC.expr, exprs))
    start = "NULL" if band_kind(key) else f"min({PUBLIC.expr(key)})"
    shares: dict[int, dict[_Values, float]] = defaultdict(dict)
    starts: dict[int, list[Value]] = defaultdict(list)
    for band, least, share, *values in evaluate(
        f"SELECT band, {start}, round(sum(weight), 9), {listed} FROM ({bands.points_sql(exprs)}) "
        "GROUP BY ALL ORDER BY ALL"
    ):
        shares[band][tuple(values)] = share
        starts[band].append(least)
    if band_kind(key):
        # The key of a round number may have been rounded down.
        edges = [date.fromordinal(int(e)) if key.type == DATE else e - abs(e) * 1e-13 for e in bands.edges]
        starts = {band: [edges[band - 1]] for band in shares}
    return [_Band(Lit(key.type, starts[band][0]), shares[band]) for band in shares]
