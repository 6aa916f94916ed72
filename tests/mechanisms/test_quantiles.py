import math
from fractions import Fraction

import numpy as np
import pytest

from mechanisms import quantiles
from mechanisms.bins import ROW_WEIGHT, bin_of, edges, last_bin
from mechanisms.quantiles import PARTS, RANK_UNIT, Ranks, private_quantiles, rank_rate
from mechanisms.slots import Slots

BITS = 6


def histogram(values, bits=BITS):
    bins, rows = np.unique(bin_of(np.asarray(values, dtype=float), bits), return_counts=True)
    return bins, rows * ROW_WEIGHT


def release(groups, quantile=0.5, *, kind="quantile", epsilon=1.0, whole=False, low=None, high=None):
    return private_quantiles(
        [histogram(values) for values in groups],
        kind=kind,
        quantile=quantile,
        epsilon=epsilon,
        sensitivity=ROW_WEIGHT,
        row_weight=ROW_WEIGHT,
        bits=BITS,
        whole=whole,
        low=low,
        high=high,
    )


def test_bins_are_monotone_symmetric_and_hold_their_values():
    sizes = np.sort(np.exp2(np.random.default_rng(0).uniform(-40, 90, 5000)))
    bins = bin_of(sizes, BITS)
    low, high = edges(bins, BITS)
    assert (np.diff(bins) >= 0).all()
    assert ((low <= sizes) & (sizes < high) & (high / low <= 1 + 2**-BITS)).all()
    assert (bin_of(-sizes, BITS) == -bins).all()
    assert (edges(-bins, BITS)[0] == -high).all()
    odd = bin_of(np.array([0, -0.0, 1e-13, np.nan, 2.0**-40, 1, 1e300, -np.inf]), BITS)
    assert odd.tolist() == [0, 0, 0, 0, 1, 1 + 40 * 64, last_bin(BITS), -last_bin(BITS)]


def test_whole_slots_cover_every_integer_once():
    slots, integers = Slots.between(-math.inf, math.inf, 3, True), np.arange(-300, 301)
    places = slots.of_bins(bin_of(integers.astype(float), 3))
    assert set(np.diff(places)) == {0, 1}
    least, greatest = slots.ends(places)
    assert ((least <= integers) & (integers <= greatest)).all()
    least, greatest = slots.ends(np.unique(places))
    assert (least[1:] == greatest[:-1] + 1).all()


@pytest.mark.parametrize("quantile", [0, 0.1, 0.5, 1])
@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.parametrize("rows", [0, 7, 3000])
def test_a_draw_keeps_its_epsilon_on_neighbours(quantile, whole, rows):
    rng, share = np.random.default_rng(0), Fraction(quantile)
    slots = Slots.between(-50, 1000, 2, whole)
    rate = rank_rate(1.0, share, ROW_WEIGHT, 1)

    def log_chances(bins, weights):
        ranks = Ranks(bins, weights, slots)
        each = np.repeat(ranks.weights(share, 2 * ROW_WEIGHT * RANK_UNIT, rate), ranks.sizes)
        assert len(each) == (slots.last - slots.first + 1) * PARTS
        return np.log(each / each.sum())

    bins, weights = histogram(np.round(rng.normal(20, 30, rows)), 2)
    before = log_chances(bins, weights)
    for values in ([-1e9], [0], [20], [1e9], [-3, 5, 21, 600]):
        added = bin_of(np.array(values, dtype=float), 2)
        after = log_chances(
            np.append(bins, added), np.append(weights, [ROW_WEIGHT // len(values)] * len(values))
        )
        assert np.ptp(after - before) <= 1.0


@pytest.mark.parametrize("kind", ["quantile", "max"])
def test_each_group_spends_no_more_than_its_rate(kind, monkeypatch):
    rates = {}
    draw = Ranks.draw

    def spy(self, quantile, offset, rate):
        rates.setdefault(self, []).append(rate)
        return draw(self, quantile, offset, rate)

    monkeypatch.setattr(Ranks, "draw", spy)
    release([np.arange(rows) for rows in (400, 800, 5000)], 0.9, kind=kind)
    allowed = rank_rate(1 - quantiles.TOTAL_SHARE, Fraction(0.9 if kind == "quantile" else 1), ROW_WEIGHT, 3)
    assert [sum(spent) for spent in rates.values()] == pytest.approx([allowed] * 3, rel=1e-14, abs=0)


@pytest.mark.parametrize("quantile", [0.25, 0.5, 0.9])
def test_intervals_hold_the_exact_quantile(quantile):
    rng = np.random.default_rng(0)
    groups = [rng.lognormal(8, 1, 2000) for _ in range(50)] + [rng.normal(0, 5, 2000) for _ in range(50)]
    found, exact = release(groups, quantile), np.quantile(groups, quantile, axis=1)
    assert np.mean((found.low <= exact) & (exact <= found.high)) >= 0.85
    assert ((found.low <= found.value) & (found.value <= found.high)).all()
    assert np.median(abs(found.value / exact - 1)[:50]) < 0.03
    assert np.median(((found.high - found.low) / exact)[:50]) < 0.6
    assert not found.too_few.any()


def test_huge_epsilon_gives_the_truth_to_a_bin():
    groups = [[-7, 3, 3, 41, 100], [5], [0, 0, 0], [-123456, 1000, 987654]]
    for kind, truth in (("quantile", np.median), ("min", min), ("max", max)):
        exact = [truth(values) for values in groups]
        assert release(groups, kind=kind, epsilon=1e5).value == pytest.approx(exact, rel=2**-BITS)
        whole = release(groups, kind=kind, epsilon=1e5, whole=True)
        assert whole.value[:3].tolist() == exact[:3]
        assert whole.value[3] == round(whole.value[3]) == pytest.approx(exact[3], rel=2**-BITS)
        assert whole.present.all()
        assert not whole.too_few.any()
        assert (whole.low <= whole.value).all() and (whole.value <= whole.high).all()


@pytest.mark.parametrize("quantile", [0, 0.1, 0.3, 0.5, 0.8, 1])
def test_at_huge_epsilon_intervals_hold_what_sql_interpolates(quantile):
    groups = [[10], [10, 20], [10, 20, 40], [10, 20, 40, 80]]
    found = release(groups, quantile, epsilon=1e5, whole=True)
    exact = [np.quantile(values, quantile) for values in groups]
    assert ((found.low >= 10) & (found.low <= exact) & (found.high >= exact) & (found.high <= 80)).all()


def test_an_empty_group_is_tame_and_says_so():
    found = release([[]], epsilon=1e5)
    assert (found.value[0], found.low[0], found.high[0]) == (0, -math.inf, math.inf)
    assert found.too_few[0]
    assert not found.present[0]
    declared = release([[]], epsilon=1e5, low=10, high=20)
    assert (declared.value[0], declared.low[0], declared.high[0]) == (15, 10, 20)


def test_small_groups_admit_how_little_is_known():
    found = release([[40] * 20] * 200, epsilon=0.1)
    assert np.isfinite(found.value).all()
    assert np.mean((found.low <= 40) & (found.high >= 40)) > 0.85


def test_values_are_clamped_into_the_declared_range():
    for kind, end in (("min", 0), ("max", 100)):
        assert release([[-5, 50, 1e9]], kind=kind, epsilon=1e5, whole=True, low=0, high=100).value[0] == end
    assert release([[1, 2, 3]], epsilon=1e5, low=2.5, high=2.5).value[0] == 2.5


def test_no_groups_and_bad_quantiles():
    assert release([]).value.shape == (0,)
    with pytest.raises(ValueError, match="between 0 and 1"):
        release([[1]], 1.5)
