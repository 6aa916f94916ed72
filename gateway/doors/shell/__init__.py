"""`hushql shell`: SQL at a prompt, or from a script."""

import sys

from gateway.doors.shell.session import Settings, ShellSession
from gateway.doors.terminal.target import open_target
from gateway.text.tables import read_text

__all__ = ["Settings", "run_shell"]


def run_shell(target: str, settings: Settings, file: str | None, allow_http: bool) -> int:
    """Returns the exit status."""
    script = None if file is None and sys.stdin.isatty() else read_text(file or "-")
    with open_target(target, allow_http=allow_http, keep_hot=True) as source:
        session = ShellSession(source, settings)
        if script is not None:
            session.run_script(script)
            return session.status

        from gateway.doors.shell.history import open_history
        from gateway.doors.shell.prompt import converse

        converse(session, open_history(target))
        return 0
