"""One person more or less moves the totals by no more than the bound, and changes nobody else's share."""

import random
from collections import Counter
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

from chunks.bounding import clipping
from chunks.bounding.picking import Picker
from mechanisms.bands import RATIO
from mechanisms.bins import ROW_WEIGHT
from mechanisms.grid import grid_of
from mechanisms.keys import SEALED_MAX_CELLS, WEIGHT_UNIT
from tests.support.rollups import MEASURES, MONTHS, OPEN_MEASURES, Shop, exact, fix_bounds, rollup

SHOPS = ["a", "b", "c", None]
RUN_BOUND, CHUNK_BOUND = 7.0, 3.0


def random_rows(rng, person, count, prices=(0.1, 0.7, -2.3, 1.0, None), units=range(-3, 40), shops=SHOPS):
    return [
        (person, rng.choice(MONTHS), rng.choice(shops), rng.choice(prices), rng.choice(units))
        for _ in range(count)
    ]


def neighbours():
    rng = random.Random(1)
    crowd = [row for person in range(1, 40) for row in random_rows(rng, person, rng.randint(1, 15))]
    extremes = {"prices": (1e300, -1e300, 1e20, 1.0, 5e-324, 1.7e308), "units": (2**62, 2**63 - 1, -(2**63))}
    strangers = [
        random_rows(rng, 0, 3000, prices=[rng.lognormvariate(0, 9) for _ in range(3000)], units=range(9999)),
        random_rows(rng, 0, 200, **extremes),
        random_rows(rng, 0, 900, shops=[*SHOPS, *map(str, range(400))]),
    ]
    return crowd, [rng.sample(crowd + rows, len(crowd + rows)) for rows in strangers]


def flat_histograms(gathered, bound, lift):
    return Counter(
        {
            (group, int(place)): int(weight)
            for group, histogram in enumerate(gathered.histograms(MEASURES["prices"], bound, lift))
            for place, weight in zip(*histogram, strict=True)
        }
    )


def assert_within(without, added, bound, *, sums, norms=(1,), lift=0):
    """Over all bands together, where the first `lift` count in full."""
    bound *= RATIO**lift
    for name, norm, bands in product(sums, norms, (1, 5)):
        totals = (
            exact(each.sums(OPEN_MEASURES[name], bound, norm, bands, lift)) for each in (without, added)
        )
        moved = sum(abs(a - b) ** norm for a, b in zip(*totals, strict=True))
        assert 0 < moved <= Fraction(bound) ** norm, (name, norm)
    for name, most in (("items", int(bound)), ("buyers", 1)):
        moved = added.distinct(MEASURES[name], int(bound), lift) - without.distinct(
            MEASURES[name], int(bound), lift
        )
        assert moved.min() >= 0 and moved.max() <= most and moved.sum() <= bound, name
    before, after = flat_histograms(without, bound, lift), flat_histograms(added, bound, lift)
    assert not before - after
    assert min(bound, CHUNK_BOUND) * ROW_WEIGHT * 0.99 <= (after - before).total() <= bound * ROW_WEIGHT


def weights_moved(without, added, *limits):
    before, after = (
        Counter(dict(zip(each.keys["shop"].to_pylist(), each.key_weights(*limits).tolist(), strict=True)))
        for each in (without, added)
    )
    assert not before - after
    return after - before


def test_keys_that_hash_alike_are_picked_whoever_came_first(tmp_path, monkeypatch):
    monkeypatch.setattr(Picker, "ranks", lambda _, subject, group: 0 * group)
    own = [(1, MONTHS[0], shop, 1.0, 1) for shop in SHOPS]
    without = Shop(tmp_path).open_rows(own).gather()
    for shop, stranger in product(SHOPS, (0, 2)):
        added = Shop(tmp_path).open_rows([(stranger, MONTHS[0], shop, 1.0, 1), *own]).gather()
        assert weights_moved(without, added, WEIGHT_UNIT, 2) == {shop: WEIGHT_UNIT}


@pytest.mark.parametrize("complete", [True, False])
def test_open_rows(tmp_path, complete):
    crowd, others = neighbours()
    shop = Shop(tmp_path)
    without = shop.open_rows(crowd).gather(["a", None], complete)
    for rows in others:
        added = shop.open_rows(rows).gather(["a", None], complete)
        for bound in (1.0, 2**0.5, 2**1.25, 7.0):
            sums = ("n", "n_price", "price", "units", "people")
            assert_within(without, added, bound, sums=sums, norms=(1, 2))


def test_open_key_weights(tmp_path):
    crowd, others = neighbours()
    shop = Shop(tmp_path)
    without = shop.open_rows(crowd).gather()
    for rows in others:
        moved = weights_moved(without, shop.open_rows(rows).gather(), WEIGHT_UNIT // 2, 3)
        assert list(moved.values()) == [WEIGHT_UNIT // 3] * 3


def test_sealed_cells_over_the_run_and_in_each_chunk(tmp_path, monkeypatch):
    fix_bounds(monkeypatch, RUN_BOUND, CHUNK_BOUND)
    crowd, others = neighbours()
    shops = [Shop(tmp_path / str(index)) for index in range(4)]
    for shop, rows in zip(shops, [crowd, *others], strict=True):
        shop.seal(rows, rollup())
    everywhere = [*SHOPS, *map(str, range(400))]
    one_chunk = "FROM \"cells_by_shop\" WHERE _chunk = '2020-02-01'"
    whole, february, private = (
        shops[0].gather(everywhere),
        shops[0].gather(everywhere, cells_sql=one_chunk),
        shops[0].gather(),
    )
    for shop in shops[1:]:
        added = shop.gather(everywhere)
        for lift in (0, 1, 3):
            assert_within(whole, added, RUN_BOUND, sums=("n", "n_price", "price", "units"), lift=lift)
        moved = weights_moved(private, shop.gather(), 1, 1)
        assert 0.99 * WEIGHT_UNIT < moved.total() <= WEIGHT_UNIT and len(moved) <= SEALED_MAX_CELLS

    # Someone who is in one chunk only meets the chunk's bound before the run's.
    lone = Shop(tmp_path / "lone")
    lone.seal([(p, MONTHS[1] if p == 0 else month, *rest) for p, month, *rest in others[0]], rollup())
    added = lone.gather(everywhere, cells_sql=one_chunk)
    for lift in (0, 2):
        assert_within(february, added, CHUNK_BOUND, sums=("n", "n_price", "price", "units"), lift=lift)


@pytest.mark.parametrize("norm", [1, 2])
def test_clipping_is_exact_and_ignores_order_near_the_bound(norm):
    rng = np.random.default_rng(5)
    for bound in (0.3, 1.0, np.nextafter(4, 0), 2**0.5, 2**3.25, 1e9):
        values = rng.normal(size=(100, 7))
        values *= bound / np.linalg.norm(values, norm, axis=1, keepdims=True)
        subject, values = np.repeat(np.arange(100), 7), values.ravel()
        grid = grid_of(bound, counting=False)
        powers = clipping.norm_powers(subject, values, 100, norm)
        order = rng.permutation(700)
        assert (powers == clipping.norm_powers(subject[order], values[order], 100, norm)).all()
        for units in clipping.clip(subject, values, powers, bound, norm, grid).reshape(100, 7).tolist():
            assert sum(abs(x * Fraction(2) ** grid) ** norm for x in units) <= Fraction(bound) ** norm


def test_whole_counts_on_the_bound_stay_exact():
    subject, counts = np.zeros(2, np.int64), np.array([3, 4])
    for norm, bound in ((1, 7.0), (2, 5.0)):
        powers = clipping.norm_powers(subject, counts, 1, norm)
        assert clipping.clip(subject, counts, powers, bound, norm, -28).tolist() == [3 << 28, 4 << 28]


@pytest.mark.filterwarnings("error")
def test_a_huge_total_raises_no_warning():
    """A centred product can be this large for one person alone."""
    assert clipping.norm_powers(np.zeros(1, np.int64), np.array([2.0**164]), 1, 2)[0] >= 2.0**328
