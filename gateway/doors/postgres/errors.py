"""Failures as Postgres clients expect them: with a SQLSTATE."""

import re

from gateway.doors.http.replies import safe_to_show
from policy.errors import HushqlError


class PgError(HushqlError):
    """Ends the statement. The connection goes on."""

    severity = "ERROR"

    def __init__(self, state: str, message: str, hint: str = "", routine: str = "") -> None:
        super().__init__(message, hint)
        self.state = state
        self.routine = routine


class Fatal(PgError):
    """Ends the connection."""

    severity = "FATAL"


def malformed(what: str) -> Fatal:
    return Fatal(
        "08P01", f"Malformed message: {what}.", "Use a client of the PostgreSQL protocol, version 3."
    )


_STATE_OF_CODE = {
    "unauthorized": "28000",
    "budget_exhausted": "53400",
    "too_large": "54000",
    "rate_limited": "53000",
    "unavailable": "58000",
    "internal": "XX000",
}
# Other doors have one code for all refusals, so only the wording tells these apart.
_STATE_OF_REFUSAL = {
    r"Syntax error|The SQL could not be parsed|Expected one SQL statement": "42601",
    r"There is no table": "42P01",
    r"There is no column": "42703",
    r"The function \S+ is not supported": "42883",
    r"The query has \d+ parameters": "42P02",
    r".* is not a valid ": "22P02",
}


def as_pg_error(error: Exception) -> PgError:
    if isinstance(error, PgError):
        return error
    told = safe_to_show(error, "A Postgres request failed")
    refusals = (state for start, state in _STATE_OF_REFUSAL.items() if re.match(start, told.message))
    return PgError(_STATE_OF_CODE.get(told.code) or next(refusals, "0A000"), told.message, told.hint)
