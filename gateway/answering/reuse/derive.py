"""Puts a release together from stored measurements.

Privacy: it is post-processing. Which measurements serve follows from the query, from what was asked before,
from the owner's commands and from released values. None is ever drawn again without a charge.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import chain, combinations
from typing import Any

import numpy as np
import pyarrow as pa

from chunks.bounding.grouping import find_keys, match_domain
from chunks.querying.engine import QuerySession
from chunks.store.catalog import Change
from gateway.answering.preparation import PreparedRelease, pools
from gateway.answering.results.measured import Measured
from gateway.answering.results.span import Floats
from gateway.answering.results.statistics import STANDS_OUT, evidence_of
from gateway.answering.reuse.measurement import (
    EVIDENCE,
    HIGH,
    LOW,
    NO_PERIOD,
    NOISE,
    VALUE,
    Measurement,
    as_quantile,
    as_total,
    topic_of,
)
from gateway.answering.reuse.views import View, view_of
from mechanisms.arrays import Ints

Stored = Callable[[str], list[dict[str, Any]]]
"""The documents of the measurements on a topic that the caller may read, newest first."""

_MOST_SUBSETS = 32
_DEVIATIONS = 2.0


@dataclass(frozen=True)
class Piece:
    """The cells that one measurement gives to one column."""

    view: View
    chunks: frozenset[date]
    rows: Ints
    keys: pa.Table
    cells: float
    """About how many of them make one group."""

    @property
    def is_part(self) -> bool:
        """It leaves out some of the measurement's rows, and so may leave out any of those in its pool."""
        return not self.view.is_all or len(self.chunks) < sum(map(len, self.view.periods.values()))

    @property
    def noise(self) -> float:
        """Times the noise of a query at epsilon 1 that is like the measurement's."""
        return math.sqrt(self.cells) / self.view.measurement.epsilon


@dataclass(frozen=True)
class Derived:
    measured: Measured
    pieces: Mapping[str, Sequence[Piece]]
    """By the name of a measure or a quantile."""

    @property
    def same(self) -> dict[str, Measurement]:
        """If it only repeats measurements of this very release: those."""
        found = {name: its[0].view for name, its in self.pieces.items()}
        return {n: v.measurement for n, v in found.items()} if all(v.is_same for v in found.values()) else {}


class Shelved:
    """The measurements that bear on one release."""

    def __init__(
        self,
        session: QuerySession,
        prepared: PreparedRelease,
        stored: Stored,
        changes: Sequence[Change],
        mechanism: str,
    ) -> None:
        self._prepared, release = prepared, prepared.release
        assert release.meaning
        self._meaning = meaning = release.meaning
        tests, use = meaning.conditions, release.regrouping
        needs_rows = use.rest and (use.singly or pools(release))
        # A count that only helps to tell empty groups, as for a LIMIT. The other columns can tell that too.
        helps = release.keys and use.totals and not needs_rows
        self._spare = {each.name for each in release.measures if helps and each.share < 1}
        lacking = chain.from_iterable(combinations(tests, size) for size in range(len(tests) + 1))
        self._views: dict[str, list[View]] = {name: [] for name in meaning.values}
        for _, own in zip(range(_MOST_SUBSETS), lacking, strict=False):
            for name, views in self._views.items():
                for each in stored(topic_of(meaning, (test for test in tests if test not in own), name)):
                    if mechanism in ("auto", each["mechanism"]):
                        views += filter(
                            None, [view_of(session, release, Measurement.read(each), own, changes)]
                        )

    def best(self, least_epsilon: float = 0, *, same: bool = False) -> Derived | None:
        """From those of at least this epsilon; with `same`, only from those of this very release."""
        chosen = {}
        for name, views in self._views.items():
            own = [v for v in views if v.measurement.epsilon >= least_epsilon and (v.is_same or not same)]
            if pieces := self._cover(name, own):
                chosen[name] = pieces
            elif name not in self._spare:
                return None
        measured = self._added(chosen) if chosen else None
        return Derived(measured, chosen) if measured else None

    def _cover(self, name: str, views: Sequence[View]) -> list[Piece]:
        """The least noisy way found to take each chunk once: from one measurement, or from several."""
        whole = filter(None, (self._piece(name, view, set()) for view in views))
        usable = sorted(whole, key=lambda each: (each.noise, not each.view.is_same))
        ways = [[piece] for piece in usable if len(piece.chunks) == len(self._meaning.chunks)][:1]
        several, taken = [], set[date]()
        for first in sorted(usable, key=lambda each: each.noise**2 / len(each.chunks)):
            if found := self._piece(name, first.view, taken):
                several.append(found)
                taken |= found.chunks
        if len(taken) == len(self._meaning.chunks):
            ways.append(several)
        return min(ways, key=self.noise_of, default=[])

    def noise_of(self, pieces: Sequence[Piece]) -> float:
        """Pieces of other times feed other groups if the release has a key of time."""
        noises = [piece.noise for piece in pieces]
        return max(noises) if self._meaning.timed else math.hypot(*noises)

    def _piece(self, name: str, view: View, taken: set[date]) -> Piece | None:
        found = view.measurement
        periods = {number: chunks for number, chunks in view.periods.items() if taken.isdisjoint(chunks)}
        is_all = len(periods) == len(view.periods)
        if not periods or (view.others == "joined" and not is_all):
            return None
        own = np.isin(np.array(found.period)[view.rows], [*periods, *[NO_PERIOD] * is_all])
        rows, keys = view.rows[own], view.keys.filter(own) if view.keys.num_columns else view.keys
        sizes = np.bincount(find_keys([keys])[1][0]) if keys.num_columns and len(rows) else [len(rows)]
        takes_pool = found.has_pool and view.others != "apart"
        if (max(sizes) > 1 or takes_pool) and not self._adds_up(name):
            return None
        cells = max(float(np.median(sizes)), 1) + takes_pool
        piece = Piece(view, frozenset().union(*periods.values()), rows, keys, cells)
        needs_pool = view.others == "anywhere" or (self._prepared.release.regrouping.rest and piece.is_part)
        return None if found.has_pool and needs_pool and found.numbers[EVIDENCE, -1] > STANDS_OUT else piece

    def _adds_up(self, name: str) -> bool:
        return any(m.name == name and m.kind in ("count", "sum") for m in self._prepared.release.measures)

    def _added(self, chosen: Mapping[str, Sequence[Piece]]) -> Measured | None:
        release, keys = self._prepared.release, self._keys(chosen)
        listed = len(keys) if release.keys else 1
        groups = listed + pools(release)
        columns = {name: np.zeros((5, groups)) for name in self._spare}
        for name, pieces in chosen.items():
            if (numbers := self._column(name, pieces, keys, listed, groups)) is None:
                return None
            columns[name] = numbers
        every = [piece.view.measurement for pieces in chosen.values() for piece in pieces]
        measures = {measure.name: measure for measure in release.measures}
        return Measured(
            keys,
            groups,
            {
                name: as_total(
                    measures[name],
                    numbers,
                    _worst([p.view.measurement.doubts for p in chosen.get(name, ())]),
                    _centred(chosen.get(name, ()), keys, numbers),
                )
                for name, numbers in columns.items()
                if name in measures
            },
            {
                each.name: as_quantile(each, measures[each.measures[0]], columns[each.name])
                for each in release.statistics
                if each.name in columns
            },
            **_worst([each.of_release for each in every]),
        )

    def _keys(self, chosen: Mapping[str, Sequence[Piece]]) -> pa.Table:
        """The public ones, or else those that every column has."""
        if self._prepared.domain is not None or not self._prepared.release.keys:
            return pa.table({}) if self._prepared.domain is None else self._prepared.domain
        tables = [pa.concat_tables(piece.keys for piece in pieces) for pieces in chosen.values()]
        keys, places = find_keys(tables)
        return keys.filter(np.all([np.isin(np.arange(len(keys)), own) for own in places], axis=0))

    def _column(
        self, name: str, pieces: Sequence[Piece], keys: pa.Table, listed: int, groups: int
    ) -> Floats | None:
        targets, cells, doubt = [], [], np.zeros((5, 1))
        for piece in pieces:
            found, others = piece.view.measurement, piece.view.others
            target = match_domain(keys, [piece.keys], listed)[0] if keys.num_columns else piece.rows * 0
            # A group that has no cell may have rows all the same, which were withheld or pooled.
            may_lack = found.selected or found.has_pool or not found.whole
            if may_lack and others != "joined" and not np.isin(self._in(piece.chunks, keys), target).all():
                return None
            targets.append(target)
            cells.append(found.numbers[:, piece.rows])
            if found.has_pool and others == "anywhere":
                pool = found.numbers[:, -1]
                doubt[LOW] += min(pool[VALUE] - pool[NOISE] + pool[LOW], 0) * self._is_signed(name)
                doubt[HIGH] += max(pool[VALUE] + pool[NOISE] + pool[HIGH], 0)
            if found.has_pool:
                targets.append(np.array([0 if others == "joined" else listed]))
                cells.append(pool := found.numbers[:, -1:].copy())
                if piece.is_part and self._adds_up(name):
                    pool[LOW], pool[HIGH] = (
                        pool[LOW] - pool[VALUE].clip(0),
                        pool[HIGH] - pool[VALUE].clip(max=0),
                    )
        target, numbers = np.concatenate(targets), np.hstack(cells)
        counts = np.bincount(target, minlength=listed + 1)
        if not self._adds_up(name):
            if counts[:groups].max(initial=0) > 1:
                return None
            alone = np.zeros((5, listed + 1))
            alone[NOISE] = name not in {measure.name for measure in self._prepared.release.measures}
            alone[:, target] = numbers
            return alone[:, :groups]
        added = np.array([np.bincount(target, row, listed + 1) for row in numbers], np.float64)
        added[NOISE] = np.sqrt(np.bincount(target, numbers[NOISE] ** 2, listed + 1))
        surest = np.zeros(listed + 1)
        np.maximum.at(surest, target, numbers[EVIDENCE])
        together = evidence_of(added[VALUE], (added[NOISE] / _DEVIATIONS) ** 2, counts.astype(np.float64))
        added[EVIDENCE] = np.maximum(surest - np.log(np.maximum(counts, 1)), together * (counts > 1))
        return np.asarray(added + doubt)[:, :groups]

    def _in(self, chunks: Iterable[date], keys: pa.Table) -> Ints:
        """The groups that may have rows in these chunks."""
        if not self._meaning.timed:
            return np.arange(len(keys) if keys.num_columns else 1)
        times = {self._meaning.chunks[chunk] for chunk in chunks}
        of_groups = zip(*(keys[place].to_pylist() for place in self._meaning.timed), strict=True)
        return np.flatnonzero([each in times for each in of_groups])

    def hides_groups(self, derived: Derived) -> bool:
        """Whether some groups would be taken for empty that a count of their rows might have shown."""
        found, use = derived.measured, self._prepared.release.regrouping
        if self._spare <= derived.pieces.keys() or not (use.summed or use.of(len(found.keys)).singly):
            return False
        evidence = [each.evidence for each in found.totals.values()]
        sure = np.max([*evidence, *(each.evidence for each in found.quantiles.values())], axis=0) > STANDS_OUT
        named = np.all([column.is_valid().to_numpy() for column in found.keys.columns], axis=0)
        return bool((named & ~sure[: len(named)])[self._in(self._meaning.chunks, found.keys)].any())

    def _is_signed(self, name: str) -> bool:
        return any(measure.name == name and measure.signs[0] for measure in self._prepared.release.measures)


def _centred(pieces: Sequence[Piece], keys: pa.Table, numbers: Floats) -> Floats | None:
    """`Measurement.centred` by group. One that isn't just one stored cell has its plain total, about 0."""
    shapes = {0 if (each := piece.view.measurement.centred) is None else len(each) for piece in pieces}
    if len(shapes) != 1 or 0 in shapes:
        return None
    found = np.pad(numbers, ((0, shapes.pop() - len(numbers)), (0, 0)))
    for piece in pieces:
        stored, rows = piece.view.measurement, piece.rows
        assert stored.centred is not None
        target = match_domain(keys, [piece.keys], -1)[0] if keys.num_columns else rows * 0
        if stored.has_pool and piece.view.is_same:
            target, rows = np.append(target, numbers.shape[1] - 1), np.append(rows, -1)
        alone = (target >= 0) & (numbers[:EVIDENCE, target] == stored.numbers[:EVIDENCE, rows]).all(axis=0)
        found[:, target[alone]] = stored.centred[:, rows[alone]]
    return found


def _worst(doubts: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return {name: max(each[name] for each in doubts) for first in doubts[:1] for name in first}
