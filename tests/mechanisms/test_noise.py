import math
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from mechanisms import noise as noise_module
from mechanisms.grid import grid_for
from mechanisms.noise import Gaussian, Laplace, noisy_integers, noisy_sums
from policy.errors import Refused

DRAWS = 12_000
CHANCE = 1e-8


def integer_fit(draws, norm, scale):
    """The p-value of a chi-square test against the discrete distribution, with the tails pooled."""
    support = np.arange(-400, 401)
    mass = np.exp(-np.abs(support) / scale if norm == 1 else -((support / scale) ** 2) / 2)
    expected = np.bincount(np.clip(support, -6, 6) + 6, mass / mass.sum()) * len(draws)
    return stats.chisquare(np.bincount(np.clip(draws, -6, 6) + 6, minlength=13), expected).pvalue


@pytest.mark.parametrize("noise", [Laplace(0.5), Gaussian(0.125)])
def test_integer_noise_fits_its_scale_and_no_other(noise):
    draws = noisy_integers(np.full(DRAWS, 1000), 2, noise) - 1000
    assert integer_fit(draws, noise.norm, 4) > CHANCE
    assert integer_fit(draws, noise.norm, 4 * 0.7) < CHANCE
    assert integer_fit(draws, noise.norm, 4 * 1.3) < CHANCE


@pytest.mark.parametrize(("noise", "family"), [(Laplace(0.5), stats.laplace), (Gaussian(0.125), stats.norm)])
def test_noisy_sums_fit_their_scale_and_interval(noise, family):
    parts = [(np.full(DRAWS, 300), Fraction(1, 3)), (np.full(DRAWS, -7), Fraction(2))]
    errors = noisy_sums(parts, Fraction(5, 2), noise, DRAWS) - 86
    assert stats.kstest(errors, family(scale=5).cdf).pvalue > CHANCE
    for wrong in (0.7, 1.3):
        assert stats.kstest(abs(errors), lambda x, w=wrong: 2 * family.cdf(x / 5 / w) - 1).pvalue < CHANCE
    assert np.mean(abs(errors) <= noise.half_width(2.5)) == pytest.approx(0.95, abs=0.013)
    assert errors.std() == pytest.approx(noise.std(2.5), rel=0.07)


@pytest.mark.parametrize("cost", [1e-6, 0.1, 1 / 3, 0.7, 1e5])
@pytest.mark.parametrize("sensitivity", [1, 3, 2**40 + 1, 2**53 + 1])
def test_scales_are_rounded_up(cost, sensitivity):
    assert Fraction(Laplace(cost).scale(sensitivity)) * Fraction(cost) >= sensitivity
    assert Fraction(Gaussian(cost).scale(sensitivity)) ** 2 * 2 * Fraction(cost) >= sensitivity**2


def test_large_totals_neither_wrap_nor_saturate():
    for totals in (np.full(200, 2**63 - 1), np.full(200, 2**100, dtype=object)):
        errors = [int(noisy) - int(totals[0]) for noisy in noisy_integers(totals, 1, Laplace(0.1))]
        assert -500 < min(errors) < 0 < max(errors) < 500


@pytest.mark.parametrize("noise", [Laplace(1), Gaussian(1)])
def test_no_draw_repeats_between_threads_or_calls(noise):
    """By chance, two of these are alike once in a billion runs."""
    draws = [noisy_integers(np.zeros(301, np.int64), 2**48, noise) for _ in range(2)]
    assert len(np.unique(draws)) == 602


def test_shape_is_kept():
    assert noisy_integers(np.zeros((2, 3), dtype=np.int64), 1, Laplace(1)).shape == (2, 3)
    assert noisy_sums([], Fraction(1), Laplace(1), 0).shape == (0,)


def test_no_rows_still_get_noise():
    assert np.count_nonzero(noisy_sums([], Fraction(1), Laplace(1), 5)) >= 4


def test_zero_sensitivity_is_exact():
    assert noisy_sums([(np.array([3, 0]), Fraction(1, 4))], Fraction(0), Laplace(1), 2).tolist() == [0.75, 0]


@pytest.mark.parametrize("noise", [Laplace(1), Gaussian(1), Laplace(1e-9)])
def test_rounding_is_inside_the_stated_sensitivity(noise, monkeypatch):
    seen = []

    def spy(totals, sensitivity, _):
        seen.append((totals, sensitivity))
        return totals

    monkeypatch.setattr(noise_module, "noisy_integers", spy)
    rng = np.random.default_rng(0)
    for _ in range(100):
        totals = rng.integers(-(10**6), 10**6, 49)
        for neighbour in (totals, totals + 1):
            noisy_sums([(neighbour, Fraction(1, 77))], Fraction(49 if noise.norm == 1 else 7, 77), noise, 49)
        (before, stated), (after, _) = seen[-2:]
        assert sum(abs(step) ** noise.norm for step in after - before) <= stated**noise.norm


def test_extreme_inputs_give_finite_answers():
    huge = [(np.array([2**120], dtype=object), Fraction(10**300))]
    assert np.isfinite(noisy_sums(huge, Fraction(2**100 * 10**300), Laplace(1), 1)).all()
    assert np.isfinite(noisy_sums([], Fraction(2**100), Laplace(1e-12), 3)).all()


def test_a_scale_that_the_sampler_would_saturate_is_refused():
    with pytest.raises(Refused, match="too small"):
        noisy_integers(np.array([1]), 1, Laplace(1e-18))


@pytest.mark.parametrize("cost", [0, -1, math.inf, math.nan])
def test_a_bad_cost_is_an_error(cost):
    for family in (Laplace, Gaussian):
        with pytest.raises(ValueError, match="positive"):
            family(cost)


def test_float_totals_are_an_error():
    with pytest.raises(ValueError, match="integer"):
        noisy_integers(np.array([0.5]), 1, Laplace(1))
    with pytest.raises(ValueError, match="integer"):
        noisy_sums([(np.array([0.5]), Fraction(1))], Fraction(1), Laplace(1), 1)


def test_grid():
    assert [grid_for(bound) for bound in (1, 0.75, 1024, math.nextafter(1024, 0))] == [-30, -31, -20, -21]


def test_a_value_stands_out_from_noise_at_rest_at_any_epsilon():
    values = np.array([0.0, -30, 30])
    assert Laplace(2).nats(values) == pytest.approx([0, 60, 60])
    assert Laplace(1e12).nats(values, stored=9.0) == pytest.approx([0, 50, 50])
