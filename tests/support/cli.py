"""Run the command line, in this process or as a real one, on a small shop."""

import contextlib
import io
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from gateway.cli import run

ROOT = Path(__file__).resolve().parents[2]
COMMAND = [sys.executable, "-m", "gateway.cli"]
COUNT = "SELECT COUNT(*) AS n FROM orders"


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


def hushql(*arguments, stdin: str | bytes = "") -> Result:
    out, err = io.StringIO(), io.StringIO()
    typed = io.TextIOWrapper(io.BytesIO(stdin.encode() if isinstance(stdin, str) else stdin))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), mock.patch("sys.stdin", typed):
        status = run([str(argument) for argument in arguments])
    return Result(status, out.getvalue(), err.getvalue())


def environment(**more: str) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("HUSHQL_")}
    return {**inherited, "PYTHONPATH": str(ROOT), **more}


def make_shop(folder: Path, policy: str = "shop.yaml", customers: int = 2000) -> Path:
    """A HOME with the demo's data under one of the example policies."""
    from gateway.demo.shop import write_shop

    home, shop = folder / "home", write_shop(folder / "files", customers)
    for arguments in (
        ["init", home, "--policy", ROOT / "examples" / policy],
        ["ingest", home, *(f"{table}={file}" for table, file in shop.tables.items())],
    ):
        result = hushql(*arguments)
        assert result.status == 0, result.err
    return home


def spent(home: Path) -> float:
    return hushql("budget", home, "--format", "json").json["spent"]["epsilon"]


@contextlib.contextmanager
def serving(home: Path, *flags: str):
    """Yields the URL of a real `hushql serve`, which must then stop cleanly."""
    command = [*COMMAND, "serve", str(home), "--port", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment()) as server:
        try:
            line = server.stderr.readline()
            url = re.search(r"http://127\.0\.0\.1:\d+", line)
            assert url, line
            yield url[0]
        finally:
            server.terminate()
            log = server.communicate(timeout=60)[1]
    assert server.returncode == 0 and "Traceback" not in log, log


def plant_modules(folder: Path) -> Path:
    """Fills a folder with modules that have the names of real ones, and end whoever imports them."""
    for name in ("policy", "chunks", "numpy", "duckdb"):
        (folder / f"{name}.py").write_text(f"raise SystemExit('{name} came from the working folder')")
    return folder
