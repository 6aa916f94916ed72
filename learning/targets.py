"""A model's target: as it is observed, on the link's scale, and bounded for private fits."""

import math

import numpy as np

from hushql.models.encoding import LARGEST, Floats, encode
from hushql.models.format import Design

LABEL_LOGIT = math.log(0.95 / 0.05)
"""A label is moved this far inside (0, 1) before the link, which is infinite at its ends."""
TARGET_BOUND = 2.0


def split(design: Design, codes: Floats) -> tuple[Floats, Floats]:
    """The encoded features, and the target with a column per output. `codes` has the target last."""
    return encode(design, codes), observed(design, codes[:, len(design.features)])


def observed(design: Design, codes: Floats) -> Floats:
    if design.family == "multinomial":
        return np.asarray(codes[:, None] == np.arange(design.outputs), dtype=np.float64)
    least = {"poisson": 0.0, "gamma": design.floor}.get(design.family, -LARGEST)
    in_range = np.clip(codes, design.target.min, design.target.max)
    return np.asarray(np.clip(in_range, least, LARGEST)[:, None])


def linked(design: Design, y: Floats) -> Floats:
    if design.classes:
        return (2 * y - 1) * LABEL_LOGIT
    return np.asarray(np.log(np.maximum(y, design.floor))) if design.has_log_link else y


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
    """The linked target, clamped to its range and mapped to ±TARGET_BOUND."""
    low, high = linked_range(design)
    return np.asarray(np.clip((linked(design, y) - low) / (high - low) * 2 - 1, -1, 1) * TARGET_BOUND)


def lacking_range(design: Design) -> list[str]:
    """The numbers without a public range. One person could move a private fit of them without limit."""
    names = [each.name for each in design.features if each.kind == "number" and each.range is None]
    return names if target_has_range(design) else [*names, design.target.name]


def target_has_range(design: Design) -> bool:
    target = design.target
    return bool(design.classes) or (target.max if design.has_log_link else target.range) is not None
