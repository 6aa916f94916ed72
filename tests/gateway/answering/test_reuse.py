"""Stored measurements: what they answer for free, when they expire, and topping them up."""

import random
from datetime import date
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

from chunks.upkeep.policy_change import apply_policy
from chunks.upkeep.undo import undo
from gateway.answering.quotes.accuracy import relative_error
from gateway.doors.terminal.arguments import parse_period
from gateway.ledger import shelf
from gateway.owner.erasure import erase_person
from policy.errors import BudgetExhausted
from tests.support.datasets import HUGE, SampleDataset, make_dataset
from tests.support.store import decoded

POLICY = f"""
budget: {{epsilon: 1.0e+9, delta: 0.5}}
query: {{epsilon: {HUGE}, delta: 1.0e-9}}
seal: {{epsilon: {HUGE}, rest_rho: 1.0e+15}}
tables:
  orders:
    unit: pid
    time: {{column: day, chunk: month, from: 2024-01-01, to: 2024-06-30}}
    keep_rows: forever
    columns: {{pid: text, day: date, amount: integer, shop: integer, city: text,
      way: {{type: text, values: [app, web]}}}}
  shops: {{public: true}}
rollups:
  sales:
    sql: SELECT way, city, COUNT(*), SUM(amount), COUNT(DISTINCT pid), MEDIAN(amount) FROM orders GROUP BY ALL
"""
SHOPS = [{"shop": 0, "size": "big"}, {"shop": 1, "size": "small"}]
FINE = "SELECT month(day), way, COUNT(*), SUM(amount), AVG(amount) FROM orders GROUP BY 1, 2"


def orders(*months, people=300, ways=("app", "web")):
    dice = random.Random(repr(months))
    rows = [
        {
            "pid": f"person{pid}",
            "day": date(2024, month, dice.randint(1, 28)),
            "amount": dice.randint(1, 60),
            "shop": pid % 2,
            "city": dice.choice(["Oslo", "Rome"]),
            "way": dice.choice(ways),
        }
        for month in months
        for pid in range(people)
    ]
    return pa.Table.from_pylist(rows)


def dataset(folder, rows, policy=POLICY, sealed=False):
    data = make_dataset(folder, policy)
    data.ingest(date(2024, 1, 1), date(2024, 4, 30), orders=rows, shops=SHOPS)
    if sealed:
        data.seal(date(2024, 5, 1))
    return data


def is_free(data, sql, **fields):
    return data.ask(sql, dry_run=True, **fields)["forecast"]["stored"]


def assert_right(answer, sql, rows):
    db = duckdb.connect()
    db.register("orders", rows)
    db.register("shops", pa.Table.from_pylist(SHOPS))
    noisy = [column["noisy"] for column in answer["columns"]]
    shown = [
        row for row in answer["rows"] if any(v and abs(v) > 0.5 for v, n in zip(row, noisy, strict=True) if n)
    ]
    exact = db.execute(sql).fetchall()
    order = (
        (lambda rows: rows)
        if "ORDER BY" in sql
        else (lambda rows: sorted(rows, key=lambda r: repr(r[: noisy.index(True)])))
    )
    near = [[v if isinstance(v, str) else pytest.approx(v, rel=0.01) for v in row] for row in order(exact)]
    assert order(shown) == near, sql


@pytest.mark.parametrize("sealed", [False, True])
def test_what_follows_from_a_measurement_is_free_and_right(tmp_path, sealed):
    rows = orders(1, 2, 3, 4)
    with dataset(tmp_path, rows, sealed=sealed) as data:
        data.ask(FINE)
        data.ask("SELECT city, MEDIAN(amount), COUNT(DISTINCT pid), COUNT(*) FROM orders GROUP BY 1")
        spent = data.spent()
    with SampleDataset.open(data.path) as data:
        for sql in (
            "SELECT o.way AS w, month(o.day) AS m, SUM(o.amount) AS total FROM orders o GROUP BY 2, 1",
            "SELECT month(day), way, SUM(amount) FROM orders GROUP BY 1, 2 ORDER BY 3 DESC LIMIT 3",
            "SELECT month(day), way, COUNT(*) FROM orders GROUP BY 1, 2 HAVING COUNT(*) > 150.5",
            "SELECT month(day), SUM(amount) / COUNT(*) FROM orders GROUP BY 1",
            "SELECT way, AVG(amount) FROM orders WHERE day BETWEEN '2024-02-01' AND '2024-03-31' GROUP BY 1",
            "SELECT quarter(day), COUNT(*) FROM orders WHERE way = 'app' GROUP BY 1",
            "SELECT SUM(amount) FROM orders WHERE way <> 'app' AND month(day) = 2",
            "SELECT upper(way), COUNT(*) FROM orders WHERE day < '2024-03-01' GROUP BY 1",
            "SELECT COUNT(DISTINCT pid) FROM orders WHERE city = 'Rome'",
            "SELECT city, COUNT(*) AS n FROM orders GROUP BY 1 ORDER BY n, 1 LIMIT 1",
        ):
            answer = data.ask(sql)
            assert answer["cached"] and any("paid for" in note for note in answer["notes"]), sql
            assert_right(answer, sql, rows)
        assert is_free(data, "SELECT MEDIAN(amount) AS middle, city FROM orders GROUP BY 2")
        assert data.spent() == spent
        for sql in (
            "SELECT COUNT(DISTINCT pid) FROM orders",
            "SELECT MEDIAN(amount) FROM orders",
            "SELECT way, city, COUNT(*) FROM orders GROUP BY 1, 2",
            "SELECT SUM(amount) FROM orders WHERE city = 'Oslo'",
            "SELECT SUM(amount) FROM orders",  # It would add up too many cells.
        ):
            assert not is_free(data, sql), sql
        assert not is_free(data, FINE, fresh=True) and not is_free(data, FINE, epsilon=2 * HUGE)
        best = data.ask("SELECT SUM(amount) FROM orders", max_cost=0)
        assert_right(best, "SELECT SUM(amount) FROM orders", rows)


def test_rows_in_no_group_are_never_silently_left_out(tmp_path):
    rows = orders(1, 2, ways=("app", "web", "post"))
    lonely = pa.Table.from_pylist([rows.to_pylist()[0] | {"city": "Ulm", "amount": 60}])
    with dataset(tmp_path, pa.concat_tables([rows, lonely])) as data:
        data.ask("SELECT way, COUNT(*) FROM orders GROUP BY 1")
        data.ask("SELECT city, SUM(amount) FROM orders GROUP BY 1")
        assert data.ask("SELECT COUNT(*) FROM orders", max_cost=0)["rows"] == [[601]]
        for sql in (
            "SELECT COUNT(*) FROM orders WHERE way = 'post'",
            "SELECT COUNT(*) FROM orders WHERE way <> 'app'",
            "SELECT SUM(amount) FROM orders",
            "SELECT SUM(amount) FROM orders WHERE city IN ('Oslo', 'Ulm')",
            "SELECT length(city), SUM(amount) FROM orders GROUP BY 1",
            "SELECT COUNT(*) FROM orders WHERE day < '2024-01-15'",
        ):
            with pytest.raises(BudgetExhausted):
                data.ask(sql, max_cost=0)


def refuses(data, *queries):
    for sql in queries:
        assert not is_free(data, sql, max_cost=0), sql


def test_a_group_is_never_put_together_from_some_of_its_cells(tmp_path):
    rows = orders(1, 2, ways=("app", "web", "post"))
    ulm = [each | {"city": "Ulm", "way": "app"} for each in rows.to_pylist()[:50]]  # All are in January.
    lonely = ulm[0] | {"way": "web", "day": date(2024, 2, 1), "pid": "lonely"}
    share = "SELECT {0}, SUM(amount) / SUM(SUM(amount)) OVER () FROM orders {1} GROUP BY ALL"
    with dataset(tmp_path, pa.concat_tables([rows, pa.Table.from_pylist([*ulm, lonely])])) as data:
        data.ask("SELECT month(day), way, COUNT(*), SUM(amount) FROM orders GROUP BY 1, 2")
        refuses(
            data,
            "SELECT way, COUNT(*) FROM orders WHERE way IN ('app', 'post') GROUP BY 1",
            share.format("way", "WHERE month(day) = 1").replace("ALL", "1"),
        )
        data.ask(share.format("month(day), city", "").replace("ALL", "1, 2"))
        refuses(
            data,
            "SELECT city, SUM(amount) FROM orders GROUP BY 1",
            "SELECT month(day), COUNT(*) FROM orders WHERE city IN ('Oslo', 'Ulm') GROUP BY 1",
            "SELECT city, COUNT(*) FROM orders WHERE city IN ('Oslo', 'Ulm') AND month(day) = 2 GROUP BY 1",
        )


def test_days_serve_a_filter_on_days_until_one_of_them_is_undone(tmp_path):
    days = "SELECT day, COUNT(*) FROM orders WHERE day < '{}' GROUP BY 1"
    with make_dataset(tmp_path, POLICY) as data:
        for month in (1, 2):
            data.ingest(*parse_period(f"2024-0{month}"), orders=orders(month))
        data.ask(days.format("2024-04-01"))
        assert is_free(data, days.format("2024-01-15"))
        undo(data.home, 2)
        refuses(data, days.format("2024-03-01"))


def test_what_tools_add_to_a_query_is_free(tmp_path):
    rows = orders(1, 2, 3, 4)
    with dataset(tmp_path, rows) as data:
        for key in ("way", "city", "month(day)"):
            data.ask(sql := f"SELECT {key}, SUM(amount) AS total FROM orders GROUP BY 1")
            for more in ("ORDER BY 2 DESC LIMIT 1", "HAVING total > 1 ORDER BY 2", "ORDER BY 1 LIMIT 1000"):
                answer = data.ask(f"{sql} {more}")
                assert answer["cached"], (sql, more)
                assert_right(answer, f"{sql} {more}", rows)
        assert data.rows("SELECT DISTINCT city FROM orders ORDER BY 1 DESC", max_cost=0) == [
            ["Rome"],
            ["Oslo"],
        ]
        running = "SELECT month(day), SUM(SUM(amount)) OVER (ORDER BY month(day)) FROM orders GROUP BY 1"
        assert_right(data.ask(running, max_cost=0), running, rows)
        # Only a count tells this group from an empty one.
        data.ask(sql := "SELECT way, SUM(amount) FILTER (WHERE way = 'app') FROM orders GROUP BY 1")
        assert len(data.rows(f"{sql} LIMIT 5")) == 2


def test_sums_that_differ_only_in_a_cast_are_two_measurements(tmp_path):
    with dataset(tmp_path, orders(1)) as data:
        data.ask("SELECT SUM(length(CAST(amount AS TEXT))) FROM orders")
        refuses(data, "SELECT SUM(length(CAST(CAST(amount AS DOUBLE) AS TEXT))) FROM orders")


def test_a_capped_join_serves_no_other_filter(tmp_path):
    joined = "FROM orders a " + " ".join(f"JOIN orders o{n} USING (pid)" for n in range(3))
    with dataset(tmp_path, orders(1, 2), POLICY + "limits: {person_seconds: 60}") as data:
        data.ask(f"SELECT o2.amount > 30, COUNT(*) {joined} GROUP BY 1")
        data.ask(f"SELECT SUM(a.amount) {joined} WHERE o2.amount > 30")
        refuses(data, f"SELECT COUNT(*) {joined} WHERE o2.amount > 30")


def test_measurements_of_other_times_add_up_and_any_query_may_be_reordered(tmp_path):
    rows = orders(1, 2, 3, 4)
    with dataset(tmp_path, rows) as data:
        for quarter in (1, 2):
            data.ask(f"SELECT way, SUM(amount) FROM orders WHERE quarter(day) = {quarter} GROUP BY 1")
        each = "SELECT pid, COUNT(*) n FROM orders WHERE amount > 30 GROUP BY 1"
        often = f"SELECT n, COUNT(*) FROM ({each}) GROUP BY 1"
        data.ask(often)
        for sql in ("SELECT way, SUM(amount) FROM orders GROUP BY 1", f"{often} ORDER BY 2 DESC, 1 LIMIT 2"):
            assert_right(answer := data.ask(sql), sql, rows)
            assert answer["cached"], sql


def test_expiry_follows_the_owners_commands(tmp_path):
    def free_months():
        return [
            m for m in range(1, 5) if is_free(data, f"SELECT COUNT(*) FROM orders WHERE month(day) = {m}")
        ]

    def pay():
        for month in range(1, 5):
            data.ask(f"SELECT COUNT(*) FROM orders WHERE month(day) = {month}")

    joined = "SELECT size, COUNT(*) FROM orders JOIN shops USING (shop) WHERE month(day) = 4 GROUP BY 1"
    with dataset(tmp_path, orders(1, 2, 3, 4)) as data:
        data.ask("SELECT month(day), COUNT(*) FROM orders GROUP BY 1")
        data.ask(joined)
        data.seal(date(2024, 3, 1))
        data.ingest(*parse_period("2024-05"), orders=orders(5))
        apply_policy(data.home, POLICY.replace("delta: 0.5", "delta: 0.6"))
        assert free_months() == [1, 2, 3, 4] and is_free(data, joined)
        assert not is_free(data, "SELECT month(day), COUNT(*) FROM orders GROUP BY 1")
        data.ingest(replace=True, shops=SHOPS[:1])
        assert free_months() == [1, 2, 3, 4] and not is_free(data, joined)
        # The batch has rows for one month of its period, and expires both.
        data.ingest(date(2024, 2, 1), date(2024, 3, 31), orders=orders(2, people=50))
        assert free_months() == [1, 4]
        pay()
        undo(data.home, 4)
        assert free_months() == [1, 4]
        data.ingest(*parse_period("2024-01"), replace=True, orders=orders(1, people=250))
        assert free_months() == [4]
        pay()
        data.ask("SELECT way, COUNT(*) FROM orders WHERE way IN ('nobody7') AND month(day) = 1 GROUP BY 1")
        erase_person(data.home, "nobody7")
        assert free_months() == [1, 2]
        assert not any(each["has_literals"] for each in shelf.newest(data.ledger._database, "measured/*", 99))
        assert "nobody7" not in decoded(data.path)
        apply_policy(data.home, POLICY.replace("[app, web]", "[app, web, post]"))
        assert free_months() == []


@pytest.mark.parametrize("share", [False, True])
def test_analysts_share_only_if_the_policy_says_so(tmp_path, share):
    with dataset(tmp_path, orders(1), POLICY.replace("delta: 0.5", f"delta: 0.5, share: {share}")) as data:
        for name in ("ann", "bob"):
            data.ledger.add_analyst(name, 10 * HUGE)
        first = data.ask(FINE, "ann")
        second = data.ask(FINE, "bob")
        assert second["cached"] == share == (second["intervals"] == first["intervals"])
        assert data.spent("bob")["epsilon"] == (0 if share else HUGE)


def test_an_evicted_measurement_is_paid_for_again(tmp_path, monkeypatch):
    monkeypatch.setattr(shelf, "SHELF_BYTES", 4000)
    with dataset(tmp_path, orders(1)) as data:
        for least in range(4):
            data.ask(f"SELECT COUNT(*) FROM orders WHERE amount > {least}")
        assert [is_free(data, f"SELECT COUNT(*) AS n FROM orders WHERE amount > {n}") for n in (0, 3)] == [
            False,
            True,
        ]


ZCDP = POLICY.replace("epsilon: 1.0e+9, delta: 0.5", "epsilon: 1000, delta: 1.0e-3, accounting: zcdp")
BY_CITY = "SELECT city, COUNT(*), SUM(amount), COUNT(DISTINCT pid) FROM orders GROUP BY 1"


@pytest.mark.parametrize(
    ("mechanism", "sealed"), [("gaussian", False), ("gaussian", True), ("laplace", True)]
)
def test_four_steps_cost_what_asking_once_would(tmp_path, mechanism, sealed):
    def drawn():
        return [each for each in shelf.newest(data.ledger._database, "measured/*", 99) if each["drawing"]]

    def rho():
        return [Decimal(entry["rho"]) for entry in data.ledger.export()]

    with dataset(tmp_path, orders(1, 2, people=5000), ZCDP, sealed) as data:
        steps = [data.ask(BY_CITY, epsilon=epsilon, mechanism=mechanism) for epsilon in (2, 4, 6, 8)]
        stepped = sum(rho())
        assert all(rho()) and all(bool(step["cost"]["delta"]) == (mechanism == "gaussian") for step in steps)
        assert all(any("tops up" in note for note in step["notes"]) for step in steps[1:])
        assert is_free(data, f"{BY_CITY} ORDER BY 1", epsilon=8)
        kept = drawn()[:12]
        assert len({repr(each["drawing"]["bound"]) for each in kept}) <= 3
        data.ask(BY_CITY, epsilon=8, mechanism=mechanism, fresh=True)
        assert stepped <= Decimal("1.05") * rho()[-1]
        if sealed:  # There no bound takes a share that depends on the rows.
            once = drawn()[:3]
            for topped, alone in zip(kept[1:3], once[1:], strict=True):
                assert topped["drawing"]["precision"] == pytest.approx(
                    alone["drawing"]["precision"], rel=0.02
                )


def test_max_cost_refuses_for_free(tmp_path):
    nested = "SELECT COUNT(*) FROM orders WHERE amount > (SELECT AVG(amount) FROM orders)"
    with dataset(tmp_path, orders(1)) as data:
        for fields in ({"max_cost": 0}, {"max_cost": 1, "epsilon": 2}, {"max_cost": 0, "error": 0.1}):
            with pytest.raises(BudgetExhausted, match="max_cost"):
                data.ask(FINE, **fields)
        assert not data.spent()["epsilon"]
        count = "SELECT COUNT(*) FROM orders"
        rough = data.ask(count, epsilon=1, max_cost=1)
        assert data.ask(count, max_cost=0)["intervals"] == rough["intervals"]
        data.ask(count, epsilon=HUGE)
        assert data.ask(count, max_cost=0)["intervals"] == [[[300, 300]]]
        assert data.ask(nested, epsilon=50)["rows"] == data.ask(nested, max_cost=0)["rows"]
        with pytest.raises(BudgetExhausted):
            data.ask(count, max_cost=0, fresh=True)


def test_error_spends_what_it_needs_and_says_when_that_is_not_enough(tmp_path):
    sql = "SELECT way, SUM(amount) FROM orders WHERE way IN ('app', 'web') GROUP BY 1"
    with dataset(tmp_path, orders(1, 2, people=5000), ZCDP, sealed=True) as data:
        costs = []
        for error in (0.2, 0.005):
            answer = data.ask(sql, error=error, epsilon=200)
            assert relative_error(answer) <= error and "as an error of" in answer["notes"][-1]
            costs.append(answer["cost"]["epsilon"])
        assert 0 < costs[0] < costs[1] < 200
        assert sum(float(entry["epsilon"]) for entry in data.ledger.export()) == pytest.approx(sum(costs))
        assert data.ask(f"{sql} ORDER BY 1", error=0.01, epsilon=200)["cached"]
        count = "SELECT COUNT(*) FROM orders"
        assert data.ask(count, error=1e-6, epsilon=2, max_cost=0.5, dry_run=True)["cost"]["epsilon"] == 0.5
        short = data.ask(count, error=1e-6, epsilon=2, max_cost=0.5)
        assert short["cost"]["epsilon"] == 0.5 and "can't be reached" in short["notes"][-1]
        assert data.ask(count, error=1e-6, epsilon=2, max_cost=0.5)["cached"]
        data.ask(count, epsilon=3)
        assert data.ask(count, error=1e-6, epsilon=2, fresh=True)["cost"]["epsilon"] > 1.4
        data.ask(median := "SELECT MEDIAN(amount) FROM orders", epsilon=2)
        assert not data.ask(median, error=1e-9, epsilon=2)["cost"]["epsilon"]  # It would only be drawn again.


@pytest.mark.parametrize("sealed", [False, True])
def test_what_tools_ask_to_fill_their_filters_is_free(tmp_path, sealed):
    free = {
        "SELECT DISTINCT way FROM orders ORDER BY 1 LIMIT 1000": [["app"], ["web"]],
        "SELECT way FROM orders WHERE way LIKE 'w%' GROUP BY way": [["web"]],
        "SELECT DISTINCT way = 'app' FROM orders": [[False], [True]],
        "SELECT DISTINCT quarter(day) FROM orders": [[1], [2]],
        "SELECT MIN(day), MAX(day) FROM orders": [["2024-01-01", "2024-04-30"]],
    } | ({"SELECT DISTINCT city FROM orders": [["Oslo"], ["Rome"]]} if sealed else {})
    with dataset(tmp_path, orders(1, 4), sealed=sealed) as data:
        for sql, rows in free.items():
            assert (
                data.rows(sql, max_cost=0) == data.rows(sql, error=0.1) == rows
                and not data.spent()["epsilon"]
            )
        for sql in (
            "SELECT DISTINCT way FROM orders WHERE city = 'Ulm'",
            "SELECT DISTINCT way FROM orders WHERE way = 'fax'",
            "SELECT DISTINCT city FROM orders WHERE city IN ('Ulm')",
            "SELECT COUNT(*) FROM (SELECT DISTINCT way FROM orders)",
        ):
            assert not is_free(data, sql), sql
