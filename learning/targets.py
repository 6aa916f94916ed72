"""A model's target: as it is observed, on the link's scale, and bounded for private fits."""

import math

import numpy as np

from hushql.models.encoding import LARGEST, LARGEST_OFFSET, Floats, encode, offsets
from hushql.models.format import Design

LABEL_LOGIT = math.log(0.95 / 0.05)
"""A label is moved this far inside (0, 1) before the link, which is infinite at its ends."""
TARGET_BOUND = 2.0
_AMOUNT_STEPS = 2**16


def split(design: Design, codes: Floats) -> tuple[Floats, Floats]:
    """The encoded features, and the target with a column per output and then any offset.

    `codes` has the predictors, and then the target.
    """
    y = observed(design, codes[:, len(design.predictors)])
    if design.offset:
        y = np.column_stack([y, offsets(design.offset, codes[:, len(design.features)])])
    return encode(design, codes), y


def observed(design: Design, codes: Floats) -> Floats:
    if design.family == "multinomial":
        return np.asarray(codes[:, None] == np.arange(design.outputs), dtype=np.float64)
    least = {"poisson": 0.0, "gamma": design.floor}.get(design.family, -LARGEST)
    in_range = np.clip(codes, design.target.min, design.target.max)
    return np.asarray(np.clip(in_range, least, LARGEST)[:, None])


def linked(design: Design, y: Floats) -> Floats:
    if design.classes:
        return (2 * y - 1) * LABEL_LOGIT
    return np.asarray(np.log(np.maximum(y[:, :1], design.floor))) if design.has_log_link else y


def linked_range(design: Design) -> tuple[float, float]:
    """The target's range on the link's scale. The design must have `target_has_range`."""
    if design.classes:
        return -LABEL_LOGIT, LABEL_LOGIT
    low, high = design.target.min, design.target.max
    assert high is not None
    if design.has_log_link:
        return math.log(max(low or 0, design.floor)), math.log(high)
    assert low is not None
    return low, high


def bounded(design: Design, y: Floats) -> Floats:
    """The columns that follow the features in a bounded Gram matrix, each clamped and mapped to its bound.

    They are the linked target, and under a log link the amount itself and any exposure.
    """
    low, high = linked_range(design)
    shares = [(linked(design, y) - low) / (high - low)]
    if design.has_log_link:
        shares.append(y[:, :1] / most_amount(design))
    if design.offset:
        shares.append(np.exp(y[:, 1:]) / most_exposure(design))
    return np.asarray(np.clip(np.hstack(shares) * 2 - 1, -1, 1) * target_bounds(design))


def target_bounds(design: Design) -> list[float]:
    return [TARGET_BOUND] * (design.outputs + design.has_log_link) + [1.0] * bool(design.offset)


def most_amount(design: Design) -> float:
    """The target's max, raised a little so that whole counts lie on the matrix's grid."""
    high = design.target.max
    assert high is not None
    return _AMOUNT_STEPS / (_AMOUNT_STEPS // high) if high < _AMOUNT_STEPS else high


def most_exposure(design: Design) -> float:
    assert design.offset and design.offset.max is not None
    return math.exp(min(max(design.offset.max, -LARGEST_OFFSET), LARGEST_OFFSET))


def logs_tell(design: Design) -> bool:
    """Whether a regression on logarithms has the model's slopes. It lacks them if counts can be 0."""
    above_floor = (design.target.min or 0) >= design.floor
    return design.family == "gamma" or (design.family == "poisson" and above_floor and not design.offset)


def lacking_range(design: Design) -> list[str]:
    """The numbers without a public range. One person could move a private fit of them without limit."""
    names = [each.name for each in design.features if each.kind == "number" and each.range is None]
    names += [design.offset.name] if design.offset and design.offset.max is None else []
    has_range = design.classes or (design.target.max if design.has_log_link else design.target.range)
    return names if has_range else [*names, design.target.name]


def target_has_range(design: Design) -> bool:
    return not lacking_range(design.model_copy(update={"features": ()}))
