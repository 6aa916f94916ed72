"""The `hushql` command. Commands import the server's libraries only when they run, to start quickly."""

import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence

from gateway.doors.terminal.failures import interrupt_on_signals, report

_OBJECTS_BETWEEN_COLLECTIONS = 200_000
"""At Python's 700, it collects hundreds of times while importing, and finds nothing."""


def main() -> None:
    status = 1
    atexit.register(lambda: os._exit(status))  # It runs last, and spares Python freeing each object.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # Or it searches every installed package.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    interrupt_on_signals()
    status = run(sys.argv[1:])
    for number in (signal.SIGINT, signal.SIGTERM):  # The work is over, so a late one just ends the process.
        signal.signal(number, lambda *_: os._exit(status))
    _drop_unwritable_output()
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit status."""
    try:
        from gateway.cli.app import invoke  # Inside the try, so that an early Ctrl-C is caught too.

        return invoke(arguments)
    except BrokenPipeError:
        return 0  # The reader, `head` say, has all that it wants.
    except (Exception, KeyboardInterrupt) as error:
        return report(error)


def _drop_unwritable_output() -> None:
    """Discards what can't be written, or Python's last flush would fail and change the exit status."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
