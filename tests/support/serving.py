"""A small dataset, and servers for it on loopback: in a thread, or as a process."""

import re
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

import uvicorn

from tests.support.datasets import make_dataset

COUNT = "SELECT COUNT(*) AS n FROM visits"
POLICY = """
budget: {epsilon: 1000, delta: 0.001}
query: {epsilon: 1, delta: 1.0e-7}
tables:
  visits:
    unit: pid
    keep_rows: forever
    columns: {pid: integer, minutes: integer}
  offers:
    public: true
    columns: {name: text, day: date, at: timestamp, price: "decimal(6,2)"}
"""


def make_visits(folder):
    return make_dataset(
        folder,
        POLICY,
        visits=[{"pid": pid, "minutes": pid % 7} for pid in range(500)],
        offers=[
            {"name": "a", "day": "2024-01-31", "at": "2024-01-31 08:30:00", "price": "1.10"},
            {"name": "b'c", "day": "2024-02-29", "at": "2024-02-29 12:00:00", "price": "2.50"},
            {"name": "d", "day": "", "at": "", "price": ""},
        ],
    )


@contextmanager
def serving_app(app):
    """Yields the URL."""
    with socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.listen(512)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def server_process(home, *tls_files):
    """Yields the URL and the process."""
    code = (
        "import sys; from gateway.doors.server import serve; "
        "serve(sys.argv[1], port=0, **dict(zip(('tls_cert', 'tls_key'), sys.argv[2:])))"
    )
    command = [sys.executable, "-c", code, home, *tls_files]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr:
                if url := re.search(r"https?://127\.0\.0\.1:\d+", line):
                    break
                print(line, end="")
            else:
                raise AssertionError("The server ended before it named its URL.")
            yield url[0], process
        finally:
            process.kill()
