"""Numbers and dates in bands, and time by day, weekday and hour."""

import random
from datetime import date, datetime, timedelta

import pytest

from policy.errors import BadInput, Refused
from tests.support.resting import make_visits, only, plain, stored

_random = random.Random(5)
ROWS = [
    {
        "pid": n // 2,
        "day": datetime(2023, 11, 1) + timedelta(minutes=_random.randrange(150 * 1440)),
        "price": _random.choice([0, 50, 0.15, -12.5, _random.randrange(100, 30_000) / 100, n % 120]) * 1.0,
        "age": _random.choice([None, *range(100)]),
        "born": date(1930, 1, 1) + timedelta(days=_random.randrange(25_000)),
        "seen": date(2023, 1, 1) + timedelta(days=_random.randrange(700)),
        "shop": _random.choice("abc"),
    }
    for n in range(3000)
]  # fmt: skip
ROLLUPS = {
    name: f'sql: "SELECT {keys}, COUNT(*), SUM(price) FROM visits GROUP BY ALL"'
    for name, keys in {
        "price": "BAND(price)",
        "age": "BAND(age)",
        "pair": "shop, BAND(age)",
        "born": "BAND(born, 'year')",
        "seen": "BAND(seen)",
        "day": "CAST(day AS DATE)",
        "week": "shop, DAYOFWEEK(day), HOUR(day)",
        "own": "shop, FLOOR(price / 25) * 25",
    }.items()
}
ROLLUPS["age"] = ROLLUPS["age"].replace("SUM(price)", "SUM(price), MEDIAN(price)")


@pytest.fixture(scope="module", params=["rest", pytest.param("query", marks=pytest.mark.thorough)])
def data(request, tmp_path_factory):
    """Two runs, and March still open."""
    rollups = {name: f"{body}, noise: {request.param}" for name, body in ROLLUPS.items()}
    with make_visits(tmp_path_factory.mktemp("bands"), ROWS, rollups, columns="day: timestamp") as made:
        made.seal(date(2024, 1, 1))
        made.seal(date(2024, 3, 1))
        yield made


def compare(data, sql):
    """The answer, and for each exact row its last value with the answer's value and interval."""
    answer = data.ask(sql)
    found = {
        tuple(map(str, row[:-1])): (row[-1], *ends[-1])
        for row, ends in zip(answer["rows"], answer["intervals"], strict=True)
        if row[-1] is not None
    }
    exact = {tuple(map(str, row[:-1])): row[-1] for row in plain(ROWS, sql)}
    return answer, [(value, *found[key]) for key, value in exact.items() if value]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT COUNT(*) FROM visits WHERE price > 50",
        "SELECT COUNT(*) FROM visits WHERE price >= 50",
        "SELECT COUNT(*) FROM visits WHERE price = 0.15 OR price < 0",
        "SELECT SUM(price) FROM visits WHERE price BETWEEN 10 AND 150",
        "SELECT AVG(CASE WHEN price > 0 THEN 1.0 ELSE 0 END) FROM visits",
        "SELECT CASE WHEN age < 20 THEN 1 WHEN age <= 65 THEN 2 ELSE 3 END, COUNT(*) FROM visits GROUP BY 1",
        "SELECT age, COUNT(*) FROM visits GROUP BY 1",
        "SELECT shop, COUNT(age) FROM visits GROUP BY 1",
        "SELECT age // 12, COUNT(*) FROM visits GROUP BY 1",
        "SELECT LEAST(age, 4), COUNT(*) FROM visits GROUP BY 1",
        "SELECT shop, age >= 30, AVG(price) FROM visits GROUP BY ALL",
        "SELECT YEAR(born) // 10 * 10, COUNT(*) FROM visits GROUP BY 1",
        "SELECT QUARTER(seen), COUNT(*) FROM visits GROUP BY 1",
        "SELECT COUNT(*) FROM visits WHERE 2024 - YEAR(born) >= 65",
        "SELECT shop, COUNT(*) FROM visits WHERE price >= 75 GROUP BY 1",
        "SELECT DAYNAME(day), SUM(price) FROM visits GROUP BY 1",
        "SELECT COUNT(*) FROM visits WHERE day >= '2023-12-24' AND day < '2024-03-07'",
        "SELECT shop, ISODOW(day) >= 6, COUNT(*) FROM visits GROUP BY ALL",
        "SELECT HOUR(day) // 6, COUNT(*) FROM visits GROUP BY 1",
    ],
)  # fmt: skip
def test_what_falls_on_the_edges_is_exact(data, sql):
    answer, cells = compare(data, sql)
    assert [value for _, value, _, _ in cells] == pytest.approx([exact for exact, *_ in cells], rel=3e-3)
    assert not any("bands" in note for note in answer["notes"])


@pytest.mark.parametrize(
    ("sql", "error"),
    [
        ("SELECT COUNT(*) FROM visits WHERE price < 37", 0.03),
        ("SELECT SUM(price) FROM visits WHERE price > 177.5", 0.1),
        ("SELECT FLOOR(price / 120), COUNT(*) FROM visits GROUP BY 1", 0.05),
        ("SELECT FLOOR(price / 120), COUNT(*) FILTER (WHERE price > 7) FROM visits GROUP BY 1", 0.15),
        ("SELECT shop, AVG(price) FROM visits WHERE price BETWEEN 85 AND 240 GROUP BY 1", 0.1),
        ("SELECT price < 33, COUNT(*) FROM visits GROUP BY 1", 0.03),
        ("SELECT COUNT(*) FROM visits WHERE seen < DATE '2023-06-20'", 0.03),
        ("SELECT shop, COUNT(*) FROM visits WHERE price < 110 GROUP BY 1", 0.03),
        ("SELECT MAX(n) FROM (SELECT FLOOR(price / 120), COUNT(*) AS n FROM visits GROUP BY 1)", 0.1),
    ],
)
def test_a_cut_band_is_interpolated_and_inside_the_interval(data, sql, error):
    answer, cells = compare(data, sql)
    assert all(low - 0.01 <= exact <= high + 0.01 for exact, _, low, high in cells)
    assert sum(abs(value - exact) for exact, value, *_ in cells) <= error * sum(cell[0] for cell in cells)
    assert any("the query cuts some" in note for note in answer["notes"])


def test_the_interval_holds_the_whole_band(data):
    [[(low, high)]] = data.ask("SELECT COUNT(*) FROM visits WHERE price < 38 AND day < '2024-03-01'")[
        "intervals"
    ]
    ends = "SELECT count_if(price <= 35), count_if(price < 40) FROM visits WHERE day < '2024-03-01'"
    assert [low, high] == pytest.approx(plain(ROWS, ends)[0], abs=1)  # An end is rounded inward after noise.


@pytest.mark.parametrize("test", ["price * 100 = -1500", "price / 1000 BETWEEN -0.0151 AND -0.0149"])
def test_a_window_within_an_open_band_is_seen(tmp_path, test):
    rows = [{"pid": n, "price": 15.0 if n > 5 else -15.0} for n in range(1000)]
    rollups = {"r": "sql: 'SELECT BAND(price), COUNT(*) FROM visits GROUP BY 1', bounds: {COUNT(*): 1}"}
    with make_visits(tmp_path, rows, rollups, seal="{epsilon: 1, rest_rho: 1.0e+15}", time="") as made:
        _, low, high = only(made.ask(sql := f"SELECT COUNT(*) FROM visits WHERE {test}"))
    assert low <= plain(rows, sql)[0][0] <= high


def test_a_date_that_is_shifted_by_its_weekday_is_no_weekday(data):
    monday = "day::DATE - DAYOFWEEK(day)::INT"
    with pytest.raises(Refused, match="no rollup covers"):
        data.ask(f"SELECT shop, COUNT(*) FROM visits WHERE {monday} >= '2023-12-17' GROUP BY 1")


def test_a_median_is_read_on_the_edges(data):
    _, [(exact, _, low, high)] = compare(data, "SELECT MEDIAN(price) FROM visits WHERE age >= 50")
    assert low <= exact <= high


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("SELECT MEDIAN(price) FROM visits WHERE age > 137", "cuts one"),
        ("SELECT price, COUNT(*) FROM visits GROUP BY 1", "finer than those"),
        ("SELECT COUNT(*) FROM visits WHERE price = FLOOR(price)", "finer than those"),
        ("SELECT COUNT(*) FROM visits WHERE ABS(price) BETWEEN 10 AND 20", "finer than those"),
        ("SELECT COUNT(*) FROM visits WHERE price::TEXT LIKE '%.99'", "finer than those"),
        ("SELECT BAND(price), COUNT(*) FROM visits GROUP BY 1", "whole dimension"),
    ],
)
def test_what_bands_cannot_tell_is_refused(data, sql, reason):
    with pytest.raises(Refused, match=reason):
        data.ask(sql)


@pytest.mark.parametrize(("key", "noise"), [("BAND(price) > 5", "rest"), ("BAND(price)", "seal")])
def test_a_band_is_a_whole_dimension_without_noise_from_the_seal(tmp_path, key, noise):
    rollup = f"sql: 'SELECT {key}, COUNT(*) FROM visits GROUP BY 1', noise: {noise}"
    with pytest.raises(BadInput, match="whole dimension"):
        make_visits(tmp_path, ROWS, {"r": rollup}, columns="price: double")


def test_one_persons_value_adds_no_edge_and_is_not_lost(tmp_path):
    rows = [{"pid": n, "price": 10.0 + n % 80} for n in range(2000)] + [{"pid": -1, "price": 7_654_321.0}]
    rollups = {"r": "sql: 'SELECT BAND(price), COUNT(*) FROM visits GROUP BY 1', bounds: {COUNT(*): 1}"}
    with make_visits(tmp_path, rows, rollups, seal="{epsilon: 1, rest_rho: 1.0e+15}", time="") as made:
        [(_, described)] = stored(made, "r")
        assert 1000 <= max(described.edges["d0"]) < 1001
        assert made.rows("SELECT COUNT(*) FROM visits WHERE price >= 1000") == [[1]]
