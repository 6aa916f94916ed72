"""A connection to a gateway."""

import os
from collections.abc import Iterable, Mapping
from datetime import date
from decimal import Decimal
from typing import Any, Self

from hushql.answer import Answer
from hushql.cursor import Cursor
from hushql.errors import InterfaceError, OperationalError
from hushql.models.replies import Fit, Vote
from hushql.plain_http import parse_flag
from hushql.transport import Transport
from hushql.types import encode_params


def connect(
    url: str,
    token: str | None = None,
    *,
    epsilon: float | Decimal | None = None,
    max_cost: float | Decimal | None = None,
    error: float | str | None = None,
    timeout: float = 300,
    retries: int = 3,
    ca_file: str | None = None,
    allow_http: bool | None = None,
) -> "Connection":
    """Nothing is sent until the first request.

    `token` defaults to HUSHQL_TOKEN. `epsilon`, `max_cost` and `error` are for the requests that name none.
    Beyond loopback, an http:// URL needs `allow_http`, which defaults to HUSHQL_ALLOW_HTTP.
    """
    token = os.environ.get("HUSHQL_TOKEN", "") if token is None else token
    try:
        allowed = parse_flag(
            os.environ.get("HUSHQL_ALLOW_HTTP", "") if allow_http is None else str(allow_http)
        )
    except ValueError as cause:
        name = "HUSHQL_ALLOW_HTTP" if allow_http is None else "allow_http"
        raise InterfaceError(f"{name} can't be read: {cause}.", "Set it to true or false.") from None
    return Connection(
        Transport(url, token.strip(), timeout, retries, ca_file, allowed),
        epsilon=epsilon,
        max_cost=max_cost,
        error=error,
    )


class Connection:
    """Threads may share a connection, but not a cursor."""

    def __init__(self, transport: Transport, **defaults: object) -> None:
        self._transport = transport
        self._defaults = defaults
        self.closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def query(
        self,
        sql: str,
        params: Iterable[object] | None = None,
        *,
        epsilon: float | Decimal | None = None,
        delta: float | Decimal | None = None,
        max_cost: float | Decimal | None = None,
        error: float | str | None = None,
        mechanism: str | None = None,
        dry_run: bool = False,
        fresh: bool = False,
        dialect: str | None = None,
        weights: str | None = None,
        gamma: float | None = None,
        approximate: bool = False,
    ) -> Answer:
        """Answer one SELECT statement. `params` holds a value for each ? in it."""
        fields = {
            "sql": sql,
            "params": None if params is None else encode_params(params),
            "epsilon": epsilon,
            "delta": delta,
            "max_cost": max_cost,
            "error": error,
            "mechanism": mechanism,
            "dry_run": dry_run,
            "fresh": fresh,
            "dialect": dialect,
            "weights": weights,
            "gamma": gamma,
            "approximate": approximate or None,
        }
        served = self._post("/v1/query", fields)
        try:
            return Answer(served)
        except (KeyError, TypeError):
            raise OperationalError("The reply is not a hushql answer.", "Check the URL.") from None

    def fit_model(
        self,
        name: str,
        *,
        epsilon: float | Decimal | None = None,
        delta: float | Decimal | None = None,
        max_cost: float | Decimal | None = None,
        mechanism: str | None = None,
        features: list[str] | None = None,
        first: date | str | None = None,
        last: date | str | None = None,
        dry_run: bool = False,
        fresh: bool = False,
    ) -> Fit:
        """Fit one of the policy's models privately. The reply's `.model` predicts without the server."""
        fields = {"delta": delta, "mechanism": mechanism, "features": features, "from": first, "to": last}
        paying = {"epsilon": epsilon, "max_cost": max_cost, "dry_run": dry_run, "fresh": fresh}
        return Fit(self._post("/v1/models/fit", {"model": name, **fields, **paying}))

    def vote(
        self,
        name: str,
        rows: Iterable[Mapping[str, object]],
        *,
        epsilon: float | Decimal | None = None,
        max_cost: float | Decimal | None = None,
        first: date | str | None = None,
        last: date | str | None = None,
        dry_run: bool = False,
        fresh: bool = False,
    ) -> Vote:
        """Predict a few rows by a noisy vote of the chunks' classifiers. They share `epsilon` equally."""
        rows = list(rows)
        if not all(isinstance(row, Mapping) for row in rows):
            raise InterfaceError("Each row must be a dict.", 'From pandas, use .to_dict("records").')
        plain = [{key: None if cell != cell else cell for key, cell in row.items()} for row in rows]  # NaN
        fields = {"model": name, "rows": plain, "from": first, "to": last}
        paying = {"epsilon": epsilon, "max_cost": max_cost, "dry_run": dry_run, "fresh": fresh}
        return Vote(self._post("/v1/models/vote", {**fields, **paying}))

    def _post(self, path: str, fields: Mapping[str, object]) -> dict[str, Any]:
        """A field that is None takes the connection's value, or else is left to the server."""
        filled = {name: self._defaults.get(name) if own is None else own for name, own in fields.items()}
        return self._open().post(path, {name: value for name, value in filled.items() if value is not None})

    def budget(self) -> dict[str, Any]:
        """What you have spent and have left, what reuse has saved you, and your defaults."""
        return self._open().get("/v1/budget")

    def schema(self) -> dict[str, Any]:
        """The tables, their columns and the rollups."""
        return self._open().get("/v1/schema")

    def history(self, limit: int = 100) -> dict[str, Any]:
        """The latest queries that you were charged for, newest first."""
        return self._open().get(f"/v1/history?limit={int(limit)}")

    def cursor(self) -> Cursor:
        self._open()
        return Cursor(self)

    def commit(self) -> None:
        """Does nothing: each charge is final as it is made."""
        self._open()

    def rollback(self) -> None:
        """Does nothing: spent budget never comes back."""
        self._open()

    def close(self) -> None:
        self.closed = True
        self._transport.close()

    def _open(self) -> Transport:
        if self.closed:
            raise InterfaceError("The connection is closed.", "Open another with hushql.connect().")
        return self._transport
