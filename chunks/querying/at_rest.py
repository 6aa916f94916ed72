"""The cells at rest behind one release, added up by group. A query still adds its own noise to them.

Privacy: a stored value is its clipped total plus noise that depends on no row. So the sums move with one
subject exactly as sums of exact cells would, and `ExactSource` bounds them alike. Which cell goes where, and
every variance, follows from public keys. Queries share that, and the stored cells in its order, but no sum.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from itertools import chain
from typing import Any, TypeVar, cast

import numpy as np
import pyarrow as pa

from chunks.bounding.grouping import find_keys
from chunks.querying.engine import QuerySession
from chunks.querying.listed import MOST_ROWS, ListedSource
from chunks.store.rest_cells import RestCells, Union
from mechanisms.arrays import BigInts, Floats, Ints
from mechanisms.band_estimates import TAIL
from mechanisms.bands import MOST_BANDS, RATIO, Parts
from mechanisms.histograms import REBIN_UNIT, common_edges, rebinning
from rewriter.facts import RestMeasure
from rewriter.plan import CELL, RUN, Measure, Release, Term

T = TypeVar("T")
_FEW_GROUPS = 20_000


@dataclass(frozen=True)
class Reading:
    """One term in one run: the cell numbered `cell` goes to `group`, as often as the pair comes."""

    run: int
    term: Term
    cells: RestCells
    described: RestMeasure
    group: Ints
    cell: Ints

    def values(self) -> Ints:
        """A row for each pair, with its bands or bins."""
        return np.asarray(self.cells.values(self.term.stored)[self.cell])


class Stack:
    """Rows of stored values from any number of runs, sorted by their group."""

    def __init__(self, parts: Sequence[tuple[Ints, Ints]]) -> None:
        group = np.concatenate([group for group, _ in parts])
        order = np.argsort(group, kind="stable")
        self.used, self._starts = np.unique(group[order], return_index=True)
        values = np.concatenate([values for _, values in parts])[order]
        self._halves = np.ascontiguousarray(np.stack((values.T >> 32, values.T & (2**32 - 1))))

    def added(self) -> BigInts:
        """A row for each band or bin, and a column for each of the groups that are `used`.

        Halves of 32 bits can't overflow. A slower path for large values alone would show in the running time.
        """
        high, low = np.add.reduceat(self._halves, self._starts, axis=2).astype(object)
        return np.asarray((high << 32) + low)


@dataclass(frozen=True)
class _Alike:
    """The runs of a measure that store as many `bands`, of which as many are `lifted` into the first."""

    lifted: int
    bands: int
    variance: Floats
    by_unit: Mapping[Fraction, Stack]


@dataclass(frozen=True)
class _Bins:
    """A histogram's runs between common `edges`. `stored` has their own edges, with the groups of each."""

    edges: Floats
    stack: Stack
    variance: Floats
    stored: Sequence[tuple[Floats, Ints]]


class RestRollupSource(ListedSource):
    """Its totals have `width` columns: the groups, and then the pool if there is one."""

    def __init__(self, session: QuerySession, release: Release) -> None:
        assert release.sealed
        assert release.sealed.rest
        self._measures, self.plan = release.sealed.measures, release.sealed.rest
        super().__init__(session, release, self.plan.cells_sql)
        self._cells, self.unions = self._load(session, release.sealed.rollup)
        pool = session.public_rows(self.plan.pool_sql, MOST_ROWS) if self.plan.pool_sql else None
        self._pool = pool or None
        self.partial = bool(self._pool and self._pool["partial"].to_numpy().any())
        """Whether rows in the pool may belong to any group."""
        self._rows_of = _rows_by_run(self._rows, self.plan.runs)
        self._pooled = dict.fromkeys(self.plan.runs, np.zeros(0, np.int64))
        if self._pool:
            cells = self._pool[CELL].to_numpy()
            self._pooled = {
                run: cells[rows] for run, rows in _rows_by_run(self._pool, self.plan.runs).items()
            }
        self._remembered: dict[Hashable, Any] = {}
        self._last_placed: RestRollupSource | None = None

    @staticmethod
    def shared(session: QuerySession, release: Release) -> "RestRollupSource":
        """One that other queries may be using, so call `placed` on it and never `place`."""
        assert release.sealed
        assert release.at_rest
        if session.reads_release(f"{release.at_rest.cells_sql} {release.at_rest.pool_sql}"):
            return RestRollupSource(session, release)
        # The source holds on to both, so no other plan can come to have their ids.
        source: RestRollupSource = session.sources.get(
            (id(release.sealed.measures), id(release.at_rest), release.keys),
            lambda: RestRollupSource(session, release),
            RestRollupSource._size,
        )
        return source

    def place(self, keys: pa.Table, groups: int) -> None:
        super().place(keys, groups)
        self._remembered = {}

    def placed(self, keys: pa.Table, groups: int) -> "RestRollupSource":
        """A copy after `place`. The same keys get the same copy again, with all that it has worked out."""
        if keys.schema != self._keyed.schema:
            keys = pa.table(keys.columns, schema=self._keyed.schema)
        last = self._last_placed
        if last and last.groups == groups and (last.keys is keys or last.keys.equals(keys)):
            return last
        placed = copy(self)
        placed._last_placed = None
        placed.place(keys, groups)
        if groups <= len(self._rows) + _FEW_GROUPS:
            self._last_placed = placed
        return placed

    def remembered(self, key: Hashable, make: Callable[[], T]) -> T:
        """For what follows from where the cells are placed. Leave it as it is."""
        if key not in self._remembered:
            self._remembered[key] = make()
        return cast(T, self._remembered[key])

    def keys_with(self, *others: pa.Table) -> pa.Table:
        return super().keys_with(*others) if any(others) else self.remembered("keys", super().keys_with)

    def _size(self) -> int:
        """About how many numbers it comes to hold."""
        rows, size = len(self._rows) + len(self._pool or ()), _FEW_GROUPS
        for name in (term.stored for each in self._measures.values() for term in each.terms):
            bins = max(len(run.measures[name].edges) for run in self.plan.runs.values())
            size += rows * (bins or MOST_BANDS) + _FEW_GROUPS
        return size + rows * len(self._rows.columns)

    def _load(self, session: QuerySession, rollup: str) -> tuple[Mapping[int, RestCells], Sequence[Union]]:
        return session.at_rest(rollup)

    def noises(self, reading: Reading) -> list[RestMeasure]:
        """The independent noises in its cells."""
        return [reading.described]

    @property
    def width(self) -> int:
        return self.groups + bool(self._pool)

    def readings(self, measure: Measure, *, with_pool: bool = True) -> Iterator[Reading]:
        terms, cell = self._measures[measure.name].terms, self._rows[CELL].to_numpy()
        # Any of a stored measure's terms may hold in a pooled cell. It counts once, in the largest.
        pooling = {term.stored: term for term in sorted(terms, key=lambda term: abs(term.coefficient))}
        for term in terms:
            counts = self._rows[term.column].to_numpy() & (self._group >= 0)
            for run, rollup in self.plan.runs.items():
                rows = self._rows_of[run][counts[self._rows_of[run]]]
                pooled = self._pooled[run] if with_pool and pooling[term.stored] is term else rows[:0]
                group = np.append(self._group[rows], np.full(len(pooled), self.groups))
                yield Reading(
                    run,
                    term,
                    self._cells[run],
                    rollup.measures[term.stored],
                    group,
                    np.append(cell[rows], pooled),
                )

    def sums(self, measure: Measure, bands: int, lift: int) -> tuple[Parts, Floats]:
        """Totals by band and column; and their variances, with a last column for all columns as one.

        Bands join as in `SealedPart.sums`. A single band takes in only the next one: the others are noise.
        """
        totals: dict[Fraction, BigInts] = defaultdict(lambda: np.zeros((bands, self.width), object))
        variances = np.zeros((bands, self.width + 1))
        for alike in self._alike(measure):
            starts, times, squares = _joining(alike.bands, bands, lift + alike.lifted)
            variances += squares * alike.variance
            for unit, stack in alike.by_unit.items():
                joined = np.add.reduceat(stack.added()[: len(times)] * times, starts)
                totals[unit][: len(starts), stack.used] += joined
        return [(each, unit) for unit, each in totals.items()], variances

    def first_band_variances(self, measure: Measure) -> Floats:
        """Of the groups that have cells. It is public, so it may run before the charge."""
        variances = sum((alike.variance for alike in self._alike(measure)), np.zeros(self.width + 1))
        return np.asarray(variances[np.unique(self._group[self._group >= 0])])

    def bands_held(self, measure: Measure, lift: int) -> int:
        """How many bands any run stores. That follows from the shapes of its files."""
        return max((each.bands - lift - each.lifted for each in self._alike(measure)), default=0)

    def last_band(self, measure: Measure, lift: int) -> int | None:
        """The lowest band that is the last of a run, and so also holds everyone who was larger."""
        lasts = (each.bands - 1 - lift - each.lifted for each in self._alike(measure) if each.bands > 1)
        return min(lasts, default=None)

    def edges(self, measure: Measure) -> Floats:
        return self._bins(measure).edges

    def binned(self, measure: Measure, edges: Floats) -> tuple[tuple[BigInts, Fraction], Floats]:
        """The weights between its `edges`, one column after another; and by column, a bin's variance."""
        bins = self._bins(measure)
        assert edges is bins.edges
        weights = np.zeros((self.width, len(edges) - 1), object)
        weights[bins.stack.used] = bins.stack.added().T
        return (weights.ravel(), Fraction(1, REBIN_UNIT)), bins.variance.copy()

    def to_stored_bins(self, measure: Measure, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Widens each group's interval to whole bins of its runs, as `binned` only guesses within those."""
        lowest, highest = low.copy(), high.copy()
        for edges, used in self._bins(measure).stored:
            below = edges[np.maximum(np.searchsorted(edges, low[used], side="right") - 1, 0)]
            above = edges[np.minimum(np.searchsorted(edges, high[used]), len(edges) - 1)]
            lowest[used], highest[used] = np.minimum(lowest[used], below), np.maximum(highest[used], above)
        return lowest, highest

    def _alike(self, measure: Measure) -> list[_Alike]:
        def sort() -> Iterator[_Alike]:
            kinds = defaultdict(list)
            for readings in self._by_stored(measure):
                first = readings[0]
                bands = first.cells.values(first.term.stored).shape[1]
                kinds[first.term.lifts.get(first.run, 0), bands].append(readings)
            for (lifted, bands), stored in kinds.items():
                parts = defaultdict(list)
                for each in chain(*stored):
                    unit = each.term.coefficient * Fraction(2) ** each.described.grid
                    parts[unit].append((each.group, each.values()))
                variance = sum(map(self.variances, stored), np.zeros(self.width + 1))
                yield _Alike(lifted, bands, variance, {unit: Stack(own) for unit, own in parts.items()})

        return self.remembered(("bands", measure.name), lambda: list(sort()))

    def _bins(self, measure: Measure) -> _Bins:
        def rebin() -> _Bins:
            readings, parts, variance = list(self.readings(measure)), [], np.zeros(self.width)
            edges = common_edges([np.array(each.described.edges) for each in readings])
            kinds = defaultdict(list)
            for each in readings:
                kinds[each.described.edges].append(each)
            stored = []
            for own, alike in kinds.items():
                shares = rebinning(np.array(own), edges)
                for each in alike:
                    parts.append((each.group, each.values() @ shares))
                    variance += self.variances([each])[:-1] * shares.shape[0] / shares.shape[1]
                used = np.unique(np.concatenate([each.group for each in alike]))
                stored.append((np.array(own), used[used < self.groups]))
            return _Bins(edges, Stack(parts), variance, stored)

        return self.remembered(("bins", measure.name), rebin)

    def variances(self, readings: list[Reading]) -> Floats:
        """Of the noise at rest in one band or bin of one run's measure: by column, and for all as one."""
        first, count = readings[0], len(readings[0].cells.table)
        pairs, pair = np.unique(
            np.concatenate([r.group * count + r.cell for r in readings]), return_inverse=True
        )
        each = np.concatenate([np.full(len(r.cell), float(r.term.coefficient)) for r in readings])
        (group, cell), weight = np.divmod(pairs, count), np.bincount(pair, each, len(pairs)).astype(float)
        noises, in_all = self.noises(first), np.bincount(cell, weight, count).astype(float)
        by_column = first.cells.variance(noises, group, cell, weight, self.width)
        together = first.cells.variance(noises, np.zeros(count, np.int64), np.arange(count), in_all, 1)
        return np.append(by_column, together)

    def unlisted(self) -> Floats:
        """For each group, how many runs cover its other keys and pooled the value of one of its keys."""
        return self.remembered("unlisted", self._unlisted).copy()

    def _unlisted(self) -> Floats:
        runs = np.zeros(self.groups)
        if self._pool and self.plan.pooled_keys and len(self.keys):
            others = [n for n in range(self.keys.num_columns) if n not in self.plan.pooled_keys]
            context = (
                find_keys([self.keys.select(others)])[1][0] if others else np.zeros(len(self.keys), np.int64)
            )
            for rows in (rows for run, rows in self._rows_of.items() if len(self._pooled[run])):
                has = np.isin(np.arange(len(self.keys)), self._group[rows])
                runs[: len(self.keys)] += (np.isin(context, context[has]) | (not others)) & ~has
        return runs

    def withheld(self, values: Floats, half_widths: Floats, per_person: float) -> Floats:
        """What each group may lack of the pool, given noisy values and their half-widths by column.

        A single group may hold it all. So may any, if the keys follow from the pooled values. Otherwise each
        is taken to hold at most TAIL times its share.
        """
        if not self._pool:
            return np.zeros(self.groups)
        pool, sizes = abs(values[-1]), np.abs(values[:-1])
        share = np.minimum(
            TAIL * np.maximum(sizes / (sizes.sum() or 1), 1 / self.groups) + self.plan.uneven, 1
        )
        anywhere = share * (pool + half_widths[-1]) * (self.partial and pool > half_widths[-1])
        most = self.unlisted() * (self.plan.hidden_people * per_person or pool + half_widths[-1])
        return np.asarray(np.maximum(anywhere, np.minimum(most, pool + half_widths[-1])))

    def _by_stored(self, measure: Measure) -> list[list[Reading]]:
        """The readings, together where they share one noise."""
        alike = defaultdict(list)
        for reading in self.readings(measure):
            alike[reading.run, reading.term.stored].append(reading)
        return list(alike.values())


@cache
def _joining(stored: int, bands: int, lifted: int) -> tuple[Ints, BigInts, Floats]:
    """Where each band starts among the stored ones; their factors; and by band, the sum of those squared."""
    read = range(stored if bands > 1 else min(stored, lifted + 2))
    to = [min(max(band - lifted, 0), bands - 1) for band in read]
    times = np.array([RATIO ** min(band, lifted) for band in read], object)
    squares = np.bincount(to, times.astype(float) ** 2, bands).astype(float)
    return np.unique(to, return_index=True)[1], times[:, None], squares[:, None]


def _rows_by_run(table: pa.Table, runs: Iterable[int]) -> dict[int, Ints]:
    order = np.argsort(of_row := table[RUN].to_numpy(), kind="stable")
    ends = np.searchsorted(of_row[order], [(run, run + 1) for run in runs]).tolist()
    return {run: order[start:end] for run, (start, end) in zip(runs, ends, strict=True)}
