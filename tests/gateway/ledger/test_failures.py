import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import httpx
import psycopg
import pytest
from prometheus_client.parser import text_string_to_metric_families

import hushql as client
from gateway.doors.http.app import create_app
from gateway.doors.listening import listen, url_of
from gateway.doors.metrics import serving_metrics
from gateway.ledger import Ledger, LedgerUnavailable, database
from gateway.ledger.failures import one_request
from mechanisms.cost import Cost
from policy.errors import BadInput, BudgetExhausted, RateLimited, TooLarge
from policy.model import Budget
from tests.support import models
from tests.support.cli import environment, hushql
from tests.support.datasets import make_dataset
from tests.support.postgres import open_door
from tests.support.serving import serving_app

ONE = Cost(Decimal(1), Decimal(0))
START = datetime(2030, 1, 31, 23, tzinfo=UTC)


@pytest.fixture(autouse=True)
def no_waits_in_the_servers_threads(monkeypatch):
    monkeypatch.setattr("gateway.answering.waiting.SLEEP", ContextVar("sleep", default=lambda _: None))


@pytest.fixture
def ledger(tmp_path):
    (tmp_path / "locks").mkdir()
    with Ledger(tmp_path / "ledger.sqlite", Budget(epsilon=Decimal(100)), clock=lambda: ledger.now) as ledger:
        ledger.now = START
        for name in "ab":
            ledger.add_analyst(name, 50)
        yield ledger


def ask(ledger, caller, meanwhile=lambda: None):
    with one_request(3):
        ledger.charge(caller, ONE, sql="q")
        meanwhile()


def time_out():
    raise TooLarge("Too slow.")


def fail(ledger, caller, times=1):
    for _ in range(times):
        with pytest.raises(TooLarge):
            ask(ledger, caller, time_out)


def wait_of(ledger, caller):
    before = ledger.budget(caller)
    with pytest.raises(RateLimited) as refusal:
        ask(ledger, caller)
    assert ledger.budget(caller) == before
    return timedelta(seconds=refusal.value.seconds)


def test_an_analyst_waits_until_the_third_latest_failure_is_a_day_old(ledger):
    for _ in range(3):
        ask(ledger, "a")
        fail(ledger, "a")
        ledger.now += timedelta(hours=1)
    assert wait_of(ledger, "a") == timedelta(hours=21)
    ask(ledger, "b")
    ledger.now += timedelta(hours=21, seconds=-1)
    assert wait_of(ledger, "a") == timedelta(seconds=1)
    ledger.now += timedelta(seconds=1)
    fail(ledger, "a")
    assert wait_of(ledger, "a") == timedelta(hours=1)
    assert ledger.failures.totals() == {"a": 4} and not list(ledger.path.with_name("locks").iterdir())


def test_the_owner_never_waits_and_a_refusal_is_no_failure(ledger):
    fail(ledger, None, 5)
    with pytest.raises(BudgetExhausted), one_request(3):
        ledger.charge("a", Cost(Decimal(51), Decimal(0)), sql="q")
    assert [(each["analyst"], each["cause"]) for each in ledger.failures.recent()] == [
        (None, "too_large")
    ] * 5


def test_a_new_token_keeps_the_wait_and_a_lift_ends_it(ledger):
    fail(ledger, "a", 3)
    fail(ledger, "b", 3)
    ledger.revoke("a")
    ledger.add_analyst("a", 50)
    assert wait_of(ledger, "a")
    assert ledger.lift("a") == 3
    fail(ledger, "a", 3)
    assert wait_of(ledger, "a") and wait_of(ledger, "b") and ledger.failures.totals() == {"a": 6, "b": 3}
    with pytest.raises(BadInput, match="no analyst"):
        ledger.lift("c")


def test_running_requests_count_only_once_they_end_and_then_all_do(ledger):
    seen = []
    all_charged = threading.Barrier(5, lambda: seen.append(ledger.failures.standing("a", 3)), timeout=60)

    def fail_together(_):
        with pytest.raises(TooLarge):
            ask(ledger, "a", lambda: (all_charged.wait(), time_out()))

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(fail_together, range(5)))
    assert seen == [{"failures": 0, "waits_until": None}]
    assert ledger.failures.standing("a", 3) == {"failures": 5, "waits_until": "2030-02-01T23:00:00+00:00"}


def test_a_death_is_one_failure_for_each_analyst_whose_request_it_ends(ledger):
    code = """
import sys; from decimal import Decimal; from gateway.ledger.failures import one_request
from gateway.ledger import Ledger; from mechanisms.cost import Cost; from policy.model import Budget
ledger = Ledger(sys.argv[1], Budget(epsilon=Decimal(100)))
with one_request(3):
    for caller in "aaab":
        ledger.charge(caller, Cost(Decimal(1), Decimal(0)), sql="q")
    print(flush=True)
    input()
"""
    ledger.now = datetime.now(UTC)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, ledger.path], env=environment(), **pipes) as process:
        assert process.stdout.readline() and ledger.failures.recent() == []
        process.kill()
    fail(ledger, "a", 2)
    assert wait_of(ledger, "a")
    assert sorted(each["analyst"] for each in ledger.failures.recent() if each["cause"] == "died") == [
        "a",
        "b",
    ]
    assert not list(ledger.path.with_name("locks").iterdir())


def test_a_failure_that_cannot_be_written_counts_all_the_same(ledger, monkeypatch):
    def full(*_, **__):
        raise LedgerUnavailable("The disk is full.")

    with monkeypatch.context() as patch, pytest.raises(TooLarge):
        ask(ledger, "a", lambda: (patch.setattr(database.Database, "writing", full), time_out()))
    assert ledger.failures.totals() == {"a": 1}


def test_a_migration_happens_wholly_or_not_at_all(tmp_path, monkeypatch):
    path = tmp_path / "ledger.sqlite"

    def state():
        with closing(sqlite3.connect(path)) as db:
            return [
                db.execute(sql).fetchall() for sql in ("PRAGMA user_version", "SELECT * FROM sqlite_master")
            ]

    first, second = database._FORMATS[:2]
    with monkeypatch.context() as patch:
        patch.setattr(database, "_FORMATS", [first])
        patch.setattr(database, "FORMAT_VERSION", 1)
        database.Database(path).close()
    before = state()
    with monkeypatch.context() as patch, pytest.raises(LedgerUnavailable):
        patch.setattr(database, "_FORMATS", [first, [*second, "not SQL"]])
        database.Database(path)
    assert state() == before
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: database.Database(path).close(), range(4)))
    assert state()[0] == [(database.FORMAT_VERSION,)]


COUNT = "SELECT COUNT(*) FROM customers"
VOTERS = [{"age": 30, "plan": "max", "city": "Oslo"}]


@pytest.fixture
def data(tmp_path):
    policy = models.policy("lost", table="chunks: 5; keep_rows: forever")
    with make_dataset(tmp_path, policy, customers=models.customers(100)) as data:
        yield data


def test_failed_queries_fits_and_votes_stop_spending_at_both_doors_until_a_lift(data, monkeypatch):
    with open_door(data) as door, serving_app(create_app(data)) as url, client.connect(url, door.token) as db:
        name = data.ledger.authenticate(door.token)
        paid = [
            lambda: db.query(COUNT, epsilon=1, fresh=True),
            lambda: db.fit_model("lost", epsilon=1, fresh=True),
            lambda: db.vote("lost", VOTERS, epsilon=1, fresh=True),
        ]
        assert all(request().cost for request in paid)
        with monkeypatch.context() as patch:
            patch.setattr(Ledger, "record", lambda *_: 1 / 0)
            for request in paid:
                with pytest.raises(client.InternalError):
                    request()

        for request in paid:
            with pytest.raises(client.RateLimited, match=r"Try again in 2[34] h"):
                request()
        with door.connect() as postgres, pytest.raises(psycopg.errors.InsufficientResources):
            postgres.execute("SET hushql.epsilon = 2").execute(COUNT)
        headers = {"Authorization": f"Bearer {door.token}", "Idempotency-Key": "k"}
        retry = {"url": f"{url}/v1/query", "json": {"sql": COUNT, "epsilon": 3}, "headers": headers}
        assert 86_000 < int(httpx.post(**retry).headers["Retry-After"]) <= 86_400
        assert db.query(COUNT, epsilon=1).cached and db.fit_model("lost", epsilon=1).cached
        assert db.query("SELECT 7").rows == [[7]]
        assert "analyst lift" in db.query(COUNT, epsilon=2, dry_run=True).notes[-1]
        assert data.spent(name)["epsilon"] == 6

        status = hushql("status", data.path, "--format", "json").json
        assert [(each["id"], each["cause"]) for each in status["failures"]] == [
            (n, "internal") for n in (4, 5, 6)
        ]
        (analyst,) = status["analysts"]
        assert analyst["failures"] == 3 and "3 internal" in hushql("status", data.path).out
        assert f"waits until {analyst['waits_until']}" in hushql("analyst", "list", data.path).out
        with listen("127.0.0.1", 0) as listener, serving_metrics(data, listener):
            families = text_string_to_metric_families(httpx.get(f"{url_of(listener, False)}/metrics").text)
        figures = {s.name: s.value for f in families for s in f.samples if s.labels == {"analyst": name}}
        assert figures == {"hushql_failures_total": 3, "hushql_analyst_waiting": 1}

        assert hushql("analyst", "lift", data.path, name).status == 0
        assert httpx.post(**retry).status_code == 200


def test_an_answer_takes_two_writes_and_is_no_failure_if_it_cannot_be_stored(data, monkeypatch):
    writing, writes = database.Database.writing, []

    def watched(self, *, durable=True):
        writes.append(durable)
        if len(writes) == 4:
            raise LedgerUnavailable("The disk is full.")
        return writing(self, durable=durable)

    data.ask("SELECT 7")
    monkeypatch.setattr(database.Database, "writing", watched)
    for _ in range(2):
        reply = data.ask(COUNT, epsilon=1, fresh=True)
        assert reply["remaining"]["epsilon"] == data.ledger.budget(None)["remaining"]["epsilon"]
    assert writes == [True, False, True, False, False] and data.ledger.failures.totals() == {}


def test_an_upgrade_expires_answers_and_replies_and_a_retry_still_pays_nothing(data, monkeypatch):
    token = data.ledger.add_analyst("a", 50)
    with serving_app(create_app(data)) as url, client.connect(url, token, epsilon=1) as db:
        headers = {"Authorization": f"Bearer {token}", "Idempotency-Key": "k"}
        retry = {"url": f"{url}/v1/query", "json": {"sql": COUNT, "epsilon": 0.5}, "headers": headers}

        def stored():
            return [each.cached for each in (db.query(COUNT), db.fit_model("lost"), db.vote("lost", VOTERS))]

        assert httpx.post(**retry).json() == httpx.post(**retry).json()
        assert (stored(), stored()) == ([False] * 3, [True] * 3)
        monkeypatch.setattr(client, "__version__", "99.0")
        assert (stored(), stored()) == ([False] * 3, [True] * 3)
        assert httpx.post(**retry).json()["error"]["code"] == "reply_lost"
        assert data.spent("a")["epsilon"] == 6.5
