"""Rollups at rest, on data with and without one heavy subject. Both HOMEs get the same noise at rest.

A seal, `blur` and a query must draw what they charge or claim, and move no `Bounded` further than stated.
"""

import math
from collections import Counter
from datetime import date
from fractions import Fraction
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest

from chunks.querying.at_rest import RestRollupSource
from chunks.store.duck import connect
from chunks.store.rest_cells import read_unions
from chunks.upkeep.blur import blur
from chunks.upkeep.policy_change import apply_policy
from gateway.answering.sources import rest_distinct
from gateway.owner.weights import Counting, fit_weights
from mechanisms.flipping import flip_chance
from tests.support.datasets import make_dataset
from tests.support.spending import ALL_PEOPLE, CELLS, OTHER_SKETCHES, UNIONS, furthest, seeded, watching

POLICY = """
protect: PROTECT
budget: {epsilon: 1000000, delta: 0.9}
query: {epsilon: 4, delta: 1.0e-9}
seal: {epsilon: 30, delta: 1.0e-9, rest_rho: RHO}
tables:
  t:
    unit: pid
    keep_rows: forever
    time: {column: day, chunk: month, from: FIRST, to: 2024-04-30}
    columns: {g: {values: [a, b]}}
  twice: {public: true}
"""
ROLLUPS = """
rollups:
  r:
    sql: SELECT g, k, SUM(y), MEDIAN(y), COUNT(DISTINCT pid), COUNT(DISTINCT y % 2) FROM t GROUP BY ALL
    noise: NOISE
"""
MANY_KEYS = """
rollups:
  r: {sql: "SELECT k, k + 1, k + 2, SUM(y) FROM t GROUP BY ALL", noise: NOISE}
  s: {sql: "SELECT k + 3, COUNT(DISTINCT pid) FROM t GROUP BY ALL", noise: NOISE}
"""
WEIGHTED = """
budget: {epsilon: 1000000, delta: 0.9}
query: {epsilon: 4, delta: 1.0e-6}
seal: {epsilon: 30}
tables:
  t: {unit: pid, keep_rows: 0d, columns: {g: {values: [a, b]}}}
  census: {public: true}
rollups:
  r:
    sql: SELECT g, k, SUM(y), COUNT(DISTINCT pid) FROM t GROUP BY ALL
    bounds: {COUNT(DISTINCT pid): 1}
weights:
  everyone: {table: t, features: [g], population: census}
"""
AT_REST = "day < DATE '2024-03-01'"
QUERIES = {
    "the pool": "SELECT g, k, SUM(y) FROM t GROUP BY ALL",
    "terms and the pool": "SELECT SUM(CASE WHEN k > 0 THEN 3 * y ELSE -y END), COUNT(*) FROM t",
    "pooled halves": "SELECT g, n, MONTH(day), SUM(1 - y) FROM t, twice GROUP BY ALL",
    "a join on a pool": f"SELECT n, COUNT(*) FROM t JOIN twice ON k = n % 2 WHERE {AT_REST} GROUP BY 1",
    "one chunk": "SELECT g, AVG(y) FROM t WHERE day < DATE '2024-02-01' GROUP BY 1",
    "rebinned": "SELECT k, MEDIAN(y) FROM t GROUP BY 1",
    "levels": "SELECT MONTH(day), g, COUNT(DISTINCT pid), COUNT(DISTINCT y % 2) FROM t GROUP BY ALL",
    "sketches": "SELECT g, COUNT(DISTINCT pid) FROM t GROUP BY 1",
    "a union": "SELECT COUNT(DISTINCT pid) FROM t",
}


def rows(months, heavy):
    """300 light people in the first of `months` and in others. Person 0 is heavy in the months `heavy`."""
    rng = np.random.default_rng(months)
    light = [
        (n // 2 + 1, date(2024, months[n % 4 // 3 * -1], 1), "ab"[n // 2 % 2], n // 4 % 2, int(y))
        for n, y in enumerate(rng.integers(-9, 50 * months[0], 600))
    ]
    # The keys 'c' and 7 are pooled. Person -1 has them too, so that both HOMEs select among the same keys.
    more = [
        (person, date(2024, month, 1), "abc"[n % 3], (0, 1, 7, 7)[n % 4], 50 * n + n % 7 - 200)
        for person, own, count in ((0, heavy, 60), (-1, months, 12))
        for month in own
        for n in range(count)
    ]
    return pa.table(list(zip(*light, *more, strict=True)), ["pid", "day", "g", "k", "y"])


class Pair:
    def __init__(self, folder, policy, protect="person", first="2024-01-01", noise="rest", rho=40):
        self.policy = policy.replace("PROTECT", protect).replace("FIRST", first).replace("RHO", str(rho))
        text = self.policy.replace("NOISE", noise)
        self.both = [make_dataset(folder / name, text) for name in ("with", "without")]
        for key in (key for data in self.both for key in (data.path / "keys").iterdir()):
            key.write_bytes(key.name.encode().ljust(16))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for data in self.both:
            data.close()

    def each(self, work):
        """`work` gets a dataset, and whether that has the heavy subject."""
        with seeded():
            with watching() as first:
                work(self.both[0], True)
            with watching(replay=first) as second:
                work(self.both[1], False)
        return first, second

    def set_noise(self, noise):
        self.each(lambda data, _: apply_policy(data.home, self.policy.replace("NOISE", noise)))

    def store(self, work, runs=1, chunks=1):
        """Checks a command that makes so many runs at rest. Returns how many draws of each kind it made."""
        first, second = self.each(work)
        home = self.both[0].home
        epsilon, delta, rho = *home.seal_costs()[-1][1:], home.policy.seal.rest_rho
        first.assert_composes_to(epsilon, delta)
        assert epsilon <= home.policy.seal.epsilon
        assert delta <= home.policy.seal.delta
        assert [sum(draw.rho for draw in some) for some in first.at_rest(CELLS)] == [rho] * runs
        for sketches in (first.at_rest(ALL_PEOPLE), first.at_rest(OTHER_SKETCHES)):
            assert len(sketches) <= runs
            assert all(sum(draw.epsilon for draw in some) <= rho for some in sketches)
        # An update of a union is flipped less, and never stored. What is stored must cost at most rho.
        assert all(draw.epsilon - Fraction(rho) < math.log(14) for (draw,) in first.at_rest(UNIONS))
        with home.reading() as snapshot, connect(home.path.parent) as db:
            unions = [union for file in snapshot.union_files.values() for union in read_unions(db, file)]
        assert all(union.chance >= flip_chance(float(rho)) for union in unions)
        self.moved = furthest(first, second, chunks)
        return Counter(name for name, *_ in first.opened)

    def ask(self, sql, **fields):
        first, second = self.each(lambda data, _: data.ask(sql, fresh=True, **fields))
        first.assert_composes_to_the_charge()
        return furthest(first, second)


def batch(*months, sealing=None):
    def work(data, heavy):
        own = rows(months, months if heavy else ())
        data.ingest(date(2024, months[0], 1), date(2024, months[-1], 28), t=own)
        if sealing:
            data.seal(date(2024, sealing, 1))

    return work


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A run at rest, another of late rows, an exact run and open rows."""
    with Pair(tmp_path_factory.mktemp("mixed"), POLICY + ROLLUPS) as pair:
        pair.each(lambda data, _: data.ingest(twice=pa.table({"n": range(4)})))
        assert pair.store(batch(1, 2, sealing=3), chunks=2)["flip_bits"] == 4
        assert pair.moved > 0.9
        assert pair.store(batch(1))["exceeds"]
        pair.set_noise("query")
        pair.each(batch(3, 4, sealing=4))
        yield pair


@pytest.mark.parametrize("name", QUERIES)
def test_queries(mixed, name):
    assert mixed.ask(QUERIES[name], mechanism="laplace") > 0.1


@pytest.mark.parametrize("name", ["pooled halves", "levels"])
def test_queries_with_gaussian_noise(mixed, name):
    assert mixed.ask(QUERIES[name], mechanism="gaussian") > 0


def test_a_pool_that_counts_twice_is_caught(mixed):
    build = RestRollupSource.__init__

    def repeating(source, *given):
        build(source, *given)
        source._pooled = {run: np.tile(cells, 4) for run, cells in source._pooled.items()}

    with (
        patch.object(RestRollupSource, "__init__", repeating),
        pytest.raises(AssertionError, match="add_noise"),
    ):
        mixed.ask(f"SELECT k, COUNT(*) FROM t WHERE {AT_REST} GROUP BY 1")


def test_a_person_in_one_chunk(tmp_path):
    with Pair(tmp_path, POLICY + ROLLUPS, protect="person_per_chunk") as pair:
        pair.each(lambda data, heavy: data.ingest(t=rows((1, 2, 3), [1] * heavy)))
        pair.store(lambda data, _: data.seal(date(2024, 3, 1)))
        pair.store(batch(1))
        for name in ("the pool", "rebinned", "a union"):
            assert pair.ask(QUERIES[name], mechanism="laplace") > 0.1
        pair.ask(QUERIES["sketches"], mechanism="laplace")  # Under a bound of 1 they may keep only the pool.


def test_pooled_years_and_keys_by_gaussian_noise(tmp_path):
    def seal(data, heavy):
        """Everyone has a row a month, so a chunk's bound is far below the run's. 2013 is pooled."""
        years = {-1: 2013, 0: 2013} | dict.fromkeys(range(1, 200), 2023)
        own = [
            {"pid": pid, "day": date(year, month, 1), "g": "a", "k": 0, "y": 5}
            for pid, year in years.items()
            for month in range(1, 13)
            if pid or heavy
        ]
        data.ingest(t=pa.Table.from_pylist(own))
        data.seal(date(2024, 2, 1))

    with Pair(tmp_path, POLICY + MANY_KEYS, first="2013-01-01", noise="query") as pair:
        pair.each(seal)
        pair.set_noise("rest")
        assert pair.store(lambda data, _: blur(data.home))["select_keys_by_gaussian"] == 5
        assert pair.ask("SELECT SUM(y) FROM t WHERE day < DATE '2013-02-01'", mechanism="laplace") > 0.5


def test_blur_over_several_runs(tmp_path):
    with Pair(tmp_path, POLICY + ROLLUPS, noise="query", rho=2.5) as pair:
        pair.each(lambda data, heavy: data.ingest(t=rows((1, 2), (1, 2) if heavy else ())))
        for month in (2, 3):
            pair.each(lambda data, _, month=month: data.seal(date(2024, month, 1)))
        pair.set_noise("rest")
        assert pair.store(lambda data, _: blur(data.home), runs=2)["select_keys"] == 1
        for name in ("the pool", "a union"):
            assert pair.ask(QUERIES[name], mechanism="laplace") > 0.1
        unscaled = patch.object(rest_distinct, "_range", lambda _: 1)
        with unscaled, pytest.raises(AssertionError, match="add_noise"):
            pair.ask(QUERIES["a union"])


def test_weights_and_counts_of_people_that_add_up(tmp_path):
    def ingest(data, heavy):
        own = rows((1,), (1,) if heavy else ()).drop_columns("day")
        data.ingest(t=own, census=pa.table({"g": ["a", "b"], "people": [900, 3000]}))

    with Pair(tmp_path, WEIGHTED) as pair:
        pair.store(ingest)
        with pair.both[0].home.reading() as snapshot:
            assert not any(each.ones_of for each in snapshot.facts.runs[0].rest["r"].measures.values())
        assert pair.ask("SELECT k, COUNT(DISTINCT pid) FROM t GROUP BY 1") > 0.1
        first, second = pair.each(lambda data, _: fit_weights(data, "everyone", Counting()))
        first.assert_composes_to_the_charge()
        assert furthest(first, second) > 0
        assert pair.ask("SELECT k, SUM(y) FROM t GROUP BY 1", weights="everyone") > 0
