"""Makes a measurement more accurate: a second draw with the same keys and bounds, and the mean of the two.

Privacy: the second draw is an ordinary release, with a charge of its own. Its keys and bounds were released
by the first, so they are public to it. The mean is post-processing.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from gateway.answering.preparation import PreparedRelease, pools
from gateway.answering.results.drawing import Drawing
from gateway.answering.results.measured import Measured
from gateway.answering.results.statistics import Centred, Total, evidence_of, uncentred
from gateway.answering.reuse.derive import Derived
from gateway.answering.reuse.measurement import EVIDENCE, NOISE, VALUE, as_total, numbers_of, source_of
from rewriter.plan import Domain

_DEVIATIONS = 2.0


@dataclass(frozen=True)
class TopUp:
    prepared: PreparedRelease
    """The release, with the earlier keys as public ones."""
    earlier: Measured
    drawings: Mapping[str, Drawing]
    epsilon: float
    """As in `Measurement`."""

    @property
    def totals(self) -> dict[str, Total]:
        return {
            name: replace(self.earlier.totals[name], drawing=each) for name, each in self.drawings.items()
        }

    def averaged(self, new: Measured) -> Measured:
        totals: dict[str, Total] = {}
        for name, total in new.totals.items():
            old = self.earlier.totals[name]
            if old.centred and total.centred:
                residual = self._averaged(name, old.centred.residual, total.centred.residual)
                moment = self.prepared.release.moments[name]
                totals[name] = uncentred(
                    total.measure, Centred(old.centred.centres, residual), moment, totals
                )
            else:
                totals[name] = self._averaged(name, old, total)
        return replace(self.earlier, totals=totals)

    def _averaged(self, name: str, old: Total, new: Total) -> Total:
        """By inverse variance. The two share their noise at rest and their sketches, whose error stays."""
        before, now, release = self.drawings[name], new.drawing, self.prepared.release
        assert now
        precision = before.precision + now.precision
        weight, own = now.precision / precision, now.sensitivity**2 / now.precision
        lasting = np.zeros(len(new.value))
        if new.measure.kind == "distinct" and release.sealed:
            lasting = np.maximum(new.noise**2 - _DEVIATIONS**2 * own, 0)
        elif at_rest := self.prepared.at_rest.get(name):
            lasting = new.noise**2 * at_rest / (at_rest + own)
        numbers = (1 - weight) * numbers_of(old) + weight * numbers_of(new)
        numbers[NOISE] = np.sqrt(
            ((1 - weight) * old.noise) ** 2 + (weight * new.noise) ** 2 + 2 * weight * (1 - weight) * lasting
        )
        together = evidence_of(numbers[VALUE], (numbers[NOISE] / _DEVIATIONS) ** 2, np.ones(len(lasting)))
        numbers[EVIDENCE] = np.maximum(np.maximum(old.evidence, new.evidence) - np.log(2), together)
        doubts = {
            each: max(getattr(old, each), getattr(new, each))
            for each in ("starved", "overflows", "per_person", "lacks_rows")
        }
        return replace(as_total(new.measure, numbers, doubts), drawing=replace(now, precision=precision))


def top_up(prepared: PreparedRelease, derived: Derived | None) -> TopUp | None:
    """None unless every column is a total whose first draw saw enough people to choose a bound."""
    release, found = prepared.release, derived.same if derived else {}
    drawings = {name: each.drawing for name, each in found.items() if each.drawing}
    if not (derived and found and derived.measured.groups) or len(drawings) < len(release.measures):
        return None
    unsure = any(each.bound.blind and each.bound.open for each in drawings.values())
    unsure |= any(total.starved or total.overflows for total in derived.measured.totals.values())
    totals, moments = derived.measured.totals, release.moments
    # A drawing is that of the centred sum, which only a release with the same moments can draw again.
    for name in (name for name, each in found.items() if each.centred is not None):
        centred = totals[name].centred
        unsure |= not (centred and name in moments and centred.fits(moments[name], totals))
    if unsure or any(each.source != source_of(release, name) for name, each in found.items()):
        return None
    keys = derived.measured.keys if release.keys else None
    settled = replace(
        release,
        domain=Domain("", complete=not pools(release)) if release.keys else None,
        measures=tuple(replace(measure, settled=True) for measure in release.measures),
    )
    least = min(each.epsilon for each in found.values())
    return TopUp(replace(prepared, release=settled, domain=keys), derived.measured, drawings, least)
