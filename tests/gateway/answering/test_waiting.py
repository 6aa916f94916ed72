"""The wait after a charge, on a clock that only the test moves."""

from contextlib import nullcontext
from decimal import Decimal
from types import SimpleNamespace

import pytest

from gateway.answering import waiting as module
from gateway.answering.waiting import plan_wait, waiting
from mechanisms.allowance import Allowance
from mechanisms.cost import Cost
from mechanisms.delay import Added, Delay
from policy.errors import TooLarge
from policy.model import Limits

DEADLINE = 100


@pytest.fixture
def ending(monkeypatch, waits):
    def ending(work, draws, failure=None, step=0):
        """When the request ends, and with what error."""
        clock, left = SimpleNamespace(now=0), iter(draws)
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
        monkeypatch.setattr(Delay, "draw", lambda _: next(left))
        try:
            with waiting(plan_wait(Added(0.001), Decimal(1), Limits()), Allowance(1), lambda: DEADLINE, step):
                clock.now = work
                if failure:
                    raise failure
        except (TooLarge, KeyError) as error:
            return work + waits.pop(), type(error)
        return work + waits.pop(), None

    return ending


def test_the_ending_follows_from_work_plus_delay(ending):
    assert ending(10, [89]) == ending(98, [1]) == (99, None)
    interrupted = ending(DEADLINE + 0.125, [1, 3], TooLarge("", ""))
    assert ending(10, [91, 3]) == ending(99, [50, 3]) == interrupted == (103.25, TooLarge)


def test_work_that_overruns_its_limit_is_delayed_too(ending):
    assert ending(200, [1, 3]) == (203, TooLarge)


def test_any_failure_is_held_back(ending):
    assert ending(10, [5], KeyError()) == (15, KeyError)


def test_padding_comes_on_top_of_the_delay(ending):
    assert [ending(6, [delay], step=7) for delay in (0.5, 2)] == [(7, None), (14, None)]
    assert ending(10, [5], KeyError(), step=7) == (21, KeyError)


@pytest.mark.parametrize(
    ("price", "epsilon", "percent"),
    [(1e-5, 100, 1), (1e-5, 1, 5), (1e-3, 1, 10), (0.01, 1, 27), (0.1, 1, 50), (1e-4, "0.0001", 60)],
)
def test_the_wait_takes_more_of_epsilon_the_longer_it_would_be(price, epsilon, percent):
    epsilon = Decimal(epsilon)
    wait = plan_wait(Added(price), epsilon, Limits())
    assert wait.epsilon == epsilon * percent / 100 == epsilon - wait.rest_of(epsilon)
    assert wait.delay.epsilon <= wait.epsilon
    rest = wait.rest_of(epsilon)
    cost = wait.cost + Cost(rest, Decimal(0), rest**2 / 2)
    assert cost == Cost(epsilon, Decimal(0), (rest**2 + wait.epsilon**2) / 2)


@pytest.mark.parametrize(("epsilon", "refused"), [("0.001", True), ("0.005", True), ("0.01", False)])
def test_too_long_a_wait_is_refused_with_an_epsilon_that_would_do(epsilon, refused):
    with pytest.raises(TooLarge, match="the limit is 30 s") if refused else nullcontext() as refusal:
        plan_wait(Added(0.01), Decimal(epsilon), Limits())
    assert not refused or "epsilon of 0.01 or more" in refusal.value.hint


def test_released_values_can_raise_the_price_and_never_lower_it():
    wait = plan_wait(Added(0.001, 0.002), Decimal(1), Limits())
    wait.cover(Added(0.003, 0.001), Limits())
    assert wait.delay.added == Added(0.003, 0.002)
