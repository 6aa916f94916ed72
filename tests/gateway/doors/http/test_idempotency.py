import json

import pytest

from gateway.answering.quotes.request import QueryRequest
from gateway.doors.http.idempotency import reply_once
from gateway.ledger import Ledger
from policy.model import Budget


def test_a_request_that_died_midway_is_not_run_again(tmp_path):
    def die():
        raise SystemExit

    ledger, query = Ledger(tmp_path / "ledger", Budget(epsilon=1)), QueryRequest(sql="SELECT 1")
    with pytest.raises(SystemExit):
        reply_once(ledger, "a", "key", query, die)
    reply = reply_once(ledger, "a", "key", query, die)
    assert (reply.status_code, json.loads(reply.body)["error"]["code"]) == (409, "reply_lost")
