"""Models through the command line, HTTP and the client, and model files as input."""

import copy
import csv
import json
import subprocess
import sys

import httpx
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import hushql as client
from gateway.doors.http.app import create_app
from hushql.models.model import Model
from tests.support import made_up
from tests.support.cli import ROOT, hushql
from tests.support.datasets import make_dataset
from tests.support.models import customers, fit, fix_slices, policy
from tests.support.serving import serving_app

ROWS = customers(600)


def done(*arguments):
    result = hushql(*arguments)
    assert result.status == 0, result.err
    return result


def predictions(model, file):
    return list(csv.DictReader(done("model", "predict", model, file).out.splitlines()))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    with make_dataset(tmp_path_factory.mktemp("doors"), policy("lost", "spend"), customers=ROWS) as data:
        data.file = next(data.path.parent.glob("customers-*.csv"))
        yield data


@pytest.fixture(scope="module")
def document(data):
    return fit(data, "lost")["model"]


def test_an_analyst_fits_and_votes_but_reaches_nothing_exact(data, tmp_path, monkeypatch):
    token = data.ledger.add_analyst("ann", 10)
    monkeypatch.setenv("HUSHQL_TOKEN", token)
    with serving_app(create_app(data)) as url, client.connect(url) as db:
        bought = db.fit_model("lost", epsilon=2, delta=0)
        assert bought.cost == {"epsilon": 2, "delta": 0} and bought.model.predict(ROWS).shape == (600,)
        done("model", "fit", url, "lost", "--out", tmp_path / "m.json", "--epsilon", 2, "--delta", 0)
        assert client.load_model(tmp_path / "m.json").to_json() == bought.model.to_json()
        assert set(db.vote("lost", ROWS[:4], epsilon=1).predictions) <= {0, 1}
        assert len(done("model", "vote", url, "lost", data.file, "--epsilon", 1).out.split()) == 601
        assert hushql("model", "fit", url, "lost", "--out", tmp_path / "x", "--exact").status == 2
        assert hushql("model", "fit", url, "spend", "--out", tmp_path / "x", "--epsilon", 7).status == 3
        for asked in (("fit", url, "spend", "--out", tmp_path / "x"), ("vote", url, "lost", data.file)):
            capped = hushql("model", *asked, "--epsilon", 2, "--max-cost", 1)
            assert capped.status == 3 and "max_cost is 1" in capped.err
        bad = [("fit", {"exact": True}), ("fit", {"method": "vote"}), ("fit", {"epsilon": "nan"})]
        bad += [
            ("vote", {"rows": rows}) for rows in ([], [{"age": 3}], [ROWS[0] | {"age": "x"}], [{"age": [1]}])
        ]
        with httpx.Client(headers={"Authorization": f"Bearer {token}"}, trust_env=False) as http:
            for route, fields in bad:
                reply = http.post(f"{url}/v1/models/{route}", json={"model": "lost", **fields})
                assert reply.status_code == 400, fields
        assert httpx.post(f"{url}/v1/models/fit", json={"model": "lost"}, trust_env=False).status_code == 401
        assert db.budget()["spent"]["epsilon"] == 4 and not (tmp_path / "x").exists()


def test_the_owner_fits_predicts_evaluates_and_plots(data, tmp_path):
    file = tmp_path / "m.json"
    done("model", "fit", data.path, "lost", "--out", file, "--exact", "--method", "vote")
    assert file.stat().st_mode & 0o777 == 0o600
    printed, model = predictions(file, data.file), client.load_model(file)
    assert [int(row["prediction"]) for row in printed] == model.predict(ROWS).tolist()
    assert [float(row["probability"]) for row in printed] == model.predict_proba(ROWS)[:, 1].tolist()
    figures, labels = (
        done("model", "evaluate", file, data.file, "--format", "json").json,
        [r["lost"] for r in ROWS],
    )
    assert figures["auc"] == pytest.approx(roc_auc_score(labels, model.predict_proba(ROWS)[:, 1]))
    curve = done(
        "model", "curve", data.path, "lost", data.file, "--method", "vote", "--plot", tmp_path / "c.svg"
    )
    assert curve.out.split()[-1] == f"5,{figures['error']}" and (tmp_path / "c.svg").stat().st_size


def test_rows_come_in_many_shapes(document):
    model, frame = Model.from_json(document), pd.DataFrame(ROWS[:20])
    wanted = model.predict_proba(ROWS[:20])
    for rows in (frame, frame.astype(str), frame.to_dict("list"), frame[model.feature_names_in_].to_numpy()):
        np.testing.assert_array_equal(model.predict_proba(rows), wanted)
    gaps = model.predict_proba([{"age": None, "plan": None, "city": None}])
    np.testing.assert_array_equal(gaps, model.predict_proba([{"age": 54, "plan": "basic", "city": "Bergen"}]))
    for rows in (frame.drop(columns="age"), [[1, 2]], 7, [ROWS[0] | {"age": "old"}]):
        with pytest.raises(client.Error):
            model.predict(rows)


def test_rows_may_spell_and_add_keys_as_they_like(document):
    looked_up = set()

    class Row(dict):
        def get(self, key):
            looked_up.add(key)
            return super().get(key)

    model = Model.from_json(document)
    rows = [
        Row({key.upper() if n % 2 else key: value for key, value in row.items()} | {f"extra{n}": n})
        for n, row in enumerate(ROWS[:20])
    ]
    np.testing.assert_array_equal(model.predict_proba(rows), model.predict_proba(ROWS[:20]))
    assert "extra0" not in looked_up  # a column for every stray key takes quadratic memory


@pytest.mark.parametrize(
    "sql",
    [
        "(SELECT count(*) FROM read_csv('rows.csv'))",
        "length(repeat('x', 1000000000))",
        "1; CREATE TABLE t (x INT)",
        "1) AS DOUBLE) FROM range(10) --",
        "1 FROM range(10)",
        "1 --",
        "sum(age) OVER ()",
        "COLUMNS(*)",
        "current_setting('threads')",
    ],
)
def test_a_file_may_hold_only_plain_expressions(document, sql):
    changed = copy.deepcopy(document)
    changed["design"]["features"][0]["sql"] = sql
    with pytest.raises(client.Error, match="The expression of 'age'"):
        Model.from_json(changed)


def test_damaged_files_are_refused(data, document, tmp_path):
    changes = [{"version": 3}, {"weights": [[[1]]]}, {"weights": [[[float("nan")] * 5]]}, {"design": 3}]
    for text in ["", "[" * 100_000, json.dumps(document)[:-9], *(json.dumps(document | c) for c in changes)]:
        (tmp_path / "m.json").write_text(text)
        result = hushql("model", "predict", tmp_path / "m.json", data.file)
        assert (result.status, result.out) == (2, "") and "m.json" in result.err


def test_predict_says_how_it_read_a_file_that_is_not_utf_8(document, tmp_path):
    model = Model.from_json(document)
    model.save(tmp_path / "m.json")
    names = [*model.design.inputs_of(model.design.predictors), "unasked"]
    (tmp_path / "f.csv").write_text(f"{','.join(names)}\n40,plus,Tromsø,1\n", encoding="cp1252")
    said = done("model", "predict", tmp_path / "m.json", tmp_path / "f.csv").err
    assert "read as Windows-1252" in said and "unasked" not in said


def test_a_file_predicts_without_the_server_packages(document, tmp_path):
    Model.from_json(document).save(tmp_path / "m.json")
    code = (
        "import sys, hushql; hushql.load_model(sys.argv[1]).predict([[40, 'plus', 'Oslo']]);"
        "assert not {'gateway', 'chunks', 'rewriter', 'learning', 'policy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "m.json"], cwd=ROOT, check=True)


CHURN = """
budget: {epsilon: 1000, delta: 0.001}
tables:
  customers:
    unit: customerID
    chunks: 5
    columns:
      tenure: {type: integer, min: 0, max: 72}
      TotalCharges: {type: double, min: 0, max: 7200}
      Contract: {values: [Month-to-month, One year, Two year]}
models:
  churn:
    table: customers
    family: binomial
    target: Churn = 'Yes'
    features: [tenure, "COALESCE(TotalCharges, 0)", Contract]
"""


def test_churn_is_learned_with_no_row_kept(tmp_path):
    frame = made_up.subscribers(2500)
    home, model, train, test = (tmp_path / name for name in ("home", "m.json", "train.csv", "test.csv"))
    frame[:2000].to_csv(train, index=False)
    frame[2000:].to_csv(test, index=False)
    assert hushql("init", home, "--policy", "-", stdin=CHURN).status == 0
    fix_slices(home)
    done("ingest", home, f"customers={train}")
    assert not list((home / "open").rglob("*.*"))

    numbers = frame[["tenure", "TotalCharges"]].replace(" ", 0).astype(float)
    flags = pd.get_dummies(frame["Contract"])
    x, y = np.column_stack([numbers / numbers.max(), flags]), (frame["Churn"] == "Yes").to_numpy()
    on_rows = LogisticRegression().fit(x[:2000], y[:2000])
    for method in ("pooled", "vote"):
        done("model", "fit", home, "churn", "--out", model, "--exact", "--method", method)
        guesses = [int(row["prediction"]) for row in predictions(model, test)]
        assert np.mean(guesses == y[2000:]) == pytest.approx(on_rows.score(x[2000:], y[2000:]), abs=0.01)
    done("model", "fit", home, "churn", "--out", model, "--epsilon", 100)
    auc = done("model", "evaluate", model, test, "--format", "json").json["auc"]
    assert auc == pytest.approx(roc_auc_score(y[2000:], on_rows.decision_function(x[2000:])), abs=0.06)


def test_a_census_in_ten_chunks_equals_the_fit_on_its_rows(tmp_path):
    frame = made_up.census(1000).astype({"income": float})
    text = """
    tables:
      people: {unit: id, chunks: 10, columns: {age: integer, educ: integer, sex: integer, income: double}}
    models:
      income: {table: people, target: income, features: [age, educ, sex]}
    """
    with make_dataset(tmp_path, text, people=frame.reset_index(names="id").to_dict("records")) as data:
        done("model", "fit", data.path, "income", "--out", tmp_path / "m.json", "--exact")
    x = np.column_stack([np.ones(len(frame)), frame[["age", "educ", "sex"]]])
    theta, (squares,), *_ = np.linalg.lstsq(x, frame["income"])
    errors = np.sqrt(np.diag(np.linalg.inv(x.T @ x)) * squares / (len(x) - 4))
    found = [
        (each.estimate, each.std_error) for each in client.load_model(tmp_path / "m.json").file.coefficients
    ]
    np.testing.assert_allclose(found, np.column_stack([theta, errors]), rtol=1e-9)
