"""Means and variances of open rows are as accurate far from 0 as near it."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from tests.support.datasets import HUGE, make_dataset
from tests.support.spending import seeded

POLICY = """
budget: {epsilon: 100000000, delta: 0.9}
query: {epsilon: 1, delta: 1.0e-6, max_epsilon: 100000}
tables:
  t:
    unit: pid
    keep_rows: forever
    columns: {g: {values: [a, b, small]}, ranged: {type: integer, min: 1900, max: 2020}}
"""
_RNG, _PEOPLE = np.random.default_rng(0), 12_020
_YEARS, _GROUPS = _RNG.integers(1950, 2005, _PEOPLE), np.array(["a", "b"] * 6000 + ["small"] * 20)
ROWS = pa.table({
    "pid": np.arange(_PEOPLE),
    "g": _GROUPS,
    "year": _YEARS,
    "ranged": _YEARS,
    "debt": -3 * _YEARS + _RNG.normal(0, 20, _PEOPLE),
    "apart": np.select([_GROUPS == "a", _GROUPS == "b"], [1000, 3000], 500) + _RNG.normal(0, 3, _PEOPLE),
    "clock": 1.7e9 + _RNG.normal(0, 3, _PEOPLE),
    "vast": _RNG.normal(1e13, 1e12, _PEOPLE),
    "around": _RNG.normal(0, 1, _PEOPLE),
    "skewed": _RNG.lognormal(3, 1.3, _PEOPLE),
    "dirty": _YEARS * (np.arange(_PEOPLE) >= 12),
    "flag": (np.arange(_PEOPLE) >= 3).astype(int),
})  # fmt: skip


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with make_dataset(tmp_path_factory.mktemp("centred"), POLICY, t=ROWS) as data:
        yield data


@pytest.fixture
def data(shared):
    shared.ledger.forget_answers()
    with seeded():
        yield shared


def cells(data, sql, **fields):
    """For the last column of each row: the error, and the half-width of an interval that holds."""
    answer, found = data.ask(sql, **fields), []
    exact = duckdb.connect().register("t", ROWS).execute(sql).fetchall()
    for want, row, ends in zip(exact, answer["rows"], answer["intervals"], strict=True):
        low, high = ends[-1]
        slack = (high - low) / 2  # A change in the order of draws must not fail these tests.
        assert low - slack <= want[-1] <= high + slack
        found.append((abs(row[-1] - want[-1]), slack))
    return found


@pytest.mark.parametrize("mechanism", ["laplace", "gaussian"])
@pytest.mark.parametrize(
    ("aggregate", "most"),
    [
        ("AVG(year)", 0.1),
        ("AVG(debt)", 0.6),
        ("STDDEV(year)", 0.2),
        ("CORR(year, debt)", 0.1),
        ("REGR_SLOPE(debt, year)", 0.3),
    ],
)
def test_offset_values(data, aggregate, most, mechanism):
    found = [cells(data, f"SELECT {aggregate} FROM t", mechanism=mechanism, fresh=True)[0] for _ in range(3)]
    errors, widths = np.transpose(found) / (2 if mechanism == "gaussian" else 1)
    assert np.median(errors) < most and widths.min() < 8 * most  # Noise may look like people at 0.


def test_1200_people_are_enough_for_a_centred_deviation(data):
    errors = [cells(data, "SELECT STDDEV(year) FROM t WHERE pid < 1200", fresh=True)[0][0] for _ in range(9)]
    assert np.median(errors) < 5


def test_a_declared_range_centres_a_few_people(data):
    [(error, width)] = cells(data, "SELECT AVG(ranged) FROM t WHERE pid < 300")
    assert error < 3 and width < 10


def test_each_group_has_its_own_centre_and_a_lost_group_a_wide_interval(data):
    a, b, _ = cells(data, "SELECT g, AVG(apart) FROM t GROUP BY 1 ORDER BY 1")
    assert max(*a, *b) < 15


def test_a_few_exceptions_to_a_constant_are_allowed_for(data):
    [(_, width)] = cells(data, "SELECT AVG(flag) FROM t")
    assert 1 / _PEOPLE < width < 0.01


@pytest.mark.parametrize(
    "aggregate",
    ["AVG(year), SUM(year)", "VAR_SAMP(debt)", "STDDEV(year), SUM(year * year)",
     "REGR_INTERCEPT(debt, apart)", "COVAR_POP(debt, year), SUM(debt)", "VAR_POP(year), AVG(year * year)",
     "COVAR_SAMP(year, year)"],
)  # fmt: skip
def test_at_a_huge_epsilon_they_are_exact(data, aggregate):
    sql = f"SELECT {aggregate} FROM t WHERE g = 'a'"
    exact = duckdb.connect().register("t", ROWS).execute(sql).fetchone()
    assert data.rows(sql, epsilon=HUGE)[0] == pytest.approx(exact, rel=1e-3)


def test_the_rounding_of_squares_is_allowed_for(data):
    [(_, width)] = cells(data, "SELECT STDDEV(clock) FROM t", epsilon=HUGE)
    assert width < 50


def test_squares_that_are_too_large_to_add_up_give_null(data):
    [[mean, deviation]] = data.rows("SELECT AVG(vast), STDDEV(vast) FROM t", epsilon=10)
    assert mean == pytest.approx(1e13, rel=0.01) and deviation is None


def test_one_factor_is_centred_even_if_the_other_lies_around_0(data):
    widths = [cells(data, "SELECT COVAR_POP(around, year) FROM t", fresh=True)[0][1] for _ in range(5)]
    assert np.median(widths) < 8


def test_a_variance_allows_for_the_long_tail_of_squares(data):
    answers = [data.ask("SELECT STDDEV(skewed) FROM t", fresh=True) for _ in range(20)]
    assert sum(each["intervals"][0][0][1] > np.std(ROWS["skewed"]) for each in answers) >= 17


@pytest.mark.parametrize("aggregate", ["AVG", "STDDEV"])
def test_a_dozen_zeros_among_years_are_allowed_for(data, aggregate):
    sql = f"SELECT {aggregate}(dirty) FROM t"
    [exact] = duckdb.connect().register("t", ROWS).execute(sql).fetchone()
    ends = [data.ask(sql, fresh=True)["intervals"][0][0] for _ in range(12)]
    assert sum(low <= exact <= high for low, high in ends) >= 9


def test_a_heavy_minority_that_the_sum_sees_is_counted_too(tmp_path):
    pid = np.append(np.arange(6000), np.arange(-70, 0).repeat(200))
    x = np.where(pid < 0, 20, np.random.default_rng(0).uniform(10, 100, len(pid)))
    policy = POLICY.partition("    columns")[0]
    with seeded(), make_dataset(tmp_path, policy, t=pa.table({"pid": pid, "x": x})) as data:
        answers = [data.ask("SELECT AVG(x) FROM t", fresh=True) for _ in range(12)]
    assert np.median([abs(each["rows"][0][0] - x.mean()) for each in answers]) < 12
    assert sum(low < x.mean() < high for each in answers for low, high in each["intervals"][0]) >= 10


def test_cells_that_lose_their_centres_when_added_are_paid_for_again(data):
    cells(data, "SELECT g, STDDEV(year) FROM t GROUP BY 1 ORDER BY 1 LIMIT 2")
    assert cells(data, "SELECT STDDEV(year) FROM t")[0][1] < 2


def test_what_is_paid_for_stays_centred(data):
    sql = "SELECT g, STDDEV(year) FROM t WHERE g IN ('a', 'b') GROUP BY 1 ORDER BY 1"
    first = cells(data, sql)
    spent = data.spent()
    assert cells(data, f"{sql} DESC") == first[::-1]
    assert cells(data, sql.replace("STDDEV", "AVG"))[0][1] < 2
    assert data.spent() == spent
    assert cells(data, sql, epsilon=4)[0][0] < 0.5
    assert data.spent()["epsilon"] < spent["epsilon"] + 4


@pytest.mark.parametrize(
    ("sql", "counts"),
    [
        ("SELECT COUNT(*), AVG(year) FROM t", 2),
        ("SELECT COUNT(*), AVG(year) FROM t WHERE year > 1960", 1),
        ("SELECT COUNT(*), AVG(year) FROM t WHERE year > 1960 OR flag = 1", 2),
        ("SELECT COUNT(*), COUNT(debt) FROM t WHERE debt IS NOT NULL", 1),
        ("SELECT COUNT(*), COUNT(debt) FROM t WHERE debt IS NULL", 2),
        ("SELECT COUNT(*), AVG(COALESCE(year, 0)), AVG(CASE WHEN g = 'a' THEN 1 ELSE 0 END) FROM t", 1),
        ("SELECT COUNT(*), AVG(CASE WHEN g = 'a' THEN 1 END) FROM t", 2),
        ("SELECT COUNT(*), AVG(year) FROM t WHERE year IN (1960, 1970, 1980)", 1),
        ("SELECT COUNT(*), AVG(year) FROM t WHERE 1 IN (year, flag, around)", 2),
        ("SELECT COUNT(*), AVG(n) FROM (SELECT pid, COUNT(year) AS n FROM t GROUP BY 1)", 1),
        ("SELECT COUNT(*), AVG(n) FROM (SELECT pid, SUM(year) AS n FROM t GROUP BY 1)", 2),
        (
            "SELECT COUNT(*), AVG(n) FROM t LEFT JOIN "
            "(SELECT pid, COUNT(*) AS n FROM t WHERE flag = 1 GROUP BY 1) USING (pid)",
            2,
        ),
    ],
)
def test_a_value_that_is_never_null_has_no_count_of_its_own(data, sql, counts):
    drawn = data.ask(sql, dry_run=True)["forecast"]["noise"]
    assert sum(each["measure"].startswith("COUNT") for each in drawn) == counts


def test_a_group_that_is_surely_empty_does_not_show_the_centre(shared):
    sql = "SELECT g, AVG(year), STDDEV(year) FROM t WHERE pid < 12000 GROUP BY g ORDER BY g"
    rows = shared.ask(sql, epsilon=HUGE)["rows"]
    assert rows[2] == ["small", None, None] and None not in rows[0] + rows[1]


def test_values_that_all_lie_on_their_centre_get_a_low_bound(shared):
    with seeded():
        found = [
            shared.ask("SELECT VAR_POP(year * 0 + 30) FROM t", epsilon=HUGE, fresh=True) for _ in range(12)
        ]
    assert max(each["intervals"][0][0][1] for each in found) < 1e-6
