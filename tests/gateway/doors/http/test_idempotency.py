import json
import time
from decimal import Decimal
from email.utils import formatdate
from types import SimpleNamespace

import httpx
import pytest

import hushql
from gateway.answering.quotes.query import QueryQuote
from gateway.answering.quotes.request import QueryRequest
from gateway.doors.http.app import create_app
from gateway.doors.http.idempotency import reply_once
from gateway.ledger import Ledger
from gateway.operations.rates import Rates
from hushql import transport
from policy.errors import Unavailable
from policy.model import Budget
from tests.support.serving import COUNT, make_visits, serving_app


def test_a_request_that_died_midway_is_not_run_again(tmp_path):
    def die():
        raise SystemExit

    ledger, query = Ledger(tmp_path / "ledger", Budget(epsilon=Decimal(1))), QueryRequest(sql="SELECT 1")
    with pytest.raises(SystemExit):
        reply_once(ledger, "a", "key", query, die)
    reply = reply_once(ledger, "a", "key", query, die)
    assert (reply.status_code, json.loads(reply.body)["error"]["code"]) == (409, "reply_lost")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with make_visits(tmp_path_factory.mktemp("retries")) as data, serving_app(create_app(data)) as url:
        yield data, url


@pytest.mark.parametrize(("failing", "retried"), [("__init__", 200), ("run", 409)])
def test_a_503_is_not_replayed_and_its_retry_never_pays_twice(served, monkeypatch, failing, retried):
    def fail(*_):
        raise Unavailable("The disk is away.")

    data, url = served
    headers = {"Authorization": f"Bearer {data.ledger.add_analyst(f'a{retried}', 9)}", "Idempotency-Key": "k"}
    request = {"url": f"{url}/v1/query", "json": {"sql": COUNT, "fresh": True}, "headers": headers}
    with monkeypatch.context() as patch:
        patch.setattr(QueryQuote, failing, fail)
        assert httpx.post(**request).status_code == 503
    reply = httpx.post(**request)
    assert (reply.status_code, "The disk is away." in reply.text) == (retried, retried == 409)
    assert len(data.ledger.history(f"a{retried}")) == 1


def test_the_client_waits_as_long_as_the_server_says_unless_that_is_past_its_timeout(served, monkeypatch):
    data, url = served
    waits, rates = [], Rates(lambda: sum(waits))
    monkeypatch.setattr(data, "rates", SimpleNamespace(admit=lambda name, _: rates.admit(name, 2)))
    monkeypatch.setattr(transport, "time", SimpleNamespace(sleep=waits.append, time=time.time))
    token = data.ledger.add_analyst("waits", 9)
    with hushql.connect(url, token, retries=1) as db:
        assert [db.query("SELECT 1").rows for _ in range(3)] == [[[1]]] * 3
    with hushql.connect(url, token, timeout=29) as db, pytest.raises(hushql.Error, match="queries a minute"):
        db.query("SELECT 1")
    assert waits == [30]
    assert 500 < transport._seconds_until(formatdate(time.time() + 600, usegmt=True)) <= 600
    assert transport._seconds_until("soon") == 0
