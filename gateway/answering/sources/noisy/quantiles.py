"""Quantiles from noisy histograms. Rows that have no noise yet are binned alike, and get theirs here."""

import math

import numpy as np

from chunks.querying.gathered import Gathered
from gateway.answering.preparation import PreparedRelease
from gateway.answering.results.span import Floats
from gateway.answering.results.statistics import ReleasedColumn
from gateway.answering.shares import Draw, quantiles_of
from gateway.answering.sources.noisy.cells import NoisyRollupSource, Reading, evidence_of
from gateway.answering.sources.quantiles import DrawnQuantile
from gateway.answering.sources.sensitivity import sealed_part, sensitivity_of, single_bound
from mechanisms.band_estimates import TAIL
from mechanisms.bins import ROW_WEIGHT
from mechanisms.histograms import NoisyHistograms, coarsen, quantiles_from
from mechanisms.noise import Laplace
from rewriter.plan import Measure

_EXTREME = {"min": 0.02, "max": 0.98}


def noisy_quantiles(
    prepared: PreparedRelease,
    measure: Measure,
    draw: Draw | None,
    gathered: Gathered,
    cells: NoisyRollupSource,
) -> list[DrawnQuantile]:
    parts, lost, starved = [], np.zeros(cells.groups), False
    for reading in cells.readings(measure):
        edges = np.array(reading.described.edges)
        stored = reading.stored["value"].combine_chunks().flatten().to_numpy().reshape(-1, len(edges) - 1)
        parts.append(NoisyHistograms(edges, _by_group(reading, stored), reading.variance()))
        sizes = stored.sum(axis=1)
        lost += cells.allowance(reading, sizes) / TAIL + cells.withheld(reading, sizes)
        starved |= reading.described.starved
    if draw is not None:
        paid, clipped, too_few = _paid_part(prepared, draw, gathered, parts[-1].edges, cells.groups)
        parts.append(paid)
        lost += clipped / cells.groups
        starved |= too_few

    rows = np.sum([part.rows.sum(axis=1) for part in parts], axis=0)
    variance = np.sum([part.variance * part.rows.shape[1] for part in parts], axis=0)
    evidence = evidence_of(rows, variance, np.full(cells.groups, float(parts[0].rows.shape[1])))
    too_thin = (rows < np.maximum(3 * np.sqrt(variance), 0.5)) | starved
    drawn = []
    for statistic in quantiles_of(prepared.release, measure):
        value, low, high = quantiles_from(parts, _EXTREME.get(statistic.kind, statistic.quantile), lost)
        if measure.whole:
            value = np.rint(value)
            low, high = np.minimum(np.ceil(low), value), np.maximum(np.floor(high), value)
        drawn.append(DrawnQuantile(statistic, measure, ReleasedColumn(value, low, high), evidence, too_thin))
    return drawn


def _by_group(reading: Reading, stored: Floats) -> Floats:
    return np.column_stack([reading.add(reading.weight * column[reading.row]) for column in stored.T])


def _paid_part(
    prepared: PreparedRelease, draw: Draw, gathered: Gathered, edges: Floats, groups: int
) -> tuple[NoisyHistograms, float, bool]:
    """Privacy: a subject's weight over all groups and bins is within the sensitivity, and edges are public."""
    measure = draw.measure
    bound = single_bound(prepared, draw, gathered, groups)
    sensitivity = max(math.ceil(sensitivity_of(prepared, measure, bound, groups) * ROW_WEIGHT), 1)
    noise = Laplace(draw.epsilon_after(bound.epsilon_spent))
    exact = coarsen(gathered.histograms(measure, bound.open, bound.lift), measure.bits, edges)
    rows = noise.add(exact, sensitivity).astype(np.float64) / ROW_WEIGHT
    variance = np.full(groups, (noise.std(sensitivity) / ROW_WEIGHT) ** 2)
    sealed = sealed_part(prepared.release, measure)
    clipped = bound.unseen * sensitivity / ROW_WEIGHT + sealed.clipped_mass * prepared.fan_out
    return NoisyHistograms(edges, rows, variance), clipped, bound.starved or bound.overflows or sealed.starved
