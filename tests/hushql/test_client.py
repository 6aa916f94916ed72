import pickle
import socket
import subprocess
import sys
import uuid
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest

import hushql
from gateway.doors.http.app import create_app
from tests.support.serving import COUNT, make_visits, serving_app

OFFERS = 'SELECT name, day, "at", price FROM offers ORDER BY name'


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with make_visits(tmp_path_factory.mktemp("client")) as data, serving_app(create_app(data)) as url:
        yield data, url


@pytest.fixture
def db(gateway, monkeypatch):
    data, url = gateway
    monkeypatch.setenv("HUSHQL_TOKEN", data.ledger.add_analyst(uuid.uuid4().hex, 3))
    with hushql.connect(url, epsilon=0.5) as db:
        yield db


def test_an_answer(db):
    answer = db.query(COUNT, epsilon=Decimal("2.5"))
    [[count]], [[[low, high]]] = answer.rows, answer.intervals
    assert low <= count <= high
    assert answer.columns == [{"name": "n", "type": "BIGINT", "noisy": True}]
    assert (answer.cost, answer.remaining["epsilon"]) == ({"epsilon": 2.5, "delta": 0}, 0.5)
    assert answer.to_pandas(intervals=True).to_dict("records") == [{"n": count, "n_low": low, "n_high": high}]
    assert db.query(COUNT, epsilon=2.5).cached
    dry_run = db.query(COUNT, dry_run=True)
    assert (dry_run.cost["epsilon"], len(dry_run.to_pandas())) == (0.5, 0)
    assert dry_run.explain
    assert db.budget()["spent"]["epsilon"] == 2.5
    assert [entry["sql"] for entry in db.history()["history"]] == [COUNT]
    assert [table["name"] for table in db.schema()["tables"]] == ["visits", "offers"]


def test_dates_are_objects_in_rows_and_text_in_json(db):
    answer = db.query(OFFERS)
    assert answer.rows[0] == ["a", date(2024, 1, 31), datetime(2024, 1, 31, 8, 30), 1.1]
    assert answer.rows[2] == ["d", None, None, None]
    assert answer.to_json()["rows"][0][1] == "2024-01-31"
    assert answer.to_pandas()["day"].dt.month.tolist()[:2] == [1, 2]


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("name", "b'c"),
        ("day", date(2024, 2, 29)),
        ("at", datetime(2024, 2, 29, 14, tzinfo=timezone(timedelta(hours=2)))),
        ("at", np.datetime64("2024-02-29T12:00:00", "ns")),
        ("price", Decimal("2.50")),
        ("price", np.float32(2.5)),
    ],
)
def test_parameters_keep_their_type(db, column, value):
    assert db.query(f'SELECT name FROM offers WHERE "{column}" = ?', (value,)).rows == [["b'c"]]


@pytest.mark.parametrize("params", ["a", {"a": 1}, 1, [b"a"], [float("nan")], [[1]], [Decimal("NaN")], []])
def test_bad_parameters(db, params):
    with pytest.raises((hushql.ProgrammingError, hushql.NotSupportedError)):
        db.query("SELECT name FROM offers WHERE name = ?", params)


def test_errors_are_typed(db):
    for kind, code, sql in [
        (hushql.Refused, "refused", "SELECT * FROM visits"),
        (hushql.BudgetExhausted, "budget_exhausted", COUNT),
        (hushql.TooLarge, "too_large", " " * 3_000_000),
    ]:
        with pytest.raises(kind) as raised:
            db.query(sql, epsilon=4)
        error = pickle.loads(pickle.dumps(raised.value))
        assert isinstance(error, hushql.DatabaseError)
        assert (error.code, str(error)) == (code, f"{error.message} {error.hint}")


def test_a_cursor(db):
    cursor = db.cursor()
    assert (cursor.description, cursor.rowcount, cursor.intervals) == (None, -1, None)
    with pytest.raises(hushql.ProgrammingError):
        cursor.fetchone()
    cursor.execute(OFFERS)
    kinds = [hushql.STRING, hushql.DATETIME, hushql.DATETIME, hushql.NUMBER]
    assert [column[1] for column in cursor.description] == kinds
    assert cursor.description[0][1] != hushql.NUMBER
    assert (cursor.rowcount, cursor.fetchone()[0], cursor.fetchmany()[0][0]) == (3, "a", "b'c")
    assert list(cursor) == [("d", None, None, None)]
    assert (cursor.fetchone(), cursor.fetchall()) == (None, [])
    cursor.executemany("SELECT price FROM offers WHERE name = ?", [["a"], ["b'c"]])
    assert [cursor.fetchall(), cursor.nextset(), cursor.fetchall(), cursor.nextset()] == [
        [(1.1,)],
        True,
        [(2.5,)],
        None,
    ]
    assert len(cursor.execute(COUNT, epsilon=1).intervals[0][0]) == 2
    with pytest.raises(hushql.Refused):
        cursor.execute("DELETE FROM visits")
    assert cursor.description is None
    db.close()
    for use in (cursor.fetchall, db.cursor, db.commit, db.budget):
        with pytest.raises(hushql.InterfaceError):
            use()


@pytest.mark.filterwarnings("ignore:pandas only supports SQLAlchemy")
def test_pandas_reads_through_the_connection(db):
    assert pd.read_sql(OFFERS, db)["name"].tolist() == ["a", "b'c", "d"]


def test_a_lost_reply_is_fetched_again_and_paid_for_once(db, monkeypatch):
    send, lost = httpx.HTTPTransport.handle_request, []

    def lose_the_first_reply(transport, request):
        reply = send(transport, request)
        if lost:
            return reply
        reply.read()
        lost.append(reply.json())
        raise httpx.ReadError("lost")

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", lose_the_first_reply)
    assert [db.query(COUNT, fresh=True).to_json()] == lost
    assert db.budget()["spent"]["epsilon"] == 0.5


@pytest.mark.parametrize("status", [200, 502])
def test_a_reply_from_something_else(db, monkeypatch, status):
    monkeypatch.setattr("time.sleep", lambda _: None)
    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", lambda *_: httpx.Response(status, text="<p>"))
    with pytest.raises(hushql.OperationalError, match=f"HTTP {status}"):
        db.query(COUNT)


def test_no_server():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        db = hushql.connect(f"http://127.0.0.1:{unused.getsockname()[1]}", "token", retries=0)
        with db, pytest.raises(hushql.OperationalError, match="No reply"):
            db.budget()


@pytest.mark.parametrize("url", ["", "shop", "127.0.0.1:8000", "http://", "http://127.0.0.1:x", None])
def test_a_bad_url(url):
    with pytest.raises(hushql.InterfaceError):
        hushql.connect(url, "token")


def test_importing_the_client_loads_nothing_heavy():
    code = "import sys, hushql; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"httpx", "pandas", "numpy", "pydantic", "duckdb", "gateway", "policy"} & set(loaded)


def test_the_manual_names_everything_public():
    manual = (Path(__file__).parents[2] / "docs/analysts/python.md").read_text()
    assert [name for name in hushql.__all__ if f"`{name}" not in manual] == []
