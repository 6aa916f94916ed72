import numpy as np
import pytest

from mechanisms import bounds, exponential
from mechanisms.bounds import choose_bound, choose_chunk_bound, ladder, rung_counts
from tests.support.spending import seeded


def choose(norms, *, counting=False, epsilon=1.0, **options):
    counts = rung_counts(np.asarray(norms, dtype=float), counting)
    return choose_bound(counts, whole=counting, counting=counting, epsilon=epsilon, **options)


def privacy_loss(one, other):
    return np.abs(np.log(one / one.sum()) - np.log(other / other.sum())).max()


@pytest.mark.parametrize("whole", [True, False])
def test_the_ladder_rises_to_its_top(whole):
    rungs = ladder(whole)
    assert (np.diff(rungs) > 0).all()
    assert rungs[-1] == 2.0**100
    assert (rungs == np.floor(rungs)).all() == whole


def test_people_are_counted_at_the_first_rung_that_holds_them():
    counts = rung_counts(np.array([0, 0.5, 1, 8, 9, 10, 1e300, np.inf, np.nan]), True)
    assert {r: n for r, n in zip(ladder(True), counts, strict=True) if n} == {1: 2, 8: 1, 10: 2, 2.0**100: 2}


@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.parametrize("people", [0, 30, 50_000])
def test_each_step_keeps_its_epsilon_on_neighbours(whole, people):
    counts = rung_counts(np.random.default_rng(0).lognormal(4, 2, people), whole)
    steps = [
        lambda c: bounds.bulk_weights(c, whole, 0.3, None),
        lambda c: bounds.bulk_weights(c, whole, 0.3, 100.0),
        lambda c: bounds.climb_weights(c, whole, 0.3, 1.0, None, 0)[1],
        lambda c: bounds.climb_weights(c, whole, 0.3, 3.0, 777.7, 5)[1],
    ]
    added = np.eye(len(counts), dtype=np.int64)
    for step in steps:
        weights = step(counts)
        assert max(privacy_loss(weights, step(counts + person)) for person in added[::3]) <= 0.3


@pytest.mark.parametrize("people", [0, 20, 100, 1000, 200_000])
@pytest.mark.parametrize("counting", [True, False])
@pytest.mark.parametrize("spend_all", [True, False])
@pytest.mark.parametrize("counted", [True, False])
def test_the_steps_add_up_to_no_more_than_is_reported(people, counting, spend_all, counted, monkeypatch):
    spent = []
    rate_for, add = exponential.rate_for, bounds.noisy_integers
    monkeypatch.setattr(exponential, "rate_for", lambda e, spread: spent.append(e) or rate_for(e, spread))
    monkeypatch.setattr(bounds, "noisy_integers", lambda *args: spent.append(args[2].epsilon) or add(*args))
    for epsilon in (0.1, 0.7, 1e5):
        spent.clear()
        norms, known = np.where(np.arange(people) % 30, 3, 10**7), people if counted else None
        choice = choose(norms, counting=counting, epsilon=epsilon, spend_all=spend_all, people=known)
        most = 1 if spend_all else 0.5001 if counted else 0.3201
        assert sum(spent) <= choice.epsilon_spent <= epsilon * most
        assert sum(spent) == pytest.approx(choice.epsilon_spent)


def test_many_people_make_the_choice_cheap():
    assert choose(np.full(5000, 40)).epsilon_spent < 0.18
    assert choose(np.full(200_000, 40)).epsilon_spent < 0.09


@pytest.mark.parametrize("norms", [[1], [1e-7], [3e25], [1, 1, 1, 1e9], [5] * 1000 + [1e28]])
@pytest.mark.parametrize("counting", [True, False])
def test_huge_epsilon_clips_nobody(norms, counting):
    choice = choose(norms, counting=counting, epsilon=1e5, groups=10**6)
    assert max(norms) <= choice.bound <= max(*norms, 1) * 2**12
    assert not choice.blind


@pytest.mark.parametrize("counting", [True, False])
@pytest.mark.parametrize("epsilon", [0.01, 1, 1e5])
def test_nobody_gives_a_blind_low_bound(counting, epsilon):
    choice = choose([], counting=counting, epsilon=epsilon)
    assert choice.blind and choice.bound <= 1


def test_few_people_fall_back_to_the_declared_size_of_a_row():
    assert choose([4000] * 5, row_limit=5000.0).bound == 5000


@pytest.mark.parametrize("counting", [True, False])
def test_many_people_get_a_bound_near_their_size(counting):
    choices = [choose(np.full(2000, 3), counting=counting) for _ in range(40)]
    assert sum(not choice.blind and 3 <= choice.bound <= 24 for choice in choices) >= 30


def test_one_outlier_does_not_set_the_bound():
    assert choose([50] * 2000 + [1e15]).bound < 50 * 256


def test_a_known_cap_is_never_passed():
    capped = choose(np.full(5000, 9), counting=True, at_most=9)
    assert (capped.bound, capped.holds_all) == (9, True)
    assert choose([1, 1], counting=True, at_most=1) == bounds.Choice(1, 0, holds_all=True)


def test_a_chunk_bound_lies_within_the_run_bound():
    def chunk(norm, chunks):
        counts = rung_counts(np.full(5000, norm), True)
        return choose_chunk_bound(counts, whole=True, epsilon=0.1, run_bound=64, chunks=chunks)

    assert chunk(1, 1) == chunk(500, 16) == 64
    assert chunk(1, 16) >= 4
    assert 10 <= np.median([chunk(10, 16) for _ in range(41)]) <= 24


@pytest.mark.parametrize("whole", [True, False])
def test_a_person_adds_at_most_one_to_all_bands_together(whole):
    for person in np.eye(len(ladder(whole)), dtype=np.int64):
        [(people, unit)] = bounds.people_by_band(person, whole, 3.0)
        assert people.min() >= 0 and int(people.sum()) * unit <= 1


@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.parametrize(("anchor", "at_most"), [(1, None), (700, None), (9, 18), (2.0**100, None)])
def test_a_person_is_in_at_most_one_bin_of_the_view(whole, anchor, at_most):
    for person in np.eye(len(ladder(whole)), dtype=np.int64):
        edges, people = bounds.around(person, whole, anchor, at_most)
        assert len(edges) == len(people) and people.min() >= 0 and people.sum() <= 1


def test_the_bound_follows_the_tail():
    rng = np.random.default_rng(0)
    even, skewed = rng.uniform(0, 1000, 30_000), 30 * (1 + rng.pareto(2.5, 30_000))
    with seeded():
        on_even, on_skewed, for_groups = (
            np.median([choose(norms, groups=groups).bound for _ in range(15)])
            for norms, groups in ((even, 1), (skewed, 1), (skewed, 200))
        )
    assert 1000 <= on_even <= 1250
    assert (skewed > on_skewed).sum() <= 10
    assert 100 <= (skewed > for_groups).sum() <= 2000


def test_a_tail_of_rows_that_starts_at_1_is_not_taken_for_a_heavy_one():
    rows = np.random.default_rng(0).geometric(0.5, 5000).astype(float)
    counts = rung_counts(rows, True)
    with seeded():
        found = [choose_bound(counts, whole=True, counting=True, epsilon=0.45, groups=3) for _ in range(15)]
    assert 7 <= np.median([each.bound for each in found]) <= 12


def test_a_minority_far_above_the_view_is_climbed_to():
    with seeded():
        assert 10**6 <= choose(np.repeat([10, 10**6], [97_000, 3000]), groups=1).bound <= 4 * 10**6


def test_a_long_run_of_many_people_gets_a_chunk_bound_near_their_size():
    counts = rung_counts(np.ones(20_000), True)
    drawn = [
        choose_chunk_bound(counts, whole=True, epsilon=0.02, run_bound=80, chunks=80, people=20_000)
        for _ in range(300)
    ]
    assert sum(bound >= 4 for bound in drawn) <= 8
