"""From a variable's codes to the columns of a model, and from weights back to the variables' units."""

import numpy as np
from numpy.typing import NDArray

from hushql.models.format import Design, Variable

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

LARGEST = 1e30
"""Stands in for a missing end of a range, so that sums of squares stay finite."""
LARGEST_OFFSET = 50.0
LARGEST_LOG = 200.0


def encode(design: Design, codes: Floats) -> Floats:
    """`codes` has a column per feature, with NaN for NULL. The result starts with the intercept's 1.

    A number with a range lies in [-1, 1] and a flag is ±1/2, whatever the codes hold.
    """
    blocks = [_encode(feature, codes[:, place]) for place, feature in enumerate(design.features)]
    return np.column_stack([np.ones(len(codes)), *blocks])


def _encode(feature: Variable, codes: Floats) -> Floats:
    if feature.kind != "number":
        return np.asarray((codes[:, None] == np.arange(1, len(feature.terms) + 1)) - 0.5)
    low = -LARGEST if feature.min is None else feature.min
    high = LARGEST if feature.max is None else feature.max
    values = np.clip(np.where(np.isfinite(codes), codes, feature.fill), low, high)
    if feature.range is None:
        return values
    return np.asarray(np.clip((values - low) / (high - low) * 2 - 1, -1, 1))


def offsets(offset: Variable, codes: Floats) -> Floats:
    return np.asarray(np.clip(np.clip(codes, offset.min, offset.max), -LARGEST_OFFSET, LARGEST_OFFSET))


def unit_change(design: Design) -> Floats:
    """The matrix that turns weights on encoded columns into coefficients on numbers and 0/1 flags."""
    change = np.eye(len(design.terms))
    features = [feature for feature in design.features for _ in feature.terms]
    for place, feature in enumerate(features, 1):
        if feature.kind != "number":
            change[0, place] = -0.5
        elif feature.range:
            low, high = feature.range
            change[0, place], change[place, place] = -(low + high) / (high - low), 2 / (high - low)
    return change


def chances(predictors: Floats) -> Floats:
    """Each class's probability, from a column per class or from one column of log-odds."""
    if predictors.shape[1] == 1:
        predictors = np.column_stack([np.zeros(len(predictors)), predictors])
    odds = np.exp(predictors - predictors.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def count_votes(voters: Floats, x: Floats, classes: int) -> Ints:
    """For each row, the votes for each class. A voter's tie goes to the first class."""
    votes = np.zeros((len(x), classes), dtype=np.int64)
    for voter in voters:
        scores = x @ voter.T
        chosen = (scores[:, 0] > 0).astype(np.int64) if len(voter) == 1 else scores.argmax(axis=1)
        votes[np.arange(len(x)), chosen] += 1
    return votes
