"""Bounds on what each owner adds, over arrays with one entry per owner and group.

Every result for an owner follows from that owner's entries alone, whatever their order. So adding or
removing an owner moves the totals by that owner's clipped entries and nothing else.
"""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mechanisms.bands import place
from mechanisms.bins import ROW_WEIGHT

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

_L2_MARGIN = 1 - 2.0**-45


def on_grid(bound: float, grid: int) -> float:
    """The L1 limit to scale to: the bound, rounded down to whole units of the grid.

    Rounding in a norm or a factor lets an owner's units exceed this limit by a relative 2 ** -48 at most.
    The limit is under 2 ** 31 units, so that is less than one unit, and whole units can't exceed it at all.
    """
    return math.ldexp(math.floor(math.ldexp(bound, -grid)), grid)


def add_by(index: Ints, amounts: Ints, size: int) -> Ints:
    totals = np.zeros(size, dtype=amounts.dtype)
    np.add.at(totals, index, amounts)
    return totals


def norm_powers(owner: Ints, values: Ints | Floats, owners: int, norm: int) -> Floats:
    """Each owner's L1 norm or squared L2 norm: never too low, and exact for counts."""
    if norm == 1 and values.dtype.kind == "i":
        return add_by(owner, np.abs(values).astype(np.int64, copy=False), owners).astype(np.float64)
    sizes = np.abs(values, dtype=np.float64)
    if norm == 2:
        short = sizes.astype(np.float32) == sizes  # 24 bits, whose square is exact
        sizes = sizes * sizes * np.where(short, 1.0, 1 + 2.0**-51)
    return _sum_upward(owner, sizes, owners)


def _sum_upward(owner: Ints, sizes: Floats, owners: int) -> Floats:
    """Rounds each size up to a unit of its owner's, coarse enough for float addition to be exact."""
    largest = np.zeros(owners)
    np.maximum.at(largest, owner, sizes)
    carries = np.frexp(np.maximum(np.bincount(owner, minlength=owners) - 1, 0))[1]
    unit = np.ldexp(1.0, np.frexp(largest)[1] + carries - 53)
    steps = unit[owner]
    np.ceil(np.divide(sizes, steps, out=steps), out=steps)
    totals: Floats = np.bincount(owner, steps, minlength=owners) * unit
    return totals


def clip(owner: Ints, values: Ints | Floats, powers: Floats, bound: float, norm: int, grid: int) -> Ints:
    """The entries in units of 2 ** grid, with each owner's norm at most `bound`."""
    factors = np.full(len(powers), 2.0**-grid)
    if norm == 1:
        limit = on_grid(bound, grid)
        over = powers > limit
        factors[over] *= limit / powers[over]
    else:
        square = bound * bound
        over = powers > (square if Fraction(square) <= Fraction(bound) ** 2 else math.nextafter(square, 0))
        factors[over] *= bound * _L2_MARGIN / np.sqrt(powers[over])
    scaled = factors[owner]
    scaled *= values
    units: Ints = scaled.astype(np.int64)  # rounds toward zero
    return units


def add_in_bands(owner: Ints, group: Ints, units: Ints, sizes: Floats, bands: int, groups: int) -> Ints:
    """Clipped entries as totals by band and group. `sizes` says how many times the bound each owner was."""
    totals = np.zeros((bands + 1, groups), np.int64)
    totals[0] = add_by(group, units, groups)
    over = np.flatnonzero((sizes > 1)[owner])
    lower, rise = place(sizes[owner[over]], bands)
    group, units = group[over], units[over]
    raised = (units * rise).astype(np.int64)
    np.subtract.at(totals[0], group, units)
    np.add.at(totals, (lower, group), units - raised)
    np.add.at(totals, (lower + 1, group), raised)
    return totals[:bands]


def first_of_each(owner: Ints, order: Callable[[Ints], list[pa.Array | Ints]], limit: int) -> Mask:
    """Marks each owner's first `limit` entries. `order` gives sort keys, without ties that matter."""
    sizes = np.bincount(owner)
    if sizes.max(initial=0) <= limit:
        return np.ones(len(owner), np.bool_)
    kept: Mask = (sizes <= limit)[owner]
    crowded = np.flatnonzero(~kept)
    table = pa.table({str(place): column for place, column in enumerate([owner[crowded], *order(crowded)])})
    ranked = crowded[pc.sort_indices(table, [(name, "ascending") for name in table.column_names]).to_numpy()]
    place = np.arange(len(ranked)) - _run_starts(owner[ranked])
    kept[ranked[place < limit]] = True
    return kept


def histogram_weights(owner: Ints, group: Ints, bins: Ints, bound: float) -> Ints:
    """ROW_WEIGHT for each row, scaled so that no owner weighs more than `bound` rows.

    Rounding the running total, and not each row, keeps the whole allowance of an owner with many rows.
    """
    limit = float(math.floor(bound * ROW_WEIGHT))
    weights = np.full(len(owner), ROW_WEIGHT)
    rows = np.bincount(owner)
    over = np.flatnonzero((rows * ROW_WEIGHT > limit)[owner])
    if len(over):
        over = over[np.lexsort((bins[over], group[over], owner[over]))]
        before, total = np.arange(len(over)) - _run_starts(owner[over]), rows[owner[over]]
        weights[over] = np.floor((before + 1) / total * limit) - np.floor(before / total * limit)
    return weights


def _run_starts(ordered: Ints) -> Ints:
    """For each entry, where its run of equal entries begins."""
    begins = np.concatenate(([True], ordered[1:] != ordered[:-1]))
    return np.maximum.accumulate(np.where(begins, np.arange(len(ordered)), 0))
