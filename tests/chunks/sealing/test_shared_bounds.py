"""`bounds_from` must not clip a rollup to a bound that was chosen for less than it holds."""

import pyarrow as pa
import pytest

from tests.support.datasets import make_dataset

POLICY = """
tables:
  visits: {{unit: pid, columns: {{kind: {{type: integer, values: [0, 1, 2, 3]}}}}}}
  rare: {{public: true}}
rollups:
  first: {{sql: "{first}"}}
  second: {{sql: "SELECT kind, COUNT(*), COUNT(DISTINCT pid) FROM visits GROUP BY ALL", bounds_from: first}}
"""


@pytest.mark.parametrize(
    "first",
    [
        "SELECT COUNT(*) FROM visits WHERE kind = 0",
        "SELECT COUNT(*) FROM visits JOIN rare ON kind = id",
        "SELECT COUNT(*), COUNT(DISTINCT pid) FROM visits",
    ],
    ids=["filtered", "joined", "coarser"],
)
def test_a_narrower_rollup_lends_no_bound_that_would_clip(tmp_path, first):
    visits = pa.table({"pid": [n // 4 for n in range(200)], "kind": [n % 4 for n in range(200)]})
    with make_dataset(
        tmp_path, POLICY.format(first=first), visits=visits, rare=pa.table({"id": [0]})
    ) as data:
        rows = data.rows("SELECT kind, COUNT(*), COUNT(DISTINCT pid) FROM visits GROUP BY 1 ORDER BY 1")
    assert [row[1:] for row in rows] == [[50, pytest.approx(50, abs=3)]] * 4
