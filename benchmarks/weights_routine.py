"""Plays a year of weights through the command line, with no row kept, and judges the monthly trend.

python -m benchmarks.weights_routine Telco-Customer-Churn.csv [YEARS]

Everyone is ten copies of the file. Its mix of contracts, its churn and who opts in all change over the year.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.model_routine import missed, report, run
from benchmarks.monthly_panel import LEVELS, MONTHS
from tests.support.cli import hushql

COPIES, ASKED = 10, 5
FEATURES = ["Contract", "SeniorCitizen"]
POLICY = f"""\
budget: {{epsilon: 100000, delta: 0.1}}
tables:
  customers:
    unit: id
    time: {{column: month, chunk: month, from: 2024-01-01, to: 2024-12-31}}
    columns:
      month: date
      Contract: {{values: {LEVELS["Contract"]}}}
      SeniorCitizen: {{type: integer, values: [0, 1]}}
      left_us: boolean
  census: {{public: true}}
rollups:
  churn:
    sql: SELECT Contract, SeniorCitizen, left_us, COUNT(*) FROM customers GROUP BY ALL
    bounds: {{COUNT(*): 1}}
weights:
  everyone: {{table: customers, features: {FEATURES}, population: census}}
"""
TREND = "SELECT date_trunc('month', month), AVG(left_us::INT) FROM customers GROUP BY 1 ORDER BY 1"


def month_of(
    customers: pd.DataFrame, number: int, dice: np.random.Generator
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Everyone, and those who opted in."""
    late, monthly = number / 11, customers.Contract == "Month-to-month"
    everyone = customers[~monthly | (dice.random(len(customers)) > 0.2 * late)]
    left = (everyone.Churn == "Yes") | (dice.random(len(everyone)) < 0.08 * late)
    everyone = everyone[FEATURES].assign(id=everyone.index, month=f"{MONTHS[number]}-01", left_us=left)
    by_contract = dict(zip(LEVELS["Contract"], (1.5 - 1.5 * late, 0.3, late - 0.5), strict=True))
    reluctance = everyone.Contract.map(by_contract) + everyone.SeniorCitizen
    return everyone, everyone[dice.logistic(size=len(everyone)) > reluctance]


def year(folder: Path, customers: pd.DataFrame, dice: np.random.Generator) -> tuple[np.ndarray, ...]:
    """The true rates, the plain ones, and several weighted answers as value, low and high."""
    home, truth, plain = folder / "home", [], []
    run("init", home, "--policy", "-", stdin=POLICY)
    for number, month in enumerate(MONTHS[:12]):
        everyone, opted = month_of(customers, number, dice)
        truth.append(everyone.left_us.mean())
        plain.append(opted.left_us.mean())
        opted.to_csv(rows := folder / f"{month}.csv", index=False)
        census = everyone.groupby(FEATURES).size().reset_index(name="people").assign(period=month)
        census.to_csv(counts := folder / f"census-{month}.csv", index=False)
        run("ingest", home, f"customers={rows}", f"census={counts}", "--period", month)
        if number == 11 and "No fit" not in hushql("query", home, TREND, "--weights", "everyone").err:
            report("A month without a fit is refused", "no", False)
        run("weights", "fit", home, "everyone", "--epsilon", 1)
    ask = ("query", home, TREND, "--weights", "everyone", "--epsilon", 1, "--fresh", "--format", "json")
    answers = [run(*ask).json for _ in range(ASKED)]
    found = [
        [(row[1], *ends[1]) for row, ends in zip(a["rows"], a["intervals"], strict=True)] for a in answers
    ]
    return np.array([truth] * ASKED), np.array([plain] * ASKED), np.array(found)


def main(path: Path, years: int) -> None:
    customers, played = pd.concat([pd.read_csv(path)] * COPIES, ignore_index=True), []
    for seed in range(years):
        with tempfile.TemporaryDirectory() as folder:
            played.append(year(Path(folder), customers, np.random.default_rng(seed)))
    truth, plain, found = (np.concatenate(each) for each in zip(*played, strict=True))
    value, low, high = found.transpose(2, 0, 1)
    for name, rates in (("Everyone", truth), ("Those who opted in", plain), ("Weighted", value)):
        first, last = rates.mean(axis=0)[[0, -1]]
        error = np.sqrt(np.mean((rates - truth) ** 2))
        report(name, f"{first:.3f} in January, {last:.3f} in December; a month is off by {error:.3f}")
    held = float(np.mean((low <= truth) & (truth <= high)))
    figure = f"{held:.1%} of {truth.size}, at ±{np.mean(high - low) / 2:.3f}"
    report("Intervals that hold everyone's rate, to reach 90%", figure, held >= 0.9)
    sys.exit(bool(missed))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 4)
