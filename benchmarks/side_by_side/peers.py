"""Runs the peers' drivers, each in an environment of its own, since their libraries conflict.

A folder of drivers holds, for each peer, `requirements-NAME.txt` and `run_NAME.py`. A driver takes
`--tpch DIR` or `--cdnow FILE`, and `--runs N`, and prints a JSON object per query with `id`, and either
`refused` or `median_relative_error`, `seconds` and `duckdb_seconds`.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from tests.support.tpch import CACHE

PEERS = ("smartnoise", "opendp")

Results = dict[str, dict[str, dict[str, Any]]]
"""By query, then by peer. A peer that refused the query is absent."""


def run_peers(drivers: Path, option: str, data: Path, runs: int) -> Results:
    results: Results = {}
    for peer in PEERS:
        command = [
            _python_of(peer, drivers),
            "-B",
            drivers / f"run_{peer}.py",
            option,
            data,
            "--runs",
            str(runs),
        ]
        for line in subprocess.run(
            command, check=True, stdout=subprocess.PIPE, text=True
        ).stdout.splitlines():
            if "refused" not in (result := json.loads(line)):
                results.setdefault(result["id"], {})[peer] = result
    return results


def _python_of(peer: str, drivers: Path) -> Path:
    folder = CACHE / f"peer-{peer}"
    python = folder / "bin" / "python"
    if not python.exists():
        try:
            subprocess.run([sys.executable, "-P", "-m", "venv", folder], check=True)
            requirements = drivers / f"requirements-{peer}.txt"
            subprocess.run([python, "-P", "-m", "pip", "install", "-q", "-r", requirements], check=True)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
    return python
