import threading

import httpx
import psycopg
import pytest

from gateway.answering.waiting import SLEEP
from gateway.doors.http.app import create_app
from gateway.ledger import Ledger
from gateway.operations.rates import Rates
from policy.errors import BadInput, RateLimited, TooLarge
from policy.load import parse_policy
from tests.support.datasets import make_dataset
from tests.support.postgres import open_door
from tests.support.serving import serving_app

POLICY = """
limits: {%s}
tables:
  events: {unit: pid, keep_rows: forever, columns: {pid: integer, x: integer, note: text}}
  numbers: {public: true, columns: {n: integer, parity: integer}}
"""
COUNT = "SELECT COUNT(*) FROM events"
ENDLESS = f"{COUNT} a JOIN events b USING (pid) JOIN events c USING (pid) WHERE (a.x + b.x + c.x) % 7 = 1"


def limited(folder, limits):
    return make_dataset(
        folder,
        POLICY % limits,
        events=[{"pid": n % 50, "x": n, "note": "ab"} for n in range(200)],
        numbers=[{"n": n, "parity": n % 2} for n in range(1000)],
    )


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    with limited(tmp_path_factory.mktemp("narrow"), "fan_out: 150") as data:
        yield data


@pytest.mark.parametrize(
    "bad",
    [
        "seconds: 0",
        "memory: 1MB",
        "scan_memory: lots",
        "fan_out: 0",
        "pad_seconds: -1",
        "person_rows: 0",
        "person_seconds: 0",
        "second: 1",
    ],
)
def test_a_bad_limit_names_its_line(bad):
    with pytest.raises(BadInput, match=r"line 2: limits\."):
        parse_policy(POLICY % bad + "budget: {epsilon: 1}")


@pytest.mark.parametrize(
    "sql",
    [
        f"{COUNT}, numbers",
        f"{COUNT} JOIN numbers ON x = parity",
        f"{COUNT} JOIN numbers ON x = n OR pid = n",
        f"{COUNT} LEFT JOIN numbers ON x < n",
        f"{COUNT}, numbers a, numbers b WHERE a.n < 20 AND b.n < 20",
        f"{COUNT}, numbers a, numbers b WHERE x = a.n AND a.parity = b.parity",
        f"{COUNT} WHERE EXISTS (SELECT 1 FROM numbers WHERE n * x = 7)",
        "SELECT SUM((SELECT MAX(n + x) FROM numbers)) FROM events",
        "WITH e AS (FROM events UNION ALL FROM events UNION ALL FROM events UNION ALL FROM events) "
        "SELECT COUNT(*) FROM e a JOIN e b USING (pid) JOIN e c USING (pid) JOIN e d USING (pid)",
    ],
)
def test_a_large_fan_out_is_refused_before_the_charge(narrow, sql):
    before = narrow.spent()
    with pytest.raises(TooLarge, match="the limit is 150"):
        narrow.ask(sql)
    assert narrow.spent() == before


@pytest.mark.parametrize(
    ("sql", "count"),
    [
        (f"{COUNT}, numbers WHERE n < 150", 30_000),
        (f"{COUNT}, numbers b, numbers a WHERE a.n = x AND b.n = a.parity", 200),
        (f"{COUNT}, numbers WHERE (n = x AND parity = 0) OR (n = x AND x < 10)", 105),
        (f"{COUNT} WHERE x IN (SELECT n FROM numbers WHERE parity = 1)", 100),
        (f"{COUNT} WHERE x IN (SELECT b.n FROM numbers a JOIN numbers b ON a.n = b.parity)", 200),
        (f"{COUNT} WHERE EXISTS (SELECT 1 FROM numbers WHERE n = x)", 200),
    ],
)
def test_joins_on_keys_pass(narrow, sql, count):
    assert narrow.rows(sql) == [[count]]


def test_a_join_with_a_release_is_counted_once_that_is_known(narrow):
    with pytest.raises(TooLarge, match="the limit is 150"):
        narrow.ask(
            f"{COUNT}, (SELECT n, COUNT(*) AS c FROM events JOIN numbers ON n = x GROUP BY n) WHERE x > c"
        )


def test_a_persons_own_rows_multiply_only_so_far(narrow):
    nested = "".join(
        f" AND EXISTS (FROM events e{n} WHERE e{n}.pid = e0.pid AND "
        + " + ".join(f"e{outer}.x" for outer in range(n + 1))
        + " > 0"
        for n in range(1, 5)
    )
    with pytest.raises(TooLarge, match="10,000,000,000 rows of one person"):
        narrow.ask(f"{COUNT} e0 WHERE TRUE{nested}))))")
    joins = [f" JOIN events e{n} USING (pid)" for n in range(10)]
    assert "at most 6 " in " ".join(narrow.ask(COUNT + "".join(joins[:5]), dry_run=True)["notes"])
    with pytest.raises(TooLarge, match="more than 10 tables"):
        narrow.ask(COUNT + "".join(joins))


def test_what_a_scan_returns_is_bounded(tmp_path):
    with limited(tmp_path, "scan_memory: 1MB, memory: 250MB") as data:
        with pytest.raises(TooLarge, match="limits on time and memory"):
            data.ask("SELECT MEDIAN(x + n) FROM events, numbers")
        assert data.rows(f"{COUNT}, numbers") == [[200_000]]


def test_an_answer_is_stored_only_after_the_wait(narrow):
    stored = []
    before = SLEEP.set(lambda _: stored.append(narrow.ask(COUNT, dry_run=True)["forecast"]["stored"]))
    narrow.ask(COUNT)
    SLEEP.reset(before)
    assert stored == [False] and narrow.ask(COUNT)["cached"]


def test_a_query_is_interrupted_at_its_limit(tmp_path, waits):
    with limited(tmp_path, "seconds: 0.5, pad_seconds: 7, person_rows: 1") as data:
        data.ingest(events=[{"pid": 1, "x": n, "note": "ab"} for n in range(10_000)])
        with pytest.raises(TooLarge, match="limits on time and memory"):
            data.ask(ENDLESS)
        assert data.spent()["epsilon"] and len(waits) == 1


def test_a_rate_refills_and_is_each_analysts_own():
    now = 0
    rates = Rates(lambda: now)
    for analyst in "aabb":
        rates.admit(analyst, 2)
    with pytest.raises(RateLimited) as refusal:
        rates.admit("a", 2)
    assert "30 s" in refusal.value.hint
    now = 30
    rates.admit("a", 2)


def test_both_doors_share_one_rate(tmp_path):
    with limited(tmp_path, "queries_per_minute: 1") as data, open_door(data) as door, door.connect() as db:
        data.rates = Rates(lambda: 0)
        db.execute("SET hushql.epsilon = 1")
        db.execute(COUNT)
        with pytest.raises(psycopg.errors.InsufficientResources, match="1 queries a minute"):
            db.execute(COUNT)
        with serving_app(create_app(data)) as url:
            token = {"Authorization": f"Bearer {door.token}"}
            assert httpx.post(f"{url}/v1/query", json={"sql": COUNT}, headers=token).status_code == 429
        assert door.charges == [1]


def test_a_slow_query_and_an_ingest_together_stall_nobody(tmp_path, monkeypatch):
    entered, go_on, slow = threading.Event(), threading.Event(), []
    charge = Ledger.charge

    def held_charge(*arguments, **more):
        if not entered.is_set():
            entered.set()
            go_on.wait(60)
        return charge(*arguments, **more)

    monkeypatch.setattr(Ledger, "charge", held_charge)
    with limited(tmp_path, "") as data:
        version = data.home.contents().version
        asking = threading.Thread(target=lambda: slow.extend(data.rows(COUNT)))
        writing = threading.Thread(target=data.ingest, kwargs={"events": [{"pid": 99, "x": 1, "note": "a"}]})
        asking.start()
        entered.wait(60)
        writing.start()
        while data.home.contents().version == version:
            writing.join(0.01)
        assert data.rows(COUNT) == [[201]] and not slow
        go_on.set()
        asking.join()
        writing.join()
        assert slow == [[200]] and data.rows(COUNT, fresh=True) == [[201]]
