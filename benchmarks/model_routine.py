"""Plays 14 months of a churn model through the command line, with no row kept.

python -m benchmarks.model_routine DATA [SEED]

DATA holds Telco-Customer-Churn.csv and PUMS.csv. No setting of private fits was chosen on the latter.
"""

import io
import sys
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import hushql as client
from benchmarks.monthly_panel import MONTHS, POLICY, features, logistic, months
from tests.support.cli import Result, hushql

FITS, EVALUATIONS = 20, 15
CENSUS = """
budget: {epsilon: 100000, delta: 0.1}
tables:
  customers:
    unit: id
    time: {column: month, chunk: month, from: 2024-01-01, to: 2024-12-31}
    columns:
      month: date
      age: {min: 18, max: 95}
      educ: {min: 1, max: 16}
      income: {min: 0, max: 500}
      sex: {values: [0, 1]}
      race: {values: [1, 2, 3, 4, 5, 6]}
      event: boolean
models:
  event: {table: customers, family: binomial, target: event, features: [age, educ, income, sex, race]}
"""
missed = []


def run(*arguments: object, stdin: str = "") -> Result:
    result = hushql(*arguments, stdin=stdin)
    if result.status:
        sys.exit(result.err)
    return result


def report(what: str, figure: str, met: bool | None = None) -> None:
    print(f"{what}: {figure}{'' if met is None else ' (met)' if met else ' (MISSED)'}", flush=True)
    missed.extend([what] * (met is not None and not met))


def ingest(home: Path, month: str, frame: pd.DataFrame) -> None:
    frame.to_csv(file := home.parent / f"{month}.csv", index=False)
    run("ingest", home, f"customers={file}", "--period", month)


def judge_fits(home: Path, file: Path, frames: list[pd.DataFrame]) -> None:
    year, test = pd.concat(frames[:12]), frames[12]
    on_rows = logistic(features(year), year.left_us)
    truth = np.r_[on_rows.intercept_, on_rows.coef_[0]]
    larger = 1 + np.argsort(-np.abs(truth[1:]) * features(year).std(axis=0))[:6]
    report(
        "AUC of scikit-learn on the rows",
        f"{roc_auc_score(test.left_us, on_rows.decision_function(features(test))):.3f}",
    )
    aucs, held, wrong, widths = [], [], [], []
    for _ in range(FITS):
        run("model", "fit", home, "churn", "--out", file, "--epsilon", 1, "--fresh")
        model = client.load_model(file)
        aucs.append(roc_auc_score(test.left_us, model.predict_proba(test)[:, 1]))
        estimate, low, high = np.array([(c.estimate, c.low, c.high) for c in model.file.coefficients]).T
        held.append((low <= truth) & (truth <= high))
        wrong.append(estimate[larger] * truth[larger] < 0)
        widths.append(((high - low) / 2 / np.abs(truth))[larger])
    figure = f"{np.mean(aucs):.3f}, from {min(aucs):.3f} to {max(aucs):.3f}"
    report(f"AUC of {FITS} private fits at epsilon 1, to reach 0.81", figure, bool(np.mean(aucs) >= 0.81))
    report(
        "Intervals that hold the rows' coefficient, to reach 90%",
        f"{np.mean(held):.1%}",
        bool(np.mean(held) >= 0.9),
    )
    report(
        "Of the 6 largest coefficients",
        f"{np.mean(wrong):.1%} have the wrong sign; "
        f"the median interval is ±{np.median(widths):.1f} times the coefficient",
    )


def judge_scoring(file: Path, data: Path) -> None:
    printed = pd.read_csv(io.StringIO(run("model", "predict", file, data, "--id", "id").out))
    scored = duckdb.read_csv(str(data)).select(run("model", "sql", file).out).fetchnumpy()
    apart = np.abs(next(iter(scored.values())) - printed.probability).max()
    report("SQL against Python, to be within 1e-9", f"{apart:.1e}", bool(apart < 1e-9))


def judge_watch(home: Path, file: Path, frames: list[pd.DataFrame]) -> None:
    print(run("model", "watch", home, "churn", "--epsilon", 1, "--plot", home.parent / "watch.png").out)
    again = run("model", "watch", home, "churn", "--epsilon", 1, "--format", "json").json
    for found, frame in zip(again["periods"], frames, strict=True):
        auc = roc_auc_score(frame.left_us, client.load_model(file).predict_proba(frame)[:, 1])
        report(f"Watched AUC in {found['period']}", f"{found['auc']['value']:.3f}, and {auc:.3f} on the rows")
    seen = [bool(each["drift"]) for each in again["periods"]] == [False, True] and not again["cost"][
        "epsilon"
    ]
    report("Drift shows in the last month, and a second look is free", str(seen), seen)


def judge_evaluate(folder: Path, frames: list[pd.DataFrame]) -> None:
    year, test = pd.concat(frames[:12]), frames[12]
    scores = logistic(features(year), year.left_us).predict_proba(features(test))[:, 1]
    pd.DataFrame({"id": test.id, "score": scores, "label": test.left_us}).to_csv(
        folder / "s.csv", index=False
    )
    policy = "budget: {epsilon: 100000, delta: 0.1}\ntables: {s: {unit: id, keep_rows: forever, columns: "
    policy += "{score: double, label: boolean}}}"
    auc = roc_auc_score(test.left_us, scores)
    for epsilon in (1, 5):
        found = []
        for number in range(EVALUATIONS):  # A HOME gives its stored answer again.
            run("init", home := folder / f"scores-{epsilon}-{number}", "--policy", "-", stdin=policy)
            run("ingest", home, f"s={folder / 's.csv'}")
            found.append(run("evaluate", home, "s", "--epsilon", epsilon, "--format", "json").json["auc"])
        errors = np.array([each["value"] for each in found]) - auc
        held = np.mean([each["interval"][0] <= auc <= each["interval"][1] for each in found])
        figure = f"{errors.mean():+.4f} on average, within 0.01 in {np.mean(abs(errors) <= 0.01):.0%} of runs"
        report(
            f"`evaluate` at epsilon {epsilon}, against {auc:.3f}",
            f"{figure}; intervals hold {held:.0%}",
            bool(abs(errors.mean()) <= 0.01),
        )


def judge_other_data(folder: Path, path: Path, dice: np.random.Generator) -> None:
    """Seven copies of a census sample, with a rare monthly event that follows the odds of being married."""
    people = pd.concat([pd.read_csv(path)] * 7, ignore_index=True)
    people["income"] /= 1000
    x = np.column_stack(
        [people[["age", "educ", "income", "sex"]], pd.get_dummies(people.race, drop_first=True)]
    )
    odds = logistic(x, people.married).decision_function(x) * 2 - 4.5
    frames = [
        people.assign(id=people.index, month=f"{month}-01", event=odds + dice.logistic(size=len(x)) > 0)
        for month in MONTHS[:13]
    ]
    run("init", home := folder / "census", "--policy", "-", stdin=CENSUS)
    for month, frame in zip(MONTHS[:12], frames, strict=False):
        ingest(home, month, frame)
    on_rows = logistic(np.tile(x, (12, 1)), pd.concat(frames[:12]).event)
    truth, aucs, held = np.r_[on_rows.intercept_, on_rows.coef_[0]], [], []
    for _ in range(FITS):
        run("model", "fit", home, "event", "--out", folder / "event.json", "--epsilon", 1, "--fresh")
        model = client.load_model(folder / "event.json")
        aucs.append(roc_auc_score(frames[12].event, model.predict_proba(people)[:, 1]))
        held += [
            each.low <= true <= each.high for each, true in zip(model.file.coefficients, truth, strict=True)
        ]
    best = roc_auc_score(frames[12].event, on_rows.decision_function(x))
    figure = f"AUC {np.mean(aucs):.3f} against {best:.3f} on the rows; intervals hold {np.mean(held):.1%}"
    report("Private fits on the census", figure, bool(np.mean(held) >= 0.9))


def main(data: Path, seed: int) -> None:
    frames = list(months(data / "Telco-Customer-Churn.csv", np.random.default_rng(seed)))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        home, file = folder / "home", folder / "churn.json"
        run("init", home, "--policy", "-", stdin=POLICY.replace("KEEP", "0d"))
        for month, frame in zip(MONTHS[:12], frames, strict=False):
            ingest(home, month, frame)
        judge_fits(home, file, frames)
        run("model", "register", home, file)
        for month, frame in zip(MONTHS[12:], frames[12:], strict=True):
            ingest(home, month, frame)
        judge_scoring(file, folder / f"{MONTHS[12]}.csv")
        judge_watch(home, file, frames[12:])

        policy = (home / "policy.yaml").read_text().replace("'Two year']", "'Two year', 'Three year']")
        (home / "policy.yaml").write_text(policy)
        run("policy", "apply", home)
        run("model", "fit", home, "churn", "--out", file, "--exact", "--to", "2024-12-31")
        auc = roc_auc_score(frames[12].left_us, client.load_model(file).predict_proba(frames[12])[:, 1])
        report("AUC of an exact fit of the year, after a contract is added", f"{auc:.3f}", bool(auc > 0.81))
        judge_evaluate(folder, frames)
        judge_other_data(folder, data / "PUMS.csv", np.random.default_rng(seed))
    sys.exit(bool(missed))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 0)
