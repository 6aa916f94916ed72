import math
import random
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from gateway.answering.shares import allocate
from mechanisms.allowance import Allowance
from mechanisms.cost import analytic_rho_for
from mechanisms.noise import Gaussian
from policy.errors import Refused
from policy.types import DOUBLE
from rewriter.plan import Measure, Statistic
from tests.support.releases import DOMAIN, KEY, count, release, sealed, total

ONE, DELTA = Decimal(1), Decimal("1e-6")
HISTOGRAM = Measure("h", "histogram", DOUBLE)


def random_release(rng):
    measures = [
        rng.choice([count, total])(f"m{i}", bound=rng.choice([None, 3])) for i in range(rng.randint(0, 14))
    ]
    measures += [HISTOGRAM] * (rng.random() < 0.3)
    keys, domain = rng.choice([((), None), (KEY, None), (KEY, DOMAIN)]) if measures else (KEY, None)
    return release(*measures, keys=keys, domain=domain, stability=rng.choice([1, 2]))


@pytest.mark.parametrize("mechanism", ["laplace", "gaussian", "auto"])
def test_what_the_mechanisms_run_at_adds_up_to_the_cost(mechanism):
    rng = random.Random(1)
    for _ in range(100):
        releases = [random_release(rng) for _ in range(rng.randint(1, 4))]
        epsilon = Decimal(rng.choice(["0.0001", "0.3", "1", "7", "100000"]))
        allocation = allocate(releases, epsilon, DELTA, mechanism)

        cost, whole = allocation.cost, Allowance(allocation.cost.epsilon, allocation.cost.delta)

        pure, selected, noise_rho, key_delta = [], [], 0.0, 0.0
        for planned, funds in zip(releases, allocation.hand_out(whole), strict=True):
            steps = planned.stability
            for own in funds.measures.values():
                pure.append(Fraction(own.for_bound.step_epsilon) * steps)
                selected += pure[-1:] * (own.draw.measure.kind == "histogram")
                noise_rho += own.for_noise().noise.rho * steps**2 if own.draw.rho else 0
            if funds.keys.epsilon:
                pure.append(Fraction(funds.keys.step_epsilon) * steps)
                group_factor = np.logaddexp(0, funds.keys.step_epsilon) if steps == 2 else 0
                key_delta += math.exp(funds.keys.step_log_delta + group_factor)

        assert (cost.epsilon, whole.epsilon, whole.delta) == (epsilon, 0, 0)
        assert cost.delta == (DELTA if noise_rho or key_delta else 0)
        assert key_delta <= cost.rho_delta <= cost.delta
        left = Fraction(epsilon) - sum(pure)
        assert 0 <= left < (epsilon if noise_rho else epsilon / 1000) * Decimal("1.000001")
        if noise_rho:
            assert noise_rho == pytest.approx(analytic_rho_for(float(left), float(cost.delta) - key_delta))
        rho = float(sum(part**2 / 2 for part in pure) - sum(3 * part**2 / 8 for part in selected)) + noise_rho
        assert float(cost.rho) == pytest.approx(rho, rel=1e-9)


def test_keys_take_three_tenths_or_all_when_there_is_nothing_else():
    (budget,) = allocate([release(count(), total(), keys=KEY)], ONE, DELTA, "auto").releases
    assert [budget.keys, *(d.epsilon for d in budget.draws)] == [Fraction(n, 20) for n in (6, 7, 7)]
    assert allocate([release(keys=KEY)], ONE, DELTA, "auto").releases[0].keys == 1


def test_each_quantile_of_a_histogram_counts_as_a_draw():
    planned = release(count(), HISTOGRAM)
    planned = replace(planned, statistics=(*planned.statistics, Statistic("top", "max", ("h",))))
    (budget,) = allocate([planned], ONE, DELTA, "gaussian").releases
    assert [(d.epsilon, not d.rho) for d in budget.draws] == [
        (Fraction(1, 3), False),
        (Fraction(2, 3), True),
    ]


def test_a_sealed_measure_spends_nothing_on_a_bound():
    planned = release(count(), rows_sql=None, sealed=sealed(n=5))
    (draw,) = allocate([planned], ONE, DELTA, "gaussian").releases[0].draws
    assert draw.epsilon == draw.gaussian_epsilon
    assert Gaussian(float(draw.rho)).scale(1) == pytest.approx(4.2247, abs=1e-4)


@pytest.mark.parametrize(
    ("measures", "delta", "picked"),
    [(2, DELTA, "laplace"), (30, DELTA, "gaussian"), (30, Decimal(0), "laplace")],
)
def test_auto_picks_gaussian_only_for_many_measures(measures, delta, picked):
    planned = release(*(total(f"x{i}") for i in range(measures)))
    assert allocate([planned], ONE, delta, "auto").mechanism == picked


@pytest.mark.parametrize(
    ("planned", "mechanism"), [(release(count(), keys=KEY), "auto"), (release(count()), "gaussian")]
)
def test_what_needs_a_delta_is_refused_without_one(planned, mechanism):
    with pytest.raises(Refused, match="delta above 0"):
        allocate([planned], ONE, Decimal(0), mechanism)
