"""What SET, SHOW and RESET work on."""

import re
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from gateway.answering.quotes.request import QueryRequest
from gateway.doors.postgres.errors import PgError
from gateway.doors.postgres.startup import Login
from policy.errors import HushqlError, did_you_mean
from rewriter.binding.parse import parse
from rewriter.facts import Facts

SERVER_VERSION = "15.0"
_PREFIX = "hushql."
_QUERY_FIELDS = {
    _PREFIX + name: field
    for name, field in QueryRequest.model_fields.items()
    if name not in ("sql", "params")
}
"""Every option of a query is a setting, a new one too."""

_REPORTED = {
    "server_version": SERVER_VERSION,
    "server_encoding": "UTF8",
    "client_encoding": "UTF8",
    "DateStyle": "ISO, MDY",
    "IntervalStyle": "postgres",
    "TimeZone": "UTC",
    "integer_datetimes": "on",
    "standard_conforming_strings": "on",
    "is_superuser": "off",
    "in_hot_standby": "off",
}
SPELLINGS = {name.lower(): name for name in _REPORTED}
"""A few names are shown with capitals."""
_FIXED = {name.lower(): value for name, value in _REPORTED.items()} | {
    "server_version_num": "150000",
    "search_path": "public",
    "transaction_isolation": "read committed",
    "default_transaction_isolation": "read committed",
    "transaction_read_only": "on",
    "default_transaction_read_only": "on",
    "max_identifier_length": "63",
    "max_index_keys": "32",
    "default_table_access_method": "heap",
    "lc_collate": "C",
    "lc_ctype": "C",
}
"""Drivers set some of these as they connect, so a SET is taken, with a notice that it changes nothing."""
_FREE = {
    "application_name": "",
    "statement_timeout": "0",
    "client_min_messages": "notice",
    "extra_float_digits": "1",
    "lock_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "bytea_output": "hex",
    "jit": "off",
}
_SECONDS = {"": 1e-3, "us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86400}


class Settings:
    """A SET outlives a rollback: falling back unseen to a larger epsilon would cost real budget."""

    def __init__(
        self, login: Login, facts: Callable[[], Facts], defaults: Callable[[], dict[str, Any]]
    ) -> None:
        self._user = login.user
        self._facts = facts
        self._policy_defaults = facts().policy.query
        self._own_defaults = defaults()  # Only shown. They change with the token, which ends the session.
        self._initial = _FREE | {"hushql.dialect": "postgres"}
        self._session: dict[str, str] = {}
        self._local: dict[str, str] = {}
        for name, value in _startup_settings(login.options):
            if name in _FREE or name == "client_encoding" or name.startswith("hushql"):
                self.set(name, value)
        self._initial |= self._session

    def set(self, name: str, value: str | None, local: bool = False) -> str | None:
        """None resets it. Returns a notice, if there is something to say."""
        if name == "client_encoding" and _bare(value or "utf8") not in ("utf8", "unicode", "sqlascii"):
            raise PgError("22023", "The only client_encoding is UTF8.", "Set the client's encoding to UTF8.")
        if name in _FIXED:
            agrees = value is None or _bare(_FIXED[name]).startswith(_bare(value))
            return None if agrees else f"{name} stays {_FIXED[name]}."
        if name not in _FREE and name not in _QUERY_FIELDS:
            raise self._unknown(name)
        value = self._initial.get(name, "") if value is None else value
        self._check(name, value)
        self._local.pop(name, None)
        (self._local if local else self._session)[name] = value
        return None

    def refresh(self) -> None:
        """Take up the policy's defaults, which the owner may have changed. It may wait for a lock."""
        self._policy_defaults = self._facts().policy.query

    def reset_all(self) -> None:
        self._session, self._local = {}, {}

    def end_transaction(self) -> None:
        self._local = {}

    def show(self, name: str) -> str:
        if name not in (shown := self.all()):
            raise self._unknown(name)
        return shown[name]

    def all(self) -> dict[str, str]:
        options = asdict(self._policy_defaults) | self._own_defaults
        options |= _request(self.query_options).model_dump(exclude_none=True)
        ours = {name: _shown(options.get(name.removeprefix(_PREFIX))) for name in _QUERY_FIELDS}
        return _FIXED | {"session_authorization": self._user} | self._current | ours

    @property
    def reported(self) -> dict[str, str]:
        """What the client is told at the start, and again when it changes."""
        name = self._current["application_name"]
        return _REPORTED | {"session_authorization": self._user, "application_name": name}

    @property
    def query_options(self) -> dict[str, Any]:
        current = self._current
        return {name.removeprefix(_PREFIX): current[name] for name in _QUERY_FIELDS if current.get(name)}

    @property
    def timeout(self) -> float | None:
        return _seconds(self._current["statement_timeout"]) or None

    @property
    def wants_notices(self) -> bool:
        return self._current["client_min_messages"].lower() not in ("warning", "error")

    @property
    def _current(self) -> dict[str, str]:
        return self._initial | self._session | self._local

    def _check(self, name: str, value: str) -> None:
        if len(value) > 200:
            raise PgError("22023", f"The value for {name} is too long.", "Use up to 200 characters.")
        if name == "statement_timeout":
            _seconds(value)
        elif name in _QUERY_FIELDS and (value or name in self._initial):
            try:
                request = _request({name.removeprefix(_PREFIX): value})
                request.privacy_limits(self._policy_defaults)
                parse(request.sql, request.dialect)
            except HushqlError as error:
                raise PgError("22023", error.message, "" if "{" in error.hint else error.hint) from None

    def _unknown(self, name: str) -> PgError:
        hint = did_you_mean(name, [*_QUERY_FIELDS, *_FREE, *_FIXED])
        return PgError("42704", f"There is no setting {name[:63]}.", hint)


def _request(options: dict[str, Any]) -> QueryRequest:
    return QueryRequest(sql="SELECT 1", **options)


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "" if value is None else str(value).lower() if not isinstance(value, str) else value


def _bare(value: str) -> str:
    return re.sub(r"[\W_]", "", value.lower())


def _seconds(duration: str) -> float:
    match = re.fullmatch(r"\s*([0-9]{1,10}(?:\.[0-9]+)?)\s*([a-z]*)\s*", duration)
    if not match or match[2] not in _SECONDS:
        raise PgError("22023", f"{duration!r} is not a length of time.", "Write milliseconds, or '30s'.")
    return float(match[1]) * _SECONDS[match[2]]


def _startup_settings(options: dict[str, str]) -> list[tuple[str, str]]:
    """The packet's own pairs, and those of `options='-c name=value'`."""
    text = options.get("options", "")
    flag = re.compile(r"(?<!\S)(?:-c\s*+|--)([^\s=]++)=((?:\\.|\S)*+)")
    if flag.sub("", text).strip():
        raise PgError("42601", "The connection's options can't be read.", "Write -c hushql.epsilon=0.5.")
    pairs = [(name.replace("-", "_"), re.sub(r"\\(.)", r"\1", value)) for name, value in flag.findall(text)]
    return [(name.lower(), value) for name, value in [*options.items(), *pairs]]
