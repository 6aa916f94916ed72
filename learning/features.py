"""A subset of a model's features, and a fit's coefficients."""

from collections.abc import Sequence

import numpy as np

from hushql.models.encoding import Floats, Ints, unit_change
from hushql.models.format import Coefficient, Design
from learning.targets import target_bounds
from policy.errors import Refused, did_you_mean


def subset(design: Design, names: Sequence[str] | None) -> tuple[Design, Ints]:
    """The design with only these features, and the places of its bounded matrix in the whole one."""
    known = [feature.name for feature in design.features]
    wanted = {name.strip().lower() for name in names or known}
    for name in sorted(wanted - {name.lower() for name in known}):
        raise Refused(f"The model has no feature {name[:80]!r}.", did_you_mean(name, known))
    kept = tuple(feature for feature in design.features if feature.name.lower() in wanted)
    chosen = [True, *(feature in kept for feature in design.features for _ in feature.terms)]
    smaller = design.model_copy(update={"features": kept})
    smaller = smaller.model_copy(update={"inputs": design.inputs_of(smaller.predictors + design.labels)})
    return smaller, np.flatnonzero(chosen + [True] * len(target_bounds(design))).astype(np.int64)


def coefficients(
    design: Design, weights: Floats, covariance: Floats | None = None
) -> tuple[Coefficient, ...]:
    """`weights` has a row per output. `covariance` is that of a single output's weights."""
    change = unit_change(design)
    errors: list[float | None] = [None] * len(change)
    if covariance is not None:
        errors = np.sqrt(np.maximum(np.diag(change @ covariance @ change.T), 0)).tolist()
    return tuple(
        Coefficient(term=term, outcome=outcome, estimate=estimate, std_error=error)
        for outcome, row in zip(design.target.levels or (None,), weights @ change.T, strict=True)
        for term, estimate, error in zip(design.terms, row.tolist(), errors, strict=True)
    )
