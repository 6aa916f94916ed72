"""Means and variances of enough people to be centred, with and without one heavy person."""

from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest

from chunks.querying.gathered import Gathered
from tests.support.datasets import make_dataset
from tests.support.spending import furthest, movements, seeded, watching

POLICY = """
budget: {epsilon: 1000000, delta: 0.9}
query: {epsilon: 4, delta: 1.0e-6}
tables:
  t:
    unit: pid
    keep_rows: forever
    columns: {g: {values: [a, b]}, ranged: {type: integer, min: 1900, max: 2020}}
"""
COMBINING = Gathered.combining
MOMENTS = "SELECT g, AVG(year), STDDEV(year), COVAR_POP(year, y) FROM t GROUP BY 1"


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    rng, folder, made = np.random.default_rng(0), tmp_path_factory.mktemp("pair"), []
    year = np.append(rng.integers(1950, 2000, 6000), [-(10**6)] * 45 + [10**5] * 45)
    rows = pa.table({
        "pid": np.append(np.arange(1, 6001), [0] * 90),
        "g": ["a", "b"] * 3000 + ["a"] * 45 + ["b"] * 30 + ["undeclared", "another", None] * 5,
        "year": year,
        "ranged": year.clip(1900, 2020),
        "y": rng.normal(50, 5, 6090),
    })  # fmt: skip
    for name, count in (("with", 6090), ("without", 6000)):
        made.append(make_dataset(folder / name, POLICY, t=rows.slice(0, count)))
    yield made
    for data in made:
        data.close()


def check(both, work):
    """Returns the names of the measurements, and how many centred sums were made."""
    with seeded(), watching() as first, patch.object(Gathered, "combining", autospec=True) as combining:
        combining.side_effect = COMBINING
        work(both[0])
    with watching(replay=first) as second:
        work(both[1])
    first.assert_composes_to_the_charge()
    assert furthest(first, second) > 0.3
    return movements(first, second), combining.call_count


@pytest.mark.parametrize("mechanism", ["laplace", "gaussian"])
def test_centred_sums_keep_their_charge_and_their_sensitivity(both, mechanism):
    assert check(both, lambda data: data.ask(MOMENTS, fresh=True, mechanism=mechanism, epsilon=8))[1] == 5


@pytest.mark.parametrize(("people", "draws"), [(600, 2), (6000, 3)])
def test_a_declared_centre_for_few_people_and_one_that_the_count_pays_for(both, people, draws):
    sql = f"SELECT AVG(ranged) FROM t WHERE pid <= {people}"
    moved, centred = check(both, lambda data: data.ask(sql, fresh=True, epsilon=1))
    assert centred == 1 and [name for name, _ in moved].count("add_noise_in_bands") == draws


@pytest.mark.parametrize("mechanism", ["laplace", "gaussian"])
def test_a_top_up_draws_about_the_same_centres(both, mechanism):
    def twice(data):
        data.ledger.forget_answers()
        data.ask(sql := "SELECT g, VAR_POP(year) FROM t GROUP BY 1", mechanism=mechanism)
        assert any("tops up" in note for note in data.ask(sql, epsilon=7, mechanism=mechanism)["notes"])

    assert check(both, twice)[1] == 4


def test_a_centre_that_is_read_from_the_rows_is_caught(both):
    def about_the_exact_mean(self, name, terms):
        (total, _), (count, factors) = terms
        sums, counts = (self.sums(each, 2.0**30, 1)[0][0].sum() for each in (total, count))
        return COMBINING(self, name, [terms[0], (count, np.full(len(factors), -sums / counts))])

    def work(data):
        with patch.object(Gathered, "combining", about_the_exact_mean):
            data.ask("SELECT g, AVG(year) FROM t GROUP BY 1", fresh=True)

    with pytest.raises(AssertionError, match=r"add_noise|choose_bound"):
        check(both, work)
