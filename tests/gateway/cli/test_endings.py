"""However a command ends, no traceback reaches the user."""

import os
import signal
import subprocess

import pytest

from tests.support.cli import COMMAND, environment, hushql


def wrapped_interrupt():
    error = RuntimeError("Query interrupted")
    error.__context__ = KeyboardInterrupt()
    return error


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (KeyError("oops"), 1, "unexpected KeyError"),
        (PermissionError(13, "Permission denied", "x"), 2, "Permission denied: x"),
        (KeyboardInterrupt(), 130, "Interrupted"),
        (wrapped_interrupt(), 130, "Interrupted"),
    ],
)
def test_exceptions(monkeypatch, error, status, message):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr("gateway.cli.ask.open_target", fail)
    result = hushql("query", "home", "SELECT 1")
    assert (result.status, result.out) == (status, "")
    assert message in result.err and len(result.err.splitlines()) <= 2


@pytest.mark.parametrize("option", ["--version", "--help"])
def test_a_closed_pipe_is_quiet(option):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, option], stdout=writer, stderr=subprocess.PIPE, env=environment())
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_stopped_demo_leaves_no_files(tmp_path):
    env = environment(TMPDIR=str(tmp_path))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "demo"], env=env, text=True, **pipes) as demo:
        assert demo.stdout.readline().startswith("1.")
        demo.send_signal(signal.SIGTERM)
        errors = demo.communicate()[1]
    assert (demo.returncode, errors) == (130, "Interrupted.\n")
    assert not any(tmp_path.iterdir())
