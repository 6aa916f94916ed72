"""A real PostgreSQL server on loopback, with made-up credentials: `with real_postgres() as server`."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psycopg

USER, PASSWORD = "shopkeeper", "made-up-Pa55word"


@dataclass(frozen=True)
class RealPostgres:
    port: int

    def url(self, database="postgres", login=f"{USER}:{PASSWORD}"):
        return f"postgresql://{login}@127.0.0.1:{self.port}/{database}"

    def connect(self, database="postgres"):
        return psycopg.connect(self.url(database), autocommit=True)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def real_postgres():
    """Text sorts by code point there, and the time zone is UTC. It takes a second or two to start."""
    initdb = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    assert initdb, "These tests need a PostgreSQL server, such as Debian's package `postgresql`."
    account = "postgres" if os.geteuid() == 0 else None  # The server refuses to run as root.
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        (folder / "password").write_text(PASSWORD)
        if account:
            shutil.chown(folder, account)

        def run(program, *arguments):
            command = [Path(initdb).resolve().with_name(program), "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=account, check=True, stdout=subprocess.DEVNULL)

        login = ["-U", USER, "--pwfile=password", "-A", "scram-sha-256"]
        run("initdb", *login, "--no-sync", "--no-locale", "-E", "UTF8")
        settings = f"-p {port} -h 127.0.0.1 -k '' -F -c timezone=UTC"
        run("pg_ctl", "start", "-w", "-l", "log", "-o", settings)
        try:
            yield RealPostgres(port)
        finally:
            run("pg_ctl", "stop", "-w", "-m", "immediate")
