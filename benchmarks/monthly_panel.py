"""A telecom's monthly files, made from IBM's Telco customers, and the policy that seals them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

SERVICES = ["PhoneService", "MultipleLines", "OnlineSecurity", "OnlineBackup", "DeviceProtection"]
SERVICES += ["TechSupport", "StreamingTV", "StreamingMovies", "PaperlessBilling"]
LEVELS = {
    "Contract": ["Month-to-month", "One year", "Two year"],
    "PaymentMethod": [
        "Bank transfer (automatic)",
        "Credit card (automatic)",
        "Electronic check",
        "Mailed check",
    ],
}
POLICY = f"""\
budget: {{epsilon: 100000, delta: 0.1}}
tables:
  customers:
    unit: id
    time: {{column: month, chunk: month, from: 2024-01-01, to: 2025-12-31}}
    keep_rows: KEEP
    columns:
      month: date
      tenure: {{type: integer, min: 0, max: 72}}
      MonthlyCharges: {{min: 0, max: 120}}
      Contract: {{values: {LEVELS["Contract"]}}}
      PaymentMethod: {{values: {LEVELS["PaymentMethod"]}}}
      left_us: boolean
{"".join(f"      {name}: text{chr(10)}" for name in SERVICES)}
models:
  churn:
    table: customers
    family: binomial
    target: left_us
    features: {["tenure", "MonthlyCharges", *LEVELS, *(f"{name} = 'Yes'" for name in SERVICES)]}
"""
MONTHS = [str(month) for month in pd.period_range("2024-01", periods=14, freq="M")]


def features(customers: pd.DataFrame) -> np.ndarray:
    """In the order of the model's terms."""
    levels = [customers[name] == level for name, own in LEVELS.items() for level in own[1:]]
    flags = [customers[name] == "Yes" for name in SERVICES]
    return np.column_stack([customers.tenure, customers.MonthlyCharges, *levels, *flags]).astype(float)


def logistic(x: np.ndarray, y: np.ndarray) -> LogisticRegression:
    return LogisticRegression(C=1e6, solver="newton-cholesky").fit(x, y)


def months(path: Path, dice: np.random.Generator) -> Iterator[pd.DataFrame]:
    """Each month a customer leaves at e^-3 times the file's odds, and a new id with the same traits comes.

    In the last month, DSL customers' odds rise by e^1.5.
    """
    customers = pd.read_csv(path)
    odds = logistic(x := features(customers), customers.Churn == "Yes").decision_function(x) - 3
    traits, ids = customers[["tenure", "MonthlyCharges", *LEVELS, *SERVICES]], np.arange(len(customers))
    for month in MONTHS:
        rise = 1.5 * (customers.InternetService == "DSL").to_numpy() * (month == MONTHS[-1])
        left = dice.logistic(size=len(ids)) + odds + rise > 0
        yield traits.assign(id=ids, month=f"{month}-01", left_us=left)
        ids = ids + len(ids) * left
