from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics

from federated.classifier import evaluate
from federated.totals import NoisyCounts
from gateway.demo.federated import POLICY, exact_auc, sample
from gateway.doors.classifiers.histogram import Bins
from tests.support.cli import hushql
from tests.support.datasets import make_dataset
from tests.support.rounds import aggregators

EDGES = np.arange(21) / 20
SCORES, LABELS = sample(4000, np.random.default_rng(1))
COUNTS = np.array([np.histogram(SCORES[label == LABELS], EDGES)[0] for label in (True, False)], dtype=float)


def evaluated(counts, variance):
    return evaluate(*(NoisyCounts(row, np.full(20, variance)) for row in counts), EDGES)


def test_without_noise_the_figures_are_those_of_the_binned_scores():
    found = evaluated(COUNTS, 0.0)
    assert found.auc.value == pytest.approx(metrics.roc_auc_score(LABELS, np.floor(SCORES * 20)))
    assert exact_auc(SCORES, LABELS) == pytest.approx(metrics.roc_auc_score(LABELS, SCORES))
    assert abs(found.auc.value - exact_auc(SCORES, LABELS)) <= found.binning_bound
    for name in ("precision", "recall", "accuracy"):
        expected = getattr(metrics, f"{name}_score")(LABELS, SCORES >= 0.5)
        assert getattr(found.thresholds[10], name).value == pytest.approx(expected)
    assert (found.roc[0], found.roc[-1]) == ((0, 0), (1, 1))


def test_intervals_cover_95_percent():
    dice, truth = np.random.default_rng(2), evaluated(COUNTS, 0.0)
    draws = [evaluated(COUNTS + dice.normal(0, 5, COUNTS.shape), 25.0) for _ in range(200)]
    for pick in (
        lambda e: e.auc,
        lambda e: e.thresholds[10].precision,
        lambda e: e.calibration[10].positive_share,
    ):
        covered = [pick(each).interval[0] <= pick(truth).value <= pick(each).interval[1] for each in draws]
        assert 0.9 <= np.mean(covered) <= 0.99


def test_what_is_lost_in_the_noise_is_null():
    found = evaluated(COUNTS, 1e6)
    assert found.auc.value is None and found.roc == [] and found.calibration[0].positive_share.value is None


@pytest.mark.parametrize("sealed", [False, True])
def test_a_table_on_the_server_is_evaluated_with_one_query(tmp_path, sealed):
    policy = "tables:\n  t:\n    unit: id\n    columns: {id: integer, p: double, y: integer}\n"
    options = [
        "t",
        "--score",
        "p",
        "--label",
        "y",
        *(["--edges", "0.25,0.5,0.75"] if sealed else ["--bins", 20]),
    ]
    rollup = hushql("evaluate", "unused", *options, "--rollup").out
    policy += f"rollups:\n  quality:\n    sql: >\n      {rollup}" if sealed else "    keep_rows: forever\n"
    rows = [{"id": n, "p": p, "y": int(y)} for n, (p, y) in enumerate(zip(SCORES, LABELS, strict=True))]
    with make_dataset(tmp_path, policy, t=[*rows, {"id": -1, "p": None, "y": 1}]) as data:
        plot = ["--plot", tmp_path / "curves.svg"] * sealed
        found = hushql("evaluate", data.path, *options, *plot, "--format", "json").json
        assert len(data.ledger.history(None)) == 1 and found["cost"]["delta"] == 0
    binned = np.floor(SCORES * (4 if sealed else 20))
    assert found["auc"]["value"] == pytest.approx(metrics.roc_auc_score(LABELS, binned), abs=1e-4)
    assert not sealed or "Calibration" in (tmp_path / "curves.svg").read_text()


def test_a_round_is_evaluated_for_nothing(tmp_path):
    scores, labels = [*SCORES[:200], 1.0], [*LABELS[:200], True]
    with aggregators(tmp_path, POLICY.replace("epsilon: 10,", "epsilon: 1000,")) as both:
        devices = [[{"score": score, "label": label}] for score, label in zip(scores, labels, strict=True)]
        both.collect("quality", devices, epsilon=Decimal(1000))
        found = hushql("evaluate", both.data.path, "predictions", "--format", "json").json
    binned = np.minimum(np.floor(np.array(scores) * 20), 19)
    assert found["auc"]["value"] == pytest.approx(metrics.roc_auc_score(labels, binned))
    assert found["cost"]["epsilon"] == 0


def scored(folder, scores, labels, rollup=None):
    policy = "tables:\n  t:\n    unit: id\n    columns: {id: integer, score: double, label: boolean}\n"
    policy += f"rollups:\n  quality:\n    sql: >\n      {rollup}" if rollup else "    keep_rows: forever\n"
    return make_dataset(
        folder, policy, t=pa.table({"id": range(len(scores)), "score": scores, "label": labels})
    )


DICE = np.random.default_rng(3)
LOGITS = DICE.normal(-4.5, 1.5, 4000)
RARE = DICE.logistic(size=4000) + LOGITS > 0


@pytest.mark.parametrize("scores", [LOGITS, 1 / (1 + np.exp(-LOGITS)), 650 + LOGITS, 0.5 + LOGITS / 1e4])
def test_bins_follow_the_scores(tmp_path, scores):
    with scored(tmp_path, scores, RARE) as data:
        found = hushql("evaluate", data.path, "t", "--epsilon", 1000, "--format", "json").json
        assert found["cost"]["epsilon"] == data.spent()["epsilon"] == 1000
    assert found["auc"]["value"] == pytest.approx(metrics.roc_auc_score(RARE, scores), abs=0.004)
    assert found["positives"] + found["negatives"] == pytest.approx(4000, abs=1)


def test_scores_of_no_declared_type_are_ranked_and_huge_ones_refused(tmp_path):
    rows = pa.table({"id": range(4000), "score": LOGITS.astype(str), "huge": 1e9 + LOGITS, "label": RARE})
    policy = (
        "tables: {t: {unit: id, keep_rows: forever, columns: {score: text, huge: double, label: boolean}}}"
    )
    with make_dataset(tmp_path, policy, t=rows) as data:
        found = hushql("evaluate", data.path, "t", "--format", "json").json
        assert (
            "values of huge are over a million" in hushql("evaluate", data.path, "t", "--score", "huge").err
        )
    assert found["auc"]["value"] == pytest.approx(metrics.roc_auc_score(RARE, LOGITS), abs=0.004)


FIRST_ROLLUP = (
    "SELECT CAST(label AS BOOLEAN), LEAST(FLOOR(score * 20), 19), COUNT(*) FROM t "
    "WHERE score IS NOT NULL AND label IS NOT NULL GROUP BY 1, 2"
)


@pytest.mark.thorough
def test_the_printed_rollup_ranks_small_scores(tmp_path):
    scores = 1 / (1 + np.exp(-LOGITS))
    with scored(tmp_path, scores, RARE, hushql("evaluate", "unused", "t", "--rollup").out) as data:
        found = hushql("evaluate", data.path, "t", "--format", "json").json
    assert found["auc"]["value"] == pytest.approx(metrics.roc_auc_score(RARE, scores), abs=0.01)


@pytest.mark.thorough
@pytest.mark.parametrize("kept", ["rows", "by odds", "first"])
def test_bins_from_0_to_1_refuse_other_scores(tmp_path, kept):
    rollups = {
        "rows": None,
        "by odds": hushql("evaluate", "unused", "t", "--rollup").out,
        "first": FIRST_ROLLUP,
    }
    with scored(tmp_path, LOGITS[:500], RARE[:500], rollups[kept]) as data:
        result = hushql("evaluate", data.path, "t", *["--bins", 20] * (kept == "rows"))
    assert result.status == 2 and "values of score lie outside 0 to 1" in result.err


def test_a_score_on_an_edge_starts_its_bin(tmp_path):
    with scored(tmp_path, [0.28, 0.29] * 100, [False, True] * 100) as data:
        found = hushql("evaluate", data.path, "t", "--bins", 100, "--format", "json").json
    assert [round(each["examples"]) for each in found["calibration"][27:31]] == [0, 100, 100, 0]


def test_the_first_look_has_the_edges_that_it_states():
    bins = Bins.of_any_size("s")
    middles = np.convolve(bins.edges, [0.5, 0.5], "valid").tolist()
    found = duckdb.execute(f"SELECT {bins.sql} FROM unnest(?) t(s)", [middles]).fetchall()
    assert [number for (number,) in found] == list(bins.numbers)
