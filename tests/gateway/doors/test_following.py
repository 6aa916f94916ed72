"""A server is ready for a change when its command returns, and what it keeps follows every change."""

import threading
import time
from contextlib import contextmanager
from datetime import date

import pyarrow as pa
import pytest

from chunks.querying import rest_files
from chunks.querying.recent import Recent
from gateway.answer import rehearse
from gateway.answering.quotes.request import QueryRequest
from gateway.doors import following
from gateway.owner.erasure import erase_person
from policy.errors import Refused
from rewriter import planner
from tests.support.datasets import SampleDataset, make_dataset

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


@pytest.fixture
def served(tmp_path, monkeypatch):
    """With open rows, and a paid query about each of the people 70001 and 70002."""
    monkeypatch.setattr("chunks.store.locks.FOLLOWING_SECONDS", 600)
    monkeypatch.setattr("chunks.querying.engine._STALE_CHECK_SECONDS", 600)
    policy, rows = "tables: {visits: {unit: pid, keep_rows: forever}}", [{"pid": 70001}, {"pid": 70002}]
    with make_dataset(tmp_path, policy, visits=rows) as plain, SampleDataset(plain.home, True) as data:
        for row in rows:
            assert data.rows(f"SELECT COUNT(*) FROM visits WHERE pid = {row['pid']}") == [[1]]
        yield data


@contextmanager
def followed(data):
    with following.following(data, threading.Event()):
        while not list(data.path.glob("locks/followers-*")):
            time.sleep(0.01)
        yield


def calls_of(monkeypatch, module, name):
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(given) or real(*given))
    return calls


def test_an_ingest_returns_once_the_latest_query_is_ready_and_only_its_run_is_read(data, monkeypatch):
    assert data.rows(BY_SHOP, fresh=True) == [["a", 50], ["b", 50]]
    with followed(data):
        read, spent = calls_of(monkeypatch, rest_files, "read_cells"), data.spent()
        send(data, 2, 40)
        assert len(read) == 1 and data.spent() == spent
        planned = calls_of(monkeypatch, planner, "_plan")
        assert data.rows(BY_SHOP, fresh=True) == [["a", 70], ["b", 70]]
        assert len(read) == 1 and not planned
        send(data, 1, 10, replace=True)
        assert data.rows(BY_SHOP, fresh=True) == [["a", 25], ["b", 25]]


def test_an_erasure_returns_once_its_rows_and_all_earlier_queries_are_let_go(served, monkeypatch):
    with served.home.reading() as before:
        instance = served.engine._current.private._instance
    with followed(served):
        served.ingest(visits=[{"pid": 70003}])  # It waits for the rehearsals of the start.
        rehearsed = calls_of(monkeypatch, following, "rehearse")
        erase_person(served.home, "70001")
        assert not instance.users and not planner._cached_plan.cache_info().currsize
        served.remember(before, None, QueryRequest(sql="SELECT 70001"))  # It was running meanwhile.
        assert served.rows("SELECT COUNT(*) FROM visits") == [[2]]
        served.ingest(visits=[{"pid": 70004}])
    assert [request.sql for *_, request in rehearsed] == ["SELECT COUNT(*) FROM visits"]


@pytest.mark.parametrize("person", ["70001", "70002", "nobody"])
def test_what_a_server_prepares_at_its_start_is_the_same_whoever_was_erased(served, person):
    assert len(following._last_charged(served)) == 2
    erase_person(served.home, person)
    served.ask("SELECT COUNT(*) FROM visits")
    assert [request.sql for _, request in following._last_charged(served)] == ["SELECT COUNT(*) FROM visits"]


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
