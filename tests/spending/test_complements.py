"""Counts of people who are in most of the groups."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from tests.support.datasets import HUGE, make_dataset
from tests.support.spending import movements, seeded, watching

POLICY = """
budget: {epsilon: 1000000, delta: 0.9}
query: {epsilon: 1, delta: 1.0e-6, max_epsilon: 100000}
tables:
  t: {unit: pid, keep_rows: forever, columns: {g: {type: integer, values: [0, 1, 2, 3, 4, 5]}}}
"""
_KEYS = [0, 7, 1, 8, 2, 3, 4, 5, None]
"""7 and 8 are undeclared, and share the pool."""
_CROWD = np.argwhere(np.random.default_rng(0).random((3000, 6)) < np.linspace(0.1, 1, 3000)[:, None])
_PEOPLE = [*_CROWD.tolist(), *([-size, key] for size in range(1, 10) for key in _KEYS[:size] * 2)]
ROWS = pa.table(list(zip(*_PEOPLE, strict=True)), ["pid", "g"])
BY_G = "SELECT g, COUNT(DISTINCT pid) FROM t WHERE pid <> {} GROUP BY 1 ORDER BY 1"
BY_TWO = BY_G.replace("g,", "CASE WHEN g > 0 THEN 1 ELSE 0 END,")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    with make_dataset(tmp_path_factory.mktemp("complements"), POLICY, t=ROWS) as made:
        yield made


@pytest.mark.parametrize(("sql", "sensitivity"), [(BY_G, 5), (BY_TWO, 1)])
def test_a_person_in_any_number_of_groups_keeps_to_the_sensitivity(data, sql, sensitivity):
    with seeded(), watching() as first:
        data.ask(sql.format(-99), fresh=True)
    first.assert_composes_to_the_charge()
    assert (first.opened[-1][0], first.opened[-1][1].sensitivity) == ("add_noise", sensitivity)
    moved = []
    for size in range(1, 10):
        with watching(replay=first) as second:
            data.ask(sql.format(-size), fresh=True)
        moved.append(movements(first, second)[-1][1])
    assert min(moved) > 0 and max(moved) == 1


@pytest.mark.parametrize("sql", [BY_G, BY_TWO])
def test_they_are_exact_at_a_huge_epsilon_and_their_intervals_hold(data, sql):
    sql = sql.format(-99).replace("GROUP", "AND g < 6 GROUP")
    exact = [count for _, count in duckdb.connect().register("t", ROWS).execute(sql).fetchall()]
    assert [count for _, count in data.rows(sql, epsilon=HUGE)] == exact
    with seeded():
        ends = np.array([[row[1] for row in data.ask(sql, fresh=True)["intervals"]] for _ in range(20)])
    assert ((ends[..., 0] <= exact) & (exact <= ends[..., 1])).mean() > 0.85
    assert np.median(np.diff(ends)) / 2 < 3 * len(exact) * 0.95
