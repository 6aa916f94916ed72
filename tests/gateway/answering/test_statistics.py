import math

import numpy as np
import pytest

from gateway.answering.results.span import Span
from gateway.answering.results.statistics import Total, estimate
from rewriter.plan import UNBOUNDED
from tests.support import releases

DATA = np.random.default_rng(0)
X = DATA.uniform(0, 10, 2000)
Y = X / 2 + DATA.uniform(-3, 3, 2000)
SUMS = {"n": len(X), "x": X.sum(), "y": Y.sum(), "xy": X @ Y, "xx": X @ X, "yy": Y @ Y}
BOUNDS = {"n": 1, "x": 10, "y": 8, "xy": 80, "xx": 100, "yy": 64}
EXACT = {
    "avg": ("n x", X.mean()),
    "var_pop": ("n x xx", X.var()),
    "var_samp": ("n x xx", X.var(ddof=1)),
    "stddev_pop": ("n x xx", X.std()),
    "stddev_samp": ("n x xx", X.std(ddof=1)),
    "covar_pop": ("n x y xy", np.cov(X, Y, ddof=0)[0, 1]),
    "covar_samp": ("n x y xy", np.cov(X, Y)[0, 1]),
    "corr": ("n x y xy xx yy", np.corrcoef(X, Y)[0, 1]),
}


def noisy(name, value, noise=0.0, lost=0.0, starved=False, **declared):
    value = np.atleast_1d(np.asarray(value, float))
    measure = releases.count() if name == "n" else releases.total(name, **declared)
    zeros = np.zeros_like(value)
    return Total(measure, value, zeros + noise, Span(zeros, zeros + lost), zeros, starved)


def simulate(kind, scale):
    rng = np.random.default_rng(1)
    totals = []
    for name in EXACT[kind][0].split():
        own_scale = scale * BOUNDS[name]
        totals.append(noisy(name, rng.laplace(SUMS[name], own_scale, 4000), own_scale * math.log(20)))
    return estimate(kind, totals)


def ends(found):
    return found.low[0], found.value[0], found.high[0]


@pytest.mark.parametrize("kind", EXACT)
def test_without_noise_a_statistic_is_exact(kind):
    assert ends(simulate(kind, 0)) == pytest.approx([EXACT[kind][1]] * 3)


@pytest.mark.parametrize("kind", EXACT)
@pytest.mark.parametrize("scale", [1, 20, 150, 1000, 100_000])
def test_intervals_hold_the_exact_answer_at_any_noise(kind, scale):
    found, exact = simulate(kind, scale), EXACT[kind][1]
    assert np.isfinite([found.low, found.value, found.high]).all()
    assert ((found.low <= found.value) & (found.value <= found.high)).all()
    assert np.mean((found.low <= exact) & (exact <= found.high)) >= 0.93


@pytest.mark.parametrize("kind", EXACT)
def test_intervals_are_not_needlessly_wide(kind):
    found = simulate(kind, 2)
    needed = np.quantile(np.abs(found.value - EXACT[kind][1]), 0.95)
    assert np.median(found.high - found.low) / 2 < 1.2 * needed


def test_counts_are_whole_and_never_negative():
    assert ends(estimate("total", [noisy("n", 10.4, noise=3)])) == (8, 10, 13)
    assert ends(estimate("total", [noisy("n", -9, noise=3)])) == (0, 0, 3)
    assert ends(estimate("total", [noisy("n", 10.001, noise=0.0001)])) == (10, 10, 10)


def test_clipping_widens_only_the_side_it_hides():
    assert ends(estimate("total", [noisy("x", 100, noise=5, lost=20)])) == (95, 100, 125)
    assert ends(estimate("avg", [noisy("n", 10), noisy("x", 100, lost=20)])) == (10, 10, 12)
    assert ends(estimate("avg", [noisy("n", 10, lost=10), noisy("x", 100)])) == (5, 10, 10)


def test_a_starved_total_leaves_its_side_open_and_an_average_its_whole_range():
    declared = noisy("x", 100, noise=5, starved=True, low=0, high=50)
    assert ends(estimate("total", [declared])) == (95, 100, UNBOUNDED)
    assert ends(estimate("avg", [noisy("n", 10), declared])) == (0, 10, 50)


def test_a_starved_sum_of_unknown_scale_is_null():
    unknown = noisy("x", 100, noise=5, starved=True)
    assert np.isnan(
        [ends(estimate("total", [unknown])), ends(estimate("avg", [noisy("n", 10), unknown]))]
    ).all()


def test_a_variance_stays_in_range_and_keeps_an_interval():
    low, value, high = ends(estimate("var_pop", [noisy("n", 20), noisy("x", 800), noisy("xx", 0, noise=200)]))
    assert (low, value, high) == (0, 0, pytest.approx(10))
    wild = [noisy("n", 20), noisy("x", 0, low=0, high=10), noisy("xx", 1e9)]
    assert estimate("var_pop", wild).value[0] == 25


def test_a_correlation_without_spread_says_that_nothing_is_known():
    totals = [noisy(name, value) for name, value in zip(SUMS, [4, 8, 8, 17, 15, 20], strict=True)]
    assert ends(estimate("corr", totals)) == (-1, 0, 1)


def test_one_total_in_two_places_moves_in_both():
    n, x, xx = noisy("n", 100), noisy("x", 500, noise=5), noisy("xx", 4000)
    assert ends(estimate("covar_pop", [n, x, x, xx])) == pytest.approx(ends(estimate("var_pop", [n, x, xx])))
