import math

import pytest
from scipy import stats

from mechanisms import delay
from mechanisms.delay import DELTA, Added, Delay

DRAWS = 700


def fits(draws, distribution):
    return stats.kstest(draws, distribution.cdf).pvalue > 1e-7


def test_the_wait_is_laplace_noise_of_the_price_over_epsilon():
    wait = Delay(Added(0.002), 0.1)
    draws = [wait.draw() for _ in range(3 * DRAWS)]
    found = [fits(draws, stats.laplace(wait.shift, 0.02 * factor)) for factor in (0.5, 1, 2)]
    assert found == [False, True, False]


@pytest.mark.parametrize("epsilon", [0.00001, 0.05, 1, 10])
def test_the_shift_leaves_delta_for_the_waits_that_only_one_neighbour_can_have(epsilon):
    price = 0.003
    noise = stats.laplace(Delay(Added(price), epsilon).shift, price / epsilon)
    assert 0.4 * DELTA < (noise.cdf(price) - noise.cdf(0)) / noise.sf(0) <= DELTA


def test_a_huge_epsilon_waits_for_the_price():
    assert Delay(Added(0.5), 1e9).draw() == pytest.approx(0.5, rel=1e-6)


def test_a_wait_below_zero_is_drawn_again_and_not_cut_to_zero(monkeypatch):
    monkeypatch.setattr(delay, "DELTA", math.inf)  # no shift
    wait = Delay(Added(0.01), 1)
    assert fits([wait.draw() for _ in range(DRAWS)], stats.expon(0, 0.01))


def test_the_blur_grows_with_the_start_up_over_epsilon():
    wait = Delay(Added(1e-9, 0.01), 0.1)
    assert wait.mean == pytest.approx(0.03, rel=1e-4)
    draws = [wait.draw() for _ in range(DRAWS)]
    assert [fits(draws, stats.gamma(4, 0, mean / 4)) for mean in (0.02, 0.03, 0.04)] == [False, True, False]
