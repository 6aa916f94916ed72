"""What the rows of an exact fit leave open: levels without a row, and slopes without a finite best value."""

from collections.abc import Iterator, Sequence

import numpy as np

from hushql.models.encoding import Floats
from hushql.models.format import Design, Variable
from learning.exposure import levels
from learning.summaries import POOLED_RIDGE, Summary
from learning.targets import LABEL_LOGIT

_WIDE_GAP = 10.0
"""Between the classes' mean log-odds."""
_HELD_BY_RIDGE = 0.05


def _by_feature(design: Design, gram: Floats) -> Iterator[tuple[Variable, Floats]]:
    """For each category or flag, each level's sums of the matrix's columns."""
    sums, start = levels(design) @ gram[: len(design.terms)], 0
    for feature in (each for each in design.features if each.kind != "number"):
        yield feature, sums[start : (start := start + len(feature.terms) + 1)]


def empty_levels(design: Design, gram: Floats) -> dict[Variable, list[int]]:
    found = {
        feature: np.flatnonzero(sums[:, 0] < 0.5).tolist() for feature, sums in _by_feature(design, gram)
    }
    return {feature: places for feature, places in found.items() if places}


def idle_terms(empty: dict[Variable, list[int]]) -> list[str]:
    """Those of the empty levels. If the first level is one, the next that has rows takes its place."""
    idle = []
    for feature, places in empty.items():
        first = next(place for place in range(len(places) + 1) if place not in places)
        idle += [feature.terms[place - 1] for place in sorted({*places, first} - {0})]
    return idle


def separating_features(design: Design, gram: Floats) -> list[Variable]:
    """Those with a level that lacks a class, or whose counts are all 0."""
    width, found = len(design.terms), []
    for feature, sums in _by_feature(design, gram):
        rows, targets = sums[sums[:, 0] > 0.5, :1], sums[sums[:, 0] > 0.5, width:]
        if design.classes:
            inside = (rows + targets / LABEL_LOGIT) / 2
            counts = np.hstack([inside, rows - inside]) if design.outputs == 1 else inside
            lacking = (counts < 0.5) & (counts.sum(axis=0) > 0.5)
        else:
            lacking = (design.family == "poisson") & (targets - rows * np.log(design.floor) < 1e-6)
        found += [feature] * bool(lacking.any() and len(rows) > 1)
    return found


def is_separated(design: Design, summaries: Sequence[Summary], pooled: Floats, information: Floats) -> bool:
    """Whether a plane parts two classes, or all but.

    The rows are gone, so it goes by two signs: each chunk's own classifier pulls the classes far apart, and
    the pooled slopes stop growing because of the ridge more than because of the rows.
    """
    width = len(design.terms)
    for each in summaries:
        sums, labels = each.gram[0, :width], each.gram[width, :width] / LABEL_LOGIT
        ones, zeros = (sums + labels) / 2, (sums - labels) / 2
        both = each.classifier is not None and min(ones[0], zeros[0]) > 0.5
        if both and each.classifier @ (ones / ones[0] - zeros / zeros[0]) < _WIDE_GAP:
            return False
    slopes = pooled[0, 1:]
    profiled = information[1:, 1:] - np.outer(information[0, 1:], information[0, 1:]) / information[0, 0]
    return bool(POOLED_RIDGE * slopes @ slopes > _HELD_BY_RIDGE * (slopes @ profiled @ slopes))
