"""The edges that a seal keeps of a `BAND` dimension. A value goes to the last edge at or below it.

Privacy: the edges follow from the policy and from the *ranges* that `listing` selected privately: from 1,
2 or 5 times a power of ten for numbers, and years for dates.
Sparse stretches get wide bands, so no row is pooled.
"""

from collections.abc import Collection
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rewriter.bands import JUST_ABOVE

_LOWEST = -1e300
_FINE = {1: range(11, 20), 2: range(25, 50, 5), 5: range(55, 100, 5)}
_COARSE = {1: (12, 15), 2: (30, 40), 5: range(60, 100, 10)}
"""By the first digit of a range that was selected, its further edges."""
_MOST_YEARS_BY_MONTH, _BIRTHS = 10, range(1900, 2050)


def ranges_of(keys: pa.ChunkedArray) -> pa.ChunkedArray:
    """What `listing` selects among."""
    if pa.types.is_date(keys.type):
        return pc.year(keys)
    size = np.maximum(np.abs(values := keys.to_numpy()), 1e-4) * (1 + 1e-12)
    power = 10 ** np.floor(np.log10(size))
    first = np.select([size >= 5 * power, size >= 2 * power], [5, 2], 1)
    return pa.chunked_array([pa.array(np.sign(values) * first * power, from_pandas=True)])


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
    edges, points = {0.0}, {0.0}
    for sign in (1, -1):
        selected = [tuple(map(int, f"{abs(each):.0e}".split("e"))) for each in ranges if each * sign > 0]
        if not selected and (sign < 0 or any(ranges)):
            continue
        powers = [power for _, power in selected] or [1, 4]
        edges |= {float(f"{sign}e{power}") for power in (min(powers) - 1, min(max(powers) + 2, 300))}
        edges |= {
            float(f"{sign * n}e{power}") for power in range(min(powers), max(powers) + 2) for n in _FINE
        }
        for first, power in selected:
            own = {
                n: float(f"{sign * n}e{power - 1}")
                for n in (10 * first, *(_FINE if alone else _COARSE)[first])
            }
            edges |= {*own.values()}
            points |= {
                edge for n, edge in own.items() if (alone and n % 5 == 0) or (power == 0 and n % 10 == 0)
            }
            if whole and alone and power == 1:  # Ages, months and hours are cut anywhere.
                edges |= {float(sign * n) for n in range(10 * first, max(own) + 5) if first > 1}
    if whole:
        small = range(11) if min(filter(None, map(abs, ranges)), default=0) < 20 else ()
        return {float(each) for each in (*edges, *small, *(point + 1 for point in points)) if each % 1 == 0}
    return edges | {each + (abs(each) or 1) * JUST_ABOVE for each in points}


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
