"""Turn any exception into a short message and an exit status."""

import contextlib
import signal
import sys
import traceback
from pathlib import Path

from gateway.text.tables import tell
from policy.errors import BadInput, BudgetExhausted, HushqlError

FAULT = 1
INTERRUPTED = 130
_signals: list[int] = []
"""Those that came since the last report."""


def interrupt_on_signals() -> None:
    """Ctrl-C and SIGTERM unwind the command, so that scratch folders with rows in them are wiped."""

    def interrupt(number: int, _: object) -> None:
        _signals.append(number)
        # Not imported, as this module must load quickly.
        getattr(sys.modules.get("chunks.store.duck"), "interrupt_all", list)()
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:  # as a shell sets it for a background job
        signal.signal(signal.SIGINT, interrupt)


def report(error: BaseException) -> int:
    from policy.addresses import without_passwords

    status, message, hint = _describe(error)
    _signals.clear()
    with contextlib.suppress(OSError):  # With nowhere to write, the status must still come through.
        tell(without_passwords(f"{message}\nHint: {hint}" if hint else message))
    return status


def _describe(error: BaseException) -> tuple[int, str, str]:
    if _signals or _was_interrupted(error):  # DuckDB may drop the KeyboardInterrupt, and raise its own error.
        return INTERRUPTED, "Interrupted.", ""
    if isinstance(error, HushqlError):
        return error.exit_status, f"Error: {error.message}", error.hint
    import hushql  # Only now, as this module must load quickly to catch an early Ctrl-C.

    if isinstance(error, hushql.Error):  # From a server or a model file, through the client.
        kind = BudgetExhausted if error.code == BudgetExhausted.code else BadInput
        return kind.exit_status, f"Error: {error.message}", error.hint
    if isinstance(error, OSError):
        where = f": {error.filename}" if error.filename else ""
        return BadInput.exit_status, f"Error: {error.strerror or error}{where}", ""
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryException":
        from chunks.store.duck import MORE_ROOM

        return BadInput.exit_status, "Error: ran out of memory or of room to spill.", MORE_ROOM
    frames = traceback.extract_tb(error.__traceback__)
    where = f" ({Path(frames[-1].filename).name}:{frames[-1].lineno})" if frames else ""
    message = f"Error: unexpected {type(error).__name__}{where}: {error}"
    return FAULT, message, "This is a fault in hushql. Please report it with the command that you ran."


def _was_interrupted(error: BaseException | None) -> bool:
    """Whether Ctrl-C caused the error."""
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None
