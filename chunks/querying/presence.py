"""The sketches of all people, period by period, and totals over their bit positions.

Privacy: a person sets the same position in every sketch, and in no other. The flips depend on no row, so with
them fixed a neighbour changes the bits at one position, in any way. Each position gives a vector that follows
from its own bits. Its positive part is clipped to a norm of P and its negative part to N, whatever the
statistic. Replacing one such vector by another moves the total by at most 2 (P + N) in L1. In L2 the square
is at most 2 (P * P + N * N) + 4 P N, as only parts of opposite sign can point apart. Weights are at most 1,
and rounding goes toward zero. That few people set a weighted position earns no credit.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
import pyarrow as pa

from chunks.querying.at_rest import RestRollupSource
from chunks.querying.coverage import Flipped, cover
from chunks.querying.engine import QuerySession
from chunks.store.rest_cells import unpack_flipped
from mechanisms.arrays import Bools, Floats, Ints
from mechanisms.bands import MOST_BANDS, Parts
from mechanisms.bounded import Bounded
from mechanisms.noise import Norm, root_above
from policy.errors import Refused
from rewriter.plan import Presence
from sketches.bitmap import STORED
from sketches.joint import MAX_RELATIVE_ERROR, describe_error, predicted_error

_STEPS = 2**24
_VALUES_AT_ONCE = 2**19
_MOST_FOR_COUNTS = 200
"""How far undoing the flips may stretch one position's counts: 32 sketches at the default."""

Statistic = Callable[[Floats], Floats]
"""From a row for each layer and a column for each position, to a row for each total. Columns never mix."""


@dataclass(frozen=True)
class Layer:
    """The people of some periods. All but the bits of its `sketches` is public."""

    periods: int
    """A bit for each."""
    sketches: tuple[Flipped, ...]

    @property
    def chances(self) -> list[float]:
        return [chance for chance, _ in self.sketches]

    @property
    def noise(self) -> float:
        """The variance of `emptiness` where nobody is."""
        return math.prod(1 + q * (1 - q) / (1 - 2 * q) ** 2 for q in self.chances) - 1


def unflipped(bits: Bools, chance: float) -> Floats:
    """Its mean is 1 where the bit was empty before the flips, and 0 where it was set."""
    return np.asarray((1 - chance - bits) / (1 - 2 * chance))


def checked_layers(session: QuerySession, presence: Presence) -> list[Layer]:
    """It reads no value, so it can refuse before the charge what would be mostly noise."""
    layers = layers_of(session, presence)
    chances = [
        q
        for layer in everyone(layers, len(presence.periods), years=not presence.counted)
        for q in layers[layer].chances
    ]
    if chances and (error := predicted_error(STORED, chances)) > MAX_RELATIVE_ERROR:
        raise Refused(
            f"Following people over this time takes {len(chances):,} noisy sketches. Its error would be "
            f"{describe_error(error)}, and the limit is {MAX_RELATIVE_ERROR:.0%}.",
            "Ask for less time, or for longer periods.",
        )
    if presence.counted and math.prod(1 / (1 - 2 * q) for q in chances) > _MOST_FOR_COUNTS:
        raise Refused(
            f"Counting each person's periods in {len(chances):,} noisy sketches would give mostly noise.",
            "Ask for less time, or count longer periods.",
        )
    return layers


def everyone(layers: Sequence[Layer], periods: int, *, years: bool = True) -> list[int]:
    """The layers that hold each period once."""
    whole = range(periods, len(layers)) if years else range(0)
    within = sum(layers[number].periods for number in whole)
    return [*whole, *(number for number in range(periods) if not within >> number & 1)]


def layers_of(session: QuerySession, presence: Presence) -> list[Layer]:
    """One for each period, and then one for each year whose union has less noise than its periods."""
    periods, base = presence.periods, presence.base
    if not (base.sealed and base.at_rest):
        return [Layer(1 << number, ()) for number in range(len(periods))]
    source = _Regrouped(
        session, replace(base, sealed=replace(base.sealed, rest=replace(base.at_rest, apart=False)))
    )

    def united(group: Sequence[int]) -> list[Layer]:
        source.merge(_period_keys(presence), np.array(group))
        found = cover(source, base.measures[0]).united
        masks = (sum(1 << n for n, own in enumerate(group) if own == each) for each in range(max(group) + 1))
        return [Layer(mask, tuple(found.get(each, ()))) for each, mask in enumerate(masks)]

    layers, years = united(range(len(periods))), sorted({start.year for start in periods})
    with suppress(Refused):
        for year in united([years.index(start.year) for start in periods]):
            own = [each for each in layers[: len(periods)] if each.periods & year.periods]
            layers += [year] * (1.01 * (1 + year.noise) < math.prod(1 + each.noise for each in own))
    return layers


class _Regrouped(RestRollupSource):
    def merge(self, keys: pa.Table, group: Ints) -> None:
        """Puts the cells of each key in its `group`."""
        self.place(keys, len(keys))
        self._group = np.where(self._group >= 0, group[self._group], -1)


def _period_keys(presence: Presence) -> pa.Table:
    return pa.table({presence.base.keys[0].name: pa.array(presence.periods, pa.date32())})


class Positions:
    """It reads private data: make it only after the charge. Open rows and exact runs are not flipped."""

    def __init__(self, session: QuerySession, presence: Presence, layers: Sequence[Layer]) -> None:
        periods = len(presence.periods)
        gathered = session.gather(presence.base, _period_keys(presence))
        ones = gathered.sketch_bits(presence.base.measures[0], periods, MOST_BANDS)
        self._exact = np.zeros((periods, STORED.bits), np.bool_)
        for period in range(periods):
            self._exact[period, ones(period)] = True
        self._layers = layers

    def totals(
        self, statistic: Statistic, weights: Floats, limits: tuple[float, float], norm: Norm
    ) -> Bounded[Parts]:
        """The statistic's sum over all positions, with `weights` by level. `limits` are P and N."""
        step = sum(limits) / _STEPS
        totals = np.zeros(len(statistic(np.ones((len(self._layers), 1)))), np.int64)
        block = max(_VALUES_AT_ONCE // len(totals), 1024)
        for level in np.flatnonzero(weights > 0).tolist():
            emptiness = self._emptiness(level)
            for start in range(0, STORED.buckets, block):
                vectors = np.nan_to_num(statistic(emptiness[:, start : start + block]), posinf=0, neginf=0)
                for sign, limit in zip((1, -1), limits, strict=True):
                    part = np.maximum(sign * vectors, 0)
                    size = np.maximum(np.linalg.norm(part, norm, axis=0), max(limit, step))
                    part *= min(weights[level], 1) * limit / step * (1 - 1e-9) / size
                    totals += sign * part.astype(np.int64).sum(axis=1)
        apart = 2 if norm == 1 else root_above(Fraction(2))
        return Bounded([(totals, Fraction(step))], apart * _STEPS * Fraction(step), norm)

    def _emptiness(self, level: int) -> Floats:
        """For each layer and each of the level's positions, an unbiased estimate of "nobody is here"."""
        size = STORED.buckets
        rows = np.empty((len(self._layers), size))
        for row, layer in zip(rows, self._layers, strict=True):
            periods = [n for n in range(len(self._exact)) if layer.periods >> n & 1]
            row[:] = ~self._exact[periods, level * size : (level + 1) * size].any(axis=0)
            for chance, packed in layer.sketches:
                row *= unflipped(unpack_flipped(packed[level * size // 8 : (level + 1) * size // 8]), chance)
        return rows
