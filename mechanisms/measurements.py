"""The only way from private totals to released values: each function opens a `Bounded`, and pays for it.

Privacy: each spends the allowance that it is given, and scales its randomness to that allowance and to the
totals' sensitivity. Only `exceeds` was paid for beforehand. The argument for each mechanism is at the top of
the file that it comes from.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any, TypeVar

import numpy as np

from mechanisms import bands, bounds, flipping, keys, quantiles, sparse_vector, votes
from mechanisms.allowance import Allowance
from mechanisms.arrays import BigInts, Bools, Floats, Ints
from mechanisms.bounded import Bounded
from mechanisms.delay import Added, Delay
from mechanisms.noise import Gaussian, Noise, noisy_integers, noisy_sums, noisy_units

T = TypeVar("T")
Histograms = Sequence[tuple[Ints, Ints]]
"""For each group, the bins that have any weight, and their weights."""


def add_noise(totals: Bounded[bands.Parts], allowance: Allowance, count: int) -> Floats:
    """`count` noisy sums. Each part has a whole number for each of them."""
    return noisy_sums(totals._exact, Fraction(totals.sensitivity), _pay_for_sums(totals, allowance), count)


def add_noise_in_units(totals: Bounded[bands.Parts], allowance: Allowance) -> BigInts:
    """For totals of one part, in its unit. Nothing is rounded, so the result has the same sensitivity."""
    ((exact, unit),) = totals._exact
    return noisy_units(exact, Fraction(totals.sensitivity) / unit, _pay_noise(totals, allowance))


def add_whole_noise(totals: Bounded[BigInts], allowance: Allowance) -> BigInts:
    return noisy_integers(totals._exact, math.ceil(totals.sensitivity), _pay_noise(totals, allowance))


def add_noise_in_bands(totals: Bounded[bands.Parts], allowance: Allowance, **public: Any) -> bands.NoisyBands:
    noise = _pay_for_sums(totals, allowance)
    return bands.add_noise(totals._exact, Fraction(totals.sensitivity), noise, **public)


def choose_bound(rung_counts: Bounded[Ints], allowance: Allowance, **public: Any) -> bounds.Choice:
    """Takes only what the choice turns out to need, and leaves the rest in the allowance."""
    epsilon = allowance.step_epsilon
    choice = bounds.choose_bound(
        _for_pure_dp(rung_counts), epsilon=epsilon / rung_counts.sensitivity, **public
    )
    if choice.epsilon_spent:
        share = Fraction(choice.epsilon_spent) * rung_counts.sensitivity / Fraction(epsilon)
        allowance.take(allowance.epsilon * share).spend("a bound")
    return choice


def choose_chunk_bound(rung_counts: Bounded[Ints], allowance: Allowance, **public: Any) -> float:
    epsilon = _pay_pure(allowance, "a bound for one chunk") / rung_counts.sensitivity
    return bounds.choose_chunk_bound(_for_pure_dp(rung_counts), epsilon=epsilon, **public)


def threshold(allowance: Allowance) -> sparse_vector.Threshold:
    """Pays for all the questions that `exceeds` will put to it."""
    return sparse_vector.draw_threshold(_pay_pure(allowance, "a test"))


def exceeds(score: Bounded[BigInts], paid: sparse_vector.Threshold) -> bool:
    """After one yes, the threshold must never be used again."""
    return sparse_vector.exceeds(int(_for_pure_dp(score).item()), score.sensitivity, paid)


def select_keys(weights: Bounded[Ints], allowance: Allowance, *, max_weight: int, max_groups: int) -> Bools:
    """Which keys may be shown. A person gives at most `max_weight` to each of at most `max_groups` keys."""
    log_delta = allowance.step_log_delta
    return keys.select_keys(
        _for_pure_dp(weights),
        epsilon=_pay_pure(allowance, "private keys"),
        log_delta=log_delta,
        total_weight=math.ceil(weights.sensitivity),
        max_weight=max_weight,
        max_groups=max_groups,
    )


def select_keys_by_gaussian(
    weights: Bounded[Ints], for_noise: Allowance, for_threshold: Allowance, *, max_groups: int
) -> Bools:
    """Like `select_keys`, for one of many selections that share a rho. `for_threshold` holds only delta."""
    noise, total = _pay_noise(weights, for_noise), math.ceil(weights.sensitivity)
    log_delta = for_threshold.spend("a threshold").step_log_delta
    needed = keys.gaussian_threshold(noise, log_delta, total, max_groups)
    return np.asarray((weights._exact > 0) & (noisy_integers(weights._exact, total, noise) >= needed))


def quantile(histograms: Bounded[Histograms], allowance: Allowance, **public: Any) -> quantiles.Quantiles:
    epsilon, sensitivity = allowance.step_epsilon, math.ceil(histograms.sensitivity)
    _pay_pure(allowance.take(allowance.epsilon * Fraction(quantiles.TOTAL_SHARE)), "a quantile's weights")
    _pay_pure(allowance, "a quantile", is_selection=True)
    return quantiles.private_quantiles(
        _for_pure_dp(histograms), epsilon=epsilon, sensitivity=sensitivity, **public
    )


def flip_bits(bitmaps: Bounded[Iterable[Bools]], allowance: Allowance) -> tuple[Iterator[Bools], float]:
    """The flipped bitmaps, and the epsilon of each bit. Below the least that is usable, there are none."""
    epsilon = math.nextafter(_pay_pure(allowance, "sketches") / max(math.ceil(bitmaps.sensitivity), 1), 0)
    usable = _for_pure_dp(bitmaps) if epsilon >= flipping.MIN_EPSILON else ()
    return (flipping.flip(bits, flipping.flip_chance(epsilon)) for bits in usable), epsilon


def vote(tallies: Bounded[Ints], allowance: Allowance) -> int:
    """The class that wins a noisy vote."""
    epsilon = _pay_pure(allowance, "a vote", is_selection=True)
    return votes.noisy_vote(_for_pure_dp(tallies), epsilon, math.ceil(tallies.sensitivity))


def delay(added: Added, allowance: Allowance) -> Delay:
    """The delay that hides work to which one person adds so much time."""
    return Delay(added, _pay_pure(allowance, "the delay"))


def _pay_noise(totals: Bounded[object], allowance: Allowance) -> Noise:
    if allowance.only_for_sums:
        raise ValueError("This rho holds only for noise on the fine grid of sums.")
    return _pay_for_sums(totals, allowance)


def _pay_for_sums(totals: Bounded[object], allowance: Allowance) -> Noise:
    noise = allowance.spend("noise").noise
    if totals.norm > noise.norm:
        raise ValueError("Totals that are bounded only in L2 need Gaussian noise.")
    return noise


def _pay_pure(allowance: Allowance, what: str, *, is_selection: bool = False) -> float:
    paid = allowance.spend(what, is_selection=is_selection)
    if isinstance(paid.noise, Gaussian):
        raise ValueError(f"An allowance that was converted to zCDP can't pay for {what}.")
    return paid.step_epsilon


def _for_pure_dp(value: Bounded[T]) -> T:
    if value.norm != 1:
        raise ValueError("This mechanism needs a bound in L1.")
    return value._exact
