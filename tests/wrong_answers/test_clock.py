"""What a query may take on one person's rows, and how long it waits to hide that."""

from datetime import date

import pyarrow as pa
import pytest

from mechanisms.delay import Delay
from policy.errors import TooLarge
from tests.support.datasets import make_dataset

BUDGET = "budget: {epsilon: 1000}\nquery: {epsilon: 1}\n"
TABLES = """
tables:
  o:
    unit: pid
    time: {column: day, chunk: month, from: 2024-01-01, to: 2024-01-31}
    keep_rows: KEPT
    columns: {ch: {type: text, values: [web, app]}, item: {type: integer, values: [0, 1, 7]}}
  lines: {unit: {via: id, references: o.id}, keep_rows: KEPT}
  a: {unit: pid, keep_rows: forever}
  b: {unit: pid, keep_rows: forever}
  items: {public: true}
rollups:
  r: {sql: "SELECT ch, item, COUNT(*), SUM(amount) FROM o GROUP BY ALL", noise: NOISE}
  s: {sql: "SELECT COUNT(*) FROM lines", noise: NOISE}
"""
COUNT = "SELECT COUNT(*) FROM o"
HUNDRED = ", ".join(f"({n})" for n in range(100))
SEARCH = f"strpos('{'a' * 4000}' || item || u || v, '{'a' * 2000}`b')"


def shop(folder, budget=BUDGET, kept="forever", noise="query"):
    rows = range(400)
    orders = {"pid": [n % 200 for n in rows], "id": rows, "day": [date(2024, 1, 1)] * 400, "amount": rows}
    people = pa.table({"pid": range(200)})
    return make_dataset(
        folder,
        budget + TABLES.replace("KEPT", kept).replace("NOISE", noise),
        o=pa.table(orders | {"ch": ["web", "app"] * 200, "item": [n % 20 for n in rows]}),
        lines=pa.table({"id": rows}),
        a=people,
        b=people,
        items=pa.table({"item": range(800), "kind": [0, 1] * 400, "label": ["x" * 5000] * 800}),
    )


@pytest.fixture(scope="module", params=["forever", "0d"])
def data(request, tmp_path_factory):
    with shop(tmp_path_factory.mktemp("clock"), kept=request.param) as made:
        yield made


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    with shop(tmp_path_factory.mktemp("rows"), BUDGET + "limits: {person_seconds: 1000}\n") as made:
        yield made


@pytest.fixture
def delays(monkeypatch):
    drawn = []
    monkeypatch.setattr(Delay, "draw", lambda self: drawn.append(self) or 0)
    return drawn


@pytest.mark.parametrize("epsilon", [0.0001, 1, 100])
def test_a_search_on_one_persons_repeated_rows_is_refused_for_free(data, epsilon):
    before = data.spent()
    sql = f"{COUNT}, (VALUES {HUNDRED}) u(u), (VALUES {HUNDRED}) v(v) WHERE item = 7 AND {SEARCH} > 0"
    with pytest.raises(TooLarge, match="functions of text"):
        data.ask(sql, epsilon=epsilon)
    assert data.spent() == before


def test_a_deep_self_join_is_refused_at_a_small_epsilon_and_delayed_at_a_large_one(rows, delays):
    sql = COUNT + "".join(f" JOIN o o{n} USING (pid)" for n in range(6))
    with pytest.raises(TooLarge, match="would take a wait"):
        rows.ask(sql, epsilon=0.0001)
    rows.ask(sql, epsilon=1)
    assert delays[0].added.price > 0.01


@pytest.mark.parametrize(
    "sql", [COUNT, "SELECT AVG(amount) FROM o", "SELECT ch, SUM(amount) FROM o GROUP BY 1"]
)
def test_a_plain_aggregate_waits_a_few_milliseconds_and_runs_at_any_epsilon(data, delays, sql):
    for epsilon in (1, 0.1, 0.01, 0.001, 0.0001):
        assert data.ask(sql, epsilon=epsilon, fresh=True)["cost"] == {"epsilon": epsilon, "delta": 0}
    assert delays[0].mean < 0.007 and delays[0].epsilon <= 0.1
    assert delays[2].mean < 1


def test_the_noise_gets_only_what_the_delay_leaves(rows, delays):
    sql = "SELECT COUNT(DISTINCT pid) FROM o"
    [noise] = rows.ask(sql, dry_run=True)["forecast"]["noise"]
    rows.ask(sql)
    [delay] = delays
    assert delay.epsilon > 0.01
    assert noise["half_width"] == pytest.approx(2.9957 / (1 - delay.epsilon), rel=1e-4)


def test_zcdp_is_charged_for_the_delay(tmp_path, delays):
    with shop(tmp_path, "budget: {epsilon: 10, delta: 1.0e-6, accounting: zcdp}\n") as data:
        data.ask("SELECT COUNT(DISTINCT pid) FROM o", epsilon=1, mechanism="laplace")
        [charge], [delay] = data.ledger.export(), delays
    assert float(charge["rho"]) == pytest.approx(((1 - delay.epsilon) ** 2 + delay.epsilon**2) / 2)


def test_work_that_depends_on_no_person_does_not_wait(tmp_path, waits):
    with shop(tmp_path, BUDGET + "limits: {pad_seconds: 5}\n", "0d", "seal") as data:
        data.ask("SELECT COUNT(*) FROM a")
        assert len(waits) == 1
        assert data.ask("SELECT COUNT(*) FROM a")["cached"]
        data.ask("SELECT COUNT(*) FROM b", dry_run=True)
        data.ask("SELECT COUNT(*) FROM items")
        data.ask("SELECT ch, SUM(amount) FROM o GROUP BY 1")
        assert len(waits) == 1


@pytest.mark.parametrize(
    ("cheap", "costly", "times"),
    [
        (f"{COUNT} JOIN items USING (item)", f"{COUNT} JOIN items ON kind = o.item", 100),
        (f"{COUNT} JOIN lines USING (id)", f"{COUNT} JOIN o p USING (pid)", 20),
        (f"{COUNT} JOIN a USING (pid)", f"{COUNT} JOIN a USING (pid) JOIN b USING (pid)", 30),
        (f"{COUNT} WHERE ch LIKE '%ab%'", f"{COUNT} WHERE ch || '{'a' * 4000}' LIKE '%ab%'", 100),
        (
            f"{COUNT} WHERE REGEXP_MATCHES(ch, 'a.')",
            f"{COUNT} WHERE REGEXP_MATCHES(ch, '(a.{{99}})+')",
            10,
        ),
        (f"{COUNT} JOIN items USING (item)", f"{COUNT} JOIN items USING (item) WHERE UPPER(label) > ch", 100),
        (COUNT, f"{COUNT} WHERE EXISTS (FROM o p WHERE p.pid = o.pid AND p.amount < o.amount)", 50),
    ],
    ids=["fan-out", "self-join", "two tables", "built text", "pattern", "public text", "subquery"],
)
def test_the_price_follows_the_work(rows, delays, cheap, costly, times):
    for sql in (cheap, costly):
        rows.ask(sql, fresh=True)
    assert delays[1].added.price > times * delays[0].added.price


def test_each_step_that_a_first_row_starts_is_blurred(rows, delays):
    for depth in (0, 10):
        source = "(SELECT pid, MAX(amount) AS amount FROM " * depth + "o" + " GROUP BY pid)" * depth
        rows.ask(f"SELECT SUM(amount) FROM {source}")
    assert delays[1].added.start_up > 5 * delays[0].added.start_up > 0


@pytest.mark.parametrize(
    ("on", "capped"), [("a.id = a.id", True), ("b.id = b.id", True), ("TRUE", True), ("a.id = b.id", False)]
)
def test_a_key_that_equals_itself_does_not_lift_the_cap(rows, on, capped):
    notes = rows.ask(f"{COUNT} a JOIN o b ON a.pid = b.pid AND {on}", dry_run=True)["notes"]
    assert any("at most 10,000" in note for note in notes) == capped
