"""Bias and interval coverage of opt-in weights, in percentage points.

Usage: python benchmarks/debiasing.py [RUNS] [TELCO.csv]

Each run draws a population by cell and passes it to the product's fit and estimators, with NumPy's Laplace
noise at the product's scales. The base case then goes through the command line, from a sealed table.
"""

import contextlib
import csv
import io
import json
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

from gateway.answering.sources.weighted_totals import weight_sets
from gateway.cli import run
from learning.propensity import Grid, Population, fit_propensity
from learning.weight_health import MOST_IMBALANCE, health_of
from learning.weighted import Noisy, Quantity, hidden_mean, weighted_mean

GRID = Grid((4, 5, 3))
A, R, E = GRID.levels
SHARES = np.array([0.5, 0.3, 0.2])[E] / 20
OPT_IN, OUTCOME = -2.6 - 0.3 * A + 0.9 * E + 0.1 * R, -1 + 0.8 * E - 0.2 * A
RATE = Quantity(np.array([[0.0], [1.0]]), np.ones((2, 1)), 0, 1)
HALVES = np.array([[-1], [1]])
random = np.random.default_rng(11)


@dataclass(frozen=True)
class Case:
    name: str
    people: int = 600_000
    fit_epsilon: float = 1
    epsilon: float = 1
    federated: bool = False
    cap: float = 10
    interaction: float = 0
    drift: float = 0
    hidden: float = 0


CASES = (
    Case("base"),
    Case("60,000 people, epsilon 0.25 and 0.1", 60_000, 0.25, 0.1),
    Case("a noisy federated chunk", federated=True),
    Case("cap 2", cap=2),
    Case("a missing interaction", interaction=1.5),
    Case("drift after the fit", drift=0.2),
    Case("a hidden trait", hidden=1),
)


def draw(case: Case, drift: float = 0) -> tuple[Any, Any, float]:
    """The population by cell, the opted-in zeros and ones by cell, and the rate among everyone."""
    halves = np.rint(case.people * SHARES / 2).astype(int) * np.ones((2, 1), int)
    shared = case.interaction * ((A == 3) & (E == 0))
    ones = random.binomial(halves, expit(OUTCOME + shared + case.hidden * HALVES))
    chance = expit(OPT_IN + shared + drift * E + case.hidden * HALVES / 2)
    opted = random.binomial([halves - ones, ones], chance).sum(axis=1)
    return halves.sum(axis=0).astype(float), opted, ones.sum() / halves.sum()


def noised(values: Any, scale: float) -> Noisy:
    return Noisy(values + random.laplace(0, scale, values.shape), np.full(values.shape, 2.0 * scale**2))


def one_run(case: Case) -> dict[str, float]:
    people, opted, truth = draw(case)
    population = Population(GRID.margins(people), people)
    bins = noised(opted, 1 / case.epsilon)
    counts = Noisy(*bins.combined(np.ones((2, 1))))
    counts = counts if case.federated else noised(opted.sum(axis=0), 1 / case.fit_epsilon)
    model = fit_propensity(GRID, population, counts.value, counts.variance, case.cap)
    margins = fit_propensity(GRID, Population(population.margins), counts.value, counts.variance, case.cap)
    fit_variance = model.fit_variance(counts.value, np.arange(len(people)))
    if case.drift:
        _, opted, truth = draw(case, case.drift)
        counts = noised(opted.sum(axis=0), 1 / case.fit_epsilon)
    health = health_of(GRID, population, model, counts.value, counts.variance)

    totals, squared = (
        Noisy(bins.value @ each[:, None], bins.variance @ each[:, None] ** 2)
        if case.federated
        else noised(opted @ each[:, None], each.max() / (share * case.epsilon))
        for each, share in weight_sets(model)[:2]
    )
    found = weighted_mean(RATE, totals, squared, fit_variance)
    error, half = found.value[0] - truth, found.half_width[0]
    ends = hidden_mean(found.value - half, found.value + half, np.zeros(1), np.ones(1), True, 1.5)
    others = {"unweighted": np.ones(len(people)), **model.checks, "margins only": margins.weights}
    return {
        "bias": 100 * error,
        **{f"bias {name}": 100 * (opted[1] @ w / (opted @ w).sum() - truth) for name, w in others.items()},
        "half-width": 100 * half,
        "covered %": 100 * (abs(error) <= half),
        "by sampling alone %": 100 * (abs(error) <= 1.96 * np.sqrt(found.sampling[0])),
        "effective size %": 100 * health.effective_size / health.opted_in,
        "trimmed": health.trimmed_share,
        "imbalance before": health.imbalance_before,
        "imbalance after": health.imbalance,
        "balance warnings %": 100 * (health.imbalance > MOST_IMBALANCE),
        "refit asked %": 100 * health.needs_refit,
        "true rate": 100 * truth,
        "hidden low": 100 * ends[0][0],
        "hidden high": 100 * ends[1][0],
    }


def hushql(*arguments: object) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        status = run([str(argument) for argument in arguments])
    assert status == 0, err.getvalue()
    return out.getvalue()


def through_cli(name: str, policy: str, tables: dict[str, pa.Table], sql: str, truth: float) -> None:
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder, "home")
        Path(folder, "policy.yaml").write_text(policy)
        for table, rows in tables.items():
            pq.write_table(rows, Path(folder, f"{table}.parquet"))
        hushql("init", home, "--policy", Path(folder, "policy.yaml"))
        hushql("ingest", home, *(f"{table}={folder}/{table}.parquet" for table in tables))
        hushql("weights", "fit", home, "everyone", "--epsilon", 1)
        print(f"{name}, sealed, by the command line at epsilon 1: true rate {100 * truth:.2f}")
        for label, more in (("plain", ()), ("weighted", ("--weights", "everyone"))):
            answer = json.loads(hushql("query", home, sql, "--epsilon", 1, "--format", "json", *more))
            (low, high), error = answer["intervals"][0][0], answer["rows"][0][0] - truth
            print(f"  {label}: error {100 * error:+.2f}, interval {100 * low:.2f} to {100 * high:.2f}")


BASE_POLICY = """
budget: {epsilon: 10}
tables:
  users: {unit: id, keep_rows: 0d, columns: {y: {type: integer, min: 0, max: 1}}}
  census: {public: true}
rollups:
  cells: {sql: "SELECT a, r, e, COUNT(*), SUM(y) FROM users GROUP BY ALL"}
weights:
  everyone: {table: users, features: [a, r, e], population: census}
"""


def base_through_cli() -> None:
    people, opted, truth = draw(CASES[0])
    y, cell = np.divmod(np.repeat(np.arange(opted.size), opted.ravel()), len(people))
    users = pa.table({"id": np.arange(len(y)), "a": A[cell], "r": R[cell], "e": E[cell], "y": y})
    tables = {"users": users, "census": pa.table({"a": A, "r": R, "e": E, "people": people})}
    through_cli("base", BASE_POLICY, tables, "SELECT AVG(y) FROM users", truth)


def telco_through_cli(path: Path) -> None:
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    odds = {"Month-to-month": -1.5, "One year": -0.3, "Two year": 0.5}
    chances = expit([odds[row["Contract"]] - int(row["SeniorCitizen"]) for row in rows])
    opted = [row for row, chance in zip(rows, chances, strict=True) if random.random() < chance]
    cells = Counter((row["Contract"], row["SeniorCitizen"]) for row in rows)
    census = [{"Contract": kind, "SeniorCitizen": old, "people": n} for (kind, old), n in cells.items()]
    policy = (Path(__file__).parents[1] / "examples" / "opt-in.yaml").read_text()
    tables = {"customers": pa.Table.from_pylist(opted), "census": pa.Table.from_pylist(census)}
    sql = "SELECT AVG(CASE WHEN Churn = 'Yes' THEN 1 ELSE 0 END) FROM customers"
    through_cli("Telco", policy, tables, sql, float(np.mean([row["Churn"] == "Yes" for row in rows])))


def main(runs: int, telco: Path | None) -> None:
    for case in CASES:
        results = [one_run(case) for _ in range(runs)]
        means = (f"{key} {np.mean([result[key] for result in results]):.3f}" for key in results[0])
        print(f"{case.name}, {runs:,} runs: {'; '.join(means)}", flush=True)
    base_through_cli()
    if telco:
        telco_through_cli(telco)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000, Path(sys.argv[2]) if sys.argv[2:] else None)
