"""Weighted answers about those who opted in equal plain SQL about everyone."""

from datetime import date

import duckdb
import pyarrow as pa
import pytest

from gateway.owner.weights import Counting, fit_weights
from policy.errors import Refused
from tests.support.datasets import make_dataset
from tests.support.noisy_cells import column, commit_noisy
from tests.support.opt_in import PER_CELL, POPULATION, WEIGHT, opt_in, people
from tests.support.rounds import EXACT, aggregators

RATE = "SELECT AVG(left_us) AS rate FROM users"
QUERIES = [
    RATE,
    "SELECT COUNT(*), SUM(spend), AVG(spend), AVG(left_us) FROM users",
    "SELECT plan, COUNT(*), SUM(left_us), AVG(left_us) FROM users GROUP BY 1 ORDER BY 1",
    "SELECT town, old, AVG(spend) FROM users WHERE plan = 'paid' GROUP BY 1, 2 ORDER BY 1, 2",
    "SELECT 100 * COUNT(*) FILTER (WHERE left_us = 1) / COUNT(*) FROM users WHERE town = 'south'",
    "SELECT AVG(CASE WHEN town = 'north' THEN 5 ELSE -1 END) FROM users WHERE old = 1",
    "SELECT plan, SUM(spend) FROM users GROUP BY ROLLUP (plan) ORDER BY 1, 2",
    "SELECT DISTINCT town FROM users ORDER BY 1",
]
KINDS = {"open": {}, "sealed": {"keep": "0d"}}


@pytest.fixture(scope="module", params=KINDS)
def data(request, tmp_path_factory):
    with opt_in(tmp_path_factory.mktemp(request.param), **KINDS[request.param]) as data:
        yield data


def about_everyone(sql):
    with duckdb.connect() as db:
        db.register("users", pa.Table.from_pylist(people(dict.fromkeys(WEIGHT, 1))))
        rows = db.sql(sql).fetchall()
    return [
        [v if v is None or isinstance(v, str) else pytest.approx(v, rel=1e-3) for v in row] for row in rows
    ]


@pytest.mark.parametrize("sql", QUERIES)
def test_answers_are_about_everyone(data, sql):
    assert data.rows(sql, weights="everyone") == about_everyone(sql)


def test_the_plain_answer_is_biased_and_stored_apart(data):
    assert data.rows(RATE)[0][0] > 0.5 > 0.41 > data.rows(RATE, weights="everyone")[0][0]


def test_the_interval_is_the_sampling_error_when_noise_is_nil(data):
    rates = {cell: ((6 if cell[0] == "free" else 1) + cell[1]) / 10 for cell in WEIGHT}
    spread = sum(
        PER_CELL * (w - 1) * (rates[c] * 0.6**2 + (1 - rates[c]) * 0.4**2) for c, w in WEIGHT.items()
    )
    half = 1.96 * spread**0.5 / (4 * PER_CELL)
    assert data.ask(RATE, weights="everyone")["intervals"] == [
        [pytest.approx([0.4 - half, 0.4 + half], abs=2e-4)]
    ]


def test_another_gamma_is_free_and_follows_the_formula(data):
    first = data.ask(RATE, weights="everyone")
    again = data.ask(RATE, weights="everyone@1", gamma=2)
    low, high = first["intervals"][0][0]
    assert again["cached"] and again["rows"] == first["rows"] and "released" not in again
    expected = [[pytest.approx([low / 2, 1 - (1 - high) / 2])]]
    assert again["weights"] == {"name": "everyone", "version": 1, "gamma": 2, "ranges": expected}
    assert "version 1" in first["notes"][0] and "factor of 1.5" in first["notes"][1]
    assert not [note for note in first["notes"] if "Warning" in note]


def test_a_filter_beyond_the_features_moves_the_odds_by_gamma_squared(data):
    answer = data.ask(RATE + " WHERE town = 'north'", weights="everyone", gamma=2)
    odds = [end / (1 - end) for end in (*answer["intervals"][0][0], *answer["weights"]["ranges"][0][0])]
    assert odds[2:] == pytest.approx([odds[0] / 4, odds[1] * 4])


def test_a_dry_run_counts_the_largest_weight(data):
    answer = data.ask("SELECT COUNT(*) FROM users", weights="everyone", dry_run=True, epsilon=1)
    [noise] = answer["forecast"]["noise"]
    assert noise["bound"] in (None, 9) and (noise["half_width"] or noise["half_width_per_bound"]) > 30


@pytest.mark.parametrize(
    ("sql", "fields", "cause"),
    [
        ("SELECT MEDIAN(spend) FROM users", {}, "QUANTILE_CONT.* can't be weighted"),
        ("SELECT COUNT(DISTINCT town) FROM users", {}, r"COUNT\(DISTINCT town\) can't be weighted"),
        ("SELECT AVG(n) FROM (SELECT id, COUNT(*) n FROM users GROUP BY id)", {}, "a grouping"),
        (RATE, {"mechanism": "gaussian"}, "Gaussian"),
        (RATE, {"weights": "evryone"}, "no weights 'evryone'"),
        (RATE, {"weights": "everyone@7"}, "no version '7'"),
        (RATE, {"gamma": 0.5}, "gamma"),
        (RATE, {"gamma": float("nan")}, "gamma"),
    ],
)
def test_what_cannot_be_weighted_is_refused_for_free(data, sql, fields, cause):
    before = data.spent()
    with pytest.raises(Refused, match=cause):
        data.ask(sql, **{"weights": "everyone"} | fields)
    assert data.spent() == before


def test_a_noisy_rollup_is_fitted_and_weighted_for_free(tmp_path):
    rollup = "SELECT plan, old = 1 AS senior, COUNT(*), SUM(spend), SUM(left_us) FROM users GROUP BY ALL"
    features = "[plan, {name: old, sql: old = 1}]"
    census = [cell | {"old": bool(cell["old"])} for cell in POPULATION]
    with opt_in(tmp_path, census=census, keep="0d", noise="seal", rollup=rollup, features=features) as data:
        for sql in (*QUERIES[:3], QUERIES[6]):
            assert data.rows(sql, weights="everyone") == about_everyone(sql)
        assert data.spent()["epsilon"] == 0


DEVICES = """
tables:
  users:
    unit: id
    time: {column: day, chunk: month, from: 2024-01-01, to: 2024-01-31}
    columns: {plan: {values: [free, paid]}, left_us: {type: integer, values: [0, 1], min: 0, max: 1}}
  census: {public: true}
rollups:
  cells: {sql: "SELECT plan, left_us, COUNT(*) FROM users GROUP BY ALL", noise: seal}
weights:
  everyone: {table: users, features: [plan], population: census}
"""
CENSUS = [{"plan": "free", "people": 40}, {"plan": "paid", "people": 40}]


def test_a_federated_round_supplies_the_fit_and_the_answer(tmp_path):
    kinds = [("free", 1)] * 15 + [("free", 0)] * 5 + [("paid", 1)] * 2 + [("paid", 0)] * 6
    with aggregators(tmp_path, DEVICES) as pair:
        pair.data.ingest(census=CENSUS)
        devices = [[{"plan": plan, "left_us": left, "day": date(2024, 1, 5)}] for plan, left in kinds]
        pair.collect("cells", devices, epsilon=EXACT, day=date(2024, 1, 5))
        fit_weights(pair.data, "everyone", Counting())
        answer = pair.data.ask(RATE, weights="everyone")
        assert answer["rows"] == [[pytest.approx(0.5, abs=0.005)]] and answer["cost"]["epsilon"] == 0
        assert any("effective sample of only" in note for note in answer["notes"])


def test_noisy_cells_bring_their_variance_times_the_squared_weights(tmp_path):
    with make_dataset(tmp_path, DEVICES, census=[c | {"people": 4 * 10**6} for c in CENSUS]) as data:
        counts = {"n": column([15e5, 5e5, 2e5, 6e5], 1e8)}
        keys = [["free", "free", "paid", "paid"], [1, 0, 1, 0]]
        commit_noisy(data.home, "cells", keys, counts, date(2024, 1, 5))
        assert fit_weights(data, "everyone", Counting()).weights == [2, 5]
        [[[low, high]]] = data.ask(RATE, weights="everyone")["intervals"]
    noise = 2.12 * (1e8 * (2**2 + 5**2) * 0.5) ** 0.5 / 8e6
    assert noise * 1.2 < (high - low) / 2 < noise * 2.5  # The fit's share comes on top.
