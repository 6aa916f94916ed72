"""The owner's models: chunk summaries combined without noise. Nothing here may reach an analyst."""

import math
from collections.abc import Sequence

import numpy as np

from hushql.models.encoding import Floats
from hushql.models.format import Design, Method, ModelFile
from learning.features import coefficients, subset
from learning.likelihood import Curvature, penalty, solve
from learning.summaries import CHUNK_RIDGE, POOLED_RIDGE, Summary
from policy.errors import Refused

_SINGULAR = 1e-13
_LARGEST_LOG_FACTOR = 20.0


def fit_exact(
    name: str,
    design: Design,
    summaries: Sequence[Summary],
    method: Method,
    *,
    features: Sequence[str] | None = None,
    ridge: float | None = None,
) -> ModelFile:
    chosen, places = subset(design, features)
    by_curvature = method == "pooled" and design.family != "gaussian"
    _check(design, method, needs_all=by_curvature or method == "vote", has_all=chosen == design, ridge=ridge)
    if not any(method != "vote" or each.classifier is not None for each in summaries):
        raise Refused("These chunks hold no row that the model can learn from.", "Choose a wider range.")
    if method == "vote":
        voters = [each.classifier.tolist() for each in summaries if each.classifier is not None]
        return ModelFile(name=name, method=method, design=design, weights=voters)
    grams = [
        summary.gram[np.ix_(*[places[: len(chosen.terms) + design.outputs]] * 2)] for summary in summaries
    ]
    total, covariance, idle = np.sum(grams, axis=0), None, []
    if by_curvature:
        weights, covariance = _pooled(design, summaries, POOLED_RIDGE if ridge is None else ridge)
    elif method == "average":
        own = [least_squares(chosen, gram, CHUNK_RIDGE if ridge is None else ridge) for gram in grams]
        weights = np.average(own, axis=0, weights=[summary.rows for summary in summaries])
    else:
        idle = [] if ridge else _idle_terms(chosen, total)
        weights, covariance = _regression(chosen, total, ridge or 0.0, idle)
    return ModelFile(
        name=name,
        method=method,
        design=chosen,
        weights=[weights.tolist()],
        coefficients=tuple(
            each for each in coefficients(chosen, weights, covariance) if each.term not in idle
        ),
        mean_factor=mean_factor(residual_squares(total, weights) / total[0, 0])
        if design.has_log_link and not by_curvature
        else 1,
    )


def _check(design: Design, method: Method, *, needs_all: bool, has_all: bool, ridge: float | None) -> None:
    if method == "vote" and not design.classes:
        raise Refused(f"A {design.family} model has no classes to vote on.", "Use pooled or average.")
    if needs_all and not has_all:
        raise Refused(
            f"The method {method} uses fits that were made on all the features at the seal.",
            "Use regression or average for a subset.",
        )
    if ridge is not None and method == "vote":
        raise Refused("The voters were fitted at the seal, with their own ridge.", "Leave the ridge out.")
    if ridge is not None and not 0 <= ridge <= 1e30:
        raise Refused("The ridge must be a number from 0 to 1e30.", "A usual one is 1.")
    if ridge == 0 and (method == "average" or needs_all):
        raise Refused(f"The method {method} needs a ridge above 0.", "Leave it out, or use a small one.")


def least_squares(design: Design, gram: Floats, ridge: float) -> Floats:
    """Solves the ridge regression of a Gram matrix, with a row of weights for each output."""
    width = len(design.terms)
    return solve(gram[:width, :width] + penalty(width, ridge), gram[:width, width:]).T


def residual_squares(gram: Floats, weights: Floats) -> float:
    """The sum of squared residuals of a model with a single output."""
    residual = np.append(-weights[0], 1)
    return max(0.0, float(residual @ gram @ residual))


def mean_factor(log_variance: float) -> float:
    """A lognormal's mean over its median."""
    return math.exp(min(log_variance / 2, _LARGEST_LOG_FACTOR))


def _idle_terms(design: Design, gram: Floats) -> list[str]:
    """The levels without a row, as a seal leaves rare ones. If the first has none, the next is first."""
    rows = dict(zip(design.terms, gram[0] + gram[0, 0] / 2, strict=False))
    idle = []
    for terms in (feature.terms for feature in design.features if feature.kind != "number"):
        idle += [term for term in terms if rows[term] < 0.5]
        if sum(rows[term] for term in terms) > gram[0, 0] - 0.5:
            idle.append(next(term for term in terms if term not in idle))
    return idle


def _regression(design: Design, gram: Floats, ridge: float, idle: list[str]) -> tuple[Floats, Floats | None]:
    """No row tells the weight of an `idle` term, so a penalty holds it at 0 and moves no other."""
    width = len(design.terms)
    moments = gram[:width, :width]
    penalised = moments + penalty(width, ridge) + np.diag(np.isin(design.terms, idle) * gram[0, 0])
    _check_rank(design, penalised)
    weights, hat = solve(penalised, gram[:width, width:]).T, solve(penalised, moments)
    freedom = gram[0, 0] - np.trace(hat)
    if design.outputs > 1 or freedom < 0.5:
        return weights, None
    return weights, residual_squares(gram, weights) / freedom * solve(penalised, hat.T)


def _check_rank(design: Design, matrix: Floats) -> None:
    scale = 1 / np.sqrt(np.maximum(np.diag(matrix), 1e-200))
    values, vectors = np.linalg.eigh(matrix * np.outer(scale, scale))
    involved = np.abs(vectors[:, values < _SINGULAR * values[-1]]).sum(axis=1) > 1e-4
    if involved.any():
        names = ", ".join(term for term, flagged in zip(design.terms, involved, strict=True) if flagged)
        raise Refused(
            f"These columns are collinear or constant in the chosen chunks: {names}.",
            "Leave one of them out with --feature, or add a ridge with --ridge 1.",
        )


def _pooled(design: Design, summaries: Sequence[Summary], ridge: float) -> tuple[Floats, Floats | None]:
    total = sum((each.curvature for each in summaries if each.curvature), Curvature.ridge(design, ridge))
    weights = total.peak().reshape(design.outputs, -1)
    freedom = sum(summary.rows for summary in summaries) - len(total.pull)
    if design.outputs > 1 or freedom < 1:  # a softmax's weights are fixed only up to a common shift
        return weights, None
    dispersion = total.pearson / freedom if design.has_log_link else 1.0
    return weights, dispersion * solve(total.information, np.eye(len(total.pull)))
