"""Small inputs on which a fit or a prediction could be silently wrong."""

import csv
import json
from dataclasses import replace

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.inspection import permutation_importance
from sklearn.metrics import get_scorer, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import hushql as client
from chunks.sealing.workspace import open_workspace
from hushql.models.model import Model
from policy.errors import BadInput, Refused
from tests.support.cli import hushql
from tests.support.datasets import make_dataset
from tests.support.models import exact, fit

PLANS = ["basic", "plus", "pro"]
POLICY = """
tables:
  t:
    unit: id
    columns:
      id: text
      plan: {values: [basic, plus, pro]}
      x: {type: integer, min: 0, max: 100}
      years: {min: 0, max: 2}
      calls: {type: integer, min: 0, max: 10}
      claims: {type: integer, min: 0, max: 10}
      amount: {min: 0, max: 100}
models:
  calls: {table: t, family: poisson, target: calls, features: [plan]}
  claims: {table: t, family: poisson, target: claims, offset: ln(years), features: [plan]}
  amount: {table: t, family: gamma, target: amount, features: [plan]}
  line:
    {table: t, target: amount, features:
     [x, {sql: lower(plan), name: plan, values: [basic, plus, gold, pro]}]}
  called: {table: t, family: binomial, target: calls = 1, features: [plan, x, years > 1]}
  gold:
    {table: t, family: binomial, target: calls = 1, features: [{sql: plan, values: [gold, basic, plus, pro]}]}
  high: {table: t, family: binomial, target: x >= 50, features: [x, plan]}
  pro: {table: t, family: binomial, target: "calls = 1 AND plan <> 'plus'", features: [x, plan]}
  tier: {table: t, family: multinomial, target: plan, features: [amount, calls]}
"""
FRAME = pd.DataFrame(
    {
        "id": f"{n:05}",
        "plan": PLANS[n % 3],
        "x": n * 37 % 101,
        "years": (0.1, 1.9)[n % 2],
        "calls": int(n // 6 % 5 < (3 if n % 3 == 2 else 1)),
        "claims": int(n // 6 % 5 == 0),
        "amount": (1, 1, 1, 1, (21, 46, 96)[n % 3])[n // 6 % 5],
    }
    for n in range(3000)
)
EACH_PLAN = {"plan": PLANS, "years": [1, 1, 2]}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    with make_dataset(tmp_path_factory.mktemp("right"), POLICY, t=pa.Table.from_pandas(FRAME)) as data:
        yield data


def private(data, name):
    return Model.from_json(fit(data, name, epsilon=1000)["model"])


@pytest.mark.parametrize("fitted", [private, exact])
@pytest.mark.parametrize(
    ("name", "means"), [("calls", [0.2, 0.2, 0.6]), ("claims", [0.2, 0.2, 0.4]), ("amount", [5, 10, 20])]
)
def test_a_log_link_predicts_means(data, fitted, name, means):
    assert fitted(data, name).predict(EACH_PLAN, mean=True) == pytest.approx(means, rel=0.03)


def test_no_regression_on_the_logarithms_of_counts(data):
    for options in ({"method": "regression"}, {"method": "average"}):
        with pytest.raises(Refused, match="counts that can be 0"):
            exact(data, "calls", **options)


def test_runs_that_kept_only_logarithms(tmp_path):
    text = POLICY.partition("  line:")[0]
    with make_dataset(tmp_path, text, t=pa.Table.from_pandas(FRAME[:300])) as data:
        with open_workspace(data.home) as work:
            work.contents.model_runs[:] = [
                replace(run, has_amounts=False) for run in work.contents.model_runs
            ]
            data.home.commit(work.contents, [])
        with pytest.raises(Refused, match="only the logarithms of calls"):
            fit(data, "calls")
        assert not data.spent()["epsilon"]
        low, middle, high = private(data, "amount").predict(EACH_PLAN)
        assert 2 < low < middle < high


def test_an_unknown_level_is_named_and_never_predicted(data, tmp_path):
    rows = FRAME[:4].assign(plan=["Pro", "gold", "pro", None])
    model = private(data, "called")
    document = model.to_json() | {"version": 1}
    with pytest.raises(client.Error, match="values of plan: 'Pro'; 'gold'"):
        Model.from_json(document).predict(rows)
    model.save(tmp_path / "m.json"), rows.to_csv(tmp_path / "rows.csv", index=False)
    files = tmp_path / "m.json", tmp_path / "rows.csv"
    result = hushql("model", "predict", *files, "--id", "ID", "--threshold", 0.1)
    found = [(row["ID"], row["prediction"]) for row in csv.DictReader(result.out.splitlines())]
    assert found == [("00000", ""), ("00001", ""), ("00002", "1"), ("00003", "1")]
    assert "plan: 'Pro'; 'gold'" in result.err
    assert json.loads(hushql("model", "evaluate", *files, "--format", "json").out)["rows"] == 2
    assert hushql("model", "predict", *files, "--threshold", 2).status == 2
    assert hushql("model", "vote", data.path, "called", files[1]).status == 2
    with pytest.raises(client.Error, match="no offset in these values of years: '0'"):
        exact(data, "claims").predict({"plan": ["pro"], "years": [0]})


def test_an_undeclared_level_is_not_learned_as_the_first(tmp_path):
    rows = pd.concat([FRAME[:300], FRAME[300:400].assign(plan="gold", calls=9)])
    with make_dataset(tmp_path, POLICY.partition("  claims: {table")[0]) as data:
        assert "leaves out 100 rows whose plan" in str(data.ingest(t=pa.Table.from_pandas(rows)).warnings)
        assert private(data, "calls").predict(EACH_PLAN)[0] == pytest.approx(0.2, abs=0.05)


@pytest.mark.parametrize(("name", "empty"), [("line", "plan = gold"), ("gold", "plan = basic")])
def test_a_level_without_rows_has_an_empty_term(data, name, empty):
    model = exact(data, name)
    assert [each.term for each in model.file.coefficients if each.estimate is None] == [empty]
    assert model.predict(FRAME).shape == (3000,)
    with pytest.raises(client.Error, match="'gold'"):
        model.predict(FRAME[:1].assign(plan="gold"))


def test_separated_classes_have_no_standard_errors(data, tmp_path):
    def with_errors(name, method="pooled"):
        return [each.term for each in exact(data, name, method).file.coefficients if each.std_error]

    assert with_errors("high") == with_errors("high", "regression") == []
    assert with_errors("pro") == ["x"] and len(with_errors("called")) == 5
    result = hushql("model", "fit", data.path, "high", "--exact", "--out", tmp_path / "m.json")
    assert "classes are separated" in result.err and "std_error" not in result.out


@pytest.mark.parametrize("extra", ["offset: ln(years)", "family: poisson, offset: {sql: x, fill: 1}"])
def test_an_offset_that_makes_no_sense_is_refused(tmp_path, extra):
    with pytest.raises(BadInput, match="offset"):
        make_dataset(tmp_path, f"{POLICY}  bad: {{table: t, target: calls, features: [x], {extra}}}")


@pytest.mark.parametrize(
    ("name", "method", "options"),
    [
        ("called", "private", {}),
        ("called", "vote", {}),
        ("claims", "private", {}),
        ("amount", "regression", {"mean": True}),
        ("line", "private", {}),
        ("tier", "pooled", {}),
        ("tier", "private", {"outcome": "plus"}),
    ],
)
def test_sql_agrees_with_python(data, name, method, options):
    model = private(data, name) if method == "private" else exact(data, name, method)
    rows = FRAME[:60].astype({"x": str, "amount": float})
    rows.loc[:5, "x"], rows.loc[:2, "amount"] = [" ", "-7", "900", None, "3", "4"], [np.nan, np.inf, -1]
    rows.loc[3, "plan"] = None
    odd = pa.Table.from_pandas(pd.concat([rows, FRAME[:1].astype({"x": str}).assign(plan="it's")]))
    *found, last = (value for (value,) in duckdb.from_arrow(odd).select(model.sql(**options)).fetchall())
    if name == "called" or "outcome" in options:
        assert found == pytest.approx(model.predict_proba(rows)[:, 1], abs=1e-9)
    else:
        assert found == pytest.approx(model.predict(rows, **options).tolist(), abs=1e-9)
    assert (last is None) == (name != "tier")


def test_scikit_learn_takes_a_model(data):
    model, rows = private(data, "called"), FRAME[:300]
    auc = roc_auc_score(rows.calls, model.predict_proba(rows)[:, 1])
    pipeline = make_pipeline(FunctionTransformer(), clone(model))
    for each in (model, pipeline, clone(pipeline).fit(rows, rows.calls)):
        assert get_scorer("roc_auc")(each, rows, rows.calls) == pytest.approx(auc)
    calibrated = CalibratedClassifierCV(model, cv=2).fit(rows, rows.calls)
    assert calibrated.predict_proba(rows)[:, 1].mean() == pytest.approx(1 / 3, abs=0.02)
    found = permutation_importance(
        model, rows[["x", "plan", "years"]], rows.calls, n_repeats=1, random_state=0
    )
    assert found.importances_mean.argmax() == 1
    tiers = exact(data, "tier")
    assert get_scorer("roc_auc_ovr")(tiers, rows, rows.plan) > 0.55
    assert get_scorer("r2")(exact(data, "calls"), rows, rows.calls) == pytest.approx(0.16, abs=0.01)
