import math

import numpy as np
import pytest
from scipy import special, stats

from mechanisms import keys
from mechanisms.keys import WEIGHT_UNIT, select_keys, weight_limits
from mechanisms.noise import Laplace

LOG_DELTA = math.log(1e-6)


def select(weights, epsilon, log_delta=LOG_DELTA):
    max_weight, max_groups = weight_limits(epsilon)
    limits = {"total_weight": WEIGHT_UNIT, "max_weight": max_weight, "max_groups": max_groups}
    return select_keys(np.asarray(weights), epsilon=epsilon, log_delta=log_delta, **limits)


@pytest.mark.parametrize("epsilon", [0.01, 1, 10, 70, 1e5])
@pytest.mark.parametrize("log_delta", [-3, LOG_DELTA, -5000])
def test_a_person_alone_is_shown_with_probability_at_most_delta(epsilon, log_delta):
    max_weight, max_groups = weight_limits(epsilon)
    rate = keys.noise_rate(epsilon, log_delta, WEIGHT_UNIT, max_groups)
    needed = keys.threshold(rate, log_delta, WEIGHT_UNIT, max_weight, max_groups)
    assert rate * WEIGHT_UNIT < epsilon
    spreads = [np.full(n, min(max_weight, WEIGHT_UNIT // n)) for n in (1, 2, 3, 17, max_groups)]
    spare = WEIGHT_UNIT - max_groups
    spreads.append(1 + np.clip(spare - (max_weight - 1) * np.arange(max_groups), 0, max_weight - 1))
    worst = max(special.logsumexp(stats.dlaplace.logpmf(needed - w, rate)) for w in spreads)
    worst -= math.log(-math.expm1(-rate)) if math.isfinite(worst) else 0
    if math.isfinite(worst):  # scipy's mass function underflows at the smallest delta
        assert log_delta - 0.3 < worst <= log_delta
    ours = max(special.logsumexp(keys.log_crossing_chances(w, needed, rate)) for w in spreads)
    assert log_delta - 0.3 < ours <= log_delta


def test_the_threshold_is_rounded_up():
    log_delta = -36.3 - math.log1p(math.exp(-1))  # the exact threshold is 37.3
    assert keys.threshold(1.0, log_delta, 1, 1, 1) == 38


def test_coins_match_thresholded_integer_noise_at_this_scale_and_no_other():
    limits = {"total_weight": 3, "max_weight": 3, "max_groups": 1}
    needed = keys.threshold(keys.noise_rate(1, LOG_DELTA, 3, 1), LOG_DELTA, 3, 3, 1)
    offsets, trials = np.array([-6, -3, -1, 0, 2, 5]), 40_000
    shown = select_keys(np.repeat(needed + offsets, trials), epsilon=1, log_delta=LOG_DELTA, **limits)
    counts = shown.reshape(len(offsets), -1).sum(axis=1)

    def fit(scale):
        chances = stats.dlaplace.sf(-offsets - 1, 1 / scale)
        return min(stats.binomtest(int(n), trials, p).pvalue for n, p in zip(counts, chances, strict=True))

    scale = Laplace(1).scale(3)
    assert fit(scale) > 1e-9 > max(fit(0.7 * scale), fit(1.3 * scale))


def test_both_outcomes_keep_the_privacy_loss_at_every_weight():
    rate, needed = keys.noise_rate(2, LOG_DELTA, 4, 4), 40
    weights = np.arange(1, 1500)
    crosses = keys.log_crossing_chances(weights, needed, rate)
    stays = np.log1p(-np.exp(crosses))
    for outcome in (np.where(weights < needed, crosses, stays), np.where(weights < needed, stays, crosses)):
        assert np.abs(outcome[4:] - outcome[:-4]).max() <= 2


def test_a_group_without_weight_is_never_shown():
    assert not select(np.zeros(10_000, dtype=np.int64), 0.1, log_delta=-0.01).any()


def test_large_groups_are_shown():
    assert select([500 * WEIGHT_UNIT, 2**60], 0.2).all()


@pytest.mark.parametrize("epsilon", [2000, 1e5, 1e9])
def test_at_huge_epsilon_two_people_are_shown_and_one_is_not(epsilon):
    one, _ = weight_limits(epsilon)
    assert select([one, 2 * one], epsilon, log_delta=-20).tolist() == [False, True]


def test_nothing_is_shown_without_a_delta():
    assert not select([2**50], 1, log_delta=-math.inf).any()
