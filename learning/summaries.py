"""What is kept of one chunk for the owner's exact models. All of it is as sensitive as the rows."""

from dataclasses import dataclass

import numpy as np

from hushql.models.encoding import Floats
from hushql.models.format import Design
from learning.likelihood import Batches, Curvature, maximise
from learning.targets import linked

CHUNK_RIDGE = 0.01
"""Light, because more would silence a rare class in a small chunk."""
POOLED_RIDGE = 1.0
VOTE_PASSES = 40
"""Over an open chunk's rows, for a vote. Else one person could decide how often everybody's are read."""


@dataclass(frozen=True)
class Summary:
    gram: Floats
    """The sum of z zᵀ, with z the encoded features and then the linked target."""
    classifier: Floats | None = None
    """The chunk's own, by output and term. A GLM's own fit is a solve of `gram`."""
    curvature: Curvature | None = None

    @property
    def rows(self) -> float:
        return float(self.gram[0, 0])


def summarise(design: Design, batches: Batches, earlier: Curvature | None) -> Summary:
    """`earlier` is the curvature to renew, or None for an independent anchor."""
    width = len(design.terms)
    gram, offset = np.zeros((width + design.outputs,) * 2), 0.0
    for x, y in batches():
        z = np.column_stack([x, linked(design, y)])
        gram += z.T @ z
        offset += y[:, design.outputs :].sum()
    if design.family == "gaussian" or not gram[0, 0]:
        return Summary(gram)
    classifier = own_classifier(design, batches) if design.classes else None
    start = np.zeros(design.outputs * width)
    if design.has_log_link:
        start[0] = (gram[0, width] - offset) / gram[0, 0]
    prior = Curvature.ridge(design, POOLED_RIDGE)
    _, curvature = maximise(design, batches, prior + earlier if earlier else prior, start)
    return Summary(gram, classifier, curvature)


def own_classifier(design: Design, batches: Batches, passes: int | None = None) -> Floats:
    """It depends on this chunk's rows alone, which the noisy vote relies on: no warm start.

    With one class the intercept grows until its small penalty stops it, which gives a constant voter.
    """
    prior = Curvature.ridge(design, CHUNK_RIDGE)
    weights, _ = maximise(design, batches, prior, np.zeros_like(prior.pull), passes)
    return weights.reshape(design.outputs, -1)
