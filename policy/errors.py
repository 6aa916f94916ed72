"""The errors that users see. Each names its cause, and the way out in `hint`."""

from collections.abc import Iterable

_LONGEST_NAME, _LONGEST_MESSAGE, _LONGEST_HINT = 100, 600, 4000


class HushqlError(Exception):
    """Safe to show to whoever made the request."""

    code = "refused"
    http_status = 400
    exit_status = 2

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.ways_on: dict[str, object] = {}
        """More fields for its JSON, that a program can act on."""
        self.message = message
        self.hint = hint


class Refused(HushqlError):
    """A request that hushql will not or cannot serve.

    It may quote an analyst and be shown to the owner, so each of its parts is kept to one line.
    """

    def __init__(self, message: str, hint: str = "", details: Iterable[str] = ()) -> None:
        lines = (named(line, _LONGEST_MESSAGE) for line in (message, *details))
        super().__init__("\n  ".join(lines), named(hint, _LONGEST_HINT))


class BadInput(HushqlError):
    """A malformed policy, file or argument."""


class Unauthorized(HushqlError):
    code = "unauthorized"
    http_status = 401


class BudgetExhausted(HushqlError):
    code = "budget_exhausted"
    http_status = 403
    exit_status = 3


class TooLarge(HushqlError):
    code = "too_large"
    http_status = 413


class RateLimited(HushqlError):
    code = "rate_limited"
    http_status = 429


class Unavailable(HushqlError):
    """A file or a server can't be used just now. Nothing is lost, and the call may work later."""

    code = "unavailable"
    http_status = 503


class Damaged(Unavailable):
    """A stored file is missing, or is not what was written. It stays so until the owner acts."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, f"{hint} `hushql repair HOME` shows the owner the ways on.".strip())


def named(text: str, longest: int = _LONGEST_NAME) -> str:
    """Text from outside, fit for a message: what is not printable is escaped, and a long middle cut out."""
    if not text.isprintable():
        text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return text if len(text) <= longest else f"{text[: longest // 2 - 3]}...{text[-longest // 2 :]}"


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A hint that names the nearest fit, or else lists the choices."""
    import difflib  # Every command imports this file, and few need it.

    by_lower = {choice.lower(): choice for choice in map(named, known)}
    for nearest in difflib.get_close_matches(named(name).lower(), by_lower, n=1):
        return f"Did you mean {by_lower[nearest]}?"
    shown = list(by_lower.values())
    return f"Choose from: {', '.join(shown[:12])}{', ...' if len(shown) > 12 else ''}." if shown else ""


def outcome_of(error: Exception) -> str:
    return error.code if isinstance(error, HushqlError) else "internal"
