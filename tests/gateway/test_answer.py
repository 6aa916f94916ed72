import json
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import pytest

from chunks.querying.engine import QuerySession
from chunks.querying.recent import Recent
from gateway.answering import preparation
from gateway.answering.results import finish
from policy.errors import BudgetExhausted, Refused, TooLarge
from tests.support.datasets import HUGE, make_dataset

TABLES = """
tables:
  regions: {public: true}
  people:
    unit: pid
    keep_rows: forever
    columns:
      pid: integer
      sex: {type: text, values: [F, M, X]}
      town: text
      age: {type: integer, min: 0, max: 120}
      income: double
"""
PEOPLE = [
    {
        "pid": i,
        "sex": "FM"[i % 2],
        "town": f"t{i % 4}" if i else "alone",
        "age": 20 + i % 50,
        "income": i * 10.5,
    }
    for i in range(1000)
]
REGIONS = [{"name": "north"}, {"name": "south"}]
COUNT = "SELECT COUNT(*) AS n FROM people"

SHOP = """
tables:
  sales:
    unit: pid
    time: {column: day, chunk: month, from: 2020-01-01, to: 2020-04-30}
    keep_rows: forever
    columns: {pid: integer, day: date, amount: integer}
rollups:
  monthly: {sql: "SELECT COUNT(*), SUM(amount), COUNT(DISTINCT pid) FROM sales"}
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    with make_dataset(tmp_path_factory.mktemp("ample"), TABLES, people=PEOPLE, regions=REGIONS) as data:
        yield data


@pytest.fixture
def poor(tmp_path):
    with make_dataset(tmp_path, "budget: {epsilon: 0.3}" + TABLES, people=PEOPLE, regions=REGIONS) as data:
        yield data


@pytest.fixture
def no_private_reads(monkeypatch):
    monkeypatch.setattr(QuerySession, "gather", lambda *_: pytest.fail("Private rows were read."))


def test_an_answer_is_plain_json_with_every_public_key(data):
    result = data.ask("SELECT sex, COUNT(*) AS n FROM people GROUP BY sex ORDER BY sex")
    assert json.loads(json.dumps(result, allow_nan=False)) == result
    assert result["columns"] == [
        {"name": "sex", "type": "VARCHAR", "noisy": False},
        {"name": "n", "type": "BIGINT", "noisy": True},
    ]
    assert result["rows"] == [["F", 500], ["M", 500], ["X", 0]]
    assert result["intervals"][0] == [None, [500, 500]]
    assert (result["cost"], result["mechanism"]) == ({"epsilon": HUGE, "delta": 0}, "laplace")


@pytest.mark.parametrize("mechanism", ["laplace", "gaussian"])
def test_all_parts_of_a_query_together_cost_its_epsilon(data, mechanism):
    before = data.spent()
    sql = "SELECT town, SUM(income), AVG(age), COUNT(*), MEDIAN(age) FROM people GROUP BY town"
    result = data.ask(sql, epsilon=5, delta=1e-9, mechanism=mechanism)
    assert [row[0] for row in result["rows"]] == ["t0", "t1", "t2", "t3"]
    assert {name: data.spent()[name] - before[name] for name in before} == {
        "epsilon": 5,
        "delta": Decimal("1e-9"),
    }
    assert result["mechanism"] == mechanism
    assert any("small groups may be missing" in note for note in result["notes"])


def test_no_matching_row_is_a_noisy_row_like_any_other(data):
    result = data.ask(
        "SELECT COUNT(*), SUM(income), AVG(age) FROM people WHERE age > 100 AND age % 2 = 7", epsilon=1
    )
    ((count, total, mean),) = result["rows"]
    assert count >= 0 and total is None and 0 <= mean <= 120  # Only age has a range.
    assert result["cost"]["epsilon"] == 1


def test_min_and_max_are_labelled_and_their_intervals_reach_the_declared_ends(data):
    result = data.ask("SELECT MIN(age), MAX(age) FROM people")
    assert (result["rows"], result["intervals"]) == ([[20, 69]], [[[0, 20], [69, 120]]])
    assert any("enough people reach" in note for note in result["notes"])


def test_public_tables_are_exact_and_free(data, no_private_reads):
    result = data.ask("SELECT name FROM regions WHERE name > ?", params=["o"])
    assert (result["rows"], result["cost"]) == ([["south"]], {"epsilon": 0, "delta": 0})


def test_a_stored_answer_is_free_whatever_its_spelling_and_outlives_the_budget(poor):
    first = poor.ask(COUNT, epsilon=0.1)
    for _ in range(2):
        last = poor.ask(COUNT, epsilon=0.1, fresh=True)
    assert (first["remaining"]["epsilon"], last["remaining"]["epsilon"], last["cached"]) == (0.2, 0, False)
    again = poor.ask("select  count(*) as n from PEOPLE", epsilon="0.10")
    assert again == last | {"cached": True, "cost": {"epsilon": 0, "delta": 0}}
    with pytest.raises(BudgetExhausted):
        poor.ask(COUNT, epsilon=0.2)
    assert poor.spent()["epsilon"] == Decimal("0.3")


def test_a_stored_answer_serves_one_caller_until_the_data_changes(poor):
    poor.ledger.add_analyst("ana", Decimal("0.1"))
    poor.ask(COUNT, epsilon=0.1)
    assert not poor.ask(COUNT, "ana", epsilon=0.1)["cached"]
    poor.ingest(people=[PEOPLE[0] | {"pid": 5000}])
    assert not poor.ask(COUNT, epsilon=0.1)["cached"]


def test_racing_queries_cannot_overspend(poor):
    def answered(_):
        try:
            return bool(poor.ask(COUNT, epsilon=0.1, fresh=True))
        except BudgetExhausted:
            return False

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(answered, range(8))) == 3


def test_the_charge_comes_before_the_rows_and_a_failure_is_not_refunded(poor, monkeypatch):
    def time_out(*_):
        assert poor.spent()["epsilon"] == Decimal("0.1")
        raise TooLarge("The query took too long.")

    monkeypatch.setattr(QuerySession, "gather", time_out)
    with pytest.raises(TooLarge):
        poor.ask(COUNT, epsilon=0.1)
    assert poor.spent()["epsilon"] == Decimal("0.1")


def test_auto_stays_with_laplace_when_no_delta_is_left(poor):
    sql = f"SELECT {', '.join(f'SUM(age * age % {i})' for i in range(2, 32))} FROM people"
    assert poor.ask(sql, epsilon=0.1, dry_run=True)["mechanism"] == "laplace"


@pytest.mark.parametrize(
    ("sql", "fields"),
    [
        ("SELECT * FROM people", {}),
        ("SELECT town, COUNT(*) FROM people GROUP BY town", {"delta": 0}),
        (COUNT, {"delta": 0, "mechanism": "gaussian"}),
        (COUNT, {"epsilon": 0}),
    ],
)
def test_refusals_cost_nothing(data, no_private_reads, sql, fields):
    before = data.spent()
    with pytest.raises(Refused):
        data.ask(sql, **fields)
    assert data.spent() == before


def test_a_dry_run_reads_and_spends_nothing_and_warns_of_the_budget(poor, no_private_reads):
    result = poor.ask("SELECT COUNT(DISTINCT pid), SUM(income) FROM people", epsilon=1, dry_run=True)
    assert (result["rows"], result["cost"]["epsilon"], poor.spent()["epsilon"]) == ([], 1, 0)
    text = "\n".join(result["explain"])
    assert "Source: open rows" in text and "rows_people" in text
    assert "epsilon 0.45, bound 1, expected noise within +/-6.657" in text
    assert "choose a bound" in text
    assert any("would be refused" in note for note in result["notes"])


def test_explain_returns_its_lines_as_rows(data, no_private_reads):
    result = data.ask(f"EXPLAIN {COUNT}")
    assert result["rows"] == [[line] for line in result["explain"]]
    assert len(result["columns"]) == 1


def test_too_many_public_keys_are_selected_privately_or_refused_for_free(data, monkeypatch):
    monkeypatch.setattr(preparation, "MAX_KEYS", 2)
    monkeypatch.setattr(data.preparations, "_kept", Recent(0))
    sql, before = "SELECT sex, COUNT(*) AS many FROM people GROUP BY sex", data.spent()
    with pytest.raises(TooLarge):
        data.ask(sql, delta=0)
    assert data.spent() == before
    result = data.ask(sql)
    assert (result["rows"], result["cost"]["delta"]) == ([["F", 500], ["M", 500]], 1e-9)


def test_a_result_with_too_many_cells_is_refused(data, monkeypatch):
    monkeypatch.setattr(finish, "MAX_CELLS", 1)
    with pytest.raises(TooLarge):
        data.ask("SELECT name FROM regions")


def test_one_answer_spans_sealed_and_open_time(tmp_path):
    sales = [{"pid": i % 100, "day": date(2020, 1 + i // 100, 9), "amount": i % 7} for i in range(400)]
    sql = "SELECT COUNT(*), SUM(amount), AVG(amount), COUNT(DISTINCT pid) FROM sales"
    with make_dataset(tmp_path, SHOP, sales=sales) as shop:
        shop.seal(before=date(2020, 3, 1))
        ((count, total, mean, buyers),) = shop.rows(sql)
        assert (count, total, mean) == (400, 1197, pytest.approx(1197 / 400, rel=1e-3))
        assert buyers == pytest.approx(100, abs=6)
        explained = shop.ask(sql, dry_run=True)["explain"]
        assert "  Source: rollup monthly (with noise at rest) and open rows" in explained
        (table,) = shop.schema()["tables"]
        assert (table["sealed"], table["watermark"]) == ("part", "2020-03-01")


def test_the_schema_is_json_and_the_same_whoever_is_in_the_data(data, tmp_path):
    with make_dataset(tmp_path, TABLES, people=PEOPLE[:1], regions=REGIONS) as other:
        assert json.dumps(other.schema()) == json.dumps(data.schema())
    columns = data.schema()["tables"][1]["columns"]
    assert {"name": "sex", "type": "VARCHAR", "values": ["F", "M", "X"]} in columns
