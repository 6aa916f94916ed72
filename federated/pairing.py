"""The leader's line to the partner."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, TypeVar

from pydantic import ValidationError

import hushql
from federated import messages
from hushql.device.config import PublicKey
from hushql.device.link import Link
from policy.errors import BadInput, BudgetExhausted, Refused, Unavailable

Reply = TypeVar("Reply", bound=messages.Message)


class PartnerRefused(Refused):
    """Asking again will not help."""


class Pairing(messages.Message):
    format: Literal[1] = 1
    url: str
    token: str
    public_key: PublicKey
    ca_file: str | None = None


class PartnerLine:
    def __init__(self, pairing: Pairing) -> None:
        self.pairing = pairing
        with _translated():
            self._link = Link(pairing.url, pairing.token, retries=1, ca_file=pairing.ca_file)

    def close(self) -> None:
        self._link.close()

    def tell(self, name: str, call: messages.Message) -> dict[str, Any]:
        with _translated():
            return self._link.upload(f"{messages.PREFIX}/{name}", call.model_dump_json().encode())

    def ask(self, name: str, call: messages.Message, reply: type[Reply]) -> Reply:
        try:
            return reply.model_validate(self.tell(name, call))
        except ValidationError:
            raise malformed_reply() from None


def malformed_reply() -> Unavailable:
    return Unavailable("The partner's reply is malformed.", "Check that both run the same version of hushql.")


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except hushql.Refused as error:
        raise PartnerRefused(f"The partner refused: {error.message}", error.hint) from None
    except hushql.BudgetExhausted as error:
        raise BudgetExhausted(error.message, error.hint) from None
    except hushql.InterfaceError as error:
        raise BadInput(error.message, error.hint) from None
    except hushql.Error as error:
        raise Unavailable(
            f"The partner can't be used. {error.message}",
            "Check that `hushql partner serve` runs, and the URL and token given to `hushql round pair`.",
        ) from None
