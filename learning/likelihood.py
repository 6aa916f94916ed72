"""Penalised maximum likelihood by Newton's method, over rows that come a batch at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from hushql.models.encoding import Floats, chances
from hushql.models.format import Design

Batches = Callable[[], Iterable[tuple[Floats, Floats]]]
"""Each call starts a pass over one chunk's encoded features and observed targets."""

INTERCEPT_PENALTY = 1e-6
_MOST_PASSES = 200
_SHORTEST_STEP = 2.0**-60
_LARGEST_LOG = 100.0


def penalty(width: int, strength: float) -> Floats:
    """The ridge. It all but spares the intercept."""
    return np.diag([INTERCEPT_PENALTY if strength else 0.0] + [strength] * (width - 1))


@dataclass(frozen=True)
class Curvature:
    """A log-likelihood as the quadratic `θ·pull - θ·information·θ / 2`. Those of chunks add up."""

    information: Floats
    pull: Floats
    pearson: float = 0.0
    """The sum of squared Pearson residuals, for the dispersion of amounts."""

    @classmethod
    def ridge(cls, design: Design, strength: float) -> Self:
        information = np.kron(np.eye(design.outputs), penalty(len(design.terms), strength))
        return cls(np.asarray(information, dtype=np.float64), np.zeros(len(information)))

    def __add__(self, other: "Curvature") -> "Curvature":
        information, pull = self.information + other.information, self.pull + other.pull
        return Curvature(information, pull, self.pearson + other.pearson)

    def at(self, weights: Floats) -> float:
        return float(weights @ self.pull - weights @ self.information @ weights / 2)

    def peak(self) -> Floats:
        return solve(self.information, self.pull)


def solve(matrix: Floats, right: Floats) -> Floats:
    """For a symmetric matrix whose columns may differ widely in scale. Singular ones get the least norm."""
    scale = 1 / np.sqrt(np.maximum(np.diag(matrix), 1e-200))
    scaled, scaled_right = matrix * np.outer(scale, scale), (right.T * scale).T
    try:
        solution = np.linalg.solve(scaled, scaled_right)
    except np.linalg.LinAlgError:
        solution = np.linalg.lstsq(scaled, scaled_right)[0]
    return np.asarray((solution.T * scale).T, dtype=np.float64)


def maximise(
    design: Design, batches: Batches, prior: Curvature, start: Floats, passes: int | None = None
) -> tuple[Floats, Curvature]:
    """The weights that maximise the likelihood plus `prior`, and the rows' own curvature there.

    It never raises on the rows' values: a fit that can't improve stays where it is. Given `passes`, it makes
    just so many over the rows, even once it has converged.
    """
    weights, length = start, 1.0
    with np.errstate(all="ignore"):
        value, own = _expand(design, batches, weights)
        for _ in range((passes or _MOST_PASSES) - 1):
            total = own + prior
            slope = total.pull - total.information @ weights
            try:
                step = solve(total.information, slope)
            except np.linalg.LinAlgError:
                step = np.zeros_like(slope)
            moves = slope @ step > 1e-12 * (1 + abs(value)) and length > _SHORTEST_STEP
            if not (moves or passes):
                break
            tried = weights + length * step
            new_value, new_own = _expand(design, batches, tried)
            if moves and new_value + prior.at(tried) > value + prior.at(weights):
                weights, value, own, length = tried, new_value, new_own, 1.0
            else:
                length /= 2
    return weights, own


def _expand(design: Design, batches: Batches, weights: Floats) -> tuple[float, Curvature]:
    """The log-likelihood at `weights`, and its quadratic expansion there."""
    value = pearson = 0.0
    score, information = np.zeros(len(weights)), np.zeros((len(weights), len(weights)))
    for x, y in batches():
        predictors = x @ weights.reshape(design.outputs, -1).T
        expand = _classes if design.classes else _amounts
        likelihood, residuals, curvature, squares = expand(design, x, y, predictors)
        value, pearson = value + likelihood, pearson + squares
        score += (residuals.T @ x).ravel()
        information += curvature
    return value, Curvature(information, information @ weights + score, pearson)


def _classes(design: Design, x: Floats, y: Floats, predictors: Floats) -> tuple[float, Floats, Floats, float]:
    mean = chances(predictors)[:, -design.outputs :]
    if design.outputs == 1:
        normaliser = np.logaddexp(0, predictors)
        information = (x * (mean * (1 - mean))).T @ x
    else:
        normaliser = np.logaddexp.reduce(predictors, axis=1)
        spread = (mean[:, :, None] * x[:, None, :]).reshape(len(x), -1)
        information, width = -(spread.T @ spread), x.shape[1]
        for start in range(0, len(information), width):
            block = slice(start, start + width)
            information[block, block] += spread[:, block].T @ x
    return float((y * predictors).sum() - normaliser.sum()), y - mean, information, 0.0


def _amounts(design: Design, x: Floats, y: Floats, predictors: Floats) -> tuple[float, Floats, Floats, float]:
    if design.family == "gaussian":
        squares = float(((y - predictors) ** 2).sum())
        return -squares / 2, y - predictors, x.T @ x, squares
    if design.offset:
        y, predictors = y[:, :1], predictors + y[:, 1:]
    if np.abs(predictors).max() > _LARGEST_LOG:  # no step may land here
        return -np.inf, np.zeros_like(y), np.zeros((x.shape[1], x.shape[1])), 0.0
    mean = np.exp(predictors)
    if design.family == "poisson":
        squares = float(((y - mean) ** 2 / mean).sum())
        return float((y * predictors - mean).sum()), y - mean, (x * mean).T @ x, squares
    ratio = y / mean
    return float(-(ratio + predictors).sum()), ratio - 1, (x * ratio).T @ x, float(((ratio - 1) ** 2).sum())
