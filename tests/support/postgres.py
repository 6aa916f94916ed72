"""The Postgres door on loopback, and a bare client that sends what no driver would."""

import base64
import hashlib
import hmac
import itertools
import socket
import struct
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from gateway.doors.postgres.server import serving_postgres
from tests.support.datasets import SampleDataset

_numbers = itertools.count()


@dataclass
class Door:
    """A server, and an analyst of it."""

    data: SampleDataset
    port: int
    user: str = ""
    token: str = ""

    def for_new_analyst(self, epsilon=20, **more):
        user = f"analyst{next(_numbers)}"
        return Door(self.data, self.port, user, self.data.ledger.add_analyst(user, epsilon, **more))

    @property
    def charges(self):
        """Each charge's epsilon, oldest first."""
        return [entry["cost"]["epsilon"] for entry in reversed(self.data.ledger.history(self.user))]

    def connect(self, **options):
        psycopg = pytest.importorskip("psycopg", reason="needs the psycopg package")
        place = {"host": "127.0.0.1", "port": self.port, "dbname": "shop", "connect_timeout": 20}
        return psycopg.connect(
            **place | {"user": self.user, "password": self.token, "autocommit": True} | options
        )


@contextmanager
def open_door(data, **options):
    with socket.create_server(("127.0.0.1", 0)) as listener, serving_postgres(data, listener, **options):
        yield Door(data, listener.getsockname()[1]).for_new_analyst()


def frame(kind, *parts):
    """Text gets its terminator, and an int is two bytes."""
    body = b"".join(
        part.encode() + b"\0"
        if isinstance(part, str)
        else part.to_bytes(2)
        if isinstance(part, int)
        else part
        for part in parts
    )
    return kind + (len(body) + 4).to_bytes(4) + body


SYNC = frame(b"S")


def parse(sql, name=""):
    return frame(b"P", name, sql, 0)


def bind(*values, portal="", statement=""):
    return frame(b"B", portal, statement, 0, len(values), *(len(v).to_bytes(4) + v for v in values), 0)


def execute(most=0, portal=""):
    return frame(b"E", portal, most.to_bytes(4))


class BareClient:
    def __init__(self, door):
        self.door = door
        self.socket = socket.create_connection(("127.0.0.1", door.port), timeout=20)
        self._stream = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stream.close()
        self.socket.close()

    def receive(self):
        """The next message's type and body, or None once the server has closed."""
        try:
            head = self._stream.read(5)
        except ConnectionResetError:
            return None
        return (head[:1], self._stream.read(int.from_bytes(head[1:]) - 4)) if head else None

    def send(self, *frames, until=b"Z"):
        """The replies, up to one of the type `until` or the end of the connection."""
        self.socket.sendall(b"".join(frames))
        replies = []
        for reply in iter(self.receive, None):
            replies.append(reply)
            if reply[0] == until:
                break
        return replies

    def start(self, version=3 << 16):
        return self.send(frame(b"", version.to_bytes(4), "user", self.door.user, ""), until=b"R")

    def challenge(self, header=b"n,,"):
        first = header + b"n=,r=abc"
        return self.send(frame(b"p", "SCRAM-SHA-256", struct.pack("!I", len(first)), first), until=b"R")[0][
            1
        ][4:]

    def log_in(self):
        self.start()
        challenge = self.challenge()
        nonce, salt, rounds = (part[2:] for part in challenge.split(b","))
        salted = hashlib.pbkdf2_hmac("sha256", self.door.token.encode(), base64.b64decode(salt), int(rounds))
        key, final = hmac.digest(salted, b"Client Key", "sha256"), b"c=biws,r=" + nonce
        signature = hmac.digest(
            hashlib.sha256(key).digest(), b"n=,r=abc,%b,%b" % (challenge, final), "sha256"
        )
        proof = base64.b64encode(bytes(a ^ b for a, b in zip(key, signature, strict=True)))
        self.cancel_key = dict(self.send(frame(b"p", final + b",p=" + proof)))[b"K"]
        return self


def kinds(replies):
    """The types of the replies, without notices."""
    return b"".join(kind for kind, _ in replies if kind != b"N").decode()


def state(replies):
    return next(field[1:].decode() for field in dict(replies)[b"E"].split(b"\0") if field.startswith(b"C"))
