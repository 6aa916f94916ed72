"""Limits what each subject adds to the totals. Queries on open rows and seals both clip with these functions.

The arrays have an entry for each subject and group. `subject` numbers the subjects from 0.

Privacy: every result for a subject follows from that subject's entries alone, whatever their order. So adding
or removing a subject moves the totals by that subject's clipped entries and nothing else. The delay hides
only the work on a subject's own entries, so no value may decide whether a pass over everybody's is made.
"""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mechanisms.arrays import Bools, Floats, Ints
from mechanisms.bands import place
from mechanisms.bins import ROW_WEIGHT
from mechanisms.keys import WEIGHT_UNIT

Order = Callable[[Ints], list[pa.Array | Ints]]
"""Gives sort keys for the entries at some indices. How a subject's entries sort must not depend on other
subjects, and only entries that are interchangeable may tie."""

_L2_MARGIN = 1 - 2.0**-45
_MOST_RISE = 1 - 2.0**-20
"""Any nearer to 1, rounding could leave a count with less in a band than a smaller count that it contains."""


def on_grid(bound: float, grid: int) -> float:
    """The L1 limit to scale to: the bound, rounded down to whole units of the grid.

    Rounding in a norm or a factor lets a subject's units exceed this limit by a relative 2 ** -48 at most.
    The limit is under 2 ** 31 units, so that is less than one unit, and whole units can't exceed it at all.
    """
    return math.ldexp(math.floor(math.ldexp(bound, -grid)), grid)


def add_by(index: Ints, amounts: Ints, size: int) -> Ints:
    """Adds up the amounts that share an index."""
    totals = np.zeros(size, dtype=amounts.dtype)
    np.add.at(totals, index, amounts)
    return totals


def merge_histograms(parts: list[Ints]) -> tuple[Ints, Ints]:
    """Adds histograms, each a row of bins above a row of weights. Gives the sorted bins with any weight."""
    bins, weights = np.concatenate([np.zeros((2, 0), np.int64), *parts], axis=1)
    coded = pc.dictionary_encode(pa.array(bins))
    seen = coded.dictionary.to_numpy()
    totals, order = add_by(coded.indices.to_numpy(), weights, len(seen)), np.argsort(seen)
    order = order[totals[order] > 0]
    return seen[order], totals[order]


def norm_powers(subject: Ints, values: Ints | Floats, subjects: int, norm: int) -> Floats:
    """Each subject's L1 norm or squared L2 norm: never too low, and exact for counts."""
    if norm == 1 and values.dtype.kind == "i":
        return add_by(subject, np.abs(values).astype(np.int64, copy=False), subjects).astype(np.float64)
    sizes = np.abs(values, dtype=np.float64)
    if norm == 2:
        with np.errstate(over="ignore"):  # A warning would tell of one person's huge centred product.
            short = sizes.astype(np.float32) == sizes  # 24 bits, whose square is exact
        sizes = sizes * sizes * np.where(short, 1.0, 1 + 2.0**-51)
    return _sum_upward(subject, sizes, subjects)


def _sum_upward(subject: Ints, sizes: Floats, subjects: int) -> Floats:
    """Adds each subject's sizes, first rounded up so far that the float sum is exact in any order."""
    largest = np.zeros(subjects)
    np.maximum.at(largest, subject, sizes)
    carries = np.frexp(np.maximum(np.bincount(subject, minlength=subjects) - 1, 0))[1]
    unit = np.ldexp(1.0, np.frexp(largest)[1] + carries - 53)
    steps = unit[subject]
    np.ceil(np.divide(sizes, steps, out=steps), out=steps)
    totals: Floats = np.bincount(subject, steps, minlength=subjects) * unit
    return totals


def clip(subject: Ints, values: Ints | Floats, powers: Floats, bound: float, norm: int, grid: int) -> Ints:
    """Scales each subject down to a norm of `bound`, in whole units of 2 ** grid. See `norm_powers`."""
    factors = np.full(len(powers), 2.0**-grid)
    if norm == 1:
        limit = on_grid(bound, grid)
        over = powers > limit
        factors[over] *= limit / powers[over]
    else:
        square = bound * bound
        over = powers > (square if Fraction(square) <= Fraction(bound) ** 2 else math.nextafter(square, 0))
        factors[over] *= bound * _L2_MARGIN / np.sqrt(powers[over])
    scaled = factors[subject]
    scaled *= values
    units: Ints = scaled.astype(np.int64)  # rounds toward zero
    return units


def add_in_bands(subject: Ints, group: Ints, units: Ints, sizes: Floats, bands: int, groups: int) -> Ints:
    """Adds up clipped entries by band and group. `sizes` says how many times the bound each subject was."""
    totals = add_by(group, units, (bands + 1) * groups)
    over = np.flatnonzero((sizes > 1)[subject])
    lower, rise = place(sizes[subject[over]], bands)
    group, units = group[over], units[over]
    raised = (units * np.minimum(rise, _MOST_RISE)).astype(np.int64)
    np.subtract.at(totals, group, units)
    np.add.at(totals, lower * groups + group, units - raised)
    np.add.at(totals, (lower + 1) * groups + group, raised)
    return totals.reshape(bands + 1, groups)[:bands]


def positions(subject: Ints, order: Order, limit: int) -> Ints:
    """Counts each subject's entries from 0 in `order`. A subject with at most `limit` gets 0 for them all."""
    found = np.zeros(len(subject), np.int64)
    crowded = _sorted_entries(subject, np.bincount(subject) > limit, order)
    found[crowded] = np.arange(len(crowded)) - _run_starts(subject[crowded])
    return found


def key_weights(subject: Ints, order: Order, limit: int) -> Ints:
    """Shares each subject's WEIGHT_UNIT equally among their first `limit` entries, for key selection."""
    sizes = np.bincount(subject)
    weights: Ints = (WEIGHT_UNIT // sizes.clip(1, limit))[subject]
    crowded = _sorted_entries(subject, sizes > limit, order)
    weights[crowded[np.arange(len(crowded)) - _run_starts(subject[crowded]) >= limit]] = 0
    return weights


def shrink(subject: Ints, weights: Ints, limits: Floats, order: Order | None) -> Ints:
    """Scales whole weights down, so that each subject's add up to at most that subject's whole limit.

    It rounds the running total, and not each weight, so a subject with many small ones keeps the full limit.
    Without an `order`, the entries stand sorted by subject and in such an order already.
    """
    totals = add_by(subject, weights, len(limits))
    over = _sorted_entries(subject, totals > limits, order)
    whose, own = subject[over], weights[over]
    before = np.cumsum(own) - own
    before -= before[_run_starts(whose)]
    total, limit = totals[whose], limits[whose]
    shrunk = weights.copy()
    shrunk[over] = np.floor((before + own) / total * limit) - np.floor(before / total * limit)
    return shrunk


def histogram_weights(subject: Ints, group: Ints, bins: Ints, bound: float) -> Ints:
    """ROW_WEIGHT for each row, scaled so that no subject weighs more than `bound` rows."""
    limits = np.full(subject.max(initial=-1) + 1, np.floor(bound * ROW_WEIGHT))
    return shrink(subject, np.full(len(subject), ROW_WEIGHT), limits, lambda rows: [group[rows], bins[rows]])


def _sorted_entries(subject: Ints, chosen: Bools, order: Order | None) -> Ints:
    """The indices of the chosen subjects' entries, sorted by subject and then by `order`."""
    rows = np.flatnonzero(chosen[subject])
    if order is None:
        return rows
    table = pa.table({str(number): column for number, column in enumerate([subject[rows], *order(rows)])})
    ranked: Ints = pc.sort_indices(table, [(name, "ascending") for name in table.column_names]).to_numpy()
    return rows[ranked]


def _run_starts(ordered: Ints) -> Ints:
    """For each entry, where its run of equal entries begins."""
    begins = np.concatenate(([True], ordered[1:] != ordered[:-1]))
    return np.maximum.accumulate(np.where(begins, np.arange(len(ordered)), 0))
