"""A server is ready for a change when its command returns, and what it keeps follows every change."""

import threading
import time
from datetime import date

import pyarrow as pa
import pytest

from chunks.querying import rest_files
from chunks.querying.recent import Recent
from gateway.answer import rehearse
from gateway.answering.quotes.request import QueryRequest
from gateway.doors.following import following
from policy.errors import Refused
from rewriter import planner
from tests.support.datasets import make_dataset

POLICY = """
tables:
  visits:
    unit: pid
    time: {column: day, chunk: month, from: 2024-01-01, to: 2024-12-31}
    columns: {shop: {type: text, values: [a, b]}}
rollups:
  r: {sql: 'SELECT shop, COUNT(*) FROM visits GROUP BY shop'}
"""
BY_SHOP = "SELECT shop, COUNT(*) FROM visits GROUP BY 1 ORDER BY 1"


def send(data, month, people, **how):
    rows = [{"pid": n, "day": date(2024, month, 5), "shop": "ab"[n % 2]} for n in range(people)]
    last = date.fromordinal(date(2024, month + 1, 1).toordinal() - 1)
    data.ingest(date(2024, month, 1), last, visits=pa.Table.from_pylist(rows), **how)


@pytest.fixture
def data(tmp_path):
    with make_dataset(tmp_path, POLICY) as data:
        send(data, 1, 100)
        yield data


def calls_of(monkeypatch, module, name):
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(given) or real(*given))
    return calls


def test_an_ingest_returns_once_the_latest_query_is_ready_and_only_its_run_is_read(data, monkeypatch):
    assert data.rows(BY_SHOP, fresh=True) == [["a", 50], ["b", 50]]
    with following(data, threading.Event()):
        while not list(data.path.glob("locks/followers-*")):
            time.sleep(0.01)
        read, spent = calls_of(monkeypatch, rest_files, "read_cells"), data.spent()
        send(data, 2, 40)
        assert len(read) == 1 and data.spent() == spent
        planned = calls_of(monkeypatch, planner, "_plan")
        assert data.rows(BY_SHOP, fresh=True) == [["a", 70], ["b", 70]]
        assert len(read) == 1 and not planned
        send(data, 1, 10, replace=True)
        assert data.rows(BY_SHOP, fresh=True) == [["a", 25], ["b", 25]]


def test_a_server_that_hangs_holds_up_one_command_for_a_limited_time(data, monkeypatch):
    monkeypatch.setattr("chunks.store.locks.FOLLOWING_SECONDS", 0.05)
    with data.home.following(data.home.contents().version):
        send(data, 2, 40)
    assert not list(data.path.glob("locks/followers-*"))


def test_a_rehearsal_that_is_refused_logs_no_query(data):
    """It may name someone who has been erased since."""
    with pytest.raises(Refused):
        rehearse(data, None, QueryRequest(sql="SELECT COUNT(*) FROM visits WHERE pid = 7"))
    assert data.ledger.recent_queries(10) == []


def test_each_answer_from_shared_cells_has_noise_of_its_own(data):
    answers = {str(data.rows(BY_SHOP, fresh=True, epsilon=0.2)) for _ in range(12)}
    assert len(answers) > 6
    assert data.rows(BY_SHOP, fresh=True) == [["a", 50], ["b", 50]]


def test_recent_drops_what_was_used_longest_ago_and_never_takes_what_is_too_large():
    recent = Recent(5)
    for text in ("aa", "bb", "aa", "cc", "far too long"):
        assert recent.get(text, lambda text=text: text, len) == text
    assert recent.newest_first() == ["cc", "aa"]
