from fractions import Fraction

import numpy as np
import pytest

from mechanisms import measurements
from mechanisms.allowance import Allowance, Overspent, float_at_most
from mechanisms.bounded import Bounded
from mechanisms.cost import epsilon_for


def test_what_is_handed_on_is_gone():
    whole = Allowance(1, Fraction(1, 100))
    half = whole.part(0.5)
    assert [each.epsilon for each in whole.split([1, 3])] == [Fraction(1, 8), Fraction(3, 8)]
    for overspend in (lambda: whole.part(0.01), lambda: half.take(0, 1e-9), lambda: half.take(-1)):
        with pytest.raises(Overspent):
            overspend()
    half.spend("once")
    with pytest.raises(Overspent):
        half.spend("twice")
    assert [(draw.what, draw.epsilon) for draw in whole.draws] == [("once", 0.5)]


def test_gaussian_parts_compose_to_what_was_converted():
    parts = Allowance(1, 1e-6).as_gaussian().split([1, 2, 3])
    assert epsilon_for(sum(part.noise.rho for part in parts), 1e-6) == pytest.approx(1)
    with pytest.raises(ValueError, match="zCDP"):
        measurements.vote(Bounded(np.array([1, 2]), 2), parts[0])


def test_two_steps_cost_what_group_privacy_says():
    two = Allowance(1, 1e-6).in_steps(2)
    assert two.noise.epsilon == 0.5
    assert np.exp(two.step_log_delta) * (1 + np.exp(0.5)) == pytest.approx(1e-6)
    assert two.as_gaussian().noise.rho == pytest.approx(Allowance(1, 1e-6).as_gaussian().noise.rho / 4)


def test_a_bound_in_l2_takes_no_laplace_noise():
    with pytest.raises(ValueError, match="Gaussian"):
        measurements.add_whole_noise(Bounded(np.array([1]), 1, 2), Allowance(1))


def test_costs_are_rounded_down():
    assert all(float_at_most(Fraction(n, 10)) <= Fraction(n, 10) for n in range(99))
