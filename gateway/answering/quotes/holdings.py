"""Which of a query's releases need not be paid for, and which only in part. It reads nothing private."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial

import numpy as np

from chunks.querying.engine import QuerySession
from gateway.answering.preparation import PreparedRelease
from gateway.answering.purchase import Context
from gateway.answering.quotes.forecast import expected_noise
from gateway.answering.quotes.payment import Payment, precision_of
from gateway.answering.results.measured import Measured
from gateway.answering.results.span import Floats
from gateway.answering.reuse import listings
from gateway.answering.reuse.derive import Derived, Shelved
from gateway.answering.reuse.measurement import NOISE
from gateway.answering.reuse.top_up import TopUp, top_up
from gateway.answering.sources.published import from_published, published_epsilon
from rewriter.plan import Moment

MOST_FROM_MERGING = 2.5
"""Times the noise of a measurement at the query's epsilon: about six of its cells may make one group."""
MOST_IN_ALL = 6
"""Times the noise of paying, which fewer columns and less time would make smaller too."""
NEGLIGIBLE = 0.01
"""With a typical half-width under this share of the value, that limit doesn't apply."""

_REUSED = "This was computed from noisy totals that are paid for, so it is free. `fresh` pays for new noise."
_PUBLISHED = "This was read from published cells, so it is free. `fresh` pays for new noise."


@dataclass(frozen=True)
class Held:
    measured: Measured
    note: str
    mechanism: str


@dataclass(frozen=True)
class Wanted:
    epsilon: Decimal
    """How accurate, as a query's epsilon. With 0, the best that there is."""
    stated: bool
    mechanism: str
    usual: Callable[[], Payment]
    """What paying for all of the query would draw."""


@dataclass
class Holdings:
    """By the name of a release."""

    free: dict[str, Held] = field(default_factory=dict)
    top_ups: dict[str, TopUp] = field(default_factory=dict)
    asked: dict[str, float] = field(default_factory=dict)
    """The epsilon at which the very same release is held, whether or not it can be topped up."""


def holdings(
    context: Context, releases: Sequence[PreparedRelease], wanted: Wanted, seconds: float
) -> Holdings:
    found, account, snapshot = Holdings(), context.account, context.snapshot
    stored = partial(account.ledger.measurements.on, account.caller)
    with context.engine.session(snapshot, seconds) as session:
        for prepared in releases:
            release, held = prepared.release, None
            if release.meaning and (listed := listings.listing(session, prepared, snapshot.facts)):
                found.free[release.name] = Held(listed, listings.NOTES[str(release.meaning.lists)], "none")
                continue
            if release.meaning:
                shelved = Shelved(session, prepared, stored, snapshot.changes, wanted.mechanism)
                derived = shelved.best(float(wanted.epsilon))
                if derived and (not wanted.epsilon or _is_accurate(shelved, derived, prepared, wanted)):
                    first = next(iter(derived.pieces.values()))[0].view.measurement
                    held = Held(derived.measured, _REUSED, first.mechanism)
                if (not held or not wanted.epsilon) and (same := shelved.best(same=True)):
                    found.asked[release.name] = min(each.epsilon for each in same.same.values())
                    if top := top_up(prepared, same):
                        found.top_ups[release.name] = top
            if best := min(
                filter(None, (held, _published(context, session, prepared, wanted))), key=_width, default=None
            ):
                found.free[release.name] = best
    return found


def _published(
    context: Context, session: QuerySession, prepared: PreparedRelease, wanted: Wanted
) -> Held | None:
    level = published_epsilon(context.snapshot, prepared) if prepared.release.meaning else None
    if level is None or (wanted.stated and wanted.epsilon > level) or wanted.mechanism == "laplace":
        return None
    return Held(from_published(session, prepared), _PUBLISHED, "gaussian")


def _typical(values: Floats) -> float:
    """The size of the group that the middle row is in, so that empty groups don't count."""
    sizes = np.sort(np.abs(values))
    return float(sizes[np.searchsorted(np.cumsum(sizes), sizes.sum() / 2)]) if len(sizes) else 0


def _width(held: Held) -> float:
    """The mean logarithm of its totals' typical half-widths."""
    spans = [t.span for t in held.measured.totals.values() if len(t.value) and t.measure.share == 1]
    return sum(math.log(sorted(span.high - span.low)[len(span.low) // 2] or 1e-100) for span in spans)


def _is_accurate(shelved: Shelved, derived: Derived, prepared: PreparedRelease, wanted: Wanted) -> bool:
    """Whether it is about as accurate as paying would be."""
    epsilon = float(wanted.epsilon)
    if any(shelved.noise_of(pieces) * epsilon > MOST_FROM_MERGING for pieces in derived.pieces.values()):
        return False
    if _lost_centres(derived, prepared.release.moments, epsilon):
        return False
    totals = derived.measured.totals.values()
    if all(np.median(each.noise) <= NEGLIGIBLE * _typical(each.value) for each in totals):
        return not shelved.hides_groups(derived)
    for own, draw in wanted.usual().draws():
        variance, bound = 0.0, expected_noise(own, draw).bound
        for piece in (
            derived.pieces.get(draw.measure.name, ()) if own.release.name == prepared.release.name else ()
        ):
            if drawing := piece.view.measurement.drawing:
                scale = drawing.sensitivity / bound if bound else 1
                variance = max(variance, piece.cells * scale**2 / drawing.precision)
        if variance * precision_of(own.release, draw) > MOST_IN_ALL**2:
            return False
    return True


def _lost_centres(derived: Derived, moments: Mapping[str, Moment], epsilon: float) -> bool:
    """Cells that were drawn about centres add up to a plain total, whose noise may be many times theirs."""
    totals = derived.measured.totals
    for name, moment in moments.items():
        centred = totals[name].centred
        noise = (centred.residual if centred and centred.fits(moment, totals) else totals[name]).noise
        stored = (piece.view.measurement for piece in derived.pieces[name])
        paid = [np.median(each.centred[NOISE]) * each.epsilon for each in stored if each.centred is not None]
        if paid and np.median(noise) * epsilon > MOST_IN_ALL * max(paid):
            return True
    return False
