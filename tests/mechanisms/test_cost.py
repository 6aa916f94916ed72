import math

import pytest
from opendp import combinators, domains, measurements, metrics, mod

from mechanisms.cost import epsilon_for, rho_for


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
