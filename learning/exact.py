"""The owner's models: chunk summaries combined without noise. Nothing here may reach an analyst."""

import math
from collections.abc import Sequence

import numpy as np

from hushql.models.encoding import Floats
from hushql.models.format import Design, Method, ModelFile, Variable
from learning import gaps
from learning.features import coefficients, subset
from learning.likelihood import Curvature, penalty, solve
from learning.summaries import CHUNK_RIDGE, POOLED_RIDGE, Summary
from learning.targets import logs_tell
from policy.errors import Refused

_SINGULAR = 1e-13
_FIRMLY, _BARELY = 1e3, 1e-9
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
    places = places[: len(chosen.terms) + design.outputs]
    grams = [summary.gram[np.ix_(places, places)] for summary in summaries]
    total, covariance = np.sum(grams, axis=0), None
    empty = gaps.empty_levels(chosen, total)
    known = _marked(chosen, empty)
    if method == "vote":
        voters = [each.classifier.tolist() for each in summaries if each.classifier is not None]
        return ModelFile(name=name, method=method, design=known, weights=voters)
    idle = gaps.idle_terms(empty)
    # No row tells the weight of an idle term, so a penalty holds it at 0 and moves no other.
    holding = np.diag(np.isin(chosen.terms, idle) * total[0, 0] * _FIRMLY)
    if by_curvature:
        weights, covariance = _pooled(design, summaries, POOLED_RIDGE if ridge is None else ridge, holding)
    elif method == "average":
        own = [least_squares(chosen, gram, CHUNK_RIDGE if ridge is None else ridge) for gram in grams]
        weights = np.average(own, axis=0, weights=[summary.rows for summary in summaries])
    else:
        weights, covariance = _regression(chosen, total, ridge or 0.0, holding)
    unbounded, notes = _separation(design, chosen, summaries, total)
    if idle:
        notes.append(f"No row tells these terms, so they are empty: {', '.join(idle)}.")
    blanks = {term: {"std_error": None} for term in unbounded}
    blanks |= {term: {"estimate": None, "std_error": None} for term in idle}
    on_logs = design.has_log_link and not by_curvature
    return ModelFile(
        name=name,
        method=method,
        design=known,
        weights=[weights.tolist()],
        coefficients=tuple(
            each.model_copy(update=blanks.get(each.term))
            for each in coefficients(chosen, weights, covariance)
        ),
        notes=tuple(notes),
        mean_factor=_mean_factor(design, summaries, total, weights) if on_logs else 1,
    )


def _marked(design: Design, empty: dict[Variable, list[int]]) -> Design:
    """So that a level without rows is not predicted as if it were the first."""
    features = (
        each.model_copy(update={"unseen": tuple(empty[each])}) if each.levels and each in empty else each
        for each in design.features
    )
    return design.model_copy(update={"features": tuple(features)})


def _separation(
    design: Design, chosen: Design, summaries: Sequence[Summary], total: Floats
) -> tuple[list[str], list[str]]:
    """The terms whose standard errors would mean nothing, and a note on why."""
    if design.family == "binomial" and chosen == design:
        rows = _curvature(design, summaries, _BARELY)
        pooled = (rows + Curvature.ridge(design, POOLED_RIDGE)).peak()[None]
        if gaps.is_separated(design, summaries, pooled, rows.information):
            return design.terms, [
                "The classes are separated, or all but: the features give the target away. The size of the "
                "coefficients means nothing, and they have no standard errors. Check whether a feature "
                "follows from the target."
            ]
    if found := gaps.separating_features(chosen, total):
        cause = "lacks a class, so the classes are separated there" if design.classes else "has only zeros"
        return [design.terms[0], *(term for each in found for term in each.terms)], [
            f"A level of {', '.join(each.name for each in found)} {cause}. The size of those coefficients "
            "means nothing, and they have no standard errors. Merge the level into another."
        ]
    return [], []


def _mean_factor(design: Design, summaries: Sequence[Summary], total: Floats, weights: Floats) -> float:
    """How far the pooled fit, which is of means, lies above this fit of logarithms at the mean row."""
    everything = np.sum([each.gram[0, : len(design.terms)] for each in summaries], axis=0)
    gap = everything @ _curvature(design, summaries, POOLED_RIDGE).peak() - total[0, :-1] @ weights[0]
    return math.exp(min(gap / total[0, 0], _LARGEST_LOG_FACTOR))


def _check(design: Design, method: Method, *, needs_all: bool, has_all: bool, ridge: float | None) -> None:
    if method == "vote" and not design.classes:
        raise Refused(f"A {design.family} model has no classes to vote on.", "Use pooled or average.")
    if design.has_log_link and not logs_tell(design) and (method != "pooled" or not has_all):
        raise Refused(
            "Only `pooled` on all the features suits counts that can be 0 or have an offset: "
            "a regression on their logarithms gives wrong means.",
            "Leave out --method and --feature. A private fit takes a subset.",
        )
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


def _regression(design: Design, gram: Floats, ridge: float, holding: Floats) -> tuple[Floats, Floats | None]:
    width = len(design.terms)
    moments = gram[:width, :width]
    penalised = moments + penalty(width, ridge) + holding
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


def _curvature(design: Design, summaries: Sequence[Summary], ridge: float) -> Curvature:
    return sum((each.curvature for each in summaries if each.curvature), Curvature.ridge(design, ridge))


def _pooled(
    design: Design, summaries: Sequence[Summary], ridge: float, holding: Floats
) -> tuple[Floats, Floats | None]:
    held = np.asarray(np.kron(np.eye(design.outputs), holding), dtype=np.float64)
    total = _curvature(design, summaries, ridge) + Curvature(held, np.zeros(len(held)))
    weights = total.peak().reshape(design.outputs, -1)
    freedom = sum(summary.rows for summary in summaries) - len(total.pull)
    if design.outputs > 1 or freedom < 1:  # a softmax's weights are fixed only up to a common shift
        return weights, None
    dispersion = total.pearson / freedom if design.has_log_link else 1.0
    return weights, dispersion * solve(total.information, np.eye(len(total.pull)))
