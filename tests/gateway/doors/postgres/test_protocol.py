"""Logging in, the extended protocol message by message, and clients that misbehave."""

import random
import re
import shutil
import signal
import struct
import subprocess
import sys
import threading
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from gateway.doors.postgres import portals, queries
from gateway.doors.postgres.server import Limits
from gateway.doors.postgres.values import DATE, INT8, NUMERIC, TEXT
from gateway.ledger.analysts import Analyst
from tests.support.postgres import SYNC, BareClient, bind, execute, frame, kinds, open_door, parse, state
from tests.support.serving import COUNT

FRESH = frame(b"Q", "SET hushql.fresh = on")
PING = frame(b"Q", "SELECT 1")


@pytest.fixture
def client(door):
    with BareClient(door) as bare:
        yield bare.log_in()


def test_only_execute_runs_a_query_and_only_once(client, door):
    client.send(FRESH)
    sql = "SELECT o.name, COUNT(*) FROM visits, offers o WHERE minutes > $1 GROUP BY 1"
    looking = parse(sql, "s"), frame(b"D", b"S", "s"), bind(b"2", statement="s"), frame(b"D", b"P", "")
    assert kinds(client.send(*looking, SYNC)) == "1tT2TZ"
    assert door.charges == []
    replies = client.send(bind(b"2", statement="s"), execute(1), execute(1), execute(), execute(), SYNC)
    assert kinds(replies) == "2DsDsDCCZ"
    assert state(client.send(execute(), SYNC)) == "34000"
    assert door.charges == [1]


def test_describing_needs_no_values(client):
    sql = 'SELECT price * $2 AS p FROM offers WHERE name <> $1 AND "at" > $3 AND day > $4 LIMIT $5'
    described = dict(client.send(parse(sql), frame(b"D", b"S", ""), SYNC))
    count, name, factor, _, day, limit = struct.unpack("!h5I", described[b"t"])
    assert [count, name, factor, day, limit] == [5, TEXT.oid, NUMERIC.oid, DATE.oid, INT8.oid]
    replies = client.send(bind(b"month", b"2", b"2024-01-15", b"2024-02-01", b"5"), execute(), SYNC)
    assert dict(replies)[b"D"].endswith(b"5.00")


def test_an_error_skips_the_rest_of_its_batch(client, door):
    batch = parse("SELECT * FROM visits"), bind(), execute(), parse(COUNT), bind(), execute(), SYNC
    assert kinds(client.send(*batch)) == "1EZ"
    assert kinds(client.send(frame(b"Q", f"SELECT 1; SELECT * FROM visits; {COUNT}"))) == "TDCEZ"
    assert kinds(client.send(frame(b"Q", " -- nothing"))) == "IZ"
    assert state(client.send(frame(b"Q", b"SELECT '\xff'\0"))) == "22021"
    assert door.charges == []


def test_rows_never_go_out_in_another_type_than_was_described(client, door):
    client.send(parse("SELECT COALESCE(COUNT(*), $1) FROM visits", "s"), frame(b"D", b"S", "s"), SYNC)
    assert state(client.send(bind(b"1.5", statement="s"), execute(), SYNC)) == "0A000"
    assert door.charges == []
    assert kinds(client.send(bind(b"2", statement="s"), execute(), SYNC)) == "2DCZ"


def test_what_a_session_holds_is_limited(client, monkeypatch):
    monkeypatch.setattr(portals, "MAX_STATEMENTS", 2)
    monkeypatch.setattr(portals, "MAX_PORTALS", 2)
    assert kinds(client.send(*(parse("BEGIN", name) for name in "abc"), SYNC)) == "11EZ"
    assert kinds(client.send(*(bind(portal=name, statement="a") for name in "abc"), SYNC)) == "22EZ"


@pytest.mark.parametrize(
    "message",
    [
        b"Q\x7f\xff\xff\xff",
        b"Q\0\0\0\3",
        frame(b"?"),
        frame(b"Q", b"SELECT 1"),
        frame(b"Q", "SELECT 1", "more"),
        frame(b"B", "", "", 0, 1, b"\0\0\0\x09x"),
        frame(b"B", "", "", 0, 1, b"\xff\xff\xff\xfe", 0),
        frame(b"D", b"X", ""),
    ],
)
def test_a_malformed_message_closes_that_connection_alone(client, door, message):
    with BareClient(door) as other:
        replies = other.log_in().send(message)
        assert (kinds(replies), state(replies)) == ("E", "08P01")
    assert kinds(client.send(PING)) == "TDCZ"


def test_damaged_messages_are_never_an_internal_error(door, caplog):
    rng = random.Random(9)
    good = (
        parse("SELECT name FROM offers WHERE day > $1"),
        bind(b"2024-01-01"),
        frame(b"D", b"P", ""),
        execute(),
    )
    for _ in range(30):
        batch = [bytearray(message) for message in good]
        damaged = rng.choice(batch)
        damaged[rng.randrange(5, len(damaged))] = rng.choice([0, 1, 127, 255])
        with BareClient(door) as client:
            client.log_in().send(*batch, SYNC)
    assert not caplog.records


@pytest.mark.parametrize("packet", [b"GET / HTTP/1.1\r\n\r\n", b"\0\0\0\0", frame(b"", b"\0\2\0\0"), PING])
def test_a_stranger_that_speaks_something_else_is_closed(client, door, packet):
    with BareClient(door) as stranger:
        assert kinds(stranger.send(packet)) in ("", "E")
    assert kinds(client.send(PING)) == "TDCZ"


def test_a_newer_protocol_is_talked_down_and_the_password_cannot_be_skipped(door):
    with BareClient(door) as client:
        assert kinds(client.start(version=3 << 16 | 2)) == "vR"
        assert kinds(client.send(PING)) == "E"


def test_wrong_tokens_and_unknown_names_fail_alike(door):
    for wrong in (replace(door, token=door.for_new_analyst().token), replace(door, user="nobody")):
        with pytest.raises(Exception, match="Password authentication failed"):
            wrong.connect()
        salts = set()
        for _ in range(2):
            with BareClient(wrong) as client:
                client.start()
                salts.add(client.challenge().partition(b",")[2])
        assert len(salts) == 1 and re.fullmatch(rb"s=.{24},i=4096", salts.pop())


def test_an_unknown_name_keeps_its_salt_over_a_restart(door):
    def salt(at, user):
        with BareClient(replace(at, user=user)) as client:
            client.start()
            return client.challenge().partition(b",")[2]

    with open_door(door.data) as restarted:
        assert salt(door, "nobody") == salt(restarted, "nobody") != salt(restarted, "nemo")


@pytest.mark.parametrize("how", ["revoked", "replaced", "expired"])
def test_a_dead_token_ends_an_open_connection(door, how, monkeypatch):
    door = door.for_new_analyst(expires=datetime.now(UTC) + timedelta(days=1))
    with BareClient(door) as client:
        client.log_in().send(frame(b"Q", COUNT))
        if how == "expired":
            status = Analyst.status
            monkeypatch.setattr(Analyst, "status", lambda self, now: status(self, now + timedelta(days=2)))
        else:
            door.data.ledger.revoke(door.user)
        if how == "replaced":
            door.data.ledger.add_analyst(door.user, 5)
        replies = client.send(frame(b"Q", COUNT))
        assert (kinds(replies), state(replies)) == ("E", "28000")


def test_a_wrong_key_cancels_nothing(client, door, monkeypatch):
    def cancelled_meanwhile(*args, real=queries.answer):
        with BareClient(door) as other:
            other.send(frame(b"", (80877102).to_bytes(4), client.cancel_key[:4], bytes(4)))
        return real(*args)

    monkeypatch.setattr(queries, "answer", cancelled_meanwhile)
    assert kinds(client.send(frame(b"Q", COUNT))) == "TDCZ"


def test_connections_are_limited(door):
    few = open_door(door.data, limits=Limits(connections_each=1, strangers=2))
    with few as small, BareClient(small) as oldest, BareClient(small), small.connect():
        assert oldest.receive() is None
        with pytest.raises(Exception, match="too many connections"):
            small.connect()
        small.for_new_analyst().connect().close()
    with open_door(door.data, limits=Limits(login_seconds=0.1)) as hasty, BareClient(hasty) as silent:
        assert silent.receive() is None


def test_stopping_lets_a_paid_query_finish(door, monkeypatch):
    stopping = threading.Event()
    with open_door(door.data, stopping=stopping) as own, BareClient(own) as busy, BareClient(own) as idle:

        def stopped_meanwhile(*args, real=queries.answer):
            stopping.set()
            assert state([idle.receive()]) == "57P01"
            return real(*args)

        idle.log_in()
        monkeypatch.setattr(queries, "answer", stopped_meanwhile)
        assert kinds(busy.log_in().send(parse(COUNT), bind(), execute(), SYNC)) == "12DCZ"


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl program to make a certificate")
@pytest.mark.parametrize(("key_type", "binding"), [("rsa:2048", "require"), ("ed25519", "prefer")])
def test_tls(door, tmp_path, key_type, binding):
    make = f"openssl req -x509 -newkey {key_type} -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    subprocess.run([*make.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    with open_door(door.data, tls_cert=cert, tls_key=key) as secure:
        for choice in (binding, "disable"):
            with secure.connect(sslmode="verify-full", sslrootcert=cert, channel_binding=choice) as db:
                assert db.execute("SELECT 1").fetchall() == [(1,)]
        with pytest.raises(Exception, match="only TLS"):
            secure.connect(sslmode="disable")


def test_the_serve_command(door):
    command = [sys.executable, "-m", "gateway.cli", "serve", door.data.path, "--port", "0", "--pg-port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(
                filter(None, (re.search(r"postgresql://.*:(\d+)", line) for line in server.stderr))
            )
            with BareClient(replace(door, port=int(address[1]))) as client:
                assert kinds(client.log_in().send(frame(b"Q", "SELECT 1; SELECT version()"))) == "TDCTDCZ"
                server.send_signal(signal.SIGTERM)
                assert state([client.receive()]) == "57P01"
            assert (server.wait(60), server.stderr.read()) == (0, "")
        finally:
            server.kill()
