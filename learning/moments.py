"""A noisy Gram matrix, read as means and covariances that some rows could have had."""

import math
from dataclasses import dataclass

import numpy as np

from hushql.models.encoding import Floats
from learning.bounded_gram import bounds_of, square
from learning.gram_release import GramNoise, GramRelease
from learning.stand_ins import Block

_LEAST_VARIANCE = 1e-9


@dataclass(frozen=True)
class Target:
    """One of the target's columns, mapped to [0, 1]."""

    mean: float
    covariance: Floats
    """With each covariate."""
    blur: float
    """The standard deviation of the noise in each of those numbers."""
    most_square: float
    """What its mean square is unlikely to exceed."""


@dataclass(frozen=True)
class Moments:
    """Of the covariates: the encoded features without the intercept, and then any exposure."""

    rows: float
    mean: Floats
    covariance: Floats
    blur: float
    """The standard deviation of the noise in each covariance."""
    least: float
    """The least variance in any direction. One near it may in truth be 0."""
    blocks: list[Block]
    targets: list[Target]


def moments_of(release: GramRelease, triangle: Floats, noise: GramNoise) -> Moments:
    design, gram, columns = release.design, square(triangle), release.covariates[1:]
    rows = max(float(gram[0, 0]), noise.with_target, 1.0)
    gram, bounds = gram / rows, bounds_of(design)[columns]
    mean, blur = np.clip(gram[0, columns], -bounds, bounds), noise.between_features / rows
    covariance = gram[np.ix_(columns, columns)] - np.outer(mean, mean)
    kinds = [(len(each.terms), each.kind != "number") for each in design.features]
    blocks, start = list[Block](), 0
    for width, flags in kinds + [(1, False)] * bool(design.offset):
        blocks.append((own := slice(start, start + width), flags))
        start += width
        if flags:
            share = (mean[own] + 0.5) / max((mean[own] + 0.5).sum(), 1)
            covariance[own, own] = np.diag(share) - np.outer(share, share)
    # Noise spreads the eigenvalues. One that it may have pushed toward 0 would blow the fit up.
    values, vectors = np.linalg.eigh(covariance)
    least = max(blur * math.sqrt(len(blocks) - 1) / 2, noise.with_target / rows / 4, _LEAST_VARIANCE)
    covariance = vectors * np.maximum(values, least) @ vectors.T

    def target(column: int) -> Target:
        share = float(gram[0, column] + 2 * gram[0, 0]) / 4
        crossed = (gram[columns, column] + 2 * gram[0, columns]) / 4 - share * mean
        inside = min(max(share, 0), 1)
        sides = (1 - inside) ** 2 + inside**2 * max(design.outputs - 1, 1)
        variance = noise.sides**2 * sides + noise.sealed**2 * (1 + (4 * inside - 2) ** 2)
        own = math.sqrt(variance) / 4 / rows
        squares = (gram[column, column] + 4 * gram[0, column] + 4 * gram[0, 0]) / 16
        margin = min(max(own / 2, 1e-9), 0.25)
        held = min(max(share, margin), 1 - margin)
        return Target(held, crossed, own, min(float(squares) + 2 * (blur / 4 + own), held))

    return Moments(rows, mean, covariance, blur, least, blocks, list(map(target, release.targets)))
