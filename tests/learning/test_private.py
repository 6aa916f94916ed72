"""Private models: the sensitivity bound on awkward rows, the noise, and the ledger."""

import math
from datetime import date
from fractions import Fraction

import duckdb
import numpy as np
import pytest

from gateway.answer import vote
from gateway.answering.quotes import fit as fitting
from gateway.answering.quotes.model_request import VoteRequest
from hushql.models.format import Design, Variable
from hushql.models.model import Model
from learning.bounded_gram import UNIT, sensitivity, square
from learning.gram_release import GramRelease
from mechanisms import measurements
from mechanisms.votes import noisy_vote
from policy.errors import BadInput, BudgetExhausted, Refused
from tests.support.datasets import HUGE, make_dataset
from tests.support.models import MODELS, MONTHS, before_noise, customers, exact, fit, policy

BUDGET = "budget: {epsilon: 1000000, delta: 0.01}\nseal: {epsilon: 2, delta: 1.0e-6, rest_rho: 10000000000}\n"
ROWS = customers(2000)
NULLS = dict.fromkeys(["age", "plan", "city"], "")
EXTREME = {"age": 10**15, "plan": "max", "city": "Oslo", "lost": True, "tier": "high"}
EXTREME |= {"spend": 1e300, "calls": 2**62, "amount": 1e300}


@pytest.fixture(scope="module")
def sealed(tmp_path_factory):
    with make_dataset(tmp_path_factory.mktemp("sealed"), BUDGET + policy(*MODELS), customers=ROWS) as data:
        yield data


def awkward_rows():
    """January has one class, February one row, March NULLs and unseen levels, and April nobody."""
    rows = customers(60)
    return [
        *(row | {"day": "2024-01-05", "lost": False, "tier": "low", "calls": 0} for row in rows[:20]),
        rows[20] | {"day": "2024-02-05"},
        *(row | NULLS | {"day": "2024-03-05"} for row in rows[21:40]),
        *(
            row | {"day": "2024-03-05", "plan": "new", "tier": "?", "spend": "", "amount": -1}
            for row in rows[40:]
        ),
    ]


@pytest.mark.parametrize(
    ("keep", "extra", "reach"),
    [("0d", "rows_per_person: 3", 12), ("forever", "chunks_per_person: 2", 2)],
)
def test_one_person_moves_no_matrix_beyond_the_bound(tmp_path, monkeypatch, keep, extra, reach):
    monkeypatch.setattr(measurements, "noisy_units", lambda totals, *_: totals + 7)  # the same noise at rest
    heavy = [ROWS[0] | EXTREME | {"id": 999, "day": f"2024-0{1 + n % 4}-09"} for n in range(401)]
    text = policy(*MODELS, table=f"{MONTHS}; keep_rows: {keep}", extra=extra)
    with (
        make_dataset(tmp_path / "a", text, customers=awkward_rows()) as without,
        make_dataset(tmp_path / "b", text, customers=awkward_rows() + heavy) as with_them,
    ):
        for name in MODELS:
            chosen, gram, *_ = before_noise(without, name)
            moved = (before_noise(with_them, name)[1] - gram) * UNIT
            assert chosen.most_chunks(weighted=True) * chosen.plan.spec.rows_per_person == reach
            l1, l2 = (reach * sensitivity(chosen.plan.design, norm) for norm in (1, 2))
            assert 0.999 * l1 < sum(abs(moved)) <= l1  # the bound is met, so it is not loose either
            assert sum(moved**2) <= l2**2
            for norm in (1, 2):
                for part, _ in GramRelease(chosen.plan.design).parts(moved / UNIT, reach, norm):
                    ((amounts, unit),) = part._exact
                    size = sum(abs(amounts * unit) ** norm)
                    assert 0.99 * part.sensitivity**norm < size <= part.sensitivity**norm
            private = Model.from_json(fit(with_them, name, epsilon=1)["model"])
            method = "average" if name == "spend" else "pooled"
            for model in [private, exact(with_them, name, method)] if keep == "forever" else [private]:
                assert np.isfinite(model.scores(np.array([[40, 1, 0], [np.nan] * 3]))).all()
        if keep == "forever":  # A seal would keep nothing exact of so few.
            assert set(exact(without, "lost", "vote", last=date(2024, 1, 31)).predict(ROWS)) == {0}


def test_a_person_changes_one_voter_in_each_run(tmp_path):
    with make_dataset(
        tmp_path, policy("lost", table="chunks: 5; keep_rows: forever"), customers=ROWS[:300]
    ) as data:
        voters = before_noise(data, "lost")[-1]
        data.ingest(customers=[ROWS[0] | EXTREME | {"id": 9999}] * 50)
        chosen, *_, after = before_noise(data, "lost")
        assert (voters != after).any(axis=(1, 2)).sum() == chosen.most_chunks(weighted=False) == 1


@pytest.mark.parametrize(("protect", "reach"), [("person", 5), ("person_per_chunk", 2)])
def test_each_run_adds_to_k(tmp_path, protect, reach):
    with make_dataset(
        tmp_path, f"protect: {protect}" + policy("lost", table=MONTHS), customers=ROWS[:40]
    ) as data:
        data.ingest(date(2024, 1, 1), date(2024, 1, 31), customers=ROWS[:1])
        assert before_noise(data, "lost")[0].most_chunks(weighted=False) == reach


@pytest.mark.parametrize("ends", [(0, 100), (-100, 0), (-3, 100)])
def test_the_sensitivity_does_not_depend_on_where_a_range_lies(ends):
    number = Variable(name="x", kind="number", sql="x", columns=(), min=ends[0], max=ends[1])
    design = Design(family="gaussian", inputs={}, features=(number,), target=number)
    assert sensitivity(design, 1) == Fraction(11)  # the upper triangle of (1, 1, 2) times itself
    assert 27 <= sensitivity(design, 2) ** 2 < 27.000001


@pytest.mark.parametrize("mechanism", ["laplace", "gaussian"])
def test_the_released_matrix_has_the_stated_noise(sealed, monkeypatch, mechanism):
    _, gram, *_ = before_noise(sealed, "tier")
    released, solve = [], fitting.fit_private
    monkeypatch.setattr(fitting, "fit_private", lambda *given: released.append(given[2]) or solve(*given))
    replies = [fit(sealed, "tier", epsilon=1, mechanism=mechanism, fresh=True) for _ in range(30)]
    # A row is 1, a number, and three flags of 1/2. The delay has a tenth of epsilon.
    row, products = np.array([1, 1, 0.5, 0.5, 0.5]), np.array([1, 0.5, 0.5, 0.5, 0.25, 0.25])
    if mechanism == "laplace":
        stds = math.sqrt(2) / 0.9 * np.array([4 * row.sum() / 0.8, products.sum() / 0.2])
    else:
        stds = 5.0 * np.sqrt([16 * row @ row / 0.8, products @ products / 0.2])
    assert replies[0]["model"]["privacy"]["noise_std"] == pytest.approx(stds[0] / math.sqrt(2), rel=0.01)
    noise = np.array([square(each - (gram * UNIT).astype(float)) for each in released])
    sides, between = noise[:, 5:, :5] + 2 * noise[:, :1, :5], noise[:, [1, 1, 1, 1, 2, 3], [1, 2, 3, 4, 4, 4]]
    assert 0.72 < sides.std() / stds[0] < 1.32 and 0.6 < between.std() / stds[1] < 1.55


def test_without_noise_private_models_match_the_rows(sealed):
    def private(name):
        return Model.from_json(fit(sealed, name, epsilon=HUGE, delta=0)["model"])

    np.testing.assert_allclose(private("spend").coef_, exact(sealed, "spend").coef_, rtol=0.02)
    assert abs(private("lost").predict_proba(ROWS) - exact(sealed, "lost").predict_proba(ROWS)).mean() < 0.03
    assert np.mean(private("tier").predict(ROWS) == exact(sealed, "tier").predict(ROWS)) > 0.98
    total = sum(row["amount"] for row in ROWS)
    assert private("amount").predict(ROWS, mean=True).sum() == pytest.approx(total, rel=0.04)


def test_a_fit_is_charged_once_and_delta_only_when_used(sealed):
    sealed.ledger.add_analyst("ann", 2, "1e-6")
    dry = fit(sealed, "lost", "ann", dry_run=True, mechanism="gaussian")
    assert dry["model"] is None and dry["cost"] == {"epsilon": 1, "delta": 1e-6}
    assert sealed.spent("ann")["epsilon"] == 0
    first, again = (fit(sealed, "lost", "ann", mechanism="laplace") for _ in range(2))
    assert (
        first["cost"] == {"epsilon": 1, "delta": 0} and again["cached"] and again["model"] == first["model"]
    )
    smaller = fit(sealed, "lost", "ann", mechanism="laplace", features=["age"])
    assert smaller["cost"]["epsilon"] == 0 and len(smaller["model"]["coefficients"]) == 2
    table = sealed.ask("SELECT term, estimate FROM model_coefficients('LOST')", "ann", mechanism="laplace")
    assert table["rows"] == [[each["term"], each["estimate"]] for each in first["model"]["coefficients"]]
    assert [ends[1] for ends in table["intervals"]] == [
        [c["low"], c["high"]] for c in first["model"]["coefficients"]
    ]
    assert table["cached"] and [column["noisy"] for column in table["columns"]] == [False, True]
    assert fit(sealed, "lost", "ann", mechanism="laplace", fresh=True)["model"] != first["model"]
    with pytest.raises(BudgetExhausted):
        fit(sealed, "spend", "ann")
    assert [entry["sql"] for entry in sealed.ledger.history("ann")] == ["FIT MODEL lost"] * 2


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM model_coefficients('nope')",
        "SELECT * FROM model_coefficients('lost'), model_coefficients('spend')",
        "SELECT term, (SELECT COUNT(*) FROM customers) FROM model_coefficients('lost')",
        "SELECT * FROM model_coefficients('lost', '2024-01-01', NULL)",
        "SELECT * FROM model_terms",
    ],
)
def test_refused_coefficient_queries_cost_nothing(sealed, sql):
    spent = sealed.spent()
    with pytest.raises(Refused):
        sealed.ask(sql)
    assert sealed.spent() == spent


def test_no_rows_look_like_any_other_rows(tmp_path):
    with make_dataset(tmp_path, policy("lost", extra="where: age > 200"), customers=ROWS[:9]) as data:
        assert fit(data, "lost", epsilon=1)["cost"]["epsilon"] == 1
        assert len(vote(data, None, VoteRequest(model="lost", rows=ROWS[:3], epsilon=1))["predictions"]) == 3


def test_a_feature_without_a_range_is_for_exact_fits_only(tmp_path):
    text = policy("spend").replace("{type: integer, min: 18, max: 90}", "integer")
    with pytest.raises(BadInput, match="needs a range for: age"):
        make_dataset(tmp_path, text.replace("table: customers", "noise: seal, table: customers"))
    with make_dataset(tmp_path, text, customers=ROWS[:200]) as data:
        with pytest.raises(Refused, match="declared range for: age"):
            fit(data, "spend")
        assert data.spent()["epsilon"] == 0 and exact(data, "spend").coef_[0] == pytest.approx(0.8, abs=0.2)
        assert fit(data, "spend", features=["plan"])["model"]["coefficients"][1]["estimate"] < 0


def test_a_vote_gives_classes_alone_and_its_rows_share_the_epsilon(sealed):
    request = VoteRequest(model="tier", rows=ROWS[:50], epsilon=50_000)
    reply, owners = vote(sealed, None, request), exact(sealed, "tier", "vote")
    shares = owners.predict_proba(ROWS[:50])
    drawn = [list(owners.classes_).index(each) for each in reply["predictions"]]
    assert (shares[range(50), drawn] == shares.max(axis=1)).all()
    assert reply["cost"] == {"epsilon": 50_000, "delta": 0} and vote(sealed, None, request)["cached"]


def test_the_noisy_vote_has_the_stated_odds():
    count = 6000
    ones = np.mean([noisy_vote(np.array([1, 9]), 0.5, 4) for _ in range(count)])
    assert ones == pytest.approx(1 / (1 + math.exp(-0.5 * 8 / 4)), abs=0.03)


@pytest.mark.parametrize("table", ["chunks: 5", MONTHS])
def test_noise_at_the_seal_leaves_nothing_exact_and_fits_are_free(tmp_path, table):
    text = BUDGET + policy("tier", "lost", table=table, extra="noise: seal")
    rows = [row for row in ROWS if row["day"] < "2024-04"]
    with make_dataset(tmp_path, text, customers=rows) as data:
        assert [cost[1] for cost in data.home.seal_costs()] == [2]
        assert not list((data.path / "open").rglob("*.*")) and not list((data.path / "tmp").iterdir())
        for run in data.home.contents().model_runs:
            with duckdb.connect(data.path / run.file, read_only=True) as db:
                stored = db.sql("FROM chunks").to_arrow_table()
            full = [name for name in stored.column_names if stored[name].null_count < len(stored)]
            assert full == ["chunk", "slice", "noisy_gram"] and len(stored) == len(run.chunks)
            assert all(gram[0] % 1 for gram in stored["noisy_gram"].to_pylist())  # also for the empty April
        first, second = fit(data, "lost"), fit(data, "lost", fresh=True, epsilon=3)
        assert first["model"] == second["model"] and data.spent() == {"epsilon": 0, "delta": 0}
        with pytest.raises(Refused, match="noise: seal"):
            exact(data, "lost")
        with pytest.raises(Refused, match="noise: seal"):
            vote(data, None, VoteRequest(model="lost", rows=ROWS[:1]))


def test_noisy_models_and_rollups_share_one_seal_epsilon(tmp_path):
    text = BUDGET + policy("lost", table=f"{MONTHS}; keep_rows: forever", extra="noise: seal")
    text += "rollups:\n  by_plan:\n    sql: SELECT plan, COUNT(*) FROM customers GROUP BY 1"
    with make_dataset(tmp_path, text, customers=ROWS) as data:
        data.seal(date(2024, 3, 1))
        ((_, epsilon, delta),) = data.home.seal_costs()
        assert 1 < epsilon <= 2 and delta <= data.home.policy.seal.delta
        assert fit(data, "lost", to="2024-02-29")["cost"]["epsilon"] == 0
        assert fit(data, "lost")["cost"]["epsilon"] == 1  # the open months have no noise yet
