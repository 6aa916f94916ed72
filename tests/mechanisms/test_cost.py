import math
from decimal import Decimal

import numpy as np
import pytest
from opendp import combinators, domains, measurements, metrics, mod

from mechanisms import exponential
from mechanisms.allowance import Allowance
from mechanisms.bounded import Bounded
from mechanisms.cost import analytic_rho_for, epsilon_for, rho_for, selection_cost
from mechanisms.measurements import add_whole_noise


def opendp_epsilon(rho, delta):
    mod.enable_features("contrib")
    space = domains.atom_domain(T="i64"), metrics.absolute_distance(T="i64")
    gaussian = measurements.make_gaussian(*space, 1 / math.sqrt(2 * rho))
    return combinators.make_zCDP_to_approxDP(gaussian).map(1).epsilon(delta)


@pytest.mark.parametrize("epsilon", [0.01, 1.0, 10.0, 300.0])
@pytest.mark.parametrize("delta", [1e-12, 1e-6, 1e-3])
def test_the_conversion_agrees_with_opendp(epsilon, delta):
    rho = rho_for(epsilon, delta)
    assert opendp_epsilon(rho, delta) == pytest.approx(epsilon, rel=1e-6)
    assert epsilon_for(rho, delta) == pytest.approx(epsilon, rel=1e-6)


@pytest.mark.parametrize("epsilon", [1e-6, 0.1, 1.0, 1e5, 1e9])
@pytest.mark.parametrize("delta", [1e-300, 1e-6, 0.1])
def test_a_round_trip_never_overspends(epsilon, delta):
    assert rho_for(epsilon, delta) > 0
    assert epsilon_for(rho_for(epsilon, delta), delta) <= epsilon


def test_zcdp_needs_a_delta():
    assert rho_for(1, 0) == 0
    assert epsilon_for(1, 0) == math.inf
    assert epsilon_for(0, 0) == 0


def integer_gaussian_delta(rho, epsilon, sensitivity=1000):
    """Added up from the probabilities themselves."""
    scale = sensitivity / math.sqrt(2 * rho)
    places = np.arange(-round(20 * scale), round(20 * scale))
    one, other = (np.exp(-(((places - centre) / scale) ** 2) / 2) for centre in (0, sensitivity))
    return np.maximum(one - math.exp(epsilon) * other, 0).sum() / one.sum()


@pytest.mark.parametrize("epsilon", [0.1, 1.0, 10.0])
@pytest.mark.parametrize("delta", [1e-12, 1e-6, 1e-3])
def test_the_analytic_rho_uses_all_of_delta_and_no_more(epsilon, delta):
    rho = analytic_rho_for(epsilon, delta)
    assert 0.999 * delta < integer_gaussian_delta(rho, epsilon) <= delta
    assert rho > 1.05 * rho_for(epsilon, delta)


@pytest.mark.parametrize(("epsilon", "delta"), [(1e-6, 1e-6), (1e5, 1e-6), (1, 1e-300), (1, 0.9), (1, 0)])
def test_extreme_amounts_convert_as_zcdp(epsilon, delta):
    assert analytic_rho_for(epsilon, delta) == rho_for(epsilon, delta)


def test_an_analytic_rho_buys_no_noise_on_a_coarse_grid():
    allowance = Allowance(1, 1e-6).as_gaussian(for_sums=True).in_steps(2).part(0.5)
    with pytest.raises(ValueError, match="fine grid"):
        add_whole_noise(Bounded(np.zeros(1, np.int64), 1), allowance)


@pytest.mark.parametrize("epsilon", [0.1, 1.0, 4.0])
def test_a_vote_diverges_by_nearly_its_rho_and_no_more(epsilon):
    rho, rate = float(selection_cost(Decimal(epsilon), 1).rho), exponential.rate_for(epsilon, 2)
    shares = []
    for lead in range(-20, 20):
        one, other = (exponential.weigh(np.array([lead + by, -by]), rate) for by in (0, 1))
        one, other = one / one.sum(), other / other.sum()
        for order in (1.01, 2, 10):
            shares.append(math.log((one**order * other ** (1 - order)).sum()) / (order - 1) / (order * rho))
    assert 0.75 < max(shares) <= 1
