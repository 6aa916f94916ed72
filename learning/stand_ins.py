"""Made-up rows with given means and covariances, on which a link function can be averaged.

A Gram matrix holds all that a likelihood needs of the target, but not how the features are spread. These rows
supply that. They are made from released numbers, so their dice protect nothing, and are fixed.
"""

from collections.abc import Sequence

import numpy as np

from hushql.models.encoding import Floats

ROWS = 8192
_JITTER = 1e-4

Block = tuple[slice, bool]
"""A feature's columns, and whether they are flags of ±1/2. Else it is a number in [-1, 1]."""


def like_features(blocks: Sequence[Block], mean: Floats, covariance: Floats) -> Floats:
    """Each feature is drawn around its regression on the earlier ones, and keeps to its kind of values."""
    dice, rows, done = np.random.default_rng(0), np.zeros((ROWS, len(mean))), list[int]()
    for own, flags in sorted(blocks, key=lambda block: not block[1]):
        slopes = np.linalg.solve(covariance[np.ix_(done, done)], covariance[done, own])
        expected = mean[own] + (rows[:, done] - mean[done]) @ slopes
        if flags:
            chances = np.maximum(np.column_stack([expected + 0.5, 1 - (expected + 0.5).sum(axis=1)]), 0)
            steps = np.cumsum(chances, axis=1) / chances.sum(axis=1, keepdims=True)
            level = (steps < (dice.permutation(ROWS)[:, None] + 0.5) / ROWS).sum(axis=1)
            rows[:, own] = (level[:, None] == np.arange(expected.shape[1])) - 0.5
        else:
            share = np.clip((expected + 1) / 2, 1e-6, 1 - 1e-6)
            variance = max((covariance[own, own] - covariance[own, done] @ slopes).item() / 4, 1e-14)
            firmness = max(float(np.mean(share * (1 - share))) / variance - 1, 0.01)
            rows[:, own] = 2 * dice.beta(share * firmness, (1 - share) * firmness) - 1
        done += range(own.start, own.stop)
    return _matched(
        rows + dice.normal(size=rows.shape) * np.sqrt(np.diag(covariance)) * _JITTER, mean, covariance
    )


def bell_shaped(mean: Floats, covariance: Floats) -> Floats:
    """Rows of quite another shape, to show how much the shape matters."""
    return _matched(np.random.default_rng(0).normal(size=(ROWS, len(mean))), mean, covariance)


def _matched(rows: Floats, mean: Floats, covariance: Floats) -> Floats:
    """A linear change that gives the rows just these moments, and is slight if they are near them."""
    scale, centred = np.sqrt(np.diag(covariance)), rows - rows.mean(axis=0)
    centred /= centred.std(axis=0)
    change = _power(centred.T @ centred / len(rows), -0.5) @ _power(covariance / np.outer(scale, scale), 0.5)
    return np.asarray(mean + centred @ change * scale)


def _power(matrix: Floats, exponent: float) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(vectors * np.maximum(values, 1e-14) ** exponent @ vectors.T)
