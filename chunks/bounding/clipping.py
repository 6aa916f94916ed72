"""Bounds on what each subject adds, over arrays with one entry per subject and group.

Every result for a subject follows from that subject's entries alone, whatever their order. So adding or
removing a subject moves the totals by that subject's clipped entries and nothing else.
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

_L2_MARGIN = 1 - 2.0**-45


def on_grid(bound: float, grid: int) -> float:
    """The L1 limit to scale to: the bound, rounded down to whole units of the grid.

    Rounding in a norm or a factor lets a subject's units exceed this limit by a relative 2 ** -48 at most.
    The limit is under 2 ** 31 units, so that is less than one unit, and whole units can't exceed it at all.
    """
    return math.ldexp(math.floor(math.ldexp(bound, -grid)), grid)


def add_by(index: Ints, amounts: Ints, size: int) -> Ints:
    totals = np.zeros(size, dtype=amounts.dtype)
    np.add.at(totals, index, amounts)
    return totals


def norm_powers(subject: Ints, values: Ints | Floats, subjects: int, norm: int) -> Floats:
    """Each subject's L1 norm or squared L2 norm: never too low, and exact for counts."""
    if norm == 1 and values.dtype.kind == "i":
        return add_by(subject, np.abs(values).astype(np.int64, copy=False), subjects).astype(np.float64)
    sizes = np.abs(values, dtype=np.float64)
    if norm == 2:
        short = sizes.astype(np.float32) == sizes  # 24 bits, whose square is exact
        sizes = sizes * sizes * np.where(short, 1.0, 1 + 2.0**-51)
    return _sum_upward(subject, sizes, subjects)


def _sum_upward(subject: Ints, sizes: Floats, subjects: int) -> Floats:
    """Rounds each size up to a unit of its subject's, coarse enough for float addition to be exact."""
    largest = np.zeros(subjects)
    np.maximum.at(largest, subject, sizes)
    carries = np.frexp(np.maximum(np.bincount(subject, minlength=subjects) - 1, 0))[1]
    unit = np.ldexp(1.0, np.frexp(largest)[1] + carries - 53)
    steps = unit[subject]
    np.ceil(np.divide(sizes, steps, out=steps), out=steps)
    totals: Floats = np.bincount(subject, steps, minlength=subjects) * unit
    return totals


def clip(subject: Ints, values: Ints | Floats, powers: Floats, bound: float, norm: int, grid: int) -> Ints:
    """The entries in units of 2 ** grid, with each subject's norm at most `bound`."""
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
    """Clipped entries as totals by band and group. `sizes` says how many times the bound each subject was."""
    totals = np.zeros((bands + 1, groups), np.int64)
    totals[0] = add_by(group, units, groups)
    over = np.flatnonzero((sizes > 1)[subject])
    lower, rise = place(sizes[subject[over]], bands)
    group, units = group[over], units[over]
    raised = (units * rise).astype(np.int64)
    np.subtract.at(totals[0], group, units)
    np.add.at(totals, (lower, group), units - raised)
    np.add.at(totals, (lower + 1, group), raised)
    return totals[:bands]


def first_of_each(subject: Ints, order: Callable[[Ints], list[pa.Array | Ints]], limit: int) -> Bools:
    """Marks each subject's first `limit` entries. `order` gives sort keys, without ties that matter."""
    sizes = np.bincount(subject)
    if sizes.max(initial=0) <= limit:
        return np.ones(len(subject), np.bool_)
    kept: Bools = (sizes <= limit)[subject]
    crowded = np.flatnonzero(~kept)
    table = pa.table({str(place): column for place, column in enumerate([subject[crowded], *order(crowded)])})
    ranked = crowded[pc.sort_indices(table, [(name, "ascending") for name in table.column_names]).to_numpy()]
    place = np.arange(len(ranked)) - _run_starts(subject[ranked])
    kept[ranked[place < limit]] = True
    return kept


def histogram_weights(subject: Ints, group: Ints, bins: Ints, bound: float) -> Ints:
    """ROW_WEIGHT for each row, scaled so that no subject weighs more than `bound` rows.

    Rounding the running total, and not each row, keeps the whole allowance of a subject with many rows.
    """
    limit = float(math.floor(bound * ROW_WEIGHT))
    weights = np.full(len(subject), ROW_WEIGHT)
    rows = np.bincount(subject)
    over = np.flatnonzero((rows * ROW_WEIGHT > limit)[subject])
    if len(over):
        over = over[np.lexsort((bins[over], group[over], subject[over]))]
        before, total = np.arange(len(over)) - _run_starts(subject[over]), rows[subject[over]]
        weights[over] = np.floor((before + 1) / total * limit) - np.floor(before / total * limit)
    return weights


def _run_starts(ordered: Ints) -> Ints:
    """For each entry, where its run of equal entries begins."""
    begins = np.concatenate(([True], ordered[1:] != ordered[:-1]))
    return np.maximum.accumulate(np.where(begins, np.arange(len(ordered)), 0))
