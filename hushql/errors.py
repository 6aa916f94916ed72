"""PEP 249's exception tree, with a subclass for each of the gateway's error codes."""


class Warning(Exception):
    """Required by PEP 249. Never raised: an answer's warnings are in its notes."""


class Error(Exception):
    """`message` names the cause and `hint` the way out; `code` is for programs."""

    code = "error"

    def __init__(self, message: str, hint: str = "", code: str | None = None) -> None:
        super().__init__(f"{message} {hint}".strip())
        self.message = message
        self.hint = hint
        self.code = code or self.code


class InterfaceError(Error):
    """The client was misused: a bad URL, say, or a closed connection."""

    code = "interface"


class DatabaseError(Error):
    """The base of all errors from the gateway, or on the way to it."""


class DataError(DatabaseError):
    """Required by PEP 249. Never raised: no error depends on a private row."""


class IntegrityError(DatabaseError):
    """Required by PEP 249. Never raised: analysts can't write."""


class InternalError(DatabaseError):
    code = "internal"


class NotSupportedError(DatabaseError):
    code = "not_supported"


class OperationalError(DatabaseError):
    code = "unavailable"


class ProgrammingError(DatabaseError):
    code = "refused"


class Refused(ProgrammingError):
    """The gateway will not or cannot answer this query."""


class Unauthorized(OperationalError):
    code = "unauthorized"


class BudgetExhausted(OperationalError):
    code = "budget_exhausted"


class TooLarge(OperationalError):
    code = "too_large"


class RateLimited(OperationalError):
    code = "rate_limited"


_BY_CODE = {
    kind.code: kind for kind in (Refused, Unauthorized, BudgetExhausted, TooLarge, RateLimited, InternalError)
}


def error_for(code: str, message: str, hint: str) -> Error:
    return _BY_CODE.get(code, OperationalError)(message, hint, code)
