"""Runs catalog scripts in worker processes, which start when they are first needed."""

import json
import os
import subprocess
import sys
import threading
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from queue import LifoQueue
from typing import Any, Self

from gateway.doors.postgres.errors import PgError

TIMEOUT_SECONDS = 10.0
_PROCESSES = 2

Process = subprocess.Popen[bytes]
Table = tuple[list[list[str]], list[list[Any]]]


class Sandbox:
    def __init__(self) -> None:
        self._idle: LifoQueue[Process | None] = LifoQueue()
        for _ in range(_PROCESSES):
            self._idle.put(None)
        self._turns: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while not self._idle.empty():
            if process := self._idle.get():
                _stop(process)

    def ask(self, script: tuple[str, ...], user: str) -> Table:
        """The columns' names and DuckDB types, and the rows. An analyst occupies one process at most."""
        with self._turns[user]:
            reply = self._exchange(json.dumps(script).encode() + b"\n")
        if "error" in reply:
            hint = "The catalog serves what clients ask to list tables and columns; try information_schema."
            raise PgError(reply["state"], f"This catalog query can't be answered: {reply['error']}", hint)
        return reply["columns"], reply["rows"]

    def _exchange(self, request: bytes) -> Any:
        process, line = self._idle.get(), b""
        try:
            if process is None or process.poll() is not None:
                process = _start()
            assert process.stdin and process.stdout
            with suppress(BrokenPipeError):
                process.stdin.write(request)
                process.stdin.flush()
                line = process.stdout.readline()
        finally:
            if process and not line:
                _stop(process)
            self._idle.put(process)
        return json.loads(line) if line else {"state": "54000", "error": "it ran out of time or memory"}


def _start() -> Process:
    return subprocess.Popen(
        [sys.executable, "-P", Path(__file__).with_name("worker.py"), str(TIMEOUT_SECONDS)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env={"PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
        | {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ},
        start_new_session=True,  # Ctrl-C is for the server, which lets queries finish.
    )


def _stop(process: Process) -> None:
    process.kill()
    with suppress(BrokenPipeError), process:
        pass
