import math
from decimal import Decimal as D
from functools import cache

import pytest

from gateway.ledger.accounting import Amount, Totals
from mechanisms.cost import Cost, epsilon_for, rho_for

LIMIT = Amount(D(10), D("1e-4"))


def laplace(epsilon, delta="0"):
    return Cost(D(epsilon), D(delta), D(epsilon) ** 2 / 2, D(delta))


def gaussian(epsilon, delta):
    return Cost(D(epsilon), D(delta), D(rho_for(float(epsilon), float(delta))), D(0))


def admitted(costs, limit=LIMIT):
    """How many are admitted before the first refusal, and the totals then."""
    totals = Totals()
    for count, cost in enumerate(costs):
        after = totals.plus(cost, limit, "zcdp")
        if not after.fits(limit):
            return count, totals
        assert after.spent(limit).epsilon >= totals.spent(limit).epsilon
        totals = after
    return len(costs), totals


@pytest.mark.parametrize("cost", [laplace("0.1"), gaussian("1", "1e-6")])
def test_zcdp_admits_more_small_queries_and_reports_the_converted_figure(cost):
    count, totals = admitted([cost] * 1000)
    assert count == int(rho_for(10, 5e-5) / float(cost.rho)) > 2 * 10 / cost.epsilon
    assert float(totals.spent(LIMIT).epsilon) == pytest.approx(epsilon_for(float(count * cost.rho), 5e-5))
    assert totals.spent(LIMIT).delta == D("5e-5")


def test_key_selection_gets_half_of_delta():
    assert admitted([laplace("0.1", "1e-5")] * 10)[0] == 5


@pytest.mark.parametrize("cost", [laplace("10"), laplace("10", "1e-4"), gaussian("10", "1e-4")])
def test_a_first_query_may_use_the_whole_budget(cost):
    count, totals = admitted([cost, laplace("0.001")])
    assert count == 1
    assert totals.spent(LIMIT) == (cost.epsilon, cost.delta)


def test_a_later_query_cannot_switch_to_the_basic_rule():
    assert admitted([laplace("0.1"), gaussian("9.9", "1e-4")])[0] == 1
    assert admitted([gaussian("0.1", "1e-6"), laplace("9")])[0] == 1


def test_without_delta_zcdp_is_plain_addition():
    assert admitted([laplace("0.1")] * 200, Amount(D(10), D(0)))[0] == 100


def test_a_cost_that_states_no_rho_is_not_free():
    assert admitted([Cost(D("0.1"), D(0))] * 1000)[0] == admitted([laplace("0.1")] * 1000)[0]


def test_the_best_adaptive_attack_stays_within_the_budget():
    """Randomized response is the worst pure mechanism. Search all strategies over three sizes of it."""
    limit = Amount(D(2), D("0.05"))

    @cache
    def worst_delta(totals, loss):
        best = max(0.0, 1 - math.exp(limit.epsilon - loss))
        for epsilon in (D("0.2"), D("0.6"), D("1.8")):
            after = totals.plus(laplace(epsilon), limit, "zcdp")
            if after.fits(limit):
                truth = 1 / (1 + math.exp(-epsilon))
                up, down = worst_delta(after, loss + epsilon), worst_delta(after, loss - epsilon)
                best = max(best, truth * up + (1 - truth) * down)
        return best

    assert 0 < worst_delta(Totals(), D(0)) <= limit.delta / 2
