"""How well a model's scores match labelled rows."""

import numpy as np

from hushql.models.encoding import Floats
from hushql.models.format import Design


def evaluate(design: Design, scores: Floats, targets: Floats) -> dict[str, float]:
    """Measures the scores against `targets`, which are codes. The first figure is the main error."""
    if design.classes:
        figures = {"error": float(np.mean(scores.argmax(axis=1) != targets))}
        if design.family == "binomial" and 0 < targets.sum() < len(targets):
            figures["auc"] = auc(scores[:, 1], targets == 1)
        return figures | {"constant_error": 1 - float(np.bincount(targets.astype(int)).max()) / len(targets)}
    figures = {"rmse": _rms(scores - targets), "constant_rmse": _rms(targets - targets.mean())}
    if design.has_log_link:
        logs = np.log(np.maximum(scores, 1e-300) / np.maximum(targets, design.floor))
        return {"log_rmse": _rms(logs), **figures}
    return figures


def auc(scores: Floats, positive: np.ndarray) -> float:
    """The chance that a positive row outscores a negative one. A tie counts half."""
    negatives = np.sort(scores[~positive])
    beaten = sum(np.searchsorted(negatives, scores[positive], side).sum() for side in ("left", "right"))
    return float(beaten / (2 * len(negatives) * positive.sum()))


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))
