"""The calls from the leader to the partner: POST /partner/v1/NAME, with JSON both ways."""

import base64
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer

from hushql.device.config import Id, RoundConfig

PREFIX = "/partner/v1"
MAX_BYTES = 16 * 2**20
MAX_BATCH = 2000
_BATCH_BYTES = 4 * 2**20

Binary = Annotated[
    bytes,
    BeforeValidator(
        lambda value: base64.b64decode(value, validate=True) if isinstance(value, str) else value
    ),
    PlainSerializer(lambda value: base64.b64encode(value).decode(), return_type=str),
]


def batch_size(report_bytes: int) -> int:
    """The most reports in one call. Both sides hold all their shares in memory at once."""
    return min(MAX_BATCH, _BATCH_BYTES // report_bytes)


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Hello(Message):
    """The reply to `hello`."""

    public_key: str


class Open(Message):
    config: RoundConfig
    check_key: Annotated[Binary, Field(min_length=32, max_length=32)]


class About(Message):
    """The whole of a `forget`: the leader has stored the release, or has given the round up."""

    round: Id


class Check(About):
    reports: Annotated[list[tuple[Binary, Binary, Binary]], Field(max_length=MAX_BATCH)]
    """Each one's id, the partner's ciphertext, and the leader's shares of z."""


class Answers(Message):
    answers: list[Binary]
    """The partner's shares of z and of s. Empty for a report that it refuses."""


class Decide(About):
    reports: Annotated[list[tuple[Binary, Binary]], Field(max_length=MAX_BATCH)]
    """Each one's id, and the leader's shares of s."""


class Close(About):
    count: int
    digest: str


class Release(Message):
    total: Binary
    """The partner's share, with its noise."""
