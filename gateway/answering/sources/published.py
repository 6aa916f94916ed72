"""Answers a release from the cells that `hushql publish` bought.

Privacy: it has no allowance, gathers no rows, and reads cells only through `PublishedSource`. So all that it
returns follows from released values and public facts.
"""

import math
from dataclasses import replace
from decimal import Decimal

import numpy as np

from chunks.querying.coverage import cover
from chunks.querying.engine import QuerySession
from chunks.querying.published import PublishedSource
from chunks.store.home import Snapshot
from gateway.answering.preparation import PreparedRelease, pools
from gateway.answering.results.measured import Measured
from gateway.answering.results.span import Span
from gateway.answering.results.statistics import DrawnQuantile, Total
from gateway.answering.sources.exact import shares_of_loss
from gateway.answering.sources.noisy.distinct import evidence_of_count
from gateway.answering.sources.noisy.quantiles import quantiles_in
from gateway.answering.sources.rest_distinct import lost_to_pool, ones_to_counts
from gateway.answering.sources.totals import without_pool
from mechanisms.band_estimates import TAIL
from mechanisms.bands import RATIO
from mechanisms.bins import ROW_WEIGHT
from mechanisms.histograms import NoisyHistograms
from rewriter.plan import UNBOUNDED, Measure, SealedMeasure

_DEVIATIONS = 1.96


def published_epsilon(snapshot: Snapshot, prepared: PreparedRelease) -> Decimal | None:
    """The least epsilon at which the cells that the release reads were published. None unless all were."""
    release = prepared.release
    if not (release.sealed and release.at_rest) or release.weighted or prepared.unites:
        return None
    published, runs = snapshot.published.get(release.sealed.rollup, {}), release.at_rest.runs
    if release.rows_sql is not None or release.reads_exact_cells or not runs.keys() <= published.keys():
        return None
    return min(published[run].epsilon for run in runs)


def from_published(session: QuerySession, prepared: PreparedRelease) -> Measured:
    """For a release that has a `published_epsilon`, and rests on no other release."""
    release = prepared.release
    assert release.sealed
    source, keys = PublishedSource(session, release), prepared.domain
    keys = source.keys_with() if keys is None else keys
    if not (groups := (keys.num_rows if release.keys else 1) + pools(release)):
        return Measured(keys, 0)
    source.place(keys, groups)
    totals: dict[str, Total] = {}
    quantiles: dict[str, DrawnQuantile] = {}
    for measure in release.measures:
        sealed = release.sealed.measures[measure.name]
        if measure.kind == "histogram":
            quantiles |= {q.statistic.name: q for q in _quantiles(source, measure, sealed, prepared)}
        else:
            totals[measure.name] = (_total if measure.adds_up else _distinct)(
                source, measure, sealed, prepared
            )
    withheld_people = source.plan.hidden_people * len(source.plan.runs)
    return Measured(keys, groups, totals, quantiles, withheld_people=withheld_people or math.inf)


def _total(
    source: PublishedSource, measure: Measure, sealed: SealedMeasure, prepared: PreparedRelease
) -> Total:
    sums, by_term = source.folded(measure), [source.folds(term.stored).values() for term in sealed.terms]
    noise, below, above = sums.errors(measure.signs)
    total = Total.clipped(
        measure,
        sums.value,
        noise,
        TAIL * sealed.clipped_mass * prepared.fan_out * shares_of_loss(sums.value),
        sums.evidence,
        starved=sealed.starved or (sealed.blind and not all(any(f.seen for f in each) for each in by_term)),
        overflows=any(fold.overflows for each in by_term for fold in each),
    )
    top = max((fold.top for each in by_term for fold in each), default=0)
    total = replace(
        total,
        clipping=total.clipping + Span(-below, above),
        per_person=float(sealed.bound) * prepared.fan_out * RATIO**top,
    )
    return without_pool(total, source, sealed)


def _distinct(
    source: PublishedSource, measure: Measure, sealed: SealedMeasure, prepared: PreparedRelease
) -> Total:
    (value, variance), ones_of = np.zeros((2, source.groups)), np.zeros(source.groups, np.int64)
    for each in cover(source, measure).counted:
        used = each.stack.used
        value[used], variance[used] = each.stack.added()[0] * 2.0**each.grid, each.variance
        ones_of[used] = each.ones_of
    noise = _DEVIATIONS * np.sqrt(variance)
    evidence = evidence_of_count(value, noise)
    ones_to_counts(value, noise, ones_of)
    lost = TAIL * sealed.clipped_mass * prepared.fan_out * shares_of_loss(value)
    lost = np.minimum(lost, TAIL * sealed.clipped_people) if measure.once_per_group else lost
    lost += lost_to_pool(source, sealed)
    return Total.clipped(measure, value, np.minimum(noise, UNBOUNDED), lost, evidence, starved=sealed.starved)


def _quantiles(
    source: PublishedSource, measure: Measure, sealed: SealedMeasure, prepared: PreparedRelease
) -> list[DrawnQuantile]:
    edges, groups = source.edges(measure), source.groups
    (weights, unit), variance = source.binned(measure, edges)
    rows = weights.astype(np.float64).reshape(source.width, -1) * float(unit / ROW_WEIGHT)
    lost = source.withheld(rows.sum(axis=1), 2 * np.sqrt(variance * rows.shape[1]), float(sealed.bound))
    lost += sealed.clipped_mass * prepared.fan_out / groups + UNBOUNDED * sealed.starved
    histograms = NoisyHistograms(edges, rows[:groups], variance[:groups])
    return quantiles_in(prepared.release, measure, [histograms], lost, False, source)
