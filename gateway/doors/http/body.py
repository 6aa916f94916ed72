"""From the bytes of a request to the query, fit or vote that it asks for."""

import asyncio
import json
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect, Request

from gateway.answering.quotes.model_request import ModelRequest
from gateway.answering.quotes.request import QueryRequest
from policy.calendar import parse_moment
from policy.errors import Refused, TooLarge

MAX_BODY_BYTES = 2 * 2**20
_UPLOAD_SECONDS = 60
_EXAMPLE = 'A query looks like {"sql": "SELECT COUNT(*) FROM t", "epsilon": 0.5}.'

Asked = TypeVar("Asked", bound=ModelRequest)


async def read_body(request: Request) -> bytes:
    _check_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async with asyncio.timeout(_UPLOAD_SECONDS):
            async for piece in request.stream():
                body += piece
                _check_size(len(body))
    except (TimeoutError, ClientDisconnect):
        raise Refused("The request's body did not arrive in full.", "Send it again.") from None
    return bytes(body)


def parse_query(body: bytes) -> QueryRequest:
    try:
        fields = json.loads(body)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise Refused(f"The request is not valid JSON: {error.msg} ({where}).", _EXAMPLE) from None
    except (ValueError, RecursionError):
        raise Refused("The request is not JSON in UTF-8 of a usual depth and size.", _EXAMPLE) from None
    if not isinstance(fields, dict):
        raise Refused("The request must be a JSON object.", _EXAMPLE)
    if isinstance(params := fields.get("params"), list):
        fields["params"] = [_decode_param(position, value) for position, value in enumerate(params, 1)]
    return QueryRequest.model_validate(fields)


def parse_model_request(kind: type[Asked], body: bytes) -> Asked:
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise Refused(
            "The request must be a JSON object.", 'One starts like {"model": "churn", "epsilon": 1}.'
        )
    return kind.model_validate(fields)


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise TooLarge(f"The request is larger than {MAX_BODY_BYTES // 2**20} MiB.", "Shorten the query.")


_TYPED: dict[str, Callable[[str], object]] = {
    "date": date.fromisoformat,
    "timestamp": parse_moment,
    "decimal": Decimal,
}


def _decode_param(position: int, value: Any) -> object:
    if isinstance(value, list):
        return [_decode_value(position, item) for item in value]
    return _decode_value(position, value)


def _decode_value(position: int, value: Any) -> object:
    """JSON has no dates or exact decimals, so those come as {"date": "2024-01-31"} and the like."""
    if not isinstance(value, dict):
        return value
    try:
        ((kind, text),) = value.items()
        if isinstance(text, str):
            return _TYPED[kind](text)
    except (KeyError, ValueError, ArithmeticError):
        pass
    raise Refused(
        f"Parameter {position} is not a valid date, timestamp or decimal.",
        'Write {"date": "2024-01-31"}, {"timestamp": "2024-01-31T12:00:00"} or {"decimal": "1.10"}.',
    )
