"""A population in which opting in depends on a plan and an age, and so does leaving."""

import itertools

import pyarrow as pa

from gateway.owner.weights import Counting, fit_weights
from tests.support.datasets import make_dataset

ROLLUP = "SELECT plan, old, town, left_us, COUNT(*), SUM(spend), SUM(left_us) FROM users GROUP BY ALL"
WEIGHT = {("free", 0): 2, ("free", 1): 3, ("paid", 0): 5, ("paid", 1): 9}
"""One over the chance of opting in. The odds have no interaction."""
PER_CELL = 3600
POPULATION = [{"plan": plan, "old": old, "people": PER_CELL} for plan, old in WEIGHT]


def policy(keep="forever", rollup=ROLLUP, noise="query", features="[plan, old]", more="", rows=1):
    return f"""
tables:
  users:
    unit: id
    keep_rows: {keep}
    columns:
      plan: {{values: [free, paid]}}
      old: integer
      town: text
      left_us: {{type: integer, min: 0, max: 1, values: [0, 1]}}
      spend: {{type: integer, min: 0, max: 100}}
  census: {{public: true}}
rollups:
  cells: {{sql: "{rollup}", noise: {noise}, bounds: {{COUNT(*): {rows}, SUM(spend): 100}}}}
weights:
  everyone: {{table: users, features: {features}, population: census{more}}}
"""


def people(weight=WEIGHT):
    """Those who opted in. With `dict.fromkeys(WEIGHT, 1)`, everyone: each cell repeats every 20 people."""
    ids = itertools.count(1)
    return [
        {
            "id": next(ids),
            "plan": plan,
            "old": old,
            "town": "north" if n % 4 else "south",
            "left_us": int(n % 10 < (6 if plan == "free" else 1) + old),
            "spend": n % 5 + 20 * old + 50 * (plan == "paid"),
        }
        for (plan, old), each in weight.items()
        for n in range(PER_CELL // each)
    ]


def opt_in(folder, users=None, census=POPULATION, fit=True, **options):
    data = make_dataset(
        folder, policy(**options), users=pa.Table.from_pylist(users or people()), census=census
    )
    if fit:
        fit_weights(data, "everyone", Counting())
    return data
