import numpy as np
import pytest
from scipy import stats

from mechanisms import coins, exponential


def test_draws_fit_their_rate_and_no_other():
    penalties = np.array([0, 1, 2, 4, 3])
    weights = exponential.weigh(penalties, 0.8)
    seen = np.bincount([exponential.draw(weights) for _ in range(12_000)], minlength=5)

    def fit(rate):
        expected = np.exp(-rate * penalties)
        return stats.chisquare(seen, expected / expected.sum() * seen.sum()).pvalue

    assert fit(0.8) > 1e-8 > max(fit(0.8 * 0.7), fit(0.8 * 1.3))


def test_no_candidate_is_impossible():
    assert exponential.weigh(np.array([2**60, 2**61, 2**60 + 1]), 1e5).min() > 0


def test_huge_penalties_lose_no_precision():
    assert exponential.weigh(np.array([2**60, 2**60 + 1]), 1.0)[1] == pytest.approx(np.exp(-1), rel=1e-14)


def test_the_floor_on_weights_keeps_the_privacy_loss():
    rng = np.random.default_rng(0)
    for _ in range(300):
        penalties, prior = rng.integers(0, 400, 30), -rng.uniform(0, 400, 30)
        rate = exponential.rate_for(3.0, 1)
        one, other = (
            exponential.weigh(p, rate, prior) for p in (penalties, penalties + rng.integers(0, 2, 30))
        )
        assert np.abs(np.log(one / one.sum()) - np.log(other / other.sum())).max() <= 3.0


@pytest.mark.parametrize("bits", [53, 2])
def test_coins_come_up_as_often_as_asked(bits, monkeypatch):
    # With two bits at a time, a small chance takes several rounds, as one of 2**-100 normally does.
    monkeypatch.setattr(coins, "_HALVINGS_AT_ONCE", bits)
    chances = np.array([1.0, 0.9, 0.5, 0.3, 0.004, 1e-300])
    heads = coins.toss(np.repeat(np.log(chances), 100_000)).reshape(len(chances), -1).sum(axis=1)
    for count, chance in zip(heads, chances, strict=True):
        assert stats.binomtest(int(count), 100_000, chance).pvalue > 1e-9
