"""Which keys a seal lists, and what becomes of the rows of the others."""

import csv
from datetime import date

import pytest

from gateway.answering.results.measured import POOLED_ROWS
from gateway.answering.results.regrouping import UNDECLARED_KEYS
from rewriter.plan import CHUNK
from tests.support.cli import hushql
from tests.support.datasets import SampleDataset
from tests.support.resting import make_visits, only, plain, stored

JANUARY = ["city"] * 300 + ["port"] * 200 + [None] * 50 + [f"hamlet {n}" for n in range(100)]
FEBRUARY = ["city"] * 300 + ["port"] + ["spa"] * 100 + [f"hamlet {n}" for n in range(100, 140)]
ROWS = [
    {
        "pid": n,
        "day": date(2024, month, 5),
        "town": town,
        "shop": ["a", "b", "secret", None][n % 4],
        "paid": 3,
    }
    for month, towns in ((1, JANUARY), (2, FEBRUARY))
    for n, town in enumerate(towns)
]
ROLLUPS = {
    "towns": "sql: 'SELECT town, SUM(paid) FROM visits GROUP BY ALL'",
    "shops": "sql: 'SELECT town, shop, COUNT(*) FROM visits GROUP BY ALL'",
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Three runs. In the second, one person is from the port, and the third is empty."""
    folder = tmp_path_factory.mktemp("towns")
    with make_visits(folder, ROWS, ROLLUPS, columns="shop: {values: [a, b, c]}") as made:
        made.warnings = "\n".join(made.seal(date(2024, 2, 1)).warnings)
        made.seal(date(2024, 3, 1))
        made.seal(date(2024, 4, 1))
        yield made


def test_a_selected_key_is_listed_in_every_rollup_and_every_later_run(data):
    for rollup in ROLLUPS:
        listed = [set(cells["d0"].drop_null().to_pylist()) for cells, _ in stored(data, rollup)]
        assert listed == [{"city", "port"}, {"city", "port", "spa"}, {"city", "port", "spa"}]
    assert data.rows("SELECT COUNT(*) FROM visits WHERE town = 'port' AND day >= '2024-02-01'") == [[1]]


def test_rollups_share_one_selection_of_a_column(tmp_path):
    """Many of these towns are near the threshold, so two selections would differ."""
    sizes = [size for size in range(20, 80) for _ in range(3)]
    towns = [f"town {number}" for number, size in enumerate(sizes) for _ in range(size)]
    rows = [{"pid": n, "town": town, "shop": "a", "paid": 3} for n, town in enumerate(towns)]
    rollups = {
        "towns": ROLLUPS["towns"] + ", bounds: {COUNT(*): 1, SUM(paid): 3}",
        "shops": ROLLUPS["shops"] + ", bounds: {COUNT(*): 1}",
    }
    seal = "{epsilon: 0.3}"
    with make_visits(tmp_path, rows, rollups, seal=seal, columns="shop: {values: [a]}", time="") as data:
        first, second = ({*stored(data, rollup)[0][0]["d0"].drop_null().to_pylist()} for rollup in rollups)
        assert first == second and 20 < len(first) < 160
        spent = hushql("status", data.path, "--format", "json").json["budget"]["seals"]
        assert (spent["epsilon"], spent["delta"]) == (0.3, 1e-7)


def test_grouping_by_selected_keys_costs_no_delta(data):
    answer = data.ask("SELECT town, COUNT(*) FROM visits GROUP BY 1 ORDER BY 1")
    assert answer["rows"] == [["city", 600], ["port", 201], ["spa", 100], [None, 50]]
    assert answer["cost"]["delta"] == 0
    assert any("small groups may be missing" in note for note in answer["notes"])


def test_the_owner_is_told_what_was_pooled_and_how_to_keep_it(data):
    assert "15% of the rows of visits are kept without their" in data.warnings
    assert "list it in the column's `values`, or join a public table" in data.warnings


@pytest.mark.parametrize(
    "condition",
    [
        "TRUE",
        "town = 'city'",
        "town <> 'city'",
        "town IN ('city', 'port')",
        "town NOT IN ('city', 'port')",
        "town IS NULL",
        "town IS NOT NULL AND shop = 'a'",
        "shop <> 'a'",
        "shop NOT IN ('a', 'b', 'c')",
        "shop IS NULL OR town = 'port'",
    ],
)
def test_pooled_rows_count_wherever_listed_values_decide(data, condition):
    sql = f"SELECT COUNT(*) FROM visits WHERE {condition}"
    [[exact]], answer = plain(ROWS, sql), data.ask(sql)
    assert only(answer) == (exact, exact, exact) and POOLED_ROWS not in answer["notes"]


@pytest.mark.parametrize("total", ["COUNT(*)", "SUM(paid)"])
@pytest.mark.parametrize(
    "condition",
    [
        "town = 'hamlet 7'",
        "town <> 'hamlet 7'",
        "town IN ('city', 'hamlet 7')",
        "town NOT IN ('spa')",
        "town LIKE 'h%'",
        "town NOT LIKE '%t'",
        "town > 'd'",
    ],
)
def test_pooled_rows_that_may_match_widen_the_interval(data, total, condition):
    sql = f"SELECT {total} FROM visits WHERE {condition}"
    [[exact]], answer = plain(ROWS, sql), data.ask(sql)
    _, low, high = only(answer)
    widest = 140 if total == "COUNT(*)" else 2 * 3 * 140  # A sum may lack amounts of either sign.
    assert low <= exact <= high <= low + widest + 2 and POOLED_ROWS in answer["notes"]


def test_subtotals_hold_the_pooled_rows(data):
    rows = data.rows(
        "SELECT town, GROUPING(town), SUM(paid) FROM visits GROUP BY ROLLUP (town) ORDER BY 2, 1"
    )
    assert [total for _, _, total in rows] == [1800, 603, 300, 150, 3 * len(ROWS)]


def test_an_undeclared_value_is_pooled_however_common(data):
    assert {shop for cells, _ in stored(data, "shops") for shop in cells["d1"].to_pylist()} == {*"abc", None}
    sql = "SELECT shop, COUNT(*) FROM visits GROUP BY 1 ORDER BY 1"
    (a, b, (_, secret), null), answer = plain(ROWS, sql), data.ask(sql)
    assert answer["rows"] == [a, b, ["c", 0], null]
    assert {UNDECLARED_KEYS, POOLED_ROWS} & set(answer["notes"])
    _, low, high = only(data.ask("SELECT COUNT(*) FROM visits WHERE shop = 'secret'"))
    assert low <= secret <= high


def test_a_first_batch_without_a_period_lists_only_the_years_that_people_are_in(tmp_path):
    days = [date(2021 + n % 2, 1 + n % 12, 9) for n in range(600)] + [date(1987, 6, 5)]
    with open(tmp_path / "visits.csv", "w", newline="") as file:
        csv.writer(file).writerows([("pid", "day"), *enumerate(days)])
    home = tmp_path / "home"
    assert hushql("init", home, file.name, "--unit", "pid", "--time", "day").status == 0
    done = hushql("ingest", home, file.name)
    assert done.status == 0, done.err
    with SampleDataset.open(home) as data:
        [(cells, described)] = stored(data, next(iter(data.home.policy.rollups)))
        assert {day and day.year for day in cells[CHUNK].to_pylist()} == {2021, 2022, None}
        assert CHUNK in described.pooled
        by_year = data.ask("SELECT YEAR(day), COUNT(*) FROM visits GROUP BY 1 ORDER BY 1", epsilon=1)
        assert by_year["rows"] == [[year, pytest.approx(300, abs=60)] for year in (2021, 2022)]
        assert data.rows("SELECT COUNT(*) FROM visits", epsilon=1) == [[pytest.approx(601, abs=60)]]
