"""A rollup that keeps a value about a centre answers for the value itself."""

from datetime import date

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from tests.support.datasets import AMPLE_BUDGET, make_dataset
from tests.support.spending import seeded

POLICY = """
tables:
  t:
    unit: pid
    keep_rows: forever
    time: {column: day, chunk: month, from: 2024-01-01, to: 2024-02-29}
    columns: {g: {values: [a, b]}, h: {values: [c, d]}}
rollups:
  by_h: {sql: "SELECT h, AVG(born) FROM t GROUP BY h"}
  by_g: {sql: "SELECT g, STDDEV(born - 1970), %s FROM t GROUP BY g"}
"""
_RNG, _PEOPLE = np.random.default_rng(0), 10_000
_BORN = _RNG.integers(1940, 2005, _PEOPLE)
ROWS = pa.table({
    "pid": np.arange(_PEOPLE),
    "day": np.datetime64("2024-01-01") + _RNG.integers(0, 60, _PEOPLE),
    "g": _RNG.choice(["a", "b"], _PEOPLE),
    "h": _RNG.choice(["c", "d"], _PEOPLE),
    "born": _BORN,
    "debt": _RNG.normal(0, 20, _PEOPLE) - 3 * _BORN,
})  # fmt: skip


def exact(sql):
    return np.array(duckdb.connect().register("t", ROWS).execute(sql).fetchall(), float)


@pytest.fixture(scope="module")
def partly_sealed(tmp_path_factory):
    policy = AMPLE_BUDGET + POLICY % "CORR(born - 1970, debt + 5900.5)"
    with make_dataset(tmp_path_factory.mktemp("centres"), policy, t=ROWS) as data:
        data.seal(date(2024, 2, 1))
        yield data


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT AVG(born), SUM(born), VAR_POP(born), AVG(born - 1970), AVG(born + 30) FROM t",
        "SELECT AVG(born), STDDEV(born) FROM t WHERE day < DATE '2024-02-01' GROUP BY g ORDER BY g",
        "SELECT CORR(born, debt), REGR_SLOPE(debt, born), REGR_INTERCEPT(debt, born) - 9000 FROM t",
        "SELECT MAX(mean) FROM (SELECT g, AVG(born) AS mean FROM t GROUP BY g)",
        "SELECT AVG(born) FROM t GROUP BY h ORDER BY h",
    ],
)
def test_at_a_huge_epsilon_they_are_exact(partly_sealed, sql):
    with seeded():
        paid = partly_sealed.rows(sql)
    assert np.array(paid) == pytest.approx(exact(sql), rel=0.01)
    assert partly_sealed.rows(f"SELECT * FROM ({sql})") == paid


def test_a_rollup_without_the_centre_is_read_as_it_is(partly_sealed):
    noise = partly_sealed.ask("SELECT h, AVG(born) FROM t GROUP BY h", dry_run=True)["forecast"]["noise"]
    assert [each["measure"] for each in noise] == ["COUNT(born)", "SUM(born)"]


def test_under_the_default_noise_at_rest(tmp_path):
    sql = "SELECT AVG(born), STDDEV(born) FROM t"
    with seeded(), make_dataset(tmp_path, "budget: {epsilon: 10}" + POLICY % "COUNT(*)", t=ROWS) as data:
        data.seal(date(2024, 3, 1))
        answer = data.ask(sql)
    assert np.array(answer["rows"]) == pytest.approx(exact(sql), abs=0.5)
    assert np.ptp(answer["intervals"][0], axis=1).max() < 5
