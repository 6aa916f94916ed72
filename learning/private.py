"""Models from a noisy Gram matrix. This is post-processing: it sees no true count, and cannot fail on one.

Under a canonical link, the likelihood depends on the target only through its sums with the features. So it is
maximised on stand-in rows that have the released moments, with a ridge that follows the noise.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from hushql.models.encoding import LARGEST_LOG, Floats, chances, unit_change
from hushql.models.format import Coefficient, Design, ModelFile
from learning import stand_ins
from learning.gram_release import GramNoise, GramRelease
from learning.likelihood import Curvature, maximise, solve
from learning.moments import Moments, Target, moments_of
from learning.targets import linked_range, most_amount, most_exposure

_Z = 1.96
_SPREADS = np.geomspace(1e-6, 1e3, 181)
"""The candidates for the standard deviation of the slopes, on encoded features."""
_RIDGE = 3.0
"""In units of the scores' noise over the slopes' spread."""
_STEEP = (3.0, 0.3)
"""The intervals allow for slopes of this size whatever was seen: under a link, and without one."""
_LEAST_RIDGE, _LEAST_SHRINKAGE = 0.1, 0.002
"""These keep the slopes finite where the moments are beyond what the stand-ins can reach."""


@dataclass(frozen=True)
class _Fit:
    weights: Floats
    """By output and term."""
    unshrunk: Floats
    covariance: Floats
    """Of `unshrunk`, which is the middle of the intervals."""


def fit_private(
    name: str, release: GramRelease, triangle: Floats, noise: GramNoise, privacy: dict[str, str | float]
) -> ModelFile:
    design, moments = release.design, moments_of(release, triangle, noise)
    rows = stand_ins.like_features(moments.blocks, moments.mean, moments.covariance)
    fit, other = (
        _fit_family(release, moments, each)
        for each in (rows, stand_ins.bell_shaped(moments.mean, moments.covariance))
    )
    clip = None if design.classes else linked_range(design)
    return ModelFile(
        name=name,
        method="private",
        privacy=privacy,
        design=design,
        weights=[fit.weights.tolist()],
        coefficients=_coefficients(design, fit, other),
        clip=(-LARGEST_LOG, clip[1]) if clip and design.family == "poisson" else clip,
    )


def _fit_family(release: GramRelease, moments: Moments, rows: Floats) -> _Fit:
    design, width = release.design, len(release.design.terms)
    if design.classes:
        return _fit(design, moments, moments.targets, rows)
    guess = None
    if width in release.targets:  # The target itself if it is gaussian, or else its logarithm.
        linear = design.model_copy(update={"family": "gaussian"})
        low, high = linked_range(design)
        fit = _rescaled(_fit(linear, moments, moments.targets[:1], rows), low, high - low)
        if not design.has_log_link:
            return fit
        guess = _with_lognormal_mean(fit, moments.targets[0], rows, high - low)
        if not release.has_amounts:
            return guess
    # Logarithms have far less noise than amounts with a long tail, so the fit on amounts starts from theirs.
    start = math.log(most_amount(design) / (most_exposure(design) if design.offset else 1))
    fit = _fit(design, moments, moments.targets[-1:], rows, guess and _rescaled(guess, -start, 1))
    return _rescaled(fit, start, 1)


def _rescaled(fit: _Fit, start: float, stretch: float) -> _Fit:
    shift = start * np.eye(1, fit.weights.shape[1])
    return _Fit(fit.weights * stretch + shift, fit.unshrunk * stretch + shift, fit.covariance * stretch**2)


def _with_lognormal_mean(fit: _Fit, logs: Target, rows: Floats, stretch: float) -> _Fit:
    """Raises the intercept from that of a typical value to that of a mean, and doubts half of the step."""
    variance = (logs.most_square - logs.mean**2) * stretch**2 - np.var(rows @ fit.weights[0, 1:])
    step = min(max(float(variance), 0) / 2, stretch / 2)
    doubt = np.diag(np.eye(1, len(fit.covariance))[0]) * (step / 2) ** 2
    return replace(_rescaled(fit, step, 1), covariance=fit.covariance + doubt)


def _fit(
    design: Design, moments: Moments, targets: list[Target], rows: Floats, guess: _Fit | None = None
) -> _Fit:
    """Fits targets that lie in [0, 1]. Every sum is divided by the number of rows."""
    width, mean = len(design.terms), np.array([each.mean for each in targets])
    mean = mean / mean.sum() if len(mean) > 1 else mean
    crossed = np.column_stack([each.covariance for each in targets])
    crossed = crossed - crossed.mean(axis=1, keepdims=True) * (len(mean) > 1)
    # These made-up targets have the released sums with every feature, which is all that the likelihood reads.
    y = mean + (rows - moments.mean) @ solve(moments.covariance, crossed)
    x = np.column_stack([np.ones(len(rows)), rows[:, : width - 1]])
    exposure = np.maximum((rows[:, -1:] + 1) / 2, 1e-9) if design.offset else np.ones((len(x), 1))

    start = np.zeros((len(mean), width))
    if design.family == "gaussian":
        start[:, 0], response = mean, 1.0
    elif design.classes:
        start[:, 0] = np.log(mean / (1 - mean)) if len(mean) == 1 else np.log(mean) - np.log(mean).mean()
        response = float(np.mean(mean * (1 - mean))) * (len(mean) / (len(mean) - 1) if len(mean) > 1 else 1)
    else:
        start[0, 1:], response = guess.weights[0, 1:] if guess else 0, float(mean[0])
        start[0, 0] = math.log(response / np.mean(exposure * _means(design, x, start)))
    blur = max(each.blur for each in targets)
    dispersion = 1.0 if design.classes else max(targets[0].most_square - mean[0] ** 2, 1e-18) / response
    residual = (x[:, 1:] - moments.mean[: width - 1]).T @ (y - exposure * _means(design, x, start)) / len(x)
    ridges = _Ridges(moments, width - 1, response, dispersion, blur, residual)

    ridge, light = (np.kron(np.eye(len(mean)), each) for each in (ridges.for_estimates, ridges.for_intervals))
    prior = Curvature(ridge * len(x), ridge @ start.ravel() * len(x))
    observed = np.hstack([y, np.log(exposure)]) if design.offset else y
    canonical = design.model_copy(update={"family": "poisson"}) if design.has_log_link else design
    weights, own = maximise(canonical, lambda: [(x, observed)], prior, start.ravel())

    # The intervals rest on a far lighter ridge, and allow for what even that may shrink away.
    information = own.information / len(x)
    fitted = exposure * _means(design, x, weights.reshape(len(mean), -1))
    sampling = information if design.classes else _scatter(design, x, fitted, targets[0])
    inverse = solve(information + light, np.eye(len(light)))
    noise = ridges.noise(ridges.steepest) + (blur * float(mean[0] / exposure.mean())) ** 2 * bool(
        design.offset
    )
    ranges = [0, *(1 if each.kind == "number" else 0.5 for each in design.features for _ in each.terms)]
    slopes = np.diag(np.tile(ranges, len(mean)) * ridges.widest) ** 2
    held = light + np.kron(np.eye(len(mean)), ridges.unmeasured)
    errors = sampling / moments.rows + noise * np.eye(len(light)) + held @ slopes @ held
    centred = np.kron(np.eye(len(mean)) - (len(mean) > 1) / len(mean), np.eye(width)) @ inverse
    unshrunk = weights + centred @ (ridge - light) @ (weights - start.ravel())
    return _Fit(weights.reshape(len(mean), -1), unshrunk.reshape(len(mean), -1), centred @ errors @ centred.T)


def _means(design: Design, x: Floats, weights: Floats) -> Floats:
    predictors = x @ weights.T
    if design.classes:
        return chances(predictors)[:, -design.outputs :]
    return np.asarray(np.exp(np.clip(predictors, -50, 50))) if design.has_log_link else predictors


def _scatter(design: Design, x: Floats, fitted: Floats, target: Target) -> Floats:
    """The covariance of one row's score, with the variance growing with the mean as the family has it."""
    shape = fitted ** {"gaussian": 0, "poisson": 1, "gamma": 2}[design.family]
    variance = max(target.most_square - float(np.mean(fitted**2)), 0)
    return np.asarray((x * shape).T @ x * variance / shape.sum())


class _Ridges:
    """Takes the slopes to scatter normally around their start, and finds their spread from the noisy scores.

    `response` is how fast a target's mean moves with its linear predictor.
    """

    def __init__(
        self, moments: Moments, terms: int, response: float, dispersion: float, blur: float, scores: Floats
    ) -> None:
        values, self._vectors = np.linalg.eigh(moments.covariance[:terms, :terms])
        self._pulls, self._per_row, self._blur = values * response, dispersion / moments.rows, blur
        self._tangle = (moments.blur * response) ** 2 * terms
        variances = np.array(
            [each**2 * self._pulls**2 + self._per_row * self._pulls + self.noise(each) for each in _SPREADS]
        )
        self._squares = squares = ((self._vectors.T @ scores) ** 2).mean(axis=1)
        misfit = (np.log(variances) + squares / variances).sum(axis=1) * max(scores.shape[1] - 1, 1)
        likely = _SPREADS[misfit <= misfit.min() + 1]
        self.spread = float(max(_SPREADS[misfit.argmin()], likely.max() / 4))
        linear = response == 1
        self.steepest = float(_SPREADS[misfit <= misfit.min() + _Z**2].max())
        self.widest = max(3 * self.steepest, _STEEP[linear])
        self._shrinkage = 0 if linear else _LEAST_SHRINKAGE
        self.unmeasured = self._matrix(self._pulls * (values < 2.5 * moments.least))
        """The information in directions where the features may not vary at all."""

    def noise(self, spread: float) -> float:
        """The variance in each score. Noise in the features' covariances adds more with steeper slopes."""
        return max(self._blur**2 + self._tangle * spread**2, 1e-30)

    @property
    def for_estimates(self) -> Floats:
        """A plain ridge, which ranks rows best, eased so that their predictions keep the right spread."""
        pulls, noise = self._pulls, self.noise(self.spread)
        best = noise / self.spread**2 / pulls  # It gives the least error if the slopes do scatter so.
        plain = pulls + np.minimum(_RIDGE * math.sqrt(noise) / self.spread, _RIDGE**2 * best)
        signal = pulls * (self._squares + noise) / plain
        easing = max(float((signal / (pulls + best)).sum() / (signal / plain).sum()), 1)
        return self._penalty(np.maximum(plain / easing - pulls, 0))

    @property
    def for_intervals(self) -> Floats:
        return self._penalty(self.noise(self.spread) / self.widest**2 / self._pulls)

    def _penalty(self, values: Floats) -> Floats:
        return self._matrix(values + _LEAST_RIDGE * self._per_row + self._shrinkage * self._pulls)

    def _matrix(self, values: Floats) -> Floats:
        """With these eigenvalues. It all but spares the intercept."""
        matrix = np.zeros((len(values) + 1,) * 2)
        matrix[0, 0], matrix[1:, 1:] = 1e-9 * values.min(), self._vectors * values @ self._vectors.T
        return matrix


def _coefficients(design: Design, fit: _Fit, other: _Fit) -> tuple[Coefficient, ...]:
    """`other` was fitted on stand-ins of another shape. Half of its difference widens the intervals."""
    change = np.kron(np.eye(design.outputs), unit_change(design))
    estimate, middle, apart = (
        change @ each.ravel() for each in (fit.weights, fit.unshrunk, fit.weights - other.weights)
    )
    variance = np.maximum(((change @ fit.covariance) * change).sum(axis=1), 0)
    width = _Z * np.sqrt(variance) + np.abs(apart) / 2
    ends = np.minimum(middle - width, estimate), np.maximum(middle + width, estimate)
    names = [(outcome, term) for outcome in design.target.levels or (None,) for term in design.terms]
    return tuple(
        Coefficient(term=term, outcome=outcome, estimate=own, low=low, high=high)
        for (outcome, term), own, low, high in zip(names, estimate, *ends, strict=True)
    )
