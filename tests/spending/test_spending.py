"""Every way to spend, on data with and without one heavy person.

Its draws must add up to its charge, and the person must move no `Bounded` by more than it states.
"""

from dataclasses import replace
from datetime import date
from decimal import Decimal
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest

from gateway.answer import fit_model, vote
from gateway.answering.quotes.model_request import FitRequest, VoteRequest
from gateway.answering.sources.exact import ExactSource
from gateway.owner.weights import Counting, fit_weights
from mechanisms.allowance import Overspent
from mechanisms.bins import ROW_WEIGHT
from tests.support import planted
from tests.support.datasets import make_dataset
from tests.support.rounds import aggregators
from tests.support.spending import CELLS, furthest, watching

POLICY = """
budget: {epsilon: 1000000, delta: 0.9}
query: {epsilon: 4, delta: 1.0e-6}
seal: {epsilon: SEAL, delta: 1.0e-5}
tables:
  t:
    unit: pid
    keep_rows: forever
    time: {column: day, chunk: month, from: 2024-01-01, to: 2024-03-31}
    columns: {g: {values: [a, b]}, x: {type: integer, min: 0, max: 100}, lost: boolean}
  people: {unit: pid, keep_rows: forever, columns: {g: {values: [a, b]}}}
  twice: {public: true}
  census: {public: true}
rollups:
  r:
    sql: SELECT g, k, COUNT(*), SUM(x), SUM(y), MEDIAN(x), COUNT(DISTINCT pid) FROM t GROUP BY ALL
    noise: NOISE
models:
  m: {table: t, family: binomial, target: lost, features: [x], noise: NOISE}
weights:
  everyone: {table: people, features: [g], population: census}
"""
STORES = {
    "open": {"NOISE": "query", "SEAL": "1"},
    "exact": {"NOISE": "query", "SEAL": "8"},
    "noisy": {"NOISE": "seal", "SEAL": "4000"},
}
QUERIES = {
    "totals": "SELECT g, COUNT(*), AVG(x), SUM(y) FROM t GROUP BY 1",
    "many groups": "SELECT g, n, MONTH(day), SUM(1 - y) FROM t, twice GROUP BY ALL",
    "private keys": "SELECT k, COUNT(*) FROM t GROUP BY 1",
    "no groups": "SELECT k, SUM(x), MEDIAN(x) FROM t WHERE k > 99 GROUP BY 1",
    "quantiles": "SELECT g, MEDIAN(x), QUANTILE_CONT(x, 0.9), MAX(x) FROM t GROUP BY 1",
    "distinct": "SELECT g, COUNT(DISTINCT pid) FROM t GROUP BY 1",
    "the rest": "SELECT SUM(n) FROM (SELECT k, COUNT(*) n FROM t GROUP BY 1)",
}
ON_OPEN_ROWS = {
    "moments": "SELECT CORR(x, y), VAR_POP(y), COUNT(DISTINCT y) FROM t",
    "an inner release": "SELECT COUNT(*) FROM t WHERE x > (SELECT AVG(x) FROM t)",
    "a capped join": "SELECT COUNT(*) FROM t a " + " ".join(f"JOIN t t{n} USING (pid)" for n in range(3)),
    "a sketch": "SELECT g, noisy_approx_distinct_sfm(y, 20) FROM t GROUP BY 1",
    "a sketch and a count": "SELECT noisy_approx_distinct_sfm(pid, 2), COUNT(*) FROM t",
}


def tables(heavy):
    rng = np.random.default_rng(0)
    pid = np.repeat(np.arange(1, 401), 2)
    rows = {"pid": pid, "x": rng.integers(0, 100, 800), "y": rng.integers(-9, 50, 800), "lost": pid % 3 == 0}
    if heavy:
        more = {"pid": [0] * 120, "x": [100] * 120, "y": np.arange(120) * 50 - 900, "lost": [True] * 120}
        rows = {name: np.concatenate((values, more[name])) for name, values in rows.items()}
    place = np.arange(len(rows["pid"]))
    days = [date(2024, 1 + n % 3, 1) for n in place]
    t = pa.table(rows | {"day": days, "g": np.array(["a", "b"])[place // 3 % 2], "k": place // 6 % 2})
    return {
        "t": t,
        "people": t.select(["pid", "g", "y"]).filter((place % 2 == 0) | (place >= 800)),
        "twice": pa.table({"n": range(4)}),
        "census": pa.table({"g": ["a", "b"], "people": [900, 3000]}),
    }


class Pair:
    def __init__(self, folder, store):
        policy = POLICY
        for name, value in STORES[store].items():
            policy = policy.replace(name, value)
        self.both = [make_dataset(folder / name, policy) for name in ("with", "without")]
        for data, heavy in zip(self.both, (True, False), strict=True):
            for key in (data.path / "keys").iterdir():
                key.write_bytes(key.name.encode().ljust(16))
            data.ingest(**tables(heavy))

    def check(self, work, *, sealing=False):
        """Returns the furthest that the person moved any totals, as a share of their sensitivity."""
        with watching() as first:
            work(self.both[0])
        with watching(replay=first) as second:
            work(self.both[1])
        if sealing:
            policy = self.both[0].home.policy
            drawn = sum(draw.rho for some in first.at_rest(CELLS) for draw in some)
            assert drawn == policy.seal.rest_rho * (policy.models["m"].noise != "seal")
            first.assert_composes_to(*self.both[0].home.seal_costs()[-1][1:])
        else:
            first.assert_composes_to_the_charge()
        return furthest(first, second)

    def seal(self):
        return self.check(lambda data: data.seal(date(2024, 3, 1)), sealing=True)

    def ask(self, sql, **fields):
        return self.check(lambda data: data.ask(sql, fresh=True, **fields))


@pytest.fixture(scope="module", params=STORES)
def pair(request, tmp_path_factory):
    pair = Pair(tmp_path_factory.mktemp("pair"), request.param)
    if request.param != "open":
        assert pair.seal() > 0.5
    yield pair
    for data in pair.both:
        data.close()


def on(*stores):
    return pytest.mark.parametrize("pair", stores, indirect=True)


@pytest.mark.parametrize("mechanism", ["laplace", "gaussian"])
@pytest.mark.parametrize("name", QUERIES)
def test_queries(pair, name, mechanism):
    assert pair.ask(QUERIES[name], mechanism=mechanism) > 0 or name == "no groups"


@on("open")
@pytest.mark.parametrize("name", ON_OPEN_ROWS)
def test_queries_of_open_rows(pair, name):
    assert pair.ask(ON_OPEN_ROWS[name]) > 0


def top_up(pair, sql, **fields):
    def twice(data):
        data.ledger.forget_answers()
        data.ask(sql, **fields)
        assert any("tops up" in note for note in data.ask(sql, epsilon=7, **fields)["notes"])

    return pair.check(twice)


@on("open", "exact")
@pytest.mark.parametrize("mechanism", ["laplace", "gaussian"])
@pytest.mark.parametrize("name", ["private keys", "distinct"])
def test_a_top_up(pair, name, mechanism):
    assert top_up(pair, QUERIES[name], mechanism=mechanism) > 0


@on("open", "exact")
def test_the_steps_toward_an_error(pair):
    def steps(data):
        data.ledger.forget_answers()
        before = len(list(data.ledger.export()))
        data.ask("SELECT COUNT(*) FROM t", epsilon=4, error=1e-6)
        assert len(list(data.ledger.export())) > before + 1

    assert pair.check(steps) > 0


@on("exact")
def test_a_top_up_that_forgets_its_bound_is_caught(pair):
    with planted.a_top_up_forgets_the_bound(), pytest.raises(AssertionError, match="add_noise"):
        top_up(pair, QUERIES["private keys"])


@pytest.mark.parametrize("mechanism", ["laplace", "gaussian"])
def test_fits(pair, mechanism):
    request = FitRequest(model="m", mechanism=mechanism, fresh=True)
    assert pair.check(lambda data: fit_model(data, None, request)) > 0.3


@on("open", "exact")
def test_votes(pair):
    pair.check(lambda data: vote(data, None, VoteRequest(model="m", rows=[{"x": x} for x in (0, 50, 100)])))


@on("open")
def test_weights(pair):
    assert pair.check(lambda data: fit_weights(data, "everyone", Counting())) > 0
    assert pair.ask("SELECT g, COUNT(*), AVG(y) FROM people GROUP BY 1", weights="everyone") > 0.1


@pytest.mark.parametrize("rollup", ["by_os", "spread", "words"])
def test_each_aggregator_draws_what_it_charged_for_a_round(tmp_path, rollup):
    row = {"day": date(2024, 1, 5), "os": "mac", "minutes": 3, "heat": 20.0, "word": "hi"}
    with aggregators(tmp_path) as both, watching() as watched:
        both.collect(rollup, [[row]] * 3, day=date(2024, 1, 1), epsilon=Decimal("1.5"))
        watched.assert_composes_to(watched.charged.epsilon + sum(both.partner_charges), 0)


def histograms_whose_weights_count_as_rows():
    histograms = ExactSource.histograms

    def understated(*given):
        weights = histograms(*given)
        return replace(weights, sensitivity=weights.sensitivity // ROW_WEIGHT)

    return patch.object(ExactSource, "histograms", understated)


@on("exact")
def test_histograms_whose_weights_count_as_rows_are_caught(pair):
    with histograms_whose_weights_count_as_rows(), pytest.raises(AssertionError):
        pair.ask(QUERIES["quantiles"], epsilon=1000)


@on("noisy")
def test_bits_flipped_as_if_a_person_had_one_are_caught(pair):
    with planted.bits_flipped_as_if_a_person_had_one(), pytest.raises(AssertionError):
        pair.ask(QUERIES["distinct"], epsilon=1000)


@on("open")
def test_quantiles_that_each_take_the_whole_epsilon_are_caught(pair):
    with planted.the_whole_epsilon_for_each_quantile(), pytest.raises(Overspent):
        pair.ask(QUERIES["quantiles"])


@pytest.mark.parametrize("store", ["exact", "noisy"])
def test_a_model_that_is_sealed_as_if_people_were_in_one_chunk_is_caught(tmp_path, store):
    with planted.a_model_reaches_one_chunk(), pytest.raises(AssertionError, match="add_noise"):
        Pair(tmp_path, store).seal()
