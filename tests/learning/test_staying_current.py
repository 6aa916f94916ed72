"""A model over the months: a new level, its intervals, and watching it once the rows are gone."""

from datetime import date

import numpy as np
import pyarrow as pa
import pytest
import yaml
from sklearn.metrics import roc_auc_score

from chunks.upkeep.policy_change import apply_policy
from gateway.doors.classifiers.registering import with_rollup
from hushql.models.encoding import encode, unit_change
from hushql.models.format import Design, Variable
from hushql.models.model import Model
from learning.bounded_gram import ROW_WEIGHT, UNIT, bounded_gram
from learning.gram_release import GramNoise, GramRelease
from learning.private import fit_private
from policy.errors import Refused
from tests.support.cli import hushql
from tests.support.datasets import make_dataset
from tests.support.models import MONTHS, before_noise, customers, exact, fit, policy

ROWS = customers(1600)
LEVELS = "[basic, plus, max]"


def send(data, month, rows):
    own = [row | {"day": date(2024, month, 15)} for row in rows]
    data.ingest(date(2024, month, 1), date(2024, month, 28), customers=pa.Table.from_pylist(own))


@pytest.mark.thorough
@pytest.mark.parametrize("extra", ["", "noise: seal"])
def test_a_new_level_keeps_the_history(tmp_path, extra):
    text, names = policy("tier", "calls", table=MONTHS, extra=extra), ("tier", "calls")
    later = [row | {"plan": "gold"} if n % 4 == 0 else row for n, row in enumerate(ROWS[400:800])]
    with (
        make_dataset(tmp_path / "grown", text) as grown,
        make_dataset(tmp_path / "whole", text.replace(LEVELS, "[basic, gold, max, plus]")) as whole,
    ):
        for data in (grown, whole):
            send(data, 1, ROWS[:400])
        applied = grown.home.contents().policy_text
        for levels in ("[gold, basic, plus, max]", "[basic, plus]"):
            with pytest.raises(Refused, match="not applied"):
                apply_policy(grown.home, applied.replace(LEVELS, levels))
        effects = apply_policy(grown.home, applied.replace(LEVELS, "[basic, gold, max, plus]"))
        assert "The model tier keeps its sealed chunks, with no row of plan = gold." in effects
        for data in (grown, whole):
            send(data, 2, later)
        for name in names:
            one, other = (before_noise(data, name) for data in (grown, whole))
            totals = [(each[1] * UNIT).astype(float) + each[2] for each in (one, other)]
            np.testing.assert_allclose(*totals, atol=0.5)
            if not extra:
                one, other = (exact(data, name).predict(later, mean=True) for data in (grown, whole))
                assert np.mean(one == other if name == "tier" else np.isclose(one, other, rtol=0.02)) > 0.97


@pytest.mark.thorough
@pytest.mark.parametrize("noise", [3, 30])
def test_intervals_hold_the_true_coefficients(noise):
    dice, held, widths = np.random.default_rng(noise), [], []
    number = Variable(name="x", kind="number", sql="x", columns=(), min=0, max=10)
    category = Variable(name="c", kind="category", sql="c", columns=(), levels=(0, 1, 2))
    target = Variable(name="y", kind="flag", sql="y", columns=())
    design = Design(family="binomial", inputs={}, features=(number, category), target=target)
    weights = np.array([-1.5, 1.5, 0.8, -0.5])
    for _ in range(25):
        x = encode(design, np.column_stack([dice.uniform(0, 10, 3000), dice.integers(0, 3, 3000)]))
        y = (x @ weights + dice.logistic(size=3000) > 0).astype(float)[:, None]
        gram = (bounded_gram(design, x, y, np.full(3000, ROW_WEIGHT)) * UNIT).astype(float)
        noisy = gram + dice.normal(0, noise, len(gram))
        found = fit_private("m", GramRelease(design), noisy, GramNoise(noise), {}).coefficients
        truth = unit_change(design) @ weights
        held += [each.low <= true <= each.high for each, true in zip(found, truth, strict=True)]
        widths.append(found[1].high - found[1].low)
    assert np.mean(held) >= 0.9 and np.mean(widths) < 0.25  # The slope is 0.3.


@pytest.mark.thorough
def test_a_registered_model_is_watched_without_rows(tmp_path):
    file = tmp_path / "m.json"
    flipped = [row | {"lost": row["lost"] or row["id"] % 3 == 0} for row in ROWS]
    with make_dataset(tmp_path, "# Ours.\n" + policy("lost", table=MONTHS)) as data:
        send(data, 1, customers(1500, seed=1))
        exact(data, "lost").save(file)
        assert "exact model can't be registered" in hushql("model", "register", data.path, file).err
        (model := Model.from_json(fit(data, "lost")["model"])).save(file)
        assert hushql("model", "register", data.path, file).status == 0
        assert "already" in hushql("model", "register", data.path, file).err
        assert "# Ours." in (data.path / "policy.yaml").read_text()
        assert "No chunk" in hushql("model", "watch", data.path, "lost").err
        send(data, 2, ROWS)
        watch = ("model", "watch", data.path, "lost", "--epsilon", 1000)
        assert hushql(*watch, "--format", "json").json["cost"]["epsilon"] == 1000
        send(data, 4, flipped)
        found = hushql(*watch, "--from", "2024-01-01", "--format", "json", "--plot", tmp_path / "w.svg").json
        assert found["notes"][0].startswith("2024-03-01 is left out. Nothing can match")
        assert found["cost"]["epsilon"] == 1000 and not list((data.path / "open").rglob("*.*"))
        assert "AUC, calibration" in hushql(*watch).out and "Calibration" in (tmp_path / "w.svg").read_text()
    scores = model.predict_proba(ROWS)[:, 1]
    for period, rows in zip(found["periods"], (ROWS, flipped), strict=True):
        labels = [row["lost"] for row in rows]
        assert period["auc"]["value"] == pytest.approx(roc_auc_score(labels, scores), abs=0.01)
        ratio = period["observed_over_predicted"]["value"]
        assert ratio == pytest.approx(np.mean(labels) / scores.mean(), rel=0.02)
    assert [period["drift"] for period in found["periods"]] == [[], ["auc", "observed_over_predicted"]]


@pytest.mark.parametrize(
    "text", ["a: 1", "{a: 1}", "rollups: {}\na: 1", "rollups:\n    # Old.\n    b: {sql: x}\na: 1", " a: 1\n"]
)
def test_a_rollup_is_added_to_a_policy_of_any_layout(text):
    sql, wanted = "SELECT 'it''s: #  \"' " * 20, yaml.safe_load(text)
    wanted.setdefault("rollups", {})["w"] = {"sql": sql}
    assert yaml.safe_load(with_rollup(text, "w", sql)) == wanted


def test_a_matrix_without_signal_or_noise_still_gives_a_model():
    number = Variable(name="x", kind="number", sql="x", columns=(), min=0, max=1)
    design = Design(family="gaussian", inputs={}, features=(number,), target=number)
    slope = fit_private("m", GramRelease(design), np.zeros(6), GramNoise(), {}).coefficients[1]
    assert slope.low < 0 < slope.high
