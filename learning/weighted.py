"""Means and totals about everyone, from noisy weighted totals about those who opted in."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hushql.models.encoding import Floats

_NORMAL = 1.96
_LAPLACE = 2.12
"""Standard deviations that hold 95%."""


@dataclass(frozen=True)
class Noisy:
    """Totals with independent noise: a row for each, and a column per group."""

    value: Floats
    variance: Floats

    def combined(self, factors: Floats) -> tuple[Floats, Floats]:
        """The rows times the factors, added up, and the variance of that."""
        return (factors * self.value).sum(axis=0), (factors**2 * self.variance).sum(axis=0)

    def generous(self, factors: Floats) -> Floats:
        value, variance = self.combined(factors)
        return np.asarray(np.maximum(value, 0) + np.sqrt(variance))


@dataclass(frozen=True)
class Quantity:
    """A value of rows. Its sum is `top` times the totals, and its count `bottom` times them."""

    top: Floats
    bottom: Floats
    """Columns, with a factor for each total."""
    low: float
    high: float
    rows: float = 1
    reach: float | None = None
    """The most rows of one person, and the most that their values add up to."""


@dataclass(frozen=True)
class Weighted:
    """A value in each group, and three variances."""

    value: Floats
    size: Floats
    sampling: Floats
    noise: Floats
    fit: Floats

    @property
    def half_width(self) -> Floats:
        return np.asarray(np.sqrt(_NORMAL**2 * (self.sampling + self.fit) + _LAPLACE**2 * self.noise))


def weighted_mean(of: Quantity, totals: Noisy, squared: Noisy, fit_variance: ArrayLike) -> Weighted:
    """The Hajek mean, or NaN where its denominator may be noise. `squared` has the variance weights."""
    size, size_variance = totals.combined(of.bottom)
    size = np.where(size > np.maximum(3 * np.sqrt(size_variance), 0.5), size, np.nan)
    mean = np.clip(totals.combined(of.top)[0] / size, of.low, of.high)
    return Weighted(
        mean,
        size,
        _sampling(of, squared, mean) / size**2,
        totals.combined(of.top - mean * of.bottom)[1] / size**2,
        (mean - of.low) * (of.high - mean) * np.asarray(fit_variance),
    )


def weighted_total(of: Quantity, totals: Noisy, squared: Noisy, fit_variance: ArrayLike) -> Weighted:
    total, noise = totals.combined(of.top)
    size, origin = totals.generous(of.bottom), np.zeros(len(total))
    fit = size * _squares(of, totals, origin) * np.asarray(fit_variance)
    return Weighted(total, size, _sampling(of, squared, origin), noise, fit)


def _squares(of: Quantity, totals: Noisy, centre: Floats) -> Floats:
    """The most that squared distances from `centre` add up to: as if each value lay at an end."""
    width = of.high - of.low
    if not width:
        return totals.generous(of.bottom) * (of.high - centre) ** 2
    at_high = totals.generous((of.top - of.low * of.bottom) / width)
    at_low = totals.generous((of.high * of.bottom - of.top) / width)
    return at_high * (of.high - centre) ** 2 + at_low * (centre - of.low) ** 2


def _sampling(of: Quantity, squared: Noisy, centre: Floats) -> Floats:
    """People opt in, not rows, and the square of a sum of k rows is at most k times their squares."""
    by_rows = of.rows * _squares(of, squared, centre)
    if of.reach is None or of.rows <= 1:
        return by_rows
    counted = squared.generous(of.bottom)
    by_reach = of.reach * (squared.generous(of.top) if of.low >= 0 else of.reach * counted)
    return np.minimum(by_rows, (1 if of.low >= 0 else 2) * (by_reach + centre**2 * of.rows * counted))


def hidden_mean(
    low: Floats, high: Floats, least: Floats, most: Floats, whole_cells: ArrayLike, gamma: float
) -> tuple[Floats, Floats]:
    """Where a mean may lie if each true weight is within a factor `gamma` of the model's.

    Values lie from `least` to `most`. A group made of whole cells keeps its total weight, which narrows it.
    """
    width = np.where(most > least, most - least, 1)
    lo, hi = (np.clip((end - least) / width, 0, 1) for end in (low, high))
    below = np.where(
        whole_cells, np.maximum(lo / gamma, 1 - gamma * (1 - lo)), lo / (lo + gamma**2 * (1 - lo))
    )
    above = np.where(
        whole_cells, np.minimum(gamma * hi, 1 - (1 - hi) / gamma), hi / (hi + (1 - hi) / gamma**2)
    )
    return np.minimum(least + below * width, low), np.maximum(least + above * width, high)


def hidden_total(low: Floats, high: Floats, least: Floats, gamma: float) -> tuple[Floats, Floats]:
    """As `hidden_mean`, for a total whose negative values add up to no less than `least`."""
    below = np.maximum(low - least, 0) / gamma + least * gamma
    above = np.maximum(high - least, 0) * gamma + least / gamma
    return np.minimum(below, low), np.maximum(above, high)
