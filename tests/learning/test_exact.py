"""The owner's models from sealed chunks, against fits on the rows."""

from datetime import date

import numpy as np
import pytest
from sklearn.linear_model import GammaRegressor, LogisticRegression, PoissonRegressor

from chunks.bounding import model_rows
from policy.errors import BadInput, Refused
from tests.support.datasets import make_dataset
from tests.support.models import MODELS, MONTHS, customers, exact, fix_slices, plain_features, policy

ROWS = customers(1500)
X = plain_features(ROWS)


def column(name, rows=ROWS):
    return np.array([row[name] for row in rows])


def ordinary(x, y):
    x = np.column_stack([np.ones(len(x)), x])
    theta, (squares,), *_ = np.linalg.lstsq(x, y)
    return theta, np.sqrt(np.diag(np.linalg.inv(x.T @ x)) * squares / (len(y) - len(theta)))


def estimates(model):
    return np.array([(each.estimate, each.std_error) for each in model.file.coefficients]).T


@pytest.fixture(scope="module")
def sealed(tmp_path_factory):
    with make_dataset(tmp_path_factory.mktemp("sealed"), policy(*MODELS)) as data:
        fix_slices(data.path)
        data.ingest(customers=ROWS)
        assert not list((data.path / "open").rglob("*.*"))
        yield data


def test_regression_and_its_errors_equal_the_fit_on_the_rows(sealed):
    np.testing.assert_allclose(estimates(exact(sealed, "spend")), ordinary(X, column("spend")), rtol=1e-9)
    some = exact(sealed, "spend", features=["AGE", "city = 'Oslo'"])
    np.testing.assert_allclose(estimates(some), ordinary(X[:, [0, 3]], column("spend")), rtol=1e-9)
    assert some.feature_names_in_ == ["age", "city"]


def test_a_ridge_shrinks_and_slices_choose_people(sealed):
    assert abs(exact(sealed, "spend", ridge=1e4).coef_).max() < abs(exact(sealed, "spend").coef_).max() / 10
    assert len(exact(sealed, "lost", "vote", slices=range(2, 5)).file.weights) == 3


@pytest.mark.parametrize(
    ("name", "kind"), [("lost", LogisticRegression), ("calls", PoissonRegressor), ("amount", GammaRegressor)]
)
def test_pooled_is_within_a_standard_error_of_maximum_likelihood(sealed, name, kind):
    full = kind(solver="newton-cholesky", **{"C": 1e9} if name == "lost" else {"alpha": 0}).fit(
        X, column(name)
    )
    found, errors = estimates(exact(sealed, name))
    assert (abs(found - np.r_[full.intercept_, full.coef_.ravel()]) < errors).all()
    assert (errors < 0.3).all()


@pytest.mark.parametrize("method", ["pooled", "vote", "average", "regression"])
@pytest.mark.parametrize("name", ["lost", "tier"])
def test_classifiers_are_about_as_good_as_a_fit_on_the_rows(sealed, name, method):
    model, labels = exact(sealed, name, method), column(name)
    full = LogisticRegression(max_iter=1000).fit(X, labels).score(X, labels)
    assert np.mean(model.predict(ROWS) == labels) > full - 0.03
    np.testing.assert_allclose(model.predict_proba(ROWS).sum(axis=1), 1)


def test_open_and_sealed_chunks_give_the_same_model_in_any_batches(tmp_path, monkeypatch):
    text = policy("lost", "spend", table=f"{MONTHS}; keep_rows: forever")
    with make_dataset(tmp_path, text, customers=ROWS) as data:
        before = exact(data, "lost").coef_
        monkeypatch.setattr(model_rows, "BATCH_CELLS", 1000)
        data.seal(date(2024, 3, 1))
        np.testing.assert_allclose(exact(data, "lost").coef_, before, rtol=1e-6)
        middle = [row for row in ROWS if row["day"][5:7] in ("02", "03")]
        model = exact(data, "spend", first=date(2024, 2, 1), last=date(2024, 3, 31))
        np.testing.assert_allclose(
            estimates(model), ordinary(plain_features(middle), column("spend", middle))
        )
        with pytest.raises(Refused, match="whole chunks") as refusal:
            exact(data, "spend", first=date(2024, 2, 10))
        assert "2024-02-01" in refusal.value.hint


def test_methods_that_do_not_fit_are_refused(sealed):
    with pytest.raises(Refused, match="no classes"):
        exact(sealed, "spend", "vote")
    with pytest.raises(Refused, match="all the features"):
        exact(sealed, "lost", "pooled", features=["age"])
    with pytest.raises(Refused, match="no feature"):
        exact(sealed, "spend", features=["agee"])


def test_collinear_columns_are_named(tmp_path):
    text = policy("spend").replace("[age,", "[age, 2 * age,")
    with make_dataset(tmp_path, text, customers=ROWS[:200]) as data:
        with pytest.raises(Refused, match=r"chunks: age, 2 \* age\.$"):
            exact(data, "spend")
        assert np.isfinite(exact(data, "spend", ridge=1).coef_).all()


@pytest.mark.parametrize(
    ("feature", "message"),
    [
        ("city", "no declared values"),
        ("SUM(age)", "aggregate"),
        ("(SELECT 1) + age", "one row"),
        ("year(current_date) - age", "one row"),
        ("age FROM customers", "not supported"),
        ("agee", "no column agee"),
        ("{sql: spend, min: 300}", "range"),
    ],
)
def test_bad_features_are_refused_before_any_row_is_kept(tmp_path, feature, message):
    with pytest.raises(BadInput, match=f"In the model spend: .*{message}"):
        make_dataset(tmp_path, policy("spend").replace("[age,", f"[{feature},"), customers=ROWS[:5])
    assert not list(tmp_path.rglob("*.duckdb"))
