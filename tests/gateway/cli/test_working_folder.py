"""No process that hushql starts may import from the working folder."""

import re
import subprocess
import sys

from gateway.demo.fleet import Service
from tests.support.cli import ROOT, environment, plant_modules

PYTHON_STARTS = re.compile(r"(?:sys\.executable, |CMD python )(\S+)")


def test_the_demos_servers_ignore_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(plant_modules(tmp_path))
    service = Service(tmp_path / "log", "partner", "serve", tmp_path / "partner", "--epsilon", 1)
    try:
        service.wait()
    finally:
        service.stop()
    assert service.port


def test_the_planted_modules_stop_a_python_that_does_import_them(tmp_path):
    command = [sys.executable, "-m", "gateway.cli", "--version"]
    done = subprocess.run(command, cwd=plant_modules(tmp_path), env=environment(), capture_output=True)
    assert b"from the working folder" in done.stderr


def test_every_python_is_started_with_a_safe_path():
    folders = [package.parent for package in ROOT.glob("*/__init__.py") if package.parent.name != "tests"]
    files = [file for folder in {*folders, ROOT / "benchmarks"} for file in folder.rglob("*.py")]
    starts = [
        (file.name, flag.strip('",'))
        for file in (*files, ROOT / "Dockerfile")
        for flag in PYTHON_STARTS.findall(file.read_text())
    ]
    assert {"fleet.py", "sandbox.py", "Dockerfile"} <= {name for name, _ in starts}
    assert [start for start in starts if start[1] != "-P"] == []
