"""The edges that a seal keeps of a `BAND` dimension. A value goes to the last edge at or below it.

Privacy: the edges follow from the policy and from the *ranges* that `listing` selected privately: powers of
ten for numbers, years for dates. Sparse stretches get wide bands, so no row is pooled.
"""

import math
from collections.abc import Collection
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rewriter.bands import JUST_ABOVE

_LOWEST = -1e300
_ROUND, _COARSE, _HALVES = (1, 2, 5), (1, 1.2, 1.5, *range(2, 10)), [n / 2 for n in range(2, 20)]
_TENTHS = [n / 10 for n in range(11, 20)]
_MOST_YEARS_BY_MONTH, _BIRTHS = 10, range(1900, 2050)


def ranges_of(keys: pa.ChunkedArray) -> pa.ChunkedArray:
    """What `listing` selects among."""
    if pa.types.is_date(keys.type):
        return pc.year(keys)
    size = pc.max_element_wise(pc.abs(keys), 1e-4, skip_nulls=False)
    return pc.multiply(pc.sign(keys), pc.power(10.0, pc.floor(pc.add(pc.log10(size), 1e-12))))


def edges_of(kind: str, ranges: Collection[float], *, alone: bool, whole: bool) -> pa.Array:
    """NULL and the edges. A dimension that is `alone` in its rollup gets finer ones."""
    if kind == "number":
        return pa.array([None, _LOWEST, *sorted(_numbers(ranges, alone, whole))], pa.float64())
    years = {int(year) + more for year in ranges for more in (0, 1) if 1 < year < 9999}
    if kind == "year":
        years = set(_BIRTHS if alone else _BIRTHS[::10])
    elif years:
        years |= {min(years) - 1, max(years) + 1} - {1, 10_000}
    days = {date(year, 1, 1) for year in years | set(_BIRTHS[::10] if alone or not years else ())}
    if alone and len(ranges) <= _MOST_YEARS_BY_MONTH:
        days |= {date(int(year), month, 1) for year in years & {*ranges} for month in range(1, 13)}
    return pa.array([None, date.min, *sorted(days)], pa.date32())


def _numbers(ranges: Collection[float], alone: bool, whole: bool) -> set[float]:
    edges, finer = {0.0}, set[float]()
    for sign in (1, -1):
        full = {round(math.log10(each * sign)) for each in ranges if each * sign > 0}
        if not full and (sign < 0 or any(ranges)):
            continue
        powers = range(min(full, default=1) - 1, min(max(full, default=4) + 2, 299))
        for power in powers:
            steps = (
                (_HALVES if alone else _COARSE) if power in full else _ROUND if power > powers[0] else (1,)
            )
            edges |= {float(f"{sign * step}e{power}") for step in (*steps, 10)}
            finer |= {float(f"{sign * step}e{power}") for step in _TENTHS if alone and power in full}
    points = edges if alone else {0.0}
    if not whole:
        return edges | finer | {each + (abs(each) or 1) * JUST_ABOVE for each in points}
    if alone and 10 in ranges:  # Ages, months and hours are cut anywhere.
        finer |= set(map(float, range(1, 100)))
    return {each for each in edges | finer | {point + 1 for point in points} if each.is_integer()}


def as_numbers(edges: pa.ChunkedArray | pa.Array) -> tuple[float, ...]:
    """As in `RestRollup.edges`."""
    values = edges.to_pylist()[2:]
    return tuple(float(each.toordinal() if isinstance(each, date) else each) for each in values)


def to_edges(keys: pa.ChunkedArray, edges: pa.ChunkedArray) -> pa.Array:
    """Each key's edge. `edges` are those of `edges_of`."""
    values, starts = (each.to_numpy(zero_copy_only=False) for each in (keys, edges[1:]))
    if not pa.types.is_date(keys.type):
        values = values + np.abs(values) * 1e-13  # A round key may have been rounded down.
    place = np.maximum(np.searchsorted(starts, values, side="right"), 1)
    return edges.combine_chunks().take(np.where(keys.is_valid().to_numpy(zero_copy_only=False), place, 0))
