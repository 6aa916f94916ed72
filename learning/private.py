"""Models from a noisy Gram matrix. This is post-processing: it sees no true count, and cannot fail on one."""

import math

import numpy as np

from hushql.models.encoding import Floats
from hushql.models.format import Design, ModelFile
from learning.exact import least_squares, mean_factor, residual_squares
from learning.features import coefficients
from learning.targets import TARGET_BOUND, linked_range


def fit_private(
    name: str, design: Design, triangle: Floats, std: float, privacy: dict[str, str | float]
) -> ModelFile:
    """`std` is that of the noise in each entry of the upper `triangle`."""
    gram = _repaired(triangle, len(design.terms) + design.outputs)
    # The noise matrix has a norm of about 2 std sqrt(size). A smaller ridge would fit the noise.
    weights = least_squares(design, gram, 1 + 2 * std * math.sqrt(len(gram)))
    rows, clip, factor = max(float(gram[0, 0]), 1.0), None, 1.0
    if design.family == "binomial":
        weights = _discriminant(gram, weights, rows)
    elif design.family != "multinomial":
        low, high = clip = linked_range(design)
        stretch = (high - low) / (2 * TARGET_BOUND)
        if design.has_log_link:
            factor = mean_factor(min(residual_squares(gram, weights) / rows, TARGET_BOUND**2) * stretch**2)
        weights = weights * stretch
        weights[0, 0] += (low + high) / 2
    return ModelFile(
        name=name,
        method="private",
        privacy=privacy,
        design=design,
        weights=[weights.tolist()],
        coefficients=coefficients(design, weights),
        clip=clip,
        mean_factor=factor,
    )


def _repaired(triangle: Floats, size: int) -> Floats:
    """The nearest matrix that some rows could have given: no eigenvalue is negative."""
    upper = np.zeros((size, size))
    upper[np.triu_indices(size)] = triangle
    values, vectors = np.linalg.eigh(upper, UPLO="U")
    return np.asarray((vectors * np.maximum(values, 0)) @ vectors.T)


def _discriminant(gram: Floats, weights: Floats, rows: float) -> Floats:
    """Least squares on a label of ±2 points the same way as the linear discriminant: rescale to log-odds."""
    share = min(max(0.5 + gram[0, -1] / (4 * rows), 0.01), 0.99)
    variance = share * (1 - share)
    left = (gram[-1, -1] - weights[0] @ gram[:-1, -1]) / (16 * rows * variance)
    unexplained = min(max(left, 0.01), 1.0)
    within = unexplained * variance
    log_odds = weights / (4 * within)
    log_odds[0, 0] += math.log(share / (1 - share)) + unexplained * (0.5 - share) / within
    return np.asarray(log_odds)
