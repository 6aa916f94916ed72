"""Draws a release that has a `Presence`."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from chunks.querying.engine import QuerySession
from chunks.querying.presence import Positions, Statistic, checked_layers, everyone
from gateway.answering.results.measured import Measured
from gateway.answering.results.span import Span
from gateway.answering.results.statistics import Total
from gateway.answering.shares import ReleaseFunds
from gateway.answering.sources.presence.counts import Counts
from gateway.answering.sources.presence.empty_groups import without_empty
from gateway.answering.sources.presence.imagined import RATES, Imagined
from gateway.answering.sources.presence.unions import Estimates, Unions, people_of
from mechanisms import measurements
from mechanisms.allowance import Allowance
from mechanisms.arrays import Floats
from mechanisms.band_estimates import TAIL
from rewriter.plan import Presence, Release
from rewriter.presence.events import MOST_TERMS, Event
from sketches.bitmap import STORED

NOTE = "People are followed across sealed time by sketches, whose error the intervals allow for."
_FIRST_LOOK, _DEVIATIONS = 0.04, 2.1
_MOST_LEVELS, _LEAST_WEIGHT = 14, 0.03
_MANY_GROUPS = 8


def measure_presence(session: QuerySession, release: Release, funds: ReleaseFunds) -> Measured:
    presence = release.presence
    assert presence
    keys = session.public_rows(presence.keys_sql, MOST_TERMS) if presence.keys_sql else pa.table({})
    events = [event for measure in release.measures for event in presence.totals[measure.name]]
    groups = len(events) // len(release.measures)
    if any(events):
        allowance = funds.measures[release.measures[0].name].for_noise()
        found = _estimated(session, presence, events, allowance)
    else:
        funds.forfeit_measures()
        found = Estimates(np.zeros(len(events)), np.zeros((1, len(events))), np.zeros(len(events)))
    shown, deviation = found.value if found.likelier is None else found.likelier, found.deviation
    if found.likelier is None and groups >= _MANY_GROUPS and not release.regrouping.summed:
        shown = without_empty(found, keys, [not measure.signs[0] for measure in release.measures])
    totals = {}
    for number, measure in enumerate(release.measures):
        own = slice(number * groups, (number + 1) * groups)
        moved, doubt = (found.value - shown)[own], found.modelled[own] + TAIL * presence.clipped_people
        totals[measure.name] = Total(
            measure,
            shown[own],
            _DEVIATIONS * deviation[own] * any(events),
            Span(np.minimum(moved, 0) - doubt, np.maximum(moved, 0) + doubt),
            (shown[own] / deviation[own]) ** 2 / 2,
        )
    return Measured(keys, groups, totals)


def _estimated(
    session: QuerySession, presence: Presence, events: Sequence[Event], allowance: Allowance
) -> Estimates:
    layers, norm = checked_layers(session, presence), allowance.noise.norm
    imagined, positions = Imagined(layers, len(presence.periods)), Positions(session, presence, layers)
    first_look, rest = allowance.split([_FIRST_LOOK, 1 - _FIRST_LOOK])
    people = _how_many(positions, imagined, first_look)
    totals = (
        Counts(events, presence.counted, imagined)
        if presence.counted
        else Unions(events, imagined, rest.noise)
    )
    limits = _limits(totals.statistic, imagined, norm)
    std = rest.noise.std(sum(limits) * 2 ** (1 / norm))
    nobody = totals.statistic(imagined.nobody())[: totals.asked]
    weights = _weights(people, float(nobody.var(axis=1).mean()), 1 / totals.asked, std)
    bounded = positions.totals(totals.statistic, weights, limits, norm)
    noisy = measurements.add_noise(bounded, rest, len(totals.statistic(np.ones((len(layers), 1)))))
    return totals.estimate(noisy, std, weights)


def _limits(statistic: Statistic, imagined: Imagined, norm: int) -> tuple[float, float]:
    """The norms to clip to, which hardly any position exceeds."""
    found = statistic(imagined.extremes())
    above, below = (
        float(np.linalg.norm(np.maximum(sign * found, 0), norm, axis=0).max()) for sign in (1, -1)
    )
    return above * (1 + 1e-6), below * (1 + 1e-6)


def _how_many(positions: Positions, imagined: Imagined, allowance: Allowance) -> float:
    """Roughly. Levels that are full count 1 each and empty ones 0, so all together show the logarithm."""
    layers, norm = everyone(imagined.layers, imagined.periods), allowance.noise.norm

    def filled(emptiness: Floats) -> Floats:
        return np.asarray(1 - emptiness[layers].prod(axis=0, keepdims=True))

    weights = np.ones(STORED.precision)
    bounded = positions.totals(filled, weights, _limits(filled, imagined, norm), norm)
    return max(float(people_of(measurements.add_noise(bounded, allowance, 1), weights)[0]), 1)


def _weights(people: float, flipping: float, share: float, std: float) -> Floats:
    """By level, for the least error in a typical total. `flipping` is its variance where nobody is."""
    empty = np.exp(-RATES * people)
    signal = RATES * empty
    variance = STORED.buckets * (flipping * np.maximum(empty, 0.05) + share * empty * (1 - empty) + 1e-12)
    best = signal / variance * (RATES * people < 4)
    best[np.argmax(best > 0) + _MOST_LEVELS :] = 0
    tried = np.minimum(np.outer(np.exp2(np.arange(0, 8, 0.25)), best / (best.max() or 1)), 1)
    tried *= tried >= _LEAST_WEIGHT
    return np.asarray(
        tried[np.argmin((tried**2 @ variance + std**2) / np.maximum(tried @ signal, 1e-30) ** 2)]
    )
