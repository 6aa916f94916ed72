"""The bound with the least expected error, from a noisy histogram of people's norms. It reads nothing else.

The best bound leaves only a few people above it, and so few are lost in the noise. But the bins below them
are not, and show how fast the tail falls off. Every generalised Pareto tail of a fixed grid is weighed by how
well it fits them. On even data they agree that the tail ends at once, and on skewed data that it goes on for
octaves.
"""

from dataclasses import dataclass

import numpy as np

from mechanisms.arrays import Floats
from mechanisms.bands import RATIO

STANDS_OUT = 13
"""In scales of the noise. An empty bin gets so far once in a million times."""
_FIT_FROM, _FEWEST_TO_FIT = 200, 400
"""A tail is fitted to the highest people: so many scales of the noise, and at least so many."""
_WIDEST_FIT = 16
"""It starts no more than so many times below the highest bin that stands out."""
_MISFIT = 0.1
"""How far a bin may be from the tail that fits best, relative to its size."""
_SHAPE_GRID = -1, -0.6, -0.35, -0.2, -0.1, 0.01, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8
"""From a uniform distribution, by an exponential one, to a power law of index 1.25."""
_SHAPES, _SCALES = (grid.reshape(-1, 1) for grid in np.meshgrid(_SHAPE_GRID, np.geomspace(0.01, 4, 64)))
"""The scales are in units of where the tail starts."""
_LOG_PRIOR = -8 * np.maximum(_SHAPES[:, 0] - 0.2, 0)
_SURE, _NEGLIGIBLE = 0.75, 1e-4
_BANDS = 4


@dataclass(frozen=True)
class Tail:
    bound: float
    beyond: tuple[float, ...]
    """For each of the first bands, about the most that people exceed it by together, in bounds."""


def fit_tail(
    edges: Floats, people: Floats, noise: float, worth: float, *, whole: bool, holds_all: bool
) -> Tail:
    """`people` has a bin up to each of the `edges` but the first, and a last for all above them.

    `noise` is the scale of theirs. The answer's noise will have the scale of `worth` bounds, in all groups.
    `whole` says that norms are integers, and `holds_all` that nobody can be above the last edge.
    """
    sure = people[:-1] > STANDS_OUT * noise
    enough = np.cumsum(people[::-1])[:0:-1] >= max(_FIT_FROM * noise, _FEWEST_TO_FIT)
    first = max(
        int(np.flatnonzero(enough).max(initial=0)),
        int(np.argmax(people[:-1])) - 1,
        int(np.searchsorted(edges, edges[:-1][sure].max(initial=0) / _WIDEST_FIT)),
    )
    # Whole norms are a tail rounded up, so the bin of 1 is as wide as the others. No tail can start at 0.
    edges = np.floor(edges) if whole else edges
    start = float(edges[first]) or 1.0
    shift = start - edges[first]
    heights, seen = (edges + shift) / start, people[first:]

    shares = -np.diff(_share_above(heights[first:], _SHAPES, _SCALES), append=0)
    sizes = np.maximum(shares @ seen / (shares**2).sum(axis=1), 0)[:, None]
    fitted = shares * sizes
    variance = 2 * noise**2 + 1 + fitted + (_MISFIT * fitted) ** 2
    # Student's t, because Laplace noise and a lump in the data are both further out than normal noise gets.
    misfit = 4.5 * np.log1p((seen - fitted) ** 2 / variance / 8) + np.log(variance) / 2
    logs = _LOG_PRIOR - misfit.sum(axis=1)
    weights = np.exp(logs - logs.max())
    fits = weights > _NEGLIGIBLE  # The others would only take time.
    weights, sizes, fitted = weights[fits] / weights[fits].sum(), sizes[fits], fitted[fits]

    counts = np.tile(np.maximum(people[:-1], 0), (len(weights), 1))
    counts[:, first:] = np.where(sure[first:], seen[:-1], fitted[:, :-1])
    middles = (heights[:-1] + heights[1:] + whole / start) / 2

    def lost(bounds: Floats) -> Floats:
        bounds = (bounds + shift) / start
        above = sizes * _excess(np.maximum(bounds, heights[-1]), _SHAPES[fits], _SCALES[fits])
        above += fitted[:, -1:] * np.maximum(heights[-1] - bounds, 0)
        return np.asarray(
            start * (counts @ np.maximum(middles[:, None] - bounds, 0) + above * (not holds_all))
        )

    # Someone far above a bound is so rare that the typical answer loses nothing by them.
    errors = np.hypot(lost(edges[1:]) - lost(RATIO * edges[1:]), worth * edges[1:])
    best = 1 + int(np.argmin(weights @ np.log(errors)))
    beyond = lost(edges[best] * float(RATIO) ** np.arange(_BANDS)) / edges[best]
    order = np.argsort(beyond, axis=0)
    places = (np.cumsum(weights[order], axis=0) < _SURE).sum(axis=0)
    most = np.take_along_axis(beyond, order, 0)[places, np.arange(_BANDS)]
    return Tail(float(edges[best]), tuple(most.tolist()))


def _share_above(heights: Floats, shapes: Floats, scales: Floats) -> Floats:
    """A row for each tail."""
    return np.asarray(np.maximum(1 + shapes * (heights - 1) / scales, 0) ** (-1 / shapes))


def _excess(heights: Floats, shapes: Floats, scales: Floats) -> Floats:
    """By how much the average person of each tail exceeds each height."""
    mean = (scales + shapes * (heights - 1)) / (1 - shapes)
    return np.asarray(_share_above(heights, shapes, scales) * mean)
