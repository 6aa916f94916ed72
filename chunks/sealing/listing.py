"""Chooses what rollups at rest list: the values of private dimensions, the years, and histograms' bins.

Privacy: analysts see all of these, so each is chosen by a measurement that `seal.epsilon` pays for, never
by the light noise. A choice also serves later rollups that have no other rows, and later runs while it fits.
"""

import math
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from fractions import Fraction
from functools import partial
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chunks.bounding.grouping import arrow_type, find_keys, match_domain
from chunks.sealing import band_edges, misfits, shares
from chunks.sealing.chooser import Chooser
from chunks.sealing.grid import MAX_CELLS, Axis
from chunks.sealing.rollup_bounds import meaning_of
from chunks.sealing.sensitivities import ExactCells, histograms_of_runs, key_weights
from chunks.store.choices import KnownBins
from chunks.store.duck import Connection
from mechanisms import histograms, measurements
from mechanisms.allowance import Allowance
from mechanisms.arrays import BigInts, Bools, Floats, Ints
from mechanisms.bounded import Bounded
from mechanisms.keys import SEALED_MAX_CELLS, WEIGHT_UNIT
from policy.types import quote_name
from rewriter.plan import CHUNK, WEIGHT, Key, Measure, NoisyKeys, RollupPlan
from rewriter.timeline import spans_decades


@dataclass(frozen=True)
class Selected:
    values: pa.Array
    hidden_people: float
    """As in `RestRollup.pooled`."""


class _Shape(TypedDict):
    bits: int
    whole: bool
    low: float | None
    high: float | None
    bins: int


class Listing:
    """For all rollups at rest of one table. `fund` it with what its `claim` brings, and `close` it after."""

    def __init__(
        self, plans: Sequence[RollupPlan], chooser: Chooser, bounds: int, *, selects_years: bool
    ) -> None:
        self._plans, self._chooser, self._selects_years = plans, chooser, selects_years
        keys = [(plan, name) for plan in plans for axis in plan.axes or () for name in axis.private]
        keys += [(plan, CHUNK) for plan in plans if selects_years]
        binned = [(plan, each.name) for plan in plans for each in plan.measures if _chooses_edges(each)]
        self._selections, self._histograms = (
            list(dict.fromkeys(self._choice(*each) for each in wanted)) for wanted in (keys, binned)
        )
        self._weights: dict[Hashable, Fraction] = {}
        for plan in sorted(plans, key=lambda plan: len(plan.dimensions)):
            for axis in (axis for axis in plan.axes or () if axis.private):
                alone = shares.LONE_KEYS if len(plan.dimensions) == 1 else shares.PAIRED_KEYS
                self._weights[self._choice(plan, axis.private[0])] = (
                    shares.BAND_RANGES if axis.band else alone
                )
        self.claim = shares.claim_for_grids(bounds, len(self._histograms), len(self._selections))
        self._selected: dict[Hashable, Selected] = {}
        self._edges: dict[Hashable, KnownBins | None] = {}
        self._drew_gaussian = False
        self.unlisted: list[str] = []
        """The private columns of which no value is listed, for want of epsilon."""

    def fund(self, allowance: Allowance) -> None:
        weights = [self._weights.get(each, shares.YEARS) for each in self._selections]
        edges, keys = shares.for_grids(allowance, self.claim, len(self._histograms), weights)
        self._for_edges = dict(zip(self._histograms, edges, strict=True))
        self._for_keys = dict(zip(self._selections, keys, strict=False))

    def close(self) -> None:
        """Gaussian selections share one rho, and a part of that costs more than its part of the epsilon."""
        for for_noise, _ in self._for_keys.values() if self._drew_gaussian else ():
            for_noise.forfeit("other keys were selected by Gaussian noise")

    def dimensions(
        self, db: Connection, plan: RollupPlan, exact: Sequence[pa.Table]
    ) -> tuple[list[Axis], dict[str, float]]:
        """The axes, and `RestRollup.pooled`. `exact` has each run's cells."""
        axes, pooled = [], dict[str, float]()
        for key, found in zip(plan.dimensions, plan.axes or (), strict=True):
            new = reused = 0
            if found.band:
                axes.append(self._banded(plan, key.name, found, exact))
                continue
            if found.domain_sql:
                listed = _public(db, key, found.domain_sql, found.by_chunk)
                pooled |= {key.name: 0.0} if found.declared or not len(listed) else {}
            else:
                texts = self._chooser.known(plan).keys.get(meaning_of(plan, key.name), ())
                own = _parsed(texts, arrow_type(key.type))
                selected = self._select(plan, key.name, [each[key.name] for each in exact], exact)
                more = selected.values.filter(_lacks(own, selected.values))
                listed = pa.table({key.name: pa.concat_arrays([own, more])})
                pooled[key.name], new, reused = selected.hidden_people, len(more), len(own) - 1
                if len(listed) == 1 and not selected.hidden_people:
                    self.unlisted.append(plan.layout[key.name].sql)
            axes.append(Axis(key.name, listed, key.name in pooled, new, reused))
        return axes, pooled

    def _banded(self, plan: RollupPlan, name: str, found: NoisyKeys, exact: Sequence[pa.Table]) -> Axis:
        assert found.band
        ranges = []
        if found.private:
            selected = self._select(plan, name, [band_edges.ranges_of(each[name]) for each in exact], exact)
            ranges = selected.values.drop_null().to_pylist()
            if ranges or selected.hidden_people:
                self._chooser.known(plan).keys[meaning_of(plan, name)] = _as_text(selected.values)
        edges = band_edges.edges_of(found.band, ranges, alone=len(plan.dimensions) == 1, whole=found.whole)
        return Axis(name, pa.table({name: edges}), pools=False, banded=True)

    def remember(self, plan: RollupPlan, dimensions: Sequence[Axis]) -> None:
        """Takes the axes as they were stored, since new values that made the grid too large would again."""
        for axis, found in zip(dimensions, plan.axes or (), strict=True):
            has_all_reused = len(axis.listed) > axis.reused and not axis.banded
            if has_all_reused and not found.domain_sql and plan.layout[axis.name].sql not in self.unlisted:
                self._chooser.known(plan).keys[meaning_of(plan, axis.name)] = _as_text(axis.listed[axis.name])

    def time(
        self, plan: RollupPlan, chunks: frozenset[date], exact: Sequence[pa.Table]
    ) -> tuple[Axis, dict[str, float]]:
        pooled = {}
        if self._selects_years and spans_decades(chunks):
            selected = self._select(plan, CHUNK, [pc.year(each[CHUNK]) for each in exact], exact)
            pooled = {CHUNK: selected.hidden_people}
            if selected.hidden_people:  # At the cap, every year is listed.
                self._chooser.known(plan).keys[CHUNK] = _as_text(selected.values)
                years = set(selected.values.to_pylist())
                chunks = frozenset(chunk for chunk in chunks if chunk.year in years)
        listed = pa.table({CHUNK: pa.array(sorted(chunks), pa.date32())})
        return Axis(CHUNK, listed, bool(pooled), len(listed) * bool(pooled)), pooled

    def edges(self, plan: RollupPlan, measure: Measure, runs: Sequence[ExactCells], bins: int) -> Floats:
        if (listed := histograms.listed_edges(measure.whole, measure.low, measure.high)) is not None:
            return listed
        stored, known = plan.layout[measure.name], self._chooser.known(plan).bins
        meaning = f"{stored.sql} {stored.bits} {measure.whole} {measure.low} {measure.high}"
        shape = _Shape(bits=measure.bits, whole=measure.whole, low=measure.low, high=measure.high, bins=bins)
        guess = histograms.guessed_edges(**shape)
        if (choice := self._choice(plan, measure.name)) not in self._edges:
            cells, allowance = histograms_of_runs(runs, measure), self._for_edges[choice]
            found = known.get(meaning)

            def misfit(old: KnownBins, _: float) -> Bounded[BigInts]:
                epsilon = float(allowance.epsilon)
                return misfits.of_bins(cells, measure, np.array(old.edges), epsilon, guessed=old.guessed)

            serves = partial(misfit, found) if found and (found.guessed or bins <= 2 * found.bins) else None
            if self._chooser.decide(allowance, serves, lists=True) == "pay":
                edges = histograms.coarse_edges(cells, allowance, **shape)
                if not ((guessed := np.array_equal(edges, guess)) and found):
                    found = KnownBins(tuple(edges.tolist()), bins, guessed)
                elif not serves:
                    found = replace(found, bins=bins)  # So that the next small run doesn't pay again.
            others = (each.bins.get(meaning) for each in self._chooser.of_table(plan.table))
            self._edges[choice] = found or next(filter(None, others), None)
        if found := self._edges[choice]:
            known[meaning] = found
        if not found or found.guessed:
            return guess
        # A run with many cells can afford fewer bins.
        return np.append(found.edges[: -1 : max(found.bins // bins, 1)], found.edges[-1])

    def _select(
        self, plan: RollupPlan, column: str, values: Sequence[pa.ChunkedArray], exact: Sequence[pa.Table]
    ) -> Selected:
        """The values that `plan` knew, and any that it selects now."""
        if (choice := self._choice(plan, column)) in self._selected:
            return self._selected[choice]
        meaning, type, chooser = meaning_of(plan, column), values[0].type, self._chooser
        texts = chooser.known(plan).keys.get(meaning)
        candidates, places = find_keys([pa.table({"value": each}) for each in values])
        cells, listed = np.concatenate([each[WEIGHT] for each in exact]), _parsed(texts or (), type)
        weights = key_weights(cells, np.concatenate(places), len(candidates), len(exact))
        unlisted = _lacks(listed, candidates[0])
        for_noise, for_threshold = self._for_keys.get(choice, (None, None))
        hidden = _hidden(for_noise, for_threshold, len(exact)) if for_noise else 0.0

        def misfit(_: float) -> Bounded[BigInts]:
            return misfits.of_keys(weights, unlisted, hidden * WEIGHT_UNIT)

        verdict = chooser.decide(for_noise, None if texts is None else misfit, lists=True)
        if verdict == "pay":
            assert for_noise
            self._drew_gaussian |= bool(for_threshold)
            chosen = _draw_keys(weights, for_noise, for_threshold, len(exact))
            new = candidates[0].filter(pa.array(chosen & unlisted)).combine_chunks()
            selected = Selected(pa.concat_arrays([listed, new]), hidden)
        elif verdict == "untested":
            others = (text for each in chooser.of_table(plan.table) for text in each.keys.get(meaning, ()))
            selected = Selected(listed if texts is not None else _parsed(sorted({*others}), type), 0)
        else:
            selected = Selected(listed, hidden + 2 * chooser.margin * len(exact))
        self._selected[choice] = selected
        return selected

    def _choice(self, plan: RollupPlan, column: str) -> Hashable:
        """The column, and the first rollup with it whose filters and joins drop no row that `plan` has."""
        stored = plan.layout.get(column)
        wider = (
            each
            for each in self._plans
            if not (each.filtered or plan.filtered) and {*each.joined} <= {*plan.joined}
            if column == CHUNK or stored in each.layout.values()
        )
        return stored, next(wider, plan).name


def _hidden(for_noise: Allowance, for_threshold: Allowance | None, runs: int) -> float:
    """In people: about the threshold of a selection, and two deviations above it."""
    delta = for_threshold.delta / (SEALED_MAX_CELLS * runs) if for_threshold else for_noise.delta
    return runs * (1 + for_noise.noise.exceeded(3 - math.log(delta)))


def _draw_keys(
    weights: Bounded[Ints], for_noise: Allowance, for_threshold: Allowance | None, runs: int
) -> Bools:
    most = SEALED_MAX_CELLS * runs
    if for_threshold:
        return measurements.select_keys_by_gaussian(weights, for_noise, for_threshold, max_groups=most)
    return measurements.select_keys(weights, for_noise, max_weight=WEIGHT_UNIT * runs, max_groups=most)


def _as_text(values: pa.Array | pa.ChunkedArray) -> list[str]:
    return list(values.drop_null().cast(pa.string()).to_pylist())


def _parsed(texts: Sequence[str], type: pa.DataType) -> pa.Array:
    """NULL, which is always listed, and the values. Text reads as a widened type too."""
    with suppress(pa.ArrowException):
        return pa.array([None, *texts], pa.string()).cast(type)
    return pa.nulls(1, type)


def _lacks(listed: pa.Array, values: pa.Array | pa.ChunkedArray) -> Bools:
    return match_domain(pa.table({"value": listed}), [pa.table({"value": values})], -1)[0] < 0


def _chooses_edges(measure: Measure) -> bool:
    listed = histograms.listed_edges(measure.whole, measure.low, measure.high)
    return measure.kind == "histogram" and listed is None


def _public(db: Connection, key: Key, sql: str, by_chunk: bool) -> pa.Table:
    schema = pa.schema([(CHUNK, pa.date32())] * by_chunk + [(key.name, arrow_type(key.type))])
    columns = ", ".join(map(quote_name, schema.names))
    return (
        db.sql(f"SELECT DISTINCT {columns} FROM ({sql}) LIMIT {MAX_CELLS + 1}").to_arrow_table().cast(schema)
    )
