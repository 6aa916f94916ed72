"""Where the prompt keeps what was typed."""

import os
from pathlib import Path

from prompt_toolkit.history import FileHistory, History, InMemoryHistory

from gateway.doors.terminal.target import is_url
from gateway.text.tables import tell


def open_history(target: str) -> History:
    """Opens the history file. Queries can name people, so it is private and never inside HOME."""
    try:
        path = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "hushql/history"
        if is_url(target) or not path.resolve().is_relative_to(Path(target).resolve()):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
            path.chmod(0o600)
            return FileHistory(path)
        reason = "its file would lie inside the dataset's folder"
    except (OSError, RuntimeError) as error:
        reason = str(error)
    tell(f"History won't be saved: {reason}. XDG_STATE_HOME chooses its place.")
    return InMemoryHistory()
