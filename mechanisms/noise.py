"""Integer Laplace and Gaussian noise, drawn by OpenDP's exact samplers.

Privacy: if one person moves a vector of integers by at most `sensitivity` in L1, discrete Laplace noise of
scale sensitivity / epsilon is epsilon-DP. If by that much in L2, discrete Gaussian noise of scale
sensitivity / sqrt(2 rho) is rho-zCDP. Scales are rounded up. Floats appear only after the noise is added.
"""

import math
import secrets
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from statistics import NormalDist
from typing import ClassVar, Literal

import numpy as np

from mechanisms.arrays import BigInts, Floats, Ints
from policy.errors import Refused

Norm = Literal[1, 2]

# OpenDP saturates at 2**63, which a draw at this scale reaches with probability exp(-2048).
MAX_SCALE = 2.0**52
_ROUND_UP = 1 + 2.0**-49  # covers the few float operations behind a scale
_SENSITIVITY_BITS = 40
_SCALE_BITS = 48
_STEP_BITS = 30
_WORTH_A_THREAD = 128
_helpers = ThreadPoolExecutor(thread_name_prefix="hushql-noise")


class Noise(ABC):
    """A distribution of noise, given by its privacy cost. It draws nothing itself."""

    norm: ClassVar[Norm]

    @abstractmethod
    def scale(self, sensitivity: float | Fraction) -> float: ...

    @abstractmethod
    def std(self, sensitivity: float | Fraction) -> float:
        """The standard deviation. Integer noise at a scale near 1 or below has a little less."""

    @abstractmethod
    def half_width(self, sensitivity: float | Fraction, miss: float = 0.05) -> float:
        """The noise exceeds this with probability `miss`. Round it up for the integer noise."""

    @abstractmethod
    def exceeded(self, nats: float, draws: int = 1) -> float:
        """At a sensitivity of 1, what `draws` draws add up to with a chance of under about exp(-nats)."""

    @abstractmethod
    def nats(self, values: Floats, stored: Floats | float = 0) -> Floats:
        """The inverse of `exceeded`, for one draw of either sign plus normal noise of variance `stored`."""


@dataclass(frozen=True)
class Laplace(Noise):
    epsilon: float
    norm: ClassVar[Norm] = 1

    def __post_init__(self) -> None:
        _check_cost("epsilon", self.epsilon)

    def scale(self, sensitivity: float | Fraction) -> float:
        return float(sensitivity) / self.epsilon * _ROUND_UP

    def std(self, sensitivity: float | Fraction) -> float:
        return math.sqrt(2) * self.scale(sensitivity)

    def half_width(self, sensitivity: float | Fraction, miss: float = 0.05) -> float:
        return -math.log(miss) * self.scale(sensitivity)

    def exceeded(self, nats: float, draws: int = 1) -> float:
        return math.sqrt(nats * (nats + 4 * (draws - 1))) * self.scale(1)

    def nats(self, values: Floats, stored: Floats | float = 0) -> Floats:
        shift = stored / self.scale(1)
        # This is hypot - shift. That difference would round to 0 at a large epsilon.
        size = np.maximum(np.hypot(values, shift) + shift, sys.float_info.min)
        return np.asarray(values / size * values / self.scale(1))


@dataclass(frozen=True)
class Gaussian(Noise):
    rho: float
    norm: ClassVar[Norm] = 2

    def __post_init__(self) -> None:
        _check_cost("rho", self.rho)

    def scale(self, sensitivity: float | Fraction) -> float:
        return float(sensitivity) / math.sqrt(2 * self.rho) * _ROUND_UP

    def std(self, sensitivity: float | Fraction) -> float:
        return self.scale(sensitivity)

    def half_width(self, sensitivity: float | Fraction, miss: float = 0.05) -> float:
        return -NormalDist().inv_cdf(miss / 2) * self.scale(sensitivity)

    def exceeded(self, nats: float, draws: int = 1) -> float:
        return math.sqrt(2 * nats * draws) * self.scale(1)

    def nats(self, values: Floats, stored: Floats | float = 0) -> Floats:
        return np.asarray((values / np.hypot(self.scale(1), np.sqrt(stored))) ** 2 / 2)


@dataclass(frozen=True)
class Spread:
    """All the noise in some released values, in units of the sensitivity. It draws nothing.

    Each value holds `draws` draws of `noise`, multiplied by `times`, and noise at rest of variance `stored`.
    """

    noise: Noise
    stored: Floats
    times: float = 1
    draws: int = 1

    def __getitem__(self, index: int) -> "Spread":
        return Spread(self.noise, self.stored[index], self.times, self.draws)

    @property
    def std(self) -> Floats:
        return self._with_stored(self.noise.std(1) * math.sqrt(self.draws), 1)

    @property
    def half_width(self) -> Floats:
        return self._with_stored(self.noise.half_width(1) * math.sqrt(self.draws), 1.96)

    def exceeded(self, nats: float, values: int = 1) -> Floats:
        """What the noise of so many values adds up to with a chance of under about exp(-nats)."""
        return self._with_stored(self.noise.exceeded(nats, self.draws * values), math.sqrt(2 * nats * values))

    def nats(self, values: Floats) -> Floats:
        return self.noise.nats(values / self.times, self.stored / self.times**2)

    def _with_stored(self, drawn: float, deviations: float) -> Floats:
        return np.asarray(np.hypot(self.times * drawn, deviations * np.sqrt(self.stored)))


def root_above(square: Fraction) -> Fraction:
    """At least the square root, and at most a billionth more: an L2 sensitivity from its square."""
    scale = square.denominator << 30
    return Fraction(math.isqrt(int(square * scale**2) - 1) + 1, scale) if square else square


def noisy_integers(totals: BigInts, sensitivity: int, noise: Noise) -> BigInts:
    """Noisy integers: int64 if `totals` is and they surely fit, else Python ints."""
    totals = np.asarray(totals)
    if totals.size == 0 or sensitivity == 0:
        return totals.copy()
    if totals.dtype.kind not in "iuO" or sensitivity < 0:
        raise ValueError("Noise needs integer totals and a sensitivity that is not negative.")
    scale = noise.scale(sensitivity)
    if scale > MAX_SCALE:
        raise Refused("Epsilon is too small to draw noise for this query.", "Use a larger epsilon.")
    # Drawn on zeros and added here, because OpenDP's own addition would saturate.
    draws = _draw(noise.norm, scale, totals.size).reshape(totals.shape)
    if totals.dtype.kind == "i" and _is_small(totals) and _is_small(draws):
        return np.asarray(totals + draws)
    return np.asarray(totals.astype(object) + draws.astype(object), dtype=object)


def noisy_sums(
    parts: Sequence[tuple[BigInts, Fraction]],
    sensitivity: Fraction,
    noise: Noise,
    groups: int,
    among: int = 0,
) -> Floats:
    """Each group's sum of totals * unit over the parts, noised once.

    The exact sums are floored onto a grid that depends only on the sensitivity and the noise. Flooring moves
    the difference between neighbours by under one step in each group, which is added to the sensitivity.
    Where the groups are some of a longer vector that is drawn in several calls, `among` is its length.
    """
    if sensitivity == 0:
        numerators, denominator = _exact_sums(parts, Fraction(1), groups)
        return np.asarray(numerators / denominator, dtype=np.float64)
    magnitude = sensitivity.numerator.bit_length() - sensitivity.denominator.bit_length()
    exponent = magnitude + max(-_SENSITIVITY_BITS, math.frexp(noise.scale(1))[1] - _SCALE_BITS)
    step = Fraction(2) ** exponent
    numerators, denominator = _exact_sums(parts, step, groups)
    rounding = max(groups, among) if noise.norm == 1 else math.isqrt(max(groups, among)) + 1
    steps = noisy_integers(numerators // denominator, math.ceil(sensitivity / step) + rounding, noise)
    with np.errstate(over="ignore"):
        values = np.ldexp(steps.astype(np.float64), exponent)
    return np.asarray(np.clip(values, -sys.float_info.max, sys.float_info.max))


def noisy_units(totals: BigInts, sensitivity: Fraction, noise: Noise) -> BigInts:
    """The totals plus whole noise that does not depend on them, at any scale.

    It is drawn in coarse steps, with a uniform part of one step. That part makes the result's remainder
    uniform whatever the totals are. Given it, the rest is noise on totals that were rounded to steps.
    """
    step, count = max(math.floor(sensitivity) >> _STEP_BITS, 1), len(totals)
    rounding = count if noise.norm == 1 else math.isqrt(count) + 1
    steps = noisy_integers(np.zeros(count, dtype=object), math.ceil(sensitivity / step) + rounding, noise)
    parts = np.array([secrets.randbelow(step) - step // 2 for _ in range(count)], dtype=object)
    return np.asarray(totals + steps * step + parts)


def _exact_sums(
    parts: Sequence[tuple[BigInts, Fraction]], step: Fraction, groups: int
) -> tuple[BigInts, int]:
    """The sums counted in steps: Python ints over one denominator."""
    denominator = math.lcm(*((unit / step).denominator for _, unit in parts))
    numerators = np.zeros(groups, dtype=object)
    for totals, unit in parts:
        if len(totals) != groups or (groups and totals.dtype.kind not in "iuO"):
            raise ValueError("Each part needs one integer total for each group.")
        numerators += totals.astype(object) * int(unit / step * denominator)
    return numerators, denominator


def _draw(norm: Norm, scale: float, count: int) -> Ints:
    """Independent draws. The sampler is slow and lets other threads run, so many are made in two halves."""
    sampler = _sampler(norm, scale)

    def draws(count: int) -> list[int]:
        return sampler(np.zeros(count, np.int64))

    if count < _WORTH_A_THREAD:
        return np.array(draws(count), np.int64)
    second = _helpers.submit(draws, count // 2)
    first = draws(count - count // 2)
    return np.array(first + (draws(count // 2) if second.cancel() else second.result()), np.int64)


@lru_cache(maxsize=256)
def _sampler(norm: Norm, scale: float) -> Callable[[Ints], list[int]]:
    # Imported here: commands that draw no noise should not wait for OpenDP to load.
    from opendp.domains import atom_domain, vector_domain
    from opendp.measurements import make_gaussian, make_laplace
    from opendp.metrics import l1_distance, l2_distance
    from opendp.mod import enable_features

    enable_features("contrib")
    make, distance = (make_laplace, l1_distance) if norm == 1 else (make_gaussian, l2_distance)
    sampler: Callable[[Ints], list[int]] = make(vector_domain(atom_domain(T="i64")), distance(T="i64"), scale)
    return sampler


def _is_small(values: BigInts) -> bool:
    return int(values.min()) > -(2**62) and int(values.max()) < 2**62


def _check_cost(name: str, value: float) -> None:
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be positive and finite, not {value}.")
