"""A small dataset, half sealed, for the owner's commands."""

from datetime import date

from tests.support.datasets import AMPLE_BUDGET, make_dataset

POLICY = f"""{AMPLE_BUDGET}
tables:
  visits:
    unit: pid
    time: {{column: day, chunk: month, from: 2020-01-01, to: 2020-12-31}}
    keep_rows: forever
    columns: {{day: date, kind: text, cost: integer, site: text}}
rollups:
  kinds:
    sql: SELECT kind, COUNT(*), SUM(cost) FROM visits GROUP BY ALL
"""
VISITS = [
    {"pid": n, "day": f"2020-0{month}-15", "kind": "ab"[n % 2], "cost": 10, "site": "xyz"[n % 3]}
    for n in range(60)
    for month in (3, 4)
]


def half_sealed(folder):
    data = make_dataset(folder, POLICY, visits=VISITS)
    data.seal(before=date(2020, 4, 1))
    return data


def stored_files(home):
    return {file: file.read_bytes() for part in ("open", "sealed") for file in (home / part).rglob("*.*")}
